"""The built-in sensor models. No other module of the localizer imports one."""

from typing import Any

from pf_localization.models.beacons.sensor import RangeSensor
from pf_localization.models.cloud.sensor import CloudSensor
from pf_localization.models.detector import DetectorSensor
from pf_localization.models.heading.sensor import HeadingSensor
from pf_localization.models.landmarks.sensor import LandmarkSensor
from pf_localization.models.lidar.sensor import LidarSensor
from pf_localization.models.position.gnss import GnssSensor, GnssSettings
from pf_localization.models.position.sensor import PositionSensor
from pf_localization.models.sensor import Sensor
from pf_localization.settings import Settings

SensorType = type[Sensor[Any]]

BUILTIN_SENSORS: tuple[SensorType, ...] = (
    LidarSensor,
    CloudSensor,
    PositionSensor,
    RangeSensor,
    GnssSensor,
    HeadingSensor,
    DetectorSensor,
    LandmarkSensor,
)


def get_settings_warnings(settings: Settings) -> list[str]:
    """Describe the built-in sensors' settings that are valid but probably mistaken."""
    return settings.of(GnssSettings).get_warnings()
