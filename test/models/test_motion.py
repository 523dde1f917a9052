"""The motion models, compared with their specified geometry and variances."""

import math
from itertools import pairwise

import numpy as np
import pytest

from pf_localization.localizer import GROUPS
from pf_localization.models.context import Context
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate
from pf_localization.models.motion.odometry import MotionIncrement, create_motion_model
from pf_localization.models.sensor import Observation
from pf_localization.settings import Settings
from pf_localization.smc.random import Random

PARTICLE_COUNT = 20_000
ZERO_NOISE = {"translation_noise": 0, "rotation_noise": 0, "drift_noise": 0}


class CalibratingObservation(Observation):
    calibrates_odometry = True
    log_likelihood = None


def create_arc(segment_count, length_m=4.0, rotation_rad=1.0, duration_s=8.0):
    radius, yaws = length_m / rotation_rad, np.linspace(0, rotation_rad, segment_count + 1).tolist()
    poses = [Pose(radius * math.sin(yaw), radius * (1 - math.cos(yaw)), yaw) for yaw in yaws]
    return [MotionIncrement(*pair, duration_s / segment_count, 1) for pair in pairwise(poses)]


def propagate_particles(increments, observation=None, **settings):
    context = Context(Settings(GROUPS, settings), Random(1))
    motion, states = create_motion_model(context), np.zeros((20, PARTICLE_COUNT), np.float32)
    for increment in increments:
        motion.create_transition(increment, observation).move(states, context.random)
    return states[:3].astype(float)


@pytest.mark.parametrize(
    "observation", [None, CalibratingObservation()], ids=["uncalibrated", "calibrating"]
)
def test_variance_is_independent_of_increment_count(observation):
    coarse, fine = (
        propagate_particles(create_arc(segment_count), observation) for segment_count in (10, 400)
    )
    assert fine.std(axis=1) == pytest.approx(coarse.std(axis=1), rel=0.08)
    assert np.median(fine, axis=1) == pytest.approx(create_arc(1)[0].end, abs=0.02)


def test_noise_settings_are_sigmas_after_unit_motion():
    forward = propagate_particles(
        [MotionIncrement(Pose(), Pose(1, 0, 0), 0, 1)], translation_noise=0.1, drift_noise=0.03
    )
    assert forward.std(axis=1) == pytest.approx([0.1, 0.05, 0.03], rel=0.03)
    rotated = propagate_particles(
        [MotionIncrement(Pose(), Pose(0, 0, 1), 0, 1)], rotation_noise=0.2
    )
    assert rotated.std(axis=1) == pytest.approx([0, 0, 0.2], rel=0.03)
    lateral = propagate_particles(
        [MotionIncrement(Pose(), Pose(0, 1, 0), 0, 1)], robot_model_type="omnidirectional"
    )
    assert lateral.std(axis=1)[:2] == pytest.approx([0.05, 0.05], rel=0.03)


def test_slow_reverse_arc_integrates_exactly():
    poses = [Pose(7, 3, 2.0)]
    for _ in range(200):
        poses.append(poses[-1].compose(Pose(-0.005, 0, 0.002)))
    increments = [MotionIncrement(*pair, 0.0, 1) for pair in pairwise(poses)]
    assert propagate_particles(increments, **ZERO_NOISE)[:, 0] == pytest.approx(
        poses[0].get_relative_pose(poses[-1]), abs=1e-4
    )


def test_linearized_prediction_matches_particle_moments():
    motion = create_motion_model(Context(Settings(GROUPS), Random(1)))
    estimate = PoseEstimate(Pose(), Covariance())
    for increment in create_arc(20):
        estimate = motion.predict(estimate, increment)
    states = propagate_particles(create_arc(20))
    assert estimate.pose == pytest.approx(states.mean(axis=1), abs=0.01)
    assert estimate.covariance.matrix == pytest.approx(np.cov(states), abs=1e-3)


def test_planar_model_adds_variance_per_message():
    states = propagate_particles(
        [MotionIncrement(Pose(1, 1, 2), Pose(4, 0, 2), 1, 4)], robot_model_type="planar"
    )
    assert states[:2].mean(axis=1) == pytest.approx([3, -1], abs=0.05)
    assert states[:2].std(axis=1) == pytest.approx([2, 2], rel=0.02)
