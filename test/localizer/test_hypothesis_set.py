"""Multi-hypothesis tracking and global search, on an analytic `GlobalLocalizer`.

The expected values follow from a cost noise of 0.04, a pruning cost of 0.12, a viewpoint spacing
of 0.25 m and a limit of 200 hypotheses.
"""

import math
from concurrent.futures import Executor, Future

import numpy as np
import pytest
from analytic_localizer import (
    SPACING_M,
    AnalyticLocalizer,
    create_gate,
    create_hypothesis_set,
    create_request,
    create_sample,
)

from pf_localization.localizer.global_localization import GlobalSearch
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate
from pf_localization.models.records import Detection, PositionFix
from pf_localization.models.sensor import Observation


class DeferredExecutor(Executor):
    """Runs no job until `run_jobs` is called."""

    def __init__(self):
        self.jobs = []

    def submit(self, function, /, *arguments):
        self.jobs.append((Future(), function, arguments))
        return self.jobs[-1][0]

    def run_jobs(self):
        for future, function, arguments in self.jobs:
            future.set_result(function(*arguments))


class CoordinateObservation(Observation):
    """A measurement of the sum of the state `rows`, with σ = 1."""

    peak_log_likelihood = 7.0

    def __init__(self, value, rows=(0,)):
        self.value, self.rows = value, list(rows)

    def log_likelihood(self, states):
        return self.peak_log_likelihood - (states[self.rows].sum(axis=0) - self.value) ** 2 / 2


def run_search(costs, prior=None, gate=None):
    hypotheses, request = create_hypothesis_set(gate=gate), create_request(costs)
    hypotheses.start_search(request, prior)
    assert hypotheses.update(request)
    return hypotheses


def get_indices(hypotheses):
    """Return the candidate index of each hypothesis, best first."""
    return [round(pose.x / SPACING_M) for pose in hypotheses.get_poses(create_sample())]


def test_search_results_are_ordered_and_pruned_by_cost():
    hypotheses = run_search([0.17, 0.02, 0.19, 0.1, 0.5])
    assert get_indices(hypotheses) == [1, 3, 0]
    assert (hypotheses.best_cost, hypotheses.is_complete) == (0.02, True)


def test_excess_cost_accumulates_over_viewpoints_until_pruning():
    costs = [0.0, 0.09]  # an excess of 0.05 per viewpoint
    hypotheses = run_search(costs)
    hypotheses.update(create_request(costs, 1, y=0.3))
    best, second = hypotheses.get_hypotheses(create_sample(2, y=1.0))
    assert (best.pose, second.pose) == (Pose(0, 1, 0), Pose(10, 1, 0))
    assert best.mass == pytest.approx(1 / (1 + math.exp(-3 * 0.1 / 0.12)))
    assert best.mass + second.mass == pytest.approx(1)
    hypotheses.update(create_request(costs, 2, y=0.6))
    assert get_indices(hypotheses) == [0]


def test_later_evidence_changes_the_best_hypothesis():
    hypotheses = run_search([0.0, 0.09])
    hypotheses.update(create_request([0.14, 0.01], 1, y=0.3))
    assert (get_indices(hypotheses), hypotheses.best_cost) == ([1, 0], 0.01)


def test_hypotheses_within_the_cost_noise_keep_equal_masses():
    hypotheses = run_search([0.0, 0.03])
    for step in range(1, 50):
        assert hypotheses.update(create_request([0.0, 0.03], step, y=step))
    assert [mass for _, mass in hypotheses.get_hypotheses(create_sample())] == [0.5, 0.5]


def test_repeated_viewpoint_adds_no_evidence():
    hypotheses = run_search([0.0, 0.09])
    expected = hypotheses.get_hypotheses(create_sample())
    for time_s in range(1, 20):
        assert hypotheses.update(create_request([0.0, 0.09], time_s, y=0.2))
        assert not hypotheses.is_new_viewpoint
    assert hypotheses.get_hypotheses(create_sample()) == expected


@pytest.mark.parametrize(
    ("time_s", "y", "is_processed"), [(0.1, 0.04, False), (0.2, 0.0, True), (0.1, 0.06, True)]
)
def test_nearly_identical_observation_is_skipped(time_s, y, is_processed):
    assert run_search([0.0, 0.0]).update(create_request([0.0, 0.0], time_s, y)) == is_processed


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (Pose(10.4), [1]),
        (Pose(10.6), [0, 1, 2]),  # beyond the prior radius
        (Pose(10, 0, 0.6), [0, 1, 2]),
        (Pose(20), [0, 1, 2]),  # does not tie with the best
    ],
)
def test_prior_hypothesis_wins_only_a_tie(prior, expected):
    assert get_indices(run_search([0.0, 0.03, 0.06], prior)) == expected


@pytest.mark.parametrize(
    ("costs", "is_complete"),
    [([0.0] * 600, True), ([0.0] * 601, False), ([0.0] * 600 + [0.2], True)],
)
def test_set_is_incomplete_only_if_truncation_removes_a_plausible_pose(costs, is_complete):
    hypotheses = run_search(costs)
    assert (len(hypotheses), hypotheses.is_complete) == (600, is_complete)


def test_prior_hypothesis_beyond_the_limit_is_kept():
    hypotheses = run_search([0.0] * 300, Pose(250 * SPACING_M))
    assert (get_indices(hypotheses), hypotheses.is_complete) == ([250], True)


@pytest.mark.parametrize(
    ("costs", "expected_sigma_x"),
    [
        ([0.0], 0.05),  # the error of a match
        ([0.0, 0.0], math.sqrt(50 + 0.05**2)),  # the second moment
        ([0.0] * 9 + [0.5] * 90 + [0.0], 990 / 2),  # the farthest hypothesis at 2 σ
    ],
)
def test_covariance_covers_every_hypothesis_within_two_sigma(costs, expected_sigma_x):
    covariance = run_search(costs).compute_covariance(create_sample())
    assert math.sqrt(covariance.xx) == pytest.approx(expected_sigma_x, rel=1e-3)


def test_search_interval_backs_off_to_8_seconds_and_resets_after_a_pause():
    hypotheses, time_s = create_hypothesis_set(), 0.0
    assert hypotheses.is_search_due(create_sample())
    for interval_s, pause_s in [*((1.5**n, 0) for n in range(6)), (8, 0), (8, 9), (1, 0)]:
        hypotheses.start_search(create_request([0.5], time_s))
        hypotheses.clear()
        for y, delay_s in (0.0, interval_s), (0.6, interval_s / 4):
            assert not hypotheses.is_search_due(create_sample(time_s + delay_s - 0.01, y))
            assert hypotheses.is_search_due(create_sample(time_s + delay_s + 0.01, y))
        time_s += interval_s + pause_s


def test_pending_search_is_submitted_once_and_its_results_follow_the_motion():
    executor = DeferredExecutor()
    hypotheses = create_hypothesis_set(executor)
    for time_s in range(3):
        request = create_request([0.0, 0.5], time_s, y=time_s)
        hypotheses.start_search(request)
        assert not hypotheses.update(request)
    assert (len(executor.jobs), len(hypotheses)) == (1, 0)
    executor.run_jobs()
    assert hypotheses.update(request)
    assert hypotheses.has_new_results
    assert hypotheses.get_poses(request.sample) == [Pose(0, 2, 0)]


def test_clear_cancels_a_pending_search():
    executor, request = DeferredExecutor(), create_request([0.0])
    hypotheses = create_hypothesis_set(executor)
    hypotheses.start_search(request)
    hypotheses.clear()
    assert executor.jobs[0][0].cancelled()
    assert not hypotheses.update(request)


@pytest.mark.parametrize(
    ("values", "age_s", "is_rejected"),
    [
        ([], 0, False),
        ([3.1], 0, False),  # 3.1² / 2 is below the threshold of 5
        ([3.2], 0, True),
        ([3.2], 4.9, True),
        ([3.2], 5.1, False),
        ([1000, 0, 0, 0], 0, False),  # one outlier is clipped
        ([1000] * 8 + [0] * 8, 0, False),  # only the last 8 count
    ],
)
def test_gate_thresholds_the_mean_log_likelihood_of_recent_observations(values, age_s, is_rejected):
    gate = create_gate()
    for value in values:
        gate.record_observation(CoordinateObservation(value), create_sample(), (0, 0), PositionFix)
    assert gate.gate_hypotheses(np.zeros((3, 1)), create_sample(age_s)).tolist() == [is_rejected]


def test_uninformative_observations_neither_evict_nor_dilute_another_sensors():
    gate = create_gate()
    gate.record_observation(CoordinateObservation(4), create_sample(), (0, 0), PositionFix)
    for _ in range(20):
        gate.record_observation(CoordinateObservation(0), create_sample(), (0, 0), Detection)
    assert gate.gate_hypotheses(np.zeros((3, 1)), create_sample()).tolist() == [True]


def test_gate_applies_the_motion_the_origin_and_the_calibration():
    gate = create_gate(calibration=[20])
    gate.record_observation(
        CoordinateObservation(20, rows=(1, 3)), create_sample(), (0, 100), PositionFix
    )
    poses = np.array([Pose(0, y) for y in (10, 100, 110, 130)]).T
    is_rejected = gate.gate_hypotheses(poses, create_sample(1, y=10))
    assert is_rejected.tolist() == [True, True, False, True]


def test_gate_resolves_a_tie_in_the_search_results_and_in_a_later_update():
    gate = create_gate()
    hypotheses = run_search([0.0, 0.0, 0.0], gate=gate)
    gate.record_observation(CoordinateObservation(10), create_sample(), (0, 0), PositionFix)
    hypotheses.update(create_request([0.0, 0.0, 0.0], 1, y=0.3))
    assert get_indices(hypotheses) == [1]
    assert get_indices(run_search([0.0, 0.5, 0.0], gate=gate)) == [1]


def test_global_search_verifies_the_last_survivor_with_a_new_search():
    localizer, search = AnalyticLocalizer(), GlobalSearch(create_hypothesis_set())
    assert search.update(create_request([0.0, 0.0], 0, 0.0, localizer)) is None
    assert search.update(create_request([0.3, 0.0], 1, 0.3, localizer)) is None
    assert len(localizer.regions) == 1
    assert search.update(create_request([0.3, 0.0], 2, 0.3, localizer)).pose.x == SPACING_M
    assert len(localizer.regions) == 2


@pytest.mark.parametrize(
    ("costs", "expected_count"), [([0.2, 0.0], 1), ([0.33, 0.16], 1), ([0.41, 0.24], 11)]
)
def test_worse_fit_needs_more_viewpoints(costs, expected_count):
    search = GlobalSearch(create_hypothesis_set())
    results = [search.update(create_request(costs, index, index % 2 * 0.3)) for index in range(15)]
    assert [result is not None for result in results].index(True) + 1 == expected_count


def test_global_search_rejects_an_implausible_pose_and_leaves_its_region():
    region = PoseEstimate(Pose(), Covariance.from_standard_deviations(2.0, 1.0))
    localizer = AnalyticLocalizer()
    search = GlobalSearch(create_hypothesis_set(), get_region=lambda _: region)
    assert search.update(create_request([0.3], 0, 0.0, localizer)) is None
    assert search.get_estimate(create_sample()).covariance.xx > 10**2
    assert search.update(create_request([0.2], 2, 0.0, localizer)).pose == Pose()
    assert localizer.regions == [region, None]
