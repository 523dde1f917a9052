"""The interface through which the localizer learns how the base has moved."""

from typing import NamedTuple, Protocol

from pf_localization.models.geometry import Pose, make_tuple
from pf_localization.models.motion.odometry import MotionIncrement
from pf_localization.models.records import SECOND

_MAX_INCREMENT_S = 600.0  # a longer gap is a clock fault, and adds no further noise


class MotionSample(NamedTuple):
    """The motion integrated up to `stamp` (ns).

    `pose` is the base in a frame that never jumps, and `source_pose` in the source's own frame,
    which may reset. `message_index` counts the source's messages, and is fractional between them.
    `unmeasured_s` is the total time for which the motion was predicted instead of measured.
    """

    stamp: int
    pose: Pose
    source_pose: Pose
    message_index: float
    unmeasured_s: float = 0.0

    def get_increment(self, end: "MotionSample") -> MotionIncrement:
        """Return the motion up to `end`. An earlier `end` gives a duration of zero."""
        duration_s = min(max(end.stamp - self.stamp, 0) / SECOND, _MAX_INCREMENT_S)
        message_count = max(end.message_index - self.message_index, 0)
        unmeasured_s = min(abs(end.unmeasured_s - self.unmeasured_s), _MAX_INCREMENT_S)
        values = self.pose, end.pose, duration_s, message_count, unmeasured_s
        return make_tuple(MotionIncrement, values)


class MotionSource(Protocol):
    """Wheel odometry, or any other estimate of the base's motion.

    Measurements are processed at their own stamps, once the source's `horizon` has reached them.
    A source gives integrated samples, so that an increment can span more than its history.
    """

    latest: MotionSample | None
    horizon: int  # ns: the last stamp that `get_sample` covers

    def get_sample(self, stamp: int) -> MotionSample:
        """Return the sample at `stamp` (ns), clamped to the history. It requires `latest`."""

    def get_relative_motion(self, stamp: int, duration_s: float) -> Pose:
        """Return the motion over `duration_s` from `stamp`, or over the latest such interval."""
