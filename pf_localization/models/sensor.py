"""The interface between the localizer and a sensor model. docs/adding-a-sensor.md has an example.

A `Sensor` lives as long as the localizer, and turns each measurement into an `Observation`, which
weights the particles. Particle `states` are float32 (rows, particles): x and y in metres from
`UpdateContext.origin`, yaw in radians (not wrapped), and then the rows that models have claimed.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.consistency import Consistency, check_residuals
from pf_localization.models.context import Context, UpdateContext
from pf_localization.models.factors import Factor
from pf_localization.models.geometry import Covariance, Elevation, Pose, PoseEstimate, Transform3D
from pf_localization.models.noise_estimation import NoiseVariances
from pf_localization.models.records import Measurement
from pf_localization.smc.particles import Particles, States, Values
from pf_localization.smc.protocols import Transition
from pf_localization.smc.random import Random

M = TypeVar("M", bound=Measurement)


class SlipTransition(Transition, Protocol):
    """A motion model with wheel slip, for a sensor that is precise enough to resolve it."""

    def set_increment(self, increment: Pose, noise: tuple[float, float, float]) -> None:
        """Set the next motion in the base frame, and its σ forward (m), left (m) and yaw (rad)."""


class Observation(ABC):
    """One measurement, bound to its sensor model. Only `log_likelihood` is required.

    An update weights the particles, and then calls `refine_estimate`, `get_pose_offsets`,
    `update_calibration` and `test_consistency` in that order. With a method `residuals(states)`,
    every proposal and the Kalman filters can use the observation too.
    """

    peak_log_likelihood = 0.0  # of a perfect match
    particle_count: int | None = None  # overrides KLD sampling
    resampling_kernel: Transition | None = None  # applied after the next resampling
    slip_model: SlipTransition | None = None  # replaces the motion; pauses odometry calibration
    calibrates_odometry = False  # starts odometry calibration
    odometry_prior_weight = 0.0  # 0 to 1, of the prior that a fast vehicle has precise odometry
    course_offset: float | None = None  # rad, by which the motion model rotates all translations
    distance_scale_error = 0.0  # with a `course_offset`: it also scales them by 1 + this
    # The sensor's global x + iy (m) and its noise, from this measurement alone.
    measured_position: tuple[complex, NoiseVariances] | None = None
    measures_yaw = False  # seeded particles then need one confirmation, and no travel

    @abstractmethod
    def log_likelihood(self, states: States) -> Values:
        """Return log p(measurement | state), float32 (particles,), with no side effects."""

    def refine_estimate(self, estimate: PoseEstimate) -> PoseEstimate:
        """Improve the posterior's summary. The tracker shifts the particles to a changed pose."""
        return estimate

    def get_pose_offsets(self, posterior: Particles) -> States | None:
        """Return offsets (3, particles) in m and rad that the tracker adds to the poses, if any."""
        return None

    def update_calibration(self, posterior: Particles) -> None:  # noqa: B027
        """Update the sensor's own state and its claimed rows. The pose rows are read only."""

    def test_consistency(self, posterior: Particles) -> Consistency:
        """Return the integrity statistic. The default tests the post-fit `residuals`.

        Without residuals, −2 times the log-likelihood stands for two squared values.
        """
        if get_residuals := getattr(self, "residuals", None):
            residuals = np.atleast_2d(get_residuals(posterior.states))
            squares, value_count = np.square(residuals).sum(axis=0), len(residuals)
        else:
            squares = 2 * (self.peak_log_likelihood - self.log_likelihood(posterior.states))
            value_count = 2
        return check_residuals(np.maximum(squares, 0), value_count, self.log_likelihood, posterior)

    def create_factors(self) -> list[Factor] | None:
        """Return the error model for the smoother, after the update.

        With None, the smoother fits a Gaussian to `log_likelihood`.
        """
        return None

    def adopt_pose(self, pose: Pose) -> None:  # noqa: B027
        """Start a track: a `GlobalLocalizer`'s `pose` for this observation has been accepted."""

    def seed(self, count: int, random: Random) -> NDArray[np.float64] | None:
        """Draw global poses (3, count) from this measurement alone, to start with no pose.

        None means that it does not bound the position. The poses are not then weighted with it.
        """
        return None


class Hypotheses(NamedTuple):
    """Distinct global `poses` (3, n), best first, with their match `costs` (n,).

    A cost is 0 for a perfect match and about 0.5 where nothing matches. After a refinement,
    `indices` (n,) gives the initial pose that each came from. `cost_noise` is the cost difference
    that the map's errors explain, beyond that of sensor noise. On a 3D map, `heights` (n,) in m
    distinguish the floors, and the poses return to the sensor as `FloorPose`.
    """

    poses: NDArray[np.float64]
    costs: NDArray[np.float64]
    indices: NDArray[np.intp]
    cost_noise: float = 0.0
    heights: NDArray[np.float64] | None = None


class GlobalLocalizer(Protocol):
    """A search for the poses that explain one observation. Neither method has side effects."""

    def propose_hypotheses(self, observation: Any, region: PoseEstimate | None) -> Hypotheses:
        """Search the whole map, or only `region`. This may run in a worker thread."""

    def refine_hypotheses(self, observation: Any, poses: Sequence[Pose]) -> Hypotheses:
        """Match the observation locally from each of `poses`, and merge those that coincide."""


class MotionEstimator(Protocol):
    """Odometry from a sensor's consecutive readings. It runs only while the robot has none."""

    def estimate_motion(
        self, measurement: Any, mount: Transform3D, start: Pose, predicted: Pose
    ) -> tuple[Pose, bool]:
        """Return the base's motion from the odometry pose `start`, and whether all is measured.

        `predicted` is that motion at a constant velocity. Raises `UnusableError`.
        """


class Sensor(ABC, Generic[M]):
    """A sensor model. The localizer creates it when its first measurement arrives."""

    measurement_type: ClassVar[type[Measurement]]
    settings_type: ClassVar[type | None] = None  # a dataclass of `setting` fields
    # A plugin also has a static method convert_message(topic, message, receive_time_ns), which
    # returns a list of `measurement_type` for a message of one of these ROS types.
    message_types: ClassVar[tuple[str, ...]] = ()
    resolution = 1.0  # m: a finer sensor that confirms the pose overrules this one's fault alarm
    requires_map = False
    requires_heading = False  # the motion model must estimate yaw
    global_localizer: GlobalLocalizer | None = None  # None: `Observation.seed` starts a search
    motion_estimator: MotionEstimator | None = None
    # While set, that type's sensor observes the results of `convert_measurement` instead.
    converted_type: type[Measurement] | None = None

    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    def observe(self, measurement: M, update: UpdateContext, /) -> Observation | None:
        """Bind a measurement. Return None to skip it, or raise `UnusableError` to drop it."""

    def convert_measurement(
        self,
        measurement: M,
        mount: Transform3D,
        get_relative_motion: Callable[[int, float], Pose],
        /,
    ) -> tuple[Measurement, Transform3D]:
        """Return a measurement of `converted_type` and its extrinsics. Raises `UnusableError`."""
        return measurement, mount

    def configure(self, context: Context) -> None:
        """Use new settings or maps from the next measurement on."""
        self.context = context

    def reset_tracking(self) -> None:
        """Clear all state that depends on the previous pose: the particles have been replaced."""

    def request_update(self) -> None:
        """Do not skip the next measurement, even if the robot has not moved."""

    def record_observation(
        self, measurement: Measurement, observation: Observation, update: UpdateContext
    ) -> None:
        """Receive the observation of any sensor without a `GlobalLocalizer`, before its update."""

    def record_correction(self, prior: PoseEstimate, posterior: PoseEstimate) -> None:
        """Receive the estimates before and after an update by another sensor."""

    def get_covariance_margins(self, stamp: int) -> list[Covariance]:
        """Return errors that the particles omit, to add to the covariance at `stamp` (ns)."""
        return []

    def get_odometry_lead(self) -> float:
        """Return the time (s) by which the particles lead the robot, to undo in the estimate."""
        return 0.0

    def set_initial_height(self, height_m: float) -> None:
        """Receive the z of the last initial pose."""

    def get_elevation(self, pose: Pose) -> Elevation | None:
        """Return the height and tilt of the levelled base at `pose`, if this sensor tracks them."""
        return None

    def learned(self) -> dict[str, float]:
        """Return the calibration for diagnostics, under names that identify this sensor."""
        return {}

    def warnings(self) -> list[str]:
        """Return the persistent faults, each with its remedy."""
        return []


def compute_sensor_positions(states: States, mount: Transform3D) -> States:
    """Return each particle's sensor position (2, particles) in m. It may be a view of `states`."""
    forward, left, _ = mount.translation
    if not (forward or left):
        return states[:2]
    cos, sin = np.cos(states[2]), np.sin(states[2])
    lever_arms: States = np.stack([forward * cos - left * sin, forward * sin + left * cos])
    return states[:2] + lever_arms
