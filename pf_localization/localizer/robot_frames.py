"""The robot's frames: which are the odom and base frames, and where the sensors are mounted."""

import logging
import math
from dataclasses import dataclass

from pf_localization.errors import UnusableError
from pf_localization.localizer.transform_buffer import IDENTITY, TransformBuffer
from pf_localization.models.geometry import Elevation, Pose, Transform3D
from pf_localization.models.records import SECOND
from pf_localization.settings import Settings, setting

logger = logging.getLogger("pf_localization")

_MAX_MISSING_LINKS = 100
_STANDARD_BASE_FRAMES = "base_link", "base_footprint"  # REP 105 and REP 120
_MIN_LEVEL_COSINE = math.cos(math.radians(2))  # a frame that is tilted more cannot be the base


@dataclass(frozen=True)
class FrameSettings:
    """Frames"""

    global_frame_id: str = setting("map", "The frame of the map, the beacons and the estimate.")
    odom_frame_id: str = setting("odom", "The odometry's frame in TF.")
    base_frame_id: str = setting("", "The robot's frame. Empty: the odometry's child frame.")


class RobotFrames:
    """Derives the frame names from the settings, the TF tree and an odometry topic's headers.

    Attributes:
        odometry_edges: The child frames of the dynamic edges between the odom and base frames.
        missing_links: The (parent, child) pairs whose transform did not arrive in time.
        has_mounted_sensor: A sensor's extrinsics have been resolved, so the estimate is the pose
            of the current base frame.
        revision: Changes whenever the names or the topology may have changed.
    """

    def __init__(self) -> None:
        self.transforms = TransformBuffer()
        self.missing_links: set[tuple[str, str]] = set()
        self.has_mounted_sensor, self.revision = False, 0
        self._topic_frames = "", ""
        self._sensor_frame = ""  # the first that TF has, which tells the robot's tree from others

    def configure(self, settings: Settings) -> None:
        self._settings = settings.of(FrameSettings)
        self._is_odom_frame_set = "odom_frame_id" in settings.overrides
        self.global_frame = self._settings.global_frame_id.lstrip("/")
        self.configured_base_frame = self._settings.base_frame_id.lstrip("/")
        self._resolve_names()

    def update_names(self, topic_frames: tuple[str, str] | None = None) -> None:
        """Follow a change of the TF tree, or of the odometry topic's frame and child frame."""
        topic_frames = topic_frames or self._topic_frames
        if topic_frames != self._topic_frames or self._version != self.transforms.topology_version:
            self._topic_frames = topic_frames
            self._resolve_names()

    def find_tf_name(self, frame: str) -> str:
        """Return TF's name for an odometry topic's child `frame`.

        If TF lacks it, that is the configured base frame, or the only frame whose name differs
        by a prefix alone. With no such frame, it is `frame` itself.
        """
        names = self.transforms.frame_names
        if frame in names:
            return frame
        if self.configured_base_frame in names:
            return self.configured_base_frame
        matches = [name for name in names if name.rpartition("/")[2] == frame.rpartition("/")[2]]
        return matches[0] if len(matches) == 1 else frame

    def lookup_root_offset(self) -> tuple[str, Pose]:
        """Return the top frame of the robot's TF tree, and its pose in the base frame.

        A frame has one parent, so odometry is published to that frame, such as base_footprint.
        """
        root, edges = self.base_frame, self.transforms.edges
        for _ in edges:  # which ends a loop
            parent = edges[root].samples[-1][0] if root in edges else self.odom_frame
            if parent in (self.odom_frame, self.global_frame):
                break
            root = parent
        offset = self.transforms.lookup_transform(self.base_frame, root, None)
        return (root, offset.pose) if offset else (self.base_frame, Pose())

    def lookup_base_elevation(self, stamp: int) -> Elevation:
        """Return the base's z, roll and pitch in the odom frame at `stamp` (ns), or TF's latest.

        If TF has no odometry, the top frame of the robot's tree is taken to move in the plane.
        """
        lookup, base = self.transforms.lookup_transform, self.base_frame
        transform = (
            lookup(self.odom_frame, base, stamp)
            or lookup(self.odom_frame, base, None)
            or lookup(self.lookup_root_offset()[0], base, None)
        )
        return Elevation.from_transform(transform or IDENTITY, (0.0, 0.0, 0.0))

    def lookup_transform(
        self, parent: str, child: str, stamp: int, waited_ns: int, timeout_ns: int
    ) -> Transform3D | None:
        """Return `child` in `parent` at `stamp`, or None to wait for TF. Raises `UnusableError`.

        The caller has waited for `waited_ns` of `timeout_ns`. A link that is still down after an
        earlier timeout is not waited for again, or it would delay every other sensor.
        """
        if not child or child == parent:
            return IDENTITY
        link, transforms = (parent, child), self.transforms
        if not self._sensor_frame and parent == self.base_frame and child in transforms.frame_names:
            self._sensor_frame = child
            self._resolve_names()
            link = (parent := self.base_frame), child
        if (transform := transforms.lookup_transform(parent, child, stamp)) is not None:
            self.missing_links.discard(link)
            return transform
        latest = transforms.get_latest_stamp(parent, child)
        if latest is not None and latest >= stamp:
            detail = f"TF from {parent!r} to {child!r} starts after the message's stamp"
            raise UnusableError("no transform", f"{detail}; this is normal at start-up")
        is_down = link in self.missing_links and (latest is None or stamp - latest > timeout_ns)
        if waited_ns < timeout_ns and not is_down:
            return None
        if link not in self.missing_links and len(self.missing_links) < _MAX_MISSING_LINKS:
            self.missing_links.add(link)
            if not transforms.frame_names:
                logger.warning("there is no TF at all, so %r is taken to lie at %r", child, parent)
        if not transforms.frame_names:
            return IDENTITY
        remedy = f"publish TF from {parent!r} to {child!r}"
        if latest is not None:
            lag_s = (stamp - latest) / SECOND
            remedy += (
                f" continuously, or on /tf_static if it is fixed; the last is {lag_s:.2f} s old"
            )
        raise UnusableError("no transform", remedy)

    def _resolve_names(self) -> None:
        transforms, (topic_frame, topic_child) = self.transforms, self._topic_frames
        self._version, self.revision = transforms.topology_version, self.revision + 1
        odom_frames = [self._settings.odom_frame_id.lstrip("/")]
        path = transforms.find_path(odom_frames[0], topic_frame)
        if topic_frame and not self._is_odom_frame_set and (path is None or path[0]):
            # The topic has a tree of its own. Another robot may own the one with the default name.
            is_linked = transforms.find_path(topic_child, self._sensor_frame or topic_child)
            if is_linked and topic_child in transforms.frame_names:
                odom_frames.clear()
            odom_frames.append(topic_frame)
        for self.odom_frame in odom_frames:  # With no odometry in TF, the last one stays.
            if tf_child := self._find_moving_frame(topic_child):
                break
        child = tf_child or (topic_child and self.find_tf_name(topic_child))
        self.base_frame = self._select_base_frame(child)
        edges = transforms.get_dynamic_edges(self.odom_frame, self.base_frame) if tf_child else []
        self.odometry_edges = {edge.child for edge in edges}

    def _find_moving_frame(self, topic_child: str) -> str:
        """Return the robot's frame that TF moves in `odom_frame`, or "" if there is none."""
        transforms, odom_frame = self.transforms, self.odom_frame
        if transforms.get_dynamic_edges(odom_frame, topic_child):
            return topic_child
        for frame in (self.configured_base_frame, *_STANDARD_BASE_FRAMES):
            if edges := transforms.get_dynamic_edges(odom_frame, frame):
                is_inverted = not transforms.get_dynamic_edges(odom_frame, edges[0].child)
                return frame if is_inverted else edges[0].child
        dynamic = (edge.child for edge in transforms.edges.values() if not edge.is_static)
        for frame in dynamic if odom_frame in transforms.frame_names else ():
            if transforms.get_dynamic_edges(odom_frame, frame):
                return frame
        return ""

    def _select_base_frame(self, child: str) -> str:
        """Return the configured frame if TF links it to the odometry's `child`, else the child.

        A child such as a camera's optical frame is replaced by the level standard base frame.
        """
        if not child:
            return self.configured_base_frame or _STANDARD_BASE_FRAMES[0]
        if self.transforms.find_path(child, self.configured_base_frame):
            return self.configured_base_frame
        for frame in _STANDARD_BASE_FRAMES:
            offset = self.transforms.lookup_transform(frame, child, None)
            is_rigid = offset is not None and not self.transforms.get_dynamic_edges(frame, child)
            if offset and is_rigid and offset.rotate_vector((0, 0, 1))[2] < _MIN_LEVEL_COSINE:
                return frame
        return child
