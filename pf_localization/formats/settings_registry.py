"""The registry of all settings, and of the AMCL and ROS parameters that are ignored."""

import difflib
import logging
import re
from collections.abc import Collection, Mapping
from functools import cache
from types import MappingProxyType
from typing import cast

from pf_localization.errors import InputError
from pf_localization.formats.inputs import InputSettings
from pf_localization.formats.landmark_settings import LandmarkMessageSettings
from pf_localization.formats.node_settings import NodeSettings
from pf_localization.formats.plugins import PluginSet, load_plugin_set
from pf_localization.formats.range_messages import RangeMessageSettings
from pf_localization.localizer import GROUPS
from pf_localization.localizer.sensor_guard import describe_exception
from pf_localization.models.landmarks.reflectors import ReflectorSettings
from pf_localization.settings import Settings, get_definitions

ALL_GROUPS = (
    *GROUPS,
    InputSettings,
    RangeMessageSettings,
    LandmarkMessageSettings,
    ReflectorSettings,
    NodeSettings,
)

_MIGRATION_HINTS = {
    "alpha1 alpha2 alpha3 alpha4 alpha5": "set translation_noise, rotation_noise and drift_noise",
    "z_hit z_rand z_short z_max sigma_hit lambda_short laser_likelihood_max_dist": (
        "set laser_noise"
    ),
    "do_beamskip beam_skip_distance beam_skip_threshold beam_skip_error_threshold": (
        "the scan likelihood always models outlier beams"
    ),
    "recovery_alpha_slow recovery_alpha_fast": "relocalization is always enabled",
    "freespace_downsampling": "global localization selects its own resolution",
}
AMCL_ONLY_PARAMETERS = {
    name: hint for names, hint in _MIGRATION_HINTS.items() for name in names.split()
}
"""Maps each AMCL parameter that tunes a different model to its migration hint."""

# Parameters that ROS and Nav2 set on every node. They are handled by rclpy or unused.
_ROS_PARAMETERS = {
    "use_sim_time",
    "qos_overrides",
    "start_type_description_service",
    "introspection_mode",
    "service_introspection_mode",
    "allow_parameter_qos_overrides",
    "bond_disable_heartbeat_timeout",
}

_PLUGINS_SETTING = get_definitions(InputSettings)["sensor_plugins"]
_SUBSTITUTION_PATTERN = re.compile(r"\$\([a-z][\w-]*[ )]")
# The defaults of both AMCL and this node, and the lowest value that AMCL does not replace.
_AMCL_DEFAULTS_AND_MINIMA = {
    "min_particles": (500, 0),
    "max_particles": (2000, 0),
    "resample_interval": (1, 1),
}

log = logging.getLogger("pf_localization")
_warn_once = cache(log.warning)


def load_settings(values: Mapping[str, object]) -> Settings:
    """Validate `values`. AMCL-only parameters are ignored and listed in a single warning.

    A plugin that failed to load is an error if `values` name it or its topic, or else a warning.
    """
    overrides = {name: value for name, value in values.items() if not _is_ignored_parameter(name)}
    _check_resolved(overrides)
    plugins = load_plugins(values)
    for entry, message in plugins.errors.items():
        topic_name = entry.partition("=")[0] + "_topic"
        is_topic_set = topic_name not in plugins.setting_names and overrides.pop(topic_name, "")
        if is_topic_set or entry in parse_plugin_entries(values):
            raise InputError(message)
        _warn_once(f"ignoring {message}")
    try:
        settings = Settings(plugins.groups, overrides)
    except InputError:
        raise
    except Exception as error:  # from the `__post_init__` of a plugin's settings
        raise InputError(
            f"a sensor plugin rejects its settings: {describe_exception(error)}"
        ) from None
    ignored_groups = [
        f"{', '.join(names)} ({hint})"
        for group, hint in _MIGRATION_HINTS.items()
        if (names := [name for name in group.split() if name in values])
    ]
    if ignored_groups:
        log.warning(f"these AMCL parameters have no effect here: {'; '.join(ignored_groups)}")
    return settings


def repair_amcl_values(
    values: Mapping[str, object], fixed_names: Collection[str] = ()
) -> dict[str, object]:
    """Return `values` with the repairs that nav2_amcl makes at startup, and warn of each.

    Settings in `fixed_names` are not repaired. `load_settings` rejects what remains invalid.
    """
    repaired = dict(values)
    numbers: dict[str, float] = {}

    def repair_value(name: str, replacement: float, cause: str) -> None:
        if name not in fixed_names:
            log.warning(f"{name} is {numbers[name]:g}, {cause}; using {replacement:g} as AMCL does")
            repaired[name] = numbers[name] = replacement

    for name, (default, minimum) in _AMCL_DEFAULTS_AND_MINIMA.items():
        try:
            numbers[name] = float(str(values.get(name, default)))
        except ValueError:
            return repaired
        if numbers[name] < minimum:
            repair_value(name, default, "which is not positive")
    if numbers["min_particles"] > numbers["max_particles"]:
        repair_value("max_particles", numbers["min_particles"], "which is below min_particles")
    return repaired


def has_substitution(value: object) -> bool:
    """Return whether `value`, or an item of it, has a launch substitution such as `$(var x)`."""
    items = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(item, str) and _SUBSTITUTION_PATTERN.search(item) for item in items)


def parse_plugin_entries(values: Mapping[str, object]) -> tuple[str, ...]:
    """Return the items of `sensor_plugins` in the unvalidated `values`, and import nothing."""
    entries = values.get(_PLUGINS_SETTING.name, ())
    _check_resolved({_PLUGINS_SETTING.name: entries})
    return cast(tuple[str, ...], _PLUGINS_SETTING.parse_value(entries))


def load_plugins(values: Mapping[str, object]) -> PluginSet:
    """Return the plugins of `sensor_plugins` in `values` and of the entry points. It is cached."""
    return _load_entries(parse_plugin_entries(values))


def is_known_setting(name: str, values: Mapping[str, object] = MappingProxyType({})) -> bool:
    """Return whether `load_settings` accepts `name`, with the `sensor_plugins` in `values`."""
    return name in load_plugins(values).setting_names or _is_ignored_parameter(name)


def suggest_setting_name(name: str, values: Mapping[str, object]) -> str | None:
    """Return the setting name that `name` is a likely typo of, or None."""
    names = load_plugins(values).setting_names
    return next(iter(difflib.get_close_matches(name, names, n=1, cutoff=0.9)), None)


def _check_resolved(values: Mapping[str, object]) -> None:
    """Raise an InputError that lists every setting in `values` with a launch substitution."""
    if names := [name for name, value in values.items() if has_substitution(value)]:
        raise InputError(
            f"unresolved launch substitution in {', '.join(f'{n}: {values[n]}' for n in names)}; "
            f"write the value in the parameter file, or override it: --set {names[0]}=VALUE "
            f"for pf-localization, -p {names[0]}:=VALUE for the node"
        )


def _is_ignored_parameter(name: str) -> bool:
    return name in AMCL_ONLY_PARAMETERS or name.lstrip("/").partition(".")[0] in _ROS_PARAMETERS


@cache
def _load_entries(entries: tuple[str, ...]) -> PluginSet:
    return load_plugin_set(entries, ALL_GROUPS, {*AMCL_ONLY_PARAMETERS, *_ROS_PARAMETERS})
