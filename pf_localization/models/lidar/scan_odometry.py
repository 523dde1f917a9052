"""Scan odometry: point-to-line ICP against the local map, with the wheel odometry as the prior."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from pf_localization.models.geometry import Covariance, Pose, wrap_angle
from pf_localization.models.lidar.preprocessing import Beams
from pf_localization.models.maps.local_map import Keyframe, LocalMap, Surfaces


@dataclass(frozen=True)
class ScanOdometryParameters:
    """The values are empirical. Overlap is the fraction of a scan's surface on the local map."""

    keyframe_spacing: tuple[float, float] = 0.4, 0.4  # m, rad
    min_point_count: int = 10
    kernel_schedule_m: tuple[float, ...] = 0.15, 0.08, 0.05, 0.04  # one Gauss-Newton step each
    max_distance_m: float = 0.5  # of a correspondence
    min_normal_cosine: float = 0.7  # of a correspondence
    inlier_distance_m: float = 0.07
    point_sigma_m: float = 0.05  # inflated, since neighbouring residuals are correlated
    prior_sigma_m: tuple[float, float] = 0.02, 0.2  # constant, and per metre driven
    prior_sigma_rad: float = 0.3
    # Initial poses. A result's score is its overlap, plus a weight times its inlier ratio on the
    # static map, plus a margin if it started from the wheels' increment.
    min_separation: float = 0.06  # m and rad, from a pose that has been tried
    static_weight: float = 0.5
    wheel_margins: tuple[float, float] = 0.12, 0.1  # for the likeliest increment, and the other
    slip_penalty: float = 0.3  # instead, per metre by which another result differs from that
    retry_overlap: float = 0.7  # below it, the fallback poses are tried
    retry_yaws_rad: tuple[float, ...] = -0.12, 0.12, -0.25, 0.25, -0.4, 0.4
    min_overlaps: tuple[float, float] = 0.25, 0.45  # of a result from the wheels, and of another
    max_map_point_count: int = 360


PARAMETERS = ScanOdometryParameters()


class ScanMotion(NamedTuple):
    """The base's `increment` since the previous scan, with its `covariance` in the new frame."""

    increment: Pose
    covariance: Covariance
    overlap: float


class ScanOdometry:
    """`pose` is the base in the local map's frame at the latest scan. All lidars share it."""

    def __init__(self) -> None:
        self.local_map, self.pose = LocalMap(), Pose()
        self.slip_m = 0.0  # the wheels' recent error per scan, which widens the prior
        self._keyframe_poses: dict[object, Pose] = {}  # the latest of each lidar
        self.latest_scans: dict[object, Keyframe] = {}
        self._scan_pair: tuple[Keyframe, Keyframe] | None = None  # the latest, and its predecessor

    def add_scan(self, lidar: object, scan: Keyframe, increment: Pose) -> None:
        """Advance by `increment`, and keep `scan` if its `lidar` has moved since its last one."""
        scan.pose = self.pose = self.pose.compose(increment)
        self._scan_pair = scan, self.latest_scans.get(lidar, scan)
        self.latest_scans[lidar] = scan
        if (previous := self._keyframe_poses.get(lidar)) is not None:
            x, y, yaw = previous.get_relative_pose(self.pose)
            distance_m, angle_rad = PARAMETERS.keyframe_spacing
            if math.hypot(x, y) < distance_m and abs(yaw) < angle_rad:
                return
        self._keyframe_poses[lidar] = self.pose
        self.local_map.add_keyframe(scan)

    def estimate_motion(
        self,
        target: LocalMap,
        surfaces: Surfaces,
        wheel_increments: Sequence[Pose],
        fallbacks: Iterable[Pose],
        get_inlier_ratio: Callable[[Pose], float],
    ) -> ScanMotion | None:
        """Match a scan's `surfaces` from several increments, and return the best result.

        The one or two `wheel_increments` and the first of `fallbacks` are always tried, and the
        rest while the overlap is low. `get_inlier_ratio` evaluates an increment on the static
        map. Returns None if the scan has too few surfaces, or does not overlap the local map.
        """
        if len(surfaces.points) < PARAMETERS.min_point_count or not target.keyframes:
            return None
        first, wheel_count = wheel_increments[0], len(wheel_increments)
        rotations = (first._replace(yaw=first.yaw + yaw) for yaw in PARAMETERS.retry_yaws_rad)
        best, best_score = None, -math.inf
        tried: list[Pose] = []
        for index, initial in enumerate(chain(wheel_increments, fallbacks, rotations)):
            if all(math.dist(initial, pose) > PARAMETERS.min_separation for pose in tried):
                result, is_fallback = (
                    self.align_surfaces(target, surfaces, initial),
                    index >= wheel_count,
                )
                tried += initial, result.increment
                if is_fallback:
                    score = -PARAMETERS.slip_penalty * math.dist(result.increment[:2], first[:2])
                else:
                    score = PARAMETERS.wheel_margins[index]
                score += PARAMETERS.static_weight * get_inlier_ratio(result.increment)
                score += result.overlap
                if score > best_score and result.overlap > PARAMETERS.min_overlaps[is_fallback]:
                    best, best_score = result, score
            if index >= wheel_count and best and best.overlap > PARAMETERS.retry_overlap:
                break
        return best

    def has_overlap(self, motion: ScanMotion, min_overlap: float) -> bool:
        """Return whether the latest scan, added after `motion`, shows the same surroundings.

        In a turn, it may overlap the scan before it far more than the local map.
        """
        if motion.overlap > min_overlap or self._scan_pair is None:
            return True
        latest, previous = (scan.local_surfaces for scan in self._scan_pair)
        return bool(latest.find_coincident(previous).mean() > min_overlap)

    def get_map_beams(self, beams: Beams, increment: Pose, resolution: float) -> Beams:
        """Return a third of `beams` and the local map, in the base frame after `increment`."""
        x, y, yaw = self.pose.compose(increment)
        points = self.local_map.get_points()
        points = points[:: len(points) // PARAMETERS.max_map_point_count + 1]
        points = (points - complex(x, y)) * (np.exp(-1j * yaw) / resolution)
        endpoints = np.array([points.real, points.imag, np.ones(len(points))], np.float32)
        return beams._replace(endpoints=np.hstack([beams.endpoints[:, 1::3], endpoints]))

    def align_surfaces(self, target: LocalMap, surfaces: Surfaces, initial: Pose) -> ScanMotion:
        """Minimize the Geman-McClure cost of the point-to-line distances, plus a Gaussian prior."""
        prior = np.array(self.pose.compose(initial))
        constant_m, per_metre = PARAMETERS.prior_sigma_m
        sigma_m = constant_m + per_metre * math.hypot(initial.x, initial.y) + self.slip_m
        prior_information = np.diag([sigma_m**-2, sigma_m**-2, PARAMETERS.prior_sigma_rad**-2])
        x, y, yaw = pose = prior.copy()
        for scale_m in PARAMETERS.kernel_schedule_m:
            rotation = complex(math.cos(yaw), math.sin(yaw))
            lever_arms = surfaces.points * rotation
            points = lever_arms + complex(x, y)
            targets, normals = target.find_nearest(points, PARAMETERS.max_distance_m)
            conjugates = normals.conj()
            is_matched = (
                conjugates * surfaces.normals * rotation
            ).real > PARAMETERS.min_normal_cosine
            residuals = (conjugates * (points - targets)).real
            weights = (
                is_matched / ((1 + (residuals / scale_m) ** 2) * PARAMETERS.point_sigma_m) ** 2
            )
            jacobian = np.array([normals.real, normals.imag, -(conjugates * lever_arms).imag])
            weighted = jacobian * weights
            covariance = np.linalg.inv(weighted @ jacobian.T + prior_information)
            pose -= covariance @ (weighted @ residuals + prior_information @ (pose - prior))
            x, y, yaw = pose.tolist()
        overlap = np.count_nonzero(is_matched & (abs(residuals) < PARAMETERS.inlier_distance_m))
        return ScanMotion(
            self.pose.get_relative_pose(Pose(x, y, wrap_angle(yaw))),
            Covariance.from_matrix(covariance).rotate(-yaw),
            int(overlap) / len(residuals),
        )
