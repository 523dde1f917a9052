"""Replay unmodified third-party bags, with no option except the map."""

import math

import pytest

from pf_localization.errors import InputError
from pf_localization.formats.tum import read_tum
from pf_localization.offline.job import ReplayJob
from pf_localization.offline.replay import replay_bag


def create_job(data, name):
    bag_directory = data / "native_bags" / name
    return ReplayJob(bag_directory, map=next(bag_directory.glob("map/*.yaml"), None))


# The initial positions come from a coarse fit of the scans to the map, and are not ground truth.
@pytest.mark.parametrize(
    ("name", "row_count", "initial_position", "has_tf"),
    [
        ("tb4_scan_sqlite3", 953, (6.46, -8.91), True),  # 33 rows from TF, before /odom
        ("tb3_no_tf_ros1", 2741, (-1.91, 0.05), False),
        ("husky_gnss_ros1", 3952, None, False),
    ],
)
def test_complete_bags_reach_the_tracking_state(
    data, tmp_path, caplog, name, row_count, initial_position, has_tf
):
    summary = replay_bag(create_job(data, name), tmp_path)
    assert summary["rows"] == row_count
    assert summary["states"]["tracking"] > 0.9 * row_count
    if initial_position:
        assert math.dist(read_tum(tmp_path / "trajectory.tum")[1][5, :2], initial_position) < 0.3
    if "ros1" in name:
        assert abs(summary["learned"]["gyro_bias"]) < 0.003
    assert ("no TF at all" in caplog.text) != has_tf


@pytest.mark.parametrize(
    ("name", "expected_error"),
    [
        ("tb4_sim_amcl_mcap", "no usable scans.*Not using /amcl_pose.*Odometry on /odom"),
        ("uwb_multi_robot_sqlite3", "odom_topic=NAME.*give --beacons.*Range on /uwb"),
        ("no_odom_mcap_zstd", "no usable scans.*Twist on /cmd_vel_smoothed"),
    ],
)
def test_bags_with_missing_inputs_raise_one_error_and_log_nothing(
    data, tmp_path, caplog, name, expected_error
):
    with pytest.raises(InputError, match=expected_error):
        replay_bag(create_job(data, name), tmp_path)
    assert not caplog.records


def test_truncated_recording_is_localized_up_to_the_truncation(data, tmp_path):
    job = create_job(data, "tb4_scan_sqlite3")
    content = next(job.bag.glob("*.db3")).read_bytes()
    (bag := tmp_path / "bag_0.db3").write_bytes(content[: len(content) // 2])
    summary = replay_bag(ReplayJob(bag, map=job.map), tmp_path / "out")
    assert 400 < summary["states"]["tracking"] < 500
    assert "truncated" in summary["warnings"][0]
