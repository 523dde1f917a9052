"""The error model of one topic's headings: an offset, a Gauss-Markov error and white noise."""

import math
from typing import NamedTuple

import numpy as np

from pf_localization.models.context import Context, UpdateContext
from pf_localization.models.geometry import Pose, PoseEstimate
from pf_localization.models.heading.parameters import PARAMETERS
from pf_localization.models.noise_estimation import NoiseVariances
from pf_localization.smc.particles import Particles, States, Values


class Offset(NamedTuple):
    """The constant part of yaw − heading (rad), and its variance."""

    mean: float
    variance: float


class BiasPrediction(NamedTuple):
    """The Kalman prediction at one heading: bias = `decays` * rows + `constants`, (2, 1) each."""

    decays: States
    constants: States
    covariance: tuple[float, float, float]  # offset, cross term, Gauss-Markov error (rad²)
    innovation_variance: float
    noise: NoiseVariances  # rad²
    offset_variance_rate: float  # rad²/s, since the previous heading


class HeadingBiasEstimator:
    """A Kalman filter per particle for the offset and the Gauss-Markov error, in two `rows`.

    The heading observes only the yaw less their sum. It therefore constrains changes of the yaw
    at once, and the yaw itself as other sensors reveal the offset.
    """

    def __init__(self, context: Context, prior: Offset) -> None:
        self.rows, self.offset = context.claim_rows(2), prior
        self._covariance: tuple[float, float, float] | None = None
        self._odometry = self._parked_pose = Pose()
        self._rotation_rad, self._held_s, self._is_moving = 0.0, 0.0, False
        self._held_offset: Offset | None = None
        self._random, self._collapse_count = context.random, 0

    @property
    def is_started(self) -> bool:
        return self._covariance is not None

    def restart(self) -> None:
        """Discard the rows. The next heading starts them from `offset`."""
        self._covariance = self._held_offset = None

    def record_motion(
        self, update: UpdateContext, predicted: PoseEstimate, previous: Pose, interval_s: float
    ) -> None:
        """Detect an unobservable offset: at standstill, in dead reckoning, or with no odometry.

        `previous` is the estimate after the last heading. Unless another sensor has updated the
        particles since, the odometry alone leads from it to `predicted`.
        """
        odometry = update.odometry
        step = self._odometry.get_relative_pose(odometry)
        self._odometry, self._rotation_rad = odometry, abs(step.yaw)
        correction = previous.compose(step).get_relative_pose(predicted.pose)
        motion = self._parked_pose.get_relative_pose(odometry)
        self._held_s += interval_s
        self._is_moving = math.hypot(*motion) > PARAMETERS.standstill_tolerance
        if self._is_moving:
            self._parked_pose = odometry
            if update.is_motion_measured and math.hypot(*correction) > 1e-6:
                self._held_s, self._held_offset = 0.0, None
        is_yaw_known = predicted.covariance.aa < PARAMETERS.max_variance
        has_settled = self.is_started and self._held_s > PARAMETERS.standstill_time_s
        if self._held_offset is None and (
            has_settled or not (is_yaw_known and update.is_motion_measured)
        ):
            self._held_offset = self.offset

    def predict_bias(self, interval_s: float, noise: NoiseVariances) -> BiasPrediction:
        """Predict over `interval_s`. `noise` (rad²) has the Gauss-Markov error's variance."""
        growth = 0.0
        if self._covariance is None:
            decays, constant = (0.0, 0.0), self.offset.mean
            offset, cross, error = self.offset.variance, 0.0, noise.bias
        else:
            decay = math.exp(-interval_s / PARAMETERS.correlation_time_s)
            decays, constant, (offset, cross, error) = (1.0, decay), 0.0, self._covariance
            # A magnetic compass's deviation depends on the direction, and scales with its noise.
            growth = noise.bias * self._rotation_rad + PARAMETERS.offset_variance_rate * interval_s
            offset += self._is_moving * growth
            cross, error = decay * cross, noise.bias + decay**2 * (error - noise.bias)
            if (held := self._held_offset) and self._is_moving:
                self._held_offset = Offset(held.mean, held.variance + growth)
        coefficients = np.array([decays, (constant, 0.0)], np.float32)[:, :, None]
        white = max(noise.white, PARAMETERS.min_white_fraction * self.offset.variance)
        total = offset + 2 * cross + error + white
        rate = self._is_moving * growth / interval_s if interval_s else 0.0
        return BiasPrediction(
            coefficients[0], coefficients[1], (offset, cross, error), total, noise, rate
        )

    def update_bias(
        self, prediction: BiasPrediction, posterior: Particles, innovations: Values, inliers: Values
    ) -> None:
        """Apply `innovations` (particles,) in rad, each with its probability of an inlier."""
        (offset, cross, error), total = prediction.covariance, prediction.innovation_variance
        first, second = offset + cross, cross + error
        rows, weights = posterior.states[self.rows], posterior.weights
        rows *= prediction.decays
        rows += prediction.constants
        rows += np.array([[first / total], [second / total]], np.float32) * (inliers * innovations)
        gain = float(inliers.dot(weights)) / total
        offset -= gain * first**2
        self._covariance = offset, cross - gain * first * second, error - gain * second**2
        mean = float(rows[0].dot(weights))
        self.offset = Offset(mean, offset + float(np.square(rows[0] - mean).dot(weights)))

    def restore_held_offset(self, posterior: Particles) -> States | None:
        """Undo the random walk that resampling gives an unobservable offset's mean and variance.

        Return the pose offsets (3, particles). The position follows its regression on the offset.
        """
        target, states, weights = self._held_offset, posterior.states, posterior.weights
        if target is None or self._covariance is None:
            return None
        offsets = states[self.rows.start]
        mean = float(offsets.dot(weights))
        deviations = offsets - mean
        variance = float(np.square(deviations).dot(weights))
        target_variance = target.variance - self._covariance[0]
        # One collapse of the variance is sampling error. Several mean that the yaw is measured.
        self._collapse_count = self._collapse_count + 1 if 4 * variance < target_variance else 0
        if self._collapse_count > 2 or min(variance, target_variance) < 1e-10:
            self._held_offset, self._collapse_count = None, 0
            return None
        # The posterior is Gaussian, and mixing in new samples keeps the particles so.
        fraction = PARAMETERS.renewal_fraction
        samples = math.sqrt(fraction) * self._random.draw_normals(1, len(weights))[0]
        samples += math.sqrt((1 - fraction) / variance) * deviations
        samples -= samples.dot(weights)
        samples *= math.sqrt(target_variance / float(np.square(samples).dot(weights)))
        changes = target.mean + samples - offsets
        offsets += changes
        slopes = states[:3] - states[:3].dot(weights)[:, None]
        slopes = slopes.dot(weights * deviations) / variance
        slopes[2] = 1  # exactly, so that the heading cannot observe the change
        pose_offsets: States = slopes[:, None] * changes
        return pose_offsets
