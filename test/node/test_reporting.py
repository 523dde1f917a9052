"""The node's fault log, its ROS log handler and its diagnostic status."""

import logging
from types import SimpleNamespace

import pytest

from pf_localization.localizer.outputs import Diagnostics
from pf_localization.node.diagnostics import build_diagnostic_status
from pf_localization.node.fault_log import FaultLog
from pf_localization.node.log import RosLogHandler

NO_FAULTS = [[]] * 3


@pytest.fixture
def log_reports(caplog):
    def report_all(reports, start_report_count=1):
        fault_log = FaultLog(start_report_count)
        with caplog.at_level(logging.INFO, "pf_localization"):
            for texts in reports:
                fault_log.report_faults(texts)
        return caplog.messages

    return report_all


def test_fault_is_logged_at_start_and_end_despite_changing_numbers_and_gaps(log_reports):
    first, second, third = (f"off by {value} m; check it" for value in ("+1.5", "-12", "3e-05"))
    reports = [[first], [second], [], [], [third], *NO_FAULTS, [first]]
    assert log_reports(reports) == [first, "resolved: off by 3e-05 m", first]


@pytest.mark.parametrize("template", ["beacon '{}' is silent", "scan_{} is silent"])
def test_numbers_in_names_distinguish_faults(log_reports, template):
    first, second = template.format(1), template.format(2)
    assert log_reports([[first], *[[second]] * 3]) == [first, second, f"resolved: {first}"]


def test_simultaneous_faults_that_differ_only_in_a_number_are_each_logged(log_reports):
    reports = [["marker 4"], ["marker 3", "marker 4"], *[["marker 3"]] * 3]
    assert log_reports(reports) == ["marker 4", "marker 3", "resolved: marker 4"]


def test_fault_shorter_than_start_report_count_is_not_logged(log_reports):
    assert log_reports([["a", "b"], ["a", "b"], ["b"], ["a"], *NO_FAULTS], 3) == [
        "b",
        "resolved: b",
    ]


def test_log_escapes_control_characters_and_keeps_traceback_lines():
    texts = []
    node = SimpleNamespace(get_logger=lambda: SimpleNamespace(error=texts.append))
    handler = RosLogHandler(node)
    for exception_info in None, (ValueError, ValueError("\x07"), None):
        arguments = ("é\x1b[2J\n\x00\udc80",)
        handler.emit(logging.LogRecord("", logging.ERROR, "", 0, "%s", arguments, exception_info))
    assert texts == [r"é\x1b[2J\n\x00\udc80", r"é\x1b[2J\n\x00\udc80" + "\nValueError: \\x07"]


def test_diagnostic_status_has_full_precision_and_no_control_characters():
    learned = {"datum_longitude": -171.14739461234567, "range_bias/\x1b": 0.25}
    diagnostics = Diagnostics("tracking", [], ["a\nb"], 1, 1.0, 1, {}, learned)
    status = build_diagnostic_status("node", diagnostics, [])
    values = dict(status.values)
    assert float(values["learned datum_longitude"]) == learned["datum_longitude"]
    assert values[r"learned range_bias/\x1b"] == "0.25"
    assert status.message == r"tracking; a\nb"
