import numpy as np
import pytest

from pf_localization.smc.particles import Particles


def create_weighted_particles(*likelihoods):
    particles = Particles(np.arange(len(likelihoods[0]))[None])
    return particles, [particles.reweight(np.log(np.float32(values))) for values in likelihoods]


def test_weights_evidence_and_effective_size_follow_bayes_rule():
    particles, log_evidences = create_weighted_particles([1, 2, 5], [4, 1, 2])
    assert particles.weights == pytest.approx([4 / 16, 2 / 16, 10 / 16])
    assert np.exp(log_evidences) == pytest.approx([8 / 3, 16 / 8])
    assert particles.effective_size == pytest.approx(256 / 120)


def test_weight_recovers_from_underflow():
    particles = Particles(np.zeros((1, 2)))
    particles.reweight(np.float32([-5000, -6000]))
    particles.reweight(np.float32([-1000, 0]))
    assert particles.weights == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("log_likelihoods", [[-np.inf] * 3, [0, np.nan, 0], [np.inf, 0, 0]])
def test_non_finite_evidence_leaves_weights_unchanged(log_likelihoods):
    particles, _ = create_weighted_particles([1, 2, 5])
    assert not np.isfinite(particles.reweight(np.float32(log_likelihoods)))
    assert particles.weights == pytest.approx([1 / 8, 2 / 8, 5 / 8])


def test_ancestor_selection_resets_weights_to_uniform():
    particles, _ = create_weighted_particles([1, 2, 5])
    particles.select_ancestors(np.array([1, 2, 2, 2]))
    assert particles.states.tolist() == [[1, 2, 2, 2]]
    assert particles.weights.tolist() == [0.25] * 4
    assert particles.effective_size == 4


def test_clipping_affects_only_large_weights_and_persists():
    particles, _ = create_weighted_particles([1, 1, 2, 16])
    particles.clip_weights(2)  # the mean is 5
    assert particles.weights == pytest.approx(np.array([1, 1, 2, 10]) / 14)
    assert particles.reweight(np.zeros(4, np.float32)) == pytest.approx(0, abs=1e-6)
    assert particles.weights == pytest.approx(np.array([1, 1, 2, 10]) / 14)
