"""Moments and modes of a weighted particle set."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.smc.memory import BLOCK_SIZE, split_into_blocks
from pf_localization.smc.particles import States, Values

_BIN_COUNT, _BINS_PER_SIGMA = 20, 2.5
_MAX_DENSITY_RATIO = 0.1  # of a bin that separates two modes, to the maximum on each side
_MIN_MODE_MASS = 0.02
_GAUSSIAN_CENTRAL_MASS = 0.31  # in the two central bins
_OBLIQUE_ANGLES = [math.radians(degrees) for degrees in range(15, 180, 15) if degrees != 90]


class Mode(NamedTuple):
    """A component of the posterior: probability `mass`, `mean` (dimensions,) and `covariance`."""

    mass: float
    mean: NDArray[np.float32]
    covariance: NDArray[np.float32]


def compute_moments(states: States, weights: Values) -> Mode:
    """Return the weighted mean and covariance of `states`. `weights` must sum to 1."""
    mean = states.dot(weights)
    return Mode(1.0, mean, _sum_outer_products(states, weights, mean))


def _sum_outer_products(
    states: States, weights: Values, mean: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return Σ weight (state − mean)(state − mean)ᵀ, as (dimensions, dimensions)."""
    if len(weights) > BLOCK_SIZE:
        blocks = split_into_blocks(len(weights))
        terms = [_sum_outer_products(states[:, block], weights[block], mean) for block in blocks]
        return np.sum(terms, axis=0)
    offsets = states - mean[:, None]
    # Batched dot products: a matrix product of this shape is seven times slower.
    products = (offsets * weights)[:, None, None, :] @ offsets[None, :, :, None]
    covariance: NDArray[np.float32] = products[:, :, 0, 0]
    return covariance


def unwrap_angles(angles: Values, weights: Values) -> None:
    """Shift `angles` (rad) in place to within π of their circular mean, for linear moments."""
    circular_mean = math.atan2(np.sin(angles).dot(weights), np.cos(angles).dot(weights))
    angles -= math.tau * np.rint((angles - circular_mean) / math.tau)


def find_modes(states: States, weights: Values, moments: Mode, resolution: float) -> list[Mode]:
    """Split the set recursively at low-density hyperplanes. Return its modes by descending mass.

    `moments` describes the entire set. Directions with a standard deviation below `resolution`
    are not split.
    """
    split_mask = _find_split_mask(states, weights, moments, resolution)
    if split_mask is None:
        return [moments]
    modes = []
    for mask in (split_mask, ~split_mask):
        fraction = float(weights[mask].sum())
        subset = states.compress(mask, axis=1), weights[mask] / fraction
        modes += find_modes(
            *subset, compute_moments(*subset)._replace(mass=moments.mass * fraction), resolution
        )
    return sorted(modes, key=lambda mode: -mode.mass)


def _find_split_mask(
    states: States, weights: Values, moments: Mode, resolution: float
) -> NDArray[np.bool_] | None:
    """Return the mask of the particles on one side of a low-density hyperplane, or None.

    Tests histograms along the principal axes and then, if the central mass is low, along oblique
    directions between them.
    """
    variances, axes = np.linalg.eigh(moments.covariance)
    directions = [
        axis * (_BINS_PER_SIGMA / variance**0.5)
        for variance, axis in zip(variances.tolist()[::-1], axes.T[::-1], strict=True)
        if variance >= resolution**2
    ]
    principal_count, central_mass = len(directions), 1.0
    for index, direction in enumerate(directions):  # the loop may extend `directions`
        projections = direction.dot(states)
        projections += _BIN_COUNT / 2 - float(direction.dot(moments.mean))
        bin_indices = projections.clip(0, _BIN_COUNT - 1).astype(np.intp)
        masses = np.bincount(bin_indices, weights, _BIN_COUNT).tolist()
        if (split_index := _find_split_bin(masses, _MIN_MODE_MASS / moments.mass)) is not None:
            mask: NDArray[np.bool_] = bin_indices <= split_index
            return mask
        central_mass = min(central_mass, masses[_BIN_COUNT // 2 - 1] + masses[_BIN_COUNT // 2])
        if index == principal_count - 1 and _is_central_mass_low(central_mass, weights):
            directions += [
                first * math.cos(angle) + second * math.sin(angle)
                for first, second in itertools.combinations(directions[:3], 2)
                for angle in _OBLIQUE_ANGLES
            ]
    return None


def _is_central_mass_low(central_mass: float, weights: Values) -> bool:
    """Return True if `central_mass` is below a Gaussian's by 10% and by three standard errors."""
    deficit = _GAUSSIAN_CENTRAL_MASS - central_mass
    return deficit > _GAUSSIAN_CENTRAL_MASS / 10 and (
        deficit**2
        > 9 * _GAUSSIAN_CENTRAL_MASS * (1 - _GAUSSIAN_CENTRAL_MASS) * weights.dot(weights)
    )


def _find_split_bin(masses: list[float], min_mass: float) -> int | None:
    """Return the index of the lowest bin with a peak and over `min_mass` on each side, or None."""
    best_index, cumulative_mass, left_peak = None, 0.0, 0.0
    for index, mass in enumerate(masses):
        if mass > left_peak:
            left_peak = mass
        elif (
            mass < _MAX_DENSITY_RATIO * left_peak
            and min_mass < cumulative_mass < 1 - min_mass - mass
            and mass < _MAX_DENSITY_RATIO * max(masses[index:])
            and (best_index is None or mass < masses[best_index])
        ):
            best_index = index
        cumulative_mass += mass
    return best_index
