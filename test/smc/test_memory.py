import platform
import subprocess
import sys

import numpy as np
import pytest

from pf_localization.smc.estimates import compute_moments
from pf_localization.smc.memory import BLOCK_SIZE, split_into_blocks

PAGE_FAULT_SCRIPT = """
import resource
from pf_localization.smc import Filter, gaussian

class Model:
    def move(self, states, random):
        states += random.draw_normals(*states.shape)

    def log_likelihood(self, states):
        return -(states * states).sum(axis=0)

particle_filter = Filter(gaussian([0, 0], 1), 100_000, seed=1)
for _ in range(2):
    fault_count = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20):
        particle_filter.step(Model(), Model())
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - fault_count)
"""


@pytest.mark.parametrize("count", [1, BLOCK_SIZE, BLOCK_SIZE + 1, 1_000_003])
def test_blocks_cover_each_particle_once(count):
    blocks = [np.arange(count)[block] for block in split_into_blocks(count)]
    assert np.array_equal(np.concatenate(blocks), np.arange(count))
    assert all(0 < len(block) <= BLOCK_SIZE for block in blocks)


def test_covariance_of_several_blocks_matches_numpy():
    random, count = np.random.default_rng(1), 2 * BLOCK_SIZE + 3
    states = random.normal(np.linspace(0, 9, count), 1, (2, count)).astype(np.float32)
    weights = random.dirichlet(np.ones(count)).astype(np.float32)
    expected = np.cov(states, aweights=weights, ddof=0)
    assert compute_moments(states, weights).covariance == pytest.approx(expected, rel=1e-3)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="depends on glibc's allocator")
def test_steps_do_not_cause_page_faults_after_warmup():
    # A new process, because any large array that an earlier test freed has the same effect.
    assert int(subprocess.check_output([sys.executable, "-c", PAGE_FAULT_SCRIPT])) < 1000
