"""Sensor plugins: users' `Sensor` classes, named by entry points or by `sensor_plugins`."""

import inspect
import logging
import re
from collections.abc import Collection, Iterable
from dataclasses import make_dataclass
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import NamedTuple, cast

from pf_localization.errors import InputError
from pf_localization.localizer.sensor_guard import GuardedSensor, describe_exception, guard_sensor
from pf_localization.localizer.sensors import BUILTIN_SENSORS
from pf_localization.models.records import Measurement
from pf_localization.models.sensor import Sensor
from pf_localization.settings import Settings, setting

ENTRY_POINT_GROUP = "pf_localization.sensors"

log = logging.getLogger("pf_localization")


class PluginSet(NamedTuple):
    """The loaded `sensors`, all settings `groups`, and the names of all settings.

    `errors` maps each `NAME=MODULE:CLASS` that failed to load to a one-line message.
    """

    sensors: list[type[GuardedSensor]]
    groups: list[type]
    setting_names: set[str]
    errors: dict[str, str]


def get_plugin_sensors(settings: Settings) -> list[type[GuardedSensor]]:
    """Return the plugins that `settings` were loaded with. Each `__name__` is the plugin's name."""
    return [group.plugin_sensor for group in settings.groups if hasattr(group, "plugin_sensor")]


def get_message_types(sensor: type[GuardedSensor], settings: Settings) -> tuple[str, ...]:
    """Return the message types of a plugin, the one configured in `<name>_type` first."""
    configured_type = settings.values.get(f"{sensor.__name__}_type")
    return tuple(sorted(sensor.message_types, key=lambda name: name != configured_type))


def is_unrequested_plugin(name: str, settings: Settings) -> bool:
    """Return whether the input `name` is an entry point that no value of `settings` refers to."""
    entries = {entry for entry in _find_entry_points() if entry.startswith(f"{name}=")}
    return (
        bool(entries)
        and entries.isdisjoint(cast(tuple[str, ...], settings.values["sensor_plugins"]))
        and f"{name}_topic" not in settings.overrides
    )


def load_plugin_set(
    entries: Iterable[str], builtin_groups: Collection[type], reserved_names: Collection[str]
) -> PluginSet:
    """Load `entries`, each `NAME=MODULE:CLASS`, and then the entry points. Raises nothing.

    Their settings may repeat neither those of `builtin_groups` nor `reserved_names`.
    """
    plugins = PluginSet([], list(builtin_groups), set(Settings(builtin_groups).definitions), {})
    for entry in dict.fromkeys((*entries, *_find_entry_points())):
        try:
            _add_plugin(plugins, entry, reserved_names)
        except (Exception, SystemExit) as error:  # noqa: PERF203  # an import runs arbitrary code
            plugins.errors[entry] = f"sensor plugin {entry}: {describe_exception(error)}"
    return plugins


@cache
def _find_entry_points() -> list[str]:
    try:
        points = entry_points(group=ENTRY_POINT_GROUP)
    except (OSError, TypeError, ValueError) as error:  # The scan parses every package's metadata.
        log.warning(
            f"ignoring sensor plugin entry points: a package has an invalid entry_points.txt "
            f"({error}); reinstall it, or use sensor_plugins"
        )
        return []
    return sorted(f"{point.name}={point.value}" for point in points)


def _add_plugin(plugins: PluginSet, entry: str, reserved_names: Collection[str]) -> None:
    if not (match := re.fullmatch(r"([a-z][a-z0-9_]*)=([\w.]+:[\w.]+)", entry)):
        raise InputError(
            "expected NAME=MODULE:CLASS with a lower_snake_case NAME, "
            "such as compass=my_package.compass:Compass"
        )
    name = match[1]
    if f"{name}_topic" in plugins.setting_names:
        raise InputError(f"the name {name!r} belongs to another input; choose a different name")
    sensor = guard_sensor(_check_declarations(resolve_name(match[2])), name)
    for other in (*BUILTIN_SENSORS, *plugins.sensors):
        if other.measurement_type is sensor.measurement_type:
            raise InputError(
                f"its measurement_type {sensor.measurement_type.__name__} belongs to "
                f"{other.__name__}; define a subclass of it"
            )
    groups = [_create_input_group(sensor)]
    if sensor.settings_type and sensor.settings_type not in plugins.groups:
        groups.append(sensor.settings_type)
    names = {*plugins.setting_names, *reserved_names}
    for group in groups:
        if duplicates := names & (definitions := Settings([group]).definitions).keys():
            raise InputError(
                f"the setting {min(duplicates)} already exists; give it a unique name with the "
                f"prefix {name}_"
            )
        names.update(definitions)
    plugins.sensors.append(sensor)
    plugins.groups.extend(groups)
    plugins.setting_names.update(names.difference(reserved_names))


def _check_declarations(sensor: object) -> type[Sensor[Measurement]]:
    """Return `sensor` if it is a complete plugin class. Otherwise raise InputError."""
    if not (isinstance(sensor, type) and issubclass(sensor, Sensor)):
        raise InputError("it is not a subclass of pf_localization.models.sensor.Sensor")
    record_type, types = getattr(sensor, "measurement_type", None), sensor.message_types
    convert = inspect.getattr_static(sensor, "convert_message", None)
    requirements = {
        "the method observe": not inspect.isabstract(sensor),
        "measurement_type, a subclass of Measurement": (
            isinstance(record_type, type) and issubclass(record_type, Measurement)
        ),
        'message_types, a tuple such as ("sensor_msgs/msg/Imu",)': (
            types and all(re.fullmatch(r"\w+/msg/\w+", str(name)) for name in types)
        ),
        "the static method convert_message(topic, message, receive_time_ns)": (
            isinstance(convert, staticmethod | classmethod)
        ),
    }
    if missing := [text for text, is_met in requirements.items() if not is_met]:
        raise InputError(f"{sensor.__name__} must define {'; '.join(missing)}")
    return sensor


def _create_input_group(sensor: type[GuardedSensor]) -> type:
    """Return a group with `<name>_topic` and, for several `message_types`, `<name>_type`."""
    name, message_types = sensor.__name__, sensor.message_types
    fields: list[tuple[str, type, object]] = [
        (f"{name}_topic", tuple, setting((name,), f"Topics of {' or '.join(message_types)}."))
    ]
    if len(message_types) > 1:
        description = "Message type of those topics. `replay` reads it from the bag."
        fields.append(
            (f"{name}_type", str, setting(message_types[0], description, choices=message_types))
        )
    namespace = {"__doc__": f"Input of the plugin `{name}`", "plugin_sensor": sensor}
    return make_dataclass(name, fields, namespace=namespace, frozen=True)
