"""The landmark layouts and drives of `pf-localization simulate`."""

import math
from dataclasses import replace

from pf_localization.models.maps.map_set import Landmark
from pf_localization.simulation import worlds
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.landmarks import (
    LandmarkDetector,
    TagCamera,
    create_wall_tag,
    scatter_landmarks,
)
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels, mount

_EAST, _NORTH, _WEST, _SOUTH = 0.0, math.pi / 2, math.pi, -math.pi / 2
OFFICE_TAGS = {
    str(index): create_wall_tag(x, y, 0.8, yaw)
    for index, (x, y, yaw) in enumerate([
        (5.0, 5.8, _NORTH), (7.0, 8.4, _SOUTH), (11.2, 8.4, _SOUTH), (12.0, 5.8, _NORTH),
        (10.5, 0.0, _NORTH), (9.0, 0.0, _NORTH), (13.4, 0.8, _WEST), (19.0, 2.6, _WEST),
        (16.0, 8.4, _SOUTH), (22.0, 7.5, _WEST), (18.5, 14.0, _SOUTH), (14.8, 12.8, _EAST),
        (8.7, 10.2, _EAST), (8.7, 12.8, _EAST), (0.0, 12.0, _EAST), (4.5, 5.8, _NORTH),
        (0.0, 7.3, _EAST),
    ])
}  # fmt: skip
AISLE_TAGS = {
    f"{aisle}{index}": create_wall_tag(5.0 + 10 * index, 2.0 * aisle - 0.2, 0.5, _SOUTH)
    for aisle in (1, 2, 3)
    for index in range(4)
}
DOCK_TAG = {"dock": create_wall_tag(0.0, 0.0, 0.5, _EAST)}
HALL_REFLECTORS = {
    str(index): Landmark((x, y, 0.3))
    for index, (x, y) in enumerate([
        (0.1, 2.3), (0.1, 7.4), (3.1, 0.1), (7.9, 0.1), (11.2, 0.1), (17.6, 0.1), (19.9, 4.1),
        (19.9, 10.3), (15.4, 11.9), (9.3, 11.9), (4.6, 11.9), (8.2, 6.1), (13.1, 5.2),
    ])
}  # fmt: skip
HALL_LAP = (2, 2), (18, 2), (18, 10), (2, 10)
PARK_LAP = (20, 20), (80, 20), (80, 50), (20, 50)


def create_apriltag_drive(wheels: Wheels, duration_s: float, seed: int) -> Drive:
    route = Route.around(worlds.OFFICE_LAP, duration_s, speed=1.0)
    return Drive(route, wheels, TagCamera(OFFICE_TAGS, world=worlds.office()), seed=seed)


def create_aisles_drive(wheels: Wheels, duration_s: float, seed: int) -> Drive:
    """Create a drive in one of three aisles that only their tags distinguish."""
    world, route = worlds.aisles(), Route.around(worlds.AISLE_LAP, duration_s, speed=1.0)
    return Drive(route, wheels, Laser(world), TagCamera(AISLE_TAGS, world=world), seed=seed)


def create_docking_drive(wheels: Wheels, duration_s: float, seed: int) -> Drive:
    """Create an approach at 0.2 m/s, which stops with the camera 0.4 m from the dock's tag."""
    route = Route.starting(4, 0.6, _WEST, speed=0.2).through((2, 0), (0.6, 0))
    route = route.stand(duration_s).until(duration_s)
    return Drive(route, wheels, TagCamera(DOCK_TAG), seed=seed)


def create_poles_drive(wheels: Wheels, duration_s: float, seed: int) -> Drive:
    detector = LandmarkDetector(
        scatter_landmarks(120, 100, 70),
        rate=5,
        max_range=15,
        is_anonymous=True,
        detection_probability=0.8,
        mean_clutter_count=2,
    )
    return Drive(Route.around(PARK_LAP, duration_s, speed=2.0), wheels, detector, seed=seed)


def create_bearings_drive(wheels: Wheels, duration_s: float, seed: int) -> Drive:
    detector = LandmarkDetector(HALL_REFLECTORS, frame="camera", rate=5, is_bearing_only=True)
    return Drive(Route.around(HALL_LAP, duration_s, speed=1.0), wheels, detector, seed=seed)


def create_reflectors_drive(wheels: Wheels, duration_s: float, seed: int) -> Drive:
    """Create a drive in an empty hall, whose symmetry only the reflectors resolve."""
    laser = Laser(worlds.floor(20, 12), mount=mount(0.2, 0, 0.3), beams=1080)
    route = Route.around(HALL_LAP, duration_s, speed=1.0)
    return Drive(route, wheels, replace(laser, reflectors=HALL_REFLECTORS), seed=seed)
