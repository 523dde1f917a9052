"""Registers one scan: alone where the static map fits, and otherwise with the local map."""

import math

from pf_localization.models.consistency import Consistency
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate
from pf_localization.models.lidar.parameters import PARAMETERS
from pf_localization.models.lidar.scan_matching import ScanMatch
from pf_localization.models.lidar.scan_odometry import ScanMotion
from pf_localization.models.lidar.slip_recovery import match_with_slip
from pf_localization.models.lidar.state import LidarState, TrackState
from pf_localization.models.lidar.visibility import ScanView, count_contradictions
from pf_localization.models.maps.local_map import Keyframe

_STANDSTILL_COVARIANCE = Covariance.from_standard_deviations(0.005, 0.002)  # a lidar's precision


class ScanRegistration:
    """Call `predict_motion`, `match_scan`, `record_match` and `classify_fit` in that order.

    Attributes:
        wheel_pose: The global pose that the wheels predict.
        predicted: The same, or the prediction from the scans if `is_motion_measured`.
        increment: The motion since the previous scan that `predicted` assumes.
        map_beams: The scan's beams, with the local map's points if that is in use.
        local_inlier_ratio: The local map's, on the static map, or 0 if it is not in use.
    """

    def __init__(
        self,
        view: ScanView,
        predicted: PoseEstimate,
        lidar: LidarState,
        track: TrackState,
        map_error_m: float,
    ) -> None:
        self._view, self._lidar, self._track, self._map_error_m = view, lidar, track, map_error_m
        self._local, self._matcher = track.local_tracker, view.matcher
        grid, beams, _ = view.matcher
        self.predicted, self.wheel_pose, self.map_beams = predicted, predicted.pose, beams
        self.increment, self.is_motion_measured = track.slip_model.odometry_increment, False
        self.local_inlier_ratio = 0.0
        self._keyframe = Keyframe(beams.endpoints, beams.sensor_position, grid.resolution)
        self._motion: ScanMotion | None = None  # also if it has only checked a single scan's match
        self._has_tried_odometry = self._is_occluded = False

    def predict_motion(self, odometry: Pose, *, needs_local_map: bool) -> None:
        """Give the slip model the motion that the scans show, if the `odometry` is unreliable."""
        local, standstill, slip_model = self._local, self._lidar.standstill, self._track.slip_model
        if needs_local_map:
            local.request_local_map()
        was_slipping = standstill.is_slipping
        if pose := standstill.detect_slip(self._view, odometry, self.wheel_pose):
            if not was_slipping:
                local.clear_local_map()  # It has followed the wheels.
            self.predicted = self.predicted._replace(pose=pose)
            self.increment, self.is_motion_measured = Pose(), True
            covariance = _STANDSTILL_COVARIANCE
        elif local.is_active and (motion := self._estimate_motion()):
            self._adopt_motion(motion)
            covariance = motion.covariance
        else:
            return
        slip = self.wheel_pose.get_relative_pose(self.predicted.pose)
        slip_model.set_measured_slip(PoseEstimate(slip, covariance))

    def match_scan(self, start: Pose) -> ScanMatch:
        """Match the scan from the particles' global pose `start`."""
        local, matcher = self._local, self._matcher
        if self._lidar.standstill.is_slipping:
            return matcher.evaluate_pose(self.predicted.pose)
        if (motion := self._motion) is None:
            match = self._match_single_scan(start)
            if (motion := self._check_match(match)) is None:
                return match
            self._adopt_motion(motion)
            start = self.predicted.pose
        pose = local.match_local_map(
            matcher, self.map_beams, start, self.predicted.pose, motion, self._map_error_m
        )
        self.local_inlier_ratio, match = local.inlier_ratio, matcher.evaluate_pose(pose)
        local.update_from_match(match)
        return match

    def record_match(self, match: ScanMatch, estimate: PoseEstimate) -> None:
        """Add the scan to the local map, and its `match` to the evidence for the track."""
        lidar, local, increment = self._lidar, self._local, self.increment
        lidar.standstill.record_pose(self._view, lidar.odometry, estimate.pose)
        if not self.is_motion_measured:
            increment = increment.compose(self.wheel_pose.get_relative_pose(estimate.pose))
            covariance = estimate.covariance if local.is_active else Covariance()
        else:
            covariance = self._motion.covariance if self._motion else Covariance()
        local.record_scan(
            id(lidar), self._keyframe, self._matcher.grid, match, increment, covariance
        )
        self._track.verifier.update(
            match,
            self._get_local_inlier_ratios(match),
            math.hypot(*increment),
            is_continuous=not lidar.monitor.has_sudden_drop(match) or self._is_continuous(match),
        )
        lidar.previous_view = self._view, match.pose, local.odometry.pose

    def classify_fit(self, match: ScanMatch) -> Consistency:
        monitor, verifier = self._lidar.monitor, self._track.verifier
        if verifier.is_verified and (ratios := self._get_local_inlier_ratios(match)):
            return monitor.classify_verified_fit(
                match, *ratios, is_established=verifier.is_established
            )
        return monitor.classify_fit(match)

    def _match_single_scan(self, start: Pose) -> ScanMatch:
        slip_model, monitor = self._track.slip_model, self._lidar.monitor
        return match_with_slip(self._matcher, start, self.wheel_pose, slip_model, monitor)

    def _check_match(self, match: ScanMatch) -> ScanMotion | None:
        """Check a suspect `match` by scan odometry. Return the motion if that is to replace it."""
        local = self._local
        local.update_from_match(match)
        is_suspect = (
            local.is_active
            or local.is_implausible(match, self.wheel_pose)
            or self._lidar.monitor.get_degradation(match) != "none"
        )
        if self._has_tried_odometry or not is_suspect:
            return None
        self._is_occluded = self._is_explained_by_occlusion(match)
        if self._is_occluded or not (motion := self._estimate_motion()):
            return None
        local.update_from_motion(match, motion, self._get_previous_pose().compose(motion.increment))
        return motion if local.is_active else None

    def _is_explained_by_occlusion(self, match: ScanMatch) -> bool:
        """Return whether a verified track continues, and its outliers are merely short."""
        return (
            self._track.verifier.is_verified
            and not (self._local.is_active or self._lidar.monitor.has_sudden_drop(match))
            and match.inlier_ratio > PARAMETERS.low_local_inlier_ratio
            and match.wall_crossing_ratio < PARAMETERS.nominal_crossing_ratio
            and math.dist(match.pose[:2], self.wheel_pose[:2])
            < PARAMETERS.max_occluded_correction_m
        )

    def _estimate_motion(self) -> ScanMotion | None:
        self._has_tried_odometry = True
        self._motion = self._local.estimate_motion(
            id(self._lidar),
            self._keyframe,
            self._matcher,
            self._get_previous_pose(),
            self._track.slip_model.get_increments(),
            lambda: self._match_single_scan(self.wheel_pose).pose,
        )
        return self._motion

    def _adopt_motion(self, motion: ScanMotion) -> None:
        grid, beams, _ = self._matcher
        self.increment, self.is_motion_measured = motion.increment, True
        pose = self._get_previous_pose().compose(motion.increment)
        self.predicted = self.predicted._replace(pose=pose)
        self.map_beams = self._local.odometry.get_map_beams(beams, self.increment, grid.resolution)

    def _get_previous_pose(self) -> Pose:
        """Return the global pose at the previous scan."""
        return self.wheel_pose.compose(self._track.slip_model.odometry_increment.inverse())

    def _get_local_inlier_ratios(self, match: ScanMatch) -> tuple[float, float] | None:
        """Return the local map's ratios, of all points and known ones, if the motion is checked."""
        if self._motion is None and not self._is_occluded:
            return None
        if not self.is_motion_measured:
            return match.inlier_ratio, match.inlier_ratio
        return self._local.inlier_ratio, self._local.known_inlier_ratio

    def _is_continuous(self, match: ScanMatch) -> bool:
        """Return whether the scan overlaps the last ones, and sees through few of their walls."""
        if self._motion is None or self._lidar.previous_view is None:
            return False
        odometry, (view, pose, local_pose) = self._local.odometry, self._lidar.previous_view
        was_poor = self._lidar.monitor.recent_inlier_ratio < PARAMETERS.good_inlier_ratio
        min_overlap, max_ratio = PARAMETERS.continuity_limits[bool(was_poor)]
        offset = odometry.pose.get_relative_pose(local_pose)
        max_count = max_ratio * view.matcher.beams.endpoints.shape[1]
        # Without a wall crossing, what has vanished was an obstacle in front of a mapped wall.
        return odometry.has_overlap(self._motion, min_overlap) and (
            match.wall_crossing_ratio == 0
            or count_contradictions(view, pose, offset, self._view) < max_count
        )
