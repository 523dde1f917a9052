"""Memory access for large particle sets: cache-sized blocks, and a heap that keeps its pages."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

# Particles. A block's temporary arrays fit in the CPU cache, and an index within it in 16 bits.
BLOCK_SIZE = 65_536
_MAX_MMAP_THRESHOLD = 31 << 20  # bytes: glibc does not adapt to allocations of 32 MiB or more


@lru_cache(maxsize=8)
def split_into_blocks(particle_count: int) -> tuple[slice, ...]:
    """Return the fewest slices of nearly equal length, at most `BLOCK_SIZE`, that cover the set."""
    block_count = -(-particle_count // BLOCK_SIZE)
    return tuple(
        slice(index * particle_count // block_count, (index + 1) * particle_count // block_count)
        for index in range(block_count)
    )


@lru_cache(maxsize=8)
def get_constant_row(value: float, particle_count: int) -> NDArray[np.float32]:
    """Return a read-only row of `value`. `np.minimum` is three times as slow with a scalar."""
    row = np.full(particle_count, value, np.float32)
    row.flags.writeable = False
    return row


def retain_heap_pages(byte_count: int) -> None:
    """Make glibc reuse up to `byte_count` of freed memory, instead of returning it to the kernel.

    Otherwise the temporary arrays of each step cause page faults again. Freeing one allocation
    raises the dynamic mmap and trim thresholds to its size and twice that: see mallopt(3). The
    allocation is never written, so it uses no physical memory, and other allocators ignore it.
    """
    np.empty(min(byte_count // 2, _MAX_MMAP_THRESHOLD), np.uint8)
