"""The node's ROS time. rclpy has no public API for its /clock subscription."""

import time
from typing import Any

from rclpy.node import Node


def get_clock_subscription(node: Node) -> Any:
    """Return rclpy's subscription to /clock, or None without `use_sim_time`."""
    return node._time_source._clock_sub


def get_ros_time(node: Node) -> int:
    """Return the ROS time in ns; 0 with `use_sim_time` until /clock is received."""
    if get_clock_subscription(node) is None:
        return time.time_ns()  # the same clock, without rclpy's Time object
    return int(node.get_clock().now().nanoseconds)
