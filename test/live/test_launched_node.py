"""Every scenario under launch_testing, against the node as its launch files start it."""

import json
import tempfile
import unittest
from pathlib import Path

import pytest
import yaml

pytest.importorskip(
    "launch_testing", reason="launch_testing comes with ROS 2; test_live_node.py runs the scenarios"
)

import launch_testing.actions
import launch_testing.asserts
from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription
from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from live.harness import SimulatedRobot
from live.scenarios import SCENARIOS

from demo.network import isolate_ros_domain


@pytest.mark.launch_test
@launch_testing.parametrize("scenario", SCENARIOS)
def generate_test_description(scenario):
    isolate_ros_domain()
    content = yaml.safe_load(scenario.params_file.read_text()) if scenario.params_file else {}
    section = content.setdefault("amcl" if scenario.name == "amcl" else "/**", {})
    section.setdefault("ros__parameters", {}).update(
        json.loads(json.dumps(scenario.parameters, default=str))
    )
    temporary_directory = tempfile.TemporaryDirectory()
    (params_file := Path(temporary_directory.name, "params.yaml")).write_text(
        yaml.safe_dump(content)
    )

    name = "amcl" if scenario.name == "amcl" else "localization"
    launch_file = Path(
        get_package_share_directory("pf_localization"), "launch", f"{name}.launch.py"
    )
    arguments = {"params_file": str(params_file), "namespace": scenario.namespace}
    node = IncludeLaunchDescription(
        PythonLaunchDescriptionSource(str(launch_file)), launch_arguments=arguments.items()
    )
    test_context = {"temporary_directory": temporary_directory}
    return LaunchDescription([node, launch_testing.actions.ReadyToTest()]), test_context


class TestScenario(unittest.TestCase):
    def test_scenario(self, scenario, proc_output):
        def read_log():
            return "".join(event.text.decode() for event in proc_output)

        with SimulatedRobot(read_log, scenario.name, scenario.namespace) as robot:
            try:
                scenario.run(robot)
            except pytest.skip.Exception as skip_exception:
                self.skipTest(str(skip_exception))


@launch_testing.post_shutdown_test()
class TestShutdown(unittest.TestCase):
    def test_exit_code(self, proc_info, temporary_directory):
        temporary_directory.cleanup()
        launch_testing.asserts.assertExitCodes(proc_info)
