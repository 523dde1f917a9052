"""The chunked MCAP reader, against rosbags' own."""

from contextlib import closing

import numpy as np
import pytest
from mcap.writer import Writer
from rosbags.rosbag2.storage_mcap import McapReader

from pf_localization.offline.bag.mcap_reader import ChunkedMcapReader


@pytest.mark.parametrize("jitter_ns", [1, 8, 500], ids=["ordered", "overlapping", "shuffled"])
def test_messages_and_their_order_equal_those_of_rosbags(tmp_path, jitter_ns):
    random, path = np.random.default_rng(0), tmp_path / "bag.mcap"
    with path.open("wb") as file:
        writer = Writer(file, chunk_size=2000)
        writer.start("ros2")
        schema = writer.register_schema("std_msgs/msg/Empty", "ros2msg", b"")
        channels = [writer.register_channel(f"/{name}", "cdr", schema) for name in "abc"]
        for index in range(600):
            time_ns = index // 3 + int(random.integers(jitter_ns))
            writer.add_message(int(random.choice(channels)), time_ns, str(index).encode(), 0)
        writer.finish()
    results = []
    for reader in McapReader(path), ChunkedMcapReader(path):
        reader.open()
        with closing(reader):
            messages = reader.messages(reader.connections[:2])
            results.append([(connection.topic, *fields) for connection, *fields in messages])
    assert len(results[0]) > 300
    assert results[0] == results[1]
