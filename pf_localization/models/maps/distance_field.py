"""The distance from each point to the nearest wall, and ray casting on it.

Grid coordinates are column and row in cells, with cell centres at +0.5. Grid yaw is measured from
the column axis.
"""

import copy
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import UnusableError
from pf_localization.models.geometry import Pose
from pf_localization.models.maps.distance_transform import compute_squared_distances, filter_maximum
from pf_localization.models.maps.occupancy import select_thresholds
from pf_localization.models.records import MAX_CELLS, OccupancyMap

GridPoses = NDArray[np.float64]  # (n, 3): column, row, yaw
Points = NDArray[np.floating]  # (..., 2, n), in grid coordinates
Ranges = NDArray[np.float32]  # (n,), in cells

STEPS_PER_CELL = 8  # distances are quantized to uint8 steps
MAX_DISTANCE_STEPS = 255
_PADDING_CELLS = 8  # around the map, so that its outer walls have a gradient on both sides
_MAX_RAY_SAMPLES = 20_000  # lookups that take as long as a few iterations of sphere tracing
_TILE_CELLS = 512  # bounds the distance transform's memory, and the time that it holds the GIL


@dataclass(frozen=True)
class DistanceFieldParameters:
    """The values are empirical."""

    min_resolution_m: float = 0.024  # finer cells are merged: they are below a lidar's noise
    wall_depth_m: float = 0.1  # no beam ends deeper inside an obstacle, so that is not a wall
    # Mapping errors thicken a wall on both sides, so its true surface can lie this far inside. A
    # depth is a candidate if that fraction of the occupied cells is deeper.
    surface_depths_m: tuple[float, ...] = 0.06, 0.12, 0.24
    min_thick_fraction: float = 0.15
    min_ray_step_cells: float = 0.7


PARAMETERS = DistanceFieldParameters()


class DistanceField(Protocol):
    """A map's walls, queried in its own frame and in cells of `resolution` metres."""

    resolution: float

    def get_distances(self, points: Points) -> NDArray[np.uint8]:
        """Return the distances (..., n) from `points` to the nearest wall, in a new array.

        The unit is 1 / `STEPS_PER_CELL` cells. Far from walls, and outside the map, the value is
        `MAX_DISTANCE_STEPS`.
        """

    def cast_rays(self, origins: Points, directions: Points, max_ranges: Ranges) -> Ranges:
        """Return the range to the first wall along unit `directions` (2, n), or `max_ranges`."""


def validate_map(source: OccupancyMap) -> None:
    """Raise `UnusableError` if the size, resolution or origin of `source` is invalid."""
    if source.cells.ndim != 2 or not 0 < source.cells.size <= MAX_CELLS:
        raise UnusableError(
            "bad map size",
            f"the shape is {source.cells.shape}; use a 2D grid of 1 to {MAX_CELLS:,} cells",
        )
    if not 1e-4 <= source.resolution <= 100:
        raise UnusableError(
            "bad map resolution",
            f"resolution must be 0.0001 to 100 metres per cell, got {source.resolution}",
        )
    if not all(abs(value) < 1e9 for value in source.origin):
        raise UnusableError(
            "bad map origin", f"origin must be finite and within ±1e9, got {tuple(source.origin)}"
        )


class GridDistanceField:
    """The `DistanceField` of the occupancy map `source`. `origin` is the grid's global pose."""

    def __init__(self, source: OccupancyMap) -> None:
        block_size = math.ceil(PARAMETERS.min_resolution_m / source.resolution)
        self.source, self.resolution = source, source.resolution * block_size
        thresholds = select_thresholds(source.cells)
        occupied = _merge_cells(source.cells, thresholds.is_occupied, block_size)
        self._free = _merge_cells(source.cells, thresholds.is_free, block_size)
        self._free[occupied] = False
        wall_depth = math.ceil(PARAMETERS.wall_depth_m / self.resolution)
        offsets = _select_surface_offsets(occupied, self.resolution)
        self._layers = _compute_distance_transforms(occupied, wall_depth, offsets)
        self.surface_depths_m = [offset * self.resolution for offset in offsets]
        self._distances = self._layers[0]
        self._height, self._width = occupied.shape
        padding_m = _PADDING_CELLS * self.resolution
        self.origin = source.origin.compose(Pose(-padding_m, -padding_m, 0.0))
        self._block = np.array([[0], [1], [self._width], [self._width + 1]])  # index offsets
        self._max_cell = np.array([[self._width - 2], [self._height - 2]], np.uint32)

    def get_variant(self, index: int) -> "GridDistanceField":
        """Return the field whose surfaces lie `surface_depths_m[index]` inside the obstacles."""
        variant = copy.copy(self)
        variant._distances = self._layers[index]
        return variant

    def to_grid(self, pose: Pose) -> tuple[float, float, float]:
        """Return the column, row and grid yaw of a global `pose`."""
        x, y, yaw = self.origin.get_relative_pose(pose)
        return x / self.resolution, y / self.resolution, yaw

    def to_global(self, column: float, row: float, yaw: float) -> Pose:
        return self.origin.compose(Pose(column * self.resolution, row * self.resolution, yaw))

    def contains_pose(self, pose: Pose) -> bool:
        column, row, _ = self.to_grid(pose)
        return 0 <= column < self._width and 0 <= row < self._height

    def get_distances(self, points: Points) -> NDArray[np.uint8]:
        return self._distances.take(self._compute_flat_indices(points), mode="wrap")

    def get_block_distances(self, cells: Points) -> NDArray[np.uint8]:
        """Return the distances (..., 4, n) at `cells` plus (0, 0), (1, 0), (0, 1) and (1, 1)."""
        indices: NDArray[np.intp] = self._compute_flat_indices(cells)[..., None, :] + self._block
        return self._distances.take(indices, mode="wrap")

    def is_free(self, points: Points) -> NDArray[np.bool_]:
        """Return whether the map marks each of `points` as free space (..., n)."""
        return self._free.take(self._compute_flat_indices(points))

    def subsample_layers(self, stride: int) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
        """Return views (rows, columns) of the distances and free space in every `stride`th cell."""
        return self._distances[::stride, ::stride], self._free[::stride, ::stride]

    def cast_rays(self, origins: Points, directions: Points, max_ranges: Ranges) -> Ranges:
        """Cast by sphere tracing. A ray stops up to `min_ray_step_cells` inside a wall.

        It can miss a wall that it intersects over less than that length: the corner of a cell, or
        a diagonal wall that is one cell thick.
        """
        ranges, active = max_ranges.copy(), np.arange(len(max_ranges))
        rays = np.vstack([origins, directions, max_ranges, np.zeros_like(ranges)]).astype(
            np.float32
        )
        while active.size:
            traveled = rays[5]
            step_count = math.ceil((rays[4] - traveled).max() / PARAMETERS.min_ray_step_cells)
            if active.size * step_count < _MAX_RAY_SAMPLES:
                ranges[active] = self._sample_rays(rays, max(step_count, 1))
                break
            distances = self.get_distances(rays[:2] + rays[2:4] * traveled)
            is_hit = distances == 0
            ranges[active[is_hit]] = traveled[is_hit]
            # Distances are between cell centres, so the clearance is up to √2 cells less. A step
            # that is one cell less therefore ends under half a cell inside a wall.
            steps = distances * np.float32(1 / STEPS_PER_CELL) - 1
            traveled += np.maximum(steps, PARAMETERS.min_ray_step_cells)
            remaining = ((traveled < rays[4]) & ~is_hit).nonzero()[0]
            active, rays = active[remaining], rays.take(remaining, axis=1)
        return ranges

    def _sample_rays(self, rays: Points, step_count: int) -> Ranges:
        """Finish `rays` (6, n) with one lookup of all their remaining steps."""
        steps = np.arange(step_count, dtype=np.float32) * np.float32(PARAMETERS.min_ray_step_cells)
        starts = rays[:2] + rays[2:4] * rays[5]
        points = starts[:, :, None] + rays[2:4, :, None] * steps
        is_hit = (self.get_distances(points.reshape(2, -1)) == 0).reshape(-1, step_count)
        hits = np.where(is_hit.any(axis=1), rays[5] + steps[is_hit.argmax(axis=1)], np.inf)
        ranges: Ranges = np.minimum(hits, rays[4])
        return ranges

    def _compute_flat_indices(self, points: Points) -> NDArray[np.intp]:
        """Return the cell indices (..., n) of `points`, clamped to the grid's border."""
        cells = points.astype(np.int32)
        unsigned = cells.view(np.uint32)  # A negative coordinate becomes a large one.
        # Clamping is slow, so a large array is first checked for whether it needs it.
        if cells.ndim > 2 or cells.size < 2000 or self._exceeds_bounds(unsigned):
            np.minimum(unsigned, self._max_cell, out=unsigned)
        indices = cells[..., 1, :]
        indices *= self._width
        indices += cells[..., 0, :]
        return indices.astype(np.intp)

    def _exceeds_bounds(self, cells: NDArray[np.uint32]) -> bool:
        column_index, row_index = cells.argmax(axis=1).tolist()
        return bool(
            cells.item(0, column_index) > self._width - 2
            or cells.item(1, row_index) > self._height - 2
        )


def _merge_cells(
    cells: NDArray[np.int8],
    predicate: Callable[[NDArray[np.int8]], NDArray[np.bool_]],
    block_size: int,
) -> NDArray[np.bool_]:
    """Return a padded mask of the square blocks of `cells` in which any cell meets `predicate`."""
    mask = np.zeros([-(-length // block_size) for length in cells.shape], bool)
    for row, column in np.ndindex(block_size, block_size):
        samples = cells[row::block_size, column::block_size]
        mask[: samples.shape[0], : samples.shape[1]] |= predicate(samples)
    return np.pad(mask, _PADDING_CELLS)


def _select_surface_offsets(occupied: NDArray[np.bool_], resolution: float) -> list[int]:
    """Return 0, and the candidate surface depths (cells) that enough of the obstacles have."""
    offsets, core, count = [0], occupied, np.count_nonzero(occupied)
    for depth_m in PARAMETERS.surface_depths_m:
        offset = max(round(depth_m / resolution), 1)
        for _ in range(offset - offsets[-1]):
            inner = core[1:-1, 1:-1] & core[:-2, 1:-1]
            for neighbours in core[2:, 1:-1], core[1:-1, :-2], core[1:-1, 2:]:
                inner &= neighbours
            core = inner
        if np.count_nonzero(core) <= PARAMETERS.min_thick_fraction * count:
            break
        offsets += [offset] * (offset > offsets[-1])
    return offsets


def _compute_distance_transforms(
    occupied: NDArray[np.bool_], wall_depth: int, offsets: list[int]
) -> list[NDArray[np.uint8]]:
    """Return each cell's distance in steps to the nearest surface, for each of `offsets`.

    A surface is the layer of `wall_depth` cells that starts that many cells inside an obstacle, or
    the centre line of an obstacle that is too thin for it.
    """
    layers = [np.full(occupied.shape, MAX_DISTANCE_STEPS, np.uint8) for _ in offsets]
    size, radius = _TILE_CELLS, math.ceil(MAX_DISTANCE_STEPS / STEPS_PER_CELL)
    roots = np.sqrt(np.arange(radius**2 + 1))
    steps = np.minimum(roots * STEPS_PER_CELL + 0.5, MAX_DISTANCE_STEPS).astype(np.uint8)
    overlap = radius + wall_depth + offsets[-1] + 1
    for row, column in itertools.product(*(range(0, length, size) for length in occupied.shape)):
        top, left = max(row - overlap, 0), max(column - overlap, 0)
        tile = occupied[top : row + size + overlap, left : column + size + overlap]
        if len(offsets) > 1 and tile.any():
            depths = roots.astype(np.float32)[compute_squared_distances(~tile, radius)]
            is_ridge = depths + 0.5 > filter_maximum(depths, 1)
        for layer, offset in zip(layers, offsets, strict=True):
            walls = tile & filter_maximum(~tile, offset + wall_depth)
            if offset and walls.any():
                walls &= is_ridge | (depths > offset + 0.5)
            if walls.any():
                squares = compute_squared_distances(walls, radius)[row - top :, column - left :]
                layer[row : row + size, column : column + size] = steps[squares[:size, :size]]
    for layer in layers:  # Lookups outside the map are clamped to this border.
        layer[:2] = layer[-2:] = layer[:, :2] = layer[:, -2:] = MAX_DISTANCE_STEPS
    return layers
