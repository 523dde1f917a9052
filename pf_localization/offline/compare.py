"""Runs the particle filters and the baselines on one bag, in one pass over it."""

import logging
import random
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from time import perf_counter
from typing import NamedTuple

import numpy as np

from pf_localization import baselines
from pf_localization.errors import InputError, escape_text
from pf_localization.formats.tum import read_reference
from pf_localization.localizer import Localizer
from pf_localization.localizer.baseline_tracker import UNSUPPORTED_MODEL, BaselineTracker
from pf_localization.models.records import SECOND, InitialPose, Measurement, PointCloudMap, Record
from pf_localization.offline import metrics
from pf_localization.offline.job import OpenJob, ReplayJob
from pf_localization.offline.results import describe_failure
from pf_localization.smc.filter import PROPOSALS

BASELINES = {
    "Kalman": baselines.KalmanFilter,
    "extended Kalman": baselines.ExtendedKalmanFilter,
    "unscented Kalman": baselines.UnscentedKalmanFilter,
    "histogram": baselines.HistogramFilter,
}
# Models import these on first use, which would add to the time of whichever filter came first.
_LAZY_IMPORTS = "scipy.ndimage", "scipy.spatial", "scipy.special", "pyproj"

logger = logging.getLogger("pf_localization")


class Result(NamedTuple):
    """One filter's run. `error` is from `metrics.compute_statistics`; empty with no reference."""

    name: str
    update_count: int
    seconds: float
    error: dict[str, float]
    notes: list[str]


class _FilterRun:
    """One localizer, its processing time, and its trajectory."""

    def __init__(self, name: str, localizer: Localizer) -> None:
        self.name, self.localizer, self._seconds = name, localizer, 0.0
        self._rows = array("d")  # stamp (s), x, y, yaw

    def feed(self, record: Record) -> None:
        start_time = perf_counter()
        self.localizer.feed(record)
        self._seconds += perf_counter() - start_time

    def record_pose(self, stamp: int) -> None:
        estimate = self.localizer.estimate()
        if estimate and (not self._rows or stamp / SECOND > self._rows[-4]):
            self._rows.extend((stamp / SECOND, *estimate.pose))

    def get_result(self, reference: metrics.Trajectory | None) -> Result:
        (update_count, notes), error = self._summarize_run(), {}
        if reference is not None and update_count:
            rows = np.array(self._rows).reshape(-1, 4)
            errors = metrics.compute_errors(reference, (rows[:, 0], rows[:, 1:]))
            if not (error := metrics.compute_statistics(errors)):
                notes.append("has no pose at the reference's stamps; check its clock")
        seconds = self._seconds - self.localizer.map_preparation_seconds
        return Result(self.name, update_count, seconds, error, notes)

    def _summarize_run(self) -> tuple[int, list[str]]:
        """Return the number of updates, and notes for the table."""
        return self.localizer.get_diagnostics().update_count, []


class _BaselineRun(_FilterRun):
    """A baseline has no global localization, so with no pose it starts from the `bootstrap`'s."""

    def __init__(self, name: str, job: OpenJob, bootstrap: Localizer) -> None:
        create_tracker = partial(BaselineTracker, BASELINES[name])
        super().__init__(name, job.create_localizer(create_tracker=create_tracker))
        self._bootstrap, self._is_start_borrowed = bootstrap, False
        self._lidar_causes = {
            lidar.topic: f"{name} need particles"
            for kind, name in (("scan", "scans"), ("points", "point clouds"))
            for lidar in job.stream.selection.get_inputs(kind)
        }

    def feed(self, record: Record) -> None:
        if isinstance(record, PointCloudMap):  # Only clouds use it, and it is costly to prepare.
            return
        if isinstance(record, Measurement):
            if record.topic in self._lidar_causes:
                return
            if self.localizer.state == "searching":
                if self._bootstrap.state != "tracking" or not (start := self._bootstrap.estimate()):
                    return
                self.localizer.feed(InitialPose(start.stamp, start.pose, start.covariance))
                self._is_start_borrowed = True
                return  # The bootstrap filter's pose may include this measurement already.
        super().feed(record)

    def _summarize_run(self) -> tuple[int, list[str]]:
        diagnostics = self.localizer.get_diagnostics()
        causes = dict(self._lidar_causes)
        update_count = diagnostics.update_count
        for topic, statistics in diagnostics.topics.items():
            if cause := statistics.drop_details.get(UNSUPPORTED_MODEL):
                causes[topic], update_count = cause, update_count - statistics.used
        notes = [f"cannot take {topic}: {cause}" for topic, cause in causes.items()]
        if self._is_start_borrowed and update_count:
            notes.append("started once bootstrap was tracking, and scored from there on")
        if not (self.localizer.has_tracked or self._bootstrap.has_tracked):
            notes.append("has no pose to start from; give --initial-pose")
        return update_count, notes


def compare_filters(job: ReplayJob, *, progress: bool = False) -> list[Result]:
    """Return a result for each proposal and baseline. Raises InputError where `replay` would."""
    reference = read_reference(job.reference) if job.reference else None
    with job.open() as opened:
        opened.stream.selection.log_summary()
        for module in _LAZY_IMPORTS:
            import_module(module)
        with _deduplicate_warnings():
            runs = _run_filters(opened, progress=progress, records_poses=reference is not None)
    return [run.get_result(reference) for run in runs]


def format_table(results: list[Result]) -> str:
    """Return a row for each filter and then the notes, for the terminal."""
    columns = ("rmse", "median", "max") if any(result.error for result in results) else ()
    titles = [f"{name.replace('rmse', 'RMSE')} (m)" for name in columns]
    lines = [_format_row("Filter", [*titles, "ms per step", "steps"])]
    names_by_note: dict[str, list[str]] = {}
    for name, update_count, seconds, error, notes in results:
        errors = [f"{error[column]:.3f}" if error else "-" for column in columns]
        step_time = f"{1000 * seconds / update_count:.3f}" if update_count else "-"
        lines.append(_format_row(name, [*errors, step_time, f"{update_count:,}"]))
        for note in notes:
            names_by_note.setdefault(note, []).append(name)
    lines += [f"{', '.join(names)}: {note}" for note, names in names_by_note.items()]
    return "\n".join(map(escape_text, lines))


def _run_filters(job: OpenJob, *, progress: bool, records_poses: bool) -> list[_FilterRun]:
    runs = [_FilterRun(name, job.create_localizer({"proposal": name})) for name in PROPOSALS]
    bootstrap, stream, recorded_stamp, shuffler = (
        runs[0].localizer,
        job.stream,
        None,
        random.Random(0),
    )
    runs += [_BaselineRun(name, job, bootstrap) for name in BASELINES]

    def record_poses(next_stamp: float) -> None:
        """As in `replay`, take a stamp's pose after every record with that stamp."""
        nonlocal recorded_stamp
        stamp = bootstrap.odometry_stamp
        if records_poses and stamp is not None and recorded_stamp != stamp < next_stamp:
            recorded_stamp = stamp
            for run in runs:
                run.record_pose(stamp)

    for record in stream.read_records(bootstrap.record_drop, progress=progress):
        if isinstance(record, Measurement) or stream.advances_clock(record):
            record_poses(getattr(record, "stamp", 0))
        order = shuffler.sample(runs, len(runs))  # The first filter finds the CPU caches cold.
        # Until the bootstrap filter is tracking it goes first, so that results are reproducible.
        for run in order if bootstrap.state == "tracking" else runs:
            run.feed(record)
    record_poses(np.inf)
    if not (diagnostics := bootstrap.get_diagnostics()).update_count:
        topics = {topic: vars(statistics) for topic, statistics in diagnostics.topics.items()}
        cause = describe_failure(topics, diagnostics.missing_inputs)
        raise InputError(f"no filter could use {stream.bag.path}: {cause}")
    return runs


@contextmanager
def _deduplicate_warnings() -> Iterator[None]:
    """Log each warning once for all filters. The table reports unsupported models."""
    logged_warnings: set[str] = set()

    def is_new_warning(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        is_new = message not in logged_warnings and UNSUPPORTED_MODEL not in message
        logged_warnings.add(message)
        return is_new and record.levelno >= logging.WARNING

    logger.addFilter(is_new_warning)
    try:
        yield
    finally:
        logger.removeFilter(is_new_warning)


def _format_row(name: str, cells: list[str]) -> str:
    return f"{name:<17}" + "".join(f"{cell:>13}" for cell in cells)
