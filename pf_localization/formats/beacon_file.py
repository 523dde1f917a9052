"""Beacon files: a `beacons:` mapping of `name: [x, y, z]`, in metres in the global frame."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pf_localization.errors import InputError
from pf_localization.formats.yaml_file import format_yaml_value, parse_finite_number, read_yaml
from pf_localization.models.geometry import Vector

T = TypeVar("T")

MAX_BYTES = 5_000_000  # 100,000 positions
_SECTIONS = "beacons", "landmarks"  # One file may have both.
_HEXADECIMAL_PATTERN = re.compile("0[xX][0-9a-fA-F]{1,16}")

log = logging.getLogger("pf_localization")


def normalize_beacon_name(identifier: object) -> str:
    """Return the canonical string for a beacon `identifier` from a file or a message.

    Leading slashes are stripped. Hexadecimal becomes decimal: a radio labelled 0x1A reports 26.
    """
    if isinstance(identifier, bytes):  # rclpy's `byte` field
        identifier = int.from_bytes(identifier, "big")
    name = str(identifier).strip().lstrip("/")
    return str(int(name, 16)) if _HEXADECIMAL_PATTERN.fullmatch(name) else name


def read_beacons(path: str | Path) -> dict[str, Vector]:
    """Return each beacon's position (x, y, z) in metres, by normalized name. z defaults to 0."""
    return read_named_entries(path, "beacon", parse_position, "[x, y, z] or [x, y] in metres")


def read_named_entries(
    path: str | Path, noun: str, parse_entry: Callable[[object], T], entry_forms: str
) -> dict[str, T]:
    """Read the mapping under the plural of `noun`, by normalized name.

    `parse_entry` raises ValueError for a value that has none of the `entry_forms`.
    """
    source, section = f"{noun} file {path}", f"{noun}s"
    document = read_yaml(path, f"{noun} file", max_bytes=MAX_BYTES)
    entries = document.get(section, document)
    has_other_section = entries is document and any(key in document for key in _SECTIONS)
    if not isinstance(entries, dict) or not entries or has_other_section:
        raise InputError(f"{source} requires a `{section}:` mapping with `name: [x, y, z]` entries")
    extra_keys = [] if entries is document else [key for key in document if key not in _SECTIONS]
    for key in extra_keys:
        value = document[key]
        if isinstance(value, list) or (isinstance(value, dict) and {"x", "position"} & set(value)):
            raise InputError(f"{source}: {key!r} is not under `{section}:`; indent it")
    if extra_keys:
        log.warning(
            f"{source}: ignoring {', '.join(extra_keys)}; "
            "positions are always in metres, in the global frame"
        )
    parsed: dict[str, T] = {}
    for key, value in entries.items():
        if (name := normalize_beacon_name(key)) in parsed:
            raise InputError(f"{source} defines {noun} {name!r} twice; remove one entry")
        try:
            parsed[name] = parse_entry(value)
        except ValueError:
            raise InputError(
                f"{source}: {noun} {key!r} must be {entry_forms}, got {format_yaml_value(value)}"
            ) from None
    return parsed


def parse_position(value: object) -> Vector:
    """Parse [x, y, z] or {x, y, z}, in which z is optional. Raises ValueError."""
    if isinstance(value, dict) and set(value) in ({"x", "y"}, {"x", "y", "z"}):
        value = [value[axis] for axis in sorted(value)]
    if not isinstance(value, list) or len(value) not in (2, 3):
        raise ValueError
    x, y, z, *_ = *map(parse_finite_number, value), 0.0
    return x, y, z
