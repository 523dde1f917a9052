"""Decides whether one topic's headings are used, and describes their fault."""

import math

from pf_localization.models.heading.parameters import PARAMETERS
from pf_localization.models.heading.travel import TravelResult


class HeadingMonitor:
    """A heading is used until it contradicts the estimate or the direction of travel.

    Attributes:
        is_trusted: The headings weight the particles.
        fault: The contradiction that ended that, or "".
        has_moved: The robot has moved on a yaw that the headings influenced.
    """

    def __init__(self) -> None:
        self.is_trusted, self.fault, self.has_moved = True, "", False
        self._agrees_with_travel: bool | None = None
        self._agreement_s = self._disagreement_s = 0.0
        self._readmission_s = PARAMETERS.readmission_time_s

    def reset_tracking(self) -> None:
        """Decide whether new particles start from the heading, which may have caused the loss."""
        is_untested = self._agrees_with_travel is None and not self.has_moved
        self.is_trusted = bool(self._agrees_with_travel or is_untested)
        self._agreement_s = self._disagreement_s = 0.0
        if self.is_trusted:
            self.fault, self._agrees_with_travel = "", None

    def record_comparison(self, error: float, interval_s: float, *, agrees: bool) -> None:
        """Record a heading that is `error` rad left of the estimated yaw."""
        interval_s = min(interval_s, PARAMETERS.rejection_time_s / 3)  # three headings at least
        self._agreement_s = self._agreement_s + interval_s if agrees else 0.0
        self._disagreement_s = 0.0 if agrees else self._disagreement_s + interval_s
        if self._disagreement_s >= PARAMETERS.rejection_time_s and not self.fault:
            self.reject_headings(error, "the estimated yaw")
        elif self._agreement_s > self._readmission_s and self._agrees_with_travel is not False:
            self.is_trusted, self.fault = True, ""
            if self._agreement_s > PARAMETERS.max_readmission_time_s:
                self._readmission_s = PARAMETERS.readmission_time_s

    def record_travel(self, result: TravelResult) -> None:
        """Record a segment. After an agreement, one contradiction may be an outlier fix."""
        if result.agrees or self._agrees_with_travel:
            self._agrees_with_travel = result.agrees or None
        elif self._agrees_with_travel is None:
            self._agrees_with_travel = False
            self.reject_headings(-result.angle, "the direction of travel")

    @property
    def contradicts_travel(self) -> bool:
        return self._agrees_with_travel is False

    def reject_headings(self, error: float, reference: str) -> None:
        """Stop using headings that are `error` rad left of `reference`."""
        if self.is_trusted:
            self._readmission_s = min(2 * self._readmission_s, PARAMETERS.max_readmission_time_s)
        self.is_trusted, self._agreement_s = False, 0.0
        self.fault = f"differs from {reference} by {math.degrees(error):+.0f}°"


class SkidDetector:
    """Compares the heading's rotation with the odometry's, over about the last full turn.

    Without a gyro, a skid-steer robot's yaw error exceeds the motion model's noise by far.
    """

    def __init__(self) -> None:
        self._heading_rad = self._odometry_rad = 0.0

    def detect_skid(
        self, rotation: float, odometry: float, interval_s: float, sigma: float
    ) -> bool:
        """Add the two rotations (rad) over `interval_s`. `sigma` (rad) is the heading's noise."""
        if abs(odometry) <= PARAMETERS.min_turn_rate * interval_s:
            return False
        decay = math.exp(-abs(odometry) / math.tau)
        self._heading_rad = decay * self._heading_rad + rotation * math.copysign(1, odometry)
        self._odometry_rad = decay * self._odometry_rad + abs(odometry)
        lower, upper = (ratio * self._odometry_rad for ratio in PARAMETERS.skid_ratio_bounds)
        return lower < self._heading_rad < upper - PARAMETERS.innovation_gate * sigma
