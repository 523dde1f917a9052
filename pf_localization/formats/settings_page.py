"""Generate docs/settings.md from the setting definitions."""

import inspect
import json
from collections.abc import Iterable

from pf_localization.settings import SettingDefinition, get_definitions

_INTRODUCTION = """\
# Settings

Each setting is a ROS parameter of the node, and a `--set NAME=VALUE` argument or a `--params` \
file entry of [`replay`](replay.md). Where nav2_amcl has an equivalent parameter, the name is the \
same. [Use on a robot](robot.md#parameters) describes when a change takes effect.

This page is generated: `pf-localization settings --no-plugins > docs/settings.md`. Without \
that option, the command also lists the settings of [sensor plugins](adding-a-sensor.md).
"""
_TABLE_HEADER = "| Setting | Default | Values | Description |\n|---|---|---|---|\n"


def render_settings_page(groups: Iterable[type]) -> str:
    """Return Markdown with one table per group, whose docstring is its heading and introduction."""
    return _INTRODUCTION + "".join(
        f"\n## {inspect.getdoc(group)}\n\n{_TABLE_HEADER}"
        + "".join(map(_render_row, get_definitions(group).values()))
        for group in groups
    )


def _render_row(definition: SettingDefinition) -> str:
    default = json.dumps(definition.default).replace('"', "") or '""'
    unit = f" ({definition.unit})" if definition.unit else ""
    values = definition.constraint_description + unit
    return f"| `{definition.name}` | `{default}` | {values} | {definition.help} |\n"
