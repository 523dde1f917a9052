"""Ranges while nothing measures the motion: their Kalman update, and when they confirm the pose.

The error model is that of calibration.py, with the tag's height as a further state. Redundant
ranges alone must reveal the calibration, so its priors come in variants. Fault isolation needs
odometry: here a faulty beacon is only rejected and named by its run of outliers.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.beacons.factor import create_range_only_factor
from pf_localization.models.beacons.multilateration import Multilateration, RangeConstraint
from pf_localization.models.beacons.outlier_runs import OutlierRunMonitor
from pf_localization.models.beacons.parameters import PARAMETERS
from pf_localization.models.beacons.parameters import RANGE_ONLY_PARAMETERS as RANGE_ONLY
from pf_localization.models.beacons.range_geometry import GeometryMonitor, RangeResult
from pf_localization.models.consistency import Consistency
from pf_localization.models.context import UpdateContext
from pf_localization.models.factors import Factor
from pf_localization.models.geometry import Pose, Transform3D, Vector
from pf_localization.models.motion.constant_velocity import (
    ConstantVelocityFilter,
    KalmanObservation,
    SensorOffset,
)
from pf_localization.models.noise_estimation import Array, NoiseVariances, compute_decay_factor
from pf_localization.models.records import SECOND, BeaconRange
from pf_localization.models.sensor import compute_sensor_positions
from pf_localization.smc.particles import States, Values
from pf_localization.smc.random import Random

_PRIORS, _SCALE_SIGMAS, _SHARED_SIGMAS, _BEACON_SIGMAS = np.array(RANGE_ONLY.variants).T


@dataclass(slots=True)
class _Slot:
    """A beacon's bias is the state at `index`, and its Gauss-Markov bias the next."""

    index: int
    time_s: float = -math.inf  # of the last range
    nlos_probability: float = 0.0  # then


class RangeOnlyModel:
    """The range errors. `scale` and `bias` (m) are the prior means, and `noise_m` the first σ."""

    def __init__(self, noise_m: float, scale: float, bias: float) -> None:
        self.scale, self.bias = scale, bias
        self.reset_noise(noise_m)
        self._belief: ConstantVelocityFilter | None = None
        self._slots: dict[str, _Slot] = {}  # by beacon name, least recently used first
        self._mount_height: float | None = None  # m; None while no beacon has had another height
        self.multilateration = Multilateration()
        self.geometry = GeometryMonitor()

    def reset_noise(self, noise_m: float) -> None:
        self.white_variance, self._count = noise_m**2, RANGE_ONLY.prior_count
        self.markov_variance = (PARAMETERS.median_bias_ratio * noise_m) ** 2

    def reset_tracking(self) -> None:
        self.geometry.reset(is_seeded=self.multilateration.has_sampled)
        self.multilateration.reset()

    def get_estimates(self) -> dict[str, float]:
        """Return the posterior means under their diagnostics keys."""
        if (belief := self._belief) is None:
            return {}
        means = np.tensordot(belief.weights, belief.means, 3).tolist()
        height, scale, bias = means[belief.indices[self] :][:3]
        estimates = {
            "range_noise": math.sqrt(self.white_variance),
            "range_wander": math.sqrt(self.markov_variance),
            "range_scale_error": self.scale + scale,
            "range_bias": self.bias + bias,
        }
        if self._mount_height is not None:
            estimates["range_sensor_height"] = self._mount_height + height
        return estimates | {
            f"range_bias/{name}": means[slot.index]
            for name, slot in self._slots.items()
            if slot.time_s > -math.inf
        }

    def create_factor(self, measurement: BeaconRange, beacon: Vector, mount: Transform3D) -> Factor:
        """Return the factor of the last applied range, under the most probable variant."""
        belief = self._belief
        assert belief is not None
        best = np.unravel_index(belief.weights.argmax(), belief.weights.shape)
        prior = np.array([mount.translation[2], self.scale, self.bias])
        shared = prior, belief.means[best][belief.indices[self] :][:3]
        reported = measurement.variance if 0 < measurement.variance < 1e6 else 0.0
        noise = NoiseVariances(max(self.white_variance, reported), self.markov_variance)
        factor = create_range_only_factor(measurement, beacon, mount, noise, shared, int(best[1]))
        return factor._replace(weight=1 - self._slots[measurement.beacon].nlos_probability)

    def forget_beacon(self, name: str) -> None:
        """Discard the errors and the geometry of a beacon whose position has changed."""
        if slot := self._slots.get(name):
            slot.time_s = -math.inf
        self.multilateration.clear_constraints()
        self.geometry.forget_beacon(name)

    def apply_range(
        self,
        belief: ConstantVelocityFilter,
        offset: SensorOffset,
        measurement: BeaconRange,
        beacon: Vector,
        mount_height: float,
    ) -> RangeResult:
        """Correct `belief` with a range to the global position `beacon` (m)."""
        first, time_s = self._prepare_shared_states(belief), measurement.stamp / SECOND
        slot = self._prepare_slot(belief, measurement.beacon)
        if beacon[2] != mount_height:
            self._mount_height = mount_height
        means = belief.means
        offsets = offset.get_positions(means) - beacon[:2]
        heights = means[..., first] + (mount_height - beacon[2])
        distances = np.sqrt((offsets * offsets).sum(axis=-1) + heights * heights + 1e-6)
        gains = means[..., first + 1] + (1 + self.scale)
        residuals = measurement.distance - self.bias - gains * distances
        residuals -= means[..., first + 2] + means[..., slot.index]
        innovations = residuals - means[..., slot.index + 1]
        jacobians, gains = np.zeros_like(means), gains / distances
        jacobians[..., :2] = offsets * gains[..., None]
        if offset.delay_s:
            jacobians[..., 2:4] = -offset.delay_s * jacobians[..., :2]
        jacobians[..., first], jacobians[..., first + 1] = heights * gains, distances
        jacobians[..., first + 2] = jacobians[..., slot.index : slot.index + 2] = 1.0
        cross, variances = belief.project_covariances(jacobians[..., None, :])
        reported = measurement.variance if 0 < measurement.variance < 1e6 else 0.0
        noise = max(self.white_variance, reported) + offset.variance
        precisions = 1 / (variances[..., 0, 0] + noise)
        squares = innovations * innovations * precisions

        # The LOS or NLOS state is a Markov chain, as in sensor.py.
        interval_s, best = abs(time_s - slot.time_s), belief.weights.argmax()
        persistence = RANGE_ONLY.nlos_persistence * compute_decay_factor(
            interval_s, PARAMETERS.nlos_correlation_time_s
        )
        prior = persistence * slot.nlos_probability + (1 - persistence) * PARAMETERS.nlos_prior
        los = np.exp(-0.5 * squares) * np.sqrt(precisions) * ((1 - prior) / math.sqrt(math.tau))
        densities = los + prior * self._compute_nlos_densities(innovations, distances.item(best))
        los /= densities
        prior_weights = belief.weights
        belief.apply_measurement(
            cross, innovations[..., None], precisions[..., None, None], los, densities
        )
        los_probability = float(np.vdot(belief.weights, los))
        slot.time_s, slot.nlos_probability = time_s, 1 - los_probability
        self._update_noise(belief, los, (squares - 1) * precisions, slot)

        residual = float(np.vdot(prior_weights, residuals))
        innovation = math.copysign(math.sqrt(np.vdot(belief.weights, squares)), residual)
        best, size = belief.weights.argmax(), means.shape[-1]
        (xx, xy), (_, yy) = belief.covariances.reshape(-1, size, size)[best, :2, :2].tolist()
        return RangeResult(
            abs(innovation) < PARAMETERS.inlier_gate_sigmas,
            innovation,
            residual,
            distances.item(best),
            complex(*belief.means.reshape(-1, size)[best, :2].tolist()),
            math.sqrt((xx + yy) / 2 + math.hypot((xx - yy) / 2, xy)),
            2 if self._mount_height is None else 3,
            belief.fix_age_s < RANGE_ONLY.lifetime_bounds_s[1],
        )

    def _compute_nlos_densities(self, innovations: Array, distance_m: float) -> Array:
        """Return a Cauchy density (1/m) that is skewed to long ranges."""
        scale_m = RANGE_ONLY.nlos_excess_m + 2 * math.sqrt(self.white_variance)
        sides = np.where(innovations > 0, 2.0, 2 * RANGE_ONLY.short_outlier_odds)
        densities: Array = sides * (scale_m / math.pi) / (innovations * innovations + scale_m**2)
        return densities

    def _update_noise(
        self, belief: ConstantVelocityFilter, los: Array, excesses: Array, slot: _Slot
    ) -> None:
        """Take one step of online expectation-maximization for both variances.

        For the white variance R, E[noise²] = R + R² `excesses`, which are (ν² / S − 1) / S.
        """
        self._count = min(self._count + 1, RANGE_ONLY.memory_count)
        weights, white = belief.weights, self.white_variance
        white *= 1 + white * float(np.vdot(weights * los, excesses)) / self._count
        self.white_variance = max(white, RANGE_ONLY.min_noise_m**2)
        index = slot.index + 1
        moments = belief.means[..., index] ** 2 + belief.covariances[..., index, index]
        moment = max(float(np.vdot(weights, moments)), RANGE_ONLY.min_noise_m**2)
        self.markov_variance += (moment - self.markov_variance) / self._count
        belief.stationary_variances[:, index] = self.markov_variance

    def _prepare_shared_states(self, belief: ConstantVelocityFilter) -> int:
        """Return the index of the height, which the scale error and the shared bias follow."""
        if belief is not self._belief:
            self._belief, self._slots = belief, {}
            if belief.weights.shape[1] == 1:
                belief.split_variants(_PRIORS.tolist())
            times_s = RANGE_ONLY.height_correlation_time_s, *[RANGE_ONLY.calibration_time_s] * 2
            index = belief.add_states(self, times_s)
            for offset, sigmas in enumerate(
                (RANGE_ONLY.height_sigma_m, _SCALE_SIGMAS, _SHARED_SIGMAS)
            ):
                belief.reset_state(index + offset, np.square(sigmas))
        return belief.indices[self]

    def _prepare_slot(self, belief: ConstantVelocityFilter, name: str) -> _Slot:
        """Only the most recent beacons have states, so the cost does not grow with their number."""
        if (slot := self._slots.pop(name, None)) is None:
            if len(self._slots) < RANGE_ONLY.slot_count:
                times_s = RANGE_ONLY.calibration_time_s, RANGE_ONLY.correlation_time_s
                slot = _Slot(belief.add_states((self, len(self._slots)), times_s))
            else:
                slot = _Slot(self._slots.pop(next(iter(self._slots))).index)
        if slot.time_s == -math.inf:
            belief.reset_state(slot.index, _BEACON_SIGMAS**2)
            belief.reset_state(slot.index + 1, self.markov_variance)
        self._slots[name] = slot
        return slot


class RangeOnlyObservation(KalmanObservation):
    """One range. `outlier_runs` is the sensor's, and `beacons` are the positions in use."""

    def __init__(
        self,
        model: RangeOnlyModel,
        outlier_runs: OutlierRunMonitor,
        beacons: Mapping[str, Vector],
        measurement: BeaconRange,
        update: UpdateContext,
    ) -> None:
        self._model, self._outlier_runs = model, outlier_runs
        self._measurement, self._update = measurement, update
        self._beacon = x, y, z = beacons[measurement.beacon]
        forward, left, self._mount_height = update.mount.translation
        self.lever_arm = complex(forward, left)
        distance = max(measurement.distance - model.bias, 0.01) / (1 + model.scale)
        sigma = math.hypot(
            math.sqrt(model.white_variance + model.markov_variance),
            PARAMETERS.scale_prior_sigma * distance,
            PARAMETERS.shared_bias_prior_sigma_m,
        )
        self._constraint = RangeConstraint(
            measurement.stamp, (x, y, z - self._mount_height), distance, sigma, Pose()
        )
        model.multilateration.add_constraint(self._constraint)
        model.geometry.record_arrival(measurement.beacon, complex(x, y), measurement.stamp / SECOND)

    def log_likelihood(self, states: States) -> Values:
        """Return a Cauchy density at the calibration's prior, for gating other sensors' poses."""
        _, (x, y, height), distance, sigma, _ = self._constraint
        sensor_x, sensor_y = compute_sensor_positions(states, self._update.mount)
        dx, dy = x - self._update.origin[0] - sensor_x, y - self._update.origin[1] - sensor_y
        errors = (np.sqrt(dx * dx + dy * dy + height**2) - distance) / sigma
        log_likelihoods: Values = -3 * np.log1p(errors * errors / 5)
        return log_likelihoods

    def create_factors(self) -> list[Factor]:
        return [self._model.create_factor(self._measurement, self._beacon, self._update.mount)]

    def seed(self, count: int, random: Random) -> NDArray[np.float64] | None:
        model = self._model
        if not model.geometry.can_seed():
            return None
        poses = model.multilateration.sample_poses(Pose(), None, count, random)
        if poses is not None:
            poses[2] = random.uniform(-math.pi, math.pi, count)
        return poses

    def update_filter(self, belief: ConstantVelocityFilter, offset: SensorOffset) -> Consistency:
        model, (name, stamp) = self._model, (self._measurement.beacon, self._measurement.stamp)
        result = model.apply_range(
            belief, offset, self._measurement, self._beacon, self._mount_height
        )
        evidence = self._outlier_runs.record_range(
            name,
            stamp,
            result.distance_m,
            result.residual_m,
            result.normalized_innovation,
            is_inlier=result.is_inlier,
        )
        is_confirmed, ratio = model.geometry.test_range(self._measurement, result, evidence)
        fit = math.exp(-((result.normalized_innovation / PARAMETERS.inlier_gate_sigmas) ** 2))
        return Consistency(fit, is_confirmed, ratio)
