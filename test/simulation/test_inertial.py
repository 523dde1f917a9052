import math

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from pf_localization.formats.messages import convert_imu
from pf_localization.formats.tum import read_tum
from pf_localization.models.geometry import yaw_of
from pf_localization.models.records import Heading, Imu, Odometry, Scan
from pf_localization.offline.recording import record
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.inertial import GRAVITY_M_S2, Compass, InertialSensor
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels, mount
from pf_localization.simulation.worlds import floor

IDEAL_IMU = {"rate": 10, "gyro_sigma": 0, "acceleration_sigma": 0}


def select_records(record_type, route, sensor):
    return [item for item in Drive(route, sensor) if isinstance(item, record_type)]


def test_upside_down_imu_on_an_arc_reports_rate_errors_and_centripetal_acceleration():
    route = Route.starting(0, 0, 3).move(4, turn=2, seconds=4)
    sensor = InertialSensor(
        mount=mount(roll=math.pi), gyro_scale=1.1, gyro_bias=(0, 0, 0.01), **IDEAL_IMU
    )
    for sample in select_records(Imu, route, sensor)[5:-5]:
        assert sample.angular_velocity == pytest.approx((0, 0, -0.54), abs=1e-6)
        assert sample.linear_acceleration == pytest.approx((0, -0.5, -GRAVITY_M_S2), abs=0.01)
        assert sample.orientation is None


def test_imu_follows_the_tilt_profile():
    route = Route.starting(0, 0, 1).stand(2).tilt(lambda time: (0, 0.1 * time))
    sensor = InertialSensor(has_orientation=True, yaw_offset=0.5, **IDEAL_IMU)
    sample = select_records(Imu, route, sensor)[10]
    assert sample.angular_velocity == pytest.approx((0, 0.1, 0))
    assert sample.linear_acceleration[0] == pytest.approx(-GRAVITY_M_S2 * math.sin(0.1))
    assert sample.orientation == pytest.approx(mount(yaw=1.5, pitch=0.1).rotation)


@pytest.mark.parametrize(
    ("convention", "expected_yaw"),
    [("enu", 0.6), ("ned", math.pi / 2 - 0.6), ("compass", math.pi / 2 - 0.6)],
)
def test_compass_reports_its_frame_in_each_convention(convention, expected_yaw):
    sensor = Compass(convention=convention, mount=mount(yaw=0.2), offset=0.1, sigma=0)
    sample = select_records(Heading, Route.starting(0, 0, 0.3).stand(1), sensor)[0]
    assert yaw_of(sample.orientation) == pytest.approx(expected_yaw)


def test_skid_steer_odometry_scales_rotations():
    route = Route.starting(0, 0).move(turn=1, seconds=2)
    odometry = select_records(Odometry, route, Wheels(noise=0, yaw_scale=1.9))
    assert odometry[-1].pose.yaw == pytest.approx(1.9)


def test_pitched_lidar_returns_from_the_floor_ahead_and_the_wall_behind():
    route = Route.starting(2, 5).stand(0.1)
    laser = Laser(floor(12, 10), mount=mount(z=0.3), span=math.tau, beams=4, sigma=0)
    level = select_records(Scan, route, laser)[0].ranges
    pitched = select_records(Scan, route.tilt(lambda _: (0, 0.1)), laser)[0].ranges
    behind = (level[0] + 0.3 * math.sin(0.1)) / math.cos(0.1)
    np.testing.assert_allclose(pitched, [behind, level[1], 0.3 / math.tan(0.1), level[3]], 1e-5)


def test_drive_without_odometry_is_recorded(tmp_path):
    compass = Compass(topic="compass", reports_variance=False)
    drive = Drive(Route.starting(0, 0).move(0.5), InertialSensor(rate=10), Compass(), compass)
    record(drive, tmp_path)
    assert len(read_tum(tmp_path / "reference.tum")[0]) == 11
    with AnyReader([tmp_path / "bag"]) as reader:
        payloads = {connection.topic: data for connection, _, data in reader.messages()}
        messages = {
            topic: reader.deserialize(data, reader.topics[topic].msgtype)
            for topic, data in payloads.items()
        }
    expected = {item.topic: item for item in drive}
    assert convert_imu("imu", payloads["/imu"], 0) == [expected["imu"]]
    assert messages["/heading"].orientation_covariance[8] == expected["heading"].yaw_variance
    assert messages["/compass"].quaternion.z == expected["compass"].orientation[2]
