"""A lidar robot with no odometry, and one whose odometry fails."""

from dataclasses import replace
from functools import cache

import pytest
from support import localize

from pf_localization.errors import InputError
from pf_localization.localizer import Localizer
from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.records import SECOND, Odometry, PositionFix, Scan, Transform
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.inertial import InertialSensor
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Wheels, stamp_to_time, time_to_stamp
from pf_localization.simulation.worlds import OFFICE_LAP, corridor, office

INTERNAL = {"odometry_source": "internal"}
DRIVE = Drive(Route.around(OFFICE_LAP, 16, speed=1), Wheels(), Laser(office()))


@cache
def get_all_records():
    return list(DRIVE)


def remove_records(record_type, start_s=-1.0, end_s=1e3, records=None):
    return [
        record
        for record in records or get_all_records()
        if not (isinstance(record, record_type) and start_s < stamp_to_time(record.stamp) < end_s)
    ]


def get_largest_tracking_error(run):
    return run.errors[run.states == "tracking"].max()


@pytest.mark.parametrize("start", [True, None])
def test_lidar_alone_finds_and_tracks_the_pose(start):
    run = localize(DRIVE, INTERNAL, start=start, records=remove_records(Odometry))
    assert run.slice_time(3).get_state_fraction("tracking") == 1
    assert get_largest_tracking_error(run) < 0.08
    _, child, odometry = run.localizer.create_odometry_transform()
    expected = DRIVE.route.start.get_relative_pose(Pose(*run.truth[-1]))
    assert (child, odometry) == ("base_link", pytest.approx(expected, abs=0.1))


def test_gyro_guides_scan_odometry_through_fast_turns():
    route = Route.around(OFFICE_LAP, 3).move(turn=6, seconds=1.5).move(turn=-6, seconds=1.5)
    run = localize(Drive(route, Laser(office()), InertialSensor(rate=50)), INTERNAL)
    assert run.get_state_fraction("tracking") == 1
    assert run.yaw_errors.max() < 0.05


def test_corridor_without_odometry_is_not_confirmed():
    route = Route.starting(40, 1, speed=1).move(1).stand(7)
    run = localize(Drive(route, Laser(corridor())), INTERNAL)
    assert "tracking" not in run.slice_time(3.5).states
    assert run.inside_95 > 0.9


def test_corridor_end_does_not_confirm_a_pose_that_has_drifted_to_it():
    run = localize(Drive(Route.starting(3, 1, speed=2).move(28), Laser(corridor())), INTERNAL)
    assert "tracking" not in run.slice_time(3.5).states


def test_external_source_waits_for_odometry_that_starts_late():
    run = localize(DRIVE, records=remove_records(Odometry, end_s=4))
    assert run.times[0] >= 4
    assert run.localizer.create_odometry_transform() is None


@pytest.mark.parametrize("is_reset", [False, True])
def test_scans_take_over_from_failed_odometry_and_hand_back(is_reset, caplog):
    records = [
        replace(record, pose=Pose(30, -20, 1).compose(record.pose))
        if is_reset and isinstance(record, Odometry) and record.stamp > time_to_stamp(8)
        else record
        for record in remove_records(Odometry, 4, 11)
    ]
    run = localize(DRIVE, records=records)
    assert run.get_state_fraction("tracking") == 1
    assert len(run.slice_time(6, 10).times) >= 19
    assert run.errors.max() < 0.08
    diagnostics = run.localizer.get_diagnostics()
    assert (diagnostics.warnings, diagnostics.topics["scan"].dropped) == ([], {})
    assert "odometry has stopped" in caplog.text
    wheels = next(record for record in reversed(records) if isinstance(record, Odometry))
    assert run.localizer.estimate().odometry == wheels.pose


def test_delayed_burst_of_odometry_is_no_clock_jump():
    def get_arrival(record):
        is_delayed = isinstance(record, Odometry) and 4 < stamp_to_time(record.stamp) < 9
        return time_to_stamp(9) if is_delayed else record.stamp

    run = localize(DRIVE, records=sorted(get_all_records(), key=get_arrival))
    assert run.get_state_fraction("tracking") == 1
    assert run.errors.max() < 0.08


def test_frozen_scan_is_no_standstill(caplog):
    records, frozen = remove_records(Odometry), None
    for index, record in enumerate(records):
        if isinstance(record, Scan) and 3 < stamp_to_time(record.stamp) < 10:
            frozen = frozen or record
            records[index] = replace(frozen, stamp=record.stamp)
    run = localize(DRIVE, INTERNAL, records=records)
    assert "tracking" not in run.slice_time(7, 9.9).states
    assert run.localizer.get_diagnostics().topics["scan"].dropped == {"frozen": 33}
    assert "is frozen" in caplog.text
    assert run.states[-1] == "tracking"
    assert get_largest_tracking_error(run.slice_time(7)) < 0.1


def test_noise_free_scans_of_a_parked_robot_are_not_frozen():
    drive = Drive(Route.starting(10, 2, 1.0).stand(2), Laser(office(), sigma=0))
    run = localize(drive, INTERNAL)
    assert run.localizer.get_diagnostics().topics["scan"].dropped == {}


def test_pose_is_found_again_after_a_scan_outage():
    run = localize(DRIVE, INTERNAL, records=remove_records(Scan, 3, 10, remove_records(Odometry)))
    assert run.states[-1] == "tracking"
    assert get_largest_tracking_error(run) < 0.1


@pytest.mark.parametrize("shift_s", [-1000, 1000])
def test_clock_jump_is_followed_and_a_single_outlier_is_dropped(shift_s):
    records = [
        replace(record, stamp=record.stamp + shift_s * SECOND)
        if isinstance(record, Scan) and (index == 20 or index > 50)
        else record
        for index, record in enumerate(remove_records(Odometry))
    ]
    localizer = localize(DRIVE, INTERNAL, records=records).localizer
    assert sum(localizer.get_diagnostics().topics["scan"].dropped.values()) == 3
    estimate = localizer.estimate()
    assert estimate.state == "tracking"
    error = estimate.pose.get_relative_pose(DRIVE.truth(estimate.stamp - shift_s * SECOND))
    assert error == pytest.approx((0, 0, 0), abs=0.1)


def test_own_transform_is_ignored_and_another_publisher_takes_over():
    offset = Transform(0, Transform3D((0.1, 0.0, 0.2)), "base_footprint", "base_link", static=True)
    localizer = localize(
        DRIVE, INTERNAL, records=[offset, *remove_records(Odometry)[:15]]
    ).localizer
    stamp, child, pose = localizer.create_odometry_transform()
    assert child == "base_footprint"
    assert pose.compose(offset.transform.pose) == pytest.approx(localizer.estimate().odometry)
    localizer.feed(Transform(stamp, Transform3D.from_pose(pose), "odom", child))
    assert localizer.create_odometry_transform() == (stamp, child, pose)

    before = localizer.estimate().pose
    for step in 1, 2:
        localizer.feed(Transform(stamp + step * 1000, Transform3D((9.0, 9.0, 0.0)), "odom", child))
    assert localizer.create_odometry_transform() is None
    assert "another node publishes TF" in localizer.get_diagnostics().warnings[0]
    assert localizer.estimate().pose == pytest.approx(before, abs=0.11)


def test_odometry_source_cannot_change():
    localizer = Localizer()
    with pytest.raises(InputError, match="odometry_source cannot change"):
        localizer.reconfigure(localizer.settings.with_overrides(INTERNAL))


def test_odometry_with_more_latency_than_the_scans_resumes():
    def get_arrival(record):
        return record.stamp + isinstance(record, Odometry) * SECOND // 4

    run = localize(DRIVE, records=sorted(remove_records(Odometry, 4, 7), key=get_arrival))
    assert run.localizer.get_diagnostics().warnings == []
    assert run.errors.max() < 0.08


def test_single_future_stamp_is_no_odometry_failure(caplog):
    records = list(Drive(DRIVE.route.until(5), Wheels(rate=2), Laser(office())))
    index = next(
        index
        for index, record in enumerate(records)
        if isinstance(record, Scan) and stamp_to_time(record.stamp) > 2.3
    )
    records[index] = replace(records[index], stamp=records[index].stamp + 5 * SECOND)
    assert localize(DRIVE, records=records).errors.max() < 0.08
    assert "odometry has stopped" not in caplog.text


@pytest.mark.parametrize(("settings", "shift_s"), [({}, 5), (INTERNAL, 5), (INTERNAL, -500)])
def test_sensor_on_another_clock_does_not_displace_the_lidar(settings, shift_s):
    drive = Drive(DRIVE.route.until(6), *DRIVE.sensors, Fixes(rate=20, phase=0.01))
    records = [
        replace(record, stamp=record.stamp + shift_s * SECOND)
        if isinstance(record, PositionFix)
        else record
        for record in remove_records(Odometry, -1 if settings else 2, records=list(drive))
    ]
    run = localize(drive, settings, records=records)
    assert run.localizer.get_diagnostics().topics["scan"].dropped == {}
    assert run.get_state_fraction("tracking") == 1
    assert run.errors.max() < 0.08
