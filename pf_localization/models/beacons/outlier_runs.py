"""Each beacon's run of outliers: its evidence against the pose, and the warning that it gives."""

from dataclasses import dataclass

from pf_localization.models.beacons.parameters import PARAMETERS
from pf_localization.models.records import SECOND


@dataclass(slots=True)
class _BeaconStatistics:
    """One beacon's history. The fields from `outlier_count` on describe its run of outliers."""

    last_time_s: float
    mean_interval_s: float = 0.0
    max_inlier_distance_m: float = 0.0
    last_spike: tuple[float, float] | None = None  # time (s) and residual (m)
    outlier_count: int = 0
    outvoted_count: int = 0  # outliers while most beacons had inliers
    onset_time_s: float = 0.0
    residual_m: float = 0.0  # the latest; positive if the range is too long
    peak_sigmas: float = 0.0  # the largest absolute normalized innovation

    @property
    def is_inconsistent(self) -> bool:
        return self.outlier_count >= PARAMETERS.min_outlier_count

    @property
    def inconsistent_duration_s(self) -> float:
        return self.last_time_s - self.onset_time_s if self.is_inconsistent else 0.0

    @property
    def evidence(self) -> float:
        """The run's log-likelihood ratio. It is one event, since its errors are correlated."""
        if not self.is_inconsistent or self.peak_sigmas < PARAMETERS.pose_fault_sigmas:
            return 0.0
        evidence = PARAMETERS.nlos_onset_evidence
        evidence += self.inconsistent_duration_s / PARAMETERS.nlos_correlation_time_s
        if self.residual_m < 0:
            evidence += PARAMETERS.short_range_evidence * self.outlier_count
        return min(evidence, PARAMETERS.max_beacon_evidence)

    @property
    def is_isolated(self) -> bool:
        """The fault is attributed to this beacon, so it has no vote."""
        return (
            self.inconsistent_duration_s > PARAMETERS.vote_lifetime_s
            and self.outvoted_count > self.outlier_count / 2
        )


class OutlierRunMonitor:
    """NLOS propagation can only lengthen a range, so a short one is evidence against the pose."""

    def __init__(self) -> None:
        self._statistics: dict[str, _BeaconStatistics] = {}
        self._recent: dict[str, _BeaconStatistics] = {}  # least recently received first
        self._time_s = 0.0
        self.is_pose_corroborated = False  # by inliers of half of the voters, and at least two

    def record_range(
        self,
        name: str,
        stamp: int,
        distance: float,
        residual: float,
        normalized_innovation: float,
        *,
        is_inlier: bool,
    ) -> float:
        """Record a range to beacon `name`, and return the sum of the runs' log-likelihood ratios.

        The range exceeds its prediction by `residual` (m), at the predicted `distance` (m).
        """
        now_s = self._time_s = stamp / SECOND
        beacon = self._statistics.get(name) or _BeaconStatistics(now_s)
        interval_s, mean_s = abs(now_s - beacon.last_time_s), beacon.mean_interval_s
        dropout_s = PARAMETERS.max_interval_ratio * mean_s
        step_s = PARAMETERS.interval_smoothing * (min(interval_s, dropout_s) - mean_s)
        beacon.last_time_s, beacon.mean_interval_s = (
            now_s,
            mean_s + step_s if mean_s else interval_s,
        )
        self._recent.pop(name, None)
        if len(self._recent) == PARAMETERS.max_voter_count:
            del self._recent[next(iter(self._recent))]
        self._recent[name] = self._statistics[name] = beacon
        lifetime_s = max(PARAMETERS.vote_lifetime_s, 2 * beacon.mean_interval_s)
        voters = [
            voter
            for voter in self._recent.values()
            if abs(now_s - voter.last_time_s) < lifetime_s and not voter.is_isolated
        ]
        if is_inlier:
            beacon.outlier_count = beacon.outvoted_count = 0
            beacon.max_inlier_distance_m = max(beacon.max_inlier_distance_m, distance)
        else:
            if not beacon.outlier_count or interval_s > max(PARAMETERS.vote_lifetime_s, dropout_s):
                beacon.outlier_count = beacon.outvoted_count = 0
                beacon.onset_time_s, beacon.peak_sigmas = now_s, 0.0
            beacon.peak_sigmas = max(abs(normalized_innovation), beacon.peak_sigmas)
            beacon.outlier_count, beacon.residual_m = beacon.outlier_count + 1, residual
            if abs(normalized_innovation) > PARAMETERS.spike_sigmas:
                beacon.last_spike = now_s, residual
        inlier_count = sum(not voter.outlier_count for voter in voters)
        self.is_pose_corroborated = inlier_count >= max(2, len(voters) / 2)
        beacon.outvoted_count += not is_inlier and inlier_count >= max(2, (len(voters) + 1) / 2)
        return sum(voter.evidence for voter in voters)

    def reset(self) -> None:
        """Clear the outliers, which were relative to the previous pose."""
        for beacon in self._statistics.values():
            beacon.outlier_count = beacon.outvoted_count = 0
            beacon.last_spike = None

    def forget_beacon(self, name: str) -> None:
        self._statistics.pop(name, None)
        self._recent.pop(name, None)

    def get_warnings(self, distances: dict[str, float]) -> dict[str, str]:
        """Describe each faulty beacon, given the robot's `distances` (m) to all, by name."""
        return {
            name: fault
            for name, beacon in self._statistics.items()
            if (fault := self._describe_fault(beacon, distances.get(name)))
        }

    def _describe_fault(self, beacon: _BeaconStatistics, distance: float | None) -> str:
        silence_s, residual = self._time_s - beacon.last_time_s, beacon.residual_m
        remedy = "correct its position in the beacon file"
        timeout_s = PARAMETERS.silence_interval_count * beacon.mean_interval_s
        if silence_s > max(PARAMETERS.blockage_timeout_s, timeout_s):
            is_in_range = distance is not None and distance < beacon.max_inlier_distance_m
            return "is silent although it is within range; check its power" if is_in_range else ""
        if beacon.is_isolated and (
            residual < 0 or beacon.inconsistent_duration_s > PARAMETERS.moved_timeout_s
        ):
            return f"seems to have been moved: its residual stays at {residual:+.1f} m; {remedy}"
        if beacon.is_inconsistent and residual > 0:
            return (
                f"seems blocked (NLOS): its residual is {residual:+.1f} m; clear its line of sight"
            )
        spike = beacon.last_spike
        if spike and 0 <= self._time_s - spike[0] < PARAMETERS.spike_warning_duration_s:
            return f"gave a range {spike[1]:+.1f} m off; check its line of sight"
        return ""
