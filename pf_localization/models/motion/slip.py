"""A heavy-tailed motion model for wheel slip. It is used only before scans, which resolve it."""

import math
from dataclasses import dataclass

import numpy as np

from pf_localization.models.geometry import Pose, PoseEstimate
from pf_localization.smc.particles import States
from pf_localization.smc.random import Random


@dataclass(frozen=True)
class SlipParameters:
    """The values are empirical unless a derivation is given."""

    # Per metre driven, per radian turned, and per update. The last prevents sample impoverishment
    # at standstill.
    position_variances: tuple[float, float, float] = 0.09**2, 0.04**2, 0.013**2  # m²
    yaw_variances: tuple[float, float, float] = 0.13**2, 0.13**2, 0.0065**2  # rad²
    # Relative σ of an equally weighted Gaussian scale mixture, which gives the heavy tail.
    mixture_scales: tuple[float, ...] = 0.3, 1, 0.3, 3, 0.3, 1, 0.5
    # Some odometers report unsigned travel, so one particle in this many takes the other direction:
    # the first value within `reversal_memory` updates of a reversal, the second otherwise.
    reversal_periods: tuple[int, int] = 8, 50
    reversal_memory: int = 1000
    min_reversal_travel_m: float = 0.03
    # A reversal needs a correction of −2 times the travel, and none needs 0. These thresholds to
    # enter and to stay in a reversal are the midpoint with a hysteresis.
    reversal_thresholds: tuple[float, float] = 1.3, 0.7
    min_stall_motion: float = 0.2  # m and rad of corrections while the odometry is constant


PARAMETERS = SlipParameters()
_IDENTITY = 1.0, 0.0, 1.0  # xx, xy, yy


class SlipModel:
    """The odometry's transition before a scan, with slip added to its noise.

    Slip is projected onto the directions that the previous scan observed. Along a featureless
    corridor, or with no mapped wall in range, it would only inflate the covariance.

    Attributes:
        odometry_increment: The odometry's motion since the previous scan, in the base frame.
        is_reversing: The robot moves opposite to the direction that the odometry reports.
    """

    name = "the slip model of a scan"

    def __init__(self) -> None:
        self._updates_since_reversal = PARAMETERS.reversal_memory
        self._is_signed = False  # the odometry has reported backward travel
        self._layout = 0, 0, False  # the key of the cached `_terms` and `_scales`
        self.reset_tracking()

    def reset_tracking(self) -> None:
        self._previous_odometry: Pose | None = None
        self._measured: PoseEstimate | None = None
        self.is_reversing = False
        self._observability = _IDENTITY  # in the global frame
        self._unreported_motion = Pose()  # the corrections since the odometry last changed

    @property
    def is_catching_up(self) -> bool:
        """Whether the odometry, after a stall, reports motion that scans have already applied."""
        motion = math.hypot(*self._unreported_motion)
        return PARAMETERS.min_stall_motion < motion < 2 * math.hypot(*self.odometry_increment)

    def get_increments(self) -> list[Pose]:
        """Return the base's plausible increments since the previous scan, likeliest first."""
        x, y, yaw = increment = self.odometry_increment
        if self.is_catching_up:
            return [self._unreported_motion.get_relative_pose(increment), increment]
        if self._updates_since_reversal < PARAMETERS.reversal_memory and not self._is_signed:
            return [increment, Pose(-x, -y, yaw)][:: -1 if self.is_reversing else 1]
        return [increment]

    def set_end_pose(self, odometry: Pose, predicted_yaw: float) -> None:
        """Set the `odometry` pose and the global yaw (rad) at the end of the next transition."""
        self._end, self._measured = (odometry, predicted_yaw), None
        self.odometry_increment = (self._previous_odometry or odometry).get_relative_pose(odometry)

    def set_measured_slip(self, slip: PoseEstimate) -> None:
        """Replace the slip's prior by a measurement, in the base frame at the end pose."""
        self._measured = slip

    def compute_variances(self) -> tuple[float, float]:
        """Return the slip's prior since the previous scan: m² per axis, and rad²."""
        forward, left, rotation = self.odometry_increment
        distance, angle = math.hypot(forward, left), abs(rotation)
        position, yaw = PARAMETERS.position_variances, PARAMETERS.yaw_variances
        return (
            position[0] * distance + position[1] * angle + position[2],
            yaw[0] * distance + yaw[1] * angle + yaw[2],
        )

    def set_increment(self, increment: Pose, noise: tuple[float, float, float]) -> None:
        (_, end_yaw), (forward, left, rotation) = self._end, self.odometry_increment
        if self._measured:
            step_x, step_y, step_yaw = increment.compose(self._measured.pose)
            covariance = self._measured.covariance.rotate(end_yaw + self._measured.pose.yaw)
            (a, _, _), (b, c, _), (d, e, f) = np.linalg.cholesky(covariance.matrix).tolist()
            self._coefficients: tuple[float, ...] = (
                a, 0, 0, step_x, -step_y, 0, 0,
                b, c, 0, step_y, step_x, 0, 0,
                d, e, f, 0, 0, step_yaw, 0,
            )  # fmt: skip
            return
        position_variance, yaw_variance = self.compute_variances()
        cos, sin = math.cos(end_yaw - rotation), math.sin(end_yaw - rotation)
        # The global offset of a particle that has moved in the opposite direction.
        dx, dy = -2 * (cos * forward - sin * left), -2 * (sin * forward + cos * left)
        xx, xy, yy = _IDENTITY if self.is_reversing else self._observability
        (step_x, step_y, step_yaw), (forward_sigma, left_sigma, yaw_sigma) = increment, noise
        # [[a, 0], [b, c]] is the Cholesky factor of the position noise, slip plus odometry.
        anisotropic = forward_sigma * forward_sigma - left_sigma * left_sigma
        isotropic = left_sigma * left_sigma + 1e-12
        a = math.sqrt(position_variance * xx + anisotropic * cos * cos + isotropic)
        b = (position_variance * xy + anisotropic * cos * sin) / a
        c = math.sqrt(max(position_variance * yy + anisotropic * sin * sin + isotropic - b * b, 0))
        d = math.sqrt(yaw_variance * min(xx + yy, 1.0) + yaw_sigma * yaw_sigma)
        self._coefficients = (
            a, 0, 0, step_x, -step_y, 0, xx * dx + xy * dy,
            b, c, 0, step_y, step_x, 0, xy * dx + yy * dy,
            0, 0, d, 0, 0, step_yaw, 0,
        )  # fmt: skip

    def move(self, states: States, random: Random) -> None:
        """Add a linear map of 7 terms: three noises, cos yaw, sin yaw, 1, and a reversal flag."""
        count = states.shape[1]
        is_rare = self._updates_since_reversal >= PARAMETERS.reversal_memory
        period = PARAMETERS.reversal_periods[is_rare]
        if self._layout != (layout := (count, period, self.is_reversing)):
            # Resampled copies are adjacent, so a periodic pattern stratifies each one's components.
            self._layout, indices, scales = layout, np.arange(count), PARAMETERS.mixture_scales
            normalized = (scales / np.sqrt(np.mean(np.square(scales)))).astype(np.float32)
            self._scales = np.tile(normalized[indices % len(scales)], (3, 1))
            self._terms = np.ones((7, count), np.float32)
            self._terms[6] = (indices % period == 1) != self.is_reversing
        terms, yaws = self._terms, states[2]
        np.multiply(random.draw_normals(3, count), self._scales, out=terms[:3])
        np.cos(yaws, out=terms[3])
        np.sin(yaws, out=terms[4])
        states[:3] += np.array(self._coefficients, np.float32).reshape(3, 7).dot(terms)

    def record_correction(
        self,
        odometry: Pose,
        predicted_yaw: float,
        correction: Pose,
        observability: tuple[float, float, float],
    ) -> None:
        """Record the `correction` (base frame) that a scan at `odometry` made to the prediction.

        `observability` is the global angle (rad) of the scan's least observed direction, and how
        well it observes the position along and across that direction, from 0 to 1.
        """
        self._previous_odometry, increment = odometry, self.odometry_increment
        self._is_signed |= increment.x < -PARAMETERS.min_reversal_travel_m
        is_moving = math.hypot(*increment) > 1e-6
        self._unreported_motion = (
            Pose() if is_moving else self._unreported_motion.compose(correction)
        )
        angle, along, across = observability
        cos, sin, gap = math.cos(angle), math.sin(angle), across - along
        self._observability = across - gap * cos * cos, -gap * cos * sin, across - gap * sin * sin
        if abs(increment.x) > PARAMETERS.min_reversal_travel_m:
            is_observed = across - gap * math.cos(predicted_yaw - angle) ** 2 > 0.5
            threshold = PARAMETERS.reversal_thresholds[1 if self.is_reversing else 0]
            self.is_reversing = is_observed and -correction.x / increment.x > threshold
            self._updates_since_reversal = (
                0 if self.is_reversing else self._updates_since_reversal + 1
            )
