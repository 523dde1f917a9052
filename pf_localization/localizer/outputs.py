"""The localizer's outputs. Poses are in the global frame, and stamps in nanoseconds."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from pf_localization.models.context import UpdateContext
from pf_localization.models.geometry import Covariance, Elevation, Pose, Transform3D
from pf_localization.models.motion.odometry import MotionIncrement
from pf_localization.models.records import Measurement
from pf_localization.models.sensor import Observation

State = Literal["searching", "tracking", "coasting", "lost"]


class Estimate(NamedTuple):
    """The base's `pose` at `stamp`, and `odometry`, its pose in the odom frame at that time.

    `state` is the localizer's when the estimate was made. After a measurement, `topic` is that
    measurement's, and `fit` its agreement from 0 to 1, or None if it did not weight the particles.
    `quality` is from 0 to 1, and 0 unless the state is `tracking` or `coasting`. `elevation`
    completes the pose on a 3D map, and is otherwise None.
    """

    stamp: int
    pose: Pose
    covariance: Covariance
    state: State
    odometry: Pose
    effective_particles: float
    topic: str = ""
    fit: float | None = None
    quality: float = 0.0
    elevation: Elevation | None = None

    @property
    def transform(self) -> Transform3D:
        """The base's pose in 3D."""
        elevation = self.elevation
        return elevation.lift_pose(self.pose) if elevation else Transform3D.from_pose(self.pose)

    @property
    def map_to_odom(self) -> Pose:
        return self.pose.compose(self.odometry.inverse())


class AppliedObservation(NamedTuple):
    """An `observation` that has weighted the particles, and whether it `confirms` the pose."""

    observation: Observation
    context: UpdateContext
    confirms: bool


class UpdateRecord(NamedTuple):
    """One processed `measurement`, the motion since the previous one, and the `estimate` after.

    A late measurement's `increment` leads back to its stamp and has no duration. The durations sum
    to the elapsed time. `applied` is None unless the measurement weighted the particles. It refers
    to the models' current state, so it is valid only during the callback.
    """

    increment: MotionIncrement
    measurement: Measurement
    estimate: Estimate
    applied: AppliedObservation | None = None


class Hypothesis(NamedTuple):
    """A candidate pose, and its probability `mass`."""

    pose: Pose
    mass: float


@dataclass(frozen=True)
class TopicDiagnostics:
    """Message counts since the start, the recent `rate` in Hz, and the recent `fit` from 0 to 1.

    `dropped` and `drop_details`, the latest cause and remedy, are keyed by the drop reason.
    """

    used: int
    dropped: dict[str, int]
    drop_details: dict[str, str]
    rate: float
    fit: float | None


@dataclass(frozen=True)
class Diagnostics:
    """A snapshot of the localizer.

    `warnings` are persistent faults, such as an NLOS beacon. `learned` is the calibration, and
    `update_count` the number of measurements that changed the particles' weights.
    """

    state: State
    missing_inputs: list[str]
    warnings: list[str]
    particle_count: int
    effective_particles: float
    update_count: int
    topics: dict[str, TopicDiagnostics]
    learned: dict[str, float]
