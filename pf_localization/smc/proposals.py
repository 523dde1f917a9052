"""Proposal distributions that condition on the current measurement.

For one particle, the residuals after the transition are a function of the motion noise. Linearizing
that function gives the predictive likelihood and the noise posterior in closed form. Importance
weights correct the linearization error, so it reduces efficiency but not correctness.

In array shapes, m is the number of residuals and n the number of particles.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pf_localization.smc.particles import Float64Array, Indices, Particles, States, Values
from pf_localization.smc.priors import compute_covariance_root
from pf_localization.smc.protocols import ReparameterizedTransition, ResidualLikelihood
from pf_localization.smc.random import Random

_FINITE_DIFFERENCE_STEP = 0.125  # standard deviations: small, but far above float32 rounding error


class Proposal(Protocol):
    """One step's proposal. `log_predictive` (n,) is log p(measurement | previous state)."""

    log_predictive: Values

    def select_ancestors(self, ancestors: Indices) -> None:
        """Reindex the per-particle arrays after resampling."""

    def sample_noise(self, random: Random) -> tuple[States, Values | None]:
        """Sample motion noise (noise_size, n) conditioned on the measurement.

        Also return the approximate log-likelihood (n,) of each sample, or None if it is exact.
        """

    def apply_noise(self, states: States, noise: States) -> None:
        """Complete the transition of `states` in place. May overwrite `noise`."""


class Linearization(NamedTuple):
    """residuals ≈ `offsets` (m, n) + `jacobians` (m, noise_size, n or 1) · noise.

    Both are divided by `scales` (m, n) if the linearization error inflates the measurement noise.
    """

    offsets: States
    jacobians: NDArray[np.float32]
    scales: States | None = None


def _predict_residuals(
    states: States,
    noise: States,
    transition: ReparameterizedTransition,
    likelihood: ResidualLikelihood,
) -> States:
    """Return the residuals (m, n) after the transition. Overwrites `states` and `noise`."""
    transition.apply(states, noise)
    return likelihood.residuals(states)


def _predict_residuals_at_points(
    states: States,
    noise_points: Float64Array,
    transition: ReparameterizedTransition,
    likelihood: ResidualLikelihood,
) -> NDArray[np.float32]:
    """Return the residuals (m, p, n) of every particle at all `noise_points` (noise_size, p)."""
    particle_count, point_count = states.shape[1], noise_points.shape[1]
    noise = noise_points.astype(np.float32).repeat(particle_count, axis=1)
    residuals = _predict_residuals(np.tile(states, point_count), noise, transition, likelihood)
    return residuals.reshape(-1, point_count, particle_count)


def _linearize_with_shared_jacobian(
    particles: Particles, transition: ReparameterizedTransition, likelihood: ResidualLikelihood
) -> Linearization:
    """Use per-particle offsets and the Jacobian of the particle with the largest weight."""
    states, noise_size, count = particles.states, transition.noise_size, len(particles)
    best_index = particles.weights.argmax()
    noise = np.eye(noise_size, count + noise_size, count, np.float32)
    states = np.concatenate([states, states[:, best_index, None].repeat(noise_size, 1)], axis=1)
    residuals = _predict_residuals(states, noise, transition, likelihood)
    jacobian = residuals[:, count:] - residuals[:, best_index, None]
    return Linearization(residuals[:, :count], jacobian[:, :, None])


def _linearize_by_finite_differences(
    particles: Particles, transition: ReparameterizedTransition, likelihood: ResidualLikelihood
) -> Linearization:
    """Use each particle's first-order Taylor expansion, as in an extended Kalman filter."""
    points = _FINITE_DIFFERENCE_STEP * np.eye(transition.noise_size, transition.noise_size + 1, 1)
    residuals = _predict_residuals_at_points(particles.states, points, transition, likelihood)
    return Linearization(
        residuals[:, 0], (residuals[:, 1:] - residuals[:, :1]) / _FINITE_DIFFERENCE_STEP
    )


def _linearize_by_sigma_points(
    particles: Particles, transition: ReparameterizedTransition, likelihood: ResidualLikelihood
) -> Linearization:
    """Use each particle's regression on sigma points at ±√3, which match a Gaussian's kurtosis."""
    noise_size, step = transition.noise_size, math.sqrt(3)
    points = step * np.hstack([np.eye(noise_size, noise_size + 1, 1), -np.eye(noise_size)])
    residuals = _predict_residuals_at_points(particles.states, points, transition, likelihood)
    central = residuals[:, 0]
    forward, backward = residuals[:, 1 : noise_size + 1], residuals[:, noise_size + 1 :]
    curvatures = (forward + backward - 2 * central[:, None]) / 6  # the coefficients of noise²
    scales = np.sqrt(1 + 2 * (curvatures * curvatures).sum(axis=1))
    jacobians = (forward - backward) / (2 * step * scales[:, None])
    return Linearization((central + curvatures.sum(axis=1)) / scales, jacobians, scales)


LINEARIZATIONS = {
    "gaussian": _linearize_with_shared_jacobian,
    "linearized": _linearize_by_finite_differences,
    "unscented": _linearize_by_sigma_points,
}


def get_additive_noise_levels(
    transition: ReparameterizedTransition, likelihood: ResidualLikelihood
) -> tuple[float, float] | None:
    """Return (motion σ, measurement σ) if both noises are additive on the same rows, else None."""
    motion_sigma = getattr(transition, "additive_noise", None)
    sensor_sigma = getattr(likelihood, "direct_noise", 0.0)
    return (motion_sigma, sensor_sigma) if motion_sigma is not None and sensor_sigma else None


class PriorAugmentedTransition:
    """Samples the leading rows from N(`mean`, `covariance`), and then applies `transition`.

    The noise vector covers both, so a proposal conditions the prior sample on the measurement too.
    """

    def __init__(
        self, mean: ArrayLike, covariance: ArrayLike, transition: ReparameterizedTransition
    ) -> None:
        self._mean, self._transition = np.reshape(mean, (-1, 1)), transition
        self._covariance_root = compute_covariance_root(covariance, len(self._mean))
        self.noise_size = len(self._mean) + transition.noise_size

    def move(self, states: States, random: Random) -> None:
        self.apply(states, random.draw_normals(self.noise_size, states.shape[1]))

    def apply(self, states: States, noise: States) -> None:
        row_count = len(self._mean)
        states[:row_count] = self._mean + self._covariance_root @ noise[:row_count]
        self._transition.apply(states, noise[row_count:])


def build_proposal(
    particles: Particles,
    transition: ReparameterizedTransition,
    likelihood: ResidualLikelihood,
    method: str,
) -> Proposal:
    """Build one step's proposal. `method` is a key of `LINEARIZATIONS`.

    With additive noise, this already applies the deterministic part of `transition` to `particles`.
    """
    if noise_levels := get_additive_noise_levels(transition, likelihood):
        zero_noise = np.zeros((transition.noise_size, len(particles)), np.float32)
        offsets = _predict_residuals(particles.states, zero_noise, transition, likelihood)
        return _OptimalProposal(offsets, *noise_levels)
    return _LinearizedProposal(
        LINEARIZATIONS[method](particles, transition, likelihood),
        transition,
        is_gaussian=getattr(likelihood, "is_gaussian", False),
    )


class _OptimalProposal:
    """The exact proposal for additive isotropic Gaussian noise, where the Jacobian is a scalar."""

    def __init__(self, offsets: States, motion_sigma: float, sensor_sigma: float) -> None:
        self._motion_sigma, slope = motion_sigma, motion_sigma / sensor_sigma
        self._offsets, self._slope, self._innovation_variance = offsets, slope, 1 + slope * slope
        self.log_predictive: Values = _sum_squares(offsets)
        self.log_predictive *= -0.5 / self._innovation_variance
        self.log_predictive -= 0.5 * len(offsets) * math.log(self._innovation_variance)

    def select_ancestors(self, ancestors: Indices) -> None:
        self._offsets = self._offsets.take(ancestors, axis=1)
        self.log_predictive = self.log_predictive.take(ancestors)

    def sample_noise(self, random: Random) -> tuple[States, None]:
        noise = random.draw_antithetic_normals(*self._offsets.shape)
        noise *= self._innovation_variance**-0.5
        noise -= self._offsets * (self._slope / self._innovation_variance)
        return noise, None

    def apply_noise(self, states: States, noise: States) -> None:
        noise *= self._motion_sigma
        states[: len(noise)] += noise


class _LinearizedProposal:
    """Approximates the likelihood by a linearized Gaussian plus, unless `is_gaussian`, a constant.

    With that floor, an outlier affects neither ancestor selection nor the motion noise, and the
    importance weights are bounded.
    """

    def __init__(
        self,
        linearization: Linearization,
        transition: ReparameterizedTransition,
        *,
        is_gaussian: bool,
    ) -> None:
        self._transition = transition
        self._offsets, self._jacobians, scales = linearization
        residual_count, noise_size, jacobian_count = self._jacobians.shape
        # The measurement constrains the joint noise w = (motion noise, measurement noise) by
        # offsets + [jacobians, I] · w = 0. Gram-Schmidt orthonormalization of the rows turns that
        # into innovations + basis · w = 0.
        self._basis = basis = np.zeros(
            (residual_count, noise_size + residual_count, jacobian_count), np.float32
        )
        basis[:, :noise_size] = self._jacobians
        self._innovations = innovations = self._offsets.copy()
        # -½ log det of the innovation covariance.
        self._log_normalizer: Values = np.zeros(jacobian_count, np.float32)
        for row, (vector, innovation) in enumerate(zip(basis, innovations, strict=True)):
            vector[noise_size + row] = 1
            if row:
                projections = (basis[:row] * vector).sum(axis=1)
                vector -= (projections[:, None] * basis[:row]).sum(axis=0)
                innovation -= (projections * innovations[:row]).sum(axis=0)
            norm = np.sqrt(_sum_squares(vector))
            vector /= norm
            innovation /= norm
            self._log_normalizer -= np.log(norm)
        # The floor dominates four standard deviations above the mean of the innovations' χ².
        self._log_floor = (
            -math.inf if is_gaussian else -residual_count / 2 - 2 * math.sqrt(2 * residual_count)
        )
        self._log_scale = np.zeros(1, np.float32) if scales is None else -np.log(scales).sum(axis=0)
        self.log_predictive = self._compute_log_likelihood(-0.5 * _sum_squares(innovations))

    def select_ancestors(self, ancestors: Indices) -> None:
        def reindex_unless_shared(array: NDArray[np.float32]) -> NDArray[np.float32]:
            return array if array.shape[-1] == 1 else array.take(ancestors, axis=-1)

        self._offsets = self._offsets.take(ancestors, axis=1)
        self._innovations = self._innovations.take(ancestors, axis=1)
        self._jacobians, self._basis, self._log_normalizer, self._log_scale = map(
            reindex_unless_shared,
            (self._jacobians, self._basis, self._log_normalizer, self._log_scale),
        )
        self.log_predictive = self.log_predictive.take(ancestors)

    def sample_noise(self, random: Random) -> tuple[States, Values]:
        noise_size, count = self._jacobians.shape[1], self._offsets.shape[1]
        # A prior sample, projected onto the constraint, is a posterior sample.
        joint_noise = random.draw_antithetic_normals(self._basis.shape[1], count)
        constraint_errors = _multiply_batched(self._basis, joint_noise) + self._innovations
        if self._log_floor > -math.inf:  # Samples of the outlier component are not projected.
            inlier_density = np.exp(-0.5 * _sum_squares(self._innovations))
            constraint_errors *= (
                random.random(count, np.float32) * (inlier_density + math.exp(self._log_floor))
                < inlier_density
            )
        noise = joint_noise[:noise_size] - _multiply_batched(
            self._basis[:, :noise_size].swapaxes(0, 1), constraint_errors
        )
        exponents = -0.5 * _sum_squares(self._offsets + _multiply_batched(self._jacobians, noise))
        return noise, self._compute_log_likelihood(exponents - self._log_normalizer)

    def apply_noise(self, states: States, noise: States) -> None:
        self._transition.apply(states, noise)

    def _compute_log_likelihood(self, exponents: Values) -> Values:
        """Return log(exp(`exponents`) + floor) + log normalizer + log scale."""
        if self._log_floor > -math.inf:
            # Equivalent to np.logaddexp, which is ten times slower.
            exponents = np.maximum(exponents, self._log_floor) + np.log(
                1 + np.exp(np.maximum(-abs(exponents - self._log_floor), -30))
            )
        log_likelihoods: Values = exponents + (self._log_normalizer + self._log_scale)
        return log_likelihoods


def _sum_squares(rows: States) -> Values:
    squared_norms: Values = np.add.reduce(rows * rows)
    return squared_norms


def _multiply_batched(matrices: NDArray[np.float32], vectors: States) -> States:
    """Return the per-particle products (a, n) of `matrices` (a, b, n or 1) and `vectors` (b, n)."""
    products: States = (
        matrices[:, :, 0].dot(vectors)
        if matrices.shape[2] == 1
        else np.einsum("abn,bn->an", matrices, vectors)
    )
    return products
