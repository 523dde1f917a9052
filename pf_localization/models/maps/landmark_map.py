"""Landmarks as arrays, with a spatial index for those that are detected without an id."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.maps.map_set import Landmark

Points = NDArray[np.complex128]  # x + iy, in metres
Indices = NDArray[np.intp]

_DENSITY_NEIGHBOR_COUNT = 6


class LandmarkMap:
    """An immutable view of `landmarks`, which must not be empty.

    Attributes:
        names: The m names, in the order of the arrays. `indices` is its inverse.
        points: (m,) global positions in the plane.
        orientations: (m, 4) quaternions, with a NaN row for a landmark that has none.
    """

    def __init__(self, landmarks: Mapping[str, Landmark]) -> None:
        self.source, self.names = landmarks, tuple(landmarks)
        self.indices = {name: index for index, name in enumerate(self.names)}
        values = landmarks.values()
        self.points: Points = np.array([complex(*value.position[:2]) for value in values])
        self.orientations = np.array([value.orientation or (np.nan,) * 4 for value in values])

    def find_nearest(
        self, points: Points, count: int = 1, max_distance_m: float = np.inf
    ) -> tuple[NDArray[np.float64], Indices]:
        """Return the distances (m) and indices of the `count` landmarks nearest to each point.

        They have the shape of `points`, and a last axis of length `count` if that exceeds 1. A
        missing neighbour has an infinite distance and a valid, arbitrary index.
        """
        distances, indices = self._tree.query(
            _split_coordinates(points), count, distance_upper_bound=max_distance_m
        )
        return distances, np.minimum(indices, len(self.points) - 1)

    def find_pairs(self, min_distance_m: float, max_distance_m: float) -> Indices:
        """Return the ordered index pairs (2, n) of landmarks with a separation in this range."""
        pairs = self._tree.query_pairs(max_distance_m, output_type="ndarray").T
        pairs = pairs[:, np.abs(self.points[pairs[0]] - self.points[pairs[1]]) >= min_distance_m]
        return np.hstack([pairs, pairs[::-1]])

    def crop_disk(self, center: complex, radius_m: float) -> "LandmarkMap":
        """Return the landmarks within `radius_m` of `center`, or at least the nearest."""
        distances = np.abs(self.points - center)
        indices = np.flatnonzero(distances <= max(radius_m, distances.min()))
        return LandmarkMap({self.names[index]: self.source[self.names[index]] for index in indices})

    def get_density(self, point: complex | None) -> float:
        """Return the number of landmarks per m² near `point`, or the map's mean for None."""
        if point is None:
            return self._mean_density
        return float(self.densities[self.find_nearest(np.array([point]))[1][0]])

    @cached_property
    def densities(self) -> NDArray[np.float64]:
        """The number of landmarks per m² around each landmark (m,), from its nearest neighbours."""
        count = min(_DENSITY_NEIGHBOR_COUNT, len(self.points))
        if count < 2:
            return np.ones(1)
        radii = self.find_nearest(self.points, count)[0][:, -1]
        densities: NDArray[np.float64] = (count - 1) / (np.pi * np.maximum(radii, 0.1) ** 2)
        return densities

    @cached_property
    def _mean_density(self) -> float:
        return float(self.densities.mean())

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import cKDTree

        return cKDTree(_split_coordinates(self.points))


def _split_coordinates(points: Points) -> NDArray[np.float64]:
    return np.ascontiguousarray(points, complex).view(float).reshape(*points.shape, 2)
