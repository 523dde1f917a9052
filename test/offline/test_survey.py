"""`survey` on simulated drives, whose beacons and tags are known."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from pf_localization.formats.beacon_file import read_beacons
from pf_localization.formats.landmark_file import read_landmarks
from pf_localization.models.maps.map_set import Landmark
from pf_localization.offline.cli import main
from pf_localization.offline.recording import record, write_beacons
from pf_localization.offline.survey import collection
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.landmarks import LandmarkDetector, TagCamera, create_wall_tag
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Radio, Wheels

BEACONS = {
    "a": (-1.0, -1.0, 2.0),
    "b": (7.0, -1.5, 2.5),
    "c": (7.5, 5.0, 1.5),
    "d": (-1.0, 5.0, 2.0),
}
LAP = Route.starting(0, 0).through((6, 0), (6, 4), (0, 4), (0, 0))
STRAIGHT = Route.starting(0, 0).through((6, 0))
WHEELS = Wheels(rate=5, noise=0.005, drift=0.01)
RADIO = Radio(BEACONS, sigma=0.03, scale=1.03, bias=0.1, rate=5)
DETECTOR = LandmarkDetector({name: Landmark(point) for name, point in BEACONS.items()}, rate=2)


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_survey(drive, *options, exit_code=0):
    if drive:
        record(drive, Path("drive"))
    arguments = "survey", "drive/bag", "--out", "surveyed.yaml", *map(str, options)
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def compute_errors(expected, *, is_aligned=False):
    """Return the horizontal errors (m) of surveyed.yaml, optionally after a rigid alignment."""
    surveyed = read_beacons("surveyed.yaml")
    assert surveyed.keys() == expected.keys()
    actual, truth = (
        np.array([complex(*file[name][:2]) for name in expected]) for file in (surveyed, expected)
    )
    if is_aligned:
        actual, truth = actual - actual.mean(), truth - truth.mean()
        actual *= np.exp(1j * np.angle(np.vdot(actual, truth)))
    return np.abs(actual - truth)


def test_odometry_and_ranges_give_a_file_that_replay_reads():
    names = "010", "no", 'a: "b" #c', "[ü]\u2028*x"
    beacons = dict(zip(names, BEACONS.values(), strict=True))
    run_survey(Drive(LAP, WHEELS, replace(RADIO, beacons=beacons), seed=1))
    errors, text = (
        compute_errors(beacons, is_aligned=True),
        Path("surveyed.yaml").read_text("utf-8"),
    )
    sigmas = np.array(re.findall(r"std x (\S+), y (\S+),", text), float)
    assert errors.max() < 0.2
    assert (errors < 3 * np.hypot(*sigmas.T)).all()
    assert sigmas.max() < 0.3
    assert compute_errors(beacons).max() < 0.4  # The drive starts at the origin.
    heights = [position[2] for position in read_beacons("surveyed.yaml").values()]
    assert heights == pytest.approx([position[2] for position in beacons.values()], abs=0.4)
    arguments = (
        "replay drive/bag --out out --no-report --beacons surveyed.yaml --set max_particles=500"
    )
    assert "tracking" in CliRunner().invoke(main, arguments.split(), catch_exceptions=False).output

    assert "exists already" in run_survey(None, exit_code=1)
    assert Path("surveyed.yaml").read_text("utf-8") == text


def test_fixes_give_the_global_frame():
    route = Route.starting(6, 4, math.pi).through((0, 4), (0, 0), (6, 0), (6, 4))
    run_survey(
        Drive(route, WHEELS, RADIO, Fixes(sigma=0.03, rate=2), seed=1), "--set", "max_particles=500"
    )
    assert compute_errors(BEACONS).max() < 0.25


def test_rough_file_gives_the_frame_and_keeps_an_unmeasured_beacon():
    expected = {name: (100 - y, 200 + x, z) for name, (x, y, z) in BEACONS.items()}
    offsets = (0.8, 0, 0), (-0.8, 0, 0), (0.8, 0, 0), (-0.8, 0, 0)
    rough = {
        name: np.add(expected[name], offset).tolist()
        for name, offset in zip(expected, offsets, strict=True)
    }
    write_beacons(Path("rough.yaml"), rough | {"far": (1.0, 2.0, 3.0)})
    output = run_survey(Drive(LAP, WHEELS, RADIO, seed=1), "--beacons", "rough.yaml")
    assert compute_errors(expected | {"far": (1.0, 2.0, 3.0)}).max() < 0.3
    assert re.search("'far' .* not measured", output)


def test_beacon_beside_a_straight_leg_is_reported_and_omitted():
    radio = Radio(
        {"side": (3.0, -2.0, 1.0)},
        sigma=0.03,
        topic="range",
        phase=0.01,
        active=lambda _, pose: pose.y < 1e-6 and pose.x < 5.9,
    )
    output = run_survey(Drive(LAP, WHEELS, RADIO, radio, seed=1))
    assert re.search("'side' is not in the file: its mirror image fits too; turn", output)
    assert compute_errors(BEACONS, is_aligned=True).max() < 0.2


def test_nlos_burst_does_not_move_its_beacon():
    def is_blocked(time, _):
        return 8 < time < 13

    blocked = replace(
        RADIO, beacons={"b": BEACONS["b"]}, bias=1.5, rate=2, phase=0.01, active=is_blocked
    )
    run_survey(Drive(LAP, WHEELS, RADIO, blocked, seed=1))
    assert compute_errors(BEACONS, is_aligned=True).max() < 0.2


@pytest.mark.parametrize(
    ("route", "sensors", "message"),
    [
        (
            Route.starting(0, 0).stand(10),
            (WHEELS, RADIO),
            r"no beacon; it covers about 0\.0 by 0\.0 m.*drive closer",
        ),
        (Route.starting(0, 0).stand(4), (WHEELS, DETECTOR), "no landmark; it covers about 0.0"),
        (STRAIGHT, (WHEELS, replace(RADIO, rate=20)), "no beacon.*mirror image"),
        (STRAIGHT, (RADIO,), "has no odometry"),
        (STRAIGHT, (WHEELS, Fixes()), "no ranges and no landmark detections"),
    ],
    ids=["parked", "parked_landmarks", "straight", "no_odometry", "no_ranges"],
)
def test_insufficient_drive_is_refused_with_the_reason(route, sensors, message):
    assert re.search(message, run_survey(Drive(route, *sensors, seed=1), exit_code=1))
    assert not Path("surveyed.yaml").exists()


def test_too_many_beacons_are_refused(monkeypatch):
    monkeypatch.setattr(collection, "PARAMETERS", replace(collection.PARAMETERS, max_point_count=3))
    assert "more than 3 beacons" in run_survey(Drive(STRAIGHT, WHEELS, RADIO, seed=1), exit_code=1)


def test_tags_get_positions_heights_and_orientations():
    tags = {
        "1": create_wall_tag(7.5, 0.5, 0.6, math.pi),
        "2": create_wall_tag(5.5, 5.5, 0.8, -math.pi / 2),
        "3": create_wall_tag(-1.5, 3.5, 0.4, 0.0),
    }
    run_survey(
        Drive(LAP, replace(WHEELS, drift=0.0), TagCamera(tags, rate=3, max_range=4), seed=1),
        "--initial-pose",
        0,
        0,
        0,
    )
    surveyed = read_landmarks("surveyed.yaml")
    assert surveyed.keys() == tags.keys()
    for name, (position, orientation) in surveyed.items():
        assert math.dist(position[:2], tags[name].position[:2]) < 0.3
        assert position[2] == pytest.approx(tags[name].position[2], abs=0.03)
        assert abs(np.dot(orientation, tags[name].orientation)) > math.cos(0.25 / 2)


def test_landmarks_that_are_seen_only_while_parked_keep_their_distances():
    detector = replace(DETECTOR, active=lambda time, _: time < 8)
    run_survey(Drive(Route.starting(0, 0).stand(9).move(1), WHEELS, detector, seed=1))
    for name, (position, _) in read_landmarks("surveyed.yaml").items():
        assert math.dist(position[:2], BEACONS[name][:2]) < 0.6


def test_bearings_from_one_position_are_refused():
    detector = replace(DETECTOR, is_bearing_only=True, active=lambda time, _: time < 8)
    drive = Drive(Route.starting(0, 0).stand(9).move(2), WHEELS, detector, seed=1)
    output = run_survey(drive, "--set", "landmark_bearing_only=true", exit_code=1)
    assert "from nearly one direction" in output


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_id_that_two_landmarks_share_is_reported_despite_huge_detections():
    class FaultyDetector(LandmarkDetector):
        def generate_records(self, route, random):
            for index, message in enumerate(super().generate_records(route, random)):
                if index % 3 == 0 and "a" in message.ids:
                    message.positions[message.ids.index("a")] = 1e300
                yield replace(message, ids=tuple(name.replace("d", "a") for name in message.ids))

    output = run_survey(Drive(LAP, WHEELS, FaultyDetector(DETECTOR.landmarks, rate=1), seed=1))
    assert "'a' is not in the file: its measurements fit no fixed position" in output
    assert read_landmarks("surveyed.yaml").keys() == {"b", "c"}
