"""Make a planar route follow the ground of a 3D world in z, roll and pitch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pf_localization.models.geometry import Pose, compose_poses
from pf_localization.simulation.routes import MIN_DURATION_S, GroundProfile, Route
from pf_localization.simulation.solids import Floats, World3D

SAMPLE_PERIOD_S = 0.02
MAX_STEP_HEIGHT_M = 0.3  # a surface that is higher above the base is an obstacle or a ceiling
CONTACT_DISTANCE_M = 0.25  # from the base's origin to its front, rear, left and right contacts


def follow_ground(route: Route, world: World3D, start_heights: Sequence[float] = (0.0,)) -> Route:
    """Return the finished `route` with the base on the top faces of `world`.

    `start_heights` (m) select the floor at the start and after each kidnap. The last one repeats.
    Raise ValueError if there is no ground under the route.
    """
    waypoint_times = np.array([waypoint.time for waypoint in route.waypoints])
    kidnap_times = waypoint_times[1:][np.diff(waypoint_times) < 1.5 * MIN_DURATION_S]
    times = np.union1d(np.arange(0, route.duration, SAMPLE_PERIOD_S), waypoint_times)
    poses = route.get_poses(times)
    starts = [0, *np.searchsorted(times, kidnap_times).tolist()]
    height_by_index = {
        index: start_heights[min(k, len(start_heights) - 1)] for k, index in enumerate(starts)
    }
    heights, height = np.empty(len(times)), 0.0
    for index, tops in enumerate(world.get_top_heights(poses[0], poses[1]).T):
        limit = height_by_index.get(index, height) + MAX_STEP_HEIGHT_M
        heights[index] = height = tops[tops <= limit].max(initial=-np.inf)
        if height == -np.inf:
            raise ValueError(f"world has no ground under route at {times[index]:.2f} s")

    def get_contact_heights(ahead: float, left: float) -> Floats:
        x, y, _ = compose_poses(poses, Pose(ahead * CONTACT_DISTANCE_M, left * CONTACT_DISTANCE_M))
        tops = world.get_top_heights(x, y)
        contacts = np.where(tops <= heights + MAX_STEP_HEIGHT_M, tops, -np.inf).max(axis=0)
        return np.where(contacts >= heights - MAX_STEP_HEIGHT_M, contacts, heights)

    front, rear = get_contact_heights(1, 0), get_contact_heights(-1, 0)
    left, right = get_contact_heights(0, 1), get_contact_heights(0, -1)
    pitch = np.arctan((rear - front) / (2 * CONTACT_DISTANCE_M))
    roll = np.arctan(np.cos(pitch) * (left - right) / (2 * CONTACT_DISTANCE_M))
    z = (front + rear + left + right) / 4
    rises = np.diff(z, prepend=z[0])
    rises[starts] = 0.0
    return replace(route, ground=GroundProfile(times, z, roll, pitch, rises.cumsum()))
