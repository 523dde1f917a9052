"""The closed-form solution of a linear Gaussian model, and statistical assertions."""

from typing import NamedTuple

import numpy as np

from pf_localization.smc import GaussianMotion, GaussianSensor

SIGMAS = 4.5  # a correct result exceeds this once in 150,000 comparisons
RANDOM_WALK = GaussianMotion(lambda states: states, [1, 1])


def create_position_sensor(sigma):
    return GaussianSensor(lambda states: states, [sigma**2] * 2)


class KalmanSolution(NamedTuple):
    """The posterior after each measurement. The evidence omits the normalizing constant."""

    means: np.ndarray
    variances: np.ndarray
    log_evidence: float


def solve_kalman(measurements, sigma, controls=None, *, predicts_first=True):
    """Return the exact posterior for a prior standard deviation of 5 and unit motion noise."""
    mean, variance, means, variances, log_evidence = np.zeros(2), 25.0, [], [], 0.0
    for step, measured in enumerate(measurements):
        mean = mean if controls is None else mean + controls[step]
        variance += predicts_first or step > 0
        innovation_variance, innovation = variance + sigma**2, measured - mean
        log_evidence += np.log(sigma**2 / innovation_variance) - innovation @ innovation / (
            2 * innovation_variance
        )
        mean = mean + innovation * variance / innovation_variance
        variance = variance * sigma**2 / innovation_variance
        means.append(mean)
        variances.append(variance)
    return KalmanSolution(np.array(means), np.array(variances), log_evidence)


def simulate_random_walk(step_count, sigma, seed):
    """Return measurements (step_count, 2) sampled from the model of `solve_kalman`."""
    random = np.random.default_rng(seed)
    true_positions = random.normal(0, 5, 2) + random.normal(0, 1, (step_count, 2)).cumsum(axis=0)
    return random.normal(true_positions, sigma)


def assert_unbiased(runs, expected, slack=0.0):
    """Assert that the mean of independent `runs` passes a t-test against `expected` ± `slack`."""
    from scipy import stats

    runs = np.asarray(runs, np.float64)
    tolerance = stats.t.isf(stats.norm.sf(SIGMAS), len(runs) - 1) * stats.sem(runs, axis=0) + slack
    errors = np.abs(runs.mean(axis=0) - expected)
    assert (errors <= tolerance).all(), f"error {errors} exceeds tolerance {tolerance}"


def assert_fraction(actual, expected, count):
    """Assert that a fraction of `count` independent samples is within SIGMAS binomial errors."""
    assert abs(actual - expected) < SIGMAS * np.sqrt(expected * (1 - expected) / count)


def assert_standard_deviation(values, expected):
    """Assert the standard deviation of normal `values`, to within SIGMAS standard errors."""
    assert abs(np.std(values) - expected) < SIGMAS * expected / np.sqrt(2 * len(values))


def flatten_moments(estimator):
    """Return a filter's mean and covariance as one vector."""
    return np.r_[estimator.mean, estimator.covariance.ravel()]
