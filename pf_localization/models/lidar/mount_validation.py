"""Detects a lidar whose extrinsics are rotated or upside down, from its motion alone.

Such scans may fit the map perfectly at a wrong heading. But between two scans, they show another
motion than the wheels. One sequential test per candidate error runs until that is rejected.
"""

import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.lidar.scan_odometry import ScanOdometry
from pf_localization.models.maps.local_map import Keyframe


@dataclass(frozen=True)
class MountValidationParameters:
    """The values are empirical. Evidence is the excess of a candidate's overlap over TF's."""

    spacing: tuple[float, float] = 0.25, 1.5  # m and rad between two scans: minimum and maximum
    tolerance: float = 0.35  # of the motion, by which a candidate's match may differ from it
    min_overlap: float = 0.6  # of a candidate or TF; otherwise the pair is no evidence
    drift: float = 0.02  # of the evidence per pair, by which a tie favours TF
    max_step: float = 0.15  # per pair, so that a fault takes at least four
    thresholds: tuple[float, float] = -0.45, 0.55  # of the sum: for a rejection, and for a fault
    min_correction_rad: float = 0.5  # of TF between two scans; more than a pan mount turns
    max_pair_count: int = 200  # without a fault, after which the remaining candidates are rejected


PARAMETERS = MountValidationParameters()


class MountError(NamedTuple):
    """The scans are turned by `yaw_deg` in the base frame, after any mirroring."""

    yaw_deg: int
    is_mirrored: bool

    def transform_motion(self, motion: Pose) -> Pose:
        """Return the motion that such scans show, apart from the lever arm's effect."""
        x, y, yaw = motion
        sign = -1 if self.is_mirrored else 1
        x, y, _ = Pose(yaw=math.radians(self.yaw_deg)).compose(Pose(x, sign * y))
        return Pose(x, y, sign * yaw)


class MountValidator:
    """One lidar's tests. `error` is the detected one, until the scans agree with TF again."""

    def __init__(self) -> None:
        self._mount: Transform3D | None = None  # of the previous scan
        self._restart_tests()

    def _restart_tests(self) -> None:
        self.error: MountError | None = None
        errors = [MountError(yaw, False) for yaw in (180, 90, -90, 45, -45, 135, -135)]
        errors += [MountError(yaw, True) for yaw in (0, 180, 90, -90)]
        self._evidence = dict.fromkeys(errors, 0.0)
        self._previous: tuple[Pose, Keyframe] | None = None
        self._pair_count = 0

    @property
    def is_finished(self) -> bool:
        return not self._evidence

    def record_mount(self, mount: Transform3D) -> None:
        """Restart the tests if TF has been corrected, so that a parked robot recovers too."""
        if self.error and self._mount:
            cosine = abs(sum(map(operator.mul, mount.rotation, self._mount.rotation)))
            if cosine < math.cos(PARAMETERS.min_correction_rad / 2):
                self._restart_tests()
        self._mount = mount

    def describe_error(self) -> str:
        """Return the cause and the remedy of `error`, or nothing."""
        if self.error is None:
            return ""
        yaw_deg, is_mirrored = self.error
        if is_mirrored:
            return (
                "its scans turn against the odometry; correct the lidar's roll in TF by 180°, or "
                "the sign of angle_increment or of the odometry's yaw"
            )
        alternative = ", or the sign of the odometry's travel" if yaw_deg == 180 else ""
        return (
            f"its scans move at about {abs(yaw_deg)}° to the odometry; correct the lidar's yaw in "
            f"TF{alternative}"
        )

    def add_scan(self, scan: Keyframe, odometry: Pose, *, is_heading_known: bool) -> None:
        """Compare `scan` with an earlier one, if the `odometry` has moved far enough since.

        If the scans fit a given pose, `is_heading_known`, then an opposite direction of travel is
        that of an odometer which reports no sign.
        """
        if self._previous is not None:
            motion = self._previous[0].get_relative_pose(odometry)
            min_motion, max_motion = PARAMETERS.spacing
            if math.hypot(*motion) < min_motion:
                return
            if math.hypot(*motion) < max_motion:
                self._test_pair(self._previous[1], scan, motion, is_heading_known)
        self._previous = odometry, scan

    def _test_pair(
        self, first: Keyframe, second: Keyframe, motion: Pose, is_heading_known: bool
    ) -> None:
        self._pair_count += 1
        tolerance = PARAMETERS.tolerance * math.hypot(*motion)
        increments = {
            error: increment
            for error in self._evidence
            # Otherwise this motion cannot show that error.
            if math.dist(increment := error.transform_motion(motion), motion) >= 2 * tolerance
        }
        if increments and len(second.base_surfaces.points) and len(first.base_surfaces.points):
            self._add_evidence(first, second, motion, increments, is_heading_known)
        lower, upper = PARAMETERS.thresholds
        best = max(self._evidence, key=self._evidence.__getitem__)
        self.error = best if self._evidence[best] > (0 if self.error else upper) else None
        if self._pair_count > PARAMETERS.max_pair_count and self.error is None:
            lower = math.inf
        self._evidence = {error: sum_ for error, sum_ in self._evidence.items() if sum_ > lower}

    def _add_evidence(
        self,
        first: Keyframe,
        second: Keyframe,
        motion: Pose,
        increments: dict[MountError, Pose],
        is_heading_known: bool,
    ) -> None:
        """Compare the scans' overlap after each of `increments` with that after `motion`."""
        odometry, surfaces = ScanOdometry(), second.base_surfaces
        odometry.add_scan(None, first, Pose())
        tolerance = PARAMETERS.tolerance * math.hypot(*motion)
        result = odometry.align_surfaces(odometry.local_map, surfaces, motion)
        nominal = result.overlap * (math.dist(result.increment[:2], motion[:2]) < tolerance)
        upper = PARAMETERS.thresholds[1]
        for error, increment in increments.items():
            result = odometry.align_surfaces(odometry.local_map, surfaces, increment)
            # Obstacles that move with the robot pull a match away, towards no motion.
            overlap = result.overlap * (math.dist(result.increment, increment) < tolerance)
            if max(nominal, overlap) > PARAMETERS.min_overlap:
                step = overlap - nominal - PARAMETERS.drift
                step = min(max(step, -PARAMETERS.max_step), PARAMETERS.max_step)
                limit = 0.0 if is_heading_known and error.yaw_deg == 180 else 2 * upper
                self._evidence[error] = min(self._evidence[error] + step, limit)
