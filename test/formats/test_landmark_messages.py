"""Detectors' messages, with the layouts in their upstream definitions."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from bag_writer import create_typestore
from rosbags.interfaces import Nodetype
from scipy.spatial.transform import Rotation

from pf_localization.errors import InputError, UnusableError
from pf_localization.formats.cdr_deserialization import MalformedPayloadError
from pf_localization.formats.inputs import get_inputs
from pf_localization.formats.parameter_file import read_parameters
from pf_localization.formats.settings_registry import load_settings
from pf_localization.models.records import MAX_DETECTIONS

ROOT = Path(__file__).parents[2]
HEADER, STAMPED_POSE = "std_msgs/Header header", "geometry_msgs/PoseWithCovarianceStamped pose"
ISAAC = "isaac_ros_apriltag_interfaces/msg/AprilTagDetection"
DEFINITIONS = {
    "apriltag_ros/msg/AprilTagDetection": f"int32[] id;float64[] size;{STAMPED_POSE}",
    "apriltag_ros/msg/AprilTagDetectionArray": f"{HEADER};AprilTagDetection[] detections",
    ISAAC: f"string family;int32 id;geometry_msgs/Point center;{STAMPED_POSE}",
    f"{ISAAC}Array": f"{HEADER};AprilTagDetection[] detections",
    "ros2_aruco_interfaces/msg/ArucoMarkers": (
        f"{HEADER};int64[] marker_ids;geometry_msgs/Pose[] poses"
    ),
    "aruco_opencv_msgs/msg/MarkerPose": "uint16 marker_id;geometry_msgs/Pose pose",
    "aruco_opencv_msgs/msg/ArucoDetection": f"{HEADER};MarkerPose[] markers",
    "fiducial_msgs/msg/FiducialTransform": "int32 fiducial_id;geometry_msgs/Transform transform",
    "fiducial_msgs/msg/FiducialTransformArray": (
        f"{HEADER};int32 image_seq;FiducialTransform[] transforms"
    ),
    "custom_msgs/msg/Poles": f"{HEADER};float32[] x;float32[] y;float32[] z",
    "custom_msgs/msg/Wrapper": f"{HEADER};Poles poles",
} | {
    f"vision_msgs/msg/{path.stem}": path.read_text()
    for path in ROOT.glob("tools/interfaces/vision_msgs/msg/*")
}
STORE = create_typestore({name: text.replace(";", "\n") for name, text in DEFINITIONS.items()})
STAMP, CAMERA_HEADER = 3_000_000_004, {"stamp": {"sec": 3, "nanosec": 4}, "frame_id": "/camera"}
POSITION, ROTATION = (0.1, -0.2, 3.0), Rotation.from_rotvec((2.9, 0.3, 0.2))


def build_value(description, value):
    """Build a field from nested dicts and lists. Omitted fields are zero or empty."""
    kind, details = description
    if kind == Nodetype.NAME:
        fields = STORE.fielddefs[details][1]
        assert set(value or {}) <= dict(fields).keys()
        values = (build_value(field, (value or {}).get(name)) for name, field in fields)
        return STORE.types[details](*values)
    if kind == Nodetype.BASE:
        return value or ("" if details[0] == "string" else 0)
    item, length = details
    if item[0] == Nodetype.BASE:
        return np.array([0] * length if value is None else value, item[1][0])
    return [build_value(item, element) for element in value or ()]


def describe_pose(rotation=ROTATION, position=POSITION, names=("position", "orientation")):
    values = zip("xyz", position, strict=True), zip("xyzw", rotation.as_quat(), strict=True)
    return dict(zip(names, map(dict, values), strict=True))


def describe_transform():
    return describe_pose(names=("translation", "rotation"))


def get_input(values):
    (source,) = (item for item in get_inputs(load_settings(values)) if item.kind == "landmark")
    return source


def serialize_fields(source, fields, **options):
    message = build_value((Nodetype.NAME, source.message_type), fields)
    return bytes(STORE.serialize_cdr(message, source.message_type, **options))


def convert_fields(fields, values=None, **options):
    source = get_input(values or {})
    payload = serialize_fields(source, fields, **options)
    is_raw, message_type = source.is_raw, source.message_type
    return source.convert(payload if is_raw else STORE.deserialize_cdr(payload, message_type), 0)


def read_config(name):
    return read_parameters(ROOT / f"config/landmarks/{name}.yaml", {})


def describe_result(class_id, pose, covariance=None):
    return {"hypothesis": {"class_id": class_id}, "pose": {"pose": pose, "covariance": covariance}}


def assert_rotation(orientation, expected=ROTATION):
    assert (Rotation.from_quat(orientation) * expected.inv()).magnitude() < 1e-9


@pytest.mark.parametrize("little_endian", [True, False])
def test_detection_array(little_endian):
    unrotated = describe_pose(Rotation.identity(), (4, 5, 6))
    results = [describe_result("0x10", describe_pose(), range(36)), describe_result("x", unrotated)]
    detections = [
        {"results": results, "id": "track"},
        {"header": CAMERA_HEADER, "results": [describe_result("", unrotated)]},
        {"bbox": {"center": unrotated}, "id": "7"},
        {"results": [describe_result("odd", {})], "bbox": {"center": unrotated}},
    ]
    fields = {"header": CAMERA_HEADER, "detections": detections}
    (record,) = convert_fields(fields, little_endian=little_endian)
    assert (record.stamp, record.topic, record.sensor_frame) == (STAMP, "landmarks", "camera")
    assert record.ids == ("16", "", "", "odd")
    assert record.positions.tolist() == [list(POSITION), *[[4, 5, 6]] * 3]
    assert_rotation(record.orientations[0])
    assert np.isnan(record.orientations[1:]).all()
    assert record.covariances[0].ravel().tolist() == list(range(36))
    assert not record.covariances[1:].any()
    assert not record.is_bearing_only


def test_empty_array_is_a_record_and_an_empty_header_is_taken_from_a_detection():
    (record,) = convert_fields({"header": CAMERA_HEADER}, {"landmark_bearing_only": True})
    assert (record.ids, record.positions.shape, record.orientations) == ((), (0, 3), None)
    assert record.is_bearing_only
    (record,) = convert_fields({"detections": [{"header": CAMERA_HEADER}]})
    assert (record.stamp, record.sensor_frame) == (STAMP, "camera")


def test_truncated_or_longer_payload_is_malformed():
    source = get_input({})
    payload = serialize_fields(source, {"detections": [{"results": [{}], "id": "track"}]})
    for data in [*(payload[:size] for size in range(len(payload))), payload + bytes(40)]:
        with pytest.raises(MalformedPayloadError):
            source.convert(data, 0)


def test_detection_count_is_limited():
    fields = {"poses": [{}] * (MAX_DETECTIONS + 1)}
    with pytest.raises(UnusableError, match="too many detections: 1,001"):
        convert_fields(fields, read_config("poles"))


INWARD_POSE = describe_pose(ROTATION * Rotation.from_euler("x", np.pi))
DETECTOR_FIELDS = {
    "apriltag_ros1": {"detections": [{"id": [7, 8], "pose": {"pose": {"pose": describe_pose()}}}]},
    "isaac_ros_apriltag": {"detections": [{"id": 7, "pose": {"pose": {"pose": INWARD_POSE}}}]},
    "ros2_aruco": {"marker_ids": [7], "poses": [describe_pose()]},
    "aruco_opencv": {"markers": [{"marker_id": 7, "pose": describe_pose()}]},
    "fiducials": {"transforms": [{"fiducial_id": 7, "transform": describe_transform()}]},
}


@pytest.mark.parametrize("name", DETECTOR_FIELDS)
def test_example_config_reads_its_detector(name):
    (record,) = convert_fields({"header": CAMERA_HEADER} | DETECTOR_FIELDS[name], read_config(name))
    assert (record.stamp, record.sensor_frame, record.ids) == (STAMP, "camera", ("7",))
    assert record.positions.tolist() == [list(POSITION)]
    assert_rotation(record.orientations[0])
    assert record.covariances is None
    assert convert_fields({}, read_config(name))[0].ids == ()


def test_pose_array_gives_anonymous_positions():
    (record,) = convert_fields({"poses": [describe_pose()] * 2}, read_config("poles"))
    assert (record.ids, record.positions.shape, record.orientations) == (("", ""), (2, 3), None)


def test_detection_id_field_and_covariance_by_field_path():
    detections = [{"id": "a", "results": [describe_result("tag", describe_pose(), range(36))]}, {}]
    (record,) = convert_fields({"detections": detections}, {"landmark_id_field": "detections.id"})
    assert record.ids == ("a",)
    assert record.covariances[0, 5, 5] == 35


def test_tags_on_tf_are_grouped_by_camera():
    edges = [("camera", "tag36h11:7"), ("odom", "base_link"), ("rear", "tag36h11:0")]
    edges += [("camera", "/dock"), ("camera", "tag36h11:"), ("camera", "dock_2")]
    transforms = [
        {
            "header": CAMERA_HEADER | {"frame_id": parent},
            "child_frame_id": child,
            "transform": describe_transform(),
        }
        for parent, child in edges
    ]
    values = {"landmark_frames": ["tag36h11:{id}", "dock"]}
    front, rear = convert_fields({"transforms": transforms}, values)
    assert (front.topic, front.sensor_frame, front.ids) == ("/tf (tags)", "camera", ("7", "dock"))
    assert (rear.stamp, rear.sensor_frame, rear.ids) == (STAMP, "rear", ("0",))
    assert_rotation(rear.orientations[0])
    assert convert_fields({"transforms": transforms[1:2]}, read_config("apriltag_ros")) == []


def test_every_right_handed_axis_convention_gives_the_same_orientation():
    vectors = dict(zip(["right", "up", "out"], np.eye(3), strict=True))
    vectors |= dict(zip(["left", "down", "in"], -np.eye(3), strict=True))
    valid_count = 0
    for axes in itertools.permutations(vectors, 3):
        matrix = np.column_stack([vectors[name] for name in axes])
        if np.linalg.det(matrix) < 0.5:
            with pytest.raises(InputError, match="right-handed"):
                load_settings({"landmark_axes": axes})
            continue
        result = describe_result("a", describe_pose(ROTATION * Rotation.from_matrix(matrix)))
        (record,) = convert_fields({"detections": [{"results": [result]}]}, {"landmark_axes": axes})
        assert_rotation(record.orientations[0])
        valid_count += 1
    assert valid_count == 24


@pytest.mark.parametrize(
    ("values", "marker_ids", "expected_message"),
    [
        ({}, [1, 2], "2 IDs and 1 poses"),
        ({"landmark_id_field": "ids"}, [1], "no field 'ids'; check landmark_id_field"),
        ({"landmark_id_field": "poses"}, [1], "not a string or an integer"),
        ({"landmark_pose_field": "header"}, [1], "no field 'x'; check landmark_pose_field"),
        ({"landmark_pose_field": "poses.position.x"}, [1], "check landmark_pose_field"),
    ],
)
def test_wrong_field_names_the_setting(values, marker_ids, expected_message):
    fields = {"marker_ids": marker_ids, "poses": [describe_pose()]}
    with pytest.raises(UnusableError, match=expected_message):
        convert_fields(fields, read_config("ros2_aruco") | values)


@pytest.mark.parametrize(
    "values",
    [
        {"landmark_type": "Tags"},
        {"landmark_pose_field": ""},
        {"landmark_frames": "{id}"},
        {"landmark_frames": "tag{id}_{id}"},
        {"landmark_axes": ["right", "up"]},
    ],
)
def test_invalid_setting_is_named(values):
    with pytest.raises(InputError, match=next(iter(values))):
        load_settings(values)


def test_coordinate_arrays_are_not_a_position():
    values = {"landmark_type": "custom_msgs/Wrapper", "landmark_pose_field": "poles"}
    with pytest.raises(UnusableError, match="must be numbers"):
        convert_fields({}, values | {"landmark_id_field": ""})
