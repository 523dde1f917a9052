"""Conversion of ROS pose messages to planar poses and trajectories."""

from typing import Any

import numpy as np

from pf_localization.formats.messages import stamp_of
from pf_localization.models.geometry import Pose, yaw_of
from pf_localization.models.records import SECOND
from pf_localization.offline.metrics import Trajectory


def to_planar_pose(position: Any, rotation: Any) -> Pose:
    """Project a Point or Vector3 `position` and a Quaternion `rotation` to (x, y, yaw)."""
    return Pose(position.x, position.y, yaw_of((rotation.x, rotation.y, rotation.z, rotation.w)))


def get_planar_pose(message: Any) -> Pose:
    """Return the planar pose of a PoseWithCovarianceStamped or Odometry message."""
    return to_planar_pose(message.pose.pose.position, message.pose.pose.orientation)


def get_trajectory(messages: list[Any]) -> Trajectory:
    """Return the stamps (N,) in seconds and the poses (N, 3) of `messages`, sorted by stamp."""
    sorted_messages = sorted(messages, key=lambda message: stamp_of(message.header))
    stamps = np.array([stamp_of(message.header) / SECOND for message in sorted_messages])
    return stamps, np.array([get_planar_pose(message) for message in sorted_messages]).reshape(
        -1, 3
    )
