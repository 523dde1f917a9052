"""The factor graph of a recording: its variables, and the terms of motion and measurements."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from pf_localization.models.factors import POINT_AXES, SLOW_KNOT_INTERVAL_S, wrap_angles
from pf_localization.models.landmarks.parameters import PARAMETERS as LANDMARKS
from pf_localization.models.motion import calibration, constant_velocity
from pf_localization.models.noise_estimation import Array
from pf_localization.offline.smoothing.least_squares import Indices, LeastSquaresProblem, Term
from pf_localization.offline.smoothing.parameters import PARAMETERS
from pf_localization.offline.smoothing.recording import (
    ErrorColumn,
    FactorGroup,
    Recording,
    StepModel,
)

ODOMETRY_NOISE_NAMES = "forward", "left", "rotation"
_COURSE_ROW = 6
_ODOMETRY_ERRORS = (  # the name, the σ of the variable, and the correlation time (s)
    *((name, 1.0, time_s) for name, _, time_s in calibration.PARAMETERS.rows[:_COURSE_ROW]),
    ("course_offset", LANDMARKS.course_offset_sigma_rad, LANDMARKS.calibration_time_constant_s),
)
_MAX_TIME_S = 1e18  # replaces an infinite interval


class FactorGraph:
    """The least-squares `problem` of `recording`, which starts from its current estimates.

    The first variables are the nodes' x, y and yaw.
    """

    def __init__(
        self, recording: Recording, noise_factors: Mapping[str, float] | None = None
    ) -> None:
        self.recording, self._nodes = recording, recording.nodes
        self._values: list[Array] = []
        self._times: list[Array] = []
        self._terms: list[Term] = []
        count = len(self._nodes.times_s)
        poses = self._add_variables(self._nodes.poses.T.ravel(), np.arange(count).repeat(3))
        self._poses = poses.reshape(count, 3).T
        self._add_odometry_steps()
        self._add_planar_steps()
        self._add_velocity_steps()
        self._error_indices = {id(group): self._add_factors(group) for group in recording.groups}
        values, times = np.concatenate(self._values), np.concatenate(self._times)
        self.problem = LeastSquaresProblem(self._terms, values, times, noise_factors)

    def store_estimates(self) -> None:
        """Write the problem's values to the recording."""
        values = self.problem.values
        self._nodes.poses[:] = values[self._poses]
        for group in self.recording.groups:
            for name, variables in self.get_error_indices(group).items():
                column = group.get_error(name)
                column.values[:] = (column.sigmas > 0) * values[variables]

    def get_error_indices(self, group: FactorGroup) -> dict[str, Indices]:
        """Return the variables (n,) of `group` by error name. Constant errors have none."""
        return self._error_indices[id(group)]

    def compute_pose_covariances(self) -> Array:
        """Return the nodes' marginal covariances (n, 3, 3)."""
        return self.problem.compute_marginals(self._poses[0], 3)

    def _add_variables(self, values: Array, last_nodes: Indices) -> Indices:
        first = sum(map(len, self._values))
        self._values.append(values)
        self._times.append(last_nodes.astype(float))
        return np.arange(first, first + len(values))

    def _add_process(
        self, name: str, nodes: Indices, times_s: Array, column: ErrorColumn
    ) -> Indices:
        """Add the knots of each source's process and their prior. Return each use's knot (n,)."""
        order = np.argsort(column.sources, kind="stable")
        column, nodes, times_s = (
            ErrorColumn(*np.array(column)[:, order]),
            nodes[order],
            times_s[order],
        )
        is_first = np.diff(column.sources, prepend=-1) != 0
        bins = times_s // column.knot_intervals_s.clip(1e-6, _MAX_TIME_S)
        is_knot = is_first | (np.diff(bins, prepend=0) != 0)
        starts = np.flatnonzero(is_knot)
        intervals_s = np.diff(times_s, prepend=0) * ~is_first
        decay_exponents, walk_variances = (
            np.diff(np.cumsum(intervals_s * rates)[starts], prepend=0)
            for rates in (1 / column.correlation_times_s, column.variance_rates)
        )
        decays = np.exp(-decay_exponents)
        decays[decays < PARAMETERS.min_decay] = 0.0
        stationary = np.maximum.reduceat(column.sigmas, starts) ** 2
        stationary[stationary == 0] = stationary.max()  # No factor uses these knots.
        variances = stationary * (1 - decays**2 + walk_variances + PARAMETERS.min_sigma**2)
        # As in the filter, a rise of the estimated level means that the error may have jumped.
        sigmas = np.sqrt(variances + decays**2 * np.diff(stationary, prepend=0).clip(0))
        knots = self._add_variables(column.values[starts], np.maximum.reduceat(nodes, starts))
        later = np.flatnonzero(~is_first[starts])
        function = partial(_compute_process_residuals, decays[later], sigmas[later])
        first_sigmas = np.sqrt(stationary[is_first[starts]])
        self._terms.append(
            Term(knots[None, is_first[starts]], lambda values: values / first_sigmas)
        )
        self._terms.append(Term(knots[[later - 1, later],], function, noise_name=name))
        indices = np.empty(len(order), np.intp)
        indices[order] = knots[np.cumsum(is_knot) - 1]
        return indices

    def _add_factors(self, group: FactorGroup) -> dict[str, Indices]:
        times_s = self._nodes.times_s[group.nodes]
        rows = np.flatnonzero(group.errors[:, 2].any(axis=1))
        indices = {
            name: self._add_process(name, group.nodes, times_s, group.get_error(name))
            for name in (group.error_names[row] for row in rows)
        }
        means, is_variable = group.errors[:, 1], group.errors[rows, 2] > 0

        def compute_residuals(values: Array) -> Array:
            errors = means.copy()
            errors[rows] += is_variable * values[3:]
            poses = compose_pose_arrays(values[:3], group.mounts)
            return group.compute_residuals(poses, group.constants, errors)

        variables = np.vstack([self._poses[:, group.nodes], *indices.values()])
        dof, name = group.degrees_of_freedom, group.compute_residuals.__name__
        heights = [3 + row for row, error in enumerate(indices) if error == POINT_AXES[2]]
        self._terms.append(Term(variables, compute_residuals, dof, group.weights, name, heights))
        return indices

    def _get_steps(self, model: StepModel) -> tuple[Indices, Indices]:
        """Return the end nodes (n,) of the steps with `model`, and both poses' variables (6, n)."""
        ends = np.flatnonzero(self._nodes.models == model)
        return ends, np.vstack([self._poses[:, ends - 1], self._poses[:, ends]])

    def _add_odometry_steps(self) -> None:
        ends, poses = self._get_steps(StepModel.ODOMETRY)
        coefficients = self._nodes.coefficients[..., ends]
        sigmas = self._nodes.sigmas[:, ends].clip(PARAMETERS.min_sigma)
        times_s, errors = np.cumsum(self._nodes.moving_s[ends]), {}
        for row in np.flatnonzero(coefficients[:, :-1].any(axis=(0, 2))).tolist():
            name, sigma, time_s = _ODOMETRY_ERRORS[row]
            values = [0, 0, sigma, time_s, 0, SLOW_KNOT_INTERVAL_S, 0]
            column = np.outer(values, np.ones(len(ends)))
            errors[row] = self._add_process(name, ends, times_s, ErrorColumn(*column))
        for axis, name in enumerate(ODOMETRY_NOISE_NAMES):
            rows = [row for row in errors if coefficients[axis, row].any()]
            function = partial(
                _compute_odometry_residuals,
                axis,
                rows,
                coefficients[axis, [*rows, -1]],
                sigmas[axis],
            )
            used = poses if axis < 2 else poses[2::3]
            variables = np.vstack([used, *(errors[row] for row in rows)])
            dof = PARAMETERS.motion_degrees_of_freedom
            # A lidar's slip model replaces the calibration, and also covers scans' failures.
            self._terms.append(Term(variables, function, dof, noise_name=name if errors else ""))

    def _add_planar_steps(self) -> None:
        ends, poses = self._get_steps(StepModel.PLANAR)
        steps = self._nodes.odometry[:2, ends] - self._nodes.odometry[:2, ends - 1]
        sigmas = self._nodes.sigmas[:2, ends].clip(PARAMETERS.min_sigma)
        self._terms.append(Term(poses, lambda values: (values[3:5] - values[:2] - steps) / sigmas))
        self._fix_yaws(ends)

    def _add_velocity_steps(self) -> None:
        ends, poses = self._get_steps(StepModel.CONSTANT_VELOCITY)
        nodes = np.union1d(ends - 1, ends)
        velocities = self._add_variables(np.zeros(2 * len(nodes)), nodes.repeat(2)).reshape(-1, 2).T
        positions = np.searchsorted(nodes, ends)
        variables = [poses[:2], velocities[:, positions - 1], poses[3:5], velocities[:, positions]]
        durations_s = self._nodes.times_s[ends] - self._nodes.times_s[ends - 1]
        function = partial(_compute_acceleration_residuals, durations_s)
        dof, speed = (
            PARAMETERS.motion_degrees_of_freedom,
            constant_velocity.PARAMETERS.speed_sigmas[-1],
        )
        self._terms.append(Term(np.vstack(variables), function, dof, noise_name="acceleration"))
        self._terms.append(
            Term(velocities[:, ~np.isin(nodes, ends)], lambda values: values / speed)
        )
        self._fix_yaws(ends)

    def _fix_yaws(self, nodes: Indices) -> None:
        """Hold the yaw at the filter's, where the step model does not include it."""
        yaws = self._nodes.poses[2, nodes]
        self._terms.append(
            Term(self._poses[2:, nodes], lambda values: (values - yaws) / PARAMETERS.min_sigma)
        )


def compose_pose_arrays(poses: Array, steps: Array) -> Array:
    """Apply `Pose.compose` to the columns of `poses` and `steps`, (3, n). Yaw is not wrapped."""
    if not steps.any():
        return poses
    cos, sin, (forward, left, yaw) = np.cos(poses[2]), np.sin(poses[2]), steps
    return poses + np.array([cos * forward - sin * left, sin * forward + cos * left, yaw])


def compute_relative_poses(poses: Array, others: Array) -> Array:
    """Apply `Pose.get_relative_pose` to the columns of `poses` and `others`, (3, n)."""
    cos, sin, (dx, dy, yaw) = np.cos(poses[2]), np.sin(poses[2]), others - poses
    return np.array([cos * dx + sin * dy, cos * dy - sin * dx, wrap_angles(yaw)])


def _compute_process_residuals(decays: Array, sigmas: Array, values: Array) -> Array:
    residuals: Array = (values[1:] - decays * values[:1]) / sigmas
    return residuals


def _compute_odometry_residuals(
    axis: int, rows: Sequence[int], coefficients: Array, sigmas: Array, values: Array
) -> Array:
    """`values` are both poses, or only their yaws for the rotation, and then the error `rows`."""
    errors, shaped = (
        values[len(values) - len(rows) :].copy(),
        [row for row in rows if row != _COURSE_ROW],
    )
    errors[: len(shaped)] = calibration.compute_systematic_errors(errors[: len(shaped)], shaped)
    expected = coefficients[-1:] + (coefficients[:-1] * errors).sum(axis=0)
    if axis == 2:
        return wrap_angles(values[1] - values[0] - expected) / sigmas
    dx, dy, rotation = values[3:6] - values[:3]
    direction = values[2] + wrap_angles(rotation) / 2 + axis * np.pi / 2
    residuals: Array = (np.cos(direction) * dx + np.sin(direction) * dy - expected) / sigmas
    return residuals


def _compute_acceleration_residuals(durations_s: Array, values: Array) -> Array:
    """`values` are both nodes' positions and velocities, under a white acceleration."""
    start, start_velocity, end, end_velocity = values.reshape(4, 2, -1)
    sigmas = np.sqrt(constant_velocity.PARAMETERS.acceleration_densities[2] * durations_s)
    mean_velocity = (end - start) / durations_s - (start_velocity + end_velocity) / 2
    residuals: Array = np.vstack([mean_velocity * 12**0.5, end_velocity - start_velocity]) / sigmas
    return residuals
