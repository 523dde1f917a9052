"""3D worlds, routes that follow the ground, and the sensors of point clouds."""

import math

import numpy as np
import pytest

from pf_localization.models.geometry import Elevation, Transform3D
from pf_localization.models.records import Imu, Odometry, PointCloud, Scan
from pf_localization.simulation import worlds
from pf_localization.simulation.cloud_sensors import DepthCamera, SpinningLidar
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.ground import follow_ground
from pf_localization.simulation.inertial import GRAVITY_M_S2, InertialSensor
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels, mount, time_to_stamp
from pf_localization.simulation.solids import Block, World3D
from pf_localization.simulation.worlds_3d import (
    GARAGE_LAP,
    create_garage,
    create_tunnel,
    extrude_map,
)

GARAGE = create_garage()
RAMP_ANGLE = math.atan(0.15)


def select_records(drive, record_type):
    return [record for record in drive if isinstance(record, record_type)]


def test_rays_hit_a_ramp_a_wall_and_nothing():
    world = World3D(
        (Block((2, 6), (-1, 1), (-1, 0), slope_x=0.5), Block((-3, -3), (-1, 1), (0, 2)))
    )
    directions = np.array([[1.0, 0, 0], [-1, 0, 0], [0, 1, 0]]).T
    origins = np.tile([[0.0], [0], [1]], 3)
    assert world.cast_rays(origins, directions, 10) == pytest.approx([4, 3, np.inf])
    assert world.cast_rays(origins, directions, 3.5) == pytest.approx([np.inf, 3, np.inf])
    assert np.isinf(world.cast_rays(origins, directions, 1)).all()


def test_a_map_covers_only_the_visible_surfaces():
    x, y, z = create_tunnel(10).sample_map(0.1).points.T
    assert len(x) == pytest.approx(2 * (10 * 6 + 10 * 4 + 6 * 4) / 0.1**2, rel=0.01)
    assert (np.isin(x, (0, 10)) | np.isin(y, (-3, 3)) | np.isin(z, (0, 4))).all()


def test_a_level_ring_in_an_extruded_map_equals_the_laser_scan():
    grid, route = worlds.office(), Route.starting(10, 7, 0.3).move(0.2, turn=0.2)
    common = {"mount": mount(0.2, 0.1, 0.4, yaw=1), "sigma": 0, "sweep": 0.1, "rate": 5}
    laser = Laser(grid, span=math.tau, beams=360, reach=60, **common)
    lidar = SpinningLidar(extrude_map(grid), ring_count=1, elevations=(0, 0), **common)
    drive = Drive(route, laser, lidar)
    scan, cloud = select_records(drive, Scan)[0], select_records(drive, PointCloud)[0]
    assert np.linalg.norm(cloud.points, axis=1) == pytest.approx(scan.ranges, abs=1e-3)


def test_the_base_follows_the_ramp_to_the_upper_floor_and_back():
    route = Route.starting(*GARAGE_LAP[0], speed=4).through(*GARAGE_LAP[1:])
    route = follow_ground(route, GARAGE)
    heights = [route.get_height(waypoint.time) for waypoint in route.waypoints]
    assert heights[0] == heights[-1] == 0
    assert max(heights) == pytest.approx(3)
    times = np.arange(0, route.duration, 0.05)
    points = np.array([route.get_transform(time).translation for time in times]).T
    points[2] += 0.5
    assert not any(block.contains_points(points).any() for block in GARAGE.blocks)


@pytest.mark.parametrize("yaw", [0, 1, math.pi / 2, math.pi])
def test_the_base_is_parallel_to_the_ramp_at_any_yaw(yaw):
    transform = follow_ground(Route.starting(18, 2, yaw).stand(1), GARAGE, [1.5]).get_transform(0.5)
    assert transform.translation == pytest.approx((18, 2, 1.5))
    expected_normal = -math.sin(RAMP_ANGLE), 0, math.cos(RAMP_ANGLE)
    assert transform.rotate_vector((0, 0, 1)) == pytest.approx(expected_normal)


def test_wheels_measure_the_slope_distance_and_the_imu_measures_the_slope():
    route = follow_ground(Route.starting(9, 2, speed=5).move(10), GARAGE)
    imu = InertialSensor(rate=10, acceleration_sigma=0, has_orientation=True)
    drive = Drive(route, Wheels(noise=0), imu)
    assert select_records(drive, Odometry)[-1].pose == pytest.approx((math.hypot(10, 1.5), 0, 0))
    sample = select_records(drive, Imu)[10]
    expected = GRAVITY_M_S2 * np.array([math.sin(RAMP_ANGLE), 0, math.cos(RAMP_ANGLE)])
    assert sample.linear_acceleration == pytest.approx(expected, abs=1e-6)
    tilt = Elevation.from_transform(Transform3D(rotation=sample.orientation), (0, 0, 0))
    assert tilt.pitch == pytest.approx(-RAMP_ANGLE)


def test_a_kidnap_to_another_floor_is_not_measured():
    route = Route.starting(10, 10).stand(1).kidnap(20, 10).stand(1)
    route = follow_ground(route, GARAGE, [0, 3])
    assert (route.get_height(0.99), route.get_height(1.01)) == (0, 3)
    samples = select_records(Drive(route, InertialSensor(rate=10, acceleration_sigma=0)), Imu)
    assert [sample.linear_acceleration[2] for sample in samples] == pytest.approx(
        [GRAVITY_M_S2] * len(samples)
    )


def test_a_route_without_ground_is_refused():
    with pytest.raises(ValueError, match="no ground"):
        follow_ground(Route.starting(-5, 0).stand(1), GARAGE)


@pytest.mark.parametrize("has_identical_floors", [False, True])
def test_the_floors_give_equal_clouds_only_if_identical(has_identical_floors):
    world = create_garage(has_identical_floors=has_identical_floors)
    routes = (follow_ground(Route.starting(20, 10).stand(0.01), world, [z]) for z in (0, 3))
    lower, upper = (
        select_records(Drive(route, SpinningLidar(world)), PointCloud)[0].points for route in routes
    )
    equal_fraction = np.mean(np.linalg.norm(lower - upper, axis=1) < 0.01)
    assert (equal_fraction > 0.99) == has_identical_floors


def test_each_point_is_on_a_surface_from_the_pose_at_its_own_time():
    route = Route.starting(200, 0, speed=5).move(1, turn=0.5, seconds=0.2)
    route = route.tilt(lambda time: (0.5 * time, -time))
    extrinsics = mount(0.3, 0.1, 1, roll=math.pi, pitch=0.3)
    lidar = SpinningLidar(
        create_tunnel(), mount=extrinsics, sigma=0, column_count=40, no_return_value=None
    )
    drive = Drive(route, lidar)
    cloud = select_records(drive, PointCloud)[0]
    _, y, z = np.array(
        [
            drive.get_true_transform(time_to_stamp(time))
            .compose(extrinsics)
            .compose(Transform3D(point))
            .translation
            for time, point in zip(cloud.times.tolist(), cloud.points.tolist(), strict=True)
        ]
    ).T
    assert np.abs([np.abs(y) - 3, z, z - 4]).min(axis=0).max() < 1e-3


@pytest.mark.parametrize("value", [0.0, math.nan])
def test_points_without_a_return_have_the_given_value(value):
    lidar = SpinningLidar(GARAGE, dropout=0.25, no_return_value=value)
    points = select_records(Drive(Route.starting(20, 10), lidar), PointCloud)[0].points
    is_missing = np.isclose(points, value, equal_nan=True).all(axis=1)
    assert is_missing.mean() == pytest.approx(0.25, abs=0.02)


def test_a_depth_camera_reports_in_its_optical_frame():
    camera = DepthCamera(create_tunnel(10), sigma=0)
    cloud = select_records(Drive(Route.starting(7.8, 0), camera), PointCloud)[0]
    image = cloud.points.reshape(camera.height, camera.width, 3)
    assert cloud.times is None
    assert image[0, :, 2] == pytest.approx(2, abs=1e-4)  # the end wall
    assert image[-1, :, 1] == pytest.approx(0.5, abs=1e-4)  # the floor
    assert image[0, 0, 0] < 0 < image[0, -1, 0]
