"""Map errors: each function takes the true map and returns the map for the localizer.

The result is a new map in the same global frame, with FREE, OCCUPIED and UNKNOWN cells only.
Only `resample_map` changes the grid, so the other functions clip at the edge of the map.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pf_localization.models.geometry import Pose
from pf_localization.models.maps.occupancy import select_thresholds
from pf_localization.models.records import FREE, OCCUPIED, UNKNOWN, OccupancyMap
from pf_localization.simulation.worlds import Box

BLUR_PASS_COUNT = 4
BLUR_GRID_SPACING_M = 1.0  # of the displacement field, which is smoothed over one grid cell
MIN_RESOLUTION_M, MAX_RESOLUTION_M = 0.02, 0.2
_TOLERANCE_CELLS = 1e-6  # makes ties independent of floating-point rounding


def thicken_walls(world: OccupancyMap, thickness_m: float) -> OccupancyMap:
    """Grow each wall by `thickness_m` / 2 on both sides, so that lidar returns end inside it."""
    if not 0 <= thickness_m < math.inf:
        raise ValueError(f"thickness_m must be finite and at least 0, got {thickness_m}")
    cells = _threshold_cells(world)
    if (cells == OCCUPIED).any():
        distances = np.asarray(ndimage.distance_transform_edt(cells != OCCUPIED), np.float64)
        cells[distances <= thickness_m / 2 / world.resolution + _TOLERANCE_CELLS] = OCCUPIED
    return replace(world, cells=cells)


def blur_walls(world: OccupancyMap, sigma_m: float, seed: int = 0) -> OccupancyMap:
    """Superpose warped copies of `world`, which gives the ragged, doubled walls of a SLAM map.

    Each copy has a smooth random displacement field, drawn from `seed`, with zero mean and a
    standard deviation of `sigma_m` per axis.
    """
    if not 0 <= sigma_m < math.inf:
        raise ValueError(f"sigma_m must be finite and at least 0, got {sigma_m}")
    random, cells = np.random.default_rng(seed), _threshold_cells(world)
    shape = np.array(cells.shape)
    grid_shape = np.ceil(shape * world.resolution / BLUR_GRID_SPACING_M).astype(int) + 1
    blurred = np.full_like(cells, UNKNOWN)
    for _ in range(BLUR_PASS_COUNT):
        coordinates = np.indices(cells.shape, np.float32)
        for axis in range(2):
            noise = ndimage.gaussian_filter(random.standard_normal(grid_shape), 1.0)
            field = ndimage.zoom(noise, shape / grid_shape, order=1, mode="nearest")
            coordinates[axis] += (field - field.mean()) / field.std() * sigma_m / world.resolution
        warped = ndimage.map_coordinates(cells, coordinates, order=0, mode="nearest")
        blurred = np.maximum(blurred, warped.astype(np.int8))
    return replace(world, cells=blurred)


def fill_obstacles(world: OccupancyMap) -> OccupancyMap:
    """Mark each unknown region that borders no free cell as occupied, as on a drawn floor plan.

    This includes the margin outside a closed perimeter wall.
    """
    cells = _threshold_cells(world)
    is_reachable = ndimage.binary_propagation(cells == FREE, mask=cells != OCCUPIED)
    cells[~is_reachable] = OCCUPIED
    return replace(world, cells=cells)


def resample_map(world: OccupancyMap, resolution_m: float) -> OccupancyMap:
    """Return `world` with a cell size of `resolution_m`, from 0.02 to 0.2 m.

    Occupied cells take precedence, so thin walls stay closed. Quantization moves each wall by up
    to about half a cell, and the origin is chosen so that the mean offset of the walls is zero.
    """
    if not MIN_RESOLUTION_M <= resolution_m <= MAX_RESOLUTION_M:
        raise ValueError(
            f"resolution_m must be {MIN_RESOLUTION_M} to {MAX_RESOLUTION_M}, got {resolution_m}"
        )
    cells, ratio = _threshold_cells(world), resolution_m / world.resolution
    cells, offset_y = _resample_rows(cells, ratio)
    cells, offset_x = _resample_rows(cells.T, ratio)
    origin = world.origin.compose(Pose(offset_x * world.resolution, offset_y * world.resolution))
    return replace(world, cells=cells.T.copy(), resolution=resolution_m, origin=origin)


def add_obstacles(world: OccupancyMap, boxes: Iterable[Box]) -> OccupancyMap:
    """Mark `boxes`, each (left, bottom, width, height) in the global frame (m), as occupied."""
    return _fill_boxes(world, boxes, OCCUPIED)


def erase_region(world: OccupancyMap, box: Box) -> OccupancyMap:
    """Mark `box`, (left, bottom, width, height) in the global frame (m), as unknown."""
    return _fill_boxes(world, [box], UNKNOWN)


def _threshold_cells(world: OccupancyMap) -> NDArray[np.int8]:
    """Return a copy of the cells as UNKNOWN < FREE < OCCUPIED, so that a maximum merges them."""
    thresholds, cells = select_thresholds(world.cells), np.full_like(world.cells, UNKNOWN)
    cells[thresholds.is_free(world.cells)] = FREE
    cells[thresholds.is_occupied(world.cells)] = OCCUPIED
    return cells


def _fill_boxes(world: OccupancyMap, boxes: Iterable[Box], value: int) -> OccupancyMap:
    """Set the cells whose centres are within half a cell of any of `boxes` to `value`."""
    cells, (origin_x, origin_y, yaw) = _threshold_cells(world), world.origin
    rows, columns = ((np.arange(size) + 0.5) * world.resolution for size in cells.shape)
    centres = complex(origin_x, origin_y) + (columns + 1j * rows[:, None]) * np.exp(1j * yaw)
    margin = (0.5 + _TOLERANCE_CELLS) * world.resolution
    for left, bottom, width, height in boxes:
        if not (width >= 0 and height >= 0):
            raise ValueError(f"box width and height must be at least 0, got {width} and {height}")
        is_inside = abs(centres.real - left - width / 2) <= width / 2 + margin
        is_inside &= abs(centres.imag - bottom - height / 2) <= height / 2 + margin
        cells[is_inside] = value
    return replace(world, cells=cells)


def _resample_rows(cells: NDArray[np.int8], ratio: float) -> tuple[NDArray[np.int8], float]:
    """Max-pool axis 0 into rows `ratio` times as tall. Return them and the origin's shift (rows).

    Target row k is centred on source row k * `ratio`. A source row contributes to it if either
    row contains the centre of the other.
    """
    radius, sources = max(ratio, 1) / 2 + _TOLERANCE_CELLS, np.arange(len(cells))
    first_target = np.ceil((sources - radius) / ratio)
    last_target = np.floor((sources + radius) / ratio)
    centres = np.arange(first_target[0], last_target[-1] + 1) * ratio
    first_source, last_source = np.ceil(centres - radius), np.floor(centres + radius)
    resampled = np.full((len(centres), cells.shape[1]), UNKNOWN, np.int8)
    for step in range(int(2 * radius) + 1):
        indices = np.minimum(first_source + step, last_source).astype(int)
        resampled = np.maximum(resampled, cells.take(indices, axis=0, mode="clip"))
    # Average the quantization error over the wall faces that are normal to axis 0.
    is_occupied = np.pad(cells == OCCUPIED, ((1, 1), (0, 0)))
    face_counts = (is_occupied[1:-1] & ~(is_occupied[:-2] & is_occupied[2:])).sum(axis=1)
    errors = (first_target + last_target) / 2 * ratio - sources
    bias = errors @ face_counts / max(face_counts.sum(), 1)
    return resampled, float(centres[0] + (1 - ratio) / 2 - bias)
