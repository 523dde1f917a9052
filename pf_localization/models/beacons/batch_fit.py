"""Robust least squares of one pose to a window of ranges, from many initial values at once.

The odometry between the ranges is a rigid trajectory. Points are x + iy.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.beacons.parameters import PARAMETERS
from pf_localization.models.beacons.parameters import VERIFICATION_PARAMETERS as VERIFICATION
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate
from pf_localization.models.noise_estimation import Array


class RangeSample(NamedTuple):
    """An uncalibrated range (m), from `sensor_pose` in the odometry frame and at `height` (m)."""

    name: str
    time_s: float
    distance: float
    sensor_pose: Pose
    height: float


class BatchFit(NamedTuple):
    """Local optima, with shape (hypotheses, initial values, ...).

    Attributes:
        states: The sensor's global x, y (m) and yaw (rad), the scale error and the bias (m).
        information: The inverse covariances of `states`.
        costs: Negative log-posteriors, up to a common constant.
        noise_factors: The estimated σ of the residuals over the expected one; at least 1.
    """

    states: Array
    information: Array
    costs: Array
    noise_factors: Array

    def get_estimate(self, index: tuple[int, int]) -> PoseEstimate:
        x, y, yaw = self.states[index][:3].tolist()
        covariance = Covariance.from_matrix(np.linalg.inv(self.information[index])[:3, :3])
        return PoseEstimate(Pose(x, y, math.remainder(yaw, math.tau)), covariance)


def fit_poses(
    samples: Sequence[RangeSample],
    targets: Array,
    is_used: NDArray[np.bool_],
    is_depth: NDArray[np.bool_],
    tracked: Pose,
    noise_m: float,
) -> BatchFit:
    """Fit the sensor's pose at the last of `samples`, whose ranges have a σ of at least `noise_m`.

    Each hypothesis has beacon positions `targets` (hypotheses, samples, 3), a mask `is_used`
    (hypotheses, samples), and `is_depth` (hypotheses,) for ranges along the sensor's x axis.
    """
    poses = np.array([samples[-1].sensor_pose.get_relative_pose(s.sensor_pose) for s in samples])
    lever_arms, axes = poses[:, 0] + 1j * poses[:, 1], np.exp(1j * poses[:, 2])
    measured = np.array([sample.distance for sample in samples])
    sigmas = np.hypot(noise_m, VERIFICATION.noise_slope * measured)
    sigmas = np.hypot(sigmas, VERIFICATION.odometry_error_ratio * np.abs(lever_arms))
    beacons = (targets[..., 0] + 1j * targets[..., 1])[:, None]
    height_squares = (targets[..., 2] - [sample.height for sample in samples])[:, None] ** 2 + 1e-6
    states = _create_initial_states(beacons[:, 0], np.where(is_used, measured, np.inf), tracked)
    mask, used_counts = is_used[:, None], is_used.sum(axis=1)[:, None, None]
    prior = np.array([0, 0, 0, PARAMETERS.scale_prior_sigma**-2, 0])
    prior[4] = PARAMETERS.shared_bias_prior_sigma_m**-2
    damping = np.diag(prior + np.array([1e-3, 1e-3, 1, 0, 0]))  # A parked robot has no yaw.
    factors = np.ones((*states.shape[:2], 1))
    jacobians = np.ones((*states.shape, len(samples)))
    for min_factor in VERIFICATION.annealing_factors:
        headings, gains = np.exp(1j * states[..., 2:3]), 1 + states[..., 3:4]
        arms = headings * lever_arms
        offsets = states[..., :1] + 1j * states[..., 1:2] + arms - beacons
        distances = np.sqrt(offsets.real**2 + offsets.imag**2 + height_squares)
        gradients = offsets / distances
        gradients[is_depth] = -headings[is_depth] * axes
        yaw_gradients = (gradients * arms.conj()).imag
        local = gradients[is_depth].conj() * offsets[is_depth]
        distances[is_depth] = local.real
        yaw_gradients[is_depth] += local.imag
        errors = (measured - gains * distances - states[..., 4:]) / sigmas
        for row, values in enumerate((gradients.real, gradients.imag, yaw_gradients)):
            jacobians[:, :, row] = gains * values
        jacobians[:, :, 3] = distances
        # Iteratively reweighted least squares, with a Cauchy loss that also gives the noise level.
        factors, squares = np.maximum(factors, min_factor), errors * errors
        weights = mask / (factors**2 + squares / VERIFICATION.loss_scale**2)
        variances = (weights * squares).sum(axis=2, keepdims=True) * factors**2 / used_counts
        weighted = jacobians * (weights / sigmas**2)[:, :, None]
        information = weighted @ jacobians.swapaxes(2, 3) + damping
        gradient = weighted @ (errors * sigmas)[..., None] - (prior * states)[..., None]
        states += np.linalg.solve(information, gradient)[..., 0]
        factors = np.sqrt(np.maximum(variances, 1))

    floors = np.where(errors > 0, *VERIFICATION.outlier_likelihoods)
    likelihoods = np.exp(-0.5 * squares / factors**2) / factors + floors
    ignored_costs = VERIFICATION.ignored_range_cost + np.log(factors)
    costs = np.where(mask, -np.log(likelihoods), ignored_costs).sum(axis=2)
    return BatchFit(states, information, costs + 0.5 * states**2 @ prior, factors[..., 0])


def _create_initial_states(beacons: NDArray[np.complex128], ranges: Array, tracked: Pose) -> Array:
    """Return `tracked`, and a grid of bearings and yaws around each row's nearest beacon."""
    rows, nearest = np.arange(len(ranges)), ranges.argmin(axis=1)
    angles = np.linspace(0, math.tau, VERIFICATION.initial_angle_count, endpoint=False) + 0.5
    bearings, yaws = (grid.ravel() for grid in np.meshgrid(angles, angles))
    positions = beacons[rows, nearest, None] + ranges[rows, nearest, None] * np.exp(1j * bearings)
    states = np.zeros((len(rows), 1 + len(yaws), 5))
    states[:, 0, :3] = tracked
    states[:, 1:, 0], states[:, 1:, 1], states[:, 1:, 2] = positions.real, positions.imag, yaws
    return states
