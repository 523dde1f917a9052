"""6-DoF poses as float64 matrices [R | t] (..., 3, 4), from the base frame to the global frame."""

import math

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.geometry import Elevation, Pose, Vector

Matrices = NDArray[np.float64]
Direction = NDArray[np.float64]  # a unit vector (3,)

UP = np.array([0.0, 0.0, 1.0])
# Maps a vector v to the flattened matrix of the cross product v × ·.
_CROSS_PRODUCT = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(0, 2, 1).reshape(3, 9)
_IDENTITY = np.eye(3)


def project_pose(matrix: Matrices) -> Pose:
    (cos, _, _, x), (sin, _, _, y), _ = matrix.tolist()
    return Pose(x, y, math.atan2(sin, cos))


def extract_elevation(matrix: Matrices, variances: Vector) -> Elevation:
    x, y, z, height = matrix[2].tolist()
    return Elevation(height, math.atan2(y, z), math.atan2(-x, math.hypot(y, z)), variances)


def replace_planar_poses(matrices: Matrices, poses: NDArray[np.float64]) -> Matrices:
    """Return `matrices` with their height and tilt, at the planar `poses` (..., 3)."""
    angles = poses[..., 2] - np.arctan2(matrices[..., 1, 0], matrices[..., 0, 0])
    rows = (matrices[..., 0, :] + 1j * matrices[..., 1, :]) * np.exp(1j * angles)[..., None]
    placed = np.empty((*rows.shape[:-1], 3, 4))
    placed[..., 0, :], placed[..., 1, :] = rows.real, rows.imag
    placed[..., 2, :], placed[..., :2, 3] = matrices[..., 2, :], poses[..., :2]
    return placed


def build_rotations(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the rotations (..., 3, 3) by 2 atan(|v| / 2) about `vectors` v (Cayley's map)."""
    cross = (vectors @ _CROSS_PRODUCT).reshape(*vectors.shape, 3)
    scales = 4 / (4 + np.square(vectors).sum(axis=-1))[..., None, None]
    rotations: NDArray[np.float64] = _IDENTITY + scales * (cross + cross @ cross / 2)
    return rotations


def align_normal(matrix: Matrices, normal: Direction, target: Direction) -> Matrices:
    """Return `matrix`, tilted so that the base-frame `normal` points along the global `target`."""
    current = matrix[:, :3] @ normal
    axis = (current @ _CROSS_PRODUCT).reshape(3, 3) @ target
    tilted = np.c_[build_rotations(2 * axis / (1 + current @ target)) @ matrix[:, :3], matrix[:, 3]]
    return replace_planar_poses(tilted, np.array(project_pose(matrix)))


def transform_points(
    matrices: Matrices, points: NDArray[np.float32], origin: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Return `points` (3, n) at each of `matrices` (k, 3, 4), from `origin`, as (3, k, n)."""
    rows = matrices.transpose(1, 0, 2)
    moved: NDArray[np.float32] = rows[..., :3].astype(np.float32).reshape(-1, 3) @ points
    moved += (rows[..., 3] - origin[:, None]).astype(np.float32).reshape(-1, 1)
    return moved.reshape(3, len(matrices), -1)
