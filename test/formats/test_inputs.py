"""Message converters, on the messages and payloads of both rclpy and rosbags."""

import array
import dataclasses
import math

import numpy as np
import pytest
from bag_writer import JAZZY
from builtin_interfaces.msg import Time
from geometry_msgs import msg as geometry
from nav_msgs.msg import OccupancyGrid, Odometry
from rclpy.serialization import serialize_message
from sensor_msgs.msg import LaserScan, NavSatFix, Range
from std_msgs.msg import Float32MultiArray, Float64, Header
from tf2_msgs.msg import TFMessage

from pf_localization.errors import InputError, UnusableError
from pf_localization.formats.inputs import get_inputs
from pf_localization.formats.settings_registry import load_settings
from pf_localization.models import records
from pf_localization.models.geometry import Covariance, Pose, Transform3D

STAMP, RECEIVE_TIME = 3_000_000_004, 9
YAW_PI_QUATERNION = geometry.Quaternion(z=1.0, w=0.0)
POSE_MESSAGE = geometry.Pose(position=geometry.Point(x=1.0, y=2.0), orientation=YAW_PI_QUATERNION)
POSE_WITH_COVARIANCE = geometry.PoseWithCovariance(pose=POSE_MESSAGE, covariance=np.arange(36.0))
POSE, COVARIANCE = Pose(1, 2, math.pi), Covariance(0, 1, 5, 7, 11, 35)


def create_header(frame):
    return Header(stamp=Time(sec=3, nanosec=4), frame_id=frame)


def convert_to_rosbags(message):
    """Return the rosbags equivalent of the rclpy `message`."""
    if hasattr(message, "get_fields_and_field_types"):
        name = f"{message.__module__.partition('.')[0]}/msg/{type(message).__name__}"
        fields = message.get_fields_and_field_types()
        return JAZZY.types[name](*(convert_to_rosbags(getattr(message, field)) for field in fields))
    if isinstance(message, list):
        return [convert_to_rosbags(item) for item in message]
    return np.array(message) if isinstance(message, array.array) else message


@pytest.fixture(params=["rclpy", "rosbags"])
def convert_message(request):
    def run_converter(kind, message, **values):
        inputs = get_inputs(load_settings(values))
        entry = next(entry for entry in inputs if entry.kind == kind)
        if request.param == "rosbags":
            payload = bytes(JAZZY.serialize_cdr(convert_to_rosbags(message), entry.message_type))
            message = JAZZY.deserialize_cdr(payload, entry.message_type)
        else:
            payload = serialize_message(message)
        return entry.convert(payload if entry.is_raw else message, RECEIVE_TIME)

    return run_converter


def test_odometry_frame_ids_are_stripped_of_leading_slashes(convert_message):
    message = Odometry(
        header=create_header("/odom"), child_frame_id="/base", pose=POSE_WITH_COVARIANCE
    )
    message.twist.twist.linear.x, message.twist.twist.angular.z = 0.5, 0.25
    message.twist.twist.linear.z, message.twist.twist.angular.y = 2.0, 3.0
    expected = records.Odometry(
        STAMP, POSE, "odom", "base", twist=(0.5, 0, 0.25), out_of_plane_twist=(2, 0, 3)
    )
    assert convert_message("odom", message) == [expected]


@pytest.mark.parametrize(
    ("x", "rotation", "is_kept"),
    [(1.0, (0.6, 0.0, 0.0, 0.8), True), (1.0, (0.0,) * 4, True), (0.0, (0.0,) * 4, False)],
    ids=["tilted", "invalid", "unset"],
)
def test_odometry_keeps_a_pose_that_is_not_planar(convert_message, x, rotation, is_kept):
    message = Odometry(header=create_header("odom"))
    message.pose.pose.position.x = x
    message.pose.pose.orientation = geometry.Quaternion(**dict(zip("xyzw", rotation, strict=True)))
    (record,) = convert_message("odom", message)
    assert record.transform == (Transform3D((x, 0, 0), rotation) if is_kept else None)


@pytest.mark.parametrize("kind", ["tf", "tf_static"])
def test_tf_message_converts_to_one_record_per_transform(convert_message, kind):
    transform_message = geometry.Transform(
        translation=geometry.Vector3(z=0.5), rotation=YAW_PI_QUATERNION
    )
    stamped = geometry.TransformStamped(
        header=create_header("/a"), child_frame_id="/b", transform=transform_message
    )
    transform = Transform3D((0, 0, 0.5), (0, 0, 1, 0))
    expected = records.Transform(STAMP, transform, "a", "b", kind == "tf_static", f"/{kind}")
    first = dataclasses.replace(expected, is_message_incomplete=True)
    assert convert_message(kind, TFMessage(transforms=[stamped, stamped])) == [first, expected]


def test_initial_pose_requires_nonzero_quaternion(convert_message):
    message = geometry.PoseWithCovarianceStamped(
        header=create_header("/map"), pose=POSE_WITH_COVARIANCE
    )
    assert convert_message("initialpose", message) == [
        records.InitialPose(STAMP, POSE, COVARIANCE, "map")
    ]
    zero_quaternion_message = geometry.PoseWithCovarianceStamped()
    zero_quaternion_message.pose.pose.orientation.w = 0.0
    with pytest.raises(UnusableError, match="no orientation"):
        convert_message("initialpose", zero_quaternion_message)


@pytest.mark.parametrize(
    ("message", "yaw", "covariance"),
    [
        (geometry.PoseWithCovarianceStamped(pose=POSE_WITH_COVARIANCE), math.pi, COVARIANCE),
        (geometry.PoseStamped(pose=POSE_MESSAGE), math.pi, Covariance()),
        (geometry.PointStamped(point=POSE_MESSAGE.position), None, Covariance()),
        (
            geometry.PoseStamped(
                pose=geometry.Pose(
                    position=POSE_MESSAGE.position, orientation=geometry.Quaternion(w=0.0)
                )
            ),
            None,
            Covariance(),
        ),
    ],
)
def test_each_position_type_converts_to_position_fix(convert_message, message, yaw, covariance):
    message.header = create_header("map")
    values = {"position_type": type(message).__name__, "position_sensor_frame": "/tag"}
    expected = records.PositionFix(STAMP, "position", "tag", 1, 2, yaw, covariance, "map")
    assert convert_message("position", message, **values) == [expected]


@pytest.mark.parametrize(
    ("covariance_type", "covariance"), [(0, Covariance()), (2, Covariance(4, 1, 0, 9))]
)
def test_gnss_covariance_is_used_only_if_its_type_is_known(
    convert_message, covariance_type, covariance
):
    message = NavSatFix(header=create_header("/gps"), latitude=52.0, longitude=13.0, altitude=70.0)
    message.position_covariance = np.array([4.0, 1, 0, 1, 9, 0, 0, 0, 16])
    message.position_covariance_type, message.status.status = covariance_type, 1
    assert convert_message("fix", message) == [
        records.GnssFix(STAMP, "fix", "gps", 52, 13, 70, 1, covariance)
    ]


def test_laser_scan_fields_are_preserved(convert_message):
    message = LaserScan(
        header=create_header("laser"), angle_min=-1.0, angle_increment=0.5, range_max=8.0
    )
    message.ranges, message.time_increment = [1.0, math.inf], 0.25
    (scan,) = convert_message("scan", message)
    assert scan.ranges.tolist() == [1.0, math.inf]
    expected = records.Scan(STAMP, "scan", "laser", None, -1, 0.5, 0, 8, 0.25)
    assert dataclasses.replace(scan, ranges=None) == expected


def create_grid_message(width, height):
    message = OccupancyGrid(header=create_header("/map"), data=[0, 100, -1, 0, 0, 0])
    message.info.width, message.info.height = width, height
    message.info.resolution, message.info.origin = 0.05, POSE_MESSAGE
    return message


def test_occupancy_grid_converts_to_map(convert_message):
    (occupancy_map,) = convert_message("map", create_grid_message(3, 2))
    assert occupancy_map.cells.tolist() == [[0, 100, -1], [0, 0, 0]]
    assert (occupancy_map.resolution, occupancy_map.origin, occupancy_map.frame) == (
        0.05,
        POSE,
        "map",
    )


@pytest.mark.parametrize(
    ("side_cell_count", "reason"), [(3, "malformed map"), (30_000, "map too large")]
)
def test_malformed_or_oversized_map_is_rejected(convert_message, side_cell_count, reason):
    with pytest.raises(UnusableError, match=reason):
        convert_message("map", create_grid_message(side_cell_count, side_cell_count))


def test_range_outside_message_limits_is_rejected(convert_message):
    message = Range(header=create_header("/door"), range=4.0, variance=0.25)
    assert convert_message("range", message) == [
        records.BeaconRange(STAMP, "range", "", "door", 4, 0.25)
    ]
    message.max_range = 3.0
    with pytest.raises(UnusableError, match="outside the sensor's limits"):
        convert_message("range", message)


ARRAY_SETTINGS = {
    "range_type": "std_msgs/Float32MultiArray",
    "range_distance_field": "data[]",
    "range_beacons": ["a", "b"],
    "range_unit": "cm",
    "range_sensor_frame": "tag",
}


def test_headerless_range_array_uses_receive_time(convert_message):
    assert convert_message("range", Float32MultiArray(data=[100.0, 250.0]), **ARRAY_SETTINGS) == [
        records.BeaconRange(RECEIVE_TIME, "range", "tag", "a", 1.0),
        records.BeaconRange(RECEIVE_TIME, "range", "tag", "b", 2.5),
    ]


@pytest.mark.parametrize(
    ("overrides", "expected_error"),
    [
        ({}, "do not pair up"),
        ({"range_distance_field": "dta"}, "no field 'dta'; check range_distance_field"),
        ({"range_distance_field": "layout", "range_beacons": "a"}, "no number"),
    ],
)
def test_misconfigured_range_field_raises_unusable_error(
    convert_message, overrides, expected_error
):
    with pytest.raises(UnusableError, match=expected_error):
        convert_message("range", Float32MultiArray(data=[1.0]), **ARRAY_SETTINGS | overrides)


def test_camel_case_field_name_matches_ros2_field(convert_message):
    message = Range(header=create_header("door"), range=4.0)
    (record,) = convert_message("range", message, range_id_field="header.frameId")
    assert record.beacon == "door"


def test_per_beacon_topics_are_named_in_order_and_dwm1001_indices_are_logged_once(caplog):
    values = {
        "range_topic": [f"dwm1001/tag/robot/to/anchor/AN{index}/distance" for index in range(2)],
        "range_beacons": ["a", "b"],
        "range_type": "std_msgs/Float64",
        "range_distance_field": "data",
    }
    inputs = [entry for entry in get_inputs(load_settings(values)) if entry.kind == "range"]
    beacons = [entry.convert(Float64(data=1.0), RECEIVE_TIME)[0].beacon for entry in inputs * 2]
    assert beacons == ["a", "b", "a", "b"]
    assert caplog.text.count("list indices, not anchor IDs") == 1


def test_topic_lists_are_deduplicated_and_may_be_empty():
    inputs = get_inputs(load_settings({"scan_topic": ["a", "b", "a"], "fix_topic": ""}))
    assert [entry.topic for entry in inputs if entry.kind in ("scan", "fix")] == ["a", "b"]


def test_range_beacons_length_must_match_topic_count():
    with pytest.raises(InputError, match="one beacon for each topic"):
        get_inputs(load_settings({"range_topic": ["a", "b"], "range_beacons": ["x"]}))
