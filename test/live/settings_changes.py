"""Scenarios: reading and setting parameters at run time."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from geometry_msgs.msg import PoseArray
from live.harness import (
    INITIAL_POSE_PARAMETERS,
    OFFICE,
    compute_position_errors,
    create_office_drive,
    scenario,
)
from nav_msgs.msg import OccupancyGrid
from rcl_interfaces.srv import DescribeParameters, ListParameters
from visualization_msgs.msg import MarkerArray

from pf_localization.formats.map_file import read_map
from pf_localization.formats.pose_file import read_pose
from pf_localization.formats.settings_registry import load_settings
from pf_localization.models.records import SECOND
from pf_localization.node import qos
from pf_localization.offline.recording import write_beacons, write_map
from pf_localization.simulation.sensors import time_to_stamp


@scenario(INITIAL_POSE_PARAMETERS | {"transform_tolerance": 2})
def describes_parameters_and_rejects_invalid_values(robot):
    robot.wait_until_active()
    names = robot.call_service("~/list_parameters", ListParameters).result.names
    setting_names = list(load_settings({}).definitions)
    assert set(names) >= set(setting_names)
    descriptors = robot.call_service(
        "~/describe_parameters", DescribeParameters, names=setting_names
    ).descriptors
    assert all(descriptor.description for descriptor in descriptors)
    assert descriptors[setting_names.index("resample_interval")].integer_range[0].from_value == 1
    assert repr(robot.get_parameter("transform_tolerance")) == "2.0"
    assert robot.get_parameter("scan_topic") == "scan"

    for name, value, expected_reason in [
        ("resample_interval", 0, "resample_interval"),
        ("transform_tolerance", -1, "from 0 to 3600"),
        ("max_particles", 1, "min_particles"),
        ("max_partcles", 900, "did you mean max_particles?"),
        ("laser_model_type", "beem", "likelihood_field"),
        ("scan_topic", "not a topic", "scan_topic"),
        ("position_topic", "pose", "own output"),
        ("range_type", "no_such_msgs/msg/Range", "not installed"),
        ("beacons_file", "other.yaml", "other.yaml"),
        ("map_file", "other.yaml", "other.yaml"),
    ]:
        previous_value, result = robot.get_parameter(name), robot.set_parameter(name, value)
        assert not result.successful, name
        assert expected_reason in result.reason
        assert robot.get_parameter(name) == previous_value
    robot.subscribe_to_outputs()
    robot.send_map(OFFICE)
    robot.play_until_tracking(create_office_drive())


@scenario(INITIAL_POSE_PARAMETERS)
def keeps_estimate_when_parameters_change(robot):
    drive = create_office_drive()
    robot.subscribe_to_outputs()
    robot.send_map(OFFICE)
    robot.play_until_tracking(drive)
    robot.play_drive(drive, 4)
    change_time, status_count = robot.time, len(robot.statuses)
    changes = {
        "max_particles": 3000,
        "min_particles": 3000,
        "transform_tolerance": 5,
        "recovery_alpha_fast": 0.1,
        "scan_topic": ["front", "rear"],
    }
    for name, value in changes.items():
        assert robot.set_parameter(name, value).successful, name

    def rename_scan_topic(records):
        for record in records:
            record.topic = record.topic.replace("scan", "rear")
            yield record

    robot.play_drive(drive, 4, rename_scan_topic)
    assert compute_position_errors(drive, robot.wait_for_poses_since(change_time)).max() < 0.15
    assert robot.statuses[status_count:] == []
    _, values = robot.wait_for_diagnostics()
    assert values["particles"] == "3000"
    assert (values["scan rate (Hz)"], values["warnings"]) == ("0.0", "")
    assert int(values["rear used"]) > 10


@scenario(INITIAL_POSE_PARAMETERS | {"save_pose_rate": 20})
def applies_output_parameters_at_run_time(robot):
    def set_parameters(**values):
        for name, value in values.items():
            assert robot.set_parameter(name, value).successful, name

    drive = create_office_drive()
    robot.subscribe_to_outputs()
    particle_sets = robot.collect_messages("particles", PoseArray)
    robot.send_map(OFFICE)
    robot.play_until_tracking(drive)
    set_parameters(transform_tolerance=1000, cloud_size=7)
    robot.play_until(drive, lambda: particle_sets and len(particle_sets[-1].poses) == 7)
    robot.wait_until(
        lambda: robot.transforms[-1][0] > time_to_stamp(0) + 1000 * SECOND, "future transform"
    )

    set_parameters(tf_broadcast=False, cloud_rate=0)
    robot.wait_for_diagnostics()
    counts = len(robot.transforms), len(particle_sets)
    robot.play_drive(drive, 2)
    robot.wait_for_diagnostics()
    assert (len(robot.transforms), len(particle_sets)) == counts

    # Playback has stopped, so each file receives the same pose.
    with tempfile.TemporaryDirectory() as directory:
        for path in Path(directory, "first.json"), Path(directory, "second.json"):
            set_parameters(saved_pose_filepath=str(path))
            robot.wait_until(path.exists, path.name)
        set_parameters(saved_pose_filepath=str(path / "invalid.json"))
        robot.wait_until(lambda: "invalid.json" in robot.wait_for_diagnostics()[0].message, "error")
        set_parameters(saved_pose_filepath="")
        assert "invalid.json" not in robot.wait_for_diagnostics()[0].message


@scenario(INITIAL_POSE_PARAMETERS | {"save_pose_rate": 20})
def switches_map_and_beacon_files_at_run_time(robot):
    def set_parameter(name, value):
        assert robot.set_parameter(name, value).successful, name

    def wait_for_beacons(names):
        def get_names():
            return [
                marker.text
                for marker in markers[-1].markers
                if marker.ns == "beacons" and marker.text
            ]

        robot.wait_until(lambda: markers and get_names() == names, f"the beacons {names}")

    def has_saved_digest(digest):
        return pose_path.exists() and read_pose(pose_path).map_digest == digest

    drive = create_office_drive()
    robot.subscribe_to_outputs()
    markers = robot.collect_messages("markers", MarkerArray)
    robot.send_map(OFFICE)
    robot.play_until_tracking(drive)
    with tempfile.TemporaryDirectory() as directory:
        set_parameter("saved_pose_filepath", str(pose_path := Path(directory, "pose.json")))
        maps = None
        for index in 1, 2:
            cells = np.pad(OFFICE.cells, (0, index), constant_values=-1)
            write_map(map_path := Path(directory, f"{index}.yaml"), replace(OFFICE, cells=cells))
            set_parameter("map_file", str(map_path))
            maps = maps or robot.collect_messages(
                "pf_localization/map", OccupancyGrid, qos.make_transient_local()
            )
            robot.wait_until(lambda: maps and maps[-1].info.width == cells.shape[1], "the map")  # noqa: B023
            robot.play_until(drive, partial(has_saved_digest, read_map(map_path).digest))

        write_beacons(beacons_path := Path(directory, "beacons.yaml"), {"a": (1, 2, 0)})
        set_parameter("beacons_file", str(beacons_path))
        wait_for_beacons(["a"])
        assert not robot.set_parameter("beacons_file", str(map_path)).successful
        assert not robot.set_parameter("map_file", str(beacons_path)).successful
        set_parameter("first_map_only", True)
        assert "first_map_only" in robot.set_parameter("map_file", f"{directory}/1.yaml").reason
        assert robot.get_parameter("map_file") == str(map_path)
        set_parameter("saved_pose_filepath", "")

    for name, value in ("first_map_only", False), ("beacons_file", ""), ("map_file", ""):
        set_parameter(name, value)
    wait_for_beacons([])
    robot.wait_for_log("using a map", 4)  # the latched one on map_topic
    robot.play_until_tracking(drive)
