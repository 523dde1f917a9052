"""Sample a bag's topics, reading only until every topic has a matching record."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from pf_localization.errors import UnusableError
from pf_localization.formats.inputs import Input
from pf_localization.models.records import Record, Transform
from pf_localization.offline.bag.reader import Bag


class ReceivedRecord(NamedTuple):
    """A record and the receive time of its message."""

    record: Record
    receive_time_ns: int


class TopicProbe(NamedTuple):
    """By topic: the first matching record, and the first rejected record or conversion error."""

    matches: dict[str, ReceivedRecord]
    failures: dict[str, Record | UnusableError]


def probe_topics(
    bag: Bag, inputs: Iterable[Input], predicate: Callable[[Record], bool] = lambda _: True
) -> TopicProbe:
    """Find the first record that satisfies `predicate` on each topic of `inputs`."""
    pending = {source.topic: source for source in inputs}
    probe = TopicProbe({}, {})
    for topic, receive_time_ns, decoder, payload in bag.read_messages(set(pending)):
        if topic not in pending:
            continue
        try:
            records = decoder.decode_records(payload, pending[topic], receive_time_ns)
        except UnusableError as error:
            probe.failures.setdefault(topic, error)
            continue
        if match := next(filter(predicate, records), None):
            probe.matches[topic] = ReceivedRecord(match, receive_time_ns)
            del pending[topic]
            if not pending:
                break
        elif records:
            probe.failures.setdefault(topic, records[0])
    return probe


def find_first_static_transforms(bag: Bag, inputs: Collection[Input]) -> dict[str, Transform]:
    """Return each child frame's first transform on the /tf_static `inputs`, in the whole bag."""
    transforms: dict[str, Transform] = {}

    def collect_transform(record: Record) -> bool:
        if isinstance(record, Transform):
            transforms.setdefault(record.child_frame, record)
        return False  # no match, so the probe reads every message

    probe_topics(bag, inputs, collect_transform)
    return transforms
