"""Bounded log output, for the terminal and for the warnings in summary.json."""

import logging
import re
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import click

from pf_localization.errors import escape_text

MAX_STATE_CHANGES, MAX_SIMILAR_MESSAGES, MAX_MESSAGES = 10, 5, 100
_STATE_CHANGES = "state changes"
_STATE_CHANGE_PATTERN = re.compile(r"\w+ \(was \w+\)")
# Digits in a name, such as /range_1 or '7', distinguish messages.
_NUMBER_PATTERN = re.compile(r"(?<![\w/'])-?\d[\d.,]*")


class _MessageLimiter:
    """Limits the total message count, and the count per group that differs only in numbers."""

    def __init__(self) -> None:
        self._accepted_counts: Counter[str] = Counter()
        self._omitted_counts: Counter[str] = Counter()

    def accept_message(self, message: str) -> bool:
        if _STATE_CHANGE_PATTERN.match(message):
            group, limit = _STATE_CHANGES, MAX_STATE_CHANGES
        else:
            group, limit = f"like: {_NUMBER_PATTERN.sub('N', message)}", MAX_SIMILAR_MESSAGES
        if self._accepted_counts[group] >= limit:
            self._omitted_counts[group] += 1
        elif self._accepted_counts.total() >= MAX_MESSAGES:
            self._omitted_counts["messages"] += 1
        else:
            self._accepted_counts[group] += 1
            return True
        return False

    def describe_omissions(self) -> list[str]:
        return [f"omitted {count:,} more {group}" for group, count in self._omitted_counts.items()]


class ConsoleHandler(logging.Handler):
    """Writes log records at level WARNING or above to stderr, and the others to stdout."""

    def __init__(self) -> None:
        super().__init__()
        self._limiter = _MessageLimiter()

    def emit(self, record: logging.LogRecord) -> None:
        message, is_warning = escape_text(record.getMessage()), record.levelno >= logging.WARNING
        if self._limiter.accept_message(message):
            tqdm = sys.modules.get("tqdm")  # It is imported only to show a progress bar.
            with tqdm.tqdm.external_write_mode() if tqdm else nullcontext():
                click.echo(("Warning: " if is_warning else "") + message, err=is_warning)

    def print_omissions(self) -> None:
        for line in self._limiter.describe_omissions():
            click.echo(f"Log: {line}", err=True)


class WarningCollector(logging.Handler):
    """Stores the distinct warnings that the constructing thread logs."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._thread_id, self._limiter = threading.get_ident(), _MessageLimiter()
        self._messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        is_new = record.thread == self._thread_id and record.getMessage() not in self._messages
        if is_new and self._limiter.accept_message(record.getMessage()):
            self._messages.append(record.getMessage())

    def get_warnings(self) -> list[str]:
        return self._messages + self._limiter.describe_omissions()


@contextmanager
def collect_warnings() -> Iterator[WarningCollector]:
    """Collect the warnings of every logger, including those of sensor plugins."""
    root, collector = logging.getLogger(), WarningCollector()
    # Any handler disables `lastResort`, which prints warnings if logging is not configured.
    fallback = None if logging.getLogger("pf_localization").hasHandlers() else logging.lastResort
    with ExitStack() as stack:
        for handler in filter(None, (collector, fallback)):
            root.addHandler(handler)
            stack.callback(root.removeHandler, handler)
        yield collector
