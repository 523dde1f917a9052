"""Convert a `ReplayJob` to the equivalent `replay` command line."""

import json
import os
import shlex
from pathlib import Path

from pf_localization.offline.job import ReplayJob


def build_replay_arguments(job: ReplayJob, output_directory: Path) -> list[str]:
    """Return the unquoted arguments that replay `job`, without the program name."""
    bag = str(job.bag)
    arguments = ["replay", f"./{bag}" if bag.startswith("-") else bag]
    arguments += ["--out", str(output_directory)]
    for name in (
        "map",
        "beacons",
        "landmarks",
        "datum",
        "initial_pose",
        "params",
        "seed",
        "reference",
    ):
        if (value := getattr(job, name)) is not None:
            items = value if isinstance(value, tuple) else [value]
            arguments += ["--" + name.replace("_", "-"), *map(str, items)]
    for name, value in job.values.items():
        # --set parses a value that starts with a bracket or a quote as YAML.
        is_literal = isinstance(value, str) and not value.lstrip().startswith(("[", '"', "'"))
        encoded_value = value if is_literal else json.dumps(value, ensure_ascii=False)
        arguments += ["--set", f"{name}={encoded_value}"]
    return arguments


def format_replay_command(job: ReplayJob, output_directory: Path, *extra_arguments: str) -> str:
    """Return the quoted shell command that replays `job`."""
    arguments = "pf-localization", *build_replay_arguments(job, output_directory), *extra_arguments
    return " ".join(map(_quote_argument, arguments))


def _quote_argument(argument: str) -> str:
    """Quote `argument` for a shell. Non-printable characters become octal escapes in $'...'."""
    if argument.isprintable():
        return shlex.quote(argument)
    escaped = "".join(
        char
        if char.isprintable() and char not in "'\\"
        else "".join(f"\\{byte:03o}" for byte in os.fsencode(char))
        for char in argument
    )
    return f"$'{escaped}'"
