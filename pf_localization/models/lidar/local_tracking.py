"""Tracking where the static map fits poorly, because it is outdated, blurred or incomplete.

Scan odometry then propagates the pose, and the local map is matched to the static map as a whole:
the unchanged surfaces outweigh the changed ones. Where the map fits, scans are only stored.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pf_localization.models.geometry import Covariance, Pose, wrap_angle
from pf_localization.models.lidar import parameters
from pf_localization.models.lidar.preprocessing import Beams
from pf_localization.models.lidar.scan_matching import (
    ScanMatch,
    ScanMatcher,
    classify_points,
    get_inlier_radius,
    refine_poses,
)
from pf_localization.models.lidar.scan_odometry import ScanMotion, ScanOdometry
from pf_localization.models.maps.distance_field import GridDistanceField
from pf_localization.models.maps.local_map import ComplexPoints, Keyframe, LocalMap, Mask


@dataclass(frozen=True)
class LocalTrackingParameters:
    """The values are empirical. A motion is the norm of (x, y, yaw) in m and rad."""

    # Occlusion explains neither this many beams beyond walls or in unknown cells, nor this few
    # inliers. The map is then presumed to be outdated over the next `outdated_motion`.
    max_crossing_ratio: float = 0.1
    max_unknown_ratio: float = 0.25
    min_inlier_ratios: tuple[float, float] = 0.4, 0.5  # without and with scan odometry's support
    outdated_motion: float = 20.0
    max_correction_m: float = 0.12  # by one scan; scan odometry checks a larger one
    reliable_overlap: float = 0.7  # from which scan odometry overrules a single scan's match
    hold_motion: float = 1.0  # for which the local map stays in use after the last such scan
    min_scan_count: int = 4  # after a new pose, which the scans correct first

    min_shift_m: float = 0.06  # of a surface between two scans, that shows whether it is static
    # Below the first overlap with the local map, a scan is matched to its predecessor alone. That
    # result needs the second, and a gain of the third.
    new_view_overlaps: tuple[float, float, float] = 0.55, 0.6, 0.2
    slip_memory: float = 3.0  # scans, of the running mean of the wheels' error
    min_slip_m: float = 0.05

    # The weight of the local map's match against the latest scan's is this over the squared kernel
    # scale, in beams: 20 by default, and less on a blurred map, which is also bent.
    scan_damping_m2: float = 0.072
    # The static map corrects the position over this motion per metre of its error, since its
    # errors are correlated over metres and scan odometry drifts by about 1%.
    correction_motion_per_error: float = 15.0
    # Below this inlier ratio of the local map's known points, moved surfaces may dominate its
    # match. The correction is then limited to one map error (as m, and as rad) over these motions.
    # With 5 cm cells that is 1.5% and 0.006 rad/m, about scan odometry's drift.
    reliable_inlier_ratio: float = 0.6
    drift_motions_per_error: tuple[float, float] = 1.0, 2.5
    min_motion: float = 0.1  # that an update counts for, even at standstill

    search_inlier_ratio: float = 0.6  # of the local map; below it, nearby poses are tried
    search_interval_motion: float = 0.8
    # Such a pose must raise the inlier ratio by a constant, plus a penalty per squared standard
    # deviation of the drift, up to a limit.
    search_margin: tuple[float, float, float] = 0.08, 0.025, 0.3
    drift_memory_motion: float = 8.0  # the length of the local map


PARAMETERS = LocalTrackingParameters()
_SEARCH_OFFSETS = np.array(  # m, m, rad
    [(x, y, yaw) for x in (0, -0.4, 0.4) for y in (0, -0.4, 0.4) for yaw in (0, -0.08, 0.08)]
)


class LocalTracker:
    """The local map of one track, and the decision when to use it.

    Attributes:
        inlier_ratio: Of the local map's points on the static map, at the last match.
        known_inlier_ratio: The same, of those that are not in unknown cells.
    """

    def __init__(self) -> None:
        self.odometry = ScanOdometry()
        self.inlier_ratio = self.known_inlier_ratio = 0.0
        self._scan_count, self._increment, self._previous_inlier_ratio = 0, Pose(), 1.0
        # Scan odometry's drift over the local map, in position (m²) and yaw (rad²).
        self._position_variance = self._yaw_variance = 0.0
        # The motion that remains until each of these expires.
        self._hold_motion = self._outdated_motion = self._search_motion = 0.0

    @property
    def is_active(self) -> bool:
        """Whether recent scans have needed the local map."""
        return bool(self._hold_motion > 0)

    @property
    def has_slip(self) -> bool:
        """Whether the wheels have just been too wrong to tell when the next update is due."""
        return self.is_active and self.odometry.slip_m > PARAMETERS.min_slip_m

    def request_local_map(self) -> None:
        self._hold_motion = PARAMETERS.hold_motion

    def clear_local_map(self) -> None:
        self.odometry = ScanOdometry()

    def update_from_match(self, match: ScanMatch) -> None:
        """Request the local map if `match` is imperfect, and the map is presumed outdated."""
        if (
            match.wall_crossing_ratio > PARAMETERS.max_crossing_ratio
            or match.unknown_ratio > PARAMETERS.max_unknown_ratio
            or match.inlier_ratio < PARAMETERS.min_inlier_ratios[self.is_active]
        ):
            self._outdated_motion = PARAMETERS.outdated_motion
        if self._outdated_motion > 0 and self._is_imperfect(match):
            self.request_local_map()

    def is_implausible(self, match: ScanMatch, predicted: Pose) -> bool:
        """Return whether an imperfect `match` is too far from the global pose `predicted`."""
        distance_m = math.dist(match.pose[:2], predicted[:2])
        return distance_m > PARAMETERS.max_correction_m and self._is_imperfect(match)

    def update_from_motion(self, match: ScanMatch, motion: ScanMotion, predicted: Pose) -> None:
        """Request the local map if `motion`, which ends at `predicted`, contradicts `match`.

        A scan that fits the local map as poorly as the static map is occluded, or has noise.
        """
        if motion.overlap > PARAMETERS.reliable_overlap and (
            match.inlier_ratio < PARAMETERS.min_inlier_ratios[1]
            or math.dist(match.pose[:2], predicted[:2]) > PARAMETERS.max_correction_m
        ):
            self.request_local_map()

    def estimate_motion(
        self,
        lidar: object,
        scan: Keyframe,
        matcher: ScanMatcher,
        previous: Pose,
        wheel_increments: Sequence[Pose],
        search_pose: Callable[[], Pose],
    ) -> ScanMotion | None:
        """Return the motion by scan odometry since the global pose `previous`, if it is found.

        `search_pose` returns the scan's best global pose nearby. It is slow, so it is tried last.
        """
        if self._scan_count < PARAMETERS.min_scan_count:
            return None
        x, y, yaw = wheels = wheel_increments[0]

        def generate_fallbacks() -> Iterator[Pose]:
            yield previous.get_relative_pose(matcher.refine_pose(previous.compose(wheels))[0])
            yield from (self._increment, Pose(-x, -y, yaw), Pose())
            yield previous.get_relative_pose(search_pose())

        surfaces = scan.base_surfaces
        if (last := self.odometry.latest_scans.get(lidar)) is not None:
            # Unmapped returns that the wheels' motion should have changed move with the robot.
            shifts = surfaces.points * (np.exp(1j * yaw) - 1) + complex(x, y)
            is_attached = abs((shifts * surfaces.normals.conj()).real) > PARAMETERS.min_shift_m
            is_attached &= _find_unmapped(matcher.grid, previous.compose(wheels), surfaces.points)
            candidates = surfaces.select(is_attached)
            is_attached[is_attached] = candidates.find_coincident(last.base_surfaces)
            surfaces = surfaces.select(~is_attached)

        def align_to(target: LocalMap) -> ScanMotion | None:
            return self.odometry.estimate_motion(
                target,
                surfaces,
                wheel_increments,
                generate_fallbacks(),
                lambda increment: matcher.compute_inlier_ratio(previous.compose(increment)),
            )

        motion = align_to(self.odometry.local_map)
        overlap = motion.overlap if motion else 0.0
        max_overlap, min_overlap, min_gain = PARAMETERS.new_view_overlaps
        if last is not None and overlap < max_overlap and self.is_active:
            target = LocalMap()
            target.add_keyframe(replace(last, find_unmapped=None, static_surfaces=None))
            if (other := align_to(target)) and other.overlap > max(overlap + min_gain, min_overlap):
                motion = other
        if motion:
            slip_m = min(math.dist(motion.increment[:2], pose[:2]) for pose in wheel_increments)
            self.odometry.slip_m += (slip_m - self.odometry.slip_m) / PARAMETERS.slip_memory
        return motion

    def match_local_map(
        self,
        matcher: ScanMatcher,
        map_beams: Beams,
        start: Pose,
        predicted: Pose,
        motion: ScanMotion,
        map_error_m: float,
    ) -> Pose:
        """Return the global pose: `predicted`, corrected by matching `map_beams` from `start`."""
        grid, scales_m = matcher.grid, (matcher.kernel_scale_m,) * 2
        poses, distances = refine_poses(grid, map_beams, np.array([grid.to_grid(start)]), scales_m)
        pose = grid.to_global(*poses[0].tolist())
        inlier_ratio = np.mean(distances < get_inlier_radius(grid)).item()
        if self._search_motion <= 0 and inlier_ratio < PARAMETERS.search_inlier_ratio:
            self._search_motion = PARAMETERS.search_interval_motion
            if better := self._search_nearby(matcher, map_beams, pose, inlier_ratio):
                pose = predicted = better
        is_inlier, is_free = classify_points(grid, pose, map_beams.endpoints)
        inlier_count, known_count = np.count_nonzero(is_inlier), (is_inlier | is_free).sum().item()
        self.inlier_ratio = inlier_count / len(is_inlier)
        self.known_inlier_ratio = inlier_count / known_count if known_count else 1.0
        damping = PARAMETERS.scan_damping_m2 / matcher.kernel_scale_m**2
        pose, _ = matcher.refine_pose(pose, 1, damping)
        distance = max(math.hypot(*motion.increment), PARAMETERS.min_motion)
        gain = min(distance / (PARAMETERS.correction_motion_per_error * map_error_m), 1.0)
        x, y, yaw = predicted
        dx, dy, dyaw = gain * (pose.x - x), gain * (pose.y - y), wrap_angle(pose.yaw - yaw)
        if self.known_inlier_ratio < PARAMETERS.reliable_inlier_ratio:
            max_shift_m, max_yaw = (
                distance * map_error_m / length for length in PARAMETERS.drift_motions_per_error
            )
            factor = max_shift_m / max(math.hypot(dx, dy), max_shift_m)
            dx, dy, dyaw = factor * dx, factor * dy, min(max(dyaw, -max_yaw), max_yaw)
        return Pose(x + dx, y + dy, wrap_angle(yaw + dyaw))

    def record_scan(
        self,
        lidar: object,
        scan: Keyframe,
        grid: GridDistanceField,
        match: ScanMatch,
        increment: Pose,
        covariance: Covariance,
    ) -> None:
        """Store `scan`, which follows the last by `increment` with that `covariance`."""
        scan.find_unmapped = partial(_find_unmapped, grid, match.pose)
        self.odometry.add_scan(lidar, scan, increment)
        self._scan_count += 1
        self._increment, self._previous_inlier_ratio = increment, match.inlier_ratio
        distance = math.hypot(*increment)
        decay = math.exp(-distance / PARAMETERS.drift_memory_motion)
        weight = min(distance / PARAMETERS.min_motion, 1.0)
        position_variance = covariance.major_axis_sigma**2
        self._position_variance = decay * self._position_variance + weight * position_variance
        self._yaw_variance = decay * self._yaw_variance + weight * covariance.aa
        self._search_motion -= distance
        self._outdated_motion -= distance
        self._hold_motion -= max(distance, PARAMETERS.min_motion)

    def _is_imperfect(self, match: ScanMatch) -> bool:
        return (
            min(match.inlier_ratio, self._previous_inlier_ratio)
            < parameters.PARAMETERS.good_inlier_ratio
        )

    def _search_nearby(
        self, matcher: ScanMatcher, beams: Beams, pose: Pose, inlier_ratio: float
    ) -> Pose | None:
        """Return a pose at which the local map fits better than the drift makes implausible."""
        grid, scales_m = matcher.grid, (0.2, 0.1, matcher.kernel_scale_m, matcher.kernel_scale_m)
        scale, center = np.array([grid.resolution, grid.resolution, 1]), grid.to_grid(pose)
        poses, distances = refine_poses(grid, beams, center + _SEARCH_OFFSETS / scale, scales_m)
        margin, weight, max_penalty = PARAMETERS.search_margin
        variances = np.array([self._position_variance, self._position_variance, self._yaw_variance])
        squared_sigmas = (np.square((poses - center) * scale) / (variances + 1e-6)).sum(axis=1)
        penalties = np.minimum(weight * squared_sigmas, max_penalty)
        scores = np.mean(distances < get_inlier_radius(grid), axis=1) - margin - penalties
        best = scores.argmax()
        return grid.to_global(*poses[best].tolist()) if scores[best] > inlier_ratio else None


def _find_unmapped(grid: GridDistanceField, pose: Pose, points: ComplexPoints) -> Mask:
    """Return which `points` (m), in the base frame at the global `pose`, are in free space."""
    cells = points / grid.resolution
    is_inlier, is_free = classify_points(grid, pose, np.array([cells.real, cells.imag]))
    return is_free & ~is_inlier
