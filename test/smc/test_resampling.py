import numpy as np
import pytest
from known_answers import SIGMAS

from pf_localization.smc import resampling
from pf_localization.smc.memory import BLOCK_SIZE
from pf_localization.smc.resampling import RESAMPLERS, resample_systematic

WEIGHTS = np.float32([0, 0.31, 0.02, 0, 0.17, 0.4, 0.1, 0])
TRIAL_COUNT, SAMPLE_COUNT = 3000, 13


def count_offspring(resampler):
    random = np.random.default_rng(1)
    trials = (RESAMPLERS[resampler](WEIGHTS, SAMPLE_COUNT, random) for _ in range(TRIAL_COUNT))
    return np.array([np.bincount(ancestors, minlength=len(WEIGHTS)) for ancestors in trials])


@pytest.mark.parametrize("resampler", RESAMPLERS)
def test_resampler_is_unbiased_and_never_selects_zero_weight(resampler):
    # The multinomial resampler's standard error is an upper bound for the others.
    standard_error = np.sqrt(SAMPLE_COUNT * WEIGHTS * (1 - WEIGHTS) / TRIAL_COUNT)
    assert (
        abs(count_offspring(resampler).mean(axis=0) - SAMPLE_COUNT * WEIGHTS)
        <= SIGMAS * standard_error
    ).all()


def test_variance_increases_from_systematic_to_multinomial():
    systematic, stratified, multinomial = (
        count_offspring(resampler).var(axis=0).sum() for resampler in RESAMPLERS
    )
    assert systematic < stratified < multinomial
    assert multinomial == pytest.approx(
        SAMPLE_COUNT * (1 - WEIGHTS @ WEIGHTS), rel=SIGMAS * np.sqrt(2 / TRIAL_COUNT)
    )


@pytest.mark.parametrize("seed", range(30))
def test_systematic_count_is_floor_or_ceiling_of_expected_count(seed):
    random = np.random.default_rng(seed)
    size, count = random.integers(1, 10 ** random.integers(1, 6), 2)
    weights = random.dirichlet(np.full(size, random.choice([0.05, 1, 100]))).astype(np.float32)
    expected_counts = count * (weights.astype(np.float64) / weights.sum(dtype=np.float64))
    actual_counts = np.bincount(resample_systematic(weights, count, random), minlength=size)
    assert actual_counts.sum() == count
    assert (
        (np.floor(expected_counts) <= actual_counts) & (actual_counts <= np.ceil(expected_counts))
    ).all()


@pytest.mark.parametrize("resampler", RESAMPLERS)
def test_single_particle_is_replicated(resampler):
    assert RESAMPLERS[resampler](np.float32([1]), 3, np.random.default_rng(0)).tolist() == [0, 0, 0]


@pytest.mark.parametrize("count", [1, 7, BLOCK_SIZE, 4 * BLOCK_SIZE])
@pytest.mark.parametrize("zeroed", [slice(0), slice(BLOCK_SIZE), slice(5, -5), slice(1, None)])
def test_systematic_ancestors_do_not_depend_on_blocks(count, zeroed, monkeypatch):
    weights = np.random.default_rng(1).exponential(size=2 * BLOCK_SIZE + 3).astype(np.float32)
    weights[zeroed] = 0
    weights /= weights.sum()
    blocked = resample_systematic(weights, count, np.random.default_rng(2))
    monkeypatch.setattr(resampling, "BLOCK_SIZE", len(weights))
    unblocked = resample_systematic(weights, count, np.random.default_rng(2))
    assert len(blocked) == count
    assert weights[blocked].all()
    assert np.count_nonzero(blocked != unblocked) <= 2  # rounding, at the edge of a particle


@pytest.mark.parametrize("size", [4095, 4096, 4099, BLOCK_SIZE, BLOCK_SIZE + 1])
def test_systematic_selects_only_the_last_particle_if_it_has_all_weight(size):
    weights = np.float32(np.arange(size) == size - 1)
    for count in (3, size):
        ancestors = resample_systematic(weights, count, np.random.default_rng(0))
        assert ancestors.tolist() == [size - 1] * count
