"""The raw converters, against what rclpy and rosbags deserialize from random messages."""

import dataclasses
import math
from contextlib import suppress

import numpy as np
import pytest
from bag_writer import HUMBLE, JAZZY, Entry, write_entries
from rclpy.serialization import deserialize_message
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_typestore

from demo.client import import_message_class
from pf_localization.errors import UnusableError
from pf_localization.formats.cdr_deserialization import MalformedPayloadError
from pf_localization.formats.inputs import get_input_kinds
from pf_localization.formats.messages import stamp_of
from pf_localization.formats.settings_registry import load_settings
from pf_localization.models import records
from pf_localization.models.geometry import Covariance, Pose, Transform3D, yaw_of
from pf_localization.offline.bag.reader import open_bag

KINDS = get_input_kinds(load_settings({"detector_places": [1.0, 2.0]}))
CASES = sorted(
    {
        (name, type_name)
        for name, kind in KINDS.items()
        for type_name in kind.message_types
        if kind.is_raw and not type_name.startswith("tf/")
        # Random messages of these kinds are invalid. test_cloud_messages.py and
        # test_landmark_messages.py cover them.
        if name not in ("points", "map_points", "landmark", "reflector")
    }
)
STORES = {"humble": HUMBLE, "jazzy": JAZZY, "latest": get_typestore(Stores.LATEST)}


def create_input(kind, type_name):
    return KINDS[kind].create_input(kind, "topic", kind, type_name)


def create_value(store, description, random):
    node_type, detail = description
    if node_type == Nodetype.NAME:
        fields = store.fielddefs[detail][1]
        return store.types[detail](*(create_value(store, field, random) for _, field in fields))
    if node_type != Nodetype.BASE:
        length = detail[1] if node_type == Nodetype.ARRAY else random.integers(5)
        values = [create_value(store, detail[0], random) for _ in range(length)]
        return np.array(values, detail[0][1][0]) if detail[0][0] == Nodetype.BASE else values
    if detail[0] == "string":  # of every length modulo 8, for every alignment
        return "/" * random.integers(2) + "".join(random.choice(list("abë"), random.integers(9)))
    if detail[0].startswith("float"):
        return float(np.array(random.normal(1, 1), detail[0]))
    limits = np.iinfo(detail[0])
    return int(random.integers(limits.min, limits.max))


def create_message(store, kind, type_name, random):
    """Return a message with a random value in each field, except where its converter rejects it."""
    message = create_value(store, (Nodetype.NAME, type_name), random)
    if kind == "map":
        message.info.width, message.info.height = len(message.data), 1
    elif kind == "detection":
        message.header.frame_id = "/" * random.integers(8) + "map"
    elif kind == "range":
        message.min_range, message.max_range = -9.0, 9.0
    elif kind == "heading" and hasattr(message, "orientation"):
        message.orientation_covariance[0] = 0.5
    return message


def get_values(message):
    return tuple(getattr(message, axis) for axis in "xyzw" if hasattr(message, axis))


def get_pose(message):
    return Pose(message.position.x, message.position.y, yaw_of(get_values(message.orientation)))


def get_covariance(message):
    return Covariance(*np.asarray(message.covariance)[[0, 1, 5, 7, 11, 35]])


def build_expected_records(kind, message):  # noqa: C901
    if kind.startswith("tf"):
        return [
            records.Transform(
                stamp_of(edge.header),
                Transform3D(
                    get_values(edge.transform.translation), get_values(edge.transform.rotation)
                ),
                edge.header.frame_id.lstrip("/"),
                edge.child_frame_id.lstrip("/"),
                kind == "tf_static",
                "topic",
            )
            for edge in message.transforms
        ]
    stamp, frame = stamp_of(message.header), message.header.frame_id.lstrip("/")
    if kind == "odom":
        pose, child = message.pose.pose, message.child_frame_id.lstrip("/")
        transform = Transform3D(get_values(pose.position), get_values(pose.orientation))
        vx, vy, vz = get_values(message.twist.twist.linear)
        wx, wy, wz = get_values(message.twist.twist.angular)
        twists = (vx, vy, wz), (vz, wx, wy)
        return [records.Odometry(stamp, get_pose(pose), frame, child, "topic", transform, *twists)]
    if kind == "imu":
        values = [
            None
            if getattr(message, f"{name}_covariance")[0] < 0
            else get_values(getattr(message, name))
            for name in ("angular_velocity", "linear_acceleration", "orientation")
        ]
        return [records.Imu(stamp, "topic", frame, *values)]
    if kind == "heading":
        if hasattr(message, "quaternion"):
            return [records.Heading(stamp, "topic", frame, get_values(message.quaternion))]
        variance = message.orientation_covariance[8]
        return [records.Heading(stamp, "topic", frame, get_values(message.orientation), variance)]
    if kind == "scan":
        names = "ranges", "angle_min", "angle_increment", "range_min", "range_max", "time_increment"
        return [records.Scan(stamp, "topic", frame, *(getattr(message, name) for name in names))]
    if kind == "range":
        variance = getattr(message, "variance", 0.0)
        return [records.BeaconRange(stamp, "topic", "", frame, message.range, variance)]
    if kind == "fix":
        xx, xy, _, _, yy = message.position_covariance[:5] * bool(message.position_covariance_type)
        values = message.latitude, message.longitude, message.altitude, message.status.status
        return [records.GnssFix(stamp, "topic", frame, *values, Covariance(xx, xy, 0, yy))]
    if kind == "detection":
        positions = tuple(get_pose(pose)[:2] for pose in message.poses)
        return [records.Detection(stamp, "topic", "", (1, 2), positions)]
    if kind == "map":
        resolution, origin = float(f"{message.info.resolution:.7g}"), get_pose(message.info.origin)
        return [records.OccupancyMap(np.array([message.data]), resolution, origin, frame, "topic")]
    if hasattr(message, "point"):
        pose, covariance = (message.point.x, message.point.y, None), Covariance()
    elif hasattr(message.pose, "covariance"):
        pose, covariance = get_pose(message.pose.pose), get_covariance(message.pose)
    else:
        pose, covariance = get_pose(message.pose), Covariance()
    if kind == "initialpose":
        z = message.pose.pose.position.z
        return [records.InitialPose(stamp, pose, covariance, frame, topic="topic", z=z)]
    return [records.PositionFix(stamp, "topic", "", *pose, covariance, frame)]


def assert_records_equal(actual, expected):
    assert list(map(type, actual)) == list(map(type, expected))
    for first, second in zip(actual, expected, strict=True):
        for field in dataclasses.fields(first):
            value, expected_value = getattr(first, field.name), getattr(second, field.name)
            if isinstance(value, np.ndarray):
                assert value.dtype.isnative
                value, expected_value = value.tolist(), expected_value.tolist()
            assert value == expected_value, field.name


@pytest.mark.parametrize(("kind", "type_name"), CASES)
@pytest.mark.parametrize("release", STORES)
def test_records_hold_the_deserialized_fields_in_both_byte_orders(kind, type_name, release):
    store, random = STORES[release], np.random.default_rng(0)
    for index in range(40):
        message = create_message(store, kind, type_name, random)
        payload = bytes(store.serialize_cdr(message, type_name, little_endian=bool(index % 2)))
        references = [store.deserialize_cdr(payload, type_name)]
        if release == "jazzy" and (
            kind != "range" or hasattr(import_message_class(type_name), "variance")
        ):
            references.append(deserialize_message(payload, import_message_class(type_name)))
        for reference in references:
            for padding in b"", bytes(-len(payload) % 4):
                actual = create_input(kind, type_name).convert(payload + padding, 0)
                assert_records_equal(actual, build_expected_records(kind, reference))


@pytest.mark.parametrize(("kind", "type_name"), CASES)
def test_truncated_or_corrupt_payload_raises_only_the_documented_errors(kind, type_name):
    random = np.random.default_rng(1)
    message = create_message(HUMBLE, kind, type_name, random)
    payload = bytes(HUMBLE.serialize_cdr(message, type_name))
    unread_size = 4 + message.intensities.nbytes if kind == "scan" else 0
    for size in range(len(payload) - unread_size):
        with pytest.raises(MalformedPayloadError):
            create_input(kind, type_name).convert(payload[:size], 0)
    with pytest.raises(MalformedPayloadError, match="encapsulation is '0007'"):
        create_input(kind, type_name).convert(b"\0\7" + payload[2:], 0)
    for _ in range(300):
        corrupt = np.frombuffer(payload, np.uint8).copy()
        start = int(len(payload) * random.random() ** 3)  # Most lengths are near the start.
        corrupt[start : start + random.integers(1, 9)] = random.choice([0, 127, 240, 255])
        with suppress(MalformedPayloadError, UnusableError):
            create_input(kind, type_name).convert(corrupt.tobytes(), 0)


@pytest.mark.parametrize("has_sequence_number", [True, False])
def test_ros1_bag_gives_the_same_records(tmp_path, has_sequence_number):
    store = get_typestore(Stores.ROS1_NOETIC) if has_sequence_number else JAZZY
    random, cases = np.random.default_rng(2), [case for case in CASES if case[1] in store.types]
    entries = [
        Entry(f"/{index}", index + 1, create_message(store, *case, random))
        for index, case in enumerate(cases)
    ]
    for entry in entries:
        for stamped in getattr(entry.message, "transforms", [entry.message]):
            stamped.header.stamp.sec = abs(stamped.header.stamp.sec)
    with open_bag(write_entries(tmp_path / "bag", entries, "ros1", store=store)) as bag:
        messages = bag.read_messages(bag.topics)
        for case, entry, (*_, decoder, payload) in zip(cases, entries, messages, strict=True):
            actual = decoder.decode_records(payload, create_input(*case), 0)
            assert_records_equal(actual, build_expected_records(case[0], entry.message))
            with pytest.raises(UnusableError, match="undecodable"):
                decoder.decode_records(payload[:2], create_input(*case), 0)


def test_scan_ranges_are_a_view_of_the_payload():
    type_name = "sensor_msgs/msg/LaserScan"
    message = create_message(JAZZY, "scan", type_name, np.random.default_rng(0))
    message.ranges = np.array([1, math.inf], np.float32)
    payload = bytes(JAZZY.serialize_cdr(message, type_name))
    (scan,) = create_input("scan", type_name).convert(payload, 0)
    assert scan.ranges.base is payload
