"""One scan's update: particle weighting, refinement by scan matching, and its statistics."""

import math

from pf_localization.errors import UnusableError
from pf_localization.models.consistency import Consistency
from pf_localization.models.context import UpdateContext
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate
from pf_localization.models.lidar.degeneracy import (
    Degeneracy,
    estimate_degeneracy,
)
from pf_localization.models.lidar.likelihood import (
    compute_beam_model_costs,
    compute_likelihood_field_costs,
    group_particles,
)
from pf_localization.models.lidar.parameters import PARAMETERS
from pf_localization.models.lidar.preprocessing import extract_beams
from pf_localization.models.lidar.registration import ScanRegistration
from pf_localization.models.lidar.scan_matching import ScanMatcher
from pf_localization.models.lidar.state import LidarSettings, LidarState, TrackState
from pf_localization.models.lidar.surface_depth import SurfaceDepthEstimator
from pf_localization.models.lidar.visibility import ScanView
from pf_localization.models.maps.distance_field import (
    MAX_DISTANCE_STEPS,
    STEPS_PER_CELL,
)
from pf_localization.models.maps.local_map import Keyframe
from pf_localization.models.motion.slip import SlipModel
from pf_localization.models.records import Scan
from pf_localization.models.sensor import Observation
from pf_localization.smc.particles import Particles, States, Values
from pf_localization.smc.random import Random


class ScanObservation(Observation):
    """One scan's `beams` on `grid`. Raises `UnusableError` if it has no returns or is occluded."""

    name = "a scan"
    slip_model: SlipModel
    lacks_odometry = False  # neither wheels nor scan odometry have measured the whole motion

    def __init__(
        self,
        scan: Scan,
        update: UpdateContext,
        surface_depth: SurfaceDepthEstimator,
        settings: LidarSettings,
        lidar: LidarState,
        track: TrackState,
        random: Random,
    ) -> None:
        self._update, self._settings, grid = update, settings, surface_depth.grid
        self._stamp, self._lidar, self.slip_model = scan.stamp, lidar, track.slip_model
        self._compensator, self._random = track.compensator, random
        range_limits_m = settings.laser_min_range, settings.laser_max_range
        max_count = max(PARAMETERS.matching_beam_count, settings.max_beams)
        beams, indices = extract_beams(
            scan, update.mount, range_limits_m, max_count, grid.resolution
        )
        self._sweep = sweep = lidar.timing.create_sweep(scan, update, beams, indices)
        self.beams = sweep.deskew_beams(lidar.timing.direction, grid.resolution) if sweep else beams
        self._validate_mount(grid.resolution, track)
        if update.predicted:
            surface_depth.update_depth(self.beams, update.predicted.pose)
        self.grid = grid = surface_depth.field
        self.surface_depth_m = surface_depth.depth_m
        # Walls that mapping errors have thickened by a depth are displaced by about as much.
        self._noise_m = max(settings.laser_noise, grid.resolution) + surface_depth.depth_m
        self._map_error_m = math.hypot(
            PARAMETERS.map_error[0] * grid.resolution, surface_depth.depth_m
        )
        matcher = ScanMatcher(grid, self.beams, PARAMETERS.kernel_scale_factor * self._noise_m)
        predicted = update.predicted or PoseEstimate(Pose(), Covariance())
        # Returns from an object covering the lidar match any wall, and would pull the pose there.
        rms_range_m = self.beams.rms_range * grid.resolution
        if update.predicted and rms_range_m < PARAMETERS.occlusion_range_m:
            inlier_ratio = matcher.match_scan(predicted.pose).inlier_ratio
            if inlier_ratio < PARAMETERS.min_usable_inlier_ratio:
                raise UnusableError(
                    "covered",
                    f"RMS range {rms_range_m:.2f} m is below {PARAMETERS.occlusion_range_m:g} m "
                    f"and inlier ratio {inlier_ratio:.2f} is below "
                    f"{PARAMETERS.min_usable_inlier_ratio:g}; check the lidar for obstructions",
                )
        self.slip_model.set_end_pose(update.odometry, predicted.pose.yaw)
        self._registration = ScanRegistration(
            ScanView(scan, update.mount, matcher), predicted, lidar, track, self._map_error_m
        )
        if update.predicted:
            self._registration.predict_motion(
                update.odometry, needs_local_map=surface_depth.depth_m > 0
            )

    def log_likelihood(self, states: States) -> Values:
        """Return −Σ min(error, limit) / noise, tempered to `independent_beam_count` beams."""
        is_beam_model = self._settings.laser_model_type == "beam"
        beams = self.beams if is_beam_model else self._registration.map_beams
        beams = beams.downsample(self._settings.max_beams)
        noise_steps = self._noise_m * STEPS_PER_CELL / self.grid.resolution
        max_error = min(round(PARAMETERS.max_error_scales * noise_steps), MAX_DISTANCE_STEPS)
        compute_costs = (
            compute_beam_model_costs if is_beam_model else compute_likelihood_field_costs
        )
        poses, group_indices = group_particles(states, self.grid.resolution, beams.rms_range)
        values = compute_costs(self.grid, beams, self._update.origin, poses, max_error)
        values *= (
            -min(PARAMETERS.independent_beam_count / beams.endpoints.shape[1], 1) / noise_steps
        )
        return values.take(group_indices, mode="wrap")

    def refine_estimate(self, estimate: PoseEstimate) -> PoseEstimate:
        """Match the scan from `estimate`, add the map's error, and compensate for degeneracy."""
        lidar, registration = self._lidar, self._registration
        self._match = match = registration.match_scan(estimate.pose)
        motion, predicted = registration.increment, registration.predicted
        if (
            max(match.inlier_ratio, registration.local_inlier_ratio)
            < PARAMETERS.min_informative_inlier_ratio
        ):
            pose = predicted.pose if registration.is_motion_measured else estimate.pose
            lidar.degeneracy, self._estimate = Degeneracy(), estimate._replace(pose=pose)
            return self._estimate
        lidar.motion_since_degeneracy += math.hypot(*motion)
        margin = lidar.degeneracy.weak_constraint / PARAMETERS.ample_constraint
        max_motion = PARAMETERS.reuse_motion * min(math.sqrt(margin), 2.5)
        if margin < 1 or lidar.motion_since_degeneracy > max_motion:
            lidar.degeneracy = estimate_degeneracy(self.grid, registration.map_beams, match.pose)
            lidar.motion_since_degeneracy = 0.0
        floor = Covariance.from_standard_deviations(self._map_error_m, PARAMETERS.map_error[1])
        covariance = estimate.covariance
        if not registration.is_motion_measured:
            fraction, full_constraint = PARAMETERS.matching_variance_reduction
            fraction *= min(lidar.degeneracy.weak_constraint / full_constraint, 1.0)
            covariance = Covariance(*(value * (1 - fraction) for value in covariance))
        self._estimate = PoseEstimate(match.pose, covariance.add(floor))
        if registration.is_motion_measured or not self.slip_model.is_reversing:
            self._estimate = self._compensator.compensate_estimate(
                self._estimate, predicted, lidar.degeneracy, motion
            )
        return self._estimate

    def get_pose_offsets(self, posterior: Particles) -> States | None:
        pose, degeneracy = self._estimate.pose, self._lidar.degeneracy
        return self._compensator.draw_pose_offsets(
            posterior, pose, self._update.origin, degeneracy, self._random
        )

    def update_calibration(self, posterior: Particles) -> None:
        lidar, predicted = self._lidar, self._registration.wheel_pose
        increment = lidar.odometry.get_relative_pose(self._update.odometry)
        lidar.stamp, lidar.odometry = self._stamp, self._update.odometry
        correction = predicted.get_relative_pose(self._estimate.pose)
        is_large = math.hypot(*correction) > PARAMETERS.large_correction
        lidar.forced_update_count = max(lidar.forced_update_count - 1, int(is_large))
        self.slip_model.record_correction(
            lidar.odometry, predicted.yaw, correction, lidar.degeneracy.observability
        )
        # A sign error or slip in the odometry would be mistaken for a wrong beam order.
        is_odometry_valid = math.hypot(*correction) < math.hypot(*increment) / 2
        if self._sweep and is_odometry_valid and not self.slip_model.is_reversing:
            lidar.timing.update_direction(self._sweep, self.grid, self._match.pose)
        self._registration.record_match(self._match, self._estimate)

    def test_consistency(self, posterior: Particles) -> Consistency:
        result = self._registration.classify_fit(self._match)
        if self._lidar.mount_validator.error:  # The pose has been fitted to such scans.
            return Consistency(result.fit, log_likelihood_ratio=math.inf)
        is_degenerate = self._lidar.degeneracy.weak_constraint < PARAMETERS.odometry_constraint
        if self.lacks_odometry and is_degenerate:  # Nothing measures the motion in that direction.
            return result._replace(confirms_position=False)
        return result

    def _validate_mount(self, resolution: float, track: TrackState) -> None:
        """Raise `UnusableError` for wrong extrinsics, unless this scan is to invalidate a pose."""
        validator, (endpoints, sensor_position, _) = self._lidar.mount_validator, self.beams
        if validator.is_finished:
            return
        validator.record_mount(self._update.mount)
        is_reported = validator.error is not None or self._update.predicted is None
        validator.add_scan(
            Keyframe(endpoints, sensor_position, resolution),
            self._update.odometry,
            is_heading_known=bool(self._update.predicted) and track.verifier.confirms_initial_pose,
        )
        if validator.error and is_reported:
            raise UnusableError("wrong extrinsics", validator.describe_error())
