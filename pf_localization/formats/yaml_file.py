"""The YAML loader for all input files.

Keys and numbers load as strings, which the caller converts. YAML 1.1's implicit typing would load
the beacon name `010` as 8, the beacon name `no` as false, and `1e-3` as a string.
"""

import os
import reprlib
from pathlib import Path
from typing import Any

import yaml

from pf_localization.errors import InputError

MAX_BYTES = 1_000_000
_MAX_MAGNITUDE = 1e9  # exceeds every terrestrial coordinate, in metres
_TAG_PREFIX = "tag:yaml.org,2002:"


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """libyaml's parser, as in ROS, with the Python composer, which cannot overflow the C stack."""

    def __init__(self, text: str | bytes, allow_duplicate_keys: bool) -> None:
        self._allow_duplicate_keys = allow_duplicate_keys
        yaml.CSafeLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _TAG_PREFIX + "merge":
                if key.value in seen_keys and not self._allow_duplicate_keys:
                    problem = f"key {key.value!r} is given twice; remove one"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen_keys.add(key.value)
                key.tag = _TAG_PREFIX + "str"
        return node


for _type_name in ("int", "float", "timestamp"):
    _Loader.add_constructor(
        _TAG_PREFIX + _type_name, _Loader.yaml_constructors[_TAG_PREFIX + "str"]
    )


def parse_yaml(text: str | bytes, source: str, *, allow_duplicate_keys: bool = False) -> object:
    """Parse `text` into mappings, lists, strings, booleans and None. `source` prefixes errors.

    With `allow_duplicate_keys`, the last value of a duplicate key is used.
    """
    try:
        return _Loader(text, allow_duplicate_keys).get_single_data()
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "" if ";" in str(error.problem) else "; check indentation, tabs and no-break spaces"
        raise InputError(f"{source}{line}: not valid YAML: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise InputError(
            f"{source} is not YAML text; check the path, or save it as UTF-8"
        ) from None
    except (RecursionError, ValueError, KeyError, OverflowError):
        raise InputError(f"{source}: not valid YAML: check its brackets and tags") from None


def read_yaml(
    path: str | Path,
    file_kind: str,
    *,
    allow_duplicate_keys: bool = False,
    max_bytes: int = MAX_BYTES,
) -> dict[str, Any]:
    """Return the top-level mapping at `path`. `file_kind`, such as "map file", prefixes errors."""
    source = f"{file_kind} {path}"
    try:
        with expand_home_directory(path).open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror}") from None
    if len(content) > max_bytes:
        raise InputError(f"{source} exceeds {max_bytes:,} bytes; specify the path of a YAML file")
    document = parse_yaml(content, source, allow_duplicate_keys=allow_duplicate_keys)
    if not isinstance(document, dict):
        raise InputError(f"{source} is not a `name: value` mapping; see docs/files.md")
    return document


def expand_home_directory(path: str | Path) -> Path:
    """Expand `~` in `path`: paths in parameter files get no shell expansion."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  # Path's method raises on `~typo`.


def parse_finite_number(value: object) -> float:
    """Parse a YAML scalar. Raise ValueError unless it is a number of magnitude below 1e9."""
    if not isinstance(value, str) or not abs(number := float(value)) < _MAX_MAGNITUDE:
        raise ValueError
    return number


def format_yaml_value(value: object) -> str:
    """Format `value` for an error message, truncated because aliases can expand without bound."""
    return reprlib.repr(value).replace("'", "")[:80]
