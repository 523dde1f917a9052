"""A bank of robust extended Kalman filters on the same ranges, one per fault hypothesis.

With few beacons, the particle filter absorbs a wrong beacon position into the pose and the
calibration, and every single range is then an inlier. The bank runs beside it on raw odometry. A
fault hypothesis starts as a copy of the nominal filter and restarts when it falls behind, so its
score is a CUSUM of the log-likelihood ratio, with the onset of the fault estimated.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from pf_localization.models.beacons.parameters import BANK_PARAMETERS as BANK
from pf_localization.models.beacons.parameters import PARAMETERS
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate, Vector
from pf_localization.models.motion.calibration import compute_motion_duration
from pf_localization.models.motion.odometry import MotionSettings
from pf_localization.models.noise_estimation import STUDENT_T_PEAK, Array, compute_decay_factor

# The states after the sensor's global x, y (m) and yaw (rad). The fault vector is a beacon's
# displacement (m), or the global velocity (m/s) that the odometry misses.
_SCALE, _BIAS, _DEPTH, _ODOMETRY_SCALE, _FAULT_X, _FAULT_Y = range(3, 9)
_STATE_SIZE = 9
_DENSITY_SCALE = STUDENT_T_PEAK * (5 / 6) ** 3  # the Student-t density over its weight cubed


class Fault(NamedTuple):
    """`kind` is nominal, pose (a jump), odometry, moved (one of `beacons`) or swapped (two)."""

    kind: str
    beacons: tuple[str, ...] = ()


NOMINAL, POSE_FAULT, ODOMETRY_FAULT = Fault("nominal"), Fault("pose"), Fault("odometry")


class _Columns:
    """Views (filters,) of the columns of `array` (filters, states). Vectors are x + iy."""

    def __init__(self, array: Array) -> None:
        self.position, self.fault = (_view_as_complex(array[:, i:]) for i in (0, _FAULT_X))
        self.yaw, self.scale, self.bias, self.depth, self.odometry_scale = array.T[2:_FAULT_X]


def _view_as_complex(array: Array) -> NDArray[np.complex128]:
    """Return the first two columns as one. `view` needs a contiguous array before numpy 1.23."""
    return as_strided(array[0, :2].view(np.complex128), array.shape[:1], array.strides[:1])


class FilterBank:
    """Filter 0 is the nominal one. `indices` maps each running hypothesis to its filter.

    Attributes:
        scores: (filters,) tempered log-likelihood ratios against the nominal; −inf if unused.
        fits: (filters,) moving averages of the probability that a range is line-of-sight.
    """

    def __init__(
        self, prior: PoseEstimate, odometry: Pose, time_s: float, means: list[float], sigma: float
    ) -> None:
        """Start at the sensor's `prior`, with calibration `means` and a range noise `sigma` (m).

        `means` are the scale and the bias. `odometry` is the sensor's pose in the odometry frame.
        """
        count, self._odometry, self._time_s = BANK.filter_count, odometry, time_s
        self.indices, self.scores = {NOMINAL: 0}, np.r_[0.0, np.full(count - 1, -np.inf)]
        self.fits, self._variances = np.ones(count), np.full(count, sigma**2)
        self._means = np.tile([*prior.pose, *means, 0.5, 0.0, 0.0, 0.0], (count, 1))
        sigmas = PARAMETERS.scale_prior_sigma, PARAMETERS.shared_bias_prior_sigma_m
        covariance = np.diag([0, 0, 0, *sigmas, 0.5, BANK.odometry_scale_sigma, 0, 0]) ** 2
        self._drift_rates = PARAMETERS.drift_rate_per_s * covariance.diagonal()
        covariance[:3, :3] = prior.covariance.matrix
        self._covariances = np.tile(covariance, (count, 1, 1))
        self._transitions = np.tile(np.eye(_STATE_SIZE), (count, 1, 1))  # transposed Jacobians
        self._jacobians = np.zeros((count, _STATE_SIZE))  # of the range
        self._jacobians[:, _BIAS] = 1.0
        # Views of the arrays above, which are therefore only updated in place.
        self._state, self._gradient = _Columns(self._means), _Columns(self._jacobians)
        self._yaw_derivative = _Columns(self._transitions[:, 2]).position
        self._scale_derivative = _Columns(self._transitions[:, _ODOMETRY_SCALE]).position
        self._diagonals = self._covariances.reshape(count, -1)[:, :: _STATE_SIZE + 1]
        # By beacon: the last range's time (s), and its NLOS probabilities and residuals (m).
        self._history: dict[str, tuple[float, Array, Array]] = {}
        self._distances: dict[str, float] = {}  # the last range (m), by beacon
        self._update_count, self._min_variance = 0, (BANK.min_noise_ratio * sigma) ** 2
        self._start_filter(POSE_FAULT, 0.0, BANK.initial_score)

    def get_estimate(self, index: int, odometry: Pose) -> PoseEstimate:
        """Return a filter's global pose of a body frame, given its pose in the odometry frame."""
        pose = Pose(*self._means[index, :3].tolist())
        covariance = Covariance.from_matrix(self._covariances[index, :3, :3])
        return PoseEstimate(pose.compose(self._odometry.get_relative_pose(odometry)), covariance)

    def get_calibration(self, index: int) -> list[float]:
        """Return a filter's range scale error and shared bias (m)."""
        return [self._means.item(index, _SCALE), self._means.item(index, _BIAS)]

    def get_displacement(self, index: int) -> complex:
        """Return a filter's fault vector as x + iy."""
        return self._state.fault.item(index)

    def is_significant(self, fault: Fault) -> bool:
        """Return False for a displacement that a beacon's own range bias would explain."""
        index = self.indices[fault]
        if fault.kind != "moved":
            return True
        limit_m = self._get_limit(index, self._distances[fault.beacons[0]])
        return abs(self.get_displacement(index)) > limit_m

    @property
    def has_diverged(self) -> bool:
        """Whether even the highest-scoring filter rejects most ranges."""
        return self.fits.item(self.scores.argmax()) < BANK.restart_fit

    def get_best_fault(self) -> Fault:
        faults = filter(self.is_significant, self.indices)
        return max(faults, key=lambda fault: self.scores.item(self.indices[fault]))

    def is_due(self, name: str, time_s: float) -> bool:
        """Downsample each beacon's ranges, since their errors are correlated."""
        history = self._history.get(name)
        return history is None or abs(time_s - history[0]) > BANK.sample_interval_s

    def adopt_filter(self, index: int) -> None:
        """Make filter `index` the nominal one, and stop all others."""
        self._copy_filter(index, 0)
        self._means[0, _FAULT_X:] = self._transitions[:, _FAULT_X:, :2] = 0.0
        self._covariances[0, _FAULT_X:] = self._covariances[0, :, _FAULT_X:] = 0.0
        self.indices, self.scores[1:] = {NOMINAL: 0}, -np.inf

    def predict(self, odometry: Pose, time_s: float, settings: MotionSettings) -> None:
        """Move every filter to the sensor's pose `odometry` in the odometry frame."""
        motion, duration_s = self._odometry.get_relative_pose(odometry), abs(time_s - self._time_s)
        self._odometry, self._time_s = odometry, time_s
        state, transitions, covariances = self._state, self._transitions, self._covariances
        np.multiply(np.exp(1j * state.yaw), complex(motion.x, motion.y), self._scale_derivative)
        steps = self._scale_derivative * (1 + state.odometry_scale)
        np.multiply(steps, 1j, self._yaw_derivative)
        state.position += steps
        state.yaw += motion.yaw
        if index := self.indices.get(ODOMETRY_FAULT):
            transitions[index, _FAULT_X, 0] = transitions[index, _FAULT_Y, 1] = duration_s
            state.position[index] += duration_s * state.fault.item(index)
        np.matmul(transitions.transpose(0, 2, 1), covariances @ transitions, covariances)
        distance_m, angle = math.hypot(motion.x, motion.y), abs(motion.yaw)
        drift_m = max(distance_m, BANK.drift_speed * compute_motion_duration(motion, duration_s))
        noise = self._drift_rates * duration_s
        factor = BANK.motion_noise_factor**2
        noise[0] = noise[1] = factor * settings.translation_noise**2 * (distance_m + angle)
        noise[2] = factor * (settings.rotation_noise**2 * angle + settings.drift_noise**2 * drift_m)
        self._diagonals += noise
        if index:
            self._diagonals[index, _FAULT_X] += BANK.velocity_variance_rate * duration_s
            self._diagonals[index, _FAULT_Y] += BANK.velocity_variance_rate * duration_s

    def update(
        self, name: str, distance: float, beacons: dict[str, Vector], height: float, is_camera: bool
    ) -> None:
        """Apply the range `distance` (m) to beacon `name`, from a sensor at `height` (m)."""
        self._distances[name] = distance
        ranges, cross, variances = self._linearize_range(name, beacons, height, is_camera)
        gate_m = BANK.start_sigmas * math.sqrt(variances.item(0) + self._variances.item(0))
        innovation_m = abs(distance - ranges.item(0))
        if innovation_m >= gate_m or name not in self._history:
            errors = self._compute_nominal_errors(distance, beacons, height, is_camera)
            self._start_filters(name, beacons, errors, innovation_m, gate_m)
            ranges, cross, variances = self._linearize_range(name, beacons, height, is_camera)
        noise = self._variances + (BANK.noise_slope * distance) ** 2
        variances += noise
        innovations = distance - ranges
        los, weights = self._update_scores(name, innovations, variances, noise)

        los /= variances
        precisions = los * np.minimum(weights, 1.0)
        gains = cross * precisions[:, None]
        self._means += gains * innovations[:, None]
        self._covariances -= cross[:, :, None] * gains[:, None]
        depths: NDArray[np.float64] = np.maximum(self._state.depth, 0.0)
        np.minimum(depths, 1.0, out=self._state.depth)
        # Expectation-maximization of the noise variance, with exponential forgetting. The weighted
        # squared innovation 6 z² / (5 + z²), less its mean of 1, is 5 (1 − weight).
        self._update_count += 1
        gain = max(1 / (self._update_count + BANK.noise_prior_count), BANK.noise_smoothing)
        self._variances *= 1 + 5 * gain * los * noise * (1 - weights)
        np.maximum(self._variances, self._min_variance, out=self._variances)

    def _linearize_range(
        self, name: str, beacons: dict[str, Vector], height: float, is_camera: bool
    ) -> tuple[Array, Array, Array]:
        """Return the predicted ranges (filters,), P Hᵀ (filters, states) and H P Hᵀ (filters,)."""
        state, gradient, (x, y, z) = self._state, self._gradient, beacons[name]
        offsets, heights = complex(x, y) - state.position, np.empty(len(self.scores))
        heights.fill(z - height)
        moved_index = None
        for (kind, names), index in self.indices.items():
            if name in names and kind == "moved":
                moved_index = index
                offsets[index] += state.fault.item(index)
            elif name in names:
                x, y, z = beacons[names[names[0] == name]]
                offsets[index] = complex(x, y) - state.position.item(index)
                heights[index] = z - height
        ranges = _predict_ranges(state, offsets, heights, is_camera, gradient)
        gradient.fault.fill(0)
        if moved_index:
            gradient.fault[moved_index] = -gradient.position.item(moved_index)
        cross = self._covariances @ self._jacobians[:, :, None]
        return ranges, cross[:, :, 0], (self._jacobians[:, None] @ cross).ravel()

    def _compute_nominal_errors(
        self, distance: float, beacons: dict[str, Vector], height: float, is_camera: bool
    ) -> Array:
        """Return |`distance` − the nominal filter's range| (m) for each of `beacons`."""
        state, (x, y, z) = _Columns(self._means[:1]), np.array(list(beacons.values())).T
        offsets, gradient = x + 1j * y - state.position, _Columns(np.empty((len(x), _STATE_SIZE)))
        return np.abs(_predict_ranges(state, offsets, z - height, is_camera, gradient) - distance)

    def _update_scores(
        self, name: str, innovations: Array, variances: Array, noise: Array
    ) -> tuple[Array, Array]:
        """Evaluate the particle filter's mixture: line-of-sight, new NLOS and persistent NLOS.

        Return the line-of-sight probabilities and the Student-t weights 6 / (5 + z²).
        """
        last_s, was_nlos, residuals = self._history.get(name) or (-math.inf, 0.0, 0.0)
        interval_s = abs(self._time_s - last_s)
        decay = compute_decay_factor(interval_s, PARAMETERS.nlos_correlation_time_s)
        persistence, onset = was_nlos * decay, (1 - decay) * PARAMETERS.nlos_prior
        excess_variance = (PARAMETERS.nlos_excess_ratio * self._distances[name]) ** 2
        scales = np.array((variances, variances + excess_variance, variances + noise))
        errors = np.array((innovations, innovations, innovations - residuals))
        errors /= (sigmas := np.sqrt(scales))
        weights = 6 / (5 + errors * errors)
        densities = weights * weights * weights / sigmas  # over `_DENSITY_SCALE`
        is_long, short_prior = errors[0] > 2, PARAMETERS.nlos_prior * PARAMETERS.short_outlier_odds
        los = densities[0] * (1 - onset - persistence)
        likelihoods = los + densities[1] * np.where(is_long, 2 * onset, 2 * short_prior)
        likelihoods += densities[2] * persistence
        likelihoods += BANK.min_density / _DENSITY_SCALE
        los /= likelihoods
        tempering = math.tanh(interval_s / (2 * BANK.correlation_time_s))  # (1 − ρ) / (1 + ρ)
        increments = tempering * np.log(likelihoods)
        self.scores += increments - (increments.item(0) + BANK.score_leak)
        self.scores[0] = 0.0
        self.fits += BANK.fit_smoothing * (los - self.fits)
        self._history[name] = self._time_s, (1 - los) * is_long, innovations
        return los, weights[0]

    def _get_limit(self, index: int, distance: float) -> float:
        """Return the smallest displacement (m) that is a fault, at a range of `distance` (m)."""
        noise_limit_m = BANK.min_displacement_sigmas * math.sqrt(self._variances.item(index))
        return max(BANK.min_displacement_m + BANK.min_displacement_slope * distance, noise_limit_m)

    def _start_filters(
        self,
        name: str,
        beacons: dict[str, Vector],
        errors: Array,
        innovation_m: float,
        gate_m: float,
    ) -> None:
        """Start the hypotheses that would explain the range, unless they are already ahead.

        `errors` (m) are its absolute nominal innovations if it came from each of `beacons`.
        """
        distance, is_new = self._distances[name], name not in self._history
        faults = [Fault("moved", (name,))]
        if innovation_m > gate_m:
            faults += [POSE_FAULT, ODOMETRY_FAULT]
            names = list(beacons)
            faults += [
                Fault("swapped", tuple(sorted((name, names[index]))))
                for index in errors.argsort()[: BANK.swap_candidate_count]
                if errors[index] < 2 * gate_m
                and math.dist(beacons[name], beacons[names[index]]) > self._get_limit(0, distance)
            ]
        for fault in faults:
            index = self.indices.get(fault)
            if (
                index is None
                or self.scores[index] < BANK.restart_score
                or (innovation_m > 2 * gate_m and not self.is_significant(fault))
            ):
                is_untested = is_new and bool(fault.beacons)
                self._start_filter(fault, innovation_m, BANK.initial_score * is_untested)

    def _start_filter(self, fault: Fault, innovation_m: float, score: float) -> None:
        """Copy the nominal filter and free the states of `fault`, replacing the worst if needed."""
        index = self.indices.get(fault) or 1 + int(self.scores[1:].argmin())
        self.indices = {key: value for key, value in self.indices.items() if value != index}
        self.indices[fault], self.scores[index] = index, score
        self._copy_filter(0, index)
        self._transitions[index, _FAULT_X:, :2] = 0.0
        variance, added = max(BANK.fault_sigma_m, innovation_m) ** 2, np.zeros(_STATE_SIZE)
        if fault is POSE_FAULT:
            added[:3] = variance, variance, PARAMETERS.slip_sigma_rad**2
        elif fault is ODOMETRY_FAULT:
            added[:2], added[_FAULT_X:] = innovation_m**2, BANK.velocity_sigma**2
        elif fault.kind == "moved":
            added[_FAULT_X:] = variance
        self._covariances[index] += np.diag(added)

    def _copy_filter(self, source: int, target: int) -> None:
        histories = (array for history in self._history.values() for array in history[1:])
        for array in (self._means, self._covariances, self._variances, self.fits, *histories):
            array[target] = array[source]


def _predict_ranges(
    state: _Columns,
    offsets: NDArray[np.complex128],
    heights: Array,
    is_camera: bool,
    gradient: _Columns,
) -> Array:
    """Return the ranges (m) to beacons at `offsets` and `heights` from the sensor.

    Write their derivatives by the position, yaw, scale and depth fraction to `gradient`.
    """
    distances = np.sqrt((offsets * offsets.conj()).real + heights * heights + 1e-6)
    np.divide(offsets, -distances, gradient.position)
    if is_camera:
        axes = np.exp(1j * state.yaw)
        local = offsets / axes
        signed = state.depth * np.sign(local.real)
        gradient.position[:] = gradient.position * (1 - state.depth) - signed * axes
        gradient.yaw[:], gradient.depth[:] = signed * local.imag, np.abs(local.real) - distances
        distances += state.depth * gradient.depth
    else:
        gradient.yaw.fill(0)
        gradient.depth.fill(0)
    gradient.scale[:] = distances
    ranges: Array = distances * (1 + state.scale) + state.bias
    return ranges
