"""Lidar tracking on maps that are blurred, drawn, outdated or incomplete."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support import localize

from pf_localization.localizer import Localizer
from pf_localization.models.geometry import Pose
from pf_localization.models.lidar.scan_odometry import ScanOdometry
from pf_localization.models.records import Scan
from pf_localization.simulation import map_errors, worlds
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Wheels, stamp_to_time

pytestmark = pytest.mark.usefixtures("without_scale_search")

OFFICE = worlds.office()
LAP = Route.around(worlds.OFFICE_LAP, 40, speed=1)
SHORT_LAP = LAP.until(20)  # includes two turns


def create_drive(world=OFFICE, route=LAP, seed=1, slips=(), **lidar_options):
    wheels = Wheels(scale=1.03, drift=0.015, slips=slips)
    return Drive(route, wheels, Laser(world, **lidar_options), seed=seed)


def assert_tracking(run, max_rmse_m):
    assert run.get_state_fraction("tracking") == 1
    assert run.rmse < max_rmse_m


def get_surface_depth(run):
    return run.localizer.get_diagnostics().learned["map_surface_depth"]


@pytest.mark.parametrize("thickness_m", [0.2, 0.5])
def test_returns_are_matched_inside_thick_walls(thickness_m):
    run = localize(create_drive(route=SHORT_LAP), map=map_errors.thicken_walls(OFFICE, thickness_m))
    assert_tracking(run, 0.08)
    assert get_surface_depth(run) == pytest.approx(thickness_m / 2, abs=0.06)


def test_returns_are_matched_at_the_edge_of_filled_obstacles():
    run = localize(create_drive(route=SHORT_LAP), map=map_errors.fill_obstacles(OFFICE))
    assert_tracking(run, 0.04)
    assert get_surface_depth(run) == 0


@pytest.mark.parametrize("seed", range(2))
def test_tracking_holds_on_a_blurred_map(seed):
    run = localize(create_drive(seed=seed), map=map_errors.blur_walls(OFFICE, 0.1, seed))
    assert_tracking(run, 0.1)


@pytest.mark.parametrize("resolution_m", [0.02, 0.2])
def test_error_is_within_the_cell_size(resolution_m):
    """A wall moves by up to half a cell along each axis."""
    run = localize(create_drive(route=SHORT_LAP), map=map_errors.resample_map(OFFICE, resolution_m))
    assert_tracking(run, max(resolution_m / math.sqrt(2), 0.035))


def test_doors_that_are_closed_in_the_map_are_passed():
    run = localize(create_drive(), map=map_errors.add_obstacles(OFFICE, worlds.OFFICE_DOORS))
    assert_tracking(run, 0.035)


@pytest.mark.parametrize("seed", range(2))
def test_people_do_not_displace_the_pose(seed):
    assert_tracking(localize(create_drive(route=SHORT_LAP, seed=seed, people=12)), 0.035)


@pytest.mark.parametrize("seed", range(3))
def test_unchanged_surfaces_outweigh_moved_furniture(seed):
    drive = create_drive(worlds.rearranged(OFFICE, 0.5, LAP, seed), seed=seed)
    assert_tracking(localize(drive, map=OFFICE), 0.05)


@pytest.mark.parametrize("seed", [6, 16, 21, 32])
def test_moved_racks_cause_no_loss_or_jump_to_another_aisle(seed):
    """Next to a moved rack, up to 75% of a scan's beams are outliers, in some from the start."""
    world, route = worlds.warehouse(1200), Route.around(worlds.WAREHOUSE_LAP, 60, speed=1)
    drive = Drive(route, Wheels(), Laser(worlds.rearranged(world, 0.2, route, seed)), seed=seed)
    assert_tracking(localize(drive, map=world), 0.15)


def test_scan_odometry_propagates_the_pose_through_an_unmapped_area():
    """The wheels alone drift by 0.015 rad/m, over 40 m."""
    drive = create_drive(route=Route.around(worlds.OFFICE_LAP, 62, speed=1), reach=5)
    run = localize(drive, map=map_errors.erase_region(OFFICE, (8, -1, 15, 16)))
    assert "lost" not in run.states
    assert run.errors.max() < 0.3
    assert run.states[-1] == "tracking"


def test_local_map_does_not_confirm_a_pose():
    run = localize(
        create_drive(route=LAP.until(28), reach=5),
        map=map_errors.erase_region(OFFICE, (5, -1, 18, 16)),
    )
    assert run.slice_time(17, 28).get_state_fraction("coasting") == 1


@pytest.mark.parametrize("speed", [-0.8, 1.0])
def test_wheel_slip_is_corrected_in_an_unmapped_area(speed):
    drive = create_drive(route=LAP.until(26), slips=[(16, 19, speed)], reach=5)
    run = localize(drive, map=map_errors.erase_region(OFFICE, (8, -1, 15, 16)))
    assert run.errors.max() < 0.4


def test_spinning_wheels_do_not_move_the_pose_along_a_corridor():
    """Only the ends of the walls, at a side door, show that the robot stands still."""
    world = worlds.floor(60, 6, [(0, 2, 31, 0.1), (32, 2, 28, 0.1)])
    route = Route.starting(26, 1, speed=1).move(3).stand(10).move(2)
    run = localize(create_drive(world, route, slips=[(3, 13, 0.3)], reach=3.5))
    assert run.errors.max() < 0.5


def test_constant_scans_in_a_featureless_corridor_are_no_standstill():
    route = Route.starting(30, 1, speed=1).move(10)
    assert localize(create_drive(worlds.corridor(), route, reach=4)).errors.max() < 0.5


def test_floor_returns_do_not_hold_the_pose_back():
    def add_floor_returns(scan):
        angles = scan.angle_min + scan.angle_increment * np.arange(len(scan.ranges))
        floor_ranges = 1.2 / np.maximum(np.cos(angles), 1e-3)
        return replace(scan, ranges=np.minimum(scan.ranges, floor_ranges).astype(np.float32))

    drive = create_drive(route=LAP.until(23))
    records = [
        add_floor_returns(record)
        if isinstance(record, Scan) and 3 < stamp_to_time(record.stamp) < 20
        else record
        for record in drive
    ]
    assert localize(drive, records=records).errors.max() < 0.2


@pytest.mark.parametrize("target", [(16, 2, 2), (4, 11.5, -1)])
def test_kidnap_is_detected_on_an_outdated_map(target):
    route = Route.starting(2, 7, speed=1).move(7).kidnap(*target).move(turn=3).move(turn=-3)
    run = localize(create_drive(worlds.rearranged(OFFICE, 0.5, route, 1), route), map=OFFICE)
    assert "lost" in run.slice_time(7, 8.5).states
    after = run.slice_time(8.5)
    assert not (after.errors[after.states == "tracking"] > 0.5).any()


def test_scan_odometry_does_not_run_where_the_map_fits(monkeypatch):
    calls, estimate_motion = [], ScanOdometry.estimate_motion

    def record_call(*arguments):
        calls.append(arguments)
        return estimate_motion(*arguments)

    monkeypatch.setattr(ScanOdometry, "estimate_motion", record_call)
    localize(create_drive())
    assert not calls
    localize(
        create_drive(route=LAP.until(12)), map=map_errors.erase_region(OFFICE, (8, -1, 15, 16))
    )
    assert calls


def test_wrong_initial_pose_is_corrected_at_standstill():
    drive = create_drive(route=Route.starting(2, 7).stand(4))
    run = localize(drive, start=Pose(5, 7, 0))
    assert run.slice_time(3).errors.max() < 0.1


def test_requested_updates_keep_the_local_map(monkeypatch):
    feed = Localizer.feed

    def request_and_feed(localizer, record):
        localizer.request_update()
        return feed(localizer, record)

    monkeypatch.setattr(Localizer, "feed", request_and_feed)
    world, route = worlds.warehouse(1200), Route.around(worlds.WAREHOUSE_LAP, 35, speed=1)
    drive = Drive(route, Wheels(), Laser(worlds.rearranged(world, 0.2, route, 16)), seed=16)
    assert_tracking(localize(drive, map=world), 0.15)


def test_correction_by_fixes_is_not_taken_for_wheel_slip():
    world = worlds.floor(60, 6, [(0, 2, 31, 0.1), (32, 2, 28, 0.1)])
    sensors = Wheels(creep=1e-4), Laser(world, reach=3.5), Fixes(sigma=0.1)
    run = localize(Drive(Route.starting(29, 1).stand(15), *sensors, seed=1), start=Pose(29.6, 1))
    assert run.errors[-1] < 0.1


def test_true_initial_pose_is_not_displaced_on_a_thick_map():
    run = localize(create_drive(route=LAP.until(5)), map=map_errors.thicken_walls(OFFICE, 0.5))
    assert run.errors.max() < 0.1
