"""Noise estimation, on residuals with known white noise and Gauss-Markov bias."""

import math

import numpy as np
import pytest

from pf_localization.models.noise_estimation import (
    MultipleModelNoiseEstimator,
    build_candidate_grid,
)

INTERVAL_S, CORRELATION_TIME_S = 0.2, 5.0


def simulate_residuals(white_sigma, bias_sigma, count=1000):
    random, decay = np.random.default_rng(0), math.exp(-INTERVAL_S / CORRELATION_TIME_S)
    bias = [random.normal(0, bias_sigma)]
    for step in random.normal(0, bias_sigma * math.sqrt(1 - decay**2), count - 1):
        bias.append(decay * bias[-1] + step)
    return random.normal(bias, white_sigma)


def estimate_sigmas(residuals):
    """Return the estimated σ of the white noise and of the bias."""
    sigmas, ratios = build_candidate_grid(np.geomspace(0.01, 3, 30), np.geomspace(0.03, 10, 20))
    estimator = MultipleModelNoiseEstimator(
        sigmas[None] ** 2, ratios**2, CORRELATION_TIME_S, np.zeros_like(sigmas)
    )
    track = None
    for residual in residuals.tolist():
        track = estimator.update(track, (1.0,), INTERVAL_S, residual, 0.0)
    return np.sqrt(estimator.get_expected_variances((1.0,)))


@pytest.mark.parametrize(("white_sigma", "bias_sigma"), [(0.05, 0.2), (0.5, 0.5), (2.0, 1.5)])
def test_white_noise_and_gauss_markov_bias_are_separated(white_sigma, bias_sigma):
    assert estimate_sigmas(simulate_residuals(white_sigma, bias_sigma)) == pytest.approx(
        [white_sigma, bias_sigma], rel=0.3
    )


def test_pure_white_noise_gives_negligible_bias():
    white_sigma, bias_sigma = estimate_sigmas(simulate_residuals(0.3, 0.0))
    assert white_sigma == pytest.approx(0.3, rel=0.2)
    assert bias_sigma < 0.05


def test_outliers_do_not_inflate_white_noise():
    residuals = simulate_residuals(0.1, 0.0)
    residuals[::50] += 30
    assert estimate_sigmas(residuals)[0] == pytest.approx(0.1, rel=0.25)


def test_step_change_in_noise_is_tracked():
    residuals = np.r_[simulate_residuals(0.05, 0.0), simulate_residuals(0.5, 0.0)]
    assert estimate_sigmas(residuals)[0] == pytest.approx(0.5, rel=0.3)
