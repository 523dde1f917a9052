"""End-to-end tests of `pf-localization replay` on simulated bags."""

import copy
import fcntl
import json
import logging
import math
import os
import pty
import struct
import subprocess
import sys
import termios
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from bag_writer import JAZZY, Entry, build_entries, create_typestore, write_entries
from click.testing import CliRunner

from pf_localization.formats.tum import format_tum_line, read_tum
from pf_localization.localizer.state_machine import (
    Event,
    LocalizationStateMachine,
    Phase,
    StateSettings,
)
from pf_localization.models.geometry import Pose
from pf_localization.models.records import SECOND
from pf_localization.offline import logs, replay
from pf_localization.offline.cli import main
from pf_localization.offline.recording import write_beacons, write_map
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Radio, Wheels, mount
from pf_localization.simulation.worlds import OFFICE_LAP, floor, office

CONFIG_DIRECTORY = Path(__file__).parents[2] / "config"
COMMAND = [sys.executable, "-c", "from pf_localization.offline.cli import main; main()"]
ROUTE = Route.around(OFFICE_LAP, 15)
INITIAL_POSE_ARGUMENTS = "--initial-pose", *ROUTE.start
BEACONS = {"0": (0.0, 0.0, 2.0), "1": (20.0, 0.0, 2.0), "2": (20.0, 12.0, 2.0), "3": (0, 12.0, 2.0)}
LIDAR_DRIVE = Drive(ROUTE, Wheels(scale=1.05), Laser(office(), mount=mount(0.3, yaw=1.0)))
POSITION_DRIVE = Drive(ROUTE, Wheels(scale=1.05), Fixes(sigma=0.1))
BEACON_DRIVE = Drive(ROUTE, Wheels(scale=1.05), Radio(BEACONS, sigma=0.05))


@pytest.fixture(scope="module")
def position_entries():
    return build_entries(POSITION_DRIVE)


@pytest.fixture(scope="module")
def lidar_entries():
    return build_entries(LIDAR_DRIVE)


@pytest.fixture
def run_replay(tmp_path, monkeypatch):
    """Return a function that writes `entries` to a bag, replays it and parses the results.

    The working directory contains map.yaml and beacons.yaml. With a non-zero
    `expected_exit_code`, the function returns only the command's output.
    """
    monkeypatch.chdir(tmp_path)
    write_map(Path("map.yaml"), LIDAR_DRIVE.map)
    write_beacons(Path("beacons.yaml"), BEACONS)

    def write_and_replay(entries, *arguments, expected_exit_code=0, **bag_options):
        bag = write_entries(Path(f"bag{len(list(tmp_path.iterdir()))}"), entries, **bag_options)
        arguments = "replay", bag, "--out", "out", "--no-report", *arguments
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == expected_exit_code, result.output
        if expected_exit_code:
            return result.output
        table = np.genfromtxt(
            "out/estimates.csv", None, delimiter=",", names=True, encoding="ascii"
        )
        truth = np.array([POSITION_DRIVE.truth(round(stamp * SECOND)) for stamp in table["stamp"]])
        return SimpleNamespace(
            output=result.output,
            lines=Path("out/estimates.csv").read_text().splitlines(),
            summary=json.loads(Path("out/summary.json").read_text()),
            table=table,
            errors=np.hypot(table["x"] - truth[:, 0], table["y"] - truth[:, 1]),
        )

    return write_and_replay


def select_topic(topic, entries):
    return [entry for entry in entries if entry.topic == topic]


def exclude_topic(topic, entries):
    return [entry for entry in entries if entry.topic != topic]


def test_output_files_and_summary_are_consistent(run_replay, position_entries):
    stamps = [entry.received for entry in select_topic("/odom", position_entries)]
    Path("truth.tum").write_text(
        "".join(format_tum_line(stamp, POSITION_DRIVE.truth(stamp)) for stamp in stamps)
    )
    run = run_replay(position_entries, *INITIAL_POSE_ARGUMENTS, "--reference", "truth.tum")
    assert run.lines[0].startswith("stamp,x,y,yaw,var_x,cov_xy,var_y,var_yaw,state")
    assert [int(line.split(",")[0].replace(".", "")) for line in run.lines[1:]] == stamps
    assert set(run.table["state"]) == {"tracking"}
    poses = np.c_[run.table["x"], run.table["y"], run.table["yaw"]]
    np.testing.assert_allclose(read_tum("out/trajectory.tum")[1], poses, atol=2e-6)
    rmse = np.sqrt(np.mean(run.errors**2))
    assert run.summary["error"]["rmse"] == pytest.approx(rmse, abs=1e-5)
    assert rmse < 0.15
    assert f"RMSE {rmse:.3f} m" in run.output
    assert "Using odom: /odom; position: /position" in run.output
    assert run.summary["updates"] == len(select_topic("/position", position_entries))
    assert run.summary["topics"]["/position"] == {"used": run.summary["updates"], "dropped": {}}
    assert run.summary["filter_seconds"] > 0


def test_output_is_deterministic_per_seed_and_independent_of_storage(run_replay, position_entries):
    first_run = run_replay(position_entries)
    assert "seed 0" in first_run.output
    assert run_replay(position_entries, storage="humble").lines == first_run.lines
    assert run_replay(position_entries, "--set", "random_seed=-1").lines == first_run.lines
    assert run_replay(position_entries, "--seed", 1).lines != first_run.lines


def test_row_includes_same_stamp_measurement_and_no_later_one(run_replay, position_entries):
    last_fix = select_topic("/position", position_entries)[30]
    truncated_entries = [entry for entry in position_entries if entry.received <= last_fix.received]
    assert select_topic("/odom", truncated_entries)[-1].received == last_fix.received
    full_lines, truncated_lines = (
        run_replay(position_entries, *INITIAL_POSE_ARGUMENTS).lines,
        run_replay(truncated_entries, *INITIAL_POSE_ARGUMENTS).lines,
    )
    lines_without_fix = run_replay(
        [entry for entry in truncated_entries if entry is not last_fix], *INITIAL_POSE_ARGUMENTS
    ).lines
    assert full_lines[: len(truncated_lines)] == truncated_lines
    assert lines_without_fix[:-1] == truncated_lines[:-1]
    assert lines_without_fix[-1] != truncated_lines[-1]


def test_output_is_independent_of_receive_times(run_replay, position_entries):
    delays = {"/odom": 10**6 * SECOND, "/position": (10**6 + 3) * SECOND}
    delayed_entries = [
        entry._replace(received=entry.received + delays[entry.topic]) for entry in position_entries
    ]
    assert run_replay(delayed_entries).lines == run_replay(position_entries).lines


def test_rows_before_initialization_are_nan(run_replay, position_entries):
    first_stamp = select_topic("/position", position_entries)[10].received
    run = run_replay(
        [
            entry
            for entry in position_entries
            if entry.topic == "/odom" or entry.received >= first_stamp
        ]
    )
    is_before_first_fix = run.table["stamp"] < first_stamp / SECOND - 1e-3
    assert run.lines[1].endswith(",nan,nan,nan,nan,nan,nan,nan,searching,nan,0.000,nan,nan,nan")
    assert np.array_equal(np.isnan(run.table["x"]), is_before_first_fix)
    assert len(Path("out/trajectory.tum").read_text().splitlines()) == (~is_before_first_fix).sum()


def test_odometry_is_read_from_tf_without_odometry_topic(run_replay, position_entries):
    tf_only_drive = Drive(ROUTE, Wheels(scale=1.05, on_topic=False, on_tf=True), Fixes(sigma=0.1))
    run = run_replay(build_entries(tf_only_drive), *INITIAL_POSE_ARGUMENTS)
    assert len(run.table) == len(select_topic("/odom", position_entries))
    assert run.errors.max() < 0.4


def build_map_entry(occupancy_map, received):
    def create_message(name, *fields):
        return JAZZY.types[name.replace("/", "/msg/")](*fields)

    stamp, (rows, columns) = (
        create_message("builtin_interfaces/Time", 0, 0),
        occupancy_map.cells.shape,
    )
    position = create_message("geometry_msgs/Point", *occupancy_map.origin[:2], 0.0)
    origin = create_message(
        "geometry_msgs/Pose",
        position,
        create_message("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0),
    )
    info = create_message(
        "nav_msgs/MapMetaData", stamp, occupancy_map.resolution, columns, rows, origin
    )
    header = create_message("std_msgs/Header", stamp, "map")
    return Entry(
        "/map",
        received,
        create_message("nav_msgs/OccupancyGrid", header, info, occupancy_map.cells.ravel()),
    )


def test_late_map_and_extrinsics_apply_from_first_record(run_replay, lidar_entries):
    baseline, end_stamp = run_replay(lidar_entries, "--map", "map.yaml"), lidar_entries[-1].received
    assert baseline.errors[-200:].max() < 0.15
    (static_transform,) = select_topic("/tf_static", lidar_entries)
    map_message = build_map_entry(LIDAR_DRIVE.map, end_stamp)
    for stamp in (0, end_stamp):
        delayed_entries = [
            map_message,
            map_message.with_changes("/local_costmap/costmap"),
            static_transform.with_changes(stamp=stamp, received=end_stamp),
        ]
        run = run_replay(exclude_topic("/tf_static", lidar_entries) + delayed_entries)
        assert run.lines == baseline.lines
        assert run.summary["topics"]["/tf_static"] == {"used": 1, "dropped": {}}


def test_recorded_localizer_output_is_ignored(run_replay, lidar_entries, position_entries):
    map_to_odom = copy.deepcopy(select_topic("/tf_static", lidar_entries)[0]).with_changes(
        "/tf", frame="map"
    )
    map_to_odom.message.transforms[0].child_frame_id = "odom"
    localizer_outputs = [
        map_to_odom.with_changes(stamp=entry.received, received=entry.received)
        for entry in lidar_entries[::20]
    ]
    localizer_outputs += [
        entry.with_changes("/amcl_pose") for entry in select_topic("/position", position_entries)
    ]
    arguments = "--map", "map.yaml", *INITIAL_POSE_ARGUMENTS
    assert (
        run_replay(lidar_entries + localizer_outputs, *arguments).lines
        == run_replay(lidar_entries, *arguments).lines
    )


def test_rotated_map_gives_rotated_poses(run_replay, lidar_entries):
    occupancy_map, transform = copy.copy(LIDAR_DRIVE.map), Pose(2, 3, 1.0)
    occupancy_map.origin = transform.compose(occupancy_map.origin)
    write_map(Path("rotated.yaml"), occupancy_map)
    last_row = run_replay(lidar_entries, "--map", "rotated.yaml").table[-1]
    truth = transform.compose(LIDAR_DRIVE.truth(round(last_row["stamp"] * SECOND)))
    assert math.dist((last_row["x"], last_row["y"], last_row["yaw"]), truth) < 0.15


def test_recorded_initial_pose_initializes_filter(run_replay, lidar_entries, position_entries):
    initial_pose = select_topic("/position", position_entries)[0].with_changes(
        "/initialpose", stamp=0, received=lidar_entries[0].received
    )
    run = run_replay([*lidar_entries, initial_pose], "--map", "map.yaml")
    assert run.table["state"][0] == "tracking"
    assert (run.summary["topics"]["/initialpose"]["used"], run.errors[-1] < 0.15) == (1, True)


@pytest.mark.parametrize("offset", [None, 3600 * SECOND], ids=["zero", "future"])
def test_topic_with_invalid_stamps_is_dropped_with_warning(run_replay, position_entries, offset):
    invalid_entries = [
        entry.with_changes("/invalid", stamp=entry.received + offset if offset else 0)
        for entry in select_topic("/position", position_entries)
    ]
    run = run_replay(
        position_entries + invalid_entries,
        *INITIAL_POSE_ARGUMENTS,
        "--set",
        "position_topic=[/position, /invalid]",
    )
    assert run.lines == run_replay(position_entries, *INITIAL_POSE_ARGUMENTS).lines
    assert sum(run.summary["topics"]["/invalid"]["dropped"].values()) == len(invalid_entries)
    assert "Warning: /invalid: " in run.output


@pytest.mark.parametrize("stamp", [0, 2 * 10**18], ids=["zero", "future"])
def test_outlier_odometry_stamp_drops_only_its_row(run_replay, position_entries, stamp):
    outlier = select_topic("/odom", position_entries)[101]
    run = run_replay(
        [
            entry.with_changes(stamp=stamp) if entry is outlier else entry
            for entry in position_entries
        ],
        *INITIAL_POSE_ARGUMENTS,
    )
    assert (
        run.lines
        == run_replay(
            [entry for entry in position_entries if entry is not outlier], *INITIAL_POSE_ARGUMENTS
        ).lines
    )
    assert sum(run.summary["topics"]["/odom"]["dropped"].values()) == 1


def test_tracking_continues_after_persistent_forward_clock_jump(run_replay, position_entries):
    jump_stamp = position_entries[200].received
    shifted_entries = [
        entry.with_changes(stamp=entry.received + 10**15) if entry.received >= jump_stamp else entry
        for entry in position_entries
    ]
    run = run_replay(shifted_entries, *INITIAL_POSE_ARGUMENTS)
    assert len(run.table) == len(select_topic("/odom", position_entries)) - 1
    assert run.table["state"][-1] == "tracking"


def test_looped_bag_is_tracked_in_both_iterations(run_replay, position_entries):
    run = run_replay(
        position_entries
        + [entry._replace(received=entry.received + 16 * SECOND) for entry in position_entries]
    )
    row_count = len(select_topic("/odom", position_entries))
    assert 2 * row_count - 3 <= len(run.table) <= 2 * row_count
    assert max(run.errors[row_count - 100 : row_count].max(), run.errors[-100:].max()) < 0.4
    assert run.output.count("the clock went back by") == 1


def test_every_message_is_counted_as_used_or_dropped(run_replay, position_entries):
    corrupted_entries = copy.deepcopy(position_entries)[:-9]
    select_topic("/position", corrupted_entries)[5].message.pose.pose.position.x = math.nan
    run = run_replay(
        corrupted_entries + select_topic("/position", position_entries)[-1:],
        *INITIAL_POSE_ARGUMENTS,
    )
    counts = run.summary["topics"]["/position"]
    assert counts["used"] == len(select_topic("/position", corrupted_entries)) - 1
    assert sorted(counts["dropped"].values()) == [1, 1]
    assert np.isfinite(run.errors).all()


def test_options_override_set_which_overrides_params(run_replay, position_entries):
    values = "{random_seed: 3, max_beams: 10, pf_err: 1e-2, set_initial_pose: true, alpha1: 0.2}"
    Path("nav2.yaml").write_text(f"amcl: {{ros__parameters: {values}}}")
    arguments = (
        "--params",
        "nav2.yaml",
        "--set",
        "max_beams:=20",
        "--set",
        "random_seed=4",
        "--seed",
        5,
    )
    run = run_replay(position_entries, *arguments, "--initial-pose", -1, -2.5, "-3e-1")
    overrides = run.summary["settings"]
    assert (overrides["random_seed"], overrides["max_beams"], overrides["pf_err"]) == (5, 20, 0.01)
    assert run.output.count("alpha1") == 1
    assert "(-1.00, -2.50, -0.30)" in run.output


def test_warnings_of_every_stage_reach_summary_once(run_replay, position_entries):
    Path("nav2.yaml").write_text("amcl: {ros__parameters: {alpha1: 0.2}}")
    Path("truth.tum").write_text("1 0 0 0 0 0 0 1\n")
    entries = copy.deepcopy(position_entries)
    select_topic("/position", entries)[5].message.pose.pose.position.x = math.nan
    run = run_replay(entries, "--params", "nav2.yaml", "--reference", "truth.tum")
    printed_warnings = [
        line.removeprefix("Warning: ") for line in run.output.splitlines() if "Warning" in line
    ]
    assert run.summary["warnings"] == printed_warnings
    for fragment in "alpha1", "/position: dropped", "the reference spans":
        assert sum(fragment in warning for warning in printed_warnings) == 1


def test_repeated_log_messages_are_summarized(run_replay, position_entries, monkeypatch):
    def log_and_process(*arguments, process_records=replay._process_records):
        machine = LocalizationStateMachine(StateSettings())
        for index in range(300):
            machine.phase = Phase.TRACKING
            machine.handle_event(Event.RESET, f"reason_{index}")
            logging.getLogger("plugin").warning("residual %.1f m", index)
        logging.getLogger("plugin").warning("rare fault")
        for index in range(300):
            logging.getLogger("plugin").warning("topic_%d is invalid", index)
        return process_records(*arguments)

    monkeypatch.setattr(replay, "_process_records", log_and_process)
    run = run_replay(position_entries, *INITIAL_POSE_ARGUMENTS)
    assert run.output.count("(was ") == logs.MAX_STATE_CHANGES
    assert "omitted 291 more state changes" in run.output
    assert {"rare fault", "omitted 295 more like: residual N m"} < set(run.summary["warnings"])
    assert len(run.summary["warnings"]) == logs.MAX_MESSAGES + 2


def test_unused_sensor_topics_are_listed_with_reason(run_replay, position_entries):
    first_odometry = select_topic("/odom", position_entries)[0]
    header, received = first_odometry.message.header, first_odometry.received
    pressure = JAZZY.types["sensor_msgs/msg/FluidPressure"](header, 1e5, 0.0)
    unused_entries = [
        *(Entry(f"/barometer_{index}", received, pressure) for index in range(5)),
        first_odometry.with_changes("/visual_odom"),
        Entry("/people", received, JAZZY.types["geometry_msgs/msg/PoseArray"](header, [])),
    ]
    text_entry = Entry("/status", received, JAZZY.types["std_msgs/msg/String"]("ok"))
    run = run_replay([*position_entries, *unused_entries, text_entry], "--set", "odom_topic=/odom")
    reasons = run.summary["skipped_topics"]
    assert set(reasons) == {entry.topic for entry in unused_entries}
    assert reasons["/barometer_4"] == "no sensor model reads sensor_msgs/msg/FluidPressure"
    assert reasons["/visual_odom"].startswith("odom_topic is /odom")
    assert all(topic in run.output and reason in run.output for topic, reason in reasons.items())


def test_reference_with_disjoint_stamps_only_warns(run_replay, position_entries):
    Path("truth.tum").write_text("1 0 0 0 0 0 0 1\n")
    run = run_replay(position_entries, "--reference", "truth.tum")
    assert run.summary["error"] == {}
    assert "the reference spans 1.000 to 1.000 s" in run.output


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("--set", "max_particle=5"), "did you mean max_particles?"),
        (("--set", "resample_interval=0"), "resample_interval must be"),
        (("--set", "max_beams"), "NAME=VALUE"),
        (("--set", "position_topic="), "no usable scans"),
        (("--initial-pose", "nan", 0, 0), "must be finite"),
        (("--datum", "nan", 0, 0), "datum"),
        (("--seed", 10**30), "random_seed must be"),
        (("--map", "beacons.yaml"), "lacks `image`"),
        (("--map", "map.png"), "not YAML text"),
        (("--beacons", "missing.yaml"), "cannot read beacon file missing.yaml"),
        (("--params", "map.yaml"), "ros__parameters"),
        (("--reference", "map.yaml"), "map.yaml"),
        (("--out", "map.yaml"), "choose another --out"),
    ],
)
def test_invalid_input_gives_single_line_error_and_preserves_results(
    run_replay, position_entries, arguments, expected_message
):
    Path("out").mkdir()
    Path("out/estimates.csv").write_text("previous")
    (line,) = run_replay(position_entries[:20], *arguments, expected_exit_code=1).splitlines()
    assert expected_message in line
    assert [path.read_text() for path in Path("out").iterdir()] == ["previous"]


def test_run_without_usable_measurements_fails_and_writes_nothing(run_replay, lidar_entries):
    unknown_frame_entries = [
        entry.with_changes(frame="other") if entry.topic == "/scan" else entry
        for entry in lidar_entries
    ]
    last_line = run_replay(
        unknown_frame_entries, "--map", "map.yaml", *INITIAL_POSE_ARGUMENTS, expected_exit_code=1
    ).splitlines()[-1]
    assert "no measurement in" in last_line
    assert "TF from 'base_link' to 'other'" in last_line
    assert not Path("out").exists()


NLINK_TYPES = {
    "LinktrackNode2": "uint8 role;uint8 id;float32 dis;float32 fp_rssi;float32 rx_rssi",
    "LinktrackNodeframe3": (
        "uint8 role;uint8 id;uint32 local_time;uint32 system_time;float32 voltage;"
        "LinktrackNode2[] nodes"
    ),
}
DWM1001_TYPES = {
    "Anchor": "string id;geometry_msgs/Point location;float64 dist",
    "UWBMeas": "Anchor[] measurements",
}
MARVELMIND_TYPES = {"BeaconDistance": "uint8 address_hedge;uint8 address_beacon;float64 distance_m"}
POZYX_FIELDS = "int16 {};int16 {};int32 range;int32 seq;float64 rss;float64 {}"
POZYX_ROS1_TYPES = {"Ranging": POZYX_FIELDS.format("anchorId", "tagId", "errorEstimation")}
POZYX_ROS2_TYPES = {"Ranging": POZYX_FIELDS.format("anchor_id", "tag_id", "error_estimation")}
# The keys of BEACONS as each driver's users write them. YAML could read these as numbers.
BEACON_FILE_KEYS = {
    "pozyx": ["0x6e50", "0x6e51", "28242", "28243"],
    "dwm1001": ['"0A13"', '"1151"', '"0017"', '"1E10"'],
}


def build_driver_messages(driver, types, ranges):
    """Return what `driver` publishes for `ranges` (m, by beacon index), given its `types`."""
    if driver == "marvelmind":
        return [types[0](7, index, range_m) for index, range_m in ranges.items()]
    if driver == "pozyx":
        return [
            types[0](0x6E50 + index, 7, round(range_m * 1000), 0, -80.0, 0.004)
            for index, range_m in ranges.items()
        ]
    if driver == "nooploop":
        nodes = [types[0](1, *item, 0.0, 0.0) for item in ({9: 1.0} | ranges).items()]  # 9: unknown
        return [types[1](2, 7, 0, 0, 5.0, nodes)]
    origin = JAZZY.types["geometry_msgs/msg/Point"](0.0, 0.0, 0.0)
    ids = [key.strip('"') for key in BEACON_FILE_KEYS[driver]]
    return [types[1]([types[0](ids[index], origin, range_m) for index, range_m in ranges.items()])]


@pytest.mark.parametrize(
    ("driver", "storage", "topic", "package", "definitions"),
    [
        ("marvelmind", "mcap", "/beacon_raw_distance", "marvelmind_ros2_msgs", MARVELMIND_TYPES),
        ("nooploop", "ros1", "/nlink_linktrack_nodeframe3", "nlink_parser", NLINK_TYPES),
        ("nooploop", "mcap", "/nlink_linktrack_nodeframe3", "nlink_parser2", NLINK_TYPES),
        ("pozyx", "ros1", "/gtec/toa/ranging", "gtec_msgs", POZYX_ROS1_TYPES),
        ("pozyx", "mcap", "/gtec/uwb/ranging/pozyx", "gtec_msgs", POZYX_ROS2_TYPES),
        ("dwm1001", "ros1", "/uwb/ID_5772/distances", "dwm1001_ros", DWM1001_TYPES),
        ("dwm1001", "mcap", "/ID_5772/distances", "dwm1001_ros_interfaces", DWM1001_TYPES),
    ],
)
def test_uwb_example_config_reads_driver_messages_with_anchor_dropout(
    run_replay, driver, storage, topic, package, definitions
):
    texts = {f"{package}/msg/{name}": text.replace(";", "\n") for name, text in definitions.items()}
    store, entries, ranges, range_count = create_typestore(texts), [], {}, 0
    types = [store.types[name] for name in texts]
    for entry in build_entries(BEACON_DRIVE):
        received = entry.received + 1000 * SECOND  # recorder clock offset
        if entry.topic != "/range":
            entries.append(Entry(entry.topic, received, entry.message))
            continue
        index = int(entry.message.header.frame_id)
        if index or range_count < 40:  # Beacon 0 drops out, so the others' array indices shift.
            ranges[index] = entry.message.range
        if index == len(BEACONS) - 1:
            messages = build_driver_messages(driver, types, ranges)
            entries += [Entry(topic, received, message) for message in messages]
            ranges, range_count = {}, range_count + len(ranges)
    keys = BEACON_FILE_KEYS.get(driver, BEACONS)
    lines = (f"  {key}: {list(xyz)}\n" for key, xyz in zip(keys, BEACONS.values(), strict=True))
    Path("beacons.yaml").write_text("beacons:\n" + "".join(lines))
    arguments = ["--params", CONFIG_DIRECTORY / f"uwb/{driver}.yaml", "--beacons", "beacons.yaml"]
    if package in ("nlink_parser2", "dwm1001_ros"):  # as the config's comment says
        arguments += ["--set", f"range_type={list(texts)[-1]}"]
    run = run_replay(entries, *arguments, *INITIAL_POSE_ARGUMENTS, storage=storage, store=store)
    assert run.summary["updates"] == range_count > 100
    assert np.sqrt(np.mean(run.errors**2)) < 0.15


def test_tiers_example_config_uses_tag_position_and_no_distances(run_replay, position_entries):
    entries, tag = exclude_topic("/position", position_entries), "/dwm1001/tag/robot"
    for topic, received, message in position_entries:
        if topic == "/position":
            pose = JAZZY.types["geometry_msgs/msg/PoseStamped"](
                replace(message.header, frame_id=""), message.pose.pose
            )
            distance = JAZZY.types["std_msgs/msg/Float64"](1.0)
            entries.append(Entry(f"{tag}/position", received, pose))
            entries.append(Entry(f"{tag}/to/anchor/AN0/distance", received, distance))
    entries.sort(key=lambda entry: entry.received)
    arguments = "--params", CONFIG_DIRECTORY / "uwb/dwm1001_tiers.yaml", *INITIAL_POSE_ARGUMENTS
    run = run_replay(entries, *arguments, "--beacons", "beacons.yaml", storage="ros1")
    assert run.summary["updates"] == len(exclude_topic("/odom", position_entries))
    assert np.sqrt(np.mean(run.errors**2)) < 0.15


def test_help_does_not_import_numpy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "replay", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--initial-pose X Y YAW" in result.stdout
    assert "click" in result.stderr
    assert "numpy" not in result.stderr


def test_progress_bar_is_shown_on_terminal(tmp_path, position_entries):
    reader_fd, terminal_fd = pty.openpty()
    arguments = (
        "replay",
        write_entries(tmp_path / "bag", position_entries),
        "--out",
        tmp_path / "out",
        "--no-report",
    )
    fcntl.ioctl(terminal_fd, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    subprocess.run([*COMMAND, *arguments], stderr=terminal_fd, check=True)
    assert f"0/{len(position_entries)}".encode() in os.read(reader_fd, 4096)
    os.close(reader_fd)
    os.close(terminal_fd)


def test_wrong_map_gives_never_tracking_warning(run_replay, lidar_entries):
    write_map(Path("map.yaml"), floor(3, 2))
    assert (
        "the state was never tracking"
        in run_replay(lidar_entries, "--map", "map.yaml").summary["warnings"][0]
    )
