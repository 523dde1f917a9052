"""Execute a suite's runs on a local thread pool or a Dask cluster.

Each run is a separate `replay` process, so a crash or an out-of-memory kill affects only that run.
"""

import json
import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NamedTuple
from urllib.parse import quote
from uuid import uuid4

from pf_localization.errors import InputError
from pf_localization.offline.command_line import build_replay_arguments, format_replay_command
from pf_localization.offline.evaluation.process import TERMINATION_TIMEOUT_S, run_cli_process
from pf_localization.offline.evaluation.suite import ERROR_METRICS, TRACKING_METRIC, Run
from pf_localization.offline.interrupts import call_with_timeout
from pf_localization.offline.job import ReplayJob
from pf_localization.offline.results import (
    REPORT_FILE,
    RESULT_FILES,
    SUMMARY_FILE,
    check_result_file,
)
from pf_localization.offline.staging import (
    InputFiles,
    open_temporary_directory,
    remove_abandoned_directories,
)

CONNECT_TIMEOUT_S = 10
UNFINISHED_ERROR = "not finished: evaluate was interrupted or is still running"
_CANCEL_TIMEOUT_S = TERMINATION_TIMEOUT_S + 2
_cancelled_evaluation_ids: set[str] = set()  # of this process, which may be a Dask worker

log = logging.getLogger("pf_localization")


@dataclass(frozen=True)
class RunResult:
    """The `metrics` of a completed run, or the `error` message of a failed one.

    `output` holds the replay command, followed by its stdout and stderr.
    """

    run: Run
    metrics: dict[str, float] = field(default_factory=dict)
    error: str = ""
    output: str = ""
    duration_s: float = 0.0

    @property
    def failure_message(self) -> str:
        """`error`, or else the violated thresholds. A missing metric violates its threshold."""
        violations = []
        for name, threshold in self.run.thresholds.items():
            if (value := self.metrics.get(name)) is None:
                violations.append(f"no {name}: no pose is within the reference's time range")
            elif not (value >= threshold if name == TRACKING_METRIC else value <= threshold):
                relation = "is below" if name == TRACKING_METRIC else "exceeds"
                violations.append(f"{name} {value:.4g} {relation} the threshold {threshold:g}")
        return self.error or "; ".join(violations)

    @property
    def status(self) -> str:
        return "ERROR" if self.error else "MISS" if self.failure_message else "pass"


class Workers(NamedTuple):
    """An `executor`, and a function that calls its argument in each of the executor's processes."""

    executor: Executor
    broadcast: Callable[[Callable[[], None]], object]


def add_run_inputs(inputs: InputFiles, runs: Sequence[Run], timeout_s: float | None) -> None:
    """Add the files that `runs` read to `inputs`, waiting at most `timeout_s` per distinct job."""

    def add_job_inputs(job: ReplayJob) -> None:
        inputs.add_paths(job.reference, job.map, job.beacons, job.landmarks, job.params, job.bag)
        inputs.add_settings({**job.values, **({"map_file": str(job.map)} if job.map else {})})
        with suppress(InputError, OSError):  # The run reports invalid settings.
            if job.params and job.params.is_file():  # A pipe can be read only once.
                inputs.add_settings(job.load_settings().overrides)

    logging.disable(logging.WARNING)  # Each run logs the warnings about its settings.
    try:
        for job in {(run.name, run.variant): run.job for run in runs}.values():
            call_with_timeout(partial(add_job_inputs, job), timeout_s)
    finally:
        logging.disable(logging.NOTSET)


def check_run_outputs(inputs: InputFiles, runs: Sequence[Run], output_directory: Path) -> None:
    """Raise InputError if one of `runs` would replace one of `inputs` or other data."""
    for run in runs:
        for name in (*RESULT_FILES, REPORT_FILE):
            check_result_file(inputs, output_directory / _get_directory_name(run) / name)


def execute_runs(
    results: list[RunResult],
    workers: Workers,
    output_directory: Path | None,
    timeout_s: float | None,
    on_result: Callable[[], None],
) -> None:
    """Execute the run of each placeholder in `results`, replace it, and call `on_result`.

    Each run writes to a subdirectory of `output_directory`; None discards the output files.
    An exception, such as KeyboardInterrupt, stops the unfinished runs and keeps their placeholders.
    """
    evaluation_id, directory = uuid4().hex, output_directory and output_directory.absolute()
    # A worker enforces `timeout_s`. This also covers a missing or frozen one, and allows a retry.
    result_timeout_s = timeout_s and 2 * timeout_s + CONNECT_TIMEOUT_S
    pending: dict[Future[RunResult], int] = {}
    finished: SimpleQueue[Future[RunResult]] = SimpleQueue()

    def store_result(future: Future[RunResult]) -> None:
        index = pending[future]
        results[index] = _get_result(results[index].run, future)
        del pending[future]

    try:
        for index, result in enumerate(results):
            arguments = result.run, directory, timeout_s, evaluation_id
            pending[future := workers.executor.submit(execute_run, *arguments)] = index
            future.add_done_callback(finished.put)
        while pending:
            store_result(finished.get(timeout=result_timeout_s))
            on_result()
    except Empty:
        error = f"timed out: no result arrived in {result_timeout_s:g} s; check the workers"
        for index in pending.values():
            results[index] = RunResult(results[index].run, error=error)
        _cancel_evaluation(workers, evaluation_id, list(pending))
    except BaseException:
        for future in _cancel_evaluation(workers, evaluation_id, list(pending)):
            store_result(future)
        raise


def _cancel_evaluation(
    workers: Workers, evaluation_id: str, futures: list[Future[RunResult]]
) -> set[Future[RunResult]]:
    """Stop the runs of `evaluation_id`, and return those `futures` that complete in time."""
    with suppress(Exception):  # The scheduler may be unreachable.
        cancel = partial(_mark_cancelled, evaluation_id)
        call_with_timeout(partial(workers.broadcast, cancel), _CANCEL_TIMEOUT_S)
    return wait(futures, _CANCEL_TIMEOUT_S).done


def _mark_cancelled(evaluation_id: str) -> None:
    _cancelled_evaluation_ids.add(evaluation_id)


def _get_result(run: Run, future: Future[RunResult]) -> RunResult:
    try:
        return future.result()
    except CancelledError:
        return RunResult(
            run, error="the scheduler disconnected or cancelled the run; check its log"
        )
    except Exception as error:  # A cluster can raise any exception; the other runs must continue.
        return RunResult(run, error=f"could not be run: {type(error).__name__}: {error}")


def execute_run(
    run: Run, output_directory: Path | None, timeout_s: float | None, evaluation_id: str
) -> RunResult:
    """Replay `run` in a subprocess. On a cluster, this function executes on a worker."""
    start_time = time.monotonic()
    deadline = start_time + (timeout_s or math.inf)

    def should_stop() -> bool:
        return evaluation_id in _cancelled_evaluation_ids or time.monotonic() > deadline

    if evaluation_id in _cancelled_evaluation_ids:
        return RunResult(run, error=UNFINISHED_ERROR)
    flags = ["--start-at-reference"] if run.starts_at_reference else []
    with open_temporary_directory() as temporary_directory:
        run_directory = (
            output_directory / _get_directory_name(run) if output_directory else temporary_directory
        )
        arguments = [*build_replay_arguments(run.job, run_directory), *flags]
        exit_code, stdout, stderr = run_cli_process(
            arguments if output_directory else [*arguments, "--no-report"],
            temporary_directory,
            should_stop,
        )
        remove_abandoned_directories(run_directory)
        summary = json.loads((run_directory / SUMMARY_FILE).read_text()) if exit_code == 0 else {}
    result = RunResult(
        run,
        output=f"{format_replay_command(run.job, Path('out'), *flags)}\n{stdout}{stderr}",
        duration_s=time.monotonic() - start_time,
    )
    if exit_code is None:
        if evaluation_id in _cancelled_evaluation_ids:
            return replace(result, error=UNFINISHED_ERROR)
        message = f"timed out after {timeout_s:g} s; check the run's files, or increase --timeout"
        return replace(result, error=message)
    if exit_code < 0:
        message = f"replay was killed by signal {-exit_code}; if memory ran out, reduce --jobs"
        return replace(result, error=message)
    if exit_code:
        last_line = stderr.strip().rpartition("\n")[2].removeprefix("Error: ")
        return replace(result, error=last_line or f"replay exited with code {exit_code}")
    metrics = {
        name: value for name, value in summary.get("error", {}).items() if name in ERROR_METRICS
    }
    metrics[TRACKING_METRIC] = summary["states"].get("tracking", 0) / summary["rows"]
    return replace(result, metrics=metrics)


def _get_directory_name(run: Run) -> str:
    """Return BAG+VARIANT+seedN, with the names percent-encoded."""
    names = (quote(name, safe="") for name in (run.name, run.variant) if name)
    return "+".join([*names, f"seed{run.job.seed}"])


@contextmanager
def open_local_workers(max_workers: int | None) -> Iterator[Workers]:
    """Yield a thread pool. `max_workers` defaults to the CPU count available to this process."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ThreadPoolExecutor(max_workers or cpu_count) as executor:
        yield Workers(executor, lambda function: function())


@contextmanager
def open_cluster_workers(address: str) -> Iterator[Workers]:
    """Connect to the Dask scheduler at `address`, which retries the runs of a failed worker."""
    try:
        from distributed import Client, comm
    except ImportError:
        raise InputError("--cluster needs Dask; pip install 'dask[distributed]'") from None
    # The client logs a traceback on disconnection, which the result table reports in one line.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        comm.get_address_host_port(address)  # A Client with a malformed address hangs on close.
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, NotImplementedError):
        raise InputError(
            f"cannot connect to a Dask scheduler at {address}; start one and pass "
            "--cluster tcp://HOST:PORT"
        ) from None
    with client:
        if not client.nthreads():
            log.warning(f"the scheduler at {address} has no workers yet; waiting for a worker")
        yield Workers(client.get_executor(pure=False), client.run)
