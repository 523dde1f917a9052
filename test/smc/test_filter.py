import numpy as np
import pytest
from known_answers import (
    RANDOM_WALK,
    SIGMAS,
    assert_fraction,
    assert_standard_deviation,
    assert_unbiased,
    create_position_sensor,
    flatten_moments,
    simulate_random_walk,
    solve_kalman,
)
from scipy import integrate, stats

from pf_localization.errors import InputError
from pf_localization.smc import Filter, GaussianMotion, GaussianSensor, gaussian, mixture
from pf_localization.smc.resampling import RESAMPLERS

PARTICLE_COUNT = 100_000
IDENTITY_MOTION = GaussianMotion(lambda states: states, [0, 0])


def test_two_state_markov_chain_matches_transition_matrix():
    class MarkovChain:
        def move(self, states, random):
            return random.random(states.shape) < np.where(states, 0.9, 0.2)

    particle_filter = Filter(
        mixture((0.3, gaussian(0, 0)), (0.7, gaussian(1, 0))), PARTICLE_COUNT, seed=1
    )
    particle_filter.predict(MarkovChain())
    assert_fraction(
        particle_filter.probability(lambda states: states[0] == 1), 0.69, PARTICLE_COUNT
    )


def test_prediction_preserves_mode_masses_and_adds_variance():
    particle_filter = Filter(
        mixture((0.7, gaussian(2, 0.0625)), (0.3, gaussian(6, 0.0625))), PARTICLE_COUNT, seed=1
    )
    particle_filter.predict(
        GaussianMotion(lambda states, displacement: states + displacement, 0.2**2)(1)
    )
    for centre, fraction in (3, 0.7), (7, 0.3):
        mode_states = particle_filter.states[abs(particle_filter.states - centre) < 2]
        assert_fraction(len(mode_states) / PARTICLE_COUNT, fraction, PARTICLE_COUNT)
        assert_standard_deviation(mode_states, np.hypot(0.25, 0.2))
        assert abs(mode_states.mean() - centre) < SIGMAS * 0.32 / np.sqrt(len(mode_states))


@pytest.mark.parametrize("threshold", [0.3, 0.5, 0.7])
@pytest.mark.parametrize("resampler", RESAMPLERS)
def test_moments_and_evidence_match_kalman_filter(resampler, threshold):
    measurements, runs = simulate_random_walk(10, 2, seed=1), []
    for seed in range(20):
        settings = {"resampler": resampler, "resample_threshold": threshold}
        particle_filter = Filter(gaussian([0, 0], 25), 4000, seed=seed, **settings)
        log_evidence = sum(
            particle_filter.step(RANDOM_WALK(), create_position_sensor(2)(measurement))
            for measurement in measurements
        )
        runs.append([*flatten_moments(particle_filter), log_evidence])
    means, variances, log_evidence = solve_kalman(measurements, 2)
    assert_unbiased(runs, [*means[-1], variances[-1], 0, 0, variances[-1], log_evidence])


def test_error_scales_with_inverse_square_root_of_particle_count():
    measurements = simulate_random_walk(20, 2, seed=1)
    particle_counts = np.array([200, 800, 3200, 12_800])
    sensor = create_position_sensor(2)
    expected, log_rms_errors, variances = solve_kalman(measurements, 2).means, [], []
    for particle_count in particle_counts:
        squared_errors = []
        for seed in range(20):
            particle_filter = Filter(gaussian([0, 0], 25), particle_count, seed=seed)
            means = [
                (particle_filter.step(RANDOM_WALK(), sensor(measurement)), particle_filter.mean)[1]
                for measurement in measurements
            ]
            squared_errors.append(np.mean((means - expected) ** 2))
        log_rms_errors.append(np.log(np.mean(squared_errors)) / 2)
        variances.append((stats.sem(squared_errors) / np.mean(squared_errors) / 2) ** 2)
    regression_weights = np.log(particle_counts) - np.log(particle_counts).mean()
    regression_weights /= regression_weights @ regression_weights
    assert (
        abs(regression_weights @ log_rms_errors + 0.5)
        < SIGMAS * np.sqrt(regression_weights**2 @ variances)
        < 0.25
    )


def create_updated_filter(sigma, particle_count=1000, **settings):
    """Update a unit Gaussian at its mean. The ESS ratio becomes σ²(σ² + 2) / (σ² + 1)²."""
    particle_filter = Filter(gaussian([0, 0], 1), particle_count, seed=1, **settings)
    particle_filter.update(create_position_sensor(sigma)([0, 0]))
    return particle_filter


@pytest.mark.parametrize(
    ("threshold", "expects_resampling"), [(0, False), (0.7, False), (0.8, True)]
)
def test_resampling_occurs_only_below_threshold(threshold, expects_resampling):
    particle_filter = create_updated_filter(1, resample_threshold=threshold)  # ESS ratio 0.75
    particle_filter.predict(IDENTITY_MOTION())
    assert (particle_filter.effective_size == 1000) == expects_resampling


def test_resampling_respects_minimum_interval():
    particle_filter = create_updated_filter(0.3, resample_interval=3, resample_threshold=1)
    was_resampled = []
    for _ in range(4):
        previous_states = particle_filter.states.copy()
        particle_filter.update(create_position_sensor(0.3)([0, 0]))
        was_resampled.append(not np.array_equal(particle_filter.states, previous_states))
    assert was_resampled == [True, False, False, True]


def test_jitter_removes_duplicates_and_inflates_variance():
    particle_filter = create_updated_filter(0.5, PARTICLE_COUNT, jitter=0.5)
    initial_variance = particle_filter.covariance[0, 0]
    particle_filter.predict(IDENTITY_MOTION())
    assert np.unique(particle_filter.states, axis=1).shape[1] == PARTICLE_COUNT
    assert_standard_deviation(particle_filter.states[0], np.sqrt(1.25 * initial_variance))


def test_weight_clipping_biases_mean_by_expected_amount():
    def compute_likelihood(x):
        return np.exp(-((x - 2) ** 2) / (2 * 0.25))

    def integrate_over_prior(function):
        return integrate.quad(lambda x: function(x) * stats.norm.pdf(x), -8, 8, limit=200)[0]

    cap = 3 * integrate_over_prior(compute_likelihood)
    evidence = integrate_over_prior(lambda x: min(compute_likelihood(x), cap))
    expected = integrate_over_prior(lambda x: x * min(compute_likelihood(x), cap)) / evidence
    runs = []
    for seed in range(20):
        particle_filter = Filter(gaussian(0, 1), 10_000, seed=seed, weight_cap=3)
        particle_filter.update(GaussianSensor(lambda states: states, 0.25)(2))
        runs.append(particle_filter.mean[0])
    assert expected < 1.6 - 0.1  # 1.6 is the mean without clipping
    assert_unbiased(runs, expected)


def test_weight_cap_below_one_raises_error():
    with pytest.raises(InputError, match="weight_cap"):
        create_updated_filter(1, weight_cap=0.5)
