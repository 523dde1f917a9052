"""Convert sensor_msgs/PointCloud2 and Livox's CustomMsg, with the contract of `messages.py`.

A record's arrays are strided views of the payload. The points are copied only if the rows are
padded, or x, y and z are not evenly spaced floats of one type in the native byte order.
"""

import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import UnusableError
from pf_localization.formats.cdr_deserialization import ArrayField, Fields, StampedFields
from pf_localization.formats.map_points import CHUNK_POINT_COUNT, build_point_cloud_map
from pf_localization.formats.point_times import MAX_SWEEP_DURATION_S, infer_time_conversion
from pf_localization.models.records import (
    MAX_CLOUD_POINTS,
    MAX_MAP_POINTS,
    SECOND,
    PointCloud,
    Record,
)

POINT_CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
LIVOX_TYPES = tuple(
    f"{package}/msg/CustomMsg"
    for package in ("livox_ros_driver2", "livox_ros_driver", "livox_interfaces")
)
POINTS_TYPES = POINT_CLOUD_TYPE, *LIVOX_TYPES

_TIME_FIELD_NAMES = "t", "time", "timestamp", "time_stamp", "offset_time", "time_offset"
_TYPE_CODES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"), 1))
_MAX_FIELD_COUNT = 1000
_LENGTH, _BYTE, _BYTES = Fields("I", 4), Fields("B", 1), ArrayField("u1")
_DIMENSIONS = StampedFields("III", 4)  # height, width and the number of fields
_FIELD = Fields("IB7x", 4)  # offset and datatype, without count
_STEPS = Fields("III", 4)  # point_step, row_step and the size of data
_LIVOX_HEADER = StampedFields("Q8xI", 8)  # timebase and the length of points
_LIVOX_POINT_SIZE, _LIVOX_POINT_STEP = 19, 20  # CDR pads each point but the last


class _Cloud(NamedTuple):
    stamp: int
    frame: str
    points: NDArray[np.floating]
    times: NDArray[Any] | None


def convert_point_cloud(topic: str, payload: bytes, _receive_time_ns: int) -> list[Record]:
    """Convert a sensor_msgs/PointCloud2 from a lidar or a depth camera."""
    stamp, frame, points, times = _read_cloud(payload, MAX_CLOUD_POINTS)
    if times is not None and (conversion := infer_time_conversion(stamp, points, times)):
        return [PointCloud(stamp, topic, frame, points, times, *conversion)]
    return [PointCloud(stamp, topic, frame, points)]


def convert_point_cloud_map(topic: str, payload: bytes, _receive_time_ns: int) -> list[Record]:
    """Convert a sensor_msgs/PointCloud2 to a map, which keeps no reference to `payload`."""
    _, frame, points, _ = _read_cloud(payload, MAX_MAP_POINTS)
    starts = range(0, len(points), CHUNK_POINT_COUNT)
    cloud_map = build_point_cloud_map(
        (points[start : start + CHUNK_POINT_COUNT] for start in starts), len(points)
    )
    cloud_map.frame, cloud_map.topic = frame, topic
    return [cloud_map]


def convert_livox_cloud(topic: str, payload: bytes, _receive_time_ns: int) -> list[Record]:
    """Convert one of LIVOX_TYPES. Each point starts with `offset_time` (ns), x, y and z."""
    stamp, frame, _, (timebase, count), offset = _LIVOX_HEADER.read_values(payload)
    _check_point_count(count, MAX_CLOUD_POINTS)
    if not count:
        return [PointCloud(stamp, topic, frame, np.empty((0, 3), np.float32))]
    data = _BYTES.read_values(payload, offset, (count - 1) * _LIVOX_POINT_STEP + _LIVOX_POINT_SIZE)
    order = "<" if payload[1] else ">"
    times: NDArray[Any] = np.ndarray(count, order + "u4", data, 0, (_LIVOX_POINT_STEP,))
    points: NDArray[Any] = np.ndarray((count, 3), order + "f4", data, 4, (_LIVOX_POINT_STEP, 4))
    points = points.astype(np.float32, copy=False)
    if infer_time_conversion(0, points, times) != (1e-9, 0.0):
        return [PointCloud(stamp, topic, frame, points)]
    offset_s = (timebase - stamp) / SECOND
    is_same_clock = abs(offset_s) <= MAX_SWEEP_DURATION_S
    return [PointCloud(stamp, topic, frame, points, times, 1e-9, offset_s * is_same_clock)]


def convert_livox_ros1_to_cdr(payload: bytes) -> bytes:
    """Align a ROS 1 CustomMsg as CDR in one array copy; a generic converter loops over points."""
    (length,) = struct.unpack_from("<I", payload, 12)  # of frame_id, after seq and stamp
    start = 16 + length
    header = payload[4:12] + struct.pack("<I", length + 1) + payload[16:start] + b"\0"
    (count,) = struct.unpack_from("<I", payload, start + 16)
    points = np.frombuffer(payload, np.uint8, offset=start + 20).reshape(count, _LIVOX_POINT_SIZE)
    padded = np.pad(points, ((0, 0), (0, _LIVOX_POINT_STEP - _LIVOX_POINT_SIZE)))
    parts = b"\0\1\0\0", header, bytes(-len(header) % 8), payload[start : start + 20]
    return b"".join((*parts, padded.tobytes()))


def _read_cloud(payload: bytes, max_point_count: int) -> _Cloud:
    stamp, frame, _, (height, width, field_count), offset = _DIMENSIONS.read_values(payload)
    fields, offset = _read_fields(payload, offset, field_count)
    (is_big_endian,), offset = _BYTE.read_values(payload, offset)
    (point_step, row_step, size), offset = _STEPS.read_values(payload, offset)
    data = _BYTES.read_values(payload, offset, size)
    _check_point_count(width * height, max_point_count)
    if not (width * height or size):
        return _Cloud(stamp, frame, np.empty((0, 3), np.float32), None)
    if height == 1 and size == width * point_step:
        row_step = size  # Filters that remove points often leave it stale, and one row needs none.
    if row_step < width * point_step:
        raise _build_layout_error(
            f"row_step {row_step} is less than width {width} x point_step {point_step}"
        )
    if size != height * row_step or not width:
        raise _build_layout_error(
            f"data has {size} bytes, but width is {width}, height {height}, point_step "
            f"{point_step} and row_step {row_step}"
        )

    def view_field(name: str) -> NDArray[Any]:
        """Return the field's values, (height, width)."""
        if name not in fields:
            names = ", ".join(map(repr, list(fields)[:10])) or "none"
            raise _build_layout_error(f"it has no field {name!r}; its fields are {names}")
        start, datatype = fields[name]
        if datatype not in _TYPE_CODES:
            raise _build_layout_error(f"field {name!r} has datatype {datatype}, not a number")
        data_type = np.dtype("<>"[bool(is_big_endian)] + _TYPE_CODES[datatype])
        if (end := start + data_type.itemsize) > point_step:
            raise _build_layout_error(
                f"field {name!r} ends at byte {end}, beyond point_step {point_step}"
            )
        return np.ndarray((height, width), data_type, data, start, (row_step, point_step))

    x, y, z = columns = [view_field(name) for name in "xyz"]
    starts = [fields[name][0] for name in "xyz"]
    if len(set(starts)) < 3:
        raise _build_layout_error(f"x, y and z overlap, at the offsets {starts}")
    spacing = starts[1] - starts[0]
    is_float = x.dtype.kind == "f" and x.dtype.isnative
    points: NDArray[Any]
    if is_float and x.dtype == y.dtype == z.dtype and starts[2] - starts[1] == spacing:
        points = np.ndarray((*x.shape, 3), x.dtype, data, starts[0], (*x.strides, spacing))
    else:
        points = np.stack(columns, axis=-1).astype(np.result_type(np.float32, x, y, z), copy=False)
    time_name = next((name for name in _TIME_FIELD_NAMES if name in fields), None)
    times = view_field(time_name).reshape(-1) if time_name else None
    return _Cloud(stamp, frame, points.reshape(-1, 3), times)


def _read_fields(payload: bytes, offset: int, count: int) -> tuple[dict[str, Any], int]:
    """Return the offset and datatype of `count` PointFields by name, and the offset after them."""
    if count > _MAX_FIELD_COUNT:
        raise _build_layout_error(f"it has {count:,} fields, above the limit {_MAX_FIELD_COUNT:,}")
    fields = {}
    for _ in range(count):
        (length,), offset = _LENGTH.read_values(payload, offset)
        name = payload[offset : offset + min(length, 64)].rstrip(b"\0").decode(errors="replace")
        fields[name], offset = _FIELD.read_values(payload, offset + length)
    return fields, offset


def _check_point_count(count: int, max_count: int) -> None:
    if count > max_count:
        detail = f"{count:,} points exceed {max_count:,}; downsample it"
        raise UnusableError("cloud too large", detail)


def _build_layout_error(cause: str) -> UnusableError:
    return UnusableError("malformed cloud", f"{cause}; check the publisher")
