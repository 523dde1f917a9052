"""Scan validation, beam selection, and projection into the base frame."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import UnusableError
from pf_localization.models.geometry import Transform3D
from pf_localization.models.lidar.parameters import PARAMETERS
from pf_localization.models.records import MAX_BEAMS, Scan

_MIN_RETURN_COUNT = 3
MAX_RANGE_M = 1000.0
_RANGE_TOLERANCE_M = 1e-3  # exceeds the float32 rounding error of any range


class Beams(NamedTuple):
    """A scan's returns in the base frame, in cells. `endpoints` (3, beams) are x, y and 1."""

    endpoints: NDArray[np.float32]
    sensor_position: tuple[float, float]
    rms_range: float

    def downsample(self, max_count: int) -> "Beams":
        """Return up to `max_count` beams, evenly spaced by index."""
        count = self.endpoints.shape[1]
        if count <= max_count:
            return self
        endpoints = self.endpoints.take(_compute_sample_indices(count, max_count), axis=1)
        return Beams(endpoints, self.sensor_position, self.rms_range)


def validate_scan(scan: Scan) -> None:
    """Raise `UnusableError` if the size, angles or range limits of `scan` are invalid."""
    if not 0 < len(scan.ranges) <= MAX_BEAMS:
        raise UnusableError(
            "bad scan size", f"ranges has {len(scan.ranges):,} elements; send 1 to {MAX_BEAMS:,}"
        )
    if not (abs(scan.angle_min) < 100 and 0 < abs(scan.angle_increment) < math.tau):
        raise UnusableError(
            "bad scan angles",
            f"angle_min={scan.angle_min:g} and angle_increment={scan.angle_increment:g}; "
            "the driver must set both in radians, with a nonzero angle_increment",
        )
    if not scan.range_min < scan.range_max:
        raise UnusableError(
            "bad scan limits",
            f"range_min={scan.range_min:g} is not below range_max={scan.range_max:g}; "
            "correct them in the driver",
        )


def compute_return_interval(scan: Scan, range_limits_m: tuple[float, float]) -> tuple[float, float]:
    """Return the open interval (m) of the ranges in `scan` that are returns.

    It lies within the scan's limits and the positive `range_limits_m` (minimum, maximum), and
    excludes the readings of a driver that encodes no return as a limit plus noise.
    """
    ranges, (min_setting, max_setting) = scan.ranges, range_limits_m
    lower, upper = (min(max(limit, 0.0), MAX_RANGE_M) for limit in (scan.range_min, scan.range_max))
    margin_m, margin_fraction = PARAMETERS.limit_margin
    min_range = lower + _estimate_noise_margin(ranges, lower, 1)
    max_range = upper - max(
        margin_m, margin_fraction * upper, _estimate_noise_margin(ranges, upper, -1)
    )
    if min_setting > lower:
        min_range = max(min_range, min_setting + _estimate_noise_margin(ranges, min_setting, 1))
    if 0 < max_setting < upper:
        max_range = min(max_range, max_setting - _estimate_noise_margin(ranges, max_setting, -1))
    return min_range, max_range


def _estimate_noise_margin(ranges: NDArray[np.float32], limit_m: float, sign: int) -> float:
    """Return the width (m) of a cluster of no-return readings at `limit_m`, or 0 if there is none.

    `sign` is 1 for a lower limit and -1 for an upper one. Such readings are constant, or their
    offsets from the limit are white noise: as large as the jitter between consecutive readings.
    The offsets of a real surface vary smoothly.
    """
    band_m = max(PARAMETERS.limit_band[0], PARAMETERS.limit_band[1] * limit_m)
    lower, upper = sorted((limit_m, limit_m + sign * band_m))
    readings = ranges[(ranges > lower) & (ranges < upper)]
    if len(readings) < PARAMETERS.min_cluster_size:
        return 0.0
    offset_m = sign * (_compute_median(readings) - limit_m)
    if offset_m > PARAMETERS.max_cluster_offset * band_m:
        return 0.0
    jitter_m = _compute_median(np.abs(readings[1:] - readings[:-1]))
    if jitter_m == 0:
        return offset_m + _RANGE_TOLERANCE_M
    is_noise = offset_m < PARAMETERS.max_offset_over_jitter * jitter_m
    return min(PARAMETERS.cluster_width * offset_m, band_m) if is_noise else 0.0


def _compute_median(values: NDArray[np.float32]) -> float:
    """Return the upper median. On short arrays, `np.median` is several times slower."""
    return float(np.sort(values)[len(values) // 2])


def extract_beams(
    scan: Scan,
    mount: Transform3D,
    range_limits_m: tuple[float, float],
    max_count: int,
    resolution: float,
) -> tuple[Beams, NDArray[np.intp]]:
    """Return up to `max_count` returns, in cells of `resolution` metres, and their indices.

    NaN, ±inf and ranges outside `compute_return_interval` are not returns, nor are a tilted
    lidar's from the floor. Raises `UnusableError` if too few remain.
    """
    ranges, (min_range, max_range) = scan.ranges, compute_return_interval(scan, range_limits_m)
    directions = _compute_directions(len(ranges), scan.angle_min, scan.angle_increment)
    indices = ((ranges > min_range) & (ranges < max_range)).nonzero()[0]
    if height_row := _build_height_row(mount):
        heights = np.dot(height_row, directions[:2].take(indices, 1)) * ranges.take(indices) + 1
        lower, upper = PARAMETERS.floor_heights
        indices = indices[(heights < lower) | (heights > upper)]
    if len(indices) < _MIN_RETURN_COUNT:
        raise UnusableError(
            "no returns",
            f"{len(indices)} of {len(ranges)} ranges are between {min_range:g} and {max_range:g} "
            f"m, and {_MIN_RETURN_COUNT} are required; check laser_min_range and laser_max_range",
        )
    # Sampling uniformly in angle would give a person's leg nearby more beams than a distant wall.
    arcs = np.add.accumulate(np.minimum(ranges.take(indices), PARAMETERS.arc_range_limit_m))
    quantiles = _compute_quantiles(min(len(indices), max_count))
    indices = indices.take(arcs.searchsorted(quantiles * arcs[-1]))
    points = directions.take(indices, 1)
    ranges = ranges.take(indices)
    points[:2] *= ranges
    points = build_base_projection(mount, resolution).dot(points)
    x, y, _ = mount.translation
    rms_range_m = math.sqrt(ranges.dot(ranges) / len(ranges))
    return Beams(points, (x / resolution, y / resolution), rms_range_m / resolution), indices


@lru_cache(maxsize=16)
def build_base_projection(mount: Transform3D, resolution: float) -> NDArray[np.float32]:
    """Return the (3, 3) map from (x, y, 1) in the scan plane (m) to the base's xy plane (cells).

    The extrinsics `mount` may be tilted or inverted.
    """
    axes = mount.rotate_vector((1, 0, 0)), mount.rotate_vector((0, 1, 0)), mount.translation
    return np.vstack([np.array(axes).T[:2] / resolution, [0, 0, 1]]).astype(np.float32)


@lru_cache(maxsize=16)
def _build_height_row(mount: Transform3D) -> tuple[float, float] | None:
    """Return the slopes of the scan plane's x and y over the lidar's height, if it is tilted.

    The floor is taken to lie at the base frame's origin, or `min_lidar_height_m` below the lidar.
    """
    x, y = mount.rotate_vector((1, 0, 0))[2], mount.rotate_vector((0, 1, 0))[2]
    height_m = max(mount.translation[2], PARAMETERS.min_lidar_height_m)
    return (x / height_m, y / height_m) if math.hypot(x, y) > PARAMETERS.min_floor_slope else None


@lru_cache(maxsize=16)
def _compute_directions(count: int, angle_min: float, increment: float) -> NDArray[np.float32]:
    angles = angle_min + increment * np.arange(count)
    return np.array([np.cos(angles), np.sin(angles), np.ones(count)], np.float32)


@lru_cache(maxsize=1024)
def _compute_quantiles(count: int) -> NDArray[np.float32]:
    return ((np.arange(count) + 0.5) / count).astype(np.float32)


@lru_cache(maxsize=1024)
def _compute_sample_indices(count: int, sample_count: int) -> NDArray[np.intp]:
    return (2 * np.arange(sample_count) + 1) * count // (2 * sample_count)
