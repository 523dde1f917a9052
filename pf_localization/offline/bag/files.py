"""List and open a bag's storage files, with recovery of damaged ones."""

import re
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import quote

from rosbags.interfaces import Connection
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Reader

from pf_localization.errors import InputError
from pf_localization.formats.yaml_file import read_yaml
from pf_localization.offline.bag.mcap_reader import ChunkedMcapReader
from pf_localization.offline.bag.recovery import MessageReader, recover_mcap, recover_sqlite
from pf_localization.offline.bag.ros1_reader import Ros1Reader
from pf_localization.offline.staging import open_temporary_directory

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["ZSTD_MAGIC", "BagFile", "list_bag_files", "open_bag_file", "zstd"]

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MCAP_MAGIC, _SQLITE_MAGIC, _ROS1_MAGIC = b"\x89MCAP", b"SQLite format 3", b"#ROS"
# rosbag2 names a file INDEX_NAME_DATE-TIME from Lyrical on, and NAME_INDEX up to Kilted.
_SPLIT_NAME_PATTERNS = (
    re.compile(r"(?P<index>\d+)_(?P<name>.*)_\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d\.[.a-z3]+"),
    re.compile(r"(?P<name>.*)_(?P<index>\d+)\.[.a-z3]+"),
)
_STORAGE_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd", ".bag", ".bag.active")


class BagFile(NamedTuple):
    """An open storage file."""

    path: Path
    connections: list[Connection]
    read_messages: MessageReader


def list_bag_files(bag: Path) -> list[Path]:
    """Return the storage files of `bag` in recording order, from metadata.yaml if it is valid."""
    if not bag.exists():
        raise InputError(f"there is no bag at {bag}; check the path")
    if bag.name == "metadata.yaml":
        bag = bag.parent
    if not bag.is_dir():
        return [bag]
    with suppress(InputError, KeyError, TypeError):  # a killed recorder writes no metadata
        metadata = read_yaml(bag / "metadata.yaml", "metadata")["rosbag2_bagfile_information"]
        listed_paths = [bag / PurePath(name).name for name in metadata["relative_file_paths"]]
        if any(path.exists() for path in listed_paths):
            return listed_paths
    paths = [path for path in bag.iterdir() if path.name.endswith(_STORAGE_SUFFIXES)]
    # A .zstd file next to its uncompressed source is an interrupted compression.
    paths = [path for path in paths if path.with_suffix("") not in paths]
    if not paths:
        nested_metadata = min(bag.glob("*/metadata.yaml"), default=None)
        remedy = "give the bag directory" + (
            f", such as {nested_metadata.parent}" if nested_metadata else ""
        )
        raise InputError(f"{bag} contains no .mcap, .db3 or .bag file; {remedy}")
    keys = {_parse_split_name(path) for path in paths}
    if len(keys) < len(paths) or len({name for name, _ in keys}) > 1:
        names = ", ".join(sorted(path.name for path in paths))
        raise InputError(f"{bag} contains several recordings ({names}); give the path of one")
    return sorted(paths, key=_parse_split_name)


def _parse_split_name(path: Path) -> tuple[str, int]:
    """Return the recording's name and the split index of the storage file at `path`."""
    for pattern in _SPLIT_NAME_PATTERNS:
        if match := pattern.fullmatch(path.name):
            return match["name"], int(match["index"])
    return path.name, 0


def open_bag_file(path: Path, stack: ExitStack, on_warning: Callable[[str], None]) -> BagFile:
    """Open the storage file at `path` until `stack` closes.

    Call `on_warning` if the file needed recovery. Raise InputError if no message is readable.
    """
    source, magic = path, _read_magic(path)
    if magic.startswith(ZSTD_MAGIC):
        source = stack.enter_context(open_temporary_directory()) / "decompressed"
        with (
            zstd.open(path) as compressed,
            source.open("wb") as decompressed,
            suppress(EOFError, zstd.ZstdError),  # the partial output is recovered below
        ):
            shutil.copyfileobj(compressed, decompressed)
        magic = _read_magic(source)
    if magic.startswith(_ROS1_MAGIC):
        try:
            return _open_reader(path, Ros1Reader(source), stack)
        except Exception as error:  # rosbags raises many types, even a bare AssertionError
            raise InputError(
                f"ROS 1 bag {path} is truncated, damaged or too old "
                f"({str(error) or 'invalid index'}); "
                "run `rosbag reindex` on it, or `rosbag fix` if it is old"
            ) from None
    is_mcap = magic.startswith(_MCAP_MAGIC)
    if not (is_mcap or magic.startswith(_SQLITE_MAGIC)):
        cause = "is not a bag" if magic else "is empty"
        raise InputError(
            f"{path} {cause}; give a ROS 2 bag directory, or an .mcap, .db3 or .bag file"
        )
    # If the recorder was killed, the newest messages are in SQLite's write-ahead log.
    wal_path = Path(f"{source}-wal")
    if not (wal_path.exists() and wal_path.stat().st_size):
        with suppress(Exception):
            reader = ChunkedMcapReader(source) if is_mcap else _create_sqlite_reader(source)
            return _open_reader(path, reader, stack)
    recovered = _recover_file(path, source, stack, is_mcap=is_mcap)
    if message_count := sum(connection.msgcount for connection in recovered.connections):
        on_warning(f"{path} is truncated or damaged; recovered {message_count:,} messages")
        return recovered
    recovery_command = "mcap recover" if is_mcap else "sqlite3 FILE .recover"
    raise InputError(
        f"{path} is truncated or damaged, and no message is readable; try `{recovery_command}`"
    )


def _recover_file(path: Path, source: Path, stack: ExitStack, *, is_mcap: bool) -> BagFile:
    """Recover `source`, the uncompressed content of `path`. On failure there are no connections."""
    try:
        if is_mcap:
            return BagFile(path, *recover_mcap(source))
        database_path = recover_sqlite(source, stack.enter_context(open_temporary_directory()))
        return _open_reader(path, _create_sqlite_reader(database_path), stack)
    except ImportError as error:
        raise InputError(f"cannot recover {path}: {error}; run `pip install mcap`") from None
    except Exception:  # sqlite3 and rosbags raise many exception types
        return BagFile(path, [], lambda _: iter(()))


def _read_magic(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(16)
    except OSError as error:
        raise InputError(f"cannot read bag file {path}: {error.strerror}") from None


def _create_sqlite_reader(path: Path) -> Sqlite3Reader:
    return Sqlite3Reader(Path(quote(str(path))))  # rosbags builds a URI without escaping


def _open_reader(path: Path, reader: Any, stack: ExitStack) -> BagFile:
    reader.open()
    stack.callback(reader.close)
    return BagFile(path, list(reader.connections), reader.messages)
