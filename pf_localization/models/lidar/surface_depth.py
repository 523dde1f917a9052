"""Where returns end in thick walls: at the edge of a drawn wall, and inside a blurred one."""

import numpy as np

from pf_localization.models.geometry import Pose
from pf_localization.models.lidar.preprocessing import Beams
from pf_localization.models.lidar.scan_matching import get_inlier_radius, refine_poses
from pf_localization.models.maps.distance_field import GridDistanceField

_MEMORY = 20  # comparisons, of the running mean
_MAX_PERIOD = 50  # updates between comparisons, to which the period grows while one variant wins
# On the middle variant's cost. If no variant is clearly best, the depth varies along the walls.
_MIDDLE_WEIGHT = 0.7


class SurfaceDepthEstimator:
    """Selects the variant of `grid` on which matched scans have the least truncated distance.

    `field` starts as the middle variant, which global localization uses.
    """

    def __init__(self, grid: GridDistanceField) -> None:
        self.grid, self._update_count, self._due_count, self._win_count = grid, 0, 1, 0
        self._variants = [grid.get_variant(index) for index in range(len(grid.surface_depths_m))]
        self._costs = np.zeros(len(self._variants))
        middle = (len(self._variants) - 1) // 2
        self.field, self._weights = self._variants[middle], np.ones(len(self._variants))
        self._weights[middle] = _MIDDLE_WEIGHT

    @property
    def has_thick_walls(self) -> bool:
        return len(self._variants) > 1

    @property
    def depth_m(self) -> float:
        return self.grid.surface_depths_m[self._variants.index(self.field)]

    def update_depth(self, beams: Beams, pose: Pose) -> None:
        """Compare the variants on a scan near the global `pose`: rarely, once one keeps winning."""
        self._update_count += 1
        if not self.has_thick_walls or self._update_count < self._due_count:
            return
        start, radius = np.array([self.grid.to_grid(pose)]), get_inlier_radius(self.grid)
        distances = [refine_poses(field, beams, start, (0.1,) * 3)[1] for field in self._variants]
        costs = np.minimum(distances, 2 * radius).mean(axis=(1, 2))
        self._costs += (costs - self._costs) / _MEMORY
        best = self._variants[(self._costs * self._weights).argmin()]
        self._win_count, self.field = self._win_count + 1 if best is self.field else 0, best
        self._due_count += min(max(self._win_count - _MEMORY, 1), _MAX_PERIOD)
