"""Project a 3D map to the occupancy grid that the report and the animation draw."""

import numpy as np
from numpy.typing import NDArray

from pf_localization.formats.map_points import CHUNK_POINT_COUNT
from pf_localization.models.geometry import Pose
from pf_localization.models.records import FREE, OCCUPIED, UNKNOWN, OccupancyMap, PointCloudMap
from pf_localization.offline.report.downsampling import Floats

# Above a cell's lowest point: higher than a kerb, and lower than a ceiling.
_MIN_OBSTACLE_HEIGHT_M, _MAX_OBSTACLE_HEIGHT_M = 0.5, 2.0
_MIN_RESOLUTION_M = 0.25  # about the point spacing of a voxel-filtered map
_MIN_MARGIN_M = 30.0
_MAX_CELL_COUNT = 2500  # per side


def project_cloud_map(cloud_map: PointCloudMap, path: Floats) -> OccupancyMap:
    """Return the top view of `cloud_map` around `path` (2, n), which is in the global frame.

    A cell with points is free, unless one is at an obstacle's height above its lowest.
    """
    span = float(np.ptp(path, axis=1).max())
    size_m = span + 2 * max(span / 2, _MIN_MARGIN_M)
    resolution = max(size_m / _MAX_CELL_COUNT, _MIN_RESOLUTION_M)
    side = int(size_m / resolution)
    corner = (path.min(axis=1) + path.max(axis=1) - size_m) / 2
    local_corner = corner - cloud_map.offset[:2]

    def locate_chunk(start: int) -> tuple[NDArray[np.intp], NDArray[np.floating]]:
        """Return the cell indices and the z of the points in view, in the chunk at `start`."""
        points = cloud_map.points[start : start + CHUNK_POINT_COUNT]
        x, y = ((points[:, axis] - local_corner[axis]) / resolution for axis in (0, 1))
        is_inside = (x >= 0) & (x < side) & (y >= 0) & (y < side)
        indices = y[is_inside].astype(np.intp) * side + x[is_inside].astype(np.intp)
        return indices, points[is_inside, 2]

    starts = range(0, len(cloud_map.points), CHUNK_POINT_COUNT)
    lowest = np.full(side * side, np.inf, np.float32)
    for indices, z in map(locate_chunk, starts):
        np.minimum.at(lowest, indices, z)
    cells = np.where(lowest < np.inf, np.int8(FREE), np.int8(UNKNOWN))
    for indices, z in map(locate_chunk, starts):
        heights = z - lowest[indices]
        is_obstacle = (heights > _MIN_OBSTACLE_HEIGHT_M) & (heights < _MAX_OBSTACLE_HEIGHT_M)
        cells[indices[is_obstacle]] = OCCUPIED
    return OccupancyMap(cells.reshape(side, side), resolution, Pose(*corner.tolist()))
