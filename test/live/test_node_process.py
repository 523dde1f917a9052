"""Startup, restart and shutdown behaviour of the node process."""

import math
import os
import signal
import subprocess
import sys

import pytest
from live.harness import ROOT, compute_distance, compute_position_errors, start_node_and_robot

from demo.poses import get_planar_pose
from demo.process import NodeProcess
from pf_localization.formats.parameter_file import read_parameters
from pf_localization.formats.pose_file import SavedPose, read_pose, write_pose
from pf_localization.formats.settings_registry import load_settings
from pf_localization.models.geometry import Covariance, Pose
from pf_localization.simulation import worlds
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels

ROOM = worlds.symmetric_room()  # Scans are ambiguous under a 180° rotation.
ROUTE = Route.starting(1.5, 1.5, speed=1.0).through((10.5, 1.5), (10.5, 2.5)).stand(120)
DRIVE = Drive(ROUTE, Wheels(rate=10), Laser(ROOM))


@pytest.mark.parametrize(
    ("parameters", "arguments", "expected_message"),
    [
        ({"resample_interval": 0}, [], "resample_interval must be an integer from 1 to"),
        ({"max_partcles": 900}, [], "did you mean max_particles?"),
        ({"beacons_file": "no/such.yaml"}, [], "no/such.yaml"),
        ({"scan_topic": "not a topic"}, [], "scan_topic"),
        ({}, ["--params-file", "no/such.yaml"], "no/such.yaml"),
    ],
)
def test_invalid_setting_logs_one_line_and_exits_with_1(parameters, arguments, expected_message):
    with NodeProcess(parameters, arguments) as node:
        assert node.process.wait(timeout=60) == 1
        *earlier_lines, last_line = node.read_log().splitlines()
    assert expected_message in last_line
    assert all("INFO" in line or "[rcl]" in line for line in earlier_lines)


def test_saved_pose_is_restored_after_sigkill(tmp_path):
    pose_path = tmp_path / "pose.json"
    pose_path.write_text('{"version": 1, "fra')
    parameters = {"saved_pose_filepath": pose_path, "save_pose_rate": 5}
    with start_node_and_robot(parameters, expected_exit_code=-signal.SIGKILL) as (node, robot):
        assert "unreadable" in node.read_log()
        robot.send_map(ROOM)
        robot.send_pose(ROUTE.start)
        robot.play_until_tracking(DRIVE)
        robot.play_drive(DRIVE, 13)
        robot.wait_until(lambda: "pose" in pose_path.read_text(), "saved pose")
        robot.wait_until(
            lambda: compute_distance(read_pose(pose_path).pose, ROUTE.end) < 0.15,
            "newest pose saved",
        )
        node.process.kill()
    with start_node_and_robot(parameters) as (node, robot):
        robot.time = 20
        robot.send_map(ROOM)
        robot.play_until(DRIVE, lambda: robot.state == "tracking" and robot.poses)
        assert compute_distance(get_planar_pose(robot.poses[-1]), ROUTE.end) < 0.15


@pytest.mark.parametrize("is_same_map", [True, False])
def test_incorrect_saved_pose_is_rejected(tmp_path, is_same_map):
    """The robot was moved while the node was not running."""
    office = worlds.office()
    drive = Drive(Route.starting(10, 2, 1.0).stand(120), Wheels(rate=10), Laser(office))
    map_digest = office.digest if is_same_map else ROOM.digest
    saved_pose = SavedPose(
        Pose(4, 11.5, 0), Covariance.from_standard_deviations(0.02, 0.01), "map", map_digest
    )
    write_pose(pose_path := tmp_path / "pose.json", saved_pose)
    with start_node_and_robot({"saved_pose_filepath": pose_path, "save_pose_rate": 0.001}) as (
        node,
        robot,
    ):
        robot.send_map(office)
        robot.play_until(drive, lambda: robot.transforms)
        assert compute_distance(robot.transforms[0][1], drive.route.start) < 0.3
        assert ("another map" in node.read_log()) != is_same_map
        node.process.send_signal(signal.SIGTERM)
        assert node.process.wait(timeout=60) == 0
    assert compute_distance(read_pose(pose_path).pose, drive.route.start) < 0.3


def test_initial_pose_parameter_overrides_saved_pose(tmp_path):
    symmetric_pose = SavedPose(
        Pose(10.5, 6.5, math.pi),
        Covariance.from_standard_deviations(0.02, 0.01),
        "map",
        ROOM.digest,
    )
    write_pose(pose_path := tmp_path / "pose.json", symmetric_pose)
    initial_pose = {"set_initial_pose": True, "initial_pose.x": 1.5, "initial_pose.y": 1.5}
    with start_node_and_robot(initial_pose | {"saved_pose_filepath": pose_path}) as (_, robot):
        robot.send_map(ROOM)
        robot.play_drive(DRIVE, 1)
        assert compute_position_errors(DRIVE, robot.wait_for_poses_since(0)).max() < 0.15


def test_node_runs_without_optional_packages(tmp_path, monkeypatch):
    for package in "nav2_msgs", "bond", "vision_msgs":
        (tmp_path / f"{package}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with start_node_and_robot({}) as (_, robot):
        robot.send_map(ROOM)
        robot.send_pose(ROUTE.start)
        robot.play_until_tracking(DRIVE)
        assert not robot.node.count_publishers("particle_cloud") + robot.node.count_publishers(
            "bond"
        )
        (path := tmp_path / "landmarks.yaml").write_text("landmarks: {dock: [0, 0]}")
        reason = robot.set_parameter("landmarks_file", str(path)).reason
        assert "install ros-$ROS_DISTRO-vision-msgs" in reason


@pytest.mark.parametrize("name", ["localization", "gnss"])
def test_example_configs_match_default_settings(name):
    overrides = read_parameters(ROOT / "config" / f"{name}.yaml")
    assert overrides
    assert load_settings(overrides).values == load_settings({}).values


def test_demo_outperforms_dead_reckoning_and_writes_plot(tmp_path):
    image_path = tmp_path / "demo.png"
    command = [sys.executable, "-m", "demo", "--picture", image_path]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    dead_reckoning_rmse, localization_rmse = (
        float(line.split()[-4]) for line in output.splitlines() if line.endswith(" m")
    )
    assert localization_rmse < 0.06 < 0.5 < dead_reckoning_rmse
    assert image_path.read_bytes().startswith(b"\x89PNG")
