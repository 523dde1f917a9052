"""For the launch files: merge a node's parameters from launch arguments, a file and defaults.

ROS applies the sections of all parameter files in the order in which their keys first appear, so a
later file does not reliably override an earlier one. Each node therefore gets one merged section.
"""

# mypy: disable-error-code="import-not-found, import-untyped"

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import yaml
from launch.actions import DeclareLaunchArgument
from launch.conditions import IfCondition
from launch.frontend.parse_substitution import parse_substitution
from launch.logging import get_logger, launch_config
from launch.substitutions import SubstitutionFailure
from launch.utilities import perform_substitutions

from pf_localization.errors import InputError
from pf_localization.formats.parameter_file import Parameters, match_sections, split_sections
from pf_localization.formats.settings_registry import has_substitution, is_known_setting

# Arguments that are also parameters. Each is declared with the default "", for "not given".
_FLAG_DEFAULTS = {"use_sim_time": "false", "autostart": "true"}


def declare_arguments(arguments: Mapping[str, tuple[Any, str]]) -> list[Any]:
    """Return the declarations of `arguments`, which maps names to (default, description)."""
    return [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]


def get_nav2_namespace(context: Any) -> str:
    """Return the argument `namespace`, or else the enclosing group's namespace, or else "".

    It is absolute, so that it is not applied twice in a group that pushes the same namespace.
    """
    configurations = context.launch_configurations
    namespace = configurations["namespace"] or configurations.get("ros_namespace", "")
    return f"/{namespace.strip('/')}" if namespace else ""


def read_flags(context: Any, *names: str) -> Parameters:
    """Return the boolean value of each launch argument in `names` that is given explicitly."""
    values = {name: context.launch_configurations.get(name) for name in names}
    return {name: IfCondition(value).evaluate(context) for name, value in values.items() if value}


@contextmanager
def apply_flag_defaults(context: Any) -> Iterator[None]:
    """Let `$(var use_sim_time)` and `$(var autostart)` resolve to defaults where they are empty.

    They are unset afterwards: launch configurations leak into the launch files included next.
    """
    configurations = context.launch_configurations
    defaults = {
        name: value for name, value in _FLAG_DEFAULTS.items() if not configurations.get(name)
    }
    configurations.update(defaults)
    try:
        yield
    finally:
        for name in defaults:
            configurations.pop(name, None)


def merge_parameters(
    context: Any,
    namespace: str,
    node_name: str,
    overrides: Parameters,
    *,
    filter_wildcards: bool = False,
) -> Parameters:
    """Return the node's values in the file of the argument `params_file`, with `overrides`.

    Only the substitutions in the returned values must resolve. `filter_wildcards` omits the names
    in wildcard sections that are not this package's settings.
    """
    path = Path(context.launch_configurations["params_file"]).expanduser()
    with path.open("rb") as file:
        sections = split_sections(yaml.safe_load(file) or {}, path)
    keys = match_sections(
        sections, namespace, node_name, lambda key: _substitute(context, key, key)
    )
    values = {name: value for key in keys for name, value in sections[key].items()}
    if filter_wildcards:
        named = {name for key in keys if not key.endswith("*") for name in sections[key]}
        plugins = {
            "sensor_plugins": _resolve(context, "sensor_plugins", values.get("sensor_plugins", ""))
        }
        values = {
            name: value
            for name, value in values.items()
            if name in named or name == "initial_pose" or is_known_setting(name, plugins)
        }
    if sections and not keys and node_name in ("amcl", "pf_localization"):
        get_logger("pf_localization").warning(
            f"parameter file {path} has no section `{node_name}` or `/**` for the namespace "
            f"'{namespace or '/'}'; using the default settings"
        )
    return {
        name: _resolve(context, name, value)
        for name, value in values.items()
        if name not in overrides
    } | overrides


def write_parameters(values: Parameters) -> list[str]:
    """Write `values` to the launch log directory, and return the `parameters` of a Node action."""
    if not values:
        return []  # ROS rejects an empty section.
    with NamedTemporaryFile(
        "w", encoding="utf-8", suffix=".yaml", dir=launch_config.log_dir, delete=False
    ) as file:
        # JSON quotes every string. PyYAML would emit "1e3" or "n" bare, which ROS converts.
        json.dump({"/**": {"ros__parameters": values}}, file, ensure_ascii=False, default=str)
    return [file.name]


def _resolve(context: Any, name: str, value: object) -> object:
    """Perform the substitutions in `value`, and parse their results as YAML scalars or lists."""
    if value is None:
        raise InputError(f"{name} has no value in the parameter file; set it or remove it")
    if value == []:
        return ""  # ROS has no empty list.
    if isinstance(value, list):
        return [_resolve(context, name, item) for item in value]
    if not has_substitution(value):
        return value
    text = _substitute(context, name, str(value))
    with suppress(yaml.YAMLError):
        if isinstance(parsed := yaml.safe_load(text), bool | int | float | list):
            return _resolve(context, name, parsed)
    return text


def _substitute(context: Any, name: str, text: str) -> str:
    if not has_substitution(text):
        return text
    try:
        return str(perform_substitutions(context, parse_substitution(text)))
    except SubstitutionFailure as error:
        raise InputError(
            f"cannot resolve {name}: {text} ({error}); "
            "define what it refers to, or write the value in the parameter file"
        ) from None
