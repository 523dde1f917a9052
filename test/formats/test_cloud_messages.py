"""PointCloud2 in the layouts of real drivers, Livox's CustomMsg, and inconsistent messages."""

from dataclasses import replace

import numpy as np
import pytest
from bag_writer import Entry, write_entries
from cloud_payloads import (
    LIVOX_DEFINITIONS,
    LIVOX_TYPE,
    XYZ,
    build_cloud,
    build_livox_cloud,
    serialize_message,
)
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from pf_localization.errors import InputError, UnusableError
from pf_localization.formats.cdr_deserialization import MalformedPayloadError
from pf_localization.formats.cloud_messages import (
    convert_livox_cloud,
    convert_point_cloud,
    convert_point_cloud_map,
)
from pf_localization.formats.inputs import get_input_kinds, get_inputs
from pf_localization.formats.settings_registry import load_settings
from pf_localization.offline.bag.reader import open_bag

STAMP_S = 1_700_000_000.25
STAMP = 1_700_000_000_250_000_000
POINTS = np.random.default_rng(1).uniform(-50, 50, (600, 3)).astype(np.float32)
DELAYS_S = np.linspace(0, 0.1, len(POINTS))


def convert_message(message, **options):
    (cloud,) = convert_point_cloud("points", serialize_message(message, **options), 0)
    return cloud


def convert_with_times(times, code, points=POINTS):
    fields = XYZ | {"timestamp": (code, 18)}
    return convert_message(build_cloud(points, fields, 26, stamp=STAMP, timestamp=times))


def get_delays(cloud):
    return cloud.times * np.float64(cloud.time_scale) + cloud.time_offset


@pytest.mark.parametrize(
    ("name", "code", "offset", "step", "times", "first_delay_s"),
    [
        pytest.param("time", "f4", 18, 22, DELAYS_S - 0.1, -0.1, id="velodyne"),
        pytest.param("t", "u4", 20, 48, DELAYS_S * 1e9, 0, id="ouster"),
        pytest.param("timestamp", "f8", 18, 26, STAMP_S + DELAYS_S, 0, id="hesai"),
        pytest.param("timestamp", "f8", 18, 26, STAMP_S + DELAYS_S - 0.1, -0.1, id="robosense"),
        pytest.param("timestamp", "f8", 18, 26, STAMP + DELAYS_S * 1e9, 0, id="livox"),
        pytest.param("timestamp", "u8", 16, 24, STAMP + DELAYS_S * 1e9, 0, id="uint64"),
        pytest.param("timestamp", "u8", 16, 24, (STAMP_S + DELAYS_S) * 1e6, 0, id="microseconds"),
        pytest.param("time", "f4", 12, 16, DELAYS_S * 1e3, 0, id="milliseconds"),
        pytest.param("timestamp", "f8", 18, 26, 317 + DELAYS_S, 0, id="lidar clock in s"),
        pytest.param("timestamp", "f8", 18, 26, (317 + DELAYS_S) * 1e9, 0, id="lidar clock in ns"),
        pytest.param("timestamp", "f8", 18, 26, STAMP_S + 37 + DELAYS_S, 0, id="TAI"),
    ],
)
def test_driver_layout_is_decoded_without_a_copy(name, code, offset, step, times, first_delay_s):
    fields = XYZ | {name: (code, offset)}
    payload = serialize_message(
        build_cloud(POINTS, fields, step, stamp=STAMP, height=4, **{name: times})
    )
    (cloud,) = convert_point_cloud("points", payload, 0)
    assert (cloud.stamp, cloud.sensor_frame) == (STAMP, "lidar")
    assert np.array_equal(cloud.points, POINTS)
    assert get_delays(cloud) == pytest.approx(DELAYS_S + first_delay_s, abs=2e-6)
    for array in cloud.points, cloud.times:
        assert np.shares_memory(array, np.frombuffer(payload, np.uint8))


@pytest.mark.parametrize("little_endian", [True, False])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize(
    "fields",
    [
        XYZ,
        {"z": ("f8", 1), "y": ("f8", 9), "x": ("f8", 17)},
        {"x": ("f4", 0), "y": ("f4", 4), "z": ("f4", 20)},
        {"x": ("i2", 0), "y": ("f8", 3), "z": ("i4", 20)},
    ],
)
def test_any_offsets_types_byte_order_and_row_padding(fields, padding, order, little_endian):
    message = build_cloud(POINTS.round(), fields, 25, height=3, padding=padding, order=order)
    cloud = convert_message(message, little_endian=little_endian)
    assert np.array_equal(cloud.points, POINTS.round())
    assert (cloud.points.dtype.kind, cloud.points.dtype.isnative, cloud.times) == ("f", True, None)


@pytest.mark.parametrize(
    ("times", "code"),
    [
        (0 * DELAYS_S, "f4"),
        (np.nan * DELAYS_S, "f8"),
        (DELAYS_S * 10, "f4"),  # normalized to 0..1
        (DELAYS_S * 4e10, "u4"),
        (STAMP_S + DELAYS_S * 1000, "f4"),  # rounded to 128 s
    ],
)
def test_implausible_times_are_ignored(times, code):
    assert convert_with_times(times, code).times is None


@pytest.mark.parametrize("no_return", [0, np.nan])
def test_unset_times_of_points_without_a_return_are_ignored(no_return):
    points, times = POINTS.copy(), STAMP_S + DELAYS_S
    points[::2], times[::2] = no_return, 0
    cloud = convert_with_times(times, "f8", points)
    assert get_delays(cloud)[1::2] == pytest.approx(DELAYS_S[1::2], abs=1e-6)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"width": 301}, "row_step 3600 is less than width 301 x point_step 12"),
        ({"height": 3}, "data has 7200 bytes, but width is 300, height 3"),
        ({"width": 0}, "data has 7200 bytes, but width is 0"),
        ({"point_step": 10}, "'z' ends at byte 12, beyond point_step 10"),
        ({"fields": []}, "no field 'x'; its fields are none"),
        ({"width": 2**31}, "cloud too large: 4,294,967,296 points exceed 10,000,000"),
    ],
)
def test_inconsistent_cloud_names_the_cause(changes, expected):
    with pytest.raises(UnusableError, match=expected):
        convert_message(replace(build_cloud(POINTS, height=2), **changes))


def test_damaged_payload_raises_only_the_documented_errors():
    fields, random = XYZ | {"t": ("u4", 12)}, np.random.default_rng(2)
    payloads = {
        convert_point_cloud: serialize_message(build_cloud(POINTS[:4], fields, 16, t=range(4))),
        convert_livox_cloud: serialize_message(build_livox_cloud(POINTS[:4], range(4), 0, 0)),
    }
    for convert, payload in payloads.items():
        with pytest.raises(MalformedPayloadError):
            convert("points", payload[:-10], 0)
        for index, value in random.integers(0, (len(payload), 256), (1000, 2)).tolist():
            damaged = payload[:index] + bytes([value]) + payload[index + 1 :]
            try:
                (cloud,) = convert("points", damaged, 0)
            except (UnusableError, MalformedPayloadError):
                continue
            assert cloud.points.shape[1:] == (3,)


def test_empty_cloud_and_stale_row_step_of_a_single_row_are_valid():
    assert convert_message(replace(build_cloud(POINTS[:0]), fields=[])).points.shape == (0, 3)
    assert np.array_equal(convert_message(replace(build_cloud(POINTS), row_step=0)).points, POINTS)


def test_map_message_keeps_utm_precision_and_omits_nan():
    points = POINTS + np.array([500_000.123, 5_400_000.456, 300])
    fields = {"x": ("f8", 0), "y": ("f8", 8), "z": ("f8", 16)}
    message = build_cloud(np.r_[[[np.nan, 0, 0]], points], fields, 24, frame="utm")
    (cloud_map,) = convert_point_cloud_map("map_points", serialize_message(message), 0)
    assert (cloud_map.frame, cloud_map.points.dtype) == ("utm", np.float32)
    assert cloud_map.points + np.array(cloud_map.offset) == pytest.approx(points, abs=2e-4)


@pytest.mark.parametrize("frame", ["livox", "livox_frame", ""])
@pytest.mark.parametrize("storage", ["mcap", "ros1"])
@pytest.mark.parametrize(("timebase", "first_delay_s"), [(STAMP - 10**8, -0.1), (317 * 10**9, 0)])
def test_livox_message_is_read_from_a_bag(tmp_path, frame, storage, timebase, first_delay_s):
    store = get_typestore(Stores.ROS1_NOETIC if storage == "ros1" else Stores.ROS2_JAZZY)
    for name, text in LIVOX_DEFINITIONS.items():
        store.register(get_types_from_msg(text, name))
    message = build_livox_cloud(POINTS, DELAYS_S * 1e9, STAMP, timebase, frame, store)
    path = write_entries(tmp_path / "bag", [Entry("/livox", STAMP, message)], storage, store=store)
    kind = get_input_kinds(load_settings({}))["points"]
    with open_bag(path) as bag:
        ((topic, _, decoder, payload),) = bag.read_messages({"/livox"})
        source = kind.create_input("points", topic, topic, LIVOX_TYPE)
        (cloud,) = decoder.decode_records(payload, source, 0)
    assert (cloud.stamp, cloud.sensor_frame, cloud.points.strides) == (STAMP, frame, (20, 4))
    assert np.array_equal(cloud.points, POINTS)
    assert get_delays(cloud) == pytest.approx(DELAYS_S + first_delay_s, abs=1e-6)


def test_points_type_selects_the_subscribed_type_and_map_file_replaces_one_map_topic():
    settings = load_settings({"points_type": "CustomMsg", "map_file": "site.PCD"})
    types = {source.kind: source.message_type for source in get_inputs(settings)}
    assert (types["points"], "map" in types, "map_points" in types) == (LIVOX_TYPE, True, False)
    with pytest.raises(InputError, match="points_type must be one of"):
        load_settings({"points_type": "PointCloud"})
