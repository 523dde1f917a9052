"""Correlative scan matching: global localization, and local search after a wheel slip."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.geometry import Pose, PoseEstimate
from pf_localization.models.lidar.correlation import find_candidates
from pf_localization.models.lidar.parameters import PARAMETERS
from pf_localization.models.lidar.preprocessing import Beams
from pf_localization.models.lidar.scan_matching import (
    ScanMatch,
    compute_beam_statistics,
    compute_match_cost,
    refine_poses,
)
from pf_localization.models.maps.distance_field import GridDistanceField, GridPoses
from pf_localization.models.maps.neighbors import suppress_duplicates
from pf_localization.models.sensor import Hypotheses

if TYPE_CHECKING:
    from pf_localization.models.lidar.observation import ScanObservation

_LOCAL_OFFSETS = np.array(  # m, m, rad: the initial poses of a local search
    [
        (x, y, yaw)
        for x, y in ((0, 0), (0.3, 0), (-0.3, 0), (0, 0.3), (0, -0.3))
        for yaw in (-0.5, -0.33, -0.16, 0, 0.16, 0.33, 0.5)
    ]
)


class _Matches(NamedTuple):
    """Distinct grid `poses` (n, 3) in order of increasing `costs`, with their statistics (n,)."""

    poses: GridPoses
    costs: NDArray[np.float64]
    inlier_ratios: NDArray[np.float64]
    wall_crossing_ratios: NDArray[np.float64]
    indices: NDArray[np.intp]  # into the initial poses

    def to_hypotheses(self, observation: "ScanObservation") -> Hypotheses:
        grid, cost_noise = observation.grid, PARAMETERS.cost_per_depth * observation.surface_depth_m
        poses = np.array([grid.to_global(*pose) for pose in self.poses.tolist()]).T
        return Hypotheses(poses, self.costs, self.indices, cost_noise)


class CorrelativeLocalizer:
    """The lidar's `GlobalLocalizer`."""

    def propose_hypotheses(
        self, observation: "ScanObservation", region: PoseEstimate | None
    ) -> Hypotheses:
        """Score the scan at every free position and yaw in `region`, and refine the best."""
        beams = observation.beams.downsample(PARAMETERS.search_beam_count)
        poses = find_candidates(observation.grid, beams, region)
        return _refine_hypotheses(observation, poses)

    def refine_hypotheses(
        self, observation: "ScanObservation", poses: Sequence[Pose]
    ) -> Hypotheses:
        return _refine_hypotheses(observation, np.array([*map(observation.grid.to_grid, poses)]))


def _refine_hypotheses(observation: "ScanObservation", poses: GridPoses) -> Hypotheses:
    grid, beams = observation.grid, observation.beams
    few_beams = beams.downsample(PARAMETERS.search_beam_count // 2)
    poses, _ = refine_poses(grid, few_beams, poses, PARAMETERS.kernel_schedule_m[0])
    return _refine_candidates(grid, beams, poses).to_hypotheses(observation)


def search_neighborhood(
    grid: GridDistanceField,
    beams: Beams,
    centers: Sequence[Pose],
    current: ScanMatch,
    *,
    prefers_current: bool = True,
) -> Pose | None:
    """Return a global pose near one of `centers` that matches better than `current`, if any.

    With `prefers_current` it must be better by `slip_cost_margin`. Otherwise `current` is itself
    penalized as a slip from the first centre.

    Wall crossings count twice, because a small shift easily turns returns from people into
    inliers. The inlier ratio must also rise, because next to a moved wall a small shift as easily
    removes the crossings.
    """
    slip = math.hypot(*centers[0].get_relative_pose(current.pose))
    max_cost = compute_match_cost(current.inlier_ratio, 2 * current.wall_crossing_ratio) + (
        -PARAMETERS.slip_cost_margin if prefers_current else PARAMETERS.slip_cost_per_motion * slip
    )
    if max_cost <= 0:
        return None
    scale = np.array([grid.resolution, grid.resolution, 1])
    grid_centers = np.array([grid.to_grid(center) for center in centers])
    initial_poses = (grid_centers[:, None] + _LOCAL_OFFSETS / scale).reshape(-1, 3)
    poses, costs, inlier_ratios, crossing_ratios, indices = _refine_candidates(
        grid, beams, initial_poses
    )
    slips = np.linalg.norm((poses - grid_centers[indices // len(_LOCAL_OFFSETS)]) * scale, axis=1)
    costs = costs + crossing_ratios + PARAMETERS.slip_cost_per_motion * slips
    costs[inlier_ratios <= current.inlier_ratio] = np.inf
    return None if costs.min() >= max_cost else grid.to_global(*poses[costs.argmin()].tolist())


def _refine_candidates(grid: GridDistanceField, beams: Beams, poses: GridPoses) -> _Matches:
    """Match the scan from each of `poses`, merge duplicates, and evaluate the best."""
    _, coarse_scales_m, fine_scales_m = PARAMETERS.kernel_schedule_m
    poses, distances = refine_poses(
        grid, beams.downsample(PARAMETERS.search_beam_count), poses, coarse_scales_m
    )
    errors = np.minimum(distances * grid.resolution, PARAMETERS.max_ranking_error_m).mean(axis=1)
    indices = _suppress_duplicates(grid, poses, errors)
    _, min_count, max_count = PARAMETERS.max_candidate_counts
    tie_count = np.count_nonzero(errors[indices] < errors.min() + PARAMETERS.tied_ranking_error_m)
    indices = indices[: min(max(tie_count, min_count), max_count)]
    poses, _ = refine_poses(grid, beams, poses[indices], fine_scales_m)
    inlier_ratios, crossing_ratios = compute_beam_statistics(grid, beams, poses)
    penalties = PARAMETERS.non_free_cost * ~grid.is_free(poses[:, :2].T)
    costs = compute_match_cost(inlier_ratios, crossing_ratios) + penalties
    order = _suppress_duplicates(grid, poses, costs)
    return _Matches(
        poses[order], costs[order], inlier_ratios[order], crossing_ratios[order], indices[order]
    )


def _suppress_duplicates(
    grid: GridDistanceField, poses: GridPoses, costs: NDArray[np.floating]
) -> NDArray[np.intp]:
    """Return indices into `poses` by increasing cost, after non-maximum suppression."""
    order = np.argsort(costs, kind="stable")
    x, y, yaw = poses[order].T
    tolerance_m, tolerance_rad = PARAMETERS.merge_tolerance
    scale = grid.resolution / tolerance_m
    points = np.c_[x * scale, y * scale, np.cos(yaw) / tolerance_rad, np.sin(yaw) / tolerance_rad]
    return order[suppress_duplicates(points)]
