"""Odometry from topics, TF chains and twists, of which one may be faulty."""

import logging
import math
from dataclasses import replace

import pytest
from scipy.spatial.transform import Rotation

from pf_localization.localizer import Localizer
from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.records import SECOND, InitialPose, Odometry, PositionFix, Transform

SPEED, YAW_RATE, RATE_HZ = 0.5, 0.2, 20
START = Pose(5, -3, 1)
PITCHED = Transform3D((0.2, 0, 0.5), tuple(Rotation.from_euler("y", 0.5).as_quat()))
OPTICAL = Transform3D((0.2, 0.1, 0.3), (-0.5, 0.5, -0.5, 0.5))
INVERTED = Transform3D((0.2, 0.1, 0.3), (1, 0, 0, 0))
MOUNT = Transform(0, Transform3D((0.3, 0, 0)), "base_link", "tag", static=True)


def get_arc_pose(time_s):
    radius, yaw = SPEED / YAW_RATE, YAW_RATE * time_s
    return Pose(radius * math.sin(yaw), radius * (1 - math.cos(yaw)), math.remainder(yaw, math.tau))


def to_stamp(time_s):
    return round((100 + time_s) * SECOND)


def create_topic(time_s, **changes):
    return replace(Odometry(to_stamp(time_s), get_arc_pose(time_s)), **changes)


def create_tf(time_s, offset=None, parent="odom", child="base_link"):
    transform = Transform3D.from_pose(get_arc_pose(time_s)).compose(offset or Transform3D())
    return Transform(to_stamp(time_s), transform, parent, child)


def drive_arc(get_records, static=(), duration_s=6, **settings):
    """Feed `get_records(time_s)` along the arc, and return the localizer and its position error."""
    localizer = Localizer({"random_seed": 1, **settings})
    for record in (*static, InitialPose(0, START)):
        localizer.feed(record)
    for index in range(duration_s * RATE_HZ + 1):
        for record in get_records(index / RATE_HZ):
            localizer.feed(record)
    estimate = localizer.estimate()
    expected = START.compose(get_arc_pose(estimate.stamp / SECOND - 100))
    assert estimate.stamp > to_stamp(duration_s - 0.2)
    return localizer, math.hypot(*expected.get_relative_pose(estimate.pose))


def get_warnings(localizer):
    return "\n".join(localizer.get_diagnostics().warnings)


@pytest.mark.parametrize("settings", [{}, {"base_frame_id": "base_link"}])
@pytest.mark.parametrize("offset", [PITCHED, OPTICAL, INVERTED])
@pytest.mark.parametrize("source", ["tf", "topic"])
def test_tilted_child_frame_is_composed_before_it_is_projected(source, offset, settings):
    def get_records(time_s):
        edge = create_tf(time_s, offset, child="body")
        pose, transform = edge.transform.pose, edge.transform
        topic = create_topic(time_s, pose=pose, transform=transform, child_frame="body")
        return [edge if source == "tf" else topic]

    link = Transform(0, offset.inverse(), "body", "base_link", static=True)
    localizer, error = drive_arc(get_records, [link], **settings)
    assert error < 1e-6
    assert localizer.base_frame == "base_link"
    assert localizer.estimate().map_to_odom == pytest.approx(START)


@pytest.mark.parametrize("has_topic", [False, True])
def test_chain_through_a_tilted_static_parent_resolves(has_topic):
    def get_records(time_s):
        edge = create_tf(time_s, PITCHED, "camera_init", "body")
        edge.transform = transform = PITCHED.inverse().compose(edge.transform)
        topic = Odometry(edge.stamp, transform.pose, "camera_init", "body", "odom", transform)
        return [topic, edge] if has_topic else [edge]

    static = [
        Transform(0, PITCHED, "odom", "camera_init", static=True),
        Transform(0, PITCHED.inverse(), "body", "base_link", static=True),
    ]
    localizer, error = drive_arc(get_records, static)
    assert error < 1e-6
    assert localizer.odom_frame == "odom"
    assert localizer.estimate().map_to_odom == pytest.approx(START)


def test_chain_with_two_dynamic_edges_at_different_stamps_resolves():
    def get_records(time_s):
        suspension = Transform(to_stamp(time_s - 0.02), Transform3D(), "chassis", "base_link")
        return [create_tf(time_s, child="chassis"), suspension]

    assert drive_arc(get_records, base_frame_id="base_link")[1] < 0.02


def test_odom_frame_may_be_a_child_of_the_base():
    def get_records(time_s):
        return [
            Transform(to_stamp(time_s), create_tf(time_s).transform.inverse(), "base_link", "odom")
        ]

    assert drive_arc(get_records)[1] < 1e-6


def test_two_children_of_odom_in_one_message_give_no_warning(caplog):
    def get_records(time_s):
        first = create_tf(time_s, Transform3D((0.5, 0, 0)), child="base_link")
        return [
            replace(first, is_message_incomplete=True),
            create_tf(time_s, child="base_footprint"),
        ]

    with caplog.at_level(logging.WARNING):
        localizer, error = drive_arc(get_records, base_frame_id="base_footprint")
    assert (error, caplog.messages, get_warnings(localizer)) == (pytest.approx(0, abs=1e-6), [], "")


FAULTS = {
    "constant position": lambda _: {"pose": Pose(3, 4, 1)},
    "constant yaw": lambda time_s: {"pose": get_arc_pose(time_s)._replace(yaw=0.0)},
    "invalid pose (not finite)": lambda _: {"pose": Pose(math.nan)},
    "invalid pose (bad quaternion)": lambda _: {"transform": Transform3D(rotation=(0, 0, 0.3, 0))},
    "which TF does not link": lambda _: {"frame": "r1/odom", "child_frame": "r1/base_link"},
}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_topic_is_named_and_tf_is_used(fault, order):
    localizer, error = drive_arc(
        lambda time_s: [create_topic(time_s, **FAULTS[fault](time_s)), create_tf(time_s)][::order],
        [MOUNT],
    )
    assert error < 1e-6
    assert fault in get_warnings(localizer)
    assert "using TF" in get_warnings(localizer)
    assert (localizer.odom_frame, localizer.base_frame) == ("odom", "base_link")


def test_topic_that_freezes_is_replaced_and_recovery_is_logged(caplog):
    def get_records(time_s):
        pose = get_arc_pose(2 if 2 < time_s < 5 else time_s)
        return [create_topic(time_s, pose=pose), create_tf(time_s)]

    with caplog.at_level(logging.INFO):
        localizer, error = drive_arc(get_records, duration_s=18)
    assert error < 1e-6
    assert caplog.text.count("odometry from odom has a constant position") == 2
    assert "resolved: odometry from odom" in caplog.text
    assert get_warnings(localizer) == ""


def test_constant_tf_is_named_and_the_topic_is_used():
    localizer, error = drive_arc(
        lambda time_s: [create_topic(time_s), replace(create_tf(0), stamp=to_stamp(time_s))]
    )
    assert error < 1e-6
    assert (
        get_warnings(localizer)
        == "odometry from TF has a constant position while odom moves; using odom"
    )


def test_abrupt_stops_and_delayed_tf_are_no_fault(caplog):
    def get_records(time_s):
        def get_pose(time_s):
            return Pose(2 * (time_s // 2 + min(time_s % 2, 1)))

        edge = Transform3D.from_pose(get_pose(time_s - 0.5))
        late = [Transform(to_stamp(time_s - 0.5), edge, "odom", "base_link")] * (time_s >= 0.5)
        return [create_topic(time_s, pose=get_pose(time_s)), *late]

    with caplog.at_level(logging.WARNING):
        drive_arc(get_records, max_coasting_error=100)
    assert not caplog.messages


def test_no_motion_is_lost_when_tf_replaces_a_silent_topic():
    localizer, error = drive_arc(
        lambda t: [create_topic(t)] * (t < 2) + [create_tf(t)], duration_s=8
    )
    assert error < 1e-3
    assert get_warnings(localizer) == "odom has stopped publishing; check its driver"


@pytest.mark.parametrize("fault", list(FAULTS)[:4])
def test_twist_is_integrated_when_there_is_no_other_source(fault):
    changes = FAULTS[fault](0)
    localizer, error = drive_arc(lambda t: [create_topic(t, twist=(SPEED, 0, YAW_RATE), **changes)])
    assert error < 0.15
    assert "using the twist of odom" in get_warnings(localizer)


def test_valid_pose_is_preferred_to_a_wrong_twist():
    localizer, error = drive_arc(lambda time_s: [create_topic(time_s, twist=(3, 0, -1))])
    assert (error, get_warnings(localizer)) == (pytest.approx(0, abs=1e-6), "")


def test_frozen_topic_of_a_slow_robot_is_detected():
    localizer = Localizer()
    for index in range(10 * RATE_HZ):  # at 0.1 m/s
        stamp, arc_time_s = to_stamp(index / RATE_HZ), index / RATE_HZ / 5
        localizer.feed(create_topic(min(arc_time_s, 0.4), stamp=stamp))
        localizer.feed(replace(create_tf(arc_time_s), stamp=stamp))
    assert "odom has a constant position while TF moves; using TF" in get_warnings(localizer)


def test_fault_of_a_frozen_topic_persists_while_the_robot_is_parked():
    localizer = Localizer()
    for index in range(30 * RATE_HZ):
        stamp, time_s = to_stamp(index / RATE_HZ), index / RATE_HZ
        localizer.feed(create_topic(min(time_s, 2), stamp=stamp))
        localizer.feed(replace(create_tf(min(time_s, 5)), stamp=stamp))
    assert "using TF" in get_warnings(localizer)


@pytest.mark.parametrize("has_tf", [False, True])
def test_twist_replaces_a_pose_that_freezes(has_tf):
    def get_records(time_s):
        stamp, twist = to_stamp(time_s), (SPEED + 0.001 * math.sin(50 * time_s), 0, YAW_RATE)
        edge = replace(create_tf(min(time_s, 2)), stamp=stamp)
        return [create_topic(min(time_s, 2), stamp=stamp, twist=twist), *[edge] * has_tf]

    localizer, error = drive_arc(get_records)
    assert error < 0.1
    assert "using the twist of odom" in get_warnings(localizer)


def test_twist_replaces_a_pose_at_its_first_invalid_message():
    def get_records(time_s):
        changes = {"pose": Pose(math.nan)} if time_s > 5.5 else {}
        return [create_topic(time_s, twist=(SPEED, 0, YAW_RATE), **changes)]

    localizer, error = drive_arc(get_records)
    assert localizer.odometry_stamp == to_stamp(6)
    assert error < 0.03  # one message's motion


def test_jump_of_tf_does_not_move_a_parked_robot():
    localizer = Localizer({"random_seed": 1})
    localizer.feed(InitialPose(0, START))
    for index in range(4 * RATE_HZ):
        stamp = to_stamp(index / RATE_HZ)
        localizer.feed(create_topic(1, stamp=stamp))
        localizer.feed(replace(create_tf(1 if index < RATE_HZ else 12), stamp=stamp))
    assert localizer.estimate().pose == pytest.approx(START)


def test_twist_of_a_repeated_message_is_not_integrated():
    localizer, _ = drive_arc(
        lambda t: [create_topic(min(t, 2), stamp=to_stamp(t), twist=(SPEED, 0, YAW_RATE))]
    )
    assert localizer.estimate().pose == pytest.approx(START.compose(get_arc_pose(2)))


@pytest.mark.parametrize("offset", [PITCHED, OPTICAL, INVERTED])
def test_twist_in_a_tilted_child_frame_is_transformed_to_the_base(offset):
    (x, y, _), rotate = offset.translation, offset.inverse().rotate_vector
    vx, vy, vz = rotate((SPEED - YAW_RATE * y, YAW_RATE * x, 0))
    wx, wy, wz = rotate((0, 0, YAW_RATE))
    changes = {"pose": Pose(math.nan), "twist": (vx, vy, wz), "out_of_plane_twist": (vz, wx, wy)}
    link = Transform(0, offset, "base_link", "body", static=True)
    _, error = drive_arc(lambda t: [create_topic(t, child_frame="body", **changes)], [link])
    assert error < 1e-3


def test_constant_tf_does_not_discard_the_motion_during_a_gap_of_the_topic():
    def get_records(time_s):
        edge = replace(create_tf(0), stamp=to_stamp(time_s))
        return [edge] if 2 < time_s < 5 else [create_topic(time_s), edge]

    assert drive_arc(get_records)[1] < 1e-6


def test_topic_that_is_slower_than_the_timeout_does_not_alternate_with_tf(caplog):
    with caplog.at_level(logging.INFO):
        _, error = drive_arc(
            lambda t: [create_topic(t)] * (t % 1.5 == 0) + [create_tf(t)], duration_s=9
        )
    assert caplog.text.count("odometry comes from") == 1
    assert error < 1e-6


@pytest.mark.parametrize("offset_s", [1.5, 1000])
def test_tf_on_a_later_clock_does_not_replace_a_topic_that_is_publishing(offset_s):
    localizer, error = drive_arc(
        lambda t: [create_topic(t), replace(create_tf(t), stamp=to_stamp(t + offset_s))]
    )
    assert (localizer.odometry_stamp, error) == (to_stamp(6), pytest.approx(0, abs=1e-6))


def test_tf_on_a_later_clock_continues_from_the_end_of_the_topic():
    localizer, _ = drive_arc(
        lambda t: [create_topic(t), replace(create_tf(t), stamp=to_stamp(t + 1000))]
    )
    for index in range(6 * RATE_HZ + 1, 8 * RATE_HZ + 1):
        localizer.feed(replace(create_tf(index / RATE_HZ), stamp=to_stamp(index / RATE_HZ + 1000)))
    assert localizer.estimate().pose == pytest.approx(START.compose(get_arc_pose(8)), abs=0.1)


@pytest.mark.parametrize("source", ["tf", "topic"])
def test_late_static_transform_to_the_base_is_not_motion(source):
    """The initial pose is the base's, although the base is linked only afterwards."""
    localizer = Localizer({"random_seed": 1, "base_frame_id": "base_link"})
    localizer.feed(InitialPose(0, START))
    for index in range(20):
        edge = replace(create_tf(3, OPTICAL, child="body"), stamp=to_stamp(index / RATE_HZ))
        topic = Odometry(edge.stamp, edge.transform.pose, "odom", "body", "odom", edge.transform)
        localizer.feed(edge if source == "tf" else topic)
        if index == 5:
            localizer.feed(Transform(0, OPTICAL.inverse(), "body", "base_link", static=True))
    assert localizer.estimate().pose == pytest.approx(START)


def test_late_static_parent_of_the_odometry_frame_is_not_motion():
    parent = Transform3D.from_pose(Pose(0.5, 0.1, 1.5))
    link = Transform(0, parent, "odom", "camera_init", static=True)
    localizer, error = drive_arc(
        lambda t: [create_topic(t, frame="camera_init"), *[link] * (t == 2)]
    )
    assert error < 1e-6
    assert localizer.odom_frame == "odom"


def get_fix(time_s, frame="tag"):
    x, y, _ = START.compose(get_arc_pose(time_s)).compose(MOUNT.transform.pose)
    return PositionFix(to_stamp(time_s), "position", frame, x, y)


@pytest.mark.parametrize("has_own_tf", [False, True])
def test_prefixed_topic_uses_the_frame_that_tf_links_to_the_sensor(has_own_tf):
    def get_records(time_s):
        topic = create_topic(time_s, frame="r1/odom", child_frame="r1/base_link")
        edges = [create_tf(time_s, None, "r1/odom", "r1/base_link"), create_tf(time_s)]
        return [topic, *edges * has_own_tf, get_fix(time_s)]

    localizer, error = drive_arc(get_records, [MOUNT])
    assert error < 0.2
    assert localizer.get_diagnostics().topics["position"].dropped == {}
    assert localizer.base_frame == "base_link"


def test_another_robots_tf_is_not_used_and_frames_survive_a_new_setting():
    def get_records(time_s):
        other = replace(create_tf(-time_s), stamp=to_stamp(time_s))
        return [other, create_topic(time_s, frame="r1/odom", child_frame="r1/base_link")][::-1]

    localizer, error = drive_arc(get_records, [replace(MOUNT, frame="r1/base_link")])
    localizer.reconfigure(localizer.settings.with_overrides({"max_beams": 90}))
    assert error < 1e-6
    assert (localizer.odom_frame, localizer.base_frame) == ("r1/odom", "r1/base_link")


def create_moving_mount(time_s):
    return Transform(to_stamp(time_s), Transform3D((0.3 + time_s, 0, 0)), "base_link", "tag")


def test_late_transform_of_a_moving_mount_is_waited_for():
    def get_records(time_s):
        x, y, _ = START.compose(get_arc_pose(time_s)).compose(Pose(0.3 + time_s))
        late = [create_moving_mount(time_s - 0.5)] * (time_s >= 0.7)
        return [create_topic(time_s), replace(get_fix(time_s), x=x, y=y), *late]

    localizer, error = drive_arc(
        get_records, [replace(MOUNT, child_frame="imu")], position_noise=0.05
    )
    statistics = localizer.get_diagnostics().topics["position"]
    assert error < 0.1
    assert statistics.dropped == {"no transform": 4}  # stamped before the first transform
    assert statistics.used > 100


def test_moving_mount_that_stops_is_not_held():
    localizer, _ = drive_arc(
        lambda t: [create_topic(t), get_fix(t), *[create_moving_mount(t)] * (t <= 1)]
    )
    statistics = localizer.get_diagnostics().topics["position"]
    assert statistics.used == 21
    assert "/tf_static" in statistics.drop_details["no transform"]


def test_silent_topics_have_rate_zero_on_the_live_clock():
    localizer = Localizer()
    for index in range(400):
        time_s = index / RATE_HZ
        localizer.poll(to_stamp(time_s) + 1000 * SECOND)
        for record in [create_topic(time_s)] * (time_s < 12) + [get_fix(time_s, "")] * (time_s < 5):
            localizer.feed(record)
        if index in (80, 200, 399):
            topics = localizer.get_diagnostics().topics
            rates = topics["odom"].rate, topics["position"].rate
            assert rates == pytest.approx(
                {80: (20, 20), 200: (20, 0), 399: (0, 0)}[index], rel=0.05
            )
    assert topics["position"].fit is None
    assert get_warnings(localizer).count("has stopped publishing") == 2


def test_tf_odometry_survives_a_clock_jump():
    localizer, _ = drive_arc(lambda time_s: [create_tf(time_s)], duration_s=15)
    for index in range(10):
        localizer.feed(create_tf(index / RATE_HZ))
    assert localizer.odometry_stamp == to_stamp(9 / RATE_HZ)
