"""The geometry, residuals and noise of landmark detections, as pure functions.

Planar points are complex, x + iy in metres. Residuals and variances have the shape (3, n). The
channels are the offset along the horizontal line of sight (m), the offset across it (m), and the
yaw from a tag's orientation (rad).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.landmarks.parameters import PARAMETERS
from pf_localization.models.maps.landmark_map import Points
from pf_localization.models.noise_estimation import STUDENT_T_DEGREES_OF_FREEDOM, Array

RANGE, LATERAL, YAW = range(3)
ERROR_NAMES = tuple(name for name, _ in PARAMETERS.sensor_errors)
BEARING_INDEX, LATENCY_INDEX = map(ERROR_NAMES.index, ("bearing_offset", "latency"))


class Rays(NamedTuple):
    """n detections in the base frame, before calibration.

    Attributes:
        points: (n,) their positions.
        directions: (n,) horizontal unit vectors from the sensor.
        distances: (n,) from the sensor, in 3D (m).
        error_jacobian: (n, 6): `points + error_jacobian @ errors` are the calibrated positions,
            for the sensor's `errors` in the order of `ERROR_NAMES`.
        yaw_jacobian: (6,) the same for the yaw of the base that a tag's orientation implies.
        noise_terms: (3, n, 6): `noise_terms @ coefficients` are the variances, for the squares of
            coefficients in the order of `LandmarkParameters.noise_sigmas`.
        is_in_camera_view: All are near enough to the optical axis for a camera.
    """

    points: Points
    directions: Points
    distances: Array
    error_jacobian: Points
    yaw_jacobian: Array
    noise_terms: Array
    is_in_camera_view: bool


def compute_rotation_matrices(quaternions: Any) -> Array:
    """Return the matrices (..., 3, 3) of `quaternions` (..., 4): x, y, z, w, with any norm."""
    quaternions = np.asarray(quaternions, float)
    products = quaternions[..., :, None] * quaternions[..., None, :]
    elements = products.reshape(*quaternions.shape[:-1], 16) @ _ROTATION_COEFFICIENTS
    matrices: Array = (elements[..., :9] / elements[..., 9:]).reshape(*elements.shape[:-1], 3, 3)
    return matrices


def project_detections(positions: Array, mount: Transform3D, twist: Pose) -> Rays:
    """Project `positions` (n, 3) in the sensor frame, none of them zero, onto the base's plane.

    `mount` is the sensor in the base frame, and `twist` the base's velocity (m/s and rad/s).
    """
    rotation = compute_rotation_matrices(mount.rotation)
    planar_axes = rotation[0] + 1j * rotation[1]
    offsets = positions @ planar_axes + 1e-9  # A tag may be exactly overhead.
    squares = np.square(positions).sum(axis=1)
    distances, lengths = np.sqrt(squares), np.abs(offsets)
    directions, points = offsets / lengths, offsets + complex(*mount.translation[:2])
    # An optical frame looks along z. If z is vertical, only the detections tell it from x.
    sums = positions.sum(axis=0)
    axis = 2 if abs(rotation[2, 2]) < math.sqrt(0.5) or sums[2] > np.abs(sums[:2]).sum() else 0
    cosines = positions[:, axis] / distances
    is_in_camera_view = bool(cosines.min() > PARAMETERS.min_depth_cosine)
    jacobian = np.empty((len(points), 6), complex)
    jacobian[:, 0] = -offsets
    jacobian[:, 1] = offsets / -distances
    jacobian[:, 2] = offsets / np.maximum(cosines, PARAMETERS.min_depth_cosine) - offsets
    jacobian[:, 3] = -1j * offsets
    # A focal length error k changes a bearing β by k sin(2β) / 2.
    jacobian[:, 4] = -0.5j * offsets * np.square(directions * planar_axes[axis].conjugate()).imag
    jacobian[:, 5] = -1j * twist.yaw * points - complex(twist.x, twist.y)
    terms, horizontal = np.zeros((3, len(points), 6)), lengths * lengths / squares
    terms[RANGE, :, 0], terms[RANGE, :, 1] = horizontal, horizontal * squares
    terms[RANGE, :, 2], terms[RANGE, :, 3] = 1 - horizontal, (1 - horizontal) * squares
    terms[LATERAL, :, 2] = terms[YAW, :, 4] = 1.0
    terms[LATERAL, :, 3] = terms[YAW, :, 5] = squares
    yaw_jacobian = np.array([0, 0, 0, 1, 0, twist.yaw])
    return Rays(points, directions, distances, jacobian, yaw_jacobian, terms, is_in_camera_view)


def compute_tag_yaws(
    positions: Array, orientations: Array, mount: Transform3D, mapped_orientations: Array
) -> tuple[Array, Array]:
    """Return the base's global yaws (2, n) that tags imply, and their probabilities (2, n).

    `positions` (n, 3) and `orientations` (n, 4) are in the sensor frame, and `mapped_orientations`
    (n, 4) in the global frame. The second yaw is that of the flipped solution, whose normal is
    mirrored about the line of sight. A solution that tilts the robot is improbable. Both
    probabilities are zero if neither is level, or if an orientation is NaN.
    """
    distances = np.linalg.norm(positions, axis=1)
    sights = positions / distances[:, None]
    half_turns = 2 * sights[:, :, None] * sights[:, None, :] - np.eye(3)
    with np.errstate(all="ignore"):
        reported = compute_rotation_matrices(orientations)
        mapped = compute_rotation_matrices(mapped_orientations)
    tags = compute_rotation_matrices(mount.rotation) @ np.array(
        [reported, half_turns @ reported * [-1, -1, 1]]
    )
    bases = mapped @ tags.swapaxes(2, 3)
    bases[~np.isfinite(bases)] = 0.0
    yaws = np.arctan2(bases[..., 1, 0] - bases[..., 0, 1], bases[..., 0, 0] + bases[..., 1, 1])
    tilts = np.arccos(bases[..., 2, 2].clip(-1, 1))
    cosines = np.nan_to_num((reported[:, :, 2] * sights).sum(axis=1))
    separations = PARAMETERS.flip_scale_m2 * np.sqrt(np.abs(1 - cosines**2)) / distances**2
    flips = np.maximum(np.exp(-separations) / 2, PARAMETERS.min_flip_probability)
    weights = np.array([1 - flips, flips]) * (tilts < PARAMETERS.max_tilt_rad)
    weights *= compute_student_likelihood(np.square(tilts / PARAMETERS.tilt_sigma_rad), 2)
    return yaws, weights / np.maximum(weights.sum(axis=0), 1e-300)


def compute_offsets(landmarks: Any, positions: Any, yaws: Any, points: Any, directions: Any) -> Any:
    """Return predicted minus detected positions (m), as range + i × lateral. All broadcast.

    `landmarks` and the base's `positions` and `yaws` are in the global frame. The calibrated
    `points` and their `directions` are in the base frame.
    """
    offsets = (landmarks - positions) * (np.cos(yaws) - 1j * np.sin(yaws))
    offsets -= points
    offsets *= directions.conj()
    return offsets


def convert_to_bearing_offsets(offsets: Any, lengths: Any) -> Any:
    """Return the lateral residuals (m) of `offsets`, for detections that have no range.

    Those are placed at any horizontal `lengths` (m). The residual is the arc at that length.
    """
    return lengths * np.arctan2(offsets.imag, offsets.real + lengths)


def compute_pose_jacobian(points: Points, directions: Points, yaw: float) -> Array:
    """Return the derivatives (3, n, 3) of the residuals by the base's global x, y and yaw."""
    offsets = np.empty((len(points), 3), complex)
    offsets[:, 0] = -complex(math.cos(yaw), -math.sin(yaw))
    offsets[:, 1], offsets[:, 2] = 1j * offsets[:, 0], -1j * points
    return _stack_channels(offsets * directions.conj()[:, None], (0, 0, 1))


def compute_error_jacobian(rays: Rays) -> Array:
    """Return the derivatives (3, n, 6) of the residuals by the sensor's errors."""
    offsets = rays.error_jacobian * -rays.directions.conj()[:, None]
    return _stack_channels(offsets, -rays.yaw_jacobian)


def compute_reported_variances(covariances: Array, rays: Rays, mount: Transform3D) -> Array:
    """Return the variances (3, n) that `covariances` (n, 6, 6) in the sensor frame state, or 0."""
    rotation = compute_rotation_matrices(mount.rotation)
    sights = rays.directions.conj()[:, None] * (rotation[0] + 1j * rotation[1])
    axes = np.zeros((3, len(sights), 6))
    axes[RANGE, :, :3], axes[LATERAL, :, :3] = sights.real, sights.imag
    axes[YAW, :, 3:] = rotation[2]
    variances = np.einsum("cni,nij,cnj->cn", axes, covariances, axes)
    # A detection confirms any pose within its gate, so the gate must not exceed a safe size.
    max_sigma_m = PARAMETERS.max_displacement_m / PARAMETERS.gate_sigmas
    limits = np.array([[max_sigma_m**2], [max_sigma_m**2], [1e12]])
    valid: Array = np.where(variances > 0, np.minimum(variances, limits), 0.0)
    return valid


def project_covariance(covariance: Array, jacobian: Array) -> Array:
    """Return the diagonal of J P Jᵀ, in the shape of `jacobian` without its last axis."""
    variances: Array = (jacobian @ covariance * jacobian).sum(axis=-1)
    return variances


def compute_student_likelihood(squares: Any, dimension: int) -> Any:
    """Return the Student-t density relative to its peak, at `squares` = |residual / σ|²."""
    nu = STUDENT_T_DEGREES_OF_FREEDOM
    return np.exp(np.log(1 + squares * (1 / nu)) * (-(nu + dimension) / 2))


def compute_robust_weights(squares: Array, dimension: int, outlier_likelihood: Any) -> Array:
    """Return the weights with which least squares fits a Student-t and outlier mixture."""
    nu, likelihoods = STUDENT_T_DEGREES_OF_FREEDOM, compute_student_likelihood(squares, dimension)
    weights: Array = likelihoods / (likelihoods + outlier_likelihood)
    return weights * (nu + dimension) / (nu + squares)


def compute_yaw_likelihood(yaws: Any, tag_yaws: Any, probabilities: Any, variances: Any) -> Any:
    """Return the likelihood (n, k) of the base's `yaws` (k,), given `compute_tag_yaws`'s result."""
    chords = np.sin((yaws - tag_yaws[:, :, None]) / 2)
    likelihoods = compute_student_likelihood(chords * chords * (4 / variances[:, None]), 1)
    likelihoods *= probabilities[:, :, None]
    return likelihoods[0] + likelihoods[1] + PARAMETERS.orientation_outlier_likelihood


def compute_information_fraction(interval_s: float) -> float:
    """Return the weight of a message `interval_s` after the last, relative to an independent one.

    A sequence with the correlation ρ has the information of (1 − ρ) / (1 + ρ) times its length.
    """
    decay = math.exp(-interval_s / PARAMETERS.correlation_time_s)
    correlation = PARAMETERS.correlated_fraction * decay
    return (1 - correlation) / (1 + correlation)


def _stack_channels(offsets: Points, yaw_row: Any) -> Array:
    channels = np.empty((3, *offsets.shape))
    channels[RANGE], channels[LATERAL], channels[YAW] = offsets.real, offsets.imag, yaw_row
    return channels


def _build_rotation_coefficients() -> Array:
    """Return the map (16, 10) from q qᵀ to the rotation matrix times |q|², and to |q|²."""
    coefficients, identity = np.zeros((4, 4, 10)), np.eye(3)
    coefficients[3, 3] = *identity.ravel(), 1
    for row, axis in enumerate(identity):
        coefficients[:3, row, :9] = 2 * np.kron(identity, axis)
        coefficients[row, row] += *-identity.ravel(), 1
        coefficients[row, 3, :9] = 2 * np.cross(identity, axis).ravel()
    return coefficients.reshape(16, 10)


_ROTATION_COEFFICIENTS = _build_rotation_coefficients()
