"""A ROS client for the localization node's topics and services."""

import importlib
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import rclpy
from lifecycle_msgs.srv import GetState
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import QoSProfile

from demo.network import isolate_ros_domain
from pf_localization.node import qos

T = TypeVar("T")
TIMEOUT_S = 60.0  # Expires only on a failure.


class Client:
    """A ROS node that communicates with the node `target_name`. It spins in its own thread."""

    def __init__(self, target_name: str = "pf_localization", namespace: str = "") -> None:
        isolate_ros_domain()
        self._context = rclpy.Context()
        self._context.init(args=["--ros-args", "--disable-external-lib-logs"])
        self.node = rclpy.create_node(
            "client", namespace=namespace, context=self._context, start_parameter_services=False
        )
        self.target_name = target_name
        self.is_alive: Callable[[], bool] = lambda: True
        self._publishers: dict[str, Any] = {}
        self._service_clients: dict[str, Any] = {}
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.shutdown()

    def wait_until(self, condition: Callable[[], T], description: str) -> T:
        """Poll `condition` and return its first truthy value. `description` is used in errors."""
        deadline = time.monotonic() + TIMEOUT_S
        while not (value := condition()):
            if not self.is_alive():
                raise RuntimeError(f"the node exited during the wait for {description}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"timed out after {TIMEOUT_S:.0f} s waiting for {description}")
            time.sleep(0.005)
        return value

    def collect_messages(
        self, topic: str, message_type: Any, profile: QoSProfile | None = None
    ) -> list[Any]:
        """Subscribe to `topic` and return a list to which each received message is appended."""
        messages: list[Any] = []
        self.subscribe(topic, message_type, messages.append, profile)
        return messages

    def subscribe(
        self,
        topic: str,
        message_type: Any,
        callback: Callable[[Any], None],
        profile: QoSProfile | None = None,
        *,
        raw: bool = False,
    ) -> None:
        """Register `callback` for `topic`, and block until another node advertises the topic."""
        self.node.create_subscription(
            message_type, topic, callback, profile or qos.make_reliable(5000), raw=raw
        )
        self.wait_until(
            lambda: self._count_remote_endpoints(self.node.get_publishers_info_by_topic(topic)),
            topic,
        )

    def get_publisher(
        self, topic: str, message_type: Any, profile: QoSProfile | None = None
    ) -> Any:
        """Return the cached publisher once a remote subscriber matches. `profile` recreates it."""
        node = self.node
        if profile is not None and topic in self._publishers:
            node.destroy_publisher(self._publishers.pop(topic))
        if topic not in self._publishers:
            is_latched = topic.rpartition("/")[2] in ("map", "tf_static")
            profile = profile or (
                qos.make_transient_local(10) if is_latched else qos.make_reliable(1000)
            )
            self._publishers[topic] = node.create_publisher(message_type, topic, profile)
        publisher = self._publishers[topic]

        def is_matched() -> bool:
            endpoints = node.get_subscriptions_info_by_topic(topic)
            remote_count = self._count_remote_endpoints(endpoints)
            return (
                remote_count > 0
                and publisher.get_subscription_count() > len(endpoints) - remote_count
            )

        self.wait_until(is_matched, f"subscription to {topic}")
        return publisher

    def call_service(self, service: str, service_type: Any, **fields: object) -> Any:
        """Call `service` with request `fields` and return the response. `~` is `target_name`."""
        client = self._get_service_client(service, service_type)
        self.get_lifecycle_state()  # A round trip ensures that the node has discovered this client.
        return self.wait_until(
            _send_request(client, service_type.Request(**fields)), f"response from {service}"
        )

    def get_lifecycle_state(self) -> str:
        """Return the state label. Also a barrier: the node processes earlier messages first."""
        client = self._get_service_client("~/get_state", GetState)

        def request_state() -> Any:  # DDS can drop a response to a newly discovered client.
            return _send_request(client, GetState.Request())()

        return self.wait_until(request_state, "response from get_state").current_state.label

    def wait_until_active(self) -> None:
        self.wait_until(lambda: self.get_lifecycle_state() == "active", "active node")

    def _get_service_client(self, service: str, service_type: Any) -> Any:
        if service not in self._service_clients:
            self._service_clients[service] = self.node.create_client(
                service_type, service.replace("~", self.target_name)
            )
        self.wait_until(self._service_clients[service].service_is_ready, f"service {service}")
        return self._service_clients[service]

    def _count_remote_endpoints(self, endpoints: list[Any]) -> int:
        return sum(endpoint.node_name != self.node.get_name() for endpoint in endpoints)

    def _spin(self) -> None:
        while not self._stop_event.is_set():
            self._executor.spin_once(timeout_sec=0.05)


def _send_request(client: Any, request: Any) -> Callable[[], Any]:
    """Send `request`. Return a function that returns the response, or None after a 1 s timeout."""
    future, done_event = client.call_async(request), threading.Event()
    future.add_done_callback(lambda _: done_event.set())
    return lambda: future.result() if done_event.wait(1) or future.done() else None


def import_message_class(type_name: str) -> Any:
    """Return the class for a `type_name` such as `sensor_msgs/msg/Range`."""
    package, _, class_name = type_name.split("/")
    return getattr(importlib.import_module(f"{package}.msg"), class_name)
