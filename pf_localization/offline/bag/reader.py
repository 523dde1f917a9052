"""Stream the messages of a ROS 1 or ROS 2 bag, across all of its storage files."""

import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from pf_localization.errors import InputError
from pf_localization.offline.bag.decoding import Decoder
from pf_localization.offline.bag.files import list_bag_files, open_bag_file

log = logging.getLogger("pf_localization")

BagMessage = tuple[str, int, Decoder, bytes]


class TopicInfo(NamedTuple):
    """The metadata of a recorded topic with at least one message."""

    message_type: str
    message_count: int


class Bag:
    """A bag that stays open until `stack` closes. `warnings` lists its unreadable parts."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path = path
        self.warnings: list[str] = []
        self._files, errors = [], []
        for file_path in list_bag_files(path):
            try:
                self._files.append(open_bag_file(file_path, stack, self._add_warning))
            except InputError as error:  # noqa: PERF203
                errors.append(error)
        if not self._files:
            raise errors[0]
        for file_error in errors:
            self._add_warning(f"skipping a bag file: {file_error}")
        self.topics: dict[str, TopicInfo] = {}
        for connection in (connection for file in self._files for connection in file.connections):
            if connection.msgcount:
                info = self.topics.get(connection.topic, TopicInfo(connection.msgtype, 0))
                message_count = info.message_count + connection.msgcount
                self.topics[connection.topic] = TopicInfo(info.message_type, message_count)

    def read_messages(self, topics: Collection[str]) -> Iterator[BagMessage]:
        """Yield (topic, receive time in ns, decoder, payload) for `topics`, in receive order."""
        for file in self._files:
            connections = [
                connection for connection in file.connections if connection.topic in topics
            ]
            decoders = {connection.id: Decoder(connection) for connection in connections}
            try:
                # rosbags treats an empty `connections` as no filter.
                messages = file.read_messages(connections) if connections else ()
                for connection, receive_time_ns, payload in messages:
                    yield connection.topic, receive_time_ns, decoders[connection.id], payload
            except MemoryError:
                raise
            except Exception as error:  # rosbags and its decompressors raise many exception types
                self._add_warning(f"{file.path} is damaged ({error}); using the preceding messages")

    def _add_warning(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            log.warning(text)


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    """Open the bag directory or file at `path`. Raise InputError if no file is readable."""
    with ExitStack() as stack:
        yield Bag(path, stack)
