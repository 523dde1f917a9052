import math

import pytest

from pf_localization.errors import InputError
from pf_localization.formats.beacon_file import MAX_BYTES, read_beacons
from pf_localization.formats.landmark_file import read_landmarks
from pf_localization.models.geometry import Transform3D
from pf_localization.models.maps.map_set import Landmark
from pf_localization.offline.recording import write_landmarks


@pytest.fixture
def path(tmp_path):
    return tmp_path / "landmarks.yaml"


def test_entry_forms(path):
    path.write_text(
        "landmarks:\n"
        "  007: [1, 2]\n"
        "  0x10: {x: 1, y: 2, z: 3}\n"
        "  a: {position: [1, 2, 3]}\n"
        "  b: {position: {x: 1, y: 2}, orientation: {w: 0.8, x: 0.6, y: 0, z: 0}}\n"
        "  c: {x: 1, y: 2, orientation: [0, 0, 1.01, 0]}\n"
    )
    assert read_landmarks(path) == {
        "007": Landmark((1, 2, 0)),
        "16": Landmark((1, 2, 3)),
        "a": Landmark((1, 2, 3)),
        "b": Landmark((1, 2, 0), (0.6, 0, 0, 0.8)),
        "c": Landmark((1, 2, 0), (0, 0, 1, 0)),
    }


def test_yaw_is_the_direction_that_an_upright_tag_faces(path):
    path.write_text("landmarks: {dock: {position: [1, 2, 3], yaw: 2}}")
    tag = Transform3D(*read_landmarks(path)["dock"])
    assert tag.rotate_vector((0, 0, 1)) == pytest.approx((math.cos(2), math.sin(2), 0))
    assert tag.rotate_vector((0, 1, 0)) == pytest.approx((0, 0, 1))


@pytest.mark.parametrize(
    "value",
    [
        "[1]",
        "[1, 2, 3, 0.5]",
        "[1, .nan]",
        "{position: [1, 2], yaw: 90}",
        "{position: [1, 2], orientation: [0, 0, 0, 0]}",
        "{position: [1, 2], orientation: [0, 0, 1.57]}",
        "{position: [1, 2], orientation: 1}",
        "{position: [1, 2], yaw: 0, orientation: [0, 0, 0, 1]}",
        "{position: [1, 2], heading: 1}",
        "{yaw: 1}",
    ],
)
def test_invalid_entry_is_named(path, value):
    path.write_text(f"landmarks: {{good: [0, 0], dock: {value}}}")
    with pytest.raises(InputError, match=r"landmark file .*: landmark 'dock' must be \[x, y, z\]"):
        read_landmarks(path)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("beacons: {a: [1, 2]}", "requires a `landmarks:` mapping"),
        ("landmarks: {16: [1, 2], 0x10: [3, 4]}", "defines landmark '16' twice"),
        ("landmarks: {a: [1, 2]}\nb: {position: [1, 2]}", "'b' is not under `landmarks:`"),
        ("#" * (MAX_BYTES + 1), "exceeds 5,000,000 bytes"),
    ],
    ids=["beacons", "duplicate", "indentation", "size"],
)
def test_invalid_file_is_rejected(path, text, expected_message):
    path.write_text(text)
    with pytest.raises(InputError, match=expected_message):
        read_landmarks(path)


def test_one_file_holds_beacons_and_landmarks(path, caplog):
    path.write_text("beacons: {x: [1, 2]}\nlandmarks: {x: [3, 4]}")
    assert read_beacons(path) == {"x": (1, 2, 0)}
    assert read_landmarks(path) == {"x": Landmark((3, 4, 0))}
    assert not caplog.records


def test_written_file_round_trips(path):
    landmarks = {"no": Landmark((1.0, 2.0, 3.0)), "07": Landmark((5e6, 0.0, 0.0), (0.6, 0, 0, 0.8))}
    write_landmarks(path, landmarks)
    assert read_landmarks(path) == landmarks
