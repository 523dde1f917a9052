"""Motion without odometry: from a sensor's own readings, or else from the predicted velocity."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from pf_localization.errors import UnusableError
from pf_localization.localizer.estimator import Estimator
from pf_localization.localizer.measurement_queue import MAX_CLOCK_STEP_NS, MeasurementQueue
from pf_localization.localizer.odometry_buffer import ClockJump, ClockJumpDetector, OdometryBuffer
from pf_localization.models.geometry import Pose
from pf_localization.models.records import SECOND, Measurement
from pf_localization.models.sensor import MotionEstimator


@dataclass(frozen=True)
class InternalOdometryParameters:
    # Odometry has failed after a silence of this time, of `max_delay`, and of this many periods.
    min_timeout_ns: int = SECOND
    timeout_period_count: int = 3


PARAMETERS = InternalOdometryParameters()


class _SilenceTimer:
    """Times the silence of a reference on one topic's own stamps, so a clock offset is none."""

    def __init__(self) -> None:
        self._reference_stamp: int | None = None
        self._start = self._previous_stamp = self._stamp = 0
        self._is_ahead = False  # The topic's clock leads that of a live reference.

    def add_stamp(self, stamp: int, reference_stamp: int, max_lead_ns: int) -> None:
        if reference_stamp != self._reference_stamp:
            self._is_ahead = self._stamp - reference_stamp > max_lead_ns
            self._reference_stamp, self._start, self._stamp = reference_stamp, stamp, stamp
        self._is_ahead &= stamp - reference_stamp > max_lead_ns
        self._previous_stamp, self._stamp = self._stamp, stamp

    def check_expired(self, timeout_ns: int) -> bool:
        """The previous stamp must show half of `timeout_ns`, since one alone may be an outlier."""
        return (
            timeout_ns < self._stamp - self._start < MAX_CLOCK_STEP_NS
            and timeout_ns < 2 * (self._previous_stamp - self._start)
            and not self._is_ahead
        )


class InternalOdometry:
    """Extends `buffer` to the stamps of the queued measurements while there is no odometry.

    That is from the start with `is_primary`, and otherwise from a failure until odometry resumes.

    The time is `clock_stamp`. Only the topic that set it may step it by more than the timeout,
    until that topic is silent, so a sensor on another clock cannot displace the others.

    Args:
        estimator: Has the sensor models and the freeze detector.
        get_velocity: Returns the filter's twist in the base frame (m/s, rad/s), if it has one.
    """

    def __init__(
        self,
        buffer: OdometryBuffer,
        queue: MeasurementQueue,
        estimator: Estimator,
        get_velocity: Callable[[], Pose | None],
        *,
        is_primary: bool,
    ) -> None:
        self._buffer, self._queue, self._is_primary = buffer, queue, is_primary
        self._estimator, self._get_velocity = estimator, get_velocity
        self.clock_stamp, self._clock_topic = 0, ""
        self._timers: dict[str, _SilenceTimer] = {}  # by topic
        self._jump_detector = ClockJumpDetector()
        self._measured_stamp: int | None = None  # of the last reading for a motion estimator

    def get_warnings(self) -> list[str]:
        if not self._buffer.is_internal or self._buffer.external_stamp is None:
            return []
        return ["odometry has stopped, so the motion is estimated without it; check its driver"]

    def record_arrival(self, measurement: Measurement) -> ClockJump | None:
        """Follow the clock of a `measurement` that is about to be queued."""
        buffer, stamp, topic = self._buffer, measurement.stamp, measurement.topic
        if (latest := buffer.latest) is None:
            if self._is_primary:
                buffer.add_increment(stamp, Pose(), is_measured=True)
                self.clock_stamp, self._clock_topic = stamp, topic
            return None
        timeout_ns = max(self._queue.max_delay_ns, PARAMETERS.min_timeout_ns)
        if (timer := self._timers.get(topic)) is None:
            timer = self._timers[topic] = _SilenceTimer()
        if not buffer.is_internal:
            timer.add_stamp(stamp, buffer.external_stamp or 0, timeout_ns)
            if (
                stamp > latest.stamp
                and timer.check_expired(timeout_ns)
                and timer.check_expired(PARAMETERS.timeout_period_count * buffer.get_period_ns())
            ):
                buffer.is_internal, self._measured_stamp = True, None
                self.clock_stamp, self._clock_topic = stamp, topic
            return None
        timer.add_stamp(stamp, self.clock_stamp, timeout_ns)
        is_synchronous = -timeout_ns <= stamp - latest.stamp <= timeout_ns
        if not (is_synchronous or topic == self._clock_topic or timer.check_expired(timeout_ns)):
            return None
        if -timeout_ns <= stamp - latest.stamp <= MAX_CLOCK_STEP_NS:
            self._jump_detector.clear_stamps()
            if stamp > self.clock_stamp:
                self.clock_stamp, self._clock_topic = stamp, topic
            return None
        if not self._jump_detector.confirm_jump(stamp):
            return None
        self._jump_detector.clear_stamps()
        self._measured_stamp, self._timers = None, {}
        self.clock_stamp, self._clock_topic = stamp, topic
        buffer.add_increment(stamp, Pose(), is_measured=False)
        return ClockJump((latest.stamp - stamp) / SECOND, True) if stamp < latest.stamp else None

    def add_pending_samples(self) -> None:
        """Add a sample at the stamp of each queued measurement that need not wait."""
        buffer, newest_stamp = self._buffer, self.clock_stamp
        for measurement in self._queue.pending:
            if (stamp := measurement.stamp) > newest_stamp:
                return
            if stamp < buffer.latest_stamp or stamp == self._measured_stamp:
                continue
            with suppress(UnusableError):  # The queue or the sensor reports it.
                sensor = self._estimator.get_observing_sensor(type(measurement))
                if estimator := sensor.motion_estimator:
                    if not self._measure_motion(estimator, measurement, newest_stamp - stamp):
                        return
                    self._measured_stamp = stamp
            # Other sensors wait for the next reading of a live motion estimator.
            is_waiting = self._measured_stamp is not None and (
                newest_stamp - self._measured_stamp < self._queue.max_delay_ns
            )
            if stamp > buffer.latest_stamp and not is_waiting:
                increment = buffer.predict_increment(stamp, self._get_velocity() or Pose())
                buffer.add_increment(stamp, increment, is_measured=False)

    def _measure_motion(
        self, estimator: MotionEstimator, measurement: Measurement, waited_ns: int
    ) -> bool:
        """Add the sample at the stamp of `measurement`, or return False to wait for TF."""
        buffer, frames, stamp = self._buffer, self._queue.frames, measurement.stamp
        mount = frames.lookup_transform(
            frames.base_frame, measurement.sensor_frame, stamp, waited_ns, self._queue.max_delay_ns
        )
        if mount is None:
            return False
        self._estimator.freeze_detector.check_motion_input(measurement)
        mount = buffer.imu.level_mount(mount, stamp)
        if (sensor := self._estimator.get_sensor(type(measurement))).converted_type:
            # Deskewing by the previous increment would make the increments oscillate.
            measurement, mount = sensor.convert_measurement(measurement, mount, lambda *_: Pose())
        predicted = buffer.predict_increment(stamp)
        increment, is_measured = estimator.estimate_motion(
            measurement, mount, buffer.latest_pose, predicted
        )
        if stamp > buffer.latest_stamp:
            buffer.add_increment(stamp, increment, is_measured=is_measured)
        return True
