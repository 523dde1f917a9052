"""A measurement's error model as least-squares terms, for smoothing and surveying."""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from pf_localization.models.geometry import Pose
from pf_localization.models.noise_estimation import Array

# Maps sensor poses (3, n), constants (c, n) and errors (e, n) to residuals (m, n) of unit σ.
ResidualFunction = Callable[[Array, Array, Array], Array]

POINT_AXES = "x", "y", "z"  # the names of a mapped point's errors
SLOW_KNOT_INTERVAL_S = 10.0  # short against every calibration's correlation time


class ErrorProcess(NamedTuple):
    """A value `mean` + error. Factors with equal `name` and `source` share the error.

    The error starts with σ `sigma`, or is constant if that is 0. It is a Gauss-Markov process with
    `correlation_time_s`, plus a random walk with `variance_rate` (σ² per second), and changes once
    per `knot_interval_s`. `initial` is the filter's estimate of it.
    """

    name: str
    source: Hashable
    mean: float
    sigma: float
    correlation_time_s: float = math.inf
    variance_rate: float = 0.0
    knot_interval_s: float = SLOW_KNOT_INTERVAL_S
    initial: float = 0.0


class Factor(NamedTuple):
    """One term of the negative log-posterior, for a sensor at `mount` in the base frame.

    The residuals are jointly Student-t, or Gaussian with infinite `degrees_of_freedom`. `weight`
    is the probability of an inlier. Factors of one function have equally named `errors`.
    """

    compute_residuals: ResidualFunction
    mount: Pose
    constants: tuple[float, ...]
    errors: tuple[ErrorProcess, ...] = ()
    degrees_of_freedom: float = math.inf
    weight: float = 1.0


def wrap_angles(angles: Array) -> Array:
    """Return the equivalent angles within [-π, π]."""
    wrapped: Array = angles - math.tau * np.rint(angles / math.tau)
    return wrapped


def compute_yaw_residuals(poses: Array, constants: Array, errors: Array) -> Array:
    """The constants are the measured yaw and its σ (rad). Each error is added to that yaw."""
    yaw, sigma = constants
    residuals: Array = wrap_angles(poses[2] - yaw - errors.sum(axis=0))[None] / sigma
    return residuals


def create_point_errors(name: str, position: tuple[float, ...]) -> tuple[ErrorProcess, ...]:
    """Return the coordinates `x`, `y` and `z` (m) of a mapped point. Only a survey varies them."""
    return tuple(
        ErrorProcess(axis, name, value, 0.0, knot_interval_s=math.inf)
        for axis, value in zip(POINT_AXES, position, strict=False)
    )
