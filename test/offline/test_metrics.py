import numpy as np
import pytest

from pf_localization.offline.metrics import compute_errors, compute_statistics

ESTIMATED = np.array([1.0, 3.0]), np.array([[0, 0, 3.0], [2, 0, -3.0]])


def test_poses_match_nearest_stamp_within_10_ms_as_in_evo():
    stamps = np.array([0, 0.992, 1.009, 2, 2.995, 4])
    reference_poses = np.array([[9, 9, 0], [0, 3, 3], [9, 9, 0], [9, 9, 0], [2, -4, 3], [9, 9, 0]])
    errors = compute_errors((stamps, reference_poses), ESTIMATED)
    assert errors.stamps.tolist() == [0.992, 2.995]
    np.testing.assert_allclose(errors.yaw, [0, 2 * np.pi - 6])
    statistics = compute_statistics(errors)
    assert statistics["rmse"] == pytest.approx(12.5**0.5)
    assert (statistics["median"], statistics["max"], statistics["poses"]) == (3.5, 4, 2)


def test_unmatched_estimates_are_interpolated_within_their_time_range():
    reference_poses = np.array([[9, 9, 0], [1, 3, -np.pi], [9, 9, 0]])
    errors = compute_errors((np.array([0.0, 2, 4]), reference_poses), ESTIMATED)
    np.testing.assert_allclose(errors, [[2], [3], [0]], atol=1e-12)


def test_disjoint_time_ranges_give_empty_statistics():
    assert compute_statistics(compute_errors((np.array([7.0]), np.zeros((1, 3))), ESTIMATED)) == {}
