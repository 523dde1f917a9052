"""Compare the live node's RMSE with that of `replay` on real recordings.

    python -m benchmarks.live_agreement DATA [--seeds 3] [--speed 100]

DATA is the directory of real recordings. Both are scored on the estimate after each measurement.
The mean RMSEs may differ by at most the range across seeds, and no RMSE may exceed the baseline
EKF's. Exits with 1 if a limit is exceeded.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import yaml
from geometry_msgs.msg import PoseWithCovarianceStamped

from demo.player import play_messages, read_bag
from demo.poses import get_trajectory
from demo.process import run_node
from pf_localization.formats.tum import read_tum
from pf_localization.models.records import SECOND
from pf_localization.offline.job import ReplayJob
from pf_localization.offline.metrics import compute_errors, compute_statistics
from pf_localization.offline.replay import replay_bag

BASELINE_EKF_RMSE = {"plaza1": 3.7, "labyrinth": 0.13}  # m


class EstimateCollector(list):
    """A replay observer that collects (stamp in s, x, y, yaw) for each measurement."""

    def on_update(self, estimate, _localizer):
        self.append((estimate.stamp / SECOND, *estimate.pose))

    def on_row(self, *_):
        pass

    on_start = on_finish = on_row


def run_replay(recording_directory, settings):
    estimates = EstimateCollector()
    with tempfile.TemporaryDirectory() as output_directory:
        replay_bag(
            ReplayJob(recording_directory / "bag", values=settings),
            Path(output_directory),
            [estimates],
        )
    return np.array(estimates)[:, 0], np.array(estimates)[:, 1:]


def run_live(recording_directory, settings, speed):
    with run_node(settings | {"use_sim_time": True}) as (_, client):
        pose_messages = client.collect_messages("pose", PoseWithCovarianceStamped)
        messages = read_bag(recording_directory / "bag")
        play_messages(client, messages, speed)
    stamps, poses = get_trajectory(pose_messages)
    is_range_stamp = np.isin(
        stamps, [message.time / SECOND for message in messages if message.topic == "range"]
    )
    return stamps[is_range_stamp], poses[is_range_stamp]


def compute_rmse(recording_directory, trajectory):
    """Return the RMSE at the stamps of `trajectory`, so that range outages are not interpolated."""
    reference = read_tum(recording_directory / "reference.tum")
    return compute_statistics(compute_errors(trajectory, reference))["rmse"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--speed", type=float, default=100)
    options, has_failed = parser.parse_args(), False
    if options.seeds < 2:
        parser.error("--seeds must be 2 or more, since the RMSE range is the tolerance")
    for name, max_rmse in BASELINE_EKF_RMSE.items():
        recording_directory = options.data.resolve() / "range" / name
        sequence = yaml.safe_load((recording_directory / "sequence.yaml").read_text())
        settings = {
            "set_initial_pose": True,
            "beacons_file": str(recording_directory / "beacons.yaml"),
        }
        settings |= {
            f"initial_pose.{axis}": value
            for axis, value in zip(("x", "y", "yaw"), sequence["initial_pose"], strict=True)
        }
        settings_by_seed = [settings | {"random_seed": seed} for seed in range(options.seeds)]
        runs = {
            "live": [
                run_live(recording_directory, seed_settings, options.speed)
                for seed_settings in settings_by_seed
            ],
            "replay": [
                run_replay(recording_directory, seed_settings) for seed_settings in settings_by_seed
            ],
        }
        errors = np.array(
            [
                [compute_rmse(recording_directory, trajectory) for trajectory in trajectories]
                for trajectories in runs.values()
            ]
        )
        for (mode, trajectories), row in zip(runs.items(), errors, strict=True):
            pose_count = min(len(stamps) for stamps, _ in trajectories)
            print(
                f"{name} {mode}: RMSE",
                *(f"{rmse:.3f}" for rmse in row),
                f"m, from {pose_count} poses",
            )
        mean_difference, seed_range = np.ptp(errors.mean(axis=1)), np.ptp(errors, axis=1).max()
        is_failure = mean_difference > seed_range or errors.max() > max_rmse
        print(
            f"{name}: the means differ by {mean_difference:.4f} m, the seeds by {seed_range:.4f} m",
            "FAIL" if is_failure else "",
        )
        has_failed |= bool(is_failure)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
