"""GNSS fixes, projected onto a local east-north plane at a datum."""

import logging
import math
from dataclasses import dataclass

from pf_localization.errors import InputError, UnusableError
from pf_localization.models.context import UpdateContext
from pf_localization.models.geometry import Pose
from pf_localization.models.position.sensor import FixSensor
from pf_localization.models.records import GnssFix, PositionFix
from pf_localization.models.sensor import Observation
from pf_localization.settings import setting

logger = logging.getLogger("pf_localization")

_STATUS_NO_FIX = -1  # NavSatStatus. Drivers that set no status send STATUS_UNKNOWN, -2.
_ZERO_TOLERANCE_DEG = 1e-6  # Some receivers report 0°, 0° until they have a fix.
_MAX_DATUM_DISTANCE_M = 2e6  # beyond which a plane does not approximate the ellipsoid
_MAX_ORIGIN_DISTANCE_M = 2e4  # of a pose from which the datum is inferred
_MAX_YAW_RAD = 6.3  # 2π, rounded up
_EARTH_RADIUS_M = 6.371e6


@dataclass(frozen=True)
class GnssSettings:
    """GNSS"""

    datum: tuple[float, ...] = setting(
        (),
        "Latitude, longitude and altitude of the global frame's origin. Empty: the first valid "
        "fix.",
        unit="deg, deg, m",
        item=float,
    )
    datum_heading: float = setting(
        0.0,
        "Direction of the global frame's x axis, counter-clockwise from east.",
        unit="rad",
        bounds=(-7, 7),
    )
    gnss_noise: float = setting(
        2.0, "Standard deviation of a fix that has no covariance.", unit="m", bounds=(1e-4, 1e4)
    )

    def __post_init__(self) -> None:
        if self.datum and not (len(self.datum) in (2, 3) and _is_valid_geodetic(*self.datum[:2])):
            raise InputError(
                "datum must be a latitude from -90 to 90, a longitude from -180 to 360 and an "
                f"altitude, got {list(self.datum)}"
            )

    def get_warnings(self) -> list[str]:
        """Report an altitude that may be the yaw (rad) of a robot_localization `datum`."""
        if len(self.datum) < 3 or self.datum_heading or not 0 < abs(self.datum[2]) < _MAX_YAW_RAD:
            return []
        latitude, longitude, altitude = self.datum
        message = (
            f"datum's third value {altitude} is ambiguous: it is used as the altitude in metres, "
            f"but in robot_localization it is the yaw; set datum to [{latitude}, {longitude}] "
            f"and, if it is a yaw, datum_heading to {altitude}"
        )
        return [message]


class LocalPlane:
    """An oblique stereographic projection of WGS 84, in metres at the altitude of `datum`.

    `datum` is latitude (°), longitude (°) and an optional altitude (m). Unlike UTM, the projection
    has no zone boundaries.
    """

    def __init__(self, datum: tuple[float, ...]) -> None:
        import pyproj  # slow to load, and only GNSS needs it

        latitude, longitude, altitude = (*datum, 0.0)[:3]
        altitude = altitude if abs(altitude) < 1e5 else 0.0  # NavSatFix allows NaN
        self.datum, scale = (latitude, longitude, altitude), 1 + altitude / _EARTH_RADIUS_M
        self._projection = pyproj.Proj(
            proj="sterea", lat_0=latitude, lon_0=longitude, k_0=scale, ellps="WGS84"
        )

    def to_local(self, latitude: float, longitude: float) -> tuple[float, float]:
        """Return east and north of the datum, in metres."""
        return self._projection(longitude, latitude)

    def to_geodetic(self, east: float, north: float) -> tuple[float, float]:
        """Return latitude and longitude, in degrees."""
        longitude, latitude = self._projection(east, north, inverse=True)
        return latitude, longitude


class GeodeticFrame:
    """The global frame at `datum`, with its x axis `heading` rad counter-clockwise from east.

    It converts as `GnssSensor` does. An invalid point raises ValueError.
    """

    def __init__(self, datum: tuple[float, ...], heading: float) -> None:
        self._plane, self._heading = LocalPlane(datum), heading
        self.altitude = self._plane.datum[2]  # m

    def to_global(self, latitude: float, longitude: float) -> tuple[float, float]:
        """Return x and y in metres."""
        if _is_valid_geodetic(latitude, longitude):
            east, north = self._plane.to_local(latitude, longitude)
            if math.hypot(east, north) < _MAX_DATUM_DISTANCE_M:
                return Pose(yaw=-self._heading).compose(Pose(east, north))[:2]
        raise ValueError(
            f"latitude={latitude:g} and longitude={longitude:g} are not within "
            f"{_MAX_DATUM_DISTANCE_M / 1000:g} km of the datum"
        )

    def to_geodetic(self, x: float, y: float) -> tuple[float, float]:
        """Return latitude and longitude in degrees."""
        if not math.hypot(x, y) < _MAX_DATUM_DISTANCE_M:
            raise ValueError(
                f"x={x:g} and y={y:g} are not within {_MAX_DATUM_DISTANCE_M / 1000:g} km of the "
                "datum"
            )
        return self._plane.to_geodetic(*Pose(yaw=self._heading).compose(Pose(x, y))[:2])


class GnssSensor(FixSensor[GnssFix]):
    measurement_type, settings_type = GnssFix, GnssSettings
    resolution, has_known_default_sigma = 3.0, True
    _plane: LocalPlane | None = None
    _datum_setting: tuple[float, ...] = ()  # from which `_plane` was built

    @property
    def inferred_datum(self) -> tuple[float, ...]:
        """The datum that a fix has given for lack of the setting, or else ()."""
        return self._plane.datum if self._plane and not self._datum_setting else ()

    def observe(self, fix: GnssFix, update: UpdateContext) -> Observation:
        settings = self.context.settings.of(GnssSettings)
        if (
            fix.status == _STATUS_NO_FIX
            or not _is_valid_geodetic(fix.latitude, fix.longitude)
            or math.hypot(fix.latitude, fix.longitude) < _ZERO_TOLERANCE_DEG
        ):
            raise UnusableError(
                "no fix",
                f"NavSatFix has status={fix.status}, latitude={fix.latitude:g} and "
                f"longitude={fix.longitude:g}; check the antenna's view of the sky",
            )
        if self._plane is None or settings.datum != self._datum_setting:
            self._datum_setting = settings.datum
            self._plane = LocalPlane(
                settings.datum or _infer_datum(fix, update, settings.datum_heading)
            )
        east, north = self._plane.to_local(fix.latitude, fix.longitude)
        if not math.hypot(east, north) < _MAX_DATUM_DISTANCE_M:
            raise UnusableError(
                "far from the datum",
                f"the fix at {fix.latitude:.4f}°, {fix.longitude:.4f}° is over "
                f"{_MAX_DATUM_DISTANCE_M / 1000:g} km away; check the datum setting",
            )
        x, y, _ = Pose(yaw=-settings.datum_heading).compose(Pose(east, north))
        covariance = fix.covariance.rotate(-settings.datum_heading)
        position = PositionFix(fix.stamp, fix.topic, fix.sensor_frame, x, y, None, covariance)
        return self._observe_fix(position, update, settings.gnss_noise)

    def learned(self) -> dict[str, float]:
        names = "datum_latitude", "datum_longitude", "datum_altitude"
        datum = dict(zip(names, self._plane.datum, strict=True)) if self._plane else {}
        return datum | super().learned()


def _infer_datum(fix: GnssFix, update: UpdateContext, heading: float) -> tuple[float, ...]:
    """Return the datum that puts `fix` at the predicted antenna position, or else `fix` itself.

    `heading` (rad) is the direction of the global frame's x axis from east.
    """
    datum = fix.latitude, fix.longitude, fix.altitude
    if update.predicted is not None:
        antenna = Pose(yaw=heading).compose(update.predicted.pose).compose(update.mount.pose)
        if (distance_m := math.hypot(antenna.x, antenna.y)) > _MAX_ORIGIN_DISTANCE_M:
            raise UnusableError(
                "no datum",
                f"the pose is {distance_m:.0f} m from the global frame's origin, and a datum is "
                f"inferred only within {_MAX_ORIGIN_DISTANCE_M:g} m; set datum",
            )
        datum = *LocalPlane(datum).to_geodetic(-antenna.x, -antenna.y), fix.altitude
    logger.info("datum is not set; inferred %.8f°, %.8f° from the first fix", *datum[:2])
    return datum


def _is_valid_geodetic(latitude: float, longitude: float) -> bool:
    return abs(latitude) <= 90 and -180 <= longitude <= 360
