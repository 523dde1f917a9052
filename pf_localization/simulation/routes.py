"""Ground-truth trajectories. Times are seconds since the start of the drive."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pf_localization.models.geometry import Elevation, Pose, Transform3D, wrap_angle

Point = tuple[float, float]
Tilt = tuple[float, float]  # roll and pitch (rad), as in REP 103: a positive pitch is nose down
LEVEL: Tilt = 0.0, 0.0
TURN_RATE_RAD_S = 0.8
MIN_DURATION_S = 1e-6
MAX_ARC_SEGMENT_RAD = 0.02


class Waypoint(NamedTuple):
    """The ground-truth `pose` at `time`, and the noise-free odometry, which excludes kidnaps."""

    time: float
    pose: Pose
    ideal_odometry: Pose


@dataclass(frozen=True, eq=False)
class GroundProfile:
    """The base's `z` (m), `roll` and `pitch` (rad) at `times` (s), each (n,).

    `height_change` is the change in z (m) since the start, without kidnaps.
    """

    times: NDArray[np.float64]
    z: NDArray[np.float64]
    roll: NDArray[np.float64]
    pitch: NDArray[np.float64]
    height_change: NDArray[np.float64]

    def get_elevation(self, time: float) -> Elevation:
        z, roll, pitch = (
            float(np.interp(time, self.times, row)) for row in (self.z, self.roll, self.pitch)
        )
        return Elevation(z, roll, pitch)


@dataclass(frozen=True)
class Route:
    """An immutable trajectory, linearly interpolated between waypoints. `speed` is in m/s.

    The builder methods return a new route. Positions are in metres and angles in radians.
    """

    waypoints: tuple[Waypoint, ...]
    speed: float = 0.5
    tilt_profile: Callable[[float], Tilt] | None = None
    ground: GroundProfile | None = None  # set by `follow_ground`

    @classmethod
    def starting(cls, x: float, y: float, yaw: float = 0.0, *, speed: float = 0.5) -> "Route":
        """Create a route of zero duration at the pose (`x`, `y`, `yaw`)."""
        pose = Pose(float(x), float(y), float(yaw))
        return cls((Waypoint(0.0, pose, pose),), speed)

    @classmethod
    def around(cls, corners: Iterable[Point], seconds: float, *, speed: float = 0.5) -> "Route":
        """Create a route that laps the polygon `corners` for `seconds`, from its first vertex."""
        (x, y), *remaining = corners
        yaw = math.atan2(remaining[0][1] - y, remaining[0][0] - x)
        return cls.starting(x, y, yaw, speed=speed).loop([*remaining, (x, y)], seconds)

    @property
    def start(self) -> Pose:
        """The nominal initial pose, which may differ from the ground truth."""
        return self.waypoints[0].ideal_odometry

    @property
    def end(self) -> Pose:
        return self.waypoints[-1].pose

    @property
    def duration(self) -> float:
        return self.waypoints[-1].time

    def move(
        self, ahead: float = 0.0, left: float = 0.0, turn: float = 0.0, *, seconds: float = 0.0
    ) -> "Route":
        """Append a constant-twist arc: `ahead` and `left` (m) in the base frame, `turn` (rad).

        `ahead` < 0 reverses. The duration `seconds` defaults to the minimum that `speed` and
        the turn rate of 0.8 rad/s allow.
        """
        seconds = seconds or max(math.hypot(ahead, left) / self.speed, abs(turn) / TURN_RATE_RAD_S)
        if seconds < MIN_DURATION_S:
            return self
        max_segment_angle = MAX_ARC_SEGMENT_RAD if ahead or left else math.pi / 2
        segment_count = math.ceil(abs(turn) / max_segment_angle) or 1
        half_turn = Pose(yaw=turn / segment_count / 2)
        translation = Pose(ahead / segment_count, left / segment_count)
        step = half_turn.compose(translation).compose(half_turn)
        waypoints = [self.waypoints[-1]]
        for _ in range(segment_count):
            time, pose, odometry = waypoints[-1]
            waypoints.append(
                Waypoint(time + seconds / segment_count, pose.compose(step), odometry.compose(step))
            )
        return replace(self, waypoints=self.waypoints + tuple(waypoints[1:]))

    def stand(self, seconds: float) -> "Route":
        """Append a standstill of `seconds`."""
        return self.move(seconds=seconds)

    def through(self, *points: Point) -> "Route":
        """For each of `points`, append an in-place rotation towards it and a straight segment."""
        route = self
        for point in points:
            dx, dy, _ = route.end.get_relative_pose(Pose(*point))
            if (distance := math.hypot(dx, dy)) > 1e-9:
                route = route.move(turn=math.atan2(dy, dx)).move(distance)
        return route

    def loop(self, points: Iterable[Point], seconds: float) -> "Route":
        """Append repeated laps through `points`, for a duration of `seconds`."""
        lap, route, end_time = tuple(points), self, self.duration + seconds
        if len(set(lap)) < 2:
            raise ValueError(f"points must contain at least 2 distinct points, got {lap}")
        waypoints = list(self.waypoints)
        while route.duration < end_time:
            route = replace(self, waypoints=(waypoints[-1],)).through(*lap)
            waypoints += route.waypoints[1:]
        return replace(self, waypoints=tuple(waypoints)).until(end_time)

    def kidnap(self, x: float, y: float, yaw: float = 0.0) -> "Route":
        """Append a jump to the pose (`x`, `y`, `yaw`) that the odometry does not measure."""
        time, _, odometry = self.waypoints[-1]
        return replace(
            self,
            waypoints=(*self.waypoints, Waypoint(time + MIN_DURATION_S, Pose(x, y, yaw), odometry)),
        )

    def until(self, time: float) -> "Route":
        """Truncate the route at `time` (s)."""
        odometry = Pose(*self.get_ideal_odometry(time).tolist())
        earlier = (waypoint for waypoint in self.waypoints if waypoint.time < time)
        return replace(self, waypoints=(*earlier, Waypoint(time, self.get_pose(time), odometry)))

    def tilt(self, profile: Callable[[float], Tilt]) -> "Route":
        """Rotate the base about its origin by the roll and pitch `profile(time)`, throughout."""
        return replace(self, tilt_profile=profile)

    def get_tilt(self, time: float) -> Tilt:
        roll, pitch = self.tilt_profile(time) if self.tilt_profile else LEVEL
        if self.ground is None:
            return roll, pitch
        slope = self.ground.get_elevation(time)
        return roll + slope.roll, pitch + slope.pitch

    def get_height(self, time: float) -> float:
        """Return the ground-truth z (m)."""
        return self.ground.get_elevation(time).z if self.ground else 0.0

    def get_height_change(self, time: float) -> float:
        """Return the change in z (m) since the start, without kidnaps."""
        return (
            float(np.interp(time, self.ground.times, self.ground.height_change))
            if self.ground
            else 0.0
        )

    def get_elevation(self, time: float) -> Elevation:
        return Elevation(self.get_height(time), *self.get_tilt(time))

    def get_transform(self, time: float) -> Transform3D:
        """Return the ground-truth 6-DoF pose."""
        return self.get_elevation(time).lift_pose(self.get_pose(time))

    def get_pose(self, time: float) -> Pose:
        x, y, yaw = self.get_poses(time).tolist()
        return Pose(x, y, wrap_angle(yaw))

    def get_poses(self, times: ArrayLike) -> NDArray[np.float64]:
        """Return the ground-truth x, y and unwrapped yaw, (3, *times.shape)."""
        return self._interpolate_rows(times, self._table[1:4])

    def get_ideal_odometry(self, times: ArrayLike) -> NDArray[np.float64]:
        """Return the noise-free odometry, in the same layout as `get_poses`."""
        return self._interpolate_rows(times, self._table[4:])

    def _interpolate_rows(self, times: ArrayLike, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.array([np.interp(np.asarray(times), self._table[0], row) for row in rows])

    @cached_property
    def _table(self) -> NDArray[np.float64]:
        """Rows of time, ground-truth x, y, yaw and odometry x, y, yaw: (7, waypoint_count)."""
        table = np.array(
            [(time, *pose, *odometry) for time, pose, odometry in self.waypoints]
        ).T.copy()
        table[[3, 6]] = np.unwrap(table[[3, 6]])
        return table


def create_random_walk(step_count: int, seed: int, *, rate: float = 1.0) -> Route:
    """Create the textbook trajectory, with `step_count` steps at `rate` Hz.

    Per axis, the initial position is N(0, (5 m)²) and each step adds process noise N(0, (1 m)²),
    which the odometry does not measure.
    """
    random = np.random.default_rng(seed)
    bearing = np.arange(step_count + 1) / 20
    odometry = 20 * np.c_[np.sin(bearing), 1 - np.cos(bearing)]
    noise = np.r_[random.normal(0, 5, (1, 2)), random.normal(0, 1, (step_count, 2))].cumsum(axis=0)
    pairs = enumerate(zip((odometry + noise).tolist(), odometry.tolist(), strict=True))
    return Route(
        tuple(Waypoint(k / rate, Pose(*true_xy), Pose(*odom_xy)) for k, (true_xy, odom_xy) in pairs)
    )
