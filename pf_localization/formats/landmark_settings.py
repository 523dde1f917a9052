"""The settings that describe a landmark detector's messages."""

import math
from dataclasses import dataclass

import numpy as np

from pf_localization.errors import InputError
from pf_localization.formats.message_fields import normalize_message_type
from pf_localization.models.geometry import Quaternion
from pf_localization.settings import setting

STANDARD_TYPE = "vision_msgs/msg/Detection3DArray"
TF_TYPES = "tf2_msgs/msg/TFMessage", "tf/msg/tfMessage"
ID_PLACEHOLDER = "{id}"
_STANDARD_FIELDS = "detections[].results[].hypothesis.class_id", "detections[].results[].pose"
_DIRECTIONS = {  # in the tag axes of `LandmarkDetections`
    "right": (1, 0, 0),
    "left": (-1, 0, 0),
    "up": (0, 1, 0),
    "down": (0, -1, 0),
    "out": (0, 0, 1),
    "in": (0, 0, -1),
}


@dataclass(frozen=True)
class LandmarkMessageSettings:
    """Landmark detectors

    Where a detector's messages have the landmarks' IDs and poses. `config/landmarks/` has examples.
    """

    landmark_type: str = setting(STANDARD_TYPE, "Message type of the landmark topics.")
    landmark_id_field: str = setting(
        _STANDARD_FIELDS[0],
        "Field path of the ID. The first array on a path lists the detections, and a later one "
        "gives its first element. Empty: the landmarks are anonymous.",
    )
    landmark_pose_field: str = setting(
        _STANDARD_FIELDS[1],
        "Field path of the Pose, Transform or Point, which may be stamped or have a covariance.",
    )
    landmark_frames: tuple[str, ...] = setting(
        (),
        "For tags on TF: their child frames, with `{id}` for the landmark's name, as in "
        "`tag36h11:{id}`. The landmark topics are then TF topics, by default tf_topic.",
    )
    landmark_axes: tuple[str, ...] = setting(
        ("right", "up", "out"),
        "Directions of the detector's x, y and z axes on a printed tag. Empty: ignore the "
        "detected orientations.",
        choices=_DIRECTIONS,
    )
    landmark_bearing_only: bool = setting(
        False, "Use only the direction to each landmark, as for tags of unknown size."
    )

    def __post_init__(self) -> None:
        normalize_message_type(self.landmark_type, "landmark_type")
        if not self.landmark_pose_field:
            raise InputError("landmark_pose_field is empty; set it to the poses' field path")
        for pattern in self.landmark_frames:
            if pattern.count(ID_PLACEHOLDER) > 1 or pattern.lstrip("/") == ID_PLACEHOLDER:
                raise InputError(
                    "landmark_frames must be frame names, or have one {id} and a prefix or suffix, "
                    f"as in tag_{{id}}, got {pattern!r}"
                )
        axes = [_DIRECTIONS[name] for name in self.landmark_axes]
        if axes and (len(axes) != 3 or tuple(np.cross(axes[0], axes[1])) != axes[2]):
            raise InputError(
                "landmark_axes must be three right-handed directions, such as [right, down, in], "
                f"got [{', '.join(self.landmark_axes)}]"
            )

    @property
    def message_types(self) -> tuple[str, ...]:
        if self.landmark_frames:
            return TF_TYPES
        return (normalize_message_type(self.landmark_type, "landmark_type"),)

    @property
    def has_standard_fields(self) -> bool:
        """Whether the messages are Detection3DArray, with the ID and the pose as usual."""
        fields = self.landmark_id_field, self.landmark_pose_field
        return self.message_types == (STANDARD_TYPE,) and fields == _STANDARD_FIELDS

    def compute_axes_rotation(self) -> Quaternion | None:
        """Return the orientation of the standard tag axes in the detector's, if it has any."""
        if not self.landmark_axes:
            return None
        (a, b, c), (d, e, f), (g, h, i) = (_DIRECTIONS[name] for name in self.landmark_axes)
        # Each row is 4 q times one component of q. The longest is well conditioned.
        rows = (
            (1 + a - e - i, b + d, c + g, h - f),
            (b + d, 1 - a + e - i, f + h, c - g),
            (c + g, f + h, 1 - a - e + i, d - b),
            (h - f, c - g, d - b, 1 + a + e + i),
        )
        x, y, z, w = max(rows, key=lambda row: math.hypot(*row))
        norm = math.hypot(x, y, z, w)
        return x / norm, y / norm, z / norm, w / norm
