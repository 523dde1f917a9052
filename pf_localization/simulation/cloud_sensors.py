"""A simulated spinning 3D lidar and depth camera, by exact ray casting in a World3D."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.random import Generator

from pf_localization.models.geometry import Transform3D
from pf_localization.models.records import PointCloud
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Sensor, StampedRecord, mount, time_to_stamp
from pf_localization.simulation.solids import Floats, World3D

# A camera's optical frame (z forward, x right, y down) in its body frame, as in REP 103.
OPTICAL_FRAME = Transform3D(rotation=(-0.5, 0.5, -0.5, 0.5))
TILT_SAMPLE_COUNT = 9  # per sweep; z, roll and pitch are interpolated between them


@dataclass(frozen=True)
class CloudSource(Sensor):
    """A sensor of point clouds in `world`, whose columns are measured in turn over `sweep` (s).

    A ray with no surface from `min_range` to `max_range` (m), or one of the random fraction
    `dropout`, has no return. Its coordinates are `no_return_value`, NaN or 0; None omits it.
    """

    world: World3D
    _: KW_ONLY
    rate: float = 10.0
    topic: str = "points"
    min_range: float = 0.3
    max_range: float = 60.0
    sweep: float = 0.0
    has_times: bool = True
    dropout: float = 0.0
    no_return_value: float | None = math.nan

    @abstractmethod
    def create_rays(self) -> tuple[Floats, Floats]:
        """Return unit directions (n, 3) in `frame`, and times (n,) as fractions of `sweep`."""

    @abstractmethod
    def get_range_sigmas(self, ranges: Floats) -> Floats | float:
        """Return the standard deviation (m) of the noise on each of the finite `ranges`."""

    def generate_records(self, route: Route, random: Generator) -> Iterator[StampedRecord]:
        directions, fractions = self.create_rays()
        delays = self.sweep * fractions
        unique_delays, delay_indices = np.unique(delays, return_inverse=True)
        base_directions = np.array(self.mount.rotate_vector(tuple(directions.T)))
        for time, _, _ in self.iterate_samples(route):
            positions, rotations = _get_base_transforms(route, time + unique_delays)
            origins = (positions + rotations @ np.array(self.mount.translation))[delay_indices].T
            rays = np.einsum("nij,jn->in", rotations[delay_indices], base_directions)
            ranges = self.world.cast_rays(origins, rays, self.max_range)
            has_return = np.isfinite(ranges) & (ranges >= self.min_range)
            has_return &= random.random(len(ranges)) >= self.dropout
            ranges[~has_return] = 0.0
            ranges += self.get_range_sigmas(ranges) * random.standard_normal(len(ranges))
            points = (directions * ranges[:, None]).astype(np.float32)
            times = delays.astype(np.float32)
            if self.no_return_value is None:
                points, times = points[has_return], times[has_return]
            else:
                points[~has_return] = self.no_return_value
            yield PointCloud(
                time_to_stamp(time),
                self.topic,
                self.frame,
                points,
                times if self.has_times and self.sweep else None,
            )


@dataclass(frozen=True, kw_only=True)
class SpinningLidar(CloudSource):
    """A lidar with `ring_count` x `column_count` points, in firing order: column by column.

    The rings span `elevations` (rad). The columns span `span` (rad) about the x axis,
    counter-clockwise. `sigma` is the range noise (m). The stamp is that of the first column.
    """

    frame: str = "lidar"
    mount: Transform3D = mount(z=0.6)  # noqa: RUF009
    sweep: float = 0.1
    ring_count: int = 16
    column_count: int = 360
    elevations: tuple[float, float] = math.radians(-15), math.radians(15)
    span: float = math.tau
    sigma: float = 0.01

    def create_rays(self) -> tuple[Floats, Floats]:
        fractions = np.repeat(np.arange(self.column_count) / self.column_count, self.ring_count)
        azimuths = self.span * (fractions - 0.5)
        elevations = np.tile(np.linspace(*self.elevations, self.ring_count), self.column_count)
        cos = np.cos(elevations)
        return np.c_[cos * np.cos(azimuths), cos * np.sin(azimuths), np.sin(elevations)], fractions

    def get_range_sigmas(self, ranges: Floats) -> float:
        return self.sigma


@dataclass(frozen=True, kw_only=True)
class DepthCamera(CloudSource):
    """A pinhole camera of `width` x `height` points, row by row, in an optical frame.

    `span` is the horizontal field of view (rad). `mount` is the pose of the optical frame, such as
    `mount(z=0.5).compose(OPTICAL_FRAME)`. The range noise is `sigma` (m) at 1 m, and grows with
    the square of the range, as in stereo.
    """

    frame: str = "camera_optical"
    mount: Transform3D = mount(0.2, 0, 0.5).compose(OPTICAL_FRAME)  # noqa: RUF009
    max_range: float = 8.0
    width: int = 96
    height: int = 54
    span: float = math.radians(87)
    sigma: float = 0.002

    def create_rays(self) -> tuple[Floats, Floats]:
        rows, columns = np.indices((self.height, self.width)).reshape(2, -1) + 0.5
        focal_length = self.width / 2 / math.tan(self.span / 2)
        rays = np.c_[
            columns - self.width / 2, rows - self.height / 2, np.full(len(rows), focal_length)
        ]
        return rays / np.linalg.norm(rays, axis=1)[:, None], rows / self.height

    def get_range_sigmas(self, ranges: Floats) -> Floats:
        return self.sigma * ranges**2


def _get_base_transforms(route: Route, times: Floats) -> tuple[Floats, Floats]:
    """Return the base's true positions (n, 3) and rotations (n, 3, 3) at the ascending `times`."""
    from scipy.spatial.transform import Rotation

    x, y, yaw = route.get_poses(times)
    knots = np.linspace(times[0], times[-1], TILT_SAMPLE_COUNT)
    samples = np.array([route.get_elevation(time)[:3] for time in knots.tolist()])
    z, roll, pitch = (np.interp(times, knots, column) for column in samples.T)
    return np.c_[x, y, z], Rotation.from_euler("ZYX", np.c_[yaw, pitch, roll]).as_matrix()
