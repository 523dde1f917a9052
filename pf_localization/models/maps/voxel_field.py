"""A point cloud as one surfel (a small plane) per voxel, with each cell's nearest surfel.

Field coordinates are float32 metres from the field's `origin`, along the global axes. Point arrays
are (3, ...). Time and memory are linear in the number of points and of occupied voxels.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pf_localization.errors import UnusableError
from pf_localization.models.maps.voxel_index import BLOCK_SIZE, BLOCK_WIDTH, Cells, VoxelIndex

Floats = NDArray[np.float32]

MAX_TABLE_SIZE = 1 << 27  # blocks in the bounding box: 4.3 km × 4.3 km × 100 m at 0.3 m
MAX_BLOCK_COUNT = 2_000_000  # that hold points: over 10 km² of surface at 0.3 m
_POINT_CHUNK_SIZE, _VOXEL_CHUNK_SIZE = 1 << 16, 1 << 13  # whose temporaries fit in the cache

# A cell stores the index of the offset to its nearest occupied voxel, or `NO_SURFEL`.
_CUBE = sorted(itertools.product(range(-2, 3), repeat=3), key=lambda offset: np.dot(offset, offset))
NO_SURFEL = 81  # the offsets up to √6 cells
_OFFSETS = np.array([*_CUBE[:NO_SURFEL], (0, 0, 0)]).T.copy()
_ADJACENT_OFFSETS = _OFFSETS[:, :27]
CODE_DISTANCES = np.r_[np.linalg.norm(_OFFSETS[:, :NO_SURFEL], axis=0), 3.0]  # in cells


@dataclass(frozen=True)
class VoxelFieldParameters:
    min_plane_points: int = 4  # one more than a plane fits exactly
    # Points lie on a line, and give no normal, if their σ across it is below this many cells. Two
    # rows of voxels have 0.5.
    min_plane_width: float = 0.2
    min_pole_elongation: float = 9.0  # vertical over horizontal variance: within 18° of upright
    stray_fraction: float = 1e-3  # of the points, at each end of an axis, that may be cropped


PARAMETERS = VoxelFieldParameters()


class VoxelField:
    """The surfels of `points` (n, 3) plus `offset`, in voxels of `resolution` metres.

    Raises `UnusableError` for points that are too many or too far apart.

    Attributes:
        origin: The global position (3,) of the field's corner.
        centroids: The mean (3, voxels) of each occupied voxel's points.
        surfels: Rows (voxels + 1, 5) of a unit normal, its product with the centroid, and the
            neighbours' variance (m²) along it. The normal is zero with no plane, as in row 0.
    """

    def __init__(
        self, points: NDArray[np.floating], resolution: float, offset: ArrayLike = 0.0
    ) -> None:
        self._corner, shape = _compute_bounds(points, resolution)
        self.resolution, self.origin = resolution, self._corner + np.asarray(offset, np.float64)
        self._index = VoxelIndex(shape)
        addresses = self._find_voxels(points)
        self.centroids = self._compute_centroids(points, len(addresses))
        self.surfels = np.zeros((len(addresses) + 1, 5), np.float32)
        for rows, cells in self._iterate_voxels(addresses):
            self.surfels[1:][rows] = self._fit_planes(cells, self.centroids[:, rows]).T
        self._codes = self._compute_codes(addresses)

    @property
    def extent(self) -> NDArray[np.float64]:
        """The field's size (3,) in metres."""
        return np.array(self._index.shape, np.float64) * (BLOCK_WIDTH * self.resolution)

    @property
    def has_plane(self) -> NDArray[np.bool_]:
        """Which voxels (voxels,) have a normal."""
        return np.asarray(self.surfels[1:, :3].any(axis=1))

    def get_codes(self, cells: Cells) -> NDArray[np.uint8]:
        """Return each cell's index into `CODE_DISTANCES`: 0 if it is occupied."""
        addresses = self._index.get_addresses(self._index.compute_keys(cells))
        return self._codes.take(addresses, mode="wrap")

    def find_surfels(self, points: Floats) -> tuple[Floats, NDArray[np.uint8]]:
        """Return the nearest row of `surfels` (..., 5) to each point, or row 0, and its code."""
        cells = (points * np.float32(1 / self.resolution)).astype(np.intp)
        codes = self.get_codes(cells)
        cells += _OFFSETS.take(codes, axis=1)
        return self.surfels.take(self._get_rows(self._index.compute_keys(cells)), axis=0), codes

    def _get_rows(self, keys: NDArray[np.intp]) -> NDArray[np.int32]:
        """Return the rows of `surfels` for the cells with `keys`: 0 for an empty one."""
        addresses = self._index.get_addresses(keys)
        ranks = self._ranks.take(addresses, mode="clip")
        rows: NDArray[np.int32] = self._first_rows.take(addresses // BLOCK_SIZE, mode="clip")
        rows += ranks
        rows *= ranks > 0
        return rows

    def _iterate_points(self, points: NDArray[np.floating]) -> Iterator[tuple[Floats, Cells]]:
        """Yield chunks of the points, in field coordinates, and their keys."""
        for start in range(0, len(points), _POINT_CHUNK_SIZE):
            chunk = np.array(points[start : start + _POINT_CHUNK_SIZE].T, np.float64, order="C")
            chunk -= self._corner[:, None]
            # A point that is not finite lands on the border, which is never allocated.
            local = np.fmin(np.fmax(chunk, 0.0), 1e9).astype(np.float32)
            cells = (local * np.float32(1 / self.resolution)).astype(np.intp)
            yield local, self._index.compute_keys(cells)

    def _iterate_voxels(self, addresses: NDArray[np.int32]) -> Iterator[tuple[slice, Cells]]:
        for start in range(0, len(addresses), _VOXEL_CHUNK_SIZE):
            rows = slice(start, start + _VOXEL_CHUNK_SIZE)
            yield rows, self._index.get_cells(addresses[rows])

    def _find_voxels(self, points: NDArray[np.floating]) -> NDArray[np.int32]:
        """Number the occupied voxels, and return their addresses."""
        index = self._index
        for _, keys in self._iterate_points(points):
            index.allocate_blocks(keys)
            if index.block_count > MAX_BLOCK_COUNT:
                size_m = BLOCK_WIDTH * self.resolution
                detail = f"its points fill over {MAX_BLOCK_COUNT:,} cubes of {size_m:g} m"
                raise UnusableError("bad map size", f"{detail}; crop it, or convert it to metres")
        # The last block stays empty, for the addresses that `_compute_codes` adds.
        is_occupied = np.zeros((index.block_count + 1, BLOCK_SIZE), bool)
        for _, keys in self._iterate_points(points):
            is_occupied.ravel()[index.get_addresses(keys)] = True
        is_occupied[0] = False
        self._ranks = is_occupied.astype(np.uint16)
        np.cumsum(self._ranks, axis=1, out=self._ranks)
        counts = self._ranks[:, -1].astype(np.int32)
        self._first_rows = np.cumsum(counts, dtype=np.int32) - counts
        self._ranks *= is_occupied
        return np.flatnonzero(is_occupied).astype(np.int32)

    def _compute_centroids(self, points: NDArray[np.floating], voxel_count: int) -> Floats:
        sums = np.zeros((4, voxel_count + 1))
        # `bincount` takes time in proportion to its output, so its input is as long.
        size = max(voxel_count // 2, _POINT_CHUNK_SIZE)
        for start in range(0, len(points), size):
            chunks = [
                (local, self._get_rows(keys))
                for local, keys in self._iterate_points(points[start : start + size])
            ]
            local, rows = (np.concatenate(parts, axis=-1) for parts in zip(*chunks, strict=True))
            for total, weights in zip(sums, (*local, None), strict=True):
                total += np.bincount(rows, weights, voxel_count + 1)
        sums[:3, 1:] /= sums[3, 1:]
        return sums[:3, 1:].astype(np.float32)

    def _fit_planes(self, cells: Cells, centroids: Floats) -> Floats:
        """Return the surfels (5, n) of `cells`, from the centroids of their adjacent voxels."""
        keys = np.array(list(self._index.compute_neighbor_keys(cells, _ADJACENT_OFFSETS)))
        rows = self._get_rows(keys)
        is_present, counts = rows > 0, np.count_nonzero(rows, axis=0).astype(np.float32)
        offsets = self.centroids.take(rows - 1, axis=1, mode="wrap") - centroids[:, None]
        offsets *= is_present
        means = offsets.sum(axis=1) / counts
        moments = np.einsum("ikn,jkn->ijn", offsets, offsets) / counts - means * means[:, None]
        normals, variances, widths = _decompose_moments(moments / np.float32(self.resolution**2))
        # Any normal of a pole is valid, unlike that of a lidar's ring on the ground.
        is_pole = moments[2, 2] > PARAMETERS.min_pole_elongation * (moments[0, 0] + moments[1, 1])
        is_plane = (counts >= PARAMETERS.min_plane_points) & (widths > PARAMETERS.min_plane_width)
        normals *= is_plane | is_pole
        distances = (normals * centroids.astype(np.float64)).sum(axis=0)
        return np.vstack([normals, distances, variances * self.resolution**2]).astype(np.float32)

    def _compute_codes(self, addresses: NDArray[np.int32]) -> NDArray[np.uint8]:
        index, corners = self._index, np.array(list(itertools.product((-2, 2), repeat=3))).T
        for _, cells in self._iterate_voxels(addresses):
            index.allocate_blocks(np.concatenate(list(index.compute_neighbor_keys(cells, corners))))
        codes = np.full(index.block_count * BLOCK_SIZE, NO_SURFEL, np.uint8)
        for _, cells in self._iterate_voxels(addresses):
            for code, keys in enumerate(index.compute_neighbor_keys(cells, -_OFFSETS[:, :-1])):
                targets = index.get_addresses(keys)
                codes[targets.compress(codes.take(targets, mode="wrap") > code)] = code
        codes[:BLOCK_SIZE] = NO_SURFEL
        return codes


def _compute_bounds(
    points: NDArray[np.floating], resolution: float
) -> tuple[NDArray[np.float64], list[int]]:
    """Return the corner and the shape in blocks of a box with a margin around the points.

    Stray points are left out if they make the box too large.
    """
    block_m = BLOCK_WIDTH * resolution
    extremes = []
    for start in range(0, len(points), _POINT_CHUNK_SIZE):
        chunk = np.array(points[start : start + _POINT_CHUNK_SIZE].T, np.float64, order="C")
        chunk = chunk.compress(np.isfinite(chunk).all(axis=0), axis=1)
        extremes += [chunk.min(axis=1), chunk.max(axis=1)] if chunk.size else []
    if not extremes:
        raise UnusableError("bad map size", "it has no finite point; export the map again")
    lower, upper = np.min(extremes, axis=0), np.max(extremes, axis=0)
    for is_cropped in (False, True):
        shape = np.minimum((upper - lower) / block_m, MAX_TABLE_SIZE) + 5
        if shape.prod() <= MAX_TABLE_SIZE:
            return (np.floor(lower / block_m) - 2) * block_m, (shape + 1).astype(int).tolist()
        if not is_cropped:
            sample = np.asarray(points[:: len(points) // _POINT_CHUNK_SIZE + 1], np.float64)
            quantiles = PARAMETERS.stray_fraction, 1 - PARAMETERS.stray_fraction
            inner = np.quantile(sample[np.isfinite(sample).all(axis=1)], quantiles, axis=0)
            margin = (inner[1] - inner[0]) / 10
            lower, upper = np.fmax(lower, inner[0] - margin), np.fmin(upper, inner[1] + margin)
    size = " × ".join(f"{length:.0f}" for length in upper - lower)
    limit_km3 = MAX_TABLE_SIZE * block_m**3 / 1e9
    detail = f"its bounding box of {size} m exceeds {limit_km3:.1f} km³"
    raise UnusableError("bad map size", f"{detail}; crop it, or convert it to metres")


def _decompose_moments(moments: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the minor axis (3, n) of covariances (3, 3, n), its variance, and the middle axis's σ.

    The minor axis is the adjugate's major one, which power iteration finds ten times faster than
    LAPACK does.
    """
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = moments
    a, b, c = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
    d, e, f = xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy
    minor_sum = np.maximum(a + d + f, np.float32(1e-9))
    power = np.array([[a, b, c], [b, d, e], [c, e, f]]) / minor_sum
    for _ in range(3):
        power = np.einsum("ikn,kjn->ijn", power, power)
    columns = np.einsum("iin->in", power).argmax(axis=0)
    normals = np.take_along_axis(power, columns[None, None], axis=1)[:, 0]
    normals /= np.sqrt(np.square(normals).sum(axis=0)) + np.float32(1e-20)
    variances = np.einsum("in,ijn,jn->n", normals, moments, normals).clip(0)
    # The other two eigenvalues have this sum and this product.
    total = xx + yy + zz - variances
    product = minor_sum - variances * total
    middle = total / 2 - np.sqrt((total * total / 4 - product).clip(0))
    return normals, variances, np.sqrt(middle.clip(0))
