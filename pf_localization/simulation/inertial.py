"""A simulated IMU and a simulated absolute heading sensor."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from pf_localization.models.geometry import Pose, Transform3D, Vector
from pf_localization.models.records import Heading, Imu
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Sensor, StampedRecord, time_to_stamp

GRAVITY_M_S2 = 9.80665
# A route's velocity is piecewise constant. Each step is smoothed over this time on either side.
ACCELERATION_HALF_WINDOW_S = 0.25
_ENU_TO_NED = Transform3D(rotation=(math.sqrt(0.5), math.sqrt(0.5), 0.0, 0.0))
_FRD_TO_FLU = Transform3D(rotation=(1.0, 0.0, 0.0, 0.0))


@dataclass(frozen=True, kw_only=True)
class InertialSensor(Sensor):
    """An IMU, which reports in its own `frame` as in REP 145, in any `mount`.

    gyro = `gyro_scale` * rate + `gyro_bias` + N(0, `gyro_sigma`²) per axis, in rad/s. The rate is
    the mean over the sample period that is centred on the stamp. The accelerometer reports gravity
    and the acceleration of its own position, times `acceleration_scale`, with noise
    `acceleration_sigma` (m/s²). With `has_orientation`, it also reports the true orientation,
    rotated about the vertical by `yaw_offset` (rad) + `yaw_drift` (rad/s) * time. A kidnap is not
    measured.
    """

    rate: float = 100.0
    topic: str = "imu"
    frame: str = "imu_link"
    gyro_bias: Vector = (0.0, 0.0, 0.0)
    gyro_scale: float = 1.0
    gyro_sigma: float = 0.002
    acceleration_scale: float = 1.0
    acceleration_sigma: float = 0.03
    has_orientation: bool = False
    yaw_offset: float = 0.0
    yaw_drift: float = 0.0

    def generate_records(self, route: Route, random: Generator) -> Iterator[StampedRecord]:
        for time, _, odometry in self.iterate_samples(route):
            transform = self.get_world_transform(odometry, route.get_tilt(time))
            x, y, z = self._compute_acceleration(route, time)
            force = transform.inverse().rotate_vector((x, y, z + GRAVITY_M_S2))
            rate = self._compute_angular_velocity(route, time)
            noise = random.standard_normal((2, 3))
            gyro = np.multiply(self.gyro_scale, rate) + self.gyro_bias + self.gyro_sigma * noise[0]
            acceleration = self.acceleration_scale * (force + self.acceleration_sigma * noise[1])
            yaw_error = Transform3D.from_pose(Pose(yaw=self.yaw_offset + self.yaw_drift * time))
            yield Imu(
                time_to_stamp(time),
                self.topic,
                self.frame,
                tuple(gyro.tolist()),
                tuple(acceleration.tolist()),
                yaw_error.compose(transform).rotation if self.has_orientation else None,
            )

    def _get_transforms(self, route: Route, times: list[float]) -> list[Transform3D]:
        """Return the sensor's transform in the ideal odometry's frame at each of `times` (s)."""
        return [
            self.get_world_transform(
                Pose(*pose), route.get_tilt(time), route.get_height_change(time)
            )
            for time, pose in zip(times, route.get_ideal_odometry(times).T.tolist(), strict=True)
        ]

    def _compute_angular_velocity(self, route: Route, time: float) -> Vector:
        """Return the noise-free angular velocity (rad/s) in the sensor frame."""
        half_period_s = 0.5 / self.rate
        start, end = self._get_transforms(route, [time - half_period_s, time + half_period_s])
        x, y, z, w = start.inverse().compose(end).rotation
        sine = math.hypot(x, y, z)
        gain = self.rate * math.copysign(2 * math.atan2(sine, abs(w)) / sine, w) if sine else 0.0
        return gain * x, gain * y, gain * z

    def _compute_acceleration(self, route: Route, time: float) -> Vector:
        """Return the sensor's acceleration (m/s²) in the ideal odometry's frame."""
        step_s = ACCELERATION_HALF_WINDOW_S
        time = max(min(time, route.duration - step_s), step_s)
        transforms = self._get_transforms(route, [time - step_s, time, time + step_s])
        axes = zip(*(transform.translation for transform in transforms), strict=True)
        x, y, z = ((before - 2 * now + after) / step_s**2 for before, now, after in axes)
        return x, y, z


@dataclass(frozen=True, kw_only=True)
class Compass(Sensor):
    """The absolute orientation of `frame`, as from a dual GNSS antenna or a magnetometer.

    The yaw error (rad, counter-clockwise) is the sum of `offset`, `disturbance(time)`, white noise
    `sigma`, and a Gauss-Markov `bias` with the correlation time `bias_seconds`. If
    `reports_variance`, the reported variance is `sigma`² + `bias`², and a bag holds sensor_msgs/Imu
    instead of geometry_msgs/QuaternionStamped. `heading` is the world's x axis, as in Gnss.

    `convention` is "enu" (REP 103), "ned" (a forward-right-down body in north-east-down), or
    "compass" (a rotation about z by the angle clockwise from north).
    """

    rate: float = 10.0
    topic: str = "heading"
    frame: str = "compass"
    convention: Literal["enu", "ned", "compass"] = "enu"
    heading: float = 0.0
    offset: float = 0.0
    disturbance: Callable[[float], float] | None = None
    sigma: float = 0.01
    bias: float = 0.0
    bias_seconds: float = 10.0
    reports_variance: bool = True

    def __post_init__(self) -> None:
        if self.convention not in ("enu", "ned", "compass"):
            raise ValueError(f"convention must be enu, ned or compass, got {self.convention!r}")

    def generate_records(self, route: Route, random: Generator) -> Iterator[StampedRecord]:
        variance = self.sigma**2 + self.bias**2 if self.reports_variance else 0.0
        bias, last_time = 0.0, -math.inf
        for time, pose, _ in self.iterate_samples(route):
            decay = math.exp((last_time - time) / self.bias_seconds)
            bias, last_time = random.normal(decay * bias, self.bias * math.sqrt(1 - decay**2)), time
            error = random.normal(self.offset + bias, self.sigma)
            error += self.disturbance(time) if self.disturbance else 0.0
            measured_pose = Pose(yaw=pose.yaw + self.heading + error)
            transform = self.get_world_transform(measured_pose, route.get_tilt(time))
            if self.convention == "ned":
                transform = _ENU_TO_NED.compose(transform).compose(_FRD_TO_FLU)
            elif self.convention == "compass":
                transform = Transform3D.from_pose(Pose(yaw=math.pi / 2 - transform.pose.yaw))
            yield Heading(time_to_stamp(time), self.topic, self.frame, transform.rotation, variance)
