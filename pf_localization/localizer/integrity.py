"""Integrity monitoring: whether the measurements confirm or contradict the tracked pose."""

import math
from dataclasses import dataclass
from enum import Enum, auto

from pf_localization.localizer import hypothesis_set
from pf_localization.localizer.hypothesis_set import HypothesisSet, MatchRequest
from pf_localization.localizer.motion_sources import MotionSample
from pf_localization.models import consistency
from pf_localization.models.consistency import Consistency
from pf_localization.models.geometry import Pose, PoseEstimate
from pf_localization.models.records import SECOND


@dataclass(frozen=True)
class IntegrityParameters:
    """Costs are on the scale of `Hypotheses.costs`. The values are empirical."""

    confirmation_lifetime_ns: int = 2 * SECOND  # for which it overrules a coarser sensor's alarm
    max_competitor_cost: float = 0.15  # a worse hypothesis cannot replace the tracked pose
    competitor_cost_factor: float = 3.0  # the best of a whole map often has a cost of 0.1 by chance
    tracked_cost_margin: float = 0.03  # in favour of the tracked pose, per viewpoint
    max_advantage_per_viewpoint: float = 0.15  # below the threshold, so that two are needed
    kidnap_threshold: float = 0.2  # on a competitor's cumulative cost advantage
    alert_viewpoint_count: int = 4  # after a sudden degradation, in which it may be a kidnap
    gradual_weight: float = 0.012  # of a distant advantage otherwise: the map may be outdated
    # After a search that the tracked pose has won, the next waits for a sudden drop, for this rise
    # of the cost, or for this displacement (m and rad). So does the first on a continuous track,
    # where a competitor needs five times that at `gradual_weight`.
    deferral_cost: float = 0.15
    deferral_motion: float = 5.0
    max_slip: float = 1.0  # m and rad


PARAMETERS = IntegrityParameters()


class IntegrityStatus(Enum):
    CONFIRMED = auto()
    INCONCLUSIVE = auto()
    FAULT = auto()


class IntegrityMonitor:
    """One CUSUM test per topic, for one set of particles. `confirmation_count` sums all topics."""

    def __init__(self) -> None:
        self.confirmation_count = 0
        self._cusums: dict[str, float] = {}
        self._confirmations: dict[str, tuple[int, float]] = {}  # stamp, resolution; if the last

    def update(
        self, topic: str, stamp_ns: int, result: Consistency, resolution: float
    ) -> IntegrityStatus:
        """Accumulate S = max(S + log-likelihood ratio, 0), which restarts after an alarm.

        An alarm is a fault unless a sensor with a finer `resolution` (m) has just confirmed.
        """
        cusum = max(0.0, self._cusums.get(topic, 0.0) + result.log_likelihood_ratio)
        has_alarm = cusum > consistency.PARAMETERS.cusum_threshold
        self._cusums[topic] = 0.0 if has_alarm else cusum
        if result.confirms_position and not has_alarm:
            self._confirmations[topic] = stamp_ns, resolution
            self.confirmation_count += 1
            return IntegrityStatus.CONFIRMED
        self._confirmations.pop(topic, None)
        is_fault = has_alarm and not any(
            other < resolution and stamp_ns - stamp < PARAMETERS.confirmation_lifetime_ns
            for stamp, other in self._confirmations.values()
        )
        return IntegrityStatus.FAULT if is_fault else IntegrityStatus.INCONCLUSIVE


class KidnapDetector:
    """Tests whether observations that match poorly would match better at another pose.

    In one scan, occlusion by people looks like a wrong pose. But no other pose explains people.
    """

    def __init__(self, hypotheses: HypothesisSet) -> None:
        self._hypotheses, self._is_active = hypotheses, False
        self._advantage, self._alert_count = 0.0, 0
        self._deferral: tuple[Pose, float] | None = None  # its odometry, and the limit of the cost
        self._is_degraded = False
        hypotheses.clear()

    def detect_kidnap(
        self, tracked: PoseEstimate, result: Consistency, request: MatchRequest
    ) -> bool:
        """Update the hypotheses with an observation that has weighted the particles.

        Return True if the best one's cumulative cost advantage over `tracked` exceeds
        `kidnap_threshold`.
        """
        hypotheses, was_active = self._hypotheses, self._is_active
        self._is_active = self._is_suspect(result, request.sample.pose) or self._advantage > 0
        if not self._is_active:
            if was_active:
                self._alert_count = 0
                hypotheses.clear()
            return False
        if result.degradation == "sudden":
            self._alert_count = PARAMETERS.alert_viewpoint_count
        if not self._advantage and hypotheses.is_search_due(request.sample):
            hypotheses.start_search(request)
        if not hypotheses.update(request):
            return False
        if hypotheses.has_new_results and self._is_search_winner(tracked, request.sample):
            self._deferral = request.sample.pose, result.match_cost + PARAMETERS.deferral_cost
        best_cost = hypotheses.best_cost
        gain = result.match_cost - PARAMETERS.tracked_cost_margin
        gain -= PARAMETERS.competitor_cost_factor * best_cost
        gain = min(gain - hypotheses.map_noise, PARAMETERS.max_advantage_per_viewpoint)
        if best_cost > PARAMETERS.max_competitor_cost:
            gain = -PARAMETERS.kidnap_threshold / 2
        elif gain > 0 and not self._is_jump_plausible(tracked, result, request.sample):
            gain *= PARAMETERS.gradual_weight
        # A parked robot has one viewpoint, which suffices if another pose matches perfectly.
        is_perfect = best_cost < hypothesis_set.PARAMETERS.cost_noise
        if hypotheses.is_new_viewpoint or (is_perfect and self._may_be_anywhere(result)):
            self._advantage = max(self._advantage + gain, 0.0)
            self._alert_count -= gain <= 0
        return self._advantage > PARAMETERS.kidnap_threshold

    def find_slip_pose(self, tracked: PoseEstimate, sample: MotionSample) -> PoseEstimate | None:
        """Return a hypothesis that ties with the best and is within a wheel slip of `tracked`."""
        radius_m = max(PARAMETERS.max_slip, 3 * tracked.covariance.major_axis_sigma)
        for pose in self._hypotheses.get_poses(sample, hypothesis_set.PARAMETERS.cost_noise):
            x, y, yaw = tracked.pose.get_relative_pose(pose)
            if math.hypot(x, y) < radius_m and abs(yaw) < PARAMETERS.max_slip:
                return PoseEstimate(pose, hypothesis_set.PARAMETERS.match_covariance)
        return None

    def _is_suspect(self, result: Consistency, odometry: Pose) -> bool:
        """Return whether the fit is degraded, and a search could now show why."""
        was_degraded, self._is_degraded = self._is_degraded, result.degradation != "none"
        if result.degradation == "continuous" and not was_degraded:
            self._deferral = odometry, math.inf
        if self._is_degraded and self._deferral is not None:
            start, max_cost = self._deferral
            motion = math.hypot(*start.get_relative_pose(odometry))
            is_expired = motion > PARAMETERS.deferral_motion or result.match_cost > max_cost
            if not is_expired and result.degradation != "sudden":
                return False
            self._deferral = None
        return self._is_degraded

    def _is_search_winner(self, tracked: PoseEstimate, sample: MotionSample) -> bool:
        """Return whether a search has found the tracked pose, and no competitor."""
        hypotheses, parameters = self._hypotheses, hypothesis_set.PARAMETERS
        offset = tracked.pose.get_relative_pose(hypotheses.get_best_pose(sample))
        return (
            hypotheses.search_margin > parameters.pruning_cost + hypotheses.map_noise
            and math.hypot(*offset) < parameters.viewpoint_spacing / 2
        )

    def _may_be_anywhere(self, result: Consistency) -> bool:
        """Return whether there has been a discontinuity, or a new track has one competitor."""
        return self._alert_count > 0 or (
            result.degradation == "initial" and len(self._hypotheses) == 1
        )

    def _is_jump_plausible(
        self, tracked: PoseEstimate, result: Consistency, sample: MotionSample
    ) -> bool:
        """Return whether the best hypothesis needs no more evidence than a kidnap does."""
        return result.degradation != "continuous" and (
            self._may_be_anywhere(result) or self.find_slip_pose(tracked, sample) is not None
        )
