"""The output files of a replay, and its summary as terminal text."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any, TextIO

from pf_localization.errors import escape_text
from pf_localization.formats.tum import format_stamp, format_tum_line
from pf_localization.localizer.outputs import Estimate
from pf_localization.offline.staging import InputFiles

Summary = dict[str, Any]
"""The content of summary.json."""

ESTIMATES_FILE, TRAJECTORY_FILE = "estimates.csv", "trajectory.tum"
SUMMARY_FILE, REPORT_FILE = "summary.json", "report.html"
RESULT_FILES = ESTIMATES_FILE, TRAJECTORY_FILE, SUMMARY_FILE
SMOOTHED_FILES = "smoothed.csv", "smoothed.tum"
CHECKSUM_FILE = ".pf_localization.sha256"
_SUMMARY_KEYS = {"updates", "filter_seconds", "topics", "rows", "states", "seed", "settings"}
_LEGACY_CSV_COLUMNS = "stamp,x,y,yaw,var_x,cov_xy,var_y,var_yaw,state,effective_particles"  # 0.1.0
_CSV_HEADER = f"{_LEGACY_CSV_COLUMNS},quality,z,roll,pitch\n"
_ROW_FORMAT = "%s,%s,%s,%.6f,%.9g,%.9g,%.9g,%.9g,%s,%.1f,%.3f,%s\n"
_NAN_ROW_FORMAT = "%s,nan,nan,nan,nan,nan,nan,nan,searching,nan,0.000,nan,nan,nan\n"
_PLANAR_ELEVATION = "0.000000,0.000000,0.000000"


def check_result_file(inputs: InputFiles, path: Path) -> None:
    """Raise InputError if writing the result file `path` would destroy an input or other data."""
    inputs.check_output(path, "--out", is_result_file)


def write_checksums(directory: Path) -> None:
    """Record the checksums of the result files in `directory`, for `is_result_file`."""
    paths = (directory / name for name in (*RESULT_FILES, REPORT_FILE, *SMOOTHED_FILES))
    lines = [_format_checksum_line(path) for path in paths if path.exists()]
    (directory / CHECKSUM_FILE).write_text("".join(lines))


def is_result_file(path: Path) -> bool:
    """Return True if `replay` wrote `path` in that directory, and it is unmodified."""
    checksum_path = path.with_name(CHECKSUM_FILE)
    if not checksum_path.exists():
        return _is_legacy_result_file(path)
    checksums = checksum_path.read_text()
    if path == checksum_path:
        return bool(re.fullmatch(r"([0-9a-f]{64}  \S+\n)+", checksums))
    return _format_checksum_line(path) in checksums


def _format_checksum_line(path: Path) -> str:
    """Return the line that `sha256sum` prints for `path`."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return f"{digest.hexdigest()}  {path.name}\n"


def _is_legacy_result_file(path: Path) -> bool:
    """Return True if `path` is part of a complete, consistent result without checksums (0.1.0)."""
    if path.name in SMOOTHED_FILES:
        return False
    if path.name == REPORT_FILE and " · pf_localization</title>" not in path.read_text("utf-8"):
        return False
    csv_path, tum_path, summary_path = map(path.with_name, RESULT_FILES)
    with csv_path.open() as csv_file, tum_path.open() as tum_file:
        rows = (line.split(",", 3)[:3] for line in csv_file if ",nan,nan,nan," not in line)
        poses = (line.split(" ", 3)[:3] for line in tum_file)
        return (
            json.loads(summary_path.read_text()).keys() >= _SUMMARY_KEYS
            and csv_file.readline() in (_CSV_HEADER, f"{_LEGACY_CSV_COLUMNS}\n")
            and all(row == pose for row, pose in zip_longest(rows, poses))
        )


class EstimateWriter:
    """Writes estimates.csv and trajectory.tum, and counts the rows per localization state."""

    def __init__(self, csv_file: TextIO, tum_file: TextIO) -> None:
        self._csv_file, self._tum_file = csv_file, tum_file
        self.state_counts: Counter[str] = Counter()
        csv_file.write(_CSV_HEADER)

    def write_row(self, stamp: int, estimate: Estimate | None) -> None:
        """Write `estimate` at `stamp` (ns).

        None writes a CSV row of NaN and no TUM line, because evo does not accept NaN.
        """
        if estimate is None:
            self.state_counts["searching"] += 1
            self._csv_file.write(_NAN_ROW_FORMAT % format_stamp(stamp))
            return
        pose, state, (xx, xy, _, yy, _, aa) = estimate.pose, estimate.state, estimate.covariance
        self.state_counts[state] += 1
        elevation = estimate.elevation
        line = format_tum_line(stamp, pose, elevation)
        elevation_text = (
            "{:.6f},{:.6f},{:.6f}".format(*elevation) if elevation else _PLANAR_ELEVATION
        )
        stamp_text, x, y, _ = line.split(" ", 3)  # Splitting is faster than formatting again.
        row = stamp_text, x, y, pose.yaw, xx, xy, yy, aa, state, estimate.effective_particles
        self._csv_file.write(_ROW_FORMAT % (*row, estimate.quality, elevation_text))
        self._tum_file.write(line)


@contextmanager
def open_estimate_writer(
    directory: Path, csv_name: str = ESTIMATES_FILE, tum_name: str = TRAJECTORY_FILE
) -> Iterator[EstimateWriter]:
    """Create the CSV and the TUM file in `directory` and yield their writer."""
    with (
        (directory / csv_name).open("w", encoding="ascii") as csv_file,
        (directory / tum_name).open("w", encoding="ascii") as tum_file,
    ):
        yield EstimateWriter(csv_file, tum_file)


def describe_failure(topic_counts: dict[str, Summary], missing_inputs: list[str]) -> str:
    """Explain a run without updates: the used and dropped `topic_counts`, and `missing_inputs`."""
    return "; ".join(
        [*_format_topic_counts(topic_counts), *(f"waiting for {name}" for name in missing_inputs)]
    )


def _format_topic_counts(topic_counts: dict[str, Summary]) -> Iterator[str]:
    for topic, counts in topic_counts.items():
        drops = (f", {count:,} dropped ({reason})" for reason, count in counts["dropped"].items())
        yield f"{topic}: {counts['used']:,} used{''.join(drops)}"


def format_percent(count: int, total: int) -> str:
    """Format `count` / `total` rounded down to 0.1%. Only exactly 0 and 1 give 0% and 100%."""
    per_mille = 1000 * count // total
    return "under 0.1%" if count and not per_mille else f"{per_mille / 10:g}%"


def describe_summary(summary: Summary) -> str:
    """Format the message counts, states, filter time and position error in `summary`."""
    row_count = summary["rows"]
    states = ", ".join(
        f"{format_percent(count, row_count)} {state}" for state, count in summary["states"].items()
    )
    lines = list(_format_topic_counts(summary["topics"]))
    lines.append(
        f"{row_count:,} poses ({states}) from {summary['updates']:,} updates with seed "
        f"{summary['seed']}; the filter took {summary['filter_seconds']:.2f} s"
    )
    if error := summary.get("error"):
        lines.append(
            "Position error: RMSE {rmse:.3f} m, median {median:.3f} m, 95th percentile "
            "{p95:.3f} m, max {max:.3f} m, at {poses:,} reference poses".format(**error)
        )
    return "\n".join(map(escape_text, lines))
