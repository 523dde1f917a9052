"""Synthetic 3D worlds, each with a collision-free lap polygon. Sizes are in metres."""

import numpy as np

from pf_localization.models.records import OccupancyMap
from pf_localization.simulation.laser import RayCaster
from pf_localization.simulation.solids import Block, World3D

SLAB_THICKNESS_M = 0.2
UPPER_FLOOR_Z_M = 3.0
# Up the ramp, across the upper floor and back, down the ramp, across the lower floor and back.
GARAGE_LAP = (
    (4, 7), (4, 2), (34, 2), (34, 10), (4, 10), (34, 10), (34, 2), (4, 2), (4, 10), (34, 10),
    (4, 10),
)  # fmt: skip
TUNNEL_LAP = ((100, 0), (300, 0))


def extrude_map(grid: OccupancyMap, height: float = 2.5, *, has_ceiling: bool = True) -> World3D:
    """Return the surfaces that a Laser sees in `grid` as walls of `height`, on a floor at z = 0."""
    left, bottom, yaw = grid.origin
    if yaw:
        raise ValueError(f"grid.origin.yaw must be 0, got {yaw}")
    surfaces, z = RayCaster(grid), (0.0, height)
    blocks = [
        Block((left + start, left + end), (bottom + y, bottom + y), z)
        for y, start, end in surfaces.rows.T.tolist()
    ]
    blocks += [
        Block((left + x, left + x), (bottom + start, bottom + end), z)
        for x, start, end in surfaces.columns.T.tolist()
    ]
    depth, width = (grid.resolution * count for count in grid.cells.shape)
    footprint = (left, left + width), (bottom, bottom + depth)
    blocks.append(Block(*footprint, (-SLAB_THICKNESS_M, 0.0)))
    if has_ceiling:
        blocks.append(Block(*footprint, (height, height + SLAB_THICKNESS_M)))
    return World3D(tuple(blocks), grid)


def create_garage(*, has_identical_floors: bool = False) -> World3D:
    """Create two 40 x 20 m floors at z = 0 and 3 m, with pillars and parked vehicles.

    A 15% ramp at y < 4 m rises from x = 8 to 28 m, behind a wall with a door at each end. With
    `has_identical_floors`, only the view through those doors distinguishes the floors.
    """
    ceiling_z = 2 * UPPER_FLOOR_Z_M - SLAB_THICKNESS_M
    slab_z, full_height = (UPPER_FLOOR_Z_M - SLAB_THICKNESS_M, UPPER_FLOOR_Z_M), (0, ceiling_z)
    blocks = [
        *_create_enclosure((0, 40), (0, 20), ceiling_z),
        Block((8, 28), (0, 4), (-SLAB_THICKNESS_M, 0), slope_x=UPPER_FLOOR_Z_M / 20),
        Block((0, 40), (4, 20), slab_z),
        Block((0, 8), (0, 4), slab_z),
        Block((28, 40), (0, 4), slab_z),
        *(Block(x, (4, 4.2), full_height) for x in ((0, 3), (5, 33), (35, 40))),
        *(Block((x, x + 0.5), (y, y + 0.5), full_height) for x in (9, 18, 30) for y in (7.5, 13)),
    ]
    for seed, z in ((0, 0.0), (0 if has_identical_floors else 1, UPPER_FLOOR_Z_M)):
        random = np.random.default_rng(seed)
        for x in (1 + 3 * random.permutation(13)[:6]).tolist():
            y, height = random.uniform((13.8, 1.3), (15.5, 2.2)).tolist()
            blocks.append(Block((x, x + 1.8), (y, y + 4.2), (z, z + height)))
        for x in (6 + 5 * random.permutation(5)[:3]).tolist():
            length, y, height = random.uniform((1, 5, 0.8), (4, 6.5, 2)).tolist()
            blocks.append(Block((x, x + length), (4.2, y), (z, z + height)))
    return World3D(tuple(blocks))


def create_tunnel(length: float = 400.0) -> World3D:
    """Create a featureless tunnel from x = 0 to `length`, 6 m wide about y = 0 and 4 m high."""
    return World3D(_create_enclosure((0, length), (-3, 3), 4))


def _create_enclosure(
    x: tuple[float, float], y: tuple[float, float], height: float
) -> tuple[Block, ...]:
    """Return the floor, ceiling and four walls around the space `x`, `y`, (0, `height`)."""
    interior = x, y, (0.0, height)
    exterior = [(start - SLAB_THICKNESS_M, end + SLAB_THICKNESS_M) for start, end in interior]
    blocks = []
    for axis, (start, end) in enumerate(interior):
        for interval in ((exterior[axis][0], start), (end, exterior[axis][1])):
            intervals = [*exterior[:axis], interval, *exterior[axis + 1 :]]
            blocks.append(Block(intervals[0], intervals[1], intervals[2]))
    return tuple(blocks)
