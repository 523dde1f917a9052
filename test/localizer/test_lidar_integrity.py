"""Acceptance of a global lidar match, and the detection of wrong extrinsics."""

import math
from dataclasses import replace

import pytest
from support import localize

from pf_localization.models.records import Transform
from pf_localization.simulation import worlds
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels, mount, stamp_to_time

pytestmark = pytest.mark.usefixtures("without_scale_search")

OFFICE = worlds.office()
LAP = Route.around(worlds.OFFICE_LAP, 25, speed=1)


def create_drive(world=OFFICE, route=LAP, seed=1, **lidar_options):
    return Drive(route, Wheels(), Laser(world, **lidar_options), seed=seed)


@pytest.mark.parametrize(
    "wrong_map",
    [worlds.symmetric_room(), replace(OFFICE, cells=OFFICE.cells[::-1]), worlds.warehouse(600)],
)
def test_no_pose_is_accepted_on_another_map(wrong_map):
    run = localize(create_drive(), start=None, map=wrong_map)
    assert set(run.states) == {"searching"}


def test_parked_robot_starts_at_once_on_a_good_map():
    run = localize(create_drive(route=Route.starting(16, 2, 2).stand(1)), start=None)
    assert run.get_state_fraction("tracking") == 1
    assert run.errors.max() < 0.05


@pytest.mark.parametrize("seed", range(2))
def test_driving_robot_is_found_on_an_outdated_map(seed):
    drive = create_drive(worlds.rearranged(OFFICE, 0.5, LAP, seed), seed=seed)
    run = localize(drive, start=None, map=OFFICE)
    assert run.slice_time(10).get_state_fraction("tracking") == 1
    assert run.errors[run.states == "tracking"].max() < 0.3


@pytest.mark.parametrize(
    ("wrong_mount", "remedy", "detection_s"),
    [
        (mount(yaw=math.pi), "about 180°", 3),
        (mount(yaw=math.pi / 2), "about 90°", 3),
        (mount(yaw=math.pi / 4), "about 45°", 3),
        (mount(yaw=-1.4), "about 90°", 3),
        (
            mount(roll=math.pi),
            "roll",
            10,
        ),  # A mirror image differs only in a turn, the first at 8 s.
    ],
)
def test_wrong_extrinsics_are_named_and_never_tracked(wrong_mount, remedy, detection_s):
    drive = create_drive(route=LAP.until(detection_s + 8), mount=mount(), span=math.tau)
    records = [
        replace(record, transform=wrong_mount) if isinstance(record, Transform) else record
        for record in drive
    ]
    run = localize(drive, records=records)
    (warning,) = [text for text in run.localizer.get_diagnostics().warnings if "extrinsics" in text]
    assert remedy in warning
    assert set(run.slice_time(detection_s).states) == {"lost"}


def test_driving_backward_is_no_mount_error():
    run = localize(create_drive(route=Route.starting(12, 7, speed=1).move(-8)))
    assert run.get_state_fraction("tracking") == 1


def test_parked_robot_recovers_when_the_extrinsics_are_corrected():
    drive = create_drive(route=Route.starting(11, 2, speed=1).move(5).stand(4), mount=mount())

    def generate_records():
        correct = None
        for record in drive:
            if isinstance(record, Transform):
                correct, record = record, replace(record, transform=mount(yaw=math.pi))
            elif correct and stamp_to_time(record.stamp) > 7:
                yield correct
                correct = None
            yield record

    run = localize(drive, start=None, records=generate_records())
    assert run.slice_time(6, 7).get_state_fraction("lost") == 1
    assert run.slice_time(8).get_state_fraction("tracking") == 1
    assert run.errors[-1] < 0.05
