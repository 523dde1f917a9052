"""The heading sensor. It constrains the yaw, and never confirms the position."""

import math
from dataclasses import dataclass, field

import numpy as np

from pf_localization.errors import UnusableError
from pf_localization.models.consistency import Consistency
from pf_localization.models.context import Context, UpdateContext
from pf_localization.models.factors import ErrorProcess, Factor, compute_yaw_residuals
from pf_localization.models.geometry import Pose, PoseEstimate, Transform3D, wrap_angle, yaw_of
from pf_localization.models.heading.bias import BiasPrediction, HeadingBiasEstimator, Offset
from pf_localization.models.heading.initial_yaw import InitialYawTest
from pf_localization.models.heading.integrity import HeadingMonitor, SkidDetector
from pf_localization.models.heading.parameters import PARAMETERS, HeadingSettings
from pf_localization.models.heading.travel import TravelTest
from pf_localization.models.noise_estimation import STUDENT_T_DEGREES_OF_FREEDOM, NoiseVariances
from pf_localization.models.position.gnss import GnssSettings
from pf_localization.models.records import SECOND, Heading, Measurement
from pf_localization.models.sensor import Observation, Sensor
from pf_localization.smc.particles import Particles, States, Values
from pf_localization.smc.regularization import LiuWestKernel

_NED_TO_ENU = Transform3D(rotation=(math.sqrt(0.5), math.sqrt(0.5), 0.0, 0.0))
_HALF_TURN_ABOUT_X = Transform3D(rotation=(1.0, 0.0, 0.0, 0.0))


@dataclass
class _Source:
    """One topic's state. `stamp`, `yaw` and `odometry` are those of its last heading."""

    bias: HeadingBiasEstimator
    monitor: HeadingMonitor = field(default_factory=HeadingMonitor)
    skid_detector: SkidDetector = field(default_factory=SkidDetector)
    heading_test: TravelTest = field(default_factory=TravelTest)
    estimate_test: TravelTest = field(default_factory=TravelTest)
    stamp: int = 0
    yaw: float = 0.0
    odometry: Pose = field(default_factory=Pose)
    applied_stamp: int = 0
    applied_pose: Pose = field(default_factory=Pose)  # the estimate after that update
    first_odometry: Pose | None = None  # at which the current particles first used a heading
    has_wrong_estimate: bool = False
    initial_test: InitialYawTest | None = None

    def test_position(
        self, fix: Measurement, position: complex, noise: NoiseVariances, update: UpdateContext
    ) -> None:
        if result := self.heading_test.test_position(fix, position, noise, update):
            self.monitor.record_travel(result)
        result = self.estimate_test.test_position(fix, position, noise, update)
        if result and self.first_odometry and self.monitor.contradicts_travel:
            self.has_wrong_estimate = not result.agrees

    def test_initial_yaw(
        self, observation: Observation, update: UpdateContext, row_count: int
    ) -> None:
        if (test := self.initial_test) is None:
            return
        distance_m = test.get_distance(update.odometry)
        if distance_m > PARAMETERS.initial_test_distance_m:
            self.initial_test = None
        elif distance_m > PARAMETERS.min_segment_m and (
            result := test.test_observation(observation, update, row_count)
        ):
            self.monitor.reject_headings(-result.angle, "the direction of travel")
            self.initial_test = None
            self.has_wrong_estimate = self.monitor.has_moved = True

    def update_heading_test(self, sigma: float) -> None:
        """Add the last heading, whose noise is `sigma` (rad). A learned offset narrows the test."""
        test, (mean, variance) = self.heading_test, self.bias.offset
        test.record_yaw(self.stamp, self.yaw, self.odometry)
        tolerance = PARAMETERS.innovation_gate * math.sqrt(variance + sigma**2)
        tolerance = max(tolerance, PARAMETERS.min_tolerance_rad)
        if self.bias.is_started and abs(mean) + tolerance < PARAMETERS.max_offset_rad:
            test.expected_angle, test.tolerance = mean, tolerance
        else:
            test.expected_angle, test.tolerance = 0.0, PARAMETERS.max_offset_rad


class HeadingSensor(Sensor[Heading]):
    measurement_type, settings_type = Heading, HeadingSettings
    requires_heading = True
    resolution = 0.0  # Its only alarm rests on the fixes, so their confirmation cannot overrule it.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._sources: dict[str, _Source] = {}
        self._settings, self._datum_heading = _read_settings(context)

    def configure(self, context: Context) -> None:
        super().configure(context)
        if _read_settings(context) != (self._settings, self._datum_heading):
            self._settings, self._datum_heading = _read_settings(context)
            for topic, source in self._sources.items():
                source.bias.offset = self._get_prior()
                source.bias.restart()
                self._sources[topic] = _Source(source.bias)

    def reset_tracking(self) -> None:
        for source in self._sources.values():
            source.monitor.reset_tracking()
            source.bias.restart()
            # The loss of the pose may have corrupted the learned offset, or been caused by it.
            source.bias.offset = self._get_prior()
            source.estimate_test, source.first_odometry = TravelTest(), None
            source.has_wrong_estimate, source.initial_test = False, None

    def observe(self, heading: Heading, update: UpdateContext) -> Observation | None:
        _validate_heading(heading)
        if (source := self._sources.get(heading.topic)) is None:
            source = _Source(HeadingBiasEstimator(self.context, self._get_prior()))
            self._sources[heading.topic] = source
        if 0 < heading.stamp - source.stamp < PARAMETERS.min_interval_ns:
            return None
        settings, odometry, predicted = self._settings, update.odometry, update.predicted
        yaw = compute_base_yaw(heading, update.mount, settings.heading_convention)
        yaw = wrap_angle(yaw + settings.heading_offset - self._datum_heading)
        sigma = math.sqrt(heading.yaw_variance) or settings.heading_noise
        sigma = max(sigma, PARAMETERS.min_sigma_rad)
        interval_s = max(abs(heading.stamp - source.stamp), PARAMETERS.min_interval_ns) / SECOND
        rotation = wrap_angle(odometry.yaw - source.odometry.yaw)
        is_skidding = source.skid_detector.detect_skid(
            wrap_angle(yaw - source.yaw), rotation, interval_s, sigma
        )
        source.stamp, source.yaw, source.odometry = heading.stamp, yaw, odometry
        if update.is_motion_measured:  # Otherwise the tests see a gap, and restart.
            source.update_heading_test(sigma)
        if predicted is None:  # A lidar's search does not depend on an untested heading.
            return None
        if update.is_motion_measured:
            source.estimate_test.record_yaw(heading.stamp, predicted.pose.yaw, odometry)
        elif predicted.covariance.aa > PARAMETERS.max_variance and not source.monitor.is_trusted:
            source.monitor.record_comparison(0.0, interval_s, agrees=True)  # It is the only yaw.
        if source.has_wrong_estimate:
            source.has_wrong_estimate = False
            return _YawAlarm()
        error = wrap_angle(yaw - predicted.pose.yaw)
        if not self._admit_heading(source, error, predicted.covariance.aa, sigma, interval_s):
            return None
        white = sigma**2 + (PARAMETERS.stamp_sigma_s * rotation / interval_s) ** 2
        skid = wrap_angle(error + source.bias.offset.mean) if is_skidding else 0.0
        observation = _bind_heading(
            source, update, predicted, NoiseVariances(white, sigma**2), skid
        )
        observation.topic, observation.offset_sigma = heading.topic, settings.heading_offset_spread
        return observation

    def record_observation(
        self, measurement: Measurement, observation: Observation, update: UpdateContext
    ) -> None:
        """Test the headings, and a yaw that has followed them, against the direction of travel."""
        if isinstance(measurement, Heading) or not update.is_motion_measured:
            return
        for source in self._sources.values():
            if measured := getattr(observation, "measured_position", None):
                source.test_position(measurement, measured[0], measured[1], update)
            else:
                source.test_initial_yaw(observation, update, self.context.layout.row_count)

    def learned(self) -> dict[str, float]:
        """Return each topic's whole offset (rad), as a value for `heading_offset`, and its σ."""
        return {
            f"{name}/{topic.lstrip('/')}": value
            for topic, source in self._sources.items()
            if source.bias.is_started
            for name, value in (
                ("heading_offset", self._settings.heading_offset + source.bias.offset.mean),
                ("heading_offset_spread", math.sqrt(source.bias.offset.variance)),
            )
        }

    def warnings(self) -> list[str]:
        return [
            f"the heading on {topic} {source.monitor.fault}, and is not used; check "
            f"heading_convention ({self._settings.heading_convention}), heading_offset, "
            "datum_heading, the sensor's frame in TF, and for magnetic disturbances"
            for topic, source in self._sources.items()
            if source.monitor.fault
        ]

    def _get_prior(self) -> Offset:
        return Offset(0.0, self._settings.heading_offset_spread**2)

    def _admit_heading(
        self, source: _Source, error: float, yaw_variance: float, sigma: float, interval_s: float
    ) -> bool:
        """Return whether to apply a heading that is `error` rad left of the predicted yaw."""
        bias, monitor, gate = source.bias, source.monitor, PARAMETERS.innovation_gate
        variance = yaw_variance + 2 * sigma**2
        is_expected = (error + bias.offset.mean) ** 2 < gate**2 * (variance + bias.offset.variance)
        if not monitor.is_trusted:
            bias.restart()
            if yaw_variance < PARAMETERS.known_yaw_sigma_rad**2:
                agrees = abs(error) < PARAMETERS.max_offset_rad + gate * math.sqrt(variance)
                monitor.record_comparison(error, interval_s, agrees=agrees)
            if monitor.is_trusted and not is_expected:
                bias.offset = self._get_prior()
            return False
        if not (is_expected or bias.is_started):  # Repeats would find the particles' tail.
            monitor.record_comparison(error, interval_s, agrees=False)
            return False
        # Each update splits the motion step, which weakens a lidar's model of wheel slip.
        is_redundant = yaw_variance < sigma**2 / 4 and is_expected and bias.is_started
        age_ns = abs(source.stamp - source.applied_stamp)
        return not is_redundant or age_ns >= PARAMETERS.redundant_interval_ns


def _bind_heading(
    source: _Source,
    update: UpdateContext,
    predicted: PoseEstimate,
    noise: NoiseVariances,
    skid: float,
) -> "_HeadingObservation":
    interval_s = abs(source.stamp - source.applied_stamp) / SECOND if source.bias.is_started else 0
    source.applied_stamp = source.stamp
    source.first_odometry = first = source.first_odometry or source.odometry
    source.monitor.has_moved |= math.dist(first[:2], source.odometry[:2]) > PARAMETERS.min_segment_m
    is_yaw_known = predicted.covariance.aa < PARAMETERS.max_variance
    source.bias.record_motion(update, predicted, source.applied_pose, interval_s)
    prediction = source.bias.predict_bias(interval_s, noise)
    observation = _HeadingObservation(source, prediction, skid if is_yaw_known else 0.0, interval_s)
    test = source.initial_test
    observation.starts_test = not is_yaw_known or bool(
        test and test.is_superseded(predicted, source.odometry)
    )
    # In dead reckoning, no other sensor renews the positions and offsets that resampling removes.
    observation.resampling_kernel = LiuWestKernel.from_uncertainty(
        predicted.covariance.major_axis_sigma, predicted.covariance.aa, PARAMETERS.kernel_scale_m
    )
    return observation


class _HeadingObservation(Observation):
    """yaw + `skid` = heading + per-particle bias + Gaussian noise, or a uniform outlier.

    The likelihood is relative to an outlier's. It is never below `peak_log_likelihood`, so it
    rejects none of a lidar's hypotheses, for which the bias is unknown.
    """

    measures_yaw = True
    topic, offset_sigma = "", 0.0  # the σ (rad) is that of the offset's prior
    starts_test = False  # the yaw has no other source, and the robot has not moved on it yet

    def __init__(
        self, source: _Source, prediction: BiasPrediction, skid: float, interval_s: float
    ) -> None:
        self._source, self._prediction, self._skid = source, prediction, skid
        self._yaw, self._interval_s = source.yaw - skid, interval_s
        self._sigma = math.sqrt(prediction.innovation_variance)
        inlier_odds = 1 / PARAMETERS.outlier_probability - 1
        self._peak_odds = inlier_odds * math.sqrt(math.tau) / self._sigma

    def residuals(self, states: States) -> States:
        return self._compute_innovations(states)[None] / self._sigma

    def log_likelihood(self, states: States) -> Values:
        return np.log1p(self._compute_inlier_odds(self._compute_innovations(states)))

    def refine_estimate(self, estimate: PoseEstimate) -> PoseEstimate:
        if self._skid:
            estimate = estimate._replace(pose=estimate.pose.compose(Pose(yaw=self._skid)))
        self._estimate, self._source.applied_pose = estimate, estimate.pose
        return estimate

    def get_pose_offsets(self, posterior: Particles) -> States | None:
        return self._source.bias.restore_held_offset(posterior)

    def update_calibration(self, posterior: Particles) -> None:
        innovations = self._compute_innovations(posterior.states) - self._skid
        odds = self._compute_inlier_odds(innovations)
        inliers = odds / (1 + odds)
        bias = self._source.bias
        bias.update_bias(self._prediction, posterior, innovations, inliers)
        error = bias.offset.mean + float(innovations.dot(posterior.weights))
        self._inlier_probability = float(inliers.dot(posterior.weights))
        is_inlier = self._inlier_probability > 0.5
        self._source.monitor.record_comparison(-error, self._interval_s, agrees=is_inlier)
        if self.starts_test:
            calibration = posterior.states[3:].dot(posterior.weights)
            self._source.initial_test = InitialYawTest(
                self._estimate, self._source.odometry, calibration
            )

    def test_consistency(self, posterior: Particles) -> Consistency:
        """A heading that disagrees is more often wrong than the pose, so it raises no alarm."""
        return Consistency(None)

    def create_factors(self) -> list[Factor]:
        source, (white, markov) = self._source, self._prediction.noise
        sigma = max(self.offset_sigma, PARAMETERS.min_sigma_rad)
        rate, time_s = (
            self._prediction.offset_variance_rate / sigma**2,
            PARAMETERS.correlation_time_s,
        )
        errors = (
            ErrorProcess(
                "heading_offset",
                self.topic,
                0.0,
                sigma,
                math.inf,
                rate,
                0.0,
                source.bias.offset.mean,
            ),
            ErrorProcess("heading_markov", self.topic, 0.0, math.sqrt(markov), time_s, 0.0, 0.0),
        )
        constants, dof = (source.yaw, math.sqrt(white)), STUDENT_T_DEGREES_OF_FREEDOM
        return [
            Factor(compute_yaw_residuals, Pose(), constants, errors, dof, self._inlier_probability)
        ]

    def _compute_innovations(self, states: States) -> Values:
        """Return yaw − heading − predicted bias (particles,), within ±π."""
        prediction = self._prediction
        innovations: Values = states[2] - prediction.decays[:, 0].dot(
            states[self._source.bias.rows]
        )
        innovations -= self._yaw + prediction.constants.item(0)
        innovations -= math.tau * np.rint(innovations / math.tau)
        return innovations

    def _compute_inlier_odds(self, innovations: Values) -> Values:
        exponents = np.maximum(np.square(innovations) * (-0.5 / self._sigma**2), -50)
        odds: Values = self._peak_odds * np.exp(exponents)
        return odds


class _YawAlarm(Observation):
    """Reports that the estimate has followed a wrong heading."""

    def residuals(self, states: States) -> States:
        return np.zeros((1, states.shape[1]), np.float32)

    def log_likelihood(self, states: States) -> Values:
        return np.zeros(states.shape[1], np.float32)

    def test_consistency(self, posterior: Particles) -> Consistency:
        return Consistency(None, log_likelihood_ratio=math.inf)


def compute_base_yaw(heading: Heading, mount: Transform3D, convention: str) -> float:
    """Return the base's yaw (rad, counter-clockwise from east), for a sensor at `mount`.

    The body axes may be forward-left-up or forward-right-down, whichever TF has for the frame:
    only one of the two makes the base upright.
    """
    norm = math.hypot(*heading.orientation)
    x, y, z, w = (value / norm for value in heading.orientation)
    sensor = Transform3D(rotation=(x, y, z, w))
    if convention == "compass":
        return wrap_angle(math.pi / 2 - sensor.pose.yaw - mount.pose.yaw)
    if convention == "ned":
        sensor = _NED_TO_ENU.compose(sensor)
    base = sensor.compose(mount.inverse())
    if base.rotate_vector((0.0, 0.0, 1.0))[2] < 0:
        base = sensor.compose(_HALF_TURN_ABOUT_X).compose(mount.inverse())
    return yaw_of(base.rotation)


def _validate_heading(heading: Heading) -> None:
    norm = math.hypot(*heading.orientation)
    if not 1e-6 < norm < math.inf:
        values = ", ".join(f"{value:g}" for value in heading.orientation)
        reason = "no orientation" if math.isfinite(norm) else "not finite"
        raise UnusableError(reason, f"the heading's quaternion is ({values}); check its driver")
    if not 0 <= heading.yaw_variance < PARAMETERS.max_variance:
        raise UnusableError(
            "no heading" if math.isfinite(heading.yaw_variance) else "not finite",
            f"orientation_covariance[8] is {heading.yaw_variance:g}, and a valid heading's is from "
            f"0 to {PARAMETERS.max_variance:g} rad²; check the sensor's status",
        )


def _read_settings(context: Context) -> tuple[HeadingSettings, float]:
    return context.settings.of(HeadingSettings), context.settings.of(GnssSettings).datum_heading
