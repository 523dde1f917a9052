"""Convert sensor_msgs/Range, or any driver's message with configured fields, to beacon ranges."""

import logging
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from pf_localization.errors import InputError, UnusableError
from pf_localization.formats.beacon_file import normalize_beacon_name
from pf_localization.formats.cdr_deserialization import Fields, StampedFields
from pf_localization.formats.message_fields import (
    get_field,
    is_array,
    normalize_message_type,
    split_field_path,
)
from pf_localization.formats.messages import Message, stamp_of
from pf_localization.models.records import BeaconRange, Record
from pf_localization.settings import setting

logger = logging.getLogger("pf_localization")

STANDARD_TYPE = "sensor_msgs/msg/Range"
_METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_RADIATION_TYPE, _RANGE, _VARIANCE = StampedFields("x", 1), Fields("4x3f", 4), Fields("f", 4)
_DWM1001_INDEX_TOPIC = re.compile(r"dwm1001/.*/anchor/AN0/distance$")  # TIERS' driver


@dataclass(frozen=True)
class RangeMessageSettings:
    """Ranging drivers

    The fields of a driver's message that contain the beacon (anchor) ID and the distance.
    """

    range_type: str = setting(STANDARD_TYPE, "Message type of the range topics.")
    range_id_field: str = setting(
        "header.frame_id", "Field path of the beacon ID. `nodes[].id` reads each array element."
    )
    range_distance_field: str = setting(
        "range", "Field path of the distance. `nodes[].dis` reads each array element."
    )
    range_unit: str = setting("m", "Unit of the distance field.", choices=_METRES_PER_UNIT)
    range_beacons: tuple[str, ...] = setting(
        (),
        "For messages without a beacon ID: the beacon name for each topic in range_topic or, with "
        "one topic, for each array element. Overrides range_id_field.",
    )
    range_sensor_frame: str = setting("", "TF frame of the robot's radio. Empty: the base frame.")

    def __post_init__(self) -> None:
        normalize_message_type(self.range_type, "range_type")
        if not self.range_distance_field or not (self.range_id_field or self.range_beacons):
            raise InputError("set range_distance_field, and range_id_field or range_beacons")

    @property
    def message_type(self) -> str:
        """`range_type` in the ROS 2 form, package/msg/Type."""
        return normalize_message_type(self.range_type, "range_type")

    @property
    def has_standard_fields(self) -> bool:
        """Whether the messages are sensor_msgs/Range, with the ID and the distance as usual."""
        return (self.message_type, self.range_id_field, self.range_distance_field) == (
            STANDARD_TYPE,
            "header.frame_id",
            "range",
        )


class RangeConverter:
    """Converter for `topic`. `beacons`, if not empty, names a message's distances in order.

    It takes CDR payloads if `settings.has_standard_fields`, and otherwise deserialized messages.
    """

    def __init__(
        self, settings: RangeMessageSettings, topic: str, beacons: tuple[str, ...]
    ) -> None:
        self._topic, self._beacons = topic, list(beacons)
        self._id_path = split_field_path(settings.range_id_field)
        self._distance_path = split_field_path(settings.range_distance_field)
        self._scale = _METRES_PER_UNIT[settings.range_unit]
        self._frame = settings.range_sensor_frame.lstrip("/")
        self._is_standard_type = settings.message_type == STANDARD_TYPE
        self._is_raw = settings.has_standard_fields
        self._is_index_warning_due = bool(_DWM1001_INDEX_TOPIC.search(topic))

    def __call__(self, message: Message, receive_time_ns: int) -> list[Record]:
        if self._is_index_warning_due:
            self._is_index_warning_due = False
            logger.warning(
                "%s: AN0 to AN3 are list indices, not anchor IDs, so ranges go to the wrong "
                "beacons when an anchor drops out; use config/uwb/dwm1001_tiers.yaml",
                self._topic,
            )
        if self._is_raw:
            stamp, frame_id, _, _, offset = _RADIATION_TYPE.read_values(message)
            (low, high, reading), offset = _RANGE.read_values(message, offset)
            has_variance = len(message) >= offset + 4  # not in Humble or ROS 1
            variance = _VARIANCE.read_values(message, offset)[0][0] if has_variance else 0.0
            _check_limits(reading, low, high)
            return self._create_ranges(stamp, self._beacons or [frame_id], [reading], variance)
        names = self._beacons or _read_field_values(message, self._id_path, "range_id_field")
        distances = _read_field_values(message, self._distance_path, "range_distance_field")
        variance = 0.0
        if self._is_standard_type:
            _check_limits(message.range, message.min_range, message.max_range)
            variance = float(getattr(message, "variance", 0.0))
        stamp = stamp_of(message.header) if hasattr(message, "header") else receive_time_ns
        return self._create_ranges(stamp, names, distances, variance)

    def _create_ranges(
        self, stamp: int, names: list[Any], distances: list[Any], variance: float
    ) -> list[Record]:
        """Pair `names` with `distances`. Those and `variance` are in `range_unit`."""
        if len(names) != len(distances):
            raise UnusableError(
                "ids and distances do not pair up",
                f"{len(names)} IDs and {len(distances)} distances; "
                "check range_id_field and range_beacons",
            )
        try:
            distances_m = [float(distance) * self._scale for distance in distances]
        except (TypeError, ValueError):
            raise UnusableError("distance is no number", "check range_distance_field") from None
        variance *= self._scale**2
        return [
            BeaconRange(
                stamp, self._topic, self._frame, normalize_beacon_name(name), distance, variance
            )
            for name, distance in zip(names, distances_m, strict=True)
        ]


def _check_limits(reading: float, low: float, high: float) -> None:
    """Raise UnusableError if a Range's `reading` is outside its limits, where it has any."""
    if low < high and (reading < low or reading > high):
        detail = f"{reading:g} is outside the message's min_range {low:g} to max_range {high:g}"
        raise UnusableError("outside the sensor's limits", detail)


def _read_field_values(message: Message, path: list[str], setting_name: str) -> list[Any]:
    """Return the values at the field `path` of `message`, flattening any arrays along it."""
    values = [message]
    for field_name in path:
        children: list[Any] = []
        for value in values:
            field = get_field(value, field_name, setting_name)
            if not is_array(field):
                children.append(field)
            else:
                children += field.tolist() if isinstance(field, np.ndarray) else field
        values = children
    return values
