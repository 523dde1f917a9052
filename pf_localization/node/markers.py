"""RViz messages for the beacons, landmarks, hypotheses and state, and a map from a file."""

import array
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from geometry_msgs.msg import Point, Quaternion, Vector3
from geometry_msgs.msg import Pose as PoseMessage
from nav_msgs.msg import OccupancyGrid
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from pf_localization.formats.cdr_serialization import serialize_point_cloud
from pf_localization.localizer import Localizer
from pf_localization.models.geometry import Pose, Transform3D, Vector
from pf_localization.models.maps.map_set import Landmark
from pf_localization.models.records import SECOND, LandmarkDetections, OccupancyMap, PointCloudMap

_BEACON_COLOR = (0.1, 0.5, 0.9)
_LANDMARK_COLOR, _DETECTION_COLOR = (0.6, 0.3, 0.8), (0.9, 0.3, 0.7)
_STATE_COLORS = {
    "searching": (0.9, 0.7, 0.1),
    "tracking": (0.1, 0.7, 0.3),
    "coasting": (0.9, 0.5, 0.1),
    "lost": (0.9, 0.1, 0.1),
}
_MAX_HYPOTHESES = 20
_MAX_LANDMARKS, _MAX_LABELLED_LANDMARKS = 500, 40  # the nearest; rclpy builds messages slowly
_MAX_PREVIEW_POINT_COUNT = 500_000  # 6 MB


def build_marker_array(
    localizer: Localizer, detections: Iterable[LandmarkDetections] = ()
) -> MarkerArray:
    """Return all markers, preceded by a DELETEALL for the previous array.

    `detections` keep their sensor's frame and stamp. The others are in the global frame.
    """
    markers = [Marker(action=Marker.DELETEALL), *_generate_markers(localizer)]
    for marker in markers:
        marker.header.frame_id = localizer.global_frame  # Stamp 0: RViz uses the latest TF.
    if localizer.has_tracked:  # RViz reports an error for a frame that it cannot transform.
        markers += [_build_detection_marker(record, localizer.base_frame) for record in detections]
    for index, marker in enumerate(markers):
        marker.id = index
    return MarkerArray(markers=markers)


def build_map_message(grid: OccupancyMap, frame: str) -> OccupancyGrid:
    """Convert `grid` to a nav_msgs/OccupancyGrid with `frame` as its frame_id."""
    message = OccupancyGrid(data=array.array("b", grid.cells.tobytes()))
    message.header.frame_id = frame
    message.info.height, message.info.width = grid.cells.shape
    message.info.resolution = float(grid.resolution)
    message.info.origin = _build_pose_message(grid.origin, 0.0)
    return message


def serialize_map_preview(cloud_map: PointCloudMap, frame: str) -> bytes:
    """Serialize a sensor_msgs/PointCloud2 in `frame`, with a regular sample of `cloud_map`."""
    step = (len(cloud_map.points) - 1) // _MAX_PREVIEW_POINT_COUNT + 1
    return serialize_point_cloud(0, frame, cloud_map.points[::step] + cloud_map.offset)


def _generate_markers(localizer: Localizer) -> Iterator[Marker]:
    for name, (x, y, z) in (localizer.beacons or {}).items():
        yield _build_marker("beacons", Marker.SPHERE, Pose(x, y), z, (0.3, 0.3, 0.3), _BEACON_COLOR)
        yield _build_marker(
            "beacons",
            Marker.TEXT_VIEW_FACING,
            Pose(x, y + 0.4),
            z,
            (0, 0, 0.3),
            _BEACON_COLOR,
            name,
        )
    color, estimate = _STATE_COLORS[localizer.state], localizer.estimate()
    z = estimate.transform.translation[2] if estimate else 0.0
    for pose, mass in localizer.get_hypotheses()[:_MAX_HYPOTHESES]:
        yield _build_marker(
            "hypotheses", Marker.ARROW, pose, z + 0.1, (0.3 + 0.7 * mass, 0.08, 0.08), color
        )
    x, y, _ = estimate.pose if estimate else Pose()
    if localizer.landmarks:
        yield from _generate_landmark_markers(localizer.landmarks, x, y)
    label_pose = Pose(x, y + 0.8)
    yield _build_marker(
        "state", Marker.TEXT_VIEW_FACING, label_pose, z + 1, (0, 0, 0.4), color, localizer.state
    )


def _generate_landmark_markers(
    landmarks: Mapping[str, Landmark], x: float, y: float
) -> Iterator[Marker]:
    """Yield the landmarks nearest to (`x`, `y`), with a line along each tag's normal."""
    names, namespace, color = list(landmarks), "landmarks", _LANDMARK_COLOR
    positions = np.array(
        [complex(item.position[0], item.position[1]) for item in landmarks.values()]
    )
    indices = np.argsort(np.abs(positions - complex(x, y)))[:_MAX_LANDMARKS]
    nearest = [landmarks[names[index]] for index in indices]
    cubes = _build_marker(namespace, Marker.CUBE_LIST, Pose(), 0, (0.15, 0.15, 0.15), color)
    cubes.points = [_build_point(landmark.position) for landmark in nearest]
    yield cubes
    normals = _build_marker(namespace, Marker.LINE_LIST, Pose(), 0, (0.03, 0, 0), color)
    normals.points = [
        _build_point(Transform3D(position, orientation).compose(Transform3D((0, 0, z))).translation)
        for position, orientation in nearest[:_MAX_LABELLED_LANDMARKS]
        if orientation
        for z in (0.0, 0.4)
    ]
    if normals.points:
        yield normals
    for index in indices[:_MAX_LABELLED_LANDMARKS]:
        x, y, z = landmarks[name := names[index]].position
        yield _build_marker(
            namespace, Marker.TEXT_VIEW_FACING, Pose(x, y + 0.3), z, (0, 0, 0.25), color, name
        )


def _build_detection_marker(record: LandmarkDetections, base_frame: str) -> Marker:
    """Return a line from the sensor to each detection."""
    marker = _build_marker(
        "detections", Marker.LINE_LIST, Pose(), 0, (0.02, 0, 0), _DETECTION_COLOR
    )
    marker.header.frame_id = record.sensor_frame or base_frame
    stamp = record.stamp if 0 <= record.stamp < 2**31 * SECOND else 0
    marker.header.stamp.sec, marker.header.stamp.nanosec = divmod(stamp, SECOND)
    positions = record.positions[np.isfinite(record.positions).all(axis=1)][:_MAX_LANDMARKS]
    marker.points = [point for row in positions for point in (Point(), _build_point(row))]
    return marker


def _build_point(position: Iterable[float]) -> Point:
    # rclpy silently corrupts a value of any other numeric type in a float field.
    x, y, z = map(float, position)
    return Point(x=x, y=y, z=z)


def _build_marker(
    namespace: str,
    marker_type: int,
    pose: Pose,
    z: float,
    scale: Vector,
    color: Vector,
    text: str = "",
) -> Marker:
    marker = Marker(ns=namespace, type=marker_type, text=text, pose=_build_pose_message(pose, z))
    marker.scale = Vector3(x=float(scale[0]), y=float(scale[1]), z=float(scale[2]))
    marker.color = ColorRGBA(r=color[0], g=color[1], b=color[2], a=1.0)
    return marker


def _build_pose_message(pose: Pose, z: float) -> PoseMessage:
    return PoseMessage(
        position=_build_point((pose.x, pose.y, z)),
        orientation=Quaternion(z=pose.quaternion[2], w=pose.quaternion[3]),
    )
