"""A ROS 1 bag reader that loads the message index lazily, one chunk at a time."""

import heapq
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Generator, Iterator
from typing import Any

from rosbags.interfaces import Connection
from rosbags.rosbag1.reader import ChunkInfo, Header, IndexData, Reader, read_uint32

_SENTINEL_CHUNK_POSITION = -1


class Ros1Reader(Reader):
    """Avoids rosbags' full index, whose 150 bytes per message dominate memory for a long bag."""

    def open(self) -> None:
        super().open()
        message_counts: Counter[int] = Counter()
        for chunk in self.chunk_infos:
            message_counts.update(chunk.connection_counts)
        self.connections = [
            connection._replace(msgcount=message_counts[connection.id])
            for connection in self.connections
        ]

    def read_index_data(self, pos: int, indexes: dict[int, list[IndexData]]) -> None:
        """Skip the index record that the base class loads in `open`."""
        assert self.bio
        Header.read(self.bio)
        self.bio.seek(read_uint32(self.bio), os.SEEK_CUR)

    def messages(
        self,
        connections: Collection[Connection] = (),
        start: int | None = None,
        stop: int | None = None,
    ) -> Generator[tuple[Connection, int, bytes], None, None]:
        connection_ids = {connection.id for connection in connections}
        chunks = [
            chunk for chunk in self.chunk_infos if connection_ids & chunk.connection_counts.keys()
        ]
        entries = heapq.merge(*(self._read_chunk_index(chunk, connection_ids) for chunk in chunks))
        # The base class iterates per-connection indexes, so the merged index is stored under one.
        first_connection = next(iter(connections))
        index: Any = (entry for entry in entries if entry.chunk_pos != _SENTINEL_CHUNK_POSITION)
        self.indexes[first_connection.id] = index
        yield from super().messages([first_connection], start, stop)

    def _read_chunk_index(self, chunk: ChunkInfo, connection_ids: set[int]) -> Iterator[IndexData]:
        # The sentinel defers loading until the merge reaches the chunk's start time.
        yield IndexData(chunk.start_time, _SENTINEL_CHUNK_POSITION, 0)
        assert self.bio
        chunk_header = self.chunks[chunk.pos]
        self.bio.seek(chunk_header.datapos + chunk_header.datasize)
        indexes: dict[int, list[IndexData]] = defaultdict(list)
        for _ in chunk.connection_counts:
            super().read_index_data(chunk.pos, indexes)
        yield from sorted(
            entry for connection_id in connection_ids for entry in indexes[connection_id]
        )
