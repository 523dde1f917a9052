"""A user's installed sensor package, through the command line."""

import json
import subprocess
import sys

import pytest
import yaml
from plugin_package import COMPASS, MARKER, install_package

from pf_localization.offline.recording import record
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Wheels
from pf_localization.simulation.worlds import OFFICE_LAP

BROKEN = "sonar=acme_sensors.broken:Sonar"


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """A bag whose only sensor topic, /marker, has a type that the built-in input also takes."""
    route = Route.around(OFFICE_LAP, 15, speed=1.0)
    drive = Drive(route, Wheels(rate=10), Fixes(topic="marker", yaw_sigma=0.05))
    record(drive, directory := tmp_path_factory.mktemp("recording"))
    return directory


def run_command(*arguments):
    script = "from pf_localization.offline.cli import main; main()"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "Traceback" not in result.stderr
    return result


def run_replay(recording, directory, *assignments):
    """Return the process and the content of summary.json, which is None after a failure."""
    options = [word for assignment in assignments for word in ("--set", assignment)]
    options += ["--reference", recording / "reference.tum", "--out", directory / "out"]
    result = run_command("replay", recording / "bag", *options)
    path = directory / "out/summary.json"
    return result, None if result.returncode else json.loads(path.read_text())


@pytest.mark.parametrize("has_entry_point", [True, False])
def test_replay_localizes_with_plugin(has_entry_point, recording, tmp_path, monkeypatch):
    install_package(tmp_path, monkeypatch, [MARKER] * has_entry_point)
    assignments = [] if has_entry_point else [f"sensor_plugins={MARKER}"]
    result, summary = run_replay(recording, tmp_path, "marker_noise=0.25", *assignments)
    assert result.stderr == ""
    assert "marker: /marker" in result.stdout
    assert "position: /marker" not in result.stdout
    assert summary["topics"]["/marker"] == {"used": 76, "dropped": {}}
    assert summary["learned"]["marker_noise"] == 0.25
    assert summary["error"]["median"] < 0.28  # that of the measurements is 0.35 m
    assert summary["states"]["tracking"] > 100


def test_two_plugins_share_one_topic(recording, tmp_path, monkeypatch):
    install_package(tmp_path, monkeypatch, [MARKER])
    assignments = f"sensor_plugins=[{COMPASS},{MARKER}]", "compass_topic=marker"
    _, summary = run_replay(recording, tmp_path, *assignments)
    assert summary["topics"]["/marker"] == {"used": 152, "dropped": {}}


def test_plugin_exception_names_plugin_file_and_line(recording, tmp_path, monkeypatch):
    path = install_package(tmp_path, monkeypatch, [MARKER]) / "models.py"
    line = path.read_text().splitlines().index("    def log_likelihood(self, states):") + 3
    result, summary = run_replay(recording, tmp_path, "marker_fault=log_likelihood")
    assert f"marker.log_likelihood: RuntimeError: injected fault ({path}:{line})" in result.stderr
    assert summary["topics"]["/marker"]["dropped"] == {"plugin error": 75}


def test_broken_entry_point_warns_unless_requested(recording, tmp_path, monkeypatch):
    package = install_package(tmp_path, monkeypatch, [MARKER, BROKEN], broken="\nimport no_driver")
    message = (
        f"sensor plugin {BROKEN}: ModuleNotFoundError: No module named 'no_driver' "
        f"({package}/broken.py:2)\n"
    )
    result, _ = run_replay(recording, tmp_path, "sonar_topic=")
    assert (result.returncode, result.stderr) == (0, f"Warning: ignoring {message}")
    for assignment in "sonar_topic=sonar", f"sensor_plugins={BROKEN}":
        result, _ = run_replay(recording, tmp_path, assignment)
        assert (result.returncode, result.stderr) == (1, f"Error: {message}")


def test_compare_runs_plugin_in_every_nonlinear_filter(recording, tmp_path, monkeypatch):
    install_package(tmp_path, monkeypatch, [MARKER])
    result = run_command("compare", recording / "bag", "--reference", recording / "reference.tum")
    rows = {line[:17].strip(): line[17:].split() for line in result.stdout.splitlines()}
    for name in "bootstrap", "auxiliary", "adapted", "hybrid", "extended Kalman", "histogram":
        assert float(rows[name][1]) < 0.25, result.stdout


def test_suite_accepts_plugin_from_params_file_or_settings(recording, tmp_path, monkeypatch):
    install_package(tmp_path, monkeypatch)
    plugins = {"sensor_plugins": [MARKER]}
    (tmp_path / "params.yaml").write_text(yaml.safe_dump({"/**": {"ros__parameters": plugins}}))
    suite = {
        "bag": str(recording / "bag"),
        "reference": str(recording / "reference.tum"),
        "variants": {"wide": {"marker_noise": 0.4}},
        "thresholds": {"median": 0.25},
        "bags": {"params": {"params": "params.yaml"}, "settings": {"settings": plugins}},
    }
    (path := tmp_path / "suite.yaml").write_text(yaml.safe_dump(suite))
    result = run_command("evaluate", path, "--jobs", 1)
    assert result.returncode == 0, result
    path.write_text(path.read_text().replace("marker_noise", "marker_nois"))
    assert "did you mean marker_noise" in run_command("evaluate", path).stderr


def test_settings_command_lists_plugins_unless_excluded(tmp_path, monkeypatch):
    install_package(tmp_path, monkeypatch, [MARKER])
    page = run_command("settings", "--plugin", COMPASS).stdout
    assert all(
        f"| `{name}` |" in page for name in ("marker_noise", "marker_topic", "compass_topic")
    )
    assert "marker_" not in run_command("settings", "--no-plugins").stdout


def test_malformed_entry_point_file_only_warns(tmp_path, monkeypatch):
    install_package(tmp_path, monkeypatch, ["no separator"])
    result = run_command("settings", "--plugin", MARKER)
    assert "invalid entry_points.txt" in result.stderr
    assert "marker_noise" in result.stdout


def test_help_imports_no_plugin(tmp_path, monkeypatch):
    install_package(tmp_path, monkeypatch, [BROKEN], broken="print('imported')")
    for arguments in ["--help"], ["replay", "--help"], ["settings", "--help"]:
        assert "imported" not in run_command(*arguments).stdout
    assert "imported" in run_command("settings").stdout
