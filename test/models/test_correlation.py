"""The pruned correlation against exhaustive scoring."""

import numpy as np
import pytest

from pf_localization.models.geometry import Covariance, Pose, PoseEstimate
from pf_localization.models.lidar import correlation, score_map
from pf_localization.models.lidar.preprocessing import Beams
from pf_localization.models.lidar.score_map import BLOCK_SIZE, ScoreMap
from pf_localization.models.maps.distance_field import GridDistanceField
from pf_localization.simulation import worlds

WAREHOUSE = GridDistanceField(worlds.warehouse(3000, cell=0.2))


def create_beams(pose, reach_m=10.0):
    """Return 60 noise-free beams from the global `pose` in `WAREHOUSE`, without the misses."""
    column, row, yaw = WAREHOUSE.to_grid(pose)
    directions = np.exp(1j * np.linspace(-3, 3, 60))
    rays = directions * np.exp(1j * yaw)
    max_ranges = np.full(60, reach_m / WAREHOUSE.resolution, np.float32)
    origins = np.tile([[column], [row]], 60)
    ranges = WAREHOUSE.cast_rays(origins, np.array([rays.real, rays.imag]), max_ranges)
    points = (directions * ranges)[ranges < max_ranges]
    endpoints = np.array([points.real, points.imag, np.ones(len(points))], np.float32)
    return Beams(endpoints, (0.0, 0.0), 1.0)


@pytest.mark.parametrize("seed", range(10))
def test_scores_from_min_score_equal_the_direct_sums(seed):
    random, reach = np.random.default_rng(seed), 8
    padding = reach + 2 * BLOCK_SIZE
    pad_widths = (padding, padding), (padding, 0)
    image = random.integers(1, 5, (80, 120), np.uint8) * (random.random((80, 120)) < 0.01)
    image, mask = np.pad(image, pad_widths), np.pad(random.random((80, 120)) < 0.7, pad_widths)
    offsets = random.integers(-reach, reach + 1, (3, 2, 6))
    rows = range(padding - seed % 2, padding + 80 - seed % 2)
    sums = [sum(np.roll(image, -offset, (0, 1)) for offset in yaw.T) for yaw in offsets]
    expected = (np.max(sums, axis=0) * mask)[rows.start : rows.stop]
    scorer, min_score = ScoreMap(image, mask), expected.max() - 1

    assert np.array_equal(scorer.score_rows(rows, offsets, 0), expected)
    scores = scorer.score_rows(rows, offsets, min_score)
    assert np.array_equal(scores[expected >= min_score], expected[expected >= min_score])
    assert (scores <= expected).all()


@pytest.mark.parametrize(
    ("pose", "max_branch_fraction"), [(Pose(2, 2, 0), 1.0), (Pose(40, 22, 0.4), 0.1)]
)
def test_pruning_does_not_change_the_candidates(pose, max_branch_fraction, monkeypatch):
    beams = create_beams(pose)
    expected = correlation.find_candidates(WAREHOUSE, beams, None)  # in one strip, so unpruned
    branch_counts, score_blocks = [], ScoreMap._score_blocks

    def count_branches(scorer, corners, starts):
        branch_counts.append(len(corners))
        return score_blocks(scorer, corners, starts)

    monkeypatch.setattr(ScoreMap, "_score_blocks", count_branches)
    monkeypatch.setattr(correlation, "_STRIP_SIZES", (2**13, 2**15))
    monkeypatch.setattr(score_map, "_MAX_BRANCH_FRACTION", max_branch_fraction)
    candidates = correlation.find_candidates(WAREHOUSE, beams, None)
    assert sum(branch_counts) > 0
    assert np.array_equal(candidates, expected)
    errors = abs(candidates - WAREHOUSE.to_grid(pose))
    assert (errors < [2, 2, 0.1]).all(axis=1).any()


def test_scan_without_endpoints_in_range_gives_one_candidate():
    beams = Beams(np.array([[1000], [0], [1]], np.float32), (0.0, 0.0), 1000.0)
    assert correlation.find_candidates(WAREHOUSE, beams, None).shape == (1, 3)


def test_region_outside_the_map_gives_a_candidate():
    region = PoseEstimate(Pose(-500, 0, 0), Covariance.from_standard_deviations(1, 0.1))
    assert len(correlation.find_candidates(WAREHOUSE, create_beams(Pose(2, 2, 0)), region)) > 0
