"""The transform buffer against homogeneous matrices and scipy's slerp, and tf2's rejections."""

import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from pf_localization.errors import UnusableError
from pf_localization.localizer.transform_buffer import TransformBuffer
from pf_localization.models.geometry import Transform3D
from pf_localization.models.records import SECOND, Transform


def to_matrix(translation, rotation):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation.as_matrix(), translation
    return matrix


def create_random_forest(random, frame_count=12):
    """Return each child's records in stamp order. Frames 0 and 1 are roots."""
    forest = {}
    for child in range(2, frame_count):
        parent, is_static = int(random.integers(child)), bool(random.random() < 0.5)
        stamps = np.unique(random.integers(1, 100, 1 if is_static else 8)) * SECOND // 20
        forest[f"f{child}"] = [
            Transform(
                stamp,
                Transform3D(
                    tuple(random.normal(size=3).tolist()),
                    tuple(Rotation.from_quat(random.normal(size=4)).as_quat().tolist()),
                ),
                f"f{parent}",
                f"f{child}",
                is_static,
            )
            for stamp in stamps.tolist()
        ]
    return forest


def evaluate_edge(records, stamp):
    """Return an edge's matrix at `stamp`, or None if that needs extrapolation."""
    stamps = [record.stamp for record in records]
    translations, quaternions = zip(*(record.transform for record in records), strict=True)
    if records[0].static or stamps == [stamp]:
        return to_matrix(translations[0], Rotation.from_quat(quaternions[0]))
    if not stamps[0] <= stamp <= stamps[-1]:
        return None
    translation = [np.interp(stamp, stamps, column) for column in np.transpose(translations)]
    return to_matrix(translation, Slerp(stamps, Rotation.from_quat(quaternions))([stamp])[0])


def compose_by_search(forest, frame, goal, stamp, visited=()):
    """Return `goal` in `frame` by a depth-first search of the undirected tree, or None."""
    if frame == goal:
        return np.eye(4)
    for child, records in forest.items():
        ends = records[0].frame, child
        if frame in ends and child not in visited:
            rest = compose_by_search(forest, ends[frame != child], goal, stamp, (*visited, child))
            if rest is not None and (edge := evaluate_edge(records, stamp)) is not None:
                return (np.linalg.inv(edge) if frame == child else edge) @ rest
    return None


@pytest.mark.parametrize("seed", range(10))
def test_lookups_equal_an_independent_composition_on_random_trees(seed):
    random, buffer = np.random.default_rng(seed), TransformBuffer()
    forest = create_random_forest(random)
    records = [record for history in forest.values() for record in history]
    for index in random.permutation(len(records)):
        buffer.add_transform(records[index])
    resolved_count = 0
    for _ in range(100):
        parent, child = (f"f{index}" for index in random.integers(12, size=2))
        stamp = int(random.integers(1, 200)) * SECOND // 40
        actual = buffer.lookup_transform(parent, child, stamp)
        expected = compose_by_search(forest, parent, child, stamp)
        assert (actual is None) == (expected is None)
        if actual is not None:
            resolved_count += 1
            matrix = to_matrix(actual.translation, Rotation.from_quat(actual.rotation))
            assert matrix == pytest.approx(expected, abs=1e-7)
    assert 10 < resolved_count < 100


def add_slider(buffer, time_s, x, parent="base", *, static=False):
    buffer.add_transform(
        Transform(time_s * SECOND, Transform3D((x, 0, 0)), parent, "slider", static)
    )


def get_x(buffer, time_s, parent="base"):
    stamp = None if time_s is None else round(time_s * SECOND)
    transform = buffer.lookup_transform(parent, "slider", stamp)
    return transform and transform.translation[0]


def test_dynamic_edge_is_interpolated_and_never_extrapolated():
    buffer = TransformBuffer()
    for time_s in (3, 1, 2):
        add_slider(buffer, time_s, 10 * time_s)
    assert [get_x(buffer, time_s) for time_s in (0.9, 1.5, 3, 3.1, None)] == [
        None,
        15,
        30,
        None,
        30,
    ]


def test_parent_is_that_at_the_stamp():
    buffer = TransformBuffer()
    for time_s, parent in (1, "base"), (2, "base"), (3, "dock"):
        add_slider(buffer, time_s, time_s, parent)
    assert (get_x(buffer, 2.5), get_x(buffer, 2.5, "dock")) == (2, None)
    assert (get_x(buffer, 3), get_x(buffer, 3, "dock")) == (None, 3)


def test_latest_kind_and_static_value_replace_earlier_ones():
    buffer = TransformBuffer()
    for x in (1, 2):
        add_slider(buffer, 1, x, static=True)
        assert get_x(buffer, 50) == x
    add_slider(buffer, 1, 3)
    assert (get_x(buffer, 1), get_x(buffer, 50)) == (3, None)


@pytest.mark.parametrize(
    ("parent", "child", "transform"),
    [
        ("slider", "slider", Transform3D()),
        ("", "slider", Transform3D()),
        ("base", "", Transform3D()),
        ("base", "slider", Transform3D((math.nan, 0, 0))),
        ("base", "slider", Transform3D(rotation=(0, 0, math.nan, 1))),
        ("base", "slider", Transform3D(rotation=(0, 0, 0, 0))),
        ("base", "slider", Transform3D(rotation=(1e200, 0, 0, 1))),
    ],
)
def test_transform_that_tf2_ignores_does_not_replace_a_valid_edge(parent, child, transform):
    buffer = TransformBuffer()
    add_slider(buffer, 1, 7, static=True)
    with pytest.raises(UnusableError, match="bad transform"):
        buffer.add_transform(Transform(SECOND, transform, parent, child, static=True))
    assert get_x(buffer, 1) == 7


def test_scaled_quaternion_is_normalized():
    buffer = TransformBuffer()
    buffer.add_transform(Transform(0, Transform3D(rotation=(0, 0, 0.6, 0.6)), "a", "b", True))
    assert buffer.lookup_transform("a", "b", 1).rotate_vector((1, 0, 0)) == pytest.approx((0, 1, 0))


def test_data_older_than_the_cache_is_rejected_until_it_shows_a_clock_jump():
    buffer = TransformBuffer()
    add_slider(buffer, 100, 1)
    for time_s in (1, 2):
        with pytest.raises(UnusableError, match="too old"):
            add_slider(buffer, time_s, 2)
    assert get_x(buffer, None) == 1
    add_slider(buffer, 3, 2)
    assert (get_x(buffer, 3), get_x(buffer, 100)) == (2, None)


def test_expired_sample_is_not_interpolated():
    buffer = TransformBuffer()
    for time_s in (1, 20):
        add_slider(buffer, time_s, 1)
    assert get_x(buffer, 19) is None


def test_loop_of_frames_terminates():
    buffer = TransformBuffer()
    buffer.add_transform(Transform(1, Transform3D(), "a", "b"))
    buffer.add_transform(Transform(1, Transform3D(), "b", "a"))
    assert buffer.lookup_transform("a", "c", 1) is None
