import numpy as np
import pytest

from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.records import (
    SECOND,
    BeaconRange,
    InitialPose,
    Odometry,
    PointCloud,
    Scan,
    Transform,
)
from pf_localization.offline.bag.reordering import MAX_BUFFER_SIZE, sort_by_stamp

START_NS, STEP_NS = 1000 * SECOND, SECOND // 10


def sort_records(arrivals):
    return sort_by_stamp(arrivals, lambda record: isinstance(record, Odometry), START_NS)


def build_records(step_count):
    stamps = range(START_NS, START_NS + step_count * STEP_NS, STEP_NS)
    return [
        record
        for stamp in stamps
        for record in (Odometry(stamp, Pose()), BeaconRange(stamp, "r", "", "a", 1))
    ]


@pytest.mark.parametrize("seed", range(5))
def test_records_delayed_within_the_window_are_reordered(seed):
    records, rng = build_records(3000), np.random.default_rng(seed)
    max_delays_ns = {Odometry: 0.9 * SECOND, BeaconRange: 4 * SECOND}
    arrivals = sorted(
        records, key=lambda record: record.stamp + rng.uniform(0, max_delays_ns[type(record)])
    )
    assert list(sort_records(arrivals)) == records


def test_backward_clock_jump_flushes_the_buffer():
    records = build_records(30) + build_records(30)
    assert list(sort_records(records)) == records


@pytest.mark.parametrize("stamp", [0, 10**18])
def test_invalid_stamps_neither_stall_nor_reorder_other_topics(stamp):
    records, invalid_record = build_records(300), BeaconRange(stamp, "bad", "", "a", 1)
    result = list(
        sort_records([arrival for record in records for arrival in (record, invalid_record)])
    )
    assert [record for record in result if record is not invalid_record] == records
    assert result[: len(result) // 2].count(invalid_record) > 200


@pytest.mark.parametrize(
    "untimed_record",
    [
        InitialPose(0, Pose()),
        InitialPose(10**18, Pose()),
        Transform(START_NS + 250 * STEP_NS, Transform3D(), "a", "b", static=True),
    ],
)
def test_initial_poses_and_static_transforms_keep_their_arrival_order(untimed_record):
    records = build_records(300)
    records.insert(201, untimed_record)
    assert list(sort_records(records)) == records


def test_measurements_during_an_odometry_gap_keep_their_order():
    gap = range(START_NS + 10 * STEP_NS, START_NS + 200 * STEP_NS)
    records = [
        record
        for record in build_records(300)
        if not (isinstance(record, Odometry) and record.stamp in gap)
    ]
    assert list(sort_records(records)) == records


def test_buffer_is_bounded_when_the_clock_does_not_advance():
    scan, consumed = Scan(START_NS, "scan", "", np.zeros(9_900, np.float32), 0, 0, 0, 1), []
    infinite_scans = (consumed.append(1) or scan for _ in iter(int, 1))
    assert next(sort_records(infinite_scans)) is scan
    assert len(consumed) == MAX_BUFFER_SIZE // 100 + 1


def test_buffer_counts_the_whole_message_of_a_strided_cloud():
    points = np.zeros((262_144, 12), np.float32)[:, :3]  # 12.6 MB, as an Ouster's
    clouds = iter([PointCloud(stamp, "points", "", points) for stamp in range(20)])
    next(sort_by_stamp(clouds, lambda _: True, 0))
    assert next(clouds).stamp == 4
