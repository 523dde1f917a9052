"""Read a 3D map from a PCD or PLY file in chunks, so that memory does not depend on its fields."""

import io
import os
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import InputError, UnusableError, escape_text
from pf_localization.formats.cloud_headers import CloudHeader, read_pcd_header, read_ply_header
from pf_localization.formats.lzf_stream import MAX_COMPRESSION_RATIO, decompress_pieces
from pf_localization.formats.map_points import CHUNK_POINT_COUNT, build_point_cloud_map
from pf_localization.formats.yaml_file import expand_home_directory
from pf_localization.models.geometry import Transform3D
from pf_localization.models.records import MAX_MAP_POINTS, PointCloudMap


def read_point_cloud_map(path: str | Path) -> PointCloudMap:
    """Load the PCD or PLY file at `path`, without its non-finite points. Raise InputError."""
    read_header = read_ply_header if Path(path).suffix.lower() == ".ply" else read_pcd_header
    try:
        with expand_home_directory(path).open("rb") as file:
            header = read_header(file)
            _validate_header(header)
            chunks = _CHUNK_READERS[header.encoding](file, header)
            if header.origin != Transform3D():
                axes = (1, 0, 0), (0, 1, 0), (0, 0, 1)
                rotation = np.array([header.origin.rotate_vector(axis) for axis in axes])
                chunks = (chunk @ rotation + header.origin.translation for chunk in chunks)
            return build_point_cloud_map(chunks, header.point_count)
    except OSError as error:
        raise InputError(f"cannot read map file {path}: {error.strerror}") from None
    except MemoryError:
        raise InputError(f"map file {path} does not fit in memory; downsample it") from None
    except ValueError as error:
        cause = error.detail if isinstance(error, UnusableError) else str(error)
        raise InputError(f"map file {path}: {escape_text(cause)}") from None


def _validate_header(header: CloudHeader) -> None:
    if not header.point_count:
        raise ValueError("it has 0 points; export the map again")
    if header.point_count > MAX_MAP_POINTS:
        raise ValueError(
            f"{header.point_count:,} points exceed {MAX_MAP_POINTS:,}; crop or downsample it"
        )
    names = header.point_type.names or ()
    if not {"x", "y", "z"} <= set(names):
        raise ValueError(f"it needs the fields x, y and z, but has {' '.join(names[:10])!r}")


def _read_ascii_chunks(file: BinaryIO, header: CloudHeader) -> Iterator[NDArray[Any]]:
    """Parse float64 whatever the declared type, which keeps all digits of UTM coordinates."""
    names = header.point_type.names or ()
    columns = [*map(names.index, "xyz"), len(names) - 1]  # The last one detects a short line.
    with io.TextIOWrapper(file, "latin-1") as text:
        for start in range(0, header.point_count, CHUNK_POINT_COUNT):
            count = min(CHUNK_POINT_COUNT, header.point_count - start)
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", UserWarning)  # about blank lines
                    chunk = np.loadtxt(text, usecols=columns, max_rows=count, ndmin=2)
            except (ValueError, IndexError) as error:
                raise ValueError(
                    f"each point must be a line of {len(names)} numbers, but after point "
                    f"{start:,}: {str(error)[:200]}"
                ) from None
            if len(chunk) < count:
                raise _build_truncation_error(start + len(chunk), header.point_count, "points")
            yield chunk[:, :3]


def _read_binary_chunks(file: BinaryIO, header: CloudHeader) -> Iterator[NDArray[Any]]:
    point_size = header.point_type.itemsize
    _check_remaining_size(file, header.point_count * point_size)
    for start in range(0, header.point_count, CHUNK_POINT_COUNT):
        count = min(CHUNK_POINT_COUNT, header.point_count - start)
        rows = np.frombuffer(file.read(count * point_size), header.point_type, count)
        yield np.column_stack([rows[name] for name in "xyz"])


def _read_compressed_chunks(file: BinaryIO, header: CloudHeader) -> Iterator[NDArray[Any]]:
    """Decompress PCD's single LZF block, which holds one field after another."""
    _check_remaining_size(file, 8)
    compressed_size, size = struct.unpack("<II", file.read(8))
    _check_remaining_size(file, compressed_size)
    count, fields = header.point_count, header.point_type.fields
    assert fields is not None
    if size != count * header.point_type.itemsize or size > MAX_COMPRESSION_RATIO * compressed_size:
        raise ValueError(
            f"its {compressed_size:,} compressed bytes declare {size:,} bytes, for {count:,} "
            f"points of {header.point_type.itemsize} bytes; export the map again"
        )
    columns = [np.empty(count, fields[name][0]) for name in "xyz"]
    position = 0
    try:
        for piece in decompress_pieces(file, compressed_size, size):
            for name, column in zip("xyz", columns, strict=True):
                start = position - count * fields[name][1]  # of the piece, in the column's bytes
                overlap = column.view(np.uint8)[max(start, 0) : max(start + len(piece), 0)]
                overlap[:] = np.frombuffer(piece, np.uint8)[max(-start, 0) :][: len(overlap)]
            position += len(piece)
    except ValueError:
        raise ValueError("its compressed data is damaged; copy or export the map again") from None
    for start in range(0, count, CHUNK_POINT_COUNT):
        yield np.column_stack([column[start : start + CHUNK_POINT_COUNT] for column in columns])


def _check_remaining_size(file: BinaryIO, expected_size: int) -> None:
    if (size := os.fstat(file.fileno()).st_size - file.tell()) < expected_size:
        raise _build_truncation_error(size, expected_size, "bytes of data")


def _build_truncation_error(count: int, expected_count: int, unit: str) -> ValueError:
    return ValueError(
        f"it is truncated, with {count:,} of {expected_count:,} {unit}; copy or export it again"
    )


_CHUNK_READERS = {
    "ascii": _read_ascii_chunks,
    "binary": _read_binary_chunks,
    "binary_compressed": _read_compressed_chunks,
}
