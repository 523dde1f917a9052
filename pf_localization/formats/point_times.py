"""Infer the unit and origin of a point cloud's time field, which PointCloud2 does not state."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.records import SECOND

MAX_SWEEP_DURATION_S = 0.5  # 2.5 times the period of the slowest common lidar setting, 5 Hz

_MIN_SWEEP_DURATION_S = 0.01  # 100 Hz; it applies where only the duration identifies the unit
_MAX_RESOLUTION_S = 1e-3  # A float32 with seconds since 1970 has a resolution of 128 s.
_UNITS_S = 1.0, 1e-3, 1e-6, 1e-9
_SAMPLE_COUNT = 128


def infer_time_conversion(
    stamp: int, points: NDArray[np.floating], times: NDArray[Any]
) -> tuple[float, float] | None:
    """Return the scale and offset that convert `times` (n,) to seconds after `stamp` (ns).

    Return None if the times are constant, or describe no plausible sweep in any unit. Only a
    sample is read, without the `points` (n, 3) that are no return: their time may be unset.
    """
    step = len(times) // _SAMPLE_COUNT | 1  # odd, so that it visits every ring
    with np.errstate(all="ignore"):
        extents = np.abs(points[::step]).sum(axis=1)
        sample = times[::step][(extents > 0) & (extents < np.inf)]
    if not len(sample):
        return None
    first, last = float(sample.min()), float(sample.max())
    if not 0 < last - first < np.inf:
        return None
    is_integer, stamp_s = times.dtype.kind != "f", stamp / SECOND
    magnitude = max(-first, last)
    resolution = 0.0 if is_integer else magnitude * float(np.finfo(times.dtype).eps)
    units = [unit for unit in _UNITS_S if resolution * unit <= _MAX_RESOLUTION_S]
    for unit in units:  # absolute, on the clock of the stamp
        distance_s = max(stamp_s - first * unit, last * unit - stamp_s)
        if distance_s <= min(MAX_SWEEP_DURATION_S, stamp_s / 2):
            return unit, -stamp_s
    usual_unit = 1e-9 if is_integer else 1.0
    for unit in [usual_unit] if is_integer else units:
        duration_s = (last - first) * unit
        if (unit != usual_unit) * _MIN_SWEEP_DURATION_S <= duration_s <= MAX_SWEEP_DURATION_S:
            # Absolute times on another clock: drivers stamp the start of the sweep by default.
            return unit, 0.0 if magnitude * unit <= MAX_SWEEP_DURATION_S else -first * unit
    return None
