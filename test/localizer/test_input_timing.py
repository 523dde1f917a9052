"""Inputs that are late, early, repeated, reset or missing."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support import localize

from pf_localization.localizer import Localizer
from pf_localization.localizer.measurement_queue import MAX_QUEUE_LENGTH
from pf_localization.models.geometry import Covariance, Pose, Transform3D
from pf_localization.models.records import (
    SECOND,
    InitialPose,
    Odometry,
    PositionFix,
    Scan,
    Transform,
)
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Wheels, mount, stamp_to_time, time_to_stamp
from pf_localization.simulation.worlds import OFFICE_LAP, office, symmetric_room

OFFICE = office()
LAP = Route.around(OFFICE_LAP, 30)
DRIVE = Drive(LAP, Wheels(), Laser(OFFICE, mount=mount(0.2)), seed=1)
SHORT_DRIVE = Drive(LAP.until(4), *DRIVE.sensors, seed=1)


@cache
def get_baseline_poses():
    return localize(SHORT_DRIVE).poses


def modify_records(record_type, change, records=DRIVE):
    return [change(record) if isinstance(record, record_type) else record for record in records]


def delay_records(record_type, seconds, records=DRIVE):
    return sorted(
        records,
        key=lambda record: record.stamp + isinstance(record, record_type) * seconds * SECOND,
    )


def feed_records(records, settings=None, **options):
    localizer = Localizer({"random_seed": 1, **(settings or {})}, **options)
    return localizer, [estimate for record in records for estimate in localizer.feed(record)]


def get_drops(localizer, topic):
    return localizer.get_diagnostics().topics[topic].dropped


def test_the_same_seed_gives_the_same_estimates():
    first, same_seed, other_seed = (
        localize(SHORT_DRIVE, {"random_seed": seed}).poses for seed in (1, 1, 2)
    )
    assert np.array_equal(first, same_seed)
    assert not np.array_equal(first, other_seed)


def test_every_measurement_gets_a_pose_with_its_stamp():
    _, estimates = feed_records([OFFICE, InitialPose(0, LAP.start), *SHORT_DRIVE])
    assert [estimate.stamp for estimate in estimates] == [
        record.stamp for record in SHORT_DRIVE if isinstance(record, Scan)
    ]


@pytest.mark.parametrize(
    ("record_type", "seconds"), [(Odometry, 0.05), (Odometry, 0.6), (Scan, 0.8)]
)
def test_scans_are_applied_at_their_stamps_whichever_comes_first(record_type, seconds):
    run = localize(DRIVE, records=delay_records(record_type, seconds))
    assert run.slice_time(2).rmse < 0.04
    assert not get_drops(run.localizer, "scan")


def test_scans_out_of_order_are_applied_at_their_stamps():
    def get_arrival_time(record):
        is_late = isinstance(record, Scan) and round(5 * stamp_to_time(record.stamp)) % 2
        return record.stamp + is_late * 0.7 * SECOND

    run = localize(DRIVE, {"update_min_d": 0}, records=sorted(DRIVE, key=get_arrival_time))
    assert run.rmse < 0.04
    assert run.localizer.get_diagnostics().topics["scan"].fit > 0.97


@pytest.mark.parametrize(
    ("stamp", "reason", "expected_text"),
    [
        (lambda _: 0, "too old", "s behind"),
        (lambda stamp: stamp - 3 * SECOND, "too old", "3.000 s behind"),
        (lambda stamp: stamp + 3 * SECOND, "ahead of the odometry", "both clocks"),
        (lambda _: time_to_stamp(1e6), "ahead of the odometry", "both clocks"),
    ],
)
def test_a_badly_stamped_sensor_is_reported_and_dropped(stamp, reason, expected_text, caplog):
    drive = Drive(LAP, *DRIVE.sensors, Fixes(), seed=1)
    records = modify_records(PositionFix, lambda fix: replace(fix, stamp=stamp(fix.stamp)), drive)
    run = localize(drive, records=records)
    assert run.rmse < 0.04
    assert get_drops(run.localizer, "position")[reason] > 130
    assert any("position" in line and expected_text in line for line in caplog.messages)
    assert len(caplog.messages) <= 2


def test_queue_length_is_bounded():
    localizer, _ = feed_records(
        PositionFix(5, "position", "", 0, 0) for _ in range(MAX_QUEUE_LENGTH + 7)
    )
    assert get_drops(localizer, "position") == {"no odometry": 7}


def test_odometry_comes_from_tf_alone():
    drive = Drive(LAP, Wheels(on_topic=False, on_tf=True), Laser(OFFICE), seed=1)
    assert localize(drive).rmse < 0.04


def test_map_to_odom_completes_tf_where_the_topic_differs():
    def generate_records():
        for record in DRIVE:
            yield record
            if isinstance(record, Odometry):
                fused[record.stamp] = Pose(3, -1, 0.7).compose(record.pose)
                transform = Transform3D.from_pose(fused[record.stamp])
                yield Transform(record.stamp, transform, "odom", "base_link")

    fused = {}
    _, estimates = feed_records([OFFICE, InitialPose(0, LAP.start), *generate_records()])
    for estimate in estimates:
        through_tf = estimate.map_to_odom.compose(fused[estimate.stamp])
        assert through_tf == pytest.approx(estimate.pose, abs=1e-6)


def test_a_recorded_map_to_odom_is_ignored():
    wrong = Transform(time_to_stamp(0), Transform3D((9, 9, 0)), "map", "odom")
    assert np.array_equal(
        localize(SHORT_DRIVE, records=[wrong, *SHORT_DRIVE]).poses, get_baseline_poses()
    )


def test_a_base_frame_apart_from_the_odometrys_child():
    link = Transform(0, mount(-0.5), "base_link", "rear_axle", static=True)
    start = LAP.start.compose(Pose(-0.5))
    run = localize(DRIVE, {"base_frame_id": "/rear_axle"}, start=start, records=[link, *DRIVE])
    assert run.localizer.base_frame == "rear_axle"
    assert run.errors == pytest.approx(0.5, abs=0.1)


def test_a_base_frame_that_tf_lacks_is_named_and_replaced(caplog):
    run = localize(DRIVE, {"base_frame_id": "base_footprint"})
    assert run.rmse < 0.04
    assert sum("base_footprint" in line for line in caplog.messages) == 1


def test_a_fix_in_another_frame_is_transformed_to_the_global_frame():
    drive, world = Drive(LAP, Wheels(), Fixes(sigma=0.05)), Pose(5, -2, 1)

    def to_world_frame(fix):
        x, y, _ = world.get_relative_pose(Pose(fix.x, fix.y))
        return replace(fix, x=x, y=y, frame="world")

    link = Transform(0, Transform3D.from_pose(world), "map", "world", static=True)
    assert (
        localize(drive, records=[link, *modify_records(PositionFix, to_world_frame, drive)]).rmse
        < 0.1
    )


def test_a_missing_mount_is_the_identity_only_without_any_tf(caplog):
    drive = Drive(LAP, Wheels(), Laser(OFFICE), seed=1)
    without_tf = [record for record in drive if not isinstance(record, Transform)]
    assert localize(drive, records=without_tf).rmse < 0.04
    assert sum("no TF at all" in line for line in caplog.messages) == 1

    other = Transform(0, Transform3D(), "base_link", "camera", static=True)
    localizer = localize(drive, records=[other, *without_tf]).localizer
    assert get_drops(localizer, "scan") == {"no transform": 151}
    assert localizer.get_diagnostics().missing_inputs == ["TF from 'base_link' to 'laser'"]


def test_a_mount_that_comes_late_is_waited_for():
    run = localize(DRIVE, start=None, records=delay_records(Transform, 0.5))
    assert run.slice_time(1).rmse < 0.04
    assert not get_drops(run.localizer, "scan")


@pytest.mark.parametrize(
    ("missing_type", "expected_text"),
    [(type(OFFICE), "a map"), (Odometry, "odometry"), (Scan, "a scan")],
)
def test_a_missing_input_is_named(missing_type, expected_text):
    localizer, _ = feed_records(
        record for record in [OFFICE, *SHORT_DRIVE] if not isinstance(record, missing_type)
    )
    assert [expected_text in name for name in localizer.get_diagnostics().missing_inputs] == [True]


@pytest.mark.parametrize("pause", [0, 3])
@pytest.mark.parametrize("new_origin", [Pose(), Pose(100, -50, 2)])
def test_odometry_that_restarts_leaves_the_pose(new_origin, pause):
    route = Route.starting(0, 0, speed=1).through((20, 5)).stand(4).move(5)
    drive = Drive(route, Wheels(noise=0))
    reset = next(record for record in drive if stamp_to_time(record.stamp) > 24.5)
    records = [
        record
        if record.stamp < reset.stamp
        else replace(record, pose=new_origin.compose(reset.pose.get_relative_pose(record.pose)))
        for record in drive
        if not 0 < reset.stamp - record.stamp < pause * SECOND
    ]
    run = localize(drive, records=records)
    assert run.errors.max() < 0.01
    last = run.localizer.estimate()
    assert last.map_to_odom.compose(records[-1].pose) == pytest.approx(last.pose)


def test_stamps_in_bursts_and_gaps_are_no_reset():
    drive = Drive(Route.starting(0, 0, speed=2).move(60), Wheels(noise=0, rate=5))
    records = [
        replace(record, stamp=time_to_stamp(index // 5 + index % 5 * 1e-4))
        for index, record in enumerate(drive)
        if not 50 < index < 100
    ]
    assert localize(drive, records=records).poses[-1, 0] == pytest.approx(60)


def test_a_bag_that_loops_restarts_and_logs_once(caplog):
    records = list(DRIVE)
    localizer, estimates = feed_records([OFFICE, InitialPose(0, LAP.start), *records, *records])
    assert sum("clock went back" in line for line in caplog.messages) == 1
    assert len(estimates) > 295
    for estimate in estimates:
        error = np.hypot(*estimate.pose.get_relative_pose(DRIVE.truth(estimate.stamp))[:2])
        assert estimate.state != "tracking" or error < 0.1
    assert localizer.state == "tracking"


@pytest.mark.parametrize("jump", [-60, 3600])
def test_a_clock_that_is_set_keeps_the_pose(jump):
    records = [
        replace(record, stamp=record.stamp + jump * SECOND)
        if record.stamp > time_to_stamp(10)
        else record
        for record in DRIVE
    ]
    _, estimates = feed_records([OFFICE, InitialPose(0, LAP.start), *records])
    assert {estimate.state for estimate in estimates} == {"tracking"}
    assert estimates[-1].pose == pytest.approx(LAP.end, abs=0.05)


@pytest.mark.parametrize("stamp", [0, time_to_stamp(1e6)])
def test_single_outlier_odometry_stamp_is_tolerated(stamp):
    records = modify_records(
        Odometry,
        lambda record: (
            replace(record, stamp=stamp) if record.stamp == time_to_stamp(10) else record
        ),
    )
    _, estimates = feed_records([OFFICE, InitialPose(0, LAP.start), *records])
    assert len(estimates) > 148
    for estimate in estimates:
        assert estimate.pose[:2] == pytest.approx(DRIVE.truth(estimate.stamp)[:2], abs=0.1)


def test_sensor_outage_gives_coasting_with_growing_covariance():
    drive = Drive(LAP, Wheels(), Laser(OFFICE, active=lambda time, _: not 10 < time < 20), seed=1)
    run = localize(drive)
    outage = run.slice_time(13.1, 19.9)
    assert outage.get_state_fraction("coasting") == 1
    assert outage.major_axis_sigmas[-1] > 1.3 * outage.major_axis_sigmas[0]
    assert run.slice_time(20).get_state_fraction("tracking") == 1

    run.localizer.poll(50 * SECOND)
    assert run.localizer.state == "tracking"
    run.localizer.poll(54 * SECOND)
    assert run.localizer.state == "coasting"


def test_live_a_measurement_just_ahead_of_the_odometry_does_not_wait():
    records = [
        InitialPose(0, Pose()),
        *(Odometry(time_to_stamp(k / 50), Pose(k / 50)) for k in range(5)),
    ]
    just_ahead, far_ahead = (
        PositionFix(time_to_stamp(time), "position", "", time, 0) for time in (0.095, 0.2)
    )
    with ThreadPoolExecutor(1) as executor:
        _, estimates = feed_records([*records, just_ahead, far_ahead], executor=executor)
    assert [estimate.stamp for estimate in estimates] == [just_ahead.stamp]
    assert estimates[0].odometry.x == pytest.approx(0.095)
    assert not feed_records([*records, just_ahead])[1]


def test_an_initial_pose_is_propagated_from_its_stamp():
    records = [record for record in DRIVE if isinstance(record, Odometry)][:101]
    localizer, _ = feed_records([*records, InitialPose(time_to_stamp(3), LAP.get_pose(3))])
    assert localizer.estimate().pose == pytest.approx(LAP.get_pose(5), abs=0.06)


@pytest.mark.parametrize("variance", [0.0, float("nan"), float("inf"), -1.0])
def test_an_initial_pose_without_a_usable_covariance_gets_the_default(variance):
    initial_pose = InitialPose(0, Pose(1, 2, -3.1415), Covariance(*[variance] * 6))
    localizer, _ = feed_records([initial_pose, Odometry(1, Pose())])
    assert localizer.estimate().covariance.major_axis_sigma == pytest.approx(0.2)
    assert localizer.sample_particles(1000)[0].std() == pytest.approx(0.2, rel=0.1)


@pytest.mark.parametrize(
    ("invalid", "expected_text"),
    [
        (InitialPose(0, Pose(float("nan"))), "not finite"),
        (InitialPose(0, Pose(), frame="odom"), "give initial poses in 'map'"),
        (InitialPose(0, Pose(500, 7)), "off the map"),
        (replace(OFFICE, resolution=0.0), "bad map resolution"),
        (replace(OFFICE, cells=OFFICE.cells[:0]), "bad map size"),
        (replace(OFFICE, origin=Pose(float("nan"))), "bad map origin"),
        (
            Scan(time_to_stamp(2), "scan", "laser", np.ones(0, np.float32), 0, 0.1, 0, 9),
            "bad scan size",
        ),
        (
            Scan(time_to_stamp(2), "scan", "laser", np.ones(9, np.float32), 0, 0.0, 0, 9),
            "bad scan angles",
        ),
        (
            Scan(time_to_stamp(2), "scan", "laser", np.ones(9, np.float32), 0, 0.1, 0, 0),
            "bad scan limits",
        ),
        (
            Transform(0, Transform3D(rotation=(0, 0, 0, 0)), "base_link", "laser", True),
            "bad transform",
        ),
    ],
)
def test_a_bad_message_is_named_and_changes_nothing(invalid, expected_text, caplog):
    records = list(SHORT_DRIVE)
    records.insert(len(records) // 2, invalid)
    with caplog.at_level(logging.WARNING):
        run = localize(SHORT_DRIVE, records=records)
    assert [expected_text in line for line in caplog.messages] == [True]
    assert np.array_equal(run.poses, get_baseline_poses())


def test_a_republished_map_keeps_the_pose():
    records = list(SHORT_DRIVE)
    records.insert(len(records) // 2, replace(OFFICE))
    assert np.array_equal(localize(SHORT_DRIVE, records=records).poses, get_baseline_poses())


@pytest.mark.parametrize("order", [1, -1])
def test_a_new_map_and_its_pose_may_come_in_either_order(order):
    room = symmetric_room()
    moved = replace(room, origin=Pose(100, 0).compose(room.origin))
    records = list(Drive(Route.starting(1.5, 1.5).stand(3), Wheels(), Laser(room)))
    updates = [moved, InitialPose(0, Pose(101.5, 1.5))][::order]
    old = [room, InitialPose(0, Pose(1.5, 1.5))]
    localizer, _ = feed_records(
        [*old, *records[:20], updates[0], *records[20:30], updates[1], *records[30:]]
    )
    assert localizer.state == "tracking"
    assert localizer.estimate().pose == pytest.approx((101.5, 1.5, 0), abs=0.03)


def test_first_map_only():
    localizer, _ = feed_records([OFFICE, symmetric_room()], {"first_map_only": True})
    assert localizer.map is OFFICE


def test_new_settings_keep_the_estimate():
    records = list(DRIVE)
    localizer, _ = feed_records([OFFICE, InitialPose(0, LAP.start), *records[:400]])
    localizer.reconfigure(
        localizer.settings.with_overrides({"min_particles": 50, "max_particles": 80})
    )
    assert {estimate.state for record in records[400:] for estimate in localizer.feed(record)} == {
        "tracking"
    }
    assert localizer.get_diagnostics().particle_count <= 80


def test_old_initial_pose_gives_coasting_at_once():
    records = [record for record in DRIVE if isinstance(record, Odometry)][:161]
    localizer, _ = feed_records([*records, InitialPose(time_to_stamp(3), LAP.get_pose(3))])
    assert localizer.state == localizer.estimate().state == "coasting"


def test_initial_pose_off_the_map_does_not_discard_a_search():
    room = symmetric_room()
    records = Drive(Route.starting(1.5, 1.5).stand(1), Wheels(), Laser(room))
    localizer, _ = feed_records([room, *records, InitialPose(0, Pose(500, 7))])
    assert len(localizer.get_hypotheses()) == 2
