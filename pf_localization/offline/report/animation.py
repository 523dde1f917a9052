"""Animate the particle set: an overview of the path on the left, a close-up on the right."""

import math
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from pf_localization.errors import InputError
from pf_localization.localizer import Localizer
from pf_localization.localizer.outputs import Estimate
from pf_localization.models.geometry import Pose
from pf_localization.models.records import SECOND, OccupancyMap
from pf_localization.offline.report import scene
from pf_localization.offline.report.charts import find_constant_segments
from pf_localization.offline.report.downsampling import Downsampler, Floats
from pf_localization.offline.report.scene import STATE_COLOURS, UNLOCALIZED_STATES, Viewport
from pf_localization.offline.report.top_view import project_cloud_map
from pf_localization.offline.staging import InputFiles, resolve_symlink, stage_outputs

FILE_SUFFIXES = ".gif", ".png", ".webp"
MAX_FRAMES, MAX_PARTICLES, MAX_PATH_POINTS = 240, 500, 4000
_OVERVIEW_WIDTH, _CLOSE_UP_WIDTH, _PANEL_HEIGHT, _CAPTION_HEIGHT = 560, 320, 400, 32  # pixels
_IMAGE_SIZE = _OVERVIEW_WIDTH + _CLOSE_UP_WIDTH, _CAPTION_HEIGHT + _PANEL_HEIGHT
_MAX_COMPRESSION_ERROR = 16  # of 255 levels per channel; WebP is lossy
_COLOURS = {
    "text": "#1d2530",
    "particle": "#f2662c",
    "beacon": "#0b7a53",
    "border": "#c9cfd8",
    "path": "#7db1e6",
}
_NO_DITHER = getattr(Image, "Dither", Image).NONE  # The enum requires Pillow 9.1.


class _Frame(NamedTuple):
    elapsed_s: float
    estimate: Estimate
    particles: Floats


class Animation:
    """A replay observer that records frames for the image file `output_path`.

    The frame interval doubles whenever the frame count exceeds `MAX_FRAMES`.
    """

    def __init__(self, output_path: Path) -> None:
        if output_path.suffix.lower() not in FILE_SUFFIXES:
            raise InputError(
                f"--animation {output_path} must end in one of {', '.join(FILE_SUFFIXES)}"
            )
        self._output_path, self._inputs = resolve_symlink(output_path), InputFiles()
        self._frames: list[_Frame] = []
        self._path = Downsampler(4, MAX_PATH_POINTS)  # Columns: time (s), x, y, is unlocalized.
        self._last_stamp: int | None = None
        self._elapsed_s, self._frame_interval_s = 0.0, 0.099
        self._map: OccupancyMap | None = None
        self._marks: list[scene.Mark] = []

    def on_start(self, output_directory: Path, inputs: InputFiles) -> None:
        self._inputs = inputs
        self._check_output(self._output_path)

    def _check_output(self, path: Path) -> None:
        self._inputs.check_output(path, "--animation", _is_animation_file)

    def on_row(self, estimate: Estimate, localizer: Localizer) -> None:
        if self._last_stamp is not None:  # A backward clock jump adds no time.
            self._elapsed_s += max(estimate.stamp - self._last_stamp, 0) / SECOND
        self._last_stamp, elapsed_s = estimate.stamp, self._elapsed_s
        self._path.add_row((elapsed_s, *estimate.pose[:2], estimate.state in UNLOCALIZED_STATES))
        if not self._frames or elapsed_s - self._frames[-1].elapsed_s >= self._frame_interval_s:
            self._frames.append(
                _Frame(elapsed_s, estimate, localizer.sample_particles(MAX_PARTICLES))
            )
            if len(self._frames) > MAX_FRAMES:
                del self._frames[1::2]
                self._frame_interval_s *= 2

    def on_update(self, estimate: Estimate, localizer: Localizer) -> None:
        """Do nothing: frames are recorded in `on_row`."""

    def on_finish(
        self, staging_directory: Path, summary: object, localizer: Localizer, comparison: object
    ) -> None:
        self._map, self._marks = localizer.map, scene.list_marks(localizer)
        if self._frames and (cloud_map := localizer.point_cloud_map):
            self._map = project_cloud_map(cloud_map, self._path.get_buckets().first[1:3])

    def save_file(self) -> None:
        """Render and write the file. Call it after the replay, so an error keeps the results."""
        if not self._frames:
            raise InputError("no animation: no pose was found; pass --initial-pose")
        buckets = self._path.get_buckets()
        times, path, is_unlocalized = buckets.first[0], buckets.first[1:3], buckets.maximum[3]
        # Unlocalized segments are omitted, because their jumps would be drawn through walls.
        segments = [
            (times[start:stop], path[:, start:stop])
            for start, stop in find_constant_segments(is_unlocalized)
            if not is_unlocalized[start]
        ]
        bounding_points = scene.compute_bounding_points(path, self._map, self._marks)
        overview = Viewport.from_points(bounding_points, _OVERVIEW_WIDTH, _PANEL_HEIGHT)
        overview_map = scene.render_map(self._map, overview).convert("RGB")
        # All close-ups share one scale, so that the convergence of the particles is visible.
        sigma = np.median([frame.estimate.covariance.major_axis_sigma for frame in self._frames])
        corner_offsets = max(7 * sigma, 0.1) * np.array([[-1, 1], [-1, 1]])
        # All frames share one palette to prevent flicker. The greys are for text antialiasing.
        colours = *scene.CELL_COLOURS, *STATE_COLOURS.values(), *_COLOURS.values()
        palette = scene.set_palette(Image.new("P", (1, 1)), (*colours, "#666", "#888", "#aaa"))
        images = []
        for frame in self._frames:
            close_up = Viewport.from_points(
                np.array(frame.estimate.pose)[:2, None] + corner_offsets,
                _CLOSE_UP_WIDTH,
                _PANEL_HEIGHT,
            )
            past_segments = [
                points[:, segment_times <= frame.elapsed_s]
                for segment_times, points in segments
                if segment_times[0] <= frame.elapsed_s
            ]
            image = Image.new("RGB", _IMAGE_SIZE, "white")
            for left, viewport, panel in (
                (0, overview, overview_map.copy()),
                (_OVERVIEW_WIDTH, close_up, scene.render_map(self._map, close_up).convert("RGB")),
            ):
                self._draw_panel(panel, viewport, frame, past_segments)
                image.paste(panel, (left, _CAPTION_HEIGHT))
            _draw_caption(image, frame)
            images.append(image.quantize(palette=palette, dither=_NO_DITHER))
        durations_ms = [
            300 if frame.estimate.state in UNLOCALIZED_STATES else 80 for frame in self._frames
        ]
        with stage_outputs(self._output_path.parent, "--animation", self._check_output) as staging:
            images[0].save(
                staging / self._output_path.name,
                save_all=True,
                append_images=images[1:],
                duration=durations_ms,
                loop=0,
            )

    def _draw_panel(
        self, image: Image.Image, viewport: Viewport, frame: _Frame, segments: list[Floats]
    ) -> None:
        """Draw the path `segments` (each (2, n)), beacons, particles, robot and scale bar."""
        draw, pose = ImageDraw.Draw(image), frame.estimate.pose
        for segment in segments:
            draw.line(viewport.project_points(segment).T.ravel().tolist(), _COLOURS["path"], 2)
        for x, y in viewport.project_points(scene.get_mark_positions(self._marks)).T.tolist():
            draw.rectangle((x - 4, y - 4, x + 4, y + 4), _COLOURS["beacon"])
        for x, y in viewport.project_points(frame.particles[:2]).T.tolist():
            draw.rectangle((x - 1, y - 1, x, y), _COLOURS["particle"])
        ((x,), (y,)) = viewport.project_points(np.array(pose)[:2, None])
        triangle = [
            Pose(x, y, -pose.yaw).compose(Pose(*vertex))[:2]
            for vertex in ((11, 0), (-6, 6), (-6, -6))
        ]
        colour = STATE_COLOURS[frame.estimate.state]
        draw.polygon(triangle, colour if viewport.width == _OVERVIEW_WIDTH else None, colour)
        bar_length_m, bar_y = scene.compute_tick_step(100 / viewport.scale), _PANEL_HEIGHT - 10
        draw.line((12, bar_y, 12 + bar_length_m * viewport.scale, bar_y), _COLOURS["text"], 2)
        draw.text((12, bar_y - 18), f"{bar_length_m:g} m", _COLOURS["text"], _load_font())
        draw.rectangle((0, 0, viewport.width - 1, viewport.height - 1), outline=_COLOURS["border"])


def _is_animation_file(path: Path) -> bool:
    """Recognize an animation by its size, its white top row and the border below the caption."""
    with Image.open(path) as image:
        if image.size != _IMAGE_SIZE:
            return False
        row_colours = np.array(image.convert("RGB"))[[0, _CAPTION_HEIGHT]].mean(axis=1)
    expected_colours = [ImageColor.getrgb(colour) for colour in ("white", _COLOURS["border"])]
    return np.allclose(row_colours, expected_colours, atol=_MAX_COMPRESSION_ERROR)


def _draw_caption(image: Image.Image, frame: _Frame) -> None:
    draw, state = ImageDraw.Draw(image), frame.estimate.state
    minutes, seconds = divmod(math.floor(frame.elapsed_s), 60)
    draw.ellipse((12, 10, 24, 22), STATE_COLOURS[state])
    draw.text((32, 8), state, _COLOURS["text"], _load_font())
    draw.text((120, 8), f"{minutes}:{seconds:02}", _COLOURS["text"], _load_font())
    draw.text((_OVERVIEW_WIDTH + 12, 8), "particles, close up", _COLOURS["text"], _load_font())


@cache
def _load_font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    try:
        return ImageFont.load_default(14)
    except TypeError:  # The size argument requires Pillow 10.1.
        return ImageFont.load_default()
