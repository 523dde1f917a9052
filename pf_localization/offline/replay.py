"""Run the localizer on a bag and write the output files."""

import json
import logging
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple, Protocol

from pf_localization.errors import InputError
from pf_localization.formats.tum import read_reference, read_tum
from pf_localization.localizer import Localizer
from pf_localization.localizer.outputs import Estimate, TopicDiagnostics
from pf_localization.models.records import Record
from pf_localization.offline import metrics, results
from pf_localization.offline.bag.reordering import RecordStream
from pf_localization.offline.job import ReplayJob
from pf_localization.offline.logs import MAX_MESSAGES, collect_warnings
from pf_localization.offline.results import EstimateWriter, Summary
from pf_localization.offline.staging import InputFiles, stage_outputs

if TYPE_CHECKING:
    from pf_localization.offline.smoothing.output import SmoothedOutput

_NEVER_TRACKED_WARNING = (
    "the state was never tracking, so the poses are unreliable; check that the map, beacon or "
    "landmark file matches this bag, or pass --initial-pose"
)

log = logging.getLogger("pf_localization")


class Comparison(NamedTuple):
    """A reference trajectory and the errors against it. `errors` has at least one element."""

    reference: metrics.Trajectory
    errors: metrics.TrajectoryErrors


class Observer(Protocol):
    """Callbacks that receive a replay's estimates, to generate additional outputs."""

    def on_start(self, output_directory: Path, inputs: InputFiles) -> None:
        """Raise InputError if an additional output would replace one of `inputs` or other data."""

    def on_row(self, estimate: Estimate, localizer: Localizer) -> None:
        """Receive the `estimate` of each estimates.csv row that has a pose."""

    def on_update(self, estimate: Estimate, localizer: Localizer) -> None:
        """Receive the `estimate` of each measurement update."""

    def on_finish(
        self,
        staging_directory: Path,
        summary: Summary,
        localizer: Localizer,
        comparison: Comparison | None,
    ) -> None:
        """Write files to `staging_directory`. They are moved with the other output files."""


def replay_bag(
    job: ReplayJob,
    output_directory: Path,
    observers: Sequence[Observer] = (),
    *,
    progress: bool = False,
    smooth: bool = False,
) -> Summary:
    """Replay `job`, write the results to `output_directory` and return the summary.

    `progress` enables a progress bar, and `smooth` the smoothed trajectory's files. An InputError
    leaves `output_directory` unchanged.
    """
    with collect_warnings() as collector, ExitStack() as stack:
        reference = read_reference(job.reference) if job.reference else None
        open_job, inputs = stack.enter_context(job.open()), InputFiles()
        inputs.add_paths(job.bag, job.params, job.reference)
        inputs.add_settings(open_job.settings.overrides)
        check_output = partial(results.check_result_file, inputs)
        for name in results.RESULT_FILES:
            check_output(output_directory / name)
        smoothed = _create_smoothed_output() if smooth else None
        observers = [smoothed, *observers] if smoothed else observers
        for observer in observers:
            observer.on_start(output_directory, inputs)
        directory = stack.enter_context(stage_outputs(output_directory, "--out", check_output))
        stream = open_job.stream
        localizer = smoothed.create_localizer(open_job) if smoothed else open_job.create_localizer()
        stream.selection.log_summary()
        with results.open_estimate_writer(directory) as writer:
            records = stream.read_records(localizer.record_drop, progress=progress)
            elapsed_s = _process_records(localizer, records, stream, writer, observers)
        summary = _build_summary(localizer, stream, writer, elapsed_s)
        comparison = None
        if reference:
            comparison = _compare_trajectory(reference, directory / results.TRAJECTORY_FILE)
            summary["error"] = metrics.compute_statistics(comparison.errors) if comparison else {}
        summary["warnings"] = list(dict.fromkeys(summary["warnings"] + collector.get_warnings()))
        (directory / results.SUMMARY_FILE).write_text(json.dumps(summary, indent=2) + "\n")
        for observer in observers:
            observer.on_finish(directory, summary, localizer, comparison)
        results.write_checksums(directory)
    return summary


def _create_smoothed_output() -> "SmoothedOutput":
    from pf_localization.offline.smoothing.output import SmoothedOutput  # It imports scipy.

    return SmoothedOutput()


def _process_records(
    localizer: Localizer,
    records: Iterable[Record],
    stream: RecordStream,
    writer: EstimateWriter,
    observers: Sequence[Observer],
) -> float:
    """Feed `records` to `localizer` and return the time spent in it, in seconds.

    One row is written per odometry stamp, after all records with that stamp and before any
    record with a later one.
    """

    def write_row(stamp: int) -> float:
        """Return the time spent in `localizer`, in seconds."""
        start_time = perf_counter()
        estimate = localizer.estimate()
        duration_s = perf_counter() - start_time
        writer.write_row(stamp, estimate)
        if estimate is not None:
            for observer in observers:
                observer.on_row(estimate, localizer)
        return duration_s

    elapsed_s = 0.0
    pending_stamp = written_stamp = None
    for record in records:
        stamp = getattr(record, "stamp", 0)
        if (
            pending_stamp is not None
            and stamp != pending_stamp
            and (
                not getattr(record, "static", False)
                if stamp > pending_stamp
                else stream.advances_clock(record)
            )
        ):
            elapsed_s += write_row(pending_stamp)
            pending_stamp, written_stamp = None, pending_stamp
        start_time = perf_counter()
        estimates = localizer.feed(record)
        elapsed_s += perf_counter() - start_time
        if (odometry_stamp := localizer.odometry_stamp) != written_stamp:
            pending_stamp = odometry_stamp
        for estimate in estimates:
            for observer in observers:
                observer.on_update(estimate, localizer)
    return elapsed_s + (0.0 if pending_stamp is None else write_row(pending_stamp))


def _build_summary(
    localizer: Localizer, stream: RecordStream, writer: EstimateWriter, elapsed_s: float
) -> Summary:
    """Return the content of summary.json. Raise InputError if no measurement was used."""
    diagnostics, selection = localizer.get_diagnostics(), stream.selection
    topic_counts = {
        topic: _count_messages(diagnostics.topics.get(topic), stream.received_counts[topic])
        for topic in (selected_input.label for selected_input in selection.inputs)
    }
    for warning in localizer.get_sensor_warnings()[:MAX_MESSAGES]:
        log.warning("%s", warning)
    sensors = selection.sensors or selection.get_inputs("imu")
    has_measurements = any(topic_counts[sensor.label]["used"] for sensor in sensors)
    if not writer.state_counts or not has_measurements:
        causes = results.describe_failure(topic_counts, diagnostics.missing_inputs)
        raise InputError(f"no measurement in {stream.bag.path} could be used: {causes}")
    warnings = diagnostics.warnings[:MAX_MESSAGES]
    if not writer.state_counts["tracking"]:
        log.warning(_NEVER_TRACKED_WARNING)
        warnings.append(_NEVER_TRACKED_WARNING)
    return {
        "updates": diagnostics.update_count,
        "filter_seconds": elapsed_s - localizer.map_preparation_seconds,
        "topics": topic_counts,
        "skipped_topics": selection.skipped_topics,
        "rows": writer.state_counts.total(),
        "states": dict(writer.state_counts),
        "learned": diagnostics.learned,
        "warnings": warnings,
        "seed": localizer.seed,
        "settings": localizer.settings.overrides,
    }


def _count_messages(diagnostics: TopicDiagnostics | None, received_count: int) -> Summary:
    """Return a topic's used and dropped counts. Messages that are still queued count as dropped."""
    used, dropped = (diagnostics.used, dict(diagnostics.dropped)) if diagnostics else (0, {})
    if (queued_count := received_count - used - sum(dropped.values())) > 0:
        dropped["still waiting when the bag ended"] = queued_count
    return {"used": used, "dropped": dropped}


def _compare_trajectory(reference: metrics.Trajectory, trajectory_path: Path) -> Comparison | None:
    """Compare a TUM file with `reference`. Log a warning and return None if no poses match."""
    if not trajectory_path.stat().st_size:
        log.warning("no error to report: no pose was found; pass --initial-pose")
        return None
    estimated = read_tum(trajectory_path)
    errors = metrics.compute_errors(reference, estimated)
    if not len(errors.stamps):
        log.warning(
            "no error to report: the reference spans {:.3f} to {:.3f} s and the estimates {:.3f} "
            "to {:.3f} s; stamp the reference in seconds, on the clock of the bag's headers".format(
                *reference[0][[0, -1]], *estimated[0][[0, -1]]
            )
        )
        return None
    return Comparison(reference, errors)
