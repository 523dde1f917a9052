"""Run `replay` in a subprocess that outlives neither its timeout nor, on POSIX, its parent."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

TERMINATION_TIMEOUT_S = 2
_POLL_INTERVAL_S = 0.1
_HAS_PROCESS_GROUPS = hasattr(os, "killpg")  # False on Windows


def run_cli_process(
    arguments: Sequence[str], temporary_directory: Path, should_stop: Callable[[], bool]
) -> tuple[int | None, str, str]:
    """Run `pf-localization` with `arguments`, and return its exit code, stdout and stderr.

    Once `should_stop` returns True, the process is terminated, and the exit code is None.
    `temporary_directory` becomes the process's TMPDIR.
    """
    script = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as child; child.main()"
    # Unlike pipes, files need no reader, and a descendant that inherits them blocks nothing.
    stdout_path, stderr_path = temporary_directory / "stdout", temporary_directory / "stderr"
    with stdout_path.open("wb") as stdout, stderr_path.open("wb") as stderr:
        process = subprocess.Popen(
            [sys.executable, "-c", script, *arguments],
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            env=os.environ | {"TMPDIR": str(temporary_directory)},
            start_new_session=_HAS_PROCESS_GROUPS,
        )
    with process:
        while process.poll() is None and not should_stop():
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_INTERVAL_S)
        exit_code = process.returncode
        _terminate_process(process)
    return (
        exit_code,
        stdout_path.read_text(errors="replace"),
        stderr_path.read_text(errors="replace"),
    )


def _terminate_process(process: subprocess.Popen[bytes]) -> None:
    """Terminate `process`, and its descendants if the platform has process groups."""
    if not _HAS_PROCESS_GROUPS:
        process.kill()
        return
    for signal_number in signal.SIGTERM, signal.SIGKILL:
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal_number)
            process.wait(TERMINATION_TIMEOUT_S)


def main() -> None:
    """The entry point of the subprocess."""
    from pf_localization.offline import cli

    if _HAS_PROCESS_GROUPS:  # Otherwise, the process shares its parent's console and Ctrl-C.
        threading.Thread(target=_terminate_with_parent, daemon=True).start()
    cli.main()


def _terminate_with_parent() -> None:
    """Terminate this process group at the end of stdin, which means that the parent has exited."""
    os.read(0, 1)
    os.killpg(0, signal.SIGTERM)
    time.sleep(TERMINATION_TIMEOUT_S)
    os.killpg(0, signal.SIGKILL)
