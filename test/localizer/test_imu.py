"""Gyro fusion, levelling and faulty IMUs, on simulated drives."""

import math
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support import localize

from pf_localization.localizer import Localizer
from pf_localization.models.records import SECOND, Imu
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.inertial import InertialSensor
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels, mount, stamp_to_time
from pf_localization.simulation.worlds import OFFICE_LAP, office

LOOP = Route.starting(0, 0).stand(3).through((2, 0), (2, 2), (0, 2), (0, 4))
FEW_PARTICLES = {"min_particles": 50, "max_particles": 50}


@cache
def create_loop_drive(**options):
    drive = Drive(LOOP, Wheels(yaw_scale=1.9), InertialSensor(rate=25, **options))
    return drive, list(drive)


def dead_reckon(change=lambda reading: reading, **options):
    """Drive LOOP on skid-steer wheels. `change` edits each IMU reading, or returns None."""
    drive, records = create_loop_drive(**options)
    records = (change(record) if isinstance(record, Imu) else record for record in records)
    return localize(drive, FEW_PARTICLES, records=filter(None, records))


def get_imu_report(run):
    diagnostics = run.localizer.get_diagnostics()
    return " ".join([*diagnostics.warnings, *diagnostics.topics["imu"].drop_details.values()])


def scale_field(name, factor):
    return lambda reading: replace(
        reading, **{name: tuple(factor * value for value in getattr(reading, name))}
    )


def change_between(start_s, end_s, change):
    return lambda reading: (
        change(reading) if start_s < stamp_to_time(reading.stamp) < end_s else reading
    )


@cache
def get_wheel_yaw_error():
    return dead_reckon(lambda _: None).yaw_errors.max()


@pytest.mark.parametrize("seed", range(4))
def test_gyro_replaces_skid_steer_yaw_in_any_mount(seed):
    roll, pitch, yaw = np.random.default_rng(seed).uniform(-3, 3, 3)
    run = dead_reckon(mount=mount(roll=roll, pitch=pitch, yaw=yaw), gyro_bias=(0.01, -0.02, 0.015))
    assert get_wheel_yaw_error() > 2
    assert run.yaw_errors.max() < 0.05
    assert get_imu_report(run) == ""


def test_map_to_odom_completes_the_raw_odometry():
    drive, records = create_loop_drive()
    estimate = localize(drive, FEW_PARTICLES, records=records).localizer.estimate()
    wheels = next(record for record in reversed(records) if record.topic == "odom")
    assert estimate.map_to_odom.compose(wheels.pose) == pytest.approx(estimate.pose)


def test_bias_is_learned_at_standstill_and_the_pose_holds():
    route = Route.starting(0, 0).stand(20)
    run = localize(
        Drive(route, Wheels(), InertialSensor(rate=25, gyro_bias=(0, 0, 0.05))), FEW_PARTICLES
    )
    assert run.localizer.get_diagnostics().learned["gyro_bias"] == pytest.approx(0.05, abs=5e-4)
    assert run.yaw_errors.max() < 0.02
    assert np.ptp(run.slice_time(2).poses[:, 2]) < 1e-9


def test_wheels_reveal_a_large_bias_without_a_standstill():
    route = Route.starting(0, 0).move(turn=1).move(20)
    run = localize(
        Drive(route, Wheels(noise=0), InertialSensor(rate=25, gyro_bias=(0, 0, 0.04))),
        FEW_PARTICLES,
    )
    assert run.localizer.get_diagnostics().learned["gyro_bias"] == pytest.approx(0.04, abs=0.01)


def test_scans_calibrate_bias_and_scale_while_driving():
    imu = InertialSensor(rate=25, gyro_bias=(0, 0, 0.004), gyro_scale=1.04)
    route = Route.around(OFFICE_LAP, 8, speed=1).move(turn=9).move(turn=-9)
    run = localize(Drive(route, Wheels(yaw_scale=1.9), Laser(office()), imu))
    learned = run.localizer.get_diagnostics().learned
    assert learned["gyro_scale_error"] == pytest.approx(1 / 1.04 - 1, abs=0.01)
    assert learned["gyro_bias"] == pytest.approx(0.004, abs=0.002)
    assert run.rmse < 0.04


@pytest.mark.parametrize("has_orientation", [False, True])
def test_roll_and_pitch_level_the_scans(has_orientation):
    route = Route.starting(*OFFICE_LAP[0]).stand(2).through(*OFFICE_LAP[1:]).until(14)
    route = route.tilt(lambda time: (0.0, 0.25 * math.sin(max(time - 2, 0))))
    imu = InertialSensor(rate=50, has_orientation=has_orientation, yaw_offset=1)
    run = localize(Drive(route, Wheels(), Laser(office(), mount=mount(z=0.5)), imu))
    assert run.rmse < 0.03  # The lidar swings by 0.12 m, and its beams reach the floor at 2 m.
    assert run.get_state_fraction("tracking") == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (scale_field("angular_velocity", 57.3), "angular_velocity .* deg/s"),
        (scale_field("linear_acceleration", 1 / 9.81), r"linear_acceleration averages 1\.0.* in g"),
        (
            lambda reading: replace(reading, orientation=(0, 0, 0, 0)),
            r"orientation is \(0, 0, 0, 0\)",
        ),
        (lambda reading: replace(reading, sensor_frame="gyro"), "'gyro' has no transform"),
        (scale_field("linear_acceleration", math.nan), r"linear_acceleration is \(nan"),
        (
            change_between(7.0, 7.1, scale_field("angular_velocity", math.nan)),
            r"angular_velocity is \(nan",
        ),
        (change_between(7.0, 7.05, scale_field("angular_velocity", 1e4)), "beyond 35 rad/s"),
        (scale_field("linear_acceleration", 0), "^$"),  # Gravity has been removed.
    ],
)
def test_recoverable_fault_is_named_and_the_gyro_is_used(change, message):
    run = dead_reckon(change)
    assert re.search(message, get_imu_report(run))
    assert run.yaw_errors.max() < get_wheel_yaw_error() / 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (scale_field("angular_velocity", -1), "turns -0.5"),
        (scale_field("angular_velocity", 0), "turns 0 times"),
        (lambda reading: replace(reading, stamp=reading.stamp + 500 * SECOND), "stamp is ahead"),
        (lambda reading: replace(reading, stamp=reading.stamp - 50 * SECOND), "stamp is behind"),
        (
            lambda reading: None if round(stamp_to_time(reading.stamp) * 25) % 12 else reading,
            "stepped by 0.48 s",
        ),
    ],
)
def test_unusable_gyro_is_named_and_does_no_harm(change, message):
    run = dead_reckon(change)
    assert message in get_imu_report(run)
    assert run.yaw_errors.max() < get_wheel_yaw_error() + 0.03


@pytest.mark.parametrize(
    "change", [lambda _: None, lambda reading: replace(reading, angular_velocity=(0.0, 0.0, 0.3))]
)
def test_wheels_take_over_from_a_silent_or_frozen_gyro(change):
    drive = Drive(LOOP, Wheels(noise=0), InertialSensor(rate=25))
    change = change_between(10, math.inf, change)
    records = (change(record) if isinstance(record, Imu) else record for record in drive)
    assert localize(drive, FEW_PARTICLES, records=filter(None, records)).yaw_errors.max() < 0.15


def test_second_gyro_is_dropped_until_the_first_is_silent():
    localizer = Localizer()
    for step in range(40):
        for topic in ("first", "second")[step >= 10 :]:
            localizer.feed(Imu(step * SECOND // 10, topic, "", (0.0, 0.0, 0.0)))
    second = localizer.get_diagnostics().topics["second"]
    assert (second.dropped, second.used) == ({"second gyro": 19}, 21)


def test_gyro_and_accelerometer_may_have_separate_topics():
    drive, records = create_loop_drive(mount=mount(roll=-math.pi / 2, yaw=-math.pi / 2))

    def split_readings():
        for record in records:
            if isinstance(record, Imu):
                yield replace(record, topic="accel", sensor_frame="accel", angular_velocity=None)
                yield replace(record, sensor_frame="gyro", linear_acceleration=None)
            else:
                yield record

    assert localize(drive, FEW_PARTICLES, records=split_readings()).yaw_errors.max() < 0.05


def add_bias(bias):
    return lambda reading: replace(
        reading, angular_velocity=tuple(np.add(reading.angular_velocity, (0, 0, bias)).tolist())
    )


def shift_stamp(shift_s):
    return lambda reading: replace(reading, stamp=reading.stamp + round(shift_s * SECOND))


@pytest.mark.parametrize(
    ("change", "message"),
    [(add_bias(0.15), "0.15 rad/s at standstill"), (shift_stamp(1), "stamp is ahead")],
)
def test_gyro_that_passes_the_ratio_test_is_refused_for_its_bias_or_clock(change, message):
    drive = Drive(Route.starting(0, 0).stand(4).move(turn=3).stand(3), Wheels(noise=0))
    records = Drive(drive.route, *drive.sensors, InertialSensor(rate=25))
    records = (change(record) if isinstance(record, Imu) else record for record in records)
    run = localize(drive, FEW_PARTICLES, records=records)
    assert message in get_imu_report(run)
    assert run.yaw_errors.max() < 0.05


def test_bias_step_does_not_spin_a_parked_robot_and_is_learned():
    drive = Drive(
        Route.starting(0, 0).stand(2).move(turn=1).stand(25), Wheels(), InertialSensor(rate=25)
    )
    change = change_between(5, math.inf, add_bias(0.04))
    records = (change(record) if isinstance(record, Imu) else record for record in drive)
    run = localize(drive, FEW_PARTICLES, records=records)
    assert run.yaw_errors.max() < 0.15
    assert run.localizer.get_diagnostics().learned["gyro_bias"] == pytest.approx(0.04, abs=0.002)
    assert get_imu_report(run) == ""


def test_single_old_reading_does_not_rotate_the_pose():
    drive, records = create_loop_drive()
    change = change_between(16, 16.05, shift_stamp(-0.32))
    records = sorted(records, key=lambda item: item.stamp + (item.topic == "odom") * SECOND // 10)
    records = (change(record) if isinstance(record, Imu) else record for record in records)
    assert localize(drive, FEW_PARTICLES, records=records).yaw_errors.max() < 0.3


def test_wrong_transform_does_not_tilt_the_scans():
    imu = InertialSensor(rate=25, frame="", mount=mount(pitch=0.5))
    run = localize(Drive(Route.around(OFFICE_LAP, 6), Wheels(), Laser(office()), imu))
    assert "never been within 3°" in get_imu_report(run)
    assert run.errors.max() < 0.05
