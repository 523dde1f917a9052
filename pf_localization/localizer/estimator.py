"""Routes time-ordered measurements to pose tracking or to global localization."""

import math
from collections.abc import Iterable
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import UnusableError
from pf_localization.localizer.dead_reckoning import YawDriftEstimator
from pf_localization.localizer.freeze_detection import Anchor, FreezeDetector, SourceHistory
from pf_localization.localizer.global_localization import (
    UNKNOWN_POSE_COVARIANCE,
    GlobalSearch,
    has_converged,
    is_ambiguous,
    is_too_wide,
    lacks_yaw,
)
from pf_localization.localizer.hypothesis_set import HypothesisGate, HypothesisSet, MatchRequest
from pf_localization.localizer.integrity import IntegrityMonitor, IntegrityStatus, KidnapDetector
from pf_localization.localizer.motion_sources import MotionSample, MotionSource
from pf_localization.localizer.outputs import AppliedObservation, Hypothesis
from pf_localization.localizer.pose_tracker import ParticleTracker, PoseTracker, TrackerFactory
from pf_localization.localizer.state_machine import (
    BOUND_SIGMAS,
    Event,
    LocalizationStateMachine,
    Phase,
    StateSettings,
)
from pf_localization.localizer.tracker_selection import TrackerSelector
from pf_localization.localizer.velocity_tracker import ConstantVelocityTracker
from pf_localization.models.consistency import Consistency
from pf_localization.models.context import Context, UpdateContext
from pf_localization.models.geometry import (
    UNKNOWN_ELEVATION_VARIANCES,
    Covariance,
    Elevation,
    FloorPose,
    Pose,
    PoseEstimate,
    Transform3D,
    make_tuple,
)
from pf_localization.models.motion.odometry import MotionModel
from pf_localization.models.records import SECOND, Measurement
from pf_localization.models.sensor import Observation, Sensor
from pf_localization.smc.filter import FilterSettings
from pf_localization.smc.particles import Values
from pf_localization.smc.random import Random
from pf_localization.smc.resampling import resample_systematic

_UNKNOWN_YAW_COVARIANCE = Covariance(aa=UNKNOWN_POSE_COVARIANCE.aa)
# Fixes can be biased by more than they state, and may have given no heading.
_SEEDED_REGION_MARGIN = Covariance.from_standard_deviations(3.0, math.pi)
_LOST_COVARIANCE = Covariance.from_standard_deviations(1.0, 0.5)  # added to the last pose


class Estimator:
    """The update sequence, over injected sensor models, motion model, motion source and tracker.

    While the pose is unknown, a sensor with a `GlobalLocalizer` feeds the hypothesis set, and any
    other seeds particles. Whichever converges first gives the pose to track from.
    """

    def __init__(
        self,
        motion: MotionModel,
        source: MotionSource,
        sensor_types: Iterable[type[Sensor[Any]]],
        executor: Executor,
        create_tracker: TrackerFactory = ParticleTracker.from_estimate,
    ) -> None:
        self.context, self.motion, self.source = motion.context, motion, source
        self.sensor_types = {sensor.measurement_type: sensor for sensor in sensor_types}
        self.sensors: dict[type[Measurement], Sensor[Any]] = {}
        self.tracker: PoseTracker | None = None
        self.state_machine = LocalizationStateMachine(self.context.settings.of(StateSettings))
        self.update_count, self.has_tracked = 0, False
        self.applied: AppliedObservation | None = None  # by the last measurement
        self._create_tracker, self._monitor = create_tracker, IntegrityMonitor()
        self._is_prior_unchecked = False  # no `GlobalLocalizer` has seen the initial pose yet
        self._has_measured_yaw = False  # since the particles were replaced
        self._drift_estimator, self._initial_height_m = YawDriftEstimator(), 0.0
        self._updated_pose: Pose | None = None  # the tracker's, after its last correction
        self._matchable_stamp = 0  # of the last usable measurement for a `GlobalLocalizer`
        self._matchable_unmeasured_s = 0.0  # of the last one's sample, usable or not
        self.freeze_detector = FreezeDetector(motion, self._get_calibration)
        self._gate = HypothesisGate(self._get_calibration)
        self._hypotheses = HypothesisSet(executor, self._gate)
        has_velocity = motion.pose_size == 3 and create_tracker == ParticleTracker.from_estimate
        self._selector = TrackerSelector(motion, source, is_enabled=has_velocity)
        self.clear_hypotheses()

    @property
    def has_map_free_sensor(self) -> bool:
        """Whether a sensor that works without a map has sent a measurement."""
        return not all(sensor.requires_map for sensor in self.sensors.values())

    def configure(self, context: Context) -> None:
        """Deliver new settings or maps to every model."""
        self.context, self.state_machine.settings = context, context.settings.of(StateSettings)
        for component in filter(None, (self.motion, self.tracker, *self.sensors.values())):
            component.configure(context)

    def initialize_pose(self, prior: PoseEstimate, sample: MotionSample, reason: str) -> None:
        """Track from the known pose `prior` at `sample`. `reason` is for the log."""
        tracker = self._create_tracker(self.context, self.motion, prior, sample)
        if self.motion.pose_size == 3:
            tracker.estimate = prior  # exact, where the particles' moments have sampling error
        self._replace_tracker(tracker)
        self._accept_pose(tracker, reason)
        self._is_prior_unchecked = True

    def initialize_from_hypothesis(self, prior: PoseEstimate, sample: MotionSample) -> None:
        """Start global localization with a pose that measurements have yet to confirm.

        The robot may have been turned, so the particles' yaw is unknown until it is observed.
        """
        widened = prior._replace(covariance=prior.covariance.add(_UNKNOWN_YAW_COVARIANCE))
        self._replace_tracker(self._create_tracker(self.context, self.motion, widened, sample))
        pose = FloorPose.from_pose(prior.pose, self._initial_height_m)
        self._search = GlobalSearch(self._hypotheses, (pose, sample))

    def invalidate_pose(self, event: Event, reason: str) -> None:
        """Apply `Event.RESET` or `Event.FAULT`, and relocalize from the next measurements."""
        if event is Event.RESET or self.state_machine.phase.is_localized:
            self.clear_hypotheses()
        self.state_machine.handle_event(event, reason)

    def clear_hypotheses(self) -> None:
        self._search = GlobalSearch(self._hypotheses)
        self._kidnap_detector = KidnapDetector(self._hypotheses)

    def reset_clock(self, stamp: int) -> None:
        """Continue from `stamp` (ns) after a backward jump of the stamps."""
        self._monitor = IntegrityMonitor()
        self.state_machine.restart_timers(stamp)
        self.clear_hypotheses()
        if self.tracker is not None:
            self.tracker.sample = self.tracker.sample._replace(stamp=stamp)

    def check_coasting(self, *, resolves_ambiguity: bool = False) -> None:
        """Apply `coasting_timeout` and `max_coasting_error` at the latest motion sample."""
        latest = self.source.latest
        if latest and not (self._selector.is_motion_measured or resolves_ambiguity):
            self._select_tracker(latest)
        tracker = self.tracker
        self.state_machine.check_timeout(
            latest.stamp if latest else 0,
            (lambda: self._dead_reckon(tracker, latest).covariance) if tracker and latest else None,
            resolves_ambiguity=resolves_ambiguity,
        )

    def process_measurement(
        self, measurement: Measurement, mount: Transform3D, sample: MotionSample
    ) -> float | None:
        """Apply a measurement taken at `sample`, and return its fit if it weighted the particles.

        `mount` is the sensor in the base frame. Raises `UnusableError`.
        """
        sensor, self.applied = self.get_observing_sensor(type(measurement)), None
        history = self.freeze_detector.check_measurement(measurement, sample)
        measurement, mount = self._convert_measurement(measurement, mount, history)
        self._select_tracker(sample, sensor)
        tracker = self.tracker
        if tracker is not None and sample.stamp < tracker.sample.stamp:
            mount, sample = tracker.compensate_delay(mount, sample)
        origin, localizer = tracker.origin if tracker else (0.0, 0.0), sensor.global_localizer
        if localizer and tracker and self._is_prior_unchecked:
            self._check_prior(tracker, sensor)
        phase = self.state_machine.phase
        if not (phase.is_localized if localizer else phase.has_valid_particles):
            tracker = None
        predicted = tracker.predict_estimate(sample) if tracker else None
        update = UpdateContext(
            origin,
            mount,
            predicted,
            sample.pose,
            self.source.get_relative_motion,
            sample.unmeasured_s,
            self._selector.is_motion_measured,
        )
        try:
            observation = sensor.observe(measurement, update)
        except UnusableError:
            history.anchor = None  # Its repeats keep this drop reason, and are not `frozen`.
            raise
        if localizer and self._check_outage(tracker, sample):
            tracker = None
        if observation is None or (localizer and tracker and not update.is_motion_measured):
            return None
        if not localizer:
            self._gate.record_observation(observation, sample, origin, type(measurement))
            self._share_observation(measurement, observation, update)
        fit = None
        if tracker:
            fit, status = self._track_pose(tracker, sensor, observation, sample, measurement.topic)
            confirms = status is IntegrityStatus.CONFIRMED
            self.applied = make_tuple(AppliedObservation, (observation, update, confirms))
            self._share_correction(sensor, predicted, tracker.estimate)
        elif not localizer:
            self._seed_particles(observation, sample)
        elif result := self._search.update(MatchRequest(localizer, observation, sample)):
            self.initialize_pose(result, sample, f"{measurement.topic} matches at {result.pose}")
            observation.adopt_pose(result.pose)
        if history.needs_anchor and (
            estimate := tracker.estimate if tracker else self.get_estimate(sample)
        ):
            is_localized = self.state_machine.phase.is_localized
            history.anchor = Anchor(observation, origin, estimate, is_localized)
        return fit

    def get_estimate(self, sample: MotionSample) -> PoseEstimate | None:
        """Return the pose at `sample`. Unless it is trusted, its covariance covers all modes."""
        tracker, phase = self.tracker, self.state_machine.phase
        if tracker and phase.is_localized and phase is not Phase.AMBIGUOUS:
            if phase is Phase.TRACKING:
                estimate = tracker.predict_estimate(sample)
            else:
                estimate = self._dead_reckon(tracker, sample)
            for sensor in self.sensors.values():
                for margin in sensor.get_covariance_margins(sample.stamp):
                    estimate = PoseEstimate(estimate.pose, estimate.covariance.add(margin))
                if lead_s := sensor.get_odometry_lead():
                    start = sample.stamp - round(max(lead_s, 0) * SECOND)
                    motion = self.source.get_relative_motion(start, abs(lead_s))
                    pose = estimate.pose.compose(motion.inverse() if lead_s > 0 else motion)
                    estimate = PoseEstimate(pose, estimate.covariance)
            return estimate
        # While lost, the last pose is a better guess than one of several aliased hypotheses.
        if phase.state == "searching" and self._prefers_hypotheses():
            return self._search.get_estimate(sample)
        if tracker is None:
            return None
        (pose, covariance), (mean, total) = tracker.predict_estimate(sample), tracker.moments
        if phase.has_valid_particles:
            covariance = covariance.add(total.get_second_moment(mean, tracker.modes[0].pose))
        else:
            covariance = covariance.add(UNKNOWN_POSE_COVARIANCE)
        is_lost = phase.state == "lost"
        return PoseEstimate(pose, covariance.add(_LOST_COVARIANCE) if is_lost else covariance)

    def set_initial_height(self, height_m: float) -> None:
        self._initial_height_m = height_m
        for sensor in self.sensors.values():
            sensor.set_initial_height(height_m)

    def get_elevation(self, pose: Pose) -> Elevation | None:
        """Return the levelled base's elevation at `pose`, or None without a 3D map."""
        if self.context.maps.voxels is None:
            return None
        elevations = (sensor.get_elevation(pose) for sensor in self.sensors.values())
        unknown = Elevation(self._initial_height_m, variances=UNKNOWN_ELEVATION_VARIANCES)
        return next(filter(None, elevations), unknown)

    def get_hypotheses(self, sample: MotionSample) -> list[Hypothesis]:
        if self._prefers_hypotheses():
            return self._hypotheses.get_hypotheses(sample)
        if self.tracker is None:
            return []
        if len(self.tracker.modes) == 1:
            return [Hypothesis(self.tracker.predict_estimate(sample).pose, 1.0)]
        return self.tracker.modes

    def sample_poses(self, limit: int, sample: MotionSample) -> NDArray[np.float64]:
        """Draw up to `limit` poses (3, n) by weight, without using the filter's random stream."""
        random = Random(self.update_count)
        if self._prefers_hypotheses():
            poses, masses = zip(*self._hypotheses.get_hypotheses(sample), strict=True)
            count = min(limit, self.context.settings.of(FilterSettings).max_particles)
            indices = resample_systematic(np.array(masses, np.float32), count, random)
            return np.array(poses).T[:, indices]
        return (
            self.tracker.sample_poses(limit, sample, random) if self.tracker else np.empty((3, 0))
        )

    def get_sensor(self, measurement_type: type[Measurement]) -> Sensor[Any]:
        """Return the model for `measurement_type`, created at first use. Raises `UnusableError`."""
        if (sensor := self.sensors.get(measurement_type)) is None:
            sensor_type = self.sensor_types[measurement_type]
            if sensor_type.requires_heading and self.motion.pose_size < 3:
                raise UnusableError("needs a heading", "set a robot_model_type other than planar")
            sensor = self.sensors[measurement_type] = sensor_type(self.context)
            sensor.set_initial_height(self._initial_height_m)
        return sensor

    def get_observing_sensor(self, measurement_type: type[Measurement]) -> Sensor[Any]:
        """As `get_sensor`, but the model of the `converted_type` if there is one."""
        sensor = self.get_sensor(measurement_type)
        return self.get_sensor(sensor.converted_type) if sensor.converted_type else sensor

    def _convert_measurement(
        self, measurement: Measurement, mount: Transform3D, history: SourceHistory
    ) -> tuple[Measurement, Transform3D]:
        """This follows the freeze test, since deskewing makes repeated readings differ."""
        if not (sensor := self.sensors[type(measurement)]).converted_type:
            return measurement, mount
        try:
            return sensor.convert_measurement(measurement, mount, self.source.get_relative_motion)
        except UnusableError:
            history.anchor = None
            raise

    def _select_tracker(self, sample: MotionSample, sensor: Sensor[Any] | None = None) -> None:
        """Change the tracker if the motion before `sample` is no longer, or again, measured."""
        tracker, selector, machine = self.tracker, self._selector, self.state_machine
        if tracker is None or sample.stamp >= tracker.sample.stamp:
            selector.record_sample(sample, sensor)
        if tracker is None or selector.is_selected(tracker):
            return
        if not machine.phase.is_localized or machine.phase is Phase.AMBIGUOUS:
            # A conversion would merge the modes, so the new tracker is seeded afresh.
            self.invalidate_pose(Event.FAULT, "the motion source changed at an ambiguous pose")
            return
        self.tracker = tracker = selector.convert_tracker(tracker, sample)
        if selector.is_motion_measured:
            self._replace_tracker(tracker)
        if lacks_yaw(tracker):
            machine.handle_event(
                Event.PRIOR_TOO_WIDE, "the motion is measured again, at no known yaw"
            )
            self._search = GlobalSearch(self._hypotheses, get_region=tracker.predict_estimate)

    def _share_observation(
        self, measurement: Measurement, observation: Observation, update: UpdateContext
    ) -> None:
        for sensor in self.sensors.values():
            sensor.record_observation(measurement, observation, update)

    def _share_correction(
        self, sensor: Sensor[Any], prior: PoseEstimate | None, posterior: PoseEstimate
    ) -> None:
        for other in self.sensors.values():
            if prior and other is not sensor:
                other.record_correction(prior, posterior)

    def _check_prior(self, tracker: PoseTracker, sensor: Sensor[Any]) -> None:
        """Search within an initial pose that is too wide to track from."""
        if sensor.requires_map and not self.context.maps.lidar_maps:
            return
        self._is_prior_unchecked = False
        if self.state_machine.phase.is_localized and is_too_wide(tracker.estimate.covariance):
            reason = "the initial pose's covariance is too wide to track from"
            self.state_machine.handle_event(Event.PRIOR_TOO_WIDE, reason)
            self._search = GlobalSearch(self._hypotheses, get_region=tracker.predict_estimate)

    def _dead_reckon(self, tracker: PoseTracker, sample: MotionSample) -> PoseEstimate:
        """Predict the estimate, with the error of an uncalibrated yaw drift."""
        estimate = tracker.predict_estimate(sample)
        if self._updated_pose is None or self.motion.is_calibrating or not tracker.requires_yaw:
            return estimate
        return self._drift_estimator.add_drift_error(estimate, self._updated_pose)

    def _check_outage(self, tracker: PoseTracker | None, sample: MotionSample) -> bool:
        """Record a reading for a `GlobalLocalizer`. Return True if it has started a search.

        That is when the pose is lost for lack of readings, unlike in an unmapped area. A local
        match from a wrong pose can look right, so the pose must then win a search.
        """
        phase, settings = self.state_machine.phase, self.state_machine.settings
        has_gap = sample.stamp - self._matchable_stamp > settings.coasting_timeout * SECOND
        # A reading that leaves the motion open, as in a corridor, does not end an outage.
        if sample.unmeasured_s == self._matchable_unmeasured_s:
            self._matchable_stamp = sample.stamp
        self._matchable_unmeasured_s = sample.unmeasured_s
        if not (tracker and phase is Phase.UNCONFIRMED and has_gap and settings.recovery):
            return False
        self.invalidate_pose(Event.FAULT, "")
        pose, covariance = self._dead_reckon(tracker, sample)
        prior = None if is_too_wide(covariance) else (pose, sample)  # It would break any tie.
        self._search = GlobalSearch(self._hypotheses, prior, partial(self._dead_reckon, tracker))
        return True

    def _track_pose(
        self,
        tracker: PoseTracker,
        sensor: Sensor[Any],
        observation: Observation,
        sample: MotionSample,
        topic: str,
    ) -> tuple[float | None, IntegrityStatus]:
        """Update the tracker, and pass the result through the monitor to the state machine."""
        machine = self.state_machine
        prior = self._dead_reckon(tracker, sample) if machine.phase is Phase.UNCONFIRMED else None
        result = tracker.update(observation, sample)
        self.update_count += 1
        self._has_measured_yaw |= observation.measures_yaw
        if result.fit is not None:
            machine.record_fit(result.fit)
        if result.confirms_position or sensor.global_localizer:
            self._updated_pose = tracker.estimate.pose
        status = self._monitor.update(topic, sample.stamp, result, sensor.resolution)
        # A heavy-tailed likelihood can pull a wide prior to any position, with a wrong heading.
        if (
            prior
            and machine.settings.recovery
            and math.dist(prior.pose[:2], tracker.estimate.pose[:2])
            > BOUND_SIGMAS * prior.covariance.major_axis_sigma
        ):
            status = IntegrityStatus.FAULT
        if self._has_odometry_fault(tracker, sensor.resolution):
            status, topic = IntegrityStatus.FAULT, f"{topic} and the odometry"
        if status is IntegrityStatus.CONFIRMED:
            machine.record_confirmation(sample.stamp, tracker.estimate.covariance)
            self._drift_estimator.record_estimate(
                tracker.estimate, sample.pose, sample.unmeasured_s
            )
            if not machine.phase.is_localized and has_converged(
                tracker, self._monitor.confirmation_count, has_measured_yaw=self._has_measured_yaw
            ):
                self._accept_pose(tracker, f"the particles converged at {tracker.estimate.pose}")
        if status is IntegrityStatus.FAULT and machine.settings.recovery:
            self.invalidate_pose(Event.FAULT, f"measurements on {topic} contradict the pose")
        elif len(tracker.modes) > 1 and is_ambiguous(tracker):
            machine.handle_event(Event.AMBIGUITY, "the particles have several distant modes")
        else:
            self.check_coasting(resolves_ambiguity=True)
        if sensor.global_localizer and machine.settings.recovery and machine.phase.is_localized:
            request = MatchRequest(sensor.global_localizer, observation, sample)
            if self._kidnap_detector.detect_kidnap(tracker.estimate, result, request):
                if slipped := self._kidnap_detector.find_slip_pose(tracker.estimate, sample):
                    self.initialize_pose(slipped, sample, f"a wheel slip was corrected on {topic}")
                else:
                    self.invalidate_pose(Event.FAULT, f"{topic} matches another pose better")
        return result.fit, status

    def _has_odometry_fault(self, tracker: PoseTracker, resolution: float) -> bool:
        """Run the odometry's own test, after an update by a sensor with `resolution` (m)."""
        if not (ratio := tracker.odometry_log_likelihood_ratio):
            return False
        result = Consistency(None, log_likelihood_ratio=ratio)
        status = self._monitor.update("odometry", tracker.sample.stamp, result, resolution)
        return status is IntegrityStatus.FAULT

    def _seed_particles(self, observation: Observation, sample: MotionSample) -> None:
        count = self.context.settings.of(FilterSettings).max_particles
        if (poses := observation.seed(count, self.context.random)) is None:
            return
        if observation.measured_position:
            self._search.limit_region(self._get_seeded_region)
        if self._selector.is_motion_measured:
            self._replace_tracker(ParticleTracker(self.context, self.motion, poses, sample))
        else:
            self._replace_tracker(
                ConstantVelocityTracker.from_seed(
                    self.context, self.motion, poses, observation, sample
                )
            )
        self.update_count += 1

    def _get_seeded_region(self, sample: MotionSample) -> PoseEstimate | None:
        """Return the area of the particles, with any yaw, while fixes keep them valid."""
        if self.tracker is None or not self.state_machine.phase.has_valid_particles:
            return None
        pose, covariance = self.motion.predict(
            self.tracker.moments, self.tracker.sample.get_increment(sample)
        )
        return PoseEstimate(pose, covariance.add(_SEEDED_REGION_MARGIN))

    def _replace_tracker(self, tracker: PoseTracker) -> None:
        self.tracker, self._monitor, self._has_measured_yaw = tracker, IntegrityMonitor(), False
        self._updated_pose = tracker.estimate.pose
        self.state_machine.handle_event(Event.PARTICLES_SEEDED, "")
        self.motion.reset_tracking()
        for sensor in self.sensors.values():
            sensor.reset_tracking()

    def _accept_pose(self, tracker: PoseTracker, reason: str) -> None:
        self.state_machine.handle_event(Event.POSE_ACCEPTED, reason)
        self.state_machine.record_confirmation(tracker.sample.stamp, tracker.estimate.covariance)
        self.check_coasting()
        self.has_tracked = True
        self.clear_hypotheses()

    def _prefers_hypotheses(self) -> bool:
        """Return whether the hypothesis set, and not the tracker, has the best estimate."""
        if self.state_machine.phase.is_localized or not len(self._hypotheses):
            return False
        return self._search.is_plausible or self.tracker is None

    def _get_calibration(self) -> Values:
        if self.tracker is None:
            return np.zeros(self.context.layout.row_count - 3, np.float32)
        return self.tracker.get_calibration()
