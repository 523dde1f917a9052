"""One cloud in the base frame, thinned for registration, and the ground plane in it."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.cloud.parameters import PARAMETERS
from pf_localization.models.cloud.poses import UP, Direction
from pf_localization.models.cloud.preprocessing import Points3D, extract_points, thin_points
from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.lidar.state import LidarSettings
from pf_localization.models.records import PointCloud

_TRIPLES = np.random.default_rng(0).random((3, PARAMETERS.ground_trial_count))


class CloudFrame:
    """`points` (3, n) are evenly spread, and so is any prefix. Raises `UnusableError`.

    `samples` are the points before thinning, and `sensor_position` (3,) is where the rays start.
    """

    def __init__(
        self,
        cloud: PointCloud,
        mount: Transform3D,
        get_relative_motion: Callable[[int, float], Pose],
        settings: LidarSettings,
    ) -> None:
        range_limits_m = settings.laser_min_range, settings.laser_max_range
        self.sensor_position = np.array(mount.translation, np.float32)
        self.source = cloud.topic, cloud.sensor_frame
        self.samples = extract_points(
            cloud, mount, get_relative_motion, range_limits_m, PARAMETERS.sample_count
        )
        points = thin_points(self.samples, PARAMETERS.thinning_size_m)
        if points.shape[1] < PARAMETERS.min_thinned_count:
            points = thin_points(self.samples, PARAMETERS.thinning_size_m / 4)
        self.points: Points3D = points[:, : PARAMETERS.fine_stages[-1].point_count]

    @cached_property
    def rms_range_m(self) -> float:
        offsets = self.points - self.sensor_position[:, None]
        return float(np.sqrt(np.vdot(offsets, offsets) / offsets.shape[1]))

    @cached_property
    def ground(self) -> tuple[Direction, float] | None:
        """The upward normal n and the offset d (m) of the plane n · p = d below the sensor."""
        x, y, z = self.points
        is_candidate = (z < self.sensor_position[2]) & (np.hypot(x, y) < PARAMETERS.ground_range_m)
        points = self.points.compress(is_candidate, axis=1)[:, : PARAMETERS.ground_point_count]
        if (count := points.shape[1]) < PARAMETERS.min_structure_count:
            return None
        first, second, third = points.T[(_TRIPLES * count).astype(np.intp)]
        normals = np.cross(second - first, third - first)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + np.float32(1e-9)
        distances = normals @ points - (normals * first).sum(axis=1, keepdims=True)
        is_inlier = abs(distances) < PARAMETERS.ground_tolerance_m
        counts = is_inlier.sum(axis=1) * (abs(normals[:, 2]) > PARAMETERS.min_ground_cosine)
        if counts.max() < PARAMETERS.min_ground_fraction * count:
            return None
        inliers = points.compress(is_inlier[counts.argmax()], axis=1).astype(np.float64)
        center = inliers.mean(axis=1)
        inliers -= center[:, None]
        normal = np.linalg.eigh(inliers @ inliers.T)[1][:, 0]
        if abs(normal[2]) < PARAMETERS.min_ground_cosine:  # The inliers lie along a line.
            return None
        normal *= math.copysign(1.0, normal[2])
        return normal, float(normal @ center)

    def compute_heights(self, points: Points3D) -> NDArray[np.floating]:
        """Return the heights (n,) of base-frame `points` above the ground, or else the base."""
        normal, offset = self.ground or (UP, 0.0)
        heights: NDArray[np.floating] = normal.astype(np.float32) @ points - offset
        return heights
