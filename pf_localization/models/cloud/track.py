"""Follows the 6-DoF pose from cloud to cloud, on the static map or else on the last clouds."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from pf_localization.errors import UnusableError
from pf_localization.models.cloud.frame import CloudFrame
from pf_localization.models.cloud.local_search import (
    Spread,
    match_frame,
    search_elevation,
    search_neighborhood,
)
from pf_localization.models.cloud.match import CloudMatch
from pf_localization.models.cloud.parameters import PARAMETERS
from pf_localization.models.cloud.poses import UP, Matrices, project_pose, replace_planar_poses
from pf_localization.models.cloud.registration import score_poses
from pf_localization.models.geometry import Pose
from pf_localization.models.lidar import parameters as lidar_parameters
from pf_localization.models.maps.voxel_map import SurfelPyramid

_LIDAR = lidar_parameters.PARAMETERS


class TrackedMatch(NamedTuple):
    """A cloud's match on the `static` map, and the one that is `selected` to give the pose.

    With `is_continuous`, the static match is poor, and the cloud fits the last clouds.
    """

    static: CloudMatch | None
    selected: CloudMatch | None
    is_continuous: bool = False


class CloudTrack:
    """`matrix` (3, 4) is the base's pose at the last cloud, and `odometry` its odometry then."""

    def __init__(self, matrix: Matrices, odometry: Pose) -> None:
        self.matrix, self.odometry, self._ground_normal = matrix, odometry, UP
        self._keyframes: deque[tuple[CloudFrame, Matrices]] = deque(
            maxlen=PARAMETERS.keyframe_count
        )
        self._local_map: SurfelPyramid | None = None

    def predict_pose(self, odometry: Pose) -> Pose:
        return project_pose(self.matrix).compose(self.odometry.get_relative_pose(odometry))

    def lift_pose(self, pose: Pose) -> Matrices:
        """Return the 6-DoF pose at the planar `pose`, on the last slope and with the last tilt."""
        matrix, (x, y, z) = (
            replace_planar_poses(self.matrix, np.array(pose)),
            self._ground_normal.tolist(),
        )
        matrix[2, 3] -= (x * (pose.x - self.matrix[0, 3]) + y * (pose.y - self.matrix[1, 3])) / z
        return matrix

    def match_cloud(
        self,
        frame: CloudFrame,
        pose: Pose,
        spread: Spread,
        static_map: SurfelPyramid | None,
        expected_ratio: float,
    ) -> TrackedMatch:
        """Match `frame` within `spread` of `pose`, where `expected_ratio` would be inliers.

        Raises `UnusableError` if the lidar is covered. Such returns would match any wall nearby.
        """
        if frame.rms_range_m < _LIDAR.occlusion_range_m and not (
            static_map and CloudMatch(static_map.fine, frame, self.lift_pose(pose)).is_distinctive
        ):
            detail = f"RMS range {frame.rms_range_m:.2f} m is below {_LIDAR.occlusion_range_m:g} m"
            raise UnusableError("covered", f"{detail}; check the lidar for obstructions")
        static = None
        if static_map is not None:
            static = self._search_map(static_map, frame, pose, spread, expected_ratio)
            if static.is_distinctive or not static.has_structure:
                return TrackedMatch(static, static)
        # The map may have changed, if something else supports the pose.
        partial = (
            static if static and static.inlier_ratio > _LIDAR.min_usable_inlier_ratio else None
        )
        if not self._keyframes:
            is_occluded = partial and partial.crossing_ratio < _LIDAR.nominal_crossing_ratio
            return TrackedMatch(static, partial if is_occluded else None)
        local = self._search_map(self._get_local_map(), frame, pose, spread, PARAMETERS.overlaps[1])
        # A similar location also overlaps, so a sudden drop needs more evidence.
        min_overlap, max_crossing_ratio = PARAMETERS.overlaps[0], 1.0
        if static and static.inlier_ratio < expected_ratio - _LIDAR.inlier_drop:
            min_overlap, max_crossing_ratio = PARAMETERS.continuity_limits
        if local.has_structure and (
            local.inlier_ratio < min_overlap or local.crossing_ratio > max_crossing_ratio
        ):
            return TrackedMatch(static, None)
        if (
            partial
            and math.dist(partial.pose[:2], local.constrain_pose(pose)[:2]) < PARAMETERS.basin[0]
        ):
            return TrackedMatch(static, partial, is_continuous=True)
        return TrackedMatch(static, local, is_continuous=True)

    def record_match(self, match: CloudMatch, pose: Pose, odometry: Pose) -> None:
        """Continue from the elevation of `match`, at the planar `pose` that was estimated."""
        self.matrix, self.odometry = match.matrix, odometry
        if match.ground_normal is not None:
            self._ground_normal = match.ground_normal
        self.record_pose(match.frame, pose, odometry)

    def record_pose(self, frame: CloudFrame, pose: Pose, odometry: Pose) -> None:
        """Continue from the planar `pose` of `frame`, and keep that if it is a new viewpoint."""
        self.matrix, self.odometry = self.lift_pose(pose), odometry
        for keyframe, matrix in self._keyframes:
            x, y, yaw = project_pose(matrix).get_relative_pose(pose)
            is_same_sensor = keyframe.source == frame.source
            if math.hypot(x, y, 3 * yaw) < PARAMETERS.keyframe_spacing and is_same_sensor:
                return
        self._keyframes.append((frame, self.matrix))
        self._local_map = None

    def has_keyframe(self, source: tuple[str, str]) -> bool:
        """Return whether the local map has a cloud from the lidar `source`."""
        return any(keyframe.source == source for keyframe, _ in self._keyframes)

    def _get_local_map(self) -> SurfelPyramid:
        if self._local_map is None:
            points = [m[:, :3] @ frame.samples + m[:, 3:] for frame, m in self._keyframes]
            self._local_map = SurfelPyramid.from_points(
                np.hstack(points).T, PARAMETERS.local_voxel_size_m, 0.0, may_resize=False
            )
        return self._local_map

    def _search_map(
        self,
        surfels: SurfelPyramid,
        frame: CloudFrame,
        pose: Pose,
        spread: Spread,
        expected_ratio: float,
    ) -> CloudMatch:
        """Register from `pose`, and search around it if that may have failed."""
        min_ratio, initial = expected_ratio - _LIDAR.inlier_drop, self.lift_pose(pose)
        points = frame.points[:, : PARAMETERS.scoring_point_count]
        if (
            is_off_map := score_poses(surfels.fine, points, initial[None])[0]
            < PARAMETERS.level_score
        ):
            initial = search_elevation(surfels.fine, frame, initial, self._ground_normal)
        match = match_frame(surfels, frame, initial)
        if match.inlier_ratio < min_ratio and not is_off_map:
            tilted = search_elevation(surfels.fine, frame, initial, self._ground_normal)
            if tilted is not initial:
                match = _select_better(match, match_frame(surfels, frame, tilted), pose)
        is_wide = max(spread[:2]) > 2 * PARAMETERS.basin[0]
        if match.has_structure and (match.inlier_ratio < min_ratio or is_wide):
            slip_m, slip_rad = PARAMETERS.slip_spread
            spread = max(spread[0], slip_m), max(spread[1], slip_m), max(spread[2], slip_rad)
            match = _select_better(
                match, search_neighborhood(surfels, frame, initial, spread), pose
            )
        return match


def _select_better(match: CloudMatch, other: CloudMatch, predicted: Pose) -> CloudMatch:
    """Return `other` if it fits better: by a margin, if it is far from `predicted`."""
    is_near = math.dist(other.pose[:2], predicted[:2]) < PARAMETERS.basin[0]
    margin = 0.0 if is_near else PARAMETERS.min_ratio_gain
    return other if other.inlier_ratio > match.inlier_ratio + margin else match
