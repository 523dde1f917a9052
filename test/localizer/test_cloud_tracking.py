"""Point clouds on a 3D map: tracking in six degrees of freedom, search and integrity."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support import localize

from pf_localization.localizer import map_loader
from pf_localization.models.cloud.global_search import CloudLocalizer
from pf_localization.models.geometry import Pose
from pf_localization.models.maps.voxel_field import VoxelField
from pf_localization.models.maps.voxel_map import VoxelMap
from pf_localization.models.records import InitialPose, PointCloud, PointCloudMap
from pf_localization.simulation.cloud_sensors import DepthCamera, SpinningLidar
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.ground import follow_ground
from pf_localization.simulation.inertial import InertialSensor
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Wheels, mount, time_to_stamp
from pf_localization.simulation.solids import Block
from pf_localization.simulation.worlds import floor
from pf_localization.simulation.worlds_3d import create_garage, create_tunnel, extrude_map

WHEELS = Wheels(rate=5, scale=1.02, drift=0.005)
GARAGE, REPEATED_GARAGE = create_garage(), create_garage(has_identical_floors=True)
ROOM = extrude_map(floor(12, 8, [(4, 3, 1.5, 1), (9, 0, 3, 1.5), (0, 5, 1, 3), (8, 5, 0.5, 0.5)]))
EMPTY_ROOM, TUNNEL = extrude_map(floor(12, 8)), create_tunnel(50)
ROOM_ROUTE = Route.starting(2, 1.5, speed=1.5).move(4).move(2.5, turn=1.5)
INTERNAL = {"odometry_source": "internal"}
sample_map = cache(lambda world: world.sample_map())
prepare_map = cache(VoxelMap)


@pytest.fixture(autouse=True)
def share_prepared_maps(monkeypatch):
    monkeypatch.setattr(map_loader, "_prepare_map", lambda source, _: prepare_map(source))


def create_lidar(world, **fields):
    return SpinningLidar(world, **({"rate": 5, "column_count": 120, "sweep": 0} | fields))


def localize_in(world, route, *sensors, settings=None, **arguments):
    drive = Drive(route, *(sensors or (WHEELS, create_lidar(world))), seed=1)
    return localize(drive, settings, map=sample_map(world), **arguments)


def assert_elevation_matches(run, route):
    elevation = run.localizer.estimate().elevation
    expected = route.get_elevation(run.times[-1])
    assert elevation.z == pytest.approx(expected.z, abs=0.05)
    assert elevation[1:3] == pytest.approx(expected[1:3], abs=0.01)
    assert 0 < elevation.variances[0] < 0.1**2


@pytest.mark.parametrize("motion", ["wheels", "wheels_and_imu", "none"])
def test_a_ramp_is_tracked_in_six_degrees_of_freedom(motion):
    route = follow_ground(Route.starting(6, 2, speed=2).move(10), GARAGE)
    sources = {"wheels": [WHEELS], "wheels_and_imu": [WHEELS, InertialSensor(rate=50)], "none": []}
    settings = None if sources[motion] else INTERNAL
    run = localize_in(GARAGE, route, *sources[motion], create_lidar(GARAGE), settings=settings)
    assert route.get_elevation(route.duration)[:3] == pytest.approx((1.2, 0, -0.149), abs=0.01)
    assert run.get_state_fraction("tracking") == 1
    assert run.slice_time(2).rmse < 0.05
    assert_elevation_matches(run, route)


@pytest.mark.parametrize(
    "sensors",
    [
        [create_lidar(ROOM, mount=mount(0.3, 0.1, 1.2, yaw=2, roll=math.pi, pitch=0.3))],
        [DepthCamera(ROOM, rate=5, height=36)],
        [
            create_lidar(ROOM, span=math.pi, column_count=60),
            create_lidar(ROOM, span=math.pi, mount=mount(-0.3, 0, 0.5, yaw=3), frame="rear"),
        ],
    ],
    ids=["upside_down", "depth_camera", "two_lidars"],
)
def test_any_mount_and_sensor_tracks(sensors):
    run = localize_in(ROOM, ROOM_ROUTE, WHEELS, *sensors)
    assert run.get_state_fraction("tracking") == 1
    assert run.rmse < 0.04
    assert run.inside_95 > 0.9


def test_a_base_that_pitches_between_clouds_needs_no_imu():
    route = ROOM_ROUTE.tilt(lambda time: (0.0, 0.18 * math.cos(5 * math.pi * time)))
    run = localize_in(ROOM, route, WHEELS, create_lidar(ROOM, elevations=(-0.5, 0.2)))
    assert run.get_state_fraction("tracking") == 1
    assert run.rmse < 0.04


@pytest.mark.parametrize("has_times", [True, False])
def test_point_times_remove_the_skew_of_a_sweep(has_times):
    lidar = create_lidar(ROOM, sweep=0.1, has_times=has_times)
    rmse = localize_in(ROOM, ROOM_ROUTE, WHEELS, lidar).slice_time(0.5, 2.4).rmse
    assert rmse < 0.01 if has_times else rmse > 0.05


def test_utm_coordinates_keep_their_precision():
    x, y, z = 691_234.5, 5_334_567.25, 520.0
    source = PointCloudMap(sample_map(ROOM).points + np.array([x, y, z]))
    drive = Drive(ROOM_ROUTE, WHEELS, create_lidar(ROOM), seed=1)
    run = localize(drive, map=source, start=Pose(x + 2, y + 1.5))
    assert np.hypot(*(run.offsets - (x, y)).T).max() < 0.04
    assert run.localizer.estimate().elevation.z == pytest.approx(z, abs=0.02)


def test_global_localization_finds_the_upper_floor():
    route = follow_ground(Route.starting(12, 10, speed=2).move(4), GARAGE, (3.0,))
    run = localize_in(GARAGE, route, start=None)
    assert run.states[-1] == "tracking"
    assert run.errors[run.states == "tracking"].max() < 0.1
    assert_elevation_matches(run, route)


@pytest.mark.parametrize("trusted", [None, True, False])
def test_only_an_initial_height_selects_among_identical_floors(trusted):
    route = follow_ground(Route.starting(14, 10, speed=2).move(3), REPEATED_GARAGE, (3.0,))
    drive = Drive(route, WHEELS, create_lidar(REPEATED_GARAGE), seed=1)
    poses = [] if trusted is None else [InitialPose(0, route.start, trusted=trusted, z=3.0)]
    run = localize(drive, map=sample_map(REPEATED_GARAGE), start=None, records=[*poses, *drive])
    if trusted is None:
        assert run.get_state_fraction("searching") == 1
    else:
        assert run.states[-1] == "tracking"
        assert_elevation_matches(run, route)


def test_fixes_limit_the_search_and_resolve_a_symmetric_room(monkeypatch):
    route, regions = Route.starting(2, 2, speed=1.5).move(3), []
    assert localize_in(EMPTY_ROOM, route, start=None).get_state_fraction("searching") == 1
    search = CloudLocalizer.propose_hypotheses

    def record_search(localizer, observation, region):
        regions.append(region)
        return search(localizer, observation, region)

    monkeypatch.setattr(CloudLocalizer, "propose_hypotheses", record_search)
    sensors = WHEELS, Fixes(sigma=1), create_lidar(EMPTY_ROOM, phase=0.1)
    run = localize_in(EMPTY_ROOM, route, *sensors, start=None)
    assert math.dist(regions[0].pose[:2], (2, 2)) < 4
    assert run.states[-1] == "tracking"
    assert run.errors[-1] < 0.05


def test_a_kidnap_is_reported_and_recovered():
    route = Route.starting(2, 1.5, speed=1.5).move(2).kidnap(10, 6.5, 3).move(4)
    run = localize_in(ROOM, route)
    is_wrong = (run.errors > 0.5) & (run.states == "tracking")
    assert np.count_nonzero(is_wrong) <= 2  # 0.6 m
    assert run.states[-1] == "tracking"
    assert run.errors[-1] < 0.05


@pytest.mark.parametrize("start", [True, None])
def test_the_map_of_another_building_gives_no_pose(start):
    drive = Drive(Route.starting(12, 10, speed=2).move(3), WHEELS, create_lidar(GARAGE), seed=1)
    run = localize(drive, map=sample_map(ROOM), start=start and Pose(6, 6))
    assert run.slice_time(1).get_state_fraction("tracking") == 0


def test_unmapped_vehicles_on_both_sides_do_not_end_the_track():
    vehicles = (Block((x, x + 2), (y, y + 1.5), (0, 1.8)) for x in (16, 20, 24) for y in (7, 11.5))
    lidar = create_lidar(GARAGE.add_blocks(*vehicles), rate=2.5)
    run = localize_in(GARAGE, Route.starting(12, 10, speed=2).move(12), WHEELS, lidar)
    assert run.get_state_fraction("tracking") == 1
    assert run.errors.max() < 0.25


def test_the_covariance_covers_the_odometry_along_a_tunnel():
    lidar = create_lidar(TUNNEL, max_range=12)
    run = localize_in(TUNNEL, Route.starting(18, 0, speed=3).move(12), WHEELS, lidar)
    assert abs(run.offsets[:, 1]).max() < 0.03
    travel_m = math.hypot(*run.localizer.estimate().odometry[:2])
    assert run.poses[-1, 0] - 18 == pytest.approx(travel_m, abs=0.02)
    assert run.major_axis_sigmas[-1] > run.major_axis_sigmas[2] > 0.2
    assert run.inside_95 == 1


def test_clouds_give_the_motion_while_the_pose_is_unknown():
    run = localize_in(
        EMPTY_ROOM, ROOM_ROUTE, create_lidar(EMPTY_ROOM), settings=INTERNAL, start=None
    )
    assert run.get_state_fraction("searching") == 1
    expected = ROOM_ROUTE.start.get_relative_pose(ROOM_ROUTE.get_pose(run.times[-1]))
    assert run.localizer.estimate().odometry == pytest.approx(expected, abs=0.3)


def test_two_lidars_with_no_common_view_give_the_motion():
    route = Route.starting(2, 4, speed=1.5).move(2)
    lidars = [
        create_lidar(EMPTY_ROOM, span=3, column_count=60),
        create_lidar(EMPTY_ROOM, span=3, mount=mount(0, 0, 0.6, yaw=3.1), frame="rear", phase=0.1),
    ]
    run = localize_in(EMPTY_ROOM, route, *lidars, settings=INTERNAL, start=None)
    expected = route.start.get_relative_pose(route.get_pose(run.times[-1]))
    assert run.localizer.estimate().odometry == pytest.approx(expected, abs=0.3)


def test_a_correction_of_dead_reckoning_is_not_taken_for_a_velocity():
    lidar = create_lidar(ROOM)
    drive = Drive(Route.starting(2, 1.5, speed=1.5).move(1.6), lidar, seed=1)
    *records, first, second = drive
    localizer = localize(drive, INTERNAL, map=sample_map(ROOM), records=records).localizer
    estimator = localizer.get_sensor(PointCloud).motion_estimator
    start = localizer.motion_source.latest.pose.compose(Pose(-0.6))  # dead-reckoned
    correction, _ = estimator.estimate_motion(first, lidar.mount, start, Pose())
    assert correction == pytest.approx((0.9, 0, 0), abs=0.05)
    extrapolated = Pose(10 * correction.x)  # as from a sample 20 ms before the correction
    result = estimator.estimate_motion(second, lidar.mount, start.compose(correction), extrapolated)
    assert result == (pytest.approx((0.3, 0, 0), abs=0.05), True)


@pytest.mark.parametrize(("spacing_m", "has_warning"), [(0.5, False), (1.0, True)])
def test_the_voxels_grow_to_the_spacing_of_a_thinned_map(spacing_m, has_warning, caplog):
    field = VoxelField(sample_map(ROOM).points, spacing_m)
    source = PointCloudMap(field.centroids.T + field.origin)
    run = localize(Drive(ROOM_ROUTE.until(1), WHEELS, create_lidar(ROOM), seed=1), map=source)
    assert prepare_map(source).surfels.fine.resolution > 0.8 * spacing_m
    assert ("points are over 0.7 m apart" in caplog.text) == has_warning
    if not has_warning:
        assert run.get_state_fraction("tracking") == 1
        assert run.rmse < 0.05


def test_stray_points_do_not_widen_the_search_for_floors():
    points = np.vstack([sample_map(ROOM).points, [(3, 3, 900), (5, 2, -400)]])
    assert VoxelMap(PointCloudMap(points)).height_range == pytest.approx(
        prepare_map(sample_map(ROOM)).height_range, abs=0.2
    )


@pytest.mark.parametrize(
    ("points", "reason"),
    [
        (np.full((500, 3), np.nan), "no returns"),
        (np.zeros((500, 3)), "no returns"),
        (np.zeros((0, 3)), "no returns"),
        (np.full((500, 3), 1e38), "no returns"),
        (np.ones((500, 2)), "bad cloud size"),
        (np.random.default_rng(1).normal(0, 0.15, (500, 3)), "covered"),
    ],
    ids=["nan", "zeros", "empty", "huge", "2d", "covered"],
)
def test_a_bad_cloud_is_dropped_and_counted(points, reason):
    drive = Drive(ROOM_ROUTE.until(1), WHEELS, create_lidar(ROOM), seed=1)
    records = [
        replace(record, points=points, times=None)
        if isinstance(record, PointCloud) and record.stamp == time_to_stamp(0.6)
        else record
        for record in drive
    ]
    run = localize(drive, map=sample_map(ROOM), records=records)
    assert run.localizer.get_diagnostics().topics["points"].dropped == {reason: 1}
    assert run.get_state_fraction("tracking") == 1
    assert run.errors.max() < 0.05


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("settings", [None, INTERNAL], ids=["wheels", "internal"])
def test_degenerate_maps_and_clouds_give_finite_outputs(seed, settings):
    random = np.random.default_rng(seed)
    shapes = [(0, 0, 0), (5, 0, 0), (5, 5, 0), (5, 5, 5)]  # a point, a line, a plane and a volume
    source = PointCloudMap(random.uniform(-1, 1, (300, 3)) * shapes[seed])
    drive = Drive(Route.starting(0, 0).move(0.4), WHEELS, create_lidar(ROOM), seed=1)
    records = [
        replace(
            record, points=random.uniform(-1, 1, (40, 3)) * random.choice(shapes) + 1, times=None
        )
        if isinstance(record, PointCloud)
        else record
        for record in drive
    ]
    run = localize(drive, settings, map=source, records=records, start=Pose())
    assert np.isfinite(run.covariances).all()
    assert np.isfinite(np.hstack(run.localizer.estimate().elevation)).all()
