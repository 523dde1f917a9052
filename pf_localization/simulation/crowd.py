"""Simulated people: discs that walk between random goals near the robot's route.

Positions are complex numbers x + iy in the global frame (m).
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pf_localization.simulation.routes import Route

Floats = NDArray[np.float64]
Positions = NDArray[np.complex128]
PERSON_RADIUS_M = 0.2
ROBOT_RADIUS_M = 0.4
WALKING_SPEED_RANGE_M_S = 0.8, 1.4
GOAL_DISTANCE_RANGE_M = 1.0, 3.0
GOAL_LOOKAHEAD_S = 2.0
GOAL_TIMEOUT_S = 4.0
MAX_TIME_STEP_S = 0.05


class Crowd:
    """`person_count` people, whose `positions` (person_count,) stay clear of the robot on `route`.

    Goals are in line of sight of the route, according to `cast_wall_rays` (RayCaster.cast_rays).
    People do not collide with walls or each other on the way. `sensor_offset_m`, the distance from
    the base to the lidar, is added to the robot's radius.
    """

    def __init__(
        self,
        person_count: int,
        route: Route,
        cast_wall_rays: Callable[[Floats, Floats, Floats, float], Floats],
        random: Generator,
        sensor_offset_m: float = 0.0,
    ) -> None:
        self._route, self._cast_wall_rays, self._random = route, cast_wall_rays, random
        self._clearance_m = ROBOT_RADIUS_M + sensor_offset_m + PERSON_RADIUS_M
        self._time = 0.0
        self._speeds = random.uniform(*WALKING_SPEED_RANGE_M_S, person_count)
        self.positions = self._avoid_robot(self._sample_goals(person_count, 0.0))
        self._goals = self.positions.copy()
        self._deadlines = np.zeros(person_count)

    def advance_to(self, time: float) -> None:
        """Move the people forward to `time` (s)."""
        while self._time < time:
            time_step = min(MAX_TIME_STEP_S, time - self._time)
            self._time += time_step
            needs_goal = (abs(self._goals - self.positions) < 1e-6) | (self._deadlines < self._time)
            if goal_count := int(needs_goal.sum()):
                goal_time = self._time + GOAL_LOOKAHEAD_S
                self._goals[needs_goal] = self._sample_goals(goal_count, goal_time)
                self._deadlines[needs_goal] = self._time + GOAL_TIMEOUT_S
            offsets = self._goals - self.positions
            steps = np.minimum(abs(offsets), self._speeds * time_step)
            self.positions = self._avoid_robot(
                self.positions + steps * np.exp(1j * np.angle(offsets))
            )

    def cast_rays(self, origins: Positions, bearings: Floats) -> Floats:
        """Return each ray's distance (m) to the nearest person, or inf.

        `bearings` (rad) are in the global frame. All arrays are (ray_count,).
        """
        return intersect_discs(self.positions, PERSON_RADIUS_M, origins, bearings)

    def _sample_goals(self, goal_count: int, time: float) -> Positions:
        """Return `goal_count` positions in line of sight of the robot's position at `time` (s)."""
        x, y, _ = self._route.get_poses(np.full(goal_count, time))
        bearings = self._random.uniform(0, math.tau, goal_count)
        wall_distances = self._cast_wall_rays(x, y, bearings, math.inf)
        distances = self._random.uniform(*GOAL_DISTANCE_RANGE_M, goal_count)
        distances = np.minimum(distances, wall_distances - PERSON_RADIUS_M)
        goals: Positions = x + 1j * y + distances * np.exp(1j * bearings)
        return goals

    def _avoid_robot(self, positions: Positions) -> Positions:
        """Project the `positions` that overlap the robot onto its clearance circle."""
        robot = complex(*self._route.get_pose(self._time)[:2])
        offsets = positions - robot
        projected = robot + self._clearance_m * np.exp(1j * np.angle(offsets))
        return np.where(abs(offsets) < self._clearance_m, projected, positions)


def intersect_discs(
    positions: Positions, radius: float, origins: Positions, bearings: Floats
) -> Floats:
    """Return each ray's distance (m) to the nearest disc of `radius` (m) at `positions`, or inf."""
    centres = (positions[:, None] - origins) * np.exp(-1j * bearings)  # in ray frames
    squared_half_chords = radius**2 - centres.imag**2
    distances = centres.real - np.sqrt(np.maximum(squared_half_chords, 0))
    is_hit = (squared_half_chords >= 0) & (distances > 0)
    nearest: Floats = np.where(is_hit, distances, np.inf).min(axis=0, initial=np.inf)
    return nearest
