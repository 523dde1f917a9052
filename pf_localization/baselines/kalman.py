"""Kalman filters. They differ only in how they propagate a Gaussian through a model's function.

They treat a sensor's `residuals` as Gaussian, regardless of the tails of its likelihood.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pf_localization.baselines.base import Baseline, UnsupportedModelError
from pf_localization.smc.particles import Float64Array
from pf_localization.smc.priors import compute_covariance_root
from pf_localization.smc.protocols import Likelihood, ReparameterizedTransition, get_model_name
from pf_localization.smc.validation import ValidatedModel

VectorFunction = Callable[[Float64Array], Float64Array]  # (inputs, points) to (outputs, points)


class _PropagatedGaussian(NamedTuple):
    """The moments of a function's output, and its `jacobian` with respect to whitened inputs."""

    mean: Float64Array
    covariance: Float64Array
    jacobian: Float64Array


class ExtendedKalmanFilter(Baseline):
    """Linearizes the models at the mean, by central differences."""

    _difference_step = 0.125  # standard deviations

    def __init__(self, mean: ArrayLike, covariance: ArrayLike) -> None:
        self.mean = np.array(mean, np.float64).reshape(-1)
        root = compute_covariance_root(covariance, len(self.mean))
        self.covariance = root @ root.T

    def update(self, likelihood: Likelihood) -> float:
        if not hasattr(likelihood, "residuals"):
            raise UnsupportedModelError(f"{get_model_name(likelihood)} is not Gaussian")
        model, root = ValidatedModel(likelihood, "residuals"), self._compute_covariance_root()
        residual, residual_covariance, jacobian = self._propagate_gaussian(
            lambda states: model.residuals(states.astype(np.float32)).astype(np.float64),
            self.mean,
            root,
            model.name,
        )
        innovation_covariance = residual_covariance + np.eye(len(residual))
        precision, cross_covariance = np.linalg.inv(innovation_covariance), root @ jacobian.T
        self.mean = self.mean - cross_covariance @ precision @ residual
        self.covariance = self.covariance - cross_covariance @ precision @ cross_covariance.T
        return -0.5 * float(
            residual @ precision @ residual + np.linalg.slogdet(innovation_covariance)[1]
        )

    def _apply_transition(self, transition: ReparameterizedTransition) -> None:
        """Propagate the augmented state, which is the state followed by the motion noise."""
        state_size = len(self.mean)

        def predict_states(points: Float64Array) -> Float64Array:
            augmented = points.astype(np.float32)
            transition.apply(augmented[:state_size], augmented[state_size:])
            return augmented[:state_size].astype(np.float64)

        root = np.eye(state_size + transition.noise_size)
        root[:state_size, :state_size] = self._compute_covariance_root()
        mean = np.concatenate([self.mean, np.zeros(transition.noise_size)])
        self.mean, self.covariance, _ = self._propagate_gaussian(
            predict_states, mean, root, get_model_name(transition)
        )

    def _compute_covariance_root(self) -> Float64Array:
        variances, axes = np.linalg.eigh(self.covariance)
        root: Float64Array = axes * np.sqrt(variances.clip(0))
        return root

    def _propagate_gaussian(
        self, function: VectorFunction, mean: Float64Array, root: Float64Array, model_name: str
    ) -> _PropagatedGaussian:
        """Propagate N(`mean`, `root` · `root`ᵀ) through `function`. Errors quote `model_name`."""
        values, jacobian = _evaluate_stencil(function, mean, root, self._difference_step)
        return _PropagatedGaussian(values[:, 0], jacobian @ jacobian.T, jacobian)


class KalmanFilter(ExtendedKalmanFilter):
    """Exact for linear Gaussian models. Raises `UnsupportedModelError` for a nonlinear model."""

    _difference_step = 4.0  # The Jacobian is constant, and a long step minimizes rounding error.

    def _propagate_gaussian(
        self, function: VectorFunction, mean: Float64Array, root: Float64Array, model_name: str
    ) -> _PropagatedGaussian:
        # Second differences along an oblique direction must vanish, up to rounding error.
        direction = (1 + np.abs(root).sum(axis=1)) / np.sqrt(np.arange(2, len(mean) + 2))
        points = mean[:, None] + direction[:, None] * np.arange(-1, 3)
        values = function(points)
        max_difference = np.abs(np.diff(values)).max()
        tolerance = 1e-6 * (np.abs(values).max() + max_difference * np.abs(points).max())
        if np.abs(np.diff(values, 2)).max() > tolerance:
            raise UnsupportedModelError(f"{model_name} is not linear")
        return super()._propagate_gaussian(function, mean, root, model_name)


class UnscentedKalmanFilter(ExtendedKalmanFilter):
    """Uses Julier and Uhlmann's sigma points, with κ = max(3 − n, 0) for non-negative weights."""

    def _propagate_gaussian(
        self, function: VectorFunction, mean: Float64Array, root: Float64Array, model_name: str
    ) -> _PropagatedGaussian:
        scale = max(3, len(mean))  # n + κ
        values, jacobian = _evaluate_stencil(function, mean, root, math.sqrt(scale))
        weights = np.full(values.shape[1], 0.5 / scale)
        weights[0] = 1 - len(mean) / scale
        output_mean = values @ weights
        offsets = values - output_mean[:, None]
        return _PropagatedGaussian(output_mean, offsets * weights @ offsets.T, jacobian)


def _evaluate_stencil(
    function: VectorFunction, mean: Float64Array, root: Float64Array, step: float
) -> tuple[Float64Array, Float64Array]:
    """Evaluate `function` at `mean` and at `mean` ± `step` times each column of `root`.

    Return the values (outputs, 2n + 1) and the central-difference Jacobian (outputs, n).
    """
    centre, input_size = mean[:, None], len(mean)
    values = function(np.hstack([centre, centre + step * root, centre - step * root]))
    return values, (values[:, 1 : input_size + 1] - values[:, input_size + 1 :]) / (2 * step)
