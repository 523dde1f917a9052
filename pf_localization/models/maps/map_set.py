"""The maps that sensor models localize against."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from pf_localization.models.geometry import Quaternion, Vector
from pf_localization.models.maps.distance_field import GridDistanceField
from pf_localization.models.maps.voxel_map import VoxelMap


class Landmark(NamedTuple):
    """A `position` (m) in the global frame. A tag's axes are those of `LandmarkDetections`."""

    position: Vector
    orientation: Quaternion | None = None


class MapSet(NamedTuple):
    """The prepared occupancy `grid` and 3D map `voxels`, and `beacons` and `landmarks` by name.

    Positions are in metres, in the global frame. A mapping is replaced, never modified.
    """

    grid: GridDistanceField | None = None
    beacons: Mapping[str, Vector] = MappingProxyType({})
    voxels: VoxelMap | None = None
    landmarks: Mapping[str, Landmark] = MappingProxyType({})

    @property
    def lidar_maps(self) -> list[GridDistanceField | VoxelMap]:
        return [prepared for prepared in (self.grid, self.voxels) if prepared is not None]
