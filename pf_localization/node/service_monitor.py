"""Waiting for service requests, outside the wait set that is rebuilt for each measurement."""

import logging
import threading
from typing import Any

from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node

log = logging.getLogger(__name__)


class ServiceMonitor:
    """A thread that sets `has_requests` and triggers `guard` when `node` receives a request.

    It then pauses until `handle_requests` returns. Services may be created or destroyed only by
    the callbacks that `handle_requests` runs, or before `start`.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self.guard = rclpy_implementation.GuardCondition(node.context.handle)
        self._stop_guard = rclpy_implementation.GuardCondition(node.context.handle)
        self.has_requests = False
        self._ready_services: list[Any] = []
        self._resume_semaphore, self._is_stopped = threading.Semaphore(0), False
        self._thread = threading.Thread(target=self._wait_for_requests, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._is_stopped = True
        if self._thread.is_alive():
            self._stop_guard.trigger_guard_condition()
            self._resume_semaphore.release()
            self._thread.join()

    def handle_requests(self) -> None:
        """Handle one request of each ready service. Requires `has_requests`."""
        for service in self._ready_services:
            if service in self._node.services:  # An earlier request may have destroyed it.
                _handle_request(service)
        self.has_requests, self._ready_services = False, []
        self._resume_semaphore.release()

    def _wait_for_requests(self) -> None:
        while not self._is_stopped:
            self._ready_services = self._wait_for_services(list(self._node.services))
            self.has_requests = True
            self.guard.trigger_guard_condition()
            self._resume_semaphore.acquire()

    def _wait_for_services(self, services: list[Any]) -> list[Any]:
        context = self._node.context.handle
        wait_set = rclpy_implementation.WaitSet(0, 1, 0, 0, len(services), 0, context)
        wait_set.add_guard_condition(self._stop_guard)
        for service in services:
            wait_set.add_service(service.handle)
        wait_set.wait(-1)
        ready = wait_set.get_ready_entities("service")
        return [service for service in services if service.handle.pointer in ready]


def _handle_request(service: Any) -> None:
    request, header = service.handle.service_take_request(service.srv_type.Request)
    if header is None:
        return
    response = service.srv_type.Response()
    try:
        response = service.callback(request, response)
    except rclpy_implementation.RCLError as error:
        # rclpy raises this for a lifecycle transition that is invalid in the current state.
        log.warning("%s request rejected: %s", service.srv_name, error)
    try:
        service.send_response(response, header)
    except rclpy_implementation.RCLError as error:
        log.warning("cannot send the %s response: %s", service.srv_name, error)
