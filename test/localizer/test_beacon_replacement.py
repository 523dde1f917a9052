"""`Localizer.replace_beacons`: other beacons at run time, as for floors and zones."""

import math

import pytest

from pf_localization.localizer import Localizer
from pf_localization.models.records import InitialPose, Odometry
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Radio, Wheels, stamp_to_time

BEACONS = {"a": (0, 1, 2), "b": (17, 0, 2.5), "c": (20, 12, 2), "d": (4, 10, 0.5)}
ROUTE = Route.around([(2, 2), (8, 2), (8, 8), (2, 8)], 16, speed=1)
SOURCES = pytest.mark.parametrize("source", ["external", "internal"])


def create_localizer(source, beacons):
    settings = {"random_seed": 1, "odometry_source": source, "max_particles": 1000}
    localizer = Localizer(settings, beacons=beacons)
    localizer.feed(InitialPose(0, ROUTE.start))
    return localizer


def feed_interval(localizer, beacons, start_s, end_s):
    """Feed the drive among the true `beacons`, and return the estimates of its ranges."""
    is_internal = localizer.settings.values["odometry_source"] == "internal"
    return [
        estimate
        for record in Drive(ROUTE, Wheels(rate=10), Radio(beacons))
        if start_s <= stamp_to_time(record.stamp) < end_s
        and not (is_internal and isinstance(record, Odometry))
        for estimate in localizer.feed(record)
    ]


def compute_error(estimate, shift_m=0.0):
    x, y, _ = ROUTE.get_pose(stamp_to_time(estimate.stamp))
    return math.dist(estimate.pose[:2], (x + shift_m, y))


@SOURCES
def test_pose_is_relocalized_on_beacons_in_another_frame(source):
    localizer = create_localizer(source, BEACONS)
    feed_interval(localizer, BEACONS, 0, 4)
    localizer.replace_beacons({name: (x + 30, y, z) for name, (x, y, z) in BEACONS.items()})
    estimates = feed_interval(localizer, BEACONS, 4, 16)
    assert estimates[-1].state == "tracking"
    assert "lost" in {estimate.state for estimate in estimates[:25]}
    assert all(compute_error(e, 30) < 0.7 for e in estimates[25:] if e.state == "tracking")
    assert not localizer.get_diagnostics().warnings


@SOURCES
def test_tracking_continues_on_more_beacons_in_the_same_frame(source):
    first = {name: BEACONS[name] for name in "abc"}
    second = {name.upper(): (y, x, z) for name, (x, y, z) in BEACONS.items()} | {"a": BEACONS["a"]}
    localizer = create_localizer(source, first)
    feed_interval(localizer, first, 0, 4)
    localizer.replace_beacons(second)
    estimates = feed_interval(localizer, second, 4, 9)
    assert {estimate.state for estimate in estimates} == {"tracking"}
    assert max(map(compute_error, estimates)) < 0.6


@SOURCES
def test_only_changed_beacons_lose_their_calibration_and_faults(source):
    moved = BEACONS | {"c": (24, 14, 2)}
    localizer = create_localizer(source, BEACONS)
    feed_interval(localizer, BEACONS, 0, 4)
    feed_interval(localizer, moved, 4, 10)
    before = localizer.get_diagnostics()
    assert "'c'" in before.warnings[0]

    localizer.replace_beacons(BEACONS | {"e": (9, 9, 2)})
    assert localizer.get_diagnostics().warnings == before.warnings

    localizer.replace_beacons(moved)
    after = localizer.get_diagnostics()
    assert not after.warnings
    assert "range_bias/c" not in after.learned
    assert after.learned["range_bias/a"] == before.learned["range_bias/a"]
    estimates = feed_interval(localizer, moved, 10, 13)
    assert {estimate.state for estimate in estimates} == {"tracking"}
    assert not localizer.get_diagnostics().warnings


def test_beacons_can_be_given_after_the_first_ranges():
    localizer = create_localizer("external", {})
    assert not feed_interval(localizer, BEACONS, 0, 1)
    localizer.replace_beacons(BEACONS)
    assert compute_error(feed_interval(localizer, BEACONS, 1, 4)[-1]) < 0.3
