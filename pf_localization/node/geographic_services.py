"""robot_localization's conversion services between WGS 84 and the global frame, for Nav2."""

import importlib
import logging
import math
from typing import Any

from geometry_msgs.msg import Point
from rclpy.node import Node

from pf_localization.formats.inputs import get_topics
from pf_localization.localizer import Localizer
from pf_localization.models.position.gnss import GeodeticFrame, GnssSensor, GnssSettings
from pf_localization.models.records import GnssFix

log = logging.getLogger(__name__)


def create_geographic_services(node: Node, localizer: Localizer) -> None:
    """Create `fromLL`, `fromLLArray` and `toLL`, each if its type is installed.

    A node with no GNSS input and no datum creates none: navsat_transform may provide them.
    """
    settings = localizer.settings
    if not (get_topics(settings, "fix") or settings.of(GnssSettings).datum):
        return
    try:
        service_types = importlib.import_module("robot_localization.srv")
    except ImportError:
        return
    converter = _Converter(localizer)
    for type_name, name, callback in (
        ("FromLL", "fromLL", converter.convert_from_geodetic),
        ("FromLLArray", "fromLLArray", converter.convert_array_from_geodetic),
        ("ToLL", "toLL", converter.convert_to_geodetic),
    ):
        if service_type := getattr(service_types, type_name, None):
            node.create_service(service_type, name, callback)


class _Converter:
    """The service callbacks. The types have no error field, so a failure is answered with NaN."""

    def __init__(self, localizer: Localizer) -> None:
        self._localizer = localizer

    def convert_from_geodetic(self, request: Any, response: Any) -> Any:
        (response.map_point,) = self._project_points("fromLL", [request.ll_point])
        return response

    def convert_array_from_geodetic(self, request: Any, response: Any) -> Any:
        response.map_points = self._project_points("fromLLArray", request.ll_points)
        return response

    def convert_to_geodetic(self, request: Any, response: Any) -> Any:
        point, result = request.map_point, response.ll_point
        result.latitude = result.longitude = result.altitude = math.nan
        if frame := self._create_frame("toLL"):
            try:
                result.latitude, result.longitude = frame.to_geodetic(point.x, point.y)
            except ValueError as error:
                log.warning("toLL answers NaN: %s", error)
            else:
                result.altitude = frame.altitude + point.z
        return response

    def _project_points(self, service: str, geodetic_points: Any) -> list[Any]:
        """Return a Point for each GeoPoint. The global frame is planar, so z is 0."""
        points = [Point(x=math.nan, y=math.nan, z=math.nan) for _ in geodetic_points]
        if (frame := self._create_frame(service)) is None:
            return points
        errors = []
        for point, geodetic in zip(points, geodetic_points, strict=True):
            try:
                point.x, point.y = frame.to_global(geodetic.latitude, geodetic.longitude)
                point.z = 0.0
            except ValueError as error:  # noqa: PERF203
                errors.append(error)
        if errors:
            log.warning("%s answers NaN: %s", service, errors[0])
        return points

    def _create_frame(self, service: str) -> GeodeticFrame | None:
        """Return the frame of the current settings, or None with a warning if it has no datum."""
        settings = self._localizer.settings.of(GnssSettings)
        sensor = self._localizer.get_sensor(GnssFix)
        datum = settings.datum or (sensor.inferred_datum if isinstance(sensor, GnssSensor) else ())
        if not datum:
            log.warning("%s answers NaN: datum is not set, and no valid fix has arrived", service)
            return None
        return GeodeticFrame(datum, settings.datum_heading)
