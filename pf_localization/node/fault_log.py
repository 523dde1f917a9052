"""Logging of the start and the end of faults that are reported periodically."""

import logging
import re
from dataclasses import dataclass

log = logging.getLogger(__name__)

_END_REPORT_COUNT = 3  # A shorter interruption does not end a fault.
_QUOTED_NAME_OR_NUMBER = re.compile(r"(?<!\w)('[^']*')|(?<![\w/])[-+]?\d+(\.\d+)?(e[-+]?\d+)?")


@dataclass
class _Fault:
    text: str
    report_count: int = 0
    absence_count: int = 0  # consecutive reports without it


class FaultLog:
    """Logs a fault at its `start_report_count`th report, and again when it has ended.

    A fault keeps its identity when numbers in its text change, except those in quoted names.
    """

    def __init__(self, start_report_count: int) -> None:
        self._start_report_count = start_report_count
        self._faults: list[_Fault] = []

    def report_faults(self, texts: list[str]) -> None:
        """Record the `texts` of all current faults."""
        absent_faults = [fault for fault in self._faults if fault.text not in texts]
        self._faults = [fault for fault in self._faults if fault.text in texts]
        unchanged_texts = {fault.text for fault in self._faults}
        for text in dict.fromkeys(texts):
            if text not in unchanged_texts:
                fault = _pop_matching_fault(absent_faults, text) or _Fault(text)
                fault.text = text
                self._faults.append(fault)
        for fault in self._faults:
            fault.report_count, fault.absence_count = fault.report_count + 1, 0
            if fault.report_count == self._start_report_count:
                log.warning("%s", fault.text)
        for fault in absent_faults:
            fault.absence_count += 1
            if fault.report_count < self._start_report_count:
                continue
            if fault.absence_count < _END_REPORT_COUNT:
                self._faults.append(fault)
            else:
                log.info("resolved: %s", fault.text.partition(";")[0])


def _pop_matching_fault(faults: list[_Fault], text: str) -> _Fault | None:
    """Remove and return the first of `faults` that differs from `text` only in its numbers."""
    for index, fault in enumerate(faults):
        if _QUOTED_NAME_OR_NUMBER.sub(r"\1", fault.text) == _QUOTED_NAME_OR_NUMBER.sub(r"\1", text):
            return faults.pop(index)
    return None
