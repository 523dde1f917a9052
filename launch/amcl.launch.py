"""Launch only the node, named `amcl`, as a replacement for nav2_amcl under a lifecycle manager.

ros2 launch pf_localization amcl.launch.py params_file:=nav2_params.yaml
"""

from launch import LaunchDescription
from launch.actions import OpaqueFunction
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.substitutions import FindPackageShare

from pf_localization.node import launch_parameters

DEFAULT_PARAMS_FILE = PathJoinSubstitution(
    [FindPackageShare("pf_localization"), "config", "amcl.yaml"]
)
ARGUMENTS = {
    "params_file": (DEFAULT_PARAMS_FILE, "A Nav2 parameter file, unchanged"),
    "namespace": ("", "The robot's full namespace"),
    "use_sim_time": ("", "Use /clock; if empty, the parameter file's value applies"),
    "use_respawn": ("false", "Respawn the node if it exits"),
    "log_level": ("info", "Minimum log severity"),
}


def generate_launch_description():
    declarations = launch_parameters.declare_arguments(ARGUMENTS)
    return LaunchDescription([*declarations, OpaqueFunction(function=create_actions)])


def create_actions(context):
    arguments = {name: LaunchConfiguration(name).perform(context) for name in ARGUMENTS}
    namespace = launch_parameters.get_nav2_namespace(context)
    overrides = launch_parameters.read_flags(context, "use_sim_time")
    with launch_parameters.apply_flag_defaults(context):
        values = launch_parameters.merge_parameters(
            context, namespace, "amcl", overrides, filter_wildcards=True
        )
    node = Node(
        package="pf_localization",
        executable="localization_node",
        name="amcl",
        namespace=namespace or None,
        parameters=launch_parameters.write_parameters(values),
        remappings=[("/tf", "tf"), ("/tf_static", "tf_static")],
        ros_arguments=["--log-level", arguments["log_level"]],
        respawn=IfCondition(arguments["use_respawn"]).evaluate(context),
        respawn_delay=2.0,
        output="screen",
    )
    return [node]
