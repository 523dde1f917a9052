"""Scenarios: the node as `amcl`, with fakes of Nav2's lifecycle manager and simple commander."""

import tempfile
import time
import uuid
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from geometry_msgs.msg import PoseWithCovarianceStamped
from live.harness import (
    INITIAL_POSE_PARAMETERS,
    LAP,
    NAV2_PARAMS,
    OFFICE,
    compute_distance,
    compute_position_errors,
    create_office_drive,
    scenario,
)
from nav_msgs.msg import OccupancyGrid
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import LaserScan

from demo.poses import get_planar_pose
from pf_localization.formats import cdr_serialization
from pf_localization.formats.messages import stamp_of
from pf_localization.formats.pose_file import AMCL_DEFAULT_PATH, read_pose
from pf_localization.models.geometry import Covariance, Pose
from pf_localization.models.records import SECOND
from pf_localization.node import qos
from pf_localization.simulation import worlds
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels, time_to_stamp

BOND_TIMEOUT = 4.0  # seconds: the manager's default


class FakeLifecycleManager:
    """Reproduces nav2_lifecycle_manager's transitions and bond checks for one node."""

    def __init__(self, robot):
        self.robot, self.heartbeats = robot, []
        self.status_type = pytest.importorskip("bond.msg").Status
        self.publisher = robot.node.create_publisher(self.status_type, "bond", 5)
        self.instance_id = str(uuid.uuid4())

    def assert_transition(self, transition, state):
        assert self.robot.change_state(transition)
        assert self.robot.get_lifecycle_state() == state

    def start(self):
        """Configure, activate, then subscribe and expect a heartbeat within BOND_TIMEOUT / 2."""
        self.assert_transition("configure", "inactive")
        self.assert_transition("activate", "active")
        self.heartbeats, start_time = [], time.monotonic()
        self.subscription = self.robot.node.create_subscription(
            self.status_type, "bond", self.on_status, 100
        )
        self.publisher.publish(
            self.status_type(id="amcl", instance_id=self.instance_id, active=True)
        )
        self.robot.wait_until(lambda: self.heartbeats, "heartbeat")
        assert self.heartbeats[0][0] - start_time < BOND_TIMEOUT / 2

    def on_status(self, status):
        if status.id == "amcl" and status.instance_id != self.instance_id:
            self.heartbeats.append((time.monotonic(), status))

    def assert_bond_alive(self):
        times, statuses = zip(*self.heartbeats, strict=True)
        assert all(status.active for status in statuses)
        assert len({status.instance_id for status in statuses}) == 1
        assert np.diff([*times, time.monotonic()]).max() < BOND_TIMEOUT

    def deactivate(self):
        self.assert_bond_alive()
        self.assert_transition("deactivate", "inactive")
        self.robot.wait_until(lambda: not self.heartbeats[-1][1].active, "inactive bond status")
        self.robot.node.destroy_subscription(self.subscription)


def send_initial_pose_until_acknowledged(robot, drive):
    """As BasicNavigator: resend a zero-covariance pose until the latched amcl_pose arrives."""
    poses = robot.collect_messages(
        "amcl_pose", PoseWithCovarianceStamped, qos.make_transient_local()
    )
    while not poses:
        robot.send_pose(drive.route.get_pose(robot.time))
        robot.play_drive(drive, 1)
    return poses


def create_nav2_drive(route=LAP):
    """Return a drive with odometry only on TF, and Nav2's base_footprint as the base frame."""

    def rename_base_frame(records):
        for record in records:
            for field in "frame", "child_frame":
                if getattr(record, field, "") == "base_link":
                    setattr(record, field, "base_footprint")
            yield record

    class BaseFootprintDrive(Drive):
        def __iter__(self):
            return rename_base_frame(super().__iter__())

    return BaseFootprintDrive(route, *create_office_drive(tf_only=True).sensors, seed=1)


@scenario(name="amcl", params_file=NAV2_PARAMS)
def replaces_amcl_over_two_lifecycles(robot):
    particle_cloud_type = pytest.importorskip("nav2_msgs.msg").ParticleCloud
    manager, drive = FakeLifecycleManager(robot), create_nav2_drive()
    assert robot.get_lifecycle_state() == "unconfigured"
    assert not robot.change_state("activate")
    for cycle_count in 1, 2:
        manager.start()
        robot.subscribe_to_outputs()
        particle_messages = robot.collect_messages(
            "particle_cloud", particle_cloud_type, qos.make_best_effort(5)
        )
        if cycle_count == 1:  # The map is latched, as map_server's is.
            robot.publish_map(OFFICE)
        robot.wait_for_log("using a map", cycle_count)
        amcl_poses = send_initial_pose_until_acknowledged(robot, drive)
        robot.play_until_tracking(drive)
        robot.play_until(drive, lambda particle_messages=particle_messages: particle_messages)
        assert compute_position_errors(drive, amcl_poses[-1:]) < 0.15
        assert sum(
            particle.weight for particle in particle_messages[-1].particles
        ) == pytest.approx(1)
        stamp = stamp_of(robot.poses[-1].header)
        robot.wait_until(lambda stamp=stamp: stamp + SECOND in dict(robot.transforms), "transform")

        manager.deactivate()
        deactivation_time = robot.time
        robot.play_drive(drive, 2)
        assert stamp_of(robot.poses[-1].header) < time_to_stamp(deactivation_time)
        assert robot.transforms[-1][0] < time_to_stamp(deactivation_time + 1)
        manager.assert_transition("cleanup", "unconfigured")
        robot.wait_until(lambda: not robot.node.count_publishers("amcl_pose"), "publisher removal")
    manager.assert_transition("unconfigured_shutdown", "finalized")
    assert "alpha1" in robot.read_log()
    assert robot.read_log().count("no effect") == 1


@scenario(
    {"recovery_alpha_fast": 0.1, "recovery_alpha_slow": 0.001, **INITIAL_POSE_PARAMETERS},
    name="amcl",
    namespace="robot_0",
    params_file=NAV2_PARAMS,
)
def restores_pose_after_cleanup_when_scans_precede_map(robot):
    manager = FakeLifecycleManager(robot)
    drive = create_nav2_drive(LAP.until(8).stand(120))
    manager.start()
    robot.subscribe_to_outputs()
    assert robot.get_parameter("base_frame_id") == "base_footprint"
    robot.get_publisher("map", OccupancyGrid, qos.make_reliable(1))
    robot.send_map(OFFICE)
    robot.play_drive(drive, 9)
    robot.play_until_tracking(drive)
    manager.deactivate()
    manager.assert_transition("cleanup", "unconfigured")
    restored_pose = Pose(
        robot.get_parameter("initial_pose.x"), robot.get_parameter("initial_pose.y")
    )
    assert compute_distance(restored_pose, drive.route.end) < 0.15

    manager.start()
    robot.play_drive(drive, 2)
    assert "map" in robot.wait_for_diagnostics()[1]["waiting for"]
    robot.send_map(OFFICE)
    robot.play_until_tracking(drive)
    robot.play_until(drive, lambda: int(robot.wait_for_diagnostics()[1].get("scan used", 0)))


@scenario(name="amcl")
def accepts_initial_pose_while_inactive_and_by_service(robot):
    service_type = pytest.importorskip("nav2_msgs.srv").SetInitialPose
    room = worlds.symmetric_room()  # Both poses produce identical scans.
    true_pose, symmetric_pose = Pose(2, 2, 0), Pose(10, 6, np.pi)
    wheels = Wheels(rate=10, on_topic=False, on_tf=True)
    drive = Drive(Route.starting(*true_pose).stand(120), wheels, Laser(room))
    assert robot.change_state("configure")
    robot.send_map(room)
    robot.send_pose(true_pose)
    assert robot.change_state("activate")
    robot.subscribe_to_outputs()
    robot.play_until_tracking(drive)

    data = cdr_serialization.serialize_pose_with_covariance(0, "map", symmetric_pose, Covariance())
    robot.call_service(
        "set_initial_pose", service_type, pose=deserialize_message(data, PoseWithCovarianceStamped)
    )
    robot.play_drive(drive, 2)
    assert (
        compute_distance(get_planar_pose(robot.wait_for_poses_since(0)[-1]), symmetric_pose) < 0.2
    )


@scenario(INITIAL_POSE_PARAMETERS, name="amcl")
def publishes_heartbeat_and_transform_while_large_map_loads(robot):
    manager, drive = (
        FakeLifecycleManager(robot),
        create_office_drive(LAP.until(1).stand(600), tf_only=True),
    )
    cells = np.full((4000, 12000), -1, np.int8)  # 600 x 200 m at 5 cm
    cells[100::200], cells[:, 1000::200] = 100, 100
    cells[: OFFICE.cells.shape[0], : OFFICE.cells.shape[1]] = OFFICE.cells
    manager.start()
    robot.subscribe_to_outputs()
    robot.publish_map(replace(OFFICE, cells=cells))

    def has_scan_fit():
        return any(entry.key == "scan fit" for entry in robot.diagnostics[-1].status[0].values)

    while not has_scan_fit():
        robot.play_drive(drive, 1, speed=3)  # Faster playback only competes with the map's load.
        robot.wait_until(
            lambda: robot.transforms and robot.transforms[-1][0] > time_to_stamp(robot.time), "TF"
        )
    robot.play_until_tracking(drive)
    manager.assert_bond_alive()


@scenario(
    {"min_particles": 900, "max_particles": 100, "resample_interval": 0},
    name="amcl",
)
def repairs_values_at_startup_and_rejects_them_at_run_time(robot):
    assert [robot.get_parameter(f"{kind}_topic") for kind in ("imu", "heading")] == ["", ""]
    assert robot.get_parameter("max_particles") == 900
    assert robot.get_parameter("resample_interval") == 1
    robot.wait_for_log("max_particles is 100, which is below min_particles; using 900")
    assert not robot.set_parameter("resample_interval", 0).successful
    assert robot.get_parameter("saved_pose_filepath") == ""


@scenario({"initialize_at_saved_pose": True}, name="amcl")
def resumes_from_amcl_pose_file_and_keeps_its_format(robot):
    assert robot.get_parameter("saved_pose_filepath") == AMCL_DEFAULT_PATH
    room = worlds.symmetric_room()  # Only the saved pose resolves the ambiguity.
    wheels = Wheels(rate=10, on_topic=False, on_tf=True)
    drive = Drive(Route.starting(2, 2, 0).stand(120), wheels, Laser(room))
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "pose.json")).write_text(
            "timestamp: 5.0\nframe_id: map\nx: 2.05\ny: 2.0\nz: 0.0\nyaw: 0.0\n"
        )
        assert robot.set_parameter("saved_pose_filepath", str(path)).successful
        assert robot.change_state("configure")
        assert robot.change_state("activate")
        robot.subscribe_to_outputs()
        robot.play_drive(drive, 8)  # The map arrives late.
        robot.send_map(room)
        robot.play_until_tracking(drive)
        assert robot.change_state("deactivate")
        assert path.read_text().startswith("timestamp: ")
        assert read_pose(path).map_digest == room.digest
        assert robot.set_parameter("saved_pose_filepath", "").successful


@scenario(
    {
        "qos_overrides./robot_0/scan.subscription.reliability": "reliable",
        "qos_overrides./robot_0/amcl_pose.publisher.durability": "volatile",
        "qos_overrides./robot_0/amcl_pose.publisher.deadline": 5,
    },
    name="amcl",
    namespace="robot_0",
)
def applies_qos_overrides_and_still_matches_weaker_publisher(robot):
    def get_scan_reliabilities():
        endpoints = robot.node.get_subscriptions_info_by_topic("/robot_0/scan")
        return sorted(endpoint.qos_profile.reliability for endpoint in endpoints)

    assert robot.change_state("configure")
    robot.wait_until(lambda: robot.node.count_publishers("amcl_pose"), "publisher")
    (publisher,) = robot.node.get_publishers_info_by_topic("/robot_0/amcl_pose")
    assert publisher.qos_profile.durability == DurabilityPolicy.VOLATILE
    robot.wait_until(lambda: get_scan_reliabilities() == [ReliabilityPolicy.RELIABLE], "override")
    robot.node.create_publisher(LaserScan, "scan", qos.make_best_effort(5))
    expected = [ReliabilityPolicy.RELIABLE, ReliabilityPolicy.BEST_EFFORT]
    robot.wait_until(lambda: get_scan_reliabilities() == expected, "fallback subscription")
    robot.wait_for_log("ignoring qos_overrides./robot_0/amcl_pose.publisher.deadline")
    assert not robot.set_parameter("qos_overrides./robot_0/scan.subscription.depth", 3).successful
