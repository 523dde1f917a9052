"""Deskewing, and detection of a lidar driver's beam order."""

import logging
import math
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from support import localize

from pf_localization.models.lidar import sweep_timing
from pf_localization.models.records import SECOND, InitialPose, Scan
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels, mount
from pf_localization.simulation.worlds import office

pytestmark = pytest.mark.usefixtures("without_scale_search")

OFFICE = office()
SWEEP_S = 0.15
DIRECTION = "scan_time_direction/scan/laser"


def create_route(turn_count=8):
    route = Route.starting(4, 7, speed=1.0)
    for turn in (1, -1) * (turn_count // 2):
        route = route.move(1).move(turn=turn * math.pi, seconds=2)
    return route


SHORT_ROUTE = create_route(4)  # 12 s, of which the detection of the beam order needs 6 s


def create_lidar(**options):
    return Laser(OFFICE, **{"sweep": SWEEP_S, "span": math.tau} | options)


def create_drive(*lidars, route=None, **wheel_options):
    return Drive(route or create_route(), Wheels(rate=50, **wheel_options), *lidars, seed=1)


def reverse_beams(scan):
    return replace(
        scan,
        ranges=scan.ranges[::-1],
        angle_min=scan.angle_min + scan.angle_increment * (len(scan.ranges) - 1),
        angle_increment=-scan.angle_increment,
    )


def stamp_last_beam(scan):
    duration_ns = round(scan.time_increment * (len(scan.ranges) - 1) * SECOND)
    return replace(scan, stamp=scan.stamp + duration_ns)


def negate_time_increment(scan):
    return replace(scan, time_increment=-scan.time_increment)


def localize_with_driver(drive, *conversions, topic="scan"):
    """Apply `conversions` to the scans on `topic`. Return the run and its learned values."""
    records = list(drive)
    for convert in conversions:
        records = [
            convert(record) if isinstance(record, Scan) and record.topic == topic else record
            for record in records
        ]
    run = localize(drive, records=sorted(records, key=lambda record: record.stamp))
    return run, run.localizer.get_diagnostics().learned


@pytest.mark.parametrize(
    ("roll", "conversions", "expected_direction", "expected_change_count"),
    [  # Each roll has both directions, and both change counts.
        (0, (), 1, 0),
        (math.pi, (stamp_last_beam, reverse_beams, negate_time_increment), -1, 0),
        (0, (reverse_beams,), -1, 1),
        (math.pi, (negate_time_increment,), 1, 1),
    ],
)
def test_beam_order_is_detected(
    caplog, roll, conversions, expected_direction, expected_change_count
):
    caplog.set_level(logging.INFO, "pf_localization")
    drive = create_drive(create_lidar(mount=mount(0.2, yaw=1, roll=roll)), route=SHORT_ROUTE)
    run, learned = localize_with_driver(drive, *conversions)
    assert learned[DIRECTION] == expected_direction
    assert caplog.text.count("changing scan_time_direction") == expected_change_count
    converged = run.slice_time(6)
    assert converged.rmse < 0.035
    assert np.median(converged.yaw_errors) < 0.02


@pytest.mark.parametrize(("conversions", "expected_direction"), [((), 1), ((reverse_beams,), -1)])
def test_beam_order_detection_is_independent_of_the_stamp(conversions, expected_direction):
    drive = create_drive(create_lidar(), route=SHORT_ROUTE)
    _, learned = localize_with_driver(drive, stamp_last_beam, *conversions)
    assert learned[DIRECTION] == expected_direction


def test_beam_order_is_detected_per_lidar_and_persists_after_a_new_initial_pose():
    rear_lidar = create_lidar(topic="rear_scan", frame="rear")
    drive = create_drive(create_lidar(), rear_lidar, route=SHORT_ROUTE)
    run, learned_before = localize_with_driver(drive, reverse_beams, topic="rear_scan")
    run.localizer.feed(InitialPose(0, drive.route.end))
    run.localizer.request_update()
    for learned in learned_before, run.localizer.get_diagnostics().learned:
        assert (learned[DIRECTION], learned["scan_time_direction/rear_scan/rear"]) == (1, -1)


@pytest.mark.parametrize(
    ("sigma", "wheel_options"),
    [(0.05, {}), (0.01, {"noise": 0.1}), (0.01, {"scale": 1.2, "drift": 0.1})],
)
def test_standard_timing_is_kept_with_noisy_sensors(caplog, sigma, wheel_options):
    caplog.set_level(logging.INFO, "pf_localization")
    localize_with_driver(
        create_drive(create_lidar(sigma=sigma), route=SHORT_ROUTE, **wheel_options)
    )
    assert "changing scan_time_direction" not in caplog.text


def test_unsigned_odometry_in_reverse_gear_keeps_the_beam_order(caplog):
    caplog.set_level(logging.INFO, "pf_localization")
    drive = create_drive(create_lidar(), route=Route.starting(16, 7, speed=1.0).move(-12), scale=-1)
    assert localize(drive).rmse < 0.5
    assert "changing scan_time_direction" not in caplog.text


def test_undistorted_scans_with_a_time_increment_are_not_deskewed():
    drive = create_drive(create_lidar(sweep=0))
    run, learned = localize_with_driver(drive, lambda scan: replace(scan, time_increment=1e-3))
    assert learned[DIRECTION] == 0
    assert run.slice_time(10).rmse < 0.035


@pytest.mark.parametrize("time_increment", [0, math.nan, math.inf, 0.2, -1e30])
def test_invalid_time_increment_disables_deskewing(caplog, time_increment):
    drive = create_drive(create_lidar(sweep=0), route=Route.starting(4, 7).move(2).move(turn=2))
    run, learned = localize_with_driver(
        drive, lambda scan: replace(scan, time_increment=time_increment)
    )
    assert run.rmse < 0.035
    assert DIRECTION not in learned
    assert caplog.text.count("not deskewed") == (time_increment != 0)


def test_few_scans_are_tested_once_the_order_is_confirmed():
    drive = create_drive(create_lidar())
    with mock.patch.object(sweep_timing, "refine_poses", wraps=sweep_timing.refine_poses) as spy:
        run, _ = localize_with_driver(drive)
    assert spy.call_count / 3 < 0.1 * run.localizer.get_diagnostics().update_count
