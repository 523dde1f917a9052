"""The virtual scan of a point cloud, against the ranges of a known room."""

import math
from dataclasses import replace

import numpy as np
import pytest

from pf_localization.errors import UnusableError
from pf_localization.localizer.localizer import GROUPS
from pf_localization.models.cloud.projection import ProjectingSensor
from pf_localization.models.context import Context
from pf_localization.models.geometry import Pose
from pf_localization.models.records import PointCloud
from pf_localization.settings import Settings
from pf_localization.simulation.cloud_sensors import OPTICAL_FRAME, DepthCamera, SpinningLidar
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import mount
from pf_localization.simulation.solids import Block, World3D
from pf_localization.simulation.worlds import floor
from pf_localization.simulation.worlds_3d import extrude_map
from pf_localization.smc.random import Random

ROOM = extrude_map(floor(14, 10))
PARKED = Route.starting(7, 5).stand(0.1)
LIDAR = SpinningLidar(ROOM, sigma=0, ring_count=32, column_count=400, elevations=(-0.45, 0.45))
AHEAD = slice(175, 185)  # the beams within 5° of the x axis
TABLE = Block((9, 10), (4, 6), (0.7, 0.75))


def project_cloud(source, route=PARKED, **settings):
    """Return the virtual scan's ranges, and the ranges of the empty room's walls."""
    *_, cloud = Drive(route.until(0.1), replace(source, rate=1))
    sensor = ProjectingSensor(Context(Settings(GROUPS, settings), Random(1)))
    scan, extrinsics = sensor.convert_measurement(
        cloud,
        source.mount,
        lambda _, seconds: route.start.get_relative_pose(route.get_pose(seconds)),
    )
    assert extrinsics == mount(*source.mount.translation)
    angles = scan.angle_min + scan.angle_increment * np.arange(len(scan.ranges))
    return scan.ranges, np.minimum(7 / np.abs(np.cos(angles)), 5 / np.abs(np.sin(angles)))


def assert_walls_match(ranges, expected, min_count=360):
    errors = np.abs(ranges - expected)[np.isfinite(ranges)]
    assert len(errors) >= min_count
    assert np.median(errors) < 0.003
    assert errors.max() < 0.15  # the spacing of the beams at a corner, which they cut


@pytest.mark.parametrize(
    ("source", "min_count"),
    [
        (LIDAR, 360),
        (replace(LIDAR, mount=mount(z=1.7, yaw=0.123, roll=math.pi)), 360),
        (replace(LIDAR, mount=mount(z=0.6, pitch=0.35)), 350),
        (DepthCamera(ROOM, sigma=0, mount=mount(z=1, pitch=0.3).compose(OPTICAL_FRAME)), 50),
    ],
    ids=["level", "upside_down", "tilted", "camera"],
)
def test_the_scan_shows_the_walls_and_neither_floor_nor_ceiling(source, min_count):
    assert_walls_match(*project_cloud(source), min_count)


def test_a_2d_lidar_published_as_a_cloud_keeps_all_its_returns():
    lidar = replace(LIDAR, mount=mount(z=0.05), ring_count=1, elevations=(0, 0))
    assert_walls_match(*project_cloud(lidar))


def test_the_scan_is_deskewed_to_the_stamp():
    assert_walls_match(
        *project_cloud(LIDAR, PARKED.until(0).move(0.2, turn=-0.1, seconds=0.1)), 350
    )


def test_a_floor_that_seems_to_rise_by_an_unmeasured_tilt_is_no_obstacle():
    ranges, expected = project_cloud(LIDAR, PARKED.tilt(lambda _: (0, 0.1)))
    assert ranges == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize(
    ("block", "lidar_z", "settings", "expected"),
    [
        (TABLE, 0.5, {}, 7),
        (TABLE, 0.5, {"cloud_max_height": 1.0}, 2),
        (Block((13.3, 14), (0, 10), (0.9, 1.5)), 1.2, {}, 7),
        (Block((9, 9.3), (4, 6), (0, 0.9)), 1.7, {}, 2),
        (Block((10, 11), (4, 6), (0, 0.4)), 0.6, {}, 3),
        (Block((10, 11), (4, 6), (0, 0.4)), 0.6, {"cloud_min_height": 0.5}, 7),
        (Block((6.6, 7.5), (4.6, 5.4), (0, 0.4)), 0.55, {}, 7),
        (Block((7.4, 7.5), (4, 6), (0, 2)), 0.55, {}, 0.4),
        (Block((8, 14), (3, 7), (-0.2, 0), slope_x=1 / 12), 0.6, {}, 7),
    ],
    ids=[
        "table",
        "table_in_the_band",
        "wall_shelf",
        "box_seen_only_above_the_band",
        "low_box",
        "box_below_the_band",
        "own_chassis",
        "near_wall",
        "ramp",
    ],
)
def test_the_selected_surface_is_the_one_at_the_map_height(block, lidar_z, settings, expected):
    lidar = replace(LIDAR, world=ROOM.add_blocks(block), mount=mount(z=lidar_z))
    ranges, _ = project_cloud(lidar, **settings)
    assert ranges[AHEAD] == pytest.approx(expected, abs=0.1)


def test_a_cloud_of_only_floor_and_ceiling_is_dropped():
    with pytest.raises(UnusableError, match="cloud_min_height"):
        project_cloud(replace(LIDAR, world=World3D(ROOM.blocks[-2:])))


@pytest.mark.parametrize("seed", range(20))
def test_any_values_give_positive_ranges_or_a_drop(seed):
    random = np.random.default_rng(seed)
    values = random.normal(0, 10.0 ** random.integers(-1, 4), (random.choice([0, 12, 30_000]), 4))
    is_special = random.random(values.shape) < 0.02
    values[is_special] = random.choice([0, np.nan, np.inf, -np.inf, 1e300], is_special.sum())
    cloud = PointCloud(0, "points", "lidar", values[:, :3], values[:, 3])
    sensor = ProjectingSensor(Context(Settings(GROUPS, {}), Random(1)))
    try:
        scan, _ = sensor.convert_measurement(cloud, mount(z=0.5), lambda *_: Pose(0.1, 0, 0.1))
    except UnusableError as error:
        assert error.reason == "no returns"  # noqa: PT017
    else:
        ranges = scan.ranges[~np.isnan(scan.ranges)]
        assert len(ranges) > 0
        assert ((ranges > 0) & (ranges < 101)).all()
