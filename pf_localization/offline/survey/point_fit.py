"""The position of one point from a known trajectory, with no initial guess."""

from typing import NamedTuple

import numpy as np

from pf_localization.models.beacons.factor import compute_range_residuals
from pf_localization.models.landmarks.factor import compute_detection_residuals, get_detection_rays
from pf_localization.models.noise_estimation import STUDENT_T_DEGREES_OF_FREEDOM as _DOF
from pf_localization.models.noise_estimation import Array
from pf_localization.offline.smoothing.graph import compose_pose_arrays
from pf_localization.offline.smoothing.least_squares import Indices
from pf_localization.offline.smoothing.recording import FactorGroup
from pf_localization.offline.survey.parameters import PARAMETERS

_STEP_M = 1e-4  # of the finite differences
_MEDIAN_SQUARES = 0.455, 1.386  # of χ² with 1 and 2 degrees of freedom
_UPPER_QUARTILE_SQUARE = 2.773  # of χ² with 2 degrees of freedom


class PointFit(NamedTuple):
    """The `solutions` (k, 2) that the measurements permit, best first.

    There are none if they do not bound the point. `noise_factor` is on the stated noise.
    """

    solutions: Array
    noise_factor: float = 0.0
    separation_m: float = 0.0  # within which two positions are one solution


def fit_point(group: FactorGroup, rows: Indices, poses: Array) -> PointFit:
    """Fit x and y to the factors `rows` of `group`, with the nodes at `poses` (3, nodes)."""
    has_position = group.compute_residuals is compute_detection_residuals
    if len(rows) < (
        PARAMETERS.min_detection_count if has_position else PARAMETERS.min_sample_count
    ):
        return PointFit(np.empty((0, 2)))
    samples = _Samples(group, _select_rows(group, rows, poses), poses)
    points = samples.create_starts()
    for iteration in range(PARAMETERS.iteration_count + 1):
        residuals = samples.compute_residuals(points)
        squares = np.square(residuals).sum(axis=0)
        variances = np.maximum(
            np.median(squares, axis=1) / _MEDIAN_SQUARES[len(residuals) - 1],
            PARAMETERS.min_noise_factor**2,
        )
        weights = (_DOF + len(residuals)) / (_DOF * variances[:, None] + squares)
        jacobians = (
            np.array(
                [
                    samples.compute_residuals(points + step) - residuals
                    for step in _STEP_M * np.eye(2)
                ]
            )
            / _STEP_M
        )
        information = np.einsum("amsn,bmsn,sn->sab", jacobians, jacobians, weights)
        # Parallel bearings give rank 1, so the damping must exceed the rounding error.
        damping = 1e-9 + 1e-12 * np.einsum("saa->s", information)
        information += damping[:, None, None] * np.eye(2)
        if iteration < PARAMETERS.iteration_count:
            gradients = np.einsum("amsn,msn,sn->sa", jacobians, residuals, weights)
            steps = np.linalg.solve(information, gradients[..., None])[..., 0]
            limits = samples.compute_distances(points) / 2 + _STEP_M
            points = points - steps / np.maximum(np.linalg.norm(steps, axis=1) / limits, 1)[:, None]
    fraction = min(PARAMETERS.max_independent_count / squares.shape[1], 1.0)
    costs = (
        np.log1p(squares / (_DOF * variances.min())).sum(axis=1)
        * fraction
        * (_DOF + len(residuals))
        / 2
    )
    best, noise_factor = int(costs.argmin()), float(np.sqrt(variances.min()))
    if has_position:  # The median would ignore a second tag with the same id.
        variance = np.quantile(squares[best], 0.75) / _UPPER_QUARTILE_SQUARE
        noise_factor = max(noise_factor, float(np.sqrt(variance)))
    sigma = float(np.linalg.eigvalsh(information[best] * fraction).clip(1e-12)[0] ** -0.5)
    if (
        not has_position
        and not sigma < PARAMETERS.max_relative_sigma * samples.compute_distances(points)[best]
    ):
        return PointFit(np.empty((0, 2)), noise_factor)
    alternatives = [
        points[index]
        for index in np.argsort(costs)
        if costs[index] < costs[best] + PARAMETERS.ambiguity_cost
    ]
    if group.compute_residuals is compute_range_residuals:
        alternatives += samples.find_mirror_images(points[best])
    solutions, separation_m = [points[best]], PARAMETERS.separation_sigmas * sigma
    for point in alternatives:
        if np.linalg.norm(point - solutions, axis=1).min() > separation_m:
            solutions.append(point)
    return PointFit(np.array(solutions), noise_factor, separation_m)


def _select_rows(group: FactorGroup, rows: Indices, poses: Array) -> Indices:
    """Return up to `max_sample_count` of `rows`, evenly spaced mostly in travel."""
    if len(rows) <= PARAMETERS.max_sample_count:
        return rows
    steps = np.linalg.norm(np.diff(poses[:2, group.nodes[rows]]), axis=0)
    steps = np.minimum(steps, np.quantile(steps, 0.98))  # A gap is no travel in range.
    progress = np.r_[0.0, np.cumsum(steps + 0.1 * steps.mean() + 1e-9)]
    targets = np.linspace(0, progress[-1], PARAMETERS.max_sample_count)
    return rows[np.unique(np.searchsorted(progress, targets).clip(max=len(rows) - 1))]


class _Samples:
    """n factors of one point, repeated for each of the s starts."""

    def __init__(self, group: FactorGroup, rows: Indices, poses: Array) -> None:
        self._function, count = group.compute_residuals, PARAMETERS.start_count
        group = group.select_factors(rows)
        self._poses = compose_pose_arrays(poses[:, group.nodes], group.mounts)
        # The fast errors have been fitted to the point's previous position.
        self._constants, values = group.constants, group.get_slow_errors()
        self._tiles = [np.tile(array, count) for array in (self._poses, self._constants, values)]

    def create_starts(self) -> Array:
        """Return points (s, 2) on a range's circle, or along the detections' lines of sight."""
        count, constants = PARAMETERS.start_count, self._constants
        if self._function is compute_range_residuals:
            index = np.argsort(constants[0])[constants.shape[1] // 2]
            angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
            starts: Array = self._poses[:2, [index]] + constants[0, index] * np.array(
                [np.cos(angles), np.sin(angles)]
            )
            return starts.T
        indices = np.linspace(0, constants.shape[1] - 1, count).astype(int)
        points, _ = get_detection_rays(constants[:, indices])
        if self._function is not compute_detection_residuals:
            points = points * np.resize([0.3, 1.0, 3.0], count)
        return compose_pose_arrays(self._poses[:, indices], np.vstack([points, np.zeros(count)]))[
            :2
        ].T

    def compute_residuals(self, points: Array) -> Array:
        """Return the residuals (m, s, n) at `points` (s, 2)."""
        poses, constants, errors = self._tiles
        errors[:2] = points.T.repeat(self._poses.shape[1], axis=1)
        return self._function(poses, constants, errors).reshape(
            -1, len(points), self._poses.shape[1]
        )

    def compute_distances(self, points: Array) -> Array:
        """Return the mean distances (s,) of `points` (s, 2) from the sensor."""
        distances: Array = np.linalg.norm(points[:, :, None] - self._poses[:2], axis=1).mean(axis=1)
        return distances

    def find_mirror_images(self, point: Array) -> list[Array]:
        """Return the reflection of `point` in the sensor's path, if that path is straight."""
        variances, axes = np.linalg.eigh(np.cov(self._poses[:2]))
        if variances[0] > PARAMETERS.min_path_aspect**2 * variances[1]:
            return []
        return [point - 2 * axes[:, 0] * (axes[:, 0] @ (point - self._poses[:2].mean(axis=1)))]
