"""The fix model of bias.py and fix_only.py as a least-squares factor."""

import math

import numpy as np

from pf_localization.models.factors import ErrorProcess, Factor
from pf_localization.models.geometry import Covariance, Pose
from pf_localization.models.noise_estimation import STUDENT_T_DEGREES_OF_FREEDOM, Array
from pf_localization.models.records import PositionFix


def compute_fix_residuals(poses: Array, constants: Array, errors: Array) -> Array:
    """The constants are x, y and the white noise's Cholesky factor. The errors are the bias."""
    dx, dy = constants[:2] - poses[:2] - errors
    a, b, c = constants[2:]
    return np.array([dx / a, (dy - b * dx / a) / c])


def create_fix_factor(
    fix: PositionFix,
    mount: Pose,
    white: Covariance,
    bias_variance: float = 0.0,
    correlation_time_s: float = math.inf,
    initial_bias: complex = 0j,
) -> Factor:
    """Return a Student-t factor with `white` noise and a Gauss-Markov bias (m² per axis)."""
    a, sigma = math.sqrt(white.xx), math.sqrt(bias_variance)
    constants = fix.x, fix.y, a, white.xy / a, math.sqrt(white.yy - white.xy**2 / white.xx)
    errors = tuple(
        ErrorProcess(name, fix.topic, 0.0, sigma, correlation_time_s, 0.0, 0.0, initial)
        for name, initial in (("fix_bias_x", initial_bias.real), ("fix_bias_y", initial_bias.imag))
    )
    return Factor(compute_fix_residuals, mount, constants, errors, STUDENT_T_DEGREES_OF_FREEDOM)
