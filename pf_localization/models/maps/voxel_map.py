"""A prepared 3D map: surfels at two scales for registration, and a floor plan for global search."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pf_localization.errors import UnusableError
from pf_localization.models.geometry import Pose
from pf_localization.models.maps.distance_field import GridDistanceField
from pf_localization.models.maps.voxel_field import VoxelField
from pf_localization.models.records import (
    FREE,
    MAX_MAP_POINTS,
    OCCUPIED,
    UNKNOWN,
    OccupancyMap,
    PointCloudMap,
)


@dataclass(frozen=True)
class VoxelMapParameters:
    # Planes interpolate within a voxel, so the accuracy is about a tenth of it. Three voxels must
    # span several points of a map that is thinned to 0.1 to 0.3 m.
    voxel_size_m: float = 0.3
    # A map that is thinned further has one point per voxel, and too few neighbours for a plane:
    # over 0.83 of the voxels have one at a spacing of one voxel, and 0.6 at 1.7 voxels. The voxels
    # then grow by √2 at a time.
    max_thinned_points: float = 1.2  # per voxel
    min_plane_fraction: float = 0.8
    max_growth_count: int = 4  # to 1.2 m
    max_accurate_size_m: float = 0.7  # on a street, larger voxels give errors of up to a metre
    coarse_factor: int = 4  # the coarse surfels attract points from 3 m
    # Voxels of half the size separate the two faces of a thin wall. They need a point in most of
    # them, and four times the memory and time.
    min_voxel_points: int = 6
    max_divided_count: int = 500_000  # 45,000 m² of surface
    # The floor plan is a model at 1 : `plan_scale`, because a 3D lidar has about three times the
    # range for which the planar correlative search is sized.
    plan_scale: float = 3.0
    plan_resolution_m: float = 0.2  # in the model: that search's spacing


PARAMETERS = VoxelMapParameters()
_CHUNK_SIZE = 1 << 16


class SurfelPyramid(NamedTuple):
    """`finest` ends a registration. It is `fine`, unless the map is dense and small."""

    fine: VoxelField
    coarse: VoxelField
    finest: VoxelField

    @classmethod
    def from_points(
        cls,
        points: NDArray[np.floating],
        voxel_size_m: float,
        offset: ArrayLike,
        *,
        may_resize: bool,
    ) -> "SurfelPyramid":
        """Fit `points` (n, 3), in metres from the global `offset`. Raises `UnusableError`.

        With `may_resize`, the voxel size adapts to the points' spacing.
        """
        fine = VoxelField(points, voxel_size_m, offset)
        for _ in range(PARAMETERS.max_growth_count * may_resize):
            is_thinned = len(points) < PARAMETERS.max_thinned_points * len(fine.surfels)
            if not is_thinned or fine.has_plane.mean() > PARAMETERS.min_plane_fraction:
                break
            voxel_size_m *= math.sqrt(2)
            fine = VoxelField(points, voxel_size_m, offset)
        coarse = VoxelField(fine.centroids.T, PARAMETERS.coarse_factor * voxel_size_m, fine.origin)
        max_count = min(len(points) / PARAMETERS.min_voxel_points, PARAMETERS.max_divided_count)
        if may_resize and len(fine.surfels) < max_count:
            with suppress(UnusableError):  # Its table may be too large.
                return cls(fine, coarse, VoxelField(points, voxel_size_m / 2, offset))
        return cls(fine, coarse, fine)


def validate_point_cloud_map(source: PointCloudMap) -> None:
    """Raise `UnusableError` if the size or the offset of `source` is invalid."""
    shape = source.points.shape
    if len(shape) != 2 or shape[1] != 3 or not 0 < shape[0] <= MAX_MAP_POINTS:
        detail = f"the shape is {shape}; use (n, 3) with 1 to {MAX_MAP_POINTS:,} points"
        raise UnusableError("bad map size", detail)
    if not all(abs(value) < 1e9 for value in source.offset):
        detail = f"offset must be finite and within ±1e9, got {source.offset}"
        raise UnusableError("bad map origin", detail)


class VoxelMap:
    """The map `original`, which it does not keep. Raises `UnusableError`.

    Attributes:
        source: One point per voxel, with the digest of `original`.
        plan: The upright surfaces of all floors, scaled down by `plan_scale` about the global
            origin. It is free wherever the map has points nearby.
        height_range: Of the surfaces, without stray points, in global metres.
    """

    def __init__(self, original: PointCloudMap) -> None:
        self.surfels = SurfelPyramid.from_points(
            original.points, PARAMETERS.voxel_size_m, original.offset, may_resize=True
        )
        fine = self.surfels.fine
        x, y, z = fine.origin.tolist()
        self.source = PointCloudMap(fine.centroids.T, (x, y, z), original.frame, original.topic)
        self.source.digest = original.digest
        heights = fine.centroids[2, fine.has_plane] if fine.has_plane.any() else fine.centroids[2]
        self.height_range = z + float(heights.min()), z + float(heights.max())
        self.plan = GridDistanceField(_build_floor_plan(fine))

    @property
    def is_too_sparse(self) -> bool:
        return self.surfels.fine.resolution > PARAMETERS.max_accurate_size_m

    def contains_pose(self, pose: Pose) -> bool:
        x, y, _ = self.surfels.fine.origin
        width, depth, _ = self.surfels.fine.extent
        return bool(0 <= pose.x - x < width and 0 <= pose.y - y < depth)


def _build_floor_plan(field: VoxelField) -> OccupancyMap:
    """Mark a cell occupied if it has three stacked voxels, which no floor has."""
    scale, resolution_m = PARAMETERS.plan_scale, PARAMETERS.plan_resolution_m
    block = PARAMETERS.coarse_factor
    width, depth, _ = np.ceil(field.extent / (scale * resolution_m * block)).astype(int)
    is_covered = np.zeros((depth, width), bool)
    is_upright = np.zeros((depth * block, width * block), bool)
    for start in range(0, field.centroids.shape[1], _CHUNK_SIZE):
        points = field.centroids[:, start : start + _CHUNK_SIZE]
        voxels, step = (points / field.resolution).astype(np.intp), np.array([[0], [0], [1]])
        is_stacked = (field.get_codes(voxels + step) == 0) & (field.get_codes(voxels - step) == 0)
        columns, rows = (points[:2] / (scale * resolution_m)).astype(np.intp)
        is_covered[rows // block, columns // block] = True
        is_upright[rows[is_stacked], columns[is_stacked]] = True
    cells = np.where(is_covered, np.int8(FREE), np.int8(UNKNOWN))
    cells = cells.repeat(block, axis=0).repeat(block, axis=1)
    cells[is_upright] = OCCUPIED
    x, y, _ = (field.origin / scale).tolist()
    return OccupancyMap(cells, resolution_m, Pose(x, y))
