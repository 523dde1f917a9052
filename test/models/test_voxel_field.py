"""The sparse field of surfels, against brute force and known planes."""

import numpy as np
import pytest
from scipy.spatial import cKDTree

from pf_localization.errors import UnusableError
from pf_localization.models.maps.voxel_field import CODE_DISTANCES, NO_SURFEL, VoxelField


def sample_plane(normal, size=6.0, count=20_000):
    axes = np.linalg.svd([normal])[2][1:]
    return np.random.default_rng(1).uniform(-size / 2, size / 2, (count, 2)) @ axes


@pytest.mark.parametrize("seed", range(3))
def test_codes_give_the_distance_to_the_nearest_occupied_voxel(seed):
    random = np.random.default_rng(seed)
    points = random.normal(size=(400, 3)) * (4, 3, 1) + random.uniform(-50, 50, 3)
    field = VoxelField(points, 0.3)
    occupied = np.unique(np.floor((points - field.origin) / 0.3), axis=0)
    cells = (occupied[random.integers(len(occupied), size=3000)]).astype(np.intp)
    cells += random.integers(-4, 5, cells.shape)
    expected = cKDTree(occupied).query(cells)[0]
    expected[expected > 2.5] = CODE_DISTANCES[NO_SURFEL]
    assert field.centroids.shape[1] == len(occupied)
    assert CODE_DISTANCES[field.get_codes(cells.T)] == pytest.approx(expected)


@pytest.mark.parametrize("offset", [(0, 0, 0), (691_234.5, 5_334_567.25, 520)], ids=["0", "UTM"])
@pytest.mark.parametrize("normal", [(0, 0, 1), (0.6, 0.8, 0), (0.48, -0.6, 0.64)])
def test_surfels_give_the_distance_from_a_plane_to_a_millimetre(normal, offset):
    field = VoxelField(sample_plane(normal) + offset, 0.3)
    queries = sample_plane(normal, 4.0, 200) + 0.25 * np.array(normal) + offset - field.origin
    surfels, _ = field.find_surfels(queries.T.astype(np.float32))
    distances = (surfels[:, :3] * queries).sum(axis=1) - surfels[:, 3]
    assert abs(distances) == pytest.approx(0.25, abs=1e-3)


def test_a_pole_has_level_normals_and_a_ring_on_the_ground_has_none():
    line = np.linspace(0, 5, 500)[:, None]
    noise = np.random.default_rng(1).normal(0, 0.01, (500, 3)) + 0.15
    pole, ring = (VoxelField(line * axis + noise, 0.3) for axis in ((0, 0, 1), (1, 0, 0)))
    assert np.hypot(*pole.surfels[2:-1, :2].T) == pytest.approx(1, abs=0.01)
    assert not ring.surfels[:, :3].any()


def test_points_far_outside_the_field_have_no_surfel():
    field = VoxelField(sample_plane((0, 0, 1)), 0.3)
    surfels, codes = field.find_surfels(np.array([[-1e6, 1e6], [5, 5], [5, 5]], np.float32))
    assert not surfels.any()
    assert codes.tolist() == [NO_SURFEL] * 2


def test_stray_and_nonfinite_points_are_left_out():
    plane = sample_plane((0, 0, 1))
    strays = [[np.nan, 0, 0], [0, np.inf, 0], [3e7, -2e7, 1e6], [-1e30, 0, 0]]
    field, expected = VoxelField(np.r_[plane, strays], 0.3), VoxelField(plane, 0.3)
    assert field.centroids.shape == expected.centroids.shape
    assert np.isfinite(field.surfels).all()


@pytest.mark.parametrize(
    ("points", "detail"),
    [
        (np.random.default_rng(1).uniform(0, 50_000, (5000, 3)), "convert it to metres"),
        (np.full((5, 3), np.nan), "no finite point"),
    ],
    ids=["millimetres", "nan"],
)
def test_an_unusable_map_is_refused(points, detail):
    with pytest.raises(UnusableError, match=detail):
        VoxelField(points, 0.3)
