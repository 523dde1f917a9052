"""Smooths the estimates of one run of a localizer."""

import math
from array import array
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pf_localization.localizer import Localizer
from pf_localization.localizer.outputs import Estimate, State, UpdateRecord
from pf_localization.models.factors import wrap_angles
from pf_localization.models.geometry import Covariance, Elevation, Pose
from pf_localization.models.motion import odometry
from pf_localization.models.motion.odometry import MotionSettings
from pf_localization.models.noise_estimation import Array
from pf_localization.offline.smoothing.graph import (
    ODOMETRY_NOISE_NAMES,
    FactorGraph,
    compose_pose_arrays,
    compute_relative_poses,
)
from pf_localization.offline.smoothing.least_squares import Indices
from pf_localization.offline.smoothing.parameters import PARAMETERS
from pf_localization.offline.smoothing.recorder import Recorder
from pf_localization.offline.smoothing.recording import Nodes, Recording, StepModel, select_nodes

_STATES: tuple[State, ...] = "searching", "tracking", "coasting", "lost"
# The columns of a stored row.
_TIME, _ODOMETRY, _POSE, _COVARIANCE = 0, slice(1, 4), slice(4, 7), slice(7, 13)
_STATE, _PARTICLES, _QUALITY, _Z, _ROW_SIZE = 13, 14, 15, 16, 19
_UPPER_TRIANGLE = np.triu_indices(3)
# The levels that the filter fixes, or can only estimate coarsely in a forward pass.
ESTIMATED_NOISE_NAMES = *ODOMETRY_NOISE_NAMES, "acceleration", "beacon_bias", "range_scale"


class Smoother:
    """Pass `record_update` to `localizer` as its `on_update`, and each estimate to `record_row`."""

    def __init__(self, localizer: Localizer) -> None:
        self._recorder, self._stamps, self._rows = Recorder(localizer), array("q"), array("d")

    def record_update(self, record: UpdateRecord) -> None:
        self._recorder.record_update(record)

    def record_row(self, estimate: Estimate) -> None:
        """Add the localizer's current `estimate()` to those that are to be smoothed."""
        time_s, odometry = self._recorder.record_row(estimate) or (math.nan, Pose())
        self._stamps.append(estimate.stamp)
        self._rows.extend((time_s, *odometry, *estimate.pose, *estimate.covariance))
        self._rows.extend((_STATES.index(estimate.state), estimate.effective_particles))
        self._rows.extend((estimate.quality, *(estimate.elevation or [math.nan] * 3)[:3]))

    def smooth_rows(self) -> Iterator[Estimate]:
        """Yield an estimate for each row. Those with no accepted pose are the filter's.

        The estimates have no `odometry`, and their elevations no variances.
        """
        rows = np.frombuffer(self._rows).reshape(-1, _ROW_SIZE).T.copy()
        recording = self._recorder.create_recording()
        is_valid = ~np.frombuffer(self._recorder.is_suspect, bool)
        indices = np.flatnonzero(np.isfinite(rows[_TIME]))
        times_s = recording.nodes.times_s + PARAMETERS.min_node_interval_ns * 1e-9
        next_nodes = np.searchsorted(times_s, rows[_TIME, indices]).clip(max=len(times_s) - 1)
        _mark_lost(rows, indices[~is_valid[next_nodes]])
        indices = indices[is_valid[next_nodes]]
        if len(indices):
            recording = select_nodes(recording, is_valid)
            covariances = smooth_recording(recording).compute_pose_covariances()
            rows[:, indices] = _smooth_rows(rows[:, indices], recording.nodes, covariances)
        for stamp, row in zip(self._stamps, rows.T, strict=True):
            yield _create_estimate(stamp, row.tolist())


def smooth_recording(
    recording: Recording,
    noise_names: Sequence[str] = ESTIMATED_NOISE_NAMES,
    noise_factors: Mapping[str, float] | None = None,
) -> FactorGraph:
    """Replace the estimates in `recording`, and return the solved graph.

    The levels of `noise_names` are estimated with them, from the initial `noise_factors`.
    """
    graph = FactorGraph(recording, noise_factors)
    problem = graph.problem
    if any(term.noise_name in noise_names for term in problem.terms):
        for _ in range(PARAMETERS.noise_iteration_count):
            problem.minimize_cost(2)
            if problem.estimate_noise_factors(noise_names) < PARAMETERS.noise_tolerance:
                break
    problem.minimize_cost()
    graph.store_estimates()
    return graph


def _smooth_rows(rows: Array, nodes: Nodes, covariances: Array) -> Array:
    """Blend each row's odometry from the node before it with that from the node after it."""
    before = (np.searchsorted(nodes.times_s, rows[_TIME] + 1e-7) - 1).clip(0)
    after = (before + 1).clip(max=len(nodes.times_s) - 1)
    after = np.where(nodes.models[after] == StepModel.NONE, before, after)
    (start, elapsed), (end, remaining) = (
        _extrapolate_nodes(rows, nodes, ends, nodes.models[after]) for ends in (before, after)
    )
    fractions: Array = elapsed / (elapsed + remaining + 1e-15)
    step = end - start
    step[2] = wrap_angles(step[2])
    poses = start + fractions * step
    triangles: Array = covariances[:, _UPPER_TRIANGLE[0], _UPPER_TRIANGLE[1]].T
    triangles[[0, 3]] += nodes.margins
    covariance = triangles[:, before] + fractions * (triangles[:, after] - triangles[:, before])
    # The motion noise between the nodes is a Brownian bridge.
    bridge = fractions * (1 - fractions) * nodes.sigmas[:, after] ** 2
    covariance[[0, 3, 5]] += bridge[[0, 0, 2]]
    has_no_yaw = nodes.models[after] > StepModel.ODOMETRY
    poses[2, has_no_yaw] = rows[_POSE][2, has_no_yaw]
    covariance[5, has_no_yaw] = rows[_COVARIANCE][5, has_no_yaw]
    poses[2] = wrap_angles(poses[2])

    (dx, dy, _), (xx, xy, _, yy, _, _) = poses - rows[_POSE], rows[_COVARIANCE] + covariance
    squares = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (xx * yy - xy * xy)
    disagrees = ~(squares < PARAMETERS.disagreement_threshold)
    _mark_lost(rows, np.flatnonzero(disagrees))
    covariance[[0, 1, 3]] += disagrees * np.array([dx * dx, dx * dy, dy * dy])
    is_usable = np.isfinite(squares + covariance.sum(axis=0)) & (covariance[[0, 3]].min(axis=0) > 0)
    rows[_POSE, is_usable], rows[_COVARIANCE, is_usable] = (
        poses[:, is_usable],
        covariance[:, is_usable],
    )
    rows[_Z] = nodes.heights[before] + fractions * (nodes.heights[after] - nodes.heights[before])
    return rows


def _extrapolate_nodes(
    rows: Array, nodes: Nodes, indices: Indices, models: Indices
) -> tuple[Array, Array]:
    """Move the nodes at `indices` to the rows. Also return the variances (m²) that this adds."""
    motion = compute_relative_poses(nodes.odometry[:, indices], rows[_ODOMETRY])
    motion *= models != StepModel.CONSTANT_VELOCITY
    path_m = np.linalg.norm(motion, axis=0) * (models == StepModel.ODOMETRY)
    duration_s = np.abs(rows[_TIME] - nodes.times_s[indices])
    variances = (
        MotionSettings.translation_noise**2 * path_m
        + odometry.PARAMETERS.idle_variance_rate * duration_s
    )
    return compose_pose_arrays(nodes.poses[:, indices], motion), variances


def _mark_lost(rows: Array, indices: Indices) -> None:
    rows[_STATE, indices], rows[_QUALITY, indices] = _STATES.index("lost"), 0.0


def _create_estimate(stamp: int, row: list[float]) -> Estimate:
    z, roll, pitch = row[_Z:]
    return Estimate(
        stamp,
        Pose(*row[_POSE]),
        Covariance(*row[_COVARIANCE]),
        _STATES[int(row[_STATE])],
        Pose(),
        row[_PARTICLES],
        quality=row[_QUALITY],
        elevation=None if math.isnan(z + roll) else Elevation(z, roll, pitch),
    )
