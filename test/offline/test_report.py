import base64
import dataclasses
import io
import json
import math
import shlex
import subprocess
import tracemalloc
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pf_localization.localizer import Localizer
from pf_localization.localizer.outputs import Estimate
from pf_localization.models.geometry import Covariance, Pose
from pf_localization.models.records import FREE, OCCUPIED, SECOND, OccupancyMap
from pf_localization.offline.cli import main
from pf_localization.offline.command_line import build_replay_arguments
from pf_localization.offline.commands.replay import run_replay
from pf_localization.offline.job import ReplayJob
from pf_localization.offline.recording import record
from pf_localization.offline.report import animation
from pf_localization.offline.report.charts import Axis
from pf_localization.offline.report.downsampling import Downsampler
from pf_localization.offline.report.page import Report
from pf_localization.offline.report.scene import Viewport, render_map
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Radio, Wheels

LIDAR_DIRECTORY = Path(__file__).parents[2] / "demo/bags/laser"
POSITION_DIRECTORY = LIDAR_DIRECTORY.with_name("position")
MARKUP = "<img src=x onerror=alert(1)>\"'&amp;{{7*7}}"


class ReportParser(HTMLParser):
    """The parsed report.html of `directory`: tags with their attributes, and text nodes."""

    def __init__(self, directory):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed((directory / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append({"tag": tag, **dict(attrs)})

    def handle_data(self, data):
        self.texts.append(data.strip())

    def find_tags(self, tag, css_class=None):
        return [
            element
            for element in self.tags
            if element["tag"] == tag and css_class in (None, element.get("class"))
        ]

    def get_points(self, css_class):
        pairs = " ".join(
            element["points"] for element in self.find_tags("polyline", css_class)
        ).split()
        return np.array([pair.split(",") for pair in pairs], float)

    @property
    def command(self):
        return shlex.split(next(text for text in self.texts if text.startswith("pf-localization ")))


def invoke_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def render_report(directory, estimates, row_count=1, **summary_overrides):
    report, localizer = Report(ReplayJob(Path("bag"))), Localizer()
    for estimate in estimates:
        report.on_row(estimate, localizer)
        report.on_update(estimate, localizer)
    summary = {
        "seed": 1,
        "rows": row_count,
        "updates": 0,
        "states": {},
        "topics": {},
        "settings": {},
    }
    report.on_finish(directory, summary | summary_overrides, localizer, None)
    return ReportParser(directory)


def create_estimate(stamp_s, x=0.0, y=0.0, state="tracking", sigma=0.1):
    covariance = Covariance.from_standard_deviations(sigma, 0.1)
    return Estimate(round(stamp_s * SECOND), Pose(x, y), covariance, state, Pose(), 50, "scan", 0.9)


def test_report_is_self_contained_and_shows_path_and_charts(tmp_path):
    file_arguments = (
        "--map",
        LIDAR_DIRECTORY / "map.yaml",
        "--reference",
        LIDAR_DIRECTORY / "reference.tum",
    )
    assert (
        invoke_cli(
            "replay",
            LIDAR_DIRECTORY / "bag",
            "--out",
            tmp_path,
            *file_arguments,
            "--initial-pose",
            2,
            7,
            0,
        ).exit_code
        == 0
    )
    page, summary = ReportParser(tmp_path), json.loads((tmp_path / "summary.json").read_text())
    assert f"{100 * summary['error']['rmse']:.1f} cm" in page.texts
    for title in (
        "State",
        "Position error (m)",
        "95% bound",
        "Effective particles (ESS)",
        "Fit of /scan",
    ):
        assert title in page.texts
    assert not page.find_tags("script")
    (url,) = (element[key] for element in page.tags for key in ("src", "href") if key in element)
    colour_indices = np.array(
        Image.open(io.BytesIO(base64.b64decode(url.removeprefix("data:image/png;base64,"))))
    )
    path = page.get_points("tracking")
    assert (colour_indices[tuple(path.astype(int).T[::-1])] == 1).all(), (
        "the path is outside the free cells"
    )
    assert path[:601] == pytest.approx(page.get_points("reference"), abs=10)


def test_names_are_escaped_and_command_reproduces_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = Path("$(touch x) " + MARKUP)
    radio = Radio({MARKUP: (0, 5, 0), "b": (5, 0, 0), "c": (5, 5, 0)}, topic=MARKUP)
    record(Drive(Route.starting(0, 0).move(3), Wheels(), radio), directory)
    options = (
        "--beacons",
        directory / "beacons.yaml",
        "--initial-pose",
        0,
        -1e-7,
        0,
        "--set",
        "odom_topic=['odom']",
    )
    result = invoke_cli("replay", directory / "bag", "--out", "first", *options)
    assert result.exit_code == 0, result.output
    page = ReportParser(Path("first"))
    assert {MARKUP, f"/{MARKUP}", str(directory / "bag")} <= set(page.texts)
    assert len(page.find_tags("img")) == 1
    assert invoke_cli(*page.command[1:]).exit_code == 0
    for name in ("estimates.csv", "report.html"):
        assert Path("out", name).read_bytes() == Path("first", name).read_bytes()


def test_job_round_trips_through_command_line():
    values = {"a": "[x]", "b": ["1", "é 🙂"], "c": "x=y", "d": "'"}
    paths = Path("-bag"), Path("-map"), Path("beacons")
    job = ReplayJob(*paths, (1.0, -2.0, 3.0), (-1e-9, 0.0, 3.0), Path("p"), values, 5, Path("r"))
    job = dataclasses.replace(job, landmarks=Path("landmarks"))
    assert all(dataclasses.astuple(job)), "every ReplayJob field must be set in this test"
    options = run_replay.make_context("replay", build_replay_arguments(job, Path("out"))[1:]).params
    names = {"assignments", *(field.name for field in dataclasses.fields(job))}
    assert ReplayJob.from_options(**{key: options[key] for key in names & set(options)}) == job


def test_no_report_option_removes_stale_report(tmp_path):
    arguments = "replay", POSITION_DIRECTORY / "bag", "--out", tmp_path
    assert invoke_cli(*arguments).exit_code == 0
    assert invoke_cli(*arguments, "--no-report").exit_code == 0
    assert not (tmp_path / "report.html").exists()


def test_control_characters_are_escaped_in_report_terminal_and_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "a\x1b]0;\x07\r\x9b\u202e'\\b"
    radio = Radio({name: (0, 5, 0), "b": (5, 0, 0), "c": (5, 5, 0)}, topic=name)
    record(Drive(Route.starting(0, 0).move(3), Wheels(), radio), Path(name))
    arguments = Path(name, "bag"), "--beacons", Path(name, "beacons.yaml"), "--out", Path(name)
    outputs = [
        invoke_cli("replay", *arguments).output,
        invoke_cli("compare", *arguments[:3]).output,
        invoke_cli("replay", name + "missing", "--out", "out").output,
        invoke_cli("replay", *arguments, name).output,
        invoke_cli("simulate", "position", "--duration", 1, "--out", name + "2").output,
        Path(name, "report.html").read_bytes().decode(),
    ]
    for output in outputs:
        assert output.replace("\n", "").isprintable()
        assert "\\x1b" in output
    (command,) = (text for text in ReportParser(Path(name)).texts if text.startswith("pf-local"))
    shell_arguments = subprocess.check_output(["bash", "-c", "printf '%s\\0' " + command])
    assert shell_arguments.decode().split("\0")[2] == f"{name}/bag"


def test_searching_poses_are_dots_and_excluded_from_axis_range(tmp_path):
    searching_estimates = [
        create_estimate(index, 50, 9 * index, "searching", 40.0) for index in range(3)
    ]
    states = {"searching": 3, "tracking": 9997}
    tracking_estimates = [create_estimate(index, index) for index in range(3, 20)]
    page = render_report(tmp_path, searching_estimates + tracking_estimates, 10_000, states=states)
    assert page.find_tags("path", "searching")
    assert not page.find_tags("polyline", "searching")
    (start,) = (
        element for element in page.find_tags("i") if "mark start" in element.get("class", "")
    )
    assert start["style"].startswith(f"left:{page.get_points('tracking')[0, 0] / 14:.0f}")
    assert page.get_points("area")[-2, 1] < 500
    assert "searching under 0.1%" in page.texts


def test_datum_is_shown_with_full_precision(tmp_path):
    page = render_report(tmp_path, [], learned={"datum_longitude": -171.1473946})
    assert "-171.1473946" in page.texts


def test_downsampling_preserves_single_lost_row_and_bounds_report_size(tmp_path):
    row_count = 100_000
    rows = (
        create_estimate(
            index, math.sin(index), math.cos(index), *(("lost", 400.0) if index == 75_001 else ())
        )
        for index in range(row_count)
    )
    page = render_report(tmp_path, rows, row_count)
    (band,) = page.find_tags("i", "band lost")
    assert band["style"].startswith("left:74.")
    x, y = min(page.get_points("area"), key=lambda point: point[1])
    assert (x, y) == pytest.approx((750, 0), abs=3)
    assert (tmp_path / "report.html").stat().st_size < 300_000


@pytest.mark.parametrize(
    "estimates",
    [
        [],
        [create_estimate(5, sigma=0.0)],
        [create_estimate(5, 7e5, 5e6), create_estimate(6, 7e5, 5e6)],
        [create_estimate(60), create_estimate(61, 1), create_estimate(0, 1e200, sigma=1e100)],
    ],
    ids=["no pose", "one pose", "stationary at UTM coordinates", "clock and pose jump"],
)
def test_degenerate_runs_give_finite_coordinates(estimates, tmp_path):
    page = render_report(tmp_path, estimates)
    assert bool(page.find_tags("svg")) == bool(estimates)
    coordinates = " ".join(
        element.get(key) or "" for element in page.tags for key in ("points", "d", "style")
    )
    assert "nan" not in coordinates
    assert "inf" not in coordinates


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 300), min_size=1, max_size=8), st.integers(1, 40))
def test_downsampler_result_is_independent_of_batch_sizes(batch_sizes, max_buckets):
    rows = np.random.default_rng(1).normal(size=(sum(batch_sizes) + 1, 2))
    downsampler = Downsampler(2, max_buckets)
    for chunk in np.split(rows, np.cumsum(batch_sizes)):
        downsampler.add_rows(chunk)
    bucket_size = 2 ** max(math.ceil(math.log2(len(rows) / max_buckets)), 0)
    chunks = [rows[index : index + bucket_size] for index in range(0, len(rows), bucket_size)]
    expected = [(chunk[0], chunk.mean(axis=0), chunk.max(axis=0)) for chunk in chunks]
    assert np.array(downsampler.get_buckets()) == pytest.approx(np.transpose(expected, (1, 2, 0)))


def test_downsampler_memory_is_bounded():
    tracemalloc.start()
    downsampler = Downsampler(20, 100)
    for _ in range(50_000):
        downsampler.add_row((1.0,) * 20)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 50_000 * 20 * 8 / 3


def test_ticks_are_at_round_values():
    assert [tick.label for tick in Axis.from_maximum(0.27).compute_ticks(2)] == [
        "0",
        "0.1",
        "0.2",
        "0.3",
    ]
    assert Axis(-3, 7).compute_ticks(2) == [(30, "0"), (80, "5")]
    logarithmic_axis = Axis.from_distances(np.array([0.1, 0.1, 30]))
    assert [tick.label for tick in logarithmic_axis.compute_ticks(2)] == [
        "0.01",
        "0.1",
        "1",
        "10",
        "100",
    ]


@pytest.mark.parametrize("yaw", [0.0, 0.8, -2.5])
def test_single_occupied_cell_of_large_rotated_map_is_rendered_at_its_position(yaw):
    cells = np.full((2001, 3001), FREE, np.int8)
    cells[700, 3000] = OCCUPIED
    occupancy_map = OccupancyMap(cells, 0.05, Pose(5e5, 6e6, yaw))
    position = np.array(occupancy_map.origin.compose(Pose(3000.5 * 0.05, 700.5 * 0.05)))[:2, None]
    viewport = Viewport.from_points(position + np.array([[-90, 40], [-30, 60]]), 200, 150)
    rows, columns = np.nonzero(np.array(render_map(occupancy_map, viewport)) == 2)
    assert [columns.mean(), rows.mean()] == pytest.approx(
        viewport.project_points(position).ravel() - 0.5, abs=1.5
    )


@pytest.mark.parametrize("suffix", animation.FILE_SUFFIXES)
def test_animation_has_bounded_frame_count_and_does_not_change_estimates(
    suffix, tmp_path, monkeypatch
):
    monkeypatch.setattr(animation, "MAX_FRAMES", 6)
    animation_path = tmp_path / f"new/particles{suffix}"
    arguments = "replay", POSITION_DIRECTORY / "bag", "--no-report", "--out"
    assert invoke_cli(*arguments, tmp_path / "a", "--animation", animation_path).exit_code == 0
    assert invoke_cli(*arguments, tmp_path / "b").exit_code == 0
    assert (tmp_path / "a/estimates.csv").read_bytes() == (
        tmp_path / "b/estimates.csv"
    ).read_bytes()
    with Image.open(animation_path) as image:
        assert 3 <= image.n_frames <= 6
        image.seek(2)
        red, _, blue = np.array(image.convert("RGB"), int)[40:, 560:].T
    assert (red - blue > 100).sum() > 200, "no particles in the close-up"


def test_unsupported_animation_suffix_is_rejected_before_replay(tmp_path):
    result = invoke_cli(
        "replay", POSITION_DIRECTORY / "bag", "--out", tmp_path, "--animation", "particles.mp4"
    )
    assert result.exit_code == 1
    assert "must end in one of .gif" in result.output
    assert not list(tmp_path.iterdir())
