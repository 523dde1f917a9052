"""TUM trajectory files: `stamp x y z qx qy qz qw` on each line, in seconds and metres."""

import logging
import re
from array import array
from operator import itemgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import InputError
from pf_localization.models.geometry import Elevation, Pose, yaw_of

_FIELD_PATTERN = re.compile(r'[^\s,;"]+')
_COLUMNS = "stamp", "x", "y", "z", "qx", "qy", "qz", "qw"
_get_pose_fields = itemgetter(*_COLUMNS)
_COLUMN_ALIASES = {
    "t": "stamp",
    "time": "stamp",
    "timestamp": "stamp",
    "tx": "x",
    "ty": "y",
    "tz": "z",
}
_W_FIRST_COLUMNS = "stamp", "x", "y", "z", "qw", "qx", "qy", "qz"
_LINE_FORMAT = "%s %.6f %.6f %.6f %.9f %.9f %.9f %.9f\n"
_MAX_DUPLICATE_FRACTION = 0.1  # of poses with a duplicate stamp, above which a warning is logged

log = logging.getLogger("pf_localization")


def read_tum(path: str | Path) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return ascending stamps (n,) in seconds, and poses (n, 3) as x, y (m) and yaw (rad).

    A header line, optionally commented out, may reorder the columns and add extra ones.
    Rows with NaN, which mark a tracker's dropouts, are skipped.
    """
    rows = _read_rows(path)
    return rows[:, 0], rows[:, 1:4]


def read_first_pose(path: str | Path) -> tuple[Pose, float]:
    """Return the earliest pose of the file, and its z (m), rounded to six decimals."""
    _, x, y, yaw, z = _read_rows(path)[0].round(6).tolist()
    return Pose(x, y, yaw), z


def _read_rows(path: str | Path) -> NDArray[np.float64]:
    """Return rows (n, 5) of stamp, x, y, yaw and z, in stamp order."""
    values, columns = array("d"), list(_COLUMNS)
    try:
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            for line_number, line in enumerate(file, 1):
                fields = _FIELD_PATTERN.findall(line.partition("#")[0])
                if not values and all(field[0].isalpha() for field in fields):
                    columns = _parse_header(line) or columns
                elif fields:
                    if len(fields) != len(columns):  # Extra header tokens were not column names.
                        columns = [name for name in dict.fromkeys(columns) if name in _COLUMNS]
                    try:
                        row = dict(zip(columns, fields, strict=True))
                        stamp, x, y, z, qx, qy, qz, qw = map(float, _get_pose_fields(row))
                    except ValueError:
                        raise InputError(
                            f"trajectory file {path}, line {line_number}: "
                            f"{_describe_layout(columns)}"
                        ) from None
                    values.extend((stamp, x, y, yaw_of((qx, qy, qz, qw)), z))
    except OSError as error:
        raise InputError(f"cannot read trajectory file {path}: {error.strerror}") from None
    rows = np.array(values).reshape(-1, 5)
    rows = rows[np.isfinite(rows[:, :4]).all(axis=1)]
    if not len(rows):
        raise InputError(f"trajectory file {path} contains no poses; {_describe_layout(columns)}")
    sorted_rows: NDArray[np.float64] = rows[np.argsort(rows[:, 0], kind="stable")]
    return sorted_rows


def read_reference(path: str | Path) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Call `read_tum`, and warn if the stamp resolution is too low to associate poses."""
    stamps, poses = read_tum(path)
    is_duplicate = (np.diff(stamps) == 0) & np.diff(poses, axis=0).any(axis=1)
    if (fraction := is_duplicate.sum() / len(stamps)) > _MAX_DUPLICATE_FRACTION:
        log.warning(
            f"trajectory file {path}: {fraction:.0%} of the poses have a duplicate stamp, "
            "which inflates the measured errors; if a spreadsheet rounded the stamps, "
            "export them at full precision"
        )
    return stamps, poses


def _parse_header(line: str) -> list[str]:
    """Return the column names in `line`, or [] if it is not a header."""
    names = [_COLUMN_ALIASES.get(token, token) for token in re.findall(r"\w+", line.lower())]
    if set(names) >= set(_COLUMNS):
        return names
    # Other column names, such as `pos_x [m]` and `rot.w`, are identified by their axis suffix.
    axes = "".join(re.findall(r"([wxyz])(?![\w.])", line.lower()))
    return list(_W_FIRST_COLUMNS) if axes.endswith("xyzwxyz") else []


def _describe_layout(columns: list[str]) -> str:
    return f"each line must be `{' '.join(columns)}`, as UTF-8 text with decimal points"


def format_stamp(stamp: int) -> str:
    """Format `stamp` (ns) as exact decimal seconds; a float would lose the last digits."""
    return ("-%d.%09d" if stamp < 0 else "%d.%09d") % divmod(abs(stamp), 10**9)


def format_tum_line(stamp: int, pose: Pose, elevation: Elevation | None = None) -> str:
    """Format `stamp` (ns) and `pose`, with an optional `elevation`, as one line of a TUM file."""
    if elevation is not None:
        translation, rotation = elevation.lift_pose(pose)
        return _LINE_FORMAT % (format_stamp(stamp), *translation, *rotation)
    _, _, qz, qw = pose.quaternion
    return f"{format_stamp(stamp)} {pose.x:.6f} {pose.y:.6f} 0 0 0 {qz:.9f} {qw:.9f}\n"
