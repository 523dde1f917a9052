"""Measure the live node's memory over a long run, with all sensor types and outputs in use.

    python -m benchmarks.live_soak [--minutes 20]

A simulated robot is played in real time. After the first 10% of the run, resident memory may vary
by 5%. Exits with 1 if a limit is exceeded.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseArray, PoseWithCovarianceStamped
from nav_msgs.msg import OccupancyGrid
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import MarkerArray

from demo.player import create_publishers, serialize_records, throttle_messages
from demo.poses import get_planar_pose
from demo.process import run_node
from pf_localization.formats.messages import stamp_of
from pf_localization.node.markers import build_map_message
from pf_localization.offline.recording import write_beacons
from pf_localization.simulation import worlds
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.scenarios import ANCHORS, GNSS
from pf_localization.simulation.sensors import Fixes, Radio, Wheels

OUTPUTS = {
    "particles": PoseArray,
    "markers": MarkerArray,
    "/tf": TFMessage,
    "/diagnostics": DiagnosticArray,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    route = Route.around(worlds.OFFICE_LAP, 60 * parser.parse_args().minutes, speed=1.0)
    laser = Laser(worlds.office(), rate=10, beams=360)
    drive = Drive(route, Wheels(on_tf=True), laser, Radio(ANCHORS), Fixes(), GNSS)
    messages, latest_messages, memory_samples = serialize_records(drive), {}, []
    with tempfile.TemporaryDirectory() as directory:
        write_beacons(beacons_path := Path(directory, "beacons.yaml"), ANCHORS)
        file_parameters = {
            "beacons_file": beacons_path,
            "saved_pose_filepath": Path(directory, "pose.json"),
        }
        with run_node(file_parameters | {"datum": GNSS.datum}) as (node, client):
            client.subscribe(
                "pose",
                PoseWithCovarianceStamped,
                lambda message: latest_messages.update(pose=message),
            )
            for topic, message_type in OUTPUTS.items():
                client.subscribe(topic, message_type, lambda _: None, raw=True)
            client.get_publisher("map", OccupancyGrid).publish(build_map_message(drive.map, "map"))
            publishers = create_publishers(client, messages)
            for message_count, message in enumerate(throttle_messages(messages, speed=1), 1):
                publishers[message.topic].publish(message.data)
                if message_count % (len(messages) // 100) == 0:
                    memory_samples.append(node.get_memory_mb())
    steady_state_samples = memory_samples[9:]
    relative_variation = max(steady_state_samples) / min(steady_state_samples) - 1
    error = math.dist(
        get_planar_pose(latest_messages["pose"])[:2],
        drive.truth(stamp_of(latest_messages["pose"].header))[:2],
    )
    print(f"{len(messages):,} messages; final position error {error:.3f} m")
    print("MB after each tenth:", *(f"{memory_mb:.1f}" for memory_mb in steady_state_samples[::10]))
    print(f"memory varied by {relative_variation:.1%} after the first tenth")
    sys.exit(relative_variation >= 0.05 or error >= 0.2)


if __name__ == "__main__":
    main()
