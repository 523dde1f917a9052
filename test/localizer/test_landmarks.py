"""Tracking, calibration, global localization and integrity with simulated landmarks."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support import localize

from pf_localization.localizer import Localizer
from pf_localization.models.geometry import Pose
from pf_localization.models.maps.map_set import Landmark
from pf_localization.models.records import SECOND, InitialPose, LandmarkDetections, Odometry
from pf_localization.simulation import landmark_scenarios, worlds
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.landmarks import (
    LandmarkDetector,
    TagCamera,
    create_wall_tag,
    scatter_landmarks,
)
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels, mount

WHEELS = Wheels(rate=5, scale=1.03, drift=0.015)
SETTINGS = {"max_particles": 500}
HALL = landmark_scenarios.HALL_REFLECTORS
HALL_ROUTE = Route.starting(2, 2, speed=1.0).through((10, 2), (10, 8))
POLES = scatter_landmarks(120, 100, 70)
GRID = {f"{x},{y}": Landmark((4.0 * x, 4.0 * y, 0.0)) for x in range(20) for y in range(20)}


def create_hall_drive(route=HALL_ROUTE, landmarks=HALL, **options):
    return Drive(route, WHEELS, LandmarkDetector(landmarks, rate=5, **options), seed=1)


def create_anonymous_drive(route, landmarks, max_range=15):
    options = {"detection_probability": 0.8, "mean_clutter_count": 2, "max_range": max_range}
    return create_hall_drive(route, landmarks, is_anonymous=True, **options)


def modify_detections(drive, modify_record):
    return [modify_record(r) if isinstance(r, LandmarkDetections) else r for r in drive]


def assert_found(run, max_time_s, max_error_m=0.1):
    """The pose is accepted in time and kept, and is never `tracking` while wrong."""
    assert run.errors[run.states == "tracking"].max() < 0.5
    final = run.slice_time(max_time_s)
    assert final.get_state_fraction("tracking") == 1
    assert final.rmse < max_error_m


def get_warnings(run):
    return " ".join(run.localizer.get_sensor_warnings())


@pytest.mark.parametrize(
    "sensor_mount", [mount(0.3, -0.2, 0.3, yaw=2.0), mount(0.2, 0, 0.3, roll=math.pi)]
)
def test_tracks_identified_landmarks_from_any_mount(sensor_mount):
    run = localize(create_hall_drive(mount=sensor_mount), SETTINGS)
    assert_found(run, 1, 0.04)
    assert run.inside_95 > 0.9
    assert np.median(run.major_axis_sigmas) < 0.05  # includes the margin for a survey's error


def test_tracks_ceiling_tags_with_an_upward_camera():
    tags = {str(x): Landmark((x, 2.0, 3.0), (1.0, 0.0, 0.0, 0.0)) for x in range(0, 12, 3)}
    camera = TagCamera(tags, rate=5, mount=mount(0, 0, 0.5))
    drive = Drive(Route.starting(0, 2, speed=1.0).move(8), WHEELS, camera, seed=1)
    assert_found(localize(drive, SETTINGS, start=None), 3, 0.05)


def test_learns_range_scale_noise_and_course_offset():
    def rotate_course(record):
        if not isinstance(record, Odometry):
            return record
        x, y, _ = Pose(yaw=0.08).compose(record.pose)
        return replace(record, pose=Pose(x, y, record.pose.yaw))

    detector = LandmarkDetector(HALL, rate=5, range_scale=1.02, range_sigma=0.08)
    route = Route.around(landmark_scenarios.HALL_LAP, 40, speed=1.0)
    drive = Drive(route, Wheels(rate=5, on_tf=False), detector, seed=1)
    run = localize(drive, SETTINGS, records=map(rotate_course, drive))
    learned = run.localizer.get_diagnostics().learned
    assert learned["landmark_range_scale_error"] == pytest.approx(0.02, abs=0.005)
    course = learned["odometry_course_offset"] + learned["landmark_bearing_offset"]
    assert course == pytest.approx(-0.08, abs=0.015)
    sigma = math.hypot(
        learned["landmark_range_noise"], 7 * learned["landmark_range_noise_per_meter"]
    )
    assert sigma == pytest.approx(0.08 + 7 * 0.003, rel=0.2)


def test_learns_that_a_camera_reports_depths():
    def convert_to_depths(record):
        cosines = record.positions[:, :1] / np.linalg.norm(record.positions, axis=1, keepdims=True)
        return replace(record, positions=record.positions * cosines)

    drive = create_hall_drive(field_of_view=1.4, max_range=15)
    run = localize(drive, SETTINGS, records=modify_detections(drive, convert_to_depths))
    learned = run.localizer.get_diagnostics().learned
    assert learned["landmark_depth_fraction"] == pytest.approx(1, abs=0.1)
    assert_found(run, 5)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_docking_approach_ends_within_one_centimeter(seed):
    drive = landmark_scenarios.create_docking_drive(WHEELS, 21, seed)
    run = localize(drive, SETTINGS, start=None)
    assert run.errors[run.states == "tracking"].max() < 0.5
    assert run.states[-1] == "tracking"
    assert run.errors[-1] < 0.01


def test_tags_resolve_identical_aisles_that_scans_cannot():
    world, route = worlds.aisles(), Route.starting(2, 3, speed=1.0).move(4)
    scans = WHEELS, Laser(world, rate=2, beams=90)
    camera = TagCamera(landmark_scenarios.AISLE_TAGS, rate=5, world=world)
    run = localize(Drive(route, *scans, seed=1), SETTINGS, start=None)
    assert run.get_state_fraction("searching") == 1
    assert_found(localize(Drive(route, *scans, camera, seed=1), SETTINGS, start=None), 3)


def test_two_tags_overrule_a_lidar_in_the_wrong_aisle():
    world, route = worlds.aisles(), Route.starting(2, 3, speed=1.0).move(6)
    tags = {str(x): create_wall_tag(x, 3.8, 0.5, -math.pi / 2) for x in (4, 5, 7, 8, 10)}
    drive = Drive(route, WHEELS, Laser(world, rate=2, beams=90), TagCamera(tags, rate=5), seed=1)
    assert_found(localize(drive, SETTINGS, start=Pose(2, 1, 0)).slice_time(3), 4)


def test_localizes_from_two_identified_landmarks():
    landmarks = {"a": Landmark((0.0, 0.0, 0.0)), "b": Landmark((3.0, 1.0, 0.0))}
    run = localize(create_hall_drive(Route.starting(2, 3).stand(3), landmarks), start=None)
    assert_found(run, 2)


def test_localizes_from_bearings():
    assert_found(localize(create_hall_drive(is_bearing_only=True), SETTINGS, start=None), 3)


def test_localizes_among_anonymous_landmarks_and_recovers_from_a_kidnap():
    route = Route.starting(20, 20, speed=2.0).move(8).kidnap(70, 50, 2.0).move(18)
    run = localize(create_anonymous_drive(route, POLES), SETTINGS, start=None)
    assert_found(run.slice_time(0, 3.9), 3)
    assert "lost" in run.slice_time(4, 8).states
    assert_found(run.slice_time(7.1), 11)


def test_recovers_from_a_kidnap_among_identified_landmarks():
    route = Route.starting(2, 2, speed=1.0).move(2).kidnap(15, 9, 3.0).move(5)
    assert_found(localize(create_hall_drive(route), SETTINGS).slice_time(3), 5)


def test_huge_reported_covariance_does_not_hide_a_kidnap():
    def set_covariances(record):
        return replace(record, covariances=np.tile(1e6 * np.eye(6), (len(record.ids), 1, 1)))

    drive = create_hall_drive(Route.starting(2, 2, speed=1.0).move(1).kidnap(15, 9, 3.0).move(4))
    run = localize(drive, SETTINGS, records=modify_detections(drive, set_covariances))
    final = run.slice_time(2.5)
    assert "lost" in run.states
    assert (final.errors[final.states == "tracking"] < 1).all()


def test_vertical_bearings_do_not_confirm_the_pose():
    def point_upward(record):
        return replace(record, positions=np.tile([0.0, 0.0, 1.0], (len(record.ids), 1)))

    drive = create_hall_drive(HALL_ROUTE.until(4), is_bearing_only=True)
    run = localize(drive, SETTINGS, records=modify_detections(drive, point_upward))
    assert run.states[-1] == "coasting"


def test_regular_grid_stays_ambiguous_but_is_tracked_from_an_initial_pose():
    drive = create_anonymous_drive(Route.starting(30, 33, 0.3, speed=1.0).move(5), GRID, 7)
    localizer = Localizer({"random_seed": 1}, landmarks=GRID)
    for record in drive:
        localizer.feed(record)
        assert localizer.state == "searching"
    assert_found(localize(drive, SETTINGS, start=Pose(30.4, 32.7, 0.5)).slice_time(0.5), 1)


def test_wrong_map_of_anonymous_landmarks_is_not_accepted():
    localizer = Localizer({"random_seed": 1}, landmarks=scatter_landmarks(120, 100, 70, seed=1))
    for record in create_anonymous_drive(Route.starting(20, 20, speed=2.0).move(20), POLES):
        localizer.feed(record)
    assert not localizer.has_tracked


def test_moved_landmark_is_isolated_and_named_until_the_file_is_corrected():
    run = localize(
        create_hall_drive(), SETTINGS, landmarks=HALL | {"11": Landmark((8.2, 7.1, 0.3))}
    )
    assert_found(run, 1, 0.04)
    assert get_warnings(run).count("landmark '") == 1
    assert "landmark '11' is detected" in get_warnings(run)
    run.localizer.replace_landmarks(HALL)
    assert not get_warnings(run)


def test_duplicated_id_is_isolated_and_named():
    def rename_copy(record):
        return replace(record, ids=tuple(name.removesuffix(" copy") for name in record.ids))

    drive = create_hall_drive(landmarks=HALL | {"11 copy": Landmark((6.0, 4.0, 0.3))})
    run = localize(drive, SETTINGS, landmarks=HALL, records=modify_detections(drive, rename_copy))
    assert_found(run, 1, 0.04)
    assert "landmark '11' is detected" in get_warnings(run)


@pytest.mark.parametrize("offset_m", [1.0, 20.0])
def test_moved_tag_that_is_seen_alone_never_gives_the_pose(offset_m):
    tags = {str(x): create_wall_tag(x, 1, 0.5, -math.pi / 2) for x in range(3, 18, 3)}
    camera = TagCamera(tags, rate=10, max_range=3.5)
    drive = Drive(Route.starting(0, 0, speed=1.0).move(13), WHEELS, camera, seed=1)
    listed = tags | {"9": create_wall_tag(9 + offset_m, 1, 0.5, -math.pi / 2)}
    run = localize(drive, SETTINGS, landmarks=listed)
    assert_found(run, 11)
    assert "landmark '9' is detected" in get_warnings(run)


def test_tracks_without_odometry():
    drive = Drive(HALL_ROUTE.until(6), LandmarkDetector(HALL, rate=5), seed=1)
    assert_found(localize(drive, SETTINGS | {"odometry_source": "internal"}, start=None), 3)


@pytest.mark.parametrize(
    ("ids", "positions", "reason", "unknown_count"),
    [
        (("x", "0"), [[1, 0, 0], [0.1, 2.3, 0]], None, 1),
        (("2", "0"), [[math.nan, 0, 0], [0.1, 2.3, 0]], None, 0),
        (("x", "y"), [[1, 0, 0]] * 2, "unknown landmark", 2),
        (("0", "", "2"), [[math.inf, 0, 0], [0, 0, 0], [1e300, 0, 0]], "not a distance", 0),
        (("",) * 1001, [[1, 0, 0]] * 1001, "too many detections", 0),
    ],
)
def test_invalid_detections_are_counted(ids, positions, reason, unknown_count):
    localizer = Localizer({"random_seed": 1}, landmarks=HALL)
    localizer.feed(InitialPose(0, Pose()))
    localizer.feed(Odometry(SECOND, Pose()))
    record = LandmarkDetections(SECOND, "tags", "", ids, np.array(positions, float))
    record.orientations = np.zeros((len(ids), 4))
    record.covariances = np.full((len(ids), 6, 6), math.nan)
    localizer.feed(record)
    diagnostics = localizer.get_diagnostics()
    assert dict(diagnostics.topics["tags"].dropped) == ({reason: 1} if reason else {})
    assert diagnostics.learned["landmark_unknown_ids"] == unknown_count
    assert np.isfinite(localizer.estimate().covariance).all()
