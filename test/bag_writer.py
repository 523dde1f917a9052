"""Write test bags in every storage format, with modified topics, frames and timestamps."""

import copy
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from pf_localization.models.records import SECOND
from pf_localization.offline import recording

JAZZY, HUMBLE = get_typestore(Stores.ROS2_JAZZY), get_typestore(Stores.ROS2_HUMBLE)


class Entry(NamedTuple):
    topic: str
    received: int
    message: Any

    def with_changes(self, topic=None, *, frame=None, stamp=None, received=None):
        """Return a copy with another topic, header frame, header stamp (ns) or receive time."""
        message = copy.deepcopy(self.message)
        for stamped in getattr(message, "transforms", [message]):
            if frame is not None:
                stamped.header.frame_id = frame
            if stamp is not None:
                stamped.header.stamp.sec, stamped.header.stamp.nanosec = divmod(stamp, SECOND)
        return Entry(topic or self.topic, self.received if received is None else received, message)


def build_entries(records):
    """Convert `records` to the messages that `simulate` writes, each received at its stamp."""
    with TemporaryDirectory() as directory:
        recording.write_bag(path := Path(directory, "bag"), records)
        with AnyReader([path]) as bag:
            return [
                Entry(
                    connection.topic, received, JAZZY.deserialize_cdr(payload, connection.msgtype)
                )
                for connection, received, payload in bag.messages()
            ]


def create_typestore(definitions):
    """Return Jazzy's typestore, extended with `definitions` (.msg text by type name)."""
    store = get_typestore(Stores.ROS2_JAZZY)
    for name, text in definitions.items():
        store.register(get_types_from_msg(text, name))
    return store


def write_entries(path, entries, storage="mcap", *, store=JAZZY, compression=None):
    """Write a bag. `storage` is mcap, sqlite3, humble (sqlite3 with no definitions) or ros1."""
    if storage == "ros1":
        path = path.with_suffix(".bag")
        bag, serialize = rosbag1.Writer(path), store.serialize_ros1
    else:
        plugin = rosbag2.StoragePlugin["MCAP" if storage == "mcap" else "SQLITE3"]
        bag, serialize = rosbag2.Writer(path, version=8, storage_plugin=plugin), store.serialize_cdr
        if compression:
            mode = rosbag2.CompressionMode[compression.upper()]
            bag.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with bag:
        for topic, received, message in sorted(entries, key=lambda entry: entry.received):
            name = message.__msgtype__
            if topic not in connections:
                connections[topic] = bag.add_connection(topic, name, typestore=store)
            bag.write(connections[topic], received, serialize(message, name))
    if storage == "humble":
        with closing(sqlite3.connect(next(path.glob("*.db3")))) as database:
            database.executescript("DROP TABLE message_definitions; DROP TABLE schema;")
    return path
