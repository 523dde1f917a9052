"""Convert series to SVG coordinates for page.html, which avoids importing a plotting library."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pf_localization.offline.report.downsampling import Floats
from pf_localization.offline.report.scene import compute_tick_step

VIEW_BOX_SIZE = 1000  # width and height of a chart's SVG viewBox


class Tick(NamedTuple):
    """An axis label at `position`, in percent of the axis length."""

    position: float
    label: str


class Axis(NamedTuple):
    """The range from `low` to `high`, which are base-10 exponents if `is_logarithmic`."""

    low: float
    high: float
    is_logarithmic: bool = False

    @classmethod
    def from_maximum(cls, maximum: float) -> "Axis":
        """Return a linear axis from 0 to `maximum`, rounded up to a multiple of the tick step."""
        step = compute_tick_step(max(maximum, 1e-3) / 2)
        return cls(0.0, step * max(math.ceil(maximum / step - 1e-6), 1))

    @classmethod
    def from_distances(cls, distances: Floats) -> "Axis":
        """Return a linear axis, or a logarithmic one if the maximum is at least 15 medians."""
        median, maximum = max(float(np.median(distances)), 1e-3), float(distances.max())
        if maximum < 15 * median:
            return cls.from_maximum(maximum)
        return cls(math.floor(math.log10(median / 5)), math.ceil(math.log10(maximum)), True)

    def normalize_values(self, values: Floats) -> Floats:
        """Convert `values` to fractions of the axis length, clipped to [0, 1]."""
        if self.is_logarithmic:
            values = np.log10(np.maximum(values, 10.0**self.low))
        fractions: Floats = ((values - self.low) / (self.high - self.low)).clip(0, 1)
        return fractions

    def compute_ticks(self, min_count: int) -> list[Tick]:
        """Return ticks at round values: about 1 to 2.5 times `min_count` on a linear axis."""
        span = self.high - self.low
        step = math.ceil(span / 6) if self.is_logarithmic else compute_tick_step(span / min_count)
        indices = range(math.ceil(self.low / step - 1e-6), math.floor(self.high / step + 1e-6) + 1)
        return [
            Tick(
                round(100 * (index * step - self.low) / span, 2),
                f"{10 ** (index * step) if self.is_logarithmic else index * step:.10g}",
            )
            for index in indices
        ]


class Line(NamedTuple):
    """One series: its legend `label`, the CSS class `style` and the SVG `points` attribute."""

    label: str
    style: str
    points: str


class Chart(NamedTuple):
    title: str
    ticks: list[Tick]
    lines: list[Line]


def build_chart(
    title: str, time_axis: Axis, value_axis: Axis, *series: tuple[str, str, Floats, Floats]
) -> Chart:
    """Plot each of `series`, a tuple (label, style, times, values). The style `area` is filled."""
    lines = []
    for label, style, times, values in series:
        x = VIEW_BOX_SIZE * time_axis.normalize_values(times)
        y = VIEW_BOX_SIZE * (1 - value_axis.normalize_values(values))
        if style == "area":
            x, y = np.r_[x[0], x, x[-1]], np.r_[VIEW_BOX_SIZE, y, VIEW_BOX_SIZE]
        lines.append(Line(label, style, format_points(np.array([x, y]))))
    return Chart(title, value_axis.compute_ticks(2), lines)


def format_points(pixels: Floats) -> str:
    """Format `pixels` (2, n) as the `points` attribute of an SVG polyline."""
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in pixels.T.tolist())


def find_constant_segments(values: Floats) -> Iterator[tuple[int, int]]:
    """Yield the half-open index range (start, stop) of each run of equal `values`."""
    return pairwise([0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)])
