"""Global localization on a 3D map: the planar correlative search, and then 6-DoF registration."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.cloud.frame import CloudFrame
from pf_localization.models.cloud.local_search import (
    find_floors,
    finish_registration,
    refine_candidates,
)
from pf_localization.models.cloud.match import CloudMatch
from pf_localization.models.cloud.parameters import PARAMETERS
from pf_localization.models.cloud.poses import UP, Matrices, align_normal, replace_planar_poses
from pf_localization.models.cloud.preprocessing import thin_points
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate, get_floor_height
from pf_localization.models.lidar import parameters as lidar_parameters
from pf_localization.models.lidar.correlation import find_candidates
from pf_localization.models.lidar.preprocessing import Beams
from pf_localization.models.maps import voxel_map
from pf_localization.models.maps.neighbors import suppress_duplicates
from pf_localization.models.maps.voxel_map import VoxelMap
from pf_localization.models.sensor import Hypotheses

if TYPE_CHECKING:
    from pf_localization.models.cloud.observation import CloudObservation


class CloudLocalizer:
    """The cloud's `GlobalLocalizer`. Poses on different floors are different hypotheses."""

    def propose_hypotheses(
        self, observation: "CloudObservation", region: PoseEstimate | None
    ) -> Hypotheses:
        voxels, frame, scale = (
            observation.voxels,
            observation.frame,
            voxel_map.PARAMETERS.plan_scale,
        )
        if region is not None:
            (x, y, yaw), covariance = region
            sigmas = covariance.major_axis_sigma / scale, covariance.aa**0.5
            region = PoseEstimate(
                Pose(x / scale, y / scale, yaw), Covariance.from_standard_deviations(*sigmas)
            )
        beams = _project_obstacles(frame, scale * voxels.plan.resolution)
        candidates = find_candidates(voxels.plan, beams, region)
        candidates = candidates[: PARAMETERS.max_hypothesis_counts[0]].tolist()
        plan_poses = (voxels.plan.to_global(*pose) for pose in candidates)
        poses = [Pose(scale * x, scale * y, yaw) for x, y, yaw in plan_poses]
        return _to_hypotheses(*match_floors(voxels, frame, poses))

    def refine_hypotheses(
        self, observation: "CloudObservation", poses: Sequence[Pose]
    ) -> Hypotheses:
        return _to_hypotheses(*match_floors(observation.voxels, observation.frame, poses))


def match_floors(
    voxels: VoxelMap, frame: CloudFrame, poses: Sequence[Pose]
) -> tuple[list[CloudMatch], NDArray[np.intp]]:
    """Match from each of `poses` on its own floor if it is a `FloorPose`, or else on every one.

    Return the distinct matches, best first, and their indices into `poses`.
    """
    surfels, (max_count, fine_count, match_count) = voxels.surfels, PARAMETERS.max_hypothesis_counts
    matrices = replace_planar_poses(_level_frame(frame), np.array(poses))
    matrices[:, 2, 3] = list(map(get_floor_height, poses))
    matrices, floor_indices = find_floors(voxels, frame, matrices)
    matrices, indices = refine_candidates(surfels, frame, matrices[:max_count], fine_count)
    kept = _suppress_duplicates(matrices)[:match_count]
    stage = PARAMETERS.fine_stages[-1]._replace(point_count=PARAMETERS.fine_stages[0].point_count)
    matrices = finish_registration(surfels, frame, matrices[kept], stage)
    matches = [CloudMatch(surfels.fine, frame, matrix) for matrix in matrices]
    order = np.argsort([match.cost for match in matches], kind="stable")
    order = order[_suppress_duplicates(matrices[order])]
    return [matches[index] for index in order], floor_indices[indices[kept[order]]]


def _to_hypotheses(matches: list[CloudMatch], indices: NDArray[np.intp]) -> Hypotheses:
    poses, costs = [match.pose for match in matches], [match.cost for match in matches]
    heights = np.array([match.matrix[2, 3] for match in matches])
    return Hypotheses(np.array(poses).T, np.array(costs), indices, heights=heights)


def _level_frame(frame: CloudFrame) -> Matrices:
    """Return a pose at the origin at which the cloud's ground is level."""
    return align_normal(np.eye(3, 4), frame.ground[0], UP) if frame.ground else np.eye(3, 4)


def _project_obstacles(frame: CloudFrame, cell_size_m: float) -> Beams:
    """Return one point from each of the floor plan's cells with the tallest obstacles."""
    min_height_m = PARAMETERS.min_obstacle_height_m
    points = thin_points(frame.samples, cell_size_m / 4)
    is_obstacle = frame.compute_heights(points) > min_height_m
    points = points.compress(is_obstacle, axis=1) if is_obstacle.any() else points
    x, y, z = _level_frame(frame)[:, :3] @ points
    keys = np.floor(x / cell_size_m) + 1j * np.floor(y / cell_size_m)
    _, first_indices, cell_indices = np.unique(keys, return_index=True, return_inverse=True)
    is_upright = (
        np.bincount(cell_indices, abs(z - z[first_indices][cell_indices]) > min_height_m) > 0
    )
    order = np.lexsort((first_indices, ~is_upright))[
        : lidar_parameters.PARAMETERS.search_beam_count
    ]
    endpoints = np.array([x / cell_size_m, y / cell_size_m, np.ones_like(x)], np.float32)
    return Beams(endpoints[:, first_indices[order]], (0.0, 0.0), frame.rms_range_m / cell_size_m)


def _suppress_duplicates(matrices: Matrices) -> NDArray[np.intp]:
    """Return the indices of the `matrices`, sorted best first, that repeat no better one."""
    tolerance_m, tolerance_rad = lidar_parameters.PARAMETERS.merge_tolerance
    positions = (matrices[:, :, 3] - matrices[0, :, 3]) / (2 * tolerance_m)
    return suppress_duplicates(np.c_[positions, matrices[:, :2, 0] / tolerance_rad])
