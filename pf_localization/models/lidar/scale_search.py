"""Global scan matching with an unknown scale: a search over position, yaw and cells per metre.

A change of scale adds a constant to every log range. So the correlation of exp(iω log range)
between a scan and the ranges cast from a position has the same magnitude at every scale, and one
search covers all factors. Points and poses are in grid coordinates; points are complex, x + iy.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.geometry import Pose
from pf_localization.models.maps.distance_field import (
    MAX_DISTANCE_STEPS,
    STEPS_PER_CELL,
    GridDistanceField,
)
from pf_localization.models.records import OccupancyMap

ComplexPoints = NDArray[np.complex128]
Tracks = NDArray[np.complex128]  # (3, n): position, gain, and the cells per metre of odometry


@dataclass(frozen=True)
class ScaleSearchParameters:
    """The values are empirical unless a derivation is given."""

    max_cell_count: int = 2_500_000  # a larger map is subsampled: 15 cm cells for 50,000 m²
    position_count: int = 8000  # 0.3 m apart in 700 m² of free space; it bounds the cost
    bearing_count: int = 120  # 3° apart, as the yaws of the correlative search
    max_range_cells: float = 600.0  # 30 m in cells of 5 cm
    frequency: float = 4.0  # ω (rad): a range that is 50% off, ln 1.5 = π / 8, adds nothing
    candidate_count: int = 100  # refined per scan, with a free scale and with the map's own
    seed_count: int = 6  # of those, followed along the path
    seed_spacing_cells: float = 8.0  # closer candidates converge to one match
    search_count: int = 7  # scans of a path that are searched for
    unit_scale_tolerance: float = 0.05  # |ln scale| that thick walls explain
    # The following are fractions of the scan's median range, so that a smaller scan gains nothing.
    # A schedule is the robust kernel's scale in each Gauss-Newton step.
    seed_kernel_schedule: tuple[float, ...] = 0.25, 0.2, 0.15, 0.1, 0.07, 0.05, 0.04, 0.03
    path_kernel_schedule: tuple[float, ...] = 0.5, 0.3, 0.2, 0.1, 0.05, 0.03
    inlier_radius: float = 0.04  # 0.1 m at 2.5 m
    crossing_margin: float = 0.3  # of a beam beyond its first wall; it allows for thick walls
    min_median_range_cells: float = 6.0  # a smaller scan has no shape to compare


PARAMETERS = ScaleSearchParameters()
_NOMINAL_RESOLUTION_M = 0.025  # `GridDistanceField` merges finer cells up to about this size


class Viewpoint(NamedTuple):
    """A scan's `points` (beams,), in metres from the lidar's odometry `pose`, along its axes."""

    pose: Pose
    points: ComplexPoints


class ScaleMatch(NamedTuple):
    """The best `scale` (map metres per scan metre), its `score`, and the best score at scale 1.

    A score is a weighted fraction of the path's beams that are inliers.
    """

    scale: float
    score: float
    unit_scale_score: float
    transverse_fraction: float  # of the beams; it is low in a corridor


def find_inliers(
    grid: GridDistanceField, points: ComplexPoints, positions: ComplexPoints, gains: ComplexPoints
) -> NDArray[np.bool_]:
    """Return which (n, beams) of a scan's `points` (beams,) end at the first wall on their ray.

    A point in the sensor frame (m) lies at position + gain × point in the grid, for each of
    `positions` and `gains` (n,). A gain is the cells per metre times exp(i yaw).
    """
    vectors, sizes = gains[:, None] * points, np.abs(gains) * np.median(np.abs(points))
    distances = grid.get_distances(_split_axes(positions[:, None] + vectors))
    is_inlier = distances <= PARAMETERS.inlier_radius * STEPS_PER_CELL * sizes[:, None]
    is_inlier &= distances < MAX_DISTANCE_STEPS  # A large scan's radius exceeds the saturation.
    is_inlier[sizes < PARAMETERS.min_median_range_cells] = False
    rows, columns = is_inlier.nonzero()
    ranges = np.abs(vectors[rows, columns])
    limits = (ranges - PARAMETERS.crossing_margin * np.maximum(ranges, sizes[rows])).astype("f4")
    directions = _split_axes(vectors[rows, columns] / ranges)
    is_inlier[rows, columns] = (
        grid.cast_rays(_split_axes(positions[rows]), directions, limits) >= limits
    )
    return is_inlier


class ScaleSearch:
    """The log ranges (positions, bearings) in cells from a fixed sample of a map's free space."""

    def __init__(self, source: OccupancyMap) -> None:
        from scipy import fft

        # The map's own resolution is in doubt, so it must not decide which cells are merged.
        block_size = math.ceil(math.sqrt(source.cells.size / PARAMETERS.max_cell_count))
        grid = GridDistanceField(replace(source, resolution=_NOMINAL_RESOLUTION_M / block_size))
        self._grid, self._cells_per_m = grid, 1 / (source.resolution * block_size)
        distances, is_free = grid.subsample_layers(1)
        cells = np.flatnonzero((distances > STEPS_PER_CELL) & (is_free if is_free.any() else True))
        count = min(len(cells), PARAMETERS.position_count)
        cells = np.sort(np.random.default_rng(0).choice(cells, count, replace=False))
        rows, columns = np.divmod(cells, distances.shape[1])
        self._positions = columns + 1j * rows + (0.5 + 0.5j)
        max_range = min(PARAMETERS.max_range_cells, math.hypot(*distances.shape))
        origins, limits = _split_axes(self._positions), np.full(count, max_range, np.float32)
        ranges = np.empty((count, PARAMETERS.bearing_count), np.float32)
        for index in range(PARAMETERS.bearing_count):
            direction = np.exp(1j * math.tau * index / PARAMETERS.bearing_count)
            ranges[:, index] = grid.cast_rays(
                origins, _split_axes(np.full(count, direction)), limits
            )
        self._log_ranges = np.log(ranges + 0.5)  # to the centre of the wall's cell
        phases = PARAMETERS.frequency * self._log_ranges
        self._spectra = fft.fft((np.cos(phases) + 1j * np.sin(phases)) * (ranges < max_range))

    def match_path(self, viewpoints: Sequence[Viewpoint]) -> ScaleMatch:
        """Find the scale at which one trajectory through the map explains all `viewpoints`.

        One scan cannot decide: any corridor matches any other at the ratio of their widths.
        """
        if not len(self._positions):
            return ScaleMatch(1.0, 0.0, 0.0, 0.0)
        # Seed hypotheses along the path, and follow them back to its start.
        tracks, previous = np.empty((3, 0), complex), viewpoints[-1]
        for index, viewpoint in enumerate(reversed(viewpoints)):
            tracks, previous = self._advance_tracks(tracks, previous, viewpoint), viewpoint
            if index % -(-len(viewpoints) // PARAMETERS.search_count) == 0:
                tracks = np.hstack([tracks, self._seed_tracks(viewpoint.points)])
        scores, history = np.zeros(tracks.shape[1]), []
        # A corridor's side walls have most of the beams, so the others get half of the weight.
        is_transverse = _find_transverse_beams(viewpoints)
        weights = 0.5 / np.where(is_transverse, is_transverse.sum(), (~is_transverse).sum())
        for viewpoint, beam_weights in zip(viewpoints, weights, strict=True):
            tracks, previous = self._advance_tracks(tracks, previous, viewpoint), viewpoint
            scores += find_inliers(self._grid, viewpoint.points, *tracks[:2]) @ beam_weights
            history.append(tracks)
        best, schedule = scores.argmax(), PARAMETERS.seed_kernel_schedule[3:]
        log_scales = np.log(np.abs(tracks[1]) / self._cells_per_m)
        is_unit_scale = np.abs(log_scales) < PARAMETERS.unit_scale_tolerance
        gains = [
            self._refine_poses(viewpoint.points, past[0, [best]], past[1, [best]], schedule, 4)[1]
            for viewpoint, past in zip(viewpoints, history, strict=True)
        ]
        return ScaleMatch(
            float(np.median(np.abs(gains))) / self._cells_per_m,
            float(scores[best]),
            float(scores[is_unit_scale].max()),
            float(is_transverse.mean()),
        )

    def _advance_tracks(self, tracks: Tracks, start: Viewpoint, end: Viewpoint) -> Tracks:
        """Move `tracks` by the odometry from `start` to `end`, and match the scan of `end`."""
        (positions, gains, odometry_scales), motion = tracks, start.pose.get_relative_pose(end.pose)
        positions = positions + gains / np.abs(gains) * odometry_scales * complex(*motion[:2])
        gains, schedule = gains * np.exp(1j * motion.yaw), PARAMETERS.path_kernel_schedule
        points = end.points[::2]
        return np.array(
            [*self._refine_poses(points, positions, gains, schedule, 3), odometry_scales]
        )

    def _seed_tracks(self, points: ComplexPoints) -> Tracks:
        """Return the best matches of a scan's `points`, at any scale and at the map's own."""
        from scipy import fft

        count = PARAMETERS.bearing_count
        bearings = np.rint(np.angle(points) * count / math.tau).astype(np.intp) % count
        log_ranges = np.log(np.abs(points) * self._cells_per_m)
        signature = np.zeros(count, np.complex64)
        np.add.at(signature, bearings, np.exp(1j * PARAMETERS.frequency * log_ranges))
        correlations = fft.ifft(self._spectra * fft.fft(signature).conj(), overwrite_x=True)
        tracks = []
        for dof, values in (4, np.abs(correlations)), (3, correlations.real):
            rows = np.argsort(-values.max(axis=1), kind="stable")[: PARAMETERS.candidate_count]
            shifts = values[rows].argmax(axis=1)
            gains = self._cells_per_m * np.exp(1j * math.tau * shifts / count)
            if dof == 4:
                expected = self._log_ranges[rows[:, None], (bearings + shifts[:, None]) % count]
                gains *= np.exp(np.median(expected - log_ranges, axis=1))
            positions, gains = self._refine_poses(
                points, self._positions[rows], gains, PARAMETERS.seed_kernel_schedule, dof
            )
            order = np.argsort(
                -find_inliers(self._grid, points, positions, gains).sum(axis=1), kind="stable"
            )
            _, distinct = np.unique(
                (positions[order] / PARAMETERS.seed_spacing_cells).round(), return_index=True
            )
            kept = order[np.sort(distinct)[: PARAMETERS.seed_count]]
            # If the ranges are in the wrong unit, the odometry is still at the map's own scale.
            tracks.append([positions[kept], gains[kept], np.full(len(kept), self._cells_per_m)])
            if dof == 4:  # If `resolution` is wrong, the odometry scales with the ranges.
                tracks.append([positions[kept], gains[kept], np.abs(gains[kept])])
        return np.hstack(tracks)

    def _refine_poses(
        self,
        points: ComplexPoints,
        positions: ComplexPoints,
        gains: ComplexPoints,
        kernel_schedule: Sequence[float],
        dof: int,
    ) -> tuple[ComplexPoints, ComplexPoints]:
        """Take robust Gauss-Newton steps in x, y, yaw and, if `dof` is 4, the log scale."""
        median_range = np.median(np.abs(points))
        for kernel_scale in kernel_schedule:
            vectors, sizes = gains[:, None] * points, np.abs(gains[:, None]) * median_range
            ends = positions[:, None] + vectors - (0.5 + 0.5j)
            block = self._grid.get_block_distances(_split_axes(ends)) / STEPS_PER_CELL
            a, b, c, d = block.swapaxes(0, 1)
            gradients = (b + d - a - c) / 2 + 1j * (c + d - a - b) / 2
            offsets = ends - np.floor(ends.real) - 1j * np.floor(ends.imag) - (0.5 + 0.5j)
            errors = ((a + b + c + d) / 4 + (gradients * offsets.conj()).real) / sizes
            moments = gradients * vectors.conj() / sizes
            terms = gradients.real, gradients.imag, moments.imag, moments.real
            jacobians = np.stack(terms[:dof], axis=1)
            weighted = jacobians / (1 + (errors[:, None] / kernel_scale) ** 2) ** 2
            normal = weighted @ jacobians.swapaxes(1, 2) + np.eye(dof)  # damped by one beam
            steps = np.zeros((4, len(gains)))
            steps[:dof] = -np.linalg.solve(normal, weighted @ errors[..., None])[..., 0].T
            positions = positions + (steps[0] + 1j * steps[1]) * sizes[:, 0]
            gains = gains * np.exp(steps[3] + 1j * steps[2])
        return positions, gains


def _find_transverse_beams(viewpoints: Sequence[Viewpoint]) -> NDArray[np.bool_]:
    """Return which (viewpoints, beams) end on a surface over 45° from their scan's mean axis."""
    points = np.array([viewpoint.points for viewpoint in viewpoints])
    axes = np.exp(2j * np.angle(np.roll(points, -2, axis=1) - np.roll(points, 2, axis=1)))
    return np.less((axes * axes.sum(axis=1, keepdims=True).conj()).real, 0)


def _split_axes(points: ComplexPoints) -> NDArray[np.float64]:
    """Return complex `points` (..., n) as coordinates (..., 2, n)."""
    return np.stack([points.real, points.imag], axis=-2)
