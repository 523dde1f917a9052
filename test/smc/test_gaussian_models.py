"""Per-measurement arguments of `GaussianSensor`, against the closed-form Kalman solution."""

import numpy as np
import pytest
from known_answers import (
    RANDOM_WALK,
    assert_unbiased,
    flatten_moments,
    simulate_random_walk,
    solve_kalman,
)

from pf_localization.baselines import (
    ExtendedKalmanFilter,
    HistogramFilter,
    KalmanFilter,
    UnscentedKalmanFilter,
)
from pf_localization.smc import Filter, GaussianSensor, gaussian
from pf_localization.smc.filter import PROPOSALS
from pf_localization.smc.proposals import LINEARIZATIONS

SIGMA = 2
LANDMARKS = {"a": (10, 0), "b": (-5, 20), "c": (0, -30)}
POSITIONS = simulate_random_walk(6, SIGMA, seed=2)


def predict_landmark_offset(states, landmark_id, sign):
    return sign * (np.reshape(LANDMARKS[landmark_id], (2, 1)) - states)


def run_filter(estimator):
    """Return the final moments and the total log evidence for offsets derived from `POSITIONS`.

    Each offset is an isometry of a position, so the posterior equals that of `solve_kalman`.
    All likelihoods are created first, so that arguments shared between them would fail the test.
    """
    sensor = GaussianSensor(predict_landmark_offset, [SIGMA**2] * 2)
    likelihoods = [
        sensor(sign * (LANDMARKS[landmark_id] - position), landmark_id, sign)
        for position, landmark_id, sign in zip(POSITIONS, "abcabc", [1, -1] * 3, strict=True)
    ]
    log_evidence = sum(estimator.step(RANDOM_WALK(), likelihood) for likelihood in likelihoods)
    return [*flatten_moments(estimator), log_evidence]


@pytest.fixture(scope="module")
def expected():
    means, variances, log_evidence = solve_kalman(POSITIONS, SIGMA)
    return [*means[-1], variances[-1], 0, 0, variances[-1], log_evidence]


@pytest.mark.parametrize("linearization", LINEARIZATIONS)
@pytest.mark.parametrize("proposal", PROPOSALS)
def test_proposal_with_sensor_arguments_matches_kalman_solution(proposal, linearization, expected):
    settings = {"proposal": proposal, "predictive_likelihood": linearization}
    filters = (Filter(gaussian([0, 0], 25), 3000, seed=seed, **settings) for seed in range(20))
    assert_unbiased([run_filter(particle_filter) for particle_filter in filters], expected)


@pytest.mark.parametrize(
    ("filter_class", "tolerance"),
    [
        (KalmanFilter, 1e-3),
        (ExtendedKalmanFilter, 1e-3),
        (UnscentedKalmanFilter, 1e-3),
        (HistogramFilter, 1e-2),
    ],
)
def test_baseline_with_sensor_arguments_matches_kalman_solution(filter_class, tolerance, expected):
    assert run_filter(filter_class([0, 0], 25)) == pytest.approx(expected, abs=tolerance)
