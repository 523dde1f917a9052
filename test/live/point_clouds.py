"""Scenarios with a 3D lidar on a 3D map."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from geometry_msgs.msg import PoseWithCovarianceStamped
from live.harness import ROOT, scenario, slice_records
from nav_msgs.msg import Odometry
from rclpy.serialization import serialize_message
from sensor_msgs.msg import PointCloud2

from demo.player import read_bag
from pf_localization.formats import cdr_serialization
from pf_localization.formats.cloud_messages import convert_point_cloud_map
from pf_localization.formats.messages import stamp_of
from pf_localization.formats.pose_file import read_pose
from pf_localization.models.geometry import Covariance, Transform3D
from pf_localization.models.records import SECOND
from pf_localization.node import qos
from pf_localization.offline.recording import write_bag, write_cloud_map
from pf_localization.simulation.cloud_sensors import SpinningLidar
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.ground import follow_ground
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels
from pf_localization.simulation.worlds_3d import create_garage

BAG_DURATION_S = 6


def create_ramp_drive():
    """Drive from the lower floor onto the 15% ramp, which starts at x = 8 m."""
    world = create_garage()
    route = follow_ground(Route.starting(6, 2, speed=1.0).through((20, 2)).stand(100), world)
    return Drive(route, Wheels(rate=10), SpinningLidar(world, rate=2), seed=1)


def to_transform(position, orientation):
    return Transform3D(
        tuple(getattr(position, axis) for axis in "xyz"),
        tuple(getattr(orientation, axis) for axis in "xyzw"),
    )


def assert_matches_truth(drive, stamp, actual):
    error = drive.get_true_transform(stamp).inverse().compose(actual)
    assert math.hypot(*error.translation) < 0.15
    assert 2 * math.hypot(*error.rotation[:3]) < 0.03  # rad; the ramp's pitch is 0.15


@scenario(params_file=ROOT / "config" / "lidar_3d.yaml")
def tracks_cloud_bag_in_6_dof_on_a_latched_map(robot):
    drive = create_ramp_drive()
    robot.subscribe_to_outputs()
    global_odometry = robot.collect_messages("odometry/global", Odometry)
    robot.get_publisher("map_points", PointCloud2, qos.make_transient_local()).publish(
        cdr_serialization.serialize_point_cloud(0, "map", drive.cloud_map.points)
    )
    robot.wait_for_log("using a 3D map")
    robot.send_pose(drive.route.start)
    with TemporaryDirectory() as directory:
        write_bag(path := Path(directory, "bag"), slice_records(drive, 0, BAG_DURATION_S))
        messages = read_bag(path)
    for start in range(0, len(messages), 6):  # one cloud each, so that none is dropped as stale
        robot.play_messages(messages[start : start + 6])
    robot.time = BAG_DURATION_S
    robot.play_until(drive, lambda: global_odometry and robot.state == "tracking")

    for message in robot.poses[-1], global_odometry[-1]:
        pose = message.pose.pose
        assert pose.position.z > 0.3
        assert_matches_truth(
            drive, stamp_of(message.header), to_transform(pose.position, pose.orientation)
        )
        assert np.linalg.eigvalsh(np.reshape(message.pose.covariance, (6, 6))).min() > 0
    odometry = {
        record.stamp: Transform3D.from_pose(record.pose)
        for record in slice_records(drive, 0, robot.time)
        if record.topic == "odom"
    }
    stamp, correction = [
        (stamp_of(edge.header) - SECOND, edge.transform)
        for message in list(robot.tf_messages)
        for edge in message.transforms
        if edge.child_frame_id == "odom" and stamp_of(edge.header) - SECOND in odometry
    ][-1]
    map_to_odom = to_transform(correction.translation, correction.rotation)
    assert_matches_truth(drive, stamp, map_to_odom.compose(odometry[stamp]))


@scenario()
def loads_pcd_map_and_resumes_on_the_upper_floor(robot):
    pytest.importorskip("pypcd4")
    world = create_garage(has_identical_floors=True)
    route = follow_ground(Route.starting(20, 10).stand(120), world, start_heights=(3.0,))
    drive = Drive(route, Wheels(rate=10), SpinningLidar(world, rate=2), seed=1)
    robot.subscribe_to_outputs()
    with TemporaryDirectory() as directory:
        map_path, pose_path = Path(directory, "map.pcd"), Path(directory, "pose.json")
        write_cloud_map(map_path, drive.cloud_map)
        assert robot.set_parameter("saved_pose_filepath", str(pose_path)).successful
        assert robot.set_parameter("map_file", str(map_path)).successful
        previews = robot.collect_messages(
            "pf_localization/map_points", PointCloud2, qos.make_transient_local()
        )
        payload = serialize_message(robot.wait_until(lambda: previews, "map for RViz")[0])
        (preview,) = convert_point_cloud_map("", payload, 0)
        for get_bound in np.min, np.max:
            expected = get_bound(drive.cloud_map.points, axis=0)
            assert get_bound(preview.points, axis=0) == pytest.approx(expected, abs=0.3)

        robot.get_publisher("initialpose", PoseWithCovarianceStamped).publish(
            cdr_serialization.serialize_pose_with_covariance(
                0, "map", route.start, Covariance(), route.get_elevation(0)
            )
        )
        robot.flush_messages()
        robot.play_drive(drive, 1)
        robot.play_until_tracking(drive)
        assert robot.change_state("deactivate")
        saved_pose = read_pose(pose_path)
        assert saved_pose.z == pytest.approx(3, abs=0.1)
        assert saved_pose.cloud_map_digest == drive.cloud_map.digest

        assert robot.set_parameter("saved_pose_filepath", "").successful
        assert all(map(robot.change_state, ("cleanup", "configure", "activate")))
        robot.wait_for_log("checking the saved pose")
        robot.wait_for_log("using a 3D map", 2)
    robot.subscribe_to_outputs()
    robot.play_until(drive, lambda: robot.poses)
    assert robot.poses[0].pose.pose.position.z == pytest.approx(3, abs=0.1)
