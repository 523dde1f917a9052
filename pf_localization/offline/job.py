"""The parameters of a replay, and the settings and record stream loaded from them."""

import logging
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pf_localization.errors import InputError
from pf_localization.formats.beacon_file import read_beacons
from pf_localization.formats.inputs import InputSettings
from pf_localization.formats.landmark_file import read_landmarks
from pf_localization.formats.map_file import read_map_file
from pf_localization.formats.node_settings import NodeSettings
from pf_localization.formats.parameter_file import read_parameters
from pf_localization.formats.plugins import get_plugin_sensors
from pf_localization.formats.settings_registry import has_substitution, load_settings
from pf_localization.formats.yaml_file import parse_yaml
from pf_localization.localizer import Localizer
from pf_localization.localizer.initial_pose import InitialPoseSettings
from pf_localization.localizer.robot_frames import FrameSettings
from pf_localization.models.geometry import Pose, Vector
from pf_localization.models.maps.map_set import Landmark
from pf_localization.models.records import InitialPose, Record
from pf_localization.offline.bag.reader import open_bag
from pf_localization.offline.bag.reordering import RecordStream
from pf_localization.offline.bag.topic_selection import select_topics
from pf_localization.settings import Settings, get_definitions

DEFAULT_SEED = 0

log = logging.getLogger("pf_localization")


@dataclass(frozen=True)
class ReplayJob:
    """The inputs that determine a replay's result, named after the command-line options.

    `datum` is (latitude in degrees, longitude in degrees, altitude in m), and `initial_pose` is
    (x in m, y in m, yaw in rad). `values` are settings by name. In increasing precedence, settings
    come from the `params` file, `values` and the other fields.
    """

    bag: Path
    map: Path | None = None
    beacons: Path | None = None
    datum: tuple[float, ...] | None = None
    initial_pose: tuple[float, float, float] | None = None
    params: Path | None = None
    values: Mapping[str, object] = field(default_factory=dict)
    seed: int | None = None
    reference: Path | None = None
    landmarks: Path | None = None

    @classmethod
    def from_options(cls, assignments: Iterable[str], **fields: Any) -> "ReplayJob":
        """Create a job from command-line options; `assignments` are NAME=VALUE strings."""
        return cls(**fields, values=dict(map(_parse_assignment, assignments)))

    def load_settings(self) -> Settings:
        """Merge the settings, then validate them. A negative (random) seed becomes DEFAULT_SEED."""
        options = {
            "map_file": self.map,
            "beacons_file": self.beacons,
            "landmarks_file": self.landmarks,
            "datum": self.datum,
            "random_seed": self.seed,
        }
        values = dict(self.values)
        values |= {name: value for name, value in options.items() if value is not None}
        if self.initial_pose is not None:
            if not all(map(math.isfinite, self.initial_pose)):
                raise InputError(f"the initial pose must be finite, got {self.initial_pose}")
            # `open` feeds the pose as a record, so its settings return to their defaults.
            values |= {
                definition.name: definition.default
                for definition in get_definitions(InitialPoseSettings).values()
                if definition.name.startswith(("set_initial_pose", "initial_pose."))
                and definition.name != "initial_pose.z"
            }
        if self.params:
            values = _drop_unused_substitutions(read_parameters(self.params, values))
        if self.initial_pose is not None:
            values.pop("initial_pose", None)  # The whole mapping may be one substitution.
        settings = load_settings(values)
        is_seeded = settings.of(InitialPoseSettings).random_seed >= 0
        return settings if is_seeded else settings.with_overrides({"random_seed": DEFAULT_SEED})

    @contextmanager
    def open(self, unmapped_kinds: Collection[str] = ()) -> Iterator["OpenJob"]:
        """Load the input files and select the topics. Raise InputError for invalid input.

        With "beacon" or "landmark" in `unmapped_kinds`, those topics are selected for any names.
        """
        settings = self.load_settings()
        beacons_file = settings.of(InputSettings).beacons_file
        beacons = read_beacons(beacons_file) if beacons_file else {}
        landmarks_file = settings.of(InputSettings).landmarks_file
        landmarks = read_landmarks(landmarks_file) if landmarks_file else {}
        map_file, has_pose = settings.of(InputSettings).map_file, self.initial_pose is not None
        with open_bag(self.bag) as bag:
            beacon_names = _AnyName() if "beacon" in unmapped_kinds else beacons
            landmark_names = _AnyName() if "landmark" in unmapped_kinds else landmarks
            selection = select_topics(
                bag, settings, beacon_names, landmark_names, has_pose=has_pose
            )
            initial_records: list[Record] = [read_map_file(map_file)] if map_file else []
            if self.initial_pose is not None:
                z = settings.of(InitialPoseSettings).z
                initial_records.append(InitialPose(0, Pose(*self.initial_pose), z=z))
            if not selection.has_odometry:
                settings = settings.with_overrides({"odometry_source": "internal"})
            odom_frame = settings.of(FrameSettings).odom_frame_id.lstrip("/")
            stream = RecordStream(bag, selection, initial_records, odom_frame)
            yield OpenJob(settings, beacons, stream, landmarks)


@dataclass(frozen=True)
class OpenJob:
    """A localizer's constructor arguments and its input stream."""

    settings: Settings
    beacons: dict[str, Vector]
    stream: RecordStream
    landmarks: dict[str, Landmark] = field(default_factory=dict)

    def create_localizer(
        self, overrides: Mapping[str, object] | None = None, **options: Any
    ) -> Localizer:
        """Return a localizer with further setting `overrides` and constructor `options`."""
        settings = self.settings.with_overrides(overrides or {})
        sensors = get_plugin_sensors(settings)
        return Localizer(
            settings, beacons=self.beacons, landmarks=self.landmarks, sensors=sensors, **options
        )


class _AnyName(frozenset[str]):
    """Stands for a file that defines every name."""

    def __contains__(self, name: object) -> bool:
        return True

    def __bool__(self) -> bool:
        return True


def _drop_unused_substitutions(values: dict[str, object]) -> dict[str, object]:
    """Return `values` without the launch substitutions in settings that a replay does not use."""
    unused_names = list(get_definitions(NodeSettings))
    if values.get("map_file"):
        unused_names += ["map_topic", "map_points_topic"]
    names = [name for name in unused_names if has_substitution(values.get(name))]
    if names:
        log.warning(f"ignoring the launch substitutions in {', '.join(names)}: unused in a replay")
    return {name: value for name, value in values.items() if name not in names}


def _parse_assignment(text: str) -> tuple[str, object]:
    name, separator, value = (part.strip() for part in text.partition("="))
    if not separator:
        raise InputError(f"--set takes NAME=VALUE, got {text!r}")
    is_yaml = value.startswith(("[", '"', "'"))
    # Accept the ROS syntax NAME:=VALUE too.
    return name.removesuffix(":"), parse_yaml(value, f"--set {name}") if is_yaml else value
