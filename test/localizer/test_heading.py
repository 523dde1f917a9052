import math
from dataclasses import replace

import numpy as np
import pytest
from support import localize

from pf_localization.errors import InputError, UnusableError
from pf_localization.formats.heading_messages import HeadingConverter
from pf_localization.formats.settings_registry import load_settings
from pf_localization.models.heading.sensor import compute_base_yaw
from pf_localization.models.records import Heading, Imu
from pf_localization.offline.job import ReplayJob
from pf_localization.offline.recording import MessageBuilder, write_bag
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.inertial import Compass, InertialSensor
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Gnss, Wheels, mount

WHEELS = Wheels(rate=10, scale=1.03, drift=0.015)
RTK = Gnss(sigma=0.02, mount=mount(-0.5, 0.2, 1))
DUAL_ANTENNA = Compass(rate=5, sigma=0.005)
SETTINGS = {"datum": RTK.datum}
START = Route.starting(3, 4, 2, speed=1).stand(2)


def localize_outdoors(route, *sensors, settings=None):
    return localize(Drive(route, *sensors, seed=1), SETTINGS | (settings or {}), start=None)


@pytest.mark.parametrize("convention", ["enu", "ned", "compass"])
@pytest.mark.parametrize(
    "extrinsics", [mount(), mount(yaw=1.5), mount(yaw=-2, roll=math.pi), mount(yaw=1, roll=1.2)]
)
def test_base_yaw_is_recovered_in_each_convention_and_mount(convention, extrinsics):
    heading = list(Drive(START, Compass(convention=convention, mount=extrinsics, sigma=0)))[1]
    assert compute_base_yaw(heading, extrinsics, convention) == pytest.approx(2, abs=1e-6)


def test_parked_rtk_robot_tracks_within_2_seconds_and_keeps_its_yaw():
    compass = replace(DUAL_ANTENNA, convention="compass", heading=0.7, offset=1, mount=mount(yaw=2))
    settings = {"heading_convention": "compass", "datum_heading": 0.7, "heading_offset": -1}
    run = localize_outdoors(
        START.stand(10), WHEELS, replace(RTK, heading=0.7), compass, settings=settings
    ).slice_time(2)
    assert run.get_state_fraction("tracking") == 1
    assert run.yaw_errors.max() < 0.05
    assert run.errors.max() < 0.06
    assert np.sqrt(run.covariances[-1, 2, 2]) == pytest.approx(0.1, rel=0.2)  # the offset's prior


def test_offset_is_learned():
    route = START.move(6).move(4, turn=1.5)
    run = localize_outdoors(route, WHEELS, RTK, replace(DUAL_ANTENNA, offset=0.12))
    diagnostics = run.localizer.get_diagnostics()
    assert diagnostics.learned["heading_offset/heading"] == pytest.approx(-0.12, abs=0.03)
    assert diagnostics.warnings == []
    assert run.slice_time(8).yaw_errors.max() < 0.04


def test_heading_does_not_confirm_the_position_when_fixes_stop():
    rtk = replace(RTK, active=lambda time, _: time < 4)
    run = localize_outdoors(START.move(8), WHEELS, rtk, DUAL_ANTENNA)
    assert run.slice_time(2, 4).get_state_fraction("tracking") == 1
    assert run.slice_time(7.5).get_state_fraction("tracking") == 0


def test_heading_removes_the_drift_of_dead_reckoning():
    run = localize(Drive(START.move(20), WHEELS, DUAL_ANTENNA, seed=1))
    assert run.yaw_errors.max() < 0.1  # the odometry's reaches 0.3


def test_correlated_headings_at_200_hz_do_not_give_overconfidence():
    compass = Compass(rate=200, sigma=0.005, bias=0.04)
    settings = {"heading_offset_spread": 0.001}
    run = localize_outdoors(START.stand(6), WHEELS, RTK, compass, settings=settings)
    assert run.localizer.get_diagnostics().update_count < 8 * (12 + RTK.rate)
    assert np.sqrt(run.covariances[-1, 2, 2]) > 0.02


def test_heading_corrects_skid_steer_odometry():
    route = START.move(3).move(turn=-2).move(3)
    run = localize_outdoors(route, replace(WHEELS, yaw_scale=1.9), RTK, DUAL_ANTENNA).slice_time(3)
    assert run.get_state_fraction("tracking") == 1
    assert run.errors.max() < 0.2
    assert run.localizer.get_diagnostics().warnings == []


def test_magnetic_disturbance_is_named_and_ignored_until_it_ends():
    compass = Compass(rate=5, sigma=0.02, disturbance=lambda time: 0.8 * (5 < time < 9))
    run = localize_outdoors(START.move(6.5), WHEELS, RTK, compass)
    (warning,) = run.localizer.get_diagnostics().warnings
    assert warning.startswith("the heading on heading differs from the ")
    run = localize_outdoors(START.move(15), WHEELS, RTK, compass).slice_time(2)
    assert run.localizer.get_diagnostics().warnings == []
    assert run.get_state_fraction("tracking") == 1
    assert run.yaw_errors.max() < 0.12


@pytest.mark.parametrize(
    ("fields", "reason", "detail"),
    [
        ({"orientation": (0, 0, 0, 0)}, "no orientation", "quaternion is (0, 0, 0, 0)"),
        ({"orientation": (0, 0, math.nan, 1)}, "not finite", "quaternion is (0, 0, nan, 1)"),
        ({"yaw_variance": 1000.0}, "no heading", "orientation_covariance[8] is 1000"),
        ({"yaw_variance": math.nan}, "not finite", "orientation_covariance[8] is nan"),
        ({"sensor_frame": "unknown"}, "no transform", "to 'unknown'"),
    ],
)
def test_invalid_heading_is_dropped_with_its_value(fields, reason, detail):
    drive = Drive(START, WHEELS, DUAL_ANTENNA)
    records = [replace(item, **fields) if isinstance(item, Heading) else item for item in drive]
    topic = localize(drive, records=records).localizer.get_diagnostics().topics["heading"]
    assert (topic.used, [*topic.dropped]) == (0, [reason])
    assert detail in topic.drop_details[reason]


def test_imu_message_without_an_orientation_is_dropped():
    builder, type_name = MessageBuilder(), "sensor_msgs/msg/Imu"
    message = builder.build_message(Imu(1, "imu", "imu_link", (0.0, 0.0, 0.0)))
    payload = bytes(builder.store.serialize_cdr(message, type_name))
    with pytest.raises(UnusableError, match=r"orientation_covariance\[0\] is -1"):
        HeadingConverter("imu", type_name)(payload, 0)


def test_unknown_heading_type_is_rejected():
    with pytest.raises(InputError, match="heading_type must be one of"):
        load_settings({"heading_type": "Float64"})


@pytest.mark.parametrize(
    ("overrides", "expected_topic"), [({}, "/heading"), ({"heading_topic": "imu"}, "/imu")]
)
def test_replay_takes_an_imu_as_a_heading_only_if_it_is_named(tmp_path, overrides, expected_topic):
    imu = InertialSensor(rate=50, has_orientation=True)
    write_bag(tmp_path / "bag", Drive(START, WHEELS, RTK, imu, Compass(reports_variance=False)))
    with ReplayJob(tmp_path / "bag", values=overrides).open() as job:
        records = list(job.stream.read_records())
    assert [item.topic for item in records if isinstance(item, Heading)] == 21 * [expected_topic]
    assert sum(isinstance(item, Imu) for item in records) == 101
