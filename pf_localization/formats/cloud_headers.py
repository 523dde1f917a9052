"""Parse the headers of PCD and PLY files. Invalid content raises ValueError with the cause."""

from typing import Any, BinaryIO, NamedTuple

import numpy as np

from pf_localization.models.geometry import Transform3D

_MAX_HEADER_SIZE = 1 << 16  # bytes
_PLY_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_PLY_TYPE_CODES = {
    name: code
    for names, code in (
        ("char int8", "i1"),
        ("uchar uint8", "u1"),
        ("short int16", "i2"),
        ("ushort uint16", "u2"),
        ("int int32", "i4"),
        ("uint uint32", "u4"),
        ("int64", "i8"),
        ("uint64", "u8"),
        ("float float32", "f4"),
        ("double float64", "f8"),
    )
    for name in names.split()
}
_MAX_VALUE_COUNT = 10_000  # per point; PCL's largest descriptor has 1,980


class CloudHeader(NamedTuple):
    """`point_type` has one scalar field per value. `origin` is the pose of the points' frame."""

    point_count: int
    point_type: "np.dtype[Any]"  # not subscriptable in numpy 1.21
    encoding: str  # ascii, binary or binary_compressed
    origin: Transform3D = Transform3D()


def read_pcd_header(file: BinaryIO) -> CloudHeader:
    """Read up to the first point. VIEWPOINT is applied, as by PCL's viewer and CloudCompare."""
    try:
        from pypcd4 import MetaData
    except ImportError as error:
        raise ValueError(
            f"PCD files need pypcd4 ({error}); run `pip install pypcd4`, or use a PLY file"
        ) from None
    lines = _read_header_lines(file, "DATA")
    entries = {words[0]: words[1:] for words in map(str.split, lines)}
    if "COUNT" not in entries:  # optional in PCL
        lines.append("COUNT" + " 1" * len(entries.get("FIELDS", ())))
    try:
        metadata = MetaData.parse_header([line for line in lines if not line.startswith("VERSION")])
    except (ValueError, IndexError) as error:
        problems = error.errors() if hasattr(error, "errors") else []  # pydantic's are multi-line
        causes = [f"{str(problem['loc'][0]).upper()}: {problem['msg']}" for problem in problems]
        raise ValueError(f"its header is invalid ({causes[0] if causes else error})") from None
    if len({*map(len, (metadata.fields, metadata.size, metadata.type, metadata.count))}) > 1:
        raise ValueError("FIELDS, SIZE, TYPE and COUNT differ in length")
    if sum(metadata.count) > _MAX_VALUE_COUNT:
        raise ValueError(f"COUNT adds up to more than {_MAX_VALUE_COUNT:,} values per point")
    if metadata.points != metadata.width * metadata.height:
        raise ValueError(
            f"POINTS {metadata.points} is not WIDTH {metadata.width} x HEIGHT {metadata.height}"
        )
    try:
        point_type = metadata.build_dtype()
    except KeyError as error:
        raise ValueError(f"TYPE and SIZE {error} are not a number type") from None
    x, y, z, qw, qx, qy, qz = metadata.viewpoint
    norm = float(np.linalg.norm([qx, qy, qz, qw]))
    if not (norm and np.isfinite([x, y, z, norm]).all()):
        raise ValueError(f"VIEWPOINT {metadata.viewpoint} is not a pose")
    origin = Transform3D((x, y, z), (qx / norm, qy / norm, qz / norm, qw / norm))
    encoding = metadata.data.value
    if encoding not in ("ascii", "binary", "binary_compressed"):
        raise ValueError(f"DATA is {encoding}, not ascii, binary or binary_compressed")
    return CloudHeader(metadata.points, point_type, encoding, origin)


def read_ply_header(file: BinaryIO) -> CloudHeader:
    """Read up to the first vertex. Later elements, such as a mesh's faces, are ignored.

    The PLY libraries with a compatible licence read only whole files, at several times their size.
    """
    encoding, element, point_count = "", "", 0
    fields: list[tuple[str, str]] = []
    for line in _read_header_lines(file, "end_header"):
        match line.split():
            case ["format", name, _] if name in _PLY_BYTE_ORDERS:
                encoding = name
            case ["element", element, count] if count.isdecimal():
                if element == "vertex":
                    point_count = int(count)
                elif int(count) and not fields:
                    raise ValueError(f"its first element is {element!r}, not 'vertex'")
            case ["property", kind, name] if element == "vertex" and kind in _PLY_TYPE_CODES:
                fields.append((name, _PLY_TYPE_CODES[kind]))
            case ["property", *_] if element != "vertex":
                pass
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"its header line {line[:80]!r} is not supported")
    if not encoding:
        raise ValueError("its header has no format line")
    point_type = np.dtype(fields).newbyteorder(_PLY_BYTE_ORDERS[encoding])  # type: ignore[arg-type]
    return CloudHeader(point_count, point_type, encoding.partition("_")[0])


def _read_header_lines(file: BinaryIO, last_keyword: str) -> list[str]:
    """Return the non-empty lines up to the one that starts with `last_keyword`."""
    lines, size = [], 0
    while data := file.readline(_MAX_HEADER_SIZE - size):
        size += len(data)
        if line := data.decode("utf-8-sig", errors="replace").strip():
            lines.append(line)
            if line.split()[0] == last_keyword:
                return lines
    if not size:
        raise ValueError("it is empty")
    if lines and lines[0].startswith("version https://git-lfs"):
        raise ValueError("it is a Git LFS pointer; run `git lfs pull`")
    raise ValueError(f"its header has no {last_keyword} line; it is truncated or in another format")
