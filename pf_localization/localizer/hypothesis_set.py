"""Multi-hypothesis tracking of the poses that a global search has proposed.

Each hypothesis is one pose that follows the odometry and is matched to every observation.
Particles cannot do this: sampling noise alone lets one of two equal modes take all the weight.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.localizer.motion_sources import MotionSample
from pf_localization.localizer.outputs import Hypothesis
from pf_localization.models.geometry import (
    Covariance,
    FloorPose,
    Pose,
    PoseEstimate,
    compose_poses,
    get_floor_height,
)
from pf_localization.models.records import SECOND
from pf_localization.models.sensor import GlobalLocalizer, Hypotheses, Observation
from pf_localization.smc.particles import Values


@dataclass(frozen=True)
class HypothesisParameters:
    """Costs are on the scale of `Hypotheses.costs`. The values are empirical."""

    cost_noise: float = 0.04  # by which identical surroundings differ through noise alone
    pruning_cost: float = 0.12  # cumulative excess over the best, at which a hypothesis is removed
    max_count: int = 600
    # The error of a matched pose.
    match_covariance: Covariance = Covariance(0.05**2, yy=0.05**2, aa=0.02**2)  # noqa: RUF009
    viewpoint_spacing: float = 0.25  # m or rad: closer observations repeat the same evidence
    prior_radius: float = 0.5  # m or rad, within which a result matches the prior hypothesis
    max_height_error_m: float = 1.0  # of such a result: half the least spacing of floors
    max_search_interval_ns: int = 8 * SECOND  # the limit of the exponential backoff
    gate_window_ns: int = 5 * SECOND
    max_unmeasured_s: float = 0.3  # since an observation in the gate: 0.1 m of random acceleration
    gate_history_length: int = 8  # observations per measurement type
    gate_threshold: float = 5.0  # mean log-likelihood below the peak: 3.2 σ for a Gaussian


PARAMETERS = HypothesisParameters()


class MatchRequest(NamedTuple):
    """An `observation` at the motion `sample`, and the `localizer` that can match it to the map."""

    localizer: GlobalLocalizer
    observation: Observation
    sample: MotionSample


_GateHistory = deque[tuple[Observation, MotionSample, tuple[float, float]]]


class HypothesisGate:
    """Rejects hypotheses that the latest observations of other sensors contradict.

    Each measurement type has its own history and test, so frequent uninformative observations,
    such as empty detections, neither evict nor dilute the others. Topics of one type share a
    test, so one faulty beacon among several does not reject a pose.

    `get_calibration` returns the mean of the state rows after the pose.
    """

    def __init__(self, get_calibration: Callable[[], Values]) -> None:
        self._get_calibration = get_calibration
        self._histories: defaultdict[type, _GateHistory] = defaultdict(
            lambda: deque(maxlen=PARAMETERS.gate_history_length)
        )

    def record_observation(
        self,
        observation: Observation,
        sample: MotionSample,
        origin: tuple[float, float],
        measurement_type: type,
    ) -> None:
        """Store an `observation` that was bound at `sample`, for states measured from `origin`."""
        self._histories[measurement_type].append((observation, sample, origin))

    def gate_hypotheses(
        self, poses: NDArray[np.float64], sample: MotionSample
    ) -> NDArray[np.bool_]:
        """Return which of the global `poses` (3, n) at `sample` are rejected."""
        is_rejected = np.zeros(poses.shape[1], np.bool_)
        for history in self._histories.values():
            is_rejected |= self._test_history(history, poses, sample)
        return is_rejected

    def _test_history(
        self, history: _GateHistory, poses: NDArray[np.float64], sample: MotionSample
    ) -> NDArray[np.bool_]:
        threshold, count, total = PARAMETERS.gate_threshold, 0, np.zeros(poses.shape[1])
        for observation, observed, origin in history:
            is_linked = (
                abs(sample.unmeasured_s - observed.unmeasured_s) < PARAMETERS.max_unmeasured_s
            )
            if is_linked and abs(sample.stamp - observed.stamp) < PARAMETERS.gate_window_ns:
                past_poses = compose_poses(poses, sample.pose.get_relative_pose(observed.pose))
                calibration = self._get_calibration()[:, None].repeat(poses.shape[1], axis=1)
                states = np.vstack([past_poses - np.c_[[*origin, 0]], calibration])
                log_likelihoods = observation.log_likelihood(states.astype(np.float32))
                # The clip keeps one outlier from rejecting every pose.
                total += np.minimum(
                    observation.peak_log_likelihood - log_likelihoods, 3 * threshold
                )
                count += 1
        return total > threshold * count


class HypothesisSet:
    """Hypotheses, ordered by their cost in excess of the best, summed over viewpoints.

    Attributes:
        best_cost: The best hypothesis's cost on the last observation.
        is_complete: No plausible result of the search was left out.
        has_new_results: The last `update` adopted the results of a search.
        viewpoint_count: The number of distinct viewpoints at which they have been matched.
        search_margin: By which the last search's second-best cost exceeded its best.
        map_noise: The cost difference that the map's errors explain.
        has_prior: The only hypothesis is a pose that was given to the first search.
        is_new_viewpoint: The last `update` added independent evidence.
    """

    def __init__(self, executor: Executor, gate: HypothesisGate) -> None:
        self._executor, self._gate = executor, gate
        self._search_sample: MotionSample | None = None
        self._search_interval_ns = SECOND
        self._search: tuple[Future[Hypotheses], MotionSample, Pose | None] | None = None
        self.clear()

    def __len__(self) -> int:
        return len(self._excess_costs)

    @property
    def mean_cost(self) -> float:
        """The best hypothesis's cost, averaged over `viewpoint_count` viewpoints."""
        return float(self._cost_sums[0]) / self.viewpoint_count

    def clear(self) -> None:
        """Remove the hypotheses and cancel a pending search. The search backoff is kept."""
        if self._search is not None:
            self._search[0].cancel()
        self._search, self.best_cost = None, math.inf
        self.is_complete = self.has_new_results = self.is_new_viewpoint = self.has_prior = False
        self._poses = np.empty((3, 0))  # global, at `_sample`
        self._heights: NDArray[np.float64] | None = None
        self._costs = self._excess_costs = self._cost_sums = np.empty(0)
        self.viewpoint_count, self.search_margin, self.map_noise = 0, 0.0, 0.0
        self._sample: MotionSample | None = None
        self._viewpoint: MotionSample | None = None

    def start_search(
        self, request: MatchRequest, prior: Pose | None = None, region: PoseEstimate | None = None
    ) -> None:
        """Submit a search, unless one is pending. Its results will replace the hypotheses.

        If a result near the `prior` pose ties with the best, it alone is kept.
        """
        if self._search is not None:
            return
        localizer, observation, sample = request
        previous, interval_ns = self._search_sample, self._search_interval_ns
        if previous is None or abs(sample.stamp - previous.stamp) > 2 * interval_ns:
            self._search_interval_ns = SECOND
        else:
            self._search_interval_ns = min(
                round(1.5 * interval_ns), PARAMETERS.max_search_interval_ns
            )
        job = self._executor.submit(localizer.propose_hypotheses, observation, region)
        self._search, self._search_sample = (job, sample, prior), sample

    def is_search_due(self, sample: MotionSample) -> bool:
        """Consecutive searches back off exponentially, and come sooner if the robot has moved."""
        if (previous := self._search_sample) is None:
            return True
        has_moved = _get_separation(previous, sample) > 2 * PARAMETERS.viewpoint_spacing
        return abs(sample.stamp - previous.stamp) > self._search_interval_ns / (
            4 if has_moved else 1
        )

    def update(self, request: MatchRequest) -> bool:
        """Match the hypotheses to an observation, and prune them.

        Returns False if nothing was done: a search is pending, there are no hypotheses, or the
        observation nearly repeats the last.
        """
        (localizer, observation, sample), spacing = request, PARAMETERS.viewpoint_spacing
        self.has_new_results = self._search is not None and self._search[0].done()
        if self._search is not None:
            if not self.has_new_results:
                return False
            self._adopt_results(*self._search)
        elif self._sample is None or (
            _get_separation(self._sample, sample) < spacing / 5
            and sample.stamp - self._sample.stamp < SECOND / 6
        ):
            return False
        poses, costs, indices, self.map_noise, heights = localizer.refine_hypotheses(
            observation, self.get_poses(sample)
        )
        costs = costs + self._gate.gate_hypotheses(poses, sample)
        previous = self._excess_costs[indices]
        excess = previous + (costs - costs.min() - PARAMETERS.cost_noise - self.map_noise).clip(0)
        excess -= excess.min()
        order = np.lexsort((costs, excess))
        kept = order[excess[order] < PARAMETERS.pruning_cost]
        viewpoint = self._viewpoint
        self.is_new_viewpoint = viewpoint is None or _get_separation(viewpoint, sample) > spacing
        self._cost_sums = (self._cost_sums[indices] + costs * self.is_new_viewpoint)[kept]
        if self.is_new_viewpoint:
            self._viewpoint, self.viewpoint_count = sample, self.viewpoint_count + 1
        self._excess_costs = (excess if self.is_new_viewpoint else previous)[kept]
        self._poses, self._costs, self._sample = poses[:, kept], costs[kept], sample
        self._heights = None if heights is None else heights[kept]
        self.best_cost = float(self._costs[0])
        return True

    def get_poses(self, sample: MotionSample, max_cost_margin: float = math.inf) -> list[Pose]:
        """Return the poses at `sample`, best first, whose last cost is near enough the best."""
        return self._move_poses(self._costs - self.best_cost < max_cost_margin, sample)

    def get_best_pose(self, sample: MotionSample) -> Pose:
        return self._move_poses(slice(1), sample)[0]

    def get_hypotheses(self, sample: MotionSample) -> list[Hypothesis]:
        """Return the poses at `sample`, with masses that fall to e⁻³ at the pruning cost."""
        masses = np.exp(-3 * self._excess_costs / PARAMETERS.pruning_cost)
        return list(map(Hypothesis, self.get_poses(sample), (masses / masses.sum()).tolist()))

    def compute_covariance(self, sample: MotionSample) -> Covariance:
        """Return a covariance about the best pose that holds every hypothesis within 2 σ."""
        poses = compose_poses(self._poses, self._get_motion(sample))
        offsets = poses - poses[:, :1]
        offsets[2] = (offsets[2] + math.pi) % math.tau - math.pi
        moment = offsets @ offsets.T / len(self) + PARAMETERS.match_covariance.matrix
        max_squared_distance = (offsets * np.linalg.solve(moment, offsets)).sum(axis=0).max()
        scaled = moment * max(max_squared_distance / 4, 1)
        return Covariance.from_matrix(scaled).make_positive_definite()

    def _move_poses(self, selection: NDArray[np.bool_] | slice, sample: MotionSample) -> list[Pose]:
        motion = self._get_motion(sample)
        poses = [Pose(*pose).compose(motion) for pose in self._poses[:, selection].T.tolist()]
        if self._heights is None:
            return poses
        return list(map(FloorPose.from_pose, poses, self._heights[selection].tolist()))

    def _get_motion(self, sample: MotionSample) -> Pose:
        return (self._sample or sample).pose.get_relative_pose(sample.pose)

    def _adopt_results(
        self, job: Future[Hypotheses], sample: MotionSample, prior: Pose | None
    ) -> None:
        poses, costs, _, self.map_noise, heights = job.result()
        costs = costs + self._gate.gate_hypotheses(poses, sample)
        excess = costs - costs.min() - PARAMETERS.cost_noise - self.map_noise
        limit = PARAMETERS.pruning_cost
        kept = np.argsort(excess, kind="stable")[: np.count_nonzero(excess < 2 * limit)]
        self.is_complete = bool(np.count_nonzero(excess < limit) <= PARAMETERS.max_count)
        is_continued = has_prior = False
        if prior is not None:
            matches = _match_prior(prior, poses, heights, (excess < 0).nonzero()[0])
            if len(matches):
                kept, self.is_complete = matches, True
                is_continued = len(self) == len(kept) == 1
                has_prior = self.has_prior or not len(self)
        kept = kept[: PARAMETERS.max_count]
        self._poses, self._costs, self.best_cost = poses[:, kept], costs[kept], costs.min()
        self._heights = None if heights is None else heights[kept]
        self._excess_costs, self._search, self._sample = np.zeros(len(kept)), None, sample
        self.search_margin = float(np.sort(np.r_[costs, 1.0])[1] - costs.min())
        self.has_prior = has_prior
        if not is_continued:
            self._cost_sums, self.viewpoint_count, self._viewpoint = np.zeros(len(kept)), 0, None


def _match_prior(
    prior: Pose,
    poses: NDArray[np.float64],
    heights: NDArray[np.float64] | None,
    indices: NDArray[np.intp],
) -> NDArray[np.intp]:
    """Return the nearest of `indices` that match `prior`, or all if its floor is unknown."""
    distances = np.array(
        [math.hypot(*prior.get_relative_pose(Pose(*poses[:, i]))) for i in indices]
    )
    is_near = distances < PARAMETERS.prior_radius
    if heights is not None:
        if math.isnan(z := get_floor_height(prior)):
            return indices[is_near]
        is_near &= abs(heights[indices] - z) < PARAMETERS.max_height_error_m
    return indices[is_near][np.argsort(distances[is_near], kind="stable")[:1]]


def _get_separation(start: MotionSample, end: MotionSample) -> float:
    """Return the norm of the relative pose, in which a radian counts as a metre."""
    return math.hypot(*start.pose.get_relative_pose(end.pose))
