"""Playback of ROS 2 bags into the live node, equivalent to `ros2 bag play --clock`."""

import time
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from rclpy.time import Time
from rosbags.rosbag2 import Reader
from rosgraph_msgs.msg import Clock

from demo.client import Client, import_message_class
from pf_localization.models.records import SECOND
from pf_localization.offline.recording import MessageBuilder
from pf_localization.simulation.sensors import StampedRecord

_CLOCK_PERIOD_NS = SECOND // 20
_MAX_UNACKNOWLEDGED_MESSAGES = 20
_MAX_LAG_S = 0.02

_get_message_builder = cache(MessageBuilder)


class SerializedMessage(NamedTuple):
    """A CDR message and its recording `time` in ns. `topic` is relative, except for TF."""

    time: int
    topic: str
    type_name: str
    data: bytes


def read_bag(path: Path) -> list[SerializedMessage]:
    with Reader(path) as bag:
        return [
            SerializedMessage(
                stamp, _normalize_topic(connection.topic), connection.msgtype, bytes(data)
            )
            for connection, stamp, data in bag.messages()
        ]


def serialize_records(records: Iterable[StampedRecord]) -> list[SerializedMessage]:
    """Serialize simulated `records` to the messages that a bag would contain."""
    builder, messages = _get_message_builder(), []
    for record in records:
        message = builder.build_message(record)
        data = bytes(builder.store.serialize_cdr(message, message.__msgtype__))
        messages.append(
            SerializedMessage(
                record.stamp, _normalize_topic(record.topic), message.__msgtype__, data
            )
        )
    return messages


def play_messages(client: Client, messages: list[SerializedMessage], speed: float) -> None:
    """Publish `messages` and /clock at up to `speed` times real time.

    Periodic service round trips apply backpressure, so no message is lost under CPU load.
    """
    publishers = create_publishers(client, messages)
    clock_publisher = client.get_publisher("/clock", Clock)
    last_clock_stamp = messages[0].time - _CLOCK_PERIOD_NS
    for index, message in enumerate(throttle_messages(messages, speed)):
        if message.time - last_clock_stamp >= _CLOCK_PERIOD_NS:
            last_clock_stamp = message.time
            clock_publisher.publish(build_clock_message(last_clock_stamp))
        publishers[message.topic].publish(message.data)
        if index % _MAX_UNACKNOWLEDGED_MESSAGES == _MAX_UNACKNOWLEDGED_MESSAGES - 1:
            client.get_lifecycle_state()
    client.get_lifecycle_state()


def build_clock_message(stamp: int) -> Clock:
    return Clock(clock=Time(nanoseconds=stamp).to_msg())


def create_publishers(client: Client, messages: list[SerializedMessage]) -> dict[str, Any]:
    """Return a publisher for each topic in `messages`, once the node subscribes to all of them."""
    type_names = {message.topic: message.type_name for message in messages}
    return {
        topic: client.get_publisher(topic, import_message_class(type_name))
        for topic, type_name in type_names.items()
    }


def throttle_messages(
    messages: list[SerializedMessage], speed: float
) -> Iterator[SerializedMessage]:
    """Yield each message when due. A lag above _MAX_LAG_S shifts the schedule, to avoid a burst."""
    first_stamp, start_time = messages[0].time, time.monotonic()
    for message in messages:
        due_time = start_time + (message.time - first_stamp) / SECOND / speed
        time_until_due = due_time - time.monotonic()
        if time_until_due > 0:
            time.sleep(time_until_due)
        elif time_until_due < -_MAX_LAG_S:
            start_time -= time_until_due
        yield message


def _normalize_topic(name: str) -> str:
    """Make `name` relative, except for the TF topics, which are outside the node's namespace."""
    name = name.lstrip("/")
    return f"/{name}" if name in ("tf", "tf_static") else name
