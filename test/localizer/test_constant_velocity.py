"""Localization from ranges or fixes alone, and its takeover from failed odometry."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support import localize

from pf_localization.models.records import BeaconRange
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.inertial import Compass, InertialSensor
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Gnss, Radio, Wheels, mount, stamp_to_time
from pf_localization.simulation.worlds import corridor

INTERNAL = {"odometry_source": "internal"}
LAP = (2, 2), (14, 2), (14, 8), (2, 8)
BEACONS = {"a": (0, 1, 2), "b": (17, 0, 2.5), "c": (20, 12, 2), "d": (4, 10, 0.5)}
UNIFORM_YAW_VARIANCE = math.pi**2 / 3


def create_lap(duration_s):
    return Route.around(LAP, duration_s, speed=1)


def create_outage(start_s, end_s):
    return lambda time_s, _: not start_s < time_s < end_s


def get_max_tracking_error(run):
    return run.errors[run.states == "tracking"].max(initial=0)


def assert_yaw_consistent(run):
    assert (run.yaw_errors < 4 * np.sqrt(run.covariances[:, 2, 2])).all()


def test_ranges_alone_track_the_position_with_an_unknown_yaw():
    drive = Drive(create_lap(20), Radio(BEACONS))
    run = localize(drive, INTERNAL, start=None).slice_time(2.5)
    assert set(run.states) == {"tracking"}
    assert run.rmse < 0.2
    run.assert_covariance_consistent(0.9)
    assert run.covariances[:, 2, 2] == pytest.approx(UNIFORM_YAW_VARIANCE, rel=0.01)
    diagnostics = run.localizer.get_diagnostics()
    assert not diagnostics.missing_inputs + diagnostics.warnings


def test_searching_without_odometry_asks_for_no_heading():
    run = localize(Drive(create_lap(1), Radio(BEACONS)), INTERNAL, start=None)
    assert run.states[-1] == "searching"
    assert not run.localizer.get_diagnostics().missing_inputs


def test_tag_height_is_learned():
    # The tag has no frame, so TF does not give its height.
    drive = Drive(create_lap(10), Radio(BEACONS, rate=20, sigma=0.03, mount=mount(z=1.2)))
    records = [replace(record, sensor_frame="") for record in drive]
    run = localize(drive, INTERNAL, records=records)
    assert run.localizer.get_diagnostics().learned["range_sensor_height"] == pytest.approx(
        1.2, abs=0.4
    )
    assert run.rmse < 0.15


@pytest.mark.parametrize(
    ("route", "sensor", "max_rmse"),
    [
        (Route.starting(0, 0).stand(20), Fixes(), 0.22),
        (create_lap(20), Fixes(), 0.3),
        (create_lap(20), Fixes(sigma=0.02, rate=1), 0.04),
        (Route.starting(0, 0, speed=30).move(300).move(300, 0, 0.6), Fixes(sigma=1), 1.0),
        (Route.starting(0, 0, speed=30).move(600), Gnss(rate=1, sigma=0.5, bias=1.5), 3.5),
    ],
    ids=["parked", "walker", "rtk", "car", "biased_gnss"],
)
def test_fixes_alone_need_no_tuning(route, sensor, max_rmse):
    settings = INTERNAL | {"datum": list(Gnss().datum)}
    run = localize(Drive(route, sensor), settings, start=None).slice_time(7)
    assert set(run.states) == {"tracking"}
    assert run.rmse < max_rmse
    run.assert_covariance_consistent(0.8)


def test_sensor_without_a_kalman_update_is_applied_by_sampling():
    settings = INTERNAL | {"position_model": "gaussian", "position_noise": 0.3}
    run = localize(Drive(create_lap(16), Fixes()), settings, start=None).slice_time(3)
    assert set(run.states) == {"tracking"}
    assert run.rmse < 0.33
    run.assert_covariance_consistent(0.8)


def test_late_fixes_are_applied_at_their_stamps():
    route = Route.starting(0, 0, speed=10).move(80)
    drive = Drive(route, Fixes(sigma=0.05), Fixes(sigma=0.05, topic="late", phase=0.1))
    records = sorted(drive, key=lambda record: record.stamp + 2e8 * (record.topic == "late"))
    run = localize(drive, INTERNAL, records=records).slice_time(2, 7.5)
    assert run.rmse < 0.06
    assert run.localizer.get_diagnostics().topics["late"].used > 30


@pytest.mark.parametrize(("yaw_sigma", "expected_error"), [(0.0, 1.0), (0.03, 0.0)])
def test_covariance_covers_the_lever_arm_unless_yaw_is_measured(yaw_sigma, expected_error):
    fixes = Fixes(sigma=0.03, yaw_sigma=yaw_sigma, frame="antenna", mount=mount(1))
    run = localize(Drive(create_lap(18), fixes), INTERNAL, start=None).slice_time(2)
    assert set(run.states) == {"tracking"}
    assert run.rmse == pytest.approx(expected_error, abs=0.1)
    run.assert_covariance_consistent(0.9)
    assert_yaw_consistent(run)


def test_one_beacon_confirms_no_position():
    run = localize(Drive(create_lap(5), Radio({"a": BEACONS["a"]})), INTERNAL)
    assert "tracking" not in run.slice_time(3.2).states


def test_crossing_the_line_of_the_beacons_loses_the_pose():
    route = Route.starting(8, -4, math.pi / 2, speed=1).move(4).move(0, 0, math.pi).move(5)
    run = localize(Drive(route, Radio({"a": (0, 0, 0), "b": (20, 0, 0)})), INTERNAL)
    assert (run.states[0], run.states[-1]) == ("tracking", "lost")
    assert get_max_tracking_error(run) < 3


def test_collinear_beacons_keep_searching():
    beacons = {"a": (0, -3, 2), "b": (10, -3, 2), "c": (20, -3, 2)}
    run = localize(Drive(create_lap(8), Radio(beacons)), INTERNAL, start=None)
    assert set(run.states) == {"searching"}
    assert run.inside_95 > 0.9


def test_fixes_resolve_the_mirror_ambiguity_of_two_beacons():
    route = Route.starting(8, -4, math.pi / 2, speed=1).move(9)
    drive = Drive(route, Radio({"a": (0, 0, 0), "b": (20, 0, 0)}), Fixes())
    assert set(localize(drive, INTERNAL).states) == {"tracking"}


def test_clustered_beacons_give_an_elongated_covariance():
    beacons = {"a": (0, 0, 2), "b": (0, 2, 2), "c": (2, 0, 0.5), "d": (2, 2, 1)}
    route = Route.starting(25, 10, 1, speed=1).move(8)
    run = localize(Drive(route, Radio(beacons, rate=20, sigma=0.03)), INTERNAL, start=None)
    assert run.states[-1] == "tracking"
    assert run.inside_95 > 0.9
    assert run.major_axis_sigmas[-1] > 0.5


def test_blocked_beacon_is_rejected_and_named():
    drive = Drive(create_lap(12), Radio(BEACONS))
    records = [
        replace(record, distance=record.distance + 2)
        if record.beacon == "a" and stamp_to_time(record.stamp) > 6
        else record
        for record in drive
    ]
    run = localize(drive, INTERNAL, records=records)
    assert set(run.states) == {"tracking"}
    assert run.errors.max() < 0.6
    assert "'a' seems blocked" in run.localizer.get_diagnostics().warnings[0]


def test_swapped_beacons_are_reported_and_not_tracked():
    listed = BEACONS | {"a": BEACONS["b"], "b": BEACONS["a"]}
    run = localize(Drive(create_lap(12), Radio(BEACONS)), INTERNAL, start=None, beacons=listed)
    assert "tracking" not in run.states
    assert "beacon file is inconsistent" in run.localizer.get_diagnostics().warnings[0]


@pytest.mark.parametrize(("sensor", "detection_s"), [(Radio(BEACONS), 2.2), (Fixes(), 3.2)])
def test_kidnap_is_detected_and_recovered(sensor, detection_s):
    drive = Drive(create_lap(4).kidnap(15, 9).stand(7), sensor)
    records = [  # Each beacon has its own topic.
        replace(record, topic=record.beacon) if isinstance(record, BeaconRange) else record
        for record in drive
    ]
    run = localize(drive, INTERNAL, records=records).slice_time(4 + detection_s)
    assert get_max_tracking_error(run) < 1
    assert run.states[-1] == "tracking"


def test_pose_is_verified_after_an_outage():
    drive = Drive(create_lap(22), Radio(BEACONS, active=create_outage(5, 17)))
    run = localize(drive, INTERNAL).slice_time(17)
    assert (run.states[0], run.states[-1]) == ("lost", "tracking")
    assert get_max_tracking_error(run) < 0.6


@pytest.mark.parametrize("sensor", [Radio(BEACONS), Fixes(sigma=0.1)])
def test_failed_odometry_is_replaced_and_resumes_with_an_unknown_yaw(sensor):
    run = localize(Drive(create_lap(22), Wheels(rate=10, active=create_outage(8, 16)), sensor))
    assert set(run.slice_time(0, 15.9).states) == {"tracking"}
    assert (run.slice_time(16.2).states[0], run.states[-1]) == ("searching", "tracking")
    assert get_max_tracking_error(run) < 0.6
    assert_yaw_consistent(run)
    assert run.yaw_errors[-1] < 0.1
    assert not run.localizer.get_diagnostics().warnings


def test_gyro_keeps_the_yaw_through_an_odometry_failure():
    wheels = Wheels(rate=10, active=create_outage(8, 16))
    run = localize(Drive(create_lap(18), wheels, Radio(BEACONS), InertialSensor(rate=20)))
    assert set(run.states) == {"tracking"}
    assert run.yaw_errors.max() < 0.15
    assert_yaw_consistent(run)


def test_takeover_starts_from_the_last_measured_velocity():
    route = Route.starting(0, 0, 1, speed=20).move(160)
    wheels = Wheels(rate=10, noise=0.002, active=create_outage(4, math.inf))
    run = localize(Drive(route, wheels, Fixes(sigma=0.3))).slice_time(4.1)
    assert set(run.states) == {"tracking"}
    assert run.errors.max() < 0.8
    assert math.hypot(*run.localizer.get_velocity()) == pytest.approx(20, abs=0.5)


def test_fixes_track_along_a_corridor_that_scan_odometry_cannot_measure():
    drive = Drive(Route.starting(40, 1, speed=1).move(6), Laser(corridor()), Fixes())
    run = localize(drive, INTERNAL)
    assert set(run.states) == {"tracking"}
    assert run.errors.max() < 0.8
    assert_yaw_consistent(run)


def test_heading_gives_the_yaw_without_odometry():
    drive = Drive(Route.starting(3, 3, 2).stand(2).move(1, 0, 1), Radio(BEACONS), Compass())
    run = localize(drive, INTERNAL, start=None).slice_time(2)
    assert set(run.states) == {"tracking"}
    assert run.yaw_errors.max() < 0.1
    assert run.covariances[-1, 2, 2] < 0.2**2
