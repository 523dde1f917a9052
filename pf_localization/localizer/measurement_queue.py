"""Measurements in stamp order, each held until the motion source and TF cover its stamp."""

from bisect import insort
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter

from pf_localization.errors import UnusableError
from pf_localization.localizer.motion_sources import MotionSource
from pf_localization.localizer.robot_frames import RobotFrames
from pf_localization.localizer.topic_statistics import TopicStatistics
from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.records import (
    MAX_CLOUD_POINTS,
    SECOND,
    Measurement,
    PointCloud,
    PositionFix,
)
from pf_localization.settings import setting

MAX_QUEUE_LENGTH = 1000
_MAX_LEAD_NS = 10 * SECOND  # of a stamp over the odometry: no gap that long is waited for
MAX_CLOCK_STEP_NS = 60 * SECOND  # of the stamps without odometry; more needs confirmation
_get_stamp = attrgetter("stamp")


@dataclass(frozen=True)
class TimingSettings:
    """Timing"""

    max_delay: float = setting(
        1.0,
        "How late a measurement may arrive, and how long it waits for odometry or TF.",
        unit="s",
        bounds=(0, 10),
    )


class MeasurementQueue:
    """It has no clock: waiting time is measured by later stamps. Drops go to `statistics`."""

    def __init__(self, source: MotionSource, frames: RobotFrames) -> None:
        self.source, self.frames, self.statistics = source, frames, TopicStatistics()
        self.max_delay_ns = SECOND
        self.pending: list[Measurement] = []
        self.lacks_odometry = False

    def add_measurement(self, measurement: Measurement, *, is_clock: bool) -> None:
        """Queue a measurement. Raises `UnusableError` if its stamp is far from the odometry's.

        With `is_clock`, there is no odometry to wait for, and the stamps advance the time.
        """
        latest, pending = self.source.latest, self.pending
        lead_ns = 0 if latest is None else measurement.stamp - latest.stamp
        if -lead_ns > self.max_delay_ns:
            raise UnusableError(
                "too old",
                f"its stamp is {-lead_ns / SECOND:.3f} s behind the odometry; check the sensor's "
                "clock and use_sim_time, or raise max_delay",
            )
        if lead_ns > (MAX_CLOCK_STEP_NS if is_clock else _MAX_LEAD_NS + self.max_delay_ns):
            raise self._build_odometry_error(measurement)
        insort(pending, measurement, key=_get_stamp)
        if len(pending) > MAX_QUEUE_LENGTH:
            self._drop_expired(0)
        elif len(pending) > 1 and not is_clock:
            index = next(i for i, queued in enumerate(pending) if queued.topic == measurement.topic)
            is_covered = latest is not None and pending[index].stamp <= latest.stamp
            if not is_covered and measurement.stamp - pending[index].stamp > self.max_delay_ns:
                self._drop_expired(index)
        if isinstance(measurement, PointCloud):
            self._limit_queued_points()

    def pop_ready(self) -> Iterator[tuple[Measurement, Transform3D]]:
        """Remove and yield the measurements that can be applied, with their sensors' extrinsics."""
        pending, latest = self.pending, self.source.latest
        while pending and latest is not None and pending[0].stamp <= self.source.horizon:
            self.lacks_odometry = False
            try:
                resolved = self._resolve_frames(pending[0], latest.stamp - pending[0].stamp)
            except UnusableError as error:
                self.statistics.record_drop(pending.pop(0).topic, error)
                continue
            if resolved is None:
                return
            del pending[0]
            self.frames.has_mounted_sensor = True
            yield resolved

    def drop_all(self, error: UnusableError) -> None:
        while self.pending:
            self.statistics.record_drop(self.pending.pop().topic, error)

    def _limit_queued_points(self) -> None:
        """Drop the oldest clouds beyond MAX_CLOUD_POINTS in all. Constant stamps never expire."""
        point_count, is_newest = 0, True
        for index, queued in reversed(list(enumerate(self.pending))):
            if isinstance(queued, PointCloud):
                point_count += len(queued.points)
                if point_count > MAX_CLOUD_POINTS and not is_newest:
                    self._drop_expired(index)
                is_newest = False

    def _resolve_frames(
        self, measurement: Measurement, waited_ns: int
    ) -> tuple[Measurement, Transform3D] | None:
        """Return the measurement in the global frame and its extrinsics, or None to wait for TF."""
        frames, stamp = self.frames, measurement.stamp
        mount = frames.lookup_transform(
            frames.base_frame, measurement.sensor_frame, stamp, waited_ns, self.max_delay_ns
        )
        if mount is None:
            return None
        if not isinstance(measurement, PositionFix) or measurement.frame in (
            "",
            frames.global_frame,
        ):
            return measurement, mount
        transform = frames.lookup_transform(
            frames.global_frame, measurement.frame, stamp, waited_ns, self.max_delay_ns
        )
        return None if transform is None else (_transform_fix(measurement, transform.pose), mount)

    def _drop_expired(self, index: int) -> None:
        measurement = self.pending.pop(index)
        self.statistics.record_drop(measurement.topic, self._build_odometry_error(measurement))

    def _build_odometry_error(self, measurement: Measurement) -> UnusableError:
        self.lacks_odometry = True
        if (latest := self.source.latest) is None:
            remedy = f"publish it, on its topic or as TF from {self.frames.odom_frame!r}"
            return UnusableError("no odometry", remedy)
        lead_s = (measurement.stamp - latest.stamp) / SECOND
        return UnusableError(
            "ahead of the odometry",
            f"by {lead_s:.3f} s; check that odometry is still arriving, and both clocks",
        )


def _transform_fix(fix: PositionFix, frame: Pose) -> PositionFix:
    """Return `fix` in the global frame, in which its own frame has the pose `frame`."""
    pose = Pose(fix.x, fix.y, fix.yaw or 0.0)
    if not all(abs(value) < 1e12 for value in pose):
        raise UnusableError("not finite", f"the fix is {tuple(pose)}; check the sensor's driver")
    x, y, yaw = frame.compose(pose)
    covariance = fix.covariance.rotate(frame.yaw)
    return replace(
        fix, x=x, y=y, yaw=None if fix.yaw is None else yaw, covariance=covariance, frame=""
    )
