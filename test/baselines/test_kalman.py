import numpy as np
import pytest
from known_answers import RANDOM_WALK, create_position_sensor, simulate_random_walk, solve_kalman

from pf_localization.baselines import ExtendedKalmanFilter, KalmanFilter, UnscentedKalmanFilter
from pf_localization.baselines.base import UnsupportedModelError
from pf_localization.smc import GaussianMotion, GaussianSensor

FILTER_CLASSES = KalmanFilter, ExtendedKalmanFilter, UnscentedKalmanFilter
TOLERANCE = 2e-4  # Jacobians are finite differences of float32 values


@pytest.mark.parametrize("sigma", [2, 0.1])
@pytest.mark.parametrize("filter_class", FILTER_CLASSES)
def test_posterior_is_exact_for_random_walk(filter_class, sigma):
    measurements, kalman = simulate_random_walk(50, sigma, seed=1), filter_class([0, 0], 25)
    log_evidence = sum(
        kalman.step(RANDOM_WALK(), create_position_sensor(sigma)(measurement))
        for measurement in measurements
    )
    expected = solve_kalman(measurements, sigma)
    assert kalman.mean == pytest.approx(expected.means[-1], abs=TOLERANCE)
    assert kalman.covariance / expected.variances[-1] == pytest.approx(np.eye(2), abs=TOLERANCE)
    assert log_evidence == pytest.approx(expected.log_evidence, rel=TOLERANCE)


@pytest.mark.parametrize("filter_class", FILTER_CLASSES)
def test_step_matches_kalman_matrix_equations(filter_class):
    random = np.random.default_rng(1)
    transition_matrix, observation_matrix = random.normal(size=(4, 4)), random.normal(size=(3, 4))
    motion_noise, sensor_noise, measured = np.eye(4) + 0.3, np.eye(3) + 0.5, random.normal(size=3)
    kalman = filter_class(np.ones(4), [1, 2, 3, 0])
    kalman.step(
        GaussianMotion(lambda states: transition_matrix @ states, motion_noise)(),
        GaussianSensor(lambda states: observation_matrix @ states, sensor_noise)(measured),
    )
    mean = transition_matrix @ np.ones(4)
    covariance = transition_matrix @ np.diag([1, 2, 3, 0]) @ transition_matrix.T + motion_noise
    innovation_covariance = observation_matrix @ covariance @ observation_matrix.T + sensor_noise
    gain = covariance @ observation_matrix.T @ np.linalg.inv(innovation_covariance)
    assert kalman.mean == pytest.approx(
        mean + gain @ (measured - observation_matrix @ mean), abs=TOLERANCE
    )
    assert kalman.covariance == pytest.approx(
        covariance - gain @ observation_matrix @ covariance, abs=TOLERANCE
    )


@pytest.mark.parametrize(
    ("filter_class", "mean", "variance"),
    [(ExtendedKalmanFilter, 4, 16), (UnscentedKalmanFilter, 5, 18)],
)
def test_squared_gaussian_has_expected_moments(filter_class, mean, variance):
    """x ~ N(2, 1): x² has mean 5 and variance 18, and its linearization has 4 and 16."""
    kalman = filter_class(2, 1)
    kalman.predict(GaussianMotion(np.square, 0)())
    assert (kalman.mean[0], kalman.covariance[0, 0]) == pytest.approx((mean, variance), TOLERANCE)


@pytest.mark.parametrize(
    "function",
    [
        lambda states: np.hypot(states[0] - 50, states[1]),
        lambda states: states[0] * states[1],
        lambda states: np.sin(states[0]),
    ],
)
def test_linear_filter_rejects_nonlinear_model_despite_small_covariance(function):
    kalman = KalmanFilter([0, 0], 1e-8)
    with pytest.raises(UnsupportedModelError, match="not linear"):
        kalman.update(GaussianSensor(function, 25)(1))
    assert kalman.mean.tolist() == [0, 0]


@pytest.mark.parametrize("filter_class", FILTER_CLASSES)
def test_non_gaussian_model_raises_error_with_model_name(filter_class):
    class NonGaussianModel:
        move = log_likelihood = print

    with pytest.raises(UnsupportedModelError, match="NonGaussianModel is not Gaussian"):
        filter_class(0, 1).update(NonGaussianModel())
    with pytest.raises(UnsupportedModelError, match="NonGaussianModel has no Gaussian noise"):
        filter_class(0, 1).predict(NonGaussianModel())


def test_angular_residual_wraps_at_two_pi():
    kalman = ExtendedKalmanFilter(3.1, 0.01)
    kalman.update(GaussianSensor(lambda states: states, 0.01, angles=[0])(3.3 - 2 * np.pi))
    assert kalman.mean == pytest.approx(3.2, abs=TOLERANCE)
