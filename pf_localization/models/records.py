"""The localizer's inputs, as plain records with no dependency on ROS.

Stamps are integer nanoseconds. `topic` names the source in counts and warnings. Frame names have
no leading slash. Values are unvalidated and may be NaN: the localizer validates them.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.geometry import Covariance, Pose, Quaternion, Transform3D, Vector

SECOND = 1_000_000_000
FREE, OCCUPIED, UNKNOWN = 0, 100, -1
MAX_CELLS = 400_000_000
MAX_BEAMS = 100_000
MAX_DETECTIONS = 1000  # landmarks per message
MAX_CLOUD_POINTS = 10_000_000  # four times a 1080p depth image
MAX_MAP_POINTS = 200_000_000


@dataclass(slots=True)
class Odometry:
    """The pose of `child_frame`, the robot, in the continuous but drifting `frame`."""

    stamp: int
    pose: Pose
    frame: str = "odom"
    child_frame: str = "base_link"
    topic: str = "odom"
    transform: Transform3D | None = None  # the message's pose, unless `pose` represents it exactly
    twist: tuple[float, float, float] | None = None  # forward, left (m/s), yaw rate (rad/s)
    # Along z (m/s), and about x and y (rad/s): a tilted `child_frame` has planar motion in them.
    out_of_plane_twist: tuple[float, float, float] = (0.0, 0.0, 0.0)


@dataclass(slots=True)
class Transform:
    """One edge of the TF tree: the pose of `child_frame` in `frame`."""

    stamp: int
    transform: Transform3D
    frame: str
    child_frame: str
    static: bool = False
    topic: str = "tf"
    is_message_incomplete: bool = False  # the same message has a further edge with this stamp


@dataclass(slots=True)
class Imu:
    """As sensor_msgs/Imu, in `sensor_frame`. A field that the message marks as absent is None."""

    stamp: int
    topic: str
    sensor_frame: str
    angular_velocity: Vector | None  # rad/s
    linear_acceleration: Vector | None = None  # m/s², upward at rest
    orientation: Quaternion | None = None  # in a level frame with any yaw


@dataclass(slots=True)
class InitialPose:
    """The robot's pose at `stamp` (0: the latest), in `frame` (empty: the global frame).

    Without a `covariance`, the settings `initial_spread` and `initial_yaw_spread` apply. A pose
    that is not `trusted`, such as one saved before a restart, is only a hypothesis. On a 3D map,
    `z` (m) selects among floors that match equally well.
    """

    stamp: int
    pose: Pose
    covariance: Covariance | None = None
    frame: str = ""
    trusted: bool = True
    topic: str = "initialpose"
    z: float = 0.0


@dataclass(eq=False)
class OccupancyMap:
    """`cells` is (rows, columns) as in OccupancyGrid: FREE to OCCUPIED (%), or else unknown.

    `origin` is the outer corner of cell (0, 0) in `frame` (empty: the global frame). Columns run
    along its x axis, and a cell is `resolution` metres wide.
    """

    cells: NDArray[np.int8]
    resolution: float
    origin: Pose
    frame: str = ""
    topic: str = "map"

    @cached_property
    def digest(self) -> str:
        """A hash of the cells and geometry, equal for a map from a file and from a message."""
        layout = np.array([*self.cells.shape, self.resolution, *self.origin]).round(4) + 0.0
        digest = hashlib.sha256(layout.tobytes())
        digest.update(np.ascontiguousarray(self.cells).data)
        return digest.hexdigest()[:16]


@dataclass(eq=False)
class PointCloudMap:
    """A 3D map in `frame` (empty: the global frame), whose z axis points up.

    `points` (n, 3) are float32 or float64 metres from `offset`, and may be a strided view.
    """

    points: NDArray[np.floating]
    offset: Vector = (0.0, 0.0, 0.0)
    frame: str = ""
    topic: str = "map_points"

    @cached_property
    def digest(self) -> str:
        """A hash of the points, equal for a map from a file and from a message."""
        digest = hashlib.sha256(np.array(self.offset, np.float64).tobytes())
        for start in range(0, len(self.points), 1 << 20):
            digest.update(np.ascontiguousarray(self.points[start : start + (1 << 20)]).data)
        return digest.hexdigest()[:16]


@dataclass(slots=True)
class Measurement:
    """The base class of sensor records. An empty `sensor_frame` means the base frame."""

    stamp: int
    topic: str
    sensor_frame: str


@dataclass(slots=True)
class PositionFix(Measurement):
    """A position (m) in `frame` (empty: the global frame), with an optional `yaw` (rad).

    `yaw` is None for a point. A variance of zero means unknown.
    """

    x: float
    y: float
    yaw: float | None = None
    covariance: Covariance = Covariance()  # noqa: RUF009
    frame: str = ""


@dataclass(slots=True)
class BeaconRange(Measurement):
    """A distance to a named beacon, in metres. A `variance` (m²) of zero means unknown."""

    beacon: str
    distance: float
    variance: float = 0.0


@dataclass(slots=True)
class GnssFix(Measurement):
    """As NavSatFix: WGS 84 degrees, metres, `status`, and east-north covariance (0: unknown)."""

    latitude: float
    longitude: float
    altitude: float = 0.0
    status: int = 0
    covariance: Covariance = Covariance()  # noqa: RUF009


@dataclass(slots=True)
class Heading(Measurement):
    """The absolute `orientation` of `sensor_frame`. A `yaw_variance` (rad²) of 0 means unknown."""

    orientation: Quaternion
    yaw_variance: float = 0.0


@dataclass(slots=True)
class Scan(Measurement):
    """As LaserScan: `ranges` (beams,) follow REP 117, and `stamp` is that of the first beam."""

    ranges: NDArray[np.float32]
    angle_min: float
    angle_increment: float
    range_min: float
    range_max: float
    time_increment: float = 0.0
    intensities: NDArray[np.float32] | None = None  # (beams,), only where reflectors are extracted


@dataclass(slots=True)
class PointCloud(Measurement):
    """`points` (n, 3) in metres in `sensor_frame`. A NaN or all-zero point is no return.

    A point was measured `times` (n,) × `time_scale` + `time_offset` seconds after `stamp`. Both
    arrays may be strided views of a message, so that only the points in use are converted.
    """

    points: NDArray[np.floating]
    times: NDArray[Any] | None = None
    time_scale: float = 1.0
    time_offset: float = 0.0


@dataclass(slots=True)
class LandmarkDetections(Measurement):
    """The n landmarks, possibly none, that one image or scan shows, in `sensor_frame`.

    Attributes:
        ids: n names in `MapSet.landmarks`. An empty name is an anonymous detection.
        positions: (n, 3), in metres.
        orientations: (n, 4) quaternions x, y, z, w of the tags. A tag's x axis points right and
            its y axis up, as printed, and its z axis out of its face. A NaN row has none.
        covariances: (n, 6, 6) of x, y, z (m) and the rotation about those axes of `sensor_frame`
            (rad), as in PoseWithCovariance. Zeros mean unknown.
        is_bearing_only: Only the directions of `positions` were measured, not their lengths.
        time_offsets: (n,) seconds after `stamp` at which a scanning sensor measured each one.
    """

    ids: tuple[str, ...]
    positions: NDArray[np.float64]
    orientations: NDArray[np.float64] | None = None
    covariances: NDArray[np.float64] | None = None
    is_bearing_only: bool = False
    time_offsets: NDArray[np.float64] | None = None


@dataclass(slots=True)
class Detection(Measurement):
    """The `positions`, possibly none, detected from `detector_position`: global, in metres."""

    detector_position: tuple[float, float]
    positions: tuple[tuple[float, float], ...]


Record = Odometry | Transform | Imu | InitialPose | OccupancyMap | PointCloudMap | Measurement
