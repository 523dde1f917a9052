"""Direct CDR serialization, checked against rclpy's serializer and deserializer."""

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseArray, PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Bool, Float32
from tf2_msgs.msg import TFMessage

from demo.poses import get_planar_pose, to_planar_pose
from pf_localization.formats import cdr_serialization
from pf_localization.formats.messages import stamp_of
from pf_localization.models.geometry import Covariance, Elevation, Pose

STAMP = 1_700_000_000_123_456_789
POSE = Pose(500_000.25, -5_000_000.5, -3.0)
FRAMES = ["m" * length for length in range(9)] + ["kartë"]  # every alignment offset


def deserialize_and_check_header(data, message_type, frame):
    message = deserialize_message(data, message_type)
    assert -4 < len(serialize_message(message)) - len(data) < 8  # Either may add end padding.
    header = (message.transforms[0] if message_type is TFMessage else message).header
    assert (stamp_of(header), header.frame_id) == (STAMP, frame)
    return message


@pytest.mark.parametrize("frame", FRAMES)
def test_pose_with_covariance_round_trips(frame):
    covariance = Covariance(1, 2, 3, 4, 5, 6)
    data = cdr_serialization.serialize_pose_with_covariance(STAMP, frame, POSE, covariance)
    message = deserialize_and_check_header(data, PoseWithCovarianceStamped, frame)
    expected = np.zeros((6, 6))
    expected[np.ix_((0, 1, 5), (0, 1, 5))] = covariance.matrix
    assert get_planar_pose(message) == pytest.approx(POSE, abs=1e-12)
    assert np.array_equal(message.pose.covariance, expected.ravel())


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("child_frame", ["odom", "o", "robot_0/odom"])
def test_transform_round_trips(frame, child_frame):
    (stamped,) = deserialize_and_check_header(
        cdr_serialization.serialize_transform(STAMP, frame, child_frame, POSE), TFMessage, frame
    ).transforms
    assert stamped.child_frame_id == child_frame
    actual = to_planar_pose(stamped.transform.translation, stamped.transform.rotation)
    assert actual == pytest.approx(POSE, abs=1e-12)


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("pose_count", [0, 1, 7])
def test_pose_array_round_trips(frame, pose_count):
    expected = np.random.default_rng(0).uniform(-3, 3, (3, pose_count))
    poses = deserialize_and_check_header(
        cdr_serialization.serialize_pose_array(STAMP, frame, expected), PoseArray, frame
    ).poses
    actual = np.reshape(
        [to_planar_pose(pose.position, pose.orientation) for pose in poses], (-1, 3)
    )
    np.testing.assert_allclose(actual.T, expected)


@pytest.mark.parametrize("frame", FRAMES)
def test_particle_cloud_round_trips_with_uniform_weights(frame):
    message_type = pytest.importorskip("nav2_msgs.msg").ParticleCloud
    expected = np.random.default_rng(0).uniform(-3, 3, (3, 4))
    particles = deserialize_and_check_header(
        cdr_serialization.serialize_particle_cloud(STAMP, frame, expected), message_type, frame
    ).particles
    actual = [
        to_planar_pose(particle.pose.position, particle.pose.orientation) for particle in particles
    ]
    np.testing.assert_allclose(np.transpose(actual), expected)
    assert [particle.weight for particle in particles] == [0.25] * 4


@pytest.mark.parametrize("frame", FRAMES)
def test_odometry_round_trips(frame):
    data = cdr_serialization.serialize_odometry(
        STAMP, frame, "base", POSE, Covariance(aa=6), Pose(1, 2, 3)
    )
    message = deserialize_and_check_header(data, Odometry, frame)
    assert (message.child_frame_id, message.pose.covariance[35]) == ("base", 6)
    assert get_planar_pose(message) == pytest.approx(POSE, abs=1e-12)
    twist = message.twist.twist
    assert (twist.linear.x, twist.linear.y, twist.angular.z) == (1, 2, 3)


@pytest.mark.parametrize("text", FRAMES)
def test_diagnostics_round_trip(text):
    expected = cdr_serialization.DiagnosticStatus(2, text, "b", "c", [(text, "d"), ("e", text)])
    data = cdr_serialization.serialize_diagnostics(STAMP, expected)
    (status,) = deserialize_and_check_header(data, DiagnosticArray, "").status
    values = [(entry.key, entry.value) for entry in status.values]
    assert (ord(status.level), status.name, status.message, status.hardware_id, values) == expected


@pytest.mark.parametrize("text", FRAMES)
def test_bond_status_round_trips(text):
    fields = cdr_serialization.pack_bond_status("amcl", text, True, 4.0, 0.25)
    data = cdr_serialization.prepend_header(STAMP, fields)
    status = deserialize_and_check_header(data, pytest.importorskip("bond.msg").Status, "")
    assert (status.id, status.instance_id, status.active) == ("amcl", text, True)
    assert (status.heartbeat_timeout, status.heartbeat_period) == (4.0, 0.25)


def test_scalars_round_trip():
    assert deserialize_message(cdr_serialization.serialize_float32(0.25), Float32).data == 0.25
    for value in True, False:
        assert deserialize_message(cdr_serialization.serialize_bool(value), Bool).data is value


def test_elevation_completes_the_pose_and_the_covariance():
    covariance, elevation = Covariance(1, 2, 3, 4, 5, 6), Elevation(3.0, 0.1, -0.2, (7, 8, 9))
    data = cdr_serialization.serialize_pose_with_covariance(STAMP, "m", POSE, covariance, elevation)
    message = deserialize_and_check_header(data, PoseWithCovarianceStamped, "m").pose
    expected = np.diag([0, 0, 7, 8, 9, 0.0])
    expected[np.ix_((0, 1, 5), (0, 1, 5))] = covariance.matrix
    assert np.array_equal(message.covariance, expected.ravel())
    assert message.pose.position.z == 3
    rotation = tuple(getattr(message.pose.orientation, axis) for axis in "xyzw")
    assert rotation == elevation.lift_pose(POSE).rotation


@pytest.mark.parametrize("frame", FRAMES)
def test_point_cloud_round_trips(frame):
    points = np.arange(15.0).reshape(5, 3)
    data = cdr_serialization.serialize_point_cloud(STAMP, frame, points)
    message = deserialize_and_check_header(data, PointCloud2, frame)
    fields = [(field.name, field.offset, field.datatype, field.count) for field in message.fields]
    assert fields == [("x", 0, 7, 1), ("y", 4, 7, 1), ("z", 8, 7, 1)]
    assert (message.height, message.width, message.point_step, message.row_step) == (1, 5, 12, 60)
    assert np.array_equal(np.frombuffer(message.data, "<f4"), points.ravel())
