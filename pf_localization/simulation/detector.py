"""A simulated stationary detector, subject to occlusion by walls."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.random import Generator

from pf_localization.models.records import Detection, OccupancyMap
from pf_localization.simulation.laser import RayCaster
from pf_localization.simulation.routes import Point, Route
from pf_localization.simulation.sensors import Sensor, StampedRecord, time_to_stamp


@dataclass(frozen=True)
class Detector(Sensor):
    """A detector at `position` (m) in the map `world` that measures the robot's position.

    A robot in line of sight and within `max_range` (m) is detected with `detection_probability`
    and Gaussian noise of standard deviation `sigma` (m). Otherwise the record has no positions.
    """

    world: OccupancyMap
    position: Point
    _: KW_ONLY
    rate: float = 5.0
    topic: str = "detection"
    max_range: float = 10.0
    detection_probability: float = 0.8
    sigma: float = 0.2

    def generate_records(self, route: Route, random: Generator) -> Iterator[StampedRecord]:
        surfaces, (origin_x, origin_y) = RayCaster(self.world), self.position
        for time, (x, y, _), _ in self.iterate_samples(route):
            ray = np.array([[origin_x], [origin_y], [math.atan2(y - origin_y, x - origin_x)]])
            wall_range = surfaces.cast_rays(ray[0], ray[1], ray[2], self.max_range).item()
            is_visible = math.dist((x, y), self.position) < min(wall_range, self.max_range)
            is_detected = is_visible and random.random() < self.detection_probability
            x, y = random.normal((x, y), self.sigma).tolist()
            detections = ((x, y),) if is_detected else ()
            yield Detection(time_to_stamp(time), self.topic, "", self.position, detections)
