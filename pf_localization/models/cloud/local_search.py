"""Finds a cloud's pose from a guess: by registration, among nearby poses, or among heights."""

import math

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.cloud.frame import CloudFrame
from pf_localization.models.cloud.match import CloudMatch
from pf_localization.models.cloud.parameters import PARAMETERS, Stage
from pf_localization.models.cloud.poses import (
    Direction,
    Matrices,
    align_normal,
    build_rotations,
    project_pose,
    replace_planar_poses,
)
from pf_localization.models.cloud.preprocessing import Points3D
from pf_localization.models.cloud.registration import (
    compute_inlier_ratios,
    register_points,
    score_poses,
)
from pf_localization.models.maps.voxel_field import VoxelField
from pf_localization.models.maps.voxel_map import SurfelPyramid, VoxelMap

Spread = tuple[float, float, float]  # the half-widths of a box: forward (m), left (m), yaw (rad)

# Any prefix of this additive recurrence (Roberts' R3) fills the cube ±1 evenly. It starts at 0.
_UNIT_OFFSETS = (
    2 * (np.arange(PARAMETERS.max_pose_count)[:, None] / 1.2207440846 ** np.arange(1, 4) % 1) + 1
) % 2 - 1


def match_frame(surfels: SurfelPyramid, frame: CloudFrame, initial: Matrices) -> CloudMatch:
    """Register all points from the pose `initial` (3, 4), which must be within `basin`."""
    matrices = register_points(surfels.fine, frame.points, initial[None], PARAMETERS.fine_stages[0])
    (matrix,) = finish_registration(surfels, frame, matrices, PARAMETERS.fine_stages[1])
    return CloudMatch(surfels.fine, frame, matrix)


def finish_registration(
    surfels: SurfelPyramid, frame: CloudFrame, matrices: Matrices, stage: Stage
) -> Matrices:
    """Run `stage` on the finest surfels, after one that selects the visible faces of thin walls."""
    if surfels.finest is not surfels.fine:
        matrices = register_points(
            surfels.finest, frame.points, matrices, PARAMETERS.face_stage, frame.sensor_position
        )
    return register_points(surfels.finest, frame.points, matrices, stage)


def refine_candidates(
    surfels: SurfelPyramid, frame: CloudFrame, matrices: Matrices, max_count: int
) -> tuple[Matrices, NDArray[np.intp]]:
    """Register a few points coarsely from `matrices`, and finely from the best `max_count`.

    Return those poses, best first, and their indices into `matrices`.
    """
    points = frame.points[:, : PARAMETERS.candidate_stage.point_count]
    moved = register_points(surfels.coarse, points, matrices, PARAMETERS.coarse_stage)
    # Coarse surfels merge a low ceiling with the floor, and can displace a pose that was right.
    scores = np.array([score_poses(surfels.fine, points, poses) for poses in (matrices, moved)])
    matrices = np.where(scores.argmax(axis=0)[:, None, None], moved, matrices)
    indices = np.argsort(-scores.max(axis=0), kind="stable")[:max_count]
    matrices = register_points(surfels.fine, points, matrices[indices], PARAMETERS.candidate_stage)
    order = np.argsort(-compute_inlier_ratios(surfels.fine, points, matrices), kind="stable")
    return matrices[order], indices[order]


def search_neighborhood(
    surfels: SurfelPyramid, frame: CloudFrame, center: Matrices, spread: Spread
) -> CloudMatch:
    """Return the best match from poses that fill the box `spread` around `center` (3, 4)."""
    (forward_m, left_m, yaw_rad), (basin_m, basin_rad) = spread, PARAMETERS.basin
    count = math.ceil(8 * forward_m * left_m * yaw_rad / (basin_m**2 * basin_rad))
    offsets = _UNIT_OFFSETS[:count] * spread
    x, y, yaw = project_pose(center)
    positions = (offsets[:, 0] + 1j * offsets[:, 1]) * np.exp(1j * yaw) + complex(x, y)
    matrices = replace_planar_poses(
        center, np.c_[positions.real, positions.imag, offsets[:, 2] + yaw]
    )
    scores = score_poses(surfels.fine, select_obstacle_points(frame), matrices)
    coarse_count, fine_count = PARAMETERS.candidate_counts
    best = np.r_[0, np.argsort(-scores, kind="stable")[:coarse_count]]
    candidates, _ = refine_candidates(surfels, frame, matrices[best], fine_count)
    return match_frame(surfels, frame, candidates[0])


def search_elevation(
    field: VoxelField, frame: CloudFrame, matrix: Matrices, ground_normal: Direction
) -> Matrices:
    """Return `matrix` (3, 4), or a copy with a height and tilt that fit clearly better.

    Without an IMU, a base may pitch between clouds by more than registration can correct. One
    candidate puts the cloud's ground on the map's, which has the global `ground_normal`.
    """
    offsets = _UNIT_OFFSETS[: PARAMETERS.elevation_count] * PARAMETERS.elevation_spread
    matrices = matrix[None].repeat(len(offsets), axis=0)
    matrices[:, :, :3] = matrix[:, :3] @ build_rotations(offsets @ np.eye(3, k=-1))
    matrices[:, 2, 3] += offsets[:, 0]
    if frame.ground is not None:
        matrices[-1] = align_normal(matrix, frame.ground[0], ground_normal)
    scores = score_poses(field, frame.points[:, : PARAMETERS.scoring_point_count], matrices)
    is_better = scores.max() > scores[0] + PARAMETERS.min_score_gain
    return matrices[scores.argmax()] if is_better else matrix


def select_obstacle_points(frame: CloudFrame) -> Points3D:
    """Return `scoring_point_count` points, off the ground if there are that many."""
    is_ground = frame.compute_heights(frame.points) < PARAMETERS.min_obstacle_height_m
    order = np.argsort(is_ground, kind="stable")
    return frame.points.take(order[: PARAMETERS.scoring_point_count], axis=1)


def find_floors(
    voxels: VoxelMap, frame: CloudFrame, matrices: Matrices
) -> tuple[Matrices, NDArray[np.intp]]:
    """Return `matrices` (k, 3, 4) at each height where the cloud may fit, and their indices.

    A matrix whose height is not NaN stays within reach of it.
    """
    field, (lower_m, upper_m) = voxels.surfels.fine, voxels.height_range
    points = frame.points[:, : PARAMETERS.floor_point_count]
    step_m, median_m = 1.5 * field.resolution, float(np.median(points[2]))
    heights = np.arange(lower_m - step_m, upper_m + 2 * step_m, step_m) - median_m
    stacks = matrices[:, None].repeat(len(heights), axis=1)
    stacks[:, :, 2, 3] = heights
    scores = score_poses(field, points, stacks.reshape(-1, 3, 4)).reshape(len(matrices), -1)
    scores[abs(heights - matrices[:, 2, 3:]) > PARAMETERS.min_floor_spacing_m * 0.75] = -1.0
    scores -= 1e-9 * np.arange(len(heights))  # so that a plateau has one peak
    radius = round(PARAMETERS.min_floor_spacing_m / step_m)
    is_peak = scores >= PARAMETERS.floor_score_fraction * scores.max(axis=1, keepdims=True)
    for shift in range(1, radius + 1):
        is_peak[:, shift:] &= scores[:, shift:] > scores[:, :-shift]
        is_peak[:, :-shift] &= scores[:, :-shift] > scores[:, shift:]
    is_peak[np.arange(len(scores)), scores.argmax(axis=1)] = True
    indices, levels = is_peak.nonzero()
    order = np.argsort(-scores[indices, levels], kind="stable")
    return stacks[indices[order], levels[order]], indices[order]
