"""The pose file is written atomically, and corrupt content raises InputError."""

import json
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pf_localization.errors import InputError
from pf_localization.formats.pose_file import SavedPose, read_pose, select_amcl_format, write_pose
from pf_localization.models.geometry import Covariance, Pose

SAVED_POSE = SavedPose(Pose(500_000.1, -2.5, 3.0), Covariance(1, 0.1, 0, 2, 0, 3), 'a "map"', "abc")
AMCL_TEXT = (
    "timestamp: 17.25\nframe_id: map\nx: 1.500000\ny: -2.000000\nz: 0.000000\nyaw: 0.750000\n"
)
WRITER_SCRIPT = """
import itertools, pathlib, sys
from pf_localization.formats.pose_file import *
for k in itertools.count():
    write_pose(pathlib.Path(sys.argv[1]), SavedPose(Pose(k, k, 0), Covariance(), "map", "abc"))
    if k == 0:
        print(flush=True)
"""


def test_pose_round_trips_exactly(tmp_path):
    path = tmp_path / "new directory" / "pose.json"
    assert read_pose(path) is None
    write_pose(path, SAVED_POSE)
    assert read_pose(path) == SAVED_POSE
    assert list(path.parent.iterdir()) == [path]


def test_byte_order_mark_and_crlf_are_accepted(tmp_path):
    write_pose(path := tmp_path / "pose.json", SAVED_POSE)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert read_pose(path) == SAVED_POSE


def test_sigkill_during_write_leaves_valid_file(tmp_path):
    path = tmp_path / "pose.json"
    for attempt in range(5):
        with subprocess.Popen(
            [sys.executable, "-c", WRITER_SCRIPT, path], stdout=subprocess.PIPE
        ) as writer:
            try:
                writer.stdout.readline()
                for _ in range(50 + attempt):  # Each read sees what a crash would leave.
                    assert read_pose(path).frame == "map"
                    time.sleep(0.0002)
            finally:
                writer.kill()
        x, y, _ = read_pose(path).pose
        assert x == y


@pytest.mark.parametrize(
    ("old", "new", "expected_error"),
    [
        ('"version": 1', '"version": 2', "version is 2"),
        ("-2.5", "NaN", "not finite"),
        ('"yaw"', '"heading"', "missing key 'yaw'"),
        ("}\n}", "}", "line"),
    ],
)
def test_corrupt_file_error_names_the_cause(tmp_path, old, new, expected_error):
    write_pose(path := tmp_path / "pose.json", SAVED_POSE)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=expected_error):
        read_pose(path)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sampled_from(["version", "pose", "covariance"]),
    st.recursive(st.none() | st.integers(2) | st.text(), st.lists, max_leaves=3),
)
def test_value_of_wrong_type_is_rejected(tmp_path_factory, key, value):
    write_pose(path := tmp_path_factory.getbasetemp() / "invalid.json", SAVED_POSE)
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: value}))
    with pytest.raises(InputError, match="unreadable"):
        read_pose(path)


def test_unwritable_path_error_names_the_setting(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="saved_pose_filepath"):
        write_pose(tmp_path / "file" / "pose.json", SAVED_POSE)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_amcl_file_is_read_with_unknown_map(tmp_path, newline):
    (path := tmp_path / "pose").write_bytes(f"# x: 9\n{AMCL_TEXT}".replace("\n", newline).encode())
    assert read_pose(path) == SavedPose(Pose(1.5, -2, 0.75), Covariance(), "map", None)
    assert select_amcl_format(path, default=False)


@pytest.mark.parametrize(
    ("old", "new"), [("yaw: 0.750000", ""), ("1.5", "1,5"), ("1.500000", "nan")]
)
def test_incomplete_amcl_file_is_rejected(tmp_path, old, new):
    (path := tmp_path / "pose").write_text(AMCL_TEXT.replace(old, new))
    with pytest.raises(InputError, match="unreadable"):
        read_pose(path)


def test_amcl_format_has_amcl_lines_and_keeps_map_digest(tmp_path):
    saved_pose = SavedPose(Pose(1.5, -2, 0.75), Covariance(), "map", "abc")
    write_pose(path := tmp_path / "pose", saved_pose, amcl_format=True)
    timestamp, *lines = (line for line in path.read_text().splitlines() if line[0] != "#")
    assert timestamp.startswith("timestamp: ")
    assert lines == AMCL_TEXT.splitlines()[1:]
    assert read_pose(path) == saved_pose


@pytest.mark.parametrize("default", [False, True])
def test_existing_file_keeps_its_format_even_if_truncated(tmp_path, default):
    path = tmp_path / "pose"
    assert select_amcl_format(path, default=default) == default
    for amcl_format in False, True:
        write_pose(path, SAVED_POSE, amcl_format=amcl_format)
        for length in None, 40, 5:
            path.write_bytes(path.read_bytes()[:length])
            assert select_amcl_format(path, default=default) == amcl_format
    path.write_bytes(bytes(100))  # as after a power loss
    assert select_amcl_format(path, default=default) == default


@pytest.mark.parametrize("text", ["image: map.pgm\n", '{"version": 2}', "x: 1\nwidth: 2\n"])
def test_file_with_other_content_is_not_selected_for_writing(tmp_path, text):
    (path := tmp_path / "pose").write_text(text)
    with pytest.raises(InputError, match="is not a saved pose; set saved_pose_filepath"):
        select_amcl_format(path, default=False)


@pytest.mark.parametrize("amcl_format", [False, True])
def test_height_and_3d_map_digest_round_trip(tmp_path, amcl_format):
    saved_pose = SavedPose(Pose(1.5, -2, 0.75), Covariance(), "map", "", -3.25, "def")
    write_pose(tmp_path / "pose", saved_pose, amcl_format=amcl_format)
    assert read_pose(tmp_path / "pose") == saved_pose
