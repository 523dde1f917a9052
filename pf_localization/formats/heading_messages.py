"""Convert sensor_msgs/Imu and geometry_msgs/QuaternionStamped to absolute headings."""

from pf_localization.errors import UnusableError
from pf_localization.formats.cdr_deserialization import StampedFields
from pf_localization.models.heading.parameters import PARAMETERS
from pf_localization.models.records import Heading, Record

_FIELDS = {
    "sensor_msgs/msg/Imu": StampedFields("4d d56xd 192x", 8),  # with 2 entries of the covariance
    "geometry_msgs/msg/QuaternionStamped": StampedFields("4d", 8),
}
HEADING_TYPES = tuple(_FIELDS)


class HeadingConverter:
    """Converts one topic's payloads. Those that the model would skip as too frequent give none."""

    def __init__(self, topic: str, message_type: str) -> None:
        self._fields = _FIELDS[message_type]
        self._topic, self._last_stamp = topic, -PARAMETERS.min_interval_ns

    def __call__(self, payload: bytes, _receive_time_ns: int) -> list[Record]:
        stamp, frame, _, values, _ = self._fields.read_values(payload)
        if 0 < stamp - self._last_stamp < PARAMETERS.min_interval_ns:
            return []
        self._last_stamp = stamp
        marker, variance = values[4:] or (0.0, 0.0)
        if marker < 0:
            raise UnusableError(
                "no orientation",
                f"orientation_covariance[0] is {marker:g}, which marks the orientation as "
                "absent; set heading_topic to a topic that has one",
            )
        return [Heading(stamp, self._topic, frame, values[:4], variance)]
