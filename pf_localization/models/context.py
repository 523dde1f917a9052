"""The immutable inputs of every model: settings, maps, and the geometry of one update."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import NamedTuple

from pf_localization.models.geometry import Pose, PoseEstimate, Transform3D
from pf_localization.models.maps.map_set import MapSet
from pf_localization.settings import Settings
from pf_localization.smc.random import Random


@dataclass
class StateLayout:
    """The number of rows of a particle's state: x, y, yaw, and the models' calibration rows."""

    row_count: int = 3


@dataclass(frozen=True)
class Context:
    """What the models share. New settings or maps arrive as a new context, through `configure`."""

    settings: Settings
    random: Random
    maps: MapSet = field(default_factory=MapSet)
    layout: StateLayout = field(default_factory=StateLayout)
    logged_warnings: set[str] = field(default_factory=set)  # of every particle filter so far
    executor: Executor | None = None  # for long jobs; None: they run in the caller's thread

    def claim_rows(self, count: int) -> slice:
        """Allocate `count` rows of `states` for per-particle calibration. They start at zero."""
        self.layout.row_count += count
        return slice(self.layout.row_count - count, self.layout.row_count)


class UpdateContext(NamedTuple):
    """The geometry of one measurement update.

    Attributes:
        origin: The global position (m) from which the particles' x and y are measured.
        mount: The sensor's extrinsics at the measurement's stamp, in the base frame of the
            particles' time. For a late measurement it includes the motion since that stamp.
        predicted: The estimate before this update; None while the pose is unknown.
        odometry: The base's pose at the particles' time, in a frame that never resets.
        get_relative_motion: Maps a stamp (ns) and a duration (s) to the base's motion over that
            interval, or over the latest interval of that length that is known.
        unmeasured_s: The total time so far for which `odometry` was predicted, not measured.
        is_motion_measured: False while the constant-velocity model tracks the pose. The motion in
            `odometry` and `get_relative_motion` is then no evidence.
    """

    origin: tuple[float, float]
    mount: Transform3D
    predicted: PoseEstimate | None
    odometry: Pose
    get_relative_motion: Callable[[int, float], Pose]
    unmeasured_s: float = 0.0
    is_motion_measured: bool = True
