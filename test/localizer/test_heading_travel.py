"""The heading's use of other sensors' observations."""

import math
from dataclasses import replace

import pytest
from support import localize

from pf_localization.simulation.drive import Drive
from pf_localization.simulation.inertial import Compass
from pf_localization.simulation.routes import Route
from pf_localization.simulation.scenarios import ANCHORS
from pf_localization.simulation.sensors import Gnss, Radio, Wheels, mount

RTK = Gnss(sigma=0.02, mount=mount(-0.5, 0.2, 1))
ROUTE = Route.starting(3, 4, 2, speed=1).stand(2).move(6)


def localize_outdoors(*sensors):
    return localize(Drive(ROUTE, Wheels(rate=10), *sensors), {"datum": RTK.datum}, start=None)


@pytest.mark.parametrize(
    "fault", [{"offset": math.pi / 2}, {"offset": math.pi}, {"convention": "compass"}], ids=str
)
def test_wrong_heading_is_rejected_within_a_metre_of_travel(fault):
    run = localize_outdoors(RTK, Compass(rate=5, **fault))
    (warning,) = run.localizer.get_diagnostics().warnings
    assert "differs from the direction of travel" in warning
    moved = run.slice_time(3)
    assert moved.yaw_errors[moved.states == "tracking"].max() < 0.15
    assert run.slice_time(6).get_state_fraction("tracking") == 1


@pytest.mark.parametrize("offset", [0, math.pi / 2])
def test_initial_yaw_is_tested_against_ranges(offset):
    run = localize_outdoors(Radio(ANCHORS), Compass(rate=5, offset=offset))
    assert len(run.localizer.get_diagnostics().warnings) == bool(offset)
    assert ("lost" in run.states) == bool(offset)
    moved = run.slice_time(5.5)
    assert (moved.yaw_errors[moved.states != "lost"] < 0.3).all()


def test_parked_robot_tracks_within_2_seconds_on_1_hz_fixes():
    run = localize_outdoors(replace(RTK, rate=1), Compass(rate=1)).slice_time(1.9)
    assert run.get_state_fraction("tracking") == 1
