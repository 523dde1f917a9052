import numpy as np
import pytest
from known_answers import SIGMAS, assert_fraction

from pf_localization.errors import InputError
from pf_localization.smc import Filter, gaussian, mixture, uniform

PARTICLE_COUNT = 100_000


def test_mixture_mass_matches_component_weight():
    particle_filter = Filter(
        mixture((0.7, gaussian(2, 0.8**2)), (0.3, gaussian(8, 1))), PARTICLE_COUNT, seed=1
    )
    assert_fraction(particle_filter.probability(lambda states: states[0] < 5), 0.70, PARTICLE_COUNT)


def test_gaussian_has_specified_mean_and_covariance():
    covariance = np.array([[4, -1.5], [-1.5, 1]])
    particle_filter = Filter(gaussian([3, -1], covariance), PARTICLE_COUNT, seed=1)
    variances = np.diag(covariance)
    assert (
        abs(particle_filter.mean - [3, -1]) < SIGMAS * np.sqrt(variances / PARTICLE_COUNT)
    ).all()
    standard_errors = np.sqrt((np.outer(variances, variances) + covariance**2) / PARTICLE_COUNT)
    assert (abs(particle_filter.covariance - covariance) < SIGMAS * standard_errors).all()


def test_uniform_density_is_constant_within_bounds():
    particle_filter = Filter(uniform([0, -1], [10, 1]), PARTICLE_COUNT, seed=1)
    assert particle_filter.probability(
        lambda states: (abs(states[0] - 5) <= 5) & (abs(states[1]) <= 1)
    ) == pytest.approx(1)
    assert_fraction(
        particle_filter.probability(lambda states: (states[0] < 3) & (states[1] > 0)),
        0.15,
        PARTICLE_COUNT,
    )


def test_uniform_samples_only_where_mask_is_true():
    particle_filter = Filter(
        uniform([-1, -1], [1, 1], where=lambda states: np.hypot(*states) < 1),
        PARTICLE_COUNT,
        seed=1,
    )
    assert particle_filter.probability(lambda states: np.hypot(*states) > 1.0001) == 0
    assert_fraction(
        particle_filter.probability(lambda states: np.hypot(*states) < 0.5), 0.25, PARTICLE_COUNT
    )


@pytest.mark.parametrize(
    ("create_prior", "message"),
    [
        (lambda: gaussian([0, 0], [1, 1, 1]), "2 by 2"),
        (lambda: gaussian([0, 0], [[1, 2], [2, 1]]), "positive semidefinite"),
        (lambda: gaussian([0, np.nan], 1), "the prior returned NaN"),
        (lambda: uniform([0, 2], [1, 1]), "low <= high"),
        (lambda: uniform(0, np.inf), "low <= high"),
        (lambda: uniform(0, 1, where=lambda states: states[0] > 2), "tighter bounds"),
        (lambda: mixture((0, gaussian(0, 1))), "positive sum"),
        (lambda: lambda count, random: np.zeros((count, 2)), r"the prior returned shape \(10, 2\)"),
    ],
)
def test_invalid_prior_raises_descriptive_error(create_prior, message):
    with pytest.raises(InputError, match=message):
        Filter(create_prior(), 10)
