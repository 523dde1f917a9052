"""A 3D world of boxes and ramps, with exact ray casting and sampling into a point-cloud map."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.records import OccupancyMap, PointCloudMap

Floats = NDArray[np.float64]
MAX_PAIRS_PER_BATCH = 100_000  # ray-block pairs: the temporary arrays stay in the CPU cache
SURFACE_CLEARANCE_M = 1e-3  # a surface is visible if this much space in front of it is empty


class Block(NamedTuple):
    """An axis-aligned box, as (min, max) intervals in metres. An interval may have zero length.

    A ramp is a box sheared in z: `z` holds at the minimum x and y, and rises by `slope_x` and
    `slope_y` per metre.
    """

    x: tuple[float, float]
    y: tuple[float, float]
    z: tuple[float, float]
    slope_x: float = 0.0
    slope_y: float = 0.0

    def get_rise(self, x: Floats, y: Floats) -> Floats:
        """Return the shear's displacement in z (m) at `x`, `y`."""
        return self.slope_x * (x - self.x[0]) + self.slope_y * (y - self.y[0])

    def covers_positions(self, x: Floats, y: Floats) -> NDArray[np.bool_]:
        """Return whether each position is within the footprint."""
        return (x >= self.x[0]) & (x <= self.x[1]) & (y >= self.y[0]) & (y <= self.y[1])

    def contains_points(self, points: Floats) -> NDArray[np.bool_]:
        """Return whether each of `points` (3, n) is within the block."""
        x, y, z = points
        unsheared_z = z - self.get_rise(x, y)
        is_inside: NDArray[np.bool_] = (unsheared_z >= self.z[0]) & (unsheared_z <= self.z[1])
        return is_inside & self.covers_positions(x, y)


@dataclass(frozen=True, eq=False)
class World3D:
    """The union of `blocks`. `grid` is the occupancy map that it was extruded from, if any."""

    blocks: tuple[Block, ...]
    grid: OccupancyMap | None = None

    def add_blocks(self, *blocks: Block) -> "World3D":
        """Return a copy with further `blocks`, which `grid` does not contain."""
        return World3D(self.blocks + blocks, self.grid)

    def cast_rays(self, origins: Floats, directions: Floats, max_range: float) -> Floats:
        """Return each ray's distance (m) to the nearest block, or inf beyond `max_range`.

        `origins` (m) and the unit `directions` are (3, ray_count). A ray passes through a block
        that contains its origin.
        """
        table = self._table
        is_near = (table[0:4:2] < origins[:2].max(axis=1)[:, None] + max_range).all(axis=0)
        is_near &= (table[1:4:2] > origins[:2].min(axis=1)[:, None] - max_range).all(axis=0)
        table = table[:, is_near, None]
        rays = np.concatenate([origins, directions]).astype(np.float32)
        batch_size = max(MAX_PAIRS_PER_BATCH // max(table.shape[1], 1), 1)
        distances = np.empty(rays.shape[1])
        for start in range(0, len(distances), batch_size):
            batch = slice(start, start + batch_size)
            distances[batch] = _intersect_blocks(table, rays[:, batch])
        return np.where(distances <= max_range, distances, np.inf)

    def get_top_heights(self, x: Floats, y: Floats) -> Floats:
        """Return z (m) of each block's top at `x`, `y` (n,), or -inf beside it: (blocks, n)."""
        return np.array(
            [
                np.where(block.covers_positions(x, y), block.z[1] + block.get_rise(x, y), -np.inf)
                for block in self.blocks
            ]
        )

    def sample_map(self, spacing: float = 0.1, sigma: float = 0.0, seed: int = 0) -> PointCloudMap:
        """Return one point at a random position in each `spacing`² (m²) of visible surface.

        Faces within other blocks, or on the outside of the world's bounding box, are not visible.
        `sigma` is the standard deviation (m) of the noise on each coordinate.
        """
        random = np.random.default_rng(seed)
        faces = [face for block in self.blocks for face in _sample_faces(block, spacing, random)]
        points = np.concatenate([points for points, _ in faces], axis=1)
        probes = np.concatenate([points + step[:, None] for points, step in faces], axis=1)
        lower, upper = points.min(axis=1)[:, None], points.max(axis=1)[:, None]
        is_visible = ((probes >= lower) & (probes <= upper)).all(axis=0)
        for block in self.blocks:
            if all(start < end for start, end in block[:3]):
                is_visible &= ~block.contains_points(probes)
        visible_points = random.normal(points[:, is_visible].T, sigma)
        return PointCloudMap(np.ascontiguousarray(visible_points, np.float32))

    @cached_property
    def _table(self) -> NDArray[np.float32]:
        """The x, y and z intervals and the two slopes: (8, blocks)."""
        rows = [(*b.x, *b.y, *b.z, b.slope_x, b.slope_y) for b in self.blocks]
        return np.array(rows, np.float32).reshape(-1, 8).T


def _intersect_blocks(table: NDArray[np.float32], rays: NDArray[np.float32]) -> NDArray[np.float32]:
    """Apply the slab method to the blocks `table` (8, blocks, 1) and `rays` (6, n)."""
    min_x, max_x, min_y, max_y, min_z, max_z, slope_x, slope_y = table
    x, y, z, dx, dy, dz = rays
    if slope_x.any() or slope_y.any():
        z = z - slope_x * (x - min_x) - slope_y * (y - min_y)
        dz = dz - slope_x * dx - slope_y * dy
    entry, departure = np.full((1, 1), -np.inf, np.float32), np.full((1, 1), np.inf, np.float32)
    for lower, upper, start, step in (
        (min_x, max_x, x, dx),
        (min_y, max_y, y, dy),
        (min_z, max_z, z, dz),
    ):
        inverse = 1 / np.where(np.abs(step) < 1e-12, np.float32(1e-12), step)
        first, second = (lower - start) * inverse, (upper - start) * inverse
        near: NDArray[np.float32] = np.minimum(first, second)
        far: NDArray[np.float32] = np.maximum(first, second)
        entry, departure = np.maximum(entry, near), np.minimum(departure, far)
    entry[(entry <= 0) | (entry > departure)] = np.inf
    nearest: NDArray[np.float32] = entry.min(axis=0, initial=np.inf)
    return nearest


def _sample_faces(
    block: Block, spacing: float, random: np.random.Generator
) -> Iterator[tuple[Floats, Floats]]:
    """Yield each face's stratified samples (3, n), and a short step (3,) out of the block."""
    lower, upper = np.array(block[:3], float).T
    for axis in range(3):
        counts = [math.ceil(round(length / spacing, 6)) for length in (upper - lower).tolist()]
        sides = (-1, 1) if counts[axis] else (0,)  # A block of zero thickness has one face.
        counts[axis] = 1
        if 0 in counts:
            continue
        cells = np.indices(counts).reshape(3, -1)
        for side in sides:
            fractions = (cells + random.random(cells.shape)) / np.array(counts)[:, None]
            fractions[axis] = side > 0
            points = lower[:, None] + fractions * (upper - lower)[:, None]
            points[2] += block.get_rise(points[0], points[1])
            yield points, side * SURFACE_CLEARANCE_M * np.eye(3)[axis]
