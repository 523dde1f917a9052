"""nav2_bringup's localization_launch.py with this node as `amcl`: map server, node and manager.

ros2 launch pf_localization nav2_localization.launch.py map:=map.yaml params_file:=nav2_params.yaml
"""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import IncludeLaunchDescription, OpaqueFunction
from launch.conditions import IfCondition
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.substitutions import FindPackageShare

from pf_localization.node import launch_parameters

DEFAULT_PARAMS_FILE = PathJoinSubstitution(
    [FindPackageShare("nav2_bringup"), "params", "nav2_params.yaml"]
)
ARGUMENTS = {
    "params_file": (DEFAULT_PARAMS_FILE, "A Nav2 parameter file, unchanged"),
    "map": ("", "The map's YAML file; if empty, the parameter file's value applies"),
    "namespace": ("", "The robot's full namespace"),
    "use_sim_time": ("", "Use /clock; if empty, the parameter file's value applies"),
    "autostart": ("", "Activate both nodes; if empty, the parameter file's value or true applies"),
    "use_respawn": ("false", "Respawn a node if it exits"),
    "log_level": ("info", "Minimum log severity"),
}


def generate_launch_description():
    declarations = launch_parameters.declare_arguments(ARGUMENTS)
    # The included launch file inherits these arguments.
    amcl_source = PythonLaunchDescriptionSource(str(Path(__file__).with_name("amcl.launch.py")))
    return LaunchDescription(
        [
            *declarations,
            OpaqueFunction(function=create_nav2_nodes),
            IncludeLaunchDescription(amcl_source),
        ]
    )


def create_nav2_nodes(context):
    arguments = {name: LaunchConfiguration(name).perform(context) for name in ARGUMENTS}
    namespace = launch_parameters.get_nav2_namespace(context)
    map_overrides = launch_parameters.read_flags(context, "use_sim_time")
    if arguments["map"]:
        map_overrides["yaml_filename"] = arguments["map"]
    manager_overrides = launch_parameters.read_flags(context, "use_sim_time", "autostart")
    manager_overrides["node_names"] = ["map_server", "amcl"]
    with launch_parameters.apply_flag_defaults(context):
        map_values = launch_parameters.merge_parameters(
            context, namespace, "map_server", map_overrides
        )
        manager_values = {"autostart": True} | launch_parameters.merge_parameters(
            context, namespace, "lifecycle_manager_localization", manager_overrides
        )
    common_options = {
        "namespace": namespace or None,
        "ros_arguments": ["--log-level", arguments["log_level"]],
        "output": "screen",
    }
    map_server = Node(
        package="nav2_map_server",
        executable="map_server",
        name="map_server",
        parameters=launch_parameters.write_parameters(map_values),
        respawn=IfCondition(arguments["use_respawn"]).evaluate(context),
        respawn_delay=2.0,
        **common_options,
    )
    manager = Node(
        package="nav2_lifecycle_manager",
        executable="lifecycle_manager",
        name="lifecycle_manager_localization",
        parameters=launch_parameters.write_parameters(manager_values),
        **common_options,
    )
    return [map_server, manager]
