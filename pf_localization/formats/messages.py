"""Convert the CDR payloads of standard ROS messages to records, reading only the used fields.

Each converter takes the topic, the payload and its receive time (ns). The localizer validates the
values; a converter raises UnusableError only for a message that no record can represent, and
MalformedPayloadError for a payload that is not a message of its type.
"""

import math
from collections.abc import Callable
from typing import Any

from pf_localization.errors import UnusableError
from pf_localization.formats.cdr_deserialization import (
    FIRST_FIELD_OFFSET,
    ArrayField,
    Fields,
    StampedFields,
)
from pf_localization.models.geometry import Covariance, Pose, Transform3D, make_tuple, yaw_of
from pf_localization.models.records import (
    MAX_CELLS,
    SECOND,
    Detection,
    GnssFix,
    Imu,
    InitialPose,
    OccupancyMap,
    Odometry,
    PositionFix,
    Record,
    Scan,
    Transform,
)

Message = Any
"""A deserialized message. Those of rclpy and rosbags have the same attributes."""

_LENGTH = Fields("I", 4)  # of a sequence
_POSE = Fields("7d", 8)  # x, y, z and a quaternion
_TRANSFORM = StampedFields("7d", 8, has_child_frame=True)
_POSE_WITH_COVARIANCE = StampedFields("7d 2d24xd8xd24xd184xd", 8)  # of 6 x 6: x, y and yaw
_POSE_ARRAY = StampedFields("I", 4)
_ODOMETRY = StampedFields("7d288x 6d288x", 8, has_child_frame=True)  # without the covariances
_IMU = StampedFields("4dd64x 3dd64x 3dd64x", 8)  # each field with its covariance's first entry
_SCAN, _RANGES = StampedFields("f4xff4xff I", 4), ArrayField("f4")  # no angle_max or scan_time
_GNSS_STATUS, _GNSS_SERVICE = StampedFields("b", 1), Fields("2x", 2)
_GNSS_FIX = Fields("3d 2d16xd32x B", 8)  # coordinates, east and north covariance, and its type
_MAP_SIZE, _CELLS = StampedFields("8xfII", 4), ArrayField("i1")  # without map_load_time
_POSITION_FIELDS = {
    "geometry_msgs/msg/PoseWithCovarianceStamped": _POSE_WITH_COVARIANCE,
    "geometry_msgs/msg/PoseStamped": StampedFields("7d", 8),
    "geometry_msgs/msg/PointStamped": StampedFields("3d", 8),
}
POSITION_TYPES = tuple(_POSITION_FIELDS)


def stamp_of(header: Message) -> int:
    """Return the stamp of a deserialized `header` in nanoseconds."""
    stamp = header.stamp
    nanoseconds: int = stamp.sec * SECOND + stamp.nanosec
    return nanoseconds


def convert_odometry(topic: str, payload: bytes, _receive_time_ns: int) -> list[Record]:
    """Convert a nav_msgs/Odometry."""
    stamp, frame, child_frame, values, _ = _ODOMETRY.read_values(payload)
    x, y, z, qx, qy, qz, qw, vx, vy, vz, wx, wy, wz = values
    rotation = qx, qy, qz, qw
    is_planar = not (z or qx or qy) and abs(qz * qz + qw * qw - 1) < 1e-6
    is_unset = not (is_planar or x or y or z or any(rotation))  # by a driver with only a twist
    transform = None if is_planar or is_unset else Transform3D((x, y, z), rotation)
    pose = make_tuple(Pose, (x, y, yaw_of(rotation)))
    return [Odometry(stamp, pose, frame, child_frame, topic, transform, (vx, vy, wz), (vz, wx, wy))]


def convert_transforms(
    topic: str,
    payload: bytes,
    _receive_time_ns: int,
    *,
    static: bool,
    accept_edge: Callable[[str, str], bool] | None = None,
) -> list[Record]:
    """Convert a tf2_msgs/TFMessage to one record per transform.

    With `accept_edge`, only the transforms for whose parent and child frame it returns True.
    """
    records: list[Any] = []
    (count,), offset = _LENGTH.read_values(payload, FIRST_FIELD_OFFSET)
    for _ in range(count):
        stamp, frame, child_frame, values, offset = _TRANSFORM.read_values(payload, offset)
        if accept_edge is None or accept_edge(frame, child_frame):
            if records and records[-1].stamp == stamp:
                records[-1].is_message_incomplete = True
            transform = make_tuple(Transform3D, (values[:3], values[3:]))
            records.append(Transform(stamp, transform, frame, child_frame, static, topic))
    return records


def convert_imu(topic: str, payload: bytes, _receive_time_ns: int) -> list[Record]:
    """Convert a sensor_msgs/Imu. A covariance that starts with -1 marks its field as absent."""
    stamp, frame, _, values, _ = _IMU.read_values(payload)
    orientation = None if values[4] < 0 else values[:4]
    angular_velocity = None if values[8] < 0 else values[5:8]
    linear_acceleration = None if values[12] < 0 else values[9:12]
    return [Imu(stamp, topic, frame, angular_velocity, linear_acceleration, orientation)]


def convert_initial_pose(topic: str, payload: bytes, _receive_time_ns: int) -> list[Record]:
    """Convert a geometry_msgs/PoseWithCovarianceStamped to an initial pose."""
    stamp, frame, _, values, _ = _POSE_WITH_COVARIANCE.read_values(payload)
    if not any(values[3:7]):
        raise UnusableError("no orientation", "the quaternion is all zeros; set w to 1 for yaw 0")
    pose, covariance = _convert_pose(values), Covariance(*values[7:])
    return [InitialPose(stamp, pose, covariance, frame, topic=topic, z=values[2])]


def convert_position(
    topic: str, payload: bytes, _receive_time_ns: int, *, message_type: str, sensor_frame: str
) -> list[Record]:
    """Convert a position of `sensor_frame`, whose `message_type` is one of POSITION_TYPES."""
    stamp, frame, _, values, _ = _POSITION_FIELDS[message_type].read_values(payload)
    x, y, rotation, covariance = values[0], values[1], values[3:7], Covariance(*values[7:])
    # A missing, zero or NaN quaternion means that there is no heading.
    yaw = yaw_of(rotation) if 0 < math.hypot(*rotation) < math.inf else None
    return [PositionFix(stamp, topic, sensor_frame, x, y, yaw, covariance, frame)]


def convert_gnss_fix(topic: str, payload: bytes, _receive_time_ns: int) -> list[Record]:
    """Convert a sensor_msgs/NavSatFix."""
    stamp, frame, _, (status,), offset = _GNSS_STATUS.read_values(payload)
    _, offset = _GNSS_SERVICE.read_values(payload, offset)
    values, _ = _GNSS_FIX.read_values(payload, offset)
    latitude, longitude, altitude, xx, xy, yy, covariance_type = values  # x is east, y is north.
    # 0 is COVARIANCE_TYPE_UNKNOWN.
    covariance = Covariance(xx=xx, xy=xy, yy=yy) if covariance_type else Covariance()
    return [GnssFix(stamp, topic, frame, latitude, longitude, altitude, status, covariance)]


def convert_scan(topic: str, payload: bytes, _receive_time_ns: int) -> list[Record]:
    """Convert a sensor_msgs/LaserScan, without its intensities."""
    return [read_scan(topic, payload)]


def read_scan(topic: str, payload: bytes, *, with_intensities: bool = False) -> Scan:
    """Read a sensor_msgs/LaserScan. Its arrays are not copied."""
    stamp, frame, _, values, offset = _SCAN.read_values(payload)
    angle_min, angle_step, time_step, low, high, beam_count = values
    ranges = _RANGES.read_values(payload, offset, beam_count)
    scan = Scan(stamp, topic, frame, ranges, angle_min, angle_step, low, high, time_step)
    if with_intensities:
        (count,), offset = _LENGTH.read_values(payload, offset + ranges.nbytes)
        scan.intensities = _RANGES.read_values(payload, offset, count)
    return scan


def convert_detection(
    topic: str, payload: bytes, _receive_time_ns: int, *, origin: tuple[float, ...], frame: str
) -> list[Record]:
    """Convert a geometry_msgs/PoseArray in the global `frame`, from a detector at `origin` (m)."""
    stamp, frame_id, _, (count,), offset = _POSE_ARRAY.read_values(payload)
    positions = []
    for _ in range(count):
        values, offset = _POSE.read_values(payload, offset)
        positions.append(values[:2])
    if not origin:
        raise UnusableError("unknown detector", f"set x and y for {topic!r} in detector_places")
    if positions and frame_id not in ("", frame):
        raise UnusableError("wrong frame", f"frame_id is {frame_id!r}; publish in {frame!r}")
    return [Detection(stamp, topic, "", (origin[0], origin[1]), tuple(positions))]


def convert_occupancy_map(topic: str, payload: bytes, _receive_time_ns: int) -> list[Record]:
    """Convert a nav_msgs/OccupancyGrid. The cells are not copied."""
    _, frame, _, (resolution, width, height), offset = _MAP_SIZE.read_values(payload)
    origin, offset = _POSE.read_values(payload, offset)
    (cell_count,), offset = _LENGTH.read_values(payload, offset)
    cells = _CELLS.read_values(payload, offset, cell_count)
    size = f"{width} x {height} cells"
    if width * height > MAX_CELLS:
        raise UnusableError("map too large", f"{size} exceeds {MAX_CELLS:,}; crop or downsample it")
    if width * height != len(cells):
        raise UnusableError("malformed map", f"info has {size}, but data has {len(cells)}")
    resolution = float(f"{resolution:.7g}")  # the map file's 0.05, not float32's 0.0500000007
    cells = cells.reshape(height, width)
    return [OccupancyMap(cells, resolution, _convert_pose(origin), frame, topic)]


def _convert_pose(values: tuple[Any, ...]) -> Pose:
    """Project the pose whose position and quaternion are the first seven `values`."""
    return Pose(values[0], values[1], yaw_of(values[3:7]))
