"""The first stage of global localization: a scan's correlation with the map."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.geometry import PoseEstimate
from pf_localization.models.lidar.parameters import PARAMETERS
from pf_localization.models.lidar.preprocessing import Beams
from pf_localization.models.lidar.score_map import BLOCK_SIZE, Indices, ScoreMap, Scores
from pf_localization.models.maps.distance_field import STEPS_PER_CELL, GridDistanceField, GridPoses

_SECTOR_COUNT, _YAWS_PER_SECTOR = 12, 10  # each position keeps its best yaw in each sector
_MAX_BEAM_SCORE = 4
# Positions in the first strip of rows, which is scored without pruning, and in the largest.
_STRIP_SIZES = 2**17, 2**20


def find_candidates(
    grid: GridDistanceField, beams: Beams, region: PoseEstimate | None
) -> GridPoses:
    """Return the peaks of the scan's correlation with a subsampled score map, best first.

    For each yaw, the correlation is the sum of one shifted copy of the map per beam. On a large
    map, positions that cannot be among the best are pruned, which does not change the result.
    """
    stride = max(round(PARAMETERS.search_spacing_m / grid.resolution), 1)
    distances, is_allowed = grid.subsample_layers(stride)
    if not is_allowed.any():  # The map marks no free space.
        is_allowed = distances > 0
    distances_m = np.arange(256) * grid.resolution / STEPS_PER_CELL
    score_table = np.interp(
        distances_m, PARAMETERS.search_score_ramp_m, [_MAX_BEAM_SCORE, 0]
    ).round()
    score_table[-1] = 0  # a saturated distance
    yaws = np.linspace(0, math.tau, _SECTOR_COUNT * _YAWS_PER_SECTOR, endpoint=False)
    yaw_indices = np.arange(len(yaws))
    if region is not None:
        (x, y, yaw), sigmas = grid.to_grid(region.pose), PARAMETERS.search_region_sigmas
        rows, columns = np.ogrid[: distances.shape[0], : distances.shape[1]]
        radius = sigmas * region.covariance.major_axis_sigma / grid.resolution + stride
        is_allowed = is_allowed & (np.hypot(columns * stride - x, rows * stride - y) < radius)
        max_yaw_error = sigmas * math.sqrt(region.covariance.aa) + PARAMETERS.merge_tolerance[1]
        yaw_indices = yaw_indices[np.cos(yaws - yaw) >= math.cos(min(max_yaw_error, math.pi))]

    points = (beams.endpoints[0] + 1j * beams.endpoints[1]) / stride
    points = points[np.abs(points) * stride * grid.resolution < PARAMETERS.search_max_range_m]
    shifts = (np.exp(1j * yaws)[:, None] * points).round()
    offsets = np.stack([shifts.imag, shifts.real], axis=1).astype(np.intp)
    offsets = offsets.reshape(_SECTOR_COUNT, _YAWS_PER_SECTOR, 2, len(points))

    # Only the allowed positions' bounding box is scored, on the part of the map in their range.
    reach = int(np.abs(offsets).max(initial=0))
    (top, bottom), (left, right) = (_find_extent(is_allowed, axis) for axis in (1, 0))
    first_row, left = max(top - reach, 0), max(left - reach, 0)
    window = np.s_[first_row : bottom + reach, left : right + reach]
    padding = reach + 2 * BLOCK_SIZE
    pad_widths = [
        (padding, after + -(padding + length + after) % BLOCK_SIZE)
        for length, after in zip(distances[window].shape, (padding, 0), strict=True)
    ]
    mask = np.pad(is_allowed[window], pad_widths)
    mask[padding, padding] |= not mask.any()  # The caller needs at least one candidate.
    score_map = ScoreMap(np.pad(score_table.astype(np.uint8)[distances[window]], pad_widths), mask)

    sectors = np.unique(yaw_indices // _YAWS_PER_SECTOR)
    indices, sector_indices = _find_best_peaks(score_map, offsets[sectors])
    best_yaws = sectors[sector_indices] * _YAWS_PER_SECTOR
    for sector_index in np.unique(sector_indices).tolist():
        is_selected = sector_indices == sector_index
        scores = score_map.score_positions(indices[is_selected], offsets[sectors[sector_index]])
        best_yaws[is_selected] += scores.argmax(axis=1)
    row, column = np.divmod(indices, mask.shape[1])
    cells = (np.c_[column + left, row + first_row] - padding) * stride + 0.5
    return np.c_[cells, yaws[best_yaws]]


def _find_best_peaks(score_map: ScoreMap, offsets: Indices) -> tuple[Indices, Indices]:
    """Return the flat indices and the sectors of the best peaks, at least one.

    `offsets` are (sectors, yaws, 2, beams). The peaks of the strips so far set the score that a
    peak of the next strip needs, so the pruning tightens as the search proceeds.
    """
    max_count, fraction = PARAMETERS.max_candidate_counts[0], PARAMETERS.min_peak_fraction
    mask, width = score_map.mask, score_map.mask.shape[1]
    peaks = np.zeros((3, 0), np.intp)  # rows: score, sector, flat index
    min_scores, cutoff = np.ones(len(offsets), np.intp), 0
    for strip_index, rows in enumerate(_split_rows(mask)):
        # The outermost rows are only the neighbours of this strip's peaks.
        parts = [peaks]
        for sector, sector_offsets in enumerate(offsets):
            min_score = max(min_scores.item(sector), cutoff)
            image = score_map.score_rows(rows, sector_offsets, min_score if strip_index else 0)
            scores = image.ravel()
            min_scores[sector] = max(min_scores.item(sector), int(fraction * scores.max()))
            indices = _find_peaks(scores, width, max(min_scores.item(sector), cutoff))
            parts.append(
                np.array(
                    [scores[indices], np.full(len(indices), sector), indices + rows.start * width]
                )
            )
        peaks = np.concatenate(parts, axis=1)
        peaks = peaks[:, peaks[0] >= min_scores[peaks[1]]]
        peaks = peaks[:, np.lexsort((peaks[2], peaks[1], -peaks[0]))]
        # A lower peak may yet fall below its sector's `min_scores`, and so cannot exclude others.
        if peaks.shape[1] >= max_count and (
            peaks[0, max_count - 1] >= fraction * _MAX_BEAM_SCORE * offsets.shape[-1]
        ):
            peaks, cutoff = peaks[:, :max_count], peaks.item(0, max_count - 1)
    if not peaks.size:
        return np.array([mask.argmax()]), np.zeros(1, np.intp)
    return peaks[2, :max_count], peaks[1, :max_count]


def _split_rows(mask: NDArray[np.bool_]) -> Iterator[range]:
    """Yield strips of doubling size that overlap by two rows, and cover `mask`'s set cells."""
    (top, bottom), (size, max_size) = _find_extent(mask, 1), _STRIP_SIZES
    while top < bottom:
        row_count = min(max(size // mask.shape[1], 1), bottom - top) + 2
        row_count += -row_count % BLOCK_SIZE
        yield range(top - 1, top - 1 + row_count)
        top, size = top + row_count - 2, min(2 * size, max_size)


def _find_extent(image: NDArray[np.bool_], axis: int) -> tuple[int, int]:
    """Return the index range of the lines along `axis` that have a set cell, or else of all."""
    mask = np.asarray(image.any(axis))
    return int(mask.argmax()), len(mask) - int(mask[::-1].argmax())


def _find_peaks(scores: Scores, width: int, min_score: int) -> Indices:
    """Return the highest local maxima of a flattened image, outside its first and last rows."""
    peaks = np.flatnonzero(scores[width:-width] >= min_score) + width
    for shift in (-1, 1, -width, width):
        peaks = peaks[scores[peaks] >= scores[peaks + shift]]
    return peaks[np.argsort(~scores[peaks], kind="stable")[: PARAMETERS.max_candidate_counts[0]]]
