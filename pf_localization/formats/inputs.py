"""The registry of input kinds, which the node subscribes to and `replay` reads from a bag."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

from pf_localization.errors import InputError
from pf_localization.formats import cloud_messages, messages
from pf_localization.formats.cloud_messages import POINT_CLOUD_TYPE, POINTS_TYPES
from pf_localization.formats.heading_messages import HEADING_TYPES, HeadingConverter
from pf_localization.formats.landmark_messages import LandmarkConverter, convert_reflectors
from pf_localization.formats.landmark_settings import TF_TYPES, LandmarkMessageSettings
from pf_localization.formats.map_points import is_point_cloud_file
from pf_localization.formats.messages import POSITION_TYPES
from pf_localization.formats.plugins import get_message_types, get_plugin_sensors
from pf_localization.formats.range_messages import RangeConverter, RangeMessageSettings
from pf_localization.models.detector import DetectorSettings
from pf_localization.models.landmarks.reflectors import ReflectorSettings
from pf_localization.models.records import Record
from pf_localization.settings import Settings, setting

Converter = Callable[[Any, int], list[Record]]
"""Converts a message and its receive time (ns) to records, or raises UnusableError."""


@dataclass(frozen=True)
class InputSettings:
    """Topics and files

    Each topic setting takes one topic name, a list of names, or `""` to disable the input.
    """

    odom_topic: tuple[str, ...] = setting(
        ("odom",), "Odometry. Fallback: the odom-to-base transform on TF."
    )
    imu_topic: tuple[str, ...] = setting(("imu",), "An IMU, for the yaw rate, roll and pitch.")
    scan_topic: tuple[str, ...] = setting(("scan",), "2D lidar scans.")
    points_topic: tuple[str, ...] = setting(
        ("points",), "Point clouds from 3D lidars or depth cameras."
    )
    map_topic: tuple[str, ...] = setting(("map",), "The occupancy grid map.")
    map_points_topic: tuple[str, ...] = setting(
        ("map_points",), "The 3D map, as a latched PointCloud2."
    )
    position_topic: tuple[str, ...] = setting(("position",), "Position fixes.")
    range_topic: tuple[str, ...] = setting(("range",), "Ranges to beacons, such as UWB anchors.")
    landmark_topic: tuple[str, ...] = setting(
        ("landmarks",), "Detections of landmarks, such as AprilTags, reflectors or poles."
    )
    reflector_topic: tuple[str, ...] = setting(
        ("scan",), "2D lidar scans that show reflectors. Read only with reflector_min_intensity."
    )
    fix_topic: tuple[str, ...] = setting(("fix",), "GNSS (GPS) fixes.")
    heading_topic: tuple[str, ...] = setting(
        ("heading",),
        "Absolute headings, from a dual GNSS antenna or a compass. Name an IMU's topic here too "
        "if its yaw is absolute.",
    )
    detection_topic: tuple[str, ...] = setting(
        ("detection",), "Detections from stationary detectors."
    )
    initialpose_topic: tuple[str, ...] = setting(
        ("initialpose",), "Initial poses, which reinitialize the filter."
    )
    tf_topic: tuple[str, ...] = setting(("/tf",), "Dynamic transforms.")
    tf_static_topic: tuple[str, ...] = setting(("/tf_static",), "Static transforms.")
    position_type: str = setting(
        POSITION_TYPES[0],
        "Message type of the position topics: PoseWithCovarianceStamped, PoseStamped or "
        "PointStamped. `replay` reads it from the bag.",
    )
    heading_type: str = setting(
        HEADING_TYPES[0],
        "Message type of the heading topics: Imu or QuaternionStamped. `replay` reads it from the "
        "bag.",
    )
    points_type: str = setting(
        POINT_CLOUD_TYPE,
        "Message type of the points topics: PointCloud2, or Livox's "
        "livox_ros_driver2/msg/CustomMsg. `replay` reads it from the bag.",
    )
    position_sensor_frame: str = setting(
        "", "TF frame whose position the fixes measure. Empty: the base frame."
    )
    beacons_file: str = setting("", "YAML file with the beacons' positions.")
    landmarks_file: str = setting("", "YAML file with the landmarks' positions.")
    map_file: str = setting(
        "",
        "A map_server YAML file to load instead of map_topic, or a PCD or PLY file instead of "
        "map_points_topic.",
    )
    sensor_plugins: tuple[str, ...] = setting(
        (),
        "Custom sensors as NAME=MODULE:CLASS, in addition to those that installed packages "
        "register. It cannot change while the node runs.",
    )

    def __post_init__(self) -> None:
        if self.position_message_type not in POSITION_TYPES:
            choices = ", ".join(POSITION_TYPES)
            raise InputError(f"position_type must be one of {choices}, got {self.position_type!r}")
        if self.heading_message_type not in HEADING_TYPES:
            choices = ", ".join(HEADING_TYPES)
            raise InputError(f"heading_type must be one of {choices}, got {self.heading_type!r}")

        if self.points_message_type not in POINTS_TYPES:
            choices = ", ".join(POINTS_TYPES)
            raise InputError(f"points_type must be one of {choices}, got {self.points_type!r}")

    @property
    def map_file_kind(self) -> str:
        """The input kind that `map_file` replaces, or "" without a file."""
        return self.map_file and ("map_points" if is_point_cloud_file(self.map_file) else "map")

    @property
    def points_message_type(self) -> str:
        """The fully qualified name of `points_type`."""
        *packages, name = self.points_type.split("/")
        default_package = "sensor_msgs" if name == "PointCloud2" else "livox_ros_driver2"
        return f"{packages[0] if packages else default_package}/msg/{name}"

    @property
    def heading_message_type(self) -> str:
        """The fully qualified name of `heading_type`."""
        name = self.heading_type.rpartition("/")[2]
        return f"{'sensor_msgs' if name == 'Imu' else 'geometry_msgs'}/msg/{name}"

    @property
    def position_message_type(self) -> str:
        """The fully qualified name of `position_type`."""
        return "geometry_msgs/msg/" + self.position_type.rpartition("/")[2]


class Input(NamedTuple):
    """One input topic, configured by the setting `<kind>_topic`.

    With `is_raw`, `convert` takes the CDR payload instead of a deserialized message, and may also
    raise MalformedPayloadError.
    """

    kind: str
    topic: str
    message_type: str
    convert: Converter
    is_raw: bool

    @property
    def label(self) -> str:
        """The `topic` of its records, by which they are counted and monitored."""
        return _get_label(self.kind, self.topic, self.message_type)


class InputKind(NamedTuple):
    """A registry entry. `message_types` lists the supported types, the configured type first.

    `create_converter` takes the input's `label`, the name configured in `<kind>_topic` and the
    message type.
    """

    message_types: tuple[str, ...]
    create_converter: Callable[[str, str, str], Converter]
    is_raw: bool = True

    def create_input(self, kind: str, topic: str, configured_topic: str, type_name: str) -> Input:
        label = _get_label(kind, topic, type_name)
        convert = self.create_converter(label, configured_topic, type_name)
        return Input(kind, topic, type_name, convert, self.is_raw)


def get_input_kinds(settings: Settings) -> dict[str, InputKind]:
    """Return the input kinds by name. Each has a setting `<kind>_topic`."""
    input_settings, range_settings = settings.of(InputSettings), settings.of(RangeMessageSettings)
    landmark_settings = settings.of(LandmarkMessageSettings)

    def create_kind(
        types: tuple[str, ...], convert: Callable[..., list[Record]], **options: object
    ) -> InputKind:
        return InputKind(types, lambda topic, *_: partial(convert, topic, **options))

    return {
        "odom": create_kind(("nav_msgs/msg/Odometry",), messages.convert_odometry),
        "imu": create_kind(("sensor_msgs/msg/Imu",), messages.convert_imu),
        "tf": create_kind(TF_TYPES, messages.convert_transforms, static=False),
        "tf_static": create_kind(TF_TYPES, messages.convert_transforms, static=True),
        "map": create_kind(("nav_msgs/msg/OccupancyGrid",), messages.convert_occupancy_map),
        "map_points": create_kind((POINT_CLOUD_TYPE,), cloud_messages.convert_point_cloud_map),
        "initialpose": create_kind(POSITION_TYPES[:1], messages.convert_initial_pose),
        "scan": create_kind(("sensor_msgs/msg/LaserScan",), messages.convert_scan),
        "points": InputKind(
            (input_settings.points_message_type, *POINTS_TYPES), _create_points_converter
        ),
        "fix": create_kind(("sensor_msgs/msg/NavSatFix",), messages.convert_gnss_fix),
        "position": InputKind(
            (input_settings.position_message_type, *POSITION_TYPES),
            partial(_create_position_converter, input_settings),
        ),
        "heading": InputKind(
            (input_settings.heading_message_type, *HEADING_TYPES),
            lambda topic, _, type_name: HeadingConverter(topic, type_name),
        ),
        "range": InputKind(
            (range_settings.message_type,),
            partial(_create_range_converter, settings),
            range_settings.has_standard_fields,
        ),
        "landmark": InputKind(
            landmark_settings.message_types,
            lambda topic, *_: LandmarkConverter(landmark_settings, topic),
            LandmarkConverter.takes_payloads(landmark_settings),
        ),
        "reflector": create_kind(
            ("sensor_msgs/msg/LaserScan",),
            convert_reflectors,
            settings=settings.of(ReflectorSettings),
        ),
        "detection": InputKind(
            ("geometry_msgs/msg/PoseArray",), partial(_create_detection_converter, settings)
        ),
    } | {
        sensor.__name__: create_kind(
            get_message_types(sensor, settings), sensor.convert_message
        )._replace(is_raw=False)
        for sensor in get_plugin_sensors(settings)
    }


def get_topics(settings: Settings, kind: str) -> tuple[str, ...]:
    """Return the topic names configured for the input `kind`."""
    topics = cast(tuple[str, ...], settings.values[f"{kind}_topic"])
    if kind == "reflector" and not settings.of(ReflectorSettings).reflector_min_intensity:
        return ()
    is_on_tf = kind == "landmark" and settings.of(LandmarkMessageSettings).landmark_frames
    if is_on_tf and topics == InputSettings.landmark_topic:
        return get_topics(settings, "tf")
    return topics


def get_inputs(settings: Settings) -> list[Input]:
    """Return one Input per configured topic. Those that `map_file` replaces are omitted."""
    return [
        kind.create_input(name, topic, topic, kind.message_types[0])
        for name, kind in get_input_kinds(settings).items()
        if name != settings.of(InputSettings).map_file_kind
        for topic in dict.fromkeys(get_topics(settings, name))
    ]


def _get_label(kind: str, topic: str, message_type: str) -> str:
    """Distinguish landmarks from the scans or transforms on the same `topic`."""
    if kind == "reflector":
        return f"{topic} (reflectors)"
    return f"{topic} (tags)" if kind == "landmark" and message_type in TF_TYPES else topic


def _create_points_converter(topic: str, _configured_topic: str, type_name: str) -> Converter:
    if type_name == POINT_CLOUD_TYPE:
        return partial(cloud_messages.convert_point_cloud, topic)
    return partial(cloud_messages.convert_livox_cloud, topic)


def _create_position_converter(
    settings: InputSettings, topic: str, _configured_topic: str, type_name: str
) -> Converter:
    frame = settings.position_sensor_frame.lstrip("/")
    return partial(messages.convert_position, topic, message_type=type_name, sensor_frame=frame)


def _create_range_converter(
    settings: Settings, topic: str, configured_topic: str, _type_name: str
) -> Converter:
    range_settings, topics = settings.of(RangeMessageSettings), get_topics(settings, "range")
    beacons = range_settings.range_beacons
    if beacons and len(topics) > 1:
        if len(beacons) != len(topics):
            raise InputError(
                f"range_beacons has {len(beacons)} names and range_topic {len(topics)}; "
                "set one beacon for each topic"
            )
        beacons = (beacons[topics.index(configured_topic)],)
    return RangeConverter(range_settings, topic, beacons)


def _create_detection_converter(
    settings: Settings, topic: str, configured_topic: str, _type_name: str
) -> Converter:
    coordinates = settings.of(DetectorSettings).detector_places
    topics = get_topics(settings, "detection")
    if coordinates and len(coordinates) != 2 * len(topics):
        raise InputError(
            f"detector_places has {len(coordinates)} numbers and detection_topic "
            f"{len(topics)} names; give x and y for each topic"
        )
    frame = str(settings.values["global_frame_id"]).lstrip("/")
    position = coordinates[2 * topics.index(configured_topic) :][:2]
    return partial(messages.convert_detection, topic, origin=position, frame=frame)
