"""Resampling algorithms. Each returns `count` ascending ancestor indices, drawn by weight."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pf_localization.smc.memory import BLOCK_SIZE, split_into_blocks
from pf_localization.smc.particles import Float64Array, Indices, Values

_MIN_VECTORIZED_COUNT = 4096  # with fewer values, the extra calls cost more than they save


def resample_systematic(weights: Values, count: int, random: np.random.Generator) -> Indices:
    """Select each particle floor(count · weight) or ceil(count · weight) times."""
    offset = random.random()
    if len(weights) <= BLOCK_SIZE:
        return _select_evenly(weights, count, offset, count)
    # Each block continues the sequence of points, so the result does not depend on the blocks.
    blocks = split_into_blocks(len(weights))
    masses = np.cumsum([0.0, *(weights[block].sum(dtype=np.float64) for block in blocks)])
    edges = (masses / masses[-1] * count + offset).tolist()
    ancestors = np.empty(count, np.intp)
    for block, (start, end) in zip(blocks, itertools.pairwise(edges), strict=True):
        if len(output := ancestors[int(start) : int(end)]):
            indices = _select_evenly(weights[block], end - start, start % 1, len(output))
            np.add(indices, block.start, out=output)
    return ancestors


def _select_evenly(weights: Values, expected_count: float, offset: float, count: int) -> Indices:
    """Return the particle indices at `count` points, 1 − `offset`, 2 − `offset` and so on.

    The particles are consecutive intervals, proportional to `weights`, of [0, `expected_count`].
    """
    cumulative_counts = _accumulate(weights, np.float64, np.complex128)
    cumulative_counts *= expected_count / (cumulative_counts.item(-1) or 1)
    cumulative_counts += offset
    # ancestors[i] is the number of particles whose truncated cumulative count is at most i.
    histogram = np.bincount(cumulative_counts[:-1].astype(np.int32), minlength=count)
    index_type = np.uint16 if len(weights) <= 2**16 else np.uint32
    return _accumulate(histogram[:count], index_type, np.uint64).astype(np.intp)


def _accumulate(values: NDArray[Any], dtype: type, vector_dtype: type) -> NDArray[Any]:
    """Return the cumulative sum of `values` as `dtype`. A zero value repeats the sum exactly.

    numpy's `cumsum` is sequential. Viewed as `vector_dtype`, several interleaved lanes accumulate
    in each of its steps, and each result is then the sum of the latest element of every lane.
    """
    count = len(values)
    if count < _MIN_VECTORIZED_COUNT:
        return np.add.accumulate(values, dtype=dtype)
    lane_count = np.dtype(vector_dtype).itemsize // np.dtype(dtype).itemsize
    sums: NDArray[Any] = np.empty(lane_count + count + -count % lane_count, dtype)
    sums[:lane_count] = sums[-lane_count:] = 0
    sums[lane_count : lane_count + count] = values
    np.add.accumulate(sums.view(vector_dtype), out=sums.view(vector_dtype))
    while lane_count := lane_count // 2:
        sums = sums[lane_count:] + sums[:-lane_count]
    return sums[1 : count + 1]


def resample_stratified(weights: Values, count: int, random: np.random.Generator) -> Indices:
    """Draw one independent sample from each of `count` equiprobable strata."""
    return _invert_cdf(weights, (np.arange(count) + random.random(count)) / count)


def resample_multinomial(weights: Values, count: int, random: np.random.Generator) -> Indices:
    """Draw independent samples. Of the three algorithms, this has the highest variance."""
    return _invert_cdf(weights, np.sort(random.random(count)))


def _invert_cdf(weights: Values, probabilities: Float64Array) -> Indices:
    """Return the particle index at each of the cumulative `probabilities`, which are in [0, 1)."""
    cdf = weights.cumsum(dtype=np.float64)
    indices: Indices = cdf[:-1].searchsorted(probabilities * cdf[-1], side="right")
    return indices


RESAMPLERS = {
    "systematic": resample_systematic,
    "stratified": resample_stratified,
    "multinomial": resample_multinomial,
}
