"""Scenarios: the node's outputs in the tracking, searching, coasting and lost states."""

import math
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np
import yaml
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseArray, PoseWithCovarianceStamped
from live.harness import (
    BAGS_DIRECTORY,
    INITIAL_POSE_PARAMETERS,
    LAP,
    OFFICE,
    ROOT,
    compute_distance,
    compute_position_errors,
    create_office_drive,
    scenario,
    slice_records,
)
from nav_msgs.msg import OccupancyGrid, Odometry
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message, serialize_message
from std_srvs.srv import Empty
from visualization_msgs.msg import MarkerArray

from demo.player import read_bag
from demo.poses import get_planar_pose, get_trajectory, to_planar_pose
from pf_localization.formats.beacon_file import read_beacons
from pf_localization.formats.map_file import read_map
from pf_localization.formats.messages import convert_occupancy_map, stamp_of
from pf_localization.formats.tum import read_tum
from pf_localization.models.geometry import Pose
from pf_localization.models.records import SECOND, UNKNOWN, Scan
from pf_localization.node import qos
from pf_localization.offline.metrics import compute_errors, compute_statistics
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import time_to_stamp


def assert_tracks_bag(robot, name, topic, max_rmse):
    """Play the first 20 s of the bag `name`, and check the pose, particles and transform."""
    particle_messages = robot.collect_messages("particles", PoseArray)
    messages = [
        message
        for message in read_bag(BAGS_DIRECTORY / name / "bag")
        if message.time <= time_to_stamp(20)
    ]
    for _, step_messages in groupby(messages, lambda message: message.time // SECOND):
        robot.play_messages(list(step_messages), robot.get_search_speed())
    robot.time = 20
    poses, ground_truth = (
        robot.wait_for_poses_since(10),
        read_tum(BAGS_DIRECTORY / name / "reference.tum"),
    )
    measurement_stamps = {
        message.time
        for message in messages
        if message.topic == topic and message.time >= time_to_stamp(10)
    }
    assert len(measurement_stamps & {stamp_of(message.header) for message in poses}) > 0.8 * len(
        measurement_stamps
    )
    assert {message.header.frame_id for message in poses} == {"map"}
    assert (
        compute_statistics(compute_errors(ground_truth, get_trajectory(poses)))["rmse"] < max_rmse
    )
    assert robot.state == "tracking"

    def interpolate_true_pose(stamp):
        return Pose(
            *(np.interp(stamp / SECOND, ground_truth[0], column) for column in ground_truth[1].T)
        )

    pose_array = robot.wait_until(lambda: particle_messages, "particles")[-1]
    particles = np.array(
        [to_planar_pose(pose.position, pose.orientation) for pose in pose_array.poses]
    )
    assert 100 <= len(particles) <= 2000
    assert (
        compute_distance(
            np.median(particles, axis=0), interpolate_true_pose(stamp_of(pose_array.header))
        )
        < 4 * max_rmse
    )

    odometry_by_stamp = {
        message.time: message.data for message in messages if message.topic == "odom"
    }
    stamp, correction = [
        transform for transform in robot.transforms if transform[0] - SECOND in odometry_by_stamp
    ][-1]
    odometry = get_planar_pose(deserialize_message(odometry_by_stamp[stamp - SECOND], Odometry))
    assert (
        compute_distance(correction.compose(odometry), interpolate_true_pose(stamp - SECOND))
        < 4 * max_rmse
    )


@scenario(INITIAL_POSE_PARAMETERS | {"map_file": BAGS_DIRECTORY / "laser" / "map.yaml"})
def tracks_lidar_bag(robot):
    robot.subscribe_to_outputs()
    maps = robot.collect_messages("pf_localization/map", OccupancyGrid, qos.make_transient_local())
    (published_map,) = convert_occupancy_map(
        "map", serialize_message(robot.wait_until(lambda: maps, "map for RViz")[0]), 0
    )
    assert published_map.digest == read_map(BAGS_DIRECTORY / "laser" / "map.yaml").digest
    robot.wait_for_log("using a map")
    assert_tracks_bag(robot, "laser", "scan", max_rmse=0.06)


@scenario(INITIAL_POSE_PARAMETERS | {"beacons_file": BAGS_DIRECTORY / "beacons" / "beacons.yaml"})
def tracks_range_bag_and_publishes_beacon_markers(robot):
    robot.subscribe_to_outputs()
    assert_tracks_bag(robot, "beacons", "range", max_rmse=0.25)
    marker_arrays = robot.collect_messages("markers", MarkerArray)
    markers = robot.wait_until(lambda: marker_arrays, "markers")[-1].markers
    beacons = read_beacons(BAGS_DIRECTORY / "beacons" / "beacons.yaml")
    assert {marker.text for marker in markers} == {"", robot.state, *beacons}
    positions = {
        (marker.pose.position.x, marker.pose.position.y, marker.pose.position.z)
        for marker in markers
    }
    assert positions >= set(beacons.values())
    assert any(marker.ns == "hypotheses" for marker in markers)
    assert len({(marker.ns, marker.id) for marker in markers}) == len(markers)


@scenario()
def tracks_position_bag_without_initial_pose(robot):
    robot.subscribe_to_outputs()
    assert_tracks_bag(robot, "position", "position", max_rmse=0.42)  # RMSE of the raw fixes


@scenario()
def localizes_globally_from_map_and_scans(robot):
    drive = create_office_drive(Route.starting(10, 2, 1.0).stand(120))
    robot.subscribe_to_outputs()
    robot.play_drive(drive, 1)
    assert robot.state == "searching"
    assert not robot.transforms
    robot.send_map(OFFICE)
    robot.play_until_tracking(drive)
    robot.wait_until(lambda: robot.transforms, "transform")

    status_count = len(robot.statuses)
    robot.call_service("reinitialize_global_localization", Empty)
    robot.wait_until(lambda: robot.statuses[status_count:], "new search")
    assert robot.statuses[status_count].data == "searching"
    robot.play_until_tracking(drive)


@scenario(INITIAL_POSE_PARAMETERS)
def stops_transform_while_lost(robot):
    drive, generator = create_office_drive(), np.random.default_rng(1)
    robot.subscribe_to_outputs()
    robot.send_map(OFFICE)
    amcl_poses = robot.collect_messages("amcl_pose", PoseWithCovarianceStamped)
    robot.play_until_tracking(drive)

    def replace_with_unmapped_scans(records):
        """Set each scan's ranges to 11 m, which matches no pose on the map.

        The node drops noise-free repeats as frozen, so the ranges have noise.
        """
        for record in records:
            yield (
                replace(record, ranges=generator.normal(11.0, 0.02, 180).astype("f4"))
                if isinstance(record, Scan)
                else record
            )

    while robot.state != "lost":
        assert robot.time < 60
        robot.play_drive(drive, 1, replace_with_unmapped_scans)
    lost_time = robot.time
    robot.play_drive(drive, 2, replace_with_unmapped_scans)
    assert robot.wait_for_poses_since(lost_time)
    status, _ = robot.wait_for_diagnostics()
    assert status.level == DiagnosticStatus.ERROR
    assert robot.transforms[-1][0] <= time_to_stamp(lost_time + 1)
    assert stamp_of(amcl_poses[-1].header) <= time_to_stamp(lost_time)

    assert robot.set_parameter("tf_broadcast_when_lost", True).successful
    robot.play_drive(drive, 1, replace_with_unmapped_scans)
    robot.wait_until(
        lambda: robot.transforms[-1][0] > time_to_stamp(lost_time + 3), "transform while lost"
    )
    robot.play_until_tracking(drive)


@scenario(INITIAL_POSE_PARAMETERS)
def reports_lost_and_relocalizes_after_kidnap(robot):
    drive = create_office_drive(LAP.until(2).kidnap(10, 2, 1.0).stand(120))
    robot.subscribe_to_outputs()
    robot.send_map(OFFICE)
    robot.play_drive(drive, 3)
    robot.play_until_tracking(drive)
    assert [status.data for status in robot.statuses][-2:] == ["lost", "tracking"]


@scenario({**INITIAL_POSE_PARAMETERS, "max_coasting_error": 10.0})
def publishes_future_dated_transform_during_scan_outage(robot):
    drive = create_office_drive()
    robot.subscribe_to_outputs()
    robot.send_map(OFFICE)
    robot.play_until_tracking(drive)
    robot.play_drive(drive, 1)
    scan_stamps = [
        record.stamp for record in slice_records(drive, 0, robot.time) if isinstance(record, Scan)
    ]
    robot.wait_until(
        lambda: scan_stamps[-1] + SECOND in dict(robot.transforms), "transform for the last scan"
    )

    outage_start_time = robot.time
    for _ in range(8):
        robot.play_drive(
            drive, 1, lambda records: (record for record in records if not isinstance(record, Scan))
        )
        robot.wait_until(
            lambda: robot.transforms[-1][0] > time_to_stamp(robot.time + 0.5), "fresh transform"
        )
    stamps = [stamp for stamp, _ in robot.transforms]
    assert stamps == sorted(set(stamps))
    robot.wait_for_state("coasting")
    poses = robot.wait_for_poses_since(outage_start_time)
    assert poses[-1].pose.covariance[0] > poses[0].pose.covariance[0]


@scenario()
def refines_inaccurate_initial_pose_while_stationary(robot):
    drive = create_office_drive(Route.starting(10, 2, 1.0).stand(120))
    robot.subscribe_to_outputs()
    robot.send_map(OFFICE)
    robot.send_pose(Pose(10.2, 2.22, 1.05))
    robot.play_until_tracking(drive, max_error=0.08)
    robot.play_drive(drive, 10)
    update_count = int(robot.wait_for_diagnostics()[1]["updates"])
    robot.call_service("request_nomotion_update", Empty)
    robot.play_drive(drive, 0.2)
    assert int(robot.wait_for_diagnostics()[1]["updates"]) == update_count + 1


@scenario(INITIAL_POSE_PARAMETERS)
def keeps_tracking_across_map_and_initial_pose_changes(robot):
    drive = create_office_drive()
    robot.subscribe_to_outputs()
    robot.send_map(OFFICE)
    robot.play_until_tracking(drive)
    robot.play_drive(drive, 5)
    send_time = robot.time
    robot.publish_map(OFFICE)
    robot.play_drive(drive, 2)
    assert compute_position_errors(drive, robot.wait_for_poses_since(send_time)).max() < 0.15
    assert [status.data for status in robot.statuses][-1] == "tracking"

    for iteration in range(1, 5):
        # The same office on a larger grid, 30 m further along x each time.
        cells = np.pad(OFFICE.cells, (0, 100 * (iteration % 3)), constant_values=UNKNOWN)
        shift = Pose(30.0 * iteration)
        shifted_map = replace(OFFICE, cells=cells, origin=shift.compose(OFFICE.origin))
        steps = [
            (robot.publish_map, shifted_map),
            (robot.send_pose, shift.compose(LAP.get_pose(robot.time))),
        ]
        for send, payload in steps[:: 1 if iteration % 2 else -1]:
            send(payload)
        robot.play_drive(drive, 2)

        def is_tracking_on_shifted_map(shift=shift):
            last_pose = robot.poses[-1]
            true_pose = shift.compose(drive.truth(stamp_of(last_pose.header)))
            return (
                robot.state == "tracking"
                and math.dist(get_planar_pose(last_pose)[:2], true_pose[:2]) < 0.15
            )

        robot.play_until(drive, is_tracking_on_shifted_map)


@scenario({"map_file": BAGS_DIRECTORY / "laser" / "map.yaml"})
def matches_rviz_config_topics_and_qos(robot):
    message_type_by_display = {
        "Map": "OccupancyGrid",
        "PoseWithCovariance": "PoseWithCovarianceStamped",
    }
    rviz_config = yaml.safe_load((ROOT / "config" / "localization.rviz").read_text())
    displays = rviz_config["Visualization Manager"]["Displays"]
    robot.wait_until_active()
    for display in (entry for entry in displays if "Topic" in entry):
        topic, name = display["Topic"], display["Class"].rpartition("/")[2]
        get_endpoints = robot.node.get_publishers_info_by_topic
        if topic["Value"] in ("scan", "points", "map_points"):  # The node subscribes too.
            get_endpoints = robot.node.get_subscriptions_info_by_topic
        topic_name = {"map": "pf_localization/map"}.get(topic["Value"], topic["Value"])
        (endpoint,) = robot.wait_until(partial(get_endpoints, topic_name), topic_name)
        assert endpoint.topic_type.rpartition("/")[2] == message_type_by_display.get(name, name)
        requested_qos = QoSProfile(
            depth=1,
            reliability=ReliabilityPolicy[topic["Reliability Policy"].upper().replace(" ", "_")],
            durability=DurabilityPolicy[topic["Durability Policy"].upper().replace(" ", "_")],
        )
        assert qos.is_compatible(requested_qos, endpoint.qos_profile)
