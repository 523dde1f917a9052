"""Play a simulated robot's bag into the node, and print and plot the position error."""

import argparse
from pathlib import Path

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from matplotlib.figure import Figure
from nav_msgs.msg import Odometry
from rclpy.serialization import deserialize_message

from demo.player import SerializedMessage, play_messages, read_bag
from demo.poses import get_trajectory
from demo.process import run_node
from pf_localization.formats.map_file import read_map
from pf_localization.formats.tum import read_tum
from pf_localization.models.geometry import Pose
from pf_localization.models.records import FREE, OCCUPIED, OccupancyMap
from pf_localization.offline.metrics import Trajectory, compute_errors, compute_statistics

RECORDING_DIRECTORY = Path(__file__).with_name("bags") / "laser"
PLAYBACK_SPEED = 10
COLORS = {"dead reckoning": "tab:orange", "pf_localization": "tab:blue"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m demo", description=__doc__)
    parser.add_argument("--picture", type=Path, default=Path("out/demo.png"))
    image_path = parser.parse_args().picture

    messages, ground_truth = (
        read_bag(RECORDING_DIRECTORY / "bag"),
        read_tum(RECORDING_DIRECTORY / "reference.tum"),
    )
    duration = ground_truth[0][-1] - ground_truth[0][0]
    print(f"Playing {duration:.0f} s of simulated odometry and scans at {PLAYBACK_SPEED}x speed.")
    print("The node gets the map and no initial pose; dead reckoning starts at the true pose.\n")
    trajectories = {
        "dead reckoning": compute_dead_reckoning(messages, Pose(*ground_truth[1][0])),
        "pf_localization": run_localization(messages),
    }
    print(f"{'position error':18}{'RMSE':>9}{'max':>10}")
    for name, trajectory in trajectories.items():
        statistics = compute_statistics(compute_errors(ground_truth, trajectory))
        print(f"{name:18}{statistics['rmse']:7.3f} m{statistics['max']:8.3f} m")
    image_path.parent.mkdir(parents=True, exist_ok=True)
    plot_results(read_map(RECORDING_DIRECTORY / "map.yaml"), ground_truth, trajectories).savefig(
        image_path, dpi=110
    )
    print(f"\nPlot: {image_path}")


def run_localization(messages: list[SerializedMessage]) -> Trajectory:
    """Return the trajectory on `amcl_pose`, which holds only poses valid for navigation."""
    parameters = {
        "use_sim_time": True,
        "map_file": RECORDING_DIRECTORY / "map.yaml",
        "random_seed": 1,
    }
    with run_node(parameters) as (_, client):
        poses = client.collect_messages("amcl_pose", PoseWithCovarianceStamped)
        play_messages(client, messages, PLAYBACK_SPEED)
        return get_trajectory(client.wait_until(lambda: poses, "pose"))


def compute_dead_reckoning(messages: list[SerializedMessage], initial_pose: Pose) -> Trajectory:
    odometry = [
        deserialize_message(message.data, Odometry)
        for message in messages
        if message.topic == "odom"
    ]
    stamps, poses = get_trajectory(odometry)
    first_pose = Pose(*poses[0])
    return stamps, np.array(
        [initial_pose.compose(first_pose.get_relative_pose(Pose(*pose))) for pose in poses]
    )


def plot_results(
    grid: OccupancyMap, ground_truth: Trajectory, trajectories: dict[str, Trajectory]
) -> Figure:
    figure = Figure(figsize=(11, 4.7), tight_layout=True)
    map_axes, error_axes = figure.subplots(1, 2, gridspec_kw={"width_ratios": [3, 2]})
    height, width = np.multiply(grid.cells.shape, grid.resolution)
    left, bottom, _ = grid.origin
    gray_levels = np.select([grid.cells == FREE, grid.cells == OCCUPIED], [1.0, 0.0], 0.8)
    extent = left, left + width, bottom, bottom + height
    map_axes.imshow(gray_levels, cmap="gray", origin="lower", extent=extent)
    map_axes.plot(*ground_truth[1].T[:2], color="0.75", linewidth=6, label="ground truth")
    for name, trajectory in trajectories.items():
        errors = compute_errors(ground_truth, trajectory)
        map_axes.plot(*trajectory[1].T[:2], color=COLORS[name], label=name)
        error_axes.plot(
            errors.stamps - ground_truth[0][0], errors.position, color=COLORS[name], label=name
        )
    map_axes.set(xlabel="x (m)", ylabel="y (m)")
    map_axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncol=3, frameon=False)
    error_axes.set(xlabel="time (s)", ylabel="position error (m)")
    return figure


if __name__ == "__main__":
    main()
