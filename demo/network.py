"""Network isolation of this process and its children from robots and from concurrent runs."""

import fcntl
import os
import random
import tempfile
from functools import cache
from pathlib import Path

_DOMAIN_IDS = range(30, 101)  # Higher IDs map to ports in Linux's ephemeral range.


@cache
def isolate_ros_domain() -> None:
    """Restrict ROS to loopback and lock an unused ROS_DOMAIN_ID. Call before rclpy.init."""
    for domain_id in random.sample(_DOMAIN_IDS, len(_DOMAIN_IDS)):
        lock_path = Path(tempfile.gettempdir(), f"pf_localization-{os.getuid()}-domain-{domain_id}")
        # The lock is held until this process exits.
        lock_descriptor = os.open(lock_path, os.O_CREAT | os.O_WRONLY, 0o600)
        try:
            fcntl.flock(lock_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock_descriptor)
        else:
            break
    else:
        raise RuntimeError(f"every ROS_DOMAIN_ID in {_DOMAIN_IDS} is locked by another run")
    os.environ["ROS_DOMAIN_ID"] = str(domain_id)
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):
        os.environ.pop(name, None)
