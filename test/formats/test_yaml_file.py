import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pf_localization.errors import InputError
from pf_localization.formats.yaml_file import MAX_BYTES, parse_yaml, read_yaml

VALID_YAML = "name: Süd  # 5°\nposition: [1, 2]\n"


@pytest.mark.parametrize(
    "content",
    [
        VALID_YAML.encode(),
        VALID_YAML.encode("utf-8-sig"),
        VALID_YAML.encode("utf-16"),
        VALID_YAML.replace("\n", "\r\n").encode(),
        VALID_YAML.replace(": ", ":\t").replace("]", "]\t").encode(),
        f"---\n{VALID_YAML}...\n".encode(),
        VALID_YAML.rstrip().encode(),
    ],
)
def test_encoding_and_whitespace_variants_parse_identically(tmp_path, content):
    (path := tmp_path / "a.yaml").write_bytes(content)
    assert read_yaml(path, "file") == {"name": "Süd", "position": ["1", "2"]}


def test_keys_and_numbers_load_as_strings():
    document = parse_yaml("010: 1e-3\nno: yes\n1:30: 2024-01-01", "text")
    assert document == {"010": "1e-3", "no": True, "1:30": "2024-01-01"}


def test_anchors_and_merge_keys_are_resolved():
    assert parse_yaml("a: &a {x: 1, y: 1}\nb: {<<: *a, y: 2}", "text")["b"] == {"x": "1", "y": "2"}


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (b"", "is not a `name: value` mapping"),
        (b"a: 1\nb: [2\nc: 3\n", "line 3"),
        (b"a: 1\na: 2\n", "line 2.*'a' is given twice"),
        (b"a:\n\tb: 1\n", "line 2.*tabs"),
        (b"\x89PNG\r\n", "not YAML text"),
        (b"a: " + b"[" * 5000, "not valid YAML"),
        (b"a: !!bool maybe", "tags"),
        (b"#" * (MAX_BYTES + 1), "exceeds 1,000,000 bytes"),
    ],
    ids=lambda value: str(value[:12]),
)
def test_invalid_file_raises_single_line_error_with_path(tmp_path, content, expected_error):
    (path := tmp_path / "bad.yaml").write_bytes(content)
    with pytest.raises(InputError, match=f"^test file .*bad.yaml.*{expected_error}") as error_info:
        read_yaml(path, "test file")
    assert "\n" not in str(error_info.value)


def test_missing_file_error_includes_path():
    with pytest.raises(InputError, match=r"cannot read map file .*missing\.yaml: No such file"):
        read_yaml("~typo/missing.yaml", "map file")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text("ab1:-[]{},&*!<?|>'\"\\ \n\t#%", max_size=30))
def test_arbitrary_string_parses_or_raises_single_line_error(text):
    try:
        parse_yaml(text, "text")
    except InputError as error:
        assert len(str(error).splitlines()) == 1  # noqa: PT017
