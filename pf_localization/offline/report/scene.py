"""The top-down view shared by the report and the animation: viewport, map image and colours."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from pf_localization.localizer import Localizer
from pf_localization.models.geometry import Pose, Vector
from pf_localization.models.maps.occupancy import select_thresholds
from pf_localization.models.records import OccupancyMap
from pf_localization.offline.report.downsampling import Floats

STATE_COLOURS = {
    "tracking": "#1a73c8",
    "coasting": "#e09b00",
    "searching": "#9356c8",
    "lost": "#d92d20",
}
"""In order of increasing severity."""

UNLOCALIZED_STATES = "searching", "lost"
"""States in which the pose estimate is unreliable and discontinuous."""

Mark = tuple[str, Vector]
"""The name and position of a beacon or a landmark."""

CELL_COLOURS = "#eef1f4", "#ffffff", "#39424e"  # unknown, free, occupied
_MAP_MARGIN_M = 8.0  # around the path
_MIN_MARK_MARGIN_M = 30.0  # around the path
_MAX_COORDINATE_M = 1e12
_AFFINE = getattr(Image, "Transform", Image).AFFINE  # The enum requires Pillow 9.1.


class Viewport(NamedTuple):
    """A `width` x `height` pixel image whose corner is at (`left`, `top`) m in the global frame."""

    left: float
    top: float
    scale: float  # pixels per metre
    width: int
    height: int

    @classmethod
    def from_points(cls, points: Floats, width: int, height: int) -> "Viewport":
        """Return the `width` x `height` viewport that contains `points` (2, n) with a margin."""
        points = points.clip(-_MAX_COORDINATE_M, _MAX_COORDINATE_M)
        (x, y), (span_x, span_y) = (points.min(1) + points.max(1)) / 2, np.ptp(points, axis=1)
        scale = 0.9 * min(width / max(span_x, 0.1), height / max(span_y, 0.1))
        return cls(x - width / 2 / scale, y + height / 2 / scale, scale, width, height)

    def project_points(self, points: Floats) -> Floats:
        """Convert x, y (2, n) to pixel column, row (2, n), clipped to a range safe for drawing."""
        offsets = np.array([points[0] - self.left, self.top - points[1]])
        pixels: Floats = (offsets * self.scale).clip(-1e5, 1e5)
        return pixels

    @property
    def corners(self) -> list[Pose]:
        """Top left, bottom left, top right and bottom right, in the global frame."""
        span_x, span_y = self.width / self.scale, self.height / self.scale
        return [Pose(self.left + x, self.top - y) for x in (0, span_x) for y in (0, span_y)]


def compute_bounding_points(
    path: Floats, occupancy_map: OccupancyMap | None, marks: Sequence[Mark]
) -> Floats:
    """Return points (2, n) that bound `path` (2, m) and the nearby map area and `marks`."""
    low, high = path.min(axis=1, keepdims=True), path.max(axis=1, keepdims=True)
    points = [low, high]
    if occupancy_map is not None:
        height, width = np.multiply(occupancy_map.cells.shape, occupancy_map.resolution).tolist()
        corners = [
            occupancy_map.origin.compose(Pose(x, y))[:2] for x in (0, width) for y in (0, height)
        ]
        points.append(np.clip(np.transpose(corners), low - _MAP_MARGIN_M, high + _MAP_MARGIN_M))
    positions = get_mark_positions(marks)
    margin = max(_MIN_MARK_MARGIN_M, float((high - low).max()))
    is_nearby = ((positions > low - margin) & (positions < high + margin)).all(axis=0)
    return np.hstack([*points, positions[:, is_nearby]])


def list_marks(localizer: Localizer) -> list[Mark]:
    """Return the beacons and the landmarks."""
    landmarks = [(name, landmark.position) for name, landmark in localizer.landmarks.items()]
    return [*localizer.beacons.items(), *landmarks]


def get_mark_positions(marks: Sequence[Mark]) -> Floats:
    """Return the x and y of `marks`, (2, n)."""
    return np.array([position for _, position in marks], float).reshape(-1, 3).T[:2]


def render_map(occupancy_map: OccupancyMap | None, viewport: Viewport) -> Image.Image:
    """Render `viewport` as a palette image. Max pooling keeps occupied cells at any scale."""
    size = viewport.width, viewport.height
    image = Image.new("L", size, 1 if occupancy_map is None else 0)
    if occupancy_map is not None:
        origin, resolution = occupancy_map.origin, occupancy_map.resolution
        bounds = np.array([origin.get_relative_pose(corner)[:2] for corner in viewport.corners])
        bounds = (bounds / resolution).clip(0, occupancy_map.cells.shape[::-1])
        (left, bottom), (right, top) = bounds.min(0).astype(int), np.ceil(bounds.max(0)).astype(int)
        if (cells := occupancy_map.cells[bottom:top, left:right]).size:
            # A block as wide as a pixel's diagonal contains a pixel centre at any rotation.
            block_size = math.ceil(math.sqrt(2) / viewport.scale / resolution)
            pooled = _max_pool_rows(_max_pool_rows(cells, block_size).T, block_size).T
            thresholds = select_thresholds(occupancy_map.cells)
            colour_indices = thresholds.is_free(pooled) + np.uint8(2) * thresholds.is_occupied(
                pooled
            )
            crop_origin = origin.compose(Pose(left * resolution, bottom * resolution))
            x, y, yaw = crop_origin.get_relative_pose(Pose(viewport.left, viewport.top))
            block_size_m = block_size * resolution
            cos, sin = (f(yaw) / viewport.scale / block_size_m for f in (math.cos, math.sin))
            matrix = cos, sin, x / block_size_m, sin, -cos, y / block_size_m
            image = Image.fromarray(colour_indices).transform(size, _AFFINE, matrix)
    return set_palette(image, CELL_COLOURS)


def set_palette(image: Image.Image, colours: Iterable[str]) -> Image.Image:
    """Set the palette of `image` to the CSS `colours`, in place, and return `image`."""
    image.putpalette([channel for colour in colours for channel in ImageColor.getrgb(colour)])
    return image


def _max_pool_rows(cells: NDArray[np.int8], block_size: int) -> NDArray[np.int8]:
    """Return the maximum over each `block_size` rows of `cells`: occupied > free > unknown."""
    pooled = cells[::block_size].copy()
    for offset in range(1, min(block_size, len(cells))):
        rows = cells[offset::block_size]
        np.maximum(pooled[: len(rows)], rows, out=pooled[: len(rows)])
    return pooled


def compute_tick_step(max_step: float) -> float:
    """Return the largest value 1, 2 or 5 times a power of ten that does not exceed `max_step`."""
    power = 10.0 ** math.floor(math.log10(max_step) + 1e-9)
    return power * max(digit for digit in (1, 2, 5) if digit * power <= max_step * (1 + 1e-6))
