"""Scenarios: `odometry/global`, the internal odometry's transform, and unreadable messages."""

import math

import numpy as np
import pytest
from live.harness import (
    INITIAL_POSE_PARAMETERS,
    LAP,
    compute_distance,
    compute_position_errors,
    scenario,
)
from nav_msgs.msg import Odometry
from tf2_msgs.msg import TFMessage

from demo.player import serialize_records
from demo.poses import get_planar_pose, to_planar_pose
from pf_localization.formats.messages import stamp_of
from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.records import SECOND, Transform
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.sensors import Fixes, Wheels, time_to_stamp


@scenario()
def publishes_global_odometry_only_with_a_valid_pose(robot):
    drive = Drive(LAP, Wheels(rate=20), Fixes(rate=2), seed=1)
    robot.subscribe_to_outputs()
    messages = robot.collect_messages("odometry/global", Odometry)
    robot.get_publisher(robot.tf_topic, TFMessage)  # discovered before its single message
    robot.wait_for_diagnostics()  # The node's timer has then seen the subscriber.

    def play_odometry():
        robot.play_drive(
            drive, 0.5, lambda records: (record for record in records if record.topic == "odom")
        )
        return int(robot.wait_for_diagnostics()[1].get("odom used", 0))

    # The initial pose applies at the node's latest odometry, and a best-effort subscription loses
    # the messages that precede its discovery of the publisher.
    robot.wait_until(play_odometry, "odometry")
    play_odometry()
    assert messages == []
    robot.send_pose(LAP.get_pose(robot.time))
    robot.play_until(drive, lambda: len(messages) > 60)
    assert set(np.diff([stamp_of(message.header) for message in messages[-40:]])) == {SECOND // 20}
    assert (messages[-1].header.frame_id, messages[-1].child_frame_id) == ("map", "base_link")
    assert compute_position_errors(drive, messages).max() < 0.4
    assert messages[-1].twist.twist.linear.x == pytest.approx(1, abs=0.3)
    assert 0 < messages[-1].pose.covariance[0] < 0.1

    first_messages = {
        message.topic: message
        for message in serialize_records(Drive(LAP.until(1), Wheels(on_tf=True), Fixes()))
    }
    robot.play_messages(
        [message._replace(data=message.data[:24]) for message in first_messages.values()]
    )
    _, values = robot.wait_for_diagnostics()
    for topic in "odom", "/tf", "position":
        assert values[f"{topic} dropped: unreadable message"] == "1"


@scenario(INITIAL_POSE_PARAMETERS | {"odometry_source": "internal", "transform_tolerance": 0})
def completes_its_own_odometry_transform_to_the_root_frame(robot):
    base_offset = Pose(0.2, 0.1, math.pi / 2)
    drive = Drive(LAP, Fixes(rate=10), seed=1)
    robot.subscribe_to_outputs()
    offset = Transform3D.from_pose(base_offset)
    edge = Transform(time_to_stamp(0), offset, "base_footprint", "base_link", True, "tf_static")
    robot.play_messages(serialize_records([edge]))
    robot.wait_until(
        lambda: any("tf_static" in key for key in robot.wait_for_diagnostics()[1]),
        "the static transform",
    )
    robot.play_drive(drive, 3)
    edges = [edge for message in robot.tf_messages for edge in message.transforms]
    assert {(edge.header.frame_id, edge.child_frame_id) for edge in edges} == {
        ("map", "odom"),
        ("odom", "base_footprint"),
    }
    odometry = {
        stamp_of(edge.header): to_planar_pose(edge.transform.translation, edge.transform.rotation)
        for edge in edges
        if edge.header.frame_id == "odom"
    }
    corrections = dict(robot.transforms)
    poses = {stamp_of(message.header): get_planar_pose(message) for message in robot.poses}
    stamps = poses.keys() & corrections.keys()
    assert len(stamps) > 5
    for stamp in stamps:
        composed = corrections[stamp].compose(odometry[stamp]).compose(base_offset)
        assert compute_distance(composed, poses[stamp]) < 1e-6
        assert math.cos(composed.yaw - poses[stamp].yaw) == pytest.approx(1)
    assert "another node" not in robot.wait_for_diagnostics()[1]["warnings"]
