"""Exhaustive neighbour searches among a few thousand points, as matrix products.

At that size a query takes 0.5 to 3 times as long as in a k-d tree, but there is no tree to build,
and no scipy to import, which takes 0.5 s and 40 MB.
"""

import numpy as np
from numpy.typing import NDArray

_CHUNK_SIZE = 100_000  # pairs whose distances fit in a core's cache


class NearestNeighborIndex:
    """The points `targets` (m,), as complex numbers within about 100 m of each other."""

    def __init__(self, targets: NDArray[np.complex128]) -> None:
        self._center = complex(targets[-1]) if len(targets) else 0j  # for float32's precision
        offsets = targets - self._center
        # |p − q|² − |p|² is linear in (p.x, p.y, 1).
        rows = -2 * offsets.real, -2 * offsets.imag, (offsets * offsets.conj()).real
        self._coefficients = np.array(rows, np.float32)

    def find_nearest(self, points: NDArray[np.complex128]) -> NDArray[np.intp]:
        """Return the index (n,) of the nearest target to each of `points`. One must exist."""
        features = np.ones((len(points), 3), np.float32)
        features[:, :2] = (points - self._center).view(float).reshape(-1, 2)
        indices = np.empty(len(points), np.intp)
        size = _CHUNK_SIZE // self._coefficients.shape[1] + 1
        for start in range(0, len(points), size):
            rows = slice(start, start + size)
            features[rows].dot(self._coefficients).argmin(axis=1, out=indices[rows])
        return indices


def suppress_duplicates(points: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the indices of `points` (n, dimensions) that no earlier kept one is within 1 of.

    Only a kept point suppresses another. Otherwise a chain along a corridor would shrink to one.
    """
    is_kept = [True] * len(points)
    for better, worse in find_close_pairs(points):
        if is_kept[better]:
            is_kept[worse] = False
    return np.flatnonzero(is_kept)


def find_close_pairs(points: NDArray[np.float64]) -> list[list[int]]:
    """Return the index pairs i < j of `points` (n, dimensions) within a distance of 1, by i."""
    halves = np.square(points).sum(axis=1) / 2
    # (1 − |p − q|²) / 2 is the product of (p, 1, 0.5 − |p|² / 2) and (q, −|q|² / 2, 1).
    ones = np.ones(len(points))
    left, right = np.c_[points, ones, 0.5 - halves], np.vstack([points.T, -halves, ones])
    pairs, size = [], _CHUNK_SIZE // len(points) + 1
    for start in range(0, len(points), size):
        is_close = left[start : start + size] @ right[:, start:] >= 0
        first, second = np.divmod(is_close.ravel().nonzero()[0], len(points) - start)
        pairs += (np.c_[first, second][first < second] + start).tolist()
    return pairs
