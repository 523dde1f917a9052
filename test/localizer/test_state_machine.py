"""The transition table, the coasting timers, and the agreement of every output on the state."""

import logging
import math

import numpy as np
import pytest

from pf_localization.localizer import Localizer
from pf_localization.localizer.state_machine import (
    Event,
    LocalizationStateMachine,
    Phase,
    StateSettings,
)
from pf_localization.models.geometry import Covariance, Pose
from pf_localization.models.records import SECOND, InitialPose, Odometry, PositionFix

# The next phase by current phase (row) and event (column). "-" is no change.
EXPECTED_TABLE = """
.          POSE_ACCEPTED PARTICLES_SEEDED PRIOR_TOO_WIDE CONFIRMATION TIMEOUT  AMBIGUITY FAULT
SEARCHING  TRACKING      CONVERGING       -              -            -        -         -
CONVERGING TRACKING      -                -              -            -        -         SEARCHING
TRACKING   -             -                CONVERGING     -            COASTING AMBIGUOUS LOST
COASTING   TRACKING      -                CONVERGING     TRACKING     -        AMBIGUOUS LOST
UNCONFIRMED TRACKING     -                CONVERGING     TRACKING     COASTING AMBIGUOUS LOST
AMBIGUOUS  TRACKING      -                CONVERGING     TRACKING     COASTING -         LOST
LOST       TRACKING      RECOVERING       -              -            -        -         -
RECOVERING TRACKING      -                -              -            -        -         LOST
"""
START_STAMP_NS = 100 * SECOND
LIVE_START = 7_000 * SECOND  # The caller's clock is unrelated to the stamps.
TIMEOUT_NS = 3 * SECOND
FIX_COVARIANCE = Covariance.from_standard_deviations(0.1, 0.05)


def create_machine(phase=Phase.TRACKING):
    machine = LocalizationStateMachine(StateSettings(coasting_timeout=TIMEOUT_NS / SECOND))
    machine.phase = phase
    machine.restart_timers(START_STAMP_NS)
    return machine


def apply_event(phase, event):
    machine = create_machine(phase)
    machine.handle_event(event, "")
    return machine.phase


def create_fix(stamp, x=0.0):
    return PositionFix(stamp, "position", "", x, 0.0, 0.0, FIX_COVARIANCE)


def create_tracking_localizer():
    localizer = Localizer({"random_seed": 1, "set_initial_pose": True})
    localizer.feed(Odometry(START_STAMP_NS, Pose()))
    return localizer


def test_transitions_match_the_expected_table():
    (_, *events), *rows = (line.split() for line in EXPECTED_TABLE.strip().splitlines())
    expected = {(phase.name, "RESET"): "SEARCHING" for phase in Phase}
    for phase in Phase:
        expected[phase.name, "BOUND_EXCEEDED"] = "UNCONFIRMED" if phase.is_localized else phase.name
    for phase, *cells in rows:
        for event, cell in zip(events, cells, strict=True):
            expected[phase, event] = phase if cell == "-" else cell
    actual = {
        (phase.name, event.name): apply_event(phase, event).name
        for phase in Phase
        for event in Event
    }
    assert actual == expected


def test_phases_have_the_expected_published_state_and_flags():
    actual = {
        name: (phase.state, phase.has_valid_particles, phase.is_localized)
        for name, phase in Phase.__members__.items()
    }
    assert actual == {
        "SEARCHING": ("searching", False, False),
        "CONVERGING": ("searching", True, False),
        "TRACKING": ("tracking", True, True),
        "COASTING": ("coasting", True, True),
        "UNCONFIRMED": ("lost", True, True),
        "AMBIGUOUS": ("searching", True, True),
        "LOST": ("lost", False, False),
        "RECOVERING": ("lost", True, False),
    }


def test_stamps_beyond_the_timeout_give_coasting_until_a_confirmation():
    machine = create_machine()
    machine.check_timeout(START_STAMP_NS + TIMEOUT_NS)
    assert machine.phase is Phase.TRACKING
    machine.check_timeout(START_STAMP_NS + TIMEOUT_NS + 1)
    assert machine.phase is Phase.COASTING
    machine.restart_timers(START_STAMP_NS + 4 * SECOND)
    machine.check_timeout(START_STAMP_NS + 4 * SECOND)
    assert machine.phase is Phase.TRACKING


@pytest.mark.parametrize(
    ("poll_times_s", "expected"),
    [
        ([0, 3], Phase.TRACKING),
        ([0, 3.001], Phase.COASTING),
        ([0, 2, -50, -47], Phase.TRACKING),  # A backward jump restarts the timer.
        ([0, 2, -50, -46.9], Phase.COASTING),
    ],
)
def test_live_clock_times_out_while_the_stamps_stand_still(poll_times_s, expected):
    machine = create_machine()
    for time_s in poll_times_s:
        machine.record_time(LIVE_START + round(time_s * SECOND))
        machine.check_timeout(START_STAMP_NS)
    assert machine.phase is expected


@pytest.mark.parametrize(
    ("stamp", "expected"), [(START_STAMP_NS + 1, "tracking"), (START_STAMP_NS, "coasting")]
)
def test_only_a_confirmation_with_a_new_stamp_restarts_the_live_timer(stamp, expected):
    machine = create_machine()
    machine.record_time(LIVE_START)
    machine.restart_timers(stamp)
    machine.record_time(LIVE_START + 4 * SECOND)
    machine.check_timeout(stamp)
    assert machine.phase.state == expected


@pytest.mark.parametrize(("age_s", "expected"), [(1, Phase.TRACKING), (4, Phase.COASTING)])
def test_only_a_measurement_update_resolves_ambiguity(age_s, expected):
    machine = create_machine(Phase.AMBIGUOUS)
    machine.check_timeout(START_STAMP_NS + age_s * SECOND)
    assert machine.phase is Phase.AMBIGUOUS
    machine.check_timeout(START_STAMP_NS + age_s * SECOND, resolves_ambiguity=True)
    assert machine.phase is expected


@pytest.mark.parametrize(
    ("age_s", "sigma_m", "expected"), [(2, 9, "tracking"), (4, 5.32, "coasting"), (4, 5.34, "lost")]
)
def test_bound_growth_since_the_confirmation_counts_after_the_timeout(age_s, sigma_m, expected):
    machine = create_machine()
    machine.record_confirmation(START_STAMP_NS, Covariance(xx=5**2))
    machine.check_timeout(START_STAMP_NS + age_s * SECOND, lambda: Covariance(yy=sigma_m**2))
    assert machine.phase.state == expected


def test_only_a_confirmation_ends_an_exceeded_bound():
    machine, stamp = create_machine(), START_STAMP_NS + 4 * SECOND
    machine.check_timeout(stamp, lambda: Covariance(xx=1))
    machine.restart_timers(stamp)
    machine.check_timeout(stamp, Covariance)
    assert machine.phase is Phase.UNCONFIRMED
    machine.record_confirmation(stamp, Covariance())
    machine.check_timeout(stamp, Covariance)
    assert machine.phase is Phase.TRACKING


def test_each_change_of_the_published_state_is_logged_once_with_its_reason(caplog):
    caplog.set_level(logging.INFO, "pf_localization")
    machine = create_machine(Phase.SEARCHING)
    machine.handle_event(Event.PARTICLES_SEEDED, "not logged")
    machine.handle_event(Event.POSE_ACCEPTED, "first reason")
    machine.check_timeout(START_STAMP_NS + 4 * SECOND)
    machine.check_timeout(START_STAMP_NS + 5 * SECOND)
    machine.handle_event(Event.FAULT, "second reason")
    machine.handle_event(Event.PARTICLES_SEEDED, "not logged")
    machine.handle_event(Event.FAULT, "not logged")
    timeout_reason = "no measurement has confirmed the pose for coasting_timeout (3 s)"
    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("INFO", "tracking (was searching): first reason"),
        ("INFO", f"coasting (was tracking): {timeout_reason}"),
        ("WARNING", "lost (was coasting): second reason"),
    ]


def test_localizer_coasts_by_odometry_stamps_and_logs_the_contradicting_topic(caplog):
    localizer = create_tracking_localizer()
    localizer.feed(Odometry(START_STAMP_NS + 4 * SECOND, Pose()))
    assert localizer.state == "coasting"
    for stamp in range(START_STAMP_NS + 5 * SECOND, START_STAMP_NS + 15 * SECOND, SECOND // 5):
        localizer.feed(Odometry(stamp, Pose()))
        localizer.feed(create_fix(stamp, x=50.0))
    assert "lost (was coasting): measurements on position contradict the pose" in caplog.messages


def test_localizer_coasts_by_the_live_clock_until_the_next_fix():
    localizer = create_tracking_localizer()
    localizer.poll(LIVE_START)
    localizer.poll(LIVE_START + 4 * SECOND)
    assert localizer.estimate().state == "coasting"
    localizer.feed(Odometry(START_STAMP_NS + SECOND, Pose()))
    assert localizer.state == "coasting"
    (estimate,) = localizer.feed(create_fix(START_STAMP_NS + SECOND))
    assert estimate.state == "tracking"


def run_random_operations(seed):
    """Check the outputs after each of 400 random calls, and return the states that occurred."""
    random, states = np.random.default_rng(seed), set()

    def check_outputs(update=None):
        estimates = localizer.estimate(), update and update.estimate
        reported = {estimate.state for estimate in estimates if estimate}
        assert reported | {localizer.get_diagnostics().state} == {localizer.state}
        states.add(localizer.state)

    settings = {"random_seed": seed, "max_particles": 500, "coasting_timeout": 1.0}
    localizer = Localizer(settings, on_update=check_outputs)
    stamp, now, true_x = START_STAMP_NS, LIVE_START, 0.0
    weights = {"odometry": 70, "fix": 90, "poll": 20, "pose": 3, "kidnap": 2, "reset": 1, "loop": 1}
    for operation in random.choice(
        [*weights], 400, p=np.divide([*weights.values()], sum(weights.values()))
    ):
        if operation == "odometry":
            stamp += round(random.choice([0.3, 2], p=[0.95, 0.05]) * SECOND)
            localizer.feed(Odometry(stamp, Pose()))
        elif operation == "fix":
            offset_ns = round(random.uniform(-0.3, 0.3) * SECOND)
            localizer.feed(create_fix(stamp + offset_ns, random.normal(true_x, 0.1)))
        elif operation == "poll":
            now += round(random.choice([0.1, 2, -5]) * SECOND)
            localizer.poll(now)
        elif operation == "pose":
            pose = Pose(random.choice([true_x, 30, math.nan]))
            localizer.feed(InitialPose(0, pose, trusted=random.random() < 0.7))
        elif operation == "kidnap":
            true_x += 20
        elif operation == "loop":
            stamp -= 10 * SECOND
        elif localizer.get_diagnostics().update_count:
            localizer.relocalize()
        check_outputs()
    return states


def test_all_outputs_agree_on_the_state_for_random_records_and_polls():
    states = set().union(*map(run_random_operations, range(8)))
    assert states == {"searching", "tracking", "coasting", "lost"}
