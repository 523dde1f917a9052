"""The sum of a map's scores under a scan's endpoints, at many positions at once.

Scores are summed either at every position, or by branch and bound: first an upper bound for each
square block of positions, from a max-pooled map, and then the blocks whose bound is high enough.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.uint8]
Indices = NDArray[np.intp]

BLOCK_SIZE = 4  # positions per side, so that the scores of one row fill a uint32
_MAX_BRANCH_FRACTION = 0.1  # of the blocks; evaluating more is slower than scoring every position


class ScoreMap:
    """An `image` (rows, width) of scores, in which an offset is a contiguous slice.

    Both dimensions must be multiples of `BLOCK_SIZE`. Zero padding must cover the largest offset,
    plus `BLOCK_SIZE`, on the left, above and below. An offset to the right wraps into the padding.
    `mask` has the same shape, and marks the positions to score.
    `offsets` are (..., 2, beams), as rows and columns. A sum over the beams must fit a uint8.
    """

    def __init__(self, image: Scores, mask: NDArray[np.bool_]) -> None:
        self.mask, self._width, self._scores = mask, image.shape[1], image.ravel()

    def score_positions(self, indices: Indices, offsets: Indices) -> Scores:
        """Return the scores (n, yaws) at the flat `indices` (n,), for `offsets` (yaws, 2, b)."""
        starts = indices[:, None, None] + self._flatten_offsets(offsets)
        scores: Scores = self._scores.take(starts).sum(axis=2, dtype=np.uint8)
        return scores

    def score_rows(self, rows: range, offsets: Indices, min_score: int) -> Scores:
        """Return the maximum score (rows, width) over the yaws of `offsets` (yaws, 2, beams).

        It is 0 outside `mask`, and may be too low where it is below `min_score`. The number of
        `rows` must be a multiple of `BLOCK_SIZE`.
        """
        best = np.zeros((len(rows), self._width), np.uint8)
        blocks = best.reshape(-1, BLOCK_SIZE, self._width // BLOCK_SIZE, BLOCK_SIZE)
        mask = self.mask[rows.start : rows.stop]
        # Viewed as a uint32, a block's row of the mask is nonzero if any of its cells is set.
        is_allowed = mask.view(np.uint32).reshape(blocks.shape[:3]).any(axis=1).ravel()
        offsets = offsets + np.array([[rows.start], [0]])
        for yaw_offsets, starts in zip(offsets, self._flatten_offsets(offsets), strict=True):
            if min_score > 0:
                bounds = self._compute_bounds(yaw_offsets, len(is_allowed))
                indices = np.flatnonzero((bounds >= min_score) & is_allowed)
                if len(indices) < _MAX_BRANCH_FRACTION * len(bounds):
                    row, column = np.divmod(indices, blocks.shape[2])
                    scores = self._score_blocks((row * self._width + column) * BLOCK_SIZE, starts)
                    blocks[row, :, column] = np.maximum(blocks[row, :, column], scores)
                    continue
                min_score = 0  # The bound is about as loose at the adjacent yaws.
            sums = _sum_slices(self._scores, starts, best.size)
            np.maximum(best, sums.reshape(best.shape), out=best)
        best *= mask
        return best

    def _flatten_offsets(self, offsets: Indices) -> Indices:
        flat_offsets: Indices = offsets[..., 0, :] * self._width + offsets[..., 1, :]
        return flat_offsets

    def _compute_bounds(self, offsets: Indices, block_count: int) -> Scores:
        """Return an upper bound on the scores in each of the first `block_count` blocks."""
        (row, column), phases = np.divmod(offsets, BLOCK_SIZE)
        starts = np.ravel_multi_index((*phases, row, 0), self._pooled_scores.shape) + column
        return _sum_slices(self._pooled_scores.ravel(), starts, block_count)

    def _score_blocks(self, corners: Indices, starts: Indices) -> Scores:
        """Return the scores (n, rows, columns) of the blocks at the flat indices `corners` (n,)."""
        indices, sums = starts[:, None] + corners, np.empty((len(corners), BLOCK_SIZE), np.uint32)
        for row in range(BLOCK_SIZE):  # No byte overflows, so a uint32 sum adds four scores.
            terms = self._packed_scores[row * self._width :].take(indices, mode="wrap")
            terms.sum(axis=0, dtype=np.uint32, out=sums[:, row])
        return sums.view(np.uint8).reshape(-1, BLOCK_SIZE, BLOCK_SIZE)

    @cached_property
    def _pooled_scores(self) -> Scores:
        """The maximum of the block at each cell, as (row phase, column phase, rows, columns)."""
        pooled = self._scores.copy()
        for step in (1, self._width):
            for shift in (step, 2 * step):  # Each doubles the window.
                pooled[:-shift] = np.maximum(pooled[:-shift], pooled[shift:])
        phases = pooled.reshape(-1, BLOCK_SIZE, self._width // BLOCK_SIZE, BLOCK_SIZE)
        return np.ascontiguousarray(phases.transpose(1, 3, 0, 2))

    @cached_property
    def _packed_scores(self) -> NDArray[np.uint32]:
        """The `BLOCK_SIZE` scores that start at each flat index, as one element."""
        count = self._scores.size - BLOCK_SIZE + 1
        return np.ndarray(count, np.uint32, self._scores.data, strides=(1,)).copy()


def _sum_slices(values: Scores, starts: Indices, length: int) -> Scores:
    sums = np.zeros(length, np.uint8)
    for start in starts.tolist():
        sums += values[start : start + length]
    return sums
