"""A wait-set loop for messages that replaces the rclpy executor.

An rclpy executor wakes and rebuilds its wait set for every message, which costs more than a filter
update, and dispatches one message at a time, which hides a backlog. This one wakes only for the
subscriptions that the caller names, and then drains all queues in a batch.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node

from pf_localization.errors import UnusableError
from pf_localization.models.records import SECOND

_get_send_time = itemgetter(0)

ReceivedMessage = tuple[int, Any, Any]
"""The send time, the subscription, and the message or an UnusableError if it is unreadable.

The send time is the publisher's wall time (the DDS source timestamp) in ns.
"""


class WaitSetExecutor:
    """Takes a node's messages in the calling thread. The guard condition `guard` also wakes it."""

    def __init__(self, node: Node, guard: Any) -> None:
        self._node, self._guard = node, guard
        self._wait_sets: dict[int, Any] = {}  # by capacity, with which their cost grows

    def wait_for_events(
        self, timeout: float, waking: Sequence[Any], polled: Sequence[Any]
    ) -> list[ReceivedMessage]:
        """Block until a `waking` subscription or the guard is ready, for at most `timeout` s.

        Return the messages of those and then of the `polled` subscriptions, sorted by send time.
        """
        if (wait_set := self._wait_sets.get(count := len(waking))) is None:
            wait_set = rclpy_implementation.WaitSet(count, 1, 0, 0, 0, 0, self._node.context.handle)
            self._wait_sets[count] = wait_set
        wait_set.clear_entities()
        wait_set.add_guard_condition(self._guard)
        for subscription in waking:
            wait_set.add_subscription(subscription.handle)
        wait_set.wait(max(0, int(timeout * SECOND)))

        messages: list[ReceivedMessage] = []
        if ready := wait_set.get_ready_entities("subscription"):
            for subscription in waking:
                if subscription.handle.pointer in ready:
                    _take_messages(subscription, messages)
        for subscription in polled:
            _take_messages(subscription, messages)
        messages.sort(key=_get_send_time)
        return messages


def run_callback(subscription: Any) -> None:
    """Pass each queued, readable message of `subscription` to its callback."""
    messages: list[ReceivedMessage] = []
    _take_messages(subscription, messages)
    for _, _, message in messages:
        if not isinstance(message, UnusableError):
            subscription.callback(message)


def build_unreadable_error(cause: Exception) -> UnusableError:
    remedy = "check that the publisher uses the same ROS distribution"
    return UnusableError("unreadable message", f"{' '.join(str(cause).split())}; {remedy}")


def _take_messages(subscription: Any, messages: list[ReceivedMessage]) -> None:
    take_message, message_type = subscription.handle.take_message, subscription.msg_type
    for _ in range(subscription.qos_profile.depth):
        try:
            result = take_message(message_type, subscription.raw)
        except (RuntimeError, ValueError) as error:
            messages.append((0, subscription, build_unreadable_error(error)))
            continue
        if result is None:
            return
        messages.append((result[1]["source_timestamp"], subscription, result[0]))
