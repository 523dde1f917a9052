"""The distance transform and the maximum filter, against scipy's."""

import numpy as np
import pytest
from scipy import ndimage

from pf_localization.models.maps.distance_transform import compute_squared_distances, filter_maximum


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (150, 2), (90, 120)])
@pytest.mark.parametrize("density", [0.0, 0.001, 0.3])
@pytest.mark.parametrize("radius", [1, 5, 32])
def test_results_equal_those_of_scipy(shape, density, radius):
    targets = np.random.default_rng(0).random(shape) < density
    targets[0, 0] = True
    expected = np.minimum(ndimage.distance_transform_edt(~targets), radius)
    assert np.array_equal(
        np.sqrt(compute_squared_distances(targets, radius), dtype=float), expected
    )
    for values in targets, expected:
        assert np.array_equal(
            filter_maximum(values, radius), ndimage.maximum_filter(values, 2 * radius + 1)
        )
