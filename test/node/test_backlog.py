"""Load shedding of queued measurements."""

import time

import numpy as np

from pf_localization.models.geometry import Pose
from pf_localization.models.records import SECOND, BeaconRange, Odometry, Scan
from pf_localization.node.backlog import MAX_QUEUE_DELAY_NS, drop_stale_measurements


def make_stamped_scan(send_time, frame):
    return send_time, Scan(send_time, "scan", frame, np.ones(1, np.float32), 0, 1, 0, 9)


def test_stale_scans_are_dropped_except_newest_per_frame():
    stamped_records = [
        make_stamped_scan(0, "rear"),
        *(make_stamped_scan(index * SECOND, "front") for index in range(5)),
    ]
    dropped = []
    kept = list(
        drop_stale_measurements(
            stamped_records, lambda topic, error: dropped.append((topic, error.reason))
        )
    )
    assert [(record.stamp, record.sensor_frame) for record in kept] == [
        (0, "rear"),
        (4 * SECOND, "front"),
    ]
    assert dropped == [("scan", "cannot keep up")] * 4


def test_slow_consumer_receives_newest_range_per_beacon_and_all_odometry():
    ranges = [BeaconRange(index, "range", "", "ab"[index % 2], 1.0) for index in range(6)]
    odometry = [Odometry(index, Pose()) for index in range(3)]
    records = drop_stale_measurements(
        [(0, record) for record in odometry + ranges], lambda *_: None
    )
    first_record = next(records)
    time.sleep(1.01 * MAX_QUEUE_DELAY_NS / SECOND)
    assert [first_record, *records] == odometry + ranges[-2:]
