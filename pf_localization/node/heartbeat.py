"""The node's side of the bond that nav2_lifecycle_manager maintains with each managed node."""

import math
import threading
import time
import uuid

from rclpy.node import Node

from pf_localization.formats.cdr_serialization import pack_bond_status, prepend_header
from pf_localization.node.clock import get_ros_time

_HEARTBEAT_TIMEOUT_S = 4.0  # Same value as Nav2's nodes advertise.
_WATCHDOG_PERIOD_S = 0.5
_PERIOD_TOLERANCE = 0.25  # as a fraction of the period


class Heartbeat:
    """Publishes bond/Status on wall time, independent of filter load.

    A thread publishes it, unless the event loop calls `publish_if_due` at a suitable rate. The
    thread then only tests that twice a second, because waking costs more than publishing.

    It does not subscribe, because a managed node never times out its manager. It is a no-op without
    the `bond` package, which the manager depends on.
    """

    def __init__(self, node: Node, loop_period_s: float) -> None:
        self._node, self._loop_period_s = node, loop_period_s
        self._stop_event = threading.Event()
        self._thread: threading.Thread | None = None
        self._period_s = 0.0
        self._bodies: dict[bool, bytes] = {}  # the fields after the header, by `active`
        self._loop_publish_time = -math.inf  # monotonic, in s
        try:
            from bond.msg import Status
        except ImportError:
            self._publisher = None
        else:
            # Created before activation, so that discovery completes within the manager's 2 s limit.
            self._publisher = node.create_publisher(Status, "bond", 10)

    def start(self, period: float) -> None:
        """Start a new bond with a heartbeat every `period` seconds. No-op if `period` <= 0."""
        if self._publisher is not None and period > 0:
            names, self._period_s = (self._node.get_name(), str(uuid.uuid4())), period
            self._bodies = {
                is_active: pack_bond_status(*names, is_active, _HEARTBEAT_TIMEOUT_S, period)
                for is_active in (False, True)
            }
            self._loop_publish_time = -math.inf
            self._stop_event.clear()
            self._thread = threading.Thread(target=self._publish_heartbeats, daemon=True)
            self._thread.start()

    def publish_if_due(self) -> None:
        """Publish from the event loop, if the heartbeat has the period of its timer."""
        if self._thread is not None and self._period_s == self._loop_period_s:
            self._loop_publish_time = time.monotonic()
            self._publish_status(is_active=True)

    def stop(self) -> None:
        """Join the thread, and publish a final status with active=False, which breaks the bond."""
        if self._thread is not None:
            self._stop_event.set()
            self._thread.join()
            self._thread = None
            self._publish_status(is_active=False)

    def _publish_heartbeats(self) -> None:
        timeout_s = 0.0
        while not self._stop_event.wait(timeout_s):
            age_s = time.monotonic() - self._loop_publish_time
            if age_s < self._period_s * (1 + _PERIOD_TOLERANCE):
                timeout_s = _WATCHDOG_PERIOD_S
            else:
                timeout_s = self._period_s
                self._publish_status(is_active=True)

    def _publish_status(self, *, is_active: bool) -> None:
        assert self._publisher is not None
        stamp, body = get_ros_time(self._node), self._bodies[is_active]
        self._publisher.publish(prepend_header(stamp, body))
