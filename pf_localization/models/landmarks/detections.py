"""Validation and calibration of one message's detections."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import UnusableError
from pf_localization.models.context import UpdateContext
from pf_localization.models.geometry import Pose
from pf_localization.models.landmarks import error_model
from pf_localization.models.landmarks.calibration import NoiseEstimator
from pf_localization.models.landmarks.error_model import RANGE, YAW, Rays
from pf_localization.models.landmarks.integrity import AnonymousMonitor
from pf_localization.models.landmarks.parameters import PARAMETERS
from pf_localization.models.maps.landmark_map import Indices, LandmarkMap, Points
from pf_localization.models.noise_estimation import Array
from pf_localization.models.records import MAX_DETECTIONS, SECOND, LandmarkDetections

ANONYMOUS, UNKNOWN = -1, -2


@dataclass
class Source:
    """The state of one topic and frame. `columns` are its errors' indices in the calibration."""

    columns: slice
    noise: NoiseEstimator
    monitor: AnonymousMonitor = field(default_factory=AnonymousMonitor)
    time_s: float = -math.inf  # of its last message


class Detections(NamedTuple):
    """The n usable detections of one message.

    Attributes:
        indices: (n,) into `landmarks`, or `ANONYMOUS`.
        points: (n,) calibrated positions in the base frame.
        lengths: Only for bearings: (n,) the horizontal distances (m) at which they are placed.
        tag_yaws: (2, 2, n), the calibrated result of `compute_tag_yaws`; None without orientations.
        variances: (3, n), of the noise in each channel.
        has_channel: (3, n), which residuals are measured.
        density: Landmarks per m² around the robot; 0 if no detection is anonymous.
        is_enabled: (n,) False for an isolated landmark.
    """

    time_s: float
    landmarks: LandmarkMap
    indices: Indices
    rays: Rays
    points: Points
    lengths: Array | None
    tag_yaws: Array | None
    variances: Array
    has_channel: NDArray[np.bool_]
    density: float
    is_enabled: NDArray[np.bool_]

    @property
    def dimension(self) -> int:
        """The number of position channels."""
        return 2 if self.lengths is None else 1


def look_up_ids(measurement: LandmarkDetections, landmarks: LandmarkMap) -> Indices:
    """Return each detection's index in `landmarks`, `ANONYMOUS` or `UNKNOWN`."""
    if (count := len(measurement.ids)) > MAX_DETECTIONS:
        raise UnusableError(
            "too many detections",
            f"a message has {count}; send at most {MAX_DETECTIONS}",
        )
    get_index = landmarks.indices.get
    return np.array([get_index(name, UNKNOWN) if name else ANONYMOUS for name in measurement.ids])


def select_detections(measurement: LandmarkDetections, indices: Indices) -> Indices:
    """Return the rows of `measurement` to use. Raises `UnusableError` if there are none."""
    is_known = indices >= 0 if measurement.is_bearing_only else indices != UNKNOWN
    if not is_known.any():
        name = next(filter(None, measurement.ids), None)
        remedy = f"add {name!r} to the landmark file" if name else "a bearing needs an id"
        raise UnusableError("unknown landmark", remedy)
    distances = np.abs(measurement.positions).max(axis=1)
    lower, upper = PARAMETERS.distance_bounds_m
    rows = np.flatnonzero(is_known & (distances > lower) & (distances < upper))
    if not len(rows):
        raise UnusableError(
            "not a distance",
            f"a landmark must be between {lower:g} and {upper:g} m from the sensor, got "
            f"{distances[is_known][0]:g}; check the detector",
        )
    if len(rows) > PARAMETERS.max_used_count:
        rows = rows[np.lexsort((distances[rows], indices[rows] < 0))[: PARAMETERS.max_used_count]]
    return rows


def estimate_twist(stamp: int, update: UpdateContext) -> Pose:
    """Return the base's velocity (m/s and rad/s) just before `stamp` (ns); zero if unmeasured."""
    if not update.is_motion_measured:
        return Pose()
    window_s = PARAMETERS.twist_window_s
    motion = update.get_relative_motion(stamp - round(window_s * SECOND), window_s)
    return Pose(motion.x / window_s, motion.y / window_s, motion.yaw / window_s)


def calibrate_detections(
    measurement: LandmarkDetections,
    rows: Indices,
    indices: Indices,
    landmarks: LandmarkMap,
    update: UpdateContext,
    errors: Array,
    noise_coefficients: Array,
) -> Detections:
    """Apply a sensor's `errors` and noise to `rows` of `measurement`, with landmark `indices`."""
    positions, mount, predicted = measurement.positions[rows], update.mount, update.predicted
    if measurement.is_bearing_only:
        # The predicted distance makes the residuals and their derivatives those of a position.
        positions = positions / np.linalg.norm(positions, axis=1)[:, None]
        if predicted:
            x, y, _ = predicted.pose.compose(mount.pose)
            positions *= np.maximum(np.abs(landmarks.points[indices] - complex(x, y)), 0.1)[:, None]
    twist = estimate_twist(measurement.stamp, update)
    rays = error_model.project_detections(positions, mount, twist)
    if measurement.time_offsets is not None:  # Deskewing: each offset is a negative latency.
        shifts = rays.error_jacobian[:, error_model.LATENCY_INDEX] * measurement.time_offsets[rows]
        rays = rays._replace(points=rays.points - shifts)
    points = rays.points + rays.error_jacobian @ errors
    # The bearing offset must turn the same points as the yaw does. Otherwise the filter would seem
    # to observe it apart from the course offset, which is impossible.
    offsets = points - complex(*mount.translation[:2])
    rays.error_jacobian[:, error_model.BEARING_INDEX] = -1j * offsets
    variances = rays.noise_terms @ noise_coefficients
    has_channel, lengths, tag_yaws = np.ones(variances.shape, bool), None, None
    has_channel[YAW] = False
    if measurement.is_bearing_only:
        has_channel[RANGE] = False
        lengths = np.abs(offsets)
    else:
        if measurement.covariances is not None:
            reported = measurement.covariances[rows]
            variances = np.maximum(
                variances, error_model.compute_reported_variances(reported, rays, mount)
            )
        is_oriented = (indices >= 0) & np.isfinite(landmarks.orientations[indices, 0])
        if measurement.orientations is not None and is_oriented.any():
            yaws, probabilities = error_model.compute_tag_yaws(
                positions, measurement.orientations[rows], mount, landmarks.orientations[indices]
            )
            has_channel[YAW] = is_oriented & probabilities.any(axis=0)
            tag_yaws = np.array([yaws + rays.yaw_jacobian @ errors, probabilities])
    density = 0.0
    if indices.min() < 0:
        density = landmarks.get_density(complex(*predicted.pose[:2]) if predicted else None)
    return Detections(
        measurement.stamp / SECOND,
        landmarks,
        indices,
        rays,
        points,
        lengths,
        tag_yaws,
        variances,
        has_channel,
        density,
        np.ones(len(rows), bool),
    )
