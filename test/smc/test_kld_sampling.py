import numpy as np
import pytest
from known_answers import RANDOM_WALK, SIGMAS, create_position_sensor
from scipy import stats

from pf_localization.smc import Filter, gaussian
from pf_localization.smc.kld_sampling import (
    bound_occupied_bins,
    compute_kld_sample_size,
    count_occupied_bins,
)


@pytest.mark.parametrize("bin_count", [5, 50, 5000])
def test_sample_size_matches_chi_square_quantile(bin_count):
    expected = stats.chi2.ppf(0.99, bin_count - 1) / (2 * 0.01)
    assert compute_kld_sample_size(bin_count, 0.01, stats.norm.ppf(0.99)) == pytest.approx(
        expected, rel=0.005
    )


def test_divergence_bound_holds_at_confidence_level():
    bin_count, trial_count, count = 30, 4000, compute_kld_sample_size(30, 0.01, stats.norm.ppf(0.9))
    frequencies = (
        np.random.default_rng(1).multinomial(count, [1 / bin_count] * bin_count, trial_count)
        / count
    )
    success_rate = np.mean(
        stats.entropy(frequencies, np.full_like(frequencies, 1 / bin_count), axis=1) < 0.01
    )
    assert abs(success_rate - 0.9) < SIGMAS * np.sqrt(0.09 / trial_count)


@pytest.mark.parametrize("sigma", [0.01, 1, 5])
def test_occupied_bin_count_is_within_five_percent(sigma):
    states = np.random.default_rng(1).normal(0, sigma, (3, 5000)).astype(np.float32)
    expected = np.unique(np.floor(states / 0.5), axis=1).shape[1]
    assert count_occupied_bins(states, np.full((3, 1), 0.5, np.float32)) == pytest.approx(
        expected, rel=0.05
    )


@pytest.mark.parametrize("mean", [0, 0.25, -1e4])
@pytest.mark.parametrize("sigma", [0, 0.01, 0.3, 1, 100])
def test_bound_is_at_least_the_occupied_bin_count(mean, sigma):
    states = np.random.default_rng(1).normal(mean, sigma, (4, 5000)).astype(np.float32)
    bin_sizes = np.float32([[0.5], [0.5], [0.17]])
    assert bound_occupied_bins(states, bin_sizes) >= count_occupied_bins(states, bin_sizes)


def test_bound_counts_the_bins_of_the_bounding_box():
    states = np.float32([[-0.1, 0.7, 0.2], [1.1, 1.2, 1.6], [0, 50, 100]])
    assert bound_occupied_bins(states, np.full((2, 1), 0.5, np.float32)) == 3 * 2


@pytest.mark.parametrize("value", [np.nan, np.inf, 3e38])
def test_bound_saturates_on_extreme_states(value):
    assert bound_occupied_bins(np.float32([[0, value]]), np.ones((1, 1), np.float32)) > 100_000


def test_particle_count_grows_from_the_minimum():
    limits = {"min_particles": 100, "max_particles": 2000, "resample_threshold": 1}
    particle_filter = Filter(gaussian([0, 0], 1e-4), seed=1, bin_sizes=[1, 1], **limits)
    sensor = create_position_sensor(1)
    for _ in range(2):
        particle_filter.update(sensor([5, 5]))
    assert len(particle_filter.weights) == 100
    for _ in range(2):
        particle_filter.step(RANDOM_WALK(), sensor([0, 0]))
    assert len(particle_filter.weights) > 100


@pytest.mark.parametrize("proposal", ["bootstrap", "auxiliary", "adapted", "hybrid"])
def test_particle_count_adapts_to_posterior_variance(proposal):
    limits = {"min_particles": 100, "max_particles": 20_000, "resample_threshold": 1}
    particle_filter = Filter(
        gaussian([0, 0], 400), seed=1, bin_sizes=[1, 1], proposal=proposal, **limits
    )
    particle_counts = []
    for sigma in [20] * 2 + [0.5] * 5:
        particle_filter.step(RANDOM_WALK(), create_position_sensor(sigma)([0, 0]))
        particle_counts.append(len(particle_filter.weights))
    assert particle_counts[1] == 20_000
    assert 100 <= particle_counts[-1] < 1000
