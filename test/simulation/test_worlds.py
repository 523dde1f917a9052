import numpy as np
import pytest
from scipy import ndimage

from pf_localization.models.records import FREE, OCCUPIED
from pf_localization.simulation import worlds
from pf_localization.simulation.map_errors import add_obstacles
from pf_localization.simulation.routes import Route


def get_cells_along_route(world, route):
    x, y, _ = route.get_poses(np.arange(0, route.duration, 0.05))
    offsets = np.array([y - world.origin.y, x - world.origin.x])
    rows, columns = (offsets / world.resolution).astype(int)
    return world.cells[rows, columns]


@pytest.mark.parametrize(
    ("create_world", "lap"),
    [
        (worlds.office, worlds.OFFICE_LAP),
        (worlds.symmetric_room, worlds.SYMMETRIC_LAP),
        (worlds.aisles, worlds.AISLE_LAP),
        (worlds.corridor, worlds.CORRIDOR_LAP),
        (lambda: worlds.warehouse(2000), worlds.WAREHOUSE_LAP),
        (worlds.yard, worlds.YARD_LAP),
    ],
)
def test_lap_is_collision_free(create_world, lap):
    assert (get_cells_along_route(create_world(), Route.around(lap, 300)) == FREE).all()


def test_symmetric_maps_are_exactly_symmetric():
    room, aisles = worlds.symmetric_room().cells, worlds.aisles().cells
    assert np.array_equal(room, room[::-1, ::-1])
    assert np.array_equal(aisles[10:50], aisles[50:90])
    assert np.array_equal(aisles[10:50], aisles[90:130])


def test_warehouse_has_requested_area():
    world = worlds.warehouse(5000, cell=0.1)
    assert world.cells.size * world.resolution**2 == pytest.approx(5000, rel=0.05)


def test_rearranged_moves_requested_fraction_and_keeps_route_collision_free():
    room = worlds.floor(44, 8, [(2 + 4 * k, 2, 0.4, 0.4) for k in range(10)])
    route = Route.starting(1, 3).move(42)
    moved = worlds.rearranged(room, 0.3, route)
    assert (get_cells_along_route(moved, route) == FREE).all()
    assert (moved.cells == OCCUPIED).sum() == (room.cells == OCCUPIED).sum()
    assert sum(moved.cells[54, 54 + 80 * k] == FREE for k in range(10)) == 3


def test_rearranged_moves_warehouse_racks_deterministically():
    world, route = worlds.warehouse(2000, cell=0.1), Route.around(worlds.WAREHOUSE_LAP, 140)
    moved = worlds.rearranged(world, 0.5, route, seed=1)

    def get_rack_centres(occupancy_map):
        labels, label_count = ndimage.label(occupancy_map.cells != FREE)
        centres = ndimage.center_of_mass(labels > 0, labels, range(2, label_count + 1))
        return np.array(centres) @ [1j, 1] * occupancy_map.resolution

    distances = abs(get_rack_centres(moved)[:, None] - get_rack_centres(world)).min(axis=1)
    assert len(distances) == 14
    assert (distances < 1e-9).sum() == 7
    assert ((distances > 0.4) & (distances < 1.6)).sum() == 7
    assert (get_cells_along_route(moved, route) == FREE).all()
    assert moved.digest == worlds.rearranged(world, 0.5, route, seed=1).digest


def test_office_doors_separate_all_rooms_and_first_seven_block_lap():
    office, route = worlds.office(), Route.around(worlds.OFFICE_LAP, 130)
    closed = add_obstacles(office, worlds.OFFICE_DOORS)
    assert ndimage.label(office.cells == FREE)[1] == 1
    assert ndimage.label(closed.cells == FREE)[1] == 8  # seven rooms and the corridor
    is_blocking = [
        OCCUPIED in get_cells_along_route(add_obstacles(office, [door]), route)
        for door in worlds.OFFICE_DOORS
    ]
    assert is_blocking == [True] * 7 + [False] * 3
