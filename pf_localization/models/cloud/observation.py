"""One cloud's update on a 3D map: particle weighting, 6-DoF refinement, and its statistics."""

import math

import numpy as np

from pf_localization.models.cloud.frame import CloudFrame
from pf_localization.models.cloud.global_search import match_floors
from pf_localization.models.cloud.local_search import Spread, match_frame
from pf_localization.models.cloud.match import CloudMatch
from pf_localization.models.cloud.parameters import PARAMETERS
from pf_localization.models.cloud.poses import replace_planar_poses
from pf_localization.models.cloud.registration import score_poses
from pf_localization.models.cloud.state import CloudSourceState, CloudState
from pf_localization.models.cloud.track import CloudTrack, TrackedMatch
from pf_localization.models.consistency import Consistency
from pf_localization.models.context import UpdateContext
from pf_localization.models.geometry import Pose, PoseEstimate
from pf_localization.models.lidar import parameters as lidar_parameters
from pf_localization.models.lidar.degeneracy import Degeneracy
from pf_localization.models.lidar.likelihood import group_particles
from pf_localization.models.lidar.scan_matching import ScanMatch
from pf_localization.models.maps.voxel_map import VoxelMap
from pf_localization.models.motion.slip import SlipModel
from pf_localization.models.sensor import Observation
from pf_localization.smc.particles import Particles, States, Values

_LIDAR = lidar_parameters.PARAMETERS


class CloudObservation(Observation):
    """`frame` on `voxels`. The cloud is registered first, to level it for the planar particles.

    `measured` is the motion estimator's match on the same track, and whether it measured all of
    the motion. Raises `UnusableError` if the lidar is covered.
    """

    name = "a point cloud"
    slip_model: SlipModel

    def __init__(
        self,
        frame: CloudFrame,
        voxels: VoxelMap,
        update: UpdateContext,
        state: CloudState,
        lidar: CloudSourceState,
        measured: tuple[TrackedMatch, bool] | None,
    ) -> None:
        self.frame, self.voxels, self.slip_model = frame, voxels, state.slip_model
        self._update, self._state, self._lidar = update, state, lidar
        self._degeneracy = Degeneracy()
        self._static: CloudMatch | None = None
        self._match: CloudMatch | None = None  # that gives the pose
        self._lacks_odometry = measured is not None and not measured[1]
        if (predicted := update.predicted) is None:
            return
        self._predicted = predicted
        self._track = state.track or self._start_track(predicted.pose)
        self._static, self._match, self._is_continuous = (
            measured[0]
            if measured
            else self._track.match_cloud(
                frame,
                predicted.pose,
                _get_spread(predicted),
                voxels.surfels,
                lidar.monitor.recent_inlier_ratio,
            )
        )
        self.slip_model.set_end_pose(update.odometry, predicted.pose.yaw)

    def log_likelihood(self, states: States) -> Values:
        """Return the truncated distances to the map, tempered to `independent_beam_count` points.

        It is flat for a cloud that does not fit, whose elevation is unknown.
        """
        match = self._static
        if match is None or match is not self._match or not match.has_structure:
            return np.zeros(states.shape[1], np.float32)
        points = self.frame.points.compress(match.is_structure, axis=1)
        points = points[:, : PARAMETERS.weighting_point_count]
        bin_size_m = match.field.resolution / 2
        poses, groups = group_particles(states, bin_size_m, self.frame.rms_range_m / bin_size_m)
        matrices = replace_planar_poses(
            match.matrix, poses.T + np.array([*self._update.origin, 0.0])
        )
        scale = _LIDAR.independent_beam_count * _LIDAR.max_error_scales
        values: Values = ((score_poses(match.field, points, matrices) - 1) * scale).astype(
            np.float32
        )
        return values.take(groups, mode="wrap")

    def refine_estimate(self, estimate: PoseEstimate) -> PoseEstimate:
        static, predicted = self._static, self._predicted
        assert static is not None
        # The particles may have found a pose that registration from the prediction has not.
        is_far = math.dist(estimate.pose[:2], static.pose[:2]) > PARAMETERS.basin[0]
        if is_far and static is self._match:
            initial = replace_planar_poses(static.matrix, np.array(estimate.pose))
            other = match_frame(self.voxels.surfels, self.frame, initial)
            if other.inlier_ratio > static.inlier_ratio + PARAMETERS.min_ratio_gain:
                self._static = self._match = static = other
        self._estimate, match = predicted, self._match
        if match is not None:
            covariance, self._state.variances = match.compute_covariances()
            if match is not static:  # The local map carries the track's error.
                covariance = predicted.covariance
            if match.has_structure:
                self._degeneracy = match.degeneracy
                self._estimate = self._state.compensator.compensate_estimate(
                    PoseEstimate(match.pose, covariance),
                    predicted,
                    self._degeneracy,
                    self.slip_model.odometry_increment,
                )
        return self._estimate

    def get_pose_offsets(self, posterior: Particles) -> States | None:
        return self._state.compensator.draw_pose_offsets(
            posterior,
            self._estimate.pose,
            self._update.origin,
            self._degeneracy,
            self._state.random,
        )

    def update_calibration(self, posterior: Particles) -> None:
        odometry, pose, predicted = self._update.odometry, self._estimate.pose, self._predicted.pose
        self.slip_model.record_correction(
            odometry,
            predicted.yaw,
            predicted.get_relative_pose(pose),
            self._degeneracy.observability,
        )
        if self._match is not None:
            self._record_match(self._track, self._match, pose)
            self._lidar.rms_range_m = self.frame.rms_range_m

    def test_consistency(self, posterior: Particles) -> Consistency:
        match, monitor = self._static, self._lidar.monitor
        assert match is not None
        if not match.has_structure:
            return Consistency(None)
        is_good = match.inlier_ratio > _LIDAR.good_inlier_ratio
        crossing_ratio = 0.0 if is_good else match.crossing_ratio
        summary = ScanMatch(match.pose, match.inlier_ratio, crossing_ratio)
        has_dropped = monitor.has_sudden_drop(summary)
        result = monitor.classify_fit(summary)
        if self._is_continuous and result.degradation != "initial":
            result = result._replace(degradation="continuous")
        elif match.is_distinctive and self._lidar.check_typical_cost(result.match_cost):
            is_new = result.degradation == "initial"
            result = result._replace(degradation="initial" if is_new else "none")
        # An obstruction shortens the ranges, and sends no ray through a wall.
        is_occluded = crossing_ratio < _LIDAR.nominal_crossing_ratio and (
            self.frame.rms_range_m < PARAMETERS.occluded_range_ratio * self._lidar.rms_range_m
        )
        if self._match is None and has_dropped and not is_occluded:  # nor do the last clouds fit
            return result._replace(confirms_position=False, log_likelihood_ratio=math.inf)
        if self._match is not match or (self._lacks_odometry and not match.is_constrained):
            return result._replace(confirms_position=False)
        return result

    def adopt_pose(self, pose: Pose) -> None:
        (match, *_), _ = match_floors(self.voxels, self.frame, [pose])
        self._state.variances = match.compute_covariances()[1]
        self._record_match(CloudTrack(match.matrix, self._update.odometry), match, pose)

    def _start_track(self, pose: Pose) -> CloudTrack:
        """Select the floor at `pose`. Of those that fit equally, it is the nearest to the last."""
        matches, _ = match_floors(self.voxels, self.frame, [pose])
        max_cost = matches[0].cost + PARAMETERS.floor_cost_noise
        match = min(
            (match for match in matches if match.cost <= max_cost),
            key=lambda match: abs(match.matrix[2, 3] - self._state.height_m),
        )
        return CloudTrack(match.matrix, self._update.odometry)

    def _record_match(self, track: CloudTrack, match: CloudMatch, pose: Pose) -> None:
        track.record_match(match, pose, self._update.odometry)
        self._state.track, self._state.height_m = track, float(track.matrix[2, 3])


def _get_spread(predicted: PoseEstimate) -> Spread:
    """Return the 2 σ bounds of the prediction, up to those that a local search can fill."""
    xx, _, _, yy, _, aa = predicted.covariance.rotate(-predicted.pose.yaw)
    forward_m, left_m = (min(2 * math.sqrt(v), PARAMETERS.max_search_distance_m) for v in (xx, yy))
    return forward_m, left_m, min(2 * math.sqrt(aa), math.pi / 4)
