"""Landmark files: the beacon file's format under the key `landmarks:`, with tags' orientations."""

import math
from pathlib import Path

from pf_localization.formats.beacon_file import parse_position, read_named_entries
from pf_localization.formats.yaml_file import parse_finite_number
from pf_localization.models.geometry import Pose, Quaternion, Transform3D
from pf_localization.models.maps.map_set import Landmark

_ENTRY_FORMS = (
    "[x, y, z] in metres, {position: [x, y, z], yaw: RADIANS} or "
    "{position: [x, y, z], orientation: [x, y, z, w]} with a unit quaternion"
)
_NORM_TOLERANCE = 0.02  # of a quaternion that is rounded to two decimals
_MAX_YAW = 6.3  # 2π, rounded up: a larger value is in degrees
_UPRIGHT_TAG = Transform3D(rotation=(0.5, 0.5, 0.5, 0.5))  # Its z axis is +x, and its y axis +z.


def read_landmarks(path: str | Path) -> dict[str, Landmark]:
    """Return the landmarks by normalized name. z defaults to 0."""
    return read_named_entries(path, "landmark", _parse_landmark, _ENTRY_FORMS)


def build_landmark_entry(landmark: Landmark) -> object:
    """Return the YAML value that `read_landmarks` reads as `landmark`."""
    position = [round(float(value), 6) for value in landmark.position]
    if landmark.orientation is None:
        return position
    orientation = [round(float(value), 6) for value in landmark.orientation]
    return {"position": position, "orientation": orientation}


def _parse_landmark(value: object) -> Landmark:
    if not isinstance(value, dict):
        return Landmark(parse_position(value))
    fields = dict(value)
    orientation = None
    if "yaw" in fields:
        if abs(yaw := parse_finite_number(fields.pop("yaw"))) > _MAX_YAW:
            raise ValueError
        orientation = Transform3D.from_pose(Pose(yaw=yaw)).compose(_UPRIGHT_TAG).rotation
    elif "orientation" in fields:
        orientation = _parse_quaternion(fields.pop("orientation"))
    position = fields["position"] if set(fields) == {"position"} else fields
    return Landmark(parse_position(position), orientation)


def _parse_quaternion(value: object) -> Quaternion:
    if isinstance(value, dict) and set(value) == set("xyzw"):
        value = [value[axis] for axis in "xyzw"]
    if not isinstance(value, list):
        raise ValueError
    x, y, z, w = map(parse_finite_number, value)
    if abs((norm := math.hypot(x, y, z, w)) - 1) > _NORM_TOLERANCE:
        raise ValueError
    return x / norm, y / norm, z / norm, w / norm
