"""Deduplication of the messages that several subscriptions to one topic receive."""

from collections import OrderedDict

_HISTORY_LENGTH = 2000  # messages: twice the deepest subscription queue


class DuplicateFilter:
    """Passes the first copy of each message of one topic, whichever subscription delivers it.

    A reliable publisher also matches a best-effort subscription, and a transient-local one a
    volatile subscription. Humble's rclpy reports neither a message's publisher nor its sequence
    number, so copies are identified by their DDS source timestamp.
    """

    def __init__(self) -> None:
        self._receivers: OrderedDict[int, list[object]] = OrderedDict()  # by source timestamp

    def accept_message(self, send_time: int, subscription: object) -> bool:
        """Return False if another subscription has delivered the message sent at `send_time` (ns).

        Messages of one `subscription` are distinct even if a coarse clock gives them equal times.
        A `send_time` of 0 is unknown, and always accepted.
        """
        if not send_time:
            return True
        if (receivers := self._receivers.get(send_time)) is None:
            self._receivers[send_time] = [subscription]
            if len(self._receivers) > _HISTORY_LENGTH:
                self._receivers.popitem(last=False)
            return True
        accepted_count = max(map(receivers.count, set(receivers)))
        receivers.append(subscription)
        return receivers.count(subscription) > accepted_count
