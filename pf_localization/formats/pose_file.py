"""Persist the last tracked pose across restarts, as JSON (docs/robot.md) or as AMCL does."""

import json
import math
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from pf_localization.errors import InputError
from pf_localization.models.geometry import Covariance, Pose

VERSION = 1
AMCL_DEFAULT_PATH = "/tmp/amcl_saved_pose"
_MAX_BYTES = 65_536
_AMCL_PATTERN = re.compile(r"^(?:timestamp|frame_id|x|y|yaw):", re.MULTILINE)
# How each format starts, without whitespace. It identifies a truncated file.
_JSON_PREFIX, _AMCL_PREFIX = f'{{"version":{VERSION},"frame":', "timestamp:"


class SavedPose(NamedTuple):
    """A pose in `frame`, on the map identified by `map_digest`.

    `map_digest` is empty if there was no map, and None for an unidentified map (AMCL's file).
    On a 3D map, `cloud_map_digest` identifies that map, and `z` (m) is the height in it.
    """

    pose: Pose
    covariance: Covariance
    frame: str
    map_digest: str | None
    z: float = 0.0
    cloud_map_digest: str = ""


def select_amcl_format(path: Path, *, default: bool) -> bool:
    """Return whether to write `path` in AMCL's format. An existing file keeps its format.

    Raise InputError if the file has other content, which must not be replaced.
    """
    try:
        text = _read_text(path)
    except (FileNotFoundError, NotADirectoryError):
        return default
    except OSError as error:
        raise _build_write_error(path, error.strerror) from None
    if not (start := re.sub(r"[\s\0]", "", text)):
        return default
    if not any(prefix.startswith(start[: len(prefix)]) for prefix in (_JSON_PREFIX, _AMCL_PREFIX)):
        try:
            read_pose(path)
        except InputError:
            raise _build_write_error(path, "it exists and is not a saved pose") from None
    return not start.startswith("{")


def write_pose(path: Path, saved: SavedPose, *, amcl_format: bool = False) -> None:
    """Replace `path` atomically: a crash or power loss leaves the old pose or the new one."""
    temporary_path = path.with_name(path.name + ".new")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("w", encoding="utf-8") as file:
            file.write(_format_amcl_pose(saved) if amcl_format else _format_json_pose(saved))
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise _build_write_error(path, error.strerror) from None


def read_pose(path: Path) -> SavedPose | None:
    """Return the pose saved at `path`, or None if the file does not exist."""
    try:
        text = _read_text(path)
        saved = _parse_amcl_pose(text) if _AMCL_PATTERN.search(text) else _parse_json_pose(text)
        if not all(map(math.isfinite, (*saved.pose, saved.z, *saved.covariance))):
            raise ValueError(f"{saved.pose}, z {saved.z} or {saved.covariance} is not finite")
        return saved
    except FileNotFoundError:
        return None
    except KeyError as error:
        cause = f"missing key {error}"
    except (OSError, ValueError, TypeError, OverflowError, RecursionError) as error:
        cause = str(error)
    raise InputError(f"the saved pose in {path} is unreadable ({cause}); starting without it")


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES)
    return data.decode(json.detect_encoding(data), errors="replace")


def _build_write_error(path: Path, cause: str | None) -> InputError:
    return InputError(
        f"cannot save the pose to {path}: {cause}; set saved_pose_filepath to another writable path"
    )


def _format_json_pose(saved: SavedPose) -> str:
    content = {
        "version": VERSION,
        "frame": saved.frame,
        "map": saved.map_digest,
        "pose": saved.pose._asdict(),
        "covariance": saved.covariance._asdict(),
    }
    if saved.cloud_map_digest:  # optional keys, which a reader of version 1 may ignore
        content |= {"z": saved.z, "point_cloud_map": saved.cloud_map_digest}
    return json.dumps(content, indent=2) + "\n"


def _format_amcl_pose(saved: SavedPose) -> str:
    """Return AMCL's `key: value` lines. The map digest is in a comment, which AMCL skips."""
    (x, y, yaw), digest = saved.pose, saved.cloud_map_digest
    return (
        f"timestamp: {time.time():.9f}\nframe_id: {saved.frame}\n"
        f"x: {x:.6f}\ny: {y:.6f}\nz: {saved.z:.6f}\nyaw: {yaw:.6f}\n"
        f"# map_digest: {saved.map_digest}\n"
    ) + (digest and f"# point_cloud_map: {digest}\n")


def _parse_amcl_pose(text: str) -> SavedPose:
    """Parse AMCL's format. It has no covariance, and a zero one selects the default."""
    lines = (line.partition(":") for line in text.splitlines())
    content = {key: value.strip() for key, _, value in lines}
    pose = Pose(*(float(content[name]) for name in Pose._fields))
    frame = content.get("frame_id", "").lstrip("/")
    z, cloud_map_digest = float(content.get("z", 0)), content.get("# point_cloud_map", "")
    return SavedPose(pose, Covariance(), frame, content.get("# map_digest"), z, cloud_map_digest)


def _parse_json_pose(text: str) -> SavedPose:
    content = json.loads(text)
    if content["version"] != VERSION:
        raise ValueError(f"version is {content['version']!r}, expected {VERSION}")
    pose = Pose(*(float(content["pose"][name]) for name in Pose._fields))
    covariance = Covariance(*(float(content["covariance"][name]) for name in Covariance._fields))
    z, cloud_map_digest = float(content.get("z", 0)), str(content.get("point_cloud_map", ""))
    return SavedPose(
        pose, covariance, str(content["frame"]), str(content["map"]), z, cloud_map_digest
    )
