"""Rao-Blackwellized range calibration: Kalman means in each particle, with one shared covariance.

range = (1 + scale) × distance + shared bias + beacon bias + Gauss-Markov bias + white noise

Only the most recently received beacons have a slot of particle rows, so the cost is independent
of the number of beacons. A camera may report a marker's depth along its optical axis, which is
shorter than the distance; the sampled depth fraction interpolates between the two.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.beacons.parameters import PARAMETERS
from pf_localization.models.context import Context
from pf_localization.models.noise_estimation import BiasTrack, NoiseVariances, compute_decay_factor
from pf_localization.models.records import SECOND
from pf_localization.smc.particles import Particles, States, Values

_SCALE_VARIANCE = PARAMETERS.scale_prior_sigma**2
_SHARED_BIAS_VARIANCE = PARAMETERS.shared_bias_prior_sigma_m**2


@dataclass(slots=True)
class BeaconState:
    """One beacon's marginal posterior, which replaces its rows while it has no slot.

    `means` (4,) are those of its rows: beacon bias (m), Gauss-Markov bias (in units of its σ),
    last residual (m) and NLOS probability. `variances` are those of the first two.
    """

    stamp: int | None = None
    means: NDArray[np.float32] = field(default_factory=lambda: np.zeros(4, np.float32))
    variances: Sequence[float] = (PARAMETERS.beacon_bias_prior_sigma_m**2, 1.0)
    bias_track: BiasTrack | None = None  # the noise estimator's
    bias_track_age_s: float = 0.0


class RangeCalibration:
    """The `rows` are depth fraction, scale, shared bias, and then 4 groups of `slot_count`.

    Each group is one element of `BeaconState.means`. `covariance` covers the Kalman states: scale,
    shared bias and the first two groups.
    """

    def __init__(self, context: Context) -> None:
        self.random = context.random
        self.slot_count = min(PARAMETERS.slot_count, len(context.maps.beacons))
        self.rows = context.claim_rows(3 + 4 * self.slot_count)
        self.shared_means = [0.0, 0.0, 0.0]  # of the first three rows
        self._mean_bearing_cosine, self._bearing_count = 0.0, 0
        self.reset()

    @property
    def may_measure_depth(self) -> bool:
        """Only a directional sensor can, so a radio's short ranges are not mistaken for depths."""
        return (
            self._bearing_count < PARAMETERS.bearing_count_limits[0]
            or abs(self._mean_bearing_cosine) > PARAMETERS.min_camera_cosine
        )

    def record_bearing(self, bearing: float) -> None:
        """Average the `bearing` (rad, in the sensor frame) of a beacon whose range is an inlier."""
        self._bearing_count = min(self._bearing_count + 1, PARAMETERS.bearing_count_limits[1])
        deviation = math.cos(bearing) - self._mean_bearing_cosine
        self._mean_bearing_cosine += deviation / self._bearing_count

    def reset(self) -> None:
        """Restore the prior covariance for new particles. Only `shared_means` are kept."""
        self.beacons: dict[str, BeaconState] = {}
        self.slots: dict[str, int] = {}  # by beacon name, least recently used first
        self.covariance = np.diag(
            [_SCALE_VARIANCE, _SHARED_BIAS_VARIANCE] + [0.0] * 2 * self.slot_count
        )
        self.stamp: int | None = None
        self.depth_age_s = 0.0  # since process noise was last added to the depth fraction

    def forget_beacon(self, name: str) -> None:
        """Discard a beacon's errors. The others regain their slots from their marginals."""
        self.beacons.pop(name, None)
        self.slots.clear()

    def allocate_slots(self, context: Context) -> None:
        """Claim new rows if the beacons of `context` need more slots. The marginals are kept."""
        if (count := min(PARAMETERS.slot_count, len(context.maps.beacons))) > self.slot_count:
            beacons, self.slot_count = self.beacons, count
            self.rows = context.claim_rows(3 + 4 * count)
            self.reset()
            self.beacons = beacons

    def get_estimates(self) -> dict[str, float]:
        """Return the posterior means under their diagnostics keys."""
        depth, scale, bias = self.shared_means
        depth_fraction = min(max(depth + PARAMETERS.depth_prior_mean, 0.0), 1.0)
        return {
            "range_scale_error": scale,
            "range_bias": bias,
            "range_depth_share": depth_fraction * self.may_measure_depth,
        } | {f"range_bias/{name}": beacon.means.item(0) for name, beacon in self.beacons.items()}


class CalibrationUpdate:
    """The Kalman step for one range to beacon `name`. Only `apply` modifies `calibration`.

    Attributes:
        interval_s: The time since this beacon's previous range; infinite for its first.
        predicted_variance: H P Hᵀ (m²), at the predicted `distance` (m).
        static_variance: The same without the Gauss-Markov bias.
    """

    def __init__(
        self,
        calibration: RangeCalibration,
        name: str,
        stamp: int,
        distance: float,
        noise: NoiseVariances,
    ) -> None:
        self._calibration, self._name, self._stamp = calibration, name, stamp
        self.distance, self.noise = distance, noise
        self.beacon = beacon = calibration.beacons.get(name) or BeaconState()
        slots, slot_count, rows = calibration.slots, calibration.slot_count, calibration.rows
        self._has_slot = name in slots
        self._initial_means = calibration.shared_means if calibration.stamp is None else None
        self._slot_owner = name if self._has_slot or len(slots) < slot_count else next(iter(slots))
        self._slot = slots.get(self._slot_owner, len(slots))
        self._beacon_rows = slice(rows.start + 3 + self._slot, rows.stop, slot_count)
        self.interval_s = math.inf if beacon.stamp is None else abs(stamp - beacon.stamp) / SECOND
        self._elapsed_s = min(
            abs(stamp - (calibration.stamp or stamp)) / SECOND, PARAMETERS.max_drift_interval_s
        )
        self.decay = decay = compute_decay_factor(self.interval_s, PARAMETERS.correlation_time_s)
        self._markov_sigma = math.sqrt(noise.bias)

        bias_index, markov_index = 2 + self._slot, 2 + slot_count + self._slot
        covariance = self._covariance = calibration.covariance.copy()
        if not self._has_slot:
            for index, variance in zip((bias_index, markov_index), beacon.variances, strict=True):
                covariance[index] = covariance[:, index] = 0.0
                covariance[index, index] = variance
        covariance[markov_index] *= decay
        covariance[:, markov_index] *= decay
        covariance[markov_index, markov_index] += 1 - decay**2
        covariance[0, 0] += PARAMETERS.drift_rate_per_s * self._elapsed_s * _SCALE_VARIANCE
        covariance[1, 1] += PARAMETERS.drift_rate_per_s * self._elapsed_s * _SHARED_BIAS_VARIANCE
        covariance[bias_index, bias_index] += (
            min(self.interval_s, PARAMETERS.correlation_time_s)
            / PARAMETERS.beacon_bias_time_s
            * noise.bias
        )
        jacobian = np.zeros(len(covariance))
        jacobian[0], jacobian[1], jacobian[bias_index] = distance, 1.0, 1.0
        jacobian[markov_index] = sigma = self._markov_sigma
        cross = self._cross_covariance = covariance.dot(jacobian)
        self.predicted_variance = float(jacobian.dot(cross))
        self.static_variance = self.predicted_variance + sigma * (
            sigma * covariance.item(markov_index, markov_index) - 2 * cross.item(markov_index)
        )

    def get_beacon_rows(self, states: States) -> States:
        """Return the beacon's rows (4, particles), or their means (4, 1) if it has no slot."""
        return states[self._beacon_rows] if self._has_slot else self.beacon.means[:, None]

    def predict_ranges(
        self, states: States, distances: Values, depths: Values | None
    ) -> tuple[Values, Values]:
        """Return each particle's range without the Gauss-Markov bias, and that bias, in m."""
        # The initial means are scalars, which broadcast as rows do.
        shared = cast(States, self._initial_means or states[self._calibration.rows])
        beacon_rows = self.get_beacon_rows(states)
        if depths is not None:
            # Nested numpy calls on an `Any` operand take mypy 25 s, so the type is declared.
            depth_fraction: Values = shared[0] + PARAMETERS.depth_prior_mean
            depth_fraction = np.maximum(depth_fraction, 0)
            depth_fraction = np.minimum(depth_fraction, 1)
            distances = distances + depth_fraction * (depths - distances)
        ranges = distances * (shared[1] + 1)
        ranges += shared[2]
        ranges += beacon_rows[0]
        return ranges, beacon_rows[1] * (self.decay * self._markov_sigma)

    def apply(
        self,
        particles: Particles,
        weighted_innovations: Values,
        mean_precision: float,
        residuals: Values,
        nlos_probabilities: Values,
    ) -> None:
        """Update the rows by P Hᵀ × `weighted_innovations`, and P by `mean_precision`.

        A particle's precision (1/m²) is its robust weight over the innovation variance, and
        weights its innovation. `residuals` and `nlos_probabilities` are stored for the next range.
        """
        calibration, beacon, weights = self._calibration, self.beacon, particles.weights
        rows, beacon_rows = particles.states[calibration.rows], particles.states[self._beacon_rows]
        random, depth_sigma = calibration.random, PARAMETERS.depth_prior_sigma
        if self._initial_means:
            rows[:3].T[:] = self._initial_means
            rows[0] += depth_sigma * random.draw_normals(1, len(particles))[0]
        calibration.depth_age_s += self._elapsed_s
        if (age_s := calibration.depth_age_s) > PARAMETERS.depth_step_s:
            decay = compute_decay_factor(age_s, PARAMETERS.depth_correlation_time_s)
            normals = random.draw_normals(1, len(particles))[0]
            rows[0] = decay * rows[0] + depth_sigma * math.sqrt(1 - decay**2) * normals
            rows[0, normals > PARAMETERS.depth_flip_sigmas] *= -1
            calibration.depth_age_s = 0.0
        if not self._has_slot:
            beacon_rows[:2] = beacon.means[:2, None]
        calibration.slots.pop(self._slot_owner, None)
        calibration.slots[self._name], calibration.beacons[self._name] = self._slot, beacon
        calibration.stamp = beacon.stamp = self._stamp

        beacon_rows[1] *= self.decay
        beacon_rows[2], beacon_rows[3] = residuals, nlos_probabilities
        cross, slot_count = self._cross_covariance, calibration.slot_count
        corrections = cross.astype(np.float32)[:, None] * weighted_innovations
        kalman_rows = rows[1 : 3 + 2 * slot_count]
        kalman_rows += corrections
        calibration.covariance = self._covariance - cross[:, None] * (mean_precision * cross)
        calibration.shared_means = rows[:3].dot(weights).tolist()
        beacon.means = beacon_rows.dot(weights)
        beacon.variances = calibration.covariance.diagonal()[2 + self._slot :: slot_count].tolist()
