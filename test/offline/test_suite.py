from pathlib import Path

import pytest

from pf_localization.errors import InputError
from pf_localization.offline.evaluation.suite import read_suite

SUITE = """\
seeds: [1, 2]
reference: truth.tum
settings: {min_particles: 100, max_particles: 900}
thresholds: {rmse: 0.5, tracking: 0.9}
variants:
  default:
  few: {max_particles: 200}
bags:
  010:
    bag: night/bag  # a comment
    initial_pose: [1, -2, 1e-1]
    settings: {min_particles: 50}
    thresholds: {rmse: 0.1}
  dock:
    bag: /data/dock
    initial_pose: reference
    seeds: [7]
    variants: {}
"""


@pytest.fixture
def parse_suite(tmp_path):
    def write_and_read(text, encoding="utf-8"):
        (path := tmp_path / "suite.yaml").write_bytes(text.encode(encoding))
        return read_suite(path)

    return write_and_read


def test_suite_expands_to_one_run_per_bag_variant_and_seed(parse_suite, tmp_path):
    runs = parse_suite(SUITE)
    assert [(run.name, run.variant, run.job.seed) for run in runs] == [
        ("010", "default", 1),
        ("010", "default", 2),
        ("010", "few", 1),
        ("010", "few", 2),
        ("dock", "", 7),
    ]
    few_particles_run, dock_run = runs[2], runs[4]
    assert few_particles_run.job.values == {"min_particles": "50", "max_particles": "200"}
    assert few_particles_run.thresholds == {"rmse": 0.1, "tracking": 0.9}
    assert (few_particles_run.job.bag, few_particles_run.job.reference) == (
        tmp_path / "night/bag",
        tmp_path / "truth.tum",
    )
    assert (few_particles_run.job.initial_pose, few_particles_run.starts_at_reference) == (
        (1, -2, 0.1),
        False,
    )
    assert (dock_run.job.bag, dock_run.starts_at_reference) == (Path("/data/dock"), True)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (SUITE.replace("\n", "\r\n"), "utf-8-sig"),
        (SUITE, "utf-16"),
        ("---\n" + SUITE.replace("0.5", "5e-1").replace("[1, 2]", '\n- 1.0\n- "2"'), "utf-8"),
    ],
)
def test_encoding_line_endings_and_number_format_do_not_change_runs(parse_suite, text, encoding):
    assert parse_suite(text, encoding) == parse_suite(SUITE)


def test_environment_variable_path_is_relative_to_working_directory(parse_suite, monkeypatch):
    monkeypatch.setenv("FLEET", "data")
    (run,) = parse_suite("bags:\n  a:\n    bag: ${FLEET}/a")
    assert run.job.bag == Path.cwd() / "data/a"


def test_accuracy_suite_has_rmse_threshold_and_default_settings_in_every_run(monkeypatch):
    monkeypatch.setenv("PF_LOCALIZATION_DATA", "/data")
    runs = read_suite(Path(__file__).parents[2] / "benchmarks/accuracy.yaml")
    assert len(runs) >= 69  # three seeds of each recording
    assert all("rmse" in run.thresholds and not run.job.values for run in runs)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("seeds: [1]", "`bags` is missing or empty"),
        ("bags: [a, b]", "`bags` must be a mapping of `name: value` lines"),
        ("bags: {a: {map: m.yaml}}", "bag 'a': `bag` is missing"),
        ("bags: {a: {bag: a, treshold: {rmse: 1}}}", "did you mean thresholds?"),
        ("bags: {a: {bag: a, thresholds: {RMSE: 1}}}", "did you mean rmse?"),
        ("bags: {a: {bag: a, thresholds: {rmse: 1}}}", "require `reference`"),
        ("bags: {a: {bag: a, thresholds: {rmse: 5 cm}}}", "with no unit"),
        ("bags: {a: {bag: a, thresholds: {rmse: nan}}}", "a non-negative number"),
        ("bags: {a: {bag: a, thresholds: {tracking: 98}}}", "a fraction from 0 to 1"),
        ("bags: {a: {bag: a, settings: {max_particle: 9}}}", "did you mean max_particles?"),
        ("bags: {a: {bag: a, settings: {max_particles: }}}", "must be a scalar"),
        ("bags: {a: {bag: a, settings: {random_seed: 3}}}", "use `seeds:"),
        ("bags: {a: {bag: a, seeds: 3}}", "such as [1, 2, 3], got '3'"),
        ("bags: {a: {bag: a, initial_pose: [1, 2]}}", "[x, y, yaw]"),
        ("bags: {a: {bag: '${NOT_SET_ANYWHERE}/a'}}", "NOT_SET_ANYWHERE; set it"),
        ("bags: {a: {bag: a}, a: {bag: b}}", "given twice"),
        pytest.param(
            f"bag: a\nseeds: {list(range(400))}\nbags:\n"
            + "".join(f"  bag{index}:\n" for index in range(400)),
            "exceeds 100,000 runs",
            id="run limit",
        ),
    ],
)
def test_invalid_suite_raises_single_line_error(parse_suite, text, expected_message):
    with pytest.raises(InputError, match=r"^suite file [^\n]*$") as error:
        parse_suite(text)
    assert expected_message in str(error.value)
