"""`pf-localization evaluate`."""

from pathlib import Path

import click

MAX_TIMEOUT_S = 1_000_000


@click.command("evaluate", short_help="Replay a suite of bags and check error thresholds.")
@click.argument("suite_path", type=Path, metavar="SUITE.yaml")
@click.option(
    "--junit",
    "junit_path",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    default="junit.xml",
    show_default=True,
    help="Path of the JUnit XML output.",
)
@click.option(
    "--out",
    "output_directory",
    type=Path,
    metavar="DIR",
    help="Output directory for each run's results and report.",
)
@click.option(
    "--jobs", type=click.IntRange(1), metavar="N", help="Concurrent runs. Default: the CPU count."
)
@click.option(
    "--timeout",
    "timeout_s",
    type=float,
    metavar="SECONDS",
    help="Stop a run after this time, and report it as an error. Default: no limit.",
)
@click.option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler: tcp://HOST:PORT.")
def run_evaluate(
    suite_path: Path,
    junit_path: Path,
    output_directory: Path | None,
    jobs: int | None,
    timeout_s: float | None,
    cluster: str | None,
) -> None:
    """Replay a suite of bags with several seeds and settings, and check error thresholds.

    The exit code is 1 if a run misses a threshold or fails to execute. docs/evaluation.md
    describes the suite file.
    """
    from tqdm import tqdm

    from pf_localization.errors import InputError
    from pf_localization.offline.evaluation.outputs import JunitFile, format_table
    from pf_localization.offline.evaluation.runs import (
        UNFINISHED_ERROR,
        RunResult,
        add_run_inputs,
        check_run_outputs,
        execute_runs,
        open_cluster_workers,
        open_local_workers,
    )
    from pf_localization.offline.evaluation.suite import read_suite
    from pf_localization.offline.staging import InputFiles

    inputs = InputFiles()
    inputs.add_paths(suite_path)
    junit_file = JunitFile(junit_path, suite_path.stem, inputs)
    try:
        if timeout_s is not None and not 0 < timeout_s <= MAX_TIMEOUT_S:
            raise InputError(
                f"--timeout must be above 0 and at most {MAX_TIMEOUT_S} seconds, got {timeout_s:g}"
            )
        runs = read_suite(suite_path, timeout_s)
        add_run_inputs(inputs, runs, timeout_s)
    finally:
        junit_file.remove_previous_results()
    junit_file.check_path()
    if output_directory:
        check_run_outputs(inputs, runs, output_directory)
    results = [RunResult(run, error=UNFINISHED_ERROR) for run in runs]
    with open_cluster_workers(cluster) if cluster else open_local_workers(jobs) as workers:
        junit_file.write_progress(results)
        try:
            with tqdm(total=len(runs), unit=" runs", leave=False, disable=None) as progress_bar:

                def report_progress() -> None:
                    progress_bar.update()
                    junit_file.write_progress(results)

                execute_runs(results, workers, output_directory, timeout_s, report_progress)
        finally:
            junit_file.write_results(results)
            click.echo(format_table(results))
    raise SystemExit(int(any(result.status != "pass" for result in results)))
