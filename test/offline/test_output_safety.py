"""`replay` and `simulate` destroy no data, and leave nothing behind when interrupted."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

from pf_localization.offline.cli import main
from pf_localization.offline.report.animation import FILE_SUFFIXES
from pf_localization.offline.results import CHECKSUM_FILE
from pf_localization.offline.staging import open_temporary_directory

COMMAND = [sys.executable, "-c", "from pf_localization.offline.cli import main; main()"]
OUTPUT_NAMES = ["estimates.csv", "trajectory.tum", "summary.json", "report.html"]
REPLAY_ARGUMENTS = "replay", "drive/bag", "--out", "out"


def invoke_cli(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_replay_is_rejected(expected_message, *options):
    files = read_files()
    result = invoke_cli(*REPLAY_ARGUMENTS, *options)
    assert (result.exit_code, len(result.output.splitlines())) == (1, 1), result.output
    assert expected_message in result.output
    assert read_files() == files


@pytest.fixture(autouse=True)
def _record_drive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert invoke_cli("simulate", "position", "--duration", "2", "--out", "drive").exit_code == 0


@pytest.mark.parametrize("has_previous_run", [False, True])
@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_user_file_with_output_name_is_preserved(name, has_previous_run):
    Path("out").mkdir()
    if has_previous_run:
        invoke_cli(*REPLAY_ARGUMENTS)
    shutil.copyfile("drive/reference.tum", f"out/{name}")
    assert_replay_is_rejected(f"out/{name} exists already")


@pytest.mark.parametrize("names", [*([name] for name in OUTPUT_NAMES), OUTPUT_NAMES[:2]], ids=str)
def test_results_copied_to_new_directory_are_preserved(names):
    invoke_cli("replay", "drive/bag", "--out", "previous")
    Path("out").mkdir()
    for name in names:
        shutil.copy(f"previous/{name}", "out")
    assert_replay_is_rejected(f"out/{names[0]} exists already")


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_edited_result_is_preserved_and_run_succeeds_after_it_is_moved(name):
    invoke_cli(*REPLAY_ARGUMENTS)
    path = Path("out", name)
    path.write_text(path.read_text().rstrip() + " \n")
    assert_replay_is_rejected(f"out/{name} exists already")
    path.rename(name)
    assert invoke_cli(*REPLAY_ARGUMENTS, "--seed", "2").exit_code == 0


def test_results_without_checksums_are_replaced_only_if_consistent():
    invoke_cli(*REPLAY_ARGUMENTS)
    Path("out", CHECKSUM_FILE).unlink()
    assert invoke_cli(*REPLAY_ARGUMENTS).exit_code == 0
    Path("out", CHECKSUM_FILE).unlink()
    shutil.copyfile("drive/reference.tum", "out/trajectory.tum")
    assert_replay_is_rejected("exists already")


def test_results_of_release_0_1_0_without_quality_column_are_replaced():
    invoke_cli(*REPLAY_ARGUMENTS)
    Path("out", CHECKSUM_FILE).unlink()
    path = Path("out/estimates.csv")
    header, *rows = (line.rsplit(",", 4)[0] for line in path.read_text().splitlines())
    nan_row = "0.000000000,nan,nan,nan,nan,nan,nan,nan,searching,nan"
    path.write_text("\n".join([header, nan_row, *rows, ""]))
    assert invoke_cli(*REPLAY_ARGUMENTS).exit_code == 0
    assert path.read_text().startswith(f"{header},quality,z,roll,pitch\n")


def test_no_report_option_preserves_copied_report():
    invoke_cli("replay", "drive/bag", "--out", "previous")
    Path("out").mkdir()
    shutil.copy("previous/report.html", "out")
    for _ in range(2):
        assert invoke_cli(*REPLAY_ARGUMENTS, "--no-report").exit_code == 0
        assert Path("out/report.html").exists()


@pytest.mark.parametrize("create_link", [os.symlink, os.link])
def test_previous_output_that_is_an_input_is_preserved(create_link):
    invoke_cli(*REPLAY_ARGUMENTS)
    create_link("out/trajectory.tum", "link.tum")
    assert_replay_is_rejected("would replace the input link.tum", "--reference", "link.tum")


def test_map_image_named_by_setting_is_preserved():
    invoke_cli("simulate", "laser", "--duration", "1", "--out", "lidar")
    options = "--set", "map_file=lidar/map.yaml", "--animation", "lidar/map.png"
    assert_replay_is_rejected("would replace the input lidar/map.png", *options)


@pytest.mark.parametrize("suffix", FILE_SUFFIXES)
def test_repeated_run_replaces_own_outputs_but_no_other_image(suffix):
    options = "--animation", f"particles{suffix}"
    for seed in "12":
        assert invoke_cli(*REPLAY_ARGUMENTS, *options, "--seed", seed).exit_code == 0
    with Image.open(options[1]) as animation:
        size = animation.size
    Image.new("RGB", size, "white").save(options[1])
    assert_replay_is_rejected("choose another --animation", *options)


def test_simulate_preserves_dangling_symlink():
    Path("reference.tum").symlink_to("unmounted/reference.tum")
    assert "exists already" in invoke_cli("simulate", "position", "--out", ".").output
    assert Path("reference.tum").is_symlink()


def interrupt_simulation(signal_number):
    """Send `signal_number` while `simulate` writes to new/out. Return the exit code and stderr."""
    command = [*COMMAND, "simulate", "position", "--duration", "20000", "--out", "new/out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not list(Path("new/out").glob(".unfinished_*/bag")):
            time.sleep(0.01)
        process.send_signal(signal_number)
        return process.wait(30), process.stderr.read()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.usefixtures("default_signal_dispositions")
def test_interrupt_leaves_no_files_and_no_traceback(signal_number):
    expected = 128 + signal_number, f"Interrupted by {signal_number.name}\n"
    assert interrupt_simulation(signal_number) == expected
    assert not Path("new").exists()


def test_later_run_removes_only_abandoned_staging_directories():
    with open_temporary_directory(Path("drive")) as active_directory:
        interrupt_simulation(signal.SIGKILL)
        (abandoned_directory,) = Path("new/out").iterdir()
        abandoned_directory.rename(Path("drive", abandoned_directory.name))
        user_directory = Path("drive/.unfinished_baseline")
        invoke_cli("replay", "drive/bag", "--no-report", "--out", str(user_directory))
        assert invoke_cli("replay", "drive/bag", "--out", "drive").exit_code == 0
        names = {path.name for path in Path("drive").glob(".unfinished_*")}
        assert names == {active_directory.name, user_directory.name}
