"""Online odometry calibration: each particle carries the odometry's errors as state rows.

Times are motion durations (`compute_motion_duration`) unless they are named `duration_s`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.models import consistency
from pf_localization.models.context import Context
from pf_localization.models.geometry import Pose
from pf_localization.smc.particles import Particles, States
from pf_localization.smc.random import Random


@dataclass(frozen=True)
class CalibrationParameters:
    """The values are empirical."""

    # Each row is a Gauss-Markov process of unit variance: its name, the error at 1 σ, and its
    # correlation time (s).
    rows: tuple[tuple[str, float, float], ...] = (
        ("odometry_scale_error", 0.01, 3000.0),
        ("odometry_turn_scale_error", 0.015, 3000.0),
        ("odometry_heading_drift", 0.002, 600.0),  # rad/s
        ("odometry_turn_slip_ahead", 0.02, 3000.0),  # m/rad: skidding shortens any turn
        ("odometry_turn_slip_left", 0.015, 3000.0),  # m/rad: the base is off the rotation centre
        ("odometry_lead", 0.03, 3000.0),  # s: commanded velocities lead the true ones
        ("odometry_distance_noise", 0.5, 300.0),  # logarithms of factors on the noise settings
        ("odometry_heading_noise", 0.7, 300.0),
    )
    cubic_coefficient: float = 0.5  # c in z (1 + c z²), which gives systematic errors heavy tails
    max_row_value: float = 3.3  # σ: with larger errors, any path would explain any measurement
    random_noise_fraction: float = 0.7  # of the noise settings, which cover systematic errors too
    yaw_slip_sigma: float = 0.02  # rad/√s, of rare yaw slips such as a wheel crossing a cable
    max_skid_curvature: float = 8.0  # rad/m: a rotation in place loses no distance
    diffusion_interval_s: float = 2.0  # between Gauss-Markov steps
    mean_interval_s: float = 0.3  # between updates of the rows' mean
    long_term_window_s: float = 60.0  # of the long-term mean, and the least time between alarms
    velocity_time_constant_s: float = 0.2  # of the low-pass filter behind `odometry_lead`
    # Below this speed, motion duration is proportional to distance plus radius times rotation.
    min_speed_m_per_s: float = 0.05
    rotation_radius_m: float = 0.3
    # The precise-odometry prior scales errors by (1 + (mean speed / this)²)^(−weight / 2). Its
    # weight is at most `max_prior_noise` less the larger noise row's mean, in σ.
    reference_speed_m_per_s: float = 1.0
    max_prior_noise: float = 2.5


PARAMETERS = CalibrationParameters()
_SIGMAS, _CORRELATION_TIMES_S = np.array([row[1:] for row in PARAMETERS.rows], np.float32).T[
    :, :, None
]
_SYSTEMATIC_COUNT = 6  # the rows before the two noise levels

Noise = tuple[float, float, float]  # σ forward (m), left (m) and yaw (rad)


def compute_motion_duration(motion: Pose, duration_s: float) -> float:
    """Return the seconds of `duration_s` spent moving: zero when parked.

    Unlike distance, it scales drift alike for a small robot and for a car.
    """
    path_m = math.hypot(motion.x, motion.y) + PARAMETERS.rotation_radius_m * abs(motion.yaw)
    return min(duration_s, path_m / PARAMETERS.min_speed_m_per_s)


class OdometryCalibration:
    """The rows are valid only while `is_sampled`. At other times their mean is applied.

    `motion` is always the odometry's increment in the base frame.
    """

    def __init__(self, context: Context) -> None:
        self._errors = _ErrorCache(context.claim_rows(len(_SIGMAS)))
        self._mean_errors = [0.0] * _SYSTEMATIC_COUNT + [1.0, 1.0]
        self._row_mean, self._long_term_mean = np.zeros((2, len(_SIGMAS), 1), np.float32)
        self._distance_m = self._time_s = self._time_since_diffusion_s = 0.0
        self._mean_time_s = self._alarm_time_s = -math.inf  # `_time_s` at the last of each
        self._speed = self._yaw_rate = self._evidence = 0.0
        self._prior_weight, self.is_sampled = 1.0, False

    @property
    def error_scale(self) -> float:
        """The factor, at most 1, by which the precise-odometry prior scales the errors."""
        return self._errors.scale

    def correct_motion(self, motion: Pose, duration_s: float) -> Pose:
        """Return `motion` corrected by the mean systematic errors."""
        scale, yaw_scale, drift, forward_slip, left_slip, _, _, _ = self._mean_errors
        yaw = yaw_scale * motion.yaw + drift * compute_motion_duration(motion, duration_s)
        forward, left = forward_slip * _compute_skid_angle(motion), left_slip * motion.yaw
        x, y = motion.x * (1 + scale), motion.y * (1 + scale)
        return Pose(x + forward - y * yaw / 2, y + left + x * yaw / 2, motion.yaw + yaw)

    def scale_noise(self, noise: Noise) -> Noise:
        """Return `noise` times the mean noise levels."""
        translation, yaw = self._mean_errors[_SYSTEMATIC_COUNT:]
        return noise[0] * translation, noise[1] * translation, noise[2] * yaw

    def limit_prior_weight(self, max_weight: float) -> None:
        """Permanently cap the weight of the prior that a fast vehicle has precise odometry.

        The prior helps with coarse fixes, whose errors would be attributed to the odometry. A
        precise sensor, or a high estimated odometry noise, removes it.
        """
        self._prior_weight = max(min(self._prior_weight, max_weight), 0.0)

    def create_transition(
        self, motion: Pose, duration_s: float, noise: Noise
    ) -> "CalibratedTransition":
        """Return a transition in which each particle moves with its own errors."""
        moving_s, yaw = compute_motion_duration(motion, duration_s), motion.yaw
        x, y, _ = Pose(yaw=-yaw / 2).compose(motion)  # the chord
        speed_change, rate_change = self._update_velocity(x, yaw, duration_s)
        self._distance_m += math.hypot(motion.x, motion.y)
        self._time_s += moving_s
        self._time_since_diffusion_s += moving_s
        diffusion_s = 0.0
        if self._time_since_diffusion_s > PARAMETERS.diffusion_interval_s:
            diffusion_s, self._time_since_diffusion_s = self._time_since_diffusion_s, 0.0
            gain = min(diffusion_s / min(self._time_s, PARAMETERS.long_term_window_s), 1.0)
            self._long_term_mean += gain * (self._row_mean - self._long_term_mean)
        if diffusion_s or self._time_s < PARAMETERS.diffusion_interval_s:
            noise_level = self._row_mean[_SYSTEMATIC_COUNT:].max().item()
            self.limit_prior_weight(PARAMETERS.max_prior_noise - noise_level)
            speed = self._distance_m / max(self._time_s, 0.1) / PARAMETERS.reference_speed_m_per_s
            self._errors = _ErrorCache(
                self._errors.rows, math.hypot(1, speed) ** -self._prior_weight
            )
        initial_mean, self.is_sampled = None if self.is_sampled else self._row_mean.copy(), True
        fraction = PARAMETERS.random_noise_fraction
        rows = [
            [x, 0, 0, _compute_skid_angle(motion), 0, -speed_change, fraction * noise[0], x],
            [y, 0, 0, 0, yaw, 0, fraction * noise[1], y],
            [0, yaw, moving_s, 0, 0, -rate_change, fraction * noise[2], yaw],
        ]
        return CalibratedTransition(
            self._errors, np.array(rows, np.float32), initial_mean, diffusion_s
        )

    def update_mean(self, posterior: Particles) -> float:
        """Update the means, and return the cumulative log-likelihood ratio of a change in them.

        The rows have a standard normal prior, so the measurements must have favoured a shift d
        from the long-term mean by |d|² / 2. A wrong yaw or a slipping wheel causes such a shift.
        """
        if self._time_s < self._mean_time_s + PARAMETERS.mean_interval_s:
            return self._evidence
        states, weights, self._mean_time_s = posterior.states, posterior.weights, self._time_s
        self._row_mean = states[self._errors.rows].dot(weights)[:, None]
        self._mean_errors = self._errors.get_errors(states).dot(weights).tolist()
        # Alarms are rate-limited, because the odometry's errors may truly be that large.
        is_armed = self._time_s >= self._alarm_time_s + PARAMETERS.long_term_window_s
        evidence = is_armed * float(np.square(self._row_mean - self._long_term_mean).sum()) / 2
        if evidence > consistency.PARAMETERS.cusum_threshold:
            self._alarm_time_s, self._evidence = self._time_s, 0.0
        else:
            self._evidence = evidence
        return evidence

    def suspend_sampling(self) -> None:
        """Revert to the long-term mean, since a wrong pose may have corrupted the current one."""
        if self.is_sampled:
            self.is_sampled, self._evidence = False, 0.0
            self._row_mean[:_SYSTEMATIC_COUNT] = self._long_term_mean[:_SYSTEMATIC_COUNT]
            self._mean_errors = _compute_errors(self._row_mean, self._errors.scale)[:, 0].tolist()

    def get_mean_errors(self) -> dict[str, float]:
        return {row[0]: mean for row, mean in zip(PARAMETERS.rows, self._mean_errors, strict=True)}

    def _update_velocity(self, x: float, yaw: float, duration_s: float) -> tuple[float, float]:
        """Low-pass filter the speed (m/s) and the yaw rate (rad/s), and return their changes."""
        if not (self.is_sampled and self._time_s):
            self._speed, self._yaw_rate = x / max(duration_s, 0.01), yaw / max(duration_s, 0.01)
            return 0.0, 0.0
        gain = -math.expm1(-duration_s / PARAMETERS.velocity_time_constant_s) / max(
            duration_s, 1e-9
        )
        speed_change = gain * (x - self._speed * duration_s)
        rate_change = gain * (yaw - self._yaw_rate * duration_s)
        self._speed += speed_change
        self._yaw_rate += rate_change
        return speed_change, rate_change


@dataclass(slots=True)
class _ErrorCache:
    """Caches `_compute_errors` until the rows diffuse, or resampling replaces the state array."""

    rows: slice
    scale: float = 1.0
    entry: tuple[States, States] | None = None  # states, and their errors

    def get_errors(self, states: States) -> States:
        if self.entry is None or self.entry[0] is not states:
            self.entry = states, _compute_errors(states[self.rows], self.scale)
        return self.entry[1]


class CalibratedTransition(NamedTuple):
    """One odometry increment, with per-particle errors.

    Attributes:
        coefficients: (3, 8). The rows are forward, left and yaw, in the frame halfway through the
            rotation. The columns are the Jacobian of the six systematic errors, the noise σ, and
            the increment itself.
        initial_mean: If given, the calibration rows are first redrawn around it.
        diffusion_s: The duration of the rows' Gauss-Markov step; zero for none.
    """

    cache: _ErrorCache
    coefficients: NDArray[np.float32]
    initial_mean: NDArray[np.float32] | None
    diffusion_s: float
    noise_size: int = 3

    def move(self, states: States, random: Random) -> None:
        self.prepare(states, random)
        self.apply(states, random.draw_normals(3, states.shape[1]))

    def prepare(self, states: States, random: Random) -> None:
        if self.initial_mean is None and not self.diffusion_s:
            return
        rows, self.cache.entry = states[self.cache.rows], None
        if self.initial_mean is not None:
            rows[:] = self.initial_mean + random.draw_normals(*rows.shape)
        if self.diffusion_s:
            decay = np.exp(-self.diffusion_s / _CORRELATION_TIMES_S)
            rows *= decay
            rows += np.sqrt(1 - decay**2) * random.draw_normals(*rows.shape)
            rows.clip(-PARAMETERS.max_row_value, PARAMETERS.max_row_value, out=rows)
            # The cube of a standard normal is heavy-tailed, with variance 15.
            slips = random.draw_normals(1, rows.shape[1])[0]
            slips *= slips * slips * (PARAMETERS.yaw_slip_sigma * math.sqrt(self.diffusion_s / 15))
            states[2] += slips * self.cache.get_errors(states)[-1]

    def apply(self, states: States, increments: States) -> None:
        errors = self.cache.get_errors(states)
        increments[:2] *= errors[-2]
        increments[2] *= errors[-1]
        increments *= self.coefficients[:, -2:-1]
        increments += self.coefficients[:, -1:]
        increments += self.coefficients[:, :_SYSTEMATIC_COUNT].dot(errors[:_SYSTEMATIC_COUNT])
        apply_body_increments(states, increments, states[2] + 0.5 * increments[2])


def apply_body_increments(states: States, increments: States, yaws: NDArray[np.float32]) -> None:
    """Add `increments` (3, particles) to the poses: forward and left (m) at `yaws`, and yaw."""
    x, y, yaw = states[:3]
    cosine_terms, sine_terms = increments[:2] * np.cos(yaws), increments[:2] * np.sin(yaws)
    x += cosine_terms[0]
    x -= sine_terms[1]
    y += cosine_terms[1]
    y += sine_terms[0]
    yaw += increments[2]


def compute_systematic_errors(
    values: NDArray[np.float64], rows: Sequence[int]
) -> NDArray[np.float64]:
    """Map the standard normal `values` (len(rows), n) of the systematic `rows` to errors."""
    errors: NDArray[np.float64] = values * _SIGMAS[list(rows)] * _compute_tail_factors(values)
    return errors


def _compute_tail_factors(values: NDArray[Any]) -> NDArray[Any]:
    factors: NDArray[Any] = values**2 * PARAMETERS.cubic_coefficient + 1
    return factors


def _compute_errors(rows: States, scale: float) -> States:
    """Map standard normal `rows` (8, particles) to systematic errors and log-normal noise levels.

    `scale`, at most 1, multiplies all but the translation noise level.
    """
    errors: States = rows * _SIGMAS
    systematic, levels = errors[:_SYSTEMATIC_COUNT], errors[_SYSTEMATIC_COUNT:]
    systematic *= _compute_tail_factors(rows[:_SYSTEMATIC_COUNT])
    np.exp(levels, out=levels)
    if scale < 1:
        systematic *= scale
        levels[-1] *= scale
    return errors


def _compute_skid_angle(motion: Pose) -> float:
    """Return the rotation (rad) that loses distance, with the sign of the forward motion."""
    max_angle = PARAMETERS.max_skid_curvature * abs(motion.x)
    return math.copysign(min(abs(motion.yaw), max_angle), motion.x)
