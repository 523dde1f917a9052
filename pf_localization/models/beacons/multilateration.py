"""Global localization from the latest ranges and the odometry between them. Points are x + iy."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.beacons.parameters import PARAMETERS
from pf_localization.models.geometry import Covariance, Pose, Vector, wrap_angle
from pf_localization.models.records import SECOND
from pf_localization.smc.random import Random
from pf_localization.smc.resampling import resample_systematic


class RangeConstraint(NamedTuple):
    """A calibrated range, `distance` ± `sigma` (m), from `sensor_pose` in the odometry frame."""

    stamp: int
    beacon: Vector  # global x and y, and the height above the sensor (m)
    distance: float
    sigma: float
    sensor_pose: Pose


class Multilateration:
    """Samples poses from range constraints, and tracks whether they have a mirror ambiguity."""

    def __init__(self) -> None:
        self._constraints: deque[RangeConstraint] = deque(maxlen=PARAMETERS.constraint_count)
        # Up to two beacons, while all those received since the last sampling are collinear.
        self._baseline: list[complex] = []
        self._sampled_yaw = 0.0  # the sensor's, in the odometry frame
        self.has_sampled = False  # the next reset initializes the particles from that sampling

    def add_constraint(self, constraint: RangeConstraint) -> None:
        self._constraints.append(constraint)
        beacon, tolerance_m = complex(*constraint.beacon[:2]), PARAMETERS.collinearity_tolerance_m
        if len(self._baseline) == 1 and abs(beacon - self._baseline[0]) > tolerance_m:
            self._baseline.append(beacon)
        elif len(self._baseline) == 2 and (
            self._compute_baseline_distance(beacon) > tolerance_m
            or abs(wrap_angle(constraint.sensor_pose.yaw - self._sampled_yaw))
            > PARAMETERS.min_disambiguating_turn_rad
        ):
            self._baseline.clear()

    def clear_constraints(self) -> None:
        """Discard the stored ranges, whose beacon positions are no longer valid."""
        self._constraints.clear()

    def reset(self) -> None:
        """Clear the mirror ambiguity, unless the new particles come from `sample_poses`."""
        if not self.has_sampled:
            self._baseline.clear()
        self.has_sampled = False

    def has_mirror_ambiguity(self, x: float, y: float, covariance: Covariance) -> bool:
        """Return whether the reflection of global (`x`, `y`) in the baseline fits equally well.

        Sampling noise alone would let one of the two modes take all particles. Only a beacon off
        the baseline, or a turn, resolves the ambiguity.
        """
        if len(self._baseline) < 2:
            return bool(self._baseline)
        distance = self._compute_baseline_distance(complex(x, y))
        return max(distance, covariance.major_axis_sigma / 3) > PARAMETERS.collinearity_tolerance_m

    def sample_poses(
        self, odometry: Pose, prior: Pose | None, count: int, random: Random
    ) -> NDArray[np.float64] | None:
        """Draw global poses (3, count) of the base at `odometry`; None if ranges are too few.

        This is importance resampling: the proposal is a mixture of annuli around the nearest
        beacons, and the target is the likelihood of all ranges, raised near the `prior` pose.
        """
        stamp, max_age_ns = self._constraints[-1].stamp, PARAMETERS.max_constraint_age_s * SECOND
        latest = {
            constraint.beacon: constraint
            for constraint in self._constraints
            if abs(stamp - constraint.stamp) < max_age_ns
        }
        if (
            len(latest) < PARAMETERS.min_seed_beacon_count
            and len(self._constraints) < PARAMETERS.min_seed_range_count
        ):
            return None
        constraints = sorted(latest.values(), key=lambda constraint: constraint.distance)
        self.has_sampled, self._sampled_yaw = True, constraints[0].sensor_pose.yaw
        self._baseline = [complex(*constraints[0].beacon[:2])]
        shape = 2, PARAMETERS.candidate_count
        headings, positions = np.exp(1j * random.uniform(-math.pi, math.pi, shape))
        # From each candidate to the sensor at the stamp of each constraint, in global axes.
        lever_arms = [
            complex(*odometry.get_relative_pose(constraint.sensor_pose)[:2]) * headings
            for constraint in constraints
        ]
        annuli = constraints[: PARAMETERS.proposal_beacon_count]
        for index, (_, beacon, distance, sigma, _) in enumerate(annuli):
            subset = slice(index, None, len(annuli))
            distances = random.normal(distance, sigma, len(positions[subset]))
            radii = np.sqrt((distances**2 - beacon[2] ** 2).clip(0))
            sensor_positions = complex(*beacon[:2]) + radii * positions[subset]
            positions[subset] = sensor_positions - lever_arms[index][subset]

        log_target, proposal_density = np.zeros(len(positions)), np.full(len(positions), 1e-300)
        long_floor = PARAMETERS.long_outlier_likelihood
        short_floor = PARAMETERS.short_outlier_likelihood
        for index, (_, beacon, distance, sigma, _) in enumerate(constraints):
            radii = np.abs(positions + lever_arms[index] - complex(*beacon[:2]))
            residuals = (distance - np.hypot(radii, beacon[2])) / sigma
            likelihoods = np.exp(-0.5 * residuals**2)
            log_target += np.log(likelihoods + np.where(residuals > 0, long_floor, short_floor))
            if index < len(annuli):
                proposal_density += (likelihoods + short_floor) / (sigma * distance)
        if prior is not None:
            squares = np.abs((positions - complex(prior.x, prior.y)) / PARAMETERS.slip_sigma_m) ** 2
            squares += (
                np.angle(headings * np.exp(-1j * prior.yaw)) / PARAMETERS.slip_sigma_rad
            ) ** 2
            log_target += np.log1p(PARAMETERS.slip_odds * np.exp(-0.5 * squares))
        weights = np.exp(log_target - log_target.max()) / proposal_density
        indices = resample_systematic((weights / weights.sum()).astype(np.float32), count, random)
        poses = np.array([positions.real, positions.imag, np.angle(headings)])[:, indices]
        jitter_sigmas = [[constraints[0].sigma / 3]] * 2 + [[PARAMETERS.seed_yaw_jitter_rad]]
        poses += random.normal(0.0, jitter_sigmas, poses.shape)
        return poses

    def _compute_baseline_distance(self, point: complex) -> float:
        first, second = self._baseline
        return abs(((point - first) / (second - first)).imag * abs(second - first))
