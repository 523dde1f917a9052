"""Collects a localizer's updates as the nodes and factors of a `Recording`."""

import math
from array import array
from collections.abc import Iterable

import numpy as np

from pf_localization.localizer import Localizer
from pf_localization.localizer.motion_sources import MotionSample
from pf_localization.localizer.outputs import AppliedObservation, Estimate, UpdateRecord
from pf_localization.localizer.pose_tracker import PoseTracker
from pf_localization.localizer.velocity_tracker import ConstantVelocityTracker
from pf_localization.models.context import Context
from pf_localization.models.factors import Factor
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate
from pf_localization.models.motion import calibration
from pf_localization.models.motion.slip import SlipModel
from pf_localization.models.records import SECOND
from pf_localization.offline.smoothing import gaussian_fit
from pf_localization.offline.smoothing.fault_onset import FaultOnsetEstimator
from pf_localization.offline.smoothing.parameters import PARAMETERS
from pf_localization.offline.smoothing.recording import FactorBuffer, Nodes, Recording, StepModel

_IDENTITY = Pose()
_NODE_SIZE = 38  # the numbers of one node in `Nodes`


class Recorder:
    """A track is the lifetime of one tracker with an accepted pose. Tracks are not connected.

    `is_suspect` marks the nodes whose updates led to the loss of the pose. `calibrates_odometry`
    adds the odometry's systematic errors even though the filter does not estimate them.
    """

    def __init__(self, localizer: Localizer, *, calibrates_odometry: bool = False) -> None:
        self._error_scale, self._has_course_offset = float(calibrates_odometry), False
        self._localizer, self._factors, self._nodes = localizer, FactorBuffer(), array("d")
        self.is_suspect, self._margin = bytearray(), 0.0
        self._tracker: PoseTracker | None = None
        self._is_converging = False  # the last update left the pose unaccepted
        self._sample = MotionSample(0, Pose(), Pose(), 0.0)  # of the last node
        self._time_s = 0.0  # of the last node
        self._last_row: tuple[MotionSample, Estimate] | None = None  # if it follows that node
        self._onset = FaultOnsetEstimator(0)
        self._calibration: calibration.OdometryCalibration | None = None

    def record_update(self, record: UpdateRecord) -> None:
        """Add the factors of a measurement. This is the localizer's `on_update`."""
        applied, was_converging = record.applied, self._is_converging
        tracker = self._follow_tracker()
        self._is_converging = tracker is None
        if tracker is None or applied is None:
            return
        predicted = applied.context.predicted
        if self._tracker is None:
            if predicted is None or was_converging:
                self._start_track(tracker, tracker.sample, tracker.estimate, record.estimate)
                return
            self._start_track(tracker, tracker.sample, predicted, record.estimate)
        variances = _compute_slip_variances(applied, tracker.estimate.pose)
        self._has_course_offset |= applied.observation.course_offset is not None
        if record.estimate.state == "tracking":
            published, own = record.estimate.covariance, tracker.estimate.covariance
            self._margin = max(published.xx + published.yy - own.xx - own.yy, 0.0) / 2
        offset = self._add_node(tracker.sample, tracker.estimate.pose, record.estimate, variances)
        factors = applied.observation.create_factors()
        if factors is None:
            factors = [self._fit_factor(applied, tracker, variances)]
        elif isinstance(tracker, ConstantVelocityTracker):
            factors = [
                self._shrink_lever_arm(factor, tracker.estimate.covariance) for factor in factors
            ]
        self._nodes[-1] = self._margin
        self.add_factors(factors, offset)
        topic, fit = record.estimate.topic, record.estimate.fit
        self._onset.record_update(len(self.is_suspect), topic, fit, confirms=applied.confirms)

    def record_row(self, estimate: Estimate) -> tuple[float, Pose] | None:
        """Return the time (s) and the odometry of the latest `estimate`, if it is on a track."""
        sample, tracker = self._localizer.motion_source.latest, self._follow_tracker()
        if sample is None or tracker is None:
            return None
        if self._tracker is None:
            self._start_track(tracker, sample, tracker.predict_estimate(sample), estimate)
        self._last_row = sample, estimate
        duration_s = (sample.stamp - self._sample.stamp) / SECOND
        if tracker.motion.is_step_due(self._sample.pose, sample.pose, duration_s):
            self._add_node(sample, estimate.pose, estimate)
        return self._time_s + (sample.stamp - self._sample.stamp) / SECOND, sample.pose

    def add_measurement_node(self, estimate: Estimate, odometry: Pose) -> tuple[int, Pose] | None:
        """Add a node for a measurement that the filter skips, whose extrinsics refer to `odometry`.

        Return the last node's index and `odometry` relative to that node, or None off a track.
        """
        sample, tracker = (
            self._localizer.motion_source.get_sample(estimate.stamp),
            self._follow_tracker(),
        )
        if tracker is None:
            return None
        if self._tracker is None:
            self._start_track(tracker, sample, tracker.predict_estimate(sample), estimate)
        self._add_node(sample, estimate.pose, estimate)
        return len(self.is_suspect) - 1, self._sample.pose.get_relative_pose(odometry)

    def add_factors(self, factors: Iterable[Factor], offset: Pose = _IDENTITY) -> None:
        """Attach `factors` to the last node. They were measured at `offset` from it."""
        for factor in factors:
            shifted = factor._replace(mount=offset.compose(factor.mount)) if any(offset) else factor
            self._factors.add_factor(len(self.is_suspect) - 1, shifted)

    def create_recording(self) -> Recording:
        """End the last track, and return all nodes and factors."""
        self._end_track(is_fault=False)
        table = np.frombuffer(self._nodes).reshape(-1, _NODE_SIZE).T.copy()
        times_s, models, moving_s = table[:3]
        odometry, sigmas, poses = table[3:6], table[6:9], table[9:12]
        coefficients = table[12:-2].reshape(3, 8, table.shape[1])
        columns = odometry, sigmas, coefficients, moving_s, poses, *table[-2:]
        return self._factors.create_recording(Nodes(times_s, models.astype(np.intp), *columns))

    def _follow_tracker(self) -> PoseTracker | None:
        """End the track if the tracker has changed or the clock has gone back."""
        tracker, latest = self._localizer.tracker, self._localizer.motion_source.latest
        has_jumped = latest and latest.stamp < self._sample.stamp - PARAMETERS.max_late_s * SECOND
        if tracker is not self._tracker or has_jumped:
            is_converted = tracker is not None and type(tracker) is not type(self._tracker)
            self._end_track(is_fault=not (has_jumped or is_converted))
        return tracker

    def _start_track(
        self, tracker: PoseTracker, sample: MotionSample, prior: PoseEstimate, estimate: Estimate
    ) -> None:
        self._tracker, self._sample, self._last_row = tracker, sample, None
        self._onset = FaultOnsetEstimator(len(self.is_suspect))
        self._time_s, self._margin = self._time_s + 2 * PARAMETERS.max_late_s, 0.0
        self._calibration = calibration.OdometryCalibration(
            Context(tracker.context.settings, tracker.context.random)
        )
        self._calibration.limit_prior_weight(0.0)
        self._append_node(StepModel.NONE, prior.pose, estimate, [0.0] * 3, [0.0] * 24, 0.0)
        self.add_factors([gaussian_fit.create_prior_factor(prior)])

    def _end_track(self, *, is_fault: bool) -> None:
        """A new initial pose counts as a fault too: the user has found the old one wrong."""
        if self._tracker and self._last_row:
            sample, estimate = self._last_row
            self._add_node(sample, estimate.pose, estimate)
            # The bag may end before the filter has decided on a fault.
            is_fault |= estimate.state != "tracking" and self._onset.has_fault_evidence()
        if self._tracker and is_fault:
            onset = self._onset.find_onset()
            self.is_suspect[onset:] = [True] * (len(self.is_suspect) - onset)
        self._tracker = None

    def _add_node(
        self,
        sample: MotionSample,
        pose: Pose,
        estimate: Estimate,
        slip_variances: tuple[float, float] = (0.0, 0.0),
    ) -> Pose:
        """Add a node unless the last one is too recent. Return `sample` relative to the last."""
        tracker, increment = self._tracker, self._sample.get_increment(sample)
        assert tracker is not None
        assert self._calibration is not None
        motion, model = increment.start.get_relative_pose(increment.end), tracker.motion
        if sample.stamp - self._sample.stamp < PARAMETERS.min_node_interval_ns:
            return motion
        self._time_s += (sample.stamp - self._sample.stamp) / SECOND
        self._sample, noise = sample, model.predict_noise(motion, increment)
        # The columns are those of `CalibratedTransition`.
        table = self._calibration.create_transition(
            motion, increment.duration_s, noise
        ).coefficients
        scale = model.calibration.error_scale if model.calibration else self._error_scale
        table[:, :6] *= 0.0 if increment.unmeasured_s else scale
        position, yaw = slip_variances
        sigmas = [
            math.sqrt(sigma**2 + variance)
            for sigma, variance in zip(
                table[:, 6].tolist() if model.is_calibrating else noise,
                (position, position, yaw),
                strict=True,
            )
        ]
        step_model = StepModel.ODOMETRY if model.pose_size == 3 else StepModel.PLANAR
        if isinstance(tracker, ConstantVelocityTracker):
            step_model = StepModel.CONSTANT_VELOCITY
        moving_s = calibration.compute_motion_duration(motion, increment.duration_s)
        table[:, 6] = (-table[1, 7], table[0, 7], 0) if self._has_course_offset else 0
        coefficients = table.ravel().tolist()
        self._append_node(step_model, pose, estimate, sigmas, coefficients, moving_s)
        return Pose()

    def _append_node(
        self,
        model: StepModel,
        pose: Pose,
        estimate: Estimate,
        sigmas: list[float],
        coefficients: list[float],
        moving_s: float,
    ) -> None:
        odometry = self._sample.pose
        self._nodes.extend(
            (self._time_s, model, moving_s, *odometry, *sigmas, *pose, *coefficients)
        )
        self.is_suspect.append(False)
        self._nodes.extend((estimate.elevation.z if estimate.elevation else math.nan, self._margin))

    def _fit_factor(
        self, applied: AppliedObservation, tracker: PoseTracker, variances: tuple[float, float]
    ) -> Factor:
        """A lidar's estimate is its scan match, which is finer than its tempered likelihood."""
        (position, yaw), predicted = variances, applied.context.predicted
        if not position or predicted is None:
            return gaussian_fit.fit_likelihood(applied, tracker)
        covariance = predicted.covariance.add(Covariance(xx=position, yy=position, aa=yaw))
        factor, self._margin = gaussian_fit.create_match_factor(tracker.estimate, covariance)
        return factor

    def _shrink_lever_arm(self, factor: Factor, covariance: Covariance) -> Factor:
        """Use the lever arm's moments under the yaw's variance, since the yaw is not smoothed."""
        x, y, yaw = factor.mount
        if not (x or y):
            return factor
        is_unknown = covariance.aa >= math.pi**2 / 3
        scale = 0.0 if is_unknown else math.exp(-covariance.aa / 2)
        self._margin = (x * x + y * y) * (1 - scale**2)
        return factor._replace(mount=Pose(scale * x, scale * y, yaw))


def _compute_slip_variances(applied: AppliedObservation, pose: Pose) -> tuple[float, float]:
    """Return a lidar's slip (m² and rad²). It is at least the correction that has led to `pose`."""
    slip, predicted = applied.observation.slip_model, applied.context.predicted
    if not isinstance(slip, SlipModel) or predicted is None:
        return 0.0, 0.0
    (position, yaw), (x, y, angle) = (
        slip.compute_variances(),
        predicted.pose.get_relative_pose(pose),
    )
    return max(position, x * x + y * y), max(yaw, angle * angle)
