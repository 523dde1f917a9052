"""End-to-end tests of `pf-localization compare`, and of replaying detections."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from support import localize

from pf_localization.offline.cli import main
from pf_localization.offline.compare import BASELINES, compare_filters
from pf_localization.offline.job import ReplayJob
from pf_localization.offline.recording import record
from pf_localization.offline.replay import replay_bag
from pf_localization.simulation.drive import Drive, create_textbook_drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.scenarios import ANCHORS
from pf_localization.simulation.sensors import Fixes, Gnss, Radio, Wheels, mount
from pf_localization.simulation.worlds import OFFICE_LAP, office
from pf_localization.smc.filter import PROPOSALS

PLANAR_CONFIG = Path(__file__).parents[2] / "config" / "planar.yaml"
ROUTE = Route.around(OFFICE_LAP, 12, speed=1.0)
NONLINEAR_BASELINES = "extended Kalman", "unscented Kalman", "histogram"


def record_job(directory, drive, **fields):
    record(drive, directory)
    files = {name: directory / f"{name}.yaml" for name in ("map", "beacons")}
    job_fields = {name: path for name, path in files.items() if path.exists()}
    job_fields |= {"reference": directory / "reference.tum", "initial_pose": drive.route.start}
    return ReplayJob(directory / "bag", **job_fields | fields)


def compare_by_name(job):
    return {result.name: result for result in compare_filters(job)}


def invoke_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_all_filters_and_replay_agree_on_linear_gaussian_model(tmp_path):
    job = record_job(
        tmp_path, create_textbook_drive(100, 1), params=PLANAR_CONFIG, initial_pose=None
    )
    results = compare_by_name(job)
    assert list(results) == [*PROPOSALS, *BASELINES]
    kalman_rmse = results["Kalman"].error["rmse"]
    for name, result in results.items():
        assert result.error["rmse"] == pytest.approx(
            kalman_rmse, rel=0.03 if name in PROPOSALS else 1e-3
        )
        assert (result.update_count, result.notes) == (101, [])
        assert result.seconds > 0
    summary = replay_bag(replace(job, values={"proposal": "adapted"}), tmp_path / "out")
    assert results["adapted"].error == pytest.approx(summary["error"], abs=1e-4)


def test_ranges_require_nonlinear_filter(tmp_path):
    wheels = Wheels(scale=1.03, drift=0.03)
    results = compare_by_name(record_job(tmp_path, Drive(ROUTE, wheels, Radio(ANCHORS, rate=4))))
    assert "cannot take /range" in results["Kalman"].notes[0]
    assert (results["Kalman"].update_count, results["Kalman"].error) == (0, {})
    dead_reckoning_rmse = localize(Drive(ROUTE, wheels)).rmse
    for name in NONLINEAR_BASELINES:
        assert results[name].error["rmse"] < dead_reckoning_rmse / 2


def test_kalman_filter_reports_nonlinear_motion_model(tmp_path):
    job = record_job(tmp_path, Drive(ROUTE, Wheels(), Fixes(rate=2)))
    kalman_result = compare_by_name(job)["Kalman"]
    assert "the motion is not linear; set robot_model_type" in kalman_result.notes[0]
    assert kalman_result.error == {}


def test_baselines_skip_scans_and_use_remaining_sensors(tmp_path):
    results = compare_by_name(
        record_job(tmp_path, Drive(ROUTE, Wheels(), Laser(office()), Fixes(rate=2)))
    )
    for name in NONLINEAR_BASELINES:
        assert results[name].notes == ["cannot take /scan: scans need particles"]
        assert results[name].update_count == 25
        assert results["bootstrap"].error["rmse"] < results[name].error["rmse"] < 0.3


def test_baselines_initialize_from_bootstrap_filter_without_initial_pose(tmp_path):
    route, gnss = (
        Route.around([(0, 0), (90, 0), (90, 50)], 40, speed=3),
        Gnss(rate=1, mount=mount(1)),
    )
    job = record_job(tmp_path, Drive(route, Wheels(), gnss), initial_pose=None, datum=gnss.datum)
    for name, result in compare_by_name(job).items():
        if name in NONLINEAR_BASELINES:
            assert "started once bootstrap was tracking" in result.notes[0]
            assert result.error["rmse"] < 0.71  # the RMSE of the raw fixes


@pytest.fixture(scope="module")
def fork_arguments(tmp_path_factory):
    """The arguments of the replay command that `simulate fork` prints."""
    output = invoke_cli("simulate", "fork", "--out", tmp_path_factory.mktemp("fork")).output
    return shlex.split(output.splitlines()[-1])[1:]


def test_table_reports_unsupported_detector_model(fork_arguments):
    output = invoke_cli("compare", fork_arguments[1], *fork_arguments[4:]).output
    assert "RMSE (m)" in output
    assert "Kalman, extended Kalman, unscented Kalman: cannot take /detection" in output
    assert output.count("adapted falls back to bootstrap where a detector") == 1
    (histogram_row,) = [
        line.split() for line in output.splitlines() if line.startswith("histogram")
    ]
    assert histogram_row[-1] == "151"


def test_table_omits_errors_without_reference(tmp_path):
    record(create_textbook_drive(5), tmp_path)
    output = invoke_cli("compare", tmp_path / "bag", "--params", PLANAR_CONFIG).output
    assert "ms per step" in output
    assert "RMSE" not in output


def test_fork_scenario_replay_converges_to_true_branch(fork_arguments):
    assert "/detection: 151 used" in invoke_cli(*fork_arguments).output
    last_row = (Path(fork_arguments[3]) / "estimates.csv").read_text().splitlines()[-1].split(",")
    assert [float(value) for value in last_row[1:3]] == pytest.approx([32, 10.2], abs=0.3)
    assert last_row[8] == "tracking"


@pytest.mark.parametrize("command", ["replay", "compare"])
@pytest.mark.parametrize(
    ("assignment", "expected_message"),
    [
        ("detector_places=[]", "unknown detector"),
        ("detector_places=[1,2,3,4]", "give x and y for each topic"),
    ],
)
def test_invalid_detector_positions_are_rejected(
    fork_arguments, command, assignment, expected_message
):
    result = invoke_cli(
        command,
        fork_arguments[1],
        *fork_arguments[2 if command == "replay" else 4 :],
        "--set",
        assignment,
    )
    assert result.exit_code == 1
    assert expected_message in result.output.splitlines()[-1]


def test_nonlinear_filters_have_rmse_below_3_m_on_recorded_fixes(data):
    directory = data / "position" / "compiegne"
    initial_pose = tuple(yaml.safe_load((directory / "sequence.yaml").read_text())["initial_pose"])
    job = ReplayJob(
        directory / "bag", initial_pose=initial_pose, reference=directory / "reference.tum"
    )
    results = compare_by_name(job)
    for name in (*PROPOSALS, *NONLINEAR_BASELINES):
        assert results[name].error["rmse"] < 3.0
