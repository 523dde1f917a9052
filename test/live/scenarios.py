"""Imports all scenario modules. test_live_node.py and test_launched_node.py run SCENARIOS."""

from live import (  # noqa: F401
    detector,
    faults,
    landmarks,
    nav2,
    odometry_outputs,
    outdoor,
    point_clouds,
    sensors,
    settings_changes,
    tracking,
)
from live.harness import SCENARIOS

__all__ = ["SCENARIOS"]
