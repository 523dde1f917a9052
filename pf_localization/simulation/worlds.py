"""Synthetic occupancy maps, each with a collision-free lap polygon. Sizes are in metres.

As in a SLAM map, only obstacle surfaces are occupied, and obstacle interiors are unknown.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.geometry import Pose
from pf_localization.models.records import FREE, OCCUPIED, UNKNOWN, OccupancyMap
from pf_localization.simulation.routes import Route

Box = tuple[float, float, float, float]  # left, bottom, width, height
MARGIN_M = 0.5  # width of the unknown border around the floor

OFFICE_LAP = (
    (2, 7),
    (10, 7),
    (10, 2),
    (16.5, 2),
    (16.5, 7),
    (18, 7),
    (18, 11.5),
    (4, 11.5),
    (4, 7),
)
# Boxes that close the office's door openings. OFFICE_LAP passes through the first seven.
OFFICE_DOORS: tuple[Box, ...] = (
    (9.2, 5.6, 1.6, 0.2), (13.4, 1.2, 0.2, 1.6), (15.7, 5.6, 1.6, 0.2), (17.2, 8.4, 1.6, 0.2),
    (14.6, 10.6, 0.2, 1.8), (8.5, 10.7, 0.2, 1.6), (3.2, 8.4, 1.6, 0.2),
    (2.5, 5.6, 1.2, 0.2), (11.8, 8.4, 1.2, 0.2), (19, 3.8, 0.2, 1.8),
)  # fmt: skip
SYMMETRIC_LAP = ((1.5, 1.5), (10.5, 1.5), (10.5, 6.5), (1.5, 6.5))
AISLE_LAP = ((2, 3), (38, 3))
CORRIDOR_LAP = ((30, 1), (70, 1))
WAREHOUSE_LAP = ((2, 2), (26, 2), (26, 10), (2, 10))
YARD_LAP = ((5, 15), (44, 15), (44, 21), (55, 21), (55, 9), (44, 9), (44, 15))


def floor(
    width: float, height: float, boxes: Iterable[Box] = (), cell: float = 0.05
) -> OccupancyMap:
    """Create a walled map from (0, 0) to (`width`, `height`), with resolution `cell` (m).

    `boxes` are rectangular obstacles, each (left, bottom, width, height).
    """

    def get_cell_index(coordinate_m: float) -> int:
        return round((coordinate_m + MARGIN_M) / cell)

    solid = np.ones(
        (get_cell_index(height + MARGIN_M) + 1, get_cell_index(width + MARGIN_M) + 1), bool
    )
    solid[
        get_cell_index(0) + 1 : get_cell_index(height),
        get_cell_index(0) + 1 : get_cell_index(width),
    ] = False
    for x, y, dx, dy in boxes:
        solid[
            get_cell_index(y) : get_cell_index(y + dy) + 1,
            get_cell_index(x) : get_cell_index(x + dx) + 1,
        ] = True
    origin = -(get_cell_index(0) + 0.5) * cell  # Surfaces pass through cell centres.
    return OccupancyMap(_classify_cells(solid), cell, Pose(origin, origin))


def office() -> OccupancyMap:
    """Create a 22 x 14 m map with rooms, furniture and no symmetry."""
    walls = [
        *[(x, 5.6, length, 0.2) for x, length in [(0, 2.5), (3.7, 5.5), (10.8, 4.9), (17.3, 4.7)]],
        *[(x, 8.4, length, 0.2) for x, length in [(0, 3.2), (4.8, 7), (13, 4.2), (18.8, 3.2)]],
        (6.5, 0, 0.2, 5.6), (13.4, 0, 0.2, 1.2), (13.4, 2.8, 0.2, 2.8), (19, 0, 0.2, 3.8),
        (8.5, 8.4, 0.2, 2.3), (8.5, 12.3, 0.2, 1.7), (14.6, 8.4, 0.2, 2.2), (14.6, 12.4, 0.2, 1.6),
    ]  # fmt: skip
    furniture = [
        (1, 1, 1.6, 0.8), (4, 2.6, 0.8, 1.6), (1.2, 3.6, 0.6, 0.6), (7.4, 0.7, 0.8, 2),
        (7.6, 4, 1.2, 0.6), (11.3, 3.4, 1.2, 1.2), (14.3, 3.6, 0.8, 1), (17.6, 0.6, 0.6, 1.4),
        (20.2, 1.4, 0.9, 0.9), (0.8, 9.6, 0.8, 1.8), (1.8, 12.6, 2, 0.7), (5.8, 9.4, 1.6, 0.8),
        (6.2, 12.7, 0.5, 0.5), (9.8, 9.3, 0.7, 0.7), (10.6, 12.5, 2.4, 0.8), (15.5, 9.3, 1, 0.6),
        (19.8, 10, 1, 2.4), (16.4, 12.8, 0.6, 0.6), (20.4, 6.6, 0.4, 0.4), (7, 7.7, 0.3, 0.3),
    ]  # fmt: skip
    return floor(22, 14, walls + furniture)


def symmetric_room() -> OccupancyMap:
    """Create a 12 x 8 m map with 180° rotational symmetry."""
    return floor(12, 8, [(3, 3, 1, 1), (8, 4, 1, 1)])


def aisles(count: int = 3) -> OccupancyMap:
    """Create `count` identical closed aisles, 40 m long, centred on y = 1, 3, 5, ... m."""
    return floor(40, 2 * count, [(0, 2 * k - 0.2, 40, 0.4) for k in range(count + 1)])


def corridor() -> OccupancyMap:
    """Create a featureless 100 x 2 m map, with ends out of default Laser range from its lap."""
    return floor(100, 2)


def warehouse(area: float = 50_000.0, cell: float = 0.05) -> OccupancyMap:
    """Create a map of about `area` m² (at least 600), with resolution `cell` (m).

    The racks are periodic; only randomly placed pallets disambiguate them.
    """
    width = math.sqrt(2 * area)
    height, random = area / width, np.random.default_rng(0)
    boxes: list[Box] = []
    for y in np.arange(3.4, height - 4, 4).tolist():
        for x in np.arange(4.0, width - 22, 24).tolist():
            boxes.append((x, y, 20, 1.2))
            for x_offset, side in zip(
                random.uniform(0, 19, 4), random.integers(2, size=4), strict=True
            ):
                boxes.append((x + x_offset, y + (1.2 if side else -0.6), 1, 0.6))
    return floor(width, height, boxes, cell)


def yard() -> OccupancyMap:
    """Create a 60 x 30 m outdoor map, with a hall at x > 40 m whose door is at y = 15 m."""
    hall = [(40, 5, 0.2, 8.5), (40, 16.5, 0.2, 8.5), (40, 5, 19, 0.2), (40, 24.8, 19, 0.2),
            (58.8, 5, 0.2, 20), (47, 12, 3, 1.5), (48, 17, 1, 2), (52, 14, 1, 1),
            (41.2, 22, 1, 2), (56.6, 11, 1.2, 3), (50, 6, 2, 1)]  # fmt: skip
    world = floor(60, 30, hall, cell=0.1)
    # Remove the perimeter wall, so that a lidar has no returns far from the hall.
    return replace(world, cells=np.pad(world.cells[6:-6, 6:-6], 6, constant_values=UNKNOWN))


def rearranged(world: OccupancyMap, share: float, clear_of: Route, seed: int = 0) -> OccupancyMap:
    """Return a copy of `world` with the fraction `share` of its free-standing obstacles moved.

    Each moves by 0.5 to 1.5 m, drawn from `seed`, without obstructing the route `clear_of`.
    """
    from scipy import ndimage

    random, solid = np.random.default_rng(seed), world.cells != FREE
    labels = np.zeros(solid.shape, np.int32)
    ndimage.label(solid, output=labels)
    route_mask = np.zeros_like(solid)
    for time in np.arange(0, clear_of.duration, 0.1).tolist():
        x, y, _ = world.origin.get_relative_pose(clear_of.get_pose(time))
        route_mask[int(y / world.resolution), int(x / world.resolution)] = True
    route_mask = ndimage.maximum_filter(route_mask, round(0.8 / world.resolution))
    # Label 1 is the outer wall and every obstacle connected to it.
    movable_labels = np.arange(2, labels.max() + 1)
    for label in random.permutation(movable_labels)[: round(share * len(movable_labels))]:
        indices = np.array(np.nonzero(labels == label))
        solid[tuple(indices)] = False
        for _ in range(100):
            offset = random.uniform(0.5, 1.5) * np.exp(1j * random.uniform(0, math.tau))
            cell_offset = np.rint(
                np.array([[offset.imag], [offset.real]]) / world.resolution
            ).astype(int)
            moved_indices = np.clip(indices + cell_offset, 0, np.array(solid.shape)[:, None] - 1)
            if not (solid[tuple(moved_indices)] | route_mask[tuple(moved_indices)]).any():
                indices = moved_indices
                break
        solid[tuple(indices)] = True
    return replace(world, cells=_classify_cells(solid))


def _classify_cells(solid: NDArray[np.bool_]) -> NDArray[np.int8]:
    """Return cell values: `solid` cells adjacent to a free cell are occupied, the rest unknown."""
    interior = np.pad(solid, 1, constant_values=True)
    interior = interior[:-2] & interior[1:-1] & interior[2:]
    interior = interior[:, :-2] & interior[:, 1:-1] & interior[:, 2:]
    return np.where(interior, np.int8(UNKNOWN), np.where(solid, np.int8(OCCUPIED), np.int8(FREE)))
