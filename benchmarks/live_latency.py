"""Measure the live node's end-to-end latency, CPU load and memory.

    python -m benchmarks.live_latency [--seconds 30] [--case TEXT]

A simulated robot is played in real time, with `particles` subscribed. Latency is measured from the
client's `publish` to its pose callback. Each sensor is run with odometry that already covers its
stamps, and with stamps ahead of the newest odometry. Exits with 1 if a limit is exceeded.
"""

import argparse
import math
import sys
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from geometry_msgs.msg import PoseArray, PoseWithCovarianceStamped
from nav_msgs.msg import OccupancyGrid

from demo.player import create_publishers, serialize_records, throttle_messages
from demo.process import run_node
from pf_localization.formats.messages import stamp_of
from pf_localization.models.records import SECOND
from pf_localization.node.markers import build_map_message
from pf_localization.simulation import worlds
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.inertial import InertialSensor
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import START_STAMP_NS, Fixes, Sensor, Wheels

WARM_UP_S = 3
FIXED_PARTICLE_COUNT = {"min_particles": 2000, "max_particles": 2000}
FIX_LIMITS = {"median ms": 2, "p99 ms": 5, "MB": 150, "% without a pose": 1}
SCAN_LIMITS = {"p99 ms": 5, "% of a core": 15, "% without a pose": 1}


class Case(NamedTuple):
    """The messages of `sensor` are sent `delay` s after their stamps."""

    sensor: Sensor
    parameters: dict
    delay: float
    limits: dict
    other_sensors: tuple = ()
    is_moving: bool = True


def measure_latency(case, duration):
    """Return the metrics of `case` over `duration` s."""
    sensor, parameters, delay, *_ = case
    route_duration = duration + WARM_UP_S + 0.1
    route = Route.around(worlds.OFFICE_LAP, route_duration, speed=1.0)
    if not case.is_moving:
        route = Route.starting(*route.start).stand(route_duration)
    drive = Drive(route, Wheels(rate=50), sensor, *case.other_sensors)
    delay_ns = round(delay * SECOND)
    messages = [
        message._replace(time=message.time + delay_ns) if message.topic == sensor.topic else message
        for message in serialize_records(drive)
    ]
    messages.sort(key=lambda message: message.time)
    initial_pose = {"set_initial_pose": True, "initial_pose.x": 2, "initial_pose.y": 7}
    send_times, receive_times, initial_usage = {}, {}, None

    def on_pose(pose):
        receive_times[stamp_of(pose.header)] = time.perf_counter()

    with run_node(initial_pose | parameters) as (node, client):
        client.subscribe("pose", PoseWithCovarianceStamped, on_pose)
        client.subscribe("particles", PoseArray, lambda _: None, raw=True)
        if drive.map:
            client.get_publisher("map", OccupancyGrid).publish(build_map_message(drive.map, "map"))
        publishers = create_publishers(client, messages)
        for message in throttle_messages(messages, speed=1):
            if (
                message.topic == sensor.topic
                and 0 <= (message.time - START_STAMP_NS) / SECOND - WARM_UP_S < duration
            ):
                initial_usage = initial_usage or (node.get_cpu_time(), time.monotonic())
                send_times[message.time - delay_ns] = time.perf_counter()
            publishers[message.topic].publish(message.data)
        cpu_load = (node.get_cpu_time() - initial_usage[0]) / (time.monotonic() - initial_usage[1])
        peak_memory_mb = node.get_memory_mb("VmHWM")
    latencies_ms = [
        1e3 * (receive_times[stamp] - send_times[stamp])
        for stamp in send_times
        if stamp in receive_times
    ]
    return {
        "median ms": np.median(latencies_ms),
        "p99 ms": np.percentile(latencies_ms, 99),
        "% of a core": 100 * cpu_load,
        "MB": peak_memory_mb,
        "% without a pose": 100 * (1 - len(latencies_ms) / len(send_times)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--case", default="", help="run the cases whose name contains this")
    arguments = parser.parse_args()
    laser = Laser(worlds.office(), rate=40, beams=1081, phase=0.002)
    cases = {
        "50 Hz fixes, stamped with the odometry": Case(
            Fixes(rate=50),
            FIXED_PARTICLE_COUNT,
            1e-6,
            FIX_LIMITS,
        ),
        "50 Hz fixes, between odometry": Case(
            Fixes(rate=50, phase=0.01),
            FIXED_PARTICLE_COUNT,
            0,
            FIX_LIMITS,
        ),
        "40 Hz scans, stamped at the first beam": Case(laser, {}, 1 / 40, SCAN_LIMITS),
        "40 Hz scans, stamped at the first beam, and a 200 Hz IMU": Case(
            laser, {}, 1 / 40, SCAN_LIMITS, (InertialSensor(rate=200),)
        ),
        "40 Hz scans, stamped when sent": Case(laser, {}, 0, SCAN_LIMITS),
        "10 Hz scans": Case(replace(laser, rate=10), {}, 1 / 10, SCAN_LIMITS),
        "10 Hz scans at standstill": Case(
            replace(laser, rate=10), {}, 1 / 10, SCAN_LIMITS, is_moving=False
        ),
    }
    has_failed = False
    for name, case in cases.items():
        if arguments.case not in name:
            continue
        metrics = measure_latency(case, arguments.seconds)
        exceeded_limits = [
            key for key, value in metrics.items() if value >= case.limits.get(key, math.inf)
        ]
        summary = ", ".join(f"{value:.3g} {key}" for key, value in metrics.items())
        print(
            f"{name}: {summary}"
            + (f"  FAIL: {', '.join(exceeded_limits)}" if exceeded_limits else ""),
            flush=True,
        )
        has_failed |= bool(exceeded_limits)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
