"""The exhaustive neighbour searches, against scipy's k-d tree."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from pf_localization.models.maps.neighbors import NearestNeighborIndex, find_close_pairs


@pytest.mark.parametrize("count", [1, 40, 3000])
def test_nearest_neighbour_is_within_a_centimetre_of_the_true_distance(count):
    random = np.random.default_rng(count)
    targets, points = (random.normal(5e4, 10, (size, 2)) for size in (count, 200))
    indices = NearestNeighborIndex(targets.view(complex)[:, 0]).find_nearest(
        points.view(complex)[:, 0]
    )
    distances = np.linalg.norm(targets[indices] - points, axis=1)
    assert distances == pytest.approx(KDTree(targets).query(points)[0], abs=0.01)


@pytest.mark.parametrize("count", [1, 40, 800])
def test_close_pairs_are_complete_and_ordered(count):
    points = np.random.default_rng(count).normal(3e3, 1.5, (count, 4))
    assert find_close_pairs(points) == sorted(map(list, KDTree(points).query_pairs(1.0)))
