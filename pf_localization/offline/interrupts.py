"""Termination signals as exceptions, so that cleanup runs, and timeouts for blocking calls."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

CLEANUP_TIMEOUT_S = 15
# Windows has no SIGHUP.
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGINT, SIGTERM or SIGHUP, then exit with 128 + its number.

    Further signals are ignored for CLEANUP_TIMEOUT_S, so that they do not abort the cleanup.
    """
    signal_number, cleanup_deadline = 0, 0.0

    def raise_interrupt(number: int, _: object) -> None:
        nonlocal signal_number, cleanup_deadline
        if time.monotonic() > cleanup_deadline:
            signal_number, cleanup_deadline = number, time.monotonic() + CLEANUP_TIMEOUT_S
            raise KeyboardInterrupt

    with _replace_handlers(raise_interrupt):
        try:
            yield
        finally:  # An extension module's import can convert the exception to another type.
            if signal_number:
                with suppress(OSError):  # After SIGHUP, the terminal may be closed.
                    print(f"Interrupted by {signal.Signals(signal_number).name}", file=sys.stderr)
                raise SystemExit(128 + signal_number)


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Deliver SIGINT, SIGTERM and SIGHUP after the block instead of inside it."""
    pending_signals: list[int] = []
    try:
        with _replace_handlers(lambda number, _: pending_signals.append(number)):
            yield
    finally:
        if pending_signals:
            signal.raise_signal(pending_signals[0])


@contextmanager
def _replace_handlers(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Install `handler` for the signals that are not ignored, as SIGHUP is under nohup."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, handler)
        for number in _SIGNALS
        if is_main_thread and signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


def call_with_timeout(function: Callable[[], object], timeout_s: float | None) -> None:
    """Call `function` and propagate its exception, but abandon it after `timeout_s` seconds.

    It runs in a daemon thread, because a blocked executor thread would prevent the process's exit.
    """
    outcome: Future[object] = Future()

    def call_function() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=call_function, daemon=True)
    thread.start()
    thread.join(timeout_s)
    if outcome.done():
        outcome.result()
