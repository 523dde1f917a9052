"""Arguments and parameters of the launch files, without starting a process."""

from pathlib import Path

import pytest
import yaml

pytest.importorskip("launch_ros", reason="launch_ros comes with ROS 2")

from launch import LaunchContext
from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import get_launch_description_from_python_launch_file
from launch_ros.actions import Node

from pf_localization.errors import InputError

LAUNCH_DIRECTORY = Path(__file__).parents[2] / "launch"
NODE_NAMES = {"localization": "pf_localization", "amcl": "amcl", "nav2_localization": "amcl"}


@pytest.mark.parametrize("name", ["localization", "amcl"])
def test_missing_parameter_file_raises_file_not_found(name):
    launch_file = LAUNCH_DIRECTORY / f"{name}.launch.py"
    *arguments, opaque_function = get_launch_description_from_python_launch_file(
        str(launch_file)
    ).entities
    context = LaunchContext()
    context.launch_configurations["params_file"] = "no/such.yaml"
    for argument in arguments:
        argument.execute(context)
    with pytest.raises(FileNotFoundError):
        opaque_function.execute(context)


def get_launched_parameters(tmp_path, name, text, context=None, **arguments):
    """Return the parameters that launch file `name` gives each executable for the file `text`."""
    (path := tmp_path / "params.yaml").write_text(text)
    context = context or LaunchContext()
    context.launch_configurations.update(arguments, params_file=str(path))
    parameters = {}

    def visit_entities(entities):
        for entity in entities:
            if isinstance(entity, IncludeLaunchDescription):
                source = entity.launch_description_source
                visit_entities(source.get_launch_description(context).entities)
            elif isinstance(entity, Node):
                entity._perform_substitutions(context)
                command = [getattr(word[0], "text", "") for word in entity.cmd]
                values = parameters[entity.node_executable] = {}
                if "--params-file" in command:
                    content = Path(command[command.index("--params-file") + 1]).read_text()
                    (section,) = yaml.safe_load(content).values()
                    values.update(section["ros__parameters"])
            elif not hasattr(entity, "cmd"):
                visit_entities(entity.execute(context) or [])

    launch_file = str(LAUNCH_DIRECTORY / f"{name}.launch.py")
    visit_entities(get_launch_description_from_python_launch_file(launch_file).entities)
    return parameters


@pytest.mark.parametrize("namespace", ["", "robot_0"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("name", NODE_NAMES)
@pytest.mark.parametrize(
    ("argument", "file_value", "expected"),
    [("", True, True), ("", False, False), ("false", True, False), ("True", False, True)],
)
def test_use_sim_time_comes_from_argument_then_named_section_then_wildcard(
    tmp_path, namespace, order, name, argument, file_value, expected
):
    sections = [
        f"{key}: {{ros__parameters: {{use_sim_time: {file_value != (key == '/**')}}}}}"
        for key in ("/**", NODE_NAMES[name], "map_server", "lifecycle_manager_localization")
    ]
    arguments = {"namespace": namespace} | ({"use_sim_time": argument} if argument else {})
    parameters = get_launched_parameters(tmp_path, name, "\n".join(sections[::order]), **arguments)
    assert "localization_node" in parameters
    assert {values.get("use_sim_time", False) for values in parameters.values()} == {expected}


@pytest.mark.parametrize(("argument", "expected"), [({}, True), ({"use_sim_time": "false"}, False)])
def test_bag_implies_sim_time_unless_argument_is_explicit(tmp_path, argument, expected):
    text = "/**: {ros__parameters: {use_sim_time: false}}"
    parameters = get_launched_parameters(tmp_path, "localization", text, bag="run", **argument)
    assert parameters["localization_node"] == {"use_sim_time": expected}


def test_file_arguments_override_unresolved_substitutions(tmp_path):
    text = (
        "/**: {ros__parameters: {map_file: a.yaml, range_beacons: ['1e3', 'n']}}\n"
        "pf_localization: {ros__parameters: {map_file: $(var unset), beacons_file: b.yaml}}"
    )
    files = {"map": "1", "beacons": "c.yaml", "landmarks": "d.yaml"}
    parameters = get_launched_parameters(tmp_path, "localization", text, **files)
    expected = {
        "map_file": "1",
        "beacons_file": "c.yaml",
        "landmarks_file": "d.yaml",
        "range_beacons": ["1e3", "n"],
    }
    assert parameters["localization_node"] == expected


@pytest.mark.parametrize(
    ("has_sections", "arguments", "expected"),
    [
        (False, {}, (None, True)),
        (True, {}, ("file.yaml", False)),
        (True, {"map": "argument.yaml", "autostart": "true"}, ("argument.yaml", True)),
    ],
)
def test_map_and_autostart_come_from_argument_then_file_then_default(
    tmp_path, has_sections, arguments, expected
):
    text = has_sections * (
        "/**: {ros__parameters: {autostart: false}}\n"
        "map_server: {ros__parameters: {yaml_filename: file.yaml}}"
    )
    parameters = get_launched_parameters(tmp_path, "nav2_localization", text, **arguments)
    manager = parameters["lifecycle_manager"]
    assert (parameters["map_server"].get("yaml_filename"), manager["autostart"]) == expected
    assert manager["node_names"] == ["map_server", "amcl"]
    assert parameters["localization_node"] == {}


@pytest.mark.parametrize("name", NODE_NAMES)
def test_substitutions_resolve_only_in_own_sections(tmp_path, name):
    text = (
        f"{NODE_NAMES[name]}:\n ros__parameters:\n  use_sim_time: $(var use_sim_time)\n"
        "  max_beams: $(var count)\n  scan_topic: [$(var count)/scan]\n"
        "planner: {ros__parameters: {frame: $(var unset)}}"
    )
    context = LaunchContext()
    parameters = get_launched_parameters(tmp_path, name, text, context, count="9")
    expected = {"use_sim_time": False, "max_beams": 9, "scan_topic": ["9/scan"]}
    assert parameters["localization_node"] == expected
    assert not {"use_sim_time", "autostart"} & set(context.launch_configurations)
    with pytest.raises(InputError, match=r"cannot resolve max_beams: \$\(var count\)"):
        get_launched_parameters(tmp_path, name, text)


@pytest.mark.parametrize("name", NODE_NAMES)
def test_section_of_enclosing_group_namespace_applies(tmp_path, name):
    text = "".join(
        f"/{namespace}/{NODE_NAMES[name]}: {{ros__parameters: {{base_frame_id: {namespace}}}}}\n"
        for namespace in "ab"
    )
    parameters = get_launched_parameters(tmp_path, name, text, ros_namespace="/a")
    assert parameters["localization_node"] == {"base_frame_id": "a"}


def test_amcl_keeps_plugin_settings_of_wildcard_section(tmp_path):
    text = (
        "/**: {ros__parameters: {marker_noise: 2, foreign: 1}}\n"
        "amcl: {ros__parameters: {sensor_plugins: ['marker=example_sensors:Marker']}}\n"
    )
    values = get_launched_parameters(tmp_path, "amcl", text)["localization_node"]
    assert values == {"marker_noise": 2, "sensor_plugins": ["marker=example_sensors:Marker"]}


def test_parameter_without_value_is_rejected(tmp_path):
    with pytest.raises(InputError, match="scan_topic has no value"):
        get_launched_parameters(tmp_path, "amcl", "amcl: {ros__parameters: {scan_topic: }}")


def test_point_cloud_arguments_reach_the_node(tmp_path):
    text = "/**: {ros__parameters: {points_topic: points}}"
    arguments = {"map": "site.pcd", "points_topic": "/ouster/points"}
    parameters = get_launched_parameters(tmp_path, "localization", text, **arguments)
    expected = {"map_file": "site.pcd", "points_topic": "/ouster/points"}
    assert parameters["localization_node"] == expected
