"""Lidar global localization, kidnap detection, and perceptual aliasing."""

import re
from concurrent.futures import Executor, Future
from dataclasses import replace

import numpy as np
import pytest
from support import localize

from pf_localization.errors import InputError
from pf_localization.localizer import Localizer
from pf_localization.models.geometry import Covariance, Pose
from pf_localization.models.records import InitialPose, Scan
from pf_localization.simulation import worlds
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels, stamp_to_time

pytestmark = pytest.mark.usefixtures("without_scale_search")

OFFICE = worlds.office()
LAP = Route.around(worlds.OFFICE_LAP, 60)


def create_drive(route, world=OFFICE, seed=1, **lidar_options):
    return Drive(route, Wheels(), Laser(world, **lidar_options), seed=seed)


def occlude_scans(records, fraction, distance=0.5):
    """Occlude `fraction` of each scan at about `distance` m, in sectors that change every 2 s."""
    for record in records:
        if isinstance(record, Scan):
            random = np.random.default_rng(int(stamp_to_time(record.stamp) / 2))
            is_occluded = np.repeat(
                random.permutation(10) < 10 * fraction, len(record.ranges) // 10
            )
            short_ranges = np.minimum(0.7 * record.ranges, distance + random.random() / 2)
            record = replace(record, ranges=np.where(is_occluded, short_ranges, record.ranges))
        yield record


def get_false_tracking_mask(run):
    return (run.states == "tracking") & (run.errors > 0.5)


@pytest.mark.parametrize("pose", [(10, 7, 0), (16, 2, 2), (4, 11.5, -1), (18, 10, 3)])
def test_stationary_robot_is_localized_within_one_second(pose):
    run = localize(create_drive(Route.starting(*pose).stand(1)), start=None)
    assert run.states[-1] == "tracking"
    assert run.errors[-1] < 0.04
    assert not get_false_tracking_mask(run).any()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("world", "lap", "max_inflation"),
    [(worlds.symmetric_room(), worlds.SYMMETRIC_LAP, 2), (worlds.aisles(), worlds.AISLE_LAP, 4)],
)
def test_symmetric_map_remains_in_searching_state(world, lap, max_inflation, seed):
    run = localize(create_drive(Route.around(lap, 30, speed=1), world, seed, rate=3), start=None)
    assert run.get_state_fraction("searching") == 1
    assert len(run.localizer.get_hypotheses()) >= 2
    # The covariance spans all hypotheses, whereas the error is that of the reported one.
    run.assert_covariance_consistent(0.95, max_inflation)
    assert not run.localizer.has_tracked


def test_aliased_hypotheses_are_kept_until_disambiguated():
    # Two identical rooms, except for a box in one that is initially occluded.
    obstacles = [(0, 3.9, 20, 0.2), (8, 0, 0.2, 2.5), (8, 4, 0.2, 2.5), (15, 1, 1.5, 1.5)]
    world = worlds.floor(20, 8, obstacles)
    route = Route.starting(2, 1.5, speed=1).through((6, 1.5), (7, 3.2), (14, 3.2))
    run = localize(create_drive(route, world, reach=5), start=None)
    assert run.slice_time(0, 4).get_state_fraction("searching") == 1
    assert run.states[-1] == "tracking"
    assert not get_false_tracking_mask(run).any()


def test_hypothesis_overflow_causes_no_false_convergence():
    route = Route.starting(30, 10, speed=1).move(20)
    run = localize(create_drive(route, worlds.warehouse(4000, 0.1), reach=4, rate=3), start=None)
    assert not get_false_tracking_mask(run).any()


@pytest.mark.parametrize("pose", [(10, 7, 0), (16, 2, 2), (4, 11.5, -1)])
def test_kidnap_is_reported_and_recovered_at_standstill(pose):
    run = localize(create_drive(Route.starting(2, 7).move(1).kidnap(*pose).stand(3)))
    assert "lost" in run.states
    assert run.major_axis_sigmas[run.states == "lost"].min() > 1
    assert not get_false_tracking_mask(run.slice_time(3)).any()
    assert run.states[-1] == "tracking"
    assert run.errors[-1] < 0.05


def test_kidnap_in_a_symmetric_room_remains_in_lost_state():
    route = Route.starting(1.5, 1.5).move(2).kidnap(6, 6, 1).move(turn=3).move(1.5)
    run = localize(create_drive(route, worlds.symmetric_room()))
    assert run.slice_time(5).get_state_fraction("lost") == 1


@pytest.mark.parametrize("start", [Pose(5, 7, 0), Pose(2, 4, 0), Pose(2, 7, 3)])
def test_wrong_initial_pose_is_detected_and_corrected(start):
    run = localize(create_drive(LAP.until(8)), start=start)
    assert "lost" in run.states
    assert not get_false_tracking_mask(run.slice_time(2)).any()
    assert run.states[-1] == "tracking"


@pytest.mark.parametrize(
    ("sigma", "state"), [(2.0, "searching"), (0.5, "tracking")], ids=["wide", "rviz_default"]
)
def test_initial_pose_spanning_identical_aisles_remains_ambiguous(sigma, state):
    drive = create_drive(Route.starting(2, 3).stand(2), worlds.aisles())
    initial_pose = InitialPose(
        0, Pose(2, 3 + sigma / 2), Covariance.from_standard_deviations(sigma, 0.25)
    )
    run = localize(drive, start=None, records=[initial_pose, *drive]).slice_time(0.5)
    assert run.get_state_fraction(state) == 1
    assert run.inside_95 == 1


def test_wide_initial_pose_excludes_aliased_poses_outside_its_region():
    drive = create_drive(Route.starting(1.5, 1.5).stand(2), worlds.symmetric_room())
    initial_pose = InitialPose(0, Pose(3, 2, 1), Covariance.from_standard_deviations(1.5, 3))
    run = localize(drive, start=None, records=[initial_pose, *drive]).slice_time(1)
    assert run.get_state_fraction("tracking") == 1
    assert run.errors.max() < 0.05


@pytest.mark.parametrize("initial_pose", [Pose(3, 11, 0), Pose(21.9, 14.5, 0)])
def test_wrong_wide_initial_pose_falls_back_to_a_full_map_search(initial_pose):
    drive = create_drive(Route.starting(16, 2, 2).stand(4))
    records = [InitialPose(0, initial_pose, Covariance.from_standard_deviations(1, 0.1)), *drive]
    run = localize(drive, start=None, records=records)
    assert run.states[-1] == "tracking"
    assert not get_false_tracking_mask(run.slice_time(0.5)).any()


@pytest.mark.parametrize("fraction", [0.3, 0.6])
def test_partial_occlusion_causes_no_false_kidnap(fraction):
    drive = create_drive(LAP.until(30))
    run = localize(drive, records=occlude_scans(drive, fraction))
    assert run.get_state_fraction("tracking") == 1
    assert run.rmse < 0.06


def test_fully_occluded_lidar_coasts_until_lost():
    route = LAP.until(12)
    run = localize(
        create_drive(route), records=occlude_scans(create_drive(route), 1.0, distance=0.1)
    )
    assert [*dict.fromkeys(run.states)] == ["tracking", "coasting", "lost"]
    assert run.errors.max() < 0.5
    detail = run.localizer.get_diagnostics().topics["scan"].drop_details["covered"]
    assert re.match(
        r"RMS range 0\.\d+ m is below 0.8 m and inlier ratio 0\.\d+ is below 0.3", detail
    )


@pytest.mark.parametrize("saved_pose", [Pose(1.6, 1.4, 0), Pose(6, 6, 1)])
def test_saved_pose_breaks_a_tie_only_if_the_scan_matches_it(saved_pose):
    drive = create_drive(Route.starting(1.5, 1.5).stand(2), worlds.symmetric_room())
    records = [InitialPose(0, saved_pose, trusted=False), *drive]
    run = localize(drive, start=None, records=records)
    assert run.states[-1] == ("tracking" if saved_pose.x < 2 else "searching")
    assert not get_false_tracking_mask(run).any()


@pytest.mark.parametrize("map_delay_s", [1, 8])
def test_saved_pose_is_kept_until_the_first_map_arrives(map_delay_s):
    drive = create_drive(Route.starting(1.5, 1.5).stand(10), worlds.symmetric_room())
    localizer, pending_map = Localizer({"random_seed": 1}), drive.map
    localizer.feed(InitialPose(0, Pose(1.6, 1.4, 0), trusted=False))
    for record in drive:
        if pending_map and stamp_to_time(record.stamp) > map_delay_s:
            localizer.feed(pending_map)
            pending_map = None
        localizer.feed(record)
    assert localizer.state == "tracking"
    assert localizer.estimate().pose == pytest.approx((1.5, 1.5, 0), abs=0.05)


def test_stale_saved_pose_is_replaced_by_the_search_result():
    drive = create_drive(Route.starting(16, 2, 2).stand(1))
    run = localize(drive, start=None, records=[InitialPose(0, Pose(2, 7), trusted=False), *drive])
    assert run.states[-1] == "tracking"
    assert not get_false_tracking_mask(run).any()


def test_relocalize_requires_a_map_and_starts_a_search():
    with pytest.raises(InputError, match="without a map"):
        Localizer().relocalize()
    drive = create_drive(Route.starting(16, 2, 2).stand(2))
    records = list(drive)
    localizer = localize(drive, records=records[:20]).localizer
    localizer.relocalize()
    assert localizer.state == "searching"
    for record in records[20:]:
        localizer.feed(record)
    assert localizer.state == "tracking"


class ManualExecutor(Executor):
    """Runs the submitted jobs only when `run_jobs` is called."""

    def __init__(self):
        self.jobs = []

    def submit(self, function, *arguments):
        self.jobs.append((future := Future(), function, arguments))
        return future

    def run_jobs(self):
        while self.jobs:
            future, function, arguments = self.jobs.pop(0)
            if future.set_running_or_notify_cancel():
                future.set_result(function(*arguments))


def test_delayed_search_result_is_propagated_by_odometry():
    drive, executor = create_drive(LAP.until(12)), ManualExecutor()
    localizer = Localizer({"random_seed": 1}, executor=executor)
    localizer.feed(OFFICE)
    for index, record in enumerate(drive):
        if index % 50 == 0:
            executor.run_jobs()
        for estimate in localizer.feed(record):
            error = np.hypot(*estimate.pose.get_relative_pose(drive.truth(estimate.stamp))[:2])
            assert estimate.state == "searching" or error < 0.1
    assert localizer.state == "tracking"


def test_superseded_searches_are_cancelled():
    executor = ManualExecutor()
    localizer = Localizer({"random_seed": 1}, executor=executor)
    localizer.feed(OFFICE)
    executor.run_jobs()
    for record in create_drive(LAP.until(2)):
        localizer.feed(record)
        localizer.relocalize()
    assert len(executor.jobs) > 5
    assert all(future.cancelled() for future, _, _ in executor.jobs)
