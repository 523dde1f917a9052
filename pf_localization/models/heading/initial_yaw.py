"""Tests a yaw that only a heading has given, against measurements that are not positions."""

import math

import numpy as np

from pf_localization.models.context import UpdateContext
from pf_localization.models.geometry import Pose, PoseEstimate, compose_poses
from pf_localization.models.heading.parameters import PARAMETERS
from pf_localization.models.heading.travel import TravelResult
from pf_localization.models.sensor import Observation
from pf_localization.smc.particles import Values

_ROTATIONS = np.radians(np.arange(-180, 180, 15))[:, None]
_IS_FAULT = np.abs(_ROTATIONS[:, 0]) > 2 * PARAMETERS.max_offset_rad
# x + iy in standard deviations of the start: the centre and two rings.
_SHIFTS = np.r_[0, np.outer([1.5, 3], np.exp(1j * math.tau * np.arange(6) / 6)).ravel()]


class InitialYawTest:
    """Dead-reckons from `start` at every yaw, and sums each path's log-likelihood.

    A range model takes the ranges that contradict a wrong yaw for NLOS, and needs over 10 s for
    its own alarm. `odometry` and `calibration`, the mean rows after the pose, are those at `start`.
    """

    def __init__(self, start: PoseEstimate, odometry: Pose, calibration: Values) -> None:
        self._start, self._odometry, self._calibration = start, odometry, calibration
        self._sums = np.zeros((len(_ROTATIONS), len(_SHIFTS))) - np.abs(_SHIFTS) ** 2 / 2

    def get_distance(self, odometry: Pose) -> float:
        """Return the metres from the start to `odometry`."""
        return math.dist(self._odometry[:2], odometry[:2])

    def is_superseded(self, estimate: PoseEstimate, odometry: Pose) -> bool:
        """Return whether `estimate` is a better start: parked, or near and far more precise."""
        sigma, distance_m = self._start.covariance.major_axis_sigma, self.get_distance(odometry)
        is_coarse = sigma > 1.5 * estimate.covariance.major_axis_sigma
        return distance_m < (sigma / 2 if is_coarse else PARAMETERS.standstill_tolerance)

    def test_observation(
        self, observation: Observation, update: UpdateContext, row_count: int
    ) -> TravelResult | None:
        """Add `observation`, and return a contradiction once a rotated path fits clearly better."""
        (pose, covariance), mount = self._start, update.mount.pose
        x, y, _ = pose.compose(mount)  # The sensor's position does not depend on the yaw.
        starts = complex(x, y) - complex(*update.origin) + covariance.major_axis_sigma * _SHIFTS
        starts = starts - complex(mount.x, mount.y) * np.exp(1j * (pose.yaw + _ROTATIONS))
        yaws = np.broadcast_to(pose.yaw + _ROTATIONS, starts.shape)
        poses = np.array([starts.real, starts.imag, yaws]).reshape(3, -1)
        states = np.zeros((row_count, starts.size), np.float32)
        states[:3] = compose_poses(poses, self._odometry.get_relative_pose(update.odometry))
        states[3 : 3 + len(self._calibration)] = self._calibration[:, None]
        values = np.maximum(observation.log_likelihood(states), -1e6).reshape(starts.shape)
        # The clip bounds the evidence of one outlier.
        self._sums += np.maximum(values - values.max(), -PARAMETERS.max_measurement_evidence)
        sums = self._sums.max(axis=1)
        if sums[_IS_FAULT].max() - sums[~_IS_FAULT].max() < PARAMETERS.travel_threshold:
            return None
        return TravelResult(False, _ROTATIONS.item(sums.argmax()))
