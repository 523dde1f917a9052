"""Deduplication across the subscriptions to one topic."""

import pytest

from pf_localization.node.duplicate_filter import DuplicateFilter


@pytest.mark.parametrize(
    ("send_times", "subscriptions", "expected_indices"),
    [
        ((1, 1, 2, 2), "abba", [0, 2]),  # either copy may be first
        ((1, 3, 1, 2, 3), "bbaaa", [0, 1, 3]),  # best effort has lost message 2
        ((1, 1, 1), "abc", [0]),
        ((1, 1, 1, 1, 1), "aabbb", [0, 1, 4]),  # three messages with one timestamp
        ((0, 0), "ab", [0, 1]),  # the middleware has no source timestamps
    ],
)
def test_each_message_is_accepted_once(send_times, subscriptions, expected_indices):
    results = map(DuplicateFilter().accept_message, send_times, subscriptions)
    assert [index for index, is_accepted in enumerate(results) if is_accepted] == expected_indices


def test_history_covers_a_full_queue_and_is_bounded():
    duplicate_filter = DuplicateFilter()
    assert all(duplicate_filter.accept_message(time, "a") for time in range(1, 10_001))
    assert not any(duplicate_filter.accept_message(time, "b") for time in range(9000, 10_001))
    assert duplicate_filter.accept_message(1, "b")
