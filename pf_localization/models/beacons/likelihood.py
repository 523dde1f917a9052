"""The likelihood of one range: line-of-sight (LOS), new NLOS and persistent NLOS terms.

The LOS term is Student-t in the innovation, and the new NLOS term is a Cauchy density skewed to
long ranges. The persistent NLOS term is Student-t in the change of the residual since the beacon's
previous range, so a constant excess carries no information about the pose.
"""

import math
from typing import NamedTuple

import numpy as np

from pf_localization.models.beacons.calibration import CalibrationUpdate
from pf_localization.models.beacons.parameters import PARAMETERS
from pf_localization.models.noise_estimation import (
    STUDENT_T_DEGREES_OF_FREEDOM,
    STUDENT_T_PEAK,
    compute_decay_factor,
)
from pf_localization.smc.memory import get_constant_row
from pf_localization.smc.particles import States, Values


class LikelihoodTerms(NamedTuple):
    """The intermediate values (particles,) of the likelihood at `states`."""

    states: States
    residuals: Values  # m: measured minus predicted range, without the Gauss-Markov bias
    innovations: Values  # m: with it
    squares: Values  # m²: of the innovations
    student_t_bases: Values  # of the innovations
    los_likelihoods: Values  # the LOS term of `likelihoods`
    likelihoods: Values


def evaluate_mixture(
    states: States,
    residuals: Values,
    innovations: Values,
    kalman: CalibrationUpdate,
    variance: float,
) -> LikelihoodTerms:
    """Return the likelihoods over the LOS density's peak, for an innovation `variance` (m²)."""
    sigma, squares = math.sqrt(variance), innovations * innovations
    bases = _compute_student_t_bases(squares, variance)

    # The LOS or NLOS state is a Markov chain: it persists, or is drawn anew from the prior.
    persistence = PARAMETERS.nlos_persistence * compute_decay_factor(
        kalman.interval_s, PARAMETERS.nlos_correlation_time_s
    )
    los_prior = persistence + (1 - persistence) * (1 - PARAMETERS.nlos_prior)
    los = np.divide(los_prior, bases * bases * bases, dtype=np.float32)

    nlos_prior = (1 - persistence) * PARAMETERS.nlos_prior
    likelihoods = _compute_new_nlos_term(innovations, squares, sigma, kalman.distance, nlos_prior)
    if kalman.beacon.means.item(3) < PARAMETERS.min_nlos_probability:
        likelihoods += los
    else:
        rows, noise = kalman.get_beacon_rows(states), kalman.noise
        previous_nlos = rows[3].clip(0.0, 1.0)
        los *= 1 - previous_nlos * (persistence / los_prior)
        interval_s = min(kalman.interval_s, PARAMETERS.max_nlos_interval_s)
        decay = compute_decay_factor(interval_s, PARAMETERS.correlation_time_s)
        change_variance = max(
            2 * (noise.white + noise.bias * (1 - decay))
            + (PARAMETERS.nlos_drift_m_per_s * interval_s) ** 2
            + (PARAMETERS.nlos_drift_ratio * kalman.distance) ** 2,
            variance,  # Otherwise a dispersed particle set would favour NLOS.
        )
        change = _compute_student_t_bases(np.square(residuals - rows[2]), change_variance)
        peaks = previous_nlos * (persistence * sigma / math.sqrt(change_variance))
        likelihoods += los
        likelihoods += peaks / (change * change * change)
    return LikelihoodTerms(states, residuals, innovations, squares, bases, los, likelihoods)


def compute_los_probabilities(innovations: Values, sigma: float, distances: Values) -> Values:
    """Return each range's probability of LOS from its innovation (m) alone, without its history."""
    squares, prior = innovations * innovations, PARAMETERS.nlos_prior
    los: Values = (1 - prior) / _compute_student_t_bases(squares, sigma**2) ** 3
    return los / (los + _compute_new_nlos_term(innovations, squares, sigma, distances, prior))


def _compute_new_nlos_term(
    innovations: Values, squares: Values, sigma: float, distance: float | Values, prior: float
) -> Values:
    excess_m = PARAMETERS.nlos_excess_ratio * distance + 2 * sigma
    likelihoods: Values = np.tanh(innovations * (1 / sigma) - 1.0)
    likelihoods += 1 + 2 * PARAMETERS.short_outlier_odds
    likelihoods /= squares + excess_m**2
    likelihoods *= prior * excess_m * sigma / (math.pi * STUDENT_T_PEAK)
    return likelihoods


def _compute_student_t_bases(squares: Values, variance: float) -> Values:
    """Return b = 1 + `squares` / (ν `variance`). The Student-t density for ν = 5 is ∝ b⁻³.

    b is capped so that its cube is finite in float32.
    """
    bases: Values = squares * (1 / (STUDENT_T_DEGREES_OF_FREEDOM * variance))
    bases += 1.0
    np.minimum(bases, get_constant_row(1e9, len(bases)), out=bases)
    return bases
