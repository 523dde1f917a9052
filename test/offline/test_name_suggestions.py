import pytest

from pf_localization.errors import InputError, check_name
from pf_localization.formats.settings_registry import load_settings

VALID_NAMES = [*load_settings({}).definitions, "bag", "rmse", "thresholds"]


@pytest.mark.parametrize(
    ("name", "suggestion"),
    [
        ("max_particle", "max_particles"),
        ("maxParticles", "max_particles"),
        ("scan_topik", "scan_topic"),
        ("Max_Beams", "max_beams"),
        ("maz_beams", "max_beams"),
        ("mxa_beams", "max_beams"),
        ("mpa_topic", "map_topic"),
        ("odom_frame", "odom_frame_id"),
        ("treshold", "thresholds"),
        ("rsme", "rmse"),
        ("bga", "bag"),
    ],
)
def test_typo_gets_suggestion(name, suggestion):
    with pytest.raises(InputError, match=rf"did you mean {suggestion}\?"):
        check_name(name, VALID_NAMES, "setting")


@pytest.mark.parametrize(
    "name",
    [
        "radar_topic",
        "gps_topic",
        "sonar_topic",
        "cloud_topic",
        "imu_frame_id",
        "imu_noise",
        "x",
        "",
    ],
)
def test_distinct_name_gets_remedy(name):
    with pytest.raises(InputError, match=r"; see the list$"):
        check_name(name, VALID_NAMES, "setting", "see the list")
