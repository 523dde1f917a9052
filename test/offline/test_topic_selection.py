import numpy as np
import pytest
from bag_writer import JAZZY, Entry, build_entries, write_entries
from cloud_payloads import build_cloud
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from pf_localization.errors import InputError
from pf_localization.formats.settings_registry import load_settings
from pf_localization.offline.bag.reader import open_bag
from pf_localization.offline.bag.topic_selection import select_topics
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.inertial import InertialSensor
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Fixes, Gnss, Radio, Wheels
from pf_localization.simulation.worlds import OFFICE_LAP, office

BEACONS = {"door": (0.0, 0.0, 0.0)}


@pytest.fixture(scope="module")
def samples():
    """One bag entry per input kind."""
    sensors = Wheels(on_tf=True), Laser(office()), Radio(BEACONS), Fixes(), Gnss()
    sensors += (InertialSensor(),)
    entries = build_entries(Drive(Route.around(OFFICE_LAP, 1), *sensors))
    entries.append(Entry("/points", entries[0].received, build_cloud(np.ones((2, 3)))))
    return {entry.topic[1:]: entry for entry in entries}


@pytest.fixture
def run_selection(samples, tmp_path):
    """Select topics from a bag specified as `kind`, `kind=topic` or `kind=topic@frame` items."""

    def select_from_items(
        items, values=None, *, beacons=BEACONS, has_map=True, has_pose=False, extra_entries=()
    ):
        entries = list(extra_entries)
        for item in items.split():
            item, _, frame = item.partition("@")
            kind, _, topic = item.partition("=")
            entries.append(samples[kind].with_changes(topic, frame=frame or None))
        with open_bag(write_entries(tmp_path / "bag", entries)) as bag:
            settings = load_settings({"map_file": "map.yaml" * has_map} | (values or {}))
            selection = select_topics(bag, settings, beacons, has_pose=has_pose)
        return " ".join(source.topic for source in selection.inputs)

    return select_from_items


@pytest.mark.parametrize(
    ("items", "expected_topics"),
    [
        ("odom tf tf_static scan range position fix", None),
        ("odom=/wheels scan=/lidar range=/uwb position=/uwb/xy fix=/gps/raw", None),
        ("tf scan", None),
        ("imu scan", None),
        ("odom imu=/imu/data_raw imu=/imu/data imu=/camera/imu fix", "/odom /imu/data /fix"),
        ("odom odom=/odometry/filtered fix", "/odom /fix"),
        (
            "odom=/wheels odom=/ground_truth/odom odom=/ekf@map fix fix=/gps/filtered",
            "/wheels /fix",
        ),
        ("odom scan=/front@a scan=/rear@b", None),
        ("odom=/base/odom scan scan=/scan_raw", "/base/odom /scan"),
        ("odom range=/uwb range=/sonar@bumper", "/odom /uwb"),
        ("odom scan position=/amcl_pose position=/pose position=/goal_pose", "/odom /scan"),
        ("odom fix position=/vrpn_client_node/a/position position=/body@world", "/odom /fix"),
        ("odom position@site", "/odom /position"),
        ("odom=/a/odom tf scan=/a/scan scan=/b/scan", "/a/odom /tf /a/scan"),
    ],
)
def test_topics_are_selected_by_type_name_and_frame(run_selection, items, expected_topics):
    all_topics = " ".join("/" + item.partition("@")[0].split("=/")[-1] for item in items.split())
    assert run_selection(items) == (expected_topics or all_topics)


@pytest.mark.parametrize(
    ("items", "values", "expected_topics"),
    [
        ("odom position=/pose", {"position_topic": "pose"}, "/odom /pose"),
        ("odom scan", {"odometry_source": "internal"}, "/scan"),
        ("odom imu", {"set_initial_pose": True}, "/odom /imu"),
        ("odom scan fix", {"fix_topic": ""}, "/odom /scan"),
        ("odom tf fix", {"odom_topic": []}, "/tf /fix"),
        ("odom fix", {"scan_topic": "lidar"}, "/odom /fix"),
        ("odom scan=/a scan=/b", {"scan_topic": ["/a", "b"]}, "/odom /a /b"),
        ("odom=/r/odom scan=/r/lidar", {"scan_topic": "lidar"}, "/r/odom /r/lidar"),
        (
            "odom=/a/odom odom=/b/odom tf=/a/tf tf=/b/tf scan=/a/scan scan=/b/scan",
            {"odom_topic": "/b/odom"},
            "/b/odom /b/tf /b/scan",
        ),
    ],
)
def test_topic_settings_override_automatic_selection(run_selection, items, values, expected_topics):
    assert run_selection(items, values) == expected_topics


def test_recorded_initial_pose_is_not_a_position_fix_and_is_overridden(run_selection):
    assert run_selection("odom scan position=/initialpose", has_pose=True) == "/odom /scan"


def test_nonstandard_definition_of_a_standard_type_is_rejected(tmp_path):
    store = get_typestore(Stores.EMPTY)
    store.register(get_types_from_msg("int8 x", name := "nav_msgs/msg/Odometry"))
    path = write_entries(tmp_path / "bag", [Entry("/odom", 1, store.types[name](1))], store=store)
    with open_bag(path) as bag, pytest.raises(InputError, match="definition is nonstandard"):
        select_topics(bag, load_settings({}), {}, has_pose=False)


def test_point_stamped_topic_is_selected_automatically(run_selection, samples):
    _, receive_time_ns, fix = samples["position"]
    point = JAZZY.types["geometry_msgs/msg/PointStamped"](fix.header, fix.pose.pose.position)
    assert (
        run_selection("odom", extra_entries=[Entry("/tag", receive_time_ns, point)]) == "/odom /tag"
    )


@pytest.mark.parametrize(
    ("items", "options", "expected_error"),
    [
        ("", {}, "no usable scans.*The bag contains no messages"),
        (
            "tf@elsewhere scan",
            {"values": {"odometry_source": "external"}},
            "no odometry .* odom_frame_id 'odom'",
        ),
        ("odom scan", {"has_map": False}, "/scan .*give --map.*LaserScan on /scan"),
        ("odom imu", {}, "give --initial-pose to dead-reckon"),
        ("odom range", {"beacons": {}}, "/range .*give --beacons"),
        ("odom range@roof", {}, "unknown beacon 'roof'; the beacon file defines door"),
        ("odom range", {"values": {"range_distance_field": "dis"}}, "check range_distance_field"),
        ("odom position=/initialpose", {}, "no usable scans"),
        ("odom position=/amcl_pose", {}, "/amcl_pose .*set position_topic"),
        ("odom=/a odom=/b fix", {}, "choose among /a, /b with --set odom_topic=NAME"),
        ("odom scan=/a scan=/b", {}, "choose among /a, /b with --set scan_topic=NAME"),
        ("odom scan fix", {"values": {"scan_topic": "/scna"}}, "set it to one of /scan"),
        (
            "odom fix",
            {"values": {"scan_topic": "/fix"}},
            "has type sensor_msgs/msg/NavSatFix, expected",
        ),
    ],
)
def test_selection_error_lists_missing_inputs_and_bag_contents(
    run_selection, items, options, expected_error
):
    with pytest.raises(InputError, match=expected_error):
        run_selection(items, **options)


@pytest.mark.parametrize(
    ("items", "values", "expected_topics"),
    [
        ("scan points", {"map_file": "a.yaml"}, "/scan"),
        ("scan points", {"map_file": "a.pcd"}, "/points"),
        ("scan points", {"map_file": "a.yaml", "points_topic": "/points"}, "/points"),
        ("scan points", {"points_topic": "/points", "scan_topic": "/scan"}, "/scan /points"),
        ("points points=/cloud_map@map", {"map_file": "a.yaml"}, "/points"),
        ("points points=/map_points@map", {"map_file": "a.ply"}, "/points"),
        ("points=/lidar points=/globalmap@map", {"map_file": ""}, "/globalmap /lidar"),
        ("points=/a points=/site@utm", {"map_points_topic": "site", "map_file": ""}, "/site /a"),
        ("points=/a@a points=/b@b points=/deskewed@odom", {}, "/a /b"),
        ("points points=/points_filtered points=/costmap/voxels@a", {}, "/points"),
        ("points fix", {"map_file": ""}, "/fix"),
    ],
)
def test_lidar_is_selected_by_the_maps_given(run_selection, items, values, expected_topics):
    assert run_selection(f"odom {items}", values) == f"/odom {expected_topics}"
