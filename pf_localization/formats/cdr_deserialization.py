"""Read selected fields of a CDR payload, in either byte order, without a message object.

A payload starts with a 4-byte encapsulation header, and alignment is relative to its end. Each
reader takes the offset after the previous field, and returns the offset after its own. It raises
`MalformedPayloadError` if the payload is too short. Trailing bytes are ignored, as by DDS.

A `layout` gives consecutive fixed-size fields in `struct` notation, with `x` for each unused byte.
Its first field is aligned to `alignment` bytes, and the others must need no padding.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.records import SECOND

FIRST_FIELD_OFFSET = 4

_BYTE_ORDERS = {b"\0\0": ">", b"\0\1": "<"}  # by representation identifier: plain CDR version 1
_MAX_CACHED_NAME_COUNT, _MAX_CACHED_NAME_SIZE = 1024, 256


class MalformedPayloadError(Exception):
    """The payload is truncated, is not CDR, or has another message type."""

    def __init__(self, payload: bytes, offset: int) -> None:
        if payload[:2] in _BYTE_ORDERS:
            super().__init__(f"the field at byte {offset} exceeds the {len(payload)}-byte payload")
        else:
            super().__init__(f"the encapsulation is {payload[:2].hex()!r}, not plain CDR")


class _FrameIdCache(dict[bytes, str]):
    """Maps the bytes of a string to a frame ID without leading slashes."""

    def __missing__(self, data: bytes) -> str:
        frame_id = data.partition(b"\0")[0].decode(errors="replace").lstrip("/")
        if len(self) >= _MAX_CACHED_NAME_COUNT:
            self.clear()
        if len(data) <= _MAX_CACHED_NAME_SIZE:
            self[data] = frame_id
        return frame_id


_frame_ids = _FrameIdCache()


class Fields:
    """The fields of a `layout`."""

    def __init__(self, layout: str, alignment: int) -> None:
        self._unpackers = {
            identifier: struct.Struct(order + layout).unpack_from
            for identifier, order in _BYTE_ORDERS.items()
        }
        self._size, self._alignment = struct.calcsize("<" + layout), alignment

    def read_values(self, payload: bytes, offset: int) -> tuple[tuple[Any, ...], int]:
        offset += (FIRST_FIELD_OFFSET - offset) % self._alignment
        try:
            return self._unpackers[payload[:2]](payload, offset), offset + self._size
        except (struct.error, KeyError):
            raise MalformedPayloadError(payload, offset) from None


class StampedFields:
    """A std_msgs/Header, a `child_frame_id` if `has_child_frame`, and the fields of a `layout`."""

    def __init__(self, layout: str, alignment: int, *, has_child_frame: bool = False) -> None:
        self._unpackers = {
            identifier: [struct.Struct(order + part).unpack_from for part in ("iII", "I", layout)]
            for identifier, order in _BYTE_ORDERS.items()
        }
        self._size, self._alignment = struct.calcsize("<" + layout), alignment
        self._has_child_frame = has_child_frame

    def read_values(
        self, payload: bytes, offset: int = FIRST_FIELD_OFFSET
    ) -> tuple[int, str, str, tuple[Any, ...], int]:
        """Return the stamp (ns), the frame ID, the child frame ID, the values and the offset.

        `offset` must be a multiple of 4. Frame IDs have no leading slashes.
        """
        try:
            unpack_header, unpack_length, unpack_fields = self._unpackers[payload[:2]]
            seconds, nanoseconds, length = unpack_header(payload, offset)
            offset += 12 + length
            frame, child_frame = _frame_ids[payload[offset - length : offset]], ""
            if self._has_child_frame:
                offset += -offset % 4
                (length,) = unpack_length(payload, offset)
                offset += 4 + length
                child_frame = _frame_ids[payload[offset - length : offset]]
            offset += (FIRST_FIELD_OFFSET - offset) % self._alignment
            values = unpack_fields(payload, offset)
        except (struct.error, KeyError):
            raise MalformedPayloadError(payload, offset) from None
        return seconds * SECOND + nanoseconds, frame, child_frame, values, offset + self._size


_STRING_LENGTH = Fields("I", 4)


def read_string(payload: bytes, offset: int) -> tuple[str, int]:
    """Return a string without leading slashes, and the offset after it."""
    (length,), offset = _STRING_LENGTH.read_values(payload, offset)
    if offset + length > len(payload):
        raise MalformedPayloadError(payload, offset)
    return _frame_ids[payload[offset : offset + length]], offset + length


class ArrayField:
    """The elements of a sequence of the numpy `type_code`, of at most 4 bytes each."""

    def __init__(self, type_code: str) -> None:
        self._types = {key: np.dtype(order + type_code) for key, order in _BYTE_ORDERS.items()}

    def read_values(self, payload: bytes, offset: int, length: int) -> NDArray[Any]:
        """In the native byte order, the result is a read-only view of `payload`."""
        try:
            values = np.frombuffer(payload, data_type := self._types[payload[:2]], length, offset)
        except (ValueError, KeyError):
            raise MalformedPayloadError(payload, offset) from None
        return values if data_type.isnative else values.astype(data_type.newbyteorder("="))
