"""Point clouds on an occupancy grid, against the equivalent scans."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support import localize

from pf_localization.models.records import PointCloud
from pf_localization.simulation.cloud_sensors import DepthCamera, SpinningLidar
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.inertial import InertialSensor
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels, mount, time_to_stamp
from pf_localization.simulation.worlds import floor
from pf_localization.simulation.worlds_3d import extrude_map

GRID = floor(10, 7, [(4, 3, 1.5, 1), (8, 0, 2, 0.6), (0, 5, 1, 2)])
ROUTE = Route.starting(2, 1.5, speed=1).move(3.5).move(2.5, turn=1.8)
WHEELS = Wheels(rate=10, scale=1.03, drift=0.015)
LASER = Laser(GRID, mount=mount(0.2, 0, 0.3), beams=360, span=math.tau, sweep=0.1)
LIDAR = SpinningLidar(extrude_map(GRID), mount=mount(0.2, 0, 0.6), rate=5, ring_count=12)
CAMERA = DepthCamera(LIDAR.world, rate=5, height=36, sigma=0.0005)  # 0.01 m at 4.5 m


def create_pair(sensor, **fields):
    """Return two sensors of 180°, on opposite corners of the base."""
    front = replace(sensor, mount=mount(0.3, 0.2, 0.4, yaw=0.8), span=math.pi, **fields)
    extrinsics = mount(-0.3, -0.2, 0.4, yaw=0.8 - math.pi)
    return front, replace(front, mount=extrinsics, topic="rear", frame="rear", phase=0.1)


CASES = {
    "level": ([WHEELS, LASER], [WHEELS, LIDAR]),
    "tilted": ([WHEELS, LASER], [WHEELS, replace(LIDAR, mount=mount(0.2, 0, 0.6, pitch=0.35))]),
    "upside_down": (
        [WHEELS, LASER],
        [WHEELS, replace(LIDAR, mount=mount(0.2, 0, 1, roll=math.pi))],
    ),
    "camera": (
        [WHEELS, replace(LASER, span=CAMERA.span, beams=96, reach=8, sweep=0)],
        [WHEELS, CAMERA],
    ),
    "two_lidars": (
        [WHEELS, *create_pair(LASER, beams=180)],
        [WHEELS, *create_pair(LIDAR, column_count=180)],
    ),
    "no_odometry": ([LASER], [LIDAR]),
}


@pytest.mark.parametrize("name", CASES)
def test_clouds_are_as_accurate_as_the_equivalent_scans(name):
    settings = {"odometry_source": "internal"} if name == "no_odometry" else {}
    scan_runs, cloud_runs = (
        [
            localize(Drive(ROUTE, *sensors, seed=seed), settings | {"random_seed": seed})
            for seed in (1, 2, 3)
        ]
        for sensors in CASES[name]
    )
    assert all(run.get_state_fraction("tracking") == 1 for run in cloud_runs)
    scan_rmse, cloud_rmse = (np.mean([r.rmse for r in runs]) for runs in (scan_runs, cloud_runs))
    assert cloud_rmse < scan_rmse + 0.003  # 6% of a cell


def test_clouds_from_a_pitching_base_find_the_pose_and_count_under_their_topic():
    route = ROUTE.tilt(lambda time: (0.1 * math.sin(1.3 * time), 0.25 * math.sin(time)))
    imu = InertialSensor(rate=50, has_orientation=True)
    run = localize(Drive(route, WHEELS, LIDAR, imu), start=None).slice_time(3)
    assert run.get_state_fraction("tracking") == 1
    assert run.rmse < 0.03
    assert run.localizer.estimate().elevation is None
    topics = run.localizer.get_diagnostics().topics
    assert set(topics) == {"odom", "imu", "points", "map", "tf_static"}
    assert topics["points"].dropped == {}


def test_a_frozen_cloud_is_dropped_although_deskewing_changes_its_scan():
    drive = Drive(ROUTE, WHEELS, LIDAR)
    records, frozen_points = list(drive), None
    for record in records:
        if isinstance(record, PointCloud) and record.stamp >= time_to_stamp(3):
            frozen_points = record.points if frozen_points is None else frozen_points
            record.points, record.times = np.tile(frozen_points, (3, 1)), np.tile(record.times, 3)
    run = localize(drive, records=records)
    assert run.localizer.get_diagnostics().topics["points"].dropped["frozen"] > 10
    assert run.errors.max() < 0.15  # the odometry's drift
