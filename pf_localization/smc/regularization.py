"""Regularization after resampling, against sample impoverishment in the calibration rows."""

import math
from typing import NamedTuple

import numpy as np

from pf_localization.smc.particles import States
from pf_localization.smc.random import Random

_MAX_BANDWIDTH = 0.6
_MAX_YAW_NOISE_RAD = 0.1
_MAX_POSITION_NOISE_RATIO = 4.0  # to the measurement's standard deviation
# Relative inflation at the maximum bandwidth. It offsets the variance that resampling loses.
_INFLATION, _POSE_INFLATION = 0.006, 0.015


class LiuWestKernel(NamedTuple):
    """Liu and West's shrinkage kernel, with another particle's offset from the mean as the noise.

    x ← mean + √(1 − h²) (x − mean) + h (x_partner − mean), where h is `bandwidth`. This preserves
    the mean and the covariance of all rows without computing the covariance matrix.
    """

    bandwidth: float

    @classmethod
    def from_uncertainty(
        cls, position_sigma: float, yaw_variance: float, error: float
    ) -> "LiuWestKernel":
        """Return the widest kernel that preserves an annulus or two modes that a sensor resolves.

        `position_sigma` (m) and `yaw_variance` (rad²) describe the particle set. `error` (m) is
        the measurement's standard deviation.
        """
        position_limit = _MAX_POSITION_NOISE_RATIO * error / max(position_sigma, 1e-9)
        yaw_limit = _MAX_YAW_NOISE_RAD / max(math.sqrt(yaw_variance), 1e-9)
        return cls(min(_MAX_BANDWIDTH, position_limit, yaw_limit))

    def move(self, states: States, random: Random) -> None:
        count = states.shape[1]
        mean = states.dot(np.full(count, 1 / count, np.float32))[:, None]
        states -= mean
        noise = states.take(random.permutation(count), axis=1, mode="wrap")
        inflation_weight = (self.bandwidth / _MAX_BANDWIDTH) ** 2
        noise *= self.bandwidth * (1 + _INFLATION * inflation_weight)
        states *= math.sqrt(1 - self.bandwidth**2) * (1 + _INFLATION * inflation_weight)
        states += noise
        states[:3] *= 1 + _POSE_INFLATION * inflation_weight
        states += mean
