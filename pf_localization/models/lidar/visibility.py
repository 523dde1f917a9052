"""Compares two scans by visibility: a wall that one has seen must stop the beams of the other."""

import math
from typing import NamedTuple

import numpy as np

from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.lidar.preprocessing import build_base_projection
from pf_localization.models.lidar.scan_matching import ScanMatcher, classify_points
from pf_localization.models.records import Scan

_MARGIN_M = 0.2  # by which a reading must pass a wall; several times the error of a matched pose


class ScanView(NamedTuple):
    """A `scan`, its lidar's `mount` in the base frame, and its returns in `matcher`."""

    scan: Scan
    mount: Transform3D
    matcher: ScanMatcher


def count_contradictions(source: ScanView, pose: Pose, offset: Pose, target: ScanView) -> int:
    """Count the returns of `source` that `target` sees through.

    `offset` is the base of `source` in the frame of the base of `target`. Only returns from
    mapped walls at the global `pose` count: others may move with the robot.
    """
    (grid, beams, _), scan = source.matcher, target.scan
    is_inlier, _ = classify_points(grid, pose, beams.endpoints)
    cos, sin, scale = math.cos(offset.yaw), math.sin(offset.yaw), 1 / grid.resolution
    transform = np.array([[cos, -sin, offset.x * scale], [sin, cos, offset.y * scale], [0, 0, 1]])
    to_sensor = np.linalg.pinv(build_base_projection(target.mount, grid.resolution))
    forward, left, _ = to_sensor @ transform @ beams.endpoints[:, is_inlier]
    angles = (np.arctan2(left, forward) - scan.angle_min) * np.sign(scan.angle_increment)
    indices = (angles % math.tau / abs(scan.angle_increment)).astype(int)
    ranges = np.hypot(forward, left)
    # Near the lidar's maximum range, a wall may give no return.
    max_range_m = min(2 * beams.rms_range * grid.resolution, 0.9 * scan.range_max)
    is_visible = (indices < len(scan.ranges) - 1) & (ranges < max_range_m)
    indices = indices[is_visible]
    readings = np.minimum(scan.ranges[indices], scan.ranges[indices + 1])
    return int(np.count_nonzero(readings > ranges[is_visible] + _MARGIN_M))
