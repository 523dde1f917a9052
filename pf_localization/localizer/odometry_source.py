"""One candidate source of odometry: its recent poses, and the test for a constant pose."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass

from pf_localization.models.geometry import Pose, wrap_angle
from pf_localization.models.records import SECOND


@dataclass(frozen=True)
class OdometrySourceParameters:
    """Motion is in metres for the position, and in radians for yaw."""

    timeout_ns: int = SECOND  # of silence, after which another source takes over
    fault_duration_ns: int = 10 * SECOND  # after its last symptom, so that sources do not flap
    quaternion_tolerance: float = 0.015  # on the norm: components rounded to two decimals pass
    comparison_interval_ns: int = SECOND // 10
    comparison_window_ns: int = 2 * SECOND  # short enough to ignore a gyro's drift
    position_window_ns: int = 10 * SECOND  # for a position that has changed: detects 0.03 m/s
    # Another source's motion that shows a value to be constant: for a value that has never
    # changed, and for one that has, which a slow publisher may repeat for some tenths of a second.
    min_initial_motion: float = 0.05
    min_later_motion: float = 0.3
    max_restored_motion: float = 0.6  # twice that: more is a jump of the other source


PARAMETERS = OdometrySourceParameters()


class OdometrySource:
    """The base's poses in one source's own frame. A lower `priority` is preferred."""

    def __init__(self, name: str, priority: int) -> None:
        self.name, self.priority = name, priority
        self.stamps: list[int] = []
        self.poses: list[Pose] = []
        self.fault, self._fault_stamp = "", 0
        self.constant_quantity = ""  # "position" or "yaw", from its fault until it changes
        self.constant_stamp = 0  # the start of the motion that showed it to be constant
        self._position_stamp: int | None = None  # of the last change
        self._yaw_stamp: int | None = None
        self._comparison_stamp = -SECOND
        self._silence_start: tuple[int | None, int] = None, 0  # the active source's stamp, and ours

    @property
    def has_moved(self) -> bool:
        """Whether the position has ever changed."""
        return self._position_stamp is not None

    @property
    def is_stationary(self) -> bool:
        """Whether the latest position equals the one before it."""
        return not self.stamps or self._position_stamp != self.stamps[-1]

    def add_pose(self, stamp: int, pose: Pose) -> None:
        stamps, poses = self.stamps, self.poses
        if stamps and stamp <= stamps[-1]:
            if stamps[-1] - stamp <= SECOND:
                return
            del stamps[:], poses[:]  # The clock may have jumped back.
        if poses and pose[:2] != poses[-1][:2]:
            self._position_stamp = stamp
            if self.constant_quantity == "position":
                self.constant_quantity = ""
        if poses and pose.yaw != poses[-1].yaw:
            self._yaw_stamp = stamp
            if self.constant_quantity == "yaw":
                self.constant_quantity = ""
        stamps.append(stamp)
        poses.append(pose)
        if not len(stamps) % 256:
            expired = max(bisect_left(stamps, stamp - PARAMETERS.position_window_ns) - 1, 0)
            del stamps[:expired], poses[:expired]
        if self.fault and abs(stamp - self._fault_stamp) > PARAMETERS.fault_duration_ns:
            self.fault = "" if self.has_moved and not self.constant_quantity else self.fault

    def reset_history(self, pose: Pose) -> None:
        """Keep only the latest stamp, with its `pose` after a change of frames."""
        self.stamps, self.poses = self.stamps[-1:], [pose]

    def measure_silence(self, stamp: int, active_stamp: int) -> int:
        """Return for how long (ns) the active source's latest stamp has been `active_stamp`.

        This source's `stamp` is the clock, so an offset between the two clocks is not silence.
        """
        if active_stamp != self._silence_start[0] or stamp < self._silence_start[1]:
            self._silence_start = active_stamp, stamp
        return min(stamp - self._silence_start[1], stamp - active_stamp)

    def get_pose(self, stamp: int) -> Pose:
        """Interpolate the pose at `stamp` (ns), clamped to the history."""
        stamps, index = self.stamps, bisect_right(self.stamps, stamp)
        if not 0 < index < len(stamps):
            return self.poses[max(index - 1, 0)]
        fraction = (stamp - stamps[index - 1]) / (stamps[index] - stamps[index - 1])
        return self.poses[index - 1].interpolate(self.poses[index], fraction)

    def get_concurrent_pose(self, active_stamp: int) -> Pose:
        """Return the pose at the time of the active source's last message, at `active_stamp` (ns).

        If the history does not cover that stamp, the start of its silence gives that time.
        """
        is_covered = active_stamp >= self.stamps[0]
        return self.get_pose(active_stamp if is_covered else self._silence_start[1])

    def set_fault(self, stamp: int, fault: str) -> None:
        self.fault, self._fault_stamp = fault, stamp

    def compare_if_due(self, stamp: int, active: "OdometrySource") -> None:
        """Test this source and `active` against each other, once per `comparison_interval_ns`."""
        if not 0 <= stamp - self._comparison_stamp < PARAMETERS.comparison_interval_ns:
            self._comparison_stamp = stamp
            active.check_constant(self)
            self.check_constant(active)

    def check_constant(self, other: "OdometrySource") -> None:
        """Set a fault if the position or yaw has stayed exactly the same while `other`'s moved."""
        if not self.stamps or other.fault:
            return
        end = self.stamps[-1]
        for quantity, change_stamp in ("position", self._position_stamp), ("yaw", self._yaw_stamp):
            is_yaw, is_initial = quantity == "yaw", change_stamp is None
            is_short = is_yaw or is_initial
            window = PARAMETERS.comparison_window_ns if is_short else PARAMETERS.position_window_ns
            start = max(end - window, self.stamps[0])
            first = bisect_left(other.stamps, max(start, change_stamp or start))
            if first >= (last := bisect_right(other.stamps, end) - 1):
                continue
            before, after = other.poses[first], other.poses[last]
            motion = (
                wrap_angle(after.yaw - before.yaw) if is_yaw else math.dist(before[:2], after[:2])
            )
            limit = PARAMETERS.min_initial_motion if is_initial else PARAMETERS.min_later_motion
            if abs(motion) > limit:
                self.set_fault(end, f"has a constant {quantity} while {other.name} moves")
                self.constant_quantity, self.constant_stamp = quantity, other.stamps[first]
                return
