"""Pose tracking while nothing measures the motion: the constant-velocity filter, and the yaw.

The direction of travel is not the yaw of a hand-held or omnidirectional base, so the two are
independent. The filter tracks the first range or position sensor, whose path an unknown yaw does
not affect. Particles hold the yaw and the sensors' rows, and change only when one is observed.
"""

import cmath
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import UnusableError
from pf_localization.localizer.motion_sources import MotionSample
from pf_localization.localizer.outputs import Hypothesis
from pf_localization.localizer.pose_tracker import PARAMETERS as TRACKER_PARAMETERS
from pf_localization.localizer.pose_tracker import PoseTracker
from pf_localization.models.consistency import Consistency
from pf_localization.models.context import Context
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate, Transform3D, wrap_angle
from pf_localization.models.motion.constant_velocity import (
    ConstantVelocityFilter,
    Gaussian,
    KalmanObservation,
    SensorOffset,
    compute_separation,
)
from pf_localization.models.motion.odometry import MotionModel
from pf_localization.models.noise_estimation import Array
from pf_localization.models.records import SECOND
from pf_localization.models.sensor import Observation
from pf_localization.smc.estimates import compute_moments, unwrap_angles
from pf_localization.smc.filter import FilterSettings, Transition
from pf_localization.smc.particles import Particles, States, Values
from pf_localization.smc.random import Random
from pf_localization.smc.resampling import resample_systematic


@dataclass(frozen=True)
class VelocityTrackerParameters:
    # The yaw's σ grows linearly, as it does under a constant and unknown rate: that of a brisk
    # turn, or with a gyro that of an uncalibrated MEMS device's bias and scale error.
    turn_rate_sigma: float = 1.0  # rad/s
    gyro_bias_sigma: float = 0.01  # rad/s
    gyro_scale_sigma: float = 0.02
    unknown_yaw_sigma: float = 3.0  # rad: the wrapped normal is then uniform within 2%
    # The error of the last measured velocity: what 0.1 g changes in 0.3 s, and a scale error.
    velocity_sigma: float = 0.3  # m/s
    velocity_scale_sigma: float = 0.05
    max_step_s: float = 600.0  # a longer gap is a clock fault
    min_cluster_radius_m: float = 1.0  # modes that are closer are one solution
    mode_sigmas: float = 3.0  # within which a hypothesis belongs to the best one's mode
    # Weights that leave more of the position's variance are within the sampling error of none.
    max_variance_ratio: float = 0.9
    probe_count: int = 64  # particles that test whether a likelihood depends on the position


PARAMETERS = VelocityTrackerParameters()
_UNIFORM_YAW_VARIANCE = math.pi**2 / 3


class ConstantVelocityTracker(PoseTracker):
    """Starts from the base's `positions` with their `weights`, at an unknown velocity.

    `states` (rows, particles) are equally weighted. Their x and y are not used.
    """

    requires_yaw = False

    def __init__(
        self,
        context: Context,
        motion: MotionModel,
        weights: Array,
        positions: Gaussian,
        states: States,
        sample: MotionSample,
    ) -> None:
        super().__init__(context, motion, (0.0, 0.0), sample)
        self._belief = ConstantVelocityFilter(weights, positions)
        self._lever_arm: complex | None = None  # of the tracked point; None: the base, so far
        self._particles = Particles(states)
        self._kernel: Transition | None = None  # applied after the next resampling
        self._yaw, self._yaw_sigma = 0.0, PARAMETERS.unknown_yaw_sigma  # rad
        self._particle_yaw = self._yaw, self._yaw_sigma  # those two, when the particles last moved
        self._summarize_yaw()
        self._summarize_belief()

    @classmethod
    def from_seed(
        cls,
        context: Context,
        motion: MotionModel,
        poses: NDArray[np.float64],
        observation: Observation,
        sample: MotionSample,
    ) -> "ConstantVelocityTracker":
        """Start from the global `poses` (3, n) that `observation` has seeded."""
        states = np.zeros((context.layout.row_count, poses.shape[1]), np.float32)
        states[2] = poses[2]
        is_kalman = isinstance(observation, KalmanObservation)
        count = getattr(observation, "max_hypothesis_count", KalmanObservation.max_hypothesis_count)
        tracker = cls(context, motion, *_cluster_positions(poses[:2].T, count), states, sample)
        if is_kalman:
            tracker.update(observation, sample)
        return tracker

    @classmethod
    def from_tracker(
        cls, tracker: PoseTracker, states: States, sample: MotionSample
    ) -> "ConstantVelocityTracker":
        """Continue from `tracker`, with its particles `states`, at the last measured `sample`."""
        (x, y, yaw), covariance = tracker.predict_estimate(sample)
        positions = Gaussian(np.array([[x, y]]), covariance.matrix[None, :2, :2])
        result = cls(tracker.context, tracker.motion, np.ones(1), positions, states, sample)
        result._yaw, result._yaw_sigma = yaw, max(math.sqrt(covariance.aa), result._yaw_sigma)
        if (twist := tracker.motion.measured_velocity) is not None:
            ratio = math.hypot(PARAMETERS.velocity_scale_sigma, result._yaw_sigma)
            velocity = complex(twist.x, twist.y) * cmath.exp(1j * yaw)
            sigma = math.hypot(PARAMETERS.velocity_sigma, ratio * abs(velocity))
            result._belief.set_velocity(velocity, sigma)
        result._summarize_belief()
        return result

    @property
    def particle_count(self) -> int:
        return self._belief.weights.size

    @property
    def effective_size(self) -> float:
        return 1 / float(np.vdot(self._belief.weights, self._belief.weights))

    @property
    def velocity(self) -> Pose:
        """The mean twist in the base frame (m/s). The yaw rate is not estimated."""
        velocity = complex(*self._kinematics.mean[2:].tolist()) * cmath.exp(-1j * self._yaw)
        return Pose(velocity.real, velocity.imag, 0.0)

    def predict_estimate(self, sample: MotionSample) -> PoseEstimate:
        if sample.stamp == self.sample.stamp:
            return self.estimate
        kinematics = self._belief.extrapolate_kinematics(
            self._kinematics, self._get_duration(sample)
        )
        return self._create_estimate(kinematics, *self._predict_yaw(sample))

    def predict_if_due(self, sample: MotionSample) -> None:
        """Do nothing: a step of any length is exact."""

    def compensate_delay(
        self, mount: Transform3D, sample: MotionSample
    ) -> tuple[Transform3D, MotionSample]:
        """Turn the sensor back. `update` moves it back, at each Gaussian's own velocity."""
        rotation = Pose(yaw=sample.pose.yaw - self.sample.pose.yaw)
        return Transform3D.from_pose(rotation).compose(mount) if rotation.yaw else mount, sample

    def update(self, observation: Observation, sample: MotionSample) -> Consistency:
        """As in `PoseTracker`. A `sample` before the tracker's is that of a late measurement."""
        delay_s = max(-self._get_duration(sample), 0.0)
        if sample.stamp > self.sample.stamp:
            self._predict(sample)
        delay_s -= self._belief.lag_s
        try:
            if not isinstance(observation, KalmanObservation):
                return self._update_by_sampling(observation, delay_s)
            if observation.has_yaw:
                self._weight_particles(observation.compute_yaw_log_likelihood, delay_s)
                self._summarize_yaw()
            offset = self._compute_sensor_offset(observation.lever_arm, delay_s)
            return observation.update_filter(self._belief, offset)
        finally:
            self._summarize_belief()
            self.motion.tracked_velocity = self.velocity

    def sample_poses(self, limit: int, sample: MotionSample, random: Random) -> NDArray[np.float64]:
        yaw, sigma = self._predict_yaw(sample)
        yaws = random.normal(yaw, sigma, limit)
        if len(self.modes) > 1:
            points = self._draw_positions(
                limit, self._get_duration(sample) + self._belief.lag_s, random
            )
        else:
            mean, covariance = self._belief.extrapolate_kinematics(
                self._kinematics, self._get_duration(sample)
            )
            points = random.multivariate_normal(mean[:2], covariance[:2, :2], limit).dot([1, 1j])
        points -= (self._lever_arm or 0) * np.exp(1j * yaws)
        return np.array([points.real, points.imag, yaws])

    def _predict(self, sample: MotionSample) -> None:
        self._belief.predict(self._get_duration(sample))
        (self._yaw, self._yaw_sigma), self.sample = self._predict_yaw(sample), sample

    def _get_duration(self, sample: MotionSample) -> float:
        """Return the seconds from the tracker's sample to `sample`, which may be earlier."""
        return min((sample.stamp - self.sample.stamp) / SECOND, PARAMETERS.max_step_s)

    def _predict_yaw(self, sample: MotionSample) -> tuple[float, float]:
        """Return the yaw and its σ. Since `velocity` has no yaw rate, a rotation is the gyro's."""
        rotation = wrap_angle(sample.pose.yaw - self.sample.pose.yaw)
        rate = PARAMETERS.gyro_bias_sigma if abs(rotation) > 1e-12 else PARAMETERS.turn_rate_sigma
        sigma = self._yaw_sigma + rate * abs(self._get_duration(sample))
        sigma += PARAMETERS.gyro_scale_sigma * abs(rotation)
        return wrap_angle(self._yaw + rotation), min(sigma, PARAMETERS.unknown_yaw_sigma)

    def _compute_sensor_offset(self, lever_arm: complex, delay_s: float) -> SensorOffset:
        """The first call moves the tracked point from the base to `lever_arm`."""
        if self._lever_arm is None:
            self._lever_arm = lever_arm
            mean, covariance = _rotate_lever_arm(lever_arm, self._yaw, self._yaw_sigma)
            self._belief.means[..., :2] += mean.real, mean.imag
            self._belief.covariances[..., :2, :2] += covariance.matrix[:2, :2]
        if lever_arm == self._lever_arm:
            return SensorOffset(0j, 0.0, delay_s)
        difference = lever_arm - self._lever_arm
        mean, covariance = _rotate_lever_arm(difference, self._yaw, self._yaw_sigma)
        return SensorOffset(mean, covariance.major_axis_sigma**2, delay_s)

    def _update_by_sampling(self, observation: Observation, delay_s: float) -> Consistency:
        """Weight particles as `ParticleTracker` does, and correct the filter by their moments."""
        posterior, prior_weights = self._weight_particles(observation.log_likelihood, delay_s)
        self._kernel = observation.resampling_kernel
        states = posterior.states
        if _depends_on_position(observation, states):
            self._correct_position(posterior, prior_weights, delay_s)
        self._summarize_yaw()
        estimate = self._create_estimate(self._belief.get_kinematics())
        x, y, yaw = np.subtract(observation.refine_estimate(estimate).pose, estimate.pose).tolist()
        self._belief.means[..., :2] += x, y
        states[:3] += np.array([[x], [y], [wrap_angle(yaw)]], np.float32)
        if (offsets := observation.get_pose_offsets(posterior)) is not None:
            states[:3] += offsets
        observation.update_calibration(posterior)
        result = observation.test_consistency(posterior)
        self._summarize_yaw()
        return result

    def _weight_particles(
        self, log_likelihood: Callable[[States], Values], delay_s: float
    ) -> tuple[Particles, Values]:
        """Bring the particles up to date, and weight them. Also return their prior weights."""
        particles, random = self._allocate_rows(), self.context.random
        count, settings = len(particles), self.context.settings.of(FilterSettings)
        if particles.effective_size < settings.resample_threshold * count:
            particles.select_ancestors(resample_systematic(particles.weights, count, random))
            if self._kernel:
                self._kernel.move(particles.states, random)
        states, prior_weights = particles.states, particles.weights
        (yaw, sigma), self._particle_yaw = self._particle_yaw, (self._yaw, self._yaw_sigma)
        added_sigma = math.sqrt(max(self._yaw_sigma**2 - sigma**2, 0.0))
        states[2] += wrap_angle(self._yaw - yaw) + added_sigma * random.draw_normals(1, count)[0]
        points = self._draw_positions(len(particles), -delay_s, random) - complex(*self.origin)
        if self._lever_arm:
            points -= self._lever_arm * np.exp(1j * states[2])
        states[0], states[1] = points.real, points.imag
        particles.log_evidence = particles.reweight(log_likelihood(states))
        if not math.isfinite(particles.log_evidence):
            raise UnusableError("no particle explains it", "check the sensor's values")
        return particles, prior_weights

    def _correct_position(
        self, posterior: Particles, prior_weights: Values, delay_s: float
    ) -> None:
        """Apply the linear measurement that changes the moments as the weights have."""
        belief, (x, y, yaws) = self._belief, posterior.states[:3]
        points = x + 1j * y + (self._lever_arm or 0) * np.exp(1j * yaws)
        positions = np.array([points.real, points.imag])
        prior = compute_moments(positions, prior_weights)
        updated = compute_moments(positions, posterior.weights)
        whitening = np.linalg.inv(np.linalg.cholesky(prior.covariance + 1e-9 * np.eye(2)))
        ratios, axes = np.linalg.eigh(whitening @ updated.covariance @ whitening.T)
        ratios = np.minimum(ratios + posterior.effective_size**-2, PARAMETERS.max_variance_ratio)
        ratios, projection = np.maximum(ratios, 1 / len(posterior)), axes.T @ whitening
        measured = projection @ (updated.mean - prior.mean) / (1 - ratios)
        predicted = SensorOffset(0j, 0.0, delay_s).get_positions(belief.means)
        innovations = measured - (predicted - self.origin - prior.mean) @ projection.T
        jacobian = np.zeros((2, belief.means.shape[-1]))
        jacobian[:, :2], jacobian[:, 2:4] = projection, -delay_s * projection
        cross, covariances = belief.project_covariances(jacobian)
        precisions = np.linalg.inv(covariances + np.diag(ratios / (1 - ratios)))
        squares = np.einsum("...i,...ij,...j", innovations, precisions, innovations)
        densities = np.sqrt(np.linalg.det(precisions)) * np.exp((squares.min() - squares) / 2)
        belief.apply_measurement(
            cross, innovations, precisions, np.ones_like(squares), densities + 1e-100
        )
        belief.fix_age_s = 0.0

    def _draw_positions(
        self, count: int, duration_s: float, random: Random
    ) -> NDArray[np.complex128]:
        """Draw the tracked point's global x + iy, `duration_s` later at a constant velocity."""
        belief = self._belief
        projection = np.eye(2, 4) + duration_s * np.eye(2, 4, k=2)
        means = (belief.means[..., :4] @ projection.T).dot([1, 1j]).ravel()
        covariances = projection @ belief.covariances[..., :4, :4] @ projection.T
        columns = np.dot([1, 1j], np.linalg.cholesky(covariances.reshape(-1, 2, 2)))
        indices = random.choice(len(means), count, p=belief.weights.ravel())
        normals = random.draw_normals(2, count)
        points: NDArray[np.complex128] = means[indices] + (columns[indices].T * normals).sum(axis=0)
        return points

    def _get_particles(self) -> Particles:
        return self._particles

    def _summarize_yaw(self) -> None:
        """Fit a wrapped normal. A mean within its sampling error of none keeps the previous yaw."""
        particles = self._particles
        yaws, weights = particles.states[2], particles.weights
        unwrap_angles(yaws, weights)
        center = float(yaws.dot(weights))
        offsets = (yaws - center).astype(np.float64)
        mean = complex(np.cos(offsets).dot(weights), np.sin(offsets).dot(weights))
        length = min(abs(mean) / float(weights.sum(dtype=np.float64)), 1 - 1e-12)
        if length < 3 / math.sqrt(len(particles)):
            self._yaw_sigma = PARAMETERS.unknown_yaw_sigma
        else:
            self._yaw = wrap_angle(center + cmath.phase(mean))
            self._yaw_sigma = math.sqrt(-2 * math.log(length))
        self._particle_yaw = self._yaw, self._yaw_sigma

    def _summarize_belief(self) -> None:
        belief = self._belief
        self._kinematics = belief.get_kinematics()
        self.moments = self.estimate = self._create_estimate(self._kinematics)
        self.modes = [Hypothesis(self.estimate.pose, 1.0)]
        if len(belief.weights) > 1:
            masses = belief.weights.sum(axis=(1, 2))
            order = np.argsort(-masses).tolist()
            best = belief.get_kinematics(order[:1])
            near, self.modes = order[:1], []
            for index in order[1:]:
                gaussian = belief.get_kinematics([index])
                if compute_separation(best, gaussian.mean) < PARAMETERS.mode_sigmas:
                    near.append(index)
                else:
                    self.modes.append(
                        Hypothesis(self._create_estimate(gaussian).pose, masses.item(index))
                    )
            self._kinematics = belief.get_kinematics(near)
            self.estimate = self._create_estimate(self._kinematics)
            self.modes.insert(0, Hypothesis(self.estimate.pose, float(masses[near].sum())))
        x, y, _ = self.estimate.pose
        if math.dist((x, y), self.origin) > TRACKER_PARAMETERS.max_origin_distance_m:
            self.origin = float(round(x)), float(round(y))

    def _create_estimate(
        self, kinematics: Gaussian, yaw: float | None = None, sigma: float | None = None
    ) -> PoseEstimate:
        """Return the base's pose, at the tracker's `yaw` and its `sigma` unless they are given."""
        yaw, sigma = self._yaw if yaw is None else yaw, sigma or self._yaw_sigma
        x, y = kinematics.mean[:2].tolist()
        (xx, xy), (_, yy) = kinematics.covariance[:2, :2].tolist()
        covariance = Covariance(xx, xy, 0.0, yy, 0.0, min(sigma**2, _UNIFORM_YAW_VARIANCE))
        if self._lever_arm:
            mean, added = _rotate_lever_arm(self._lever_arm, yaw, sigma)
            x, y, covariance = x - mean.real, y - mean.imag, covariance.add(added)
        return PoseEstimate(Pose(x, y, yaw), covariance.make_positive_definite())


def _depends_on_position(observation: Observation, states: States) -> bool:
    """Exchange the positions of some particles, which changes no likelihood of a heading."""
    original = states[:, : PARAMETERS.probe_count].copy()
    exchanged = original.copy()
    exchanged[:2] = original[:2, ::-1]
    return not np.array_equal(
        observation.log_likelihood(original), observation.log_likelihood(exchanged)
    )


def _rotate_lever_arm(lever_arm: complex, yaw: float, sigma: float) -> tuple[complex, Covariance]:
    """Return the mean and covariance of `lever_arm` (m) after a rotation by `yaw` ± `sigma`."""
    rotated, squared_length = lever_arm * cmath.exp(1j * yaw), math.exp(-(sigma**2))
    scale = abs(lever_arm) ** 2 / 2
    covariance = Covariance(scale * (1 - squared_length) ** 2, yy=scale * (1 - squared_length**2))
    return rotated * math.sqrt(squared_length), covariance.rotate(cmath.phase(rotated))


def _cluster_positions(points: Array, max_count: int) -> tuple[Array, Gaussian]:
    """Fit up to `max_count` Gaussians to `points` (n, 2), around farthest-point centres."""
    distances = np.linalg.norm(points - points[0], axis=1)
    labels = np.zeros(len(points), np.intp)
    for label in range(1, max_count):
        if distances.max() < PARAMETERS.min_cluster_radius_m:
            break
        candidates = np.linalg.norm(points - points[distances.argmax()], axis=1)
        labels[candidates < distances] = label
        distances = np.minimum(candidates, distances)
    clusters = [points[labels == label] for label in range(labels.max() + 1)]
    # A cluster of few points gets the mean variance within the clusters.
    floor = (np.square(distances).mean() / 2 + 1e-6) * np.eye(2)
    covariances = [
        np.cov(cluster.T, bias=True) + floor / len(cluster) ** 0.5 for cluster in clusters
    ]
    means = np.array([cluster.mean(axis=0) for cluster in clusters])
    return np.bincount(labels) / len(points), Gaussian(means, np.array(covariances))
