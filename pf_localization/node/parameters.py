"""Declaration and validation of ROS parameters, generated from the setting definitions."""

import copy
import logging
import re
from collections.abc import Callable

from rcl_interfaces.msg import (
    FloatingPointRange,
    IntegerRange,
    ParameterDescriptor,
    SetParametersResult,
)
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, HistoryPolicy, QoSProfile, ReliabilityPolicy

from pf_localization.errors import InputError
from pf_localization.formats.inputs import get_input_kinds
from pf_localization.formats.pose_file import AMCL_DEFAULT_PATH
from pf_localization.formats.settings_registry import (
    AMCL_ONLY_PARAMETERS,
    load_plugins,
    load_settings,
    parse_plugin_entries,
    repair_amcl_values,
)
from pf_localization.settings import SettingDefinition, Settings, Value

_AMCL_INPUT_KINDS = "scan", "map", "initialpose", "tf", "tf_static"
_QOS_NAME_PATTERN = re.compile(
    r"qos_overrides\.(/.+)\.(publisher|subscription)\.(depth|durability|history|reliability)"
)
_QOS_POLICIES = {
    "durability": {
        name.lower(): DurabilityPolicy[name] for name in ("VOLATILE", "TRANSIENT_LOCAL")
    },
    "history": {name.lower(): HistoryPolicy[name] for name in ("KEEP_LAST", "KEEP_ALL")},
    "reliability": {name.lower(): ReliabilityPolicy[name] for name in ("RELIABLE", "BEST_EFFORT")},
}
_MAX_QOS_DEPTH = 1_000_000

log = logging.getLogger(__name__)


class NodeParameters:
    """Declares the node's parameters and keeps their validated values in `settings`.

    `on_change` is called with the new settings before they are stored, and rejects them by raising
    InputError.
    """

    def __init__(self, node: Node, on_change: Callable[[Settings], None]) -> None:
        self._on_change = on_change
        # rclpy has no public API to list overrides, and silently ignores a misspelled one.
        overrides = {name: parameter.value for name, parameter in node._parameter_overrides.items()}
        if node.get_name() == "amcl":
            overrides = _get_amcl_defaults(overrides) | repair_amcl_values(overrides)
        self.settings = load_settings(overrides)
        for name, definition in self.settings.definitions.items():
            value = _to_parameter_value(self.settings.values[name])
            node.declare_parameter(name, value, _build_descriptor(definition), ignore_override=True)
        for name in AMCL_ONLY_PARAMETERS.keys() & overrides.keys():
            description = f"No effect here: {AMCL_ONLY_PARAMETERS[name]}."
            descriptor = ParameterDescriptor(description=description, dynamic_typing=True)
            node.declare_parameter(name, None, descriptor)
        for name in overrides:
            if name.startswith("qos_overrides."):
                node.declare_parameter(name, overrides[name], ParameterDescriptor(read_only=True))
        node.add_on_set_parameters_callback(self._on_set_parameters)

    def _on_set_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {parameter.name: _to_python_value(parameter) for parameter in parameters}
        values = {**self.settings.overrides, **changes}
        try:
            if any(name.startswith("qos_overrides.") for name in changes):
                raise InputError("qos_overrides cannot change while the node runs; restart it")
            if (entries := parse_plugin_entries(values)) != self.settings.values["sensor_plugins"]:
                raise InputError(
                    f"sensor_plugins cannot change to {list(entries)} while the node runs; "
                    "restart it with the new value"
                )
            settings = load_settings(values)
            if settings.values != self.settings.values:
                self._on_change(settings)
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.settings = settings
        return SetParametersResult(successful=True)


class QosOverrides:
    """The `qos_overrides.TOPIC.ENTITY.POLICY` parameters of `node`, for the policies of Nav2.

    rclpy's own QoSOverridingOptions modifies shared profiles, and raises on unexpected types.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._policies: dict[tuple[str, str], dict[str, object]] = {}
        overrides = {name: parameter.value for name, parameter in node._parameter_overrides.items()}
        if overrides.get("allow_parameter_qos_overrides") is False:
            return
        for name, value in overrides.items():
            if not name.startswith("qos_overrides.") or value in ("system_default", 0):
                continue
            match = _QOS_NAME_PATTERN.fullmatch(name)
            if match is None or (match[2], value) == ("subscription", "keep_all"):
                log.warning(
                    f"ignoring {name}: {value}; the supported form is qos_overrides./TOPIC."
                    "publisher.POLICY or .subscription.POLICY, with the policy depth, durability, "
                    "reliability, or a publisher's history"
                )
            else:
                policies = self._policies.setdefault((match[1], match[2]), {})
                policies[match[3]] = _parse_qos_policy(name, match[3], value)

    def apply_overrides(
        self, topic: str, entity: str, profile: QoSProfile | int
    ) -> QoSProfile | int:
        """Return `profile` with the overrides for `entity`, "publisher" or "subscription".

        Only a topic's first subscription is affected. Later ones are the fallbacks for publishers
        that are incompatible with it.
        """
        if not self._policies:
            return profile
        topic = self._node.resolve_topic_name(topic)
        subscribed_topics = [subscription.topic_name for subscription in self._node.subscriptions]
        if entity == "subscription" and topic in subscribed_topics:
            return profile
        result = QoSProfile(depth=profile) if isinstance(profile, int) else copy.copy(profile)
        for policy, value in self._policies.get((topic, entity), {}).items():
            setattr(result, policy, value)
        return result


def _parse_qos_policy(name: str, policy: str, value: object) -> object:
    if policy == "depth":
        definition = SettingDefinition(name, 1, "", int, bounds=(1, _MAX_QOS_DEPTH))
        return definition.parse_value(value)
    definition = SettingDefinition(name, "", "", str, choices=tuple(_QOS_POLICIES[policy]))
    return _QOS_POLICIES[policy][str(definition.parse_value(value))]


def _get_amcl_defaults(overrides: dict[str, object]) -> dict[str, object]:
    """Return the default overrides for a node named `amcl`.

    It waits for the lifecycle manager and subscribes only to AMCL's inputs. For example, a robot's
    `odom` topic often differs from the TF odometry that Nav2 uses. AMCL's default saved pose
    path applies only if `initialize_at_saved_pose` requests that pose.
    """
    kinds = get_input_kinds(Settings(load_plugins(overrides).groups))
    non_amcl_kinds = (kind for kind in kinds if kind not in _AMCL_INPUT_KINDS)
    defaults: dict[str, object] = {f"{kind}_topic": "" for kind in non_amcl_kinds}
    if str(overrides.get("initialize_at_saved_pose")).lower() == "true":
        defaults["saved_pose_filepath"] = AMCL_DEFAULT_PATH
    return defaults | {"autostart_node": False}


def _to_python_value(parameter: Parameter) -> object:
    numeric_array_types = Parameter.Type.INTEGER_ARRAY, Parameter.Type.DOUBLE_ARRAY
    return list(parameter.value) if parameter.type_ in numeric_array_types else parameter.value


def _to_parameter_value(value: Value) -> object:
    """Map an empty tuple to "" (ROS has no empty list) and a single string to itself (as AMCL)."""
    if not isinstance(value, tuple):
        return value
    if not value:
        return ""
    return value[0] if len(value) == 1 and isinstance(value[0], str) else list(value)


def _build_descriptor(definition: SettingDefinition) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(
        description=definition.help + (f" [{definition.unit}]" if definition.unit else ""),
        additional_constraints=definition.constraint_description,
        dynamic_typing=True,  # Otherwise rclpy rejects the integer 5 for a double parameter.
    )
    if definition.bounds and not definition.is_list:
        minimum, maximum = definition.bounds
        if definition.value_type is int:
            descriptor.integer_range = [
                IntegerRange(from_value=int(minimum), to_value=int(maximum), step=1)
            ]
        else:
            descriptor.floating_point_range = [
                FloatingPointRange(from_value=float(minimum), to_value=float(maximum))
            ]
    return descriptor
