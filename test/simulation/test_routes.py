import math

import pytest

from pf_localization.simulation.routes import Route


def test_through_rotates_to_each_point_and_translates_at_route_speed():
    route = Route.starting(1, 1, speed=2).through((5, 1), (5, 7))
    assert route.get_pose(1) == pytest.approx((3, 1, 0))
    assert route.end == pytest.approx((5, 7, math.pi / 2))
    assert route.duration == pytest.approx(2 + math.pi / 2 / 0.8 + 3)


@pytest.mark.parametrize(
    ("motion", "expected_end"),
    [
        ({"ahead": -2}, (0, -2, math.pi / 2)),
        ({"left": 1}, (-1, 0, math.pi / 2)),
        ({"ahead": math.pi / 2, "turn": -math.pi / 2}, (1, 1, 0)),
        ({"seconds": 5}, (0, 0, math.pi / 2)),
    ],
)
def test_move_follows_arc_in_base_frame(motion, expected_end):
    assert Route.starting(0, 0, math.pi / 2).move(**motion).end == pytest.approx(
        expected_end, abs=1e-4
    )


def test_in_place_rotation_yields_unwrapped_yaw():
    route = Route.starting(0, 0).move(turn=4 * math.pi, seconds=8)
    assert route.get_poses([1, 3, 8])[2] == pytest.approx([math.pi / 2, 1.5 * math.pi, 4 * math.pi])


def test_around_repeats_laps_for_requested_duration():
    route = Route.around([(0, 0), (3, 0), (3, 4)], 1000)
    lap_duration = 12 / 0.5 + math.tau / 0.8
    assert route.duration == 1000
    assert route.get_pose(20 * lap_duration + 2) == pytest.approx((1, 0, 0), abs=1e-6)


def test_ideal_odometry_excludes_kidnap():
    route = Route.starting(0, 0).move(1).kidnap(10, 10, math.pi / 2).move(2)
    assert route.end == pytest.approx((10, 12, math.pi / 2))
    assert route.get_ideal_odometry(route.duration) == pytest.approx((3, 0, 0))
