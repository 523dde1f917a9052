"""A route and its sensors, merged into sensor stream of records with ground truth."""

import heapq
from collections.abc import Iterator
from functools import cached_property
from operator import attrgetter

import numpy as np

from pf_localization.models.geometry import Pose, Transform3D, Vector
from pf_localization.models.maps.map_set import Landmark
from pf_localization.models.records import OccupancyMap, PointCloudMap, Transform
from pf_localization.simulation.cloud_sensors import CloudSource
from pf_localization.simulation.detector import Detector
from pf_localization.simulation.landmarks import LandmarkSource
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route, create_random_walk
from pf_localization.simulation.sensors import (
    BASE_FRAME,
    START_STAMP_NS,
    Fixes,
    Radio,
    Sensor,
    StampedRecord,
    Wheels,
    stamp_to_time,
)


class Drive:
    """An iterable of the records of `sensors` along `route`, generated lazily in stamp order.

    Iteration is deterministic for a given `seed`. Each sensor has an independent random stream, so
    appending a sensor does not change the records of the others.
    """

    def __init__(self, route: Route, *sensors: Sensor, seed: int = 0) -> None:
        self.route, self.sensors, self.seed = route, sensors, seed

    def __iter__(self) -> Iterator[StampedRecord]:
        for sensor in self.sensors:
            if sensor.frame:
                yield Transform(
                    START_STAMP_NS, sensor.mount, BASE_FRAME, sensor.frame, True, "tf_static"
                )
        seeds = np.random.SeedSequence(self.seed).spawn(len(self.sensors))
        streams = (
            sensor.generate_records(self.route, np.random.default_rng(seed))
            for sensor, seed in zip(self.sensors, seeds, strict=True)
        )
        yield from heapq.merge(*streams, key=attrgetter("stamp"))

    def truth(self, stamp: int) -> Pose:
        """Return the ground-truth pose of the base at `stamp` (ns)."""
        return self.route.get_pose(stamp_to_time(stamp))

    def get_true_transform(self, stamp: int) -> Transform3D:
        """Return the ground-truth 6-DoF pose of the base at `stamp` (ns)."""
        return self.route.get_transform(stamp_to_time(stamp))

    @property
    def map(self) -> OccupancyMap | None:
        """The `world` of the first Laser or Detector, else a CloudSource's grid, else None."""
        maps = (sensor.world for sensor in self.sensors if isinstance(sensor, Laser | Detector))
        grids = (sensor.world.grid for sensor in self.sensors if isinstance(sensor, CloudSource))
        return next(maps, None) or next(grids, None)

    @cached_property
    def cloud_map(self) -> PointCloudMap | None:
        """The sampled `world` of the first CloudSource, or None if there is none."""
        sources = (sensor for sensor in self.sensors if isinstance(sensor, CloudSource))
        return next((source.world.sample_map() for source in sources), None)

    @property
    def beacons(self) -> dict[str, Vector]:
        """The beacon positions (m) of all Radio sensors, by name."""
        radios = (sensor for sensor in self.sensors if isinstance(sensor, Radio))
        return {name: position for radio in radios for name, position in radio.beacons.items()}

    @property
    def landmarks(self) -> dict[str, Landmark]:
        """The landmarks of every LandmarkSource and the reflectors of every Laser, by name."""
        landmarks: dict[str, Landmark] = {}
        for sensor in self.sensors:
            if isinstance(sensor, LandmarkSource):
                landmarks.update(sensor.landmarks)
            elif isinstance(sensor, Laser):
                landmarks.update(sensor.reflectors)
        return landmarks


def create_textbook_drive(
    step_count: int, seed: int = 0, *, sigma: float = 2.0, rate: float = 1.0
) -> Drive:
    """Simulate the model of config/planar.yaml: a random walk with noise-free controls.

    Steps occur at `rate` Hz, each with a position fix of standard deviation `sigma` (m).
    """
    sensors = Wheels(rate=rate, noise=0.0), Fixes(rate=rate, sigma=sigma)
    return Drive(create_random_walk(step_count, seed, rate=rate), *sensors, seed=seed)
