"""The constant-velocity model, for motion that nothing measures: a Gaussian mixture filter.

Without odometry, the position, the velocity and the sensors' errors are correlated and in part
unobservable. Sampled states would drift along those directions, so all are Rao-Blackwellized.
The Gaussians have three leading axes, written `...` in the shapes below:

    hypotheses    distinct positions, from seeding until one remains
    variants      alternative priors of a sensor's errors, which Bayesian model averaging weights
    levels        acceleration noises, which interact as in an IMM (Blom and Bar-Shalom 1988)

The states are x, y (m) and their rates (m/s) in the global frame, and then the sensors' errors.
"""

import math
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pf_localization.models.consistency import Consistency
from pf_localization.models.noise_estimation import Array
from pf_localization.models.sensor import Observation
from pf_localization.smc.particles import States, Values


@dataclass(frozen=True)
class ConstantVelocityParameters:
    # The power spectral densities (m²/s³) of the acceleration. In 1 s, the velocity changes by
    # their root: 0.06 m/s (parked or cruising), 0.25 (walking), 1 (a turn) and 4 (hard braking).
    acceleration_densities: tuple[float, ...] = 0.004, 0.06, 1.0, 16.0
    # An unknown velocity, by level: its σ (m/s) from parked to a motorway, and its probability.
    speed_sigmas: tuple[float, ...] = 0.1, 0.5, 1.5, 15.0
    level_priors: tuple[float, ...] = 0.3, 0.4, 0.28, 0.02
    # The rates (1/s) of a change to the next level down and up. Each further level divides it.
    level_rates: tuple[float, float] = 0.2, 0.05
    level_rate_ratio: float = 10.0
    min_step_s: float = 0.02  # in which the highest level moves the position by 7 mm
    mixing_interval_s: float = 0.09  # short against the time at one level
    # Tempers the evidence between hypotheses and between variants. Real errors are more correlated
    # than any model's, and a variant that shrinks the path gains from its smaller accelerations.
    evidence_exponent: float = 0.3
    min_variant_ratio: float = 1e-12  # of its weight to the best one's, so that it can return
    min_hypothesis_weight: float = 1e-5  # far below the 1% at which a search has converged
    max_hypothesis_count: int = 12  # on a circle, each is then straight to 3% of its radius
    merge_sigmas: float = 1.0  # between two hypotheses that have reached the same position


PARAMETERS = ConstantVelocityParameters()
_DENSITIES = np.array(PARAMETERS.acceleration_densities)
_KINEMATIC_COUNT = 4
_IDENTITY, _DERIVATIVE = np.eye(4), np.eye(4, k=2)


def _build_rate_matrix() -> Array:
    """Return the generator (levels, levels) of the levels' Markov chain; rows are the origins."""
    steps = np.arange(len(_DENSITIES)) - np.arange(len(_DENSITIES))[:, None]
    rates = np.where(steps < 0, *PARAMETERS.level_rates) * (steps != 0)
    rates /= PARAMETERS.level_rate_ratio ** (np.abs(steps) - 1.0)
    generator: Array = rates - np.diag(rates.sum(axis=1))
    return generator


_EIGENVALUES, _EIGENVECTORS = np.linalg.eig(_build_rate_matrix())
_INVERSE_EIGENVECTORS = np.linalg.inv(_EIGENVECTORS)


class Gaussian(NamedTuple):
    """A `mean` (..., n) and its `covariance` (..., n, n)."""

    mean: Array
    covariance: Array


def merge_gaussians(weights: Array, means: Array, covariances: Array) -> Gaussian:
    """Return the moments of a mixture with `weights` (...), which need not sum to 1."""
    size = means.shape[-1]
    weights, means = weights.ravel() / weights.sum(), means.reshape(-1, size)
    mean = weights.dot(means)
    offsets = means - mean
    covariance = weights.dot(covariances.reshape(len(weights), -1)).reshape(size, size)
    return Gaussian(mean, covariance + (offsets.T * weights).dot(offsets))


class ConstantVelocityFilter:
    """`weights` (...), `means` (..., n) and `covariances` (..., n, n), with an unknown velocity.

    It starts from the hypotheses' `weights` (h,) and `positions`, with shapes (h, 2) and (h, 2, 2).
    """

    def __init__(self, weights: Array, positions: Gaussian) -> None:
        self.weights: Array = weights[:, None, None] * np.array(PARAMETERS.level_priors)
        self.means: Array = np.zeros((*self.weights.shape, _KINEMATIC_COUNT))
        self.covariances: Array = np.zeros((*self.means.shape, _KINEMATIC_COUNT))
        self.means[..., :2] = positions.mean[:, None, None]
        self.covariances[..., :2, :2] = positions.covariance[:, None, None]
        self.covariances[..., 2, 2] = self.covariances[..., 3, 3] = np.square(
            PARAMETERS.speed_sigmas
        )
        # Of each state's Gauss-Markov process: 1 / correlation time (1/s), and by variant.
        self._decay_rates: Array = np.zeros(_KINEMATIC_COUNT)
        self.stationary_variances: Array = np.zeros((1, _KINEMATIC_COUNT))
        self.indices: dict[Hashable, int] = {}  # of each sensor's first state
        self.fix_age_s = math.inf  # since a measurement of the position itself
        self.lag_s = 0.0  # by which the states trail the time of the last `predict`
        self._unmixed_s = 0.0

    def set_velocity(self, velocity: complex, sigma: float) -> None:
        """Replace the unknown velocity by a measured one: x + iy, and its σ, in m/s."""
        self.means[..., 2:4] = velocity.real, velocity.imag
        self.covariances[..., 2, 2] = self.covariances[..., 3, 3] = sigma**2

    def split_variants(self, priors: Sequence[float]) -> None:
        """Replace the only variant by copies with the probabilities `priors`."""
        self.weights = self.weights * np.array(priors)[:, None]
        self.means = self.means.repeat(len(priors), axis=1)
        self.covariances = self.covariances.repeat(len(priors), axis=1)
        self.stationary_variances = self.stationary_variances.repeat(len(priors), axis=0)

    def add_states(self, key: Hashable, correlation_times_s: Sequence[float]) -> int:
        """Append Gauss-Markov states for `reset_state`, and return the index of the first."""
        index, padding = len(self._decay_rates), (0, len(correlation_times_s))
        self.indices[key] = index
        self._decay_rates = np.r_[self._decay_rates, 1 / np.array(correlation_times_s)]
        self.stationary_variances = np.pad(self.stationary_variances, [(0, 0), padding])
        self.means = np.pad(self.means, [(0, 0)] * 3 + [padding])
        self.covariances = np.pad(self.covariances, [(0, 0)] * 3 + [padding] * 2)
        return index

    def reset_state(self, index: int, variances: ArrayLike) -> None:
        """Give a state a zero mean and its stationary `variances`: a scalar, or (variants,)."""
        self.stationary_variances[:, index] = variances
        self.means[..., index] = self.covariances[..., index] = self.covariances[..., index, :] = 0
        self.covariances[..., index, index] = self.stationary_variances[:, index, None]

    def predict(self, duration_s: float) -> None:
        """Advance by `duration_s`. A burst of measurements shares one step."""
        self.lag_s += duration_s
        self.fix_age_s += duration_s
        if self.lag_s < PARAMETERS.min_step_s:
            return
        duration_s, self.lag_s = self.lag_s, 0.0
        self._unmixed_s += duration_s
        if self._unmixed_s > PARAMETERS.mixing_interval_s:
            self._mix_levels(self._unmixed_s)
            self._prune_components()
            self._unmixed_s = 0.0
        decays = np.exp(self._decay_rates * -duration_s)
        transition = np.diag(decays)
        transition[0, 2] = transition[1, 3] = duration_s
        self.means = self.means @ transition.T
        self.covariances = covariances = transition @ self.covariances @ transition.T.copy()
        covariances[..., :4, :4] += _DENSITIES[:, None, None] * _compute_unit_noise(duration_s)
        diagonals = covariances.reshape(*self.weights.shape, -1)[..., :: len(decays) + 1]
        diagonals += (self.stationary_variances * (1 - decays * decays))[:, None]

    def get_kinematics(self, selection: ArrayLike | slice = slice(None)) -> Gaussian:
        """Return the moments of x, y and their rates, over the hypotheses in `selection`."""
        index = selection if isinstance(selection, slice) else np.asarray(selection)
        kinematics = merge_gaussians(
            self.weights[index], self.means[index, ..., :4], self.covariances[index, ..., :4, :4]
        )
        kinematics.mean[:2] += self.lag_s * kinematics.mean[2:]
        return kinematics

    def extrapolate_kinematics(self, kinematics: Gaussian, duration_s: float) -> Gaussian:
        """Return `kinematics` after `duration_s`, which may be negative, without moving."""
        transition, (mean, covariance) = _IDENTITY + duration_s * _DERIVATIVE, kinematics
        if abs(duration_s) < PARAMETERS.min_step_s:
            return Gaussian(transition.dot(mean), covariance)
        levels = self.weights.sum(axis=(0, 1)).dot(_compute_level_transition(abs(duration_s) / 2))
        noise = levels.dot(_DENSITIES) * _compute_unit_noise(abs(duration_s))
        return Gaussian(transition.dot(mean), transition.dot(covariance).dot(transition.T) + noise)

    def project_covariances(self, jacobians: Array) -> tuple[Array, Array]:
        """Return H P (..., m, n) and H P Hᵀ (..., m, m) for `jacobians` H (..., m, n)."""
        cross = jacobians @ self.covariances
        # The factor exceeds the rounding error, so that a correction leaves a positive variance.
        return cross, cross @ jacobians.swapaxes(-1, -2) * (1 + 1e-9)

    def apply_measurement(
        self, cross: Array, innovations: Array, precisions: Array, inliers: Array, densities: Array
    ) -> None:
        """Apply a measurement that may be an outlier, as probabilistic data association does.

        Args:
            cross: H P (..., m, n).
            innovations: Measured minus predicted values (..., m).
            precisions: The inverses (..., m, m) of their covariances.
            inliers: The posterior probabilities (...) that the measurement is no outlier.
            densities: Its likelihoods (...), which must be positive.
        """
        gains, probabilities = precisions @ cross, inliers[..., None, None]
        steps = innovations[..., None, :] @ gains
        self.means += (probabilities * steps)[..., 0, :]
        left = np.concatenate([cross, steps], axis=-2).swapaxes(-1, -2).copy()
        right = np.concatenate([-gains, (1 - probabilities) * steps], axis=-2)
        self.covariances += left @ (probabilities * right)
        weights = self.weights * densities
        ratios = weights.sum(axis=2, keepdims=True) / self.weights.sum(axis=2, keepdims=True)
        weights *= ratios ** (PARAMETERS.evidence_exponent - 1)
        self.weights = weights / weights.sum()

    def _mix_levels(self, duration_s: float) -> None:
        joint = self.weights[..., None, :] * _compute_level_transition(duration_s).T + 1e-300
        self.weights = joint.sum(axis=-1)
        mixing = joint / self.weights[..., None]
        offsets = self.means - self.means[..., :1, :]
        mixed = mixing @ offsets
        moments = self.covariances + offsets[..., None] * offsets[..., None, :]
        moments = (mixing @ moments.reshape(*self.weights.shape, -1)).reshape(moments.shape)
        moments -= mixed[..., None] * mixed[..., None, :]
        self.means = self.means[..., :1, :] + mixed
        self.covariances = (moments + moments.swapaxes(-1, -2)) / 2

    def _prune_components(self) -> None:
        """Keep every variant, and remove the improbable and the duplicate hypotheses."""
        totals = self.weights.sum(axis=2, keepdims=True)
        floors = PARAMETERS.min_variant_ratio * totals.max(axis=1, keepdims=True)
        self.weights *= np.maximum(floors / totals, 1)
        if len(self.weights) > 1:
            masses, kept = self.weights.sum(axis=(1, 2)), dict[int, Gaussian]()
            for index in np.argsort(-masses).tolist():
                if masses[index] < PARAMETERS.min_hypothesis_weight:
                    break
                candidate = self.get_kinematics([index])
                for other, gaussian in kept.items():
                    if compute_separation(gaussian, candidate.mean) < PARAMETERS.merge_sigmas:
                        self.weights[other] *= 1 + masses[index] / self.weights[other].sum()
                        break
                else:
                    kept[index] = candidate
            self.weights, self.means, self.covariances = (
                array[list(kept)] for array in (self.weights, self.means, self.covariances)
            )
        self.weights /= self.weights.sum()


def compute_separation(gaussian: Gaussian, point: Array) -> float:
    """Return the Mahalanobis distance of `point` from `gaussian`, in their first two values."""
    offset = point[:2] - gaussian.mean[:2]
    return math.sqrt(abs(offset.dot(np.linalg.solve(gaussian.covariance[:2, :2], offset))))


def _compute_level_transition(duration_s: float) -> Array:
    """Return the probabilities (levels, levels) of each level after `duration_s`, by origin."""
    scaled = _EIGENVECTORS * np.exp(_EIGENVALUES * duration_s)
    probabilities: Array = np.maximum(scaled.dot(_INVERSE_EIGENVECTORS).real, 0)
    return probabilities


def _compute_unit_noise(duration_s: float) -> Array:
    """Return the covariance (4, 4) that a white acceleration of unit density adds."""
    a, b, c = duration_s**3 / 3, duration_s**2 / 2, duration_s
    return np.array([[a, 0, b, 0], [0, a, 0, b], [b, 0, c, 0], [0, b, 0, c]])


class SensorOffset(NamedTuple):
    """Where a sensor was, relative to the point that the filter tracks.

    That is at `translation` (x + iy in m, global axes), which the yaw makes uncertain by `variance`
    (m² per axis), and `delay_s` before the time of the filter's states.
    """

    translation: complex
    variance: float
    delay_s: float

    def get_positions(self, means: Array) -> Array:
        """Return the sensor's global positions (..., 2) for the filter's `means`."""
        positions: Array = means[..., :2] + (self.translation.real, self.translation.imag)
        return positions - self.delay_s * means[..., 2:4] if self.delay_s else positions


class KalmanObservation(Observation):
    """An observation that updates the `ConstantVelocityFilter` itself, in place of the hooks.

    Attributes:
        lever_arm: The sensor in the base frame, forward + i left (m).
        max_hypothesis_count: The number of Gaussians that its `seed` poses require.
        has_yaw: It also implements `compute_yaw_log_likelihood`.
    """

    lever_arm = 0j
    max_hypothesis_count = PARAMETERS.max_hypothesis_count
    has_yaw = False

    @abstractmethod
    def update_filter(self, belief: ConstantVelocityFilter, offset: SensorOffset) -> Consistency:
        """Correct `belief`, calibrate, and return the integrity statistic."""

    def compute_yaw_log_likelihood(self, states: States) -> Values:
        """Return the part of `log_likelihood` that is due to a measured yaw."""
        raise NotImplementedError
