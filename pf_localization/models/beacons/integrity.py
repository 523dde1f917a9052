"""The range sensor's statistic for the integrity monitor, and when a range confirms the pose."""

import cmath
import logging
import math

from pf_localization.models import consistency
from pf_localization.models.beacons.parameters import PARAMETERS
from pf_localization.models.geometry import Pose

logger = logging.getLogger("pf_localization")


class DirectionCoverage:
    """Whether the inlier ranges since a pose was set have observed both axes of the position."""

    def __init__(self) -> None:
        self.is_complete = False
        self._sum, self._count = 0j, 0  # of unit vectors at twice each direction

    def record_direction(self, direction: float) -> None:
        """Add the global `direction` (rad) of a range's gradient.

        The smaller eigenvalue of the sum of n outer products is (n − |Σ exp(2iθ)|) / 2.
        """
        self._sum, self._count = self._sum + cmath.exp(2j * direction), self._count + 1
        information = (self._count - abs(self._sum)) / 2
        self.is_complete |= information > PARAMETERS.min_weak_axis_fraction * min(
            self._count, PARAMETERS.max_direction_count
        )


class OdometryStallDetector:
    """Names an odometry fault, and holds `is_stalled` until the odometry reports motion again."""

    def __init__(self) -> None:
        self.is_stalled = False
        self._pose, self._moved_time_s = Pose(), -math.inf  # at the last motion
        self._time_s, self._reset_time_s, self._fault_time_s = 0.0, 0.0, -math.inf
        self._description = ""
        self._suspended_s = 0.0  # the remaining time in which no fault is the odometry's

    def record_odometry(self, pose: Pose, time_s: float) -> None:
        self._suspended_s -= min(abs(time_s - self._time_s), PARAMETERS.stall_timeout_s)
        self._time_s = time_s
        if math.hypot(*self._pose.get_relative_pose(pose)) > PARAMETERS.standstill_tolerance:
            self._pose, self._moved_time_s = pose, time_s
        if self.is_stalled and self._is_stationary():
            self._fault_time_s = time_s
        # Multilateration combines ranges by the odometry, so those from the stall must expire.
        self.is_stalled &= abs(time_s - self._fault_time_s) < PARAMETERS.max_constraint_age_s

    def get_evidence(self) -> float:
        """Return a log-likelihood ratio that grows while the particles cannot follow the robot."""
        duration_s = self.is_stalled * abs(self._time_s - self._reset_time_s)
        return consistency.PARAMETERS.cusum_threshold * duration_s / PARAMETERS.stall_timeout_s

    def reset(self) -> None:
        """Restart the evidence for new particles."""
        self._reset_time_s = self._time_s

    def suspend(self, duration_s: float) -> None:
        """Record no fault for `duration_s` of ranges: new beacons can explain a jump as well."""
        self._suspended_s = duration_s

    def record_fault(self, *, contradicts_pose: bool) -> None:
        """Record that a velocity error of the odometry explains the ranges best."""
        is_stationary = self._is_stationary()
        if self.is_stalled or self._suspended_s > 0 or (is_stationary and not contradicts_pose):
            return
        self.is_stalled, self._fault_time_s = is_stationary, self._time_s
        self._description = (
            "odometry reported no motion while the ranges changed; check the encoders and their "
            "driver, unless the robot was carried"
            if is_stationary
            else "odometry disagreed with the velocity that the ranges show; check for wheel slip"
        )
        logger.warning("%s", self._description)

    def get_warnings(self) -> list[str]:
        is_recent = 0 <= self._time_s - self._fault_time_s < PARAMETERS.odometry_warning_duration_s
        return [self._description] if is_recent else []

    def _is_stationary(self) -> bool:
        return self._time_s - self._moved_time_s > PARAMETERS.standstill_duration_s


def compute_calibration_evidence(scale: float, bias: float, markov_ratio: float) -> float:
    """Return a log-likelihood ratio that reaches the monitor's threshold at the physical limits.

    It is quadratic beyond half of a limit, like the logarithm of a Gaussian tail. `markov_ratio`
    is the σ of the Gauss-Markov bias over the `range_noise` setting.
    """
    fraction = max(
        abs(scale) / PARAMETERS.max_scale_error,
        abs(bias) / PARAMETERS.max_shared_bias_m,
        markov_ratio / PARAMETERS.max_markov_ratio,
    )
    return consistency.PARAMETERS.cusum_threshold * max(2 * fraction - 1, 0.0) ** 2
