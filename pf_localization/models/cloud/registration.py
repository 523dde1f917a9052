"""Point-to-plane registration in six degrees of freedom, from many initial poses at once."""

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.cloud.parameters import PARAMETERS, Stage
from pf_localization.models.cloud.poses import Matrices, build_rotations, transform_points
from pf_localization.models.cloud.preprocessing import Points3D
from pf_localization.models.maps.voxel_field import CODE_DISTANCES, NO_SURFEL, Floats, VoxelField

_CHUNK_SIZE = 16_000  # poses times points whose temporaries fit in a core's cache
_DAMPING = np.diag(np.repeat(PARAMETERS.damping, 3))
_STEP_WEIGHTS = np.repeat([1.0, 10.0], 3)  # m per m, and per rad
_ADJACENT_CODE_COUNT = 27
_SCORES = np.rint(8 * (1 - CODE_DISTANCES / CODE_DISTANCES[NO_SURFEL])).astype(np.uint8)


class Correspondences:
    """Each of `points` (3, n) at each of `matrices` (k, 3, 4), and its nearest surfel.

    With the sensor's `viewpoint` (3,) in the base frame, that is on the near face of a thin wall.

    Attributes:
        positions: (3, k, n) in field coordinates.
        normals: (3, k, n), zero where there is no plane.
        residuals: The signed distances (k, n) from the planes, in metres.
    """

    def __init__(
        self,
        field: VoxelField,
        points: Points3D,
        matrices: Matrices,
        viewpoint: Floats | None = None,
    ) -> None:
        self.positions = transform_points(matrices, points, field.origin)
        self._centers = (matrices[:, :, 3] - field.origin).T.astype(np.float32)[:, :, None]
        surfels, self._codes = field.find_surfels(self.positions)
        if viewpoint is not None:
            rays = transform_points(matrices, viewpoint[:, None], field.origin) - self.positions
            normals = surfels[..., :3].transpose(2, 0, 1)
            shifts = np.sign((rays * normals).sum(axis=0)) * np.float32(PARAMETERS.max_wall_width_m)
            surfels, self._codes = field.find_surfels(self.positions + shifts * normals)
        surfels = np.ascontiguousarray(surfels.transpose(2, 0, 1))
        self.normals, self.variances = surfels[:3], surfels[4]
        self.residuals: Floats = np.einsum("ikn,ikn->kn", self.normals, self.positions) - surfels[3]

    def classify_points(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return which points (k, n) are inliers on upright structure, and which are outliers.

        The others lie on a floor or a ceiling, which would match at any position.
        """
        is_inlier = self._codes < _ADJACENT_CODE_COUNT
        is_inlier &= abs(self.residuals) < PARAMETERS.inlier_distance_m
        return is_inlier & (abs(self.normals[2]) < PARAMETERS.horizontal_cosine), ~is_inlier

    def compute_inlier_ratios(self) -> NDArray[np.float64]:
        """Return the inliers' fraction (k,) of the points that are off floors and ceilings."""
        inlier_counts, outlier_counts = (mask.sum(axis=1) for mask in self.classify_points())
        ratios: NDArray[np.float64] = inlier_counts / np.maximum(inlier_counts + outlier_counts, 1)
        return ratios

    def build_normal_equations(self, kernel_scale_m: float) -> NDArray[np.float64]:
        """Return [J r]ᵀ W [J r] (k, 7, 7), for a global translation and rotation about the base.

        W is the Geman-McClure weight, and is 1 for an exact point on a thin surfel.
        """
        (x, y, z), (a, b, c) = self.positions - self._centers, self.normals
        rows = np.empty((7, *self.residuals.shape), np.float32)
        rows[:3], rows[6] = self.normals, self.residuals
        rows[3], rows[4], rows[5] = y * c - z * b, z * a - x * c, x * b - y * a
        variances = self.variances * np.float32(PARAMETERS.thickness_weight)
        variances += np.float32(kernel_scale_m**2)
        rows *= np.sqrt(variances) * np.float32(kernel_scale_m) / (variances + rows[6] * rows[6])
        equations: NDArray[np.float64] = rows.transpose(1, 0, 2) @ rows.transpose(1, 2, 0)
        return equations.astype(np.float64)


def register_points(
    field: VoxelField,
    points: Points3D,
    matrices: Matrices,
    stage: Stage,
    viewpoint: Floats | None = None,
) -> Matrices:
    """Return `matrices` (k, 3, 4) after `stage`, which ends early once all have converged."""
    matrices, (scale_m, point_count, step_count) = matrices.copy(), stage
    points = np.ascontiguousarray(points[:, :point_count])
    for chunk in _split_poses(matrices, points):
        for _ in range(step_count):
            pairs = Correspondences(field, points, chunk, viewpoint)
            equations = pairs.build_normal_equations(scale_m)
            steps = np.linalg.solve(equations[:, :6, :6] + _DAMPING, -equations[:, :6, 6:])[..., 0]
            step_m = PARAMETERS.over_relaxation * abs(steps * _STEP_WEIGHTS).max()
            if not (has_converged := step_m < PARAMETERS.convergence * scale_m):
                steps *= PARAMETERS.over_relaxation
            chunk[:, :, :3] = build_rotations(steps[:, 3:]) @ chunk[:, :, :3]
            chunk[:, :, 3] += steps[:, :3]
            if has_converged:
                break
    return matrices


def compute_inlier_ratios(
    field: VoxelField, points: Points3D, matrices: Matrices
) -> NDArray[np.float64]:
    chunks = _split_poses(matrices, points)
    return np.concatenate(
        [Correspondences(field, points, m).compute_inlier_ratios() for m in chunks]
    )


def score_poses(field: VoxelField, points: Points3D, matrices: Matrices) -> NDArray[np.float64]:
    """Return how near (k,) `points` are to occupied voxels: 1 inside, and 0 from three voxels."""
    scores = []
    for chunk in _split_poses(matrices, points):
        cells = transform_points(chunk / field.resolution, points, field.origin / field.resolution)
        scores.append(_SCORES.take(field.get_codes(cells.astype(np.intp))).sum(axis=1))
    return np.asarray(np.concatenate(scores) / (int(_SCORES[0]) * points.shape[1]))


def _split_poses(matrices: Matrices, points: Points3D) -> list[Matrices]:
    size = _CHUNK_SIZE // max(points.shape[1], 1) + 1
    return [matrices[start : start + size] for start in range(0, len(matrices), size)]
