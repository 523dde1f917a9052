"""Recent odometry as one continuous trajectory, across resets of its source."""

import logging
import math
from bisect import bisect_left, bisect_right
from collections import deque
from dataclasses import dataclass
from statistics import median_low
from typing import NamedTuple

from pf_localization.errors import UnusableError
from pf_localization.localizer.imu_source import ImuSource
from pf_localization.localizer.motion_sources import MotionSample
from pf_localization.models.geometry import Pose, make_tuple, wrap_angle
from pf_localization.models.records import SECOND

logger = logging.getLogger("pf_localization")

HISTORY_NS = 12 * SECOND  # exceeds the largest max_delay
_MAX_SAMPLES = 20_000


@dataclass(frozen=True)
class OdometryBufferParameters:
    """A step's size is its distance (m) plus its rotation (rad). Reset limits are empirical."""

    max_extrapolation_ns: int = 30_000_000  # at 2 m/s², a constant speed errs by 1 mm
    clock_jump_stamp_count: int = 3  # consecutive jumped stamps; one or two are outliers
    min_reset_step: float = 2.0
    min_step_to_origin: float = 0.3  # for a reset that lands at the frame's origin
    step_ratio: float = 4.0  # of a reset to the typical step
    speed_margin_mps: float = 5.0  # of a reset over twice the typical speed
    velocity_window_ns: int = SECOND // 10  # at least; it averages out the stamps' jitter
    max_prediction_s: float = 1.5  # for which a velocity is extrapolated


PARAMETERS = OdometryBufferParameters()


class ClockJump(NamedTuple):
    """A backward jump of the stamps. With `has_pose_jump` the odometry jumped too: a bag loop."""

    duration_s: float
    has_pose_jump: bool


class ClockJumpDetector:
    """Distinguishes a clock jump from outliers, by consecutive and increasing jumped stamps."""

    def __init__(self) -> None:
        self._count = self._stamp = 0

    def confirm_jump(self, stamp: int) -> bool:
        """Record a `stamp` (ns) that has jumped, and return whether the clock has."""
        self._count, self._stamp = self._count + 1 if stamp > self._stamp else 1, stamp
        return self._count >= PARAMETERS.clock_jump_stamp_count

    def clear_stamps(self) -> None:
        self._count = 0


class OdometryBuffer:
    """A `MotionSource` of odometry poses.

    With `extrapolates`, the horizon lies slightly past the latest sample, so that a live
    measurement stamped just after that sample need not wait for the next.

    Attributes:
        external_stamp: Of the latest odometry pose.
        is_internal: Samples come from `add_increment`, until a new odometry pose arrives.
    """

    def __init__(self, imu: ImuSource, *, extrapolates: bool) -> None:
        self.imu, self._extrapolates = imu, extrapolates
        self.external_stamp: int | None = None
        self.is_internal = False
        self._is_resuming = False  # Odometry arrives again, but is behind the internal samples.
        self._reset_stamp = 0  # of the last sample whose source frame differs from the one before
        self.horizon = 0
        self.latest: MotionSample | None = None
        self._samples: list[MotionSample] = []
        self._stamps: list[int] = []
        self._source_frame: Pose | None = None  # in the continuous frame
        self._steps: deque[tuple[float, int]] = deque(maxlen=10)  # size, duration (ns)
        self._jump_detector = ClockJumpDetector()

    @property
    def latest_stamp(self) -> int:
        return self._stamps[-1]

    @property
    def latest_pose(self) -> Pose:
        return self._samples[-1].pose

    def add_pose(self, stamp: int, pose: Pose) -> ClockJump | None:
        """Append the base's `pose` in the source's frame. Raises `UnusableError`."""
        last, jump = self.latest, None
        if last is not None and (self.is_internal or self._is_resuming):
            if stamp > last.stamp:
                self.add_increment(stamp, self.predict_increment(stamp), is_measured=False)
                self.switch_source(pose)
            if stamp > max(self.external_stamp or 0, last.stamp - HISTORY_NS):
                # With more latency than a sensor, it passes the samples only once they stop.
                self.external_stamp, self.is_internal = stamp, False
                self._is_resuming = stamp <= last.stamp
            if stamp >= (self.external_stamp or 0) - SECOND:
                return None
        if last is not None:
            elapsed_ns = stamp - last.stamp
            is_clock_jump = elapsed_ns < -SECOND and self._jump_detector.confirm_jump(stamp)
            if elapsed_ns <= 0 and not is_clock_jump:
                raise UnusableError("repeated stamp" if elapsed_ns == 0 else "out of order")
            previous = last.source_pose
            is_reset = self._detect_reset(previous, pose, max(elapsed_ns, 0))
            if is_reset:
                self._source_frame, self._reset_stamp = last.pose.compose(pose.inverse()), stamp
            if elapsed_ns < 0:
                jump = ClockJump(-elapsed_ns / SECOND, is_reset)
                self._samples, self._stamps, self._reset_stamp = [], [], 0
            elif is_reset:
                message = "odometry jumped from (%.2f, %.2f) to (%.2f, %.2f): taken as a reset"
                logger.warning(message, *previous[:2], *pose[:2])
        self._jump_detector.clear_stamps()
        continuous = pose if self._source_frame is None else self._source_frame.compose(pose)
        if last is not None and not jump and self.imu.is_active:
            continuous = self._fuse_gyro(last, stamp, continuous, pose)
        self.external_stamp, self.is_internal, self._is_resuming = stamp, False, False
        self._append_sample(stamp, continuous, pose, 0.0)
        if self._extrapolates and last and not jump:
            self.horizon += min(PARAMETERS.max_extrapolation_ns, (stamp - last.stamp) * 3 // 2)
        return jump

    def add_increment(self, stamp: int, increment: Pose, *, is_measured: bool) -> None:
        """Append a sample that no odometry gave. An earlier `stamp` restarts the history."""
        last, self.is_internal = self.latest or MotionSample(stamp, Pose(), Pose(), 0), True
        if stamp < last.stamp:
            self._samples, self._stamps, self._reset_stamp = [], [], 0
            self.external_stamp = self.external_stamp and stamp
        elif is_measured and self.imu.is_active:
            self.imu.record_increment(last.stamp, stamp, increment)
        unmeasured_s = 0.0 if is_measured else max(stamp - last.stamp, 0) / SECOND
        poses = last.pose.compose(increment), last.source_pose.compose(increment)
        self._append_sample(stamp, *poses, unmeasured_s)

    def predict_increment(self, stamp: int, twist: Pose | None = None) -> Pose:
        """Return the motion from the latest sample to `stamp`, at `twist` or else the recent one.

        The gyro replaces the yaw rate.
        """
        start, twist = self._stamps[-1], twist or self.get_velocity()
        duration_s = min((stamp - start) / SECOND, PARAMETERS.max_prediction_s)
        if duration_s > 0 and (rotation := self.imu.get_rotation(start, stamp)) is not None:
            twist = twist._replace(yaw=rotation / duration_s)
        return twist.integrate_twist(duration_s)

    def get_velocity(self) -> Pose:
        """Return the recent twist in the base frame: m/s forward and left, and rad/s.

        It includes predicted samples, unlike `MotionModel.measured_velocity`, which predicts them.
        """
        stamps = self._stamps
        if len(stamps) < 2:
            return Pose()
        index = max(bisect_right(stamps, stamps[-1] - PARAMETERS.velocity_window_ns) - 1, 0)
        motion = self._samples[index].pose.get_relative_pose(self._samples[-1].pose)
        x, y, _ = Pose(yaw=-motion.yaw / 2).compose(motion)
        rate_hz = SECOND / (stamps[-1] - stamps[index])
        return Pose(x * rate_hz, y * rate_hz, motion.yaw * rate_hz)

    def get_period_ns(self) -> int:
        """Return the median of the odometry's recent intervals, or 0 before the second pose."""
        return median_low([duration_ns for _, duration_ns in self._steps] or [0])

    def switch_source(self, pose: Pose) -> None:
        """Continue from another source, in whose frame the base had `pose` at the latest stamp."""
        self.latest = self._samples[-1] = self._samples[-1]._replace(source_pose=pose)
        self._source_frame = self.latest.pose.compose(pose.inverse())
        self._reset_stamp = self.latest.stamp

    def align_source(self, stamp: int, pose: Pose) -> None:
        """Make later samples follow the source's motion since its `pose` at `stamp` (ns)."""
        self._source_frame = self.get_sample(stamp).pose.compose(pose.inverse())

    def get_sample(self, stamp: int) -> MotionSample:
        stamp = min(stamp, self.horizon)
        if stamp == self._stamps[-1]:
            return self._samples[-1]
        index = min(bisect_left(self._stamps, stamp), len(self._stamps) - 1)
        after = self._samples[index]
        if index == 0 or after.stamp == stamp:
            return after
        before = self._samples[index - 1]
        fraction = (stamp - before.stamp) / (after.stamp - before.stamp)
        source_pose = pose = before.pose.interpolate(after.pose, fraction)
        if after.stamp <= self._reset_stamp:
            source_pose = after.source_pose.compose(after.pose.get_relative_pose(pose))
        elif self._source_frame is not None:
            source_pose = before.source_pose.interpolate(after.source_pose, fraction)
        unmeasured_s = before.unmeasured_s + fraction * (after.unmeasured_s - before.unmeasured_s)
        values = stamp, pose, source_pose, before.message_index + fraction, unmeasured_s
        return make_tuple(MotionSample, values)

    def get_relative_motion(self, stamp: int, duration_s: float) -> Pose:
        duration_ns = round(duration_s * SECOND)
        end = min(stamp + duration_ns, self._stamps[-1])
        return self.get_sample(end - duration_ns).pose.get_relative_pose(self.get_sample(end).pose)

    def _fuse_gyro(self, last: MotionSample, stamp: int, continuous: Pose, pose: Pose) -> Pose:
        """Return the `continuous` pose after the gyro's rotation, and align the source's `pose`."""
        increment = last.pose.get_relative_pose(continuous)
        if pose == last.source_pose:  # Rounding errors must not move a parked robot.
            continuous, increment = last.pose, Pose()
        if (fused := self.imu.fuse_increment(last.stamp, stamp, increment)) is not increment:
            continuous = last.pose.compose(fused)
            self._source_frame = continuous.compose(pose.inverse())
        return continuous

    def _append_sample(
        self, stamp: int, pose: Pose, source_pose: Pose, unmeasured_s: float
    ) -> None:
        last, stamps = self.latest, self._stamps
        totals = (last.message_index + 1, last.unmeasured_s + unmeasured_s) if last else (0, 0.0)
        self.latest, self.horizon = (
            make_tuple(MotionSample, (stamp, pose, source_pose, *totals)),
            stamp,
        )
        self._samples.append(self.latest)
        stamps.append(stamp)
        if not len(stamps) % 256:
            expired = bisect_left(stamps, stamp - HISTORY_NS) - 1
            expired = max(expired, len(stamps) - _MAX_SAMPLES, 0)
            del stamps[:expired], self._samples[:expired]

    def _detect_reset(self, before: Pose, after: Pose, elapsed_ns: int) -> bool:
        """Stamps come in bursts, so a reset needs an unusual step size as well as speed."""
        distance = math.hypot(after.x - before.x, after.y - before.y)
        step, steps = distance + abs(wrap_angle(after.yaw - before.yaw)), self._steps
        steps.append((step, elapsed_ns))
        is_at_origin = math.hypot(*after) < 0.02 * min(step, 5)
        if step < (PARAMETERS.min_step_to_origin if is_at_origin else PARAMETERS.min_reset_step):
            return False
        if len(steps) < 5:  # There is no typical step yet: only an impossible speed counts.
            return distance > 10 + 100 * elapsed_ns / SECOND
        # The third largest is typical, since one outlier makes two large steps.
        step_limit = PARAMETERS.step_ratio * sorted(size for size, _ in steps)[-3]
        if is_at_origin and step > step_limit:
            return True
        speed = sorted(size * SECOND / max(duration_ns, 1) for size, duration_ns in steps)[-3]
        reachable_m = (PARAMETERS.speed_margin_mps + 2 * speed) * elapsed_ns / SECOND
        return distance > max(PARAMETERS.min_reset_step + step_limit, reachable_m)
