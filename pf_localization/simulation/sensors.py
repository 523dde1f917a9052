"""Simulated odometry, range, position and GNSS sensors, which yield records in stamp order."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np
from numpy.random import Generator

from pf_localization.models.geometry import Covariance, Pose, Transform3D, Vector, wrap_angle
from pf_localization.models.records import (
    SECOND,
    BeaconRange,
    GnssFix,
    Imu,
    Measurement,
    Odometry,
    PositionFix,
    Transform,
)
from pf_localization.simulation.routes import LEVEL, Route, Tilt

START_STAMP_NS = 1_700_000_000 * SECOND
BASE_FRAME = "base_link"
BATCH_SIZE = 256  # samples per interpolation call

StampedRecord = Odometry | Transform | Imu | Measurement


def time_to_stamp(time: float) -> int:
    """Convert `time`, in seconds since the start of a drive, to a stamp in nanoseconds."""
    return START_STAMP_NS + round(time * SECOND)


def stamp_to_time(stamp: int) -> float:
    """Convert `stamp`, in nanoseconds, to seconds since the start of a drive."""
    return (stamp - START_STAMP_NS) / SECOND


def mount(
    x: float = 0, y: float = 0, z: float = 0, *, yaw: float = 0, pitch: float = 0, roll: float = 0
) -> Transform3D:
    """Return sensor extrinsics in the base frame (m, rad). `roll` = pi is upside down."""
    rotation = Transform3D(rotation=(math.sin(roll / 2), 0.0, 0.0, math.cos(roll / 2)))
    if pitch:
        pitch_quaternion = 0.0, math.sin(pitch / 2), 0.0, math.cos(pitch / 2)
        rotation = Transform3D(rotation=pitch_quaternion).compose(rotation)
    return Transform3D((float(x), float(y), float(z)), Pose(yaw=yaw).quaternion).compose(rotation)


@dataclass(frozen=True, kw_only=True)
class Sensor(ABC):
    """Publishes on `topic` at `rate` Hz, starting at time `phase` (s).

    Samples for which `active(time, ground-truth pose)` is False are skipped. `mount` is the
    extrinsics, which Drive emits as a static transform to `frame` unless `frame` is empty.
    """

    rate: float
    topic: str
    phase: float = 0.0
    active: Callable[[float, Pose], bool] | None = None
    frame: str = ""
    mount: Transform3D = field(default_factory=Transform3D)

    @abstractmethod
    def generate_records(self, route: Route, random: Generator) -> Iterator[StampedRecord]: ...

    def iterate_samples(self, route: Route) -> Iterator[tuple[float, Pose, Pose]]:
        """Yield the time (s), ground-truth base pose and noise-free odometry of each sample."""
        sample_count = math.floor((route.duration - self.phase) * self.rate + 1e-6) + 1
        for start_index in range(0, sample_count, BATCH_SIZE):
            indices = np.arange(start_index, min(start_index + BATCH_SIZE, sample_count))
            times = self.phase + indices / self.rate
            rows = np.c_[times, route.get_poses(times).T, route.get_ideal_odometry(times).T]
            for time, x, y, yaw, *odometry in rows.tolist():
                pose = Pose(x, y, wrap_angle(yaw))
                if self.active is None or self.active(time, pose):
                    yield time, pose, Pose(*odometry)

    def get_world_transform(
        self, base_pose: Pose, tilt: Tilt = LEVEL, z: float = 0.0
    ) -> Transform3D:
        """Return the sensor's transform in the world frame, for the base's pose, `tilt` and `z`."""
        base = Transform3D((base_pose.x, base_pose.y, z), base_pose.quaternion)
        if tilt != LEVEL:
            base = base.compose(mount(roll=tilt[0], pitch=tilt[1]))
        return base.compose(self.mount)


@dataclass(frozen=True, kw_only=True)
class Wheels(Sensor):
    """Wheel odometry starting at (0, 0, 0), published on `topic` (`on_topic`) and TF (`on_tf`).

    `noise` is the random-walk standard deviation of both distance (m) and yaw (rad) after 1 m or
    1 rad of motion. `scale` is the distance scale factor. `drift` is the yaw bias per distance
    (rad/m), and `creep` is the yaw rate bias (rad/s). During each (start_s, end_s, speed) interval
    of `slips`, the odometry reports `speed` (m/s) more forward motion than the true one.
    `yaw_scale` multiplies each rotation: a skid-steer robot's wheels report up to twice the truth.
    On a slope, the odometry stays planar and measures the distance along the ground.
    """

    rate: float = 20.0
    topic: str = "odom"
    noise: float = 0.02
    scale: float = 1.0
    yaw_scale: float = 1.0
    drift: float = 0.0
    creep: float = 0.0
    on_topic: bool = True
    on_tf: bool = False
    slips: Sequence[tuple[float, float, float]] = ()

    def __post_init__(self) -> None:
        for start_s, end_s, _ in self.slips:
            if not start_s <= end_s:
                raise ValueError(f"slips must have start_s <= end_s, got {start_s} and {end_s}")

    def generate_records(self, route: Route, random: Generator) -> Iterator[StampedRecord]:
        pose, last_odometry, last_time = Pose(), route.start, 0.0
        for time, _, odometry in self.iterate_samples(route):
            dx, dy, dyaw = last_odometry.get_relative_pose(odometry)
            if route.ground:
                slope = route.ground.get_elevation((last_time + time) / 2)
                dx, dy = dx / math.cos(slope.pitch), dy / math.cos(slope.roll)
            distance = math.hypot(dx, dy)
            distance_noise, yaw_noise = (self.noise * random.standard_normal(2)).tolist()
            scale_factor = self.scale + (
                distance_noise / math.sqrt(distance) if distance > 1e-9 else 0.0
            )
            dyaw = self.yaw_scale * dyaw + yaw_noise * math.sqrt(distance + abs(dyaw))
            dyaw += self.drift * distance + self.creep * (time - last_time)
            forward = scale_factor * dx
            for start_s, end_s, speed in self.slips:
                forward += speed * max(min(time, end_s) - max(last_time, start_s), 0.0)
            pose = pose.compose(Pose(forward, scale_factor * dy, dyaw))
            last_odometry, last_time = odometry, time
            if self.on_topic:
                yield Odometry(time_to_stamp(time), pose, "odom", BASE_FRAME, self.topic)
            if self.on_tf:
                yield Transform(
                    time_to_stamp(time), Transform3D.from_pose(pose), "odom", BASE_FRAME
                )


@dataclass(frozen=True)
class Radio(Sensor):
    """Round-robin ranges to `beacons`, which maps names to positions (x, y, z) in metres.

    range = `scale` * distance + `bias` + N(0, `sigma`²), in metres. Beacons beyond the maximum
    range `reach` (m) yield no record. The message's frame_id is the beacon name, so a `mount`
    requires `frame` and the matching setting `range_sensor_frame`.
    """

    beacons: Mapping[str, Vector]
    _: KW_ONLY
    rate: float = 10.0
    topic: str = "range"
    sigma: float = 0.1
    scale: float = 1.0
    bias: float = 0.0
    reach: float = math.inf

    def generate_records(self, route: Route, random: Generator) -> Iterator[StampedRecord]:
        names = itertools.cycle(self.beacons)
        for (time, _, _), name in zip(self.iterate_samples(route), names, strict=False):
            position = route.get_transform(time).compose(self.mount).translation
            distance = math.dist(position, self.beacons[name])
            if distance <= self.reach:
                measured_range = random.normal(self.scale * distance + self.bias, self.sigma)
                yield BeaconRange(
                    time_to_stamp(time), self.topic, self.frame, name, max(measured_range, 0.0)
                )


@dataclass(frozen=True, kw_only=True)
class Fixes(Sensor):
    """Position fixes with Gaussian noise of standard deviation `sigma` (m) per axis.

    If `yaw_sigma` (rad) > 0, they include yaw with that noise. The reported covariance is exact.
    """

    rate: float = 5.0
    topic: str = "position"
    sigma: float = 0.3
    yaw_sigma: float = 0.0

    def generate_records(self, route: Route, random: Generator) -> Iterator[StampedRecord]:
        covariance = Covariance.from_standard_deviations(self.sigma, self.yaw_sigma)
        sigmas = self.sigma, self.sigma, self.yaw_sigma
        for time, pose, _ in self.iterate_samples(route):
            sensor_pose = self.get_world_transform(pose, route.get_tilt(time)).pose
            x, y, yaw = random.normal(sensor_pose, sigmas).tolist()
            measured_yaw = wrap_angle(yaw) if self.yaw_sigma else None
            yield PositionFix(
                time_to_stamp(time), self.topic, self.frame, x, y, measured_yaw, covariance
            )


@dataclass(frozen=True, kw_only=True)
class Gnss(Sensor):
    """GNSS (GPS) fixes of the antenna, with white noise and a first-order Gauss-Markov bias.

    `sigma` and `bias` are their standard deviations per axis (m), and `bias_seconds` is the bias
    correlation time. The reported variance is `sigma`² + `bias`². The world origin is at `datum`
    (latitude and longitude in degrees, altitude in m), and the world x axis is `heading` radians
    counter-clockwise from east (0 is ENU).
    """

    rate: float = 5.0
    topic: str = "fix"
    frame: str = "gnss"
    datum: Vector = (48.0, 11.0, 500.0)
    heading: float = 0.0
    sigma: float = 0.5
    bias: float = 0.0
    bias_seconds: float = 60.0

    def generate_records(self, route: Route, random: Generator) -> Iterator[StampedRecord]:
        from pyproj import Geod

        ellipsoid, (latitude, longitude, altitude) = Geod(ellps="WGS84"), self.datum
        covariance = Covariance.from_standard_deviations(math.hypot(self.sigma, self.bias), 0.0)
        bias, last_time = np.zeros(2), -math.inf
        for time, _, _ in self.iterate_samples(route):
            decay = math.exp((last_time - time) / self.bias_seconds)
            bias, last_time = random.normal(decay * bias, self.bias * math.sqrt(1 - decay**2)), time
            x, y, z = route.get_transform(time).compose(self.mount).translation
            x, y = random.normal(np.add(bias, (x, y)), self.sigma).tolist()
            azimuth = 90 - math.degrees(math.atan2(y, x) + self.heading)
            fix_longitude, fix_latitude, _ = ellipsoid.fwd(
                longitude, latitude, azimuth, math.hypot(x, y)
            )
            coordinates = fix_latitude, fix_longitude, altitude + z
            yield GnssFix(time_to_stamp(time), self.topic, self.frame, *coordinates, 0, covariance)
