"""Launch the node and, optionally, RViz and bag playback.

ros2 launch pf_localization localization.launch.py map:=office.yaml bag:=run_1 rviz:=true
"""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription
from launch.actions import ExecuteProcess, OpaqueFunction
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.utilities import prefix_namespace

from pf_localization.formats.map_points import is_point_cloud_file
from pf_localization.node import launch_parameters

CONFIG_DIRECTORY = Path(get_package_share_directory("pf_localization"), "config")
ARGUMENTS = {
    "params_file": (str(CONFIG_DIRECTORY / "localization.yaml"), "The node's parameter file"),
    "map": ("", "A map_server YAML, PCD or PLY file, used instead of the map's topic"),
    "points_topic": ("", "The 3D lidar's topic; if empty, the parameter file's value"),
    "beacons": ("", "A beacon file"),
    "landmarks": ("", "A landmark file"),
    "namespace": ("", "The namespace of the node and of RViz"),
    "use_sim_time": ("", "Use /clock; if empty, true with bag, or else the parameter file's value"),
    "bag": ("", "A bag to play"),
    "rate": ("1.0", "Bag playback rate, as a multiple of real time"),
    "rviz": ("false", "Start RViz"),
    "rviz_config": (str(CONFIG_DIRECTORY / "localization.rviz"), "The RViz config file"),
}


def generate_launch_description():
    declarations = launch_parameters.declare_arguments(ARGUMENTS)
    return LaunchDescription([*declarations, OpaqueFunction(function=create_actions)])


def get_rviz_remappings(values):
    """Redirect RViz's map and point cloud displays to the topics that the node's `values` imply."""
    remappings = []
    if map_file := values.get("map_file"):
        topic = "map_points" if is_point_cloud_file(map_file) else "map"
        remappings.append((topic, f"pf_localization/{topic}"))
    if topics := values.get("points_topic"):
        remappings.append(("points", topics if isinstance(topics, str) else topics[0]))
    return remappings


def create_actions(context):
    arguments = {name: LaunchConfiguration(name).perform(context) for name in ARGUMENTS}
    file_names = "map", "beacons", "landmarks"
    overrides = {f"{name}_file": arguments[name] for name in file_names if arguments[name]}
    if arguments["points_topic"]:
        overrides["points_topic"] = arguments["points_topic"]
    if arguments["bag"]:
        overrides["use_sim_time"] = True
    overrides |= launch_parameters.read_flags(context, "use_sim_time")
    group_namespace = context.launch_configurations.get("ros_namespace")
    namespace = prefix_namespace(group_namespace, arguments["namespace"] or None) or ""
    with launch_parameters.apply_flag_defaults(context):
        values = launch_parameters.merge_parameters(
            context, namespace, "pf_localization", overrides
        )
    actions = [
        Node(
            package="pf_localization",
            executable="localization_node",
            namespace=arguments["namespace"] or None,
            parameters=launch_parameters.write_parameters(values),
            output="screen",
        ),
        Node(
            condition=IfCondition(arguments["rviz"]),
            package="rviz2",
            executable="rviz2",
            namespace=arguments["namespace"] or None,
            arguments=["-d", arguments["rviz_config"]],
            parameters=[{"use_sim_time": True}] if values.get("use_sim_time") else [],
            remappings=get_rviz_remappings(values),
        ),
    ]
    if arguments["bag"]:
        # The delay lets the node and RViz subscribe before the first message.
        options = ["--rate", arguments["rate"], "--delay", "3", "--clock"]
        actions.append(ExecuteProcess(cmd=["ros2", "bag", "play", arguments["bag"], *options]))
    return actions
