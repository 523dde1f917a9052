"""Measure time to track, peak memory and output gaps when the live node receives a large map.

    python -m benchmarks.live_large_map MAP.yaml [--file]

A simulated robot is stationary in the map, with an initial pose error of 0.2 m. The time is
measured from the map's `publish`, or with --file from the request to change `map_file`, until scans
reduce the error below 0.1 m. The limits are 20 s, 1.5 GB, and Nav2's timeouts for heartbeats and
the transform. Exits with 1 if a limit is exceeded.
"""

import argparse
import math
import multiprocessing
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from bond.msg import Status
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import OccupancyGrid
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.serialization import serialize_message
from tf2_msgs.msg import TFMessage

from demo.client import Client
from demo.network import isolate_ros_domain
from demo.player import create_publishers, serialize_records, throttle_messages
from demo.poses import get_planar_pose
from demo.process import run_node
from pf_localization.formats.map_file import read_map
from pf_localization.models.geometry import Pose
from pf_localization.models.records import FREE, OCCUPIED, SECOND
from pf_localization.node.markers import build_map_message
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import START_STAMP_NS, Wheels

LIMITS = {"s to track": 20, "GB": 1.5, "s between heartbeats": 4, "s between transforms": 1}
LIDAR_MAX_RANGE = 8.0  # m


def create_stationary_drive(grid):
    """Return a drive near a corner: the sampled free cell with the longest walls in both axes."""
    range_cells, offset_cells = round(LIDAR_MAX_RANGE / grid.resolution), round(1 / grid.resolution)

    def crop_map(cell):
        top, left = np.maximum(cell - range_cells, 0)
        origin = grid.origin.compose(Pose(left * grid.resolution, top * grid.resolution))
        return replace(
            grid,
            cells=grid.cells[top : cell[0] + range_cells, left : cell[1] + range_cells],
            origin=origin,
        )

    def count_wall_cells(cell):
        occupied = crop_map(cell).cells == OCCUPIED
        return min(occupied.sum(axis=0).max(), occupied.sum(axis=1).max())

    candidate_cells = (
        np.random.default_rng(0).choice(np.argwhere(grid.cells == OCCUPIED), 200) + offset_cells
    )
    cells_in_bounds = (cell for cell in candidate_cells if (cell < grid.cells.shape).all())
    cell = max(
        (cell for cell in cells_in_bounds if grid.cells[tuple(cell)] == FREE), key=count_wall_cells
    )
    initial_pose = grid.origin.compose(Pose(*(cell[::-1] * grid.resolution).tolist()))
    laser = Laser(crop_map(cell), rate=10, reach=LIDAR_MAX_RANGE, span=math.tau)
    return Drive(Route.starting(*initial_pose).stand(40), Wheels(), laser)


def serve_map(grid, ready_event, publish_event):
    """Publish `grid` on `publish_event`. Runs in its own process, so odometry is not delayed."""
    with Client() as client:
        data = serialize_message(build_map_message(grid, "map"))
        publisher = client.get_publisher("map", OccupancyGrid)
        ready_event.set()
        publish_event.wait()
        publisher.publish(data)
        time.sleep(60)


def set_map_file(path, ready_event, publish_event):
    """Set the node's `map_file` to `path` on `publish_event`."""
    parameter = Parameter("map_file", value=str(path.resolve())).to_parameter_msg()
    with Client() as client:
        client.wait_until_active()
        service_client = client.node.create_client(SetParameters, "pf_localization/set_parameters")
        service_client.wait_for_service()
        ready_event.set()
        publish_event.wait()
        service_client.call_async(SetParameters.Request(parameters=[parameter]))
        time.sleep(60)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("map", type=Path)
    parser.add_argument("--file", action="store_true", help="set map_file instead of publishing")
    arguments = parser.parse_args()
    grid = read_map(arguments.map)
    drive, fork_context = create_stationary_drive(grid), multiprocessing.get_context("fork")
    ready_event, publish_event = fork_context.Event(), fork_context.Event()
    isolate_ros_domain()
    target, source = (set_map_file, arguments.map) if arguments.file else (serve_map, grid)
    fork_context.Process(
        target=target, args=(source, ready_event, publish_event), daemon=True
    ).start()
    messages, (x, y, yaw) = serialize_records(drive), drive.route.start
    initial_pose = {"initial_pose.x": x + 0.2, "initial_pose.y": y, "initial_pose.yaw": yaw}
    heartbeat_times, transform_times, send_time, time_to_track = [], [], None, math.inf
    with run_node(initial_pose | {"set_initial_pose": True}) as (node, client):
        client.subscribe("bond", Status, lambda _: heartbeat_times.append(time.monotonic()))
        client.subscribe("/tf", TFMessage, lambda _: transform_times.append(time.monotonic()))
        poses = client.collect_messages("amcl_pose", PoseWithCovarianceStamped)
        publishers = create_publishers(client, messages)
        client.wait_until(ready_event.is_set, "map server")
        for message in throttle_messages(messages, speed=1):
            publishers[message.topic].publish(message.data)
            if send_time is None and message.time > START_STAMP_NS + SECOND:
                send_time = time.monotonic()
                publish_event.set()
            if send_time and poses and math.dist(get_planar_pose(poses[-1])[:2], (x, y)) < 0.1:
                time_to_track = time.monotonic() - send_time
                break
        max_gaps = [
            np.diff([*times, time.monotonic()]).max()
            for times in (heartbeat_times, transform_times)
        ]
        metrics = dict(
            zip(LIMITS, (time_to_track, node.get_memory_mb("VmHWM") / 1e3, *max_gaps), strict=True)
        )
    exceeded_limits = [name for name, value in metrics.items() if value >= LIMITS[name]]
    summary = ", ".join(f"{value:.2f} {name}" for name, value in metrics.items())
    print(
        f"{grid.cells.size:,} cells: {summary}"
        + (f"  FAIL: {', '.join(exceeded_limits)}" if exceeded_limits else "")
    )
    sys.exit(bool(exceeded_limits))


if __name__ == "__main__":
    main()
