"""Scenario: a sensor with no node-specific code, combined with the adapted proposal."""

from live.harness import scenario

from demo.poses import get_planar_pose
from pf_localization.simulation.scenarios import FORK_SETTINGS, SCENARIOS

FORK = SCENARIOS["fork"].create_drive(30, 1)
INITIAL_POSE_PARAMETERS = {"set_initial_pose": True, "initial_pose.x": 2.0, "initial_pose.y": 8.0}


@scenario(INITIAL_POSE_PARAMETERS | FORK_SETTINGS | {"proposal": "adapted"})
def resolves_fork_from_negative_detections(robot):
    robot.subscribe_to_outputs()
    robot.send_map(FORK.map)
    robot.play_drive(FORK, 30)
    assert all(
        abs(get_planar_pose(message).y - 8) > 1 for message in robot.wait_for_poses_since(10)
    )
    assert "searching" in [message.data for message in robot.statuses]
    assert robot.state == "tracking"
    assert robot.get_position_error(FORK) < 0.3
    assert robot.read_log().count("falls back to bootstrap") == 1
