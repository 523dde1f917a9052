"""Pack the points of a 3D map, from a file or a message, into 12 bytes each."""

from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import UnusableError
from pf_localization.models.records import PointCloudMap

CHUNK_POINT_COUNT = 1 << 18
# The offset is a multiple of this, so it is zero for a map around the origin. float32 resolves
# 1 mm up to 16 km from it.
_OFFSET_STEP_M = 4096.0


def is_point_cloud_file(path: str | PurePath) -> bool:
    """Return whether the map file `path` is a 3D map, by its extension."""
    return PurePath(path).suffix.lower() in (".pcd", ".ply")


def build_point_cloud_map(chunks: Iterable[NDArray[Any]], point_count: int) -> PointCloudMap:
    """Join the finite points of `chunks`, each (n, 3) in metres, with `point_count` rows in all.

    Raise UnusableError if there is none.
    """
    points, offset, count = np.empty((point_count, 3), np.float32), np.zeros(3), 0
    with np.errstate(over="ignore", invalid="ignore"):
        for chunk in chunks:
            if not count and len(finite := _select_finite(chunk)):
                median = np.median(finite[:: len(finite) // 1000 + 1].astype(np.float64), axis=0)
                offset = np.round(median / _OFFSET_STEP_M) * _OFFSET_STEP_M + 0.0
            shifted = chunk - offset if offset.any() else chunk
            finite = _select_finite(shifted.astype(np.float32))
            points[count : count + len(finite)] = finite
            count += len(finite)
    if not count:
        cause = f"all {point_count:,} points are NaN or infinite" if point_count else "0 points"
        raise UnusableError("empty map", f"{cause}; export the map again")
    x, y, z = offset.tolist()
    return PointCloudMap(points[:count], (x, y, z))


def _select_finite(points: NDArray[Any]) -> NDArray[Any]:
    is_finite = np.isfinite(points)
    return points if is_finite.all() else points[is_finite.all(axis=1)]
