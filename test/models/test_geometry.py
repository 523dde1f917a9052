"""Scalar geometry against matrices."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pf_localization.models.geometry import Covariance, Pose, Transform3D

SEEDS = range(10)


def to_matrix(transform):
    result = np.eye(4)
    result[:3, :3], result[:3, 3] = (
        Rotation.from_quat(transform.rotation).as_matrix(),
        transform.translation,
    )
    return result


@pytest.mark.parametrize("seed", SEEDS)
def test_poses_compose_as_rigid_transforms_do(seed):
    first, second = (Pose(*row) for row in np.random.default_rng(seed).uniform(-3, 3, (2, 3)))
    product = to_matrix(Transform3D.from_pose(first)) @ to_matrix(Transform3D.from_pose(second))
    assert to_matrix(Transform3D.from_pose(first.compose(second))) == pytest.approx(product)
    assert first.get_relative_pose(first.compose(second)) == pytest.approx(second)
    assert Transform3D.from_pose(first).pose == pytest.approx(first)


def test_interpolation_follows_the_shorter_arc():
    start, end = Pose(0, 0, 3), Pose(2, 4, -3)
    expected = pytest.approx((0.5, 1, 3 + (2 * np.pi - 6) / 4), abs=1e-3)
    assert start.interpolate(end, 0.25) == expected
    assert (
        Transform3D.from_pose(start).interpolate(Transform3D.from_pose(end), 0.25).pose == expected
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_covariances_transform_as_matrices_do(seed):
    random = np.random.default_rng(seed)
    root, (dx, dy, yaw) = random.normal(size=(3, 3)), random.normal(size=3)
    matrix = root @ root.T
    covariance = Covariance.from_matrix(matrix)
    jacobian = np.array([[1, 0, -dy], [0, 1, dx], [0, 0, 1]])
    rotation = Rotation.from_euler("z", yaw).as_matrix()
    assert covariance.propagate_translation(dx, dy).matrix == pytest.approx(
        jacobian @ matrix @ jacobian.T
    )
    assert covariance.rotate(yaw).matrix == pytest.approx(rotation @ matrix @ rotation.T)
    assert covariance.major_axis_sigma**2 == pytest.approx(np.linalg.eigvalsh(matrix[:2, :2])[1])
