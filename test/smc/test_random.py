import numpy as np
import pytest
from known_answers import SIGMAS, assert_fraction
from scipy import stats

from pf_localization.smc.random import Random

SAMPLE_COUNT = 2_000_000


@pytest.fixture(scope="module", params=[1000, SAMPLE_COUNT], ids=["buffered", "runs"])
def samples(request):
    random, size = Random(1), request.param
    draws = [random.draw_normals(1, size)[0] for _ in range(SAMPLE_COUNT // size)]
    return np.concatenate(draws).astype(np.float64)


def test_samples_pass_kolmogorov_smirnov_test(samples):
    assert stats.kstest(samples, "norm").pvalue > 1e-4


@pytest.mark.parametrize(
    ("power", "mean", "variance"), [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)]
)
def test_moments_match_standard_normal(samples, power, mean, variance):
    assert abs(np.mean(samples**power) - mean) < SIGMAS * np.sqrt(variance / SAMPLE_COUNT)


@pytest.mark.parametrize("limit", [2, 3, 4])
def test_tail_probabilities_match_standard_normal(samples, limit):
    assert_fraction(np.mean(abs(samples) > limit), 2 * stats.norm.sf(limit), SAMPLE_COUNT)


@pytest.mark.parametrize("power", [1, 2])
def test_samples_have_no_autocorrelation(samples, power):
    values = stats.zscore(samples**power)
    correlations = np.fft.irfft(abs(np.fft.rfft(values)) ** 2)[1:70_000] / SAMPLE_COUNT
    assert abs(correlations).max() < stats.norm.isf(1e-5 / 70_000) / np.sqrt(SAMPLE_COUNT)


def test_seed_is_reproducible_when_samples_are_overwritten():
    first, second = Random(7), Random(7)
    for count in (5, 20_000, 100_000, 3):
        samples = first.draw_normals(3, count)
        assert samples.shape == (3, count)
        assert np.array_equal(samples, second.draw_normals(3, count))
        samples[:] = np.nan


@pytest.mark.parametrize("count", [1, 2, 7])
def test_antithetic_pairs_sum_to_zero(count):
    samples = Random(1).draw_antithetic_normals(2, count)
    assert np.array_equal(samples[:, 1::2], -samples[:, :-1:2])
    assert len(np.unique(abs(samples))) == 2 * ((count + 1) // 2)


def test_sum_of_one_draw_of_runs_has_variance_of_independent_samples():
    random, draw_count = Random(1), 2000
    sums = np.array([random.draw_normals(3, 6000).sum() for _ in range(draw_count)])
    assert np.mean(sums**2) == pytest.approx(3 * 6000, rel=SIGMAS * np.sqrt(2 / draw_count))
