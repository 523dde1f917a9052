"""The landmark error model, association and monitors, against known answers."""

import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.landmarks import error_model
from pf_localization.models.landmarks.association import associate_detections
from pf_localization.models.landmarks.calibration import LandmarkCalibration
from pf_localization.models.landmarks.constellation import Track
from pf_localization.models.landmarks.integrity import IdentifiedMonitor
from pf_localization.models.landmarks.search import search_map
from pf_localization.models.maps.landmark_map import LandmarkMap
from pf_localization.simulation.landmarks import CAMERA_MOUNT, create_wall_tag, scatter_landmarks


def test_rotation_matrices_equal_scipy():
    quaternions = np.random.default_rng(1).normal(size=(20, 4))
    expected = Rotation.from_quat(quaternions).as_matrix()
    assert error_model.compute_rotation_matrices(quaternions) == pytest.approx(expected)


def test_optical_frame_is_projected_and_depth_is_converted_to_distance():
    rays = error_model.project_detections(np.array([[-3.0, 0, 4]]), CAMERA_MOUNT, Pose(2.0))
    jacobian = dict(zip(error_model.ERROR_NAMES, rays.error_jacobian[0], strict=True))
    assert rays.points[0] == pytest.approx(4.2 + 3j)
    assert jacobian["depth_fraction"] == pytest.approx(0.25 * (4 + 3j))  # 5 m / cos = 6.25 m
    assert jacobian["latency"] == pytest.approx(-2)


def test_pose_jacobian_equals_finite_differences():
    points, pose = np.array([3 + 1j, -2j]), np.array([1.0, 2.0, 0.7])
    directions, landmarks = points / np.abs(points), 1 + 2j + np.exp(0.7j) * points
    jacobian = error_model.compute_pose_jacobian(points, directions, pose[2])
    for axis, (x, y, yaw) in enumerate(pose + 1e-6 * np.eye(3)):
        offsets = error_model.compute_offsets(landmarks, complex(x, y), yaw, points, directions)
        expected = np.array([offsets.real, offsets.imag]) / 1e-6
        assert jacobian[:2, :, axis] == pytest.approx(expected, abs=1e-4)


def test_flipped_tag_yaw_is_mirrored_about_the_line_of_sight():
    tag, base = create_wall_tag(3, 0, 0.5, math.pi + 0.3), Transform3D.from_pose(Pose(yaw=0.0))
    seen = base.compose(CAMERA_MOUNT).inverse().compose(Transform3D(*tag))
    yaws, probabilities = error_model.compute_tag_yaws(
        np.array([seen.translation] * 2),
        np.array([seen.rotation, [math.nan] * 4]),
        CAMERA_MOUNT,
        np.array([tag.orientation] * 2),
    )
    assert yaws[:, 0] == pytest.approx([0, 0.6])
    assert 0.5 < probabilities[0, 0] == pytest.approx(1 - probabilities[1, 0])
    assert not probabilities[:, 1].any()


@pytest.mark.parametrize("spread", [0.01, 0.3, 5.0])
def test_association_equals_an_exhaustive_search(spread):
    random, landmarks = np.random.default_rng(1), LandmarkMap(scatter_landmarks(300, 50, 50))
    states = (random.normal(size=(3, 200)) * [[spread], [spread], [spread / 10]]).astype(np.float32)
    points, origin = random.uniform(-10, 10, (8, 2)) @ [1, 1j], 25 + 25j
    actual = associate_detections(landmarks, points, np.full(8, 50.0), states, origin)
    projected = origin + states[0] + 1j * states[1] + np.exp(1j * states[2]) * points[:, None]
    assert (actual == np.abs(projected[..., None] - landmarks.points).argmin(axis=2)).all()


def test_two_stage_calibration_equals_a_joint_kalman_filter():
    random, calibration = np.random.default_rng(1), LandmarkCalibration()
    columns = calibration.add_sensor(is_camera=True)
    size, pose, covariance = 3 + len(calibration.mean), np.zeros(3), 0.01 * np.eye(3)
    joint_mean, joint = np.zeros(size), np.zeros((size, size))
    joint[:3, :3], joint[3:, 3:] = covariance, calibration.covariance
    for _ in range(5):
        jacobian, values = random.normal(size=(4, size)), random.normal(0, 0.02, 4)
        jacobian[:, 3 : 3 + columns.start], noise = 0, 1e-3 * np.eye(4)
        gain = joint @ jacobian.T @ np.linalg.inv(jacobian @ joint @ jacobian.T + noise)
        joint_mean = joint_mean + gain @ (values - jacobian @ joint_mean)
        joint = joint - gain @ jacobian @ joint

        by_pose, by_errors = jacobian[:, :3], jacobian[:, 3:]
        innovations = by_pose @ pose + by_errors @ calibration.mean - values
        gain = covariance @ by_pose.T @ np.linalg.inv(by_pose @ covariance @ by_pose.T + noise)
        total = calibration.compute_total_jacobian(by_pose, by_errors[:, columns], columns)
        posterior = Pose(*(pose - gain @ innovations))
        pose = np.array(
            calibration.update_errors(
                innovations, np.full(4, 1e3), by_pose, total, covariance, posterior
            )
        )
        covariance = covariance - gain @ by_pose @ covariance
    assert np.r_[pose, calibration.mean] == pytest.approx(joint_mean)
    total = covariance + calibration.compute_pose_covariance().matrix
    assert total == pytest.approx(joint[:3, :3])


def test_constellation_is_found_among_ten_thousand_landmarks_despite_clutter():
    landmarks, center = LandmarkMap(scatter_landmarks(10_000, 600, 600)), 200 + 300j
    nearest = landmarks.points[landmarks.find_nearest(np.array(center), 9)[1]]
    points = [*((nearest - center) * np.exp(-1j)), 3 + 1j, -4j]
    tracks = [Track(-1, point, None, 0.05, 0.0) for point in points]
    alignment = search_map(landmarks, tracks, ()).alignment
    assert alignment.transform_pose(Pose()) == pytest.approx((200, 300, 1), abs=0.01)
    assert search_map(landmarks, tracks[:3], ()).alignment is None


def test_isolated_landmark_is_readmitted_only_once():
    monitor = IdentifiedMonitor()
    for agrees, is_isolated in (False, True), (True, False), (False, True), (True, True):
        for _ in range(40):
            monitor.record_detections(0.0, [("a", True, 0), ("b", True, 0), ("c", agrees, 1)])
            assert not monitor.detect_fault(0.0)
        assert ("c" in monitor.isolated) == is_isolated
