"""Format a suite's results as a terminal table and as JUnit XML."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree as ET

from pf_localization.errors import escape_text
from pf_localization.offline.evaluation.runs import RunResult
from pf_localization.offline.evaluation.suite import TRACKING_METRIC
from pf_localization.offline.interrupts import defer_interrupts
from pf_localization.offline.staging import InputFiles, matches_file, resolve_symlink, stage_outputs

_COLUMN_FORMATS = {"rmse": ".3f", "p95": ".3f", "max": ".3f", TRACKING_METRIC: ".1%"}
_MAX_WRITE_TIME_FRACTION, _NEGLIGIBLE_WRITE_TIME_S = 0.05, 0.1


class JunitFile:
    """The JUnit XML file at `path`, which must not be one of `inputs`.

    A pipe or a device, such as /dev/stdout, receives only the final document.
    """

    def __init__(self, path: Path, suite_name: str, inputs: InputFiles) -> None:
        self._is_stream = path.parent in (Path("/dev"), Path("/dev/fd")) or path.is_fifo()
        self._path = path if self._is_stream else resolve_symlink(path)
        self._suite_name, self._inputs, self._next_write_time = suite_name, inputs, 0.0

    def remove_previous_results(self) -> None:
        if not self._inputs.find_path(self._path) and matches_file(self._path, _is_junit_file):
            self._path.unlink()

    def check_path(self, path: Path | None = None) -> None:
        """Raise InputError if writing `path` (default: this file) would destroy data."""
        if not self._is_stream:
            self._inputs.check_output(path or self._path, "--junit", _is_junit_file)

    def write_progress(self, results: Sequence[RunResult]) -> None:
        """Write `results`, unless writing would take over _MAX_WRITE_TIME_FRACTION of the time."""
        if not self._is_stream and (start_time := time.monotonic()) >= self._next_write_time:
            self.write_results(results)
            duration_s = time.monotonic() - start_time - _NEGLIGIBLE_WRITE_TIME_S
            self._next_write_time = start_time + duration_s / _MAX_WRITE_TIME_FRACTION

    def write_results(self, results: Sequence[RunResult]) -> None:
        if self._is_stream:
            with self._path.open("ab") as stream:
                stream.write(format_junit_xml(self._suite_name, results))
        else:
            with (
                defer_interrupts(),
                stage_outputs(self._path.parent, "--junit", self.check_path) as directory,
            ):
                document = format_junit_xml(self._suite_name, results)
                (directory / self._path.name).write_bytes(document)


def _is_junit_file(path: Path) -> bool:
    """Distinguish a document of `format_junit_xml` from those of other test runners."""
    (suite,) = ET.parse(path).getroot()
    return len(suite) > 0 and all(
        re.search(r"\bseed \d+$", test_case.attrib["name"])
        and (test_case[0].tag, test_case[-1].tag) == ("properties", "system-out")
        for test_case in suite
    )


def format_table(results: Sequence[RunResult]) -> str:
    """Return a header, one line per result, and a line with the count per status."""
    rows = [["bag", "seed", "rmse m", "p95 m", "max m", "tracking", "result"]]
    for result in results:
        name = result.run.name + (f" [{result.run.variant}]" if result.run.variant else "")
        metrics = (
            format(result.metrics[metric], format_spec) if metric in result.metrics else "-"
            for metric, format_spec in _COLUMN_FORMATS.items()
        )
        status = ": ".join(filter(None, [result.status, result.failure_message]))
        rows.append([escape_text(name), str(result.run.job.seed), *metrics, escape_text(status)])
    name_width, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([name.ljust(name_width), *map(str.rjust, numbers, widths), status])
        for name, *numbers, status in rows
    ]
    counts = Counter(result.status for result in results)
    totals = f"{counts['pass']} passed, {counts['MISS']} missed, {counts['ERROR']} could not run"
    return "\n".join([*lines, totals])


def format_junit_xml(suite_name: str, results: Sequence[RunResult]) -> bytes:
    """Return a document with one test case per result. MISS is a failure; ERROR is an error."""
    counts = Counter(result.status for result in results)
    root = ET.Element("testsuites")
    suite = _add_element(
        root,
        "testsuite",
        name=suite_name,
        tests=len(results),
        failures=counts["MISS"],
        errors=counts["ERROR"],
        time=f"{sum(result.duration_s for result in results):.3f}",
    )
    for result in results:
        test_case = _add_element(
            suite,
            "testcase",
            classname=result.run.name,
            name=f"{result.run.variant} seed {result.run.job.seed}".strip(),
            time=f"{result.duration_s:.3f}",
        )
        properties = _add_element(test_case, "properties")
        for metric, value in result.metrics.items():
            _add_element(properties, "property", name=metric, value=value)
        if message := result.failure_message:
            _add_element(test_case, "error" if result.error else "failure", message=message)
        output = "\n".join(map(escape_text, result.output.splitlines()))
        _add_element(test_case, "system-out").text = output
    ET.indent(root)
    document: bytes = ET.tostring(root, "utf-8", xml_declaration=True)
    return document


def _add_element(parent: ET.Element, tag: str, **attributes: object) -> ET.Element:
    return ET.SubElement(
        parent, tag, {name: escape_text(str(value)) for name, value in attributes.items()}
    )
