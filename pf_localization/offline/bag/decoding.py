"""Decode bag payloads to records, or to message objects for the converters that take those."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

from rosbags.interfaces import Connection, ConnectionExtRosbag1, MessageDefinitionFormat
from rosbags.interfaces.typing import Typesdict
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from pf_localization.errors import UnusableError
from pf_localization.formats.cdr_deserialization import MalformedPayloadError
from pf_localization.formats.cloud_messages import LIVOX_TYPES, convert_livox_ros1_to_cdr
from pf_localization.formats.inputs import Input
from pf_localization.formats.messages import Message
from pf_localization.models.records import Record
from pf_localization.offline.bag.files import ZSTD_MAGIC, zstd

_HEADER_TYPE = "std_msgs/msg/Header"
_IDL_SEPARATOR = "=" * 80 + "\nIDL: "
_load_standard_typestore = cache(get_typestore)


class Decoder:
    """Decodes one connection's messages, for any ROS release.

    A message object comes from the first definition that deserializes the payload: the bag's,
    Humble's, Jazzy's (their Range types differ), then that of the sourced ROS workspace. Humble's
    sqlite3 bags contain no definitions.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._is_ros1 = isinstance(connection.ext, ConnectionExtRosbag1)
        self._deserializers: list[Callable[[bytes, str], Message]] = []
        self._remaining_deserializers = self._load_deserializers()

    def decode_message(self, payload: bytes) -> Message:
        """Deserialize `payload`, which may be zstd-compressed. Raise UnusableError on failure."""
        message_type = self._connection.msgtype
        for deserialize in chain(self._deserializers, self._remaining_deserializers):
            try:
                is_compressed = payload.startswith(ZSTD_MAGIC) and not self._is_ros1
                return deserialize(
                    zstd.decompress(payload) if is_compressed else payload, message_type
                )
            except Exception:  # noqa: PERF203  # a damaged payload raises many exception types
                continue
        if self._deserializers:
            raise UnusableError(
                "undecodable", f"the payload is not a valid {message_type}; the bag is damaged"
            )
        raise UnusableError(
            "unknown message type",
            f"the bag does not define {message_type}; source the workspace that does",
        )

    def decode_records(self, payload: bytes, source: Input, receive_time_ns: int) -> list[Record]:
        """Convert `payload` with the converter of `source`. Raise UnusableError on failure."""
        try:
            if not source.is_raw:
                return source.convert(self.decode_message(payload), receive_time_ns)
            is_plain = not (self._is_ros1 or payload.startswith(ZSTD_MAGIC))
            return source.convert(payload if is_plain else self._get_cdr(payload), receive_time_ns)
        except UnusableError:
            raise
        except (MalformedPayloadError, AttributeError, TypeError, ValueError, IndexError) as error:
            self.decode_message(payload)  # It raises for a damaged payload.
            detail = f"the bag's {self._connection.msgtype} definition is nonstandard ({error})"
            raise UnusableError("wrong definition", detail) from None

    def _get_cdr(self, payload: bytes) -> bytes:
        """Return a ROS 1 or zstd-compressed `payload` as plain CDR."""
        message_type, definition = self._connection.msgtype, self._connection.msgdef
        try:
            if self._is_ros1:
                return bytes(_create_cdr_converter(message_type, definition.data)(payload))
            return zstd.decompress(payload)
        except MemoryError:
            raise
        except Exception as error:  # a damaged payload raises many exception types
            raise ValueError(error) from None

    def _load_deserializers(self) -> Iterator[Callable[[bytes, str], Message]]:
        """Lazily yield a deserializer per available definition, caching it in `_deserializers`."""
        message_type, definition = self._connection.msgtype, self._connection.msgdef
        loaders: list[Callable[[], Typestore]] = [
            lambda: _load_recorded_typestore(message_type, definition.format, definition.data)
        ]
        if not self._is_ros1:
            loaders += [
                lambda: _load_standard_typestore(Stores.ROS2_HUMBLE),
                lambda: _load_standard_typestore(Stores.ROS2_JAZZY),
                lambda: _load_workspace_typestore(message_type),
            ]
        for load_typestore in loaders:
            with suppress(Exception):  # the type is missing or its definition is invalid
                typestore = load_typestore()
                typestore.get_msgdef(message_type)
                self._deserializers.append(
                    typestore.deserialize_ros1 if self._is_ros1 else typestore.deserialize_cdr
                )
                yield self._deserializers[-1]


@cache
def _load_recorded_typestore(
    message_type: str, definition_format: MessageDefinitionFormat, text: str
) -> Typestore:
    types: Typesdict = {}
    if definition_format == MessageDefinitionFormat.IDL:
        for part in filter(None, text.split(_IDL_SEPARATOR)):
            types |= get_types_from_idl(part.partition("\n")[2] if _IDL_SEPARATOR in text else part)
    elif text:
        types = get_types_from_msg(text, message_type)
    typestore = get_typestore(Stores.EMPTY)
    typestore.register(types)
    return typestore


@cache
def _create_cdr_converter(message_type: str, text: str) -> Callable[[bytes], memoryview | bytes]:
    """Return a function that converts a ROS 1 payload with the definition `text` to CDR."""
    typestore = _load_recorded_typestore(message_type, MessageDefinitionFormat.MSG, text)
    constants, fields = typestore.fielddefs.get(_HEADER_TYPE, ([], []))
    if fields and fields[0][0] != "seq":  # written with ROS 2 definitions; rosbags expects `seq`
        return lambda payload: typestore.serialize_cdr(
            typestore.deserialize_ros1(payload, message_type), message_type
        )
    if message_type in LIVOX_TYPES:
        return convert_livox_ros1_to_cdr
    ros2_typestore = get_typestore(Stores.EMPTY)
    ros2_typestore.register({**typestore.fielddefs, _HEADER_TYPE: (constants, fields[1:])})
    return lambda payload: ros2_typestore.ros1_to_cdr(payload, message_type)


def _load_workspace_typestore(message_type: str) -> Typestore:
    """Load the package of `message_type` from the .msg files on AMENT_PREFIX_PATH."""
    typestore = get_typestore(Stores.ROS2_HUMBLE)
    package = message_type.partition("/")[0]
    for prefix in filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)):
        for path in Path(prefix, "share", package, "msg").glob("*.msg"):
            if (type_name := f"{package}/msg/{path.stem}") not in typestore.fielddefs:
                typestore.register(get_types_from_msg(path.read_text("utf-8"), type_name))
    return typestore
