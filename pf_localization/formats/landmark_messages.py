"""Convert vision_msgs/Detection3DArray, tags on TF or any detector's message to landmarks."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from pf_localization.errors import UnusableError
from pf_localization.formats.beacon_file import normalize_beacon_name
from pf_localization.formats.cdr_deserialization import (
    Fields,
    MalformedPayloadError,
    StampedFields,
    read_string,
)
from pf_localization.formats.landmark_settings import ID_PLACEHOLDER, LandmarkMessageSettings
from pf_localization.formats.message_fields import get_field, is_array, split_field_path
from pf_localization.formats.messages import Message, convert_transforms, read_scan, stamp_of
from pf_localization.models.geometry import Quaternion, Transform3D
from pf_localization.models.landmarks.reflectors import ReflectorSettings, extract_reflectors
from pf_localization.models.records import MAX_DETECTIONS, LandmarkDetections, Record, Transform

_ARRAY_HEADER = StampedFields("I", 4)  # of the message, and of each detection with its results
_RESULT = Fields("8x 7d 288s", 8)  # without the score; the covariance stays in bytes
_BOX_CENTER = Fields("7d 24x", 8)
_UNKNOWN_COVARIANCE = bytes(288)
_MAX_PADDING_SIZE = 7  # bytes after the last field
_NO_ORIENTATION = (math.nan,) * 4
_normalize_id = lru_cache(maxsize=4096)(normalize_beacon_name)


class _Detection(NamedTuple):
    """`pose` is x, y, z and a quaternion in the detector's axes. `covariance` has 36 entries."""

    name: str
    pose: Sequence[float]
    covariance: Any = None


class LandmarkConverter:
    """Converter for `topic`. It takes CDR payloads if `takes_payloads(settings)`."""

    def __init__(self, settings: LandmarkMessageSettings, topic: str) -> None:
        self._settings, self._topic = settings, topic
        self._has_standard_fields = settings.has_standard_fields
        self._axes_rotation = settings.compute_axes_rotation()
        patterns = [
            "(.+)".join(map(re.escape, pattern.lstrip("/").split(ID_PLACEHOLDER)))
            for pattern in settings.landmark_frames
        ]
        self._frame_pattern = re.compile("|".join(patterns))

    @staticmethod
    def takes_payloads(settings: LandmarkMessageSettings) -> bool:
        return settings.has_standard_fields or bool(settings.landmark_frames)

    def __call__(self, message: Message, receive_time_ns: int) -> list[Record]:
        if self._settings.landmark_frames:
            return self._convert_transforms(message)
        if self._has_standard_fields:
            return [self._create_record(*_read_detection_array(message))]
        header = get_field(message, "header", "landmark_type")
        detections = _read_configured_fields(message, self._settings)
        return [self._create_record(stamp_of(header), header.frame_id.lstrip("/"), detections)]

    def _convert_transforms(self, payload: bytes) -> list[Record]:
        """Return one record per image: the tags with one stamp and one parent frame."""
        match_frame = self._frame_pattern.fullmatch
        images: dict[tuple[int, str], list[_Detection]] = {}
        for edge in convert_transforms(
            self._topic,
            payload,
            0,
            static=False,
            accept_edge=lambda _, child: match_frame(child) is not None,
        ):
            if isinstance(edge, Transform) and (match := match_frame(edge.child_frame)):
                name = _normalize_id(match[match.lastindex or 0])
                detection = _Detection(name, edge.transform.translation + edge.transform.rotation)
                images.setdefault((edge.stamp, edge.frame), []).append(detection)
        return [self._create_record(*key, detections) for key, detections in images.items()]

    def _create_record(self, stamp: int, frame: str, detections: list[_Detection]) -> Record:
        _check_count(len(detections))
        ids, poses, covariances = zip(*detections, strict=True) if detections else ((), (), ())
        record = LandmarkDetections(
            stamp,
            self._topic,
            frame,
            ids,
            np.array([pose[:3] for pose in poses], np.float64).reshape(-1, 3),
            is_bearing_only=self._settings.landmark_bearing_only,
        )
        if self._axes_rotation:
            orientations = [_convert_orientation(pose[3:], self._axes_rotation) for pose in poses]
            if any(orientations):
                record.orientations = np.array([row or _NO_ORIENTATION for row in orientations])
        if any(covariance is not None for covariance in covariances):
            rows = [np.zeros(36) if row is None else row for row in covariances]
            record.covariances = np.array(rows, np.float64).reshape(-1, 6, 6)
        return record


def convert_reflectors(
    topic: str, payload: bytes, _receive_time_ns: int, *, settings: ReflectorSettings
) -> list[Record]:
    """Convert a sensor_msgs/LaserScan to the reflectors that it shows."""
    return [extract_reflectors(read_scan(topic, payload, with_intensities=True), settings)]


def _check_count(count: int) -> None:
    if count > MAX_DETECTIONS:
        detail = f"{count:,} in one message exceed {MAX_DETECTIONS:,}; publish only the nearest"
        raise UnusableError("too many detections", detail)


def _convert_orientation(values: Sequence[float], axes_rotation: Quaternion) -> Quaternion | None:
    """Return the unit quaternion in the standard axes, or None for a message's default or NaN."""
    x, y, z, w = values
    if not (x or y or z) or not 0 < (norm := math.hypot(x, y, z, w)) < math.inf:
        return None
    detected = Transform3D(rotation=(x / norm, y / norm, z / norm, w / norm))
    return detected.compose(Transform3D(rotation=axes_rotation)).rotation


def _read_detection_array(payload: bytes) -> tuple[int, str, list[_Detection]]:
    """Return the stamp, frame and detections of a Detection3DArray, as defined since Humble."""
    stamp, frame, _, (count,), offset = _ARRAY_HEADER.read_values(payload)
    _check_count(count)
    detections = []
    for _ in range(count):
        header = _ARRAY_HEADER.read_values(payload, offset + -offset % 4)
        own_stamp, own_frame, _, (result_count,), offset = header
        stamp, frame = stamp or own_stamp, frame or own_frame
        name, pose, covariance = "", (0.0,) * 7, None
        for index in range(result_count):
            class_id, offset = read_string(payload, offset)
            values, offset = _RESULT.read_values(payload, offset)
            if index == 0:
                name, pose = _normalize_id(class_id), values[:7]
                if values[7] != _UNKNOWN_COVARIANCE:
                    covariance = np.frombuffer(values[7], "<f8" if payload[1] else ">f8")
        center, offset = _BOX_CENTER.read_values(payload, offset)
        _, offset = read_string(payload, offset)  # the ID of a track, not of a landmark
        detections.append(_Detection(name, pose if any(pose[:3]) else center, covariance))
    if len(payload) > offset + _MAX_PADDING_SIZE:  # Earlier definitions have further fields.
        raise MalformedPayloadError(payload, len(payload))
    return stamp, frame, detections


def _read_configured_fields(
    message: Message, settings: LandmarkMessageSettings
) -> list[_Detection]:
    poses = _read_per_detection(message, settings.landmark_pose_field, "landmark_pose_field")
    ids: list[Any] = [None] * len(poses)
    if settings.landmark_id_field:
        ids = _read_per_detection(message, settings.landmark_id_field, "landmark_id_field")
    if len(ids) != len(poses):
        raise UnusableError(
            "ids and poses do not pair up",
            f"{len(ids)} IDs and {len(poses)} poses; check landmark_id_field",
        )
    return [
        _Detection("" if name is None else _normalize_id(_check_id(name)), *_read_pose(pose))
        for name, pose in zip(ids, poses, strict=True)
        if pose is not None
    ]


def _check_id(value: object) -> object:
    if not isinstance(value, str | bytes | int | np.integer):
        detail = f"{type(value).__name__} is not a string or an integer; check landmark_id_field"
        raise UnusableError("no such field", detail)
    return value


def _read_per_detection(message: Message, path: str, setting_name: str) -> list[Any]:
    """Return the value at `path` for each element of the first array on it.

    A later array gives its first element, or None if it is empty.
    """
    values, is_expanded = [message], False
    for name in split_field_path(path):
        values = [None if item is None else get_field(item, name, setting_name) for item in values]
        if is_expanded:
            values = [next(iter(item), None) if is_array(item) else item for item in values]
        elif is_array(values[0]):
            _check_count(len(values[0]))
            values, is_expanded = list(values[0]), True
    return values


def _read_pose(value: Message) -> tuple[tuple[float, ...], Any]:
    """Return the seven pose values and any covariance of a geometry_msgs type."""
    covariance: Any = None
    while wrapper := next(
        (key for key in ("pose", "transform", "point") if hasattr(value, key)), ""
    ):
        covariance, value = getattr(value, "covariance", covariance), getattr(value, wrapper)
    position = getattr(value, "position", getattr(value, "translation", value))
    rotation = getattr(value, "orientation", getattr(value, "rotation", None))
    fields = [(position, axis) for axis in "xyz"] + [(rotation, axis) for axis in "xyzw"]
    pose = tuple(
        0.0 if field is None else get_field(field, axis, "landmark_pose_field")
        for field, axis in fields
    )
    if not all(isinstance(number, int | float) for number in pose):
        raise UnusableError(
            "no such field", "x, y and z must be numbers; check landmark_pose_field"
        )
    is_known = is_array(covariance) and len(covariance) == 36 and any(covariance)
    return pose, covariance if is_known else None
