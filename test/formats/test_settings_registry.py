import re

import pytest

from pf_localization.errors import InputError
from pf_localization.formats.settings_registry import (
    ALL_GROUPS,
    AMCL_ONLY_PARAMETERS,
    is_known_setting,
    load_settings,
)
from pf_localization.settings import get_definitions

# Every parameter that nav2_amcl declares or nav2_params.yaml sets, from Humble to Rolling.
AMCL_NAMES = """
allow_parameter_qos_overrides alpha1 alpha2 alpha3 alpha4 alpha5 always_reset_initial_pose
autostart_node base_frame_id beam_skip_distance beam_skip_error_threshold beam_skip_threshold
bond_heartbeat_period do_beamskip first_map_only freespace_downsampling global_frame_id
initial_pose.x initial_pose.y initial_pose.yaw initial_pose.z initialize_at_saved_pose
introspection_mode lambda_short laser_likelihood_max_dist laser_max_range laser_min_range
laser_model_type map_topic max_beams max_particles min_particles odom_frame_id pf_err pf_z
random_seed recovery_alpha_fast recovery_alpha_slow resample_interval robot_model_type
save_pose_rate saved_pose_filepath scan_topic set_initial_pose sigma_hit tf_broadcast
transform_tolerance update_min_a update_min_d use_sim_time z_hit z_max z_rand z_short
"""
SETTING_NAMES = [
    definition.name for group in ALL_GROUPS for definition in get_definitions(group).values()
]


def test_every_amcl_parameter_is_accepted():
    assert [name for name in AMCL_NAMES.split() if not is_known_setting(name)] == []


def test_setting_names_are_unique():
    assert len({*SETTING_NAMES, *AMCL_ONLY_PARAMETERS}) == len(SETTING_NAMES) + len(
        AMCL_ONLY_PARAMETERS
    )


def test_migration_hints_reference_existing_settings():
    assert set(re.findall(r"\w+_\w+", " ".join(AMCL_ONLY_PARAMETERS.values()))) <= set(
        SETTING_NAMES
    )


def test_amcl_only_parameters_are_ignored_with_one_warning(caplog):
    values = {"alpha1": 0.9, "alpha2": 0.9, "z_hit": 0.1, "use_sim_time": True}
    settings = load_settings(values | {"qos_overrides./tf.publisher.depth": 5})
    assert settings.values == load_settings({}).values
    (line,) = caplog.messages
    assert "alpha1, alpha2 (set translation_noise" in line
    assert "z_hit" in line
    assert "use_sim_time" not in line


@pytest.mark.parametrize(
    ("values", "expected_error"),
    [
        ({"range_topics": "a"}, "did you mean range_topic"),
        ({"resample_interval": 0}, "resample_interval must be an integer from 1"),
        ({"position_type": "Odometry"}, "position_type must be one of"),
        ({"range_type": "Range"}, "range_type must have the form"),
        ({"range_id_field": ""}, "range_id_field or range_beacons"),
    ],
)
def test_invalid_value_error_names_the_setting(values, expected_error):
    with pytest.raises(InputError, match=expected_error):
        load_settings(values)
