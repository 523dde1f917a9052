"""Setting definitions, the single source for validation, ROS parameter declarations and the docs.

A settings group is a frozen dataclass, defined next to the code that uses it, whose fields are
created with `setting`. All groups share one flat namespace.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pf_localization.errors import InputError, check_name

T = TypeVar("T")
Value = bool | int | float | str | tuple[float, ...] | tuple[str, ...]

_TYPE_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}


@dataclasses.dataclass(frozen=True)
class SettingDefinition:
    """The schema of one setting. For a list, `value_type` and `bounds` apply to each item."""

    name: str
    default: Value
    help: str
    value_type: type
    unit: str = ""
    bounds: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()

    @property
    def is_list(self) -> bool:
        return isinstance(self.default, tuple)

    @property
    def constraint_description(self) -> str:
        """A description of the valid values, such as "an integer from 1 to 1000"."""
        if self.choices:
            return "one of " + ", ".join(self.choices)
        prefix = "a list, each item " if self.is_list else ""
        suffix = " from {:.16g} to {:.16g}".format(*self.bounds) if self.bounds else ""
        return prefix + _TYPE_DESCRIPTIONS[self.value_type] + suffix

    def parse_value(self, value: object) -> Value:
        """Validate `value` and convert it to `value_type`. `5` and `"1e-3"` are valid floats."""
        try:
            if not self.is_list:
                return self._parse_item(value)
            items = value if isinstance(value, list | tuple) else [value]
            return tuple(self._parse_item(item) for item in items if item != "")  # type: ignore[return-value]
        except (ValueError, OverflowError):
            actual = "no value" if value is None else repr(value)
            raise InputError(
                f"{self.name} must be {self.constraint_description}, got {actual}"
            ) from None

    def _parse_item(self, value: object) -> bool | int | float | str:
        if value is None or isinstance(value, list | tuple | dict):
            raise ValueError
        text = str(value).strip()
        if self.value_type is bool:
            return bool(["false", "true"].index(text.lower()))
        if self.value_type is str:
            if self.choices and text not in self.choices:
                raise ValueError
            return text
        number = float(text)
        minimum, maximum = self.bounds or (-math.inf, math.inf)
        if not (math.isfinite(number) and minimum <= number <= maximum):
            raise ValueError
        if self.value_type is int and not number.is_integer():
            raise ValueError
        return int(number) if self.value_type is int else number


def setting(
    default: T,
    help: str,  # noqa: A002
    *,
    unit: str = "",
    bounds: tuple[float, float] | None = None,
    choices: Iterable[str] = (),
    name: str = "",
    item: type = str,
) -> T:
    """Define a field of a settings group. A tuple `default` defines a list of type `item`.

    `bounds` are inclusive. `name` overrides the field name, for names that contain dots.
    """
    value_type = item if isinstance(default, tuple) else type(default)
    value: Any = default
    definition = SettingDefinition(name, value, help, value_type, unit, bounds, tuple(choices))
    return dataclasses.field(default=default, metadata={"setting": definition})


def get_definitions(group: type) -> dict[str, SettingDefinition]:
    """Return the definitions of `group` by field name."""
    try:
        definitions = {field.name: field.metadata["setting"] for field in dataclasses.fields(group)}
    except (TypeError, KeyError):
        raise InputError(f"{group!r} must be a dataclass of `setting(...)` fields") from None
    return {
        field_name: dataclasses.replace(definition, name=definition.name or field_name)
        for field_name, definition in definitions.items()
    }


class Settings:
    """Validated values for `groups`: the defaults, with the overrides in `given` by setting name.

    A group's `__post_init__` validates constraints between its fields.
    """

    def __init__(self, groups: Iterable[type], given: Mapping[str, object] | None = None) -> None:
        fields_by_group = {group: get_definitions(group) for group in groups}
        self.definitions = {
            definition.name: definition
            for fields in fields_by_group.values()
            for definition in fields.values()
        }
        self.overrides = {
            name: self._get_definition(name).parse_value(value)
            for name, value in (given or {}).items()
        }
        self.values = {
            name: self.overrides.get(name, definition.default)
            for name, definition in self.definitions.items()
        }
        self.groups = {
            group: group(**{key: self.values[field.name] for key, field in fields.items()})
            for group, fields in fields_by_group.items()
        }

    def of(self, group: type[T]) -> T:
        """Return the instance of `group` that holds its values."""
        instance: T = self.groups[group]
        return instance

    def with_overrides(self, overrides: Mapping[str, object]) -> "Settings":
        """Return a validated copy with additional `overrides`."""
        return Settings(self.groups, {**self.overrides, **overrides})

    def _get_definition(self, name: str) -> SettingDefinition:
        check_name(name, self.definitions, "setting", "run `pf-localization settings` for the list")
        return self.definitions[name]
