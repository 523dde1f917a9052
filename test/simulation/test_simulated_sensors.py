import itertools
import math

import numpy as np
import pytest

from pf_localization.models.geometry import Pose
from pf_localization.models.records import OccupancyMap, Odometry, PositionFix, Transform
from pf_localization.simulation.drive import Drive, create_textbook_drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Gnss, Radio, Wheels, mount, stamp_to_time
from pf_localization.simulation.worlds import OFFICE_LAP, floor


def simulate_measurements(route, sensor, seed=0):
    return [
        record for record in Drive(route, sensor, seed=seed) if not isinstance(record, Transform)
    ]


def simulate_four_beam_scan(world, route, **options):
    """Return the first scan's ranges at bearings -180°, -90°, 0° and 90°."""
    return simulate_measurements(route, Laser(world, beams=4, span=math.tau, sigma=0, **options))[
        0
    ].ranges


def test_records_are_sorted_by_stamp_and_deterministic_per_seed():
    def create_drive(seed):
        return Drive(Route.around(OFFICE_LAP, 5), Wheels(), Fixes(rate=3), Gnss(rate=7), seed=seed)

    records = list(create_drive(1))
    assert [record.stamp for record in records] == sorted(record.stamp for record in records)
    assert len(records) == 1 + 101 + 16 + 36
    assert records == list(create_drive(1)) != list(create_drive(2))


def test_records_are_generated_lazily():
    long_drive = Drive(Route.starting(0, 0).stand(1e12), Wheels(), Fixes())
    assert len(list(itertools.islice(long_drive, 10))) == 10


def test_sensor_yields_records_only_while_active():
    fixes = simulate_measurements(
        Route.starting(0, 0).move(5),
        Fixes(rate=1, active=lambda time, pose: time < 2 or pose.x > 4),
    )
    assert [stamp_to_time(record.stamp) for record in fixes] == [0, 1, 9, 10]


def test_noise_free_odometry_matches_route_in_odom_frame():
    route = Route.starting(3, 4, 1).through((8, 8), (0, 2)).move(-1).move(left=2).stand(1)
    *_, on_topic, on_tf = Drive(route, Wheels(noise=0, on_tf=True))
    assert route.start.compose(on_topic.pose) == pytest.approx(route.end)
    assert on_tf.transform.pose == pytest.approx(on_topic.pose)


def test_odometry_applies_scale_error_and_yaw_biases():
    straight_route, stationary_route = Route.starting(0, 0).move(10), Route.starting(0, 0).stand(10)
    assert simulate_measurements(straight_route, Wheels(noise=0, scale=1.1))[
        -1
    ].pose.x == pytest.approx(11)
    assert simulate_measurements(straight_route, Wheels(noise=0, drift=0.02))[
        -1
    ].pose.yaw == pytest.approx(0.2)
    assert simulate_measurements(stationary_route, Wheels(creep=0.01))[-1].pose == pytest.approx(
        (0, 0, 0.1)
    )


@pytest.mark.parametrize("rate", [1, 10])
def test_odometry_noise_is_independent_of_rate(rate):
    route = Route.starting(0, 0, speed=2).move(4)
    final_poses = np.array(
        [simulate_measurements(route, Wheels(rate=rate), seed)[-1].pose for seed in range(400)]
    )
    assert final_poses.std(axis=0)[[0, 2]] == pytest.approx(
        0.02 * math.sqrt(4), rel=4 / math.sqrt(800)
    )


def test_lidar_ranges_match_geometry_and_extrinsics():
    room, route = floor(10, 6, [(7, 1, 1, 2)]), Route.starting(3, 2)
    assert simulate_four_beam_scan(room, route) == pytest.approx([3, 2, 4, 4])
    assert simulate_four_beam_scan(room, route, reach=3.5) == pytest.approx(
        [3, 2, math.inf, math.inf]
    )
    assert simulate_four_beam_scan(room, route, mount=mount(1, roll=math.pi)) == pytest.approx(
        [4, 4, 3, 2]
    )
    assert simulate_four_beam_scan(room, route, mount=mount(yaw=math.pi / 2)) == pytest.approx(
        [2, 4, 4, 3]
    )


def test_lidar_applies_map_origin():
    room, offset = floor(10, 6), Pose(500, -20, 1.0)
    rotated_map = OccupancyMap(room.cells, room.resolution, offset.compose(room.origin))
    route = Route.starting(*offset.compose(Pose(3, 2)))
    assert simulate_four_beam_scan(rotated_map, route) == pytest.approx([3, 2, 7, 4])


def test_scan_includes_motion_distortion():
    route = Route.starting(3, 2, speed=2).move(2)
    assert simulate_four_beam_scan(floor(10, 6), route, sweep=0.4) == pytest.approx(
        [3, 2, 7 - 0.4, 4]
    )


def test_ranges_are_3d_and_apply_scale_bias_and_max_range():
    radio = Radio(
        {"a": (3, 0, 5), "far": (99, 0, 0)},
        mount=mount(z=1),
        sigma=0,
        scale=1.1,
        bias=0.2,
        reach=50,
    )
    ranges = simulate_measurements(Route.starting(0, 0).stand(1), radio)
    assert {record.beacon for record in ranges} == {"a"}
    assert ranges[0].distance == pytest.approx(5.7)


def test_gnss_fix_has_antenna_geodetic_coordinates():
    gnss = Gnss(datum=(0, 30, 0), heading=math.pi / 2, mount=mount(1), sigma=0)
    (fix,) = simulate_measurements(Route.starting(99, -200), gnss)
    assert fix.latitude == pytest.approx(100 / 110_574.28, abs=1e-8)  # metres per degree
    assert fix.longitude == pytest.approx(30 + 200 / 111_319.49, abs=1e-8)


def test_gnss_bias_has_gauss_markov_variance_and_autocorrelation():
    gnss = Gnss(datum=(0, 0, 0), sigma=0, bias=2, bias_seconds=5, rate=1)
    north = np.array(
        [
            record.latitude * 110_574
            for record in simulate_measurements(Route.starting(0, 0).stand(5000), gnss)
        ]
    )
    assert north.std() == pytest.approx(2, rel=0.1)
    assert np.corrcoef(north[5:], north[:-5])[0, 1] == pytest.approx(1 / math.e, abs=0.1)


def test_textbook_drive_matches_prior_process_and_measurement_noise():
    drive = create_textbook_drive(2000, seed=3)
    controls = np.diff([record.pose for record in drive if isinstance(record, Odometry)], axis=0)
    fixes = np.array([(record.x, record.y) for record in drive if isinstance(record, PositionFix)])
    truth = drive.route.get_poses(np.arange(2001)).T
    assert (np.diff(truth, axis=0) - controls).std(axis=0) == pytest.approx([1, 1, 0], abs=0.06)
    assert (fixes - truth[:, :2]).std(axis=0) == pytest.approx([2, 2], abs=0.12)
    initial_positions = [
        create_textbook_drive(1, seed).route.get_pose(0)[:2] for seed in range(500)
    ]
    assert np.std(initial_positions) == pytest.approx(5, rel=0.1)


def test_slips_add_forward_motion_during_their_intervals():
    wheels = Wheels(rate=1, noise=0, slips=[(0.5, 2, 0.4), (3, 4, -0.5)])
    records = simulate_measurements(Route.starting(3, 4, 1).move(2).stand(1), wheels)
    expected_poses = np.array([(x, 0, 0) for x in [0, 0.7, 1.6, 2.1, 2.1, 2.1]])
    assert np.array([record.pose for record in records]) == pytest.approx(expected_poses)


def test_slip_interval_must_be_ordered():
    with pytest.raises(ValueError, match="start_s <= end_s, got 2 and 1"):
        Wheels(slips=[(2, 1, 0.5)])
