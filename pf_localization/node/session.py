"""The state between the configure and cleanup transitions: a localizer and its ROS interfaces."""

import logging
from concurrent.futures import Executor
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.serialization import serialize_message
from std_srvs.srv import Empty

from pf_localization.errors import InputError, UnusableError
from pf_localization.formats import messages
from pf_localization.formats.cdr_deserialization import MalformedPayloadError
from pf_localization.formats.inputs import Converter, get_topics
from pf_localization.formats.node_settings import NodeSettings
from pf_localization.formats.plugins import get_plugin_sensors
from pf_localization.localizer import Localizer
from pf_localization.localizer.map_loader import MapSettings
from pf_localization.localizer.outputs import Estimate
from pf_localization.models.records import (
    LandmarkDetections,
    Measurement,
    OccupancyMap,
    PointCloudMap,
    Record,
)
from pf_localization.node.backlog import drop_stale_measurements
from pf_localization.node.clock import get_ros_time
from pf_localization.node.geographic_services import create_geographic_services
from pf_localization.node.input_files import InputFiles, read_input_files
from pf_localization.node.memory import release_free_memory
from pf_localization.node.pose_store import PoseStore
from pf_localization.node.publishers import EstimatePublishers
from pf_localization.node.rate_limiter import RateLimiter
from pf_localization.node.reports import ReportPublishers
from pf_localization.node.subscriptions import InputSubscriptions, WakePlan
from pf_localization.node.transform_filter import TransformFilter
from pf_localization.node.wait_set import ReceivedMessage, build_unreadable_error
from pf_localization.settings import Settings

log = logging.getLogger(__name__)

_DIAGNOSTICS_RATE_HZ = 1.0
_VISUALIZATION_RATE_HZ = 2.0
_MAP_TYPES = OccupancyMap, PointCloudMap


class Session:
    """While not `is_active`, it processes all inputs except measurements and publishes nothing."""

    def __init__(
        self, node: Node, settings: Settings, executor: Executor, pose_store: PoseStore
    ) -> None:
        beacons, landmarks, initial_map = read_input_files(settings)
        self.is_active = False
        self._received_map_types: set[type] = set()
        self.localizer = Localizer(
            settings,
            beacons=beacons,
            landmarks=landmarks,
            sensors=get_plugin_sensors(settings),
            executor=executor,
        )
        self._node, self._pose_store = node, pose_store
        self._publishers = EstimatePublishers(node, self.localizer)
        self._reports = ReportPublishers(node, self.localizer)
        self._subscriptions = InputSubscriptions(node)
        self._subscriptions.apply_settings(settings)
        self._transform_filters: dict[str, TransformFilter] = {}  # by topic
        self._create_transform_filters()
        self._create_services()
        create_geographic_services(node, self.localizer)
        self._diagnostics_rate_limiter = RateLimiter()
        self._visualization_rate_limiter = RateLimiter()
        self._input_faults: list[str] = []
        pose_store.load_pose(settings.of(NodeSettings))
        pose_store.restore_pose(self.localizer)
        if initial_map is not None:
            self.process_record(initial_map)

    def reconfigure(self, settings: Settings, files: InputFiles) -> None:
        """Apply `settings` and their changed `files`, and keep the estimate.

        On InputError, the previous settings remain.
        """
        previous_settings = self.localizer.settings
        if type(files.map) in self._received_map_types and settings.of(MapSettings).first_map_only:
            raise InputError(
                f"map_file cannot change to {settings.values['map_file']!r} while first_map_only "
                "is set"
            )
        previous_topics = self._subscriptions.get_topics()
        try:
            self._subscriptions.apply_settings(settings)
            self.localizer.reconfigure(settings)
        except InputError:
            self._subscriptions.apply_settings(previous_settings)
            raise
        for topic in previous_topics - self._subscriptions.get_topics():
            self.localizer.close_topic(topic)
        self._create_transform_filters()
        self._reports.apply_settings()
        if files.beacons is not None:
            self.localizer.replace_beacons(files.beacons)
        if files.landmarks is not None:
            self.localizer.replace_landmarks(files.landmarks)
        if files.map is not None:
            self.process_record(files.map)

    def get_wake_plan(self) -> WakePlan:
        """Odometry and TF wake the node only while a measurement or an output waits for them."""
        is_waiting = self.localizer.is_waiting or self._publishers.has_odometry_subscriber
        return self._subscriptions.get_wake_plan(wakes_on_motion=is_waiting and self.is_active)

    def process_messages(self, received_messages: list[ReceivedMessage]) -> None:
        """Convert the messages to records, drop stale measurements and process the rest."""
        stamped_records: list[tuple[int, Record]] = []
        subscriptions, measurement_count = self._subscriptions, 0
        for send_time, subscription, message in received_messages:
            kind, _, _, convert, is_raw = topic_input = subscriptions.inputs[subscription]
            topic = topic_input.label
            if isinstance(message, UnusableError):
                self.localizer.record_drop(topic, message)
                continue
            duplicate_filter = subscriptions.duplicate_filters.get(subscription)
            if duplicate_filter and not duplicate_filter.accept_message(send_time, subscription):
                continue
            if kind == "tf":
                convert = self._transform_filters[topic]
            receive_time_ns = 0 if is_raw else get_ros_time(self._node)  # Raw types have stamps.
            for record in self._convert_message(topic, convert, message, receive_time_ns):
                is_measurement = isinstance(record, Measurement)
                measurement_count += is_measurement
                if self.is_active or not is_measurement:
                    stamped_records.append((send_time, record))
        if measurement_count > 1:
            for record in drop_stale_measurements(stamped_records, self.localizer.record_drop):
                self.process_record(record)
        else:
            for _, record in stamped_records:
                self.process_record(record)
        for transform_filter in self._transform_filters.values():
            for record in transform_filter.pop_required_records():
                self.process_record(record)

    def process_record(self, record: Record) -> None:
        """Feed `record` to the localizer and publish the resulting estimates."""
        estimates = self.localizer.feed(record)
        if estimates or self._publishers.publishes_motion:
            self._publish_estimates(estimates)
        if isinstance(record, _MAP_TYPES):
            self._received_map_types.add(type(record))
            self._pose_store.restore_pose(self.localizer, record)
        elif isinstance(record, LandmarkDetections):
            self._reports.record_detections(record)

    def run_periodic_tasks(self) -> None:
        """Poll the localizer, publish periodic outputs and save the pose. Call at about 10 Hz."""
        self._publish_estimates(self.localizer.poll(get_ros_time(self._node)))
        is_diagnostics_due = self._diagnostics_rate_limiter.try_acquire(_DIAGNOSTICS_RATE_HZ)
        if is_diagnostics_due:
            self._input_faults = self._subscriptions.check_publishers()
            release_free_memory()  # that of a search, a map's preparation or the previous map
        if not self.is_active:
            return
        self._publishers.check_subscribers()
        if estimate := self.localizer.estimate():
            self._publishers.publish_prediction(estimate)
            self._pose_store.record_estimate(estimate, self.localizer)
        self._pose_store.save_pose(self.localizer.settings.of(NodeSettings))
        if self._publishers.publish_state_if_changed() or is_diagnostics_due:
            self._reports.publish_diagnostics(self._get_faults())
        self._publishers.publish_validity_if_due()
        if self._visualization_rate_limiter.try_acquire(_VISUALIZATION_RATE_HZ):
            self._reports.publish_visualization()

    def deactivate(self) -> None:
        """Stop publishing and record the current estimate in the pose store."""
        if self.is_active and (estimate := self.localizer.estimate()):
            self._pose_store.record_estimate(estimate, self.localizer)
        self.is_active = False

    def _publish_estimates(self, estimates: list[Estimate]) -> None:
        if not self.is_active:
            return
        has_state_changed = bool(estimates) and self._publishers.publish_state_if_changed()
        if self._publishers.publishes_motion:
            self._publishers.publish_motion()
        for estimate in estimates:
            self._publishers.publish_measurement_update(estimate)
        if estimates:
            self._publishers.publish_particles(estimates[-1].stamp)
        if has_state_changed:
            self._reports.publish_diagnostics(self._get_faults())

    def _create_transform_filters(self) -> None:
        previous_filters = self._transform_filters
        self._transform_filters = {
            topic: previous_filters.get(topic) or TransformFilter(topic, self.localizer)
            for topic in get_topics(self.localizer.settings, "tf")
        }

    def _convert_message(
        self, topic: str, convert: Converter, message: Any, receive_time_ns: int
    ) -> list[Record]:
        try:
            return convert(message, receive_time_ns)
        except UnusableError as error:
            self.localizer.record_drop(topic, error)
        except MalformedPayloadError as error:
            self.localizer.record_drop(topic, build_unreadable_error(error))
        return []

    def _get_faults(self) -> list[str]:
        clock_fault = (
            "" if get_ros_time(self._node) else "use_sim_time is set, but nothing publishes /clock"
        )
        return [
            fault
            for fault in (*self._input_faults, self._pose_store.write_error, clock_fault)
            if fault
        ]

    def _create_services(self) -> None:
        self._node.create_service(Empty, "reinitialize_global_localization", self._relocalize)
        self._node.create_service(Empty, "request_nomotion_update", self._request_update)
        try:
            from nav2_msgs.srv import SetInitialPose
        except ImportError:
            return  # Without nav2_msgs, no local client can exist.
        self._node.create_service(SetInitialPose, "set_initial_pose", self._set_initial_pose)

    def _relocalize(self, _request: Any, response: Any) -> Any:
        try:
            self.localizer.relocalize()
        except InputError as error:
            log.warning("%s", error)
        return response

    def _request_update(self, _request: Any, response: Any) -> Any:
        self.localizer.request_update()
        return response

    def _set_initial_pose(self, request: Any, response: Any) -> Any:
        topic = "set_initial_pose"
        convert = partial(messages.convert_initial_pose, topic)
        for record in self._convert_message(topic, convert, serialize_message(request.pose), 0):
            self.process_record(record)
        return response
