"""Robust Gauss-Newton scan-to-map matching from one pose or many, and the match statistics."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.geometry import Pose
from pf_localization.models.lidar.parameters import PARAMETERS
from pf_localization.models.lidar.preprocessing import Beams
from pf_localization.models.maps.distance_field import (
    STEPS_PER_CELL,
    DistanceField,
    GridDistanceField,
    GridPoses,
    Points,
)

# Least-squares plane (cells) through the distances (steps) at a 2 × 2 block of cell centres. The
# rows are the slopes in x and y, zeros for the yaw derivative, and the value at the first centre.
_PLANE_FIT = np.array([[-2, 2, -2, 2], [-2, -2, 2, 2], [0, 0, 0, 0], [3, 1, 1, -1]], np.float32)
_PLANE_FIT /= 4 * STEPS_PER_CELL
_PAIR_SUMS = np.array([[0, 0, 1, 1], [1, 1, 0, 0]], np.float32)

FloatOrArray = Any  # a float for one pose, which is three times as fast, or an array (n,) for many


def compute_match_cost(inlier_ratio: FloatOrArray, crossing_ratio: FloatOrArray) -> FloatOrArray:
    """Return 0 for a perfect match. Occlusion explains an outlier, but not a wall crossing."""
    return 0.5 * (1 - inlier_ratio) + crossing_ratio


class ScanMatch(NamedTuple):
    """A global `pose`, and the fractions of the beams that end at a wall and that cross one.

    `unknown_ratio` is the fraction that end in unknown cells without crossing a wall.
    """

    pose: Pose
    inlier_ratio: float
    wall_crossing_ratio: float
    unknown_ratio: float = 0.0


class ScanMatcher(NamedTuple):
    """One scan's `beams` on `grid`, with the robust kernel's scale. Poses are global."""

    grid: GridDistanceField
    beams: Beams
    kernel_scale_m: float

    def refine_pose(
        self, pose: Pose, max_step_count: int = 2, damping: float = PARAMETERS.damping
    ) -> tuple[Pose, NDArray[np.float32]]:
        """Take Gauss-Newton steps from a `pose` near the optimum.

        Also return the endpoints' wall distances (beams,) in cells, before the last step.
        """
        grid, beams, kernel_scale_m = self
        x, y, yaw = grid.to_grid(pose)
        for _ in range(max_step_count):
            transform = _build_transforms(x, y, math.cos(yaw), math.sin(yaw))
            equations, distances = _build_normal_equations(grid, beams, transform, kernel_scale_m)
            dx, dy, dyaw = _solve_normal_equations(equations.tolist(), grid.resolution, damping)
            x, y, yaw = x + dx, y + dy, yaw + dyaw
            step_m = math.hypot(dx * grid.resolution, dy * grid.resolution, 3 * dyaw)
            if step_m < PARAMETERS.convergence_m:
                break
        return grid.to_global(x, y, yaw), distances

    def match_scan(self, initial_pose: Pose) -> ScanMatch:
        """Refine `initial_pose`, and return the result with its statistics."""
        pose, distances = self.refine_pose(initial_pose)
        inlier_count = np.count_nonzero(distances < get_inlier_radius(self.grid))
        return self.evaluate_pose(pose, int(inlier_count) / len(distances))

    def compute_inlier_ratio(self, pose: Pose) -> float:
        is_inlier, _ = classify_points(self.grid, pose, self.beams.endpoints)
        return int(np.count_nonzero(is_inlier)) / len(is_inlier)

    def evaluate_pose(self, pose: Pose, inlier_ratio: float | None = None) -> ScanMatch:
        """Return the statistics at `pose`. With a high `inlier_ratio`, the others are 0."""
        if inlier_ratio is None:
            inlier_ratio = self.compute_inlier_ratio(pose)
        if inlier_ratio >= PARAMETERS.good_inlier_ratio:
            return ScanMatch(pose, inlier_ratio, 0.0)
        grid, beams = self.grid, self.beams.downsample(PARAMETERS.ray_casting_beam_count)
        _, is_crossing = _classify_beams(grid, beams, np.array([grid.to_grid(pose)]))
        is_inlier, is_free = classify_points(grid, pose, beams.endpoints)
        known_count, count = np.count_nonzero(is_inlier | is_free | is_crossing), len(is_free)
        return ScanMatch(
            pose, inlier_ratio, np.count_nonzero(is_crossing) / count, 1 - known_count / count
        )


def classify_points(
    grid: GridDistanceField, pose: Pose, points: Points
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which `points` are inliers (n,), and which are in free space (n,).

    The first two rows of `points` are in cells, in the base frame at the global `pose`.
    """
    x, y, yaw = grid.to_grid(pose)
    cos, sin = math.cos(yaw), math.sin(yaw)
    cells = np.array([[cos, -sin], [sin, cos]]) @ points[:2] + np.array([[x], [y]])
    return grid.get_distances(cells) < get_inlier_radius(grid) * STEPS_PER_CELL, grid.is_free(cells)


def refine_poses(
    grid: GridDistanceField, beams: Beams, poses: GridPoses, kernel_scales_m: tuple[float, ...]
) -> tuple[GridPoses, NDArray[np.float32]]:
    """Take one Gauss-Newton step from each of `poses` for each of `kernel_scales_m`.

    Also return the endpoints' wall distances (n, beams) in cells, before the last step.
    """
    for kernel_scale_m in kernel_scales_m:
        x, y, yaw = poses.T
        transforms = _build_transforms(x, y, np.cos(yaw), np.sin(yaw))
        equations, distances = _build_normal_equations(grid, beams, transforms, kernel_scale_m)
        steps = _solve_normal_equations(equations.T.astype(float), grid.resolution)
        poses = poses + np.array(steps).T
    return poses, distances


def compute_beam_statistics(
    field: DistanceField, beams: Beams, poses: GridPoses
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the inlier ratio (n,) and the wall crossing ratio (n,) at each of `poses`."""
    is_inlier, is_crossing = _classify_beams(field, beams, poses)
    return is_inlier.mean(axis=1), is_crossing.mean(axis=1)


def _classify_beams(
    field: DistanceField, beams: Beams, poses: GridPoses
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which beams are inliers (poses, beams), and which others cross a wall."""
    x, y, yaw = poses.T
    transforms = _build_transforms(x + 0.5, y + 0.5, np.cos(yaw), np.sin(yaw))[:, :2]
    endpoints = transforms @ beams.endpoints
    is_inlier = field.get_distances(endpoints) < get_inlier_radius(field) * STEPS_PER_CELL
    pose_indices, beam_indices = (~is_inlier).nonzero()
    origins = (transforms @ np.array([*beams.sensor_position, 1], np.float32))[pose_indices].T
    vectors = endpoints[pose_indices, :, beam_indices].T - origins
    ranges = np.hypot(*vectors) + 1e-6
    margin_m, margin_fraction = PARAMETERS.wall_crossing_margin
    max_ranges = ranges * (1 - margin_fraction) - margin_m / field.resolution
    is_crossing = ~is_inlier
    is_crossing[pose_indices, beam_indices] = (
        field.cast_rays(origins, vectors / ranges, max_ranges) < max_ranges
    )
    return is_inlier, is_crossing


def get_inlier_radius(field: DistanceField) -> float:
    """Return the radius in cells. It includes at least the diagonal neighbours of a wall cell."""
    return max(PARAMETERS.inlier_radius_m / field.resolution, 1.5)


def _build_transforms(
    x: FloatOrArray, y: FloatOrArray, cos: FloatOrArray, sin: FloatOrArray
) -> NDArray[np.float32]:
    """Return matrices (..., 4, 3) that act on a base-frame point (x, y, 1).

    They give its grid coordinates minus 0.5, so that cell centres are integers, and the
    derivatives of those with respect to yaw.
    """
    zero = 0 * cos
    columns = cos, sin, -sin, cos, -sin, cos, -cos, -sin, x - 0.5, y - 0.5, zero, zero
    return np.array(columns, np.float32).reshape(3, 4, *getattr(x, "shape", ())).T


def _build_normal_equations(
    grid: GridDistanceField, beams: Beams, transforms: NDArray[np.float32], kernel_scale_m: float
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return [J d]ᵀ W [J d] (..., 4, 4), and the wall distances d (..., beams) in cells.

    J is the Jacobian of d with respect to column, row and yaw. W holds the Geman-McClure weights
    1 / (1 + (d / scale)²)², which suppress endpoints much farther than the scale from a wall.
    """
    points = transforms @ beams.endpoints
    offsets = points[..., :2, :]
    cells = np.floor(offsets)
    offsets -= cells
    terms = _PLANE_FIT @ grid.get_block_distances(cells).astype(np.float32)
    gradients, distances = terms[..., :2, :], terms[..., 3, :]
    offsets *= gradients
    points[..., 2:, :] *= gradients
    terms[..., 2:, :] += _PAIR_SUMS @ points
    inverse_weights = distances * distances
    inverse_weights *= (grid.resolution / kernel_scale_m) ** 2
    inverse_weights += 1
    inverse_weights *= inverse_weights
    return terms / inverse_weights[..., None, :] @ terms.swapaxes(-1, -2), distances


def _solve_normal_equations(
    equations: FloatOrArray, resolution: float, damping: float = PARAMETERS.damping
) -> tuple[FloatOrArray, FloatOrArray, FloatOrArray]:
    """Return the damped step in column, row and yaw, by Gaussian elimination."""
    (a, b, c, p), (_, d, e, q), (_, _, f, r), _ = equations
    a, d, f = a + damping, d + damping, f + damping / resolution**2
    d, e, q = d - b * b / a, e - b * c / a, q - b * p / a
    f, r = f - c * c / a - e * e / d, r - c * p / a - e * q / d
    yaw = -r / f
    row = -(q + e * yaw) / d
    return -(p + b * row + c * yaw) / a, row, yaw
