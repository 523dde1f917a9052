"""Render report.html: self-contained, without scripts, and of bounded size for any bag and map."""

import base64
import io
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import escape_text
from pf_localization.localizer import Localizer
from pf_localization.localizer.outputs import Estimate
from pf_localization.models.records import SECOND
from pf_localization.offline.command_line import format_replay_command
from pf_localization.offline.job import ReplayJob
from pf_localization.offline.replay import Comparison
from pf_localization.offline.report import scene
from pf_localization.offline.report.charts import (
    Axis,
    build_chart,
    find_constant_segments,
    format_points,
)
from pf_localization.offline.report.downsampling import Buckets, Downsampler, Floats
from pf_localization.offline.report.top_view import project_cloud_map
from pf_localization.offline.results import REPORT_FILE, Summary, check_result_file, format_percent
from pf_localization.offline.staging import InputFiles

MAX_PATH_POINTS, MAX_CHART_POINTS, MAX_FIT_POINTS = 8000, 1000, 500
MAX_FIT_CHARTS, MAX_LABELLED_BEACONS, MAX_BEACONS = 12, 40, 2000
MAHALANOBIS_RADIUS_95 = math.sqrt(5.991)  # chi-square quantile for 2 degrees of freedom
_MAP_WIDTH_PX = 1400
_STATES = list(scene.STATE_COLOURS)
_SEVERITIES = {state: severity for severity, state in enumerate(_STATES)}


class Report:
    """A replay observer that writes the report.html of `job`."""

    def __init__(self, job: ReplayJob) -> None:
        self._job = job
        # Columns: stamp (s), x, y, state severity, major-axis sigma, effective sample size.
        self._rows = Downsampler(6, MAX_PATH_POINTS)
        self._fits_by_topic: dict[str, Downsampler] = {}  # Columns: stamp (s), fit.

    def on_start(self, output_directory: Path, inputs: InputFiles) -> None:
        check_result_file(inputs, output_directory / REPORT_FILE)

    def on_row(self, estimate: Estimate, localizer: Localizer) -> None:
        stamp, (x, y, _), covariance, state, _, ess = estimate[:6]
        self._rows.add_row(
            (stamp / SECOND, x, y, _SEVERITIES[state], covariance.major_axis_sigma, ess)
        )

    def on_update(self, estimate: Estimate, localizer: Localizer) -> None:
        if estimate.fit is not None:
            if estimate.topic not in self._fits_by_topic:
                self._fits_by_topic[estimate.topic] = Downsampler(2, MAX_FIT_POINTS)
            self._fits_by_topic[estimate.topic].add_row((estimate.stamp / SECOND, estimate.fit))

    def on_finish(
        self,
        staging_directory: Path,
        summary: Summary,
        localizer: Localizer,
        comparison: Comparison | None,
    ) -> None:
        import jinja2  # Imported lazily, because --no-report does not need it.

        context = {
            "bag": str(self._job.bag),
            "summary": summary,
            "state_colours": scene.STATE_COLOURS,
            "unlocalized_states": scene.UNLOCALIZED_STATES,
            "format_percent": format_percent,
            "command": format_replay_command(replace(self._job, seed=summary["seed"]), Path("out")),
            "settings": [
                (definition, localizer.settings.values[name])
                for name, definition in localizer.settings.definitions.items()
            ],
        }
        if (rows := self._rows.get_buckets()).first.size:
            context |= _build_path_context(rows, localizer, comparison)
            context |= self._build_chart_context(rows, comparison)
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            # A macro's output is Markup, a subclass of str, and is escaped already.
            finalize=lambda value: escape_text(value) if type(value) is str else value,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        html = environment.get_template("page.html").render(context)
        (staging_directory / REPORT_FILE).write_text(html, encoding="utf-8", errors="replace")

    def _build_chart_context(self, rows: Buckets, comparison: Comparison | None) -> dict[str, Any]:
        """Return the template variables of the state bands and the time series charts."""
        start_stamp = rows.first[0].min()
        duration_s = max(rows.maximum[0].max() - start_stamp, 1e-3)
        time_unit, seconds_per_unit = ("min", 60) if duration_s >= 600 else ("s", 1)
        time_axis = Axis(0.0, duration_s / seconds_per_unit)

        def downsample_series(stamps: Floats, *columns: Floats) -> Buckets:
            """Column 0 of the result is the time since `start_stamp`, in `time_unit`."""
            series = Downsampler(1 + len(columns), MAX_CHART_POINTS)
            series.add_rows(np.transpose([(stamps - start_stamp) / seconds_per_unit, *columns]))
            return series.get_buckets()

        buckets = downsample_series(
            rows.first[0], rows.maximum[3], MAHALANOBIS_RADIUS_95 * rows.maximum[4], rows.mean[5]
        )
        times, (_, severities, bounds, _), ess = buckets.first[0], buckets.maximum, buckets.mean[3]
        distance_series = [("95% bound", "area", times, bounds)]
        # During global localization the bound spans the map, so it is excluded from the axis range.
        distances = bounds[_find_localized_indices(severities)]
        if comparison:
            errors = downsample_series(comparison.errors.stamps, comparison.errors.position)
            distance_series.append(("error", "error", errors.first[0], errors.maximum[1]))
            distances = np.r_[distances, errors.maximum[1]]
        charts = [
            build_chart(
                "Position error (m)" if comparison else "Uncertainty (m)",
                time_axis,
                Axis.from_distances(distances),
                *distance_series,
            ),
            build_chart(
                "Effective particles (ESS)",
                time_axis,
                Axis.from_maximum(max(ess.max(), 2)),
                ("", "line", times, ess),
            ),
        ]
        for topic, downsampler in sorted(self._fits_by_topic.items())[:MAX_FIT_CHARTS]:
            stamps, fits = downsampler.get_buckets().mean
            series = "", "dots", (stamps - start_stamp) / seconds_per_unit, fits
            charts.append(build_chart(f"Fit of {topic}", time_axis, Axis(0.0, 1.0), series))
        band_edges = (100 * np.r_[time_axis.normalize_values(times), 1]).round(2)
        return {
            "duration_s": duration_s,
            "start_stamp": start_stamp,
            "time_unit": time_unit,
            "time_ticks": time_axis.compute_ticks(5),
            "state_bands": [
                (_STATES[int(severities[start])], band_edges[start], band_edges[stop])
                for start, stop in find_constant_segments(severities)
            ],
            "charts": charts,
            "omitted_chart_count": max(len(self._fits_by_topic) - MAX_FIT_CHARTS, 0),
        }


def _build_path_context(
    rows: Buckets, localizer: Localizer, comparison: Comparison | None
) -> dict[str, Any]:
    """Return the template variables of the top-down view: map, beacons, landmarks and paths."""
    path, severities, reference_path = rows.first[1:3], rows.maximum[3], np.zeros((2, 0))
    if comparison:
        stamps, poses = comparison.reference
        first, last = np.searchsorted(stamps, comparison.errors.stamps[[0, -1]])
        reference_path = poses[first : last + 1 : (last - first) // MAX_PATH_POINTS + 1, :2].T
    paths = np.c_[path, reference_path]
    cloud_map = localizer.point_cloud_map
    grid = project_cloud_map(cloud_map, paths) if cloud_map else localizer.map
    marks = scene.list_marks(localizer)
    bounding_points = scene.compute_bounding_points(paths, grid, marks)
    span_x, span_y = np.ptp(bounding_points, axis=1) + 1e-3
    aspect_ratio = float(np.clip(span_y / span_x, 0.3, 0.85))
    viewport = scene.Viewport.from_points(
        bounding_points, _MAP_WIDTH_PX, round(_MAP_WIDTH_PX * aspect_ratio)
    )
    pixels, map_png = viewport.project_points(path), io.BytesIO()
    scene.render_map(grid, viewport).save(map_png, "png")
    right, bottom, _ = viewport.corners[-1]
    return {
        "viewport": viewport,
        "map_png_base64": base64.b64encode(map_png.getvalue()).decode(),
        "x_ticks": Axis(viewport.left, right).compute_ticks(4),
        "y_ticks": Axis(bottom, viewport.top).compute_ticks(max(round(4 * aspect_ratio), 2)),
        "reference_points": format_points(viewport.project_points(reference_path)),
        "path_segments": [
            (_STATES[int(severities[start])], format_points(pixels[:, start:stop]))
            for start, stop in find_constant_segments(severities)
        ],
        "endpoints": _project_to_percent(
            viewport, path[:, _find_localized_indices(severities)[[0, -1]]]
        ),
        "beacons": _project_visible_marks(viewport, marks)[:MAX_BEACONS],
        "max_labelled_beacons": MAX_LABELLED_BEACONS,
    }


def _find_localized_indices(severities: Floats) -> NDArray[np.intp]:
    """Return the indices whose state is not in `UNLOCALIZED_STATES`, or all if there are none."""
    unlocalized_severities = [_SEVERITIES[state] for state in scene.UNLOCALIZED_STATES]
    indices = np.flatnonzero(~np.isin(severities, unlocalized_severities))
    return indices if len(indices) else np.arange(len(severities))


def _project_visible_marks(
    viewport: scene.Viewport, marks: list[scene.Mark]
) -> list[tuple[str, list[float]]]:
    """Return the name and [left, top] percentages of the `marks` inside `viewport`."""
    positions = _project_to_percent(viewport, scene.get_mark_positions(marks))
    return [
        (name, position)
        for (name, _), position in zip(marks, positions, strict=True)
        if 0 <= min(position) <= max(position) <= 100
    ]


def _project_to_percent(viewport: scene.Viewport, points: Floats) -> list[list[float]]:
    """Convert `points` (2, n) in the global frame to [left, top] in percent of `viewport`."""
    fractions = viewport.project_points(points).T / (viewport.width, viewport.height)
    percentages: list[list[float]] = (100 * fractions).round(2).tolist()
    return percentages
