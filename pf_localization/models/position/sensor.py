"""Position fixes in the global frame."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import UnusableError
from pf_localization.models import consistency
from pf_localization.models.consistency import Consistency
from pf_localization.models.context import Context, UpdateContext
from pf_localization.models.factors import Factor, compute_yaw_residuals
from pf_localization.models.geometry import Covariance, PoseEstimate, wrap_angle
from pf_localization.models.motion.constant_velocity import (
    ConstantVelocityFilter,
    KalmanObservation,
    SensorOffset,
)
from pf_localization.models.noise_estimation import STUDENT_T_DEGREES_OF_FREEDOM as _DOF
from pf_localization.models.noise_estimation import NoiseVariances
from pf_localization.models.position.bias import PositionBiasEstimator
from pf_localization.models.position.factor import create_fix_factor
from pf_localization.models.position.fix_only import FixOnlyModel
from pf_localization.models.position.inflation import SeedInflation
from pf_localization.models.position.parameters import FIX_ONLY_PARAMETERS, PARAMETERS
from pf_localization.models.records import SECOND, PositionFix
from pf_localization.models.sensor import M, Observation, Sensor, compute_sensor_positions
from pf_localization.settings import setting
from pf_localization.smc.filter import FilterSettings
from pf_localization.smc.memory import get_constant_row, split_into_blocks
from pf_localization.smc.particles import Particles, States, Values
from pf_localization.smc.random import Random
from pf_localization.smc.regularization import LiuWestKernel

_MAX_COORDINATE_M = 1e9
_MIN_VARIANCE, _MAX_VARIANCE, _MAX_CORRELATION = 1e-8, 1e10, 0.99  # of a reported covariance


@dataclass(frozen=True)
class PositionSettings:
    """Position fixes"""

    position_noise: float = setting(
        1.0,
        "Initial standard deviation of a fix that has no covariance.",
        unit="m",
        bounds=(1e-4, 1e4),
    )
    position_model: str = setting(
        "robust",
        "`gaussian` is the textbook model: `position_noise` for every fix, and no calibration.",
        choices=("robust", "gaussian"),
    )


class FixSensor(Sensor[M]):
    """A sensor whose measurements convert to a `PositionFix`. Each topic has its own bias."""

    has_known_default_sigma = False  # True: it counts as reported. False: it is an initial guess.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._estimators: dict[str, PositionBiasEstimator] = {}
        self._default_sigmas: dict[str, float] = {}  # by topic, at its last fix with no covariance
        self._last_stamps: dict[str, int] = {}  # by topic
        self._fix_only_models: dict[str, FixOnlyModel] = {}  # by topic, while there is no odometry

    def reset_tracking(self) -> None:
        for estimator in self._estimators.values():
            estimator.reset_tracking()

    def get_covariance_margins(self, stamp: int) -> list[Covariance]:
        return [
            margin
            for topic, estimator in self._estimators.items()
            if (margin := estimator.scale_test.margin)
            and topic not in self._fix_only_models
            and abs(stamp - self._last_stamps[topic]) < PARAMETERS.max_excursion_s * SECOND
        ]

    def learned(self) -> dict[str, float]:
        return {
            f"{name}/{topic.lstrip('/')}": value
            for topic, estimator in (self._estimators | self._fix_only_models).items()
            for name, value in estimator.get_calibration().items()
        }

    def _observe_fix(
        self, fix: PositionFix, update: UpdateContext, default_sigma: float
    ) -> Observation:
        """Bind `fix`. `default_sigma` (m) applies if it has no valid covariance."""
        if not abs(fix.x) + abs(fix.y) < _MAX_COORDINATE_M:
            raise UnusableError(
                "not finite", f"the fix has x={fix.x:g} and y={fix.y:g}; check its publisher"
            )
        interval_s = abs(fix.stamp - self._last_stamps.get(fix.topic, fix.stamp)) / SECOND
        self._last_stamps[fix.topic] = fix.stamp
        if self.context.settings.of(PositionSettings).position_model == "gaussian":
            return _GaussianFix(fix, update, interval_s, default_sigma**2)
        xx, xy, _, yy, _, _ = fix.covariance
        if not (is_reported := 0 < xx < math.inf and 0 < yy < math.inf):
            xx, xy, yy = default_sigma**2, 0.0, default_sigma**2
        xx, yy = (min(max(variance, _MIN_VARIANCE), _MAX_VARIANCE) for variance in (xx, yy))
        reported = Covariance(
            xx, xy if abs(xy) < _MAX_CORRELATION * math.sqrt(xx * yy) else 0.0, yy=yy
        )
        is_known = is_reported or self.has_known_default_sigma
        if not update.is_motion_measured:
            if fix.topic not in self._fix_only_models:
                self._fix_only_models[fix.topic] = FixOnlyModel(has_known_variance=is_known)
            return _KalmanFix(self._fix_only_models[fix.topic], fix, reported, update, interval_s)
        self._fix_only_models.pop(fix.topic, None)
        if fix.topic not in self._estimators:
            self._estimators[fix.topic] = PositionBiasEstimator(
                self.context, has_known_variance=is_known
            )
        if not is_reported:
            # The noise estimate is a multiple of `default_sigma`, so a change invalidates it.
            if self._default_sigmas.get(fix.topic, default_sigma) != default_sigma:
                self._estimators[fix.topic].reset_noise()
            self._default_sigmas[fix.topic] = default_sigma
        estimator = self._estimators[fix.topic]
        return _RobustFix(self.context, estimator, fix, reported, update, interval_s)


class PositionSensor(FixSensor[PositionFix]):
    measurement_type, settings_type = PositionFix, PositionSettings

    def observe(self, fix: PositionFix, update: UpdateContext) -> Observation:
        return self._observe_fix(
            fix, update, self.context.settings.of(PositionSettings).position_noise
        )


def check_fix_error(normalized_error: float, interval_s: float) -> Consistency:
    """Test a fix that is `normalized_error` σ off, `interval_s` after its topic's previous fix.

    At the right pose the error is Student-t, or with `outlier_probability` an outlier. Outliers,
    and all errors at a wrong pose, are `fault_scale` times as large. The log-likelihood ratio is
    tempered by the fraction of an independent sample that the fix represents.
    """
    square, scale = min(normalized_error, 1e9) ** 2, consistency.PARAMETERS.fault_scale
    inlier_ratio = scale**2 * ((_DOF + square / scale**2) / (_DOF + square)) ** (_DOF / 2 + 1)
    probability = PARAMETERS.outlier_probability
    ratio = -math.log(probability + (1 - probability) * inlier_ratio)
    weight = min(interval_s / PARAMETERS.outlier_correlation_time_s, 1.0)
    gated_square = square / PARAMETERS.innovation_gate**2
    return Consistency(math.exp(-gated_square), gated_square < 1, weight * ratio)


class _GaussianFix(Observation):
    """A fix with isotropic Gaussian noise of `variance` (m²), `interval_s` after the last."""

    is_gaussian = True
    _yaw_variance = 0.0  # rad²; zero if the fix's yaw is not used

    def __init__(
        self, fix: PositionFix, update: UpdateContext, interval_s: float, variance: float
    ) -> None:
        self._interval_s = interval_s
        self._fix, self._mount, self._variance = fix, update.mount, variance
        self.measured_position = complex(fix.x, fix.y), NoiseVariances(variance, 0.0)
        self._position = np.array(
            [[fix.x - update.origin[0]], [fix.y - update.origin[1]]], np.float32
        )

    @property
    def direct_noise(self) -> float:
        is_direct = self.is_gaussian and not any(self._mount.translation[:2])
        return math.sqrt(self._variance) if is_direct else 0.0

    def residuals(self, states: States) -> States:
        offsets = compute_sensor_positions(states, self._mount) - self._position
        return offsets / math.sqrt(self._variance)

    def log_likelihood(self, states: States) -> Values:
        log_likelihoods = np.empty(states.shape[1], np.float32)
        for block in split_into_blocks(states.shape[1]):
            squares = self._square_offsets(states[:, block])
            np.add(squares[0], squares[1], log_likelihoods[block])
        log_likelihoods *= -0.5 / self._variance
        return log_likelihoods

    def test_consistency(self, posterior: Particles) -> Consistency:
        """Test the post-fit residual, whose mean square is 2 at the right pose."""
        mean_square = sum(self._square_offsets(posterior.states).dot(posterior.weights).tolist())
        return check_fix_error(math.sqrt(mean_square / self._variance), self._interval_s)

    def seed(self, count: int, random: Random) -> NDArray[np.float64]:
        fix, mount = self._fix, self._mount.pose
        if self._yaw_variance and fix.yaw is not None:
            yaws = random.normal(fix.yaw - mount.yaw, math.sqrt(self._yaw_variance), count)
        else:
            yaws = random.uniform(-math.pi, math.pi, count)
        lever_arms = complex(mount.x, mount.y) * np.exp(1j * yaws)
        x, y = random.normal([[fix.x], [fix.y]], math.sqrt(self._variance), (2, count))
        return np.array([x - lever_arms.real, y - lever_arms.imag, yaws])

    def create_factors(self) -> list[Factor]:
        factors, yaw = [self._create_position_factor()], self._fix.yaw
        if self._yaw_variance and yaw is not None:
            constants = yaw, math.sqrt(max(self._fix.covariance.aa, _MIN_VARIANCE))
            factors.append(Factor(compute_yaw_residuals, self._mount.pose, constants, (), _DOF))
        return factors

    def _create_position_factor(self) -> Factor:
        white = Covariance(self._variance, yy=self._variance)
        factor = create_fix_factor(self._fix, self._mount.pose, white)
        return factor._replace(degrees_of_freedom=math.inf)

    def _square_offsets(self, states: States) -> States:
        """Return (sensor position − fix)², as (2, particles) in m²."""
        offsets: States = compute_sensor_positions(states, self._mount) - self._position
        offsets *= offsets
        return offsets

    def compute_yaw_log_likelihood(self, states: States) -> Values:
        squares = self._compute_yaw_residuals(states) ** 2
        log_likelihoods: Values = -(_DOF + 1) / 2 * np.log1p(squares / _DOF)
        return log_likelihoods

    def _compute_yaw_residuals(self, states: States) -> Values:
        """Return each particle's sensor yaw less the fix's, in standard deviations."""
        errors: Values = states[2] + wrap_angle(self._mount.pose.yaw - (self._fix.yaw or 0.0))
        errors -= math.tau * np.rint(errors / math.tau)
        return errors / math.sqrt(self._yaw_variance)


def _has_yaw(fix: PositionFix) -> bool:
    is_finite = fix.yaw is not None and math.isfinite(fix.yaw)
    return is_finite and 0 < fix.covariance.aa < PARAMETERS.max_yaw_variance


class _KalmanFix(_GaussianFix, KalmanObservation):
    """A fix with the `reported` covariance, while nothing measures the motion."""

    max_hypothesis_count = 1

    def __init__(
        self,
        model: FixOnlyModel,
        fix: PositionFix,
        reported: Covariance,
        update: UpdateContext,
        interval_s: float,
    ) -> None:
        super().__init__(fix, update, interval_s, reported.major_axis_sigma**2)
        self._model, self._reported = model, reported
        self.lever_arm, self.has_yaw = complex(*update.mount.translation[:2]), _has_yaw(fix)
        if self.has_yaw:
            predicted = update.predicted.covariance.aa if update.predicted else 0.0
            floor = FIX_ONLY_PARAMETERS.min_yaw_variance_fraction * predicted
            self._yaw_variance = max(fix.covariance.aa, floor, _MIN_VARIANCE)

    def update_filter(self, belief: ConstantVelocityFilter, offset: SensorOffset) -> Consistency:
        error = self._model.apply_fix(belief, offset, (self._fix.x, self._fix.y), self._reported)
        return check_fix_error(error, self._interval_s)

    def seed(self, count: int, random: Random) -> NDArray[np.float64]:
        sigma = FIX_ONLY_PARAMETERS.seed_sigmas * math.sqrt(self._variance)
        poses = super().seed(count, random)
        poses[:2] += random.normal(0.0, sigma, (2, count))
        return poses

    def _create_position_factor(self) -> Factor:
        white = Covariance(*(self._model.white_ratio * value for value in self._reported))
        bias = self._model.bias_variance, PARAMETERS.bias_correlation_time_s
        return create_fix_factor(self._fix, self._mount.pose, white, *bias)


class _LikelihoodTerms(NamedTuple):
    """The intermediate values of `_RobustFix.evaluate_terms` at `states`."""

    states: States
    offsets: States
    innovations: States
    bases: Values  # b = 1 + d² / ν, for the Mahalanobis distance d
    densities: Values
    likelihoods: Values  # with the outlier term


class _RobustFix(_GaussianFix):
    """fix = sensor position + per-particle bias + Student-t noise, with a uniform outlier term."""

    calibrates_odometry, is_gaussian = True, False

    def __init__(
        self,
        context: Context,
        estimator: PositionBiasEstimator,
        fix: PositionFix,
        reported: Covariance,
        update: UpdateContext,
        interval_s: float,
    ) -> None:
        bias = estimator.predict_bias(fix.stamp, (reported.xx + reported.yy) / 2)
        self._estimator, self._bias, white = estimator, bias, bias.noise.white
        super().__init__(fix, update, interval_s, white + bias.noise.bias)
        self.measured_position = complex(fix.x, fix.y), bias.noise
        predicted = update.predicted.covariance if update.predicted else Covariance()
        self._update, self._random, self._reported = update, context.random, reported
        sigma, min_fraction = predicted.major_axis_sigma, PARAMETERS.min_variance_fraction
        if _has_yaw(fix):
            self._yaw_variance = max(fix.covariance.aa, min_fraction * predicted.aa, _MIN_VARIANCE)
        # A fix with a large bias at most halves the predicted variance. Its increments may be far
        # more precise, but only under the bias model, and narrow likelihoods add sampling error.
        self._innovation_variance = max(
            white + bias.variance,
            min(sigma**2, PARAMETERS.max_variance_inflation * self._variance),
            min_fraction * sigma**2,
        )
        # The white noise has the reported shape and the estimated size. The rest is isotropic.
        scale, rest = white / bias.reported_variance, self._innovation_variance - white
        xx, xy, yy = scale * reported.xx + rest, scale * reported.xy, scale * reported.yy + rest
        root = math.sqrt(yy - xy * xy / xx)
        # The inverse of that covariance's Cholesky factor.
        self._whitening = np.array([[xx**-0.5, 0], [-xy / xx / root, 1 / root]], np.float32)
        is_plausible = bias.bias_ratio < PARAMETERS.suspect_bias_ratio
        self.odometry_prior_weight = min(
            math.sqrt(bias.smoothed_variance) - PARAMETERS.precise_sigma_m,
            1.0 if is_plausible else PARAMETERS.suspect_odometry_prior_weight,
        )
        if estimator.scale_test.is_rejected:
            self.odometry_prior_weight = 0.0
        self.particle_count = context.settings.of(FilterSettings).max_particles
        self.resampling_kernel = LiuWestKernel.from_uncertainty(
            sigma, predicted.aa, math.sqrt(self._variance)
        )

    def residuals(self, states: States) -> States:
        residuals: States = -self._whitening.dot(self._compute_innovations(states)[1])
        if self._yaw_variance:
            return np.vstack([residuals, self._compute_yaw_residuals(states)])
        return residuals

    def log_likelihood(self, states: States) -> Values:
        return self.evaluate_terms(states)[0]

    def evaluate_terms(self, states: States) -> tuple[Values, _LikelihoodTerms]:
        """Return the log-likelihood relative to the Student-t density's peak, and its terms."""
        offsets, innovations = self._compute_innovations(states)
        squares = np.square(self._whitening.dot(innovations))
        bases = (squares[0] + squares[1]) * (1 / _DOF) + 1.0
        np.minimum(bases, get_constant_row(1e9, len(bases)), out=bases)  # keeps the power finite
        # In the plane, the density is b^(−(ν + 2) / 2). `power` is slower than this, for ν = 5.
        densities = 1.0 / (bases * bases * bases * np.sqrt(bases))
        likelihoods = densities + PARAMETERS.outlier_likelihood
        log_likelihoods: Values = np.log(likelihoods)
        if self._yaw_variance:
            log_likelihoods += self.compute_yaw_log_likelihood(states)
        terms = _LikelihoodTerms(states, offsets, innovations, bases, densities, likelihoods)
        return log_likelihoods, terms

    def get_pose_offsets(self, posterior: Particles) -> States | None:
        """Correct a persistent along-track offset, or widen a seeded pose."""
        estimator, bias, predicted = self._estimator, self._bias, self._update.predicted
        if predicted is None:
            return None
        if correction := self._test_scale_error(predicted):
            offsets = self._draw_offsets(correction.covariance, len(posterior))
            offsets += np.array(correction.pose, np.float32)[:, None]
            return offsets
        if estimator.seed and (
            inflation := estimator.seed.compute_inflation(
                bias.stamp, bias.bias_ratio, estimator.mean, predicted.covariance
            )
        ):
            offsets = self._draw_offsets(inflation, len(posterior))
            posterior.states[estimator.rows] -= offsets[:2]  # The sum is what the fixes observed.
            return offsets
        return None

    def update_calibration(self, posterior: Particles) -> None:
        """Update the bias and the noise estimate, and store the normalized innovation."""
        terms, total = posterior.likelihood_terms, self._innovation_variance
        if terms is None or terms.states is not posterior.states:
            _, terms = self.evaluate_terms(posterior.states)
        _, offsets, innovations, bases, densities, likelihoods = terms
        prior_weights = posterior.weights / likelihoods
        prior_weights /= prior_weights.sum()
        mean = innovations.dot(prior_weights)
        variance = float(np.square(innovations - mean[:, None]).dot(prior_weights).sum()) / 2
        norm = math.hypot(*self._whitening.dot(mean).tolist())
        self._normalized_innovation = norm / math.sqrt(1 + variance / total)
        # The Student-t weight (ν + 2) / (ν + d²), times the probability of an inlier.
        robust_weights = (
            np.minimum((1 + 2 / _DOF) / bases, get_constant_row(1.0, len(bases)))
            * densities
            / likelihoods
        )
        gains = robust_weights * (self._bias.variance / total)
        self._estimator.update_bias(self._bias, posterior, innovations, gains)
        # In steady state, the motion adds as much variance as each fix removes.
        self._estimator.update_noise(
            self._bias,
            pre_fit=complex(*offsets.dot(prior_weights).tolist()),
            post_fit=complex(*offsets.dot(posterior.weights).tolist()),
            variance=variance**2 / (variance + total),
        )

    def test_consistency(self, posterior: Particles) -> Consistency:
        error = max(self._normalized_innovation, self._compute_standstill_drift())
        result, seed = check_fix_error(error, self._interval_s), self._estimator.seed
        return result._replace(confirms_position=False) if seed and not seed.is_settled else result

    def seed(self, count: int, random: Random) -> NDArray[np.float64]:
        bias = self._bias
        self._estimator.pending_seed = SeedInflation(
            bias.stamp, bias.smoothed_variance, bias.bias_ratio
        )
        return super().seed(count, random)

    def _create_position_factor(self) -> Factor:
        bias, mean = self._bias, self._estimator.mean
        scale, time_s = (
            bias.noise.white / bias.reported_variance,
            PARAMETERS.bias_correlation_time_s,
        )
        if 0 < bias.decay < 1:
            time_s = -bias.interval_s / math.log(bias.decay)
        rest = self._innovation_variance - bias.noise.white - bias.variance
        white = Covariance(*(scale * value for value in self._reported)).add(
            Covariance(rest, yy=rest)
        )
        return create_fix_factor(self._fix, self._mount.pose, white, bias.noise.bias, time_s, mean)

    def _compute_standstill_drift(self) -> float:
        """Return the change of the bias since the odometry last moved, in reported σ."""
        estimator, odometry = self._estimator, self._update.odometry
        if estimator.standstill is None or math.dist(estimator.standstill[0], odometry) > 0.01:
            estimator.standstill = odometry, estimator.mean
        drift_m = abs(estimator.mean - estimator.standstill[1])
        return drift_m / math.sqrt(2 * self._bias.smoothed_variance)

    def _test_scale_error(self, predicted: PoseEstimate) -> PoseEstimate | None:
        test, bias = self._estimator.scale_test, self._bias
        if bias.smoothed_variance < PARAMETERS.precise_sigma_m**2:  # The prior does not apply.
            test.margin = None
            return None
        x, y, _ = predicted.pose.compose(self._mount.pose)
        offset = complex(self._fix.x - x, self._fix.y - y)
        # The estimated bias variance would grow with a scale error, and hide it.
        return test.compute_correction(
            offset, bias.reported_variance, predicted, self._update.odometry, self._interval_s
        )

    def _draw_offsets(self, covariance: Covariance, count: int) -> States:
        """Draw zero-mean pose offsets (3, count)."""
        variances, axes = np.linalg.eigh(covariance.matrix)
        root = (axes * np.sqrt(variances.clip(0))).astype(np.float32)
        offsets: States = root.dot(self._random.draw_normals(3, count))
        return offsets

    def _compute_innovations(self, states: States) -> tuple[States, States]:
        """Return fix − sensor position, and that less the predicted bias: (2, particles) in m."""
        offsets = self._position - compute_sensor_positions(states, self._mount)
        return offsets, offsets - self._bias.decay * states[self._estimator.rows]
