"""Integrity: false alarms per hour, and the detection and recovery delay of each fault.

    python -m benchmarks.integrity [DATA]

DATA is the directory of real recordings; without it, only simulated drives run. All settings are
the defaults. The targets are printed with the tables. The exit status is 1 if one is missed.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import logging
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from scipy.special import gammaincinv

from pf_localization.formats.tum import read_tum
from pf_localization.localizer import Localizer
from pf_localization.models.geometry import Pose
from pf_localization.models.records import (
    SECOND,
    GnssFix,
    InitialPose,
    OccupancyMap,
    Odometry,
    Record,
    Scan,
    Transform,
)
from pf_localization.offline.job import ReplayJob
from pf_localization.simulation import worlds
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.scenarios import ANCHORS, GNSS, LASER_MOUNT, WHEELS
from pf_localization.simulation.sensors import (
    START_STAMP_NS,
    Fixes,
    Gnss,
    Radio,
    mount,
    stamp_to_time,
)

SEEDS = 1, 2, 3
MAX_FALSE_ALARMS_PER_HOUR = 0.1
FAULT_FREE_DURATION_S = 300  # per sensor and seed
ONSET_S, END_S, DURATION_S = 20.0, 40.0, 80.0  # of a temporary fault, and of its drive at 1 m/s
MAX_YAW_ERROR_RAD = 0.5
# The alert limit for recordings allows for the error of their references. Their yaw is not
# scored: a sparse reference cannot be interpolated through a turn.
LIDAR_ALERT_LIMIT_M, RECORDING_ALERT_LIMIT_M, ALERT_LIMIT_M = 0.5, 0.7, 1.0
SEGMENT_COUNT, SEGMENT_LENGTH_M, LEAD_IN_LENGTH_M, MIN_KIDNAP_M = 3, 15.0, 4.0, 3.0
OUTCOME_COLUMNS = "Detection", "At a wrong pose", "Recovery", "Target", "Result"

OFFICE = worlds.office()
LIDAR, RANGES = Laser(OFFICE, mount=LASER_MOUNT), Radio(ANCHORS, scale=1.02, bias=0.1)
RTK = Gnss(mount=GNSS.mount, sigma=0.02)
SENSORS = {
    "Lidar": LIDAR,
    "Lidar among five people": replace(LIDAR, people=5),
    "Ranges": RANGES,
    "Position fixes": Fixes(),
    "GNSS": GNSS,
}


class Trace(NamedTuple):
    """One row (n,) per odometry message. Errors are infinite where there is no estimate."""

    times_s: np.ndarray
    distances_m: np.ndarray  # along the true path, without a kidnap's jump
    position_errors_m: np.ndarray
    yaw_errors_rad: np.ndarray
    states: np.ndarray
    has_warning: np.ndarray


class Outcome(NamedTuple):
    """Delays are (s, m), and infinite if the event did not occur."""

    detection: tuple[float, float]
    wrong_distance_m: float
    recovery: tuple[float, float]


@dataclass(frozen=True)
class Fault:
    """A fault from `onset_s` to `end_s`, which are equal if it is instantaneous or permanent.

    The targets are `max_wrong_m` and `max_recovery_s`; None means that no recovery is expected.
    """

    name: str
    run: Callable[[int], Trace]  # takes the seed
    max_wrong_m: float
    max_recovery_s: float | None
    onset_s: float = 0.0
    end_s: float = 0.0
    alert_limit_m: float = ALERT_LIMIT_M


def count_alarms(localizer: Localizer, records: Iterable[Record]) -> int:
    """Feed `records`, and return the number of transitions to `lost`."""
    alarm_count, was_lost = 0, False
    for record in records:
        localizer.feed(record)
        is_lost = localizer.state == "lost"
        alarm_count, was_lost = alarm_count + (is_lost and not was_lost), is_lost
    return alarm_count


def record_trace(
    localizer: Localizer,
    records: Iterable[Record],
    get_truth: Callable[[int], Pose],
    start_stamp: int,
    kidnap_s: float = math.inf,
) -> Trace:
    """Feed `records`, and sample the output that was current when each odometry message came."""
    rows, distance_m, previous_s, previous = [], 0.0, 0.0, None
    for record in records:
        if isinstance(record, Odometry) and (stamp := localizer.odometry_stamp) is not None:
            time_s, truth = (stamp - start_stamp) / SECOND, get_truth(stamp)
            if previous and not previous_s <= kidnap_s < time_s:
                distance_m += math.dist(previous[:2], truth[:2])
            errors, previous_s, previous = (math.inf, math.inf), time_s, truth
            if estimate := localizer.estimate():
                x, y, yaw = truth.get_relative_pose(estimate.pose)
                errors = math.hypot(x, y), abs(yaw)
            has_warning = bool(localizer.get_diagnostics().warnings)
            rows.append((time_s, distance_m, *errors, localizer.state, has_warning))
        localizer.feed(record)
    return Trace(*map(np.array, zip(*rows, strict=True)))


def measure_outcome(
    trace: Trace, onset_s: float, end_s: float, alert_limit_m: float, max_yaw_rad: float
) -> Outcome:
    def measure_delay(start_s: float, is_event: np.ndarray) -> tuple[float, float]:
        start = np.searchsorted(trace.times_s, start_s, side="right")
        if not is_event[start:].any():
            return math.inf, math.inf
        index = start + is_event[start:].argmax()
        return trace.times_s[index] - start_s, trace.distances_m[index] - trace.distances_m[start]

    errors = trace.position_errors_m / alert_limit_m
    if math.isfinite(max_yaw_rad):
        errors = np.maximum(errors, trace.yaw_errors_rad / max_yaw_rad)
    is_tracking = trace.states == "tracking"
    is_wrong = (is_tracking & (errors > 1)) | ((trace.states == "coasting") & (errors > 3))
    is_wrong &= trace.times_s > onset_s
    is_recovered = np.logical_and.accumulate((is_tracking & (errors <= 1))[::-1])[::-1]
    return Outcome(
        measure_delay(onset_s, ~is_tracking | trace.has_warning),
        float(np.diff(trace.distances_m, prepend=0.0)[is_wrong].sum()),
        measure_delay(end_s, is_recovered),
    )


def create_route(seed: int, duration_s: float) -> Route:
    """Lap the office at 1 m/s, from a corner that depends on `seed`."""
    index = 2 * (seed - 1)
    return Route.around(worlds.OFFICE_LAP[index:] + worlds.OFFICE_LAP[:index], duration_s, speed=1)


def create_localizer(drive: Drive, *, has_start=True, world=None, beacons=None) -> Localizer:
    """`world` and `beacons` replace the drive's true ones."""
    settings = {"random_seed": drive.seed, "datum": list(GNSS.datum)}
    localizer = Localizer(settings, beacons=beacons or drive.beacons)
    if world := world or drive.map:
        localizer.feed(world)
    if has_start:
        localizer.feed(InitialPose(0, drive.route.start))
    return localizer


def simulate_drive(sensor, seed: int, *, corrupt=iter, duration_s=DURATION_S, **options) -> Trace:
    """`corrupt` transforms the stream of records. `options` are those of `create_localizer`."""
    drive = Drive(create_route(seed, duration_s), WHEELS, sensor, seed=seed)
    localizer = create_localizer(drive, **options)
    return record_trace(localizer, corrupt(drive), drive.truth, START_STAMP_NS)


def simulate_kidnap(sensor, seed: int) -> Trace:
    """At `ONSET_S`, move the robot to the farthest corner of the lap."""
    route, lap = create_route(seed, ONSET_S), worlds.OFFICE_LAP
    index = max(range(len(lap)), key=lambda index: math.dist(lap[index], route.end[:2]))
    route = route.kidnap(*lap[index], seed).loop(lap[index:] + lap[:index], DURATION_S - ONSET_S)
    drive = Drive(route, WHEELS, sensor, seed=seed)
    return record_trace(create_localizer(drive), drive, drive.truth, START_STAMP_NS, ONSET_S)


def freeze_records(record_type: type, records: Iterable[Record]) -> Iterator[Record]:
    """From `ONSET_S` to `END_S`, repeat the last record of `record_type` with new stamps."""
    last = None
    for record in records:
        if not isinstance(record, record_type):
            yield record
        elif ONSET_S < stamp_to_time(record.stamp) <= END_S:
            yield replace(last, stamp=record.stamp)
        else:
            yield (last := record)


def reverse_mounts(records: Iterable[Record]) -> Iterator[Record]:
    """Add 180° to the yaw of the extrinsics in TF."""
    for record in records:
        if isinstance(record, Transform):
            yield replace(record, transform=record.transform.compose(mount(yaw=math.pi)))
        else:
            yield record


def create_faults() -> list[Fault]:
    def create_freeze(sensor, record_type: type) -> Callable[[int], Trace]:
        return partial(simulate_drive, sensor, corrupt=partial(freeze_records, record_type))

    lidar_fault = partial(Fault, alert_limit_m=LIDAR_ALERT_LIMIT_M)
    drive_ranges = partial(simulate_drive, RANGES)
    # A search that never ends is slow, so these drives are short.
    search_lidar = partial(simulate_drive, LIDAR, has_start=False, duration_s=30)
    silent_lidar = replace(LIDAR, active=lambda time_s, _: not ONSET_S < time_s <= END_S)
    other_map, (x, y, z) = worlds.warehouse(600), ANCHORS["kitchen"]
    moved = ANCHORS | {"kitchen": (x + 3, y, z)}
    swapped = ANCHORS | {"door": ANCHORS["kitchen"], "kitchen": ANCHORS["door"]}
    instant, temporary = (ONSET_S, ONSET_S), (ONSET_S, END_S)
    return [
        lidar_fault("Kidnap, lidar", partial(simulate_kidnap, LIDAR), 1.5, 10, *instant),
        Fault("Kidnap, ranges", partial(simulate_kidnap, RANGES), 5, 20, *instant),
        Fault("Kidnap, fixes", partial(simulate_kidnap, Fixes()), 5, 20, *instant),
        lidar_fault("Wrong map", partial(search_lidar, world=other_map), 0, None),
        lidar_fault("Global start, lidar", search_lidar, 0, 5),
        Fault("Global start, ranges", partial(drive_ranges, has_start=False), 0, 15),
        Fault("Global start, fixes", partial(simulate_drive, Fixes(), has_start=False), 0, 15),
        lidar_fault("Frozen scan", create_freeze(LIDAR, Scan), 1.5, 5, *temporary),
        Fault("Frozen fix, RTK", create_freeze(RTK, GnssFix), 1.5, 5, *temporary),
        lidar_fault("Scan outage", partial(simulate_drive, silent_lidar), 1.5, 5, *temporary),
        Fault("Stalled odometry, ranges", create_freeze(RANGES, Odometry), 5, 20, *temporary),
        Fault("Beacon moved by 3 m", partial(drive_ranges, beacons=moved), 5, 60),
        Fault("Swapped beacons", partial(drive_ranges, beacons=swapped), 5, None),
        lidar_fault(
            "Reversed lidar mount", partial(search_lidar, corrupt=reverse_mounts), 1.5, None
        ),
    ]


class Recording:
    """One directory of DATA. Its records are held in memory."""

    def __init__(self, directory: Path) -> None:
        self.name = directory.name
        sequence = yaml.safe_load((directory / "sequence.yaml").read_text())
        files = {
            name: path
            for name in ("map", "beacons")
            if (path := directory / f"{name}.yaml").exists()
        }
        job = ReplayJob(
            directory / "bag",
            datum=sequence.get("datum"),
            initial_pose=tuple(sequence["initial_pose"]),
            **files,
        )
        with job.open() as self._job:
            self.records = list(self._job.stream.read_records())
        self.duration_s, self.has_map = sequence["duration"], "map" in files
        self._stamps_s, poses = read_tum(directory / "reference.tum")
        self._columns = np.array([*poses.T[:2], np.unwrap(poses[:, 2])])
        steps_m = np.hypot(*np.diff(self._columns[:2]))
        self._distances_m = np.r_[0, steps_m.cumsum()]

    def create_localizer(self, seed: int) -> Localizer:
        return self._job.create_localizer({"random_seed": seed})

    def get_truth(self, stamp: int) -> Pose:
        values = (np.interp(stamp / SECOND, self._stamps_s, column) for column in self._columns)
        return Pose(*map(float, values))

    def cut_segments(self, length_m: float) -> list[list[Odometry | Scan]]:
        """Return `SEGMENT_COUNT` evenly spaced segments. Each starts and ends with odometry."""
        segments, records = [], [item for item in self.records if isinstance(item, Odometry | Scan)]
        for start_m in np.linspace(0, self._distances_m[-1] - length_m, SEGMENT_COUNT):
            start_s, end_s = np.interp(
                [start_m, start_m + length_m], self._distances_m, self._stamps_s
            )
            segment = [record for record in records if start_s <= record.stamp / SECOND <= end_s]
            indices = [index for index, item in enumerate(segment) if isinstance(item, Odometry)]
            segments.append(segment[indices[0] : indices[-1] + 1])
        return segments

    def measure_global_starts(self) -> Iterator[Outcome]:
        for seed, segment in enumerate(self.cut_segments(SEGMENT_LENGTH_M), 1):
            trace = record_trace(
                self._prepare_localizer(seed), segment, self.get_truth, segment[0].stamp
            )
            yield measure_outcome(trace, 0, 0, RECORDING_ALERT_LIMIT_M, math.inf)

    def measure_kidnaps(self) -> Iterator[Outcome]:
        """Splice each segment to the lead-in that ends farthest from its start."""
        lead_ins = self.cut_segments(LEAD_IN_LENGTH_M)
        ends = np.array([self.get_truth(lead_in[-1].stamp)[:2] for lead_in in lead_ins])
        for seed, segment in enumerate(self.cut_segments(SEGMENT_LENGTH_M), 1):
            jumps_m = np.hypot(*(ends - self.get_truth(segment[0].stamp)[:2]).T)
            if jumps_m.max() >= MIN_KIDNAP_M:
                yield self._measure_kidnap(lead_ins[jumps_m.argmax()], segment, seed)

    def _measure_kidnap(self, lead_in: list, segment: list, seed: int) -> Outcome:
        start_stamp, last, first = lead_in[0].stamp, lead_in[-1], segment[0]
        offset_ns = last.stamp + SECOND // 10 - first.stamp
        records = [InitialPose(0, self.get_truth(start_stamp)), *lead_in]
        for record in segment:
            fields = {"stamp": record.stamp + offset_ns}
            if isinstance(record, Odometry):
                pose = last.pose.compose(first.pose.get_relative_pose(record.pose))
                fields |= {"pose": pose, "transform": None}
            records.append(replace(record, **fields))

        def get_truth(stamp: int) -> Pose:
            return self.get_truth(stamp - offset_ns if stamp > last.stamp else stamp)

        onset_s = (last.stamp - start_stamp) / SECOND
        localizer = self._prepare_localizer(seed)
        trace = record_trace(localizer, records, get_truth, start_stamp, onset_s)
        return measure_outcome(trace, onset_s, onset_s, RECORDING_ALERT_LIMIT_M, math.inf)

    def _prepare_localizer(self, seed: int) -> Localizer:
        """Return a localizer with the map and the static transforms, and no pose."""
        localizer = self.create_localizer(seed)
        for record in self.records:
            if isinstance(record, OccupancyMap) or getattr(record, "static", False):
                localizer.feed(record)
        return localizer


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def format_worst_delay(delays: Sequence[tuple[float, float]]) -> str:
    finite = [delay for delay in delays if math.isfinite(delay[0])]
    if not finite:
        return "never"
    text = "{:.1f} s, {:.1f} m".format(*np.max(finite, axis=0))
    return text if len(finite) == len(delays) else f"{text} ({len(finite)} of {len(delays)})"


def print_outcomes(name: str, outcomes: Sequence[Outcome], target: str, is_met: bool) -> None:
    detections, wrong_distances_m, recoveries = zip(*outcomes, strict=True)
    detection = "" if name.startswith("Global start") else format_worst_delay(detections)
    wrong, recovery = f"{max(wrong_distances_m):.1f} m", format_worst_delay(recoveries)
    print_row(name, detection, wrong, recovery, target, "met" if is_met else "MISSED")


def check_false_alarms(recordings: Sequence[Recording]) -> bool:
    title = (
        "False alarms: transitions to `lost` without a fault. Target: under "
        f"{MAX_FALSE_ALARMS_PER_HOUR} per hour in total."
    )
    print_header(title, "Input", "Hours", "False alarms", "Per hour")
    rows = []

    def add_row(name: str, duration_s: float, count: int) -> None:
        rows.append((duration_s / 3600, count))
        print_row(name, f"{duration_s / 3600:.2f}", count, f"{3600 * count / duration_s:.2f}")

    for name, sensor in SENSORS.items():
        drives = [
            Drive(create_route(seed, FAULT_FREE_DURATION_S), WHEELS, sensor, seed=seed)
            for seed in SEEDS
        ]
        count = sum(count_alarms(create_localizer(drive), drive) for drive in drives)
        add_row(f"{name}, simulated", len(drives) * FAULT_FREE_DURATION_S, count)
    for recording in recordings:
        count = count_alarms(recording.create_localizer(SEEDS[0]), recording.records)
        add_row(f"`{recording.name}`", recording.duration_s, count)
    hours, count = map(sum, zip(*rows, strict=True))
    add_row("Total", 3600 * hours, count)
    upper_bound = gammaincinv(count + 1, 0.95) / hours
    print(f"\nThe 95% Poisson upper bound from this exposure is {upper_bound:.2f} per hour.")
    return count / hours < MAX_FALSE_ALARMS_PER_HOUR


def check_simulated_faults() -> list[str]:
    """Return the names of the faults that miss their targets."""
    title = (
        f"Simulated faults at 1 m/s: the worst of {len(SEEDS)} seeds. A temporary fault lasts "
        f"{END_S - ONSET_S:g} s. Detection is a warning, or a state other than `tracking`. A pose "
        f"is wrong if it is `tracking` beyond {MAX_YAW_ERROR_RAD} rad or {ALERT_LIMIT_M:g} m "
        f"({LIDAR_ALERT_LIMIT_M} m with lidar), or `coasting` beyond three times that. Recovery "
        "runs from the end of a temporary fault, or else from the onset, until the state stays "
        "`tracking` within those limits. The targets bound the wrong distance and the recovery."
    )
    print_header(title, "Fault", *OUTCOME_COLUMNS)
    missed = []
    for fault in create_faults():
        outcomes = [
            measure_outcome(
                fault.run(seed), fault.onset_s, fault.end_s, fault.alert_limit_m, MAX_YAW_ERROR_RAD
            )
            for seed in SEEDS
        ]
        target = f"{fault.max_wrong_m:g} m"
        is_met = all(outcome.wrong_distance_m <= fault.max_wrong_m for outcome in outcomes)
        if fault.max_recovery_s is not None:
            target += f", {fault.max_recovery_s:g} s"
            is_met &= all(outcome.recovery[0] <= fault.max_recovery_s for outcome in outcomes)
        print_outcomes(fault.name, outcomes, target, is_met)
        missed += [] if is_met else [fault.name]
    return missed


def check_recorded_faults(recordings: Sequence[Recording]) -> list[str]:
    """Return the names of the trials that miss their targets."""
    title = (
        f"Lidar recordings: the worst of up to {SEGMENT_COUNT} segments of {SEGMENT_LENGTH_M:g} m. "
        f"A pose is wrong beyond {RECORDING_ALERT_LIMIT_M} m. A kidnap splices two segments at "
        f"least {MIN_KIDNAP_M:g} m apart. Most segments must end in recovery."
    )
    print_header(title, "Trial", *OUTCOME_COLUMNS)
    missed = []
    for trial, measure, max_wrong_m in (
        ("Global start", Recording.measure_global_starts, 0),
        ("Kidnap", Recording.measure_kidnaps, 1.5),
    ):
        for recording in recordings:
            if outcomes := list(measure(recording)):
                name = f"{trial}, `{recording.name}`"
                is_met = max(outcome.wrong_distance_m for outcome in outcomes) <= max_wrong_m
                is_met &= math.isfinite(np.median([outcome.recovery[0] for outcome in outcomes]))
                print_outcomes(name, outcomes, f"{max_wrong_m:g} m", is_met)
                missed += [] if is_met else [name]
    return missed


def load_recordings(data_directory: Path) -> list[Recording]:
    """Load the lidar, range and position recordings that have odometry."""
    return [
        Recording(path.parent)
        for kind in ("laser", "range", "position")
        for path in sorted(data_directory.glob(f"{kind}/*/sequence.yaml"))
        if kind == "laser" or "/odom" in yaml.safe_load(path.read_text())["counts"]
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, nargs="?")
    data_directory = parser.parse_args().data
    logging.disable(logging.ERROR)
    recordings = load_recordings(data_directory) if data_directory else []
    if data_directory and not recordings:
        parser.error(f"{data_directory} has no recordings at KIND/NAME/sequence.yaml")
    missed = [] if check_false_alarms(recordings) else ["False alarms"]
    missed += check_simulated_faults()
    if lidar_recordings := [recording for recording in recordings if recording.has_map]:
        missed += check_recorded_faults(lidar_recordings)
    print(f"\nMissed: {'; '.join(missed)}" if missed else "\nAll targets met")
    print(f"{time.process_time():.0f} CPU seconds")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
