"""The optimized lidar kernels against reference implementations."""

import numpy as np
import pytest
from scipy import ndimage

from pf_localization.models.geometry import Pose
from pf_localization.models.lidar.likelihood import (
    compute_beam_model_costs,
    compute_likelihood_field_costs,
    group_particles,
)
from pf_localization.models.lidar.preprocessing import Beams
from pf_localization.models.lidar.scan_matching import ScanMatcher, compute_beam_statistics
from pf_localization.models.maps.distance_field import (
    MAX_DISTANCE_STEPS,
    STEPS_PER_CELL,
    GridDistanceField,
)
from pf_localization.models.records import OCCUPIED, OccupancyMap
from pf_localization.simulation.laser import RayCaster
from pf_localization.simulation.worlds import floor, office

OFFICE = office()
GRID = GridDistanceField(OFFICE)
TRUE_POSE = Pose(10.0, 7.0, 0.3)
ANGLES = np.linspace(-2, 2, 90)


def create_beams(ranges):
    cells = ranges / GRID.resolution
    endpoints = np.array(
        [cells * np.cos(ANGLES), cells * np.sin(ANGLES), 0 * ANGLES + 1], np.float32
    )
    return Beams(endpoints, (0.0, 0.0), float(np.sqrt(np.mean(cells**2))))


RANGES = RayCaster(OFFICE).cast_rays(0 * ANGLES + 10, 0 * ANGLES + 7, ANGLES + TRUE_POSE.yaw, 30)
BEAMS = create_beams(RANGES)
GRID_DISTANCES, _ = GRID.subsample_layers(1)


def compute_cell_distances(cells):
    """Return the field's distance, in steps, at the centre of each of a map's `cells`."""
    grid = GridDistanceField(OccupancyMap(cells, 0.05, Pose()))
    column, row, _ = grid.to_grid(Pose(0.025, 0.025))
    points = np.indices(cells.shape)[::-1].reshape(2, -1) + np.array([[column], [row]])
    return grid.get_distances(points).reshape(cells.shape)


def test_distances_are_exact_across_tiles():
    cells = np.where(np.random.default_rng(0).random((700, 1200)) < 3e-4, OCCUPIED, 0).astype(
        np.int8
    )
    expected = ndimage.distance_transform_edt(cells != OCCUPIED) * STEPS_PER_CELL
    actual = compute_cell_distances(cells)
    assert np.abs(actual - np.minimum(expected, MAX_DISTANCE_STEPS)).max() <= 0.5


def test_obstacle_interior_is_not_a_wall():
    cells = np.zeros((60, 60), np.int8)
    cells[10:50, 10:50] = OCCUPIED
    distances = compute_cell_distances(cells)
    assert distances[30, 10] == 0
    assert distances[30, 30] > 15 * STEPS_PER_CELL


@pytest.mark.parametrize("sigma", [0.1, 30.0])
def test_likelihood_field_cost_is_the_sum_of_truncated_distances(sigma):
    states = np.random.default_rng(0).normal(0, sigma, (3, 900)).astype(np.float32)
    actual = compute_likelihood_field_costs(GRID, BEAMS, TRUE_POSE[:2], states, 25)
    for (x, y, yaw), cost in list(zip(states.T.tolist(), actual, strict=True))[::30]:
        expected_cost = 0
        for endpoint in BEAMS.endpoints[:2].T * GRID.resolution:
            point = Pose(TRUE_POSE.x + x, TRUE_POSE.y + y, yaw).compose(Pose(*endpoint.tolist()))
            column, row, _ = GRID.to_grid(point)
            cell = int(row), int(column)
            expected_cost += min(int(GRID_DISTANCES[cell]), 25) if GRID.contains_pose(point) else 25
        assert cost == pytest.approx(expected_cost, abs=10)


def test_grouped_particles_are_within_one_bin():
    random = np.random.default_rng(0)
    states = (random.normal(size=(3, 20_000)) * random.choice([0.02, 5], 20_000)).astype(np.float32)
    poses, groups = group_particles(states, GRID.resolution, BEAMS.rms_range)
    widths = np.abs(poses[:, groups] - states).max(axis=1)
    assert (widths <= [GRID.resolution, GRID.resolution, 1.001 / BEAMS.rms_range]).all()
    assert poses.shape[1] < 13_000


def find_occupied_intervals(occupied, origin, direction, max_range):
    """Return the ranges (n, 2) at which a ray enters and leaves walls, by exact cell traversal."""
    crossings = (np.arange(max(occupied.shape) + 1)[:, None] - origin) / direction
    bounds = np.unique(np.append(crossings, [0, max_range]).clip(0, max_range))
    midpoints = origin + (bounds[:-1, None] + bounds[1:, None]) / 2 * direction
    columns, rows = midpoints.astype(int).clip(0, np.array(occupied.shape[::-1]) - 1).T
    return bounds[np.diff(occupied[rows, columns], prepend=False, append=False)].reshape(-1, 2)


@pytest.mark.parametrize("clutter_fraction", [0, 0.005])
def test_every_ray_stops_in_the_first_wall_that_is_thicker_than_its_step(clutter_fraction):
    """Sphere tracing may skip only an intersection shorter than its minimum step of 0.7 cells."""
    random, max_range, tolerance = np.random.default_rng(0), 200, 1e-3
    occupied = (OFFICE.cells == OCCUPIED) | (random.random(OFFICE.cells.shape) < clutter_fraction)
    grid = GridDistanceField(OccupancyMap(occupied * np.int8(OCCUPIED), 0.05, Pose()))
    offset = np.array(grid.to_grid(Pose())[:2]).round()
    origins = random.choice(np.argwhere(~occupied), 2000)[:, ::-1] + random.random((2000, 2))
    angles = random.uniform(-np.pi, np.pi, len(origins))
    directions = np.c_[np.cos(angles), np.sin(angles)]
    max_ranges = np.full(len(origins), max_range, np.float32)
    ranges = grid.cast_rays((origins + offset).T, directions.T, max_ranges)
    padded = np.pad(occupied, 1)
    for origin, direction, actual in zip(origins, directions, ranges, strict=True):
        entries, exits = find_occupied_intervals(padded, origin + 1, direction, max_range).T
        is_in_wall = ((entries - tolerance < actual) & (actual < exits + tolerance)).any()
        assert is_in_wall or actual == max_range
        assert (actual < entries[exits - entries > 0.7 + tolerance] + 0.7 + tolerance).all()


def test_only_the_beam_model_penalizes_a_wall_crossing():
    grid = GridDistanceField(floor(8, 4, [(2, 0, 0.05, 4)]))
    wall_hit = Beams(np.array([[1.5 / grid.resolution], [0], [1]], np.float32), (0.0, 0.0), 30.0)
    wall_crossing = wall_hit._replace(
        endpoints=np.array([[7.5 / grid.resolution], [0], [1]], np.float32)
    )
    state = np.array([[0.5], [2], [0]], np.float32)
    costs = [
        model(grid, beams, (0, 0), state, 25)[0]
        for model in (compute_likelihood_field_costs, compute_beam_model_costs)
        for beams in (wall_hit, wall_crossing)
    ]
    assert max(costs[:3]) < 8
    assert costs[3] > 25


@pytest.mark.parametrize("offset", [Pose(0.04, -0.03, 0.01), Pose(-0.05, 0.0, -0.015)])
def test_scan_matching_converges_to_the_true_pose(offset):
    match = ScanMatcher(GRID, BEAMS, 0.06).match_scan(TRUE_POSE.compose(offset))
    assert match.pose == pytest.approx(TRUE_POSE, abs=0.015)
    assert (match.inlier_ratio, match.wall_crossing_ratio) == (1, 0)


def test_short_returns_are_distinguished_from_wall_crossings():
    pose, is_modified = np.array([GRID.to_grid(TRUE_POSE)]), np.arange(len(ANGLES)) < 30
    inlier_ratios, crossing_ratios = compute_beam_statistics(
        GRID, create_beams(np.where(is_modified, 0.4, RANGES)), pose
    )
    assert (inlier_ratios[0], crossing_ratios[0]) == (pytest.approx(2 / 3), 0)
    inlier_ratios, crossing_ratios = compute_beam_statistics(
        GRID, create_beams(np.where(is_modified, RANGES + 0.9, RANGES)), pose
    )
    assert crossing_ratios[0] == pytest.approx(1 - inlier_ratios[0], abs=0.03)
    assert crossing_ratios[0] > 0.25
