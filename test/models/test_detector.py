"""Negative information, in the fork scenario: three lanes, with a detector in the middle one."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from known_answers import assert_unbiased
from support import localize

from pf_localization.baselines import HistogramFilter
from pf_localization.errors import InputError
from pf_localization.localizer import GROUPS
from pf_localization.localizer.integrity import IntegrityMonitor, IntegrityStatus
from pf_localization.models.context import Context, UpdateContext
from pf_localization.models.detector import DetectorSensor, FieldOfView
from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.maps.distance_field import GridDistanceField
from pf_localization.models.maps.map_set import MapSet
from pf_localization.models.records import Detection
from pf_localization.settings import Settings
from pf_localization.simulation.detector import Detector
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.routes import Route
from pf_localization.simulation.scenarios import FORK_SETTINGS, SCENARIOS
from pf_localization.simulation.sensors import Wheels, stamp_to_time
from pf_localization.simulation.worlds import floor
from pf_localization.smc import Filter, GaussianMotion, gaussian
from pf_localization.smc.particles import Particles
from pf_localization.smc.random import Random

FORK_DRIVE = SCENARIOS["fork"].create_drive(30, 1)
DETECTOR_POSITION = 20, 8
OPEN_ROOM_DRIVE = Drive(
    Route.around([(3, 3), (9, 3), (9, 9)], 30), Wheels(), Detector(floor(12, 12), (6, 5))
)


@cache
def run_fork(seed=1, **settings):
    return localize(
        SCENARIOS["fork"].create_drive(30, seed), FORK_SETTINGS | settings | {"random_seed": seed}
    )


def test_walls_and_max_range_bound_field_of_view():
    field = FieldOfView(DETECTOR_POSITION, 13, GridDistanceField(FORK_DRIVE.map))
    visible, occluded = (
        [(8, 8), (22, 2), (30, 10.2), (20, 8)],
        [(6.5, 8), (15, 10.2), (15, 5), (34, 8)],
    )
    states = np.float32(visible + occluded).T - [[100], [-50]]
    assert field.contains_positions(states, (100, -50)).tolist() == [True] * 4 + [False] * 4


def test_occlusion_is_invariant_to_map_origin():
    transform = Pose(500, -300, 2.0)
    rotated_map = replace(FORK_DRIVE.map, origin=transform.compose(FORK_DRIVE.map.origin))
    field = FieldOfView(
        transform.compose(Pose(*DETECTOR_POSITION))[:2], 13, GridDistanceField(rotated_map)
    )
    positions = [transform.compose(Pose(*xy))[:2] for xy in [(8, 8), (22, 2), (15, 10.2), (15, 5)]]
    is_visible = field.contains_positions(np.float32(positions).T, (0, 0))
    assert is_visible.tolist() == [True, True, False, False]


def test_wall_mounted_detector_is_not_occluded_by_its_wall():
    field = FieldOfView((0, 6), 5, GridDistanceField(floor(12, 12)))
    is_visible = field.contains_positions(np.float32([[3, 3, 6], [6, 8, 6]]), (0, 0))
    assert is_visible.tolist() == [True, True, False]


def create_observation(positions=()):
    context = Context(
        Settings(GROUPS, FORK_SETTINGS), Random(1), MapSet(GridDistanceField(FORK_DRIVE.map))
    )
    update = UpdateContext((0, 0), Transform3D(), None, Pose(), None)
    return DetectorSensor(context).observe(
        Detection(0, "detection", "", DETECTOR_POSITION, positions), update
    )


def test_empty_message_likelihood_is_miss_probability_in_view():
    log_likelihoods = create_observation().log_likelihood(np.float32([[10, 10], [8, 11]]))
    assert np.exp(log_likelihoods) == pytest.approx([0.2, 1])


def test_branch_masses_match_histogram_filter():
    def get_branch_masses(belief):
        return [belief.weights[side].sum() for side in (belief.states[1] > 9, belief.states[1] < 7)]

    def compute_mass_history(belief):
        return [
            (belief.step(transition, empty_observation), get_branch_masses(belief))[1]
            for _ in range(22)
        ][9::4]

    transition = GaussianMotion(lambda states: states + np.float32([[1], [0]]), [0.01, 0.01])()
    empty_observation, start = create_observation(), ([2, 8], [0.25, 2.25])
    exact = compute_mass_history(HistogramFilter(*start, cells=250_000))
    runs = [compute_mass_history(Filter(gaussian(*start), 4000, seed=seed)) for seed in range(20)]
    assert_unbiased(runs, exact, slack=0.01)  # a cell's width at each wall
    assert min(exact[0]) > 0.4
    assert exact[-1][1] < 0.01


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_posterior_becomes_bimodal_and_then_converges(seed):
    run = run_fork(seed)
    split, resolved, visible = run.slice_time(10, 14), run.slice_time(21, 24), run.slice_time(28)
    assert split.get_state_fraction("searching") == 1
    assert (abs(run.slice_time(10).poses[:, 1] - 8) > 1).all(), "the pose lies on a branch"
    assert (split.major_axis_sigmas > 1.5).all(), "and its covariance covers the other"
    assert (resolved.poses[:, 1] > 9).all()
    assert resolved.get_state_fraction("lost") == 1, "empty messages confirm no pose"
    assert visible.get_state_fraction("tracking") == 1
    assert visible.rmse < 0.2


def test_mean_lies_between_modes_and_heaviest_particle_on_a_mode():
    assert (abs(run_fork(estimate="mean").slice_time(10, 14).poses[:, 1] - 8) < 1).all()
    assert (abs(run_fork(estimate="heaviest").slice_time(10, 14).poses[:, 1] - 8) > 1).all()


def test_global_localization_converges_from_detections():
    run = localize(OPEN_ROOM_DRIVE, start=None).slice_time(15)
    assert run.get_state_fraction("tracking") == 1
    assert run.rmse < 0.2


def test_wrong_initial_pose_in_view_triggers_relocalization():
    run = localize(OPEN_ROOM_DRIVE, start=Pose(4, 9, 0))
    assert run.slice_time(0, 5).get_state_fraction("lost") > 0
    assert run.slice_time(20).rmse < 0.2


def test_ten_consecutive_mismatches_raise_a_fault_and_a_match_offsets_several():
    def get_consistency(detection):
        observation = create_observation([detection])
        posterior = Particles(np.float32([[10], [8]]))
        posterior.log_evidence = observation.log_likelihood(posterior.states).item()
        return observation.test_consistency(posterior)

    match, mismatch, monitor = (
        get_consistency((10, 8)),
        get_consistency((15, 8)),
        IntegrityMonitor(),
    )
    assert match.log_likelihood_ratio == pytest.approx(-math.log(800), abs=0.01)
    results = [mismatch] * 4 + [match] + [mismatch] * 10
    statuses = [monitor.update("detection", 0, result, 1.0) for result in results]
    assert statuses.index(IntegrityStatus.FAULT) == 14


def test_clutter_does_not_attract_estimate_of_occluded_robot():
    def add_clutter(record):
        is_cluttered = isinstance(record, Detection) and stamp_to_time(record.stamp) < 24
        return replace(record, positions=((30, 3),)) if is_cluttered else record

    settings = {**FORK_SETTINGS, "max_coasting_error": 100}
    run = localize(FORK_DRIVE, settings, records=map(add_clutter, FORK_DRIVE))
    assert run.get_state_fraction("lost") == 0
    assert run.slice_time(28).rmse < 0.2


@pytest.mark.parametrize(
    ("positions", "reason"),
    [(((math.nan, 1),), "not finite"), (((1, 1),) * 101, "too many detections")],
)
def test_invalid_detections_are_dropped_and_counted(positions, reason):
    records = (
        replace(record, positions=positions) if isinstance(record, Detection) else record
        for record in OPEN_ROOM_DRIVE
    )
    run = localize(OPEN_ROOM_DRIVE, records=records)
    assert run.localizer.get_diagnostics().topics["detection"].dropped == {reason: 151}
    assert np.isfinite(run.poses).all()


def test_odd_detector_coordinate_count_is_rejected():
    with pytest.raises(InputError, match="detector_places has 3 numbers"):
        Settings(GROUPS, {"detector_places": [1, 2, 3]})
