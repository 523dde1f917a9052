"""Scenarios: GNSS, beacon faults, time-varying extrinsics and odometry resets, as ROS messages."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from live.harness import (
    INITIAL_POSE_PARAMETERS,
    LAP,
    OFFICE,
    compute_position_errors,
    create_office_drive,
    scenario,
)

from demo.poses import get_planar_pose
from pf_localization.models.geometry import Covariance
from pf_localization.models.records import BeaconRange, GnssFix, Odometry, Transform
from pf_localization.offline.recording import write_beacons
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.sensors import Gnss, Radio, Wheels, mount, stamp_to_time

RECEIVER = Gnss(datum=(42.37581234, -71.14739461, 8.0), sigma=0.1, mount=mount(-0.5, 0, 1.2))


@scenario(INITIAL_POSE_PARAMETERS | {"datum": RECEIVER.datum})
def tracks_gnss_through_outage(robot):
    def override_fix_fields(**fields):
        return lambda records: (
            replace(record, **fields) if isinstance(record, GnssFix) else record
            for record in records
        )

    drive = Drive(LAP, Wheels(rate=10, scale=1.05, drift=0.015), RECEIVER, seed=1)
    robot.subscribe_to_outputs()
    robot.play_drive(drive, 10)
    assert np.median(compute_position_errors(drive, robot.wait_for_poses_since(5))) < 0.25
    assert robot.wait_for_diagnostics()[1]["learned datum_longitude"] == "-71.14739461"
    for fault in {"status": -1}, {"latitude": math.nan}, {"latitude": 0.0, "longitude": 0.0}:
        robot.play_drive(drive, 3, override_fix_fields(**fault))
    outage_poses = robot.wait_for_poses_since(10)
    robot.wait_for_state("lost")  # Only the latest state is kept, so `coasting` may be missed.
    assert outage_poses[-1].pose.covariance[0] > outage_poses[0].pose.covariance[0]
    assert int(robot.wait_for_diagnostics()[1]["fix dropped: no fix"]) > 35  # of 45

    remove_covariance = override_fix_fields(covariance=Covariance())
    for _ in range(8):
        robot.play_drive(drive, 1, remove_covariance, robot.get_search_speed())
    assert robot.state == "tracking"
    assert compute_position_errors(drive, robot.wait_for_poses_since(25)).max() < 1
    assert np.isfinite(
        [[*get_planar_pose(message), *message.pose.covariance] for message in robot.poses]
    ).all()


@scenario(INITIAL_POSE_PARAMETERS)
def fuses_inverted_and_articulated_lidars_on_one_topic(robot):
    rotation_time = 20  # seconds
    inverted_lidar = Laser(OFFICE, frame="rear", mount=mount(-0.3, yaw=math.pi / 2, roll=math.pi))
    joint_lidar = Laser(
        OFFICE,
        frame="head",
        mount=mount(0.3),
        phase=0.1,
        active=lambda time, _: time < rotation_time,
    )
    rotated_lidar = replace(
        joint_lidar,
        mount=mount(0.3, yaw=math.radians(30)),
        active=lambda time, _: time >= rotation_time,
    )
    drive = Drive(
        LAP, Wheels(rate=10, scale=1.03), inverted_lidar, joint_lidar, rotated_lidar, seed=1
    )

    def add_joint_transforms(records):
        for record in records:
            if isinstance(record, Odometry):
                head_lidar = (
                    rotated_lidar if stamp_to_time(record.stamp) >= rotation_time else joint_lidar
                )
                yield Transform(record.stamp, head_lidar.mount, "base_link", "head")
            if not (isinstance(record, Transform) and record.child_frame == "head"):
                yield record

    robot.subscribe_to_outputs()
    robot.send_map(OFFICE)
    robot.time = rotation_time - 4
    robot.send_pose(LAP.get_pose(robot.time))
    robot.play_drive(drive, 10, add_joint_transforms)
    poses = robot.wait_for_poses_since(rotation_time)
    assert len(poses) > 45  # of 60, from both
    assert compute_position_errors(drive, poses).max() < 0.15
    assert float(robot.wait_for_diagnostics()[1]["scan fit"]) > 0.9


@scenario(INITIAL_POSE_PARAMETERS)
def keeps_pose_after_odometry_reset(robot):
    drive = create_office_drive(LAP.until(8).stand(4).move(1))
    robot.subscribe_to_outputs()
    robot.send_map(OFFICE)
    robot.play_drive(drive, 10)
    reset_odometry = next(
        record
        for record in drive
        if isinstance(record, Odometry) and stamp_to_time(record.stamp) >= 10
    )

    def apply_odometry_reset(records):
        for record in records:
            is_odometry = isinstance(record, Odometry)
            yield (
                replace(record, pose=reset_odometry.pose.get_relative_pose(record.pose))
                if is_odometry
                else record
            )

    robot.play_drive(drive, 3, apply_odometry_reset)
    assert compute_position_errors(drive, robot.wait_for_poses_since(10)).max() < 0.15
    assert "lost" not in [status.data for status in robot.statuses]
    robot.wait_until(
        lambda: stamp_to_time(robot.transforms[-1][0]) > 12, "transform after the restart"
    )
    assert math.dist(robot.transforms[-1][1][:2], LAP.get_pose(8)[:2]) < 0.15


@scenario(INITIAL_POSE_PARAMETERS | {"autostart_node": False})
def logs_start_and_end_of_blocked_beacon_once(robot):
    def block_beacon(records):
        for record in records:
            if isinstance(record, BeaconRange) and record.beacon == "1":
                record.distance += stamp_to_time(record.stamp) / 4
            yield record

    beacons = {"1": (0, 0, 2), "2": (20, 0, 2), "3": (20, 12, 2), "4": (0, 12, 2), "5": (9, 6, 2)}
    drive = Drive(LAP, Wheels(rate=10), Radio(beacons, sigma=0.05), seed=1)
    with tempfile.TemporaryDirectory() as directory:
        write_beacons(path := Path(directory, "beacons.yaml"), beacons)
        assert robot.set_parameter("beacons_file", str(path)).successful
        assert robot.change_state("configure")
    assert robot.change_state("activate")
    robot.subscribe_to_outputs()
    robot.play_drive(drive, 10)
    status_messages = set()
    for _ in range(3):
        robot.play_drive(drive, 2, block_beacon)
        status_messages.add(robot.wait_for_diagnostics()[0].message)
    assert sum("beacon '1' seems blocked" in message for message in status_messages) == 3
    robot.play_drive(drive, 12)
    robot.wait_for_log("resolved: beacon '1' seems blocked")
    assert robot.read_log().count("beacon '1' seems blocked") == 2
