"""Extraction of retroreflectors from the intensities of a 2D scan."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import UnusableError
from pf_localization.models.lidar.preprocessing import validate_scan
from pf_localization.models.records import MAX_DETECTIONS, SECOND, LandmarkDetections, Scan
from pf_localization.settings import setting


@dataclass(frozen=True)
class ReflectorSettings:
    """Reflectors

    Bright returns of a 2D lidar become anonymous landmarks.
    """

    reflector_min_intensity: float = setting(
        0.0,
        "Intensity from which a return is a reflector's, in the driver's unit; 0 disables them.",
        bounds=(0, 1e9),
    )
    reflector_diameter: float = setting(
        0.0,
        "Diameter of cylindrical reflectors, whose mapped position is their axis; 0 for flat ones.",
        unit="m",
        bounds=(0, 1),
    )


@dataclass(frozen=True)
class ReflectorParameters:
    # Four times a lidar's usual range noise of 0.03 m, times √2 for a difference of two ranges.
    max_range_step_m: float = 0.17
    # Three times a usual reflector's width of 0.1 m. Wider objects are signs, vests or doors.
    max_width_m: float = 0.3
    max_sweep_s: float = 0.5  # No lidar turns more slowly, so time_increment is wrong.


PARAMETERS = ReflectorParameters()


def extract_reflectors(scan: Scan, settings: ReflectorSettings) -> LandmarkDetections:
    """Return one anonymous detection per narrow run of bright returns. Raises `UnusableError`.

    The stamp is the mean time at which they were measured.
    """
    validate_scan(scan)
    intensities = np.empty(0) if scan.intensities is None else scan.intensities
    if len(intensities) != len(scan.ranges):
        raise UnusableError(
            "no intensities",
            f"the scan has {len(scan.ranges)} ranges and {len(intensities)} intensities; "
            "enable them in the driver, or set reflector_min_intensity to 0",
        )
    indices = np.flatnonzero(intensities >= settings.reflector_min_intensity)
    ranges = scan.ranges[indices].astype(np.float64)
    is_return = (ranges > max(scan.range_min, 0)) & (ranges < scan.range_max)
    beam_indices, ranges = _find_centers(scan, indices[is_return], ranges[is_return], settings)
    if len(ranges) > MAX_DETECTIONS:
        detail = f"{len(ranges):,} reflectors in one scan; raise reflector_min_intensity"
        raise UnusableError("too many detections", detail)
    bearings = scan.angle_min + scan.angle_increment * beam_indices
    positions = np.column_stack([np.cos(bearings), np.sin(bearings), 0 * ranges]) * ranges[:, None]
    ids = ("",) * len(ranges)
    record = LandmarkDetections(scan.stamp, scan.topic, scan.sensor_frame, ids, positions)
    if ids and 0 < abs(scan.time_increment) * len(scan.ranges) < PARAMETERS.max_sweep_s:
        times = scan.time_increment * beam_indices
        record.stamp += round(float(times.mean()) * SECOND)
        record.time_offsets = times - times.mean()
    return record


def _find_centers(
    scan: Scan, indices: NDArray[np.intp], ranges: NDArray[np.float64], settings: ReflectorSettings
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each reflector's fractional beam index and range (m), given the bright returns'."""
    beam_count, step = len(scan.ranges), abs(scan.angle_increment)
    radius = settings.reflector_diameter / 2
    is_start = np.ones(len(indices), bool)
    max_range_step = PARAMETERS.max_range_step_m + radius
    is_start[1:] = (np.diff(indices) > 1) | (np.abs(np.diff(ranges)) > max_range_step)
    labels = np.cumsum(is_start) - 1
    is_full_circle = (beam_count + 0.5) * step > math.tau
    is_at_edge = (indices == 0) | (indices == beam_count - 1)
    beam_positions = indices.astype(np.float64)
    if is_full_circle and is_at_edge.sum() == 2 and abs(ranges[0] - ranges[-1]) <= max_range_step:
        beam_positions[labels == labels[-1]] -= math.tau / step  # The last run continues the first.
        labels[labels == labels[-1]] = 0
    counts = np.bincount(labels)
    mean_ranges = np.bincount(labels, ranges) / counts
    is_reflector = (counts - 1) * step * mean_ranges <= PARAMETERS.max_width_m + 2 * radius
    if not is_full_circle:  # The edge of the field of view would bias the bearing.
        is_reflector[labels[is_at_edge]] = False
    mean_indices = np.bincount(labels, beam_positions) / counts
    # Across its width, the surface of a cylinder is π/4 radii nearer than its axis on average.
    return mean_indices[is_reflector], mean_ranges[is_reflector] + math.pi / 4 * radius
