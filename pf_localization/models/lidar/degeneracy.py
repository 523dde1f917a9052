"""Degenerate scan geometry (a corridor, a single pillar): its detection, and dead reckoning in it.

The distance field's gradients cannot detect it. A rasterized oblique or rough wall has gradients in
every direction, and the interior of a thick wall has none. So the scan is displaced by several
cells, and the increase of its cost is measured.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.geometry import Covariance, Pose, PoseEstimate, wrap_angle
from pf_localization.models.lidar.parameters import PARAMETERS
from pf_localization.models.lidar.preprocessing import Beams
from pf_localization.models.lidar.scan_matching import get_inlier_radius
from pf_localization.models.maps.distance_field import (
    MAX_DISTANCE_STEPS,
    STEPS_PER_CELL,
    DistanceField,
    GridDistanceField,
)
from pf_localization.smc.particles import Particles, States
from pf_localization.smc.random import Random

_STENCIL = np.append(np.exp(1j * np.pi / 6 * np.arange(12)), 0)  # a unit circle, and its centre
# Least-squares fit of xx, xy and yy of a quadratic form to its values on the stencil.
_HESSIAN_FIT = np.linalg.pinv([[z.real**2, 2 * z.real * z.imag, z.imag**2] for z in _STENCIL[:-1]])
_HESSIAN_FIT = np.c_[_HESSIAN_FIT, -_HESSIAN_FIT.sum(axis=1)]


class Degeneracy(NamedTuple):
    """The least constrained motion: its global `direction` (rad) and `curvature` (rad/m).

    `weak_constraint` and `strong_constraint` are the numbers of beams that constrain the position
    along and across it.
    """

    direction: float = 0.0
    curvature: float = 0.0
    weak_constraint: float = 0.0
    strong_constraint: float = 0.0

    @property
    def observability(self) -> tuple[float, float, float]:
        """`direction`, and the scan's fraction of the information along and across it."""
        direction, _, weak, strong = self
        odometry = PARAMETERS.odometry_constraint
        return direction, weak / (weak + odometry), strong / (strong + odometry)


def estimate_degeneracy(grid: GridDistanceField, beams: Beams, pose: Pose) -> Degeneracy:
    """Return the degeneracy of `beams` at the global `pose` where they match the map."""
    column, row, yaw = grid.to_grid(pose)
    arms = (beams.endpoints[0] + 1j * beams.endpoints[1]) * complex(math.cos(yaw), math.sin(yaw))
    endpoints, radius = arms + complex(column, row), get_inlier_radius(grid)
    step = max(2 * radius, 5)  # cells: an inlier becomes an outlier, despite the discretization

    # Near a wall with normal n, the Hessian of half the squared distance is n nᵀ. The lever arms
    # extend it to yaw (a), and the sum over the inliers is the pose's information matrix.
    distances = _get_distances(grid, endpoints + step * _STENCIL[:, None])
    is_inlier = distances[-1] < radius * STEPS_PER_CELL
    xx, xy, yy = _HESSIAN_FIT @ np.square(distances / (step * STEPS_PER_CELL)) * is_inlier
    xa, ya = xy * arms.real - xx * arms.imag, yy * arms.real - xy * arms.imag
    xx, xy, xa, yy, ya, aa = np.sum([xx, xy, xa, yy, ya, ya * arms.real - xa * arms.imag], 1)
    angle, curvature = find_weakest_motion(xx, xy, xa, yy, ya, max(aa, 0) + grid.resolution**-2)
    axis = complex(math.cos(angle), math.sin(angle))

    shifts, costs = step * (axis + 1j * curvature * arms), _build_cost_table(radius)
    shifted = _get_distances(grid, np.array([endpoints + shifts, endpoints - shifts]))
    weak = count_constraining_points(costs.take(shifted) - costs.take(distances[-1]))
    strong = max(np.count_nonzero(is_inlier) - weak, weak)
    return Degeneracy(angle + grid.origin.yaw, float(curvature / grid.resolution), weak, strong)


def find_weakest_motion(
    xx: float, xy: float, xa: float, yy: float, ya: float, aa: float
) -> tuple[float, float]:
    """Return the direction (rad) and curvature of the motion with the least information."""
    # The Schur complement marginalizes yaw. Its minor axis is the degenerate direction.
    xx, xy, yy = xx - xa * xa / aa, xy - xa * ya / aa, yy - ya * ya / aa
    angle = math.atan2(-2 * xy, yy - xx) / 2
    return angle, -(xa * math.cos(angle) + ya * math.sin(angle)) / aa


def count_constraining_points(changes: NDArray[np.float64]) -> float:
    """Return the significant part of the cost `changes` (2, points) from a shift in each sense."""
    decreases = np.minimum(changes, 0)  # These are noise, and so is an equal part of the increases.
    noise_sigma = math.sqrt(2 * np.vdot(decreases, decreases))
    return float(max(changes.sum() - PARAMETERS.significance_sigmas * noise_sigma, 0) / 2)


def _get_distances(field: DistanceField, points: NDArray[np.complexfloating]) -> NDArray[np.uint8]:
    coordinates = np.array([points.real, points.imag]).reshape(2, -1)
    return field.get_distances(coordinates).reshape(points.shape)


@lru_cache(maxsize=4)
def _build_cost_table(inlier_radius: float) -> NDArray[np.float64]:
    """Return a beam's cost by distance in steps: 0 within one cell of a wall, 1 for an outlier."""
    distances = np.arange(MAX_DISTANCE_STEPS + 1) / STEPS_PER_CELL
    return np.interp(distances, [1, max(inlier_radius, 2.5)], [0, 1])


class DegeneracyCompensator:
    """Dead reckoning along the degenerate direction, with an odometry scale learned elsewhere.

    Without it, resampling would shrink the variance in that direction and random-walk the mean.
    """

    def __init__(self) -> None:
        self._degenerate_travel_m = 0.0  # since the last scan that constrained every direction
        self._scale_window_m, self._scale_error = PARAMETERS.scale_window_m[0], 0.0
        self._target_sigma_m: float | None = None  # of the particles, until they receive it

    def compensate_estimate(
        self, matched: PoseEstimate, predicted: PoseEstimate, degeneracy: Degeneracy, motion: Pose
    ) -> PoseEstimate:
        """Return `matched`, with the mean and variance of `predicted` in a degenerate direction.

        `motion` is the odometry's increment since the previous scan, in the base frame.
        """
        direction, curvature, constraint, _ = degeneracy
        if constraint > PARAMETERS.odometry_constraint:
            if not self._degenerate_travel_m:
                self._update_scale(motion.x, predicted.pose.get_relative_pose(matched.pose).x)
            self._degenerate_travel_m = 0.0
            return matched
        weight = 1 - (constraint / PARAMETERS.odometry_constraint) ** 2  # of the prediction
        cos, sin = math.cos(direction), math.sin(direction)
        (x, y, yaw), covariance = matched
        travel = Pose(yaw=yaw - direction).compose(motion).x
        shift = cos * (predicted.pose.x - x) + sin * (predicted.pose.y - y)
        shift = weight * (shift + self._scale_error * travel)
        # A scale error's variance is quadratic in the travel, and soon exceeds the odometry noise.
        previous_travel = self._degenerate_travel_m
        self._degenerate_travel_m += travel
        growth = max(self._degenerate_travel_m**2 - previous_travel**2, 0)
        scale_variance = (PARAMETERS.scale_sigma**2 + self._scale_error**2 / 4) * growth
        xx, xy, xa, yy, ya, aa = covariance.rotate(-direction)
        variance = xx + weight * (predicted.covariance.rotate(-direction).xx + scale_variance - xx)
        added, shrinkage = max(variance - xx, 0.0), math.sqrt(min(variance / xx, 1.0))
        xa, aa = shrinkage * xa + added * curvature, aa + added * curvature**2
        yy += added * PARAMETERS.direction_sigma_rad**2
        self._target_sigma_m = math.sqrt(variance)
        return PoseEstimate(
            Pose(x + shift * cos, y + shift * sin, wrap_angle(yaw + shift * curvature)),
            Covariance(variance, shrinkage * xy, xa, yy, ya, aa).rotate(direction),
        )

    def draw_pose_offsets(
        self,
        particles: Particles,
        center: Pose,
        origin: tuple[float, float],
        degeneracy: Degeneracy,
        random: Random,
    ) -> States | None:
        """Return offsets (3, particles) that give the particles the compensated variance.

        The variance is about the global pose `center`, and the particles are relative to `origin`.
        None means that no estimate has been compensated since the last call.
        """
        target_sigma, self._target_sigma_m = self._target_sigma_m, None
        if target_sigma is None:
            return None
        cos, sin = math.cos(degeneracy.direction), math.sin(degeneracy.direction)
        deviations = cos * particles.states[0] + sin * particles.states[1]
        deviations -= cos * (center.x - origin[0]) + sin * (center.y - origin[1])
        sigma = math.sqrt(np.square(deviations).dot(particles.weights))
        retention = PARAMETERS.offset_retention * target_sigma / max(sigma, target_sigma)
        noise_sigma = math.sqrt(target_sigma**2 - (retention * sigma) ** 2)
        shifts = noise_sigma * random.draw_normals(1, len(deviations))
        shifts += (retention - 1) * deviations
        offsets: States = np.array([[cos], [sin], [degeneracy.curvature]], np.float32) * shifts
        return offsets

    def _update_scale(self, forward_m: float, correction_m: float) -> None:
        """Update the running mean of `correction_m` / `forward_m`, weighted by distance."""
        if forward_m and abs(correction_m) < PARAMETERS.scale_gate_m + abs(forward_m) / 2:
            max_window_m = PARAMETERS.scale_window_m[1]
            self._scale_window_m = min(self._scale_window_m + abs(forward_m), max_window_m)
            residual = correction_m - self._scale_error * forward_m
            self._scale_error += (residual if forward_m > 0 else -residual) / self._scale_window_m
