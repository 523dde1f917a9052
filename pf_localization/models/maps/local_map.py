"""The surfaces seen over the last metres, in a local frame that drifts slowly.

Points in the plane are complex numbers x + iy in metres.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.geometry import Pose
from pf_localization.models.maps.neighbors import NearestNeighborIndex

ComplexPoints = NDArray[np.complex128]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class LocalMapParameters:
    """The values are empirical unless a derivation is given."""

    keyframe_count: int = 20
    point_spacing_m: float = 0.1  # ten times a lidar's noise, so that normals are good to 0.1 rad
    max_gap_m: float = 0.8  # between consecutive points of one surface
    min_cosine: float = 0.8  # between the directions of two parts of one surface
    coincidence_m: tuple[float, float] = 0.04, 0.2  # across and along a surface that is seen again
    cell_size_m: float = 0.2  # about the length over which a map's errors are correlated


PARAMETERS = LocalMapParameters()


class Surfaces(NamedTuple):
    """`points` (n,) and their unit `normals` (n,), which face the sensor."""

    points: ComplexPoints
    normals: ComplexPoints

    @classmethod
    def concatenate(cls, parts: Iterable["Surfaces"]) -> "Surfaces":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, mask: Mask) -> "Surfaces":
        return Surfaces(self.points[mask], self.normals[mask])

    def find_coincident(self, others: "Surfaces") -> Mask:
        """Return which of the points (n,) lie on one of the surfaces `others`."""
        conjugates = self.normals.conj()[:, None]
        offsets = (self.points[:, None] - others.points) * conjugates
        across_m, along_m = PARAMETERS.coincidence_m
        is_near = (abs(offsets.real) < across_m) & (abs(offsets.imag) < along_m)
        is_near &= (conjugates * others.normals).real > PARAMETERS.min_cosine
        return np.asarray(is_near.any(axis=1))


def extract_surfaces(points: ComplexPoints, sensor_position: complex) -> Surfaces:
    """Thin a scan's `points`, given in beam order, and keep those that lie on a line."""
    lengths = np.add.accumulate(np.abs(points[1:] - points[:-1])) // PARAMETERS.point_spacing_m
    points = points[1:-1][lengths[1:] != lengths[:-1]]
    chords = points[1:] - points[:-1]
    lengths = np.abs(chords) + 1e-9
    chords /= lengths
    is_line = (chords[1:] * chords[:-1].conj()).real > PARAMETERS.min_cosine
    is_line &= np.maximum(lengths[1:], lengths[:-1]) < PARAMETERS.max_gap_m
    normals, points = (points[2:] - points[:-2])[is_line] * 1j, points[1:-1][is_line]
    normals /= np.copysign(np.abs(normals), (normals.conj() * (sensor_position - points)).real)
    return Surfaces(points, normals)


@dataclass
class Keyframe:
    """A scan. It is processed only when it is used, so storing one costs nothing.

    Attributes:
        endpoints: (2 or more, n), in the base frame and in cells of `resolution` m.
        sensor_position: In the same frame and unit.
        pose: The base in the local map's frame.
        find_unmapped: Returns which base-frame points lie in the static map's free space.
        static_surfaces: `local_surfaces` without the moving obstacles, once they are known.
    """

    endpoints: NDArray[np.float32]
    sensor_position: tuple[float, float]
    resolution: float
    pose: Pose = Pose()  # noqa: RUF009
    find_unmapped: Callable[[ComplexPoints], Mask] | None = None
    static_surfaces: Surfaces | None = None

    @cached_property
    def base_surfaces(self) -> Surfaces:
        points = (self.endpoints[0] + 1j * self.endpoints[1].astype(float)) * self.resolution
        return extract_surfaces(points, complex(*self.sensor_position) * self.resolution)

    @cached_property
    def local_surfaces(self) -> Surfaces:
        (points, normals), rotation = self.base_surfaces, np.exp(1j * self.pose.yaw)
        return Surfaces(points * rotation + complex(*self.pose[:2]), normals * rotation)


class LocalMap:
    """The latest keyframes. The search index and the thinned points are built on demand.

    A surface in the static map's free space is kept only if one of the two keyframes before has
    it too. That excludes people, and returns that move with the robot, as from the floor.
    """

    def __init__(self) -> None:
        self.keyframes: deque[Keyframe] = deque(maxlen=PARAMETERS.keyframe_count)
        self._index: tuple[NearestNeighborIndex, Surfaces] | None = None
        self._points: ComplexPoints | None = None

    def add_keyframe(self, keyframe: Keyframe) -> None:
        self.keyframes.append(keyframe)
        self._index = self._points = None

    def find_nearest(self, points: ComplexPoints, max_distance_m: float) -> Surfaces:
        """Return the nearest surface point to each of `points`. With none, the normal is 0."""
        if self._index is None:
            surfaces = Surfaces.concatenate(self._get_static_surfaces())
            if not len(surfaces.points):
                surfaces = Surfaces(*np.zeros((2, 1), complex))
            self._index = NearestNeighborIndex(surfaces.points), surfaces
        index, surfaces = self._index
        indices = index.find_nearest(points)
        targets = surfaces.points[indices]
        return Surfaces(
            targets, surfaces.normals[indices] * (abs(points - targets) < max_distance_m)
        )

    def get_points(self) -> ComplexPoints:
        """Return one point per occupied cell, so that a surface counts once however often seen."""
        if self._points is None:
            points = np.concatenate([part.points for part in self._get_static_surfaces()[::-1]])
            cells = np.floor(points.view(float) / PARAMETERS.cell_size_m)
            _, indices = np.unique(cells[::2] * 2**20 + cells[1::2], return_index=True)
            self._points = points[np.sort(indices)]
        return self._points

    def _get_static_surfaces(self) -> list[Surfaces]:
        keyframes, parts = list(self.keyframes), []
        for index, keyframe in enumerate(keyframes):
            if keyframe.static_surfaces is None:
                surfaces = keyframe.static_surfaces = keyframe.local_surfaces
                if keyframe.find_unmapped:
                    is_moving = keyframe.find_unmapped(keyframe.base_surfaces.points)
                    for earlier in keyframes[max(index - 2, 0) : index]:
                        candidates = surfaces.select(is_moving)
                        is_moving[is_moving] = ~candidates.find_coincident(earlier.local_surfaces)
                    keyframe.static_surfaces = surfaces.select(~is_moving)
            parts.append(keyframe.static_surfaces)
        return parts
