import shutil
import sqlite3
import sys
from contextlib import closing

import pytest
from bag_writer import HUMBLE, JAZZY, Entry, create_typestore, write_entries
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer
from rosbags import rosbag1

from pf_localization.errors import InputError, UnusableError
from pf_localization.offline.bag.files import list_bag_files
from pf_localization.offline.bag.reader import open_bag

MESSAGE_COUNT = 300


def build_text_entries(count=MESSAGE_COUNT, first_index=0):
    """Build numbered 10 kB String messages, which span several chunks."""
    text = JAZZY.types["std_msgs/msg/String"]
    return [
        Entry("/text", index, text(f"{index:<10000}"))
        for index in range(first_index, first_index + count)
    ]


def read_bag(path):
    with open_bag(path) as bag:
        messages = bag.read_messages(bag.topics)
        return [decoder.decode_message(payload) for *_, decoder, payload in messages], bag.warnings


def read_indices(path):
    messages, warnings = read_bag(path)
    return [int(message.data) for message in messages], warnings


def find_storage_file(bag):
    return next(path for path in bag.iterdir() if path.name != "metadata.yaml")


@pytest.mark.parametrize(
    ("storage", "compression"),
    [
        *((storage, None) for storage in ("mcap", "sqlite3", "humble", "ros1")),
        *((storage, mode) for storage in ("mcap", "sqlite3") for mode in ("file", "message")),
        ("mcap", "storage"),
    ],
)
def test_every_storage_format_opens_by_directory_or_file_with_special_characters(
    tmp_path, storage, compression
):
    (tmp_path / "plain").mkdir()
    name = write_entries(
        tmp_path / "plain/bag", build_text_entries(5), storage, compression=compression
    ).name
    bag = (tmp_path / "plain").rename(tmp_path / "run #2? 100%41 é") / name
    alternative_paths = (
        [bag.parent] if storage == "ros1" else [find_storage_file(bag), bag / "metadata.yaml"]
    )
    for path in (bag, *alternative_paths):
        assert read_indices(path) == ([0, 1, 2, 3, 4], [])


@pytest.mark.parametrize("storage", ["mcap", "humble"])
@pytest.mark.parametrize("store", [HUMBLE, JAZZY], ids=["humble", "jazzy"])
def test_humble_and_jazzy_range_definitions_are_decoded(tmp_path, store, storage):
    time = store.types["builtin_interfaces/msg/Time"](1, 2)
    fields = store.types["std_msgs/msg/Header"](time, "a"), 0, 0.0, 0.0, 9.0, 2.5
    message = store.types["sensor_msgs/msg/Range"](*fields, *[0.25] * (store is JAZZY))
    bag = write_entries(tmp_path / "bag", [Entry("/range", 1, message)], storage, store=store)
    (decoded,), _ = read_bag(bag)
    assert (decoded.range, getattr(decoded, "variance", None)) == (
        2.5,
        0.25 if store is JAZZY else None,
    )


def test_missing_definition_is_loaded_from_the_sourced_workspace(tmp_path, monkeypatch):
    definitions = {"radio/msg/One": "float32 metres", "radio/msg/All": "One[] items"}
    store = create_typestore(definitions)
    message = store.types["radio/msg/All"]([store.types["radio/msg/One"](2.5)])
    bag = write_entries(tmp_path / "bag", [Entry("/radio", 1, message)], "humble", store=store)
    with pytest.raises(UnusableError, match="does not define radio/msg/All; source"):
        read_bag(bag)
    (tmp_path / "share/radio/msg").mkdir(parents=True)
    for name, text in definitions.items():
        (tmp_path / f"share/{name}.msg").write_text(text)
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    assert read_bag(bag)[0][0].items[0].metres == 2.5


@pytest.mark.parametrize("padding", [b"", bytes(100_000)], ids=["truncated", "zero_padded"])
@pytest.mark.parametrize("storage", ["mcap", "sqlite3", "humble"])
def test_truncated_bag_is_recovered_with_a_warning(tmp_path, storage, padding):
    bag = write_entries(tmp_path / "bag", build_text_entries(), storage)
    (bag / "metadata.yaml").unlink()
    content = (file := find_storage_file(bag)).read_bytes()
    file.write_bytes(truncated := content[: len(content) * 6 // 10] + padding)
    indices, (warning,) = read_indices(bag)
    assert indices == list(range(len(indices)))
    assert MESSAGE_COUNT * 0.3 < len(indices) < MESSAGE_COUNT * 0.6
    assert f"truncated or damaged; recovered {len(indices)} messages" in warning
    assert [path.read_bytes() for path in bag.iterdir()] == [truncated]


def write_chunked_mcap(path, compression):
    """Write MESSAGE_COUNT messages in 10 chunks. Return the content and the chunk indexes."""
    with path.open("w+b") as file:
        writer = Writer(file, chunk_size=300_000, compression=compression)
        writer.start("ros2")
        schema_id = writer.register_schema(name := "std_msgs/msg/String", "ros2msg", b"string data")
        channel_id = writer.register_channel("/text", "cdr", schema_id)
        for _, time_ns, message in build_text_entries():
            writer.add_message(channel_id, time_ns, JAZZY.serialize_cdr(message, name), time_ns)
        writer.finish()
        file.seek(0)
        chunks = make_reader(file).get_summary().chunk_indexes
    return bytearray(path.read_bytes()), chunks


@pytest.mark.parametrize("compression", CompressionType)
def test_mcap_recovery_skips_damaged_indexes_and_chunks(tmp_path, compression):
    content, chunks = write_chunked_mcap(path := tmp_path / "bag.mcap", compression)
    (index_offset,) = chunks[0].message_index_offsets.values()
    content[index_offset + 11 : index_offset + 15] = b"\xff" * 4  # the length of its entry array
    content[chunks[2].chunk_start_offset + chunks[2].chunk_length // 2] ^= 0xFF
    path.write_bytes(content[: chunks[4].chunk_start_offset + 100])
    assert read_indices(path)[0] == [*range(60), *range(90, 120)]


def test_mcap_recovery_reads_a_zero_padded_chunk_up_to_the_padding(tmp_path):
    file = find_storage_file(write_entries(tmp_path / "bag", build_text_entries(20)))
    content = file.read_bytes()
    file.write_bytes(content[: content.index(b"10   ") + 10_001].ljust(len(content), b"\0"))
    assert read_indices(file)[0] == list(range(11))


def test_only_recovery_requires_the_mcap_package(tmp_path, monkeypatch):
    file = find_storage_file(write_entries(tmp_path / "bag", build_text_entries(3)))
    monkeypatch.setitem(sys.modules, "mcap.records", None)
    assert read_indices(file) == ([0, 1, 2], [])
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(InputError, match="pip install mcap"):
        read_bag(file)


def test_messages_in_the_sqlite_write_ahead_log_are_read(tmp_path):
    database_path, bag = (
        find_storage_file(write_entries(tmp_path / "live", build_text_entries(3), "sqlite3")),
        tmp_path / "bag",
    )
    with closing(sqlite3.connect(database_path, isolation_level=None)) as recorder:
        recorder.execute("PRAGMA journal_mode = WAL")
        recorder.execute("INSERT INTO messages SELECT id + 3, topic_id, 9, data FROM messages")
        shutil.copytree(database_path.parent, bag)
    assert read_indices(bag)[0] == [0, 1, 2, 0, 1, 2]


def test_database_rejected_after_recovery_reports_the_recovery_command(tmp_path):
    file = find_storage_file(write_entries(tmp_path / "bag", build_text_entries(3), "sqlite3"))
    with closing(sqlite3.connect(file)) as database:
        database.execute("DROP TABLE message_definitions")
    with pytest.raises(InputError, match="recover"):
        read_bag(file)


def test_ros1_bag_written_per_topic_is_read_in_receive_order(tmp_path):
    with rosbag1.Writer(path := tmp_path / "a.bag") as bag:
        for first_index in range(3):
            connection = bag.add_connection(
                f"/text{first_index}", "std_msgs/msg/String", typestore=JAZZY
            )
            for _, receive_time_ns, message in build_text_entries()[first_index::3]:
                bag.write(
                    connection, receive_time_ns, JAZZY.serialize_ros1(message, connection.msgtype)
                )
    assert read_indices(path) == (list(range(MESSAGE_COUNT)), [])
    with open_bag(path) as bag:
        assert bag.topics["/text1"].message_count == MESSAGE_COUNT // 3
        assert [
            receive_time_ns for _, receive_time_ns, *_ in bag.read_messages({"/text1"})
        ] == list(range(1, MESSAGE_COUNT, 3))


def test_truncated_ros1_bag_error_suggests_reindexing(tmp_path):
    bag = write_entries(tmp_path / "bag", build_text_entries(), "ros1")
    bag.write_bytes(bag.read_bytes()[:2_000_000])
    with pytest.raises(InputError, match="run `rosbag reindex`"):
        read_bag(bag)


@pytest.mark.parametrize(
    ("storage", "recovery_command"), [("mcap", "mcap recover"), ("sqlite3", ".recover")]
)
def test_unrecoverable_file_error_names_the_recovery_command(tmp_path, storage, recovery_command):
    file = find_storage_file(write_entries(tmp_path / "bag", build_text_entries(3), storage))
    file.write_bytes(file.read_bytes()[:60])
    with pytest.raises(InputError, match=f"no message is readable; try .*{recovery_command}"):
        read_bag(file)


def test_damaged_chunk_stops_reading_with_a_warning(tmp_path):
    file = find_storage_file(
        write_entries(tmp_path / "bag", build_text_entries(), compression="storage")
    )
    content, magic = file.read_bytes(), b"\x28\xb5\x2f\xfd"
    before, _, after = content.rpartition(magic)
    file.write_bytes(before + bytes(4) + after)
    indices, (warning,) = read_indices(file)
    assert 0 < len(indices) < MESSAGE_COUNT
    assert "is damaged" in warning


@pytest.mark.parametrize("suffix", [".mcap", ".mcap.zstd", ".db3", ".db3.zstd"])
@pytest.mark.parametrize(
    "name_format",
    [
        "{index}_run_2_2027_10_31-02_{minute}_00",  # Lyrical, across the end of summer time
        "rosbag2_2027_10_31-02_00_00_{index}",
        "7_run_2027_10_31-02_00_00_{index}",
    ],
)
def test_split_files_without_metadata_are_ordered_by_index(tmp_path, name_format, suffix):
    paths = [
        tmp_path / (name_format.format(index=index, minute=59 - index) + suffix)
        for index in range(8, 12)
    ]
    for path in paths:
        path.touch()
    assert list_bag_files(tmp_path) == paths


@pytest.mark.parametrize("second_name", ["1_b_2027_01_07-10_00_00", "0_a_2027_01_08-10_00_00"])
def test_two_lyrical_recordings_in_one_directory_are_rejected(tmp_path, second_name):
    for name in "0_a_2027_01_07-10_00_00", second_name:
        (tmp_path / f"{name}.mcap").touch()
    with pytest.raises(InputError, match="several recordings"):
        list_bag_files(tmp_path)


def test_split_files_are_read_in_order_and_an_empty_file_is_skipped(tmp_path):
    (bag := tmp_path / "bag").mkdir()
    for split_index in range(11):
        find_storage_file(
            write_entries(tmp_path / f"part{split_index}", build_text_entries(1, split_index))
        ).rename(bag / f"v1.0_{split_index}.mcap")
    (bag / "v1.0_11.mcap").touch()
    indices, (warning,) = read_indices(bag)
    assert indices == list(range(11))
    assert "v1.0_11.mcap is empty" in warning


@pytest.mark.parametrize(
    ("files", "bag_path", "expected_error"),
    [
        ({"run/metadata.yaml": b""}, "", "bag directory, such as .*run$"),
        ({}, "missing", "there is no bag at"),
        ({"map.yaml": b""}, "", "contains no .mcap, .db3 or .bag file"),
        ({"a.mcap": b"hello"}, "a.mcap", "is not a bag"),
        ({"a.bag": b"#ROSRECORD V1.2\n"}, "a.bag", "too old"),
        ({"a.bag": b"#ROSBAG V2.0\n" + bytes(99)}, "a.bag", "damaged"),
        ({"a.mcap": b"", "b.mcap": b""}, "", r"several recordings \(a.mcap, b.mcap\)"),
        ({"a.mcap.zstd": b"\x28\xb5\x2f\xfd junk"}, "", "a.mcap.zstd is"),
    ],
)
def test_invalid_bag_path_error_names_the_cause(tmp_path, files, bag_path, expected_error):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=expected_error):
        read_bag(tmp_path / bag_path)
