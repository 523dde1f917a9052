"""A simulated 2D lidar, by exact ray casting against the surfaces of an occupancy map."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pf_localization.models.geometry import Pose, Vector
from pf_localization.models.maps.map_set import Landmark
from pf_localization.models.maps.occupancy import select_thresholds
from pf_localization.models.records import OccupancyMap, Scan
from pf_localization.simulation.crowd import Crowd, intersect_discs
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Sensor, StampedRecord, time_to_stamp

Floats = NDArray[np.float64]
MIN_RANGE_M = 0.05
WALL_INTENSITY, REFLECTOR_INTENSITY = 100.0, 1000.0


class RayCaster:
    """The axis-aligned segments through the centres of the runs of occupied cells in `world`.

    They are exact for the maps in `worlds`. Rays pass through thin diagonal walls.
    `rows` (3, n) are y, min x and max x (m) from the map's origin; `columns` swap x and y.
    """

    def __init__(self, world: OccupancyMap) -> None:
        occupied = select_thresholds(world.cells).is_occupied(world.cells)
        self._origin = world.origin
        self.rows = _find_occupied_runs(occupied) * world.resolution
        self.columns = _find_occupied_runs(occupied.T) * world.resolution

    def cast_rays(self, x: Floats, y: Floats, bearing: Floats, max_range: float) -> Floats:
        """Return each ray's distance (m) to the nearest surface, or inf beyond `max_range`.

        `x`, `y` (m) and `bearing` (rad) are in the map frame. All arrays are (ray_count,).
        """
        origin_x, origin_y, yaw = self._origin
        start = (x - origin_x + 1j * (y - origin_y)) * np.exp(-1j * yaw)
        cos, sin = np.cos(bearing - yaw), np.sin(bearing - yaw)
        nearest = np.minimum(
            _intersect_segments(self.rows, start.real, start.imag, cos, sin, max_range),
            _intersect_segments(self.columns, start.imag, start.real, sin, cos, max_range),
        )
        return np.where(nearest <= max_range, nearest, np.inf)


def _find_occupied_runs(occupied: NDArray[np.bool_]) -> Floats:
    """Return the row, first and last column (3, n), as cell centres, of runs of 2 or more cells."""
    padded = np.pad(occupied, ((0, 0), (1, 1)))
    rows, edges = np.nonzero(padded[:, 1:] != padded[:, :-1])
    runs = np.array([rows[::2], edges[::2], edges[1::2] - 1])
    centres: Floats = runs[:, runs[2] > runs[1]] + 0.5
    return centres


def _intersect_segments(
    segments: Floats, x: Floats, y: Floats, dx: Floats, dy: Floats, max_range: float
) -> Floats:
    """Return the distance along each ray to the nearest of the x-parallel `segments` (3, n)."""
    segment_y, min_x, max_x = segments
    in_range = (segment_y > y.min() - max_range) & (segment_y < y.max() + max_range)
    in_range &= (max_x > x.min() - max_range) & (min_x < x.max() + max_range)
    segment_y, min_x, max_x = segments[:, in_range, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        distance = (segment_y - y) / dy
        hit_x = x + distance * dx
    is_hit = (distance > 0) & (hit_x >= min_x - 1e-9) & (hit_x <= max_x + 1e-9)
    nearest: Floats = np.where(is_hit, distance, np.inf).min(axis=0, initial=np.inf)
    return nearest


@dataclass(frozen=True)
class Laser(Sensor):
    """A 2D lidar in the map `world`.

    `beams` is the beam count, `span` the field of view (rad), `reach` the maximum range (m) and
    `sigma` the standard deviation of the range noise (m). A beam with no return is +inf.
    `sweep` is the scan duration (s): the robot moves during it, so the scan needs deskewing.
    `people` is the number of people who walk near the robot and occlude beams (see Crowd).
    On a route with a tilt profile, beams also return from the floor, at z = 0. Walls have no top.
    `reflectors` are vertical cylinders of `reflector_diameter` (m). With any, scans have
    intensities: REFLECTOR_INTENSITY or WALL_INTENSITY, with 10% noise.
    """

    world: OccupancyMap
    _: KW_ONLY
    rate: float = 5.0
    topic: str = "scan"
    frame: str = "laser"
    beams: int = 180
    span: float = 1.5 * math.pi
    reach: float = 12.0
    sigma: float = 0.01
    sweep: float = 0.0
    people: int = 0
    reflectors: Mapping[str, Landmark] = field(default_factory=dict)
    reflector_diameter: float = 0.08

    def __post_init__(self) -> None:
        if self.people < 0:
            raise ValueError(f"people must be at least 0, got {self.people}")

    def generate_records(self, route: Route, random: Generator) -> Iterator[StampedRecord]:
        surfaces, beam_indices = RayCaster(self.world), np.arange(self.beams)
        angle_min, angle_increment = -self.span / 2, self.span / self.beams
        time_increment = self.sweep / self.beams
        angles = angle_min + angle_increment * beam_indices
        directions = [(math.cos(angle), math.sin(angle), 0.0) for angle in angles]
        rays = [self.mount.rotate_vector(direction) for direction in directions]
        bearing = np.array([math.atan2(dy, dx) for dx, dy, _ in rays])
        cos_elevation = np.array([math.hypot(dx, dy) for dx, dy, _ in rays])
        offset = complex(*self.mount.translation[:2])
        offsets, floor_ranges = np.full(self.beams, offset), np.full(self.beams, np.inf)
        centers = np.array([complex(*item.position[:2]) for item in self.reflectors.values()])
        crowd = intensities = None
        if self.people:
            crowd = Crowd(self.people, route, surfaces.cast_rays, random, abs(offset))
        for time, _, _ in self.iterate_samples(route):
            beam_times = time + time_increment * beam_indices
            if route.tilt_profile:
                positions, (dx, dy, dz) = self._tilt_beams(route, beam_times, directions)
                offsets = positions[0] + 1j * positions[1]
                bearing, cos_elevation = np.arctan2(dy, dx), np.hypot(dx, dy)
                floor_ranges = np.where(dz < -1e-9, positions[2] / np.maximum(-dz, 1e-9), np.inf)
            x, y, yaw = route.get_poses(beam_times)
            origins = x + 1j * y + offsets * np.exp(1j * yaw)
            distances = surfaces.cast_rays(origins.real, origins.imag, yaw + bearing, self.reach)
            if crowd is not None:
                crowd.advance_to(time)
                distances = np.minimum(distances, crowd.cast_rays(origins, yaw + bearing))
            if self.reflectors:
                radius = self.reflector_diameter / 2
                reflector_distances = intersect_discs(centers, radius, origins, yaw + bearing)
                is_reflector = reflector_distances < np.minimum(distances, floor_ranges)
                distances = np.minimum(distances, reflector_distances)
                levels = np.where(is_reflector, REFLECTOR_INTENSITY, WALL_INTENSITY)
                intensities = random.normal(levels, 0.1 * levels).astype(np.float32)
            noise = random.normal(0, self.sigma, self.beams)
            ranges = (np.minimum(distances / cos_elevation, floor_ranges) + noise).astype(
                np.float32
            )
            ranges[ranges > self.reach] = np.inf
            yield Scan(
                time_to_stamp(time),
                self.topic,
                self.frame,
                ranges,
                angle_min,
                angle_increment,
                MIN_RANGE_M,
                self.reach,
                time_increment,
                intensities,
            )

    def _tilt_beams(
        self, route: Route, beam_times: Floats, directions: list[Vector]
    ) -> tuple[Floats, Floats]:
        """Return the beams' origins (m) and directions, (3, beams), in the levelled base frame."""
        times = beam_times.tolist()
        transforms = {
            time: self.get_world_transform(Pose(), route.get_tilt(time)) for time in set(times)
        }
        rays = [
            transforms[time].rotate_vector(direction)
            for time, direction in zip(times, directions, strict=True)
        ]
        return np.array([transforms[time].translation for time in times]).T, np.array(rays).T
