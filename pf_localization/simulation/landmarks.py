"""Simulated landmark sensors: a range and bearing detector, and a camera that detects tags."""

import cmath
import math
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pf_localization.models.geometry import Quaternion, Transform3D, Vector
from pf_localization.models.maps.map_set import Landmark
from pf_localization.models.records import LandmarkDetections, OccupancyMap
from pf_localization.simulation.cloud_sensors import OPTICAL_FRAME
from pf_localization.simulation.laser import RayCaster
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Sensor, StampedRecord, mount, time_to_stamp

Floats = NDArray[np.float64]
CAMERA_MOUNT = mount(0.2, 0, 0.5).compose(OPTICAL_FRAME)
_OCCLUSION_MARGIN_M = 0.15  # A landmark on a wall is not occluded by that wall.


def create_wall_tag(x: float, y: float, z: float, yaw: float) -> Landmark:
    """Return an upright tag at (`x`, `y`, `z`) in metres, which faces in the direction `yaw`."""
    return Landmark((x, y, z), mount(yaw=yaw + math.pi / 2, roll=math.pi / 2).rotation)


def scatter_landmarks(
    count: int, width: float, height: float, seed: int = 0
) -> dict[str, Landmark]:
    """Return `count` landmarks, uniform from (0, 0) to (`width`, `height`) in metres, at z = 0."""
    points = np.random.default_rng(seed).uniform(0, (width, height), (count, 2)).round(3).tolist()
    return {str(index): Landmark((x, y, 0.0)) for index, (x, y) in enumerate(points)}


@dataclass(frozen=True)
class LandmarkSource(Sensor):
    """Sees the `landmarks` within `max_range` (m) that the walls of `world` do not occlude.

    Each is detected with `detection_probability`. With `is_bearing_only`, positions have length 1.
    """

    landmarks: Mapping[str, Landmark]
    _: KW_ONLY
    rate: float = 10.0
    topic: str = "landmarks"
    world: OccupancyMap | None = None
    max_range: float = 10.0
    detection_probability: float = 1.0
    is_bearing_only: bool = False

    def _iterate_views(
        self, route: Route, random: Generator
    ) -> Iterator[tuple[int, dict[str, Transform3D]]]:
        """Yield each stamp with the detectable landmarks' true poses in the sensor frame."""
        names = list(self.landmarks)
        positions = np.array([self.landmarks[name].position for name in names]).reshape(-1, 3)
        walls = RayCaster(self.world) if self.world else None
        for time, _, _ in self.iterate_samples(route):
            sensor = route.get_transform(time).compose(self.mount)
            offsets = positions - sensor.translation
            indices = np.flatnonzero(np.linalg.norm(offsets, axis=1) <= self.max_range)
            indices = indices[random.random(len(indices)) < self.detection_probability]
            if walls and len(indices):
                dx, dy, _ = offsets[indices].T
                x, y = (np.full(len(indices), value) for value in sensor.translation[:2])
                distances = walls.cast_rays(x, y, np.arctan2(dy, dx), self.max_range)
                indices = indices[distances > np.hypot(dx, dy) - _OCCLUSION_MARGIN_M]
            inverse, poses = sensor.inverse(), {}
            for index in indices:
                position, orientation = self.landmarks[names[index]]
                pose = Transform3D(position, orientation or (0.0, 0.0, 0.0, 1.0))
                poses[names[index]] = inverse.compose(pose)
            yield time_to_stamp(time), poses

    def _create_record(
        self, stamp: int, ids: list[str], positions: list[Vector]
    ) -> LandmarkDetections:
        array = np.array(positions, np.float64).reshape(-1, 3)
        if self.is_bearing_only:
            array /= np.linalg.norm(array, axis=1, keepdims=True)
        return LandmarkDetections(
            stamp, self.topic, self.frame, tuple(ids), array, is_bearing_only=self.is_bearing_only
        )


@dataclass(frozen=True, kw_only=True)
class LandmarkDetector(LandmarkSource):
    """Ranges and bearings in the sensor's xy plane, within `field_of_view` (rad) about its x axis.

    range = `range_scale` * distance + N(0, σ²), with σ = `range_sigma` (m) + `range_sigma_ratio` *
    distance. `bearing_sigma` is in radians. With `is_anonymous`, detections have no IDs. Anonymous
    false detections are uniform over the field of view, and Poisson with `mean_clutter_count`.
    Detections are sorted by bearing, so their order does not identify them.
    """

    frame: str = "laser"
    field_of_view: float = math.tau
    range_sigma: float = 0.02
    range_sigma_ratio: float = 0.003
    range_scale: float = 1.0
    bearing_sigma: float = 0.005
    is_anonymous: bool = False
    mean_clutter_count: float = 0.0

    def generate_records(self, route: Route, random: Generator) -> Iterator[StampedRecord]:
        max_bearing = self.field_of_view / 2
        for stamp, poses in self._iterate_views(route, random):
            detections = []  # bearing, range, z and ID
            for name, ((x, y, z), _) in poses.items():
                distance, bearing = cmath.polar(complex(x, y))
                if abs(bearing) <= max_bearing:
                    sigma = self.range_sigma + self.range_sigma_ratio * distance
                    distance = abs(random.normal(self.range_scale * distance, sigma))
                    bearing = random.normal(bearing, self.bearing_sigma)
                    detections.append((bearing, distance, z, "" if self.is_anonymous else name))
            for _ in range(random.poisson(self.mean_clutter_count)):
                distance = self.max_range * math.sqrt(random.random())
                detections.append((random.uniform(-max_bearing, max_bearing), distance, 0.0, ""))
            detections.sort()
            positions = [
                (distance * math.cos(bearing), distance * math.sin(bearing), z)
                for bearing, distance, z, _ in detections
            ]
            yield self._create_record(stamp, [row[3] for row in detections], positions)


@dataclass(frozen=True, kw_only=True)
class TagCamera(LandmarkSource):
    """A pinhole camera that reports the poses of square tags in its optical frame.

    `tag_size` is in metres, and `focal_length` and the corners' noise `pixel_sigma` in pixels.
    `field_of_view` (rad) applies to both image axes. A tag is detected up to `max_incidence` (rad)
    from its normal. A landmark with no orientation is visible from all sides, and gets none.

    The error across the line of sight grows with the distance, and that along it with its square.
    With `has_flips`, the normal is mirrored about the line of sight whenever that pose fits the
    corners better, which is frequent for a distant tag that nearly faces the camera.
    """

    frame: str = "camera_optical"
    mount: Transform3D = CAMERA_MOUNT
    max_range: float = 6.0
    tag_size: float = 0.16
    focal_length: float = 600.0
    pixel_sigma: float = 0.3
    field_of_view: float = 1.4
    max_incidence: float = 1.2
    has_flips: bool = True

    def generate_records(self, route: Route, random: Generator) -> Iterator[StampedRecord]:
        max_slope = math.tan(self.field_of_view / 2)
        for stamp, poses in self._iterate_views(route, random):
            ids, positions, orientations = [], [], []
            for name, pose in poses.items():
                (x, y, z), is_oriented = pose.translation, bool(self.landmarks[name].orientation)
                if max(abs(x), abs(y)) >= max_slope * z:
                    continue
                if is_oriented and _compute_incidence(pose)[0] > self.max_incidence:
                    continue
                ids.append(name)
                positions.append(self._measure_position(pose.translation, random))
                orientations.append(
                    self._measure_orientation(pose, random) if is_oriented else (math.nan,) * 4
                )
            record = self._create_record(stamp, ids, positions)
            if np.isfinite(orientations).any() and not self.is_bearing_only:
                record.orientations = np.array(orientations)
            yield record

    def _compute_relative_sigma(self, distance: float) -> float:
        """Return the corners' noise as a fraction of the tag's size in the image."""
        return self.pixel_sigma * distance / (self.focal_length * self.tag_size)

    def _measure_position(self, position: Vector, random: Generator) -> Vector:
        x, y, z = position
        slope_sigma = self.pixel_sigma / (2 * self.focal_length)  # of the mean of four corners
        slope_x, slope_y = random.normal((x / z, y / z), slope_sigma).tolist()
        depth = z * random.normal(1, self._compute_relative_sigma(z))
        return slope_x * depth, slope_y * depth, depth

    def _measure_orientation(self, pose: Transform3D, random: Generator) -> Quaternion:
        distance, (incidence, axis) = math.hypot(*pose.translation), _compute_incidence(pose)
        relative_sigma = self._compute_relative_sigma(distance)
        # The tilt is seen in the foreshortening, and from nearby also in the perspective.
        perspective = self.tag_size / distance
        tilt_sigma = relative_sigma / math.hypot(
            math.sin(incidence), perspective / 2, math.sqrt(relative_sigma)
        )
        separation = perspective * math.sin(incidence) / relative_sigma  # of the two poses, in σ
        is_flipped = self.has_flips and random.standard_normal() > separation / 2
        flip = _create_rotation(axis * (2 * incidence if is_flipped else 0.0))
        noise = _create_rotation(random.normal(0, (tilt_sigma, tilt_sigma, relative_sigma)))
        return flip.compose(pose).compose(noise).rotation


def _compute_incidence(pose: Transform3D) -> tuple[float, Floats]:
    """Return the angle (rad) and unit axis that rotate a tag's normal towards the camera."""
    normal = np.array(pose.rotate_vector((0.0, 0.0, 1.0)))
    to_camera = -np.array(pose.translation)
    axis = np.cross(normal, to_camera)
    length = float(np.linalg.norm(axis))
    return math.atan2(length, float(normal @ to_camera)), axis / max(length, 1e-12)


def _create_rotation(rotation_vector: Floats) -> Transform3D:
    angle = float(np.linalg.norm(rotation_vector))
    x, y, z = (rotation_vector * (np.sinc(angle / math.tau) / 2)).tolist()
    return Transform3D(rotation=(x, y, z, math.cos(angle / 2)))
