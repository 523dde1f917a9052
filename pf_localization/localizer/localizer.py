"""The localizer: stamped records in, estimates out. It has no clock, no thread and no ROS."""

import logging
import secrets
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import InputError, UnusableError
from pf_localization.localizer.diagnostics import build_diagnostics
from pf_localization.localizer.estimator import Estimator
from pf_localization.localizer.imu_source import ImuSource
from pf_localization.localizer.initial_pose import InitialPoseHandler, InitialPoseSettings
from pf_localization.localizer.internal_odometry import InternalOdometry
from pf_localization.localizer.map_loader import InlineExecutor, MapLoader, MapSettings, SourceMap
from pf_localization.localizer.measurement_queue import MeasurementQueue, TimingSettings
from pf_localization.localizer.motion_sources import MotionSample, MotionSource
from pf_localization.localizer.odometry_buffer import ClockJump, OdometryBuffer
from pf_localization.localizer.odometry_selector import OdometrySourceSelector
from pf_localization.localizer.outputs import Diagnostics, Estimate, Hypothesis, State, UpdateRecord
from pf_localization.localizer.pose_tracker import (
    EstimateSettings,
    ParticleTracker,
    PoseTracker,
    TrackerFactory,
)
from pf_localization.localizer.robot_frames import FrameSettings, RobotFrames
from pf_localization.localizer.sensor_guard import guard_sensor
from pf_localization.localizer.sensors import BUILTIN_SENSORS, SensorType, get_settings_warnings
from pf_localization.localizer.state_machine import Phase, StateSettings
from pf_localization.localizer.transform_buffer import TransformBuffer
from pf_localization.models.context import Context
from pf_localization.models.geometry import Elevation, Pose, Transform3D, Vector, make_tuple
from pf_localization.models.maps.map_set import Landmark, MapSet
from pf_localization.models.motion.odometry import (
    MotionIncrement,
    MotionSettings,
    create_motion_model,
)
from pf_localization.models.records import (
    SECOND,
    Imu,
    InitialPose,
    LandmarkDetections,
    Measurement,
    OccupancyMap,
    Odometry,
    PointCloudMap,
    Record,
    Transform,
)
from pf_localization.models.sensor import Sensor
from pf_localization.settings import Settings
from pf_localization.smc.filter import FilterSettings
from pf_localization.smc.random import Random

logger = logging.getLogger("pf_localization")


def get_sensor_groups(sensors: Iterable[SensorType]) -> list[type]:
    """Return the settings dataclasses of `sensors`."""
    return [sensor.settings_type for sensor in sensors if sensor.settings_type]


GROUPS = (
    FrameSettings,
    InitialPoseSettings,
    MapSettings,
    MotionSettings,
    *get_sensor_groups(BUILTIN_SENSORS),
    FilterSettings,
    EstimateSettings,
    StateSettings,
    TimingSettings,
)
_MAP_NOT_READY = UnusableError("map not ready", "it has arrived, and is being prepared")


class Localizer:
    """Estimates a robot's pose in the global frame from a stream of records.

    Args:
        settings: Setting values by name, or validated `Settings`.
        beacons: Positions (m, global frame) by name, for ranges.
        landmarks: Tags, reflectors or poles by name, for `LandmarkDetections`.
        sensors: Further `Sensor` classes, beside the built-in ones. An exception or an invalid
            result from one drops the measurement.
        executor: Runs map preparation and global searches. By default they run inline, and the
            results are reproducible.
        on_update: Receives an `UpdateRecord` for each estimate that `feed` or `poll` returns.
        create_tracker: Replaces the particle filter, for comparisons.
    """

    def __init__(
        self,
        settings: Settings | Mapping[str, object] | None = None,
        *,
        beacons: Mapping[str, Vector] | None = None,
        landmarks: Mapping[str, Landmark] | None = None,
        sensors: Iterable[SensorType] = (),
        executor: Executor | None = None,
        on_update: Callable[[UpdateRecord], None] | None = None,
        create_tracker: TrackerFactory = ParticleTracker.from_estimate,
    ) -> None:
        sensors = [*BUILTIN_SENSORS, *map(guard_sensor, sensors)]
        if not isinstance(settings, Settings):
            settings = Settings([*GROUPS, *get_sensor_groups(sensors)], settings)
        initial = settings.of(InitialPoseSettings)
        self.seed = initial.random_seed if initial.random_seed >= 0 else secrets.randbits(31)
        logger.info("random_seed is %d", self.seed)
        self.beacons = MappingProxyType(dict(beacons or {}))
        self.landmarks = MappingProxyType(dict(landmarks or {}))
        maps = MapSet(beacons=self.beacons, landmarks=self.landmarks)
        motion = create_motion_model(Context(settings, Random(self.seed), maps, executor=executor))
        self._frames = RobotFrames()
        self._imu = ImuSource(self._frames)
        self._odometry = OdometryBuffer(
            self._imu, extrapolates=bool(executor) and motion.allows_extrapolation
        )
        self.settings, executor = settings, executor or InlineExecutor()
        is_internal = settings.of(MotionSettings).odometry_source == "internal"
        self._selector = OdometrySourceSelector(
            self._frames, self._odometry, is_internal=is_internal
        )
        self._queue = MeasurementQueue(self._odometry, self._frames)
        self._estimator = Estimator(motion, self._odometry, sensors, executor, create_tracker)
        self._internal_odometry = InternalOdometry(
            self._odometry,
            self._queue,
            self._estimator,
            lambda: motion.velocity,
            is_primary=is_internal,
        )
        self._statistics, self._map_loader = self._queue.statistics, MapLoader(executor)
        self._state_machine = self._estimator.state_machine
        self._initial_poses = InitialPoseHandler(self._estimator)
        self._on_update = on_update
        self._input_warnings: list[str] = []
        self._last_update_sample: MotionSample | None = None
        self.reconfigure(settings)
        if initial.set_initial_pose:
            self.feed(InitialPose(0, Pose(initial.x, initial.y, initial.yaw), z=initial.z))

    def feed(self, record: Record) -> list[Estimate]:
        """Process any record, and return an estimate for each measurement that could be applied.

        A record that cannot be used is dropped, counted and logged.
        """
        previous = self._odometry.latest
        try:
            self._dispatch_record(record)
        except UnusableError as error:
            self._statistics.record_drop(record.topic, error)
        if self._map_loader.jobs:
            self._adopt_prepared_map()
        estimates = self._process_queue() if self._queue.pending else []
        latest, tracker = self._odometry.latest, self._estimator.tracker
        if latest is not previous and latest is not None:
            self._statistics.advance_clock(latest.stamp, is_live=False)
            if tracker is not None:
                tracker.predict_if_due(latest)
                self._estimator.check_coasting()
            if previous is None or latest.stamp // SECOND != previous.stamp // SECOND:
                self._update_input_warnings()
        return estimates

    def poll(self, now: int) -> list[Estimate]:
        """Collect the executor's results, and detect silent inputs by the caller's time `now` (ns).

        A live caller calls this a few times a second. It returns estimates as `feed` does.
        """
        self._adopt_prepared_map()
        self._state_machine.record_time(now)
        self._statistics.advance_clock(now, is_live=True)
        estimates = self._process_queue()
        self._estimator.check_coasting()
        return estimates

    def estimate(self) -> Estimate | None:
        """Return the estimate at the latest odometry, or None while there is no pose at all."""
        latest = self._odometry.latest
        return None if latest is None else self._build_estimate(latest)

    def get_velocity(self) -> Pose:
        """Return the base's recent twist in its own frame: m/s forward and left, and rad/s."""
        return self._odometry.get_velocity()

    def create_odometry_transform(self) -> tuple[int, str, Pose] | None:
        """Return the stamp, child frame and pose of odom→base, if the caller must publish it.

        That is with `odometry_source` internal, unless another node publishes that transform.
        """
        latest = self._odometry.latest
        transform = self._selector.create_transform(latest) if latest else None
        return (latest.stamp, *transform) if latest and transform else None

    def compute_map_to_odom(self, estimate: Estimate) -> Transform3D:
        """Return the map→odom with which TF gives the 6-DoF pose, even if odom→base is 3D."""
        odometry = self._frames.lookup_base_elevation(estimate.stamp).lift_pose(estimate.odometry)
        return estimate.transform.compose(odometry.inverse())

    def get_sensor(self, measurement_type: type[Measurement]) -> Sensor[Any] | None:
        """Return the model for `measurement_type`, or None before its first measurement."""
        return self._estimator.sensors.get(measurement_type)

    def replace_beacons(self, beacons: Mapping[str, Vector]) -> None:
        """Use other beacon positions (m, global frame). The next ranges test the pose."""
        self.beacons = MappingProxyType(dict(beacons))
        self._replace_maps(self._estimator.context.maps._replace(beacons=self.beacons))

    def replace_landmarks(self, landmarks: Mapping[str, Landmark]) -> None:
        """Use other landmarks. The next detections test the pose."""
        self.landmarks = MappingProxyType(dict(landmarks))
        self._replace_maps(self._estimator.context.maps._replace(landmarks=self.landmarks))

    def sample_particles(self, limit: int) -> NDArray[np.float64]:
        """Draw up to `limit` global poses (3, n), in proportion to their weights."""
        latest = self._odometry.latest
        return np.empty((3, 0)) if latest is None else self._estimator.sample_poses(limit, latest)

    def get_hypotheses(self) -> list[Hypothesis]:
        """Return the distinct candidate poses with their masses, best first."""
        latest = self._odometry.latest
        return [] if latest is None else self._estimator.get_hypotheses(latest)

    def get_diagnostics(self) -> Diagnostics:
        is_preparing = bool(self._map_loader.jobs)
        warnings = self._update_input_warnings()
        diagnostics = build_diagnostics(
            self._estimator, self._queue, warnings, is_preparing_map=is_preparing
        )
        diagnostics.learned.update(self._imu.learned())
        return diagnostics

    def record_drop(self, topic: str, error: UnusableError) -> None:
        """Count a message that could not be converted to a record."""
        self._statistics.record_drop(topic, error)

    def record_skipped(self, topic: str, count: int) -> None:
        """Count records that the caller had no need to feed towards the rate of `topic`."""
        self._statistics.record_arrival(topic, count)

    def close_topic(self, topic: str) -> None:
        """Declare that the caller has stopped reading `topic`, so its silence is not a fault."""
        self._statistics.reset_rate(topic)

    def get_sensor_warnings(self) -> list[str]:
        """Return the sensor models' own warnings. The localizer itself logs all others."""
        return [
            warning
            for sensor in self._estimator.sensors.values()
            for warning in getattr(sensor, "get_model_warnings", sensor.warnings)()
        ]

    def relocalize(self) -> None:
        """Discard the pose and start global localization. Raises `InputError` if nothing can."""
        if not (self._estimator.context.maps.lidar_maps or self._estimator.has_map_free_sensor):
            raise InputError("cannot search without a map; publish one first")
        self._initial_poses.discard_poses("global localization was requested")

    def request_update(self) -> None:
        """Apply the next measurement of each sensor even if the robot has not moved."""
        for sensor in self._estimator.sensors.values():
            sensor.request_update()

    def reconfigure(self, settings: Settings) -> None:
        """Use new settings from here on, and keep the estimate."""
        source = self.settings.of(MotionSettings).odometry_source
        if settings.of(MotionSettings).odometry_source != source:
            raise InputError(f"odometry_source cannot change from {source!r}; restart the node")
        self.settings = settings
        self._frames.configure(settings)
        self._queue.max_delay_ns = round(settings.of(TimingSettings).max_delay * SECOND)
        self._estimator.configure(replace(self._estimator.context, settings=settings))
        logged_warnings = self._estimator.context.logged_warnings
        for warning in get_settings_warnings(settings):
            if warning not in logged_warnings:
                logged_warnings.add(warning)
                logger.warning("%s", warning)

    @property
    def state(self) -> State:
        return self._state_machine.phase.state

    @property
    def quality(self) -> float:
        """From 0 to 1: the recent fit, reduced while coasting, and 0 with no valid pose."""
        return self._state_machine.quality

    @property
    def tracker(self) -> PoseTracker | None:
        """The filter, while it holds one accepted pose. Each relocalization replaces it."""
        phase = self._state_machine.phase
        return (
            self._estimator.tracker if phase.is_localized and phase is not Phase.AMBIGUOUS else None
        )

    @property
    def motion_source(self) -> MotionSource:
        return self._odometry

    @property
    def has_tracked(self) -> bool:
        """Whether a pose has ever been accepted."""
        return self._estimator.has_tracked

    @property
    def odometry_stamp(self) -> int | None:
        latest = self._odometry.latest
        return None if latest is None else latest.stamp

    @property
    def is_waiting(self) -> bool:
        """Whether a queued measurement waits for odometry or TF."""
        return bool(self._queue.pending)

    @property
    def transform_buffer(self) -> TransformBuffer:
        return self._frames.transforms

    @property
    def global_frame(self) -> str:
        return self._frames.global_frame

    @property
    def odom_frame(self) -> str:
        return self._frames.odom_frame

    @property
    def base_frame(self) -> str:
        return self._frames.base_frame

    @property
    def map(self) -> OccupancyMap | None:
        grid = self._estimator.context.maps.grid
        return grid.source if grid else None

    @property
    def point_cloud_map(self) -> PointCloudMap | None:
        """The 3D map in use, with one point per voxel."""
        voxels = self._estimator.context.maps.voxels
        return voxels.source if voxels else None

    @property
    def map_preparation_seconds(self) -> float:
        """The time that `feed` has spent on preparing maps."""
        return self._map_loader.blocked_seconds

    def _update_input_warnings(self) -> list[str]:
        """Return the faults of odometry and topics, and log each when it starts and ends."""
        warnings = self._selector.get_warnings() + self._statistics.get_warnings()
        warnings += self._imu.get_warnings(self.odometry_stamp or 0)
        warnings += self._internal_odometry.get_warnings()
        warnings += self._estimator.freeze_detector.get_warnings(self.odometry_stamp or 0)
        for warning in warnings + self._input_warnings:
            if warning not in self._input_warnings:
                logger.warning("%s", warning)
            elif warning not in warnings:
                logger.info("resolved: %s", warning.partition(";")[0])
        self._input_warnings = warnings
        return warnings

    def _dispatch_record(self, record: Record) -> None:
        if isinstance(record, Measurement):
            self._statistics.record_arrival(record.topic)
            if type(record) not in self._estimator.sensor_types:
                detail = f"no sensor takes {type(record).__name__}; see docs/adding-a-sensor.md"
                raise UnusableError("unknown measurement type", detail)
            if isinstance(record, LandmarkDetections):
                self._statistics.record_detection_count(record.topic, len(record.ids))
            self._queue_measurement(record)
            return
        if isinstance(record, Imu):
            self._statistics.record_arrival(record.topic)
            self._imu.add_reading(record)
            self._statistics.record_use(record.topic)
            return
        jump = None
        if isinstance(record, Odometry):
            self._statistics.record_arrival(record.topic)
            jump = self._selector.add_odometry(record)
        elif isinstance(record, Transform):
            if not record.static and record.frame != self._frames.global_frame:
                self._statistics.record_arrival(record.topic)
            jump = self._selector.add_transform(record)
        elif isinstance(record, InitialPose):
            self._initial_poses.add_pose(record, self.global_frame)
        else:
            self._load_map(record)
        self._statistics.record_use(record.topic)
        if jump:
            self._handle_clock_jump(jump)
        self._initial_poses.apply_pending()

    def _queue_measurement(self, measurement: Measurement) -> None:
        if jump := self._internal_odometry.record_arrival(measurement):
            self._handle_clock_jump(jump)
        is_internal = self._odometry.is_internal
        is_clock = is_internal and measurement.stamp <= self._internal_odometry.clock_stamp
        self._queue.add_measurement(measurement, is_clock=is_clock)
        if is_internal:
            self._initial_poses.apply_pending()
            self._internal_odometry.add_pending_samples()

    def _load_map(self, source: SourceMap) -> None:
        maps = self._estimator.context.maps
        self._map_loader.load_map(source, maps, self.settings.of(MapSettings))
        if source.frame not in ("", self.global_frame):
            message = "the map is in %r, and is taken to be in %r"
            logger.warning(message, source.frame, self.global_frame)

    def _replace_maps(self, maps: MapSet) -> None:
        self._estimator.configure(replace(self._estimator.context, maps=maps))
        self._estimator.clear_hypotheses()

    def _adopt_prepared_map(self) -> None:
        context = self._estimator.context
        maps = self._map_loader.pop_results(context.maps, self.record_drop)
        if maps is not context.maps:
            self._replace_maps(maps)
            self.request_update()
            is_first_map = len(maps.lidar_maps) > len(context.maps.lidar_maps)
            self._initial_poses.handle_map_change(is_first_map=is_first_map)

    def _handle_clock_jump(self, jump: ClockJump) -> None:
        logger.warning("the clock went back by %.1f s; buffers were cleared", jump.duration_s)
        self._queue.drop_all(UnusableError("the clock went back"))
        self._estimator.reset_clock(self._odometry.horizon)
        if previous := self._last_update_sample:
            self._last_update_sample = previous._replace(stamp=self.odometry_stamp or 0)
        if jump.has_pose_jump:
            self._initial_poses.handle_bag_loop()

    def _process_queue(self) -> list[Estimate]:
        estimates = []
        for measurement, mount in self._queue.pop_ready():
            topic, sample = measurement.topic, self._odometry.get_sample(measurement.stamp)
            if has_imu := self._imu.is_active:
                mount = self._imu.level_mount(mount, measurement.stamp)
            try:
                fit = self._apply_measurement(measurement, mount, sample)
            except UnusableError as error:
                is_early = error.reason == "no map" and self._map_loader.jobs
                self._statistics.record_drop(topic, _MAP_NOT_READY if is_early else error)
                continue
            self._statistics.record_use(topic, fit)
            if estimate := self._build_estimate(sample, topic, fit):
                estimates.append(estimate)
                # While the particles calibrate the motion, they learn the gyro's errors too.
                is_confirmed = has_imu and fit is not None and estimate.state == "tracking"
                if is_confirmed and not self._estimator.motion.is_calibrating:
                    yaw, variance = estimate.pose.yaw, estimate.covariance.aa
                    self._imu.record_tracked_yaw(estimate.stamp, yaw, variance)
                if self._on_update:
                    increment, applied = self._take_increment(sample), self._estimator.applied
                    self._on_update(UpdateRecord(increment, measurement, estimate, applied))
        return estimates

    def _take_increment(self, sample: MotionSample) -> MotionIncrement:
        """Return the motion since the last `UpdateRecord`, counting time and messages only once."""
        previous = self._last_update_sample or sample
        self._last_update_sample = sample._replace(
            stamp=max(sample.stamp, previous.stamp),
            message_index=max(sample.message_index, previous.message_index),
        )
        return previous.get_increment(sample)

    def _apply_measurement(
        self, measurement: Measurement, mount: Transform3D, sample: MotionSample
    ) -> float | None:
        try:
            return self._estimator.process_measurement(measurement, mount, sample)
        finally:
            sensor = self._estimator.sensors.get(type(measurement))
            if error := getattr(sensor, "deferred_error", None):  # of a `GuardedSensor`
                raise error

    def _build_estimate(
        self, sample: MotionSample, topic: str = "", fit: float | None = None
    ) -> Estimate | None:
        if (estimate := self._estimator.get_estimate(sample)) is None:
            return None
        tracker, state = self._estimator.tracker, self._state_machine.phase.state
        odometry, size = (
            self._selector.get_odom_pose(sample),
            tracker.effective_size if tracker else 0.0,
        )
        elevation = self._estimator.get_elevation(estimate.pose)
        if elevation and self._imu.is_active:  # The sensors' frame was levelled.
            tilt = self._imu.level_mount(Transform3D(), sample.stamp)
            tilted = elevation.lift_pose(Pose()).compose(tilt)
            elevation = Elevation.from_transform(tilted, elevation.variances)
        values = sample.stamp, *estimate, state, odometry, size, topic, fit, self.quality, elevation
        return make_tuple(Estimate, values)
