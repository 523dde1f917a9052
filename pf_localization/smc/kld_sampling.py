"""KLD sampling (Fox 2003): the particle count that bounds the sampling error of the posterior."""

import math

import numpy as np
from numpy.typing import NDArray

from pf_localization.smc.particles import States

_HASH_TABLE_SIZE = 1 << 14


def count_occupied_bins(states: States, bin_sizes: NDArray[np.float32]) -> int:
    """Estimate how many bins of a grid with `bin_sizes` (leading dimensions, 1) are occupied."""
    bin_indices = np.floor(states[: len(bin_sizes)] / bin_sizes).astype(np.int64)
    hashes = bin_indices[0]
    for row in bin_indices[1:]:
        hashes *= 40_503
        hashes += row
    hashes &= _HASH_TABLE_SIZE - 1
    is_occupied = np.zeros(_HASH_TABLE_SIZE, bool)
    is_occupied[hashes] = True
    return _correct_for_collisions(int(np.count_nonzero(is_occupied)))


def bound_occupied_bins(states: States, bin_sizes: NDArray[np.float32]) -> int:
    """Return a cheap upper bound on `count_occupied_bins`, from the bounding box of `states`."""
    scaled, bin_count = states[: len(bin_sizes)] / bin_sizes, 1.0
    # argmin and argmax are several times as fast as min and max on short rows.
    extremes = zip(scaled.argmin(1).tolist(), scaled.argmax(1).tolist(), strict=True)
    for row, (min_index, max_index) in enumerate(extremes):
        bin_count *= scaled.item(row, max_index) // 1 - scaled.item(row, min_index) // 1 + 1
    return _correct_for_collisions(bin_count)


def _correct_for_collisions(hash_count: float) -> int:
    """Return the bin count expected to give `hash_count` distinct hashes (linear counting)."""
    load_factor = min(_HASH_TABLE_SIZE - 1, hash_count) / _HASH_TABLE_SIZE  # NaN gives the limit
    return round(-_HASH_TABLE_SIZE * math.log1p(-load_factor))


def compute_kld_sample_size(bin_count: int, max_divergence: float, quantile: float) -> int:
    """Return the particle count that keeps the KL divergence below `max_divergence`.

    This is Fox's equation 14, the Wilson-Hilferty approximation of a chi-square quantile.
    `quantile` is the standard normal quantile of the confidence level.
    """
    if bin_count < 2:
        return 1
    variance = 2 / (9 * (bin_count - 1))
    return math.ceil(
        (bin_count - 1)
        / (2 * max_divergence)
        * (1 - variance + math.sqrt(variance) * quantile) ** 3
    )
