"""A point cloud on an occupancy grid: the scan that the mapping lidar would have measured.

A grid does not state the height at which it was mapped, but mapping lidars are low and obstacles
stand on the floor. Each direction therefore uses its lowest ray that hits an obstacle. That ray
passes under tables and shelves where any ray does, and never over an obstacle that another hits.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import UnusableError
from pf_localization.models.cloud.preprocessing import Points3D, extract_points, validate_cloud
from pf_localization.models.context import UpdateContext
from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.lidar.preprocessing import MAX_RANGE_M
from pf_localization.models.lidar.state import LidarSettings
from pf_localization.models.records import Measurement, PointCloud, Scan
from pf_localization.models.sensor import Observation, Sensor
from pf_localization.settings import setting

Floats = NDArray[np.floating]
Indices = NDArray[np.intp]


@dataclass(frozen=True)
class ProjectionSettings:
    """Point clouds"""

    cloud_min_height: float = setting(
        0.1,
        "On an occupancy grid, returns below this height over the base frame are ignored.",
        unit="m",
        bounds=(-100, 100),
    )
    cloud_max_height: float = setting(
        0.4,
        "The top of the band that the grid shows. A higher return is used only if no ray passes "
        "under it.",
        unit="m",
        bounds=(-100, 100),
    )


@dataclass(frozen=True)
class ProjectionParameters:
    beam_count: int = 360  # as many as scan odometry uses
    sample_count: int = 16_000  # 44 per beam: most rings of a 32-ring lidar
    # The floor may seem to rise by this much per metre: a 1:12 ramp, and 4° of unmeasured tilt.
    max_floor_slope: float = 0.15
    floor_tolerance_m: float = 0.05  # above that slope: noise and door sills
    min_ceiling_height_m: float = 1.9  # below the lintel of a standard door, 2.0 m
    body_radius_m: float = 0.6  # from the sensor; a nearer return may be from the robot itself
    # Two returns are from one surface if their ranges differ by less than this distance, or than
    # this multiple of the arc between them: the tangent of an 80° angle of incidence.
    surface_tolerance_m: float = 0.15
    max_incidence_tangent: float = 5.7
    depth_tolerance: float = 0.05  # of the range, if larger: 3 σ of a stereo camera at 8 m
    averaged_height_m: float = 0.3  # above the selected return: less than to a table's top
    planarity_sample_count: int = 256


PARAMETERS = ProjectionParameters()
_BEAM_WIDTH_RAD = math.tau / PARAMETERS.beam_count
_BEAM_ANGLES = -math.pi + _BEAM_WIDTH_RAD * (np.arange(PARAMETERS.beam_count) + 0.5)
_RANGE_BITS = 21  # of a range in mm, in a sort key


class ProjectingSensor(Sensor[PointCloud]):
    """Converts clouds to scans, for the lidar model.

    A subclass that observes clouds itself sets `converted_type` to None while it does.
    """

    measurement_type, settings_type = PointCloud, ProjectionSettings
    requires_map = requires_heading = True
    converted_type: type[Measurement] | None = Scan

    def convert_measurement(
        self,
        cloud: PointCloud,
        mount: Transform3D,
        get_relative_motion: Callable[[int, float], Pose],
        /,
    ) -> tuple[Scan, Transform3D]:
        """Return a level scan along the base's axes, from the sensor's position."""
        validate_cloud(cloud)
        lidar = self.context.settings.of(LidarSettings)
        range_limits_m = lidar.laser_min_range, lidar.laser_max_range
        points = extract_points(
            cloud, mount, get_relative_motion, range_limits_m, PARAMETERS.sample_count
        )
        settings = self.context.settings.of(ProjectionSettings)
        ranges = project_points(points, mount, settings, is_planar=_is_planar(cloud))
        geometry = float(_BEAM_ANGLES[0]), _BEAM_WIDTH_RAD, 0.0, MAX_RANGE_M
        scan = Scan(cloud.stamp, cloud.topic, cloud.sensor_frame, ranges, *geometry)
        return scan, Transform3D(mount.translation)

    def observe(self, cloud: PointCloud, update: UpdateContext, /) -> Observation | None:
        return None


def project_points(
    points: Points3D, mount: Transform3D, settings: ProjectionSettings, *, is_planar: bool = False
) -> NDArray[np.float32]:
    """Return the horizontal ranges (beam_count,) in m from `mount`, with NaN where none is known.

    `points` are in the levelled base frame. If `is_planar`, they are a 2D lidar's, and all count
    as obstacles. Raises `UnusableError` if none is an obstacle.
    """
    sensor_x, sensor_y, sensor_z = mount.translation
    x, y = points[0] - np.float32(sensor_x), points[1] - np.float32(sensor_y)
    ranges, angles = np.sqrt(x * x + y * y) + np.float32(1e-6), np.arctan2(y, x)
    beams = ((angles + math.pi) / _BEAM_WIDTH_RAD).astype(np.int32)
    beams = np.minimum(beams, PARAMETERS.beam_count - 1)
    keys = (beams << _RANGE_BITS | (1000 * ranges).astype(np.int32)).astype(np.int64)
    order = np.sort(keys << 32 | np.arange(len(keys))) & 0xFFFFFFFF  # 3 times faster than argsort
    if not is_planar:
        z = points[2].take(order)
        max_height = max(PARAMETERS.min_ceiling_height_m, settings.cloud_max_height, sensor_z)
        is_obstacle = (z >= settings.cloud_min_height) & (z <= max_height)
        is_obstacle &= _is_above_floor(beams.take(order), ranges.take(order), z)
        if not (order := order[is_obstacle]).size:
            raise UnusableError(
                "no returns",
                f"none of {len(z)} points is from an obstacle between {settings.cloud_min_height:g}"
                f" and {max_height:g} m of height; check the sensor's TF and cloud_min_height",
            )
    beams, ranges, z = beams.take(order), ranges.take(order), points[2].take(order)
    starts = np.flatnonzero(np.diff(beams, prepend=-1))
    tolerances = np.maximum(PARAMETERS.surface_tolerance_m, PARAMETERS.depth_tolerance * ranges)
    is_in_band = z <= settings.cloud_max_height
    selected = _select_returns(starts, ranges, (z - sensor_z) / ranges, is_in_band, tolerances)
    # The mean over the selected surface has less noise than one return, and no selection bias.
    peers = np.repeat(selected, np.diff(starts, append=len(beams)))
    weights = np.abs(ranges - ranges.take(peers)) < tolerances
    weights &= is_in_band | (z < z.take(peers) + PARAMETERS.averaged_height_m)
    counts = np.add.reduceat(weights, starts, dtype=np.intp)
    mean_angles, mean_ranges = (
        np.add.reduceat(weights * values, starts) / counts
        for values in (angles.take(order), ranges)
    )
    return _interpolate_ranges(beams[starts], mean_angles, mean_ranges)


def _is_planar(cloud: PointCloud) -> bool:
    """Return whether `cloud` is a 2D lidar's scan, converted to points in the lidar's frame."""
    indices = np.linspace(0, len(cloud.points) - 1, PARAMETERS.planarity_sample_count).astype(int)
    x, y, z = np.abs(cloud.points[indices].T) > 0
    return bool((x | y).any() and not z.any())


def _is_above_floor(beams: NDArray[np.int32], ranges: Floats, z: Floats) -> NDArray[np.bool_]:
    """Return which points rise too steeply for a floor, from the base or a point of their beam.

    The arrays (n,) are sorted by beam, then by range. Unlike a height threshold, this holds on
    ramps and under an unmeasured tilt.
    """
    rises = PARAMETERS.max_floor_slope * ranges.astype(np.float64)
    offsets = 4 * MAX_RANGE_M * beams  # restart the running minima at each beam
    from_nearer = np.minimum(np.minimum.accumulate(z - rises - offsets) + offsets, 0) + rises
    from_farther = np.minimum.accumulate((z + rises + offsets)[::-1])[::-1] - offsets - rises
    is_above: NDArray[np.bool_] = (
        z > np.minimum(from_nearer, from_farther) + PARAMETERS.floor_tolerance_m
    )
    return is_above


def _select_returns(
    starts: Indices,
    ranges: Floats,
    slopes: Floats,
    is_in_band: NDArray[np.bool_],
    tolerances: Floats,
) -> Indices:
    """Return each beam's ray with the lowest of `slopes`, unless the band has a nearer surface.

    The arrays (n,) are sorted by beam, then by range, and each beam begins at one of `starts`. A
    return within `body_radius_m` is selected only if its beam has no other.
    """
    is_near = ranges < PARAMETERS.body_radius_m
    lowest = _find_minima(np.where(is_near, np.inf, slopes), starts)
    lowest = np.where(is_near[lowest], np.append(starts[1:], len(ranges)) - 1, lowest)
    band_ranges = np.where(is_in_band & ~is_near, ranges, np.inf)
    nearest = _find_minima(band_ranges, starts)
    # On one surface, the nearest of several noisy returns would be biased.
    is_nearer = band_ranges[nearest] < ranges[lowest] - tolerances[lowest]
    return np.where(is_nearer, nearest, lowest)


def _find_minima(values: Floats, starts: Indices) -> Indices:
    """Return the index of the first minimum in each segment of `values` that begins at `starts`."""
    minima = np.repeat(np.minimum.reduceat(values, starts), np.diff(starts, append=len(values)))
    indices = np.flatnonzero(values == minima)
    return indices.take(indices.searchsorted(starts))


def _interpolate_ranges(
    beams: NDArray[np.int32], angles: Floats, ranges: Floats
) -> NDArray[np.float32]:
    """Return the ranges at the beams' centres, from one return at `angles` in each of `beams`.

    Rounding the angles instead would turn the scan by up to half a beam.
    """
    offsets = _BEAM_ANGLES[beams] - angles
    neighbors = (np.arange(len(beams)) + np.where(offsets > 0, 1, -1)) % len(beams)
    gaps = np.abs((angles[neighbors] - angles + math.pi) % math.tau - math.pi) + 1e-9
    steps = ranges[neighbors] - ranges
    max_steps = PARAMETERS.max_incidence_tangent * gaps * ranges
    is_continuous = np.abs(steps) < np.maximum(max_steps, PARAMETERS.surface_tolerance_m)
    is_continuous &= gaps < 3 * _BEAM_WIDTH_RAD
    result = np.full(PARAMETERS.beam_count, np.nan, np.float32)
    result[beams] = ranges + is_continuous * steps * np.minimum(np.abs(offsets) / gaps, 1)
    return result
