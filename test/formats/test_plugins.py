"""Plugin registration by the setting `sensor_plugins`, and its errors."""

from dataclasses import make_dataclass

import pytest
from example_sensors import Compass, Heading, MarkerFix

from pf_localization.errors import InputError, UnusableError
from pf_localization.formats.inputs import get_inputs
from pf_localization.formats.parameter_file import read_parameters
from pf_localization.formats.settings_registry import load_settings
from pf_localization.models.records import Scan
from pf_localization.models.sensor import Sensor
from pf_localization.settings import setting

MARKER = "marker=example_sensors:Marker"


def create_group(name, default):
    return make_dataclass("Group", [(name, float, default)], frozen=True)


class Empty(Sensor):
    pass


class WithoutStaticMethod(Compass):
    def convert_message(self, topic, message, receive_time_ns):
        return []


class WithTypeString(Compass):
    message_types = "sensor_msgs/msg/Imu"


class WithBuiltinRecord(Compass):
    measurement_type = Scan


class WithBuiltinSetting(Compass):
    settings_type = create_group("max_delay", setting(1.0, "Duplicate."))


class WithAmclSetting(Compass):
    settings_type = create_group("alpha1", setting(1.0, "Duplicate."))


class WithPlainField(Compass):
    settings_type = create_group("compass_noise", 1.0)


class Echo(Compass):
    @staticmethod
    def convert_message(topic, message, receive_time_ns):
        return message


@pytest.mark.parametrize(
    ("entry", "expected_error"),
    [
        ("example_sensors:Compass", "expected NAME=MODULE:CLASS"),
        ("My-Compass=example_sensors:Compass", "lower_snake_case"),
        ("compass=no_such_module:Compass", "ModuleNotFoundError: No module named 'no_such_module'"),
        ("compass=example_sensors:Compas", "has no attribute 'Compas'"),
        ("compass=example_sensors:Heading", "not a subclass of"),
        ("scan=example_sensors:Compass", "the name 'scan' belongs to another input"),
        ("marker=example_sensors:Compass", "the name 'marker' belongs to another input"),
        ("second=example_sensors:Marker", "MarkerFix belongs to marker"),
        ("compass=:Empty", "observe; measurement_type.*; message_types.*; .*convert_message"),
        ("compass=:WithoutStaticMethod", "must define the static method convert_message"),
        ("compass=:WithTypeString", "must define message_types, a tuple"),
        ("compass=:WithBuiltinRecord", "Scan belongs to LidarSensor"),
        ("compass=:WithBuiltinSetting", "the setting max_delay already exists"),
        ("compass=:WithAmclSetting", "the setting alpha1 already exists"),
        ("compass=:WithPlainField", "must be a dataclass of `setting"),
    ],
)
def test_invalid_plugin_error_is_one_line_with_its_entry(entry, expected_error):
    entry = entry.replace("=:", f"={__name__}:")
    with pytest.raises(InputError, match=expected_error) as raised:
        load_settings({"sensor_plugins": [MARKER, entry]})
    assert str(raised.value).startswith(f"sensor plugin {entry}: ")
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("values", "expected_error"),
    [
        ({"marker_noise": 0}, "marker_noise must be a number from 0.01 to 100"),
        ({"marker_nois": 1}, "did you mean marker_noise"),
        ({"marker_type": "Imu"}, "marker_type must be one of"),
        ({"marker_fault": "settings"}, r"ValueError: injected fault \(.*example_sensors.py:\d+\)"),
    ],
)
def test_plugin_settings_are_validated(values, expected_error):
    with pytest.raises(InputError, match=expected_error):
        load_settings({"sensor_plugins": MARKER, **values})


def test_name_gives_the_topic_and_type_settings():
    def get_marker_inputs(**values):
        inputs = get_inputs(load_settings({"sensor_plugins": MARKER, **values}))
        return [source[1:3] for source in inputs if source.kind == "marker"]

    assert get_marker_inputs() == [("marker", "geometry_msgs/msg/PoseWithCovarianceStamped")]
    assert get_marker_inputs(marker_topic="") == []
    pose_type = "geometry_msgs/msg/PoseStamped"
    assert get_marker_inputs(marker_topic="a", marker_type=pose_type) == [("a", pose_type)]


@pytest.mark.parametrize(
    "result",
    [
        None,
        Heading(1, "echo", "", 0.0),
        [Heading(1.5, "echo", "", 0.0)],
        [Heading(1, "other", "", 0.0)],
        [Heading(1, "echo", None, 0.0)],
        [MarkerFix(1, "echo", "", 0.0, 0.0)],
    ],
)
def test_invalid_converter_result_is_dropped(result):
    source = get_inputs(load_settings({"sensor_plugins": f"echo={__name__}:Echo"}))[-1]
    with pytest.raises(UnusableError, match=r"plugin error: echo\.convert_message: expected a"):
        source.convert(result, 0)


@pytest.mark.parametrize("section", ["/**", "amcl", "overrides"])
def test_wildcard_section_keeps_plugin_settings(section, tmp_path):
    plugins = {section: f", sensor_plugins: ['{MARKER}']"}
    (path := tmp_path / "params.yaml").write_text(
        f"/**: {{ros__parameters: {{marker_noise: 2, foreign: 1{plugins.get('/**', '')}}}}}\n"
        f"amcl: {{ros__parameters: {{max_beams: 30{plugins.get('amcl', '')}}}}}\n"
        "planner: {ros__parameters: {sensor_plugins: [sonar], rate: 1, depth: 2}}\n"
    )
    overrides = {"sensor_plugins": MARKER} if section == "overrides" else {}
    assert load_settings(read_parameters(path, overrides)).values["marker_noise"] == 2
