"""Landmarks through `simulate`, `replay` and `evaluate`."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from landmark_records import convert_tags_to_transforms

from pf_localization.errors import InputError
from pf_localization.models.records import LandmarkDetections
from pf_localization.offline.cli import main
from pf_localization.offline.evaluation.suite import read_suite
from pf_localization.offline.job import ReplayJob
from pf_localization.offline.recording import record, write_bag, write_landmarks
from pf_localization.simulation.scenarios import SCENARIOS

CONFIG_DIRECTORY = Path(__file__).parents[2] / "config/landmarks"
TAG_DRIVE = SCENARIOS["apriltags"].create_drive(4, 1)


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def read_summary(directory):
    return json.loads(Path(directory, "summary.json").read_text())


def select_detections(records):
    return [item for item in records if isinstance(item, LandmarkDetections)]


def test_tags_round_trip_through_a_suite_entry():
    record(TAG_DRIVE, Path("drive"))
    Path("suite.yaml").write_text("bags: {a: {bag: drive/bag, landmarks: drive/landmarks.yaml}}")
    with read_suite(Path("suite.yaml"))[0].job.open() as job:
        detections = select_detections(job.stream.read_records())
    assert list(job.landmarks) == list(TAG_DRIVE.landmarks)
    for actual, expected in zip(job.landmarks.values(), TAG_DRIVE.landmarks.values(), strict=True):
        assert np.hstack(actual) == pytest.approx(np.hstack(expected), abs=1e-6)
    assert any(item.ids for item in detections)
    for actual, expected in zip(detections, select_detections(TAG_DRIVE), strict=True):
        assert (actual.stamp, actual.ids) == (expected.stamp, expected.ids)
        assert actual.positions == pytest.approx(expected.positions)
        assert not expected.ids or actual.orientations == pytest.approx(expected.orientations)


def test_only_topics_with_mapped_landmarks_are_selected():
    records = list(TAG_DRIVE)
    for item in select_detections(TAG_DRIVE):
        records.append(replace(item, topic="people", ids=("person",) * len(item.ids)))
        records.append(replace(item, topic="raw_tags"))
        records.append(replace(item, topic="rear_tags", sensor_frame="rear"))
    write_bag(Path("bag"), sorted(records, key=lambda item: item.stamp))
    write_landmarks(Path("tags.yaml"), TAG_DRIVE.landmarks)
    with ReplayJob(Path("bag"), landmarks=Path("tags.yaml")).open() as job:
        selection = job.stream.selection
    assert [source.topic for source in selection.sensors] == ["/landmarks", "/rear_tags"]
    assert selection.skipped_topics["/people"].startswith("unknown landmark 'person'")
    with pytest.raises(InputError, match="give --landmarks"), ReplayJob(Path("bag")).open():
        pass


@pytest.mark.parametrize("name", ["apriltags", "poles", "bearings", "reflectors"])
def test_printed_command_replays_the_scenario(name):
    command = run_cli("simulate", name, "--out", "drive", "--duration", 5).splitlines()[-1]
    run_cli(*shlex.split(command)[1:])
    summary = read_summary("drive/replay")
    topic = "/scan (reflectors)" if name == "reflectors" else "/landmarks"
    assert summary["topics"][topic]["used"] >= 25
    assert summary["error"]["rmse"] < 0.1
    assert summary["warnings"] == []
    assert Path("drive/replay/report.html").read_text().count('class="mark beacon"') > 10


def test_reflectors_need_no_occupancy_map():
    record(SCENARIOS["reflectors"].create_drive(5, 1), Path())
    options = "--params", CONFIG_DIRECTORY / "reflectors.yaml", "--landmarks", "landmarks.yaml"
    options += "--reference", "reference.tum", "--start-at-reference", "--no-report"
    run_cli("replay", "bag", "--out", "out", *options)
    summary = read_summary("out")
    assert summary["topics"]["/scan (reflectors)"] == {"used": 26, "dropped": {}}
    assert "/scan" not in summary["topics"]
    assert summary["error"]["rmse"] < 0.05


def test_tags_on_tf_are_replayed_and_may_pause():
    drive = SCENARIOS["docking"].create_drive(20, 1)
    record(drive, Path())
    end_stamp = select_detections(drive)[160].stamp
    records = (r for r in drive if r.stamp < end_stamp or not isinstance(r, LandmarkDetections))
    write_bag(Path("tf_bag"), convert_tags_to_transforms(records))
    options = "--params", CONFIG_DIRECTORY / "apriltag_ros.yaml", "--landmarks", "landmarks.yaml"
    options += "--reference", "reference.tum", "--start-at-reference", "--no-report"
    run_cli("replay", "tf_bag", "--out", "out", *options)
    summary = read_summary("out")
    assert summary["topics"]["/tf (tags)"]["used"] > 140
    assert summary["error"]["rmse"] < 0.1
    assert not any("(tags) has stopped" in warning for warning in summary["warnings"])
