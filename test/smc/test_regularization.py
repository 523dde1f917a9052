"""The Liu-West kernel."""

import numpy as np
import pytest

from pf_localization.smc.random import Random
from pf_localization.smc.regularization import LiuWestKernel


def test_kernel_separates_duplicates_and_preserves_moments():
    random = Random(1)
    distinct = random.normal(size=(5, 5)) @ random.normal(size=(5, 2000)) + 3
    states = distinct.repeat(10, axis=1).astype(np.float32)
    LiuWestKernel(0.6).move(states, random)
    assert np.unique(states[4]).size > 0.95 * states.shape[1]
    assert states.mean(axis=1) == pytest.approx(distinct.mean(axis=1), abs=1e-3)
    assert states.std(axis=1) == pytest.approx(distinct.std(axis=1), rel=0.04)
    assert np.corrcoef(states) == pytest.approx(np.corrcoef(distinct), abs=0.03)


def test_bandwidth_limit_preserves_separate_modes():
    states = np.zeros((3, 1000), np.float32)
    states[0, 500:] = 20
    LiuWestKernel.from_uncertainty(10.0, 0.0, error=0.1).move(states, Random(1))
    assert np.minimum(abs(states[0]), abs(states[0] - 20)).max() < 0.5
