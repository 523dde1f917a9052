"""Gaussian factors for the observations that state none: lidars and custom sensors."""

from functools import cache

import numpy as np

from pf_localization.localizer.outputs import AppliedObservation
from pf_localization.localizer.pose_tracker import PoseTracker
from pf_localization.models.factors import Factor, wrap_angles
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate
from pf_localization.models.noise_estimation import Array
from pf_localization.offline.smoothing.parameters import PARAMETERS
from pf_localization.smc.particles import States


def compute_pose_residuals(poses: Array, constants: Array, errors: Array) -> Array:
    """Return A (pose − reference) − b. The constants are the reference, b and the rows of A."""
    offsets = poses - constants[:3]
    offsets[2] = wrap_angles(offsets[2])
    residuals: Array = np.einsum("ijn,jn->in", constants[6:].reshape(3, 3, -1), offsets)
    return residuals - constants[3:6]


def create_prior_factor(estimate: PoseEstimate) -> Factor:
    whitening = _compute_whitening(estimate.covariance)
    return _create_factor(estimate.pose, np.zeros(3), whitening)


def divide_estimates(posterior: PoseEstimate, predicted: PoseEstimate) -> Factor:
    """Return the factor whose product with `predicted` is `posterior`."""
    whitening = _compute_whitening(predicted.covariance)
    shift = np.subtract(posterior.pose, predicted.pose)
    shift[2:] = wrap_angles(shift[2:])
    covariance = whitening @ posterior.covariance.matrix @ whitening.T
    precision = np.linalg.inv(covariance + 1e-9 * np.eye(3))
    gradient = precision @ whitening @ shift
    return _convert_information(predicted.pose, whitening, gradient, precision - np.eye(3))


def create_match_factor(posterior: PoseEstimate, predicted: Covariance) -> tuple[Factor, float]:
    """Return a measurement of `posterior`'s pose, with the information that it adds to `predicted`.

    A scan match is not drawn towards the prediction in the directions that it observes. Most of
    its error is the map's, which consecutive scans share and no averaging reduces. The factor
    omits that part, and its variance (m² per axis) is returned.
    """
    pose, covariance = posterior
    minor_variance = covariance.xx + covariance.yy - covariance.major_axis_sigma**2
    variance = PARAMETERS.map_variance_fraction * minor_variance
    removed = Covariance(xx=-variance, yy=-variance)
    own, prior = (PoseEstimate(pose, total.add(removed)) for total in (covariance, predicted))
    return divide_estimates(own, prior), variance


def fit_likelihood(applied: AppliedObservation, tracker: PoseTracker) -> Factor:
    """Fit a quadratic to the log-likelihood, at samples of the prediction with posterior weights.

    That is exact for a Gaussian. The particles' moments have a sampling error, which would add up
    to false information over many measurements, so they serve only if few samples have weight.
    """
    observation, context, _ = applied
    predicted, normals = context.predicted or tracker.estimate, _get_normals()
    whitening = _compute_whitening(predicted.covariance)
    calibration = tracker.get_calibration()
    center: Array = np.subtract(predicted.pose, (*context.origin, 0.0))
    offsets: Array = np.linalg.solve(whitening, normals)
    states: States = np.empty((3 + len(calibration), PARAMETERS.sample_count), np.float32)
    states[:3], states[3:] = offsets + center[:, None], calibration[:, None]
    log_likelihoods = observation.log_likelihood(states).astype(float)
    if np.isfinite(peak := log_likelihoods.max()):
        weights = np.exp(log_likelihoods - peak)
        if weights.sum() ** 2 > PARAMETERS.min_effective_count * (weights @ weights):
            gradient, information = _fit_quadratic(normals, weights)
            return _convert_information(predicted.pose, whitening, gradient, information)
    return divide_estimates(tracker.estimate, predicted)


def _fit_quadratic(samples: Array, weights: Array) -> tuple[Array, Array]:
    """Fit gᵀx − xᵀΛx / 2 to the logarithm of `weights` (n,) at `samples` (3, n). Return g and Λ."""
    rows, columns = np.triu_indices(3)
    terms = np.vstack([samples, samples[rows] * samples[columns], np.ones(len(weights))])
    weighted, logarithms = terms * weights, np.log(weights + 1e-300)
    solution = np.linalg.solve(weighted @ terms.T, weighted @ logarithms)
    triangle = np.zeros((3, 3))
    triangle[rows, columns] = solution[3:-1]
    return solution[:3], -triangle - triangle.T


def _convert_information(
    reference: Pose, whitening: Array, gradient: Array, information: Array
) -> Factor:
    """Return the factor of a quadratic log-likelihood in `whitening` (pose − `reference`)."""
    values, axes = np.linalg.eigh(information)
    slopes = gradient @ axes
    # Where the curvature is negative, as for an outlier, the slope must still end somewhere.
    roots = np.sqrt(np.maximum(values, np.abs(slopes) / PARAMETERS.max_offset_sigmas) + 1e-12)
    return _create_factor(reference, slopes / roots, roots[:, None] * axes.T @ whitening)


def _create_factor(reference: Pose, offsets: Array, matrix: Array) -> Factor:
    constants = *reference, *offsets.tolist(), *matrix.ravel().tolist()
    return Factor(compute_pose_residuals, Pose(), constants)


def _compute_whitening(covariance: Covariance) -> Array:
    """Return the matrix W (3, 3) for which W P Wᵀ = I."""
    variances, axes = np.linalg.eigh(covariance.matrix)
    whitening: Array = (axes / np.sqrt(variances.clip(PARAMETERS.min_sigma**2))).T
    return whitening


@cache
def _get_normals() -> Array:
    """Return fixed standard normal samples (3, n)."""
    return np.random.default_rng(0).standard_normal((3, PARAMETERS.sample_count))
