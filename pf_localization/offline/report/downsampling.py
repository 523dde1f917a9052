"""Downsample a series of arbitrary length in bounded memory."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_BUFFER_SIZE = 65_536  # values


class Buckets(NamedTuple):
    """The first, mean and maximum value per column and bucket, each of shape (columns, buckets)."""

    first: Floats
    mean: Floats
    maximum: Floats


class Downsampler:
    """Aggregates consecutive rows of `column_count` values into at most `max_buckets` buckets.

    Each bucket keeps its maximum, so a short spike remains visible in a long series.
    """

    def __init__(self, column_count: int, max_buckets: int) -> None:
        self._max_buckets, self._bucket_size = max_buckets, 1
        self._buffer = array("d")
        self._counts = np.zeros(0, np.int64)
        self._first = self._sum = self._maximum = np.zeros((0, column_count))

    def add_row(self, row: Sequence[float]) -> None:
        self._buffer.extend(row)
        if len(self._buffer) >= _BUFFER_SIZE:
            self._flush_buffer()

    def add_rows(self, rows: Floats) -> None:
        """Add `rows` (n, column_count). Do not mix with `add_row`: this bypasses its buffer."""
        if not len(rows):
            return
        counts = np.r_[self._counts, np.ones(len(rows), np.int64)]
        ends = np.cumsum(counts)
        while ends[-1] > self._max_buckets * self._bucket_size:
            self._bucket_size *= 2
        starts = np.flatnonzero((ends - counts) % self._bucket_size == 0)
        self._counts = np.add.reduceat(counts, starts)
        self._first = np.r_[self._first, rows][starts]
        self._sum = np.add.reduceat(np.r_[self._sum, rows], starts)
        self._maximum = np.maximum.reduceat(np.r_[self._maximum, rows], starts)

    def get_buckets(self) -> Buckets:
        self._flush_buffer()
        return Buckets(self._first.T, self._sum.T / self._counts, self._maximum.T)

    def _flush_buffer(self) -> None:
        self.add_rows(np.array(self._buffer).reshape(-1, self._first.shape[1]))
        del self._buffer[:]
