"""Parse a suite file: bags, seeds, setting variants and metric thresholds."""

import os
import re
import reprlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pf_localization.errors import InputError, check_name
from pf_localization.formats.settings_registry import is_known_setting
from pf_localization.formats.yaml_file import expand_home_directory, parse_finite_number, read_yaml
from pf_localization.offline.interrupts import call_with_timeout
from pf_localization.offline.job import ReplayJob

MAX_RUNS = 100_000
ERROR_METRICS = "rmse", "mean", "median", "p95", "max", "yaw_rmse"
TRACKING_METRIC = "tracking"  # the only metric whose threshold is a lower bound
_PATH_KEYS = "bag", "map", "beacons", "landmarks", "params", "reference"
_JOB_KEYS = (*_PATH_KEYS, "datum", "initial_pose")
_ENTRY_KEYS = (*_JOB_KEYS, "seeds", "settings", "variants", "thresholds")
_VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True)
class Run:
    """One combination of bag, setting variant and seed."""

    name: str
    variant: str
    job: ReplayJob
    starts_at_reference: bool
    thresholds: dict[str, float]


def read_suite(path: Path, timeout_s: float | None = None) -> list[Run]:
    """Return the runs of the suite at `path`, in file order. No bag is opened.

    If reading a parameter file exceeds `timeout_s`, its runs validate their settings themselves.
    """
    document = read_yaml(path, "suite file")
    base_directory = expand_home_directory(path).absolute().parent
    runs: list[Run] = []
    error_context = ""
    try:
        bags = _parse_mapping(document.pop("bags", None), "`bags`")
        defaults = _parse_entry(document, base_directory, (*_ENTRY_KEYS, "bags"))
        if not bags:
            raise InputError("`bags` is missing or empty; add one named entry per bag")
        for name, raw_entry in bags.items():
            error_context = f", bag {name!r}"
            overrides = _parse_entry(raw_entry, base_directory, _ENTRY_KEYS)
            runs += _build_runs(name, defaults, overrides, MAX_RUNS - len(runs), timeout_s)
    except InputError as error:
        raise InputError(f"suite file {path}{error_context}: {error}") from None
    return runs


def _build_runs(
    name: str,
    defaults: dict[str, Any],
    overrides: dict[str, Any],
    max_run_count: int,
    timeout_s: float | None,
) -> list[Run]:
    """Return one run of the bag `name` per variant and seed.

    Keys in `overrides` replace those in `defaults`, but `settings` and `thresholds` are merged.
    """
    entry = defaults | overrides
    settings, thresholds = (
        defaults.get(key, {}) | overrides.get(key, {}) for key in ("settings", "thresholds")
    )
    seeds, variants = entry.get("seeds", [1]), entry.get("variants") or {"": {}}
    fields = {key: entry[key] for key in _JOB_KEYS if key in entry}
    if starts_at_reference := entry.get("initial_pose") == "reference":
        del fields["initial_pose"]
    if "bag" not in fields:
        raise InputError("`bag` is missing; set it to the path of the recording")
    if "reference" not in fields and (starts_at_reference or set(thresholds) & set(ERROR_METRICS)):
        raise InputError("error thresholds and `initial_pose: reference` require `reference`")
    if len(seeds) * len(variants) > max_run_count:
        raise InputError(f"the suite exceeds {MAX_RUNS:,} runs; split it into several files")
    variant_values = {variant: settings | values for variant, values in variants.items()}
    for values in variant_values.values():
        if not all(is_known_setting(setting_name, values) for setting_name in values):
            # Raises InputError with the closest valid name, unless `params` adds a plugin's.
            call_with_timeout(ReplayJob(**fields, values=values).load_settings, timeout_s)
    return [
        Run(
            name,
            variant,
            ReplayJob(**fields, values=values, seed=seed),
            starts_at_reference,
            thresholds,
        )
        for variant, values in variant_values.items()
        for seed in seeds
    ]


def _parse_entry(
    raw_entry: object, base_directory: Path, allowed_keys: Collection[str]
) -> dict[str, Any]:
    """Validate a bag's entry or the top-level defaults. Paths are relative to `base_directory`."""
    entry: dict[str, Any] = {}
    for key, value in _parse_mapping(raw_entry, "the entry").items():
        check_name(key, allowed_keys, "key")
        if key in _PATH_KEYS:
            entry[key] = base_directory / _parse_path(value, key)
        elif key == "datum":
            entry[key] = _parse_triple(value, key, "[latitude, longitude, altitude]")
        elif key == "initial_pose":
            expected = "[x, y, yaw] or the string `reference`"
            entry[key] = value if value == "reference" else _parse_triple(value, key, expected)
        else:
            entry[key] = {
                "seeds": _parse_seeds,
                "settings": _parse_settings,
                "variants": _parse_variants,
                "thresholds": _parse_thresholds,
            }[key](value)
    return entry


def _build_value_error(subject: str, expected: str, value: object) -> InputError:
    return InputError(f"{subject} must be {expected}, got {reprlib.repr(value)}")


def _parse_mapping(value: object, description: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise _build_value_error(description, "a mapping of `name: value` lines", value)
    return value or {}


def _parse_path(value: object, key: str) -> Path:
    """Validate the path `value` of `key`, and expand `~` and `${VARIABLE}`."""
    if not isinstance(value, str) or not value.isprintable() or not value:
        raise _build_value_error(f"`{key}`", "a path of printable characters", value)
    for name in _VARIABLE_PATTERN.findall(value):
        if not os.environ.get(name):
            raise InputError(f"`{key}` uses the unset or empty environment variable {name}; set it")
    path = expand_home_directory(_VARIABLE_PATTERN.sub(lambda match: os.environ[match[1]], value))
    # A path that starts with a variable is relative to the working directory, not the suite file.
    return path.absolute() if _VARIABLE_PATTERN.match(value) else path


def _parse_numbers(value: object) -> list[float]:
    """Return the elements of `value`, or an empty list unless it is a list of finite numbers."""
    with suppress(ValueError):
        return list(map(parse_finite_number, value if isinstance(value, list) else []))
    return []


def _parse_triple(value: object, key: str, expected: str) -> tuple[float, ...]:
    if len(numbers := _parse_numbers(value)) != 3:
        raise _build_value_error(f"`{key}`", expected, value)
    return tuple(numbers)


def _parse_seeds(value: object) -> list[int]:
    seeds = _parse_numbers(value)
    if not seeds or not all(seed.is_integer() and 0 <= seed < 2**31 for seed in seeds):
        raise _build_value_error(
            "`seeds`", "a list of integers from 0 to 2^31 - 1, such as [1, 2, 3]", value
        )
    return list(dict.fromkeys(map(int, seeds)))


def _parse_settings(raw_settings: object) -> dict[str, object]:
    settings = _parse_mapping(raw_settings, "`settings`")
    for name, value in settings.items():
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str | bool) for item in items):
            raise _build_value_error(
                f"the setting {name!r}", "a scalar or a list of scalars", value
            )
        if name == "random_seed":
            raise InputError("random_seed is not allowed in `settings`; use `seeds: [1, 2, 3]`")
    return settings


def _parse_variants(raw_variants: object) -> dict[str, dict[str, object]]:
    variants = _parse_mapping(raw_variants, "`variants`")
    return {name: _parse_settings(settings) for name, settings in variants.items()}


def _parse_thresholds(raw_thresholds: object) -> dict[str, float]:
    thresholds = {}
    for name, value in _parse_mapping(raw_thresholds, "`thresholds`").items():
        check_name(name, (*ERROR_METRICS, TRACKING_METRIC), "threshold")
        numbers, is_fraction = _parse_numbers([value]), name == TRACKING_METRIC
        if not numbers or numbers[0] < 0 or (is_fraction and numbers[0] > 1):
            expected = "a fraction from 0 to 1" if is_fraction else "a non-negative number"
            raise _build_value_error(
                f"the threshold {name}", f"{expected} with no unit, such as 0.5", value
            )
        thresholds[name] = numbers[0]
    return thresholds
