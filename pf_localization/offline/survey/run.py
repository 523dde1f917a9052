"""Survey a bag, and write the beacon or landmark file."""

import logging
import math
import os
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

import numpy as np
import yaml

from pf_localization.errors import InputError
from pf_localization.formats.inputs import InputSettings
from pf_localization.formats.landmark_file import build_landmark_entry
from pf_localization.formats.plugins import get_plugin_sensors
from pf_localization.localizer.initial_pose import InitialPoseSettings
from pf_localization.models.geometry import Covariance, Pose
from pf_localization.models.maps.map_set import Landmark
from pf_localization.models.records import Heading, InitialPose, Record
from pf_localization.offline.interrupts import defer_interrupts
from pf_localization.offline.job import OpenJob, ReplayJob
from pf_localization.offline.smoothing.recording import Recording
from pf_localization.offline.survey.collection import DriveCollector, Kind
from pf_localization.offline.survey.parameters import PARAMETERS
from pf_localization.offline.survey.solution import (
    UNCONSTRAINED,
    UNMEASURED,
    SurveyResult,
    solve_survey,
)

_INPUT_KINDS = {"beacon": "range", "landmark": "landmark"}
_MAX_LISTED_NAMES = 20
_EXACT_COVARIANCE = Covariance.from_standard_deviations(1e-3, 1e-3)  # of the pose that is the frame

log = logging.getLogger("pf_localization")


def survey_bag(
    job: ReplayJob, output_path: Path, kind: Kind | None = None, *, progress: bool = False
) -> SurveyResult:
    """Survey the beacons or landmarks in the bag of `job`, and create the file `output_path`.

    The job's file of that `kind` has rough positions. Raises `InputError`, and then writes nothing.
    """
    _check_output(output_path)
    kind = kind or _select_kind(job)
    with job.open(unmapped_kinds=[kind]) as open_job:
        selection = open_job.stream.selection
        if not selection.get_inputs(_INPUT_KINDS[kind]):
            raise InputError(
                f"{job.bag} has no {kind} measurements; set {_INPUT_KINDS[kind]}_topic"
            )
        is_global = any(
            source.kind not in (_INPUT_KINDS[kind], "heading") for source in selection.sensors
        )
        if not (is_global or selection.has_odometry):
            raise InputError(
                f"{job.bag} has no odometry, which a survey needs to know the robot's motion; "
                "record it, or GNSS fixes, or scans with a --map"
            )
        selection.log_summary()
        collector = _create_collector(open_job, kind, is_global=is_global)
        records = open_job.stream.read_records(collector.localizer.record_drop, progress=progress)
        recording = collector.collect_records(
            records if is_global else _start_at_pose(records, job, open_job)
        )
    rough = (
        open_job.landmarks
        if kind == "landmark"
        else {name: Landmark(position) for name, position in open_job.beacons.items()}
    )
    if not collector.measured_names or not len(recording.nodes.times_s):
        cause = "the pose was never tracked; check the map, or pass --initial-pose"
        if collector.localizer.has_tracked:
            cause = f"check the bag with `replay`, and that the {kind}s have ids"
        raise InputError(f"no {kind} measurement in {job.bag} could be used: {cause}")
    if collector.tracked_count < PARAMETERS.min_tracked_fraction * collector.received_count:
        log.warning(
            f"only {collector.tracked_count:,} of {collector.received_count:,} {kind} measurements "
            "have a tracked pose; check the bag for gaps in the odometry, and the map"
        )
    if _compute_extents(recording)[1] < PARAMETERS.min_extent_m:
        result = SurveyResult({}, dict.fromkeys(collector.measured_names, UNCONSTRAINED))
    else:
        result = solve_survey(recording, collector.sightings, rough, is_global=is_global)
    for name in chain(collector.measured_names, rough):
        if name not in result.points:
            result.failures.setdefault(name, UNMEASURED)
    _check_result(result, recording, kind, needs_alignment=bool(rough) and not is_global)
    frame = (
        "the rough file's"
        if result.is_aligned
        else "that of the initial pose, by default the start of the drive"
    )
    _create_file(
        output_path,
        "".join(_format_lines(result, kind, rough, "the global frame" if is_global else frame)),
    )
    for reason, names in _group_failures(result.failures).items():
        outcome = "keeps its rough position, if any" if rough else "is not in the file"
        log.warning(f"{kind} {names} {outcome}: {reason}")
    return result


def _check_output(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists already; move it or choose another --out")
    if not path.parent.is_dir():
        raise InputError(
            f"the directory {path.parent} does not exist; create it or choose another --out"
        )


def _select_kind(job: ReplayJob) -> Kind:
    """Return the kind of the only rough file, or else of the only such measurements in the bag."""
    inputs = job.load_settings().of(InputSettings)
    files: dict[Kind, str] = {"beacon": inputs.beacons_file, "landmark": inputs.landmarks_file}
    if not (kinds := [kind for kind, path in files.items() if path]):
        with job.open(unmapped_kinds=list(files)) as open_job:
            kinds = [
                kind for kind in files if open_job.stream.selection.get_inputs(_INPUT_KINDS[kind])
            ]
    if not kinds:
        raise InputError(
            f"{job.bag} has no ranges and no landmark detections; set range_topic or landmark_topic"
        )
    if len(kinds) > 1:
        raise InputError("there are both beacons and landmarks; choose one with --kind")
    return kinds[0]


def _create_collector(job: OpenJob, kind: Kind, *, is_global: bool) -> DriveCollector:
    overrides: dict[str, object] = {} if is_global else {"coasting_timeout": 1e6}
    if job.settings.values["robot_model_type"] == "planar":
        raise InputError("a survey estimates the yaw; set a robot_model_type other than planar")
    settings, maps = (
        job.settings.with_overrides(overrides),
        {"beacons": job.beacons, "landmarks": job.landmarks},
    )
    return DriveCollector(settings, kind, get_plugin_sensors(settings), maps, is_global=is_global)


def _start_at_pose(
    records: Iterator[Record], job: ReplayJob, open_job: OpenJob
) -> Iterator[Record]:
    """Yield one initial pose, which defines the frame, and the records that do not redefine it."""
    initial = open_job.settings.of(InitialPoseSettings)
    yield InitialPose(
        0, Pose(*(job.initial_pose or (initial.x, initial.y, initial.yaw))), _EXACT_COVARIANCE
    )
    yield from (record for record in records if not isinstance(record, InitialPose | Heading))


def _check_result(
    result: SurveyResult, recording: Recording, kind: Kind, *, needs_alignment: bool
) -> None:
    """Raise InputError if the drive has not determined enough points."""
    if result.points and (result.is_aligned or not needs_alignment):
        return
    width_m, length_m = _compute_extents(recording)
    problem = f"fewer than two {kind}s of the rough file" if result.points else f"no {kind}"
    reasons = "; ".join(
        f"{names}: {reason}" for reason, names in _group_failures(result.failures).items()
    )
    raise InputError(
        f"the drive determines {problem}; "
        f"it covers about {length_m:.1f} by {width_m:.1f} m. {reasons}"
    )


def _compute_extents(recording: Recording) -> tuple[float, float]:
    """Return the width and length (m) of a uniform distribution with the positions' covariance."""
    variances = np.linalg.eigvalsh(np.cov(recording.nodes.poses[:2], bias=True)).clip(0)
    width_m, length_m = np.sqrt(12 * variances).tolist()
    return width_m, length_m


def _group_failures(failures: Mapping[str, str]) -> dict[str, str]:
    """Return the quoted names by reason."""
    groups: dict[str, list[str]] = {}
    for name, reason in failures.items():
        groups.setdefault(reason, []).append(repr(name))
    return {
        reason: ", ".join(names[:_MAX_LISTED_NAMES] + ["..."] * (len(names) > _MAX_LISTED_NAMES))
        for reason, names in groups.items()
    }


def _format_lines(
    result: SurveyResult, kind: Kind, rough: Mapping[str, Landmark], frame: str
) -> Iterator[str]:
    """The standard deviations are comments, since the readers accept no further keys."""
    yield f"# Written by `pf-localization survey`, in metres. The frame is {frame}.\n{kind}s:\n"
    for name, (landmark, sigmas) in result.points.items():
        yield "  {}  # std x {:.3f}, y {:.3f}, z {:.3f}\n".format(
            _format_entry(name, landmark), *sigmas
        )
    for name, reason in result.failures.items():
        entry = (
            _format_entry(name, rough[name]) + "  #" if name in rough else f"# {_quote_name(name)}"
        )
        yield f"  {entry} not surveyed: {reason}\n"


def _format_entry(name: str, landmark: Landmark) -> str:
    x, y, z = (round(value, 4) + 0.0 for value in landmark.position)
    entry = build_landmark_entry(landmark._replace(position=(x, y, z)))
    text = yaml.safe_dump(entry, default_flow_style=True, sort_keys=False, width=math.inf)
    return f"{_quote_name(name)}: {text.strip()}"


def _quote_name(name: str) -> str:
    return yaml.safe_dump(name, default_style='"', allow_unicode=True, width=math.inf).strip()


def _create_file(path: Path, text: str) -> None:
    """Create `path` exclusively, and remove it if it cannot be completed."""
    with defer_interrupts():
        file = path.open("x", encoding="utf-8")
        try:
            with file:
                file.write(text)
        except OSError:
            path.unlink()
            raise
