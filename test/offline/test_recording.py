import dataclasses
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from pf_localization.formats.beacon_file import read_beacons
from pf_localization.formats.map_file import read_map
from pf_localization.formats.tum import read_tum
from pf_localization.models.records import (
    OccupancyMap,
    Odometry,
    PointCloud,
    PointCloudMap,
    PositionFix,
)
from pf_localization.offline.cli import main
from pf_localization.offline.job import ReplayJob
from pf_localization.offline.recording import record as record_drive
from pf_localization.simulation.cloud_sensors import SpinningLidar
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.ground import follow_ground
from pf_localization.simulation.routes import Route
from pf_localization.simulation.scenarios import SCENARIOS
from pf_localization.simulation.sensors import Wheels
from pf_localization.simulation.worlds_3d import create_garage

ROOT = Path(__file__).parents[2]


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def assert_recording_matches(directory, drive):
    """Assert that the files in `directory`, read as `replay` reads them, equal `drive`."""
    files = {name: directory / f"{name}.yaml" for name in ("map", "beacons")}
    files = {name: path for name, path in files.items() if path.exists()}
    assert (read_map(files["map"]).digest if "map" in files else None) == (
        drive.map and drive.map.digest
    )
    assert (read_beacons(files["beacons"]) if "beacons" in files else {}) == drive.beacons
    stamps, poses = read_tum(directory / "reference.tum")
    assert poses[:, :2] == pytest.approx(
        np.array([drive.truth(time_s * 1e9)[:2] for time_s in stamps]), abs=1e-4
    )
    with ReplayJob(directory / "bag", **files).open() as open_job:
        records = [
            record
            for record in open_job.stream.read_records()
            if not isinstance(record, OccupancyMap)
        ]

    def get_sort_key(record):
        return record.stamp, record.topic.lstrip("/"), getattr(record, "child_frame", "")

    for actual_record, expected_record in zip(
        sorted(records, key=get_sort_key), sorted(drive, key=get_sort_key), strict=True
    ):
        assert get_sort_key(actual_record) == get_sort_key(expected_record)
        if isinstance(expected_record, Odometry):
            expected_record = dataclasses.replace(expected_record, twist=(0, 0, 0))
        if isinstance(expected_record, PositionFix):
            assert actual_record.covariance.aa > 100
            expected_record = dataclasses.replace(
                expected_record,
                yaw=0,
                frame="map",
                covariance=expected_record.covariance._replace(aa=actual_record.covariance.aa),
            )
        for field in dataclasses.fields(expected_record):
            actual, expected = (
                getattr(actual_record, field.name),
                getattr(expected_record, field.name),
            )
            if field.name == "transform" and expected:
                actual, expected = np.hstack(actual), np.hstack(expected)
            if not isinstance(expected, str | None):
                np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=0, err_msg=field.name)
            elif field.name != "topic":
                assert actual == expected


@pytest.mark.parametrize("name", ["laser", "beacons", "position"])
def test_bundled_bags_match_the_simulated_scenarios(name):
    """To regenerate a bag: pf-localization simulate NAME --out demo/bags/NAME."""
    scenario = SCENARIOS[name]
    assert_recording_matches(
        ROOT / "demo/bags" / name, scenario.create_drive(scenario.duration_s, 1)
    )


def test_every_record_type_round_trips_through_a_bag(tmp_path):
    assert (
        run_cli("simulate", "fused", "--out", tmp_path, "--seed", 7, "--duration", 60).exit_code
        == 0
    )
    assert_recording_matches(tmp_path, SCENARIOS["fused"].create_drive(60, 7))


@pytest.mark.parametrize(
    ("name", "max_rmse"),
    [
        ("position", 0.3),
        ("beacons", 0.3),
        ("gnss", 3),
        ("laser", 0.05),
        ("kidnap", 3),
        ("fused", 3),
        ("planar", 2.5),
    ],
)
def test_printed_command_replays_the_scenario(name, max_rmse, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output_directory = Path("-it's a $drive")
    replay_command = run_cli(
        "simulate", name, f"--out={output_directory}", "--duration", 20
    ).output.splitlines()[-1]
    program, *arguments = shlex.split(replay_command)
    assert program == "pf-localization"
    assert run_cli(*arguments).exit_code == 0
    assert (
        json.loads((output_directory / "replay/summary.json").read_text())["error"]["rmse"]
        < max_rmse
    )


@pytest.mark.parametrize("name", ["cloud", "depth_camera"])
def test_printed_command_replays_clouds_on_the_grid(name, tmp_path):
    output = run_cli("simulate", name, "--out", tmp_path, "--duration", 2).output
    assert run_cli(*shlex.split(output.splitlines()[-1])[1:]).exit_code == 0
    assert json.loads((tmp_path / "replay/summary.json").read_text())["error"]["rmse"] < 0.025


def test_clouds_their_map_and_the_elevation_round_trip(tmp_path):
    garage = create_garage()
    route = follow_ground(Route.starting(18, 2).move(0.1), garage, [1.5])
    drive = Drive(route, Wheels(), SpinningLidar(garage, column_count=20, dropout=0.1))
    record_drive(drive, tmp_path)
    with ReplayJob(tmp_path / "bag", map=tmp_path / "map.pcd").open() as open_job:
        records = list(open_job.stream.read_records())
    cloud_map = next(record for record in records if isinstance(record, PointCloudMap))
    assert np.array_equal(cloud_map.points + cloud_map.offset, drive.cloud_map.points)
    actual, expected = (
        next(record for record in source if isinstance(record, PointCloud))
        for source in (records, drive)
    )
    assert np.array_equal(actual.points, expected.points, equal_nan=True)
    assert actual.times * actual.time_scale + actual.time_offset == pytest.approx(expected.times)
    reference = np.loadtxt(tmp_path / "reference.tum")[0, 1:]
    assert reference == pytest.approx(np.hstack(route.get_transform(0)), abs=1e-6)


def test_help_lists_every_scenario():
    assert [name for name in SCENARIOS if name not in run_cli("simulate", "--help").output] == []


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [(["lazer"], "choose from position"), (["laser", "--duration", "nan"], "--duration must be")],
)
def test_invalid_arguments_print_a_one_line_error(arguments, expected_error, tmp_path):
    result = run_cli("simulate", *arguments, "--out", tmp_path)
    assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
    assert expected_error in result.output


def test_existing_output_is_not_overwritten(tmp_path):
    (tmp_path / "map.yaml").write_text("existing")
    result = run_cli("simulate", "laser", "--out", tmp_path)
    assert result.exit_code == 1
    assert "map.yaml exists already" in result.output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]
