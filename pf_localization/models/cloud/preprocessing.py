"""Cloud validation, subsampling, deskewing and thinning. Point arrays are float32 (3, n), in m."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import UnusableError
from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.records import MAX_CLOUD_POINTS, SECOND, PointCloud

Points3D = NDArray[np.float32]

MIN_RETURN_COUNT = 10
_MIN_RANGE_M, _MAX_RANGE_M = 0.05, 1000.0  # A driver encodes no return as zeros.
_MAX_SWEEP_S = 1.0  # a longer sweep indicates wrong times, or an accumulated cloud
_HASH_BITS = 15
_HASH_FACTORS = np.array([[0x9E3779B1], [0x85EBCA77], [0xC2B2AE3D]], np.uint32)  # odd


def validate_cloud(cloud: PointCloud) -> None:
    """Raise `UnusableError` if the arrays of `cloud` have an invalid shape."""
    shape, times = cloud.points.shape, cloud.times
    if len(shape) != 2 or shape[1] != 3 or shape[0] > MAX_CLOUD_POINTS:
        detail = f"points has the shape {shape}; send (n, 3) with n up to {MAX_CLOUD_POINTS:,}"
        raise UnusableError("bad cloud size", detail)
    if times is not None and times.shape != shape[:1]:
        detail = f"times has the shape {times.shape} for {shape[0]:,} points; send one per point"
        raise UnusableError("bad cloud size", detail)


def extract_points(
    cloud: PointCloud,
    mount: Transform3D,
    get_relative_motion: Callable[[int, float], Pose],
    range_limits_m: tuple[float, float],
    max_count: int,
) -> Points3D:
    """Return up to about `max_count` returns, in the base frame at the cloud's stamp.

    Only positive `range_limits_m` (minimum, maximum) apply. `get_relative_motion` is that of
    `UpdateContext`. Raises `UnusableError` if too few points are returns.
    """
    total_count, (lower, upper) = len(cloud.points), range_limits_m
    lower, upper = max(lower, _MIN_RANGE_M), upper if 0 < upper < _MAX_RANGE_M else _MAX_RANGE_M
    for sample_count in (max_count, 8 * max_count):  # again if most points are no returns
        indices = _select_indices(total_count, sample_count)
        with np.errstate(over="ignore", invalid="ignore"):
            points = np.array([column[indices] for column in cloud.points.T], np.float32)
            squares = np.einsum("ij,ij->j", points, points)
        valid = ((squares > lower**2) & (squares < upper**2)).nonzero()[0]
        if 4 * len(valid) > max_count or sample_count >= total_count:
            break
    if len(valid) < MIN_RETURN_COUNT:
        raise UnusableError(
            "no returns",
            f"{len(valid)} of {len(squares)} points are between {lower:g} and {upper:g} m, and "
            f"{MIN_RETURN_COUNT} are required; check laser_min_range and laser_max_range",
        )
    matrix = build_matrix(mount).astype(np.float32)
    moved: Points3D = matrix[:, :3] @ points.take(valid, axis=1) + matrix[:, 3:]
    if cloud.times is not None:
        with np.errstate(over="ignore", invalid="ignore"):
            times_s = cloud.times[indices][valid] * np.float64(cloud.time_scale) + cloud.time_offset
        _deskew_points(moved, times_s, cloud.stamp, get_relative_motion)
    return moved


def thin_points(points: Points3D, voxel_size_m: float) -> Points3D:
    """Return at most one point per voxel, in a pseudorandom order: any prefix is a fair sample."""
    cells = np.floor(points * np.float32(1 / voxel_size_m)).astype(np.int32).view(np.uint32)
    cells *= _HASH_FACTORS
    keys = cells[0] ^ cells[1] ^ cells[2]
    keys *= _HASH_FACTORS[0]
    table = np.zeros(1 << _HASH_BITS, np.int32)
    table[keys >> np.uint32(32 - _HASH_BITS)] = np.arange(1, len(keys) + 1, dtype=np.int32)
    return points.take(table[table > 0] - 1, axis=1)


def build_matrix(transform: Transform3D) -> NDArray[np.float64]:
    """Return [R | t] (3, 4)."""
    axes = map(transform.rotate_vector, ((1, 0, 0), (0, 1, 0), (0, 0, 1)))
    return np.array([*axes, transform.translation], np.float64).T


def _select_indices(total_count: int, count: int) -> NDArray[np.intp] | slice:
    if total_count <= count:
        return slice(None)
    return (_compute_fractions(count) * total_count).astype(np.intp)


@lru_cache(maxsize=8)
def _compute_fractions(count: int) -> NDArray[np.float64]:
    """Return one random value per stratum of [0, 1). A fixed stride would miss some rings."""
    return (np.arange(count) + np.random.default_rng(0).random(count)) / count


def _deskew_points(
    points: Points3D,
    times_s: NDArray[np.float64],
    stamp: int,
    get_relative_motion: Callable[[int, float], Pose],
) -> None:
    """Move `points` in place by the base's planar motion from `stamp` to their `times_s`."""
    start_s, end_s = float(times_s.min()), float(times_s.max())
    if not -_MAX_SWEEP_S < start_s < end_s < _MAX_SWEEP_S:
        return
    forward, left, rotation = get_relative_motion(stamp + round(start_s * SECOND), end_s - start_s)
    phases = (times_s / (end_s - start_s)).astype(np.float32)
    angles = phases * np.float32(rotation)
    cos, sin, (x, y, _) = np.cos(angles), np.sin(angles), points
    points[0], points[1] = cos * x - sin * y + forward * phases, sin * x + cos * y + left * phases
