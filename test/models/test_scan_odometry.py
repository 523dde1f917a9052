"""Scan odometry and the local map, against known motions."""

import math

import numpy as np
import pytest

from pf_localization.models.geometry import Pose
from pf_localization.models.lidar.scan_odometry import ScanOdometry
from pf_localization.models.maps.local_map import Keyframe, LocalMap

ANGLES = np.linspace(-math.pi, math.pi, 360, endpoint=False)


def scan_box(pose, half_length=4.0, half_width=2.5):
    """Return the exact scan, in metres, of a box about the origin. Returns end at 8 m."""
    directions = np.exp(1j * (ANGLES + pose.yaw + 1e-6))
    ranges = np.minimum(
        (np.sign(directions.real) * half_length - pose.x) / directions.real,
        (np.sign(directions.imag) * half_width - pose.y) / directions.imag,
    )
    points = (ranges * np.exp(1j * ANGLES))[ranges < 8]
    return Keyframe(np.array([points.real, points.imag], np.float32), (0, 0), 1.0)


def estimate_motion(start, increment, guess, **box):
    odometry = ScanOdometry()
    odometry.add_scan("lidar", scan_box(start, **box), Pose())
    surfaces = scan_box(start.compose(increment), **box).base_surfaces
    return odometry.estimate_motion(odometry.local_map, surfaces, [guess], [], lambda _: 0.0)


@pytest.mark.parametrize("seed", range(20))
def test_increment_is_recovered_from_a_wrong_guess(seed):
    random = np.random.default_rng(seed)
    start, increment = Pose(*random.uniform(-1, 1, 3)), Pose(*random.uniform(-0.3, 0.3, 3))
    guess = Pose(*increment + random.uniform(-1, 1, 3) * [0.08, 0.08, 0.4])
    motion = estimate_motion(start, increment, guess)
    assert motion.increment == pytest.approx(increment, abs=0.01)
    assert motion.overlap > 0.95


def test_corridor_keeps_the_guess_and_its_variance_along_the_walls():
    motion = estimate_motion(Pose(), Pose(0.3), Pose(0.2, 0.05), half_length=100, half_width=1)
    assert motion.increment == pytest.approx((0.2, 0, 0), abs=0.005)
    assert motion.covariance.xx > 50 * motion.covariance.yy


def test_another_room_gives_no_motion():
    odometry = ScanOdometry()
    odometry.add_scan("lidar", scan_box(Pose()), Pose())
    surfaces = scan_box(Pose(), 2, 1).base_surfaces
    assert odometry.estimate_motion(odometry.local_map, surfaces, [Pose()], [], lambda _: 0) is None


@pytest.mark.parametrize(("shift_m", "is_kept"), [(0.0, True), (0.4, False)])
def test_unmapped_surface_is_kept_only_if_it_is_seen_again(shift_m, is_kept):
    local_map = LocalMap()
    for x in (0, shift_m):
        keyframe = scan_box(Pose())
        keyframe.pose, keyframe.find_unmapped = Pose(x), lambda points: points.real > 3.99
        local_map.add_keyframe(keyframe)
    assert (local_map.get_points().real > 3.99 + shift_m).any() == is_kept


def test_local_map_is_bounded():
    odometry = ScanOdometry()
    for _ in range(100):
        odometry.add_scan("lidar", scan_box(Pose()), Pose(0.5))
    assert len(odometry.local_map.keyframes) == 20
