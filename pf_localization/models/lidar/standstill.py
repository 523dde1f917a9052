"""Detects that the robot stands still while its wheels turn, from scans that do not change.

In a corridor, scan matching cannot: it compares lines, and the evidence is in where they end.
"""

import math
from dataclasses import dataclass

import numpy as np

from pf_localization.models.geometry import Pose
from pf_localization.models.lidar.preprocessing import MAX_RANGE_M
from pf_localization.models.lidar.visibility import ScanView, count_contradictions
from pf_localization.models.records import Scan


@dataclass(frozen=True)
class StandstillParameters:
    """The values are empirical unless a derivation is given."""

    range_tolerance_m: float = 0.05  # 3.5 σ of the difference of two readings with 1 cm of noise
    max_changed_ratio: float = 0.05  # of the returns of a scan that has not changed
    parked_motion: float = 0.02  # m and rad by the wheels, within which the pose is still refined
    min_travel_m: float = 0.2  # from which the test is made
    min_contradiction_count: int = 3


PARAMETERS = StandstillParameters()


class StandstillDetector:
    """One lidar's test. `is_slipping` holds from a detection until the scans change."""

    def __init__(self) -> None:
        self.is_slipping = self._is_unchanged = False
        # The first of a series of equal scans, with its odometry and its global pose.
        self._anchor: tuple[ScanView, Pose, Pose] | None = None

    def detect_slip(self, view: ScanView, odometry: Pose, predicted: Pose) -> Pose | None:
        """Return the global pose at which the robot stands, if `predicted` has moved without it."""
        self._is_unchanged = self._anchor is not None and _is_equal(self._anchor[0].scan, view.scan)
        if self._anchor is None or not self._is_unchanged:
            self.is_slipping = False
            return None
        anchor, anchor_odometry, pose = self._anchor
        # The pose also moves by other sensors' corrections, and the wheels by slip that is known.
        travel_m = min(
            math.dist(pose[:2], predicted[:2]), math.dist(anchor_odometry[:2], odometry[:2])
        )
        if not self.is_slipping and travel_m > PARAMETERS.min_travel_m:
            # A motion that leaves the scan unchanged has no turn, whatever the wheels report.
            x, y, _ = pose.get_relative_pose(predicted)
            stationary_count, *moving_counts = (
                count_contradictions(view, pose, offset, anchor)
                + count_contradictions(anchor, pose, offset.inverse(), view)
                for offset in (Pose(), Pose(x, y), Pose(x) if abs(x) > abs(y) else Pose(0, y))
            )
            self._is_unchanged = stationary_count == 0
            self.is_slipping = (
                self._is_unchanged and min(moving_counts) >= PARAMETERS.min_contradiction_count
            )
        return pose if self.is_slipping else None

    def record_pose(self, view: ScanView, odometry: Pose, pose: Pose) -> None:
        """Record the global `pose` of the `view` that `detect_slip` has just seen."""
        is_parked = self._anchor and math.dist(self._anchor[1], odometry) < PARAMETERS.parked_motion
        if not self._is_unchanged or (is_parked and not self.is_slipping):
            self._anchor = view, odometry, pose


def _is_equal(first: Scan, second: Scan) -> bool:
    if len(first.ranges) != len(second.ranges):
        return False
    stride = len(first.ranges) // 128 + 1
    limit_m = min(max(second.range_max, 0.0), MAX_RANGE_M)
    before, after = (np.fmin(scan.ranges[::stride], limit_m) for scan in (first, second))
    tolerance_m = PARAMETERS.range_tolerance_m
    is_changed = (after > before + tolerance_m) | (before > after + tolerance_m)
    return_count = np.count_nonzero(after < limit_m)
    return bool(np.count_nonzero(is_changed) < PARAMETERS.max_changed_ratio * return_count)
