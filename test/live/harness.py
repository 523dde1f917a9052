"""Test harness: a simulated robot as a client of the live node, and the scenario registry."""

import itertools
import math
import time
from collections.abc import Callable
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from nav_msgs.msg import OccupancyGrid
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter, parameter_value_to_python
from rosgraph_msgs.msg import Clock
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage

from demo.client import Client
from demo.player import build_clock_message, play_messages, serialize_records
from demo.poses import get_planar_pose, to_planar_pose
from demo.process import NodeProcess
from pf_localization.formats import cdr_serialization
from pf_localization.formats.messages import stamp_of
from pf_localization.models.geometry import Covariance, Pose
from pf_localization.models.records import Transform
from pf_localization.node import qos
from pf_localization.node.markers import build_map_message
from pf_localization.simulation import worlds
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels, mount, stamp_to_time, time_to_stamp

ROOT = Path(__file__).parents[2]
BAGS_DIRECTORY = ROOT / "demo" / "bags"
NAV2_PARAMS = Path(__file__).with_name("nav2_params.yaml")
OFFICE = worlds.office()
LAP = Route.around(worlds.OFFICE_LAP, 120, speed=1.0)
INITIAL_POSE_PARAMETERS = {
    "set_initial_pose": True,
    "initial_pose.x": LAP.start.x,
    "initial_pose.y": LAP.start.y,
}
PLAYBACK_SPEED = 15
_CLOCK_RESEND_PERIOD_S = 0.25


@dataclass(frozen=True)
class Scenario:
    """`run` takes a SimulatedRobot. The other fields configure the node under test."""

    run: Callable
    parameters: dict
    name: str
    namespace: str
    params_file: Path | None

    def __repr__(self):
        return self.run.__name__


SCENARIOS = []
_BASE_PARAMETERS = {"use_sim_time": True, "random_seed": 1}


def scenario(parameters=None, *, name="pf_localization", namespace="", params_file=None):
    """Register the decorated function in SCENARIOS, with `use_sim_time` and a fixed seed."""
    node_parameters = _BASE_PARAMETERS | (parameters or {})
    return lambda run: SCENARIOS.append(
        Scenario(run, node_parameters, name, namespace, params_file)
    )


def create_office_drive(route=LAP, *, tf_only=False):
    wheels = Wheels(rate=10, scale=1.03, drift=0.015, on_topic=not tf_only, on_tf=tf_only)
    return Drive(route, wheels, Laser(OFFICE, mount=mount(0.2, 0, 0.3)), seed=1)


@lru_cache(maxsize=2)
def _get_record_buffer(drive):
    """Return an iterator that is never advanced, so its copies share the simulated records."""
    return itertools.tee(drive)[0]


def slice_records(drive, start_time, end_time):
    """Yield the static transforms, then the records in [`start_time`, `end_time`) seconds."""
    for record in itertools.tee(_get_record_buffer(drive))[1]:
        if stamp_to_time(record.stamp) >= end_time:
            return
        if stamp_to_time(record.stamp) >= start_time:
            yield copy(record)
        elif isinstance(record, Transform) and record.static:
            yield replace(record, stamp=record.stamp + round(start_time * 1e9))


class SimulatedRobot(Client):
    """`read_log()` returns the node's output. `time` is the playback position in seconds."""

    def __init__(self, read_log, name="pf_localization", namespace=""):
        super().__init__(name, namespace)
        self.read_log, self.time = read_log, 0.0
        self._received_count = 0
        self.tf_topic = "tf" if name == "amcl" else "/tf"  # Nav2 namespaces the TF topics.

    def subscribe(self, topic, message_type, callback, profile=None, **options):
        def count_message(message):
            callback(message)
            self._received_count += 1

        super().subscribe(topic, message_type, count_message, profile, **options)

    def flush_messages(self):
        """Wait until the node has processed all inputs, and its outputs have been collected.

        The client takes one message per subscription between service responses, so a round trip
        during which it takes none shows that its queues are empty.
        """

        def is_round_trip_idle():
            received_count = self._received_count
            self.get_lifecycle_state()
            return self._received_count == received_count

        self.wait_until(is_round_trip_idle, "empty message queues")

    def subscribe_to_outputs(self):
        """Wait until the node is active, and subscribe to its outputs."""
        self.wait_until_active()
        self.poses = self.collect_messages("pose", PoseWithCovarianceStamped)
        self.tf_messages = self.collect_messages(self.tf_topic, TFMessage)
        self.diagnostics = self.collect_messages("/diagnostics", DiagnosticArray)
        self.statuses = self.collect_messages("status", String, qos.make_transient_local(100))
        self.wait_until(lambda: self.statuses and self.diagnostics, "status and diagnostics")

    def play_messages(self, messages, speed=PLAYBACK_SPEED):
        remappings = {"/tf": self.tf_topic, "/tf_static": f"{self.tf_topic}_static"}
        remapped_messages = [
            message._replace(topic=remappings.get(message.topic, message.topic))
            for message in messages
        ]
        play_messages(self, remapped_messages, speed)
        self.flush_messages()

    def play_drive(self, drive, duration, modify_records=iter, speed=PLAYBACK_SPEED):
        """Play the next `duration` seconds of `drive`, passed through `modify_records`."""
        records = modify_records(slice_records(drive, self.time, self.time + duration))
        self.play_messages(serialize_records(records), speed)
        self.time += duration

    def play_until(self, drive, condition):
        """Play 1 s steps until `condition` holds.

        The node's background tasks take longer under CPU load, so playback slows down toward the
        end of the route: 120 s of it last about 30 s of wall time.
        """
        while not condition():
            remaining_s = drive.route.duration - self.time
            assert remaining_s > 0, "route ended before the condition held"
            self.play_drive(drive, 1, speed=np.clip(remaining_s / 8, 1, PLAYBACK_SPEED))

    def get_search_speed(self):
        """Return a playback speed that is real time while a background search may be running."""
        return PLAYBACK_SPEED if self.state == "tracking" else 1

    def play_until_tracking(self, drive, max_error=0.15):
        pose_count = len(self.poses)
        self.play_until(
            drive,
            lambda: (
                self.poses[pose_count:]
                and self.state == "tracking"
                and self.get_position_error(drive) < max_error
            ),
        )

    def publish_map(self, grid, frame="map"):
        """Publish `grid` without waiting for the node to prepare it."""
        self.get_publisher("map", OccupancyGrid).publish(build_map_message(grid, frame))

    def send_map(self, grid, frame="map"):
        """Publish `grid` and wait until the node uses it. It must differ from the map in use."""
        map_count = self.read_log().count("using a map")
        self.publish_map(grid, frame)
        self.wait_for_log("using a map", map_count + 1)

    def send_pose(self, pose, covariance=Covariance(), frame="map"):  # noqa: B008
        message = cdr_serialization.serialize_pose_with_covariance(0, frame, pose, covariance)
        self.get_publisher("initialpose", PoseWithCovarianceStamped).publish(message)
        self.flush_messages()

    def change_state(self, name):
        transition = Transition(id=getattr(Transition, f"TRANSITION_{name.upper()}"))
        response = self.call_service("~/change_state", ChangeState, transition=transition)
        self.flush_messages()
        return response.success

    def set_parameter(self, name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        response = self.call_service("~/set_parameters", SetParameters, parameters=parameters)
        self.flush_messages()
        return response.results[0]

    def get_parameter(self, name):
        (value,) = self.call_service("~/get_parameters", GetParameters, names=[name]).values
        return parameter_value_to_python(value)

    @property
    def state(self):
        return self.statuses[-1].data

    @property
    def transforms(self):
        """The (stamp in ns, pose) of each received map-to-odom transform."""
        transforms = (
            transform for message in list(self.tf_messages) for transform in message.transforms
        )
        return [
            (
                stamp_of(transform.header),
                to_planar_pose(transform.transform.translation, transform.transform.rotation),
            )
            for transform in transforms
            if (transform.header.frame_id, transform.child_frame_id) == ("map", "odom")
        ]

    def wait_for_diagnostics(self):
        """Return a DiagnosticStatus published after this call, and its values as a dict."""
        clock_publisher = self.get_publisher("/clock", Clock)
        marker_stamp = time_to_stamp(self.time) + len(self.diagnostics)
        resend_time = -math.inf

        def has_marker_stamp():
            nonlocal resend_time
            if time.monotonic() > resend_time:  # The node's /clock subscription is best effort.
                resend_time = time.monotonic() + _CLOCK_RESEND_PERIOD_S
                clock_publisher.publish(build_clock_message(marker_stamp))
            return stamp_of(self.diagnostics[-1].header) == marker_stamp

        self.wait_until(has_marker_stamp, "diagnostics")
        self.flush_messages()  # The node logs faults after it has published them.
        (status,) = self.diagnostics[-1].status
        return status, {entry.key: entry.value for entry in status.values}

    def wait_for_log(self, text, min_count=1):
        self.wait_until(lambda: self.read_log().count(text) >= min_count, f"{text!r} in the log")

    def wait_for_state(self, state):
        """Wait for `state`: the node publishes a change without a pose from its 10 Hz timer."""
        self.wait_until(lambda: self.state == state, f"the {state} state")

    def wait_for_poses_since(self, start_time):
        """Wait for a recent pose, and return the poses from `start_time` to `self.time` (s)."""

        def get_time(message):
            return stamp_to_time(stamp_of(message.header))

        self.wait_until(
            lambda: self.poses and 0 <= self.time - get_time(self.poses[-1]) < 0.5, "recent pose"
        )
        return [message for message in self.poses if start_time <= get_time(message) <= self.time]

    def get_position_error(self, drive):
        """Return the position error of the latest pose in metres."""
        return compute_position_errors(drive, self.poses[-1:])[0]


@contextmanager
def connect_to_new_node(parameters, name, namespace="", arguments=(), expected_exit_code=0):
    """Yield a NodeProcess and its SimulatedRobot, then check that the node stops cleanly."""
    remappings = "-r", f"__node:={name}", "-r", f"__ns:=/{namespace}"
    with NodeProcess(_BASE_PARAMETERS | parameters, [*remappings, *arguments]) as node:
        with SimulatedRobot(node.read_log, name, namespace) as robot:
            robot.is_alive = node.is_alive
            yield node, robot
        assert node.stop() == expected_exit_code
        assert "Traceback" not in node.read_log()


@contextmanager
def start_node_and_robot(parameters, name="pf_localization", **options):
    """As `connect_to_new_node`, with the node active and its outputs subscribed to."""
    with connect_to_new_node(parameters, name, **options) as (node, robot):
        robot.subscribe_to_outputs()
        yield node, robot


def compute_position_errors(drive, poses):
    true_poses = (drive.truth(stamp_of(message.header)) for message in poses)
    return np.array(
        [
            compute_distance(get_planar_pose(message), true_pose)
            for message, true_pose in zip(poses, true_poses, strict=False)
        ]
    )


def compute_distance(first_pose: Pose, second_pose: Pose):
    return math.dist(first_pose[:2], second_pose[:2])
