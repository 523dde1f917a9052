import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from pf_localization.models.geometry import Pose
from pf_localization.models.records import FREE, OCCUPIED, UNKNOWN
from pf_localization.simulation.map_errors import (
    add_obstacles,
    blur_walls,
    erase_region,
    fill_obstacles,
    resample_map,
    thicken_walls,
)
from pf_localization.simulation.worlds import floor, yard


def get_cell_centres(world, value=OCCUPIED):
    """Return the global x and y (2, n) of the cells that equal `value`."""
    indices = np.argwhere(world.cells == value)
    poses = [Pose(column, row) for row, column in (indices + 0.5) * world.resolution]
    return np.array([world.origin.compose(pose)[:2] for pose in poses]).T


def get_bounds(world, value):
    x, y = get_cell_centres(world, value)
    return x.min(), y.min(), x.max(), y.max()


def test_thickened_walls_are_centred_on_true_surface():
    thick = thicken_walls(floor(4, 3), 0.5)
    assert get_bounds(thick, OCCUPIED) == pytest.approx((-0.25, -0.25, 4.25, 3.25))
    assert get_bounds(thick, FREE) == pytest.approx((0.3, 0.3, 3.7, 2.7))


def test_thickening_map_without_walls_adds_none():
    empty = erase_region(floor(4, 3), (-1, -1, 6, 5))
    assert (thicken_walls(empty, 0.5).cells == UNKNOWN).all()


def test_blurred_walls_are_doubled_with_requested_standard_deviation():
    blurred = blur_walls(floor(100, 2), 0.1)
    x, y = get_cell_centres(blurred)
    offsets = y[(x > 1) & (x < 99) & (y < 1)]
    assert offsets.mean() == pytest.approx(0, abs=0.03)
    assert offsets.std() == pytest.approx(0.1, rel=0.25)
    wall_counts = (np.diff((blurred.cells[:30] == OCCUPIED).astype(int), axis=0) == 1).sum(axis=0)
    assert (wall_counts >= 2).mean() > 0.5


def test_blur_is_deterministic_per_seed_and_identity_at_zero_sigma():
    room = floor(4, 3)
    first, repeated, other = (blur_walls(room, 0.1, seed).digest for seed in (1, 1, 2))
    assert first == repeated != other
    assert blur_walls(room, 0).digest == room.digest


def test_fill_obstacles_fills_only_enclosed_unknown_regions():
    room = floor(4, 3, [(1, 1, 1, 1)])
    expected_cells = np.where(room.cells == FREE, FREE, OCCUPIED)
    assert np.array_equal(fill_obstacles(room).cells, expected_cells)
    assert (fill_obstacles(yard()).cells[:6] == UNKNOWN).all()


@pytest.mark.parametrize("resolution_m", [0.02, 0.03, 0.05, 0.075, 0.1, 0.13, 0.15, 0.2])
def test_resampled_walls_are_closed_and_have_no_mean_offset(resolution_m):
    resampled = resample_map(floor(4.35, 3.1), resolution_m)
    assert resampled.resolution == resolution_m
    assert ndimage.label(resampled.cells != OCCUPIED)[1] == 2
    x, y = get_cell_centres(resampled)
    for normal, tangent, size in [(x, y, 4.35), (y, x, 3.1)]:
        wall = normal[abs(tangent - 1.5) < 0.5]
        offsets = np.array([wall[wall < 1].mean(), wall[wall > 1].mean() - size])
        assert abs(offsets).max() <= resolution_m / 2
        assert offsets.mean() == pytest.approx(0, abs=0.002)


def test_resampling_preserves_rotated_origin():
    room = replace(floor(4, 3), origin=Pose(500, -20, 1.0))
    centroid = get_cell_centres(resample_map(room, 0.1)).mean(axis=1)
    assert centroid == pytest.approx(get_cell_centres(room).mean(axis=1), abs=0.002)


@pytest.mark.parametrize("origin", [Pose(-0.025, -0.025), Pose(4.025, -0.025, math.pi / 2)])
def test_boxes_are_in_global_frame_and_input_is_not_modified(origin):
    empty = replace(floor(4, 4), cells=np.full((80, 80), FREE, np.int8), origin=origin)
    box, expected_bounds = (1, 2, 0.5, 0.2), pytest.approx((1, 2, 1.5, 2.2))
    added, erased = add_obstacles(empty, [box]), erase_region(empty, box)
    assert get_bounds(added, OCCUPIED) == expected_bounds
    assert get_bounds(erased, UNKNOWN) == expected_bounds
    assert (added.cells != FREE).sum() == (erased.cells != FREE).sum() == 11 * 5
    assert (empty.cells == FREE).all()


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (thicken_walls, -0.1, "thickness_m"),
        (blur_walls, math.nan, "sigma_m"),
        (resample_map, 0.5, "resolution_m"),
        (erase_region, (1, 1, -1, 1), "width"),
    ],
)
def test_invalid_argument_is_named_in_error(function, argument, message):
    with pytest.raises(ValueError, match=message):
        function(floor(4, 3), argument)
