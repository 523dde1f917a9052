"""Online estimation of a sensor's white noise and of its first-order Gauss-Markov bias."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

STUDENT_T_DEGREES_OF_FREEDOM = 5.0  # ν of range and position errors; the range kernel assumes 5
STUDENT_T_PEAK = 0.38  # the density at 0 for ν = 5: 8 / (3π √5)


@dataclass(frozen=True)
class NoiseEstimationParameters:
    """The values are empirical."""

    memory_length: int = 500  # measurements: the time constant of exponential forgetting
    jump_threshold: float = 16.0  # normalized innovation squared (4 σ) of a step in the bias


PARAMETERS = NoiseEstimationParameters()


class NoiseVariances(NamedTuple):
    """The variances (m²) of the white noise and of the stationary Gauss-Markov bias."""

    white: float
    bias: float


@dataclass(slots=True)
class BiasTrack:
    """One source's bias under each candidate model (candidates,). A 2D `mean` is x + iy."""

    mean: NDArray[Any]
    variance: Array


class MultipleModelNoiseEstimator:
    """Multiple-model adaptive estimation: one scalar Kalman filter per candidate noise model.

    A candidate's white variance is a measurement's `regressors` (terms,) times its column of
    `white_coefficients` (terms, candidates). Its bias variance is `bias_ratios` (candidates,)
    times that. Candidates are weighted by `log_prior` and by the likelihood of their innovations.
    """

    def __init__(
        self,
        white_coefficients: Array,
        bias_ratios: Array,
        correlation_time_s: float,
        log_prior: Array,
    ) -> None:
        self._white_coefficients, self._bias_ratios = white_coefficients, bias_ratios
        self._correlation_time_s, self._log_prior = correlation_time_s, log_prior
        # σ is averaged, because the widest candidates would dominate a mean of σ² for too long.
        # The rows are each term's white and bias σ, and then ones to sum the weights.
        variances = [row * ratio for row in white_coefficients for ratio in (1, bias_ratios)]
        self._sigmas = np.sqrt([*variances, np.ones_like(bias_ratios)])
        self.reset()

    def reset(self) -> None:
        self.measurement_count, self._log_evidence = 0, np.zeros_like(self._log_prior)
        self._average_candidates()

    def get_expected_variances(self, regressors: tuple[float, ...]) -> NoiseVariances:
        white = bias = 0.0
        for index, (white_coefficient, bias_coefficient) in enumerate(self._mean_coefficients):
            white += white_coefficient * regressors[index]
            bias += bias_coefficient * regressors[index]
        return NoiseVariances(white, bias)

    def update(
        self,
        track: BiasTrack | None,
        regressors: tuple[float, ...],
        interval_s: float,
        residual: complex,
        predicted_variance: float,
        inlier_probability: float = 1.0,
    ) -> BiasTrack:
        """Apply a measurement made `interval_s` after the last of `track`; return the new track.

        `residual` (m) is real for a range and complex for a position. `predicted_variance` (m²)
        is the part of its variance that is due to the pose. `inlier_probability` weights it.
        """
        white = np.dot(regressors, self._white_coefficients)
        variance = white * self._bias_ratios
        if track is None:
            innovation = np.full(len(white), residual)
        else:
            decay = compute_decay_factor(interval_s, self._correlation_time_s)
            innovation = residual - decay * track.mean
            variance += decay * decay * (track.variance - variance)
        variance += predicted_variance
        squares, nominal_variance = np.abs(innovation) ** 2, variance + white
        # A jump is equally likely under every candidate, so one step is no evidence of a bias.
        total_variance = np.maximum(nominal_variance, squares * (1 / PARAMETERS.jump_threshold))
        dimension = 2 if isinstance(residual, complex) else 1
        cost = (STUDENT_T_DEGREES_OF_FREEDOM + dimension) * np.log1p(
            squares / (STUDENT_T_DEGREES_OF_FREEDOM * total_variance)
        ) + dimension * np.log(total_variance)
        self.measurement_count += 1
        self._log_evidence *= 1 - 1 / PARAMETERS.memory_length
        self._log_evidence -= inlier_probability / 2 * cost
        self._average_candidates()
        variance += (total_variance > nominal_variance) * inlier_probability * squares
        gain_complement = 1 - inlier_probability * variance / (variance + white)
        return BiasTrack(residual - gain_complement * innovation, variance * gain_complement)

    def _average_candidates(self) -> None:
        log_posterior = self._log_evidence + self._log_prior
        log_posterior -= log_posterior.item(log_posterior.argmax())
        *sums, total = self._sigmas.dot(np.exp(np.maximum(log_posterior, -50.0))).tolist()
        variances = [(value / total) ** 2 for value in sums]
        self._mean_coefficients = list(zip(variances[::2], variances[1::2], strict=True))


def build_candidate_grid(*axes: Any) -> list[Array]:
    """Return the Cartesian product of `axes`, as one flat array per axis."""
    return [axis.ravel() for axis in np.meshgrid(*(np.asarray(axis, float) for axis in axes))]


def compute_decay_factor(interval_s: float, correlation_time_s: float) -> float:
    """Return the autocorrelation exp(−Δt / τ) of a first-order Gauss-Markov process."""
    return math.exp(-interval_s / correlation_time_s)
