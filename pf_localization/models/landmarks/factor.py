"""The model of error_model.py as least-squares factors, one for each detection."""

from collections.abc import Hashable, Sequence

import numpy as np

from pf_localization.models.factors import ErrorProcess, Factor, create_point_errors
from pf_localization.models.geometry import Pose
from pf_localization.models.landmarks import error_model
from pf_localization.models.landmarks.parameters import PARAMETERS
from pf_localization.models.noise_estimation import STUDENT_T_DEGREES_OF_FREEDOM, Array

_SCALING_INDICES = list(map(error_model.ERROR_NAMES.index, ("range_scale_error", "depth_fraction")))


def compute_detection_residuals(poses: Array, constants: Array, errors: Array) -> Array:
    """Return the range and lateral residuals. The arguments are `create_detection_factors`'s."""
    offsets = _compute_offsets(poses, constants, errors)
    return np.array([offsets.real / constants[0], offsets.imag / constants[1]])


def compute_bearing_residuals(poses: Array, constants: Array, errors: Array) -> Array:
    """Return the lateral residuals of detections that have no range."""
    offsets = _compute_offsets(poses, constants, errors)
    arcs: Array = error_model.convert_to_bearing_offsets(offsets, constants[2])
    return arcs[None] / constants[1:2]


def create_sensor_errors(source: Hashable, estimates: Sequence[float]) -> tuple[ErrorProcess, ...]:
    """Return the errors of the sensor `source`, in the order of `ERROR_NAMES`."""
    time_s = 2 * PARAMETERS.calibration_time_constant_s  # That constant is the variance's.
    return tuple(
        ErrorProcess(f"landmark_{name}", source, 0.0, sigma, time_s, initial=estimate)
        for (name, sigma), estimate in zip(PARAMETERS.sensor_errors, estimates, strict=True)
    )


def create_detection_factors(
    rays: error_model.Rays,
    variances: Array,
    lengths: Array | None,
    landmarks: Sequence[tuple[str, complex, float]],
    sensor_errors: tuple[ErrorProcess, ...],
) -> list[Factor]:
    """Return the factors of n detections with `variances` (3, n), and `lengths` if bearings.

    `landmarks` has each one's name, its global position x + iy (m), and the factor's weight.
    """
    function = compute_detection_residuals if lengths is None else compute_bearing_residuals
    vectors = np.column_stack([rays.points, rays.directions, rays.error_jacobian])
    distances = rays.distances if lengths is None else lengths
    table = np.column_stack([*np.sqrt(variances[:2]), distances, vectors.real, vectors.imag])
    return [
        Factor(
            function,
            Pose(),
            tuple(constants),
            create_point_errors(name, (point.real, point.imag)) + sensor_errors,
            STUDENT_T_DEGREES_OF_FREEDOM,
            weight,
        )
        for constants, (name, point, weight) in zip(table.tolist(), landmarks, strict=True)
    ]


def get_detection_rays(constants: Array) -> tuple[Array, Array]:
    """Return the factors' points and unit directions in the base frame, each (2, n)."""
    vectors = constants[3:].reshape(2, -1, constants.shape[1])
    return vectors[:, 0], vectors[:, 1]


def _compute_offsets(poses: Array, constants: Array, errors: Array) -> Array:
    vectors = constants[3:].reshape(2, -1, constants.shape[1])
    x, y = vectors[:, 0] + np.einsum("aen,en->an", vectors[:, 2:], errors[2:])
    offsets: Array = error_model.compute_offsets(
        errors[0] + 1j * errors[1],
        poses[0] + 1j * poses[1],
        poses[2],
        x + 1j * y,
        vectors[0, 1] + 1j * vectors[1, 1],
    )
    # In the sensor's own scale. Otherwise a fit could shrink the noise by shrinking the world.
    scales, depths = (
        (vectors[:, 2 + index] * vectors[:, 1]).sum(axis=0) for index in _SCALING_INDICES
    )
    scale_error, depth_fraction = errors[2:][_SCALING_INDICES]
    scaled: Array = offsets / (1 - scale_error - depth_fraction * depths / scales)
    return scaled
