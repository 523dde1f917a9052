"""PCD and PLY map files, as their writers save them, and damaged ones."""

import io
import struct
import sys

import numpy as np
import pytest
from cloud_payloads import build_cloud, serialize_message

from pf_localization.errors import InputError
from pf_localization.formats import cloud_file, lzf_stream
from pf_localization.formats.cloud_messages import convert_point_cloud_map
from pf_localization.formats.map_file import read_map_file

POINTS = np.random.default_rng(1).uniform(-50, 50, (250, 3)).astype(np.float32)
UTM_OFFSET = np.array([500_000.125, 5_400_000.25, 300])
ASCII_PCD = (
    "# .PCD v0.7\nVERSION 0.7\nFIELDS x y z _ i\nSIZE 4 4 4 1 4\nTYPE F F F U F\nCOUNT 1 1 1 2 1\n"
    "WIDTH 2\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS 2\nDATA ascii\n1 2 3 0 0 9\n4 5 6 0 0 9\n"
)
ASCII_PLY = (
    "ply\nformat ascii 1.0\ncomment café\nelement vertex 2\nproperty float x\nproperty float y\n"
    "property float z\nelement face 1\nproperty list uchar int vertex_indices\nend_header\n"
    "1 2 3\n4 5 6\n3 0 1 0\n"
)
ENCODINGS = "ascii", "binary", "binary_compressed"


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(cloud_file, "CHUNK_POINT_COUNT", 100)
    monkeypatch.setattr(lzf_stream, "PIECE_SIZE", 500)


def read_points(path):
    cloud_map = read_map_file(path)
    assert cloud_map.points.dtype == np.float32
    return cloud_map.points + np.array(cloud_map.offset)


def write_text(directory, text):
    path = directory / ("map.ply" if "ply" in text[:5] else "map.pcd")
    if path.suffix == ".pcd":
        pytest.importorskip("pypcd4")
    path.write_bytes(text.encode())
    return path


def write_pcd(path, points, encoding):
    pypcd4 = pytest.importorskip("pypcd4")
    columns, types = [np.zeros(len(points), np.uint16), *points.T], [points.dtype] * 3
    cloud = pypcd4.PointCloud.from_points(columns, ("ring", *"xyz"), [np.uint16, *types])
    cloud.save(path, pypcd4.Encoding(encoding))
    assert f"DATA {encoding}\n".encode() in path.read_bytes()
    return path


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("points", [POINTS, POINTS + UTM_OFFSET], ids=["local", "utm"])
def test_pcd_keeps_precision_and_omits_nan(tmp_path, encoding, points):
    with_nan = np.insert(points, [0] * 120 + [200], np.nan, axis=0)
    path = write_pcd(tmp_path / "map.pcd", with_nan, encoding)
    assert read_points(path) == pytest.approx(points, abs=2e-4)


@pytest.mark.parametrize(("order", "name"), [("<", "little"), (">", "big")])
def test_binary_ply_keeps_utm_precision(tmp_path, order, name):
    header = ASCII_PLY.partition("end_header")[0].replace("ascii", f"binary_{name}_endian")
    header = header.replace("vertex 2", "vertex 250\nproperty uchar red").replace("float", "double")
    rows = b"".join(struct.pack(order + "B3d", 7, *point) for point in POINTS + UTM_OFFSET)
    (path := tmp_path / "map.PLY").write_bytes(f"{header}end_header\n".encode() + rows + bytes(13))
    assert read_points(path) == pytest.approx(POINTS + UTM_OFFSET, abs=2e-4)


@pytest.mark.parametrize("text", [ASCII_PCD, ASCII_PLY], ids=["pcd", "ply"])
@pytest.mark.parametrize(
    ("prefix", "old", "new"),
    [("", "", ""), ("\ufeff", "\n", " \r\n"), ("", " ", "\t"), ("", "COUNT 1 1 1 2 1\n", "")],
)
def test_ascii_file_is_read_as_editors_save_it(tmp_path, text, prefix, old, new):
    path = write_text(tmp_path, prefix + text.replace(old, new))
    assert read_points(path).tolist() == [[1, 2, 3], [4, 5, 6]]


def test_viewpoint_is_the_pose_of_the_points(tmp_path):
    text = ASCII_PCD.replace("0 0 0 1 0 0 0", "5e+05 5400000.25 -3 0.7071068 0 0 0.7071068")
    expected = np.array([[499_998, 5_400_001.25, 0], [499_995, 5_400_004.25, 3]])
    assert read_points(write_text(tmp_path, text)) == pytest.approx(expected, abs=2e-4)


def test_digest_is_equal_for_a_file_and_a_message(tmp_path):
    (received,) = convert_point_cloud_map("map", serialize_message(build_cloud(POINTS)), 0)
    assert read_map_file(write_pcd(tmp_path / "a.pcd", POINTS, "binary")).digest == received.digest


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "it is empty"),
        (ASCII_PCD[:60], "no DATA line"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (ASCII_PCD[:-12], "truncated, with 1 of 2 points"),
        (ASCII_PCD[:-7], "a line of 6 numbers"),
        (ASCII_PCD.replace("4 5", "4,0 5"), "a line of 6 numbers.*4,0"),
        (ASCII_PCD.replace("POINTS 2", "POINTS 3"), "POINTS 3 is not WIDTH 2 x HEIGHT 1"),
        (ASCII_PCD.replace("SIZE 4 ", "SIZE "), "differ in length"),
        (ASCII_PCD.replace("SIZE 4", "SIZE 3"), "not a number type"),
        (ASCII_PCD.replace("ascii", "text"), "header is invalid .DATA"),
        (ASCII_PCD.replace("x y z", "x y h"), "needs the fields x, y and z"),
        (ASCII_PCD.replace("0 1 0 0 0", "0 0 0 0 0"), "VIEWPOINT"),
        (ASCII_PLY.replace("vertex 2", "vertex 0"), "it has 0 points"),
        (ASCII_PLY.replace("vertex 2", "vertex 200000001"), "200,000,001 points exceed"),
        (ASCII_PLY.replace("1 2 3\n4", "nan 2 3\ninf"), "all 2 points are NaN or infinite"),
        (ASCII_PLY.replace("float z", "half z"), "'property half z' is not supported"),
        (ASCII_PLY.replace("element v", "element camera 1\nelement v"), "first element"),
    ],
    ids=lambda value: value[-24:],
)
def test_invalid_file_gets_one_line_with_the_cause(tmp_path, text, expected):
    with pytest.raises(InputError, match=f"^map file .*{expected}.*$"):
        read_map_file(write_text(tmp_path, text))


@pytest.mark.parametrize("encoding", ENCODINGS[1:])
def test_truncated_binary_pcd_is_refused(tmp_path, encoding):
    path = write_pcd(tmp_path / "map.pcd", POINTS.round(), encoding)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="it is truncated"):
        read_map_file(path)


@pytest.mark.parametrize("level_count", [1, 2, 16, 256])
def test_piecewise_decompression_restores_the_data(level_count):
    lzf, random = pytest.importorskip("lzf"), np.random.default_rng(level_count)
    words = random.integers(0, level_count, (900, 9), np.uint8)
    data = words[random.integers(0, len(words), 9000)].tobytes()
    block = lzf.compress(data)
    pieces = list(lzf_stream.decompress_pieces(io.BytesIO(block), len(block), len(data)))
    assert b"".join(pieces) == data
    assert len(pieces) > len(block) // 2000


def test_damaged_compressed_pcd_is_refused(tmp_path):
    path = write_pcd(tmp_path / "map.pcd", POINTS.round(), "binary_compressed")
    path.write_bytes(path.read_bytes()[:-500] + b"\xff" * 500)
    with pytest.raises(InputError, match="compressed data is damaged"):
        read_map_file(path)


def test_missing_library_and_missing_file_name_the_cause(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"cannot read map file .*No such file"):
        read_map_file(tmp_path / "map.pcd")
    monkeypatch.setitem(sys.modules, "pypcd4", None)
    (tmp_path / "map.pcd").write_text(ASCII_PCD)
    with pytest.raises(InputError, match="pip install pypcd4"):
        read_map_file(tmp_path / "map.pcd")
