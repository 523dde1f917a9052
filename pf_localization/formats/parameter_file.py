"""ROS 2 parameter files: this node's own, or a full Nav2 file whose `amcl` section it reads."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from pf_localization.errors import InputError
from pf_localization.formats.settings_registry import (
    is_known_setting,
    repair_amcl_values,
    suggest_setting_name,
)
from pf_localization.formats.yaml_file import read_yaml

_PARAMETERS_KEY = "ros__parameters"
_NODE_NAMES = ("pf_localization", "amcl")  # in order of precedence
_WILDCARDS = {"*": r"/\w+", "**": r"(/\w+)*"}
_MAX_KEY_COUNT = 100_000  # YAML aliases can expand a small file without bound.

Parameters = dict[str, object]

log = logging.getLogger("pf_localization")


def read_parameters(path: str | Path, overrides: Mapping[str, object] | None = None) -> Parameters:
    """Return this node's parameter values by dotted name. `load_settings` validates them.

    `overrides` take precedence. Their `sensor_plugins`, or else the file's, adds setting names.
    The file's values for those names are never validated. With an `amcl` section, values that AMCL
    repairs are repaired.
    """
    overrides = dict(overrides or {})
    document = read_yaml(path, "parameter file", allow_duplicate_keys=True)  # as in ROS
    nodes = split_sections(document, path)
    wildcards = {node: nodes.pop(node) for node in list(nodes) if node.endswith("*") or not node}
    shared = {name: value for values in wildcards.values() for name, value in values.items()}
    node_key = _select_node_key(nodes, path, shared, overrides)
    merged = shared | nodes.get(node_key, {}) | overrides
    namespaces = {
        node: known_values | overrides
        for node, values in wildcards.items()
        if node.strip("/*") and (known_values := _filter_known_settings(values, merged))
    }
    _check_sections_equal(namespaces, path)
    if set(nodes) - {node_key}:  # The wildcard sections may contain other nodes' parameters too.
        for name in shared:
            if not is_known_setting(name, merged) and (
                suggestion := suggest_setting_name(name, merged)
            ):
                log.warning(
                    f"parameter file {path}: ignoring unknown wildcard parameter `{name}`; "
                    f"did you mean {suggestion}?"
                )
        shared = _filter_known_settings(shared, merged)
    parameters = shared | nodes.get(node_key, {})
    for name, value in parameters.items():
        is_nested = isinstance(value, list) and any(isinstance(item, list | dict) for item in value)
        if is_nested and name not in overrides:
            raise InputError(f"parameter file {path}: `{name}` must be a list of scalars")
    if node_key.rpartition("/")[2] == "amcl":
        return repair_amcl_values(parameters | overrides, fixed_names=overrides)
    return parameters | overrides


def split_sections(document: dict[str, Any], path: str | Path) -> dict[str, Parameters]:
    """Return the values of `document` by node key (without a leading slash) and dotted name."""
    nodes: dict[str, Parameters] = {}
    for keys, value in _iterate_leaves(document, path):
        if _PARAMETERS_KEY not in keys:
            raise InputError(
                f"parameter file {path}: `{'.'.join(keys)}` is not under `{_PARAMETERS_KEY}:`; "
                f"start the file with `/**:` and `{_PARAMETERS_KEY}:` (two underscores), "
                "and indent the settings"
            )
        index = keys.index(_PARAMETERS_KEY)
        values = nodes.setdefault("/".join(key.strip("/") for key in keys[:index]), {})
        if name := ".".join(keys[index + 1 :]):
            values[name] = value
        elif value is not None:
            raise InputError(
                f"parameter file {path}: `{_PARAMETERS_KEY}` must be a `name: value` mapping"
            )
    return nodes


def match_sections(
    nodes: dict[str, Parameters], namespace: str, node_name: str, resolve_key: Callable[[str], str]
) -> list[str]:
    """Return the keys of `nodes` that apply to a launched node, in increasing precedence.

    A key matches the node's full name as in ROS, or its name within `namespace` as in Nav2. Named
    sections follow wildcard sections, and longer keys follow shorter ones. `resolve_key` performs
    the launch substitutions in a key.
    """
    full_name = re.sub("/+", "/", f"/{namespace}/{node_name}")
    ranks = {}
    for key in nodes:
        if key.rpartition("/")[2] in (node_name, "*", "**"):
            tokens = [token for token in resolve_key(key).split("/") if token]
            pattern = "".join(_WILDCARDS.get(token, "/" + re.escape(token)) for token in tokens)
            if re.fullmatch(pattern, full_name) or re.fullmatch(pattern, f"/{node_name}"):
                ranks[key] = tokens[-1] == node_name, "*" not in key, len(tokens)
    return sorted(ranks, key=ranks.__getitem__)


def _select_node_key(
    nodes: dict[str, Parameters], path: str | Path, shared: Parameters, overrides: Parameters
) -> str:
    """Return this node's key in `nodes`, or "" if there are only `shared` (wildcard) values.

    The key is matched by node name in any namespace, or else by the section's parameter names.
    """
    for name in _NODE_NAMES:
        if matches := [node for node in nodes if node.rpartition("/")[2] == name]:
            break
    else:
        matches = [
            node
            for node, values in nodes.items()
            if _has_mostly_known_settings(values, shared | values | overrides)
        ]
        if not matches and not shared and len(nodes) == 1:
            matches = list(nodes)
    _check_sections_equal({node: nodes[node] | overrides for node in matches}, path)
    if nodes and not shared and not matches:
        raise InputError(f"parameter file {path} has no key pf_localization, amcl or /**; add one")
    return matches[0] if matches else ""


def _check_sections_equal(nodes: dict[str, Parameters], path: str | Path) -> None:
    """Raise InputError if the sections in `nodes` differ: no namespace selects among them."""
    if any(first != second for first, second in pairwise(nodes.values())):
        raise InputError(
            f"parameter file {path} has different settings for {' and '.join(nodes)}; "
            "keep one section"
        )


def _filter_known_settings(values: Parameters, merged: Parameters) -> Parameters:
    return {name: value for name, value in values.items() if is_known_setting(name, merged)}


def _has_mostly_known_settings(values: Parameters, merged: Parameters) -> bool:
    names = set(values) - {"use_sim_time"}
    return 2 * sum(is_known_setting(name, merged) for name in names) > len(names)


def _iterate_leaves(
    document: dict[str, Any], path: str | Path
) -> Iterator[tuple[list[str], object]]:
    """Yield (key path, value) for each value in `document` that is not a mapping, in file order."""
    stack: list[tuple[list[str], object]] = [([], document)]
    key_count = 0
    while stack:
        keys, value = stack.pop()
        if (key_count := key_count + len(keys)) > _MAX_KEY_COUNT:
            raise InputError(
                f"parameter file {path} expands to over {_MAX_KEY_COUNT:,} keys; "
                "remove recursive YAML aliases or unused sections"
            )
        if isinstance(value, dict):
            stack += [([*keys, str(key)], value[key]) for key in reversed(value)]
        else:
            yield keys, value
