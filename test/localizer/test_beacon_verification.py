"""Global localization from ranges with a faulty beacon file, on simulated drives."""

import math
from dataclasses import replace

import pytest
from support import localize

from pf_localization.models.geometry import Pose
from pf_localization.models.records import BeaconRange, InitialPose
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Radio, Wheels, stamp_to_time

LAP = (2, 2), (14, 2), (14, 8), (2, 8)
IRREGULAR = {"a": (0, 1, 2), "b": (17, 0, 2), "c": (20, 12, 2), "d": (4, 10, 2)}
RECTANGLE = {"a": (0, 0, 2), "b": (20, 0, 2), "c": (20, 12, 2), "d": (0, 12, 2)}
SQUARE = {"a": (0, 0, 2), "b": (18, 0, 2), "c": (18, 18, 2), "d": (0, 18, 2)}


def create_drive(beacons, duration_s):
    return Drive(Route.around(LAP, duration_s), Wheels(rate=10), Radio(beacons), seed=1)


def swap_positions(beacons, first, second):
    return beacons | {first: beacons[second], second: beacons[first]}


def insert_true_pose(drive, time_s):
    records = list(drive)
    index = next(i for i, record in enumerate(records) if stamp_to_time(record.stamp) > time_s)
    stamp = records[index].stamp
    return [*records[: index + 1], InitialPose(stamp, drive.truth(stamp)), *records[index + 1 :]]


def get_warnings(run):
    return run.localizer.get_diagnostics().warnings


def get_swapped_names(run):
    return "".join(sorted(text.split("'")[1] for text in get_warnings(run) if "swapped" in text))


def assert_converged(run):
    assert run.states[-1] == "tracking"
    assert run.errors[run.states == "tracking"].max() < 1


@pytest.mark.parametrize(
    ("beacons", "pair", "duration_s"),
    [(IRREGULAR, "ab", 12), (IRREGULAR, "ac", 12), (IRREGULAR, "ad", 12), (RECTANGLE, "ab", 35)],
)
def test_unique_swap_is_corrected_without_initial_pose(beacons, pair, duration_s):
    listed = swap_positions(beacons, *pair)
    run = localize(create_drive(beacons, duration_s), start=None, beacons=listed)
    assert_converged(run)
    assert get_swapped_names(run) == pair


def test_ambiguous_swap_keeps_searching_until_initial_pose():
    drive, listed = create_drive(RECTANGLE, 45), swap_positions(RECTANGLE, "a", "c")
    run = localize(drive, start=None, beacons=listed)
    assert set(run.states) == {"searching"}
    (warning,) = get_warnings(run)
    assert warning.startswith("the beacon file is inconsistent")

    run = localize(drive, start=None, beacons=listed, records=insert_true_pose(drive, 10))
    assert_converged(run)
    assert get_swapped_names(run) == "ac"


def test_mirrored_pose_is_not_accepted_again_after_a_turn():
    listed = swap_positions(SQUARE, "a", "c")
    run = localize(create_drive(SQUARE, 60), start=None, beacons=listed)
    assert run.slice_time(32).get_state_fraction("tracking") == 0


def test_initial_pose_clears_a_wrong_isolation():
    drive, listed = create_drive(RECTANGLE, 30), swap_positions(RECTANGLE, "a", "c")
    x, y, yaw = drive.route.start
    rotated = Pose(20 - x, 12 - y, yaw + math.pi)  # fits a swap of b and d
    run = localize(drive, start=rotated, beacons=listed, records=insert_true_pose(drive, 15))
    assert run.slice_time(12, 14).errors.min() > 3
    assert_converged(run.slice_time(16))
    assert get_swapped_names(run) == "ac"


def add_nlos_excess(drive, name, excess_m):
    for record in drive:
        is_blocked = isinstance(record, BeaconRange) and record.beacon == name
        yield replace(record, distance=record.distance + excess_m) if is_blocked else record


def test_global_localization_converges_with_a_moved_beacon():
    listed = IRREGULAR | {"d": (-4, 16, 2)}
    assert_converged(localize(create_drive(IRREGULAR, 20), start=None, beacons=listed))


def test_global_localization_converges_with_an_nlos_beacon():
    drive = create_drive(IRREGULAR, 20)
    assert_converged(localize(drive, start=None, records=add_nlos_excess(drive, "c", 3)))


@pytest.mark.parametrize(("position", "excess_m"), [((2, 4, 2), 0), (IRREGULAR["a"], 3)])
def test_fault_absorbed_at_the_start_is_attributed_to_the_faulty_beacon(position, excess_m):
    """At first, all four ranges fit a pose 2 m off with a scale error of 6 to 12%."""
    drive, listed = create_drive(IRREGULAR, 40), IRREGULAR | {"a": position}
    run = localize(drive, start=None, beacons=listed, records=add_nlos_excess(drive, "a", excess_m))
    assert_converged(run.slice_time(30))
    assert [text.split("'")[1] for text in get_warnings(run)] == ["a"]


def test_ranges_before_a_kidnap_do_not_delay_verification():
    route = Route.starting(3, 3).stand(4).kidnap(12, 7, 2).stand(3).move(4, turn=1, seconds=8)
    assert_converged(localize(Drive(route, Wheels(rate=10), Radio(IRREGULAR)), start=None))
