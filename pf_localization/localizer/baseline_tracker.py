"""A Kalman or histogram filter in place of the particle filter, for comparisons."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pf_localization.baselines.base import Baseline
from pf_localization.errors import InputError, UnusableError
from pf_localization.localizer.motion_sources import MotionSample
from pf_localization.localizer.outputs import Hypothesis
from pf_localization.localizer.pose_tracker import PoseTracker
from pf_localization.models.consistency import Consistency
from pf_localization.models.context import Context
from pf_localization.models.geometry import PoseEstimate
from pf_localization.models.motion.odometry import MotionModel
from pf_localization.models.sensor import Observation
from pf_localization.smc.particles import States, Values

UNSUPPORTED_MODEL = "unsupported model"
_MAX_ORIGIN_DISTANCE_M = 20.0  # finite differences of float32 states must resolve millimetres


class BaselineTracker(PoseTracker):
    """Estimates the pose alone: it calibrates nothing, and never reports a fault.

    A measurement is dropped as `UNSUPPORTED_MODEL` if the filter cannot take its model or the
    motion model.
    """

    def __init__(
        self,
        create_filter: Callable[[ArrayLike, ArrayLike], Baseline],
        context: Context,
        motion: MotionModel,
        prior: PoseEstimate,
        sample: MotionSample,
    ) -> None:
        super().__init__(context, motion, prior.pose[:2], sample)
        size, self._motion_error = motion.pose_size, ""
        mean = [0, 0, prior.pose.yaw]
        self._filter = create_filter(mean[:size], prior.covariance.matrix[:size, :size])
        self._summarize_belief()

    def update(self, observation: Observation, sample: MotionSample) -> Consistency:
        self._move_filter(sample)
        try:
            self._filter.update(_PoseOnlyModel(self, observation, "its model"))
        except InputError as error:
            raise UnusableError(UNSUPPORTED_MODEL, str(error)) from None
        finally:
            self._summarize_belief()
        if self._motion_error:
            raise UnusableError(UNSUPPORTED_MODEL, self._motion_error)
        return Consistency(None, confirms_position=True)

    def _predict(self, sample: MotionSample) -> None:
        self._move_filter(sample)
        self._summarize_belief()

    def _move_filter(self, sample: MotionSample) -> None:
        if sample.stamp > self.sample.stamp and not self._motion_error:
            transition = self.motion.create_transition(self.sample.get_increment(sample), None)
            try:
                self._filter.predict(_PoseOnlyModel(self, transition, "the motion"))
            except InputError as error:
                self._motion_error = (
                    f"{error}; set robot_model_type to planar if that suits the robot"
                )
        self.sample = sample

    def _summarize_belief(self) -> None:
        mean = self._filter.mean
        self.moments = self.estimate = self._build_estimate(mean, self._filter.covariance)
        self.modes = [Hypothesis(self.estimate.pose, 1.0)]
        x, y = mean[:2].round().tolist()
        if math.hypot(x, y) > _MAX_ORIGIN_DISTANCE_M:
            self._filter.translate(np.array([-x, -y, 0])[: len(mean)])
            self.origin = self.origin[0] + x, self.origin[1] + y


class _PoseOnlyModel:
    """Pads a baseline's states with the rows that `model` expects: yaw, and zero calibration."""

    def __init__(self, tracker: PoseTracker, model: Any, name: str) -> None:
        self._tracker, self._model, self.name = tracker, model, name
        self.noise_size = getattr(model, "noise_size", 0)
        if hasattr(model, "residuals"):
            self.residuals = lambda states: model.residuals(self._pad_states(states))

    def apply(self, states: States, noise: States) -> None:
        padded = self._pad_states(states)
        self._model.apply(padded, noise)
        states[:] = padded[: len(states)]

    def log_likelihood(self, states: States) -> Values:
        log_likelihoods: Values = self._model.log_likelihood(self._pad_states(states))
        return log_likelihoods

    def _pad_states(self, states: States) -> States:
        padded = np.zeros((self._tracker.context.layout.row_count, states.shape[1]), np.float32)
        padded[2] = self._tracker.sample.pose.yaw
        padded[: len(states)] = states
        return padded
