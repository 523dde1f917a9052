"""A user's sensor in the localizer: the default consistency test, and fault isolation."""

import math
from dataclasses import dataclass, fields
from types import SimpleNamespace

import numpy as np
import pytest
from example_sensors import Compass, Heading, Marker, MarkerFix, MarkerObservation

from pf_localization.localizer import Localizer
from pf_localization.models.consistency import Consistency
from pf_localization.models.geometry import Pose
from pf_localization.models.lidar.sensor import LidarSensor
from pf_localization.models.position.sensor import PositionSensor
from pf_localization.models.records import InitialPose, PositionFix, Scan
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Wheels, stamp_to_time
from pf_localization.simulation.worlds import OFFICE_LAP, office
from pf_localization.smc.filter import PROPOSALS

ROUTE = Route.around(OFFICE_LAP, 20, speed=1.0)
DRIVE = Drive(ROUTE, Wheels(rate=10), Fixes(yaw_sigma=0.05))


def convert_to_marker(fix):
    return MarkerFix(fix.stamp, "marker", "", fix.x, fix.y)


def run_drive(sensor=Marker, convert=convert_to_marker, drive=DRIVE, *, start=True, **settings):
    """Feed `drive`, with its position fixes converted. Return the states by time and the result."""
    localizer, states = Localizer({"random_seed": 1, **settings}, sensors=[sensor]), {}
    if drive.map:
        localizer.feed(drive.map)
    if start:
        localizer.feed(InitialPose(0, drive.route.start))
    for record in drive:
        localizer.feed(convert(record) if isinstance(record, PositionFix | Scan) else record)
        states[stamp_to_time(record.stamp)] = localizer.state
    estimate = localizer.estimate()
    return SimpleNamespace(
        states=states,
        state_sequence=[*dict.fromkeys(states.values())],
        error=estimate and math.dist(estimate.pose[:2], drive.truth(estimate.stamp)[:2]),
        estimate=estimate,
        diagnostics=localizer.get_diagnostics(),
    )


def test_compass_alone_gives_coasting():
    run = run_drive(Compass, lambda fix: Heading(fix.stamp, "compass", "", fix.yaw))
    assert {state for time, state in run.states.items() if time > 3.2} == {"coasting"}
    assert run.diagnostics.topics["compass"].fit > 0.8


@pytest.mark.parametrize("proposal", PROPOSALS)
def test_position_sensor_with_float64_results_keeps_tracking(proposal):
    run = run_drive(proposal=proposal)
    assert run.state_sequence == ["tracking"]
    assert run.error < 0.3
    assert not run.diagnostics.topics["marker"].dropped


def test_position_sensor_starts_without_pose():
    run = run_drive(start=False)
    assert run.state_sequence == ["searching", "tracking"]
    assert run.error < 0.3


@pytest.mark.parametrize("is_gaussian", [False, True])
def test_single_outliers_do_not_end_tracking(is_gaussian, monkeypatch):
    def add_outlier(fix):
        fix.x += 50 * (stamp_to_time(fix.stamp) % 4 == 2)
        return convert_to_marker(fix)

    def compute_gaussian(self, states):
        return -0.5 * np.square(self.residuals(states)).sum(axis=0)

    if is_gaussian:
        monkeypatch.setattr(MarkerObservation, "log_likelihood", compute_gaussian)
    run = run_drive(convert=add_outlier)
    assert run.state_sequence == ["tracking"]
    assert run.error < (1 if is_gaussian else 0.3)


def test_kidnap_gives_lost_and_recovers():
    route = Route.starting(0, 0, speed=1.0).through((8, 0)).kidnap(20, 20).through((35, 20))
    run = run_drive(drive=Drive(route, Wheels(rate=10), Fixes()))
    assert 8 < min(time for time, state in run.states.items() if state == "lost") < 11
    assert run.estimate.state == "tracking"
    assert run.error < 0.3


def raise_error(*_):
    raise RuntimeError("first line\nsecond line")


def corrupt_states(_, posterior):
    posterior.states[:] = np.nan


FAULTS = [
    (Marker, "__init__", raise_error, "RuntimeError: first line second line"),
    (Marker, "observe", raise_error, "RuntimeError"),
    (Marker, "observe", lambda *_: 1.0, "expected an Observation or None, got 1.0"),
    (MarkerObservation, "log_likelihood", raise_error, "RuntimeError"),
    (MarkerObservation, "log_likelihood", lambda _, states: states, "returned shape"),
    (MarkerObservation, "log_likelihood", lambda _, states: states[0] * np.nan, "NaN"),
    (MarkerObservation, "log_likelihood", lambda _, states: states.fill(9), "read-only"),
    (MarkerObservation, "refine_estimate", lambda _, old: old._replace(pose=Pose(np.nan)), "NaN"),
    (MarkerObservation, "get_pose_offsets", lambda *_: np.zeros(3), "returned shape"),
    (MarkerObservation, "update_calibration", corrupt_states, "NaN"),
    (MarkerObservation, "test_consistency", lambda *_: Consistency(math.nan), "NaN"),
]


@pytest.mark.parametrize("proposal", ["bootstrap", "adapted"])
@pytest.mark.parametrize(("owner", "method_name", "method", "expected_detail"), FAULTS)
def test_fault_drops_the_message_and_preserves_the_particles(
    owner, method_name, method, expected_detail, proposal, monkeypatch
):
    monkeypatch.setattr(owner, method_name, method)
    drive = Drive(ROUTE.until(5), Wheels(rate=10, noise=0), Fixes(sigma=0.01))
    run = run_drive(drive=drive, proposal=proposal, max_coasting_error=100)
    statistics = run.diagnostics.topics["marker"]
    assert (statistics.used, statistics.dropped) == (0, {"plugin error": 26})
    detail = statistics.drop_details["plugin error"]
    assert detail.startswith(f"Marker.{method_name}: ")
    assert expected_detail in detail
    assert f"({__file__}:" in detail
    assert run.error < 0.5
    assert run.estimate.state == "coasting"


@pytest.mark.parametrize("proposal", PROPOSALS)
def test_intermittent_nan_drops_only_those_messages(proposal):
    def add_nan(fix):
        fix.x += math.nan if stamp_to_time(fix.stamp) % 1 == 0 else 0
        return convert_to_marker(fix)

    run = run_drive(convert=add_nan, start=False, proposal=proposal)
    assert run.diagnostics.topics["marker"].dropped == {"plugin error": 21}
    assert run.estimate.state == "tracking"
    assert run.error < 0.3


@pytest.mark.parametrize(
    ("method_name", "method"),
    [
        ("learned", raise_error),
        ("learned", lambda _: {"bias": math.nan}),
        ("warnings", lambda _: "a string"),
        ("reset_tracking", raise_error),
    ],
)
def test_fault_without_a_message_is_one_warning(method_name, method, monkeypatch, caplog):
    monkeypatch.setattr(Marker, method_name, method)
    run = run_drive(start=False)
    (warning,) = run.diagnostics.warnings
    assert warning.startswith(f"plugin error: Marker.{method_name}: ")
    assert caplog.messages.count(warning) == 1
    assert run.estimate.state == "tracking"


@pytest.mark.parametrize("attribute", ["resampling_kernel", "slip_model"])
def test_failing_transition_keeps_the_particles_moving(attribute, monkeypatch):
    transition = SimpleNamespace(move=raise_error, set_increment=lambda *_: None)
    monkeypatch.setattr(MarkerObservation, attribute, transition)
    run = run_drive()
    assert "RuntimeError" in run.diagnostics.warnings[0]
    assert run.error < 1


def test_failing_sensor_does_not_block_global_localization_by_lidar():
    drive = Drive(ROUTE.until(10), Wheels(rate=10), Laser(office()), Fixes())
    run = run_drive(
        convert=lambda record: record if isinstance(record, Scan) else convert_to_marker(record),
        drive=drive,
        start=False,
        marker_fault="log_likelihood",
    )
    assert run.estimate.state == "tracking"
    assert run.error < 0.15


@pytest.mark.parametrize("base", [LidarSensor, PositionSensor])
def test_subclass_of_builtin_sensor_works(base):
    record_type = dataclass(type("Custom", (base.measurement_type,), {}))
    sensor = type("CustomSensor", (base,), {"measurement_type": record_type})
    drive = Drive(ROUTE, Wheels(rate=10), Laser(office()) if base is LidarSensor else Fixes())
    run = run_drive(
        sensor,
        lambda record: record_type(*(getattr(record, field.name) for field in fields(record))),
        drive,
        start=False,
    )
    assert (run.estimate.state, run.diagnostics.warnings) == ("tracking", [])
    assert not any(statistics.dropped for statistics in run.diagnostics.topics.values())
    assert run.error < 0.3
