"""The statistics of a cloud at one pose: inliers, wall crossings, degeneracy and covariance."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.cloud.frame import CloudFrame
from pf_localization.models.cloud.parameters import PARAMETERS
from pf_localization.models.cloud.poses import (
    Direction,
    Matrices,
    project_pose,
    replace_planar_poses,
)
from pf_localization.models.cloud.registration import Correspondences
from pf_localization.models.geometry import Covariance, Pose, Vector
from pf_localization.models.lidar import parameters as lidar_parameters
from pf_localization.models.lidar.degeneracy import (
    Degeneracy,
    count_constraining_points,
    find_weakest_motion,
)
from pf_localization.models.lidar.scan_matching import compute_match_cost
from pf_localization.models.maps.voxel_field import VoxelField

_PLANAR_AXES, _ELEVATION_AXES = np.ix_([0, 1, 5], [0, 1, 5]), np.ix_([2, 3, 4], [2, 3, 4])
_PRIOR_INFORMATION = np.diag([1.0, 1.0, 1.0, 10.0, 10.0, 10.0])  # bounds an open direction's σ


class CloudMatch:
    """`frame` on `field`, at the pose `matrix` (3, 4).

    `inlier_ratio` is of the `structure_count` points that lie on no floor or ceiling.
    """

    def __init__(self, field: VoxelField, frame: CloudFrame, matrix: Matrices) -> None:
        self.field, self.frame, self.matrix, self.pose = field, frame, matrix, project_pose(matrix)
        self._pairs = Correspondences(field, frame.points, matrix[None])
        (self._is_inlier,), (self._is_outlier,) = self._pairs.classify_points()
        self.is_structure = self._is_inlier | self._is_outlier
        self.inlier_count = int(np.count_nonzero(self._is_inlier))
        self.structure_count = int(np.count_nonzero(self.is_structure))
        self.inlier_ratio = self.inlier_count / max(self.structure_count, 1)

    @property
    def has_structure(self) -> bool:
        return self.structure_count >= PARAMETERS.min_structure_count

    @property
    def is_distinctive(self) -> bool:
        """Whether the cloud fits too well for a location that does not resemble the true one."""
        return self.has_structure and self.inlier_ratio > PARAMETERS.distinctive_inlier_ratio

    @property
    def cost(self) -> float:
        """On the scale of `Hypotheses.costs`. A cloud of floors alone matches nothing."""
        inlier_ratio = self.inlier_ratio if self.has_structure else 0.0
        return float(compute_match_cost(inlier_ratio, self.crossing_ratio))

    @property
    def is_constrained(self) -> bool:
        """Whether the cloud determines the position in every direction."""
        min_constraint = lidar_parameters.PARAMETERS.odometry_constraint
        return self.has_structure and self.degeneracy.weak_constraint > min_constraint

    def constrain_pose(self, predicted: Pose) -> Pose:
        """Return the matched pose, or `predicted` in the directions that the cloud leaves open."""
        if self.is_constrained or not self.has_structure:
            return self.pose if self.has_structure else predicted
        (x, y, yaw), (angle, curvature, _, _) = self.pose, self.degeneracy
        cos, sin = math.cos(angle), math.sin(angle)
        shift_m = cos * (predicted.x - x) + sin * (predicted.y - y)
        return Pose(x + cos * shift_m, y + sin * shift_m, yaw + curvature * shift_m)

    @cached_property
    def crossing_ratio(self) -> float:
        """The fraction of the structure's points that are outliers behind a mapped surface."""
        field, matrix = self.field, self.matrix
        ends = self._pairs.positions[:, 0].compress(self._is_outlier, axis=1)
        ends = ends[:, : PARAMETERS.ray_count]
        if not ends.size:
            return 0.0
        start = matrix[:, :3] @ self.frame.sensor_position + matrix[:, 3] - field.origin
        start = start.astype(np.float32)[:, None]
        lengths = np.linalg.norm(ends - start, axis=0)
        max_length_m = min(float(lengths.max()), PARAMETERS.max_ray_length_m)
        steps = np.arange(0, max_length_m, field.resolution, dtype=np.float32)
        samples = start[:, None] + ((ends - start) / lengths)[:, :, None] * steps
        is_occupied = field.get_codes((samples / field.resolution).astype(np.intp)) == 0
        rays, indices = (is_occupied & (steps < lengths[:, None])).nonzero()
        surfels = field.find_surfels(samples[:, rays, indices])[0].T
        near = start[:, 0] @ surfels[:3] - surfels[3]
        far = (ends[:, rays] * surfels[:3]).sum(axis=0) - surfels[3]
        is_crossed = (near * far < 0) & (surfels[4] < PARAMETERS.max_wall_sigma_m**2)
        is_crossed &= np.minimum(abs(near), abs(far)) > PARAMETERS.crossing_margin_m
        return len(set(rays[is_crossed].tolist())) / len(lengths) * (1 - self.inlier_ratio)

    @cached_property
    def ground_normal(self) -> Direction | None:
        """The mean global normal of the mapped floor around the base, if the cloud shows it."""
        x, y, z = self.frame.points
        is_floor = ~self.is_structure & (z < self.frame.sensor_position[2])
        normals = self._pairs.normals[:, 0].compress(is_floor, axis=1)
        if normals.shape[1] < PARAMETERS.min_structure_count:
            return None
        weights = np.sign(normals[2]) / (1 + x * x + y * y).compress(is_floor)
        total = (normals @ weights).astype(np.float64)
        normal: Direction = total / math.sqrt(total @ total)
        return normal

    @cached_property
    def degeneracy(self) -> Degeneracy:
        """Noisy normals give a tunnel spurious information, so the cloud is displaced along it."""
        information = (self._information + _PRIOR_INFORMATION)[_PLANAR_AXES]
        angle, curvature = find_weakest_motion(*Covariance.from_matrix(information))
        step_m = 3 * self.field.resolution  # beyond the adjacent voxels
        offset = step_m * np.array([math.cos(angle), math.sin(angle), curvature])
        matrices = replace_planar_poses(
            self.matrix, np.array([self.pose + offset, self.pose - offset])
        )
        points = self.frame.points.compress(self.is_structure, axis=1)
        _, is_outlier = Correspondences(self.field, points, matrices).classify_points()
        changes = is_outlier - self._is_outlier[self.is_structure].astype(np.float64)
        spurious_count = PARAMETERS.spurious_constraint * self.structure_count
        weak = max(count_constraining_points(changes) - spurious_count, 0.0)
        return Degeneracy(angle, curvature, weak, max(self.inlier_count - weak, weak))

    def compute_covariances(self) -> tuple[Covariance, Vector]:
        """Return the planar covariance, and the variances of z, roll and pitch."""
        fraction = min(PARAMETERS.independent_point_count / self.frame.points.shape[1], 1.0)
        scale = fraction / PARAMETERS.fine_stages[-1].kernel_scale_m ** 2
        matrix = np.linalg.inv(scale * self._information + _PRIOR_INFORMATION)
        position_m, angle_rad = PARAMETERS.map_error
        matrix += np.diag([position_m**2] * 3 + [angle_rad**2] * 3)
        (zz, _, _), (_, xx, xy), (_, _, yy) = matrix[_ELEVATION_AXES].tolist()
        tilt = Covariance(xx, xy, 0.0, yy).rotate(-self.pose.yaw)
        return Covariance.from_matrix(matrix[_PLANAR_AXES]), (zz, tilt.xx, tilt.yy)

    @cached_property
    def _information(self) -> NDArray[np.float64]:
        return self._pairs.build_normal_equations(PARAMETERS.fine_stages[-1].kernel_scale_m)[
            0, :6, :6
        ]
