"""A Kalman filter for a gyro's bias and scale, from standstill, the wheels and the tracked yaw.

Over an interval of T seconds, the gyro integrates to G rad, and the base turns by
ψ = (1 + κ) G − b T. The wheels report W rad and D m, and ψ = s W + c D. The state is (b, κ, s, c).
"""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class GyroParameters:
    """The gyro's values are a consumer MEMS unit's, from data sheets."""

    # b (rad/s), κ, s, c (rad/m). Most drivers remove a bias at start-up. Skid steering has s ≈ 0.5.
    prior_sigmas: tuple[float, ...] = 0.003, 0.02, 0.3, 0.02
    random_walks: tuple[float, ...] = 3e-5, 1e-5, 0.01, 0.001  # per √s; floors and loads change
    noise_density: float = 1e-3  # rad/√s: ten times the data sheets, as on a parked robot
    uncalibrated_bias_sigma: float = 0.03  # rad/s: replaces b's prior if c exceeds 2 σ
    gate_sigmas: float = 4.0
    # At standstill, the mean rates of consecutive windows agree, and are a possible bias.
    max_rest_motion: float = 1e-3  # m and rad in a window
    max_rest_rate_change: float = 0.008  # rad/s: 4 σ of the noise
    max_bias: float = 0.1  # rad/s
    # Another steady rate at standstill is a turntable or a step of the bias. It suspends the gyro
    # after the first duration, and becomes the bias after the second.
    rest_conflict_durations_s: tuple[float, float] = 2.0, 20.0
    # The wheels' yaw error in a window, per radian and per metre. It is inflated about threefold,
    # since it is correlated over several windows.
    wheel_sigmas: tuple[float, float] = 0.5, 0.05
    # The test of G against W: the windows' least rotation, their sum, and the ratios that pass.
    min_window_rotation_rad: float = 0.02
    test_rotation_rad: float = 0.2
    valid_ratios: tuple[float, float] = 0.25, 2.0


PARAMETERS = GyroParameters()
_PROCESS_NOISE = np.diag(np.square(PARAMETERS.random_walks))


class GyroCalibration:
    """The calibration, and the test whether the gyro measures the base's rotation at all.

    Attributes:
        is_verified: The gyro has turned with the odometry.
        failed_ratio: Its rotation over the odometry's, if the latest test has failed.
        is_at_rest: The last two windows were at standstill.
        rest_rate: Its steady rate (rad/s) at the last standstill, if that is not the bias.
    """

    def __init__(self) -> None:
        self.bias = self.scale_error = 0.0
        self.is_verified = self.is_at_rest = self._has_rested = False
        self._has_bias_prior = True
        self.failed_ratio: float | None = None
        self.rest_rate: float | None = None
        self._rest_conflict_s = 0.0
        self._state = np.array([0.0, 0.0, 1.0, 0.0])
        self._covariance = np.diag(np.square(PARAMETERS.prior_sigmas))
        self._rest_window: tuple[float, float] | None = None  # G and T of the last, if at rest
        self._test_sums = 0.0, 0.0  # of G and W, signed as W

    def correct_rotation(self, gyro_rad: float, duration_s: float) -> float:
        return gyro_rad * (1 + self.scale_error) - self.bias * duration_s

    def add_window(self, gyro_rad: float, duration_s: float, yaw_rad: float, path_m: float) -> None:
        """Add a window in which the odometry has turned by `yaw_rad`, and driven `path_m` ahead."""
        self._covariance += _PROCESS_NOISE * duration_s
        previous, self._rest_window, self.is_at_rest = self._rest_window, None, False
        if math.hypot(yaw_rad, path_m) < PARAMETERS.max_rest_motion:
            self._rest_window, rate = (gyro_rad, duration_s), gyro_rad / duration_s
            # The previous window is used, since this one may hold the start of a motion.
            if previous and abs(rate - previous[0] / previous[1]) < PARAMETERS.max_rest_rate_change:
                self._add_rest_window(*previous)
            else:
                self._rest_conflict_s = 0.0
        elif self.is_verified and self.rest_rate is None:
            per_radian, per_metre = PARAMETERS.wheel_sigmas
            rotation = max(abs(yaw_rad), abs(gyro_rad))
            sigma = per_radian * rotation + per_metre * abs(path_m) + PARAMETERS.max_rest_motion
            measured = gyro_rad * (1 + self.scale_error)
            self._update([duration_s, 0, yaw_rad, path_m], measured, sigma**2)
            if self._has_bias_prior and abs(self._state[3]) > 2 * PARAMETERS.prior_sigmas[3]:
                self._has_bias_prior, self._state[3] = False, 0.0
                sigmas = PARAMETERS.uncalibrated_bias_sigma, 0, 0, PARAMETERS.prior_sigmas[3] / 2
                self._covariance += np.diag(np.square(sigmas))
        elif not self.is_verified and abs(yaw_rad) > PARAMETERS.min_window_rotation_rad:
            self._test_ratio(self.correct_rotation(gyro_rad, duration_s), yaw_rad)

    def add_tracked_rotation(
        self, gyro_rad: float, duration_s: float, yaw_rad: float, variance: float
    ) -> None:
        """Add a rotation by `yaw_rad` modulo 2π, with `variance` (rad²), from the tracked pose."""
        if self.is_verified and self.rest_rate is None:
            corrected = self.correct_rotation(gyro_rad, duration_s)
            excess = corrected + math.remainder(yaw_rad - corrected, math.tau) - gyro_rad
            self._update([-duration_s, gyro_rad, 0, 0], excess, variance)

    def _add_rest_window(self, gyro_rad: float, duration_s: float) -> None:
        suspension_s, adoption_s = PARAMETERS.rest_conflict_durations_s
        rate, is_overriding = gyro_rad / duration_s, self._rest_conflict_s > adoption_s
        if (is_overriding or not self._has_rested) and abs(rate) < PARAMETERS.max_bias:
            # The first standstill overrides the prior, and what the wheels have suggested.
            self._covariance[0, 0] += (rate - self.bias) ** 2
        variance = PARAMETERS.noise_density**2 * duration_s
        self.is_at_rest = self._update([duration_s, 0, 0, 0], gyro_rad, variance)
        if self.is_at_rest:
            self._has_rested, self._has_bias_prior = True, False
            self.rest_rate, self._rest_conflict_s = None, 0.0
            return
        self._rest_conflict_s += duration_s
        if self.rest_rate is None and self._rest_conflict_s > suspension_s:
            self.rest_rate = rate

    def _test_ratio(self, gyro_rad: float, yaw_rad: float) -> None:
        gyro_sum = self._test_sums[0] + gyro_rad * math.copysign(1, yaw_rad)
        self._test_sums = gyro_sum, (yaw_sum := self._test_sums[1] + abs(yaw_rad))
        if yaw_sum > PARAMETERS.test_rotation_rad:
            lower, upper = PARAMETERS.valid_ratios
            self.is_verified, self._test_sums = lower < gyro_sum / yaw_sum < upper, (0.0, 0.0)
            self.failed_ratio = None if self.is_verified else gyro_sum / yaw_sum

    def _update(self, jacobian: list[float], measured: float, variance: float) -> bool:
        """Apply a scalar measurement, and return False if it lies outside the gate."""
        cross = self._covariance.dot(jacobian)
        innovation, variance = measured - self._state.dot(jacobian), cross.dot(jacobian) + variance
        if innovation**2 > PARAMETERS.gate_sigmas**2 * variance:
            return False
        self._state += cross * (innovation / variance)
        self._covariance -= np.outer(cross, cross / variance)
        self.bias, self.scale_error = self._state[:2].tolist()
        return True
