"""Pose tracking: a filter anchored in the global frame and in time. Only it writes pose rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import UnusableError
from pf_localization.localizer.motion_sources import MotionSample
from pf_localization.localizer.outputs import Hypothesis
from pf_localization.models.consistency import Consistency
from pf_localization.models.context import Context
from pf_localization.models.geometry import (
    Pose,
    PoseEstimate,
    Transform3D,
    compose_poses,
    wrap_angle,
)
from pf_localization.models.motion.odometry import MotionModel
from pf_localization.models.records import SECOND
from pf_localization.models.sampling import sample_gaussian_poses
from pf_localization.models.sensor import Observation
from pf_localization.settings import setting
from pf_localization.smc.estimates import compute_moments, find_modes, unwrap_angles
from pf_localization.smc.filter import FilterSettings, ParticleFilter
from pf_localization.smc.particles import Particles, States, Values
from pf_localization.smc.random import Random
from pf_localization.smc.resampling import resample_systematic


@dataclass(frozen=True)
class TrackerParameters:
    # x (m), y (m), yaw (rad). They are nav2_amcl's, so that pf_err and pf_z mean the same.
    kld_bin_sizes: tuple[float, ...] = (0.5, 0.5, math.radians(10))
    mode_resolution: float = 0.25  # m or rad: half a KLD bin; narrower particle sets are one mode
    max_origin_distance_m: float = 100.0  # float32 still resolves 10 µm there
    # Yaw is unwrapped again beyond either, before it can straddle ±π or lose precision.
    max_yaw_variance: float = 0.1  # rad²
    max_yaw_rad: float = 10.0


PARAMETERS = TrackerParameters()


@dataclass(frozen=True)
class EstimateSettings:
    """The estimate"""

    estimate: str = setting(
        "mode",
        "The pose published: the mean of the heaviest `mode`, the `mean` of all particles, or the "
        "`heaviest` particle.",
        choices=("mode", "mean", "heaviest"),
    )


class PoseTracker(ABC):
    """A filter's belief at the motion `sample`. Its x and y are measured from `origin`.

    `estimate` is the pose to publish, `moments` the mean and covariance of the whole belief, and
    `modes` its modes, heaviest first. The filter moves only when an update or a long increment
    requires it, so odometry messages cost almost nothing.
    """

    estimate: PoseEstimate
    moments: PoseEstimate
    modes: list[Hypothesis]
    odometry_log_likelihood_ratio = 0.0  # of the last update, for the integrity monitor
    requires_yaw = True  # to follow the motion, and so to converge

    def __init__(
        self,
        context: Context,
        motion: MotionModel,
        origin: tuple[float, float],
        sample: MotionSample,
    ) -> None:
        self.context, self.motion, self.origin, self.sample = context, motion, origin, sample

    @property
    def particle_count(self) -> int:
        return 0

    @property
    def effective_size(self) -> float:
        return 0.0

    def configure(self, context: Context) -> None:
        self.context = context

    def predict_estimate(self, sample: MotionSample) -> PoseEstimate:
        """Return `estimate` propagated to `sample`, forward or back. The filter does not move."""
        if sample is self.sample:
            return self.estimate
        return self.motion.predict(self.estimate, self.sample.get_increment(sample))

    def predict_if_due(self, sample: MotionSample) -> None:
        """Move the filter to `sample` if the increment without a measurement has grown long."""
        duration_s = (sample.stamp - self.sample.stamp) / SECOND
        if self.motion.is_step_due(self.sample.pose, sample.pose, duration_s):
            self._predict(sample)

    def compensate_delay(
        self, mount: Transform3D, sample: MotionSample
    ) -> tuple[Transform3D, MotionSample]:
        """Return the extrinsics and the sample that apply a measurement of a past `sample`.

        Moving the sensor back is cheaper than moving each particle.
        """
        motion = self.sample.pose.get_relative_pose(sample.pose)
        return Transform3D.from_pose(motion).compose(mount), self.sample

    @abstractmethod
    def update(self, observation: Observation, sample: MotionSample) -> Consistency:
        """Move to `sample` and apply `observation`. Raises `UnusableError`."""

    def get_calibration(self) -> Values:
        """Return the mean of the rows after the pose."""
        particles = self._allocate_rows()
        mean: Values = particles.states[3:] @ particles.weights
        return mean

    def sample_poses(self, limit: int, sample: MotionSample, random: Random) -> NDArray[np.float64]:
        """Draw up to `limit` global poses (3, n) from the belief, propagated to `sample`."""
        return sample_gaussian_poses(self.predict_estimate(sample), limit, random)

    @abstractmethod
    def _predict(self, sample: MotionSample) -> None: ...

    def _get_particles(self) -> Particles:
        """Return the particles that hold the calibration rows. The default calibrates nothing."""
        return Particles(np.zeros((3, 1), np.float32))

    def _allocate_rows(self) -> Particles:
        """Append zero rows for models that have started since the particles were created."""
        particles = self._get_particles()
        if missing_count := self.context.layout.row_count - len(particles.states):
            particles.states = np.pad(particles.states, ((0, missing_count), (0, 0)))
        return particles

    def _build_estimate(
        self, mean: NDArray[np.floating], matrix: NDArray[np.floating]
    ) -> PoseEstimate:
        """Convert the mean and covariance `matrix` of the estimated rows to the global frame."""
        (x, y, yaw), covariance = self.motion.complete_pose(mean, matrix, self.sample.pose.yaw)
        pose = Pose(self.origin[0] + x, self.origin[1] + y, wrap_angle(yaw))
        return PoseEstimate(pose, covariance.make_positive_definite())


TrackerFactory = Callable[[Context, MotionModel, PoseEstimate, MotionSample], PoseTracker]


class ParticleTracker(PoseTracker):
    """The particle filter, started from global `poses` (3, n)."""

    def __init__(
        self,
        context: Context,
        motion: MotionModel,
        poses: NDArray[np.float64],
        sample: MotionSample,
    ) -> None:
        x, y = poses[:2].mean(axis=1).tolist()
        super().__init__(context, motion, (x, y), sample)
        states = np.zeros((context.layout.row_count, poses.shape[1]), np.float32)
        states[:3] = poses - [[x], [y], [0]]
        states[motion.pose_size : 3] = sample.pose.yaw
        self._filter = ParticleFilter(
            states,
            context.settings.of(FilterSettings),
            context.random,
            PARAMETERS.kld_bin_sizes[: motion.pose_size],
            context.logged_warnings,
        )
        self._odometry_evidence = 0.0  # the sum of those ratios
        self._summarize_particles()

    @classmethod
    def from_estimate(
        cls, context: Context, motion: MotionModel, prior: PoseEstimate, sample: MotionSample
    ) -> "ParticleTracker":
        """Start from a Gaussian `prior`."""
        count, size = context.settings.of(FilterSettings).max_particles, motion.pose_size
        tracker = cls(context, motion, sample_gaussian_poses(prior, count, context.random), sample)
        mean = np.subtract(prior.pose, (*tracker.origin, 0))
        tracker._filter.prior = mean[:size], prior.covariance.matrix[:size, :size]
        return tracker

    @property
    def particle_count(self) -> int:
        return len(self._filter.particles)

    @property
    def effective_size(self) -> float:
        return self._filter.particles.effective_size

    def configure(self, context: Context) -> None:
        self.context, self._filter.settings = context, context.settings.of(FilterSettings)

    def update(self, observation: Observation, sample: MotionSample) -> Consistency:
        particle_filter, motion = self._filter, self.motion
        transition = motion.create_transition(self.sample.get_increment(sample), observation)
        count, kernel = observation.particle_count, observation.resampling_kernel
        if motion.is_calibrating:  # The calibration rows need both, whichever sensor this is.
            count = count or particle_filter.settings.max_particles
            kernel = kernel or particle_filter.kernel
        self._allocate_rows()
        log_evidence = particle_filter.step(transition, observation, count)
        self.sample, particle_filter.kernel = sample, kernel
        self._summarize_particles()
        if not math.isfinite(log_evidence):
            raise UnusableError("no particle explains it", "check the sensor's values")
        posterior = particle_filter.particles
        self._apply_refinement(observation.refine_estimate(self.estimate))
        if (offsets := observation.get_pose_offsets(posterior)) is not None:
            posterior.states[:3] += offsets
            posterior.likelihood_terms = None
        observation.update_calibration(posterior)
        result = observation.test_consistency(posterior)
        evidence = motion.update_calibration(posterior)
        self.odometry_log_likelihood_ratio = evidence - self._odometry_evidence
        self._odometry_evidence = evidence
        x, y = self.estimate.pose.x - self.origin[0], self.estimate.pose.y - self.origin[1]
        if math.hypot(x, y) > PARAMETERS.max_origin_distance_m:
            posterior.states[:2] -= np.array([[round(x)], [round(y)]], np.float32)
            self.origin = self.origin[0] + round(x), self.origin[1] + round(y)
        return result

    def sample_poses(self, limit: int, sample: MotionSample, random: Random) -> NDArray[np.float64]:
        particles = self._filter.particles
        indices = resample_systematic(particles.weights, min(limit, len(particles)), random)
        poses = particles.states[:3, indices] + np.array([*self.origin, 0])[:, None]
        return compose_poses(poses, self.sample.pose.get_relative_pose(sample.pose))

    def sample_states(self) -> States:
        """Draw `max_particles` equally weighted states (rows, particles)."""
        particles, count = self._allocate_rows(), self._filter.settings.max_particles
        indices = resample_systematic(particles.weights, count, self.context.random)
        return particles.states.take(indices, axis=1)

    def _predict(self, sample: MotionSample) -> None:
        self.estimate = self.predict_estimate(sample)
        transition = self.motion.create_transition(self.sample.get_increment(sample), None)
        self._allocate_rows()
        self._filter.predict(transition)
        self.sample = sample
        if self.motion.is_calibrating:
            self._summarize_particles()

    def _get_particles(self) -> Particles:
        return self._filter.particles

    def _apply_refinement(self, refined: PoseEstimate) -> None:
        """Adopt `refined` as the estimate, and shift the particles and the first mode to it."""
        previous, pose, self.estimate = self.estimate.pose, refined.pose, refined
        if pose is previous:
            return
        shift = [pose.x - previous.x], [pose.y - previous.y], [wrap_angle(pose.yaw - previous.yaw)]
        self._filter.particles.states[:3] += np.array(shift, np.float32)
        if len(self.modes) > 1:
            self.modes[0] = self.modes[0]._replace(pose=pose)
            if math.hypot(*previous.get_relative_pose(pose)) > 2 * PARAMETERS.mode_resolution:
                del self.modes[1:]  # No mode was at the refined pose.

    def _summarize_particles(self) -> None:
        particles = self._filter.particles
        states, weights = particles.states[: self.motion.pose_size], particles.weights
        moments = compute_moments(states, weights)
        estimate = self._build_estimate(moments.mean, moments.covariance)
        if len(states) > 2 and (
            estimate.covariance.aa > PARAMETERS.max_yaw_variance
            or abs(moments.mean.item(2)) > PARAMETERS.max_yaw_rad
        ):
            unwrap_angles(states[2], weights)
            moments = compute_moments(states, weights)
            estimate = self._build_estimate(moments.mean, moments.covariance)
        self.moments = self.estimate = estimate
        self.modes = [Hypothesis(estimate.pose, 1.0)]
        method = self.context.settings.of(EstimateSettings).estimate
        xx, _, _, yy, _, aa = estimate.covariance
        if method == "heaviest":
            self.estimate = self._build_estimate(states[:, weights.argmax()], moments.covariance)
        elif method == "mode" and xx + yy + aa > PARAMETERS.mode_resolution**2:
            modes = find_modes(states, weights, moments, PARAMETERS.mode_resolution)
            if len(modes) > 1:
                self.estimate = self._build_estimate(modes[0].mean, modes[0].covariance)
                self.modes = [
                    Hypothesis(self._build_estimate(mean, covariance).pose, mass)
                    for mass, mean, covariance in modes
                ]
