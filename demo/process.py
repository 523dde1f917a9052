"""The localization node as a subprocess."""

import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import psutil

from demo.client import Client
from demo.network import isolate_ros_domain


class NodeProcess:
    """Runs `localization_node` with ROS `parameters` and additional ROS `arguments`."""

    def __init__(self, parameters: Mapping[str, object], arguments: Iterable[object] = ()) -> None:
        isolate_ros_domain()
        command = [sys.executable, "-m", "pf_localization.node.main", "--ros-args"]
        command += ["--disable-external-lib-logs", *map(str, arguments)]
        for name, value in parameters.items():
            command += ["-p", f"{name}:={json.dumps(value, default=str)}"]
        self._log_directory = tempfile.TemporaryDirectory()
        self._log_path = Path(self._log_directory.name, "log")
        with self._log_path.open("w") as log_file:
            self.process = subprocess.Popen(command, stdout=log_file, stderr=subprocess.STDOUT)

    def __enter__(self) -> "NodeProcess":
        return self

    def __exit__(self, exception_type: type | None, *_: object) -> None:
        try:
            self.stop()
        finally:
            self.process.kill()
            if exception_type:
                print(f"The node's log:\n{self.read_log()}", file=sys.stderr)
            self._log_directory.cleanup()

    def is_alive(self) -> bool:
        return self.process.poll() is None

    def get_cpu_time(self) -> float:
        """Return the user and system CPU time in seconds."""
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])

    def get_memory_mb(self, field: str = "VmRSS") -> float:
        """Return the resident set size in MB: current (`VmRSS`) or peak (`VmHWM`)."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6

    def read_log(self) -> str:
        return self._log_path.read_text(errors="replace")

    def stop(self) -> int:
        """Send SIGINT and return the exit code."""
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(timeout=60)


@contextmanager
def run_node(parameters: Mapping[str, object]) -> Iterator[tuple[NodeProcess, Client]]:
    """Start the node with `parameters`, wait until it is active, and yield it with a client."""
    with NodeProcess(parameters) as node, Client() as client:
        client.is_alive = node.is_alive
        client.wait_until_active()
        yield node, client
