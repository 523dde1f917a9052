import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from xml.etree import ElementTree as ET

import psutil
import pytest
import yaml
from click.testing import CliRunner

from pf_localization.offline.cli import main
from pf_localization.offline.evaluation import runs
from pf_localization.offline.recording import record
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Wheels

VALID_ENTRY = {
    "bag": "${RECORDING}/bag",
    "reference": "${RECORDING}/reference.tum",
    "initial_pose": "reference",
    "thresholds": {"rmse": 0.3, "tracking": 0.9},
}
COMMAND = [sys.executable, "-c", "from pf_localization.offline.cli import main; main()"]
SPECIAL_CHARACTER_NAME = '../<b>&"é\x07'


@pytest.fixture(scope="module", autouse=True)
def _record_drive(tmp_path_factory):
    """Set $RECORDING to a 3 s drive, whose replay takes little more than the process start-up."""
    directory = tmp_path_factory.mktemp("recording")
    record(Drive(Route.starting(2, 7).move(1.5), Wheels(rate=10), Fixes()), directory)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("RECORDING", str(directory))
        yield


def run_evaluate(directory, bags, *options, **defaults):
    """Run `evaluate` on `bags`. Return the click result and the JUnit testsuite element."""
    suite_path, junit_path = directory / "suite.yaml", directory / "results/junit.xml"
    suite_path.write_text(yaml.safe_dump({"bags": bags, **defaults}, sort_keys=False))
    arguments = ["evaluate", suite_path, "--junit", junit_path, *options]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return result, ET.parse(junit_path).find("testsuite") if junit_path.exists() else None


def get_rmse_values(suite):
    return [float(element.get("value")) for element in suite.iterfind(".//property[@name='rmse']")]


def wait_until(predicate):
    deadline = time.monotonic() + 60
    while not (result := predicate()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def find_replay_processes(pid):
    """Return the child processes of `pid` that run `replay`."""
    with suppress(psutil.NoSuchProcess):
        return [child for child in psutil.Process(pid).children() if "replay" in child.cmdline()]
    return []


def test_each_variant_writes_results_to_output_directory(tmp_path):
    variants = {"many": {"min_particles": 800}, "few": {"min_particles": 60, "max_particles": 60}}
    result, suite = run_evaluate(
        tmp_path,
        {SPECIAL_CHARACTER_NAME: VALID_ENTRY},
        "--out",
        tmp_path / "out",
        variants=variants,
        seeds=[4],
    )
    assert result.exit_code == 0
    assert result.output.endswith("2 passed, 0 missed, 0 could not run\n")
    assert [case.get("classname") for case in suite] == ['../<b>&"é\\x07'] * 2
    few_directory, many_directory = sorted((tmp_path / "out").iterdir())
    summaries = [
        json.loads((directory / "summary.json").read_text())
        for directory in (many_directory, few_directory)
    ]
    assert [(summary["seed"], summary["settings"]["min_particles"]) for summary in summaries] == [
        (4, 800),
        (4, 60),
    ]
    assert get_rmse_values(suite) == [summary["error"]["rmse"] for summary in summaries]
    assert (few_directory / "report.html").exists()


def test_threshold_violation_gives_exit_code_1(tmp_path):
    result, suite = run_evaluate(
        tmp_path, {"strict": VALID_ENTRY | {"thresholds": {"rmse": 0.001}}}
    )
    assert result.exit_code == 1
    assert suite.find("testcase/failure").get("message").endswith("exceeds the threshold 0.001")


def test_invalid_inputs_do_not_abort_other_runs(tmp_path):
    (tmp_path / "corrupt.mcap").write_text("not a bag")
    (tmp_path / "disjoint.tum").write_text("5 2 7 0 0 0 0 1\n")
    bags = {
        "corrupt": VALID_ENTRY | {"bag": "corrupt.mcap"},
        "missing reference": VALID_ENTRY | {"reference": "missing.tum"},
        "disjoint stamps": VALID_ENTRY | {"reference": "disjoint.tum"},
        "valid": VALID_ENTRY,
    }
    result, suite = run_evaluate(tmp_path, bags)
    assert result.exit_code == 1
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "2"]
    _, corrupt_line, missing_reference_line, disjoint_line, valid_line, _ = (
        result.output.splitlines()
    )
    assert "ERROR" in corrupt_line
    assert "corrupt.mcap" in corrupt_line
    assert "ERROR: cannot read trajectory file" in missing_reference_line
    assert "MISS: no rmse" in disjoint_line
    assert valid_line.endswith("pass")


def test_killed_run_does_not_abort_other_runs(tmp_path):
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(
            run_evaluate, tmp_path, {"a": VALID_ENTRY}, "--jobs", 1, seeds=[1, 2]
        )
        wait_until(lambda: find_replay_processes(os.getpid()))[0].kill()
        result, suite = future.result()
    assert "killed by signal 9" in suite.find("testcase/error").get("message")
    assert result.output.endswith("1 passed, 0 missed, 1 could not run\n")


@pytest.fixture
def scheduler():
    """Yield a Dask scheduler on loopback, with no worker."""
    distributed = pytest.importorskip("distributed")
    loopback_options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, **loopback_options) as local_cluster:
        yield local_cluster


@pytest.fixture
def cluster(tmp_path, scheduler):
    """Yield the address of `scheduler` and its two worker processes."""
    with ExitStack() as stack:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        command += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
        command += ["--no-nanny", "--nthreads=1", f"--local-directory={tmp_path}"]
        workers = [stack.enter_context(subprocess.Popen(command)) for _ in range(2)]
        for worker in workers:
            stack.callback(worker.kill)
        scheduler.wait_for_workers(2, timeout=60)
        yield scheduler.scheduler_address, workers


def test_cluster_results_match_local_results_after_worker_is_killed(tmp_path, cluster):
    address, (killed_worker, _) = cluster
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(
            run_evaluate, tmp_path, {"a": VALID_ENTRY}, "--cluster", address, seeds=[1, 2]
        )
        (replay_process,) = wait_until(lambda: find_replay_processes(killed_worker.pid))
        killed_worker.kill()
        replay_process.kill()
        result, cluster_suite = future.result(timeout=120)
    assert result.exit_code == 0, result.output
    _, local_suite = run_evaluate(tmp_path, {"a": VALID_ENTRY}, seeds=[1, 2])
    assert get_rmse_values(cluster_suite) == get_rmse_values(local_suite)
    assert len(set(get_rmse_values(local_suite))) == 2


@pytest.fixture(params=["local", "cluster"])
def executor_options(request):
    """Return the options that select an executor, and the pids of its remote workers."""
    if request.param == "local":
        return ["--jobs", "2"], []
    address, workers = request.getfixturevalue("cluster")
    return ["--cluster", address], [worker.pid for worker in workers]


@pytest.fixture
def blocking_entry(tmp_path):
    """A suite entry whose reference blocks its reader, as on a stalled network mount."""
    os.mkfifo(tmp_path / "blocked.tum")
    return VALID_ENTRY | {"reference": "blocked.tum"}


def get_errors(junit_path):
    return [element.get("message") for element in ET.parse(junit_path).iter("error")]


def test_blocked_run_times_out(tmp_path, blocking_entry, executor_options):
    options, worker_pids = executor_options
    result, suite = run_evaluate(tmp_path, {"a": blocking_entry}, *options, "--timeout", 1)
    assert result.exit_code == 1
    assert suite.find("testcase/error").get("message").startswith("timed out after 1 s")
    assert not any(map(find_replay_processes, [os.getpid(), *worker_pids]))


def test_blocked_parameter_file_times_out(tmp_path):
    os.mkfifo(tmp_path / "params.yaml")
    entry = VALID_ENTRY | {"params": "params.yaml", "settings": {"plugin_noise": 1}}
    result, _ = run_evaluate(tmp_path, {"a": entry}, "--timeout", 0.5)
    assert "timed out after 0.5 s" in result.output


def test_timeout_applies_to_cluster_without_workers(tmp_path, scheduler, monkeypatch):
    address = scheduler.scheduler_address
    monkeypatch.setattr(runs, "CONNECT_TIMEOUT_S", 2)
    monkeypatch.setattr(runs, "_CANCEL_TIMEOUT_S", 0.1)
    result, _ = run_evaluate(tmp_path, {"a": VALID_ENTRY}, "--cluster", address, "--timeout", 0.1)
    assert "no result arrived in 2.2 s" in result.output


@pytest.mark.parametrize(
    ("executor_options", "signal_number"),
    [
        ("local", signal.SIGINT),
        ("local", signal.SIGHUP),
        ("local", signal.SIGKILL),
        ("cluster", signal.SIGTERM),
    ],
    indirect=["executor_options"],
)
@pytest.mark.usefixtures("default_signal_dispositions")
def test_interrupt_keeps_finished_results_and_stops_runs(
    tmp_path, blocking_entry, executor_options, signal_number
):
    options, worker_pids = executor_options
    suite_path, junit_path = tmp_path / "suite.yaml", tmp_path / "junit.xml"
    suite_path.write_text(yaml.safe_dump({"bags": {"a": blocking_entry, "b": VALID_ENTRY}}))
    command = [*COMMAND, "evaluate", suite_path, "--junit", junit_path, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: junit_path.exists() and len(get_errors(junit_path)) == 1)
            (child,) = (
                child for pid in (process.pid, *worker_pids) for child in find_replay_processes(pid)
            )
        finally:
            process.send_signal(signal_number)
        stderr = process.communicate(timeout=30)[1]
    if signal_number == signal.SIGKILL:
        with suppress(psutil.NoSuchProcess):
            wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE)
    else:
        assert stderr == f"Interrupted by {signal_number.name}\n"
        assert (process.returncode, child.is_running()) == (128 + signal_number, False)
    assert get_errors(junit_path) == [runs.UNFINISHED_ERROR]
    assert len(get_rmse_values(ET.parse(junit_path))) == 1


def test_junit_file_is_replaced_and_then_removed_for_invalid_suite(tmp_path):
    for name in "first", "second":
        _, suite = run_evaluate(tmp_path, {name: VALID_ENTRY}, "--out", tmp_path / "out")
        assert suite.find("testcase").get("classname") == name
    result, suite = run_evaluate(tmp_path, {"a": VALID_ENTRY}, unknown_key=1)
    assert (result.exit_code, suite) == (1, None)


def test_junit_file_of_another_test_runner_is_preserved(tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results/junit.xml").write_text(
        '<testsuites><testsuite name="pytest"><testcase name="a"/></testsuite></testsuites>'
    )
    result, suite = run_evaluate(tmp_path, {"a": VALID_ENTRY})
    assert (result.exit_code, suite.get("name")) == (1, "pytest")
    assert "choose another --junit" in result.output


def test_junit_document_is_written_once_to_a_pipe(tmp_path):
    (tmp_path / "suite.yaml").write_text(yaml.safe_dump({"bags": {"a": VALID_ENTRY}}))
    command = [*COMMAND, "evaluate", tmp_path / "suite.yaml", "--junit", "/dev/stdout"]
    assert subprocess.check_output(command).count(b"<testsuites>") == 1


def test_run_cannot_write_the_input_of_another_run(tmp_path):
    bags = {"a": VALID_ENTRY, "b": VALID_ENTRY | {"reference": "out/a+seed1/trajectory.tum"}}
    result, suite = run_evaluate(tmp_path, bags, "--out", tmp_path / "out")
    assert "would replace the input" in result.output
    assert (suite, (tmp_path / "out").exists()) == (None, False)


@pytest.mark.parametrize("scheme", ["tcp", "http"])
def test_unreachable_scheduler_gives_single_line_error(scheme, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(runs, "CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        address = f"{scheme}://127.0.0.1:{non_listening_socket.getsockname()[1]}"
        result, suite = run_evaluate(tmp_path, {"a": VALID_ENTRY}, "--cluster", address)
    assert (result.exit_code, suite) == (1, None)
    assert result.output.startswith(f"Error: cannot connect to a Dask scheduler at {address}")
