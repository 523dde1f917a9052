import pytest

from pf_localization.errors import InputError
from pf_localization.formats.parameter_file import match_sections, read_parameters
from pf_localization.formats.settings_registry import load_settings
from pf_localization.offline.job import ReplayJob

SECTION = "{ros__parameters: {max_beams: 90, initial_pose: {x: 1e-3}}}"
PLANNER = "planner_server: {ros__parameters: {use_sim_time: true, expected_frequency: 20}}\n"
COSTMAP = "local_costmap: {local_costmap: {ros__parameters: {width: 3, scan: {topic: /scan}}}}\n"


def read_from_string(tmp_path, text):
    (path := tmp_path / "params.yaml").write_text(text)
    return read_parameters(path)


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"{key}: {SECTION}"
            for key in ("/**", "pf_localization", "/robot_0/pf_localization", "/**/amcl", "custom")
        ),
        f"robot_0:\n  pf_localization: {SECTION}",
        "/**: {ros__parameters: {max_beams: 90.0, initial_pose.x: 0.001}}",
        f"{PLANNER}amcl: {SECTION}\n{COSTMAP}",
        f"{PLANNER}renamed: {SECTION}",
        f"amcl: {{ros__parameters: {{max_beams: 10}}}}\npf_localization: {SECTION}",
        f"amcl: {SECTION}\n/**: {{ros__parameters: {{max_beams: 10, radius: 0.2}}}}\n{PLANNER}",
        f"a/amcl: {SECTION}\nb/amcl: {SECTION}",
        f"/**: {{ros__parameters: {{max_beams: 10}}}}\n/a/**: {SECTION}\n/b/**: {SECTION}",
        "amcl: {ros__parameters: {max_beams: 1, initial_pose.x: 0.001, max_beams: 90}}",
        f"amcl: {SECTION}\nother: {{ros__parameters: {{points: [[0, 1], [1, 0]]}}}}",
    ],
)
def test_node_section_is_selected_under_any_supported_key(tmp_path, text):
    overrides = load_settings(read_from_string(tmp_path, text)).overrides
    assert overrides == {"max_beams": 90, "initial_pose.x": 0.001}


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("max_beams: 90", "`max_beams` is not under `ros__parameters:`"),
        ("amcl: {ros_parameters: {max_beams: 90}}", "two underscores"),
        ("amcl: {ros__parameters: 3}", "must be a `name: value` mapping"),
        (PLANNER + COSTMAP, "no key pf_localization, amcl or"),
        (
            f"a/amcl: {SECTION}\nb/amcl: {{ros__parameters: {{max_beams: 9}}}}",
            "a/amcl and b/amcl",
        ),
        (
            f"/a/**: {SECTION}\n/b/*: {{ros__parameters: {{max_beams: 9}}}}",
            "different settings for a/",
        ),
        ("amcl: {ros__parameters: {initial_pose: [1, 2, 3]}}", "initial_pose.x, initial_pose.y"),
        ("&a {b: *a}", "recursive YAML aliases"),
        ("/**: {ros__parameters: {max_beam: 90}}", "did you mean max_beams"),
        ("custom: {ros__parameters: {max_beam: 90}}", "did you mean max_beams"),
        ("amcl: {ros__parameters: {scan_topic: [[a]]}}", "list of scalars"),
    ],
)
def test_invalid_file_raises_input_error(tmp_path, text, expected_error):
    with pytest.raises(InputError, match=expected_error):
        load_settings(read_from_string(tmp_path, text))


def test_misspelled_wildcard_parameter_logs_suggestion(tmp_path, caplog):
    shared = "/**: {ros__parameters: {max_particels: 9, global_frame: map, radius: 1}}\n"
    assert read_from_string(tmp_path, shared + PLANNER + f"amcl: {SECTION}").keys() == {
        "max_beams",
        "initial_pose.x",
    }
    (message,) = caplog.messages
    assert "did you mean max_particles?" in message


def load_job_settings(tmp_path, parameters, node="amcl", **fields):
    (path := tmp_path / "params.yaml").write_text(f"{node}:\n ros__parameters:\n  {parameters}")
    return ReplayJob(tmp_path, params=path, **fields).load_settings().values


@pytest.mark.parametrize("node", ["amcl", "/**", "custom"])
@pytest.mark.parametrize(
    ("parameter", "fields", "expected_values"),
    [
        ("max_beams: $(var n)", {"values": {"max_beams": "9"}}, {"max_beams": 9}),
        ("max_beams: [[1]]", {"values": {"max_beams": "9"}}, {"max_beams": 9}),
        ("sensor_plugins: $(var p)", {"values": {"sensor_plugins": ""}}, {"sensor_plugins": ()}),
        ("map_file: $(find-pkg-share a)/m.yaml", {"map": "m.yaml"}, {"map_file": "m.yaml"}),
        ("map_topic: $(var ns)/map", {"map": "m.yaml"}, {"map_file": "m.yaml"}),
        ("beacons_file: $(env B)", {"beacons": "b.yaml"}, {"beacons_file": "b.yaml"}),
        ("datum: ['$(var a)', 2, 3]", {"datum": (1, 2, 3)}, {"datum": (1, 2, 3)}),
        ("random_seed: $(var seed)", {"seed": 4}, {"random_seed": 4}),
        ("set_initial_pose: $(var s)", {"initial_pose": (1, 2, 3)}, {"set_initial_pose": False}),
        ("initial_pose.yaw: $(var a)", {"initial_pose": (1, 2, 3)}, {"initial_pose.yaw": 0}),
        ("initial_pose: $(var pose)", {"initial_pose": (1, 2, 3)}, {"initial_pose.x": 0}),
        ("tf_broadcast: $(var tf)", {}, {"tf_broadcast": True}),
        ("use_sim_time: $(var use_sim_time)", {}, {}),
    ],
)
def test_overridden_or_unused_value_is_not_validated(
    tmp_path, node, parameter, fields, expected_values
):
    values = load_job_settings(tmp_path, parameter, node, **fields)
    assert {name: values[name] for name in expected_values} == expected_values


@pytest.mark.parametrize(
    "parameter",
    [
        "max_beams: $(var n)",
        "base_frame_id: $(var prefix)base_link",
        "scan_topic: [scan, $(env SCAN)]",
        "map_topic: $(var ns)/map",
        "sensor_plugins: $(var plugins)",
    ],
)
def test_unresolved_substitution_error_names_the_setting_and_remedy(tmp_path, parameter):
    name = parameter.partition(":")[0]
    with pytest.raises(InputError, match=f"launch substitution in {name}: .*--set {name}=VALUE"):
        load_job_settings(tmp_path, parameter)


@pytest.mark.parametrize(
    ("parameters", "name", "expected_value"),
    [
        ("{min_particles: 3000}", "max_particles", 3000),
        ("{min_particles: 900, max_particles: 100}", "max_particles", 900),
        ("{max_particles: 0}", "max_particles", 500),
        ("{max_particles: -1}", "max_particles", 2000),
        ("{min_particles: -1}", "min_particles", 500),
        ("{resample_interval: 0}", "resample_interval", 1),
    ],
)
def test_amcl_repairs_apply_only_to_amcl_section(
    tmp_path, caplog, parameters, name, expected_value
):
    assert load_job_settings(tmp_path, parameters)[name] == expected_value
    (message,) = caplog.messages
    assert message.startswith(name)
    assert f"using {expected_value} as AMCL does" in message
    for node in "pf_localization", "/**":
        with pytest.raises(InputError, match=name):
            load_job_settings(tmp_path, parameters, node)


@pytest.mark.parametrize("values", [{"resample_interval": "0"}, {"max_particles": "100"}])
def test_explicit_override_is_not_repaired(tmp_path, values):
    with pytest.raises(InputError, match=next(iter(values))):
        load_job_settings(tmp_path, "min_particles: 500", values=values)


def test_sections_match_by_namespace_in_increasing_precedence():
    keys = ["a/amcl", "amcl", "**/amcl", "a/*", "**", "b/amcl", "b/**", "a/b/**", "map_server"]
    matches = match_sections({key: {} for key in keys}, "/a", "amcl", str)
    assert matches == ["**", "a/*", "**/amcl", "amcl", "a/amcl"]
