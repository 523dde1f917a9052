"""The range model of calibration.py and range_only.py as a least-squares factor."""

import math

import numpy as np

from pf_localization.models.beacons.parameters import PARAMETERS
from pf_localization.models.beacons.parameters import RANGE_ONLY_PARAMETERS as RANGE_ONLY
from pf_localization.models.factors import ErrorProcess, Factor, create_point_errors
from pf_localization.models.geometry import Transform3D, Vector
from pf_localization.models.noise_estimation import (
    STUDENT_T_DEGREES_OF_FREEDOM,
    Array,
    NoiseVariances,
)
from pf_localization.models.records import BeaconRange

DEPTH_PRIOR = 0.5  # the mean and the σ of the filter's prior, whose mass is at 0 and at 1


def compute_range_residuals(poses: Array, constants: Array, errors: Array) -> Array:
    """The constants are the range and its white σ (m). The errors are `create_range_factor`'s."""
    x, y, z, height, depth_fraction, scale, *biases = errors
    dx, dy = x - poses[0], y - poses[1]
    distances = np.sqrt(dx * dx + dy * dy + (z - height) ** 2 + 1e-6)
    if depth_fraction.any():
        depths = np.abs(np.cos(poses[2]) * dx + np.sin(poses[2]) * dy)
        distances += depth_fraction * (depths - distances)
    residuals: Array = (constants[0] - (1 + scale) * distances - sum(biases)) / constants[1]
    return residuals[None]


def create_range_factor(
    measurement: BeaconRange,
    beacon: Vector,
    mount: Transform3D,
    noise: NoiseVariances,
    scale_and_bias: tuple[float, float] = (0.0, 0.0),
    *,
    may_measure_depth: bool = False,
) -> Factor:
    """Return the factor of a range with odometry. `scale_and_bias` is the filter's estimate."""
    name, (scale, bias), rate = measurement.beacon, scale_and_bias, PARAMETERS.drift_rate_per_s
    beacon_sigma, depth = PARAMETERS.beacon_bias_prior_sigma_m, DEPTH_PRIOR * may_measure_depth
    beacon_rate = noise.bias / PARAMETERS.beacon_bias_time_s / beacon_sigma**2
    scale_sigma, bias_sigma = PARAMETERS.scale_prior_sigma, PARAMETERS.shared_bias_prior_sigma_m
    errors = (
        *create_point_errors(name, beacon),
        ErrorProcess("range_height", "", mount.translation[2], 0.0),
        ErrorProcess("range_depth", "", depth, depth, PARAMETERS.depth_correlation_time_s),
        ErrorProcess("range_scale", "", 0.0, scale_sigma, variance_rate=rate, initial=scale),
        ErrorProcess("range_bias", "", 0.0, bias_sigma, variance_rate=rate, initial=bias),
        ErrorProcess("beacon_bias", name, 0.0, beacon_sigma, variance_rate=beacon_rate),
        _create_markov_bias(name, noise, PARAMETERS.correlation_time_s),
    )
    constants = measurement.distance, math.sqrt(noise.white)
    return Factor(
        compute_range_residuals, mount.pose, constants, errors, STUDENT_T_DEGREES_OF_FREEDOM
    )


def create_range_only_factor(
    measurement: BeaconRange,
    beacon: Vector,
    mount: Transform3D,
    noise: NoiseVariances,
    shared: tuple[Array, Array],
    variant_index: int,
) -> Factor:
    """Return the factor of a range without odometry, under the calibration prior `variant_index`.

    `shared` has the prior means of the tag's height, the scale error and the shared bias, and the
    filter's estimates less those.
    """
    _, scale_sigma, bias_sigma, beacon_sigma = RANGE_ONLY.variants[variant_index]
    (height, scale, bias), (dz, scale_step, bias_step) = (values.tolist() for values in shared)
    name, time_s = measurement.beacon, RANGE_ONLY.calibration_time_s
    height_model = RANGE_ONLY.height_sigma_m, RANGE_ONLY.height_correlation_time_s
    errors = (
        *create_point_errors(name, beacon),
        ErrorProcess("range_height", "", height, *height_model, knot_interval_s=0.0, initial=dz),
        ErrorProcess("range_depth", "", 0.0, 0.0),
        ErrorProcess("range_scale", "", scale, scale_sigma, time_s, initial=scale_step),
        ErrorProcess("range_bias", "", bias, bias_sigma, time_s, initial=bias_step),
        ErrorProcess("beacon_bias", name, 0.0, beacon_sigma, time_s),
        _create_markov_bias(name, noise, RANGE_ONLY.correlation_time_s),
    )
    return create_range_factor(measurement, beacon, mount, noise)._replace(errors=errors)


def _create_markov_bias(name: str, noise: NoiseVariances, time_s: float) -> ErrorProcess:
    return ErrorProcess("range_markov", name, 0.0, math.sqrt(noise.bias), time_s, 0.0, 0.0)
