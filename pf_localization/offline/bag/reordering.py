"""Reorder a bag's records by header stamp, within a bounded window."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from pf_localization.errors import UnusableError
from pf_localization.models.records import (
    SECOND,
    Imu,
    InitialPose,
    Measurement,
    OccupancyMap,
    Odometry,
    PointCloud,
    PointCloudMap,
    Record,
    Scan,
    Transform,
)
from pf_localization.offline.bag.reader import Bag, BagMessage
from pf_localization.offline.bag.topic_probe import find_first_static_transforms, probe_topics
from pf_localization.offline.bag.topic_selection import TopicSelection

REORDER_WINDOW_NS = 5 * SECOND
MAX_BUFFER_SIZE = 100_000  # in the units of _estimate_size
_BATCH_SIZE = 1000  # records; decoding and filtering in batches improves cache locality
# A larger backward step of the odometry stamp is a clock reset. A larger offset between receive
# time and stamp means that the recorder used a different clock.
_CLOCK_TOLERANCE_NS = SECOND
_MAX_STAMP_JUMP_NS = 60 * SECOND  # of odometry stamps, in excess of the elapsed receive time
_SORT_RANKS = {
    Imu: -1,
    Odometry: 0,
    Transform: 1,
    OccupancyMap: 2,
    PointCloudMap: 2,
    InitialPose: 3,
}  # for equal stamps
_MEASUREMENT_SORT_RANK = 4
_LARGE_RECORD_TYPES = Scan, OccupancyMap, PointCloud, PointCloudMap


class RecordStream:
    """The records of the selected topics of `bag`, preceded by `initial_records`.

    It can be read once: it empties that list, to release a large map once it is prepared.
    """

    def __init__(
        self, bag: Bag, selection: TopicSelection, initial_records: list[Record], odom_frame: str
    ) -> None:
        self.bag, self.selection, self._initial_records = bag, selection, initial_records
        assert isinstance(selection.first_clock_record.record, Odometry | Transform | Measurement)
        self._first_record = selection.first_clock_record.record
        self._clock_type = type(self._first_record)
        self._clock_frame = getattr(self._first_record, "frame", "")
        # With internal odometry, recorded transforms from this frame are ignored.
        self._ignored_frame = None if selection.has_odometry else odom_frame
        # By input label: the number of records, plus the messages that failed to convert.
        self.received_counts: defaultdict[str, int] = defaultdict(int)

    def advances_clock(self, record: Record) -> bool:
        """Return whether `record` advances the clock.

        That is an odometry message, or else a dynamic odom transform, or else a measurement.
        """
        if type(record) is not self._clock_type:
            return False
        return not isinstance(record, Transform) or (
            not record.static and record.frame == self._clock_frame
        )

    def read_records(
        self,
        on_drop: Callable[[str, UnusableError], None] = lambda _topic, _error: None,
        *,
        progress: bool = False,
    ) -> Iterator[Record]:
        """Yield the records in stamp order, after the first static transforms and the first map.

        `on_drop(topic, error)` is called for each unusable message. `progress` enables a progress
        bar.
        """
        preloaded = find_first_static_transforms(self.bag, self.selection.get_inputs("tf_static"))
        yield from preloaded.values()
        map_inputs = self.selection.get_inputs("map") + self.selection.get_inputs("map_points")
        first_maps = probe_topics(self.bag, map_inputs).matches
        map_messages = {(topic, sample.receive_time_ns) for topic, sample in first_maps.items()}
        while first_maps:  # popping releases each map once it is consumed
            yield first_maps.popitem()[1].record
        while self._initial_records:
            yield self._initial_records.pop(0)
        records = self._read_in_receive_order(map_messages, on_drop, progress)
        sorted_records = sort_by_stamp(records, self.advances_clock, self._first_record.stamp)
        for record in sorted_records:
            if (
                preloaded
                and isinstance(record, Transform)
                and preloaded.get(record.child_frame) == record
            ):
                del preloaded[record.child_frame]
            else:
                yield record
            if not preloaded:
                break
        yield from sorted_records

    def _read_in_receive_order(
        self,
        excluded_messages: set[tuple[str, int]],
        on_drop: Callable[[str, UnusableError], None],
        progress: bool,
    ) -> Iterator[Record]:
        """Convert all messages except `excluded_messages`, given as (topic, receive time in ns)."""
        sources = defaultdict(list)  # A plugin may share its topic with another input.
        for source in self.selection.inputs:
            sources[source.topic].append((source, source.label))
        last_stamp = second_last_stamp = self._first_record.stamp
        clock_offset_ns = self.selection.first_clock_record.receive_time_ns - last_stamp
        clock_type, ignored_frame, counts = (
            self._clock_type,
            self._ignored_frame,
            self.received_counts,
        )
        messages: Iterable[BagMessage] = self.bag.read_messages(sources)
        if progress and sys.stderr.isatty():
            from tqdm import tqdm  # slow to import, and its lock starts a process

            total = sum(self.bag.topics[topic].message_count for topic in sources)
            messages = tqdm(messages, total=total, unit=" messages", leave=False)
        for topic, receive_time_ns, decoder, payload in messages:
            if excluded_messages and (topic, receive_time_ns) in excluded_messages:
                continue
            # A headerless message is stamped with its receive time, converted to the header
            # clock. That differs from the recorder's in simulation or on another computer.
            correction_ns = clock_offset_ns if abs(clock_offset_ns) > _CLOCK_TOLERANCE_NS else 0
            records: list[Record] = []
            for source, label in sources[topic]:
                try:
                    converted = decoder.decode_records(
                        payload, source, receive_time_ns - correction_ns
                    )
                except UnusableError as error:
                    counts[label] += 1
                    on_drop(label, error)
                    continue
                counts[label] += len(converted)
                records += converted
            for record in records:
                if type(record) is clock_type and self.advances_clock(record):
                    stamp = getattr(record, "stamp", 0)
                    jump_ns = clock_offset_ns - (receive_time_ns - stamp)
                    if jump_ns > _MAX_STAMP_JUMP_NS:
                        jump_ns = min(jump_ns, stamp - second_last_stamp)
                    # Updated for a dropped stamp too, so that a persistent jump is accepted.
                    clock_offset_ns = receive_time_ns - stamp
                    second_last_stamp, last_stamp = last_stamp, stamp
                    if jump_ns > _MAX_STAMP_JUMP_NS:
                        detail = (
                            f"the stamp jumped forward by {jump_ns / SECOND:.0f} s; "
                            "check the publisher's clock"
                        )
                        on_drop(topic, UnusableError("wild stamp", detail))
                        continue
                if ignored_frame is None or not (
                    isinstance(record, Transform) and record.frame == ignored_frame
                ):
                    yield record


def sort_by_stamp(
    records: Iterable[Record], advances_clock: Callable[[Record], bool], clock_ns: int
) -> Iterator[Record]:
    """Sort `records` that arrive up to REORDER_WINDOW_NS out of order.

    The clock starts at `clock_ns`, the first odometry stamp, and follows the records for which
    `advances_clock` is True. A record stamped outside the window around the clock is sorted by its
    arrival, so that one topic with invalid stamps neither stalls nor reorders the others. A
    backward clock jump, as in a looped bag, flushes the buffer.
    """
    buffer: list[tuple[int, int, int, int, Record]] = []  # stamp, rank, index, size, record
    buffer_size, flush_threshold = 0, _BATCH_SIZE
    for index, record in enumerate(records):
        stamp = getattr(record, "stamp", clock_ns)
        rank = _SORT_RANKS.get(type(record), _MEASUREMENT_SORT_RANK)
        if advances_clock(record):
            if stamp < clock_ns - _CLOCK_TOLERANCE_NS:
                yield from (entry[-1] for entry in sorted(buffer))
                buffer, buffer_size, clock_ns = [], 0, stamp
            elif stamp > clock_ns:
                clock_ns = stamp
        elif stamp < clock_ns - REORDER_WINDOW_NS or getattr(record, "static", False):
            stamp = clock_ns
        elif stamp > clock_ns + REORDER_WINDOW_NS:
            is_immediate = isinstance(record, InitialPose)
            stamp = clock_ns if is_immediate else clock_ns + REORDER_WINDOW_NS + 1
            rank = rank if is_immediate else _MEASUREMENT_SORT_RANK
        size = _estimate_size(record) if isinstance(record, _LARGE_RECORD_TYPES) else 1
        buffer.append((stamp, rank, index, size, record))
        buffer_size += size
        if buffer_size > flush_threshold:
            buffer.sort(reverse=True)
            while buffer and (
                buffer[-1][0] < clock_ns - REORDER_WINDOW_NS
                or buffer_size > MAX_BUFFER_SIZE - _BATCH_SIZE
            ):
                _, _, _, size, oldest_record = buffer.pop()
                buffer_size -= size
                yield oldest_record
            flush_threshold = min(2 * buffer_size + _BATCH_SIZE, MAX_BUFFER_SIZE)
    yield from (entry[-1] for entry in sorted(buffer))


def _estimate_size(record: Scan | OccupancyMap | PointCloud | PointCloudMap) -> int:
    """Return the memory use of `record` in units of 400 bytes, the size of a small record."""
    if isinstance(record, PointCloud | PointCloudMap):
        # A strided view keeps the whole message in memory.
        arrays = record.points, getattr(record, "times", None)
        step = sum({array.strides[0] for array in arrays if array is not None})
        return 1 + len(record.points) * step // 400
    return 1 + (record.ranges.size // 100 if isinstance(record, Scan) else record.cells.size // 400)
