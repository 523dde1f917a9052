from pathlib import Path

import pytest
from click.testing import CliRunner

from pf_localization.errors import InputError
from pf_localization.localizer import GROUPS
from pf_localization.offline.cli import main
from pf_localization.settings import Settings


@pytest.mark.parametrize(
    ("name", "raw_value", "expected"),
    [
        ("update_min_d", 5, 5.0),
        ("update_min_d", "1e-3", 0.001),
        ("max_beams", 90.0, 90),
        ("recovery", "False", False),
        ("base_frame_id", 7, "7"),
        ("datum", ["48", 11.5], (48.0, 11.5)),
    ],
)
def test_value_is_converted_to_setting_type(name, raw_value, expected):
    value = Settings(GROUPS, {name: raw_value}).values[name]
    assert value == expected
    assert type(value) is type(expected)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"resample_interval": 0}, "resample_interval must be an integer from 1 to 1000"),
        ({"max_beams": 2.5}, "must be an integer"),
        ({"max_particles": 10**9}, "from 1 to 5000000"),
        ({"update_min_d": "nan"}, "update_min_d must be a number"),
        ({"update_min_d": True}, "update_min_d must be a number"),
        ({"recovery": "maybe"}, "true or false"),
        ({"laser_model_type": "field"}, "one of likelihood_field"),
        ({"max_particle": 5}, "did you mean max_particles"),
        ({"min_particles": 3000}, "exceeds max_particles"),
    ],
)
def test_invalid_value_raises_descriptive_error(overrides, message):
    with pytest.raises(InputError, match=message):
        Settings(GROUPS, overrides)


def test_every_setting_has_valid_default_and_help():
    for definition in Settings(GROUPS).definitions.values():
        assert definition.parse_value(definition.default) == definition.default
        assert definition.help


def test_settings_page_matches_generated_output():
    page = (Path(__file__).parents[1] / "docs/settings.md").read_text(encoding="utf-8")
    output = CliRunner().invoke(main, ["settings", "--no-plugins"]).output
    assert "| `laser_max_range` | `100.0` | a number from" in output
    assert page == output, "run `pf-localization settings --no-plugins > docs/settings.md`"
