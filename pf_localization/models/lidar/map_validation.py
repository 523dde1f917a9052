"""Warnings for a map that scans cannot match: it has no walls, is inverted or has a wrong scale."""

import math
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field

import numpy as np

from pf_localization.models.context import UpdateContext
from pf_localization.models.geometry import Pose
from pf_localization.models.lidar.preprocessing import compute_return_interval
from pf_localization.models.lidar.scale_search import (
    ComplexPoints,
    ScaleMatch,
    ScaleSearch,
    Viewpoint,
    find_inliers,
)
from pf_localization.models.lidar.surface_depth import SurfaceDepthEstimator
from pf_localization.models.maps.distance_field import (
    MAX_DISTANCE_STEPS,
    STEPS_PER_CELL,
    GridDistanceField,
)
from pf_localization.models.maps.occupancy import select_thresholds
from pf_localization.models.records import Scan


@dataclass(frozen=True)
class MapValidationParameters:
    """The values are empirical. A score is a fraction of the beams, as in `ScaleMatch`."""

    # An inverted map is mostly occupied, and its free space is the walls: too thin for a robot.
    inverted_occupied_over_free: float = 4.0
    min_clearance_m: float = 0.3  # half of the thickest walls, and about a robot's radius
    min_clear_fraction: float = 0.05  # of the free cells
    max_sample_count: int = 250_000  # cells, which keeps that test to milliseconds

    beam_count: int = 90  # per viewpoint
    min_return_count: int = 20
    viewpoint_spacing: float = 0.4  # m; a turn of 0.2 rad counts the same
    path_viewpoint_count: int = 40  # at most 16 m
    max_search_count: int = 6  # per map; each takes about 0.5 s
    # At the tracked poses of one path, from which the map is accepted. The second is for a
    # verified track, as on a blurred map.
    valid_scores: tuple[float, float] = 0.7, 0.35
    # A corridor matches another building's at the ratio of their widths. So the minimum score falls
    # as `transverse_fraction` rises, by linear interpolation.
    transverse_fractions: tuple[float, ...] = 0.1, 0.15, 0.25
    min_scores: tuple[float, ...] = 1.01, 0.92, 0.7  # the first is unattainable
    min_score_margin: float = 0.25  # over the map's own scale


PARAMETERS = MapValidationParameters()


@dataclass
class _MapState:
    """The evidence on one map. `path` and its tracked `scores` are those since the last test."""

    grid: GridDistanceField
    cell_warning: str | None
    is_valid: bool = False
    path: list[Viewpoint] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    odometry: Pose | None = None  # of the last viewpoint
    search: ScaleSearch | None = None
    search_count: int = 0
    job: Future[None] | None = None
    mismatch: ScaleMatch | None = None

    def test_scale(self, path: list[Viewpoint], tracked_score: float, *, is_last: bool) -> None:
        """Set `mismatch` if `path` clearly fits another scale. This may run in a worker thread."""
        try:
            search = self.search or ScaleSearch(self.grid.source)
            match = search.match_path(path)
        except MemoryError:
            return
        min_score = max(
            np.interp(
                match.transverse_fraction, PARAMETERS.transverse_fractions, PARAMETERS.min_scores
            ),
            max(match.unit_scale_score, tracked_score) + PARAMETERS.min_score_margin,
        )
        self.mismatch = match if match.score > min_score else None
        self.search = None if is_last or self.mismatch else search


class MapValidator:
    """Tests each map until scans fit it. Searches run on `executor`, or inline if that is None."""

    def __init__(self, executor: Executor | None) -> None:
        self._executor = executor
        self._state: _MapState | None = None

    def get_warnings(self, grid: GridDistanceField | None) -> list[str]:
        """Return the fault of the current map `grid`, if any, with its remedy."""
        if grid is None or (state := self._get_state(grid)).is_valid:
            return []
        if state.mismatch is None:
            return [state.cell_warning] if state.cell_warning else []
        (scale, score, unit_scale_score, _), resolution = state.mismatch, grid.source.resolution
        warning = (
            f"the map seems to have the wrong scale: {score:.0%} of the beams match it with "
            f"`resolution` {resolution / scale:.3g}, and {unit_scale_score:.0%} with the present "
            f"{resolution:g}; correct `resolution` (metres per cell), or if it is right, the unit "
            f"of the lidar's ranges, which are {1 / scale:.3g} times the map's distances"
        )
        return [warning]

    def has_cell_fault(self, grid: GridDistanceField) -> bool:
        """Return True if `grid` is empty or inverted, so that no scan may confirm a pose on it."""
        return self._get_state(grid).cell_warning is not None

    def record_scan(
        self,
        scan: Scan,
        update: UpdateContext,
        surface_depth: SurfaceDepthEstimator,
        range_limits_m: tuple[float, float],
        *,
        is_verified: bool,
    ) -> None:
        """Add `scan` to the path if the robot has moved, and test the path once it is complete.

        If the scan continues a track that `is_verified`, the map has about the right scale.
        """
        state, grid = self._get_state(surface_depth.grid), surface_depth.field
        if state.is_valid:
            return
        if state.odometry is not None:
            x, y, yaw = state.odometry.get_relative_pose(update.odometry)
            if math.hypot(x, y, 2 * yaw) < PARAMETERS.viewpoint_spacing:
                return
        if (points := _extract_points(scan, update, range_limits_m)) is None:
            return
        offset, score = Pose(*update.mount.translation[:2], 0.0), 0.0
        if update.predicted:
            column, row, yaw = grid.to_grid(update.predicted.pose.compose(offset))
            position, gain = np.array([[column + 1j * row], [np.exp(1j * yaw) / grid.resolution]])
            score = float(find_inliers(grid, points, position, gain).mean())
        state.odometry = update.odometry
        state.path.append(Viewpoint(update.odometry.compose(offset), points))
        state.scores.append(score)
        if len(state.path) == PARAMETERS.path_viewpoint_count:
            self._test_path(state, is_verified=is_verified)

    def _test_path(self, state: _MapState, *, is_verified: bool) -> None:
        path, score, state.path, state.scores = state.path, float(np.mean(state.scores)), [], []
        if state.job is not None:
            if not state.job.done():
                return
            job, state.job = state.job, None
            job.result()  # raises the worker's exception, if any
        if state.mismatch:
            state.is_valid = score > state.mismatch.score - PARAMETERS.min_score_margin / 4
        elif score >= PARAMETERS.valid_scores[is_verified]:
            state.is_valid, state.search = True, None
        elif state.search_count < PARAMETERS.max_search_count:
            state.search_count += 1
            is_last = state.search_count == PARAMETERS.max_search_count
            if self._executor is None:
                state.test_scale(path, score, is_last=is_last)
            else:
                state.job = self._executor.submit(state.test_scale, path, score, is_last=is_last)

    def _get_state(self, grid: GridDistanceField) -> _MapState:
        if self._state is None or self._state.grid is not grid:
            self._state = _MapState(grid, _describe_cell_fault(grid))
        return self._state


def _describe_cell_fault(grid: GridDistanceField) -> str | None:
    """Return a warning if `grid` has no walls, or if its walls and free space seem swapped."""
    distances, is_free = grid.subsample_layers(1)
    if distances.min() == MAX_DISTANCE_STEPS:
        return (
            f"the map has no occupied cell{'' if is_free.any() else ' and no free cell'}, so scans "
            "are not used; check the map's image and its `occupied_thresh` (0 to 1), `negate` "
            "and `mode`, or its publisher"
        )
    stride = math.ceil(math.sqrt(grid.source.cells.size / PARAMETERS.max_sample_count))
    cells = grid.source.cells[::stride, ::stride]
    thresholds = select_thresholds(cells)
    occupied, free = thresholds.is_occupied(cells).mean(), thresholds.is_free(cells).mean()
    if not (occupied > PARAMETERS.inverted_occupied_over_free * free and (free or occupied > 0.5)):
        return None
    distances, is_free = grid.subsample_layers(stride)
    is_clear = distances[is_free] > PARAMETERS.min_clearance_m / grid.resolution * STEPS_PER_CELL
    if is_clear.sum() > PARAMETERS.min_clear_fraction * is_clear.size:
        return None
    return (
        f"the map seems inverted: {occupied:.0%} of its cells are occupied, and its free space is "
        f"narrower than {2 * PARAMETERS.min_clearance_m:g} m, so scans are not used; check the "
        "map's `negate`, `occupied_thresh` and `free_thresh`"
    )


def _extract_points(
    scan: Scan, update: UpdateContext, range_limits_m: tuple[float, float]
) -> ComplexPoints | None:
    """Return `beam_count` returns (m), from the lidar along the base's axes, or None if too few."""
    # Ranges in centimetres exceed laser_max_range, so that is ignored if few remain.
    for limits_m in range_limits_m, (range_limits_m[0], -1.0):
        min_range, max_range = compute_return_interval(scan, limits_m)
        indices = ((scan.ranges > min_range) & (scan.ranges < max_range)).nonzero()[0]
        if 2 * len(indices) > len(scan.ranges):
            break
    if len(indices) < PARAMETERS.min_return_count:
        return None
    # As in `extract_beams`, but the limit of the arc length is independent of the unit.
    arcs = np.cumsum(np.minimum(scan.ranges[indices], np.median(scan.ranges[indices])))
    quantiles = (np.arange(PARAMETERS.beam_count) + 0.5) / PARAMETERS.beam_count
    indices = indices[arcs.searchsorted(quantiles * arcs[-1])]
    angles = scan.angle_min + scan.angle_increment * indices
    x, y = (complex(*update.mount.rotate_vector(axis)[:2]) for axis in ((1, 0, 0), (0, 1, 0)))
    points: ComplexPoints = scan.ranges[indices] * (x * np.cos(angles) + y * np.sin(angles))
    return points if np.abs(points).min() > 0 else None
