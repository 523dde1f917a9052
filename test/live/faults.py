"""Scenarios: delayed, missing, mistyped and malformed inputs."""

import math
from dataclasses import replace

import numpy as np
import yaml
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PointStamped, PoseWithCovarianceStamped, TransformStamped
from live.harness import (
    INITIAL_POSE_PARAMETERS,
    LAP,
    OFFICE,
    ROOT,
    compute_position_errors,
    create_office_drive,
    scenario,
    slice_records,
)
from nav_msgs.msg import OccupancyGrid
from rclpy.qos import DurabilityPolicy
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Bool, Float32
from tf2_msgs.msg import TFMessage

from demo.player import create_publishers, serialize_records, throttle_messages
from demo.poses import get_planar_pose
from pf_localization.models.geometry import Covariance, Pose
from pf_localization.models.records import SECOND, Scan, Transform
from pf_localization.node import qos
from pf_localization.node.markers import build_map_message
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Wheels, time_to_stamp

SMALL_MAP = replace(OFFICE, cells=OFFICE.cells[:40, :40].copy())


def exclude_records(record_type):
    return lambda records: (record for record in records if not isinstance(record, record_type))


@scenario(INITIAL_POSE_PARAMETERS)
def resets_when_clock_jumps_back(robot):
    drive = create_office_drive()
    robot.subscribe_to_outputs()
    robot.send_map(OFFICE)
    robot.time = 60
    robot.send_pose(LAP.get_pose(60))
    robot.play_until_tracking(drive)
    robot.time = 0
    robot.play_drive(drive, 2)
    robot.wait_for_poses_since(0)
    robot.play_until_tracking(drive)
    robot.play_until(drive, lambda: robot.transforms[-1][0] < time_to_stamp(59))
    assert robot.time < 59
    assert robot.read_log().count("clock went back") == 1


@scenario(INITIAL_POSE_PARAMETERS)
def uses_scans_with_delayed_tf(robot):
    drive = create_office_drive(tf_only=True)
    robot.subscribe_to_outputs()
    robot.send_map(OFFICE)
    robot.play_until_tracking(drive)
    start_time, robot.time = robot.time, robot.time + 6
    messages = serialize_records(slice_records(drive, start_time, robot.time))
    delayed_messages = [
        message._replace(time=message.time + SECOND // 20) if message.topic == "/tf" else message
        for message in messages
    ]
    robot.play_messages(sorted(delayed_messages, key=lambda message: message.time))
    poses = robot.wait_for_poses_since(start_time)
    assert len(poses) >= 24  # of 30
    assert compute_position_errors(drive, poses).max() < 0.15


# The outage starts when a background search ends. At the default `max_coasting_error`, the turns
# after that time would decide between `coasting` and `lost`.
@scenario({"max_coasting_error": 1000})
def reports_each_missing_input(robot):
    def assert_reported_missing(input_name, expected_state):
        status, values = robot.wait_for_diagnostics()
        assert (values["state"], status.level) == (expected_state, DiagnosticStatus.WARN)
        assert input_name in values["waiting for"]
        for missing_input in values["waiting for"].split("; "):
            robot.wait_for_log(missing_input)

    drive = create_office_drive(tf_only=True)
    robot.subscribe_to_outputs()
    robot.wait_for_log("nothing publishes /clock")
    robot.play_drive(drive, 2, exclude_records(Transform))
    assert_reported_missing("map", "searching")
    robot.send_map(OFFICE)
    robot.play_drive(drive, 2, exclude_records(Transform))
    assert_reported_missing("odom", "searching")
    robot.play_drive(
        drive,
        4,
        lambda records: (record for record in records if not getattr(record, "static", False)),
    )
    status, values = robot.wait_for_diagnostics()
    assert "laser" in status.message + str(values)
    robot.wait_for_log("laser")
    robot.play_until_tracking(drive)
    robot.play_drive(drive, 8, exclude_records(Scan))
    assert_reported_missing("scan", "coasting")


@scenario(INITIAL_POSE_PARAMETERS)
def accepts_any_publisher_qos(robot):
    drive = create_office_drive()
    robot.subscribe_to_outputs()
    robot.get_publisher("map", OccupancyGrid, qos.make_reliable(1))  # not latched
    robot.send_map(OFFICE)
    for profile in qos.make_best_effort(10), qos.make_reliable(10):
        robot.get_publisher("scan", LaserScan, profile)
        robot.play_until_tracking(drive)
        start_time = robot.time
        robot.play_drive(drive, 4)
        assert len(robot.wait_for_poses_since(start_time)) >= 16  # of 20

    robot.node.create_publisher(PointStamped, "position", 1)
    robot.wait_for_log("/position carries geometry_msgs/msg/PointStamped")


def build_tf_message(index):
    transform = TransformStamped(child_frame_id=f"link_{index}")
    transform.header.frame_id, transform.header.stamp.sec = "base_link", 1
    return TFMessage(transforms=[transform])


@scenario({"initialpose_topic": ["initialpose", "/initialpose"]})
def processes_each_message_once_with_mixed_publisher_qos(robot):
    def read_used_counts():
        """Read every topic's count from one diagnostics message, since they arrive at 1 Hz."""
        _, values = robot.wait_for_diagnostics()
        return {
            topic: sum(
                int(values.get(f"{name} used", 0)) for name in {topic, "/" + topic.lstrip("/")}
            )
            for topic in sent_counts
        }

    def has_used_all_messages():
        return all(count >= sent_counts[topic] for topic, count in read_used_counts().items())

    def assert_used_counts():
        robot.wait_until(has_used_all_messages, f"the used counts {sent_counts}")
        assert read_used_counts() == sent_counts

    def publish_message(topic):
        publishers[topic][-1].publish(builders[topic](sent_counts[topic]))
        sent_counts[topic] += 1

    builders = {
        "/tf": build_tf_message,
        "/tf_static": build_tf_message,
        "map": lambda _: build_map_message(SMALL_MAP, "map"),
        "initialpose": lambda _: PoseWithCovarianceStamped(),
    }
    latched_best_effort = qos.make_best_effort(10)
    latched_best_effort.durability = DurabilityPolicy.TRANSIENT_LOCAL
    robot.subscribe_to_outputs()
    sent_counts, publishers = dict.fromkeys(builders, 0), {topic: [] for topic in builders}
    # A transient-local subscription that is added later receives the latched messages again.
    profiles = qos.make_transient_local(10), latched_best_effort, qos.make_best_effort(10)
    for profile in profiles:
        for topic, build_message in builders.items():
            publisher = robot.node.create_publisher(type(build_message(0)), topic, profile)
            publishers[topic].append(publisher)
        for topic in builders:
            # The client's own subscription to /tf is reliable.
            own_count = topic == "/tf" and profile is profiles[0]
            is_matched = publishers[topic][-1].get_subscription_count
            robot.wait_until(lambda: is_matched() > own_count, topic)  # noqa: B023
        robot.wait_for_diagnostics()
        for topic in builders:
            publish_message(topic)
        assert_used_counts()
    for topic in builders:
        publishers[topic].reverse()  # The reliable publisher matches every subscription.
        for _ in range({"/tf": 300, "map": 1}.get(topic, 5)):
            publish_message(topic)
    assert_used_counts()


@scenario({"global_frame_id": "/map", "odom_frame_id": "/odom"}, namespace="robot_0")
def supports_namespace_and_ignores_leading_slashes(robot):
    drive = create_office_drive()
    robot.subscribe_to_outputs()
    robot.send_pose(LAP.start, frame="/map")
    robot.wait_for_state("tracking")
    robot.send_map(OFFICE, frame="map")
    robot.play_until_tracking(drive)
    robot.wait_until(lambda: robot.transforms, "transform")
    assert robot.poses[-1].header.frame_id == "map"
    topics = dict(robot.node.get_publisher_names_and_types_by_node(robot.target_name, "/robot_0"))
    global_topics = {name for name in topics if not name.startswith("/robot_0/")}
    assert global_topics == {"/tf", "/diagnostics", "/rosout", "/parameter_events"}


@scenario()
def drops_malformed_poses_maps_and_scans(robot):
    initial_pose = Pose(10, 7, 1e-4 - math.pi)
    drive = create_office_drive(Route.starting(*initial_pose).stand(120))
    robot.subscribe_to_outputs()
    robot.send_map(OFFICE)
    for covariance in Covariance(), Covariance(*[math.nan] * 6):
        robot.send_pose(initial_pose, covariance)
        robot.play_until_tracking(drive)
    robot.send_pose(Pose(math.nan, 0, 0))
    truncated_map = build_map_message(OFFICE, "map")
    truncated_map.info.width += 1
    robot.get_publisher("map", OccupancyGrid).publish(truncated_map)
    robot.wait_for_log("malformed map")

    def corrupt_scans(records):
        return (
            replace(record, angle_increment=math.nan) if isinstance(record, Scan) else record
            for record in records
        )

    robot.play_drive(drive, 1, corrupt_scans)
    robot.play_until_tracking(drive)
    _, values = robot.wait_for_diagnostics()
    assert all(int(values[f"{topic} dropped"]) for topic in ("initialpose", "map", "scan"))
    assert np.isfinite(
        [[*get_planar_pose(message), *message.pose.covariance] for message in robot.poses]
    ).all()
    assert np.isfinite([pose for _, pose in robot.transforms]).all()


@scenario(INITIAL_POSE_PARAMETERS)
def warns_about_sensor_with_zero_stamps(robot):
    drive = Drive(LAP, Wheels(rate=10), Laser(OFFICE), Fixes(), seed=1)
    robot.subscribe_to_outputs()
    robot.send_map(OFFICE)
    robot.time = 4
    robot.play_messages(
        [
            message._replace(data=message.data[:4] + bytes(8) + message.data[12:])
            if message.topic == "position"
            else message
            for message in serialize_records(slice_records(drive, 0, 4))
        ]
    )
    robot.wait_for_log("position:")
    (warning, *_) = (line for line in robot.read_log().splitlines() if "position:" in line)
    assert "WARN" in warning
    assert "17000000" in warning or "1.7e+09" in warning  # the offset in seconds
    assert compute_position_errors(drive, robot.wait_for_poses_since(0)).max() < 0.3


@scenario(
    INITIAL_POSE_PARAMETERS
    | {"min_particles": 10**6, "max_particles": 10**6, "update_min_d": 0}
    # With best-effort subscriptions, the transport may lose the end of the burst.
    | {f"qos_overrides./{name}.subscription.reliability": "reliable" for name in ("odom", "scan")}
)
def drops_oldest_scans_under_overload(robot):
    drive = Drive(LAP, Wheels(rate=40), Laser(OFFICE, rate=40), seed=1)
    robot.subscribe_to_outputs()
    robot.send_map(OFFICE)
    robot.play_drive(drive, 0.1)
    robot.wait_until(lambda: not robot.wait_for_diagnostics()[1]["waiting for"], "map")
    messages = serialize_records(slice_records(drive, 0.1, 10))
    publishers = create_publishers(robot, messages)
    for message in throttle_messages(messages, speed=20):
        publishers[message.topic].publish(message.data)
    robot.time = 10
    assert len(robot.wait_for_poses_since(0)) < 300  # of 400, including the newest
    _, values = robot.wait_for_diagnostics()
    assert int(values["scan dropped: cannot keep up"]) > 0
    robot.wait_for_log("cannot keep up")
    assert robot.get_position_error(drive) < 0.15


@scenario()
def reports_empty_and_wrongly_scaled_maps(robot):
    drive = create_office_drive()
    robot.subscribe_to_outputs()
    for grid, expected in (
        (replace(OFFICE, cells=np.zeros_like(OFFICE.cells)), "the map has no occupied cell"),
        (replace(OFFICE, resolution=0.025), "the map seems to have the wrong scale"),
    ):
        robot.send_map(grid)
        robot.play_until(
            drive,
            lambda expected=expected: (
                expected in robot.read_log() and expected in robot.diagnostics[-1].status[0].message
            ),
        )


@scenario(INITIAL_POSE_PARAMETERS)
def reports_lost_and_stops_transform_during_scan_outage(robot):
    drive = create_office_drive()
    robot.subscribe_to_outputs()
    config = yaml.safe_load((ROOT / "config" / "twist_mux.yaml").read_text())
    lock_topic = config["twist_mux"]["ros__parameters"]["locks"]["localization"]["topic"]
    locks = robot.collect_messages(lock_topic, Bool)
    qualities = robot.collect_messages("quality", Float32)
    robot.send_map(OFFICE)
    robot.play_until_tracking(drive)
    robot.wait_until(lambda: locks and qualities and qualities[-1].data > 0.8, "high quality")
    assert not locks[-1].data

    while robot.state != "lost":
        assert robot.time < 60
        robot.play_drive(drive, 1, exclude_records(Scan))
    robot.wait_until(lambda: locks[-1].data and qualities[-1].data == 0, "the lock")
    assert robot.wait_for_diagnostics()[0].level == DiagnosticStatus.ERROR
    robot.wait_for_log("max_coasting_error")
    lock_count, transform_count, lost_time = len(locks), len(robot.transforms), robot.time
    robot.play_drive(drive, 3, exclude_records(Scan))
    assert robot.wait_for_poses_since(lost_time)
    robot.wait_until(lambda: len(locks) > lock_count + 3, "periodic locks")
    assert all(lock.data for lock in locks[lock_count:])
    assert len(robot.transforms) == transform_count

    robot.play_until_tracking(drive)
    robot.play_drive(drive, 1)
    robot.wait_until(lambda: not locks[-1].data, "the lock's release")
    robot.wait_until(lambda: len(robot.transforms) > transform_count, "the transform")
