"""The lifecycle node: transition callbacks and the event loop."""

import logging
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter

from pf_localization.errors import InputError
from pf_localization.formats.node_settings import NodeSettings
from pf_localization.models.geometry import Pose
from pf_localization.models.records import InitialPose
from pf_localization.node.clock import get_clock_subscription
from pf_localization.node.heartbeat import Heartbeat
from pf_localization.node.input_files import InputFiles, get_file_names, read_input_files
from pf_localization.node.log import RosLogHandler
from pf_localization.node.parameters import NodeParameters, QosOverrides
from pf_localization.node.pose_store import PoseStore
from pf_localization.node.service_monitor import ServiceMonitor
from pf_localization.node.session import Session
from pf_localization.node.wait_set import WaitSetExecutor, run_callback
from pf_localization.settings import Settings

log = logging.getLogger(__name__)

SUCCESS, FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE
_TIMER_PERIOD_S = 0.1
# The timer runs this much early or late if a measurement wakes the node then, which saves a wake.
_TIMER_EARLY_S, _TIMER_LATE_S = 0.01, 0.02
_FILE_POLL_PERIOD_S = 0.01
_INITIAL_POSE_PARAMETERS = "initial_pose.x", "initial_pose.y", "initial_pose.yaw", "initial_pose.z"


class LocalizationNode(LifecycleNode):
    """Only the thread that calls `spin_until` accesses the localizer."""

    _qos_overrides: QosOverrides | None = None  # None while rclpy creates its own topics

    def __init__(self) -> None:
        # Undeclared parameters reach the set callback, which rejects them with a suggested name.
        super().__init__("pf_localization", allow_undeclared_parameters=True)
        package_logger = logging.getLogger("pf_localization")
        package_logger.setLevel(logging.INFO)
        package_logger.addHandler(RosLogHandler(self))
        self._node_parameters = NodeParameters(self, self._apply_settings)
        self._qos_overrides = QosOverrides(self)
        self._service_monitor = ServiceMonitor(self)
        self._wait_set_executor = WaitSetExecutor(self, self._service_monitor.guard)
        self._thread_pool = ThreadPoolExecutor(1)
        self._pose_store = PoseStore(is_amcl=self.get_name() == "amcl")
        self._heartbeat = Heartbeat(self, _TIMER_PERIOD_S)
        self._session: Session | None = None
        self._applied_initial_pose: InitialPose | None = None
        self._permanent_entities = {*self.publishers, *self.services}
        self._timer_earliest_time = self._timer_deadline = 0.0  # monotonic, in s

    @property
    def _node_settings(self) -> NodeSettings:
        return self._node_parameters.settings.of(NodeSettings)

    def create_publisher(self, msg_type: Any, topic: str, qos_profile: Any, **options: Any) -> Any:
        if self._qos_overrides is not None:
            qos_profile = self._qos_overrides.apply_overrides(topic, "publisher", qos_profile)
        return super().create_publisher(msg_type, topic, qos_profile, **options)

    def create_subscription(
        self, msg_type: Any, topic: str, callback: Any, qos_profile: Any, **options: Any
    ) -> Any:
        if self._qos_overrides is not None:
            qos_profile = self._qos_overrides.apply_overrides(topic, "subscription", qos_profile)
        return super().create_subscription(msg_type, topic, callback, qos_profile, **options)

    def activate_if_autostart(self) -> bool:
        """Configure and activate if `autostart_node` is set. Return False if either fails."""
        if not self._node_settings.autostart_node:
            log.info("waiting for a lifecycle manager; set autostart_node to start without one")
            return True
        return bool(self.trigger_configure() == SUCCESS and self.trigger_activate() == SUCCESS)

    def spin_until(self, stop_event: threading.Event) -> None:
        """Process messages, service requests and the timer until `stop_event` is set."""
        self._service_monitor.start()
        while not stop_event.is_set():
            # Read first, so that the messages sent before a request are processed before it.
            has_requests = self._service_monitor.has_requests
            self._process_inputs(0.0 if has_requests else math.inf)
            if has_requests:
                self._service_monitor.handle_requests()

    def close(self) -> None:
        """Break the bond, save the pose and destroy the node."""
        self._service_monitor.stop()
        self._deactivate()
        self._thread_pool.shutdown(wait=False, cancel_futures=True)
        self.destroy_node()

    def on_configure(self, _state: LifecycleState) -> Any:
        try:
            self._session = Session(
                self, self._node_parameters.settings, self._thread_pool, self._pose_store
            )
        except Exception as error:  # rclpy would discard the exception without logging it.
            log.error("%s", error, exc_info=not isinstance(error, InputError))
            self._destroy_session()
            return FAILURE
        self._applied_initial_pose = self._get_initial_pose()
        return SUCCESS

    def on_activate(self, _state: LifecycleState) -> Any:
        assert self._session is not None
        initial_pose = self._get_initial_pose()
        # The initial pose parameters may have changed while the node was inactive.
        if initial_pose is not None and initial_pose != self._applied_initial_pose:
            self._session.process_record(initial_pose)
        self._applied_initial_pose = initial_pose
        self._session.is_active = True
        self._heartbeat.start(self._node_settings.bond_heartbeat_period)
        log.info("active")
        return SUCCESS

    def on_deactivate(self, _state: LifecycleState) -> Any:
        self._deactivate()
        log.info("inactive")
        return SUCCESS

    def on_cleanup(self, _state: LifecycleState) -> Any:
        self._destroy_session()
        initial_pose, last_pose = self._get_initial_pose(), self._pose_store.last_pose
        if initial_pose is not None and last_pose is not None:
            z = last_pose.z if last_pose.cloud_map_digest else initial_pose.z
            values = zip(_INITIAL_POSE_PARAMETERS, (*last_pose.pose, z), strict=True)
            self.set_parameters([Parameter(name, value=float(value)) for name, value in values])
        return SUCCESS

    def on_shutdown(self, _state: LifecycleState) -> Any:
        self._deactivate()
        self._destroy_session()
        return SUCCESS

    on_error = on_shutdown

    def _process_inputs(self, max_timeout_s: float) -> None:
        """Wait for messages or the timer, for at most `max_timeout_s`, and process them."""
        session = self._session
        waking, polled = session.get_wake_plan() if session else ([], [])
        timeout_s = min(self._timer_deadline - time.monotonic(), max_timeout_s)
        messages = self._wait_set_executor.wait_for_events(timeout_s, waking, polled)
        if (clock_subscription := get_clock_subscription(self)) is not None:
            run_callback(clock_subscription)
        if session and messages:
            session.process_messages(messages)
        if (now := time.monotonic()) >= self._timer_earliest_time:
            is_timeout = now >= self._timer_deadline
            self._timer_earliest_time = now + _TIMER_PERIOD_S - _TIMER_EARLY_S
            self._timer_deadline = now + _TIMER_PERIOD_S + (0 if is_timeout else _TIMER_LATE_S)
            self._heartbeat.publish_if_due()
            if session:
                session.run_periodic_tasks()

    def _apply_settings(self, settings: Settings) -> None:
        if (session := self._session) is None:
            return
        files, names = InputFiles(), get_file_names(session.localizer.settings)
        if get_file_names(settings) != names:
            # A large map takes seconds to read. Localization continues, and other requests wait.
            with ThreadPoolExecutor(1) as executor:
                future = executor.submit(read_input_files, settings, names)
                while not future.done():
                    self._process_inputs(_FILE_POLL_PERIOD_S)
            files = future.result()
        session.reconfigure(settings, files)

    def _get_initial_pose(self) -> InitialPose | None:
        """Return the pose in `initial_pose.*`, or None if `set_initial_pose` is false."""
        values: dict[str, Any] = self._node_parameters.settings.values
        x, y, yaw, z = (values[name] for name in _INITIAL_POSE_PARAMETERS)
        return InitialPose(0, Pose(x, y, yaw), z=z) if values["set_initial_pose"] else None

    def _deactivate(self) -> None:
        if self._session is not None:
            self._session.deactivate()
        self._heartbeat.stop()
        self._pose_store.save_pose(self._node_settings, blocking=True)

    def _destroy_session(self) -> None:
        """Release the localizer and destroy its publishers, services and subscriptions."""
        self._session = None
        for publisher in set(self.publishers) - self._permanent_entities:
            self.destroy_publisher(publisher)
        for service in set(self.services) - self._permanent_entities:
            self.destroy_service(service)
        for subscription in list(self.subscriptions):
            if subscription.msg_type.__name__ != "Clock":
                self.destroy_subscription(subscription)
