"""A seeded random number generator with fast, buffered float32 normal samples."""

from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

_BLOCK_SIZE = 32_768  # samples: amortizes numpy's call overhead, and fits in the CPU cache
# A draw of at least `_MIN_RUN_DRAW_SIZE` samples copies runs from a table of 4 MiB.
_MIN_RUN_DRAW_SIZE, _RUN_LENGTH, _RUN_COUNT = 16_384, 128, 2**20


class Random(np.random.Generator):
    """A numpy generator with `draw_normals`, several times as fast as `standard_normal`."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(np.random.SFC64(seed))
        self._buffer = np.empty(0, np.float32)

    def draw_normals(self, row_count: int, column_count: int) -> NDArray[np.float32]:
        """Return standard normal samples (row_count, column_count) that the caller may overwrite.

        Each is one of 65,536 equiprobable quantiles, so its magnitude is at most about 4.3.
        """
        size = row_count * column_count
        if size >= _MIN_RUN_DRAW_SIZE:
            return self._draw_normal_runs(row_count, column_count)
        if size > self._buffer.size:
            buffer_size = size * (_BLOCK_SIZE // size)  # a multiple, to minimize waste
            bits = np.asarray(self.bit_generator.random_raw(-(-buffer_size // 4)))
            self._buffer = _build_quantile_table().take(bits.view(np.uint16), mode="wrap")
        samples, self._buffer = self._buffer[:size], self._buffer[size:]
        return samples.reshape(row_count, column_count)

    def draw_antithetic_normals(self, row_count: int, column_count: int) -> NDArray[np.float32]:
        """Like `draw_normals`, but each odd column negates the previous one, to reduce variance."""
        samples = self.draw_normals(row_count, column_count)
        np.negative(samples[:, :-1:2], out=samples[:, 1::2])
        return samples

    def _draw_normal_runs(self, row_count: int, column_count: int) -> NDArray[np.float32]:
        """Like `draw_normals`, but copy runs of a shuffled table from random start indices.

        Each sample is still uniform over the quantiles. Samples of different runs are independent,
        and those of one run have the table's autocorrelation, about 1 / √`_RUN_COUNT` = 0.001.
        """
        size = row_count * column_count
        bits = np.asarray(self.bit_generator.random_raw(-(-size // _RUN_LENGTH)))
        runs = _build_run_table()[bits.view(np.int64) & (_RUN_COUNT - 1)]
        samples: NDArray[np.float32] = runs.view(np.float32)[:size].reshape(row_count, -1)
        return samples


@cache
def _build_run_table() -> NDArray[np.void]:
    """Return the cyclic runs of repeated and shuffled quantiles, as overlapping elements."""
    quantiles = np.resize(_build_quantile_table(), _RUN_COUNT)
    np.random.default_rng(0).shuffle(quantiles)
    cycle = np.concatenate([quantiles, quantiles[:_RUN_LENGTH]])
    run_type = np.dtype((np.void, _RUN_LENGTH * cycle.itemsize))
    return np.ndarray(quantiles.shape, run_type, cycle, strides=cycle.strides)


@cache
def _build_quantile_table() -> NDArray[np.float32]:
    """Return the medians of 65,536 equiprobable intervals of the standard normal distribution.

    In numpy, a table lookup is faster than any closed-form transform.
    """
    probabilities = (np.arange(2**15) + 0.5) / 2**16
    lower_half = np.array([*map(NormalDist().inv_cdf, probabilities.tolist())], np.float32)
    return np.concatenate([lower_half, -lower_half])
