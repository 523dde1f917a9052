"""Separation of returns from no-return readings near a scan's range limits."""

import numpy as np
import pytest

from pf_localization.models.lidar.preprocessing import compute_return_interval
from pf_localization.models.records import Scan

RANGE_MIN_M = 0.12
NO_LIMITS = -1.0, -1.0
WALL_ANGLES = np.linspace(-0.5, 0.5, 100)


def get_return_mask(ranges, range_max, range_limits_m=NO_LIMITS):
    scan = Scan(0, "scan", "", np.asarray(ranges, np.float32), 0, 0.01, RANGE_MIN_M, range_max)
    min_range, max_range = compute_return_interval(scan, range_limits_m)
    return (scan.ranges > min_range) & (scan.ranges < max_range)


def assert_only_wall_is_kept(no_return_ranges, *limits):
    mask = get_return_mask([*1.2 / np.cos(WALL_ANGLES), *no_return_ranges], *limits)
    assert mask.nonzero()[0].tolist() == list(range(len(WALL_ANGLES)))


@pytest.mark.parametrize(
    ("range_max", "sigma"), [(2, 0.03), (3.5, 0.01), (3.5, 0.08), (12, 0.12), (30, 0.03), (30, 0.3)]
)
@pytest.mark.parametrize("encoding", ["unclipped", "clipped", "infinite", "one_sided"])
def test_noise_at_range_max_is_no_return(range_max, sigma, encoding):
    noise = np.random.default_rng(0).normal(0, sigma, 260)
    offsets = {
        "unclipped": noise,
        "clipped": noise.clip(max=0),
        "infinite": np.where(noise < 0, noise, np.inf),
        "one_sided": -np.abs(noise),
    }
    assert_only_wall_is_kept(range_max + offsets[encoding], range_max)


@pytest.mark.parametrize("offset_m", [1e-4, 0.05, 0.2])
def test_constant_below_range_max_is_no_return(offset_m):
    assert_only_wall_is_kept(np.full(50, 10 - offset_m), 10)


@pytest.mark.parametrize("sigma", [0.005, 0.05])
def test_noise_at_range_min_is_no_return(sigma):
    assert_only_wall_is_kept(np.random.default_rng(0).normal(RANGE_MIN_M, sigma, 260), 10)


@pytest.mark.parametrize(
    ("no_return_m", "range_max", "range_limits_m"),
    [(3.5, 3.5, (-1, 3.45)), (3.5, 3.5, (-1, 100)), (3.5, 30, (-1, 3.5)), (0.5, 30, (0.5, -1))],
)
def test_noise_is_no_return_with_range_settings(no_return_m, range_max, range_limits_m):
    ranges = np.random.default_rng(0).normal(no_return_m, 0.04, 260)
    assert_only_wall_is_kept(ranges, range_max, range_limits_m)


@pytest.mark.parametrize("distance_m", [3.0, 3.3, 3.42])
def test_wall_near_range_max_is_kept(distance_m):
    ranges = distance_m / np.cos(WALL_ANGLES) + np.random.default_rng(0).normal(0, 0.01, 100)
    assert get_return_mask(ranges, 3.5)[ranges < 3.46].all()
    assert get_return_mask(ranges, 30, (-1, 3.5))[ranges < 3.499].all()
