"""Tests a heading against the direction of travel, which position fixes measure without it."""

import cmath
import math
from typing import NamedTuple

from pf_localization.models.context import UpdateContext
from pf_localization.models.geometry import Pose, wrap_angle
from pf_localization.models.heading.parameters import PARAMETERS
from pf_localization.models.noise_estimation import NoiseVariances
from pf_localization.models.position.parameters import PARAMETERS as POSITION_PARAMETERS
from pf_localization.models.records import SECOND, Measurement


class _SegmentStart(NamedTuple):
    stamp: int
    fix: complex
    reckoned: complex
    noise: NoiseVariances


class TravelResult(NamedTuple):
    """The yaw agrees with the direction of travel or contradicts it, which is `angle` rad left."""

    agrees: bool
    angle: float


class TravelTest:
    """Dead-reckons the odometry's translation along a given yaw, and compares it with the fixes.

    Positions are x + iy (m). The estimate has no part in it, so it cannot confirm its own error.
    The direction of travel may be `expected_angle` ± `tolerance` (rad) left of that yaw's.
    """

    def __init__(self) -> None:
        self._starts: dict[str, _SegmentStart] = {}  # by the fixes' topic
        self.expected_angle, self.tolerance = 0.0, PARAMETERS.max_offset_rad
        self._stamp, self._odometry = 0, Pose()  # at the last yaw
        self._position, self._rotation = 0j, 1 + 0j  # the latter from the odometry's axes

    def record_yaw(self, stamp: int, yaw: float, odometry: Pose) -> None:
        """Add the base's global `yaw` (rad) at the pose `odometry`."""
        if self._has_gap(stamp):
            self._starts.clear()
        rotation = cmath.exp(1j * (yaw - odometry.yaw))
        step = complex(odometry.x - self._odometry.x, odometry.y - self._odometry.y)
        self._position += step * (rotation + self._rotation) / 2
        self._stamp, self._odometry, self._rotation = stamp, odometry, rotation

    def test_position(
        self, fix: Measurement, position: complex, noise: NoiseVariances, update: UpdateContext
    ) -> TravelResult | None:
        """Extend the segment of the topic of `fix`. Return None while it is inconclusive."""
        if self._has_gap(fix.stamp):
            return None
        x, y, _ = update.odometry.compose(update.mount.pose)
        step = complex(x - self._odometry.x, y - self._odometry.y)
        end = _SegmentStart(fix.stamp, position, self._position + self._rotation * step, noise)
        result, is_complete = self._test_segment(self._starts.setdefault(fix.topic, end), end)
        if is_complete:
            self._starts[fix.topic] = end
        return result

    def _has_gap(self, stamp: int) -> bool:
        return abs(stamp - self._stamp) > PARAMETERS.max_gap_s * SECOND

    def _test_segment(
        self, start: _SegmentStart, end: _SegmentStart
    ) -> tuple[TravelResult | None, bool]:
        """Return the result so far, and whether the segment is complete.

        A contradiction is a generalized likelihood ratio test of any rotation between the two
        displacements against one within the tolerance.
        """
        measured, reckoned = end.fix - start.fix, end.reckoned - start.reckoned
        duration_s = abs(end.stamp - start.stamp) / SECOND
        min_duration_s, max_duration_s = PARAMETERS.segment_duration_bounds_s
        if min(abs(measured), abs(reckoned)) < PARAMETERS.min_segment_m:
            is_parked = abs(reckoned) < PARAMETERS.standstill_tolerance * duration_s
            return None, is_parked or duration_s > max_duration_s
        # A wrong yaw inflates the estimate of the fixes' bias, so the earlier one applies.
        change = -math.expm1(-duration_s / POSITION_PARAMETERS.bias_correlation_time_s)
        variance = 2 * (max(start.noise.white, end.noise.white) + change * start.noise.bias)
        tolerance_m = PARAMETERS.innovation_gate * math.sqrt(variance)
        tolerance_m += PARAMETERS.max_length_error * abs(reckoned)
        if abs(abs(measured) - abs(reckoned)) > tolerance_m:
            return None, True  # A fix has jumped or a wheel has slipped: no rotation explains it.
        angle = cmath.phase(measured / reckoned)
        sigma = math.sqrt(variance / abs(measured * reckoned))
        excess = abs(wrap_angle(angle - self.expected_angle)) - self.tolerance
        if excess > 0 and 1 - math.cos(excess) > PARAMETERS.travel_threshold * sigma**2:
            return TravelResult(False, angle), True
        agrees = excess < 0 and PARAMETERS.innovation_gate * sigma < PARAMETERS.max_offset_rad
        is_complete = sigma < PARAMETERS.segment_sigma_rad or duration_s > (
            min_duration_s if agrees else max_duration_s
        )
        return TravelResult(True, angle) if agrees else None, is_complete
