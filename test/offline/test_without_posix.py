"""Every command works without the POSIX-only modules and attributes, which Windows lacks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pf_localization.offline.staging import open_temporary_directory

# As sitecustomize, this also applies to the subprocesses of `evaluate`.
SITE_CUSTOMIZATION = """
import os, signal, subprocess, sys

sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
for name in "SIGALRM SIGHUP SIGKILL SIGPIPE SIGQUIT alarm pthread_sigmask setitimer".split():
    delattr(signal, name)
for name in "fork getpgid getuid killpg mkfifo sched_getaffinity setpgid setsid".split():
    vars(os).pop(name, None)
subprocess.Popen.kill = lambda self: self.send_signal(9)  # TerminateProcess on Windows
"""
SCRIPT = """
import os
assert not hasattr(os, "killpg")
from pf_localization.offline.cli import main
main()
"""


def run_command(arguments, expected_exit_code=0):
    command = [sys.executable, "-c", SCRIPT, *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == expected_exit_code, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(autouse=True)
def _hide_posix_interfaces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sitecustomize.py").write_text(SITE_CUSTOMIZATION)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def test_every_command_succeeds():
    assert "max_particles" in run_command("settings")
    run_command("simulate position --duration 2 --out drive")
    assert sorted(path.name for path in Path("drive").iterdir()) == ["bag", "reference.tum"]
    with open_temporary_directory(Path("drive")) as active_directory:
        run_command("replay drive/bag --out drive --animation particles.gif")
        assert list(Path("drive").resolve().glob(".unfinished_*")) == [active_directory.resolve()]
    run_command("compare drive/bag --initial-pose 0 0 0")
    Path("suite.yaml").write_text("bags: {a: {bag: drive/bag}}")
    assert "1 passed" in run_command("evaluate suite.yaml --out results")


def test_blocked_run_times_out():
    os.mkfifo("blocked.tum")
    Path("suite.yaml").write_text("bags: {a: {bag: bag, reference: blocked.tum}}")
    assert "timed out after 1 s" in run_command("evaluate suite.yaml --timeout 1", 1)
