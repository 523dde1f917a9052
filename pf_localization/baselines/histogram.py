"""The histogram filter, on a grid whose position and resolution adapt to the posterior."""

import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

from pf_localization.baselines.base import Baseline
from pf_localization.errors import InputError
from pf_localization.smc.particles import Float64Array
from pf_localization.smc.priors import compute_covariance_root
from pf_localization.smc.protocols import Likelihood, ReparameterizedTransition
from pf_localization.smc.validation import ValidatedModel

_PRUNING_THRESHOLD = 1e-7  # relative to the largest cell weight
_HALF_WIDTH_SIGMAS = 5.5  # of the grid and of the convolution kernel
_MIN_CELLS_PER_AXIS = 12
_MIN_CELL_SIZE = 1e-6


class HistogramFilter(Baseline):
    """A grid filter for any likelihood, initialized from a Gaussian on at most `cells` cells.

    `states` (dimensions, n) are the centres of the active cells, and `weights` their probabilities.
    Motion noise is assumed independent between axes, and is evaluated at the most probable cell.
    """

    def __init__(self, mean: ArrayLike, covariance: ArrayLike, cells: int = 32_768) -> None:
        centre = np.array(mean, np.float64).reshape(-1, 1)
        state_size = len(centre)
        root = compute_covariance_root(covariance, state_size)
        self._cells_per_axis = math.floor(max(cells, 0) ** (1 / state_size) + 1e-9)
        if self._cells_per_axis < _MIN_CELLS_PER_AXIS:
            raise InputError(
                f"cells must be at least {_MIN_CELLS_PER_AXIS**state_size:,} for {state_size} "
                f"dimensions, got {cells:,}"
            )
        variances = np.maximum((root * root).sum(axis=1), _MIN_CELL_SIZE**2)
        radius = (self._cells_per_axis - 1) // 2
        self._cell_sizes = _HALF_WIDTH_SIGMAS * np.sqrt(variances) / radius
        indices = np.indices([2 * radius + 1] * state_size).reshape(state_size, -1) - radius
        offsets = indices * self._cell_sizes[:, None]
        precision = np.linalg.inv(root @ root.T + np.diag(variances * 1e-6))
        weights = np.exp(-0.5 * (offsets * (precision @ offsets)).sum(axis=0))
        self._set_cells(centre + offsets, weights)

    def translate(self, offset: Float64Array) -> None:
        self._set_cells(self.states + offset[:, None], self.weights)

    def update(self, likelihood: Likelihood) -> float:
        log_likelihoods = ValidatedModel(likelihood, "log_likelihood").log_likelihood(
            self.states.astype(np.float32)
        )
        max_log_likelihood = float(log_likelihoods.max())
        if max_log_likelihood == -math.inf:
            return max_log_likelihood
        weights = self.weights * np.exp(log_likelihoods - max_log_likelihood)
        self._set_cells(self.states, weights)
        return max_log_likelihood + math.log(weights.sum())

    def _apply_transition(self, transition: ReparameterizedTransition) -> None:
        """Propagate the cell centres, bin their weights linearly, and convolve with the noise."""
        count, noise_size = len(self.weights), transition.noise_size
        best_index = self.weights.argmax()
        points = np.hstack([self.states, self.states[:, [best_index] * noise_size]]).astype(
            np.float32
        )
        transition.apply(points, np.eye(noise_size, count + noise_size, count, np.float32))
        # Aligning the grid with the most probable cell avoids numerical diffusion in a translation.
        origin = points[:, best_index, None].astype(np.float64)
        offsets, noise_jacobian = np.split(points - origin, [count], axis=1)
        variances = (noise_jacobian * noise_jacobian).sum(axis=1)
        margins = _HALF_WIDTH_SIGMAS * np.sqrt(variances)
        is_refined = self._resize_cells(np.ptp(offsets, axis=1) + 2 * margins)

        coordinates = offsets / self._cell_sizes[:, None]
        padding = np.ceil(margins / self._cell_sizes) + 1
        min_indices = (np.floor(coordinates.min(axis=1)) - padding)[:, None]
        shape = (np.ceil(coordinates.max(axis=1)) + padding - min_indices[:, 0] + 1).astype(int)
        grid, binning_variance = _bin_weights(coordinates - min_indices, self.weights, tuple(shape))
        kernel_variances = np.maximum(variances / self._cell_sizes**2 - binning_variance, 0)
        for axis, variance in enumerate(kernel_variances):
            grid = _convolve_gaussian(grid, axis, variance, fill_gaps=is_refined[axis])
        active = np.nonzero(grid > _PRUNING_THRESHOLD * grid.max())
        self._set_cells(
            origin + (np.array(active) + min_indices) * self._cell_sizes[:, None], grid[active]
        )

    def _resize_cells(self, extents: Float64Array) -> list[bool]:
        """Scale the cell sizes by powers of 2 to fit `extents`. Return which axes were halved."""
        utilization = extents / (self._cell_sizes * self._cells_per_axis)
        is_refined = (utilization < 0.4) & (self._cell_sizes > _MIN_CELL_SIZE)
        overflow: Float64Array = np.maximum(utilization, 1)
        doubling_counts: Float64Array = np.ceil(np.log2(overflow))
        self._cell_sizes *= 2 ** (doubling_counts - is_refined)
        return list(map(bool, is_refined))

    def _set_cells(self, states: Float64Array, weights: Float64Array) -> None:
        """Prune and normalize the cells, and update `mean` and `covariance`."""
        active = weights > _PRUNING_THRESHOLD * weights.max()
        self.states, self.weights = states[:, active], weights[active] / weights[active].sum()
        self.mean = self.states @ self.weights
        offsets = self.states - self.mean[:, None]
        self.covariance = offsets * self.weights @ offsets.T


def _bin_weights(
    coordinates: Float64Array, weights: Float64Array, shape: tuple[int, ...]
) -> tuple[Float64Array, Float64Array]:
    """Distribute `weights` at `coordinates` (dimensions, n; in cells) by multilinear binning.

    Return the grid of `shape`, and the variance (cells²) that the binning adds along each axis.
    """
    lower_indices = coordinates.astype(np.intp)
    fractions = coordinates - lower_indices
    factors = 1 - fractions, fractions
    flat_indices = np.ravel_multi_index(tuple(lower_indices), shape)
    grid = np.zeros(math.prod(shape))
    for corner in itertools.product((0, 1), repeat=len(shape)):
        masses = math.prod((factors[side][axis] for axis, side in enumerate(corner)), start=weights)
        grid += np.bincount(flat_indices + np.ravel_multi_index(corner, shape), masses, grid.size)
    return grid.reshape(shape), factors[0] * fractions @ weights


def _convolve_gaussian(
    grid: Float64Array, axis: int, variance: float, *, fill_gaps: bool
) -> Float64Array:
    """Convolve `axis` with the discrete Gaussian, whose `variance` (cells²) is exact even below 1.

    `fill_gaps` also interpolates the empty cells that halving the cell size leaves.
    """
    from scipy import ndimage, special  # slow to import

    radius = math.ceil(_HALF_WIDTH_SIGMAS * math.sqrt(variance)) + 1
    kernel = special.ive(np.arange(-radius, radius + 1), max(variance - 0.5 * fill_gaps, 0))
    if fill_gaps:
        kernel = np.convolve(kernel, [0.25, 0.5, 0.25])
    convolved: Float64Array = ndimage.correlate1d(grid, kernel, axis, mode="constant")
    return convolved
