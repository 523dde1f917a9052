"""Solves a drive and its points together, from an incremental initial guess."""

import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from pf_localization.models.beacons.factor import DEPTH_PRIOR, compute_range_residuals
from pf_localization.models.beacons.likelihood import compute_los_probabilities
from pf_localization.models.beacons.parameters import PARAMETERS as RANGES
from pf_localization.models.beacons.parameters import RANGE_ONLY_PARAMETERS as RANGE_ONLY
from pf_localization.models.factors import POINT_AXES
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate
from pf_localization.models.motion import calibration
from pf_localization.models.noise_estimation import Array
from pf_localization.offline.smoothing import gaussian_fit
from pf_localization.offline.smoothing.graph import (
    FactorGraph,
    compose_pose_arrays,
    compute_relative_poses,
)
from pf_localization.offline.smoothing.least_squares import Indices
from pf_localization.offline.smoothing.recording import (
    FactorBuffer,
    FactorGroup,
    Recording,
    slice_nodes,
)
from pf_localization.offline.smoothing.smoother import ESTIMATED_NOISE_NAMES, smooth_recording
from pf_localization.offline.survey.collection import PointSource
from pf_localization.offline.survey.parameters import PARAMETERS
from pf_localization.offline.survey.point_fit import PointFit, fit_point

_ANCHOR_COVARIANCE = Covariance.from_standard_deviations(0.1, 0.05)  # of a window's first pose


class PointMapper:
    """Estimates the points in `recording` that have a `PointSource`, and updates its estimates.

    A point's factors have no weight until `activate_point`. `rough_heights` are z (m) by name.
    """

    def __init__(self, recording: Recording, rough_heights: Mapping[str, float]) -> None:
        self.recording, self.active_names = recording, set[str]()
        # By name: each group that measures the point, with the rows and their weights.
        self._uses: dict[str, list[tuple[FactorGroup, Indices, Array]]] = {}
        self._groups = [group for group in recording.groups if "x" in group.error_names]
        self._noise_names: set[str] = set()
        for group in self._groups:
            sources = group.get_error("x").sources
            for index in np.unique(sources).astype(int).tolist():
                if isinstance(source := recording.sources[index], PointSource):
                    rows = np.flatnonzero(sources == index)
                    self._uses.setdefault(source.name, []).append(
                        (group, rows, group.weights[rows])
                    )
                    self._noise_names.add(group.compute_residuals.__name__)
                    _set_height_prior(group, rows, rough_heights.get(source.name))
        for name, uses in self._uses.items():
            uses.sort(key=lambda use: -len(use[1]))
            self.deactivate_point(name)
        self._noise_factors = dict.fromkeys(self._noise_names, PARAMETERS.initial_noise_factor)

    @property
    def names(self) -> list[str]:
        return list(self._uses)

    def fit_point(self, name: str, node_count: int | None = None) -> PointFit:
        """Fit the point alone, to the current poses of the first `node_count` nodes."""
        group, rows, _ = self._uses[name][0]
        if node_count is not None:
            rows = rows[: np.searchsorted(group.nodes[rows], node_count)]
        return fit_point(group, rows, self.recording.nodes.poses)

    def get_position(self, name: str) -> Array:
        """Return the current x and y, and for a beacon z."""
        group, rows, _ = self._uses[name][0]
        columns = [group.get_error(axis) for axis in POINT_AXES if axis in group.error_names]
        row = rows.item(0)
        position: list[float] = [
            column.means.item(row) + column.values.item(row) for column in columns
        ]
        if len(position) > 2:  # Ranges leave the side of the tag's plane to the prior.
            heights: list[float] = group.get_error("range_height").means[rows].tolist()
            if max(heights) - min(heights) < PARAMETERS.rough_height_sigma_m:
                height = statistics.median(heights)
                side = columns[2].means.item(row) - height
                position[2] = height + math.copysign(position[2] - height, side)
        return np.array(position)

    def activate_point(self, name: str, position: Array) -> None:
        """Start to estimate the point, from x and y at `position`."""
        self.active_names.add(name)
        self._reset_point(name, position, PARAMETERS.position_prior_sigma_m)

    def deactivate_point(self, name: str) -> None:
        self.active_names.discard(name)
        self._reset_point(name, np.zeros(2), 0.0)

    def initialize_from_odometry(self) -> None:
        """Follow the drive in windows, and activate each point once its fit is unique.

        Each window is dead-reckoned and then fitted to the active points. All of the drive so far
        is solved at geometric intervals, which keeps the total cost linear.
        """
        nodes, start, solved_count = self.recording.nodes, 0, 0
        # The odometry defines the scale. A free one would shrink, along with the motion residuals.
        nodes.coefficients[:, 0] = 0.0
        for end in self._iterate_window_ends():
            steps = compute_relative_poses(nodes.odometry[:, [start]], nodes.odometry[:, start:end])
            nodes.poses[:, start:end] = compose_pose_arrays(nodes.poses[:, [start]], steps)
            if self.active_names:
                self._solve_window(start, end)
            for name in self._find_inactive_names(start, end):
                if len(solutions := self.fit_point(name, end).solutions) == 1:
                    self.activate_point(name, solutions[0])
            if self.active_names and end > PARAMETERS.growth_factor * solved_count:
                self._solve_graph(slice_nodes(self.recording, 0, end))
                self._extend_errors(solved_count := end)
            start = end - 1

    def solve_drive(self) -> FactorGraph:
        """Solve all poses, active points, calibration and noise levels."""
        for group in self._groups:
            self._enable_depth(group)
            self._weight_ranges(group)
        names = *ESTIMATED_NOISE_NAMES, *sorted(self._noise_names), "range_markov"
        graph = smooth_recording(self.recording, names, self._noise_factors)
        self._noise_factors = graph.problem.noise_factors
        return graph

    def compute_covariance(self, graph: FactorGraph, names: list[str]) -> Array:
        """Return the joint covariance (n, axes, n, axes) of the points `names`."""
        variables: list[list[int]] = []
        for name in names:
            group, rows, _ = self._uses[name][0]
            indices = graph.get_error_indices(group)
            variables.append(
                [indices[axis].item(rows.item(0)) for axis in POINT_AXES if axis in indices]
            )
        return graph.problem.compute_covariance(np.ravel(variables)).reshape(
            2 * np.shape(variables)
        )

    def _reset_point(self, name: str, position: Array, sigma: float) -> None:
        for group, rows, weights in self._uses[name]:
            group.weights[rows] = weights * (sigma > 0)
            for axis, value in zip("xy", position, strict=False):
                column = group.get_error(axis)
                column.means[rows], column.sigmas[rows], column.values[rows] = value, sigma, 0.0

    def _iterate_window_ends(self) -> Iterator[int]:
        """Yield node counts, between which the dead-reckoned yaw keeps `window_yaw_sigma_rad`."""
        nodes, count = self.recording.nodes, len(self.recording.nodes.times_s)
        systematic = [sigma for _, sigma, _ in calibration.PARAMETERS.rows[:6]]
        drifts = (
            np.cumsum(np.abs(systematic @ nodes.coefficients[2, :6]))
            / PARAMETERS.window_yaw_sigma_rad
        )
        walks = np.cumsum(nodes.sigmas[2] ** 2) / PARAMETERS.window_yaw_sigma_rad**2
        windows = np.floor(drifts + walks)
        yield from (np.flatnonzero(np.diff(windows)) + 2).clip(max=count).tolist()
        yield count

    def _find_inactive_names(self, start: int, end: int) -> list[str]:
        """Return the inactive points that are measured between the nodes `start` and `end`."""
        sources = [
            self.recording.sources[int(index)]
            for group in slice_nodes(self.recording, start, end).groups
            if "x" in group.error_names
            for index in np.unique(group.get_error("x").sources)
        ]
        names = (source.name for source in sources if isinstance(source, PointSource))
        return [name for name in dict.fromkeys(names) if name not in self.active_names]

    def _solve_window(self, start: int, end: int) -> None:
        """Fit the poses alone, with the points and the sensors' calibration held constant."""
        window, anchor = slice_nodes(self.recording, start, end), FactorBuffer()
        window.groups = [replace(group, errors=group.errors.copy()) for group in window.groups]
        for errors in (group.errors for group in window.groups):
            errors[:, 1] += errors[:, 6]
            errors[:, 2] = 0.0
        prior = PoseEstimate(Pose(*window.nodes.poses[:, 0].tolist()), _ANCHOR_COVARIANCE)
        anchor.add_factor(0, gaussian_fit.create_prior_factor(prior))
        window.groups += anchor.create_recording(window.nodes).groups
        self._solve_graph(window)

    def _solve_graph(self, recording: Recording) -> None:
        graph = FactorGraph(recording, self._noise_factors)
        graph.problem.minimize_cost(PARAMETERS.iteration_limit)
        graph.store_estimates()

    def _extend_errors(self, node_count: int) -> None:
        """Give the factors after `node_count` nodes the last estimate of each slow error."""
        for group in self._groups:
            count = int(np.searchsorted(group.nodes, node_count))
            for column in map(group.get_error, group.error_names):
                sources: Indices = column.sources.astype(np.intp)
                latest = np.zeros(len(self.recording.sources))
                latest[sources[:count]] = column.values[:count]
                column.values[count:] = latest[sources[count:]] * (
                    column.knot_intervals_s[count:] > 0
                )

    def _weight_ranges(self, group: FactorGroup) -> None:
        """Weight each range by its probability of a line of sight, as the filter does."""
        rows = np.flatnonzero(group.get_error("x").sigmas)
        if group.compute_residuals is not compute_range_residuals or not len(rows):
            return
        ranges = group.select_factors(group.get_error("x").sigmas > 0)
        poses = compose_pose_arrays(self.recording.nodes.poses[:, ranges.nodes], ranges.mounts)
        residuals = group.compute_residuals(poses, ranges.constants, ranges.get_slow_errors())
        innovations, distances = (
            (residuals[0] * ranges.constants[1]).astype(np.float32),
            ranges.constants[0].astype(np.float32),
        )
        innovations -= np.median(innovations)
        # NLOS lengthens ranges, so the short ones give the noise.
        sigma = max(-float(np.quantile(innovations, 0.16)), RANGE_ONLY.min_noise_m)
        group.weights[rows] = compute_los_probabilities(innovations, sigma, distances)

    def _enable_depth(self, group: FactorGroup) -> None:
        """Apply the filter's test for a camera, which may report depths instead of ranges."""
        rows = np.flatnonzero(group.get_error("x").sigmas)
        if "range_depth" not in group.error_names or not len(rows):
            return
        x, y, depth = map(group.get_error, ("x", "y", "range_depth"))
        poses = compose_pose_arrays(self.recording.nodes.poses[:, group.nodes], group.mounts)
        bearings = (
            np.arctan2(y.means + y.values - poses[1], x.means + x.values - poses[0]) - poses[2]
        )
        if abs(np.cos(bearings[rows]).mean()) > RANGES.min_camera_cosine:
            depth.means[:] = depth.sigmas[:] = DEPTH_PRIOR


def _set_height_prior(group: FactorGroup, rows: Indices, rough_z: float | None) -> None:
    if "z" in group.error_names:
        column, (offset, sigma) = group.get_error("z"), PARAMETERS.height_prior_m
        default = np.median(group.get_error("range_height").means[rows]) + offset
        column.means[rows] = default if rough_z is None else rough_z
        column.sigmas[rows] = sigma if rough_z is None else PARAMETERS.rough_height_sigma_m
