"""Which tracker suits the motion source, and the conversion of one into the other."""

from dataclasses import dataclass
from typing import Any

from pf_localization.localizer.motion_sources import MotionSample, MotionSource
from pf_localization.localizer.pose_tracker import ParticleTracker, PoseTracker
from pf_localization.localizer.velocity_tracker import ConstantVelocityTracker
from pf_localization.models.motion.odometry import MotionModel, MotionSettings
from pf_localization.models.records import SECOND
from pf_localization.models.sensor import Sensor
from pf_localization.smc.filter import FilterSettings


@dataclass(frozen=True)
class SelectionParameters:
    # The particles bridge unmeasured motion for this time after a motion estimator has last
    # measured it, since its sensor cannot correct the constant-velocity tracker.
    max_bridged_ns: int = SECOND
    probe_ns: int = 1000  # shorter than the interval between any two samples


PARAMETERS = SelectionParameters()


class TrackerSelector:
    """`is_motion_measured` selects the particles, and otherwise the constant-velocity tracker.

    Without `is_enabled` it remains True: the textbook model and the baselines have no velocity.
    """

    def __init__(self, motion: MotionModel, source: MotionSource, *, is_enabled: bool) -> None:
        self._motion, self._source, self._is_enabled = motion, source, is_enabled
        self.is_motion_measured = True
        self._estimator_stamp: int | None = None  # of its last measured sample

    def record_sample(self, sample: MotionSample, sensor: Sensor[Any] | None) -> None:
        """Classify the motion just before `sample`, at which `sensor` has measured, if any."""
        if not self._is_enabled:
            return
        has_estimator = sensor is not None and sensor.motion_estimator is not None
        if self._is_measured(sample):
            self.is_motion_measured, self._motion.tracked_velocity = True, None
            if has_estimator:
                self._estimator_stamp = sample.stamp
        elif has_estimator:
            self.is_motion_measured |= not sample.message_index
        elif (
            self._estimator_stamp is None
            or abs(sample.stamp - self._estimator_stamp) > PARAMETERS.max_bridged_ns
        ):
            self.is_motion_measured = False

    def is_selected(self, tracker: PoseTracker) -> bool:
        return isinstance(tracker, ConstantVelocityTracker) != self.is_motion_measured

    def convert_tracker(self, tracker: PoseTracker, sample: MotionSample) -> PoseTracker:
        """Return the other tracker, with the belief of `tracker` at or before `sample`."""
        context, motion = tracker.context, self._motion
        if not isinstance(tracker, ParticleTracker):
            count = context.settings.of(FilterSettings).max_particles
            poses = tracker.sample_poses(count, sample, context.random)
            return ParticleTracker(context, motion, poses, sample)
        unmeasured_s = sample.unmeasured_s - tracker.sample.unmeasured_s
        start = self._source.get_sample(sample.stamp - round(unmeasured_s * SECOND))
        if start.stamp <= tracker.sample.stamp:
            start = tracker.sample
        converted = ConstantVelocityTracker.from_tracker(tracker, tracker.sample_states(), start)
        motion.reset_tracking()
        motion.measured_velocity, motion.tracked_velocity = None, converted.velocity
        return converted

    def _is_measured(self, sample: MotionSample) -> bool:
        if not sample.message_index:
            return self._motion.context.settings.of(MotionSettings).odometry_source != "internal"
        if not sample.unmeasured_s:
            return True
        previous = self._source.get_sample(sample.stamp - PARAMETERS.probe_ns)
        if previous.stamp >= sample.stamp:  # The history starts at `sample`.
            return self.is_motion_measured
        return previous.unmeasured_s == sample.unmeasured_s
