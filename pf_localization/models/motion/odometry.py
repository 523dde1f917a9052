"""Motion models: how an odometry increment moves the particles, and with how much noise."""

import cmath
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.context import Context
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate, make_tuple, wrap_angle
from pf_localization.models.motion.calibration import (
    Noise,
    OdometryCalibration,
    apply_body_increments,
    compute_motion_duration,
)
from pf_localization.models.sensor import Observation, SlipTransition
from pf_localization.settings import setting
from pf_localization.smc.memory import split_into_blocks
from pf_localization.smc.particles import Particles, States
from pf_localization.smc.protocols import Transition
from pf_localization.smc.random import Random

OMNIDIRECTIONAL = ("omnidirectional", "nav2_amcl::OmniMotionModel")


@dataclass(frozen=True)
class OdometryParameters:
    """The values are empirical."""

    # Beyond any of these, one increment does not represent the path.
    max_step_m: float = 1.0
    max_step_rad: float = 0.5
    max_step_s: float = 1.5
    idle_variance_rate: float = 1e-5  # m²/s and rad²/s, added even when parked
    lateral_noise_ratio: float = 0.5  # to the forward σ, for a differential drive
    calibration_pause_s: float = 2.0  # after an observation with a slip model
    # On the forward σ during that pause. Otherwise, in a corridor, the uncalibrated scale error
    # would be attributed to the other sensor.
    paused_noise_factor: float = 5.0
    # While calibrating: the distance that adds the same variance as a radian of rotation does to
    # the position, and as a second of motion does to the yaw.
    distance_per_radian_m: float = 1.0
    distance_per_second_m: float = 0.3
    # Unmeasured motion has a white acceleration, which changes the velocity by 1 m/s and 1 rad/s
    # in 1 s. The velocity's error accumulates for at most `max_step_s`.
    acceleration_density: float = 1.0  # m²/s³ and rad²/s³
    velocity_time_constant_s: float = 0.2  # of the low-pass filter on the measured velocity


PARAMETERS = OdometryParameters()


@dataclass(frozen=True)
class MotionSettings:
    """Motion"""

    odometry_source: str = setting(
        "external",
        "`internal`: the robot has no odometry, so the node estimates the motion itself, and also "
        "publishes odom to base. It cannot change while the node runs.",
        choices=("external", "internal"),
    )
    robot_model_type: str = setting(
        "differential",
        "Motion model. `planar` is the textbook model, which does not estimate yaw.",
        choices=("differential", "nav2_amcl::DifferentialMotionModel", *OMNIDIRECTIONAL, "planar"),
    )
    translation_noise: float = setting(
        0.05, "Standard deviation of the distance after 1 m.", unit="m", bounds=(0, 10)
    )
    rotation_noise: float = setting(
        0.05, "Standard deviation of the yaw after a rotation of 1 rad.", unit="rad", bounds=(0, 10)
    )
    drift_noise: float = setting(
        0.02, "Standard deviation of the yaw after 1 m.", unit="rad", bounds=(0, 10)
    )
    planar_noise: float = setting(
        1.0,
        "`planar`: standard deviation of the noise per odometry message.",
        unit="m",
        bounds=(0, 1000),
    )


class MotionIncrement(NamedTuple):
    """The base's poses at two times in a continuous frame. `message_count` may be fractional.

    For `unmeasured_s` of the duration, nothing measured the motion: the poses follow the predicted
    velocity, and the gyro if there is one.
    """

    start: Pose
    end: Pose
    duration_s: float
    message_count: float
    unmeasured_s: float = 0.0


class MotionModel:
    """Motion in the base frame. The variance grows with distance and rotation, not with messages.

    Ranges and fixes calibrate the odometry. A slip model would absorb any calibration error, so
    while observations with one arrive, the calibration is applied and not updated. Any other
    observation neither starts nor pauses it.
    """

    pose_size = 3  # the leading rows that are estimated: x, y, yaw
    allows_extrapolation = True  # of the odometry, past its latest message

    def __init__(self, context: Context) -> None:
        self.configure(context)
        self._calibration: OdometryCalibration | None = None
        self._pause_s = 0.0  # until calibration resumes
        self._translation_factor = 1 + 0j  # an observation's distance scale and course offset
        self._unmeasured_s = 0.0  # since the last increment that was fully measured
        # Twists in the base frame (m/s), with no yaw rate: the last measured one, and the
        # constant-velocity tracker's.
        self.measured_velocity: Pose | None = None
        self.tracked_velocity: Pose | None = None

    def configure(self, context: Context) -> None:
        """Use new settings from the next increment on."""
        self.context, self._settings = context, context.settings.of(MotionSettings)

    @property
    def is_calibrating(self) -> bool:
        """Whether each particle moves with its own errors, which `predict` only approximates."""
        return self._calibration is not None and self._calibration.is_sampled

    @property
    def calibration(self) -> OdometryCalibration | None:
        """None until an observation has started it."""
        return self._calibration

    @property
    def velocity(self) -> Pose | None:
        """The estimated twist in the base frame (m/s, rad/s), while the motion is unmeasured."""
        return self.tracked_velocity or self.measured_velocity

    def is_step_due(self, start: Pose, end: Pose, duration_s: float) -> bool:
        """Return whether the increment from `start` to `end` is as long as one step may be."""
        return (
            math.hypot(end.x - start.x, end.y - start.y) > PARAMETERS.max_step_m
            or duration_s > PARAMETERS.max_step_s
            or abs(wrap_angle(end.yaw - start.yaw)) > PARAMETERS.max_step_rad
        )

    def create_transition(
        self, increment: MotionIncrement, observation: Observation | None
    ) -> Transition:
        """Return the particles' motion over `increment`, which `observation` follows if any."""
        if observation and observation.course_offset is not None:
            scale = 1 + observation.distance_scale_error
            self._translation_factor = cmath.rect(scale, observation.course_offset)
        motion, duration_s = self._get_motion(increment), increment.duration_s
        self._pause_s -= duration_s
        slip_model = observation.slip_model if observation else None
        if increment.unmeasured_s:
            return self._create_unmeasured_transition(motion, increment, slip_model)
        if duration_s:
            self._record_velocity(motion, duration_s)
        if slip_model:
            self._pause_s = PARAMETERS.calibration_pause_s
            self.reset_tracking()
        elif observation and observation.calibrates_odometry:
            self._calibration = self._calibration or OdometryCalibration(self.context)
            self._calibration.limit_prior_weight(observation.odometry_prior_weight)
        calibration = self._calibration
        if calibration and self._pause_s <= 0:
            noise = self._compute_noise(motion, duration_s, is_sampled=True)
            return calibration.create_transition(motion, duration_s, noise)
        noise = self._compute_noise(motion, duration_s, is_sampled=False)
        corrected = calibration.correct_motion(motion, duration_s) if calibration else motion
        if slip_model:
            slip_model.set_increment(corrected, noise)
        return slip_model or _BodyTransition(corrected, noise)

    def predict(self, estimate: PoseEstimate, increment: MotionIncrement) -> PoseEstimate:
        """Propagate a pose and its covariance over `increment`, to first order."""
        motion, duration_s = self._get_motion(increment), increment.duration_s
        noise = self.predict_noise(motion, increment)
        if calibration := self._calibration:
            motion = calibration.correct_motion(motion, duration_s)
        (x, y, yaw), covariance = estimate
        pose, (forward, left, rotation) = estimate.pose.compose(motion), noise
        added = Covariance(forward**2, 0.0, 0.0, left**2, 0.0, rotation**2).rotate(yaw)
        covariance = covariance.propagate_translation(pose.x - x, pose.y - y)
        return PoseEstimate(pose, covariance.add(added))

    def predict_noise(self, motion: Pose, increment: MotionIncrement) -> Noise:
        """Return the σ of `motion`, the relative pose of `increment`, at the learned levels."""
        noise = self._compute_noise(motion, increment.duration_s, is_sampled=self.is_calibrating)
        if self._calibration and self._calibration.is_sampled:
            noise = self._calibration.scale_noise(noise)
        if increment.unmeasured_s:
            noise = self._add_acceleration_noise(noise, increment.unmeasured_s)
        return noise

    def complete_pose(
        self, mean: NDArray[np.floating], covariance: NDArray[np.floating], odometry_yaw: float
    ) -> tuple[list[float], Covariance]:
        """Return x, y, yaw and their covariance, from the moments of the `pose_size` rows."""
        return mean.tolist(), Covariance.from_matrix(covariance)

    def update_calibration(self, posterior: Particles) -> float:
        """Update the calibration's mean. Return its cumulative evidence of an odometry fault."""
        calibration = self._calibration
        return calibration.update_mean(posterior) if calibration and calibration.is_sampled else 0.0

    def reset_tracking(self) -> None:
        """Discard the particles' calibration rows, and keep their mean."""
        if self._calibration is not None:
            self._calibration.suspend_sampling()

    def learned(self) -> dict[str, float]:
        return self._calibration.get_mean_errors() if self._calibration else {}

    def _get_motion(self, increment: MotionIncrement) -> Pose:
        """Return `increment` in the base frame, with its translation along the true course."""
        motion = increment.start.get_relative_pose(increment.end)
        if self._translation_factor == 1:
            return motion
        translation = complex(motion.x, motion.y) * self._translation_factor
        return Pose(translation.real, translation.imag, motion.yaw)

    def _record_velocity(self, motion: Pose, duration_s: float) -> None:
        gain = -math.expm1(-duration_s / PARAMETERS.velocity_time_constant_s)
        x, y, _ = self.measured_velocity or (motion.x / duration_s, motion.y / duration_s, 0.0)
        x, y = x + gain * (motion.x / duration_s - x), y + gain * (motion.y / duration_s - y)
        self.measured_velocity, self._unmeasured_s = make_tuple(Pose, (x, y, 0.0)), 0.0

    def _create_unmeasured_transition(
        self, motion: Pose, increment: MotionIncrement, slip_model: SlipTransition | None
    ) -> Transition:
        """Keep the predicted `motion`. It says nothing about the odometry's calibration."""
        self.reset_tracking()
        noise = self._compute_noise(motion, increment.duration_s, is_sampled=False)
        noise = self._add_acceleration_noise(noise, increment.unmeasured_s)
        self._unmeasured_s = min(self._unmeasured_s + increment.unmeasured_s, PARAMETERS.max_step_s)
        if slip_model:
            self._pause_s = PARAMETERS.calibration_pause_s
            slip_model.set_increment(motion, noise)
        return slip_model or _BodyTransition(motion, noise)

    def _add_acceleration_noise(self, noise: Noise, duration_s: float) -> Noise:
        """Add the error of `duration_s` at a velocity that was last measured `_unmeasured_s` ago.

        The position's errors add coherently, to q t³ / 3, as nothing may observe them along a
        corridor. The yaw's do not: a scan corrects it even there.
        """
        age_s, density = self._unmeasured_s, PARAMETERS.acceleration_density
        sigma = math.sqrt(density * ((age_s + duration_s) ** 3 - age_s**3) / 3)
        yaw_sigma = duration_s * math.sqrt(density * (age_s + duration_s / 3))
        forward, left, yaw = noise
        return math.hypot(forward, sigma), math.hypot(left, sigma), math.hypot(yaw, yaw_sigma)

    def _compute_noise(self, motion: Pose, duration_s: float, *, is_sampled: bool) -> Noise:
        """Return the σ of `motion`, a random walk in distance and rotation.

        If the calibration `is_sampled`, yaw drifts with the motion duration instead of the
        distance, and rotation adds position noise.
        """
        settings, idle = self._settings, PARAMETERS.idle_variance_rate * duration_s
        slip_m = drift_m = math.hypot(motion.x, motion.y)
        if is_sampled:
            slip_m += PARAMETERS.distance_per_radian_m * abs(motion.yaw)
            drift_m = PARAMETERS.distance_per_second_m * compute_motion_duration(motion, duration_s)
        forward = left = math.sqrt(settings.translation_noise**2 * slip_m + idle)
        if settings.robot_model_type not in OMNIDIRECTIONAL:
            left *= PARAMETERS.lateral_noise_ratio
        if self._calibration and not is_sampled:
            forward *= PARAMETERS.paused_noise_factor
        variance = settings.rotation_noise**2 * abs(motion.yaw) + settings.drift_noise**2 * drift_m
        return forward, left, math.sqrt(variance + idle)


class PlanarMotionModel(MotionModel):
    """The textbook model: (dx, dy) in the odom frame, whose heading is taken as exact."""

    pose_size = 2
    allows_extrapolation = False  # each message is one discrete step

    def is_step_due(self, start: Pose, end: Pose, duration_s: float) -> bool:
        return False  # The increments add exactly.

    def create_transition(
        self, increment: MotionIncrement, observation: Observation | None
    ) -> Transition:
        start, end, _, message_count, _ = increment
        sigma = math.sqrt(self._settings.planar_noise**2 * message_count)
        return _PlanarTransition(end.x - start.x, end.y - start.y, end.yaw, sigma)

    def predict(self, estimate: PoseEstimate, increment: MotionIncrement) -> PoseEstimate:
        (x, y, _), (xx, xy, _, yy, _, aa) = estimate
        start, end, _, message_count, _ = increment
        variance = self._settings.planar_noise**2 * message_count
        pose = Pose(x + end.x - start.x, y + end.y - start.y, end.yaw)
        return PoseEstimate(pose, Covariance(xx + variance, xy, 0.0, yy + variance, 0.0, aa))

    def predict_noise(self, motion: Pose, increment: MotionIncrement) -> Noise:
        sigma = self._settings.planar_noise * math.sqrt(increment.message_count)
        return sigma, sigma, 0.0

    def complete_pose(
        self, mean: NDArray[np.floating], covariance: NDArray[np.floating], odometry_yaw: float
    ) -> tuple[list[float], Covariance]:
        (xx, xy), (_, yy) = covariance.tolist()
        return [*mean.tolist(), odometry_yaw], Covariance(xx, xy, 0.0, yy, 0.0, 0.0)


def create_motion_model(context: Context) -> MotionModel:
    is_planar = context.settings.of(MotionSettings).robot_model_type == "planar"
    return PlanarMotionModel(context) if is_planar else MotionModel(context)


class _BodyTransition(NamedTuple):
    """`motion` in the base frame, plus independent Gaussian `noise`."""

    motion: Pose
    noise: Noise
    noise_size: int = 3

    def move(self, states: States, random: Random) -> None:
        self.apply(states, random.draw_normals(3, states.shape[1]))

    def apply(self, states: States, increments: States) -> None:
        coefficients = np.array([self.noise, self.motion], np.float32)[:, :, None]
        increments *= coefficients[0]
        increments += coefficients[1]
        apply_body_increments(states, increments, states[2])


class _PlanarTransition(NamedTuple):
    """A translation (m) with isotropic noise of σ `additive_noise` (m). It overwrites the yaw."""

    dx: float
    dy: float
    yaw: float
    additive_noise: float
    noise_size: int = 2

    def move(self, states: States, random: Random) -> None:
        for block in split_into_blocks(states.shape[1]):
            self.apply(states[:, block], random.draw_normals(2, block.stop - block.start))

    def apply(self, states: States, increments: States) -> None:
        increments *= self.additive_noise
        increments[0] += self.dx
        increments[1] += self.dy
        states[:2] += increments
        states[2] = self.yaw
