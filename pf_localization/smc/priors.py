"""Initial distributions. `prior(count, random)` samples an array (dimensions, count) of states."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from pf_localization.errors import InputError
from pf_localization.smc.particles import Float64Array
from pf_localization.smc.random import Random
from pf_localization.smc.resampling import resample_systematic

Prior = Callable[[int, Random], ArrayLike]

_MAX_REJECTION_ROUNDS = 1000


def compute_covariance_root(covariance: ArrayLike, size: int) -> Float64Array:
    """Return the symmetric matrix R (size, size) with R·Rᵀ = `covariance`.

    `covariance` is a matrix, its diagonal, or one variance for all dimensions.
    """
    matrix = np.asarray(covariance, np.float64)
    if matrix.shape in ((), (1,), (size,)):
        matrix = matrix * np.eye(size)
    if matrix.shape != (size, size) or not np.isfinite(matrix).all():
        raise InputError(f"covariance must be finite and {size} by {size}, got {covariance!r}")
    variances, axes = np.linalg.eigh(matrix)
    if not np.allclose(matrix, matrix.T) or variances[0] < -1e-6 * variances[-1]:
        raise InputError(f"covariance must be symmetric positive semidefinite, got {covariance!r}")
    root: Float64Array = axes * np.sqrt(variances.clip(0)) @ axes.T
    return root


def gaussian(mean: ArrayLike, covariance: ArrayLike) -> Prior:
    """Return a normal prior. `covariance` is a matrix, its diagonal, or one common variance."""
    mean_column = np.asarray(mean, np.float64).reshape(-1, 1)
    root = compute_covariance_root(covariance, len(mean_column))
    return lambda count, random: mean_column + root @ random.draw_normals(len(root), count)


def uniform(
    low: ArrayLike, high: ArrayLike, where: Callable[[Float64Array], ArrayLike] | None = None
) -> Prior:
    """Return a uniform prior on the box [`low`, `high`], restricted to the mask `where(states)`."""
    lower, upper = (np.asarray(bound, np.float64).reshape(-1, 1) for bound in (low, high))
    is_finite_box = lower.shape == upper.shape and np.isfinite(np.hstack([lower, upper])).all()
    if not (is_finite_box and (lower <= upper).all()):
        raise InputError(
            "uniform requires finite bounds of equal length with low <= high, "
            f"got low={low!r} and high={high!r}"
        )

    def sample_states(count: int, random: Random) -> Float64Array:
        batches: list[Float64Array] = []
        for _ in range(_MAX_REJECTION_ROUNDS):
            states = random.uniform(lower, upper, (len(lower), count))
            batches.append(states if where is None else states[:, np.asarray(where(states), bool)])
            if sum(batch.shape[1] for batch in batches) >= count:
                return np.hstack(batches)[:, :count]
        raise InputError(
            f"`where` accepts less than 1/{_MAX_REJECTION_ROUNDS} of the box from low={low!r} to "
            f"high={high!r}; use tighter bounds"
        )

    return sample_states


def mixture(*components: tuple[float, Prior]) -> Prior:
    """Return a mixture of (weight, prior) pairs. Particle counts match the weights to within 1."""
    weights = np.array([weight for weight, _ in components], np.float64)
    if not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
        raise InputError(
            f"mixture weights must be non-negative with a positive sum, got {weights.tolist()}"
        )

    def sample_states(count: int, random: Random) -> Float64Array:
        indices = resample_systematic((weights / weights.sum()).astype(np.float32), count, random)
        sample_counts = np.bincount(indices, minlength=len(components)).tolist()
        batches = [
            np.atleast_2d(np.asarray(prior(sample_count, random), np.float64))
            for sample_count, (_, prior) in zip(sample_counts, components, strict=True)
            if sample_count
        ]
        return np.hstack(batches)

    return sample_states
