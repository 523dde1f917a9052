"""The top view of a 3D map."""

import numpy as np

from pf_localization.models.records import FREE, OCCUPIED, UNKNOWN, PointCloudMap
from pf_localization.offline.report.top_view import project_cloud_map


def test_walls_are_occupied_and_a_slope_under_a_ceiling_is_free():
    x, y = np.mgrid[0:10:0.1, 0:10:0.1].reshape(2, -1)
    slope = np.c_[x, y, 0.3 * x]
    wall = np.c_[np.full_like(x, 7.1), y, 2.13 + 0.3 * x]
    points = np.r_[slope, slope + np.array([0, 0, 3]), wall].astype(np.float32)
    offset = 500_000.0, 5_400_000.0, 100.0
    grid = project_cloud_map(PointCloudMap(points, offset), np.array(offset)[:2, None])

    def get_cell(x, y):
        column, row = (np.add(offset[:2], (x, y)) - grid.origin[:2]) // grid.resolution
        return grid.cells[int(row), int(column)]

    assert [get_cell(x, 2) for x in (-1, 2, 7.1, 9)] == [UNKNOWN, FREE, OCCUPIED, FREE]
