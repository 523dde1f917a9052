"""Scenarios: an RTK robot with an IMU and an absolute heading."""

import tempfile
from dataclasses import replace
from pathlib import Path

from live.harness import ROOT, compute_position_errors, scenario

from demo.player import read_bag
from demo.poses import get_planar_pose
from pf_localization.offline.recording import write_bag
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.inertial import InertialSensor
from pf_localization.simulation.routes import Route
from pf_localization.simulation.scenarios import GNSS, SCENARIOS
from pf_localization.simulation.sensors import Gnss, Wheels, time_to_stamp


@scenario({"datum": GNSS.datum}, params_file=ROOT / "config" / "rtk.yaml")
def tracks_rtk_bag_from_standstill(robot):
    drive = SCENARIOS["rtk"].create_drive(10, 1)
    drive.sensors = [
        replace(sensor, rate=20) if isinstance(sensor, InertialSensor) else sensor
        for sensor in drive.sensors
    ]
    with tempfile.TemporaryDirectory() as directory:
        write_bag(Path(directory, "bag"), drive)
        messages = read_bag(Path(directory, "bag"))
    robot.subscribe_to_outputs()
    robot.play_messages([message for message in messages if message.time < time_to_stamp(2)])
    robot.wait_for_state("tracking")
    robot.play_messages([message for message in messages if message.time >= time_to_stamp(2)])
    robot.time = 10
    assert compute_position_errors(drive, robot.wait_for_poses_since(2)).max() < 0.2
    assert abs(float(robot.wait_for_diagnostics()[1]["learned heading_offset/heading"])) < 0.1


@scenario({"datum": GNSS.datum, "heading_topic": "imu"})
def takes_gyro_and_heading_from_one_topic(robot):
    imu = InertialSensor(rate=20, has_orientation=True, gyro_bias=(0, 0, 0.01))
    drive = Drive(Route.starting(3, 4, 2).stand(5), Wheels(rate=10), Gnss(sigma=0.02), imu)
    robot.subscribe_to_outputs()
    robot.play_drive(drive, 5)
    robot.wait_for_state("tracking")
    assert abs(get_planar_pose(robot.wait_for_poses_since(4)[-1])[2] - 2) < 0.06
    keys = robot.wait_for_diagnostics()[1].keys()
    assert "learned heading_offset/imu" in keys
    assert any(key.startswith("learned gyro") for key in keys)
