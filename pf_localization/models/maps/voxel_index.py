"""A sparse set of voxels with constant-time lookups, in blocks of 8³ that a dense table indexes.

Cell arrays are integers (3, ...): the voxel's x, y and z index.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Cells = NDArray[np.intp]

BLOCK_WIDTH = 8
BLOCK_SIZE = BLOCK_WIDTH**3
_BLOCK_BITS = BLOCK_SIZE.bit_length() - 1


class VoxelIndex:
    """Maps each cell of an allocated block to an address, and all other cells into block 0.

    `shape` is the extent in blocks. Cells outside it are clamped to its outer blocks, which are
    never allocated. The table's untouched pages take no memory.
    """

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape, self.block_count = tuple(shape), 1
        self._table = np.zeros(shape[0] * shape[1] * shape[2], np.int32)  # a block's first address
        self._block_keys = [np.zeros(1, np.intp)]
        # A cell's key is the sum of one term per axis: its block's position, then its own in it.
        self._key_terms = []
        strides = shape[1] * shape[2], shape[2], 1
        for axis, (length, stride) in enumerate(zip(shape, strides, strict=True)):
            blocks, offsets = np.divmod(np.arange(length * BLOCK_WIDTH), BLOCK_WIDTH)
            self._key_terms.append(
                blocks * stride * BLOCK_SIZE + offsets * BLOCK_WIDTH ** (2 - axis)
            )

    def compute_keys(self, cells: Cells) -> NDArray[np.intp]:
        x_terms, y_terms, z_terms = self._key_terms
        keys: NDArray[np.intp] = x_terms.take(cells[0], mode="clip")
        keys += y_terms.take(cells[1], mode="clip")
        keys += z_terms.take(cells[2], mode="clip")
        return keys

    def compute_neighbor_keys(self, cells: Cells, offsets: Cells) -> Iterable[NDArray[np.intp]]:
        """Yield the keys of `cells` (3, n) plus each column of `offsets`."""
        terms = [
            {step: table.take(row + step, mode="clip") for step in set(steps)}
            for table, row, steps in zip(self._key_terms, cells, offsets.tolist(), strict=True)
        ]
        for x, y, z in offsets.T.tolist():
            yield terms[0][x] + terms[1][y] + terms[2][z]

    def get_addresses(self, keys: NDArray[np.intp]) -> NDArray[np.intp]:
        starts = self._table.take(keys >> _BLOCK_BITS, mode="wrap")
        addresses = keys & (BLOCK_SIZE - 1)
        addresses += starts
        return addresses

    def allocate_blocks(self, keys: NDArray[np.intp]) -> None:
        """Give addresses to the blocks of `keys`, except those on the border."""
        blocks = keys >> _BLOCK_BITS
        blocks = np.unique(blocks[self._table.take(blocks) == 0])
        positions = np.array(np.unravel_index(blocks, self.shape))
        blocks = blocks[((positions > 0) & (positions < np.c_[list(self.shape)] - 1)).all(axis=0)]
        self._table[blocks] = (self.block_count + np.arange(len(blocks))) * BLOCK_SIZE
        self.block_count += len(blocks)
        self._block_keys.append(blocks)

    def get_cells(self, addresses: NDArray[np.integer]) -> Cells:
        """Invert `get_addresses`."""
        if len(self._block_keys) > 1:
            self._block_keys = [np.concatenate(self._block_keys)]
        blocks = np.unravel_index(self._block_keys[0][addresses >> _BLOCK_BITS], self.shape)
        offsets = np.unravel_index(addresses & (BLOCK_SIZE - 1), (BLOCK_WIDTH,) * 3)
        cells: Cells = np.array(blocks) * BLOCK_WIDTH + np.array(offsets)
        return cells
