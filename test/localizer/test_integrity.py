"""The CUSUM monitor, the default consistency test and the kidnap detector."""

import math

import numpy as np
import pytest
from analytic_localizer import (
    SPACING_M,
    AnalyticLocalizer,
    create_hypothesis_set,
    create_request,
    create_sample,
)

from pf_localization.localizer.integrity import IntegrityMonitor, IntegrityStatus, KidnapDetector
from pf_localization.models.consistency import Consistency
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate
from pf_localization.models.records import SECOND
from pf_localization.models.sensor import Observation
from pf_localization.smc.particles import Particles

CONFIRMED, INCONCLUSIVE, FAULT = (
    IntegrityStatus[name] for name in ("CONFIRMED", "INCONCLUSIVE", "FAULT")
)
AGREEMENT = Consistency(1.0, confirms_position=True)
ALARM = Consistency(0.0, log_likelihood_ratio=math.inf)
COVARIANCE = Covariance.from_standard_deviations(0.05, 0.02)


def find_faults(ratios, topics=("a",)):
    """Return the indices of the `ratios` that give a fault. They cycle through `topics`."""
    monitor = IntegrityMonitor()
    return [
        index
        for index, ratio in enumerate(ratios)
        if monitor.update(topics[index % len(topics)], index, Consistency(0.0, False, ratio), 1.0)
        is FAULT
    ]


@pytest.mark.parametrize(
    ("ratios", "expected"),
    [
        ([13.8], []),  # The threshold is ln 10⁶ = 13.816.
        ([13.9], [0]),
        ([5] * 7, [2, 5]),  # restarts after an alarm
        ([-1000, 7, 7], [2]),  # earlier agreement gives no credit
        ([7, -3, 7, 3], [3]),
        ([math.inf, 0, math.inf], [0, 2]),
    ],
)
def test_cusum_alarms_above_its_threshold(ratios, expected):
    assert find_faults(ratios) == expected


def test_topics_have_separate_cusums():
    assert find_faults([5, 5] * 3, topics="ab") == [4, 5]
    assert find_faults([5, -50] * 3, topics="ab") == [4]


def test_confirmations_are_counted_over_all_topics_except_with_an_alarm():
    monitor = IntegrityMonitor()
    results = AGREEMENT, Consistency(0.5), AGREEMENT, ALARM._replace(confirms_position=True)
    statuses = [
        monitor.update(topic, 0, result, 1.0) for topic, result in zip("aabb", results, strict=True)
    ]
    assert statuses == [CONFIRMED, INCONCLUSIVE, CONFIRMED, FAULT]
    assert monitor.confirmation_count == 2


@pytest.mark.parametrize(
    ("resolution", "age_ns", "results", "expected"),
    [
        (0.05, 2 * SECOND - 1, [AGREEMENT], INCONCLUSIVE),
        (0.05, 2 * SECOND, [AGREEMENT], FAULT),
        (1.0, 0, [AGREEMENT], FAULT),
        (5.0, 0, [AGREEMENT], FAULT),
        (0.05, 0, [AGREEMENT, Consistency(0.5)], FAULT),
    ],
)
def test_only_a_current_confirmation_by_a_finer_sensor_overrules_an_alarm(
    resolution, age_ns, results, expected
):
    monitor = IntegrityMonitor()
    for result in results:
        monitor.update("other", SECOND, result, resolution)
    assert monitor.update("fix", SECOND + age_ns, ALARM, 1.0) is expected


class RowObservation(Observation):
    """A measurement `value` of one state `row`, with σ = 1."""

    def __init__(self, value, row=0):
        self.value, self.row = value, row

    def residuals(self, states):
        return states[[self.row]] - self.value

    def log_likelihood(self, states):
        return -(self.residuals(states)[0] ** 2) / 2


def check_consistency(value, row=0):
    return RowObservation(value, row).test_consistency(Particles(np.zeros((3, 4), np.float32)))


@pytest.mark.parametrize("residual", [0.0, 1.0, 2.0])
def test_default_statistic_is_the_ratio_of_two_gaussian_densities(residual):
    log_densities = [-((residual / sigma) ** 2) / 2 - math.log(sigma) for sigma in (5, 1)]
    ratio, result = log_densities[0] - log_densities[1], check_consistency(residual)
    assert result.log_likelihood_ratio == pytest.approx(ratio)
    assert result.confirms_position == (ratio < 0)


def test_default_statistic_needs_ten_gross_errors_for_a_fault():
    assert find_faults([check_consistency(1e6).log_likelihood_ratio] * 10) == [9]


def test_default_statistic_has_no_false_alarm_on_nominal_noise():
    values = np.random.default_rng(1).standard_normal(3000).tolist()
    assert find_faults([check_consistency(value).log_likelihood_ratio for value in values]) == []


def test_heading_measurement_does_not_confirm_the_position():
    assert not check_consistency(0.0, row=2).confirms_position


def count_updates_to_kidnap(degradations, costs, *, step_m=0.3, tracked_x=-50.0, localizer=None):
    """Return the number of updates until detection, or None. The tracked pose costs 0.5."""
    detector = KidnapDetector(create_hypothesis_set())
    for index, degradation in enumerate(degradations):
        tracked = PoseEstimate(Pose(tracked_x, step_m * index), COVARIANCE)
        result = Consistency(0.0, match_cost=0.5, degradation=degradation)
        request = create_request(costs, 0.2 * index, step_m * index, localizer)
        if detector.detect_kidnap(tracked, result, request):
            return index + 1
    return None


def test_no_search_runs_without_degradation():
    localizer = AnalyticLocalizer()
    assert count_updates_to_kidnap(["none"] * 20, [0.0], localizer=localizer) is None
    assert localizer.regions == []


@pytest.mark.parametrize(
    ("best_cost", "step_m", "expected"),
    [
        (0.1, 0.3, 2),  # The advantage is capped at 0.15 per viewpoint, and must exceed 0.2.
        (0.16, 0.3, None),  # occlusion: no other pose matches well
        (0.1, 0.0, None),  # a single viewpoint
        (0.03, 0.0, 2),  # a single viewpoint with a perfect match
    ],
)
def test_sudden_degradation_is_a_kidnap_only_with_a_good_competitor(best_cost, step_m, expected):
    degradations = ["sudden"] + ["gradual"] * 30
    assert count_updates_to_kidnap(degradations, [best_cost], step_m=step_m) == expected


@pytest.mark.parametrize(
    ("tracked_x", "expected"), [(-50.0, math.ceil(0.2 / (0.012 * 0.15))), (-0.5, 2)]
)
def test_gradual_degradation_discounts_only_a_distant_competitor(tracked_x, expected):
    assert count_updates_to_kidnap(["gradual"] * 200, [0.0], tracked_x=tracked_x) == expected


@pytest.mark.parametrize(
    ("pose", "sigma_m", "expected"),
    [
        (Pose(10.9), 0.05, Pose(SPACING_M)),
        (Pose(11.1), 0.05, None),
        (Pose(11.1), 0.4, Pose(SPACING_M)),  # within 3 σ
        (Pose(10, 0, 1.1), 0.05, None),
        (Pose(20), 0.05, None),  # That hypothesis does not tie with the best.
    ],
)
def test_slip_pose_is_a_nearby_hypothesis_that_ties_with_the_best(pose, sigma_m, expected):
    detector = KidnapDetector(create_hypothesis_set())
    tracked = PoseEstimate(pose, Covariance.from_standard_deviations(sigma_m, 0.02))
    result = Consistency(0.0, match_cost=0.5, degradation="sudden")
    detector.detect_kidnap(tracked, result, create_request([0.0, 0.03, 0.08]))
    slip = detector.find_slip_pose(tracked, create_sample())
    assert (slip and slip.pose) == expected
