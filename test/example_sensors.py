"""A user's sensors, which tests import directly or install as the package `acme_sensors`."""

import math
from dataclasses import dataclass

import numpy as np

from pf_localization.formats.messages import stamp_of
from pf_localization.models.geometry import yaw_of
from pf_localization.models.records import Measurement
from pf_localization.models.sensor import Observation, Sensor, compute_sensor_positions
from pf_localization.settings import setting

POSE_TYPE = "geometry_msgs/msg/PoseWithCovarianceStamped"


@dataclass(slots=True)
class MarkerFix(Measurement):
    x: float
    y: float


@dataclass(frozen=True)
class MarkerSettings:
    """Marker"""

    marker_noise: float = setting(0.3, "Standard deviation.", unit="m", bounds=(0.01, 100))
    marker_fault: str = setting("", "The method that raises an exception.")

    def __post_init__(self):
        if self.marker_fault == "settings":
            raise ValueError("injected fault")


class Marker(Sensor[MarkerFix]):
    """Measures the position. All its results are float64."""

    measurement_type = MarkerFix
    settings_type = MarkerSettings
    message_types = (POSE_TYPE, "geometry_msgs/msg/PoseStamped")

    @staticmethod
    def convert_message(topic, message, receive_time_ns):
        position = getattr(message.pose, "pose", message.pose).position
        if message.header.frame_id == "invalid":
            raise KeyError("injected fault")
        return [MarkerFix(stamp_of(message.header), topic, "", position.x, position.y)]

    def observe(self, measurement, update):
        return MarkerObservation(measurement, update, self.context.settings.of(MarkerSettings))

    def learned(self):
        if self.context.settings.of(MarkerSettings).marker_fault == "learned":
            raise RuntimeError("injected fault")
        return {"marker_noise": np.float32(self.context.settings.of(MarkerSettings).marker_noise)}


class MarkerObservation(Observation):
    def __init__(self, fix, update, settings):
        self.position, self.update, self.settings = np.c_[[fix.x, fix.y]], update, settings

    def residuals(self, states):
        offset = self.position - np.c_[list(self.update.origin)]
        positions = compute_sensor_positions(states, self.update.mount)
        return (positions - offset) / self.settings.marker_noise

    def log_likelihood(self, states):
        if self.settings.marker_fault == "log_likelihood":
            raise RuntimeError("injected fault")
        return -3 * np.log1p(np.square(self.residuals(states)).sum(axis=0) / 4)

    def seed(self, count, random):
        positions = random.normal(self.position, self.settings.marker_noise, (2, count))
        return np.vstack([positions, random.uniform(-math.pi, math.pi, count)])


@dataclass(slots=True)
class Heading(Measurement):
    yaw: float


class Compass(Sensor[Heading]):
    """Measures yaw. It has no settings and no residuals."""

    measurement_type = Heading
    message_types = (POSE_TYPE,)

    @staticmethod
    def convert_message(topic, message, receive_time_ns):
        rotation = message.pose.pose.orientation
        yaw = yaw_of((rotation.x, rotation.y, rotation.z, rotation.w))
        return [Heading(stamp_of(message.header), topic, "", yaw)]

    def observe(self, measurement, update):
        return HeadingObservation(measurement.yaw - update.mount.pose.yaw)


@dataclass
class HeadingObservation(Observation):
    yaw: float

    def log_likelihood(self, states):
        return (np.cos(states[2] - self.yaw) - 1) / 0.05**2
