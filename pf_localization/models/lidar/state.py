"""The lidar model's settings, and its state between scans."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import UnusableError
from pf_localization.models.geometry import Pose
from pf_localization.models.lidar.degeneracy import (
    Degeneracy,
    DegeneracyCompensator,
)
from pf_localization.models.lidar.fit_monitor import ScanFitMonitor
from pf_localization.models.lidar.local_tracking import LocalTracker
from pf_localization.models.lidar.mount_validation import MountValidator
from pf_localization.models.lidar.parameters import PARAMETERS
from pf_localization.models.lidar.standstill import StandstillDetector
from pf_localization.models.lidar.sweep_timing import SweepTimingEstimator
from pf_localization.models.lidar.track_verification import TrackVerifier
from pf_localization.models.lidar.visibility import ScanView
from pf_localization.models.motion.slip import SlipModel
from pf_localization.models.records import MAX_BEAMS, Scan
from pf_localization.settings import setting

MAX_LIDAR_COUNT = 64


def check_lidar_count(count: int, frame: str) -> None:
    """Raise `UnusableError` if a lidar in `frame` cannot be added to `count` others."""
    if count >= MAX_LIDAR_COUNT:
        raise UnusableError(
            "too many lasers",
            f"frame {frame!r} exceeds the limit of {MAX_LIDAR_COUNT} pairs of topic and frame; "
            "use one constant frame_id per lidar",
        )


@dataclass(frozen=True)
class LidarSettings:
    """Laser"""

    laser_model_type: str = setting(
        "likelihood_field",
        "`beam` casts rays, and is far slower. `likelihood_field_prob` is `likelihood_field`.",
        choices=("likelihood_field", "likelihood_field_prob", "beam"),
    )
    laser_min_range: float = setting(
        -1.0, "If positive, nearer returns are ignored.", unit="m", bounds=(-1e6, 1e6)
    )
    laser_max_range: float = setting(
        100.0, "If positive, farther returns are ignored.", unit="m", bounds=(-1e6, 1e6)
    )
    max_beams: int = setting(60, "Beams that weigh each particle.", bounds=(2, MAX_BEAMS))
    laser_noise: float = setting(
        0.08, "Typical distance from a return to its wall on the map.", unit="m", bounds=(0.01, 1)
    )
    update_min_d: float = setting(0.1, "Travel between updates.", unit="m", bounds=(0, 100))
    update_min_a: float = setting(0.1, "Turn between updates.", unit="rad", bounds=(0, 100))


@dataclass
class UpdateSchedule:
    """When a 2D or 3D lidar updates the filter. `stamp` and `odometry` are of its last update."""

    stamp: int
    odometry: Pose
    forced_update_count: int = field(default=PARAMETERS.initial_update_count, kw_only=True)
    monitor: ScanFitMonitor = field(default_factory=ScanFitMonitor, kw_only=True)

    def is_update_scheduled(self, stamp: int, odometry: Pose, settings: LidarSettings) -> bool:
        if (
            self.forced_update_count > 0
            or self.monitor.is_urgent
            or not 0 <= stamp - self.stamp < PARAMETERS.idle_interval_ns
        ):
            return True
        x, y, yaw = self.odometry.get_relative_pose(odometry)
        return math.hypot(x, y) >= settings.update_min_d or abs(yaw) >= settings.update_min_a


@dataclass
class LidarState(UpdateSchedule):
    """One 2D lidar's state."""

    timing: SweepTimingEstimator
    mount_validator: MountValidator
    standstill: StandstillDetector = field(default_factory=StandstillDetector)
    previous_view: tuple[ScanView, Pose, Pose] | None = None  # its global and local-map poses
    previous_scan: tuple[Pose, NDArray[np.float32]] | None = None  # its odometry and ranges
    degeneracy: Degeneracy = Degeneracy()  # noqa: RUF009
    motion_since_degeneracy: float = 0.0  # m and rad

    def is_update_due(self, scan: Scan, odometry: Pose, settings: LidarSettings) -> bool:
        """Record `scan`, and return True if it must update the filter."""
        previous, self.previous_scan = self.previous_scan, (odometry, scan.ranges)
        if self.is_update_scheduled(scan.stamp, odometry, settings):
            return True
        if previous is None or previous[0] != odometry or len(previous[1]) != len(scan.ranges):
            return False
        # If only the ranges change, the robot is being carried or its odometry has stalled.
        before, after, tolerance = previous[1], scan.ranges, PARAMETERS.changed_range_m
        changed_count = np.count_nonzero(
            (after > before + tolerance) | (before > after + tolerance)
        )
        return int(changed_count) > PARAMETERS.changed_scan_ratio * len(after)


@dataclass
class TrackState:
    """The state of one track, which all lidars share."""

    slip_model: SlipModel
    compensator: DegeneracyCompensator
    verifier: TrackVerifier
    local_tracker: LocalTracker = field(default_factory=LocalTracker)
