"""The contents of `beacons_file`, `landmarks_file` and `map_file`."""

from pathlib import Path
from typing import NamedTuple

from pf_localization.formats.beacon_file import read_beacons
from pf_localization.formats.inputs import InputSettings
from pf_localization.formats.landmark_file import read_landmarks
from pf_localization.models.geometry import Vector
from pf_localization.models.maps.map_set import Landmark
from pf_localization.models.records import OccupancyMap, PointCloudMap
from pf_localization.settings import Settings


class InputFiles(NamedTuple):
    """Each field is None if there is nothing new to use."""

    beacons: dict[str, Vector] | None = None
    landmarks: dict[str, Landmark] | None = None
    map: OccupancyMap | PointCloudMap | None = None


class FileNames(NamedTuple):
    beacons: str = ""
    landmarks: str = ""
    map: str = ""


_NO_FILES = FileNames()


def get_file_names(settings: Settings) -> FileNames:
    values = settings.of(InputSettings)
    return FileNames(values.beacons_file, values.landmarks_file, values.map_file)


def read_input_files(settings: Settings, previous_names: FileNames = _NO_FILES) -> InputFiles:
    """Read the files whose names differ from `previous_names`. Raises InputError."""
    names, beacons, landmarks, new_map = get_file_names(settings), None, None, None
    if names.beacons != previous_names.beacons:
        beacons = read_beacons(Path(names.beacons)) if names.beacons else {}
    if names.landmarks != previous_names.landmarks:
        landmarks = read_landmarks(Path(names.landmarks)) if names.landmarks else {}
    if names.map not in ("", previous_names.map):
        from pf_localization.formats.map_file import read_map_file  # It imports PIL.

        new_map = read_map_file(Path(names.map))
    return InputFiles(beacons, landmarks, new_map)
