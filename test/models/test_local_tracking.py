"""How far the static map may correct a pose that scan odometry has predicted."""

import math

import numpy as np
import pytest

from pf_localization.models.geometry import Covariance, Pose
from pf_localization.models.lidar.local_tracking import LocalTracker
from pf_localization.models.lidar.preprocessing import Beams
from pf_localization.models.lidar.scan_matching import ScanMatch, ScanMatcher
from pf_localization.models.lidar.scan_odometry import ScanMotion
from pf_localization.models.maps.distance_field import GridDistanceField
from pf_localization.models.maps.local_map import Keyframe
from pf_localization.simulation import worlds

ROOM = GridDistanceField(worlds.floor(20, 20))
CENTER = Pose(10, 10, 0)  # the pose at which the beams from `create_beams` fit
STEP, MAP_ERROR_M = Pose(0.1, 0, 0), 0.015


def create_beams(outlier_count):
    """Return 40 endpoints near the corners of `ROOM`, and `outlier_count` in its free space."""
    wall = 10 + 1j * np.r_[-9:-6:5j, 6:9:5j]
    outliers = 3 * np.exp(1j * np.arange(outlier_count))
    points = np.r_[np.outer([1, 1j, -1, -1j], wall).ravel(), outliers] / ROOM.resolution
    endpoints = np.array([points.real, points.imag, np.ones(len(points))], np.float32)
    return Beams(endpoints, (0.0, 0.0), 1.0)


def correct_pose(predicted, outlier_count, yaw_sigma=0.001):
    """Return the pose after a step of scan odometry with a position σ of 0.2 m and `yaw_sigma`."""
    tracker, beams = LocalTracker(), create_beams(outlier_count)
    covariance = Covariance.from_standard_deviations(0.2, yaw_sigma)
    scan = Keyframe(beams.endpoints, beams.sensor_position, ROOM.resolution)
    tracker.record_scan("lidar", scan, ROOM, ScanMatch(predicted, 0.5, 0.0), STEP, covariance)
    matcher, motion = ScanMatcher(ROOM, beams, 0.06), ScanMotion(STEP, covariance, 1.0)
    return tracker.match_local_map(matcher, beams, predicted, predicted, motion, MAP_ERROR_M)


def test_reliable_match_corrects_the_yaw_at_once():
    pose = correct_pose(Pose(10.04, 10, 0.005), outlier_count=0)
    assert pose.x < 10.03
    assert abs(pose.yaw) < 0.002


def test_match_with_many_outliers_corrects_no_faster_than_scan_odometry_drifts():
    predicted = Pose(10.04, 10, 0.005)
    pose = correct_pose(predicted, outlier_count=40)
    assert math.dist(pose[:2], predicted[:2]) == pytest.approx(0.015 * STEP.x)
    assert predicted.yaw - pose.yaw == pytest.approx(0.006 * STEP.x)


@pytest.mark.parametrize(("yaw_sigma", "expected_yaw"), [(0.01, 0.08), (0.1, 0.0)])
def test_nearby_search_rotates_the_pose_only_within_the_yaw_drift(yaw_sigma, expected_yaw):
    """The rotation raises the inlier ratio from 0 to a third."""
    pose = correct_pose(CENTER._replace(yaw=0.08), outlier_count=80, yaw_sigma=yaw_sigma)
    assert pose.yaw == pytest.approx(expected_yaw, abs=0.01)
