"""Lidar pose tracking under sensor, map and odometry faults."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from support import localize

from pf_localization.models.geometry import Pose
from pf_localization.models.records import OCCUPIED, OccupancyMap, Odometry, Scan, Transform
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels, mount, stamp_to_time, time_to_stamp
from pf_localization.simulation.worlds import OFFICE_LAP, aisles, corridor, floor, office

pytestmark = pytest.mark.usefixtures("without_scale_search")

OFFICE = office()
LAP = Route.around(OFFICE_LAP, 40)
SHORT_LAP = LAP.until(20)  # includes the first turn
MAX_RMSE_M = 0.035


def create_drive(*lidars, route=SHORT_LAP, **wheel_options):
    return Drive(route, Wheels(**wheel_options), *(lidars or [Laser(OFFICE)]), seed=1)


def replace_ranges(records, get_ranges):
    for record in records:
        yield replace(record, ranges=get_ranges(record)) if isinstance(record, Scan) else record


@pytest.mark.parametrize("model", ["likelihood_field", "beam"])
def test_scans_correct_odometry_scale_and_drift(model):
    run = localize(create_drive(route=LAP, scale=1.08, drift=0.03), {"laser_model_type": model})
    assert run.rmse < MAX_RMSE_M
    assert run.get_state_fraction("tracking") == 1
    # The covariance allows for map error, which the simulated map does not have.
    run.assert_covariance_consistent(0.9, max_sigma_inflation=7)
    assert np.median(run.major_axis_sigmas) < 0.06


@pytest.mark.parametrize("roll", [0, math.pi])
def test_offset_and_inverted_extrinsics_keep_the_accuracy(roll):
    run = localize(
        create_drive(Laser(OFFICE, mount=mount(0.3, -0.1, 0.2, yaw=math.pi / 2, roll=roll)))
    )
    assert run.rmse < MAX_RMSE_M
    assert run.yaw_errors.max() < 0.05


def test_invalid_ranges_are_ignored():
    random = np.random.default_rng(0)

    def corrupt_ranges(scan):
        invalid_ranges = random.choice([np.nan, np.inf, -np.inf, 0, -1, 99], len(scan.ranges))
        return np.where(
            random.random(len(invalid_ranges)) < 0.5, invalid_ranges, scan.ranges
        ).astype(np.float32)

    run = localize(create_drive(), records=replace_ranges(create_drive(), corrupt_ranges))
    assert run.rmse < MAX_RMSE_M
    assert run.localizer.get_diagnostics().topics["scan"].fit > 0.95


def test_laser_max_range_excludes_longer_returns():
    def corrupt_ranges(scan):
        return np.where(scan.ranges > 3, scan.ranges * 1.5, scan.ranges)

    drive = create_drive(route=LAP.until(6))
    diagnostics = [
        localize(
            drive, settings, records=replace_ranges(drive, corrupt_ranges)
        ).localizer.get_diagnostics()
        for settings in ({}, {"laser_max_range": 3})
    ]
    assert diagnostics[0].topics["scan"].fit < 0.9 < 0.97 < diagnostics[1].topics["scan"].fit


def test_extrinsics_are_looked_up_for_each_scan():
    rotated_mount = mount(0.2, yaw=math.radians(30))
    before = Laser(OFFICE, mount=mount(0.2), active=lambda time, _: time < 10)
    after = Laser(OFFICE, mount=rotated_mount, active=lambda time, _: time >= 10)

    def generate_records():
        for record in create_drive(before, after):
            if isinstance(record, Odometry):
                current_mount = rotated_mount if stamp_to_time(record.stamp) >= 10 else before.mount
                yield Transform(record.stamp, current_mount, "base_link", "laser")
            if not isinstance(record, Transform):
                yield record

    run = localize(create_drive(before), records=generate_records())
    assert run.rmse < MAX_RMSE_M
    assert run.yaw_errors.max() < 0.05


@pytest.mark.parametrize("rear_topic", ["scan", "rear_scan"])
def test_two_lidars_use_separate_extrinsics(rear_topic):
    front = Laser(OFFICE, frame="front", mount=mount(0.3), span=2)
    rear = Laser(OFFICE, frame="rear", mount=mount(-0.3, yaw=math.pi), span=2, topic=rear_topic)
    single_run, dual_run = localize(create_drive(front)), localize(create_drive(front, rear))
    assert dual_run.rmse < MAX_RMSE_M
    assert (
        dual_run.localizer.get_diagnostics().update_count
        > 1.8 * single_run.localizer.get_diagnostics().update_count
    )


def test_deskewing_removes_the_yaw_error_during_rotation():
    route = Route.starting(4, 7, speed=1.5).move(4).move(turn=20, seconds=10)
    rotating_drive = create_drive(Laser(OFFICE, sweep=0.15, span=math.tau), route=route, rate=50)
    untimed_records = (
        replace(record, time_increment=0) if isinstance(record, Scan) else record
        for record in rotating_drive
    )
    deskewed_run, skewed_run = (
        localize(rotating_drive),
        localize(rotating_drive, records=untimed_records),
    )
    assert np.median(deskewed_run.yaw_errors) < 0.02 < 0.08 < np.median(skewed_run.yaw_errors)


@pytest.mark.parametrize("origin", [Pose(2, 3, 1.0), Pose(690_000.25, 5_330_000.5, -2.5)])
def test_trajectory_is_invariant_to_the_map_origin(origin):
    transformed_map = replace(OFFICE, origin=origin.compose(OFFICE.origin))
    for start in (origin.compose(LAP.start), None):
        run = localize(create_drive(), map=transformed_map, start=start).slice_time(5)
        map_poses = np.array([origin.get_relative_pose(Pose(*pose)) for pose in run.poses])
        assert np.hypot(*(map_poses - run.truth)[:, :2].T).max() < 0.1


def test_fine_map_is_downsampled_without_an_offset():
    fine_map = replace(OFFICE, cells=OFFICE.cells.repeat(5, 0).repeat(5, 1), resolution=0.01)
    assert localize(create_drive(), map=fine_map).rmse < MAX_RMSE_M


def test_reversal_is_tracked_with_unsigned_odometry():
    route = Route.starting(2, 7).move(6).move(-4).move(3)

    def generate_unsigned_odometry():
        previous = pose = Pose()
        for record in create_drive(route=route):
            if isinstance(record, Odometry):
                forward, left, yaw = previous.get_relative_pose(record.pose)
                previous, pose = record.pose, pose.compose(Pose(abs(forward), left, yaw))
                record = replace(record, pose=pose)
            yield record

    run = localize(create_drive(route=route), records=generate_unsigned_odometry())
    assert run.errors.max() < 0.45
    assert run.slice_time(run.times[-1] - 3).rmse < 0.05


def generate_stalled_records(start_s, end_s):
    for record in create_drive(route=LAP.until(end_s + 4)):
        if isinstance(record, Odometry):
            if not start_s < stamp_to_time(record.stamp) < end_s:
                pose = record.pose
            record = replace(record, pose=pose)
        yield record


def test_tracking_continues_through_an_odometry_stall():
    run = localize(create_drive(route=LAP), records=generate_stalled_records(15, 18))
    assert run.get_state_fraction("tracking") == 1
    assert run.slice_time(15, 17.9).errors.max() < 0.55  # the travel in 1 s
    assert run.slice_time(18.3).rmse < MAX_RMSE_M


@pytest.mark.parametrize("start", [3, 6, 12, 25])
def test_motion_during_an_odometry_stall_is_not_applied_twice(start):
    run = localize(create_drive(route=LAP), records=generate_stalled_records(start, start + 2))
    assert run.slice_time(start + 1.99).errors.max() < 0.1


def test_odometry_yaw_jump_is_corrected_within_250_ms():
    def generate_yaw_jump():
        jump = None
        for record in create_drive():
            if isinstance(record, Odometry) and record.stamp >= time_to_stamp(10):
                jump = jump or record.pose.compose(Pose(yaw=0.45)).compose(record.pose.inverse())
                record = replace(record, pose=jump.compose(record.pose))
            yield record

    run = localize(create_drive(), records=generate_yaw_jump())
    assert run.get_state_fraction("tracking") == 1
    assert run.slice_time(10.25).yaw_errors.max() < 0.05


def test_slow_reverse_motion_keeps_its_sign():
    route = Route.starting(9, 7).move(-1.5, turn=0.4, seconds=15)
    run = localize(Drive(route, Wheels(noise=0.005)))
    assert run.errors[-1] < 0.05
    assert run.major_axis_sigmas[-1] < 0.35


def test_stationary_robot_keeps_its_pose_and_covariance():
    route = Route.starting(10, 7).stand(600)
    run = localize(create_drive(Laser(OFFICE, rate=2), route=route, rate=2, creep=0.01)).slice_time(
        2
    )
    assert run.errors.max() < 0.05
    assert run.yaw_errors.max() < 0.03
    assert run.get_state_fraction("tracking") == 1
    assert run.major_axis_sigmas.min() > 0.015
    assert run.localizer.sample_particles(500)[:2].std(axis=1).min() > 0.003


def test_inaccurate_initial_pose_is_refined_at_standstill():
    run = localize(create_drive(route=Route.starting(10, 7).stand(2)), start=Pose(10.25, 6.85, 0.1))
    assert run.slice_time(0.5).errors.max() < 0.03


def test_updates_are_triggered_by_travel_and_by_request():
    update_counts = [
        localize(create_drive(route=LAP), {"update_min_d": distance, "update_min_a": 0.5})
        .localizer.get_diagnostics()
        .update_count
        for distance in (0, 0.35)
    ]
    assert update_counts[0] == 201
    assert update_counts[1] < 65

    stationary_drive = create_drive(route=Route.starting(10, 7).stand(1.5))
    localizer = localize(stationary_drive).localizer
    scan = [record for record in stationary_drive if isinstance(record, Scan)][-1]
    initial_count = localizer.get_diagnostics().update_count
    assert len(localizer.feed(scan)) == 1
    assert localizer.get_diagnostics().update_count == initial_count
    localizer.request_update()
    localizer.feed(scan)
    assert localizer.get_diagnostics().update_count == initial_count + 1


def test_particle_count_falls_to_the_minimum_after_convergence():
    assert localize(create_drive()).localizer.get_diagnostics().particle_count == 500


def test_variance_grows_along_an_aisle_but_not_across():
    route = Route.starting(10, 3).move(20)
    run = localize(create_drive(Laser(aisles(), reach=6), route=route))
    assert run.get_state_fraction("tracking") == 1
    assert np.abs(run.offsets[:, 1]).max() < 0.08
    assert run.covariances[-1, 0, 0] > run.covariances[10, 0, 0]
    assert run.covariances[-1, 0, 0] > 25 * run.covariances[-1, 1, 1]
    # The covariance allows for map and odometry scale errors, and this drive has neither.
    run.assert_covariance_consistent(0.9, max_sigma_inflation=12)


def rasterize_rotated(world, angle, thickness=1):
    """Return the walls of `world` on a grid rotated by `angle` (rad), `thickness` cells thick."""
    rows, columns = (world.cells == OCCUPIED).nonzero()
    points = ((columns + 0.5 + 1j * (rows + 0.5))[:, None] + [0, 0.4, 0.4j]) * np.exp(-1j * angle)
    corner = complex(points.real.min(), points.imag.min()) - (5.3 + 5.3j)
    points -= corner
    walls = np.zeros((int(points.imag.max()) + 6, int(points.real.max()) + 6), bool)
    walls[points.imag.astype(int), points.real.astype(int)] = True
    cells = ndimage.maximum_filter(walls, thickness) * np.int8(OCCUPIED)
    corner *= world.resolution
    origin = world.origin.compose(Pose(yaw=angle)).compose(Pose(corner.real, corner.imag))
    return OccupancyMap(cells, world.resolution, origin)


@pytest.mark.parametrize(("angle", "thickness"), [(0.02, 1), (0.4, 1), (math.pi / 4, 1), (0.4, 3)])
def test_rasterized_oblique_corridor_is_degenerate(angle, thickness):
    world, route = floor(60, 2), Route.starting(10, 1, speed=1).move(40)
    drive = create_drive(Laser(world, reach=6), route=route, scale=1.02)
    run = localize(drive, map=rasterize_rotated(world, angle, thickness))
    assert run.get_state_fraction("tracking") == 1
    assert run.errors.max() < 1.2
    # Odometry noise and map error add to the scale error, which dominates the true error.
    run.assert_covariance_consistent(0.9, max_sigma_inflation=2.5)


def test_learned_odometry_scale_is_applied_in_a_featureless_corridor():
    world = floor(70, 2, [(x, 0, 0.5, 0.4) for x in range(1, 30, 3)])
    route = Route.starting(2, 1, speed=1).move(55)
    run = localize(create_drive(Laser(world, reach=5), route=route, scale=1.1))
    assert run.errors.max() < 1  # the odometry alone has an error of 2.4 m
    # The covariance allows for map error, and for half the learned scale error to remain.
    run.assert_covariance_consistent(0.9, max_sigma_inflation=4)


def test_variance_is_bounded_at_standstill_in_a_featureless_corridor():
    route = Route.starting(30, 1, speed=1).move(20).stand(300)
    run = localize(create_drive(Laser(corridor(), rate=2), route=route, rate=2))
    assert run.get_state_fraction("tracking") == 1
    assert run.major_axis_sigmas[-1] < 1.2 * run.slice_time(20).major_axis_sigmas[0]


def test_rotation_about_a_single_pillar_is_unconstrained():
    world, route = floor(20, 20, [(10, 10, 0.1, 0.1)]), Route.starting(10, 8).stand(60)
    run = localize(create_drive(Laser(world, reach=4, beams=720), route=route))
    assert run.covariances[-1, 0, 0] > 0.1**2 > 4 * run.covariances[-1, 1, 1]
    assert run.covariances[-1, 2, 2] > 0.05**2
