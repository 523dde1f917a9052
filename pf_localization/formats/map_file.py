"""Read a map file. map_server's YAML and image give the cell values of Jazzy's map_io.cpp."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import InputError, UnusableError
from pf_localization.formats.cloud_file import read_point_cloud_map
from pf_localization.formats.map_image import read_cells
from pf_localization.formats.map_points import is_point_cloud_file
from pf_localization.formats.yaml_file import (
    expand_home_directory,
    format_yaml_value,
    parse_finite_number,
    read_yaml,
)
from pf_localization.models.geometry import Pose
from pf_localization.models.maps.distance_field import validate_map
from pf_localization.models.maps.occupancy import select_thresholds
from pf_localization.models.records import FREE, OCCUPIED, UNKNOWN, OccupancyMap, PointCloudMap

T = TypeVar("T")
_MODES = ("trinary", "scale", "raw")
_UNKNOWN_GREY_LEVEL = 205  # the grey level that map savers write for unknown cells
_CARTOGRAPHER_UNKNOWN_GREY_LEVEL = 128
_MAX_UNKNOWN_FRACTION = 0.01  # of all pixels, above which misclassifying such a level is logged

log = logging.getLogger("pf_localization")


def read_map_file(path: str | Path) -> OccupancyMap | PointCloudMap:
    """Load a 3D map from a .pcd or .ply file, and an occupancy map from any other."""
    return read_point_cloud_map(path) if is_point_cloud_file(path) else read_map(path)


def read_map(path: str | Path) -> OccupancyMap:
    """Load the occupancy map that the map_server YAML file at `path` describes."""
    document = {"mode": "trinary"} | read_yaml(path, "map file")

    def parse_field(key: str, parse: Callable[[Any], T], expected: str) -> T:
        try:
            return parse(document[key])
        except KeyError:
            raise InputError(f"map file {path} lacks `{key}`, which must be {expected}") from None
        except (ValueError, TypeError):
            raise InputError(
                f"map file {path}: `{key}` must be {expected}, "
                f"got {format_yaml_value(document[key])}"
            ) from None

    image_path = expand_home_directory(path).parent / parse_field(
        "image", _parse_string, "the image file's path"
    )
    resolution = parse_field("resolution", _parse_positive_number, "metres per cell, above 0")
    origin = parse_field("origin", _parse_pose, "[x, y, yaw] in metres and radians")
    mode = parse_field("mode", _parse_mode, "trinary, scale or raw")
    negate = parse_field("negate", _parse_boolean, "0 or 1")
    free_threshold, occupied_threshold = (
        parse_field(key, parse_finite_number, "a number from 0 to 1")
        for key in ("free_thresh", "occupied_thresh")
    )
    lookup_table = _build_lookup_table(mode, negate, free_threshold, occupied_threshold)
    cells, histogram = read_cells(image_path, lookup_table, transparent_is_unknown=mode != "raw")
    occupancy_map = OccupancyMap(cells, resolution, origin)
    try:
        validate_map(occupancy_map)
    except UnusableError as error:
        raise InputError(f"map file {path}: {error}") from None
    unknown_fraction = histogram[_UNKNOWN_GREY_LEVEL] / cells.size
    if (
        mode == "trinary"
        and lookup_table[_UNKNOWN_GREY_LEVEL] == FREE
        and unknown_fraction > _MAX_UNKNOWN_FRACTION
    ):
        log.warning(
            f"map file {path}: free_thresh {free_threshold:g} classifies grey level 205 "
            f"({unknown_fraction:.0%} of the map) as free, as map_server does; "
            "if that level encodes unknown cells, set free_thresh to 0.196"
        )
    is_occupied = select_thresholds(lookup_table[histogram > 0]).is_occupied(lookup_table)
    level = _CARTOGRAPHER_UNKNOWN_GREY_LEVEL
    if (
        is_occupied[level]
        and lookup_table[level] != OCCUPIED
        and histogram[level] > _MAX_UNKNOWN_FRACTION * cells.size
    ):
        log.warning(
            f"map file {path}: mode {mode} gives grey level {level} the value "
            f"{lookup_table[level]}, which is occupied; if that level encodes unknown cells, as "
            "in Cartographer's images, set mode to trinary"
        )
    if not histogram[is_occupied].any():
        log.warning(
            f"map file {path} has no occupied cell for scan matching; check `mode`, and that "
            f"occupied_thresh ({occupied_threshold:g}) is from 0 to 1"
        )
    return occupancy_map


def _build_lookup_table(
    mode: str, negate: bool, free_threshold: float, occupied_threshold: float
) -> NDArray[np.int8]:
    """Return the cell value for each grey level, (256,). float32 matches map_server's rounding."""
    levels = np.arange(256)
    if mode == "raw":
        return np.where(levels <= OCCUPIED, levels, UNKNOWN).astype(np.int8)
    brightness = levels.astype(np.float32) / np.float32(255)
    occupancy = brightness if negate else 1 - brightness
    lookup_table = np.full(256, UNKNOWN, np.int8)
    with np.errstate(over="ignore", invalid="ignore"):
        low, high, span = np.array(
            [free_threshold, occupied_threshold, occupied_threshold - free_threshold]
        ).astype(np.float32)
        if mode == "scale":
            is_intermediate = (low < occupancy) & (occupancy < high)
            lookup_table[is_intermediate] = np.floor(
                (occupancy[is_intermediate] - low) / span * 100 + 0.5
            )
    lookup_table[occupancy >= high] = OCCUPIED
    lookup_table[occupancy <= low] = FREE
    return lookup_table


def _parse_string(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError
    return value


def _parse_positive_number(value: object) -> float:
    if (number := parse_finite_number(value)) <= 0:
        raise ValueError
    return number


def _parse_pose(value: object) -> Pose:
    if not isinstance(value, list):
        raise TypeError
    x, y, yaw = map(parse_finite_number, value)
    return Pose(x, y, yaw)


def _parse_mode(value: object) -> str:
    return _MODES[_MODES.index(_parse_string(value).lower())]


def _parse_boolean(value: object) -> bool:
    if isinstance(value, bool):
        return value
    string = _parse_string(value).lower()
    return string == "true" if string in ("true", "false") else parse_finite_number(string) != 0
