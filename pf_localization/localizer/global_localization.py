"""Global localization: when to search, and when a hypothesis or the particles have converged."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from pf_localization.localizer import hypothesis_set
from pf_localization.localizer.hypothesis_set import HypothesisSet, MatchRequest
from pf_localization.localizer.motion_sources import MotionSample
from pf_localization.localizer.pose_tracker import PoseTracker
from pf_localization.models.geometry import (
    Covariance,
    FloorPose,
    Pose,
    PoseEstimate,
    get_floor_height,
)

# Added to a pose that has no evidence: σ is 10 m, and that of a uniform yaw.
UNKNOWN_POSE_COVARIANCE = Covariance.from_standard_deviations(10.0, math.pi / math.sqrt(3))


@dataclass(frozen=True)
class GlobalLocalizationParameters:
    """The values are empirical, unless a source is given."""

    max_plausible_cost: float = 0.25  # half the cost of a pose where nothing matches
    # Acceptance; see `_is_acceptable`. These separate the matches on right maps from those on
    # other buildings' maps.
    min_margin: tuple[float, float, float] = 0.07, 0.55, 0.004  # constant, per cost, per viewpoint
    max_viewpoint_count: int = 20  # later ones add nothing: two corridors can match indefinitely
    prior_margin: float = 0.15  # for a saved pose, which is independent of the search
    # A wider prior needs a search. RViz's "2D Pose Estimate" has 0.5 m and 0.26 rad.
    max_prior_sigma_m: float = 0.8
    max_prior_sigma_rad: float = 0.5
    min_mode_separation: float = 1.0  # m or rad, between modes that are different solutions
    mode_separation_sigmas: float = 3.0
    # Resampling leaves light clusters in the tails of an elongated particle set. While tracking,
    # a mode below this mass must be farther away to count.
    light_mode_mass: float = 0.22
    light_mode_separation_sigmas: float = 4.5
    ambiguous_mass: float = 0.1  # of secondary modes, above which a tracked pose is ambiguous
    converged_mass: float = 0.01  # of secondary modes, below which a search has converged
    converged_sigma_rad: float = 0.3
    min_confirmation_count: int = 5  # before the heading of seeded particles is accepted


PARAMETERS = GlobalLocalizationParameters()


class GlobalSearch:
    """One global localization by a sensor's `GlobalLocalizer`. It starts by clearing `hypotheses`.

    A `prior` pose, with its motion sample, wins a tie in the first search. `get_region` gives an
    estimate at any sample, to which searches are limited while a plausible pose lies in it.
    """

    def __init__(
        self,
        hypotheses: HypothesisSet,
        prior: tuple[Pose, MotionSample] | None = None,
        get_region: Callable[[MotionSample], PoseEstimate | None] | None = None,
    ) -> None:
        self._hypotheses, self._prior, self._get_region = hypotheses, prior, get_region
        self._has_started = self._was_unique = False
        hypotheses.clear()

    @property
    def is_plausible(self) -> bool:
        return (
            self._hypotheses.best_cost < PARAMETERS.max_plausible_cost + self._hypotheses.map_noise
        )

    def limit_region(self, get_region: Callable[[MotionSample], PoseEstimate | None]) -> None:
        """Use `get_region` for later searches, unless they have a region already."""
        self._get_region = self._get_region or get_region

    def update(self, request: MatchRequest) -> PoseEstimate | None:
        """Process an observation. Return the pose once one hypothesis has won a new search."""
        hypotheses, sample = self._hypotheses, request.sample
        if not self._has_started:
            prior, self._has_started = self._prior, True
            pose = prior and prior[0].compose(prior[1].pose.get_relative_pose(sample.pose))
            if prior and pose:
                pose = FloorPose.from_pose(pose, get_floor_height(prior[0]))
            self._start_search(request, pose)
        elif self._is_unique():
            # The true pose may have been pruned by mistake, so the survivor is verified.
            if not self._was_unique or self._is_acceptable() or hypotheses.is_search_due(sample):
                self._start_search(request, hypotheses.get_best_pose(sample))
        elif self._is_exhausted() and hypotheses.is_search_due(sample):
            if len(hypotheses) and not self.is_plausible:
                self._get_region = None
            self._start_search(request, None)
        self._was_unique = self._is_unique()
        is_verified = hypotheses.update(request) and hypotheses.has_new_results
        if is_verified and self._is_unique() and self._is_acceptable():
            covariance = hypothesis_set.PARAMETERS.match_covariance
            return PoseEstimate(hypotheses.get_best_pose(sample), covariance)
        return None

    def get_estimate(self, sample: MotionSample) -> PoseEstimate:
        """Return the best hypothesis, with a covariance that covers the rest. One must exist."""
        covariance = self._hypotheses.compute_covariance(sample)
        if not (self.is_plausible and self._hypotheses.is_complete):
            covariance = covariance.add(UNKNOWN_POSE_COVARIANCE)
        return PoseEstimate(self._hypotheses.get_best_pose(sample), covariance)

    def _start_search(self, request: MatchRequest, prior: Pose | None) -> None:
        region = self._get_region(request.sample) if self._get_region else None
        self._hypotheses.start_search(request, prior, region)

    def _is_unique(self) -> bool:
        return self.is_plausible and self._hypotheses.is_complete and len(self._hypotheses) == 1

    def _is_acceptable(self) -> bool:
        """Return whether the best hypothesis is too good to be a coincidence on a wrong map.

        The second-best result of a search is such a coincidence. The best must beat it by a margin
        that grows with its own mean cost, and shrinks with the viewpoints that it has survived.
        """
        hypotheses, (constant, per_cost, per_viewpoint) = self._hypotheses, PARAMETERS.min_margin
        count = min(hypotheses.viewpoint_count - 1, PARAMETERS.max_viewpoint_count)
        margin = hypotheses.search_margin + per_viewpoint * count
        if hypotheses.has_prior:
            margin += PARAMETERS.prior_margin
        return margin > constant + per_cost * hypotheses.mean_cost + hypotheses.map_noise

    def _is_exhausted(self) -> bool:
        """No hypothesis is plausible, or a truncated set has lost nine tenths of its members."""
        is_small = len(self._hypotheses) < hypothesis_set.PARAMETERS.max_count / 10
        return (is_small and not self._hypotheses.is_complete) or not self.is_plausible


def is_too_wide(prior: Covariance) -> bool:
    """Return whether the particles are too sparse to hit every pose in `prior` that matches."""
    return (
        prior.major_axis_sigma > PARAMETERS.max_prior_sigma_m
        or prior.aa > PARAMETERS.max_prior_sigma_rad**2
    )


def is_ambiguous(tracker: PoseTracker) -> bool:
    """Return whether distant modes hold too much of a tracked belief."""
    return _sum_secondary_mass(tracker, PARAMETERS.light_mode_mass) > PARAMETERS.ambiguous_mass


def has_converged(tracker: PoseTracker, confirmation_count: int, *, has_measured_yaw: bool) -> bool:
    """Return whether seeded particles have one mode and, if they require it, a known heading.

    A yaw that no sensor has measured directly requires `min_confirmation_count` confirmations.
    """
    is_yaw_confirmed = has_measured_yaw or confirmation_count >= PARAMETERS.min_confirmation_count
    return (
        _sum_secondary_mass(tracker, 0.0) < PARAMETERS.converged_mass
        and not lacks_yaw(tracker)
        and (is_yaw_confirmed or tracker.motion.pose_size < 3)
    )


def lacks_yaw(tracker: PoseTracker) -> bool:
    """Return whether `tracker` requires a yaw, and has none that is precise enough to accept."""
    is_precise = tracker.moments.covariance.aa < PARAMETERS.converged_sigma_rad**2
    return tracker.requires_yaw and not is_precise


def _sum_secondary_mass(tracker: PoseTracker, light_mass: float) -> float:
    """Sum the modes that lie several standard deviations, in their direction, from the first."""
    best, total = tracker.modes[0].pose, 0.0
    for pose, mass in tracker.modes[1:]:
        bearing = math.atan2(pose.y - best.y, pose.x - best.x)
        sigma = math.sqrt(tracker.estimate.covariance.rotate(-bearing).xx)
        if mass < light_mass:
            threshold = PARAMETERS.light_mode_separation_sigmas * sigma
        else:
            threshold = PARAMETERS.mode_separation_sigmas * sigma
        if math.hypot(*best.get_relative_pose(pose)) > max(
            PARAMETERS.min_mode_separation, threshold
        ):
            total += mass
    return total
