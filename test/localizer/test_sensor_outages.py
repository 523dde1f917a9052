"""Frozen and silent sensors, and the limit on dead reckoning."""

import math
from dataclasses import replace

import numpy as np
import pytest
from example_sensors import Compass, Heading, Marker, MarkerFix
from support import localize

from pf_localization.localizer import Localizer
from pf_localization.models.records import InitialPose, Measurement, PositionFix
from pf_localization.simulation import worlds
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Gnss, Radio, Wheels, stamp_to_time

OFFICE = worlds.office()
LAP = Route.around(worlds.OFFICE_LAP, 30, speed=1.0)
BEACONS = {"a": (0, 0, 0), "b": (20, 0, 0), "c": (20, 12, 0), "d": (0, 12, 0)}
SETTINGS = {"max_particles": 1000, "datum": [48.0, 11.0]}
SENSORS = {
    "scan": Laser(OFFICE, rate=5),
    "range": Radio(BEACONS, sigma=0.05),
    "position": Fixes(sigma=0.05),
    "fix": Gnss(sigma=0.02, bias=0.0),
}


def freeze_topic(records, topic, start_s, end_s):
    """Repeat the last reading of each source on `topic` with new stamps."""
    readings = {}
    for record in records:
        if record.topic == topic:
            source = getattr(record, "beacon", "")
            if start_s < stamp_to_time(record.stamp) < end_s:
                record = replace(readings[source], stamp=record.stamp)
            readings[source] = record
        yield record


def quantize_records(records, step_m):
    for record in records:
        names = [name for name in ("x", "y", "distance") if hasattr(record, name)]
        yield replace(record, **{n: round(getattr(record, n) / step_m) * step_m for n in names})


def drop_measurements(records, start_s, end_s):
    for record in records:
        if not (isinstance(record, Measurement) and start_s < stamp_to_time(record.stamp) < end_s):
            yield record


def count_frozen_drops(localizer):
    topics = localizer.get_diagnostics().topics.values()
    return sum(topic.dropped.get("frozen", 0) for topic in topics)


def feed_plugin(sensor, records):
    localizer = Localizer({"random_seed": 1, **SETTINGS}, sensors=[sensor])
    for record in (InitialPose(0, LAP.start), *records):
        localizer.feed(record)
    return localizer


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("topic", SENSORS)
def test_frozen_sensor_is_dropped_and_named_and_recovers_within_5_seconds(topic, seed, caplog):
    drive = Drive(LAP, Wheels(rate=10), SENSORS[topic], seed=seed)
    run = localize(drive, SETTINGS, records=freeze_topic(drive, topic, 10, 22))
    assert count_frozen_drops(run.localizer) > 0.8 * 12 * SENSORS[topic].rate
    assert any(text.startswith(topic) and "is frozen" in text for text in caplog.messages)
    assert run.slice_time(15, 21.9).get_state_fraction("tracking") == 0
    assert run.slice_time(27).get_state_fraction("tracking") == 1
    assert run.slice_time(27).rmse < 0.2
    assert not any("frozen" in text for text in run.localizer.get_diagnostics().warnings)


def test_tracking_continues_on_ranges_beside_a_frozen_lidar():
    drive = Drive(LAP.until(20), Wheels(rate=10), SENSORS["scan"], SENSORS["range"])
    run = localize(drive, SETTINGS, records=freeze_topic(drive, "scan", 5, math.inf))
    assert run.get_state_fraction("tracking") == 1
    assert run.slice_time(6.5).errors.max() < 0.15  # The test takes up to three repeats.
    assert "is frozen" in run.localizer.get_diagnostics().warnings[0]


def test_frozen_plugin_is_dropped():
    records = (
        MarkerFix(r.stamp, "marker", "", r.x, r.y) if isinstance(r, PositionFix) else r
        for r in Drive(LAP.until(20), Wheels(rate=10), Fixes())
    )
    localizer = feed_plugin(Marker, freeze_topic(records, "marker", 10, math.inf))
    assert count_frozen_drops(localizer) > 40
    assert localizer.get_diagnostics().warnings[0].startswith("marker is frozen")


def test_noise_free_compass_on_straight_paths_is_not_dropped():
    drive = Drive(LAP, Wheels(rate=10), Fixes())
    records = (
        Heading(r.stamp, "compass", "", drive.truth(r.stamp).yaw) if r.topic == "position" else r
        for r in drive
    )
    assert count_frozen_drops(feed_plugin(Compass, records)) == 0


@pytest.mark.parametrize("speed", [0.1, 1.0])
@pytest.mark.parametrize(
    ("sensor", "step_m"),
    [
        (Radio(BEACONS, sigma=0), 0.1),
        (Radio(BEACONS), 0.3),
        (Fixes(sigma=0.05), 0.25),
        (Fixes(), 1),
    ],
)
def test_quantized_readings_are_not_dropped(sensor, step_m, speed):
    drive = Drive(Route.around(worlds.OFFICE_LAP, 30, speed=speed), Wheels(rate=10), sensor)
    run = localize(drive, SETTINGS, records=quantize_records(drive, step_m))
    assert count_frozen_drops(run.localizer) == 0


def test_noise_free_lidar_is_not_dropped_while_parked_with_yaw_drift():
    route = LAP.until(5).stand(20)
    drive = Drive(route, Wheels(rate=10, creep=0.01), Laser(OFFICE, rate=5, sigma=0))
    run = localize(drive)
    assert count_frozen_drops(run.localizer) == 0
    assert run.get_state_fraction("tracking") == 1


@pytest.mark.parametrize("topic", SENSORS)
def test_outage_is_named_and_gives_lost_until_measurements_return(topic, caplog):
    drive = Drive(LAP, Wheels(rate=10), SENSORS[topic])
    run = localize(drive, SETTINGS, records=drop_measurements(drive, 5, 26))
    assert [*dict.fromkeys(run.slice_time(0, 25.9).states)] == ["tracking", "coasting", "lost"]
    assert f"{topic} has stopped publishing; check its driver" in caplog.messages
    assert sum("max_coasting_error (1 m)" in text for text in caplog.messages) == 1
    assert run.slice_time(28).get_state_fraction("tracking") == 1
    assert run.slice_time(28).rmse < 0.3


@pytest.mark.parametrize("topic", ["scan", "position"])
def test_robot_that_was_moved_during_an_outage_is_relocalized(topic):
    route = LAP.until(19).kidnap(*LAP.start).loop(worlds.OFFICE_LAP, 20)
    drive = Drive(route, Wheels(rate=10), SENSORS[topic])
    run = localize(drive, SETTINGS, records=drop_measurements(drive, 5, 20))
    after = run.slice_time(19.9)
    assert after.states[0] == "lost"
    assert after.states[-1] == "tracking"
    assert after.errors[after.states == "tracking"].max() < 0.5


def test_larger_max_coasting_error_keeps_coasting():
    drive = Drive(LAP, Wheels(rate=10), SENSORS["position"])
    settings = {**SETTINGS, "max_coasting_error": 100}
    run = localize(drive, settings, records=drop_measurements(drive, 5, math.inf))
    assert run.slice_time(9).get_state_fraction("coasting") == 1


def test_systematic_yaw_drift_shortens_coasting():
    drive = Drive(LAP, Wheels(rate=10, drift=0.08), SENSORS["scan"])
    run = localize(drive, records=drop_measurements(drive, 17, math.inf))
    assert run.states[-1] == "lost"
    assert np.max(run.errors[run.states != "lost"]) < 1


def test_quality_falls_to_zero_while_coasting_and_returns():
    localizer, qualities = Localizer({"random_seed": 1}), []
    assert localizer.quality == 0
    drive = Drive(LAP, Wheels(rate=10), SENSORS["scan"])
    for record in (OFFICE, InitialPose(0, LAP.start), *drop_measurements(drive, 5, 26)):
        localizer.feed(record)
        if estimate := localizer.estimate():
            qualities.append((estimate.state, estimate.quality))
    coasting = [quality for state, quality in qualities if state == "coasting"]
    assert coasting[0] > 0.5 > 0.05 > coasting[-1] >= 0
    assert {quality for state, quality in qualities if state == "lost"} == {0}
    assert 0.9 < qualities[-1][1] <= 1


def test_parked_rtk_robot_reports_the_missing_heading_until_it_drives():
    parked = Route.starting(2, 7).stand(10)
    run = localize(Drive(parked, Wheels(), SENSORS["fix"]), SETTINGS, start=None)
    (missing_input,) = run.localizer.get_diagnostics().missing_inputs
    assert run.states[-1] == "searching"
    assert missing_input.startswith("a heading (drive")
    drive = Drive(parked.through((7, 7)), Wheels(), SENSORS["fix"])
    run = localize(drive, SETTINGS, start=None)
    assert run.states[-1] == "tracking"
    assert run.localizer.get_diagnostics().missing_inputs == []


@pytest.mark.parametrize("topic", ["scan", "range", "position"])
def test_requested_updates_do_not_delay_kidnap_detection(topic):
    def measure_delay(*, requests_updates):
        localizer = Localizer({"random_seed": 1, **SETTINGS}, beacons=BEACONS)
        route = LAP.until(10).kidnap(*LAP.get_pose(25)).stand(20)
        for record in (OFFICE, InitialPose(0, LAP.start), *Drive(route, Wheels(), SENSORS[topic])):
            if requests_updates:
                localizer.request_update()
            localizer.feed(record)
            if localizer.state == "lost":
                return stamp_to_time(record.stamp) - 10
        return math.inf

    assert (
        0
        <= measure_delay(requests_updates=True)
        <= measure_delay(requests_updates=False) + 0.5
        < 20
    )


def test_changing_record_that_is_not_a_dataclass_is_not_dropped():
    class PlainFix(Measurement):
        def __init__(self, fix):
            super().__init__(fix.stamp, "marker", "")
            self.x, self.y = fix.x, fix.y

    class PlainMarker(Marker):
        measurement_type = PlainFix

    drive = Drive(LAP.until(10), Wheels(rate=10), Fixes())
    localizer = feed_plugin(
        PlainMarker, (PlainFix(r) if r.topic == "position" else r for r in drive)
    )
    assert localizer.get_diagnostics().topics["marker"].used == 51


@pytest.mark.parametrize(("start_s", "buffer_count"), [(0, 1), (5, 1), (5, 2)])
def test_frozen_scan_is_dropped_whatever_its_metadata(start_s, buffer_count):
    drive, buffers = Drive(LAP.until(12), Wheels(), SENSORS["scan"], seed=1), []

    def generate_records():
        for index, record in enumerate(drive):
            if record.topic == "scan":
                if buffers and stamp_to_time(record.stamp) > start_s:
                    buffers.append(buffers[-buffer_count])
                else:
                    buffers.append(record.ranges)
                record = replace(record, ranges=buffers[-1], time_increment=index * 1e-9)
            yield record

    run = localize(drive, SETTINGS, records=generate_records())
    assert count_frozen_drops(run.localizer) > 20
    assert run.errors[run.states == "tracking"].max() < 0.7


def test_regular_gaps_of_a_slow_sensor_are_no_outage():
    route = Route.starting(0, 0, speed=3).move(180)
    run = localize(Drive(route, Wheels(), Gnss(rate=0.2), seed=1), SETTINGS)
    assert "lost" not in run.slice_time(16).states


def test_search_after_an_outage_keeps_to_the_dead_reckoned_region():
    lidar = Laser(worlds.symmetric_room(), active=lambda time_s, _: not 5 < time_s < 30)
    route = Route.around(worlds.SYMMETRIC_LAP, 35, speed=1)
    run = localize(Drive(route, Wheels(drift=0.015), lidar, seed=0), SETTINGS)
    assert "lost" in run.states
    assert run.slice_time(32).get_state_fraction("tracking") == 1
    assert run.errors[-1] < 0.05


def test_gnss_bias_does_not_absorb_the_motion_while_odometry_stalls():
    drive = Drive(Route.starting(0, 0, speed=0.5).move(25), Wheels(), Gnss(bias=0.7), seed=0)
    run = localize(drive, SETTINGS, records=freeze_topic(drive, "odom", 20, 99))
    assert run.states[-1] == "lost"
