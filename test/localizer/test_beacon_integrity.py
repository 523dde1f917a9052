"""Fault isolation and pose acceptance with beacon ranges, on simulated drives."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
from support import localize

from pf_localization.localizer.integrity import IntegrityMonitor
from pf_localization.models.geometry import Pose
from pf_localization.models.records import BeaconRange, InitialPose, Odometry
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Radio, Wheels, stamp_to_time

LAP = (2, 2), (14, 2), (14, 8), (2, 8)
BEACONS = {"a": (0, 0, 2), "b": (16, 0, 2.5), "c": (16, 10, 2), "d": (0, 10, 1)}


def create_drive(route, wheels=None, **radio_options):
    return Drive(route, wheels or Wheels(rate=10), Radio(BEACONS, **radio_options), seed=1)


def get_warnings(run):
    return run.localizer.get_diagnostics().warnings


def get_misleading_duration(run, limit_m=1.0):
    """Return the seconds spent `tracking` with an error above `limit_m`, at 10 rows per second."""
    return np.sum((run.states == "tracking") & (run.errors > limit_m)) / 10


def swap_ids(drive, first, second, onset_s):
    names = {first: second, second: first}
    for record in drive:
        if isinstance(record, BeaconRange) and stamp_to_time(record.stamp) >= onset_s:
            yield replace(record, beacon=names.get(record.beacon, record.beacon))
        else:
            yield record


def stall_odometry(drive, start_s, end_s):
    """Hold the odometry's pose from `start_s` to `end_s`, and resume without a jump."""
    held = last = None
    for record in drive:
        if not isinstance(record, Odometry):
            yield record
            continue
        time_s, pose = stamp_to_time(record.stamp), record.pose
        if time_s <= start_s:
            held = pose
        elif time_s < end_s:
            last, pose = pose, held
        else:
            pose = held.compose(last.get_relative_pose(pose))
        yield replace(record, pose=pose)


@pytest.mark.parametrize(("pair", "onset_s"), [("ab", 0), ("ac", 0), ("bc", 12), ("bd", 12)])
def test_swapped_pair_is_named_and_corrected(pair, onset_s):
    drive = create_drive(Route.around(LAP, onset_s + 25))
    run = localize(drive, records=swap_ids(drive, *pair, onset_s))
    assert get_misleading_duration(run) == 0
    assert run.slice_time(onset_s + 15).get_state_fraction("tracking") == 1
    assert run.slice_time(onset_s + 15).rmse < 0.2
    named = [re.match(r"beacon '(.)' seems swapped with '(.)'", text) for text in get_warnings(run)]
    assert sorted(match[1] + match[2] for match in named) == [pair, pair[::-1]]


@pytest.mark.parametrize(("name", "listed"), [("c", (18, 12, 2)), ("a", (1, 2, 2))])
def test_moved_beacon_warning_has_its_estimated_position(name, listed):
    run = localize(create_drive(Route.around(LAP, 100)), beacons=BEACONS | {name: listed})
    (warning,) = get_warnings(run)
    match = re.match(rf"beacon '{name}' .* estimated position is \((\S+), (\S+)\) ±", warning)
    assert math.dist(map(float, match.groups()), BEACONS[name][:2]) < 0.3
    assert get_misleading_duration(run) == 0


def test_three_of_four_beacons_moved_gives_lost_state():
    beacons = BEACONS | {"a": (-3, -2, 2), "b": (20, 3, 2.5), "c": (15, 15, 2)}
    run = localize(create_drive(Route.around(LAP, 40)), beacons=beacons)
    assert run.get_state_fraction("lost") > 0.5
    assert run.slice_time(22).get_state_fraction("lost") == 1  # a straight path mimics one fault


def test_scale_beyond_its_physical_range_gives_lost_state():
    run = localize(create_drive(Route.around(LAP, 30), scale=1.5))
    assert run.slice_time(15).get_state_fraction("tracking") == 0
    assert run.get_state_fraction("lost") > 0


@pytest.mark.parametrize("end_s", [22, math.inf])
def test_stalled_odometry_is_named_and_pose_is_lost_until_it_resumes(end_s):
    drive = create_drive(Route.around(LAP, 45))
    run = localize(drive, records=stall_odometry(drive, 10, end_s))
    assert get_misleading_duration(run) < 1.5
    assert run.slice_time(15, min(end_s, 45)).get_state_fraction("lost") == 1
    assert get_warnings(run)[0].startswith("odometry reported no motion")
    assert run.states[-1] == ("lost" if end_s == math.inf else "tracking")
    assert run.errors[-1] < 1


def test_wheel_slip_is_named():
    run = localize(create_drive(Route.around(LAP, 40), Wheels(rate=10, slips=[(10, 16, 0.8)])))
    assert get_misleading_duration(run) < 1.5
    assert get_warnings(run)[0].startswith("odometry disagreed")
    assert run.states[-1] == "tracking"
    assert run.errors[-1] < 0.3


@pytest.mark.parametrize("offset", [(2, 0), (0, 2), (-1.4, -1.4)])
def test_wrong_initial_pose_is_rejected_and_corrected(offset):
    drive = create_drive(Route.around(LAP, 25))
    run = localize(drive, start=drive.route.start.compose(Pose(*offset)))
    assert get_misleading_duration(run) < 5  # of which 3 s are `coasting_timeout`
    assert run.states[-1] == "tracking"
    assert run.errors[-1] < 0.3
    assert not get_warnings(run)


def test_one_beacon_does_not_confirm_a_parked_initial_pose():
    drive = Drive(Route.starting(5, 5).stand(6), Wheels(rate=10), Radio({"a": (0, 0, 0)}))
    assert localize(drive).slice_time(4).get_state_fraction("coasting") == 1


@pytest.mark.parametrize(("saved_yaw", "standstill_s"), [(0, 10), (math.pi, 120)])
def test_saved_heading_is_confirmed_only_after_motion(saved_yaw, standstill_s):
    drive = create_drive(Route.starting(2, 2).stand(standstill_s).loop(LAP, 15))
    saved = InitialPose(0, Pose(2, 2, saved_yaw), trusted=False)
    run = localize(drive, start=None, records=[saved, *drive])
    assert run.slice_time(0, standstill_s).get_state_fraction("searching") == 1
    assert run.states[-1] == "tracking"
    assert run.yaw_errors[run.states == "tracking"].max() < 0.6


def test_monitor_receives_finite_ratios_and_detects_a_kidnap_across_topics(monkeypatch):
    ratios, update = [], IntegrityMonitor.update

    def record_ratio(monitor, topic, stamp_ns, result, *arguments):
        ratios.append(result.log_likelihood_ratio)
        return update(monitor, topic, stamp_ns, result, *arguments)

    monkeypatch.setattr(IntegrityMonitor, "update", record_ratio)
    drive = create_drive(Route.around(LAP, 8).kidnap(12, 7, 2).move(2))
    records = [
        replace(record, topic=record.beacon) if isinstance(record, BeaconRange) else record
        for record in drive
    ]
    run = localize(drive, records=records)
    assert run.slice_time(0, 8).get_state_fraction("tracking") == 1
    assert run.slice_time(8, 10).get_state_fraction("lost") > 0
    assert np.isfinite(ratios).all()
