"""Nearest-neighbour association of anonymous detections, for each particle."""

import numpy as np

from pf_localization.models.maps.landmark_map import Indices, LandmarkMap, Points
from pf_localization.models.noise_estimation import Array
from pf_localization.smc.particles import States

_CANDIDATE_COUNT = 4


def associate_detections(
    landmarks: LandmarkMap, points: Points, gates_m: Array, states: States, origin: complex
) -> Indices:
    """Return the landmark nearest to each of `points` (n,), in the base frame, for each state.

    The result is (n, particles), or (n, 1) if all particles agree. It is arbitrary where no
    landmark is within `gates_m` (n,). `states` are measured from the global `origin`.

    The triangle inequality bounds the candidates of a compact particle set, so that one query of
    the index serves all particles, and the cost does not depend on the size of the map.
    """
    lower, upper = states[:3].min(axis=1).astype(float), states[:3].max(axis=1).astype(float)
    (x, y, yaw), (dx, dy, rotation) = (upper + lower) / 2, (upper - lower) / 2
    radii = np.hypot(dx, dy) + np.abs(points) * min(rotation, 2.0)
    centers = origin + complex(x, y) + np.exp(1j * yaw) * points
    distances, candidates = landmarks.find_nearest(centers, _CANDIDATE_COUNT)
    limits = np.minimum(distances[:, 0] + 2 * radii, radii + gates_m)
    counts = (distances < limits[:, None]).sum(axis=1)
    if counts.max() < 2:
        return candidates[:, :1]
    indices = candidates[:, :1].repeat(states.shape[1], axis=1)
    positions = (states[0] + 1j * states[1]).astype(complex) + origin
    rotations = np.cos(states[2]) + 1j * np.sin(states[2])
    for row in np.flatnonzero(counts > 1):
        projected = positions + rotations * points[row]
        if counts[row] == _CANDIDATE_COUNT:
            indices[row] = landmarks.find_nearest(projected)[1]
            continue
        nearest = landmarks.points[candidates[row, 0]]
        for index in candidates[row, 1 : counts[row]]:
            point = landmarks.points[index]
            is_nearer = ((projected - (point + nearest) / 2) * np.conj(point - nearest)).real > 0
            indices[row, is_nearer] = index
            nearest = landmarks.points[indices[row]]
    return indices
