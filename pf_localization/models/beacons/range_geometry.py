"""Whether ranges without odometry determine one position. Points are global x + iy, in m.

With odometry, ranges to any beacon accumulate. Without it, only the beacons that are received at
about the same time constrain the position together.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from pf_localization.models import consistency
from pf_localization.models.beacons.parameters import PARAMETERS
from pf_localization.models.beacons.parameters import RANGE_ONLY_PARAMETERS as RANGE_ONLY
from pf_localization.models.records import BeaconRange


class RangeResult(NamedTuple):
    """One range against the filter. `position` is the sensor's, after the update."""

    is_inlier: bool
    normalized_innovation: float
    residual_m: float
    distance_m: float
    position: complex
    sigma_m: float  # of `position` along its major axis, in the most probable Gaussian
    unknown_count: int  # 2, or 3 with the tag's height
    has_recent_fix: bool  # another sensor resolves the mirror ambiguity


@dataclass(slots=True)
class _Beacon:
    position: complex
    time_s: float  # of the last range
    interval_s: float = 0.0  # the moving average
    is_inlier: bool | None = None  # of the last range; None if it has not tested this track
    is_short: bool = False

    def is_live(self, now_s: float) -> bool:
        low_s, high_s = RANGE_ONLY.lifetime_bounds_s
        lifetime_s = PARAMETERS.max_interval_ratio * self.interval_s or high_s
        return abs(now_s - self.time_s) < min(max(lifetime_s, low_s), high_s)


class GeometryMonitor:
    """Tests one track against the live beacons: those whose next range is not overdue."""

    def __init__(self) -> None:
        self._beacons: dict[str, _Beacon] = {}
        self._time_s = self._evidence = 0.0
        self._track_time_s = 0.0  # at which the track began
        self._failure_s = 0.0  # the total duration of the consecutive tracks that were refuted
        self._is_seeded, self._step_s = False, 0.0  # the latter since the previous range
        self.reset(is_seeded=False)

    def reset(self, *, is_seeded: bool) -> None:
        """Start a new track. One that `is_seeded` from ranges may be a mirror image."""
        duration_s = abs(self._time_s - self._track_time_s)
        is_refuted = self._evidence > consistency.PARAMETERS.cusum_threshold / 2
        is_failure = is_refuted and self._is_seeded and duration_s < RANGE_ONLY.max_verification_s
        self._failure_s = (self._failure_s + duration_s) * (is_failure and is_seeded)
        self._is_seeded, self._is_side_known, self._was_near_baseline = (
            is_seeded,
            not is_seeded,
            False,
        )
        # The consecutive ranges that have agreed with it; None once it is verified.
        self._agreement_count = 0 if is_seeded else None
        self._track_time_s = self._disagreement_time_s = self._time_s
        self._evidence = self._disagreement = 0.0  # the latter as a fraction of its timeout
        self._reported_evidence: dict[str, float] = {}  # the sum of the ratios, by topic
        for beacon in self._beacons.values():
            beacon.is_inlier = None

    def get_warnings(self) -> list[str]:
        if self._agreement_count is None or self._failure_s < RANGE_ONLY.failure_warning_s:
            return []
        warning = (
            "the beacon file is inconsistent with the ranges at every position; check it for "
            "swapped IDs and wrong positions, and the beacons' lines of sight"
        )
        return [warning]

    def forget_beacon(self, name: str) -> None:
        self._beacons.pop(name, None)

    def record_arrival(self, name: str, position: complex, time_s: float) -> None:
        self._step_s = abs(time_s - (self._time_s or time_s))
        if self._step_s > RANGE_ONLY.lifetime_bounds_s[1]:
            self._step_s = 0.0
            self._agreement_count = 0  # After an outage, the ranges choose the position anew.
        beacon, self._time_s = self._beacons.setdefault(name, _Beacon(position, time_s)), time_s
        interval_s = min(abs(time_s - beacon.time_s), RANGE_ONLY.lifetime_bounds_s[1])
        gain = PARAMETERS.interval_smoothing if beacon.interval_s else 1.0
        beacon.interval_s += gain * (interval_s - beacon.interval_s)
        beacon.position, beacon.time_s = position, time_s

    def can_seed(self) -> bool:
        """Return whether the live beacons leave at most a mirror ambiguity, and not a circle."""
        return _fit_line(tuple(b.position for b in self._get_live_beacons()))[0] is not None

    def test_range(
        self, measurement: BeaconRange, result: RangeResult, outlier_evidence: float
    ) -> tuple[bool, float]:
        """Return whether a range confirms the position, and its ratio for the integrity monitor.

        `outlier_evidence` is the cumulative log-likelihood ratio of the runs of outliers.
        """
        beacon, live = self._beacons[measurement.beacon], self._get_live_beacons()
        beacon.is_inlier, beacon.is_short = result.is_inlier, result.residual_m < 0
        inliers = [other.position for other in live if other.is_inlier]
        outliers = [other for other in live if other.is_inlier is False]
        is_nlos = not any(other.is_short for other in outliers)
        # Any ranges fit if they are no more than the unknowns, so one more must outvote an outlier.
        # A verified track already has its height, so there a margin of two suffices.
        if self._agreement_count is None:
            agrees = not outliers or len(inliers) >= len(outliers) + 2
        else:
            agrees = not outliers or (
                is_nlos and len(inliers) > max(len(outliers), result.unknown_count)
            )
            self._verify_track(len(live), agrees=agrees)
        is_blockage = is_nlos and len(outliers) < len(inliers) and self._agreement_count is None
        timeout_s = (
            PARAMETERS.blockage_timeout_s if is_blockage else RANGE_ONLY.disagreement_timeout_s
        )
        self._disagreement += self._step_s / max(timeout_s, 2 * beacon.interval_s)
        self._disagreement *= not agrees
        threshold = consistency.PARAMETERS.cusum_threshold
        evidence = max(outlier_evidence, threshold * self._disagreement)
        ratio = evidence - self._reported_evidence.get(measurement.topic, 0.0)
        self._evidence = self._reported_evidence[measurement.topic] = evidence

        if result.has_recent_fix:
            self._is_side_known, self._was_near_baseline = True, False
        was_side_known = self._is_side_known
        is_unique = self._test_uniqueness(inliers, result.position, result.sigma_m)
        max_distance_m = max(abs(other.position - result.position) for other in live)
        max_sigma_m = max(
            RANGE_ONLY.max_sigma_ratio * max_distance_m, RANGE_ONLY.min_linear_sigma_m
        )
        is_nonlinear = result.sigma_m > max_sigma_m and self.can_seed()
        if is_nonlinear or (was_side_known and not self._is_side_known):
            return False, math.inf  # One Gaussian no longer describes the position.
        is_supported = agrees and is_unique and self._agreement_count is None
        return result.is_inlier and is_supported and evidence < threshold / 2, ratio

    def _verify_track(self, beacon_count: int, *, agrees: bool) -> None:
        """Repeated seeding finds a coincidence in the end, so each failure prolongs the test."""
        if not agrees:
            self._disagreement_time_s = self._time_s
        count = ((self._agreement_count or 0) + 1) * agrees
        required_s = min(RANGE_ONLY.failure_factor * self._failure_s, RANGE_ONLY.max_verification_s)
        is_verified = (
            count >= RANGE_ONLY.verification_round_count * beacon_count
            and abs(self._time_s - self._disagreement_time_s) >= required_s
        )
        self._agreement_count = None if is_verified else count

    def _test_uniqueness(self, beacons: list[complex], position: complex, sigma_m: float) -> bool:
        """Collinear `beacons` fit the mirror image too, which a track can reach at their line."""
        baseline, is_collinear = _fit_line(tuple(beacons))
        if baseline is None:
            return False
        if not is_collinear:
            self._is_side_known, self._was_near_baseline = True, False
            return True
        distance_m = _compute_line_distance(position, *baseline)
        if distance_m < RANGE_ONLY.mirror_sigmas * sigma_m:  # The covariance covers both sides.
            self._was_near_baseline = True
            return self._is_side_known
        self._is_side_known &= not self._was_near_baseline
        return self._is_side_known

    def _get_live_beacons(self) -> list[_Beacon]:
        return [beacon for beacon in self._beacons.values() if beacon.is_live(self._time_s)]


@lru_cache(maxsize=64)
def _fit_line(points: tuple[complex, ...]) -> tuple[tuple[complex, complex] | None, bool]:
    """Return two distant `points` (None if all coincide), and whether all lie on their line."""
    first = max(points, key=lambda point: abs(point - points[0]), default=0j)
    second = max(points, key=lambda point: abs(point - first), default=0j)
    tolerance_m = PARAMETERS.collinearity_tolerance_m
    if abs(second - first) <= tolerance_m:
        return None, True
    distances_m = (_compute_line_distance(point, first, second) for point in points)
    return (first, second), max(distances_m) <= tolerance_m


def _compute_line_distance(point: complex, first: complex, second: complex) -> float:
    return abs(((point - first) / (second - first)).imag * abs(second - first))
