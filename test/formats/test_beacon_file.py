import pytest

from pf_localization.errors import InputError
from pf_localization.formats.beacon_file import normalize_beacon_name, read_beacons


def read_from_string(tmp_path, text):
    (path := tmp_path / "beacons.yaml").write_text(text)
    return read_beacons(path)


@pytest.mark.parametrize(
    "text",
    [
        "beacons:\n  '7': [5.0, 0.001, 0.0]\n",
        "beacons:\n  7: [5, 1e-3, 0]  # by the door\n",
        "beacons:\n  7: [5, .001]\n",
        "beacons:\n  7:\n    - +5\n    - '0.001'\n",
        "beacons:\n  7: {y: 0.001, x: 5}\n",
        "beacons:\n  0x07: [5, 0.001]\n",
        "beacons:\n  /7: [5, 0.001]\n",
        "7: [5, 0.001]\n",
    ],
)
def test_equivalent_yaml_forms_parse_identically(tmp_path, text):
    assert read_from_string(tmp_path, text) == {"7": (5.0, 0.001, 0.0)}


def test_names_bypass_yaml_implicit_typing(tmp_path):
    names = ["010", "no", "1E10", "1.10", "null", "1_0"]
    text = "beacons:\n" + "".join(f"  {name}: [1, 2, 3]\n" for name in names)
    assert list(read_from_string(tmp_path, text)) == names


def test_integer_string_hex_and_byte_ids_normalize_equally():
    identifiers = 26, "26", "0x1A", "/0x001a", b"\x1a"
    assert set(map(normalize_beacon_name, identifiers)) == {"26"}


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("beacons:\n", "requires a `beacons:` mapping"),
        ("beacons: [[1, 2, 3]]", "requires a `beacons:` mapping"),
        ("beacons: {a: [1]}", r"beacon 'a' must be .*, got \[1\]"),
        ("beacons: {a: [1,5, 2,5]}", "beacon 'a' must be"),
        ("beacons: {a: [1, .nan]}", "beacon 'a' must be"),
        ("beacons: {a: [1, inf]}", "beacon 'a' must be"),
        ("beacons: {a: [1, true]}", "beacon 'a' must be"),
        ("beacons: {a: [1, 1e300]}", "beacon 'a' must be"),
        ("beacons: {16: [1, 2], 0x10: [3, 4]}", "'16' twice"),
        ("beacons:\n  a: [1, 2]\nb: [3, 4]\n", "'b' is not under `beacons:`"),
        ("beacons:\n  a: [1, 2]\nb: {x: 3, y: 4}\n", "'b' is not under `beacons:`"),
    ],
)
def test_invalid_file_raises_input_error(tmp_path, text, expected_error):
    with pytest.raises(InputError, match=expected_error):
        read_from_string(tmp_path, text)


def test_extra_top_level_keys_log_warning(tmp_path, caplog):
    assert read_from_string(tmp_path, "units: mm\nbeacons: {a: [1, 2]}") == {"a": (1, 2, 0)}
    assert "ignoring units; positions are always in metres" in caplog.text
