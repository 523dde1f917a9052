"""Skipping the TF edges that no lookup needs."""

import numpy as np

from pf_localization.formats.cdr_serialization import serialize_transform
from pf_localization.localizer import Localizer
from pf_localization.models.geometry import Pose
from pf_localization.models.records import SECOND, PositionFix
from pf_localization.node.transform_filter import TransformFilter

PERIOD_NS = SECOND // 10


def feed_edges(localizer, transform_filter, index, edges):
    """Send the (parent, child) `edges` at x = `index` cm, and return the children that pass."""
    records = []
    for parent, child in edges:
        payload = serialize_transform((10 + index) * PERIOD_NS, parent, child, Pose(index / 100))
        records += transform_filter(payload, 0)
    for record in records:
        localizer.feed(record)
    return [record.child_frame for record in records]


def test_only_new_changed_and_required_edges_pass():
    localizer = Localizer()
    transform_filter = TransformFilter("tf", localizer)
    edges = [("odom", "base_link"), ("base_link", "wheel"), ("map", "odom")]
    assert feed_edges(localizer, transform_filter, 0, edges) == ["base_link", "wheel"]
    assert feed_edges(localizer, transform_filter, 1, edges) == ["base_link"]
    assert feed_edges(localizer, transform_filter, 2, [("arm", "wheel")]) == ["wheel"]
    assert feed_edges(localizer, transform_filter, 3, [("arm", "wheel")]) == []


def test_first_measurement_on_a_skipped_edge_gives_the_unfiltered_estimate():
    settings = {"random_seed": 1, "set_initial_pose": True}
    edges = [("odom", "base_link"), ("base_link", "mast")]
    fix = PositionFix(17 * PERIOD_NS + 5, "position", "mast", 0.3, 0.0)
    estimates = []
    for is_filtered in True, False:
        localizer = Localizer(settings)
        if not is_filtered:
            localizer.transform_buffer.required_frames.add("mast")
        transform_filter = TransformFilter("tf", localizer)
        for index in range(10):
            feed_edges(localizer, transform_filter, index, edges)
        results = localizer.feed(fix)
        assert localizer.is_waiting == is_filtered
        for record in transform_filter.pop_required_records():
            results += localizer.feed(record)
        assert transform_filter.pop_required_records() == []
        estimates += results
    filtered, unfiltered = estimates
    assert filtered == unfiltered


def test_topic_with_only_skipped_edges_keeps_its_rate():
    localizer = Localizer()
    transform_filter = TransformFilter("tf", localizer)
    for index in range(100):
        localizer.poll((10 + index) * PERIOD_NS)
        feed_edges(localizer, transform_filter, index, [("base_link", "wheel")])
    diagnostics = localizer.get_diagnostics()
    assert np.isclose(diagnostics.topics["tf"].rate, 10)
    assert diagnostics.warnings == []
