"""Load shedding for measurements that arrive faster than the filter processes them."""

import time
from collections.abc import Callable, Iterator

from pf_localization.errors import UnusableError
from pf_localization.models.records import (
    SECOND,
    BeaconRange,
    Measurement,
    PointCloud,
    Record,
    Scan,
)

MAX_QUEUE_DELAY_NS = SECOND // 5

_OVERLOAD_ERROR = UnusableError(
    "cannot keep up",
    f"queue delay exceeded {MAX_QUEUE_DELAY_NS / SECOND} s and a newer measurement is available; "
    "lower max_particles, max_beams or the sensor's rate",
)


def drop_stale_measurements(
    stamped_records: list[tuple[int, Record]], on_drop: Callable[[str, UnusableError], None]
) -> Iterator[Record]:
    """Yield the records in order, omitting stale measurements.

    `stamped_records` holds (send time in ns, record) pairs. A measurement is stale if its queue
    delay exceeds MAX_QUEUE_DELAY_NS and a newer one from the same source follows; it is reported as
    `on_drop(topic, error)`. The caller's processing time between yields counts as queue delay.
    """
    start_time = time.monotonic_ns()
    newest_by_source = {
        _get_source_key(record): (send_time, record)
        for send_time, record in stamped_records
        if isinstance(record, Measurement)
    }
    for send_time, record in stamped_records:
        if isinstance(record, Measurement):
            newest_send_time, newest_record = newest_by_source[_get_source_key(record)]
            # Other measurement types are cheap to process, so their earlier delay is not counted.
            is_costly = isinstance(record, Scan | PointCloud)
            initial_delay = newest_send_time - send_time if is_costly else 0
            delay = initial_delay + time.monotonic_ns() - start_time
            if record is not newest_record and delay > MAX_QUEUE_DELAY_NS:
                on_drop(record.topic, _OVERLOAD_ERROR)
                continue
        yield record


def _get_source_key(measurement: Measurement) -> tuple[str, str]:
    if isinstance(measurement, BeaconRange):
        return measurement.topic, measurement.beacon
    return measurement.topic, measurement.sensor_frame
