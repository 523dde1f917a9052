"""Monitoring outputs: diagnostics, RViz markers and the log of faults."""

from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node
from rclpy.publisher import Publisher
from sensor_msgs.msg import PointCloud2
from visualization_msgs.msg import MarkerArray

from pf_localization.formats.cdr_serialization import serialize_diagnostics
from pf_localization.formats.inputs import InputSettings
from pf_localization.localizer import Localizer
from pf_localization.models.records import LandmarkDetections, OccupancyMap, PointCloudMap
from pf_localization.node import markers, qos
from pf_localization.node.clock import get_ros_time
from pf_localization.node.diagnostics import build_diagnostic_status
from pf_localization.node.fault_log import FaultLog

_REPORT_COUNT_BEFORE_WARNING = 3  # Allows time for the discovery of input publishers.


class ReportPublishers:
    """Publishes one localizer's diagnostics and visualization."""

    def __init__(self, node: Node, localizer: Localizer) -> None:
        self._node, self._localizer = node, localizer
        self._diagnostics_publisher = node.create_publisher(
            DiagnosticArray, "/diagnostics", qos.make_reliable(10)
        )
        self._marker_publisher = node.create_publisher(
            MarkerArray, "markers", qos.make_transient_local()
        )
        self._map_publisher: Publisher | None = None
        self._published_map: OccupancyMap | PointCloudMap | None = None
        self._map_kind = ""
        self._detections: dict[str, LandmarkDetections] = {}  # by topic, since the last markers
        self.apply_settings()
        self._input_fault_log = FaultLog(_REPORT_COUNT_BEFORE_WARNING)
        self._sensor_fault_log = FaultLog(1)

    def apply_settings(self) -> None:
        """Advertise `~/map` or `~/map_points` while the localizer's `map_file` is of that kind."""
        kind = self._localizer.settings.of(InputSettings).map_file_kind
        if kind == self._map_kind:
            return
        if self._map_publisher is not None:
            self._node.destroy_publisher(self._map_publisher)
        self._map_kind, self._map_publisher, self._published_map = kind, None, None
        if kind:
            message_type = OccupancyGrid if kind == "map" else PointCloud2
            self._map_publisher = self._node.create_publisher(
                message_type, f"~/{kind}", qos.make_transient_local()
            )

    def publish_diagnostics(self, node_faults: list[str]) -> None:
        """Publish the diagnostics including `node_faults`, and log faults that start or end."""
        diagnostics, node = self._localizer.get_diagnostics(), self._node
        if self._diagnostics_publisher.get_subscription_count():
            name, stamp = node.get_fully_qualified_name(), get_ros_time(node)
            status = build_diagnostic_status(name, diagnostics, node_faults)
            self._diagnostics_publisher.publish(serialize_diagnostics(stamp, status))

        missing_inputs = (f"waiting for {name}" for name in diagnostics.missing_inputs)
        self._input_fault_log.report_faults([*missing_inputs, *node_faults])
        self._sensor_fault_log.report_faults(self._localizer.get_sensor_warnings())

    def record_detections(self, record: LandmarkDetections) -> None:
        if record.ids:
            self._detections[record.topic] = record

    def publish_visualization(self) -> None:
        """Publish the markers and the map, each only if it has a subscriber."""
        localizer = self._localizer
        if self._marker_publisher.get_subscription_count():
            self._marker_publisher.publish(
                markers.build_marker_array(localizer, self._detections.values())
            )
        self._detections.clear()
        publisher, frame = self._map_publisher, localizer.global_frame
        source = localizer.map if self._map_kind == "map" else localizer.point_cloud_map
        # The topic is transient local, so one message per map suffices.
        is_new = source is not self._published_map
        if publisher is not None and source and is_new and publisher.get_subscription_count():
            if isinstance(source, OccupancyMap):
                publisher.publish(markers.build_map_message(source, frame))
            else:
                publisher.publish(markers.serialize_map_preview(source, frame))
            self._published_map = source
