"""Absolute pose error of a trajectory against a reference, without alignment."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Trajectory = tuple[NDArray[np.float64], NDArray[np.float64]]
"""Stamps (n,) in seconds and poses (n, 3) as x, y, yaw, as returned by `read_tum`."""

_MAX_STAMP_DIFFERENCE_S = 0.01  # evo's default
_MIN_MATCH_FRACTION = 0.1  # of the maximum possible number of matches


class TrajectoryErrors(NamedTuple):
    """Per compared reference pose: the stamp (s) and the absolute errors (m and rad)."""

    stamps: NDArray[np.float64]
    position: NDArray[np.float64]
    yaw: NDArray[np.float64]


def compute_errors(reference: Trajectory, estimated: Trajectory) -> TrajectoryErrors:
    """Return the errors of `estimated`, with poses associated by stamp exactly as in evo_ape.

    If fewer than `_MIN_MATCH_FRACTION` of the poses match, `estimated` is instead interpolated
    linearly at the `reference` stamps within its time range.
    """
    (reference_stamps, reference_poses), (stamps, poses) = reference, estimated
    if not len(stamps) or not len(reference_stamps):
        return TrajectoryErrors(np.empty(0), np.empty(0), np.empty(0))
    if len(reference_stamps) < len(stamps):
        reference_indices, estimate_indices = _match_stamps(reference_stamps, stamps)
    else:
        estimate_indices, reference_indices = _match_stamps(stamps, reference_stamps)
    overlap = np.flatnonzero((stamps[0] <= reference_stamps) & (reference_stamps <= stamps[-1]))
    if len(reference_indices) >= _MIN_MATCH_FRACTION * min(len(overlap), len(stamps)):
        matched_poses = poses[estimate_indices].T
    else:
        reference_indices, columns = overlap, (poses[:, 0], poses[:, 1], np.unwrap(poses[:, 2]))
        matched_poses = np.array(
            [np.interp(reference_stamps[overlap], stamps, column) for column in columns]
        )
    dx, dy, dyaw = matched_poses - reference_poses[reference_indices].T
    yaw_errors = np.abs(np.arctan2(np.sin(dyaw), np.cos(dyaw)))
    return TrajectoryErrors(reference_stamps[reference_indices], np.hypot(dx, dy), yaw_errors)


def _match_stamps(
    sparse: NDArray[np.float64], dense: NDArray[np.float64]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Match each `sparse` stamp to the nearest `dense` stamp within `_MAX_STAMP_DIFFERENCE_S`.

    Return the indices of the matches in `sparse` and in `dense`, which must be sorted.
    """
    after = np.searchsorted(dense, sparse, side="right").clip(max=len(dense) - 1)
    before = np.maximum(after - 1, 0)
    nearest = np.where(dense[after] - sparse < sparse - dense[before], after, before)
    matched = np.flatnonzero(np.abs(dense[nearest] - sparse) <= _MAX_STAMP_DIFFERENCE_S)
    return matched, nearest[matched]


def compute_statistics(errors: TrajectoryErrors) -> dict[str, float]:
    """Return position error statistics (m), `yaw_rmse` (rad) and the number of `poses`.

    The result is empty if `errors` is empty.
    """
    position = errors.position
    if not len(position):
        return {}
    return {
        "rmse": float(np.sqrt(np.mean(position**2))),
        "mean": float(position.mean()),
        "median": float(np.median(position)),
        "p95": float(np.percentile(position, 95)),
        "max": float(position.max()),
        "yaw_rmse": float(np.sqrt(np.mean(errors.yaw**2))),
        "poses": len(position),
    }
