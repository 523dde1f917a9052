"""The default `Observation.test_consistency`, against known answers."""

import math

import numpy as np
import pytest

from pf_localization.models.consistency import MAX_LOG_LIKELIHOOD_RATIO, PARAMETERS
from pf_localization.models.sensor import Observation
from pf_localization.smc.particles import Particles


class LikelihoodOnly(Observation):
    def __init__(self, function):
        self.function = function

    def log_likelihood(self, states):
        return self.function(states)


class Gaussian(LikelihoodOnly):
    def residuals(self, states):
        return self.function(states)

    def log_likelihood(self, states):
        return -0.5 * np.square(self.residuals(states)).sum(axis=0)


def create_particles(*poses):
    return Particles(np.array(poses or [(0, 0, 0)], np.float32).T)


@pytest.mark.parametrize("value_count", [1, 2])
@pytest.mark.parametrize("residual", [0, 1, 2, 2.6])
def test_ratio_equals_that_of_two_gaussian_densities(value_count, residual):
    observation = Gaussian(lambda states: states[:value_count])
    result = observation.test_consistency(create_particles((residual, 0, 0)))
    expected_ratio = residual**2 / 2 - residual**2 / 50 - value_count * math.log(5)
    assert result.log_likelihood_ratio == pytest.approx(
        min(expected_ratio, MAX_LOG_LIKELIHOOD_RATIO), abs=1e-5
    )
    assert result.confirms_position == (expected_ratio < 0)
    assert result.fit == pytest.approx(math.exp(-(residual**2) / (25 * value_count)))


def test_residuals_are_averaged_by_weight():
    particles = create_particles((0, 0, 0), (2, 0, 0))
    particles.reweight(np.log(np.array([3, 1], np.float32)))
    result = Gaussian(lambda states: states[:2]).test_consistency(particles)
    assert result.log_likelihood_ratio == pytest.approx(0.48 - 2 * math.log(5))


def test_likelihood_without_residuals_gives_the_same_result_relative_to_its_peak():
    gaussian, particles = Gaussian(lambda states: states[:2]), create_particles((1, 2, 0))
    observation = LikelihoodOnly(lambda states: gaussian.log_likelihood(states) - 7)
    observation.peak_log_likelihood = -7
    assert observation.test_consistency(particles) == gaussian.test_consistency(particles)


def test_alarm_requires_ten_outliers_of_any_size():
    result = Gaussian(lambda states: states[:2]).test_consistency(create_particles((1e9, 0, 0)))
    assert (result.fit, result.confirms_position) == (0, False)
    ratio = result.log_likelihood_ratio
    assert 9 * ratio < PARAMETERS.cusum_threshold < 10 * ratio


@pytest.mark.parametrize(
    ("observation", "expected"),
    [
        (Gaussian(lambda states: states[2:] / 0.05), False),
        (Gaussian(lambda states: (states[2:] + 1e-5 * states[:1]) / 0.05), False),
        (Gaussian(lambda states: states[:2] / 1e4), False),
        (Gaussian(lambda states: states[:2] / 30), True),
        (Gaussian(lambda states: states[1:2]), True),
        (LikelihoodOnly(lambda states: np.where(np.hypot(*states[:2]) < 3, 0, -np.inf)), True),
    ],
    ids=["compass", "declination", "uninformative", "coarse", "one_axis", "zone"],
)
def test_only_a_position_constraint_confirms_the_position(observation, expected):
    particles = create_particles()
    assert observation.test_consistency(particles).confirms_position is expected
    assert not particles.states.any()
