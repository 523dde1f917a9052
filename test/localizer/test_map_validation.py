"""Warnings for a map that has no walls, is inverted, or has the wrong scale."""

import json
import re
from concurrent.futures import Executor, Future
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from support import localize

from pf_localization.localizer import Localizer
from pf_localization.localizer.hypothesis_set import HypothesisSet
from pf_localization.models.lidar import map_validation
from pf_localization.models.lidar.scale_search import ScaleSearch
from pf_localization.models.records import FREE, OCCUPIED, UNKNOWN, Scan
from pf_localization.offline.job import ReplayJob
from pf_localization.offline.recording import record, write_map
from pf_localization.offline.replay import replay_bag
from pf_localization.simulation import worlds
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels

OFFICE = worlds.office()


def create_drive(duration_s=20, world=OFFICE, lap=worlds.OFFICE_LAP):
    return Drive(Route.around(lap, duration_s, speed=1.0), Wheels(rate=10), Laser(world, rate=5))


def scale_map(factor, world=OFFICE):
    return replace(world, resolution=world.resolution * factor)


def scale_ranges(records, factor):
    for item in records:
        if isinstance(item, Scan):
            yield replace(item, ranges=item.ranges * factor, range_max=item.range_max * factor)
        else:
            yield item


def feed_records(records, world, executor=None):
    localizer = Localizer({"random_seed": 1}, executor=executor)
    for item in world, *records:
        localizer.feed(item)
    return localizer


def parse_resolutions(localizer):
    """Return the estimated and the present resolution in the only sensor warning."""
    (warning,) = localizer.get_sensor_warnings()
    assert warning in localizer.get_diagnostics().warnings
    match = re.search(r"wrong scale.*`resolution` ([\d.]+),.* present ([\d.]+);", warning)
    return float(match[1]), float(match[2])


@pytest.fixture(autouse=True)
def _search_for_the_pose_once(monkeypatch):
    """Disable the repetition of global searches, which takes most of the time on a wrong map.

    The live scenario `reports_empty_and_wrongly_scaled_maps` runs with it.
    """
    monkeypatch.setattr(HypothesisSet, "is_search_due", lambda *_: False)


@pytest.fixture
def search_calls(monkeypatch):
    calls, match_path = [], ScaleSearch.match_path

    def record_call(search, path):
        calls.append(path)
        return match_path(search, path)

    monkeypatch.setattr(ScaleSearch, "match_path", record_call)
    return calls


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (np.full_like(OFFICE.cells, FREE), "no occupied cell, so"),
        (np.full_like(OFFICE.cells, UNKNOWN), "no occupied cell and no free cell"),
        (np.full_like(OFFICE.cells, OCCUPIED), "inverted"),
        (np.where(OFFICE.cells == OCCUPIED, FREE, OCCUPIED).astype(np.int8), "inverted"),
    ],
)
def test_unusable_cells_are_reported_and_never_confirm_a_pose(cells, expected):
    world = replace(OFFICE, cells=cells)
    run = localize(create_drive(6), map=world)
    (warning,) = run.localizer.get_diagnostics().warnings
    assert re.search(f"{expected}.*`negate`", warning)
    # An initial pose is trusted for coasting_timeout, 3 s.
    assert run.slice_time(3.5).get_state_fraction("tracking") == 0
    assert not feed_records(create_drive(6), world).has_tracked


def test_filled_floor_plan_is_not_reported_as_inverted():
    cells = np.where(OFFICE.cells == FREE, FREE, OCCUPIED).astype(np.int8)
    world = replace(OFFICE, cells=np.pad(cells, (0, 600), constant_values=OCCUPIED))
    assert not feed_records(create_drive(2), world).get_sensor_warnings()


def test_replay_logs_an_empty_map_and_lists_it_in_the_summary(tmp_path, caplog):
    record(create_drive(2), tmp_path)
    write_map(tmp_path / "map.yaml", replace(OFFICE, cells=np.full_like(OFFICE.cells, FREE)))
    replay_bag(ReplayJob(tmp_path / "bag", map=tmp_path / "map.yaml"), tmp_path / "out")
    warnings = json.loads((tmp_path / "out/summary.json").read_text())["warnings"]
    assert sum(warning.startswith("the map has no occupied cell") for warning in warnings) == 1
    assert "the map has no occupied cell" in caplog.text


@pytest.mark.parametrize(("factor", "start"), [(0.01, None), (2, None), (100, True)])
def test_wrong_resolution_is_estimated_and_a_corrected_map_clears_the_warning(factor, start):
    localizer = localize(create_drive(), start=start, map=scale_map(factor)).localizer
    assert parse_resolutions(localizer) == pytest.approx((0.05, 0.05 * factor), rel=0.02)
    localizer.feed(OFFICE)
    assert not localizer.get_sensor_warnings()


@pytest.mark.parametrize("factor", [3.28, 100])
def test_wrong_range_unit_is_estimated(factor):
    localizer = feed_records(scale_ranges(create_drive(), factor), OFFICE)
    assert parse_resolutions(localizer) == pytest.approx((0.05 * factor, 0.05), rel=0.02)


def test_matching_map_is_never_searched(search_calls):
    assert not localize(create_drive()).localizer.get_sensor_warnings()
    assert not search_calls


def test_other_building_gives_no_warning_and_limits_the_searches(search_calls, monkeypatch):
    monkeypatch.setattr(
        map_validation, "PARAMETERS", replace(map_validation.PARAMETERS, max_search_count=2)
    )
    assert not feed_records(create_drive(55), worlds.warehouse(600)).get_sensor_warnings()
    assert len(search_calls) == 2


def test_corridor_of_another_width_gives_no_warning(search_calls):
    drive = create_drive(world=worlds.corridor(), lap=worlds.CORRIDOR_LAP)
    assert not feed_records(drive, worlds.floor(100, 3)).get_sensor_warnings()
    assert search_calls


def test_validation_does_not_change_the_estimates(monkeypatch):
    run = localize(create_drive(), map=scale_map(0.8))
    assert parse_resolutions(run.localizer) == pytest.approx((0.05, 0.04), rel=0.02)
    monkeypatch.setattr(map_validation.MapValidator, "record_scan", lambda *_, **__: None)
    np.testing.assert_array_equal(localize(create_drive(), map=scale_map(0.8)).poses, run.poses)


def test_scale_search_runs_on_the_executor(search_calls):
    deferred_jobs = []

    class DeferringExecutor(Executor):
        def submit(self, function, /, *args, **kwargs):
            future = Future()
            if function.__name__ == "test_scale":
                deferred_jobs.append(partial(function, *args, **kwargs))
            else:
                future.set_result(function(*args, **kwargs))
            return future

    localizer = feed_records(create_drive(38), scale_map(0.5), DeferringExecutor())
    assert len(deferred_jobs) == 1
    assert not search_calls
    deferred_jobs[0]()
    assert parse_resolutions(localizer) == pytest.approx((0.05, 0.025), rel=0.02)
