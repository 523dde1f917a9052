"""Subscriptions for the inputs that the settings enable."""

import importlib
import logging
from collections.abc import Collection
from typing import Any, NamedTuple

from rclpy.exceptions import NameValidationException
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.subscription import SubscriptionEventCallbacks  # Its own module differs in Humble.

from pf_localization.errors import InputError
from pf_localization.formats import landmark_settings
from pf_localization.formats.inputs import Input, get_inputs, get_topics
from pf_localization.formats.plugins import is_unrequested_plugin
from pf_localization.node import qos
from pf_localization.node.duplicate_filter import DuplicateFilter
from pf_localization.settings import Settings

log = logging.getLogger(__name__)

# Sensor streams are best effort. One-shot messages and TF, which must have no gaps, are reliable.
_DEFAULT_QOS = qos.make_best_effort(1000)
_QOS_BY_KIND = {
    "scan": qos.make_best_effort(100),
    "reflector": qos.make_best_effort(100),
    "points": qos.make_best_effort(5),  # A message takes up to 13 MB, for 128 x 2048 points.
    "map": qos.make_transient_local(),
    "map_points": qos.make_transient_local(),
    "tf": qos.make_reliable(1000),
    "tf_static": qos.make_transient_local(100),
    "initialpose": qos.make_reliable(10),
}
# These inputs wait in their queues until something else wakes the node. They are taken in this
# order, so that each message is processed after the IMU messages that were sent before it.
_POLLED_KINDS = "heading", "odom", "tf", "imu"
_MIN_POLLED_DEPTH = 200  # messages: a queue that qos_overrides has made shorter could overflow


class WakePlan(NamedTuple):
    """The subscriptions that wake the node, and those that it drains whenever it wakes."""

    waking: list[Any]
    polled: list[Any]


class InputSubscriptions:
    """`inputs` maps each rclpy subscription to its Input.

    `duplicate_filters` has the subscriptions whose messages another one may also deliver.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._wake_plans: dict[bool, WakePlan] = {}
        self.inputs: dict[Any, Input] = {}
        self.duplicate_filters: dict[Any, DuplicateFilter] = {}
        self._setting_names: Collection[str] = ()

    def apply_settings(self, settings: Settings) -> None:
        """Create and destroy subscriptions to match `settings`. Unchanged ones lose no message."""
        self._setting_names = settings.definitions
        self._wake_plans.clear()
        configured_inputs = {
            _get_input_key(topic_input): topic_input for topic_input in get_inputs(settings)
        }
        for subscription, previous_input in list(self.inputs.items()):
            if _get_input_key(previous_input) in configured_inputs:
                self.inputs[subscription] = configured_inputs[_get_input_key(previous_input)]
            else:
                del self.inputs[subscription]
                self.duplicate_filters.pop(subscription, None)
                self._node.destroy_subscription(subscription)
        for topic_input in configured_inputs.values():
            if topic_input not in self.inputs.values():
                try:
                    self._subscribe(topic_input, _QOS_BY_KIND.get(topic_input.kind, _DEFAULT_QOS))
                except InputError as error:
                    if topic_input.kind == "landmark" and not _requests_landmarks(settings):
                        continue  # vision_msgs is optional.
                    if not is_unrequested_plugin(topic_input.kind, settings):
                        raise
                    log.warning("ignoring sensor plugin %s: %s", topic_input.kind, error)

    def get_topics(self) -> set[str]:
        return {topic_input.label for topic_input in self.inputs.values()}

    def get_wake_plan(self, *, wakes_on_motion: bool) -> WakePlan:
        """Return the plan in which odometry and TF wake the node only with `wakes_on_motion`."""
        if (plan := self._wake_plans.get(wakes_on_motion)) is None:
            ranks = {
                subscription: _POLLED_KINDS.index(topic_input.kind)
                for subscription, topic_input in self.inputs.items()
                if self._can_poll(topic_input, wakes_on_motion=wakes_on_motion)
                and subscription.qos_profile.depth >= _MIN_POLLED_DEPTH
            }
            polled = sorted(ranks, key=ranks.__getitem__)
            waking = [subscription for subscription in self.inputs if subscription not in polled]
            plan = self._wake_plans[wakes_on_motion] = WakePlan(waking, polled)
        return plan

    def check_publishers(self) -> list[str]:
        """Return a fault message for each publisher whose message type differs from the input's.

        Also add a subscription with downgraded QoS for each publisher whose offered QoS is
        incompatible with all existing subscriptions to its topic.
        """
        faults = []
        for topic_input in dict.fromkeys(self.inputs.values()):
            subscriptions = [key for key, value in self.inputs.items() if value == topic_input]
            if self._matches_all_publishers(subscriptions):
                continue
            for publisher in self._node.get_publishers_info_by_topic(topic_input.topic):
                offered_qos = publisher.qos_profile
                if publisher.topic_type != topic_input.message_type:
                    faults.append(
                        _format_type_mismatch(
                            topic_input,
                            subscriptions[0].topic_name,
                            publisher.topic_type,
                            self._setting_names,
                        )
                    )
                elif not any(
                    qos.is_compatible(subscription.qos_profile, offered_qos)
                    for subscription in subscriptions
                ):
                    profile = qos.downgrade_to_match(subscriptions[0].qos_profile, offered_qos)
                    subscriptions.append(self._subscribe(topic_input, profile))
        return list(dict.fromkeys(faults))

    def _can_poll(self, topic_input: Input, *, wakes_on_motion: bool) -> bool:
        if topic_input.kind == "heading":  # An IMU's yaw arrives at the rate of its gyro.
            return any(other[:2] == ("imu", topic_input.topic) for other in self.inputs.values())
        if topic_input.kind in ("odom", "tf"):
            return not wakes_on_motion
        return topic_input.kind == "imu"

    def _matches_all_publishers(self, subscriptions: list[Any]) -> bool:
        """Compare counts, which is much cheaper than reading each publisher's type and QoS."""
        count = self._node.handle.get_count_publishers(subscriptions[0].topic_name)
        return not count or any(
            # Humble's rclpy cannot count the matched publishers.
            hasattr(subscription, "get_publisher_count")
            and subscription.get_publisher_count() >= count
            for subscription in subscriptions
        )

    def _subscribe(self, topic_input: Input, profile: QoSProfile) -> Any:
        node, message_type = self._node, _import_message_class(topic_input)
        try:
            if topic_input.kind == "position":
                self._reject_own_output(topic_input)
            subscription = node.create_subscription(
                message_type,
                topic_input.topic,
                lambda _: None,
                profile,
                raw=topic_input.is_raw,
                # Nothing takes QoS events, so one would wake the wait set indefinitely.
                event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
            )
        except (NameValidationException, RuntimeError) as error:
            cause = str(error).strip().splitlines()[0].rstrip(":")
            raise InputError(
                f"{topic_input.kind}_topic cannot be {topic_input.topic!r}: {cause}"
            ) from None
        others = [
            other
            for other, other_input in self.inputs.items()
            if (other_input.kind, other.topic_name) == (topic_input.kind, subscription.topic_name)
        ]
        # A later transient-local subscription also receives the messages sent before it.
        if others or subscription.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL:
            filters = self.duplicate_filters
            shared = next((filters[key] for key in others if key in filters), DuplicateFilter())
            filters.update(dict.fromkeys([*others, subscription], shared))
        self.inputs[subscription] = topic_input
        self._wake_plans.clear()
        return subscription

    def _reject_own_output(self, topic_input: Input) -> None:
        resolve_name = self._node.resolve_topic_name
        if resolve_name(topic_input.topic) in (resolve_name("pose"), resolve_name("amcl_pose")):
            raise InputError(
                f"position_topic {resolve_name(topic_input.topic)} is this node's own output; "
                "remap both, as in -r position:=pose -r pose:=filtered_pose"
            )


def _requests_landmarks(settings: Settings) -> bool:
    """Return whether `settings` differ from the defaults in a way that needs a landmark topic."""
    names = ["landmark_topic", "landmark_type"]
    if not get_topics(settings, "reflector"):  # Otherwise, the file may be only for reflectors.
        names.append("landmarks_file")
    return any(settings.values[name] != settings.definitions[name].default for name in names)


def _get_input_key(topic_input: Input) -> tuple[str, str, str, bool]:
    return topic_input.kind, topic_input.topic, topic_input.message_type, topic_input.is_raw


def _format_type_mismatch(
    topic_input: Input, topic: str, published_type: str, setting_names: Collection[str]
) -> str:
    kind = topic_input.kind
    remedy = (
        f"set {kind}_type or {kind}_topic"
        if f"{kind}_type" in setting_names
        else f"set {kind}_topic"
    )
    return f"{topic} carries {published_type}, not {topic_input.message_type}; {remedy}"


def _import_message_class(topic_input: Input) -> Any:
    package, *_, name = topic_input.message_type.split("/")
    try:
        return getattr(importlib.import_module(f"{package}.msg"), name)
    except (ImportError, AttributeError):
        remedy = (
            'install ros-$ROS_DISTRO-vision-msgs, or set landmark_topic to ""'
            if topic_input.message_type == landmark_settings.STANDARD_TYPE
            else "check its spelling and source the workspace that has it"
        )
        raise InputError(
            f"the message type {topic_input.message_type} is not installed; {remedy}"
        ) from None
