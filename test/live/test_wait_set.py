"""The node's wait set, over DDS."""

import time

import pytest

pytest.importorskip("rclpy")

import rclpy
from nav_msgs.msg import OccupancyGrid

from demo.network import isolate_ros_domain
from pf_localization.formats.settings_registry import load_settings
from pf_localization.node.subscriptions import InputSubscriptions
from pf_localization.node.wait_set import WaitSetExecutor


def test_publisher_with_incompatible_qos_does_not_wake_the_wait_set():
    isolate_ros_domain()
    rclpy.init(context=(context := rclpy.Context()))
    node = rclpy.create_node("wait_set_test", namespace="wait_set_test", context=context)
    try:
        subscriptions = InputSubscriptions(node)
        subscriptions.apply_settings(load_settings({"tf_topic": "", "tf_static_topic": ""}))
        node.create_publisher(OccupancyGrid, "map", 1)  # volatile, against transient local
        guard = node.create_guard_condition(lambda: None)
        executor = WaitSetExecutor(node, guard.handle)
        plan, start_time = subscriptions.get_wake_plan(wakes_on_motion=False), time.monotonic()
        for _ in range(10):
            assert executor.wait_for_events(0.05, *plan) == []
        assert time.monotonic() - start_time > 0.25  # It has blocked, which load cannot shorten.
    finally:
        node.destroy_node()
        rclpy.shutdown(context=context)
