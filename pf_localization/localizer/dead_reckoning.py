"""The systematic error of dead reckoning, measured against the tracked pose.

The motion model's noise is a random walk. Unequal wheel radii instead turn the odometry steadily,
and the position error then grows with the square of the distance.
"""

import math
from dataclasses import dataclass

from pf_localization.models.geometry import Covariance, Pose, PoseEstimate, wrap_angle


@dataclass(frozen=True)
class DriftParameters:
    segment_length_m: float = 1.0  # over which one yaw error is measured
    max_yaw_sigma_rad: float = 0.05  # of a pose that is precise enough to measure it
    max_yaw_error_rad: float = 0.3  # in one segment: more is a slip or a relocalization
    # The segments in the mean. Until then, it is shrunk as by two segments with no drift.
    max_segment_count: int = 30
    prior_segment_count: int = 2


PARAMETERS = DriftParameters()


class YawDriftEstimator:
    """Estimates `drift`, the mean yaw error of the odometry per distance, in rad/m."""

    def __init__(self) -> None:
        self.drift, self._count = 0.0, PARAMETERS.prior_segment_count
        self._start: tuple[Pose, float] | None = None  # the odometry and the global yaw
        self._unmeasured_s = 0.0

    def record_estimate(self, estimate: PoseEstimate, odometry: Pose, unmeasured_s: float) -> None:
        """Add a confirmed `estimate` that was made at the `odometry` pose.

        `unmeasured_s` is that of its motion sample: a segment must be measured throughout.
        """
        if unmeasured_s != self._unmeasured_s:
            self._start, self._unmeasured_s = None, unmeasured_s
        if estimate.covariance.aa > PARAMETERS.max_yaw_sigma_rad**2:
            return
        if self._start is not None:
            start, start_yaw = self._start
            distance_m = math.hypot(odometry.x - start.x, odometry.y - start.y)
            if distance_m < PARAMETERS.segment_length_m:
                return
            error = wrap_angle(odometry.yaw - start.yaw - estimate.pose.yaw + start_yaw)
            if abs(error) < PARAMETERS.max_yaw_error_rad:
                distance_m = math.copysign(distance_m, start.get_relative_pose(odometry).x)
                self._count = min(self._count + 1, PARAMETERS.max_segment_count)
                self.drift += (error / distance_m - self.drift) / self._count
        self._start = odometry, estimate.pose.yaw

    def add_drift_error(self, estimate: PoseEstimate, start: Pose) -> PoseEstimate:
        """Add the error's second moment to an `estimate` dead-reckoned from the global `start`.

        Over the displacement d, the yaw is off by drift · d and the position by drift · d² / 2.
        """
        dx, dy = estimate.pose.x - start.x, estimate.pose.y - start.y
        yaw = self.drift * math.hypot(dx, dy)
        x, y = -dy * yaw / 2, dx * yaw / 2
        moment = Covariance(x * x, x * y, x * yaw, y * y, y * yaw, yaw * yaw)
        return PoseEstimate(estimate.pose, estimate.covariance.add(moment))
