"""Serialize estimates directly to little-endian CDR, which rclpy publishes unchanged.

Building message objects would cost more than the filter update: 10 ms for 2,000 particles.
Every `stamp` is in nanoseconds. Every `poses` is (3, n): x and y in metres, yaw in radians.
"""

import struct
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.geometry import Covariance, Elevation, Pose, Transform3D
from pf_localization.models.records import SECOND

_ENCAPSULATION_HEADER = b"\x00\x01\x00\x00"  # Alignment is relative to the end of this header.
_UINT32, _STAMP = struct.Struct("<I"), struct.Struct("<iI")
_POSE = struct.Struct("<7d")  # x, y, z and a quaternion: a Pose or a Transform
_COVARIANCE = struct.Struct("<2d24x3d24xd16xd48xd48xd8x2d24xd")  # 6 x 6: planar, and the diagonal
_TWIST = struct.Struct("<2d24xd288x")  # x, y and yaw, with a zero covariance
_FLOAT32_DATATYPE = 7  # of sensor_msgs/PointField


class DiagnosticStatus(NamedTuple):
    """As diagnostic_msgs/DiagnosticStatus. `values` holds (key, value) pairs."""

    level: int
    name: str
    message: str
    hardware_id: str
    values: list[tuple[str, str]]


def serialize_pose_with_covariance(
    stamp: int, frame: str, pose: Pose, covariance: Covariance, elevation: Elevation | None = None
) -> bytes:
    """Serialize a geometry_msgs/PoseWithCovarianceStamped."""
    estimate = _pack_estimate(pose, covariance, elevation)
    return _encapsulate_message(_pack_header(stamp, frame), estimate)


def serialize_odometry(
    stamp: int,
    frame: str,
    child_frame: str,
    pose: Pose,
    covariance: Covariance,
    twist: Pose,
    elevation: Elevation | None = None,
) -> bytes:
    """Serialize a nav_msgs/Odometry. `twist` is in m/s and rad/s, and its covariance is zero."""
    prefix = _pack_header(stamp, frame) + _pack_string(child_frame)
    estimate = _pack_estimate(pose, covariance, elevation)
    return _encapsulate_message(prefix, estimate + _TWIST.pack(*twist))


def serialize_transform(
    stamp: int, frame: str, child_frame: str, pose: Pose | Transform3D
) -> bytes:
    """Serialize a tf2_msgs/TFMessage with one transform: the `pose` of `child_frame` in `frame`."""
    prefix = _UINT32.pack(1) + _pack_header(stamp, frame) + _pack_string(child_frame)
    return _encapsulate_message(prefix, _pack_pose(pose))


def serialize_pose_array(stamp: int, frame: str, poses: NDArray[np.float64]) -> bytes:
    """Serialize a geometry_msgs/PoseArray."""
    return _serialize_rows(stamp, frame, _build_pose_rows(poses, column_count=7))


def serialize_particle_cloud(stamp: int, frame: str, poses: NDArray[np.float64]) -> bytes:
    """Serialize a nav2_msgs/ParticleCloud in which each particle has weight 1 / n."""
    rows = _build_pose_rows(poses, column_count=8)
    rows[:, 7] = 1 / max(len(rows), 1)
    return _serialize_rows(stamp, frame, rows)


def serialize_point_cloud(stamp: int, frame: str, points: NDArray[np.floating]) -> bytes:
    """Serialize a sensor_msgs/PointCloud2 with finite `points` (n, 3) as float32 x, y and z."""
    data = points.astype("<f4").tobytes()
    parts = [struct.pack("<3I", 1, len(points), 3)]  # height, width and the number of fields
    for index, name in enumerate("xyz"):
        parts += _pack_string(name), struct.pack("<IB3xI", 4 * index, _FLOAT32_DATATYPE, 1)
    parts += struct.pack("<?3x3I", False, 12, len(data), len(data)), data, struct.pack("<?3x", True)
    return b"".join((_ENCAPSULATION_HEADER, _pack_header(stamp, frame), *parts))


def serialize_bool(value: bool) -> bytes:
    """Serialize a std_msgs/Bool."""
    return _ENCAPSULATION_HEADER + struct.pack("<?3x", value)


def serialize_float32(value: float) -> bytes:
    """Serialize a std_msgs/Float32."""
    return _ENCAPSULATION_HEADER + struct.pack("<f", value)


def pack_bond_status(
    name: str, instance_id: str, is_active: bool, timeout_s: float, period_s: float
) -> bytes:
    """Pack the fields of a bond/Status for `prepend_header`."""
    strings = _pack_string(name) + _pack_string(instance_id, suffix=bytes([is_active]))
    return strings + struct.pack("<2f", timeout_s, period_s)


def prepend_header(stamp: int, fields: bytes) -> bytes:
    """Serialize a message from its packed `fields` of up to 4 bytes each, with no frame ID."""
    return _ENCAPSULATION_HEADER + _pack_header(stamp, "") + fields


def serialize_diagnostics(stamp: int, status: DiagnosticStatus) -> bytes:
    """Serialize a diagnostic_msgs/DiagnosticArray with one status."""
    parts = [struct.pack("<IB3x", 1, status.level)]
    parts += map(_pack_string, (status.name, status.message, status.hardware_id))
    parts.append(_UINT32.pack(len(status.values)))
    parts += [_pack_string(string) for pair in status.values for string in pair]
    return prepend_header(stamp, b"".join(parts))


def _build_pose_rows(poses: NDArray[np.float64], column_count: int) -> NDArray[np.float64]:
    """Return (n, column_count) rows that start with x, y, z, qx, qy, qz, qw."""
    x, y, yaw = poses
    rows = np.zeros((len(x), column_count), "<f8")
    rows[:, 0], rows[:, 1], rows[:, 5], rows[:, 6] = x, y, np.sin(yaw / 2), np.cos(yaw / 2)
    return rows


def _serialize_rows(stamp: int, frame: str, rows: NDArray[np.float64]) -> bytes:
    prefix = _pack_header(stamp, frame) + _UINT32.pack(len(rows))
    return _encapsulate_message(prefix, rows.tobytes())


def _pack_estimate(pose: Pose, covariance: Covariance, elevation: Elevation | None) -> bytes:
    xx, xy, xa, yy, ya, aa = covariance
    zz, rr, pp = elevation.variances if elevation else (0.0, 0.0, 0.0)
    packed_pose = _pack_pose(elevation.lift_pose(pose) if elevation else pose)
    return packed_pose + _COVARIANCE.pack(xx, xy, xa, xy, yy, ya, zz, rr, pp, xa, ya, aa)


def _pack_pose(pose: Pose | Transform3D) -> bytes:
    if isinstance(pose, Transform3D):
        return _POSE.pack(*pose.translation, *pose.rotation)
    return _POSE.pack(pose.x, pose.y, 0.0, *pose.quaternion)


def _encapsulate_message(prefix: bytes, doubles: bytes) -> bytes:
    """Join the encapsulation header, `prefix` and `doubles`, which are aligned to 8 bytes."""
    padding = bytes(-len(prefix) % 8 if doubles else 0)
    return b"".join((_ENCAPSULATION_HEADER, prefix, padding, doubles))


def _pack_header(stamp: int, frame: str) -> bytes:
    seconds, nanoseconds = divmod(stamp, SECOND)
    return _STAMP.pack(min(seconds, 2**31 - 1), nanoseconds) + _pack_string(frame)


@lru_cache(256)
def _pack_string(string: str, suffix: bytes = b"") -> bytes:
    """Pack a null-terminated string and the unaligned `suffix`, padded to a multiple of 4 bytes."""
    data = string.encode() + b"\0"
    return _UINT32.pack(len(data)) + data + suffix + bytes(-len(data + suffix) % 4)
