"""An MCAP reader that parses each chunk in one pass, without a stream object per message."""

import struct
from bisect import bisect_left
from collections.abc import Collection, Generator
from operator import attrgetter, itemgetter

from rosbags.interfaces import Connection
from rosbags.rosbag2.storage_mcap import ChunkInfo, McapReader, decompress

# opcode, body size, and for a message: channel ID and log time, without sequence and publish time
_RECORD_PREFIX, _MESSAGE_PREFIX = struct.Struct("<BQ"), struct.Struct("<9xH4xQ8x")
_MESSAGE_OPCODE = 5
_CHUNK_PREFIX = struct.Struct("<33xI12x")  # the CRC; the size excludes the compression's name
_get_time = itemgetter(1)

_Message = tuple[Connection, int, bytes]


class ChunkedMcapReader(McapReader):
    """Yields the same messages as rosbags' reader: by log time, and then in file order."""

    def messages(
        self, connections: Collection[Connection], start: int | None = None, stop: int | None = None
    ) -> Generator[_Message, None, None]:
        chunks = sorted(self.chunks, key=attrgetter("chunk_start_offset"))
        start_times = [chunk.message_start_time for chunk in chunks]
        if not chunks or start_times != sorted(start_times) or (start, stop) != (None, None):
            yield from super().messages(connections, start, stop)
            return
        channels = {connection.id: connection for connection in connections}
        pending: list[_Message] = []  # Consecutive chunks can overlap in time.
        for chunk in chunks:
            if any(chunk.channel_count.get(channel_id) for channel_id in channels):
                count = bisect_left(pending, chunk.message_start_time, key=_get_time)
                yield from pending[:count]
                del pending[:count]
                pending += self._read_chunk(chunk, channels)
                pending.sort(key=_get_time)
        yield from pending

    def _read_chunk(self, chunk: ChunkInfo, channels: dict[int, Connection]) -> list[_Message]:
        assert self.bio
        self.bio.seek(chunk.chunk_start_offset)
        (crc,) = _CHUNK_PREFIX.unpack_from(
            self.bio.read(_CHUNK_PREFIX.size + len(chunk.compression))
        )
        compressed = self.bio.read(chunk.compressed_size)
        data = decompress(compressed, chunk.compression, chunk.uncompressed_size, crc)
        messages, end, size = [], 0, len(data)
        while (offset := end) < size:
            opcode, body_size = _RECORD_PREFIX.unpack_from(data, offset)
            if (end := offset + _RECORD_PREFIX.size + body_size) > size:
                raise ValueError(f"the record at byte {offset} exceeds its {size}-byte chunk")
            if opcode == _MESSAGE_OPCODE:
                channel_id, time_ns = _MESSAGE_PREFIX.unpack_from(data, offset)
                if channel_id in channels:
                    payload = data[offset + _MESSAGE_PREFIX.size : end]
                    messages.append((channels[channel_id], time_ns, payload))
        return messages
