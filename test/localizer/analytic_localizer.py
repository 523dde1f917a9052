"""A `GlobalLocalizer` with exact answers, for tests of the hypothesis set and its users.

Candidate i lies at x = 10 i with yaw 0, and the robot moves along y only. An observation is the
list of the candidates' costs.
"""

from dataclasses import dataclass, field

import numpy as np

from pf_localization.localizer.hypothesis_set import HypothesisGate, HypothesisSet, MatchRequest
from pf_localization.localizer.map_loader import InlineExecutor
from pf_localization.localizer.motion_sources import MotionSample
from pf_localization.models.geometry import Pose
from pf_localization.models.records import SECOND
from pf_localization.models.sensor import Hypotheses

SPACING_M = 10.0


@dataclass
class AnalyticLocalizer:
    """`regions` has the `region` argument of each search so far."""

    regions: list = field(default_factory=list)

    def propose_hypotheses(self, observation, region):
        self.regions.append(region)
        poses = [Pose(SPACING_M * index) for index in range(len(observation))]
        return self.refine_hypotheses(observation, poses)

    def refine_hypotheses(self, observation, poses):
        costs = np.array([observation[round(pose.x / SPACING_M)] for pose in poses], float)
        indices = np.argsort(costs, kind="stable")
        return Hypotheses(np.array(poses).T[:, indices], costs[indices], indices)


def create_sample(time_s=0.0, y=0.0):
    return MotionSample(round((100 + time_s) * SECOND), Pose(0.0, y), Pose(0.0, y), 0.0)


def create_request(costs, time_s=0.0, y=0.0, localizer=None):
    return MatchRequest(localizer or AnalyticLocalizer(), costs, create_sample(time_s, y))


def create_gate(calibration=()):
    return HypothesisGate(lambda: np.array(calibration, np.float32))


def create_hypothesis_set(executor=None, gate=None):
    return HypothesisSet(executor or InlineExecutor(), gate or create_gate())
