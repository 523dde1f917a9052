"""Scenarios: tags as vision_msgs and on TF, and reflectors in scans."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from landmark_records import convert_tags_to_transforms
from live.harness import compute_position_errors, scenario
from visualization_msgs.msg import MarkerArray

from pf_localization.offline.recording import write_landmarks
from pf_localization.simulation.scenarios import SCENARIOS


def set_landmarks(robot, landmarks):
    with TemporaryDirectory() as directory:
        write_landmarks(path := Path(directory, "landmarks.yaml"), landmarks)
        assert robot.set_parameter("landmarks_file", str(path)).successful


def assert_tracks(robot, drive, start_time, max_error):
    errors = compute_position_errors(drive, robot.wait_for_poses_since(start_time))
    assert robot.state == "tracking"
    assert errors.max() < max_error


@scenario()
def localizes_from_tags_on_a_topic_and_on_tf(robot):
    pytest.importorskip("vision_msgs")
    drive = SCENARIOS["docking"].create_drive(60, 1)
    robot.subscribe_to_outputs()
    marker_arrays = robot.collect_messages("markers", MarkerArray)
    set_landmarks(robot, drive.landmarks)
    assert not robot.set_parameter("landmarks_file", "no/such.yaml").successful

    def get_markers(namespace):
        markers = (marker for array in list(marker_arrays) for marker in array.markers)
        return [marker for marker in markers if marker.ns == namespace]

    robot.play_drive(drive, 16)
    robot.play_until(drive, lambda: get_markers("detections"))
    assert_tracks(robot, drive, 15, max_error=0.05)
    assert {marker.text for marker in get_markers("landmarks")} == {"", "dock"}
    assert get_markers("landmarks")[0].points[0].z == 0.5
    assert get_markers("detections")[0].header.frame_id == "camera_optical"

    assert robot.set_parameter("landmark_frames", "tag36h11:{id}").successful
    robot.play_drive(drive, 5, convert_tags_to_transforms)
    assert_tracks(robot, drive, robot.time - 2, max_error=0.05)
    assert any("/tf (tags)" in key for key in robot.wait_for_diagnostics()[1])


@scenario(
    {"reflector_min_intensity": 400.0, "reflector_diameter": 0.08, "scan_topic": ""}
    | {"set_initial_pose": True, "initial_pose.x": 2.0, "initial_pose.y": 2.0}
)
def tracks_reflectors_without_a_map(robot):
    drive = SCENARIOS["reflectors"].create_drive(8, 1)
    robot.subscribe_to_outputs()
    set_landmarks(robot, drive.landmarks)
    robot.play_drive(drive, 8)
    assert_tracks(robot, drive, 4, max_error=0.1)
    drops = [line for line in robot.read_log().splitlines() if "dropped" in line]
    assert all("cannot keep up" in line for line in drops)  # which a loaded machine causes
