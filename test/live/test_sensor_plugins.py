"""A user's installed sensor package in the node, over real DDS."""

from dataclasses import replace

from live.harness import LAP, start_node_and_robot
from plugin_package import COMPASS, MARKER, install_package

from demo.process import NodeProcess
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.sensors import Fixes, Wheels

DRIVE = Drive(LAP, Wheels(rate=10), Fixes(topic="marker"))
UNINSTALLED_TYPE_SOURCE = """
from acme_sensors.models import Compass

class Sonar(Compass):
    message_types = ("no_such_msgs/msg/Sonar",)
"""


def invalidate_frames(records):
    return [
        replace(record, frame="invalid") if record.topic == "marker" else record
        for record in records
    ]


def test_entry_point_plugin_tracks_and_its_faults_are_isolated(tmp_path, monkeypatch):
    entry_points = MARKER, "broken=acme_sensors.missing:Broken", "sonar=acme_sensors.sonar:Sonar"
    package = install_package(tmp_path, monkeypatch, entry_points, sonar=UNINSTALLED_TYPE_SOURCE)
    with start_node_and_robot({"marker_noise": 0.25}) as (_, robot):
        assert robot.read_log().count("ignoring sensor plugin") == 2
        robot.play_until_tracking(DRIVE, 0.3)
        assert robot.wait_for_diagnostics()[1]["learned marker_noise"] == "0.25"

        for name, value, expected_reason in [
            ("marker_noise", -1, "marker_noise must be a number"),
            ("marker_fault", "settings", "ValueError: injected fault"),
            ("sensor_plugins", [COMPASS], "while the node runs; restart it"),
            ("sonar_topic", "echo", "no_such_msgs/msg/Sonar is not installed"),
        ]:
            result = robot.set_parameter(name, value)
            assert not result.successful
            assert expected_reason in result.reason

        robot.play_drive(DRIVE, 1, invalidate_frames)
        robot.wait_for_log(f"marker.convert_message: KeyError: 'injected fault' ({package}")
        assert robot.set_parameter("marker_fault", "log_likelihood").successful
        robot.play_drive(DRIVE, 1)
        assert robot.set_parameter("marker_fault", "learned").successful
        status, values = robot.wait_for_diagnostics()
        assert int(values["marker dropped: plugin error"]) > 5
        assert "marker.learned: RuntimeError: injected fault" in status.message
        assert robot.set_parameter("marker_fault", "").successful
        robot.wait_for_log("resolved: plugin error: marker.learned")
        assert "marker.learned" not in robot.wait_for_diagnostics()[0].message
        assert robot.read_log().count("marker.learned") == 2  # its start and its end
        robot.play_until_tracking(DRIVE, 0.3)


def test_amcl_subscribes_only_to_named_plugin_topics(tmp_path, monkeypatch):
    install_package(tmp_path, monkeypatch)
    topics = {"odom_topic": "odom", "marker_topic": "marker"}
    parameters = {"sensor_plugins": [MARKER, COMPASS], "autostart_node": True, **topics}
    with start_node_and_robot(parameters, "amcl") as (_, robot):
        robot.play_until_tracking(DRIVE, 0.3)
        assert robot.get_parameter("compass_topic") == ""
        assert robot.node.count_subscribers("compass") == 0
        assert robot.set_parameter("sensor_plugins", [MARKER, COMPASS]).successful


def test_unimportable_plugin_logs_one_line_and_exits_with_1():
    with NodeProcess({"sensor_plugins": [MARKER]}) as node:
        assert node.process.wait(timeout=60) == 1
        (line,) = node.read_log().splitlines()
    assert f"sensor plugin {MARKER}: ModuleNotFoundError: No module named 'acme_sensors'" in line
