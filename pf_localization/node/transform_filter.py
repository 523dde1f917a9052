"""Selection of the dynamic TF edges that the localizer needs."""

from collections import deque

from pf_localization.formats.messages import convert_transforms
from pf_localization.localizer import Localizer
from pf_localization.models.records import Record

_HISTORY_LENGTH = 500  # messages


class TransformFilter:
    """Converts one TF topic, without the edges that no lookup uses, such as wheel joints.

    An edge always passes if it changes the tree. Recent messages with skipped edges are kept, so
    an edge has its history when a lookup first needs it.
    """

    def __init__(self, topic: str, localizer: Localizer) -> None:
        self._topic, self._localizer, self._buffer = topic, localizer, localizer.transform_buffer
        self._history: deque[bytes] = deque(maxlen=_HISTORY_LENGTH)
        self._restored_frames = set(self._buffer.required_frames)
        self._skipped_count = 0

    def __call__(self, payload: bytes, _receive_time_ns: int) -> list[Record]:
        self._skipped_count = 0
        records = convert_transforms(
            self._topic, payload, 0, static=False, accept_edge=self._accept_edge
        )
        if self._skipped_count:
            self._history.append(payload)
            self._localizer.record_skipped(self._topic, self._skipped_count)
        return records

    def pop_required_records(self) -> list[Record]:
        """Return the recent transforms of the edges that have become required."""
        if len(self._restored_frames) == len(self._buffer.required_frames):
            return []
        frames = self._buffer.required_frames - self._restored_frames
        self._restored_frames |= frames
        return [
            record
            for payload in self._history
            for record in convert_transforms(
                self._topic, payload, 0, static=False, accept_edge=lambda _, child: child in frames
            )
        ]

    def _accept_edge(self, parent: str, child: str) -> bool:
        if self._buffer.is_unused(parent, child):
            self._skipped_count += 1
            return False
        localizer = self._localizer  # It would ignore the echo of its own output.
        return parent != localizer.global_frame or child != localizer.odom_frame
