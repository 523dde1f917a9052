"""Access to the fields of a driver's deserialized message by configured names."""

import re
from typing import Any

from pf_localization.errors import InputError, UnusableError
from pf_localization.formats.messages import Message


def normalize_message_type(message_type: str, setting_name: str) -> str:
    """Return `message_type` in the ROS 2 form, package/msg/Type. Raises InputError."""
    if not re.fullmatch(r"\w+/(msg/)?\w+", message_type):
        raise InputError(
            f"{setting_name} must have the form package/msg/Type, got {message_type!r}"
        )
    package, *_, name = message_type.split("/")
    return f"{package}/msg/{name}"


def split_field_path(path: str) -> list[str]:
    """Return the field names in a `path` such as `nodes[].id`."""
    return path.replace("[]", "").split(".")


def is_array(field: object) -> bool:
    return not isinstance(field, str | bytes) and hasattr(field, "__len__")


def get_field(message: Message, name: str, setting_name: str) -> Any:
    """Return the field `name` in either naming style: ROS 1's `anchorId` is ROS 2's `anchor_id`."""
    if hasattr(message, name):
        return getattr(message, name)
    snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
    camel_case = re.sub(r"_([a-z])", lambda match: match[1].upper(), name)
    for alias in (snake_case, camel_case):
        if hasattr(message, alias):
            return getattr(message, alias)
    raise UnusableError("no such field", f"the message has no field {name!r}; check {setting_name}")
