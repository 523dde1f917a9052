"""The choice among odometry topics, TF and integrated twists as the source of motion."""

import logging
import math
from collections import OrderedDict

from pf_localization.errors import UnusableError
from pf_localization.localizer.motion_sources import MotionSample
from pf_localization.localizer.odometry_buffer import ClockJump, OdometryBuffer
from pf_localization.localizer.odometry_source import PARAMETERS, OdometrySource
from pf_localization.localizer.robot_frames import RobotFrames
from pf_localization.models.geometry import Pose, Transform3D, Vector
from pf_localization.models.records import SECOND, Odometry, Transform

logger = logging.getLogger("pf_localization")

_TOPIC_PRIORITY, _TF_PRIORITY, _TWIST_PRIORITY = range(3)
_MAX_OWN_TRANSFORMS = 2000  # exceeds the depth of the TF subscription, which delays their echoes


class OdometrySourceSelector:
    """Feeds `buffer` from the best source that is publishing and has no fault.

    That is a topic's pose, else TF, else a topic's integrated twist. A change of source leaves the
    buffer's trajectory continuous, and restores the motion that a constant source has missed.

    With `is_internal`, topics are refused. Another node's TF is still used, since it cannot be
    overwritten.
    """

    def __init__(self, frames: RobotFrames, buffer: OdometryBuffer, *, is_internal: bool) -> None:
        self._frames, self._buffer, self._is_internal = frames, buffer, is_internal
        self._tf = OdometrySource("TF", _TF_PRIORITY)
        self._topics: dict[str, OdometrySource] = {}
        self._twists: dict[str, _TwistIntegrator] = {}
        self._active: OdometrySource | None = None
        self._pending_tf_stamp: int | None = None  # of an edge whose message is incomplete
        self._tf_match_stamp = -SECOND
        self._last_records: dict[str, Odometry] = {}  # by topic: that of its latest pose
        self._frame_revision, self._base_frame = 0, ""
        self._own_transforms: OrderedDict[tuple[int, str, float, float], None] = OrderedDict()

    @property
    def owns_transform(self) -> bool:
        """Whether odom→base is this localizer's to publish."""
        return self._is_internal and not self._tf.stamps

    def add_odometry(self, record: Odometry) -> ClockJump | None:
        """Process a topic's message. Raises `UnusableError` if neither pose nor twist is usable."""
        if self._is_internal:
            remedy = 'set odometry_source to external to use it, or odom_topic to ""'
            raise UnusableError("odometry is internal", remedy)
        frames, topic, stamp = self._frames, record.topic, record.stamp
        if (source := self._topics.get(topic)) is None:
            source = self._topics[topic] = OdometrySource(topic, _TOPIC_PRIORITY)
        if source is self._active or len(self._topics) == 1:
            frames.update_names((record.frame, record.child_frame))
        if frames.revision != self._frame_revision:
            self._realign_sources()
        child = record.child_frame
        if child and child != frames.base_frame and self._tf.stamps and not self._is_linked(child):
            source.set_fault(stamp, f"has the child frame {child!r}, which TF does not link")
        jump, error = None, _find_pose_error(record)
        if error is None:
            jump = self._add_pose(source, stamp, self._convert_to_base(record))
            if source.stamps[-1] == stamp:
                self._last_records[topic] = record
        else:
            source.set_fault(stamp, f"has an invalid pose ({error.reason})")
        if record.twist:
            twist = self._twists.get(topic) or self._twists.setdefault(
                topic, _TwistIntegrator(topic)
            )
            if twist.check_needed(source, record.twist) and (
                pose := twist.integrate(stamp, self._convert_twist(record, record.twist))
            ):
                return self._add_pose(twist.source, stamp, pose) or jump
        if error:
            raise error
        return jump

    def add_transform(self, record: Transform) -> ClockJump | None:
        """Store a TF edge, and sample odom→base at the end of its message."""
        frames, child, tf, active = self._frames, record.child_frame, self._tf, self._active
        is_from_global = record.frame == frames.global_frame != frames.odom_frame
        if self.owns_transform and self._is_own_transform(record):
            return None
        # Such an edge is a localizer's output, ours included.
        if not (is_from_global and child in (frames.odom_frame, frames.base_frame)):
            frames.transforms.add_transform(record)
            frames.update_names()
            if frames.revision != self._frame_revision:
                self._realign_sources()
            if child in frames.odometry_edges:
                self._pending_tf_stamp = record.stamp
        if record.is_message_incomplete or (stamp := self._pending_tf_stamp) is None:
            return None
        self._pending_tf_stamp = None
        is_standby = active is not None and active is not tf and not active.fault
        if (
            is_standby
            and tf.stamps
            and 0 <= stamp - tf.stamps[-1] < PARAMETERS.comparison_interval_ns
        ):
            return None
        if len(frames.odometry_edges) > 1:
            latest = frames.transforms.get_latest_stamp(frames.odom_frame, frames.base_frame)
            if [stamp := min(stamp, latest or 0)] == tf.stamps[-1:]:
                return None
        transform = frames.transforms.lookup_transform(frames.odom_frame, frames.base_frame, stamp)
        return None if transform is None else self._add_pose(tf, stamp, transform.pose)

    def get_odom_pose(self, sample: MotionSample) -> Pose:
        """Return odom→base as TF has it, which map→odom must complete even if a topic differs."""
        frames, is_tf_active = self._frames, self._active is self._tf
        if is_tf_active or not self._tf.stamps or 0 <= sample.stamp - self._tf_match_stamp < SECOND:
            return sample.source_pose
        latest = frames.transforms.get_latest_stamp(frames.odom_frame, frames.base_frame) or 0
        stamp = min(latest, sample.stamp)
        transform = frames.transforms.lookup_transform(frames.odom_frame, frames.base_frame, stamp)
        if transform is None or sample.stamp - stamp > PARAMETERS.timeout_ns:
            return sample.source_pose
        motion = self._buffer.get_sample(stamp).pose.get_relative_pose(sample.pose)
        pose = transform.pose.compose(motion)
        if math.dist(pose, sample.source_pose) < 1e-6:
            self._tf_match_stamp = sample.stamp
        return pose

    def create_transform(self, sample: MotionSample) -> tuple[str, Pose] | None:
        """Return the child frame and pose of the odom transform to publish, if it is ours."""
        if not self.owns_transform:
            return None
        child, offset = self._frames.lookup_root_offset()
        pose, transforms = sample.source_pose.compose(offset), self._own_transforms
        transforms[sample.stamp, child, pose.x, pose.y] = None
        if len(transforms) > _MAX_OWN_TRANSFORMS:
            transforms.popitem(last=False)
        return child, pose

    def get_warnings(self) -> list[str]:
        """Return the sources' current faults, and that of a base frame that TF does not link."""
        frames, active, latest = self._frames, self._active, self._buffer.latest
        if active is None or latest is None:
            return []
        warnings = [
            f"odometry from {source.name} {source.fault}; "
            + ("fix its publisher" if source is active else f"using {active.name}")
            for source in (*self._topics.values(), self._tf)
            if source.fault
        ]
        if self._is_internal:
            warnings.append(
                f"another node publishes TF from {frames.odom_frame!r} to {frames.base_frame!r}, "
                "which is used instead; set odometry_source to external"
            )
        configured, has_settled = (
            frames.configured_base_frame,
            latest.stamp > active.stamps[0] + SECOND,
        )
        if configured not in ("", frames.base_frame) and has_settled:
            warnings.append(
                f"TF does not link base_frame_id {configured!r} to the odometry; "
                f"using {frames.base_frame!r}"
            )
        return warnings

    def _is_own_transform(self, record: Transform) -> bool:
        x, y, _ = record.transform.translation
        return (record.stamp, record.child_frame, x, y) in self._own_transforms

    def _is_linked(self, frame: str) -> bool:
        return self._frames.transforms.find_path(frame, self._frames.base_frame) is not None

    def _realign_sources(self) -> None:
        """Express each source's latest pose in the current frames, so that a change is not motion.

        The exception is a change of a base frame that sensors have located: the estimate then has
        to move from the old base to the new one.
        """
        frames, latest, records = self._frames, self._buffer.latest, self._last_records
        moves_estimate = frames.has_mounted_sensor and frames.base_frame != self._base_frame
        self._frame_revision, self._base_frame = frames.revision, frames.base_frame
        poses = {self._topics[topic]: self._convert_to_base(records[topic]) for topic in records}
        for stamp in self._tf.stamps[-1:]:
            if edge := frames.transforms.lookup_transform(
                frames.odom_frame, frames.base_frame, stamp
            ):
                poses[self._tf] = edge.pose
        for source, pose in poses.items():
            if pose != source.poses[-1]:
                source.reset_history(pose)
                is_current = source is self._active and latest and latest.stamp == source.stamps[-1]
                if is_current and not moves_estimate:
                    self._buffer.switch_source(pose)
                self._tf_match_stamp = -SECOND

    def _lookup_base_offset(self, record: Odometry) -> Transform3D | None:
        """Return the base in the record's child frame, if that is another frame that TF links."""
        frames, child = self._frames, record.child_frame
        if child in ("", frames.base_frame):
            return None
        return frames.transforms.lookup_transform(
            frames.find_tf_name(child), frames.base_frame, None
        )

    def _convert_twist(self, record: Odometry, twist: Vector) -> Vector:
        """Return the base's forward and left speed (m/s) and yaw rate (rad/s)."""
        if (offset := self._lookup_base_offset(record)) is None:
            return twist
        (vx, vy, wz), (vz, wx, wy), (x, y, z) = twist, record.out_of_plane_twist, offset.translation
        rotate = offset.inverse().rotate_vector
        velocity = vx + wy * z - wz * y, vy + wz * x - wx * z, vz + wx * y - wy * x  # v + ω × r
        forward, left, _ = rotate(velocity)
        return forward, left, rotate((wx, wy, wz))[2]

    def _convert_to_base(self, record: Odometry) -> Pose:
        """Compose odom ← header frame ← child ← base in three dimensions, and project last."""
        frames, lookup = self._frames, self._frames.transforms.lookup_transform
        prefix, offset = None, self._lookup_base_offset(record)
        has_prefix = record.frame != frames.odom_frame
        if has_prefix and not frames.transforms.get_dynamic_edges(frames.odom_frame, record.frame):
            prefix = lookup(frames.odom_frame, record.frame, None)
        if not (prefix or offset):
            return record.pose
        transform = record.transform or Transform3D.from_pose(record.pose)
        transform = prefix.compose(transform) if prefix else transform
        return (transform.compose(offset) if offset else transform).pose

    def _add_pose(self, source: OdometrySource, stamp: int, pose: Pose) -> ClockJump | None:
        source.add_pose(stamp, pose)
        active, latest = self._active, self._buffer.latest
        if active is not None and latest is not None and source is not active:
            source.compare_if_due(stamp, active)
            if not _should_switch(source, stamp, active, self._buffer.external_stamp or 0):
                return None
            self._active = source
            self._buffer.switch_source(current := source.get_concurrent_pose(latest.stamp))
            if active.constant_quantity and source.stamps[0] <= active.constant_stamp <= stamp:
                start = source.get_pose(active.constant_stamp)
                if math.hypot(*start.get_relative_pose(current)) < PARAMETERS.max_restored_motion:
                    self._buffer.align_source(active.constant_stamp, start)
            self._tf_match_stamp = -SECOND
            logger.info("odometry comes from %s, in place of %s", source.name, active.name)
            if stamp == latest.stamp:
                return None
        self._active = source
        if jump := self._buffer.add_pose(stamp, pose):
            self._frames.transforms.clear_dynamic_transforms()
        return jump


class _TwistIntegrator:
    """Dead reckoning of the base from a topic's twist, by the trapezoidal rule."""

    def __init__(self, topic: str) -> None:
        self.source = OdometrySource(f"the twist of {topic}", _TWIST_PRIORITY)
        self._pose, self._last = Pose(), (0, (0.0, 0.0, 0.0))
        self._stale_twist: Vector | None = None

    def check_needed(self, pose_source: OdometrySource, twist: Vector) -> bool:
        """Return whether `twist` is needed to test or to replace its topic's `pose_source`.

        A twist that froze together with the pose is a repeated message, and no evidence of motion.
        """
        if not (pose_source.fault or pose_source.is_stationary):
            self._stale_twist = twist
        elif self._stale_twist is not None and (pose_source.fault or twist != self._stale_twist):
            # The pose did not advance while the twist was skipped, so its history is discarded.
            self._stale_twist = None
            self.source = OdometrySource(self.source.name, _TWIST_PRIORITY)
        return self._stale_twist is None

    def integrate(self, stamp: int, twist: Vector) -> Pose | None:
        """Return the pose at `stamp` (ns), or None for an invalid or out-of-order `twist`."""
        (last_stamp, last_twist), duration_s = self._last, (stamp - self._last[0]) / SECOND
        if not math.hypot(*twist) < 1e3 or -1 <= duration_s <= 0:
            return None
        self._last = stamp, twist
        if last_stamp and 0 < duration_s <= PARAMETERS.timeout_ns / SECOND:
            mean = Pose(*((a + b) / 2 for a, b in zip(last_twist, twist, strict=True)))
            self._pose = self._pose.compose(mean.integrate_twist(duration_s))
        # A twist that has always been zero may be unset, and is no evidence of standing still.
        return self._pose if any(twist) or self.source.stamps else None


def _should_switch(
    source: OdometrySource, stamp: int, active: OdometrySource, active_stamp: int
) -> bool:
    """Return whether `source`, now at `stamp`, replaces `active`, which is at `active_stamp`."""
    # A constant source would discard the motion during a gap of `active`, so it waits longer.
    timeout_ns = PARAMETERS.fault_duration_ns if source.constant_quantity else PARAMETERS.timeout_ns
    if source.measure_silence(stamp, active_stamp) > timeout_ns:
        return True
    if (bool(source.fault), source.priority) >= (bool(active.fault), active.priority):
        return False
    if active.fault:  # A twist's history starts only with the fault of its topic's pose.
        return source.stamps[0] - PARAMETERS.timeout_ns <= active_stamp <= stamp
    # A source that is slower than the timeout would be replaced again after each message.
    is_timely = len(source.stamps) < 2 or stamp - source.stamps[-2] <= PARAMETERS.timeout_ns
    return source.stamps[0] <= active_stamp <= stamp and is_timely


def _find_pose_error(record: Odometry) -> UnusableError | None:
    if not math.hypot(*record.pose) < 1e9:
        return UnusableError("not finite", f"the pose is {tuple(record.pose)}; check the driver")
    rotation = record.transform.rotation if record.transform else (1.0,)
    if not abs(math.hypot(*rotation) - 1) < PARAMETERS.quaternion_tolerance:
        return UnusableError("bad quaternion", f"the norm of {rotation} is not 1; check the driver")
    return None
