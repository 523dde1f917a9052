import numpy as np
import pytest
from known_answers import RANDOM_WALK, create_position_sensor, simulate_random_walk, solve_kalman

from pf_localization.baselines import HistogramFilter
from pf_localization.errors import InputError
from pf_localization.smc import GaussianMotion, GaussianSensor


@pytest.mark.parametrize("sigma", [2, 0.5])
def test_posterior_matches_kalman_filter_within_one_percent(sigma):
    measurements, histogram = simulate_random_walk(30, sigma, seed=1), HistogramFilter([0, 0], 25)
    log_evidence = sum(
        histogram.step(RANDOM_WALK(), create_position_sensor(sigma)(measurement))
        for measurement in measurements
    )
    expected = solve_kalman(measurements, sigma)
    assert histogram.mean == pytest.approx(
        expected.means[-1], abs=0.01 * np.sqrt(expected.variances[-1])
    )
    assert histogram.covariance / expected.variances[-1] == pytest.approx(np.eye(2), abs=0.01)
    assert log_evidence == pytest.approx(expected.log_evidence, rel=0.01)


def test_subcell_motion_adds_no_numerical_diffusion():
    histogram = HistogramFilter(0, 1, cells=100)
    motion = GaussianMotion(lambda states: states + 0.013, 1e-3)
    for _ in range(500):
        histogram.predict(motion())
    assert (histogram.mean[0], histogram.covariance[0, 0]) == pytest.approx((6.5, 1.5), rel=0.01)


def test_grid_adapts_to_thousandfold_scale_change():
    histogram = HistogramFilter(0, 0, cells=200)
    for factor, step_count, variance in (
        (1, 1, 1e-4),
        (2, 10, 4**10 * 4e-4 / 3),
        (0.5, 25, 4e-4 / 3),
    ):
        for _ in range(step_count):
            histogram.predict(GaussianMotion(lambda states, scale: states * scale, 1e-4)(factor))
        assert histogram.covariance[0, 0] == pytest.approx(variance, rel=0.03)
        assert len(histogram.weights) <= 200


def test_bimodal_posterior_has_expected_mass_ratio():
    histogram = HistogramFilter(0.2, 1)
    histogram.update(GaussianSensor(np.abs, 0.01)(2))
    positive_mass = histogram.weights[histogram.states[0] > 0].sum()
    assert positive_mass == pytest.approx(1 / (1 + np.exp(-0.8 / 1.01)), rel=1e-3)


def test_zero_likelihood_leaves_posterior_unchanged():
    class ZeroLikelihood:
        def log_likelihood(self, states):
            return np.full(states.shape[1], -np.inf)

    histogram = HistogramFilter(3, 1)
    assert histogram.update(ZeroLikelihood()) == -np.inf
    assert histogram.mean == pytest.approx(3)


def test_too_few_cells_per_dimension_raises_error():
    with pytest.raises(InputError, match="at least 2,985,984 for 6 dimensions"):
        HistogramFilter([0] * 6, 1)
