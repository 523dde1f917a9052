"""Recover the readable messages of a truncated or damaged ROS 2 storage file."""

import shutil
import sqlite3
import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from rosbags.interfaces import (
    Connection,
    ConnectionExtRosbag2,
    MessageDefinition,
    MessageDefinitionFormat,
)

# Yields (connection, receive time in ns, payload) for the given connections.
MessageReader = Callable[[Collection[Connection]], Iterator[tuple[Connection, int, bytes]]]
_MCAP_MAGIC_SIZE = 8
_MCAP_RECORD_PREFIX = struct.Struct("<BQ")  # opcode, body size
_SQLITE_TABLES = {
    "topics": "id INTEGER PRIMARY KEY, name, type, serialization_format",
    "messages": "id INTEGER PRIMARY KEY, topic_id, timestamp, data",
}


def recover_mcap(path: Path) -> tuple[list[Connection], MessageReader]:
    """Scan the MCAP file at `path` without its index. Return its connections and their reader."""
    from mcap.records import Channel, Message, Schema

    def read_records() -> Iterator[object]:
        with path.open("rb") as file:
            yield from _read_mcap_records(file, _MCAP_MAGIC_SIZE, path.stat().st_size)

    def read_messages(
        connections: Collection[Connection],
    ) -> Iterator[tuple[Connection, int, bytes]]:
        selected = {connection.id: connection for connection in connections}
        for record in read_records():
            if isinstance(record, Message) and record.channel_id in selected:
                yield selected[record.channel_id], record.log_time, record.data

    schemas: dict[int, Schema] = {}
    channels: dict[int, Channel] = {}
    message_counts: Counter[int] = Counter()
    for record in read_records():
        if isinstance(record, Message):
            message_counts[record.channel_id] += 1
        elif isinstance(record, Channel):
            channels.setdefault(record.id, record)
        elif isinstance(record, Schema):
            schemas.setdefault(record.id, record)
    connections = []
    for channel in channels.values():
        schema = schemas.get(
            channel.schema_id, Schema(id=0, name="__schemaless__", encoding="", data=b"")
        )
        definition_format = MessageDefinitionFormat["IDL" if "idl" in schema.encoding else "MSG"]
        connections.append(
            Connection(
                id=channel.id,
                topic=channel.topic,
                msgtype=schema.name,
                msgdef=MessageDefinition(definition_format, schema.data.decode(errors="replace")),
                digest="",
                msgcount=message_counts[channel.id],
                ext=ConnectionExtRosbag2(channel.message_encoding, []),
                owner=None,
            )
        )
    return connections, read_messages


def _read_mcap_records(stream: BinaryIO, offset: int, end: int) -> Iterator[object]:
    """Yield the valid schemas, channels and messages in bytes [`offset`, `end`) of `stream`.

    Each record gets its own StreamReader, so that a damaged record loses only itself. A single
    reader would stop at a damaged index record, and discard a partly written chunk entirely.
    """
    from mcap.opcode import Opcode
    from mcap.records import Chunk
    from mcap.stream_reader import StreamReader, get_chunk_data_stream

    opcodes = {Opcode.SCHEMA, Opcode.CHANNEL, Opcode.MESSAGE, Opcode.CHUNK}
    while offset + _MCAP_RECORD_PREFIX.size <= end:
        stream.seek(offset)
        opcode, body_size = _MCAP_RECORD_PREFIX.unpack(
            prefix := stream.read(_MCAP_RECORD_PREFIX.size)
        )
        offset += len(prefix) + body_size
        if opcode in opcodes and offset <= end:
            record_stream = BytesIO(prefix + stream.read(body_size))
            with suppress(Exception):  # mcap and its decompressors raise many exception types
                record = next(
                    StreamReader(record_stream, skip_magic=True, emit_chunks=True).records
                )
                if isinstance(record, Chunk):
                    chunk_stream, size = get_chunk_data_stream(record, validate_crc=True)
                    yield from _read_mcap_records(BytesIO(chunk_stream.read(size)), 0, size)
                else:
                    yield record


def recover_sqlite(path: Path, directory: Path) -> Path:
    """Copy the readable rows of `path` to a new database in `directory`, and return its path.

    SQLite modifies a database when it replays the journal, so only a copy of `path` is opened.
    """
    for suffix in ("", "-wal", "-journal"):
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{path}{suffix}", directory / f"damaged{suffix}")
    with (
        closing(sqlite3.connect(directory / "damaged")) as source,
        closing(sqlite3.connect(directory / "recovered")) as destination,
    ):
        with suppress(sqlite3.DatabaseError):
            source.execute("PRAGMA writable_schema = ON")  # accept a truncated file
            for table in ("topics", "messages", "message_definitions", "schema"):
                _copy_table(source, destination, table)
        for table, columns in _SQLITE_TABLES.items():
            destination.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
        destination.execute("CREATE INDEX by_time ON messages (timestamp)")
        destination.commit()
    return directory / "recovered"


def _copy_table(source: sqlite3.Connection, destination: sqlite3.Connection, table: str) -> None:
    query = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ?"
    for (definition,) in source.execute(query, [table]).fetchall():
        destination.execute(definition)
        with suppress(sqlite3.DatabaseError):  # rows before the damaged page are retained
            rows = source.execute(f"SELECT * FROM {table}")
            placeholders = ", ".join("?" * len(rows.description))
            destination.executemany(f"INSERT INTO {table} VALUES ({placeholders})", rows)
