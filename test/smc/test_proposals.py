import itertools

import numpy as np
import pytest
from known_answers import (
    RANDOM_WALK,
    assert_unbiased,
    create_position_sensor,
    flatten_moments,
    simulate_random_walk,
    solve_kalman,
)

from pf_localization.baselines import HistogramFilter, KalmanFilter
from pf_localization.smc import Filter, GaussianMotion, GaussianSensor, gaussian
from pf_localization.smc.filter import PROPOSALS
from pf_localization.smc.particles import Particles
from pf_localization.smc.proposals import LINEARIZATIONS, build_proposal

AUXILIARY_PROPOSALS = PROPOSALS[1:]
parametrize_proposals = pytest.mark.parametrize(
    ("proposal", "linearization"), list(itertools.product(AUXILIARY_PROPOSALS, LINEARIZATIONS))
)


class StudentRangeLikelihood:
    """A Student's t likelihood of the distance to a beacon."""

    def __init__(self, beacon, distance):
        self.beacon, self.distance = np.reshape(beacon, (2, 1)), distance

    def residuals(self, states):
        return (np.hypot(*(states - self.beacon)) - self.distance) / 0.3

    def log_likelihood(self, states):
        return -2 * np.log1p(self.residuals(states) ** 2 / 3)


def run_particle_filters(prior, steps, particle_count, **settings):
    """Return the final moments and the total log evidence for each of 20 seeds."""
    runs = []
    for seed in range(20):
        particle_filter = Filter(prior, particle_count, seed=seed, **settings)
        log_evidence = sum(particle_filter.step(*step) for step in steps)
        runs.append([*flatten_moments(particle_filter), log_evidence])
    return runs


def run_baseline(baseline, steps):
    log_evidence = sum(baseline.step(*step) for step in steps)
    return [*flatten_moments(baseline), log_evidence]


@parametrize_proposals
def test_posterior_matches_kalman_filter(proposal, linearization):
    measurements = simulate_random_walk(6, 2, seed=2)
    steps = [
        (RANDOM_WALK(), create_position_sensor(2)(measurement)) for measurement in measurements
    ]
    runs = run_particle_filters(
        gaussian([0, 0], 25), steps, 3000, proposal=proposal, predictive_likelihood=linearization
    )
    means, variances, log_evidence = solve_kalman(measurements, 2)
    assert_unbiased(runs, [*means[-1], variances[-1], 0, 0, variances[-1], log_evidence])


@parametrize_proposals
def test_posterior_matches_kalman_filter_in_four_coupled_dimensions(proposal, linearization):
    random = np.random.default_rng(1)
    transition_matrix = np.eye(4) + np.eye(4, k=2) / 2
    observation_matrix = random.normal(size=(3, 4))
    motion = GaussianMotion(lambda states: transition_matrix @ states, 0.2 * np.eye(4) + 0.1)
    sensor = GaussianSensor(lambda states: observation_matrix @ states, np.eye(3) + 0.5)
    steps = [(motion(), sensor(measurement)) for measurement in random.normal(size=(4, 3))]
    runs = run_particle_filters(
        gaussian([0] * 4, 1), steps, 3000, proposal=proposal, predictive_likelihood=linearization
    )
    assert_unbiased(runs, run_baseline(KalmanFilter([0] * 4, 1), steps))


@parametrize_proposals
def test_nonlinear_heavy_tailed_model_with_outlier_matches_histogram_filter(
    proposal, linearization
):
    ranges = [((2, 0), 1.5), ((0, 3), 3.2), ((2, 0), 9.0), ((-2, -1), 2.5)]
    steps = [(RANDOM_WALK(), StudentRangeLikelihood(*beacon_range)) for beacon_range in ranges]
    runs = run_particle_filters(
        gaussian([0, 0], 1), steps, 4000, proposal=proposal, predictive_likelihood=linearization
    )
    assert_unbiased(runs, run_baseline(HistogramFilter([0, 0], 1, cells=100_000), steps))


@pytest.mark.parametrize("linearization", LINEARIZATIONS)
def test_adapted_weights_are_uniform_for_linear_gaussian_model(linearization):
    settings = {
        "proposal": "adapted",
        "predictive_likelihood": linearization,
        "resample_threshold": 1,
    }
    particle_filter = Filter(gaussian([0, 0], 25), 500, seed=1, **settings)
    for measurement in simulate_random_walk(10, 2, seed=1):
        particle_filter.step(RANDOM_WALK(), create_position_sensor(2)(measurement))
        assert particle_filter.weights == pytest.approx(1 / 500, rel=1e-3)


def test_only_unscented_linearization_captures_curvature():
    """From x = 0, (x + noise)² has a zero derivative, a mean of 1 and a variance of 2."""
    models = GaussianMotion(lambda states: states, 1)(), GaussianSensor(np.square, 1)(3)
    proposals = {
        linearization: build_proposal(Particles(np.zeros((1, 2))), *models, linearization)
        for linearization in LINEARIZATIONS
    }
    assert proposals["linearized"].log_predictive == pytest.approx(-(3**2) / 2, rel=0.02)
    assert proposals["unscented"].log_predictive == pytest.approx(-(2**2 / 3 + np.log(3)) / 2)


@pytest.mark.parametrize(("sigma", "equivalent_proposal"), [(10, "bootstrap"), (0.1, "adapted")])
def test_hybrid_matches_effective_size_of_appropriate_proposal(sigma, equivalent_proposal):
    def compute_effective_size(proposal):
        particle_filter = Filter(gaussian([0, 0], 0.01), 1000, seed=1, proposal=proposal)
        particle_filter.step(RANDOM_WALK(), create_position_sensor(sigma)([1, 1]))
        return particle_filter.effective_size

    assert compute_effective_size("hybrid") == pytest.approx(
        compute_effective_size(equivalent_proposal), rel=1e-3
    )
    assert compute_effective_size("hybrid") > 900


def test_hybrid_returns_to_bootstrap_after_precise_measurements():
    bootstrap_steps = []

    class RecordingTransition:
        noise_size, apply = 2, staticmethod(RANDOM_WALK().apply)

        def move(self, states, random):
            bootstrap_steps.append(step)
            RANDOM_WALK().move(states, random)

    particle_filter = Filter(gaussian([0, 0], 0.01), 200, seed=1, proposal="hybrid")
    for step in range(1, 25):
        particle_filter.step(
            RecordingTransition(), create_position_sensor(0.1 if step < 15 else 20)([0, 0])
        )
    assert bootstrap_steps == [1, 2, 3, 10, 20, 21, 22, 23, 24]


def test_hybrid_switches_on_large_innovation():
    effective_sizes = {}
    for proposal in PROPOSALS:
        particle_filter = Filter(gaussian([0, 0], 0.01), 1000, seed=1, proposal=proposal)
        particle_filter.step(RANDOM_WALK(), create_position_sensor(2)([10, 0]))
        effective_sizes[proposal] = particle_filter.effective_size
    assert effective_sizes["bootstrap"] < 300 < 900 < effective_sizes["hybrid"]


@pytest.mark.parametrize("proposal", AUXILIARY_PROPOSALS)
def test_jitter_is_applied_after_auxiliary_resampling(proposal):
    identity_motion = GaussianMotion(lambda states: states, [0, 0])
    particle_filter = Filter(gaussian([0, 0], 1), 1000, seed=1, proposal=proposal, jitter=0.1)
    particle_filter.step(identity_motion(), create_position_sensor(0.3)([0, 0]))
    particle_filter.step(identity_motion(), create_position_sensor(5)([0, 0]))
    assert np.unique(particle_filter.states, axis=1).shape[1] == 1000


class BootstrapOnlyModel:
    def move(self, states, random):
        states += random.draw_normals(*states.shape)

    def log_likelihood(self, states):
        return -abs(states[0])


@pytest.mark.parametrize("proposal", AUXILIARY_PROPOSALS)
@pytest.mark.parametrize(
    "models",
    [
        (BootstrapOnlyModel(), create_position_sensor(1)([0, 0])),
        (RANDOM_WALK(), BootstrapOnlyModel()),
    ],
)
def test_unsupported_model_falls_back_to_bootstrap_with_one_warning(proposal, models, caplog):
    filters = [
        Filter(gaussian([0, 0], 1), seed=1, proposal=name) for name in (proposal, "bootstrap")
    ]
    for particle_filter in filters * 3:
        particle_filter.step(*models)
    assert np.array_equal(filters[0].states, filters[1].states)
    (message,) = caplog.messages
    assert f"{proposal} falls back to bootstrap" in message
    assert "BootstrapOnlyModel" in message


@pytest.mark.parametrize("proposal", PROPOSALS)
def test_zero_likelihood_applies_only_prediction(proposal):
    class ZeroLikelihood(StudentRangeLikelihood):
        def log_likelihood(self, states):
            return np.full(states.shape[1], -np.inf)

    runs = []
    for seed in range(20):
        particle_filter = Filter(gaussian([0, 0], 1), 2000, seed=seed, proposal=proposal)
        assert particle_filter.step(RANDOM_WALK(), ZeroLikelihood((3, 0), 1)) == -np.inf
        assert particle_filter.weights == pytest.approx(1 / 2000)
        runs.append(flatten_moments(particle_filter))
    assert_unbiased(runs, [0, 0, 2, 0, 0, 2])


@parametrize_proposals
@pytest.mark.parametrize("particle_count", [1, 2, 51])
def test_moments_stay_finite_for_extreme_distances_and_particle_counts(
    proposal, linearization, particle_count
):
    particle_filter = Filter(
        gaussian([0, 0], 1),
        particle_count,
        seed=1,
        proposal=proposal,
        predictive_likelihood=linearization,
    )
    for distance in 1, 1e3, 1e9, 0:
        particle_filter.step(RANDOM_WALK(), StudentRangeLikelihood((0, 0), distance))
        particle_filter.step(RANDOM_WALK(), create_position_sensor(1e-3)([distance / 1e3, 0]))
        assert np.isfinite(flatten_moments(particle_filter)).all()
        assert particle_filter.weights.sum() == pytest.approx(1, abs=1e-5)
