"""The TF tree, with the lookups and rejections of tf2's `BufferCore`."""

import math
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import reduce

from pf_localization.errors import UnusableError
from pf_localization.models.geometry import Transform3D
from pf_localization.models.records import SECOND, Transform

MAX_FRAMES = 10_000
IDENTITY = Transform3D()
_CACHE_NS = 10 * SECOND  # tf2's default
_MAX_SAMPLES = 2_000  # per dynamic frame: two seconds at 1 kHz
# tf2_ros clears its buffer when the clock jumps back. With no clock, this many consecutive
# transforms that are too old for the cache show such a jump.
_CLOCK_JUMP_COUNT = 3


@dataclass(slots=True)
class Edge:
    """The history of one `child` frame in its parent, in stamp order; if static, one sample."""

    child: str
    is_static: bool
    stamps: list[int] = field(default_factory=list)
    samples: list[tuple[str, Transform3D]] = field(default_factory=list)  # parent, transform
    rejected_count: int = 0

    def find_index(self, stamp: int | None) -> int | None:
        """Return the last sample up to `stamp` (None: the latest), if the history covers it."""
        if stamp is None or self.is_static:
            return len(self.stamps) - 1
        index, latest = bisect_right(self.stamps, stamp) - 1, self.stamps[-1]
        is_covered = index >= 0 and stamp <= latest <= self.stamps[index] + _CACHE_NS
        return index if is_covered else None

    def get_transform(self, stamp: int) -> Transform3D:
        """Return the transform at a covered `stamp`. Across a change of parent it is held."""
        index, stamps = self.find_index(stamp) or 0, self.stamps
        parent, transform = self.samples[index]
        if self.is_static or stamps[index] == stamp or self.samples[index + 1][0] != parent:
            return transform
        fraction = (stamp - stamps[index]) / (stamps[index + 1] - stamps[index])
        return transform.interpolate(self.samples[index + 1][1], fraction)


class TransformBuffer:
    """`topology_version` changes whenever a frame appears, or changes its parent or its kind.

    `required_frames` holds the child frames of the dynamic edges that a lookup has ever needed.
    """

    def __init__(self) -> None:
        self.edges: dict[str, Edge] = {}  # by child frame
        self.frame_names: set[str] = set()
        self.required_frames: set[str] = set()
        self.topology_version = 0
        self._static_lookups: dict[tuple[str, str], Transform3D] = {}

    def add_transform(self, record: Transform) -> None:
        """Store a transform. Raises `UnusableError` for one that tf2 would ignore."""
        sample, stamp = (record.frame, _validate_transform(record)), record.stamp
        edge = self.edges.get(record.child_frame)
        if edge is not None and not (record.static or edge.is_static):
            if (age_ns := edge.stamps[-1] - stamp) <= _CACHE_NS:
                self._insert_sample(edge, stamp, sample)
                return
            edge.rejected_count += 1
            if edge.rejected_count < _CLOCK_JUMP_COUNT:
                raise UnusableError(
                    "too old",
                    f"the transform to {edge.child!r} is {age_ns / SECOND:.1f} s older than its "
                    "latest; check for a second publisher, and use_sim_time",
                )
        elif edge is not None and edge.is_static and record.static and edge.samples == [sample]:
            return
        self._register_frames(record.frame, record.child_frame)
        self.edges[record.child_frame] = Edge(record.child_frame, record.static, [stamp], [sample])

    def is_unused(self, parent: str, child: str) -> bool:
        """Return whether the tree has this dynamic edge, and no lookup has needed it."""
        if child in self.required_frames or (edge := self.edges.get(child)) is None:
            return False
        return not edge.is_static and edge.samples[-1][0] == parent

    def clear_dynamic_transforms(self) -> None:
        self.edges = {child: edge for child, edge in self.edges.items() if edge.is_static}
        self.topology_version += 1

    def lookup_transform(self, parent: str, child: str, stamp: int | None) -> Transform3D | None:
        """Return `child` in the frame `parent` at `stamp` (ns), composed in three dimensions.

        A `stamp` of None means the latest that all edges cover. Returns None if the frames are
        not connected, or if an edge would have to be extrapolated.
        """
        if (transform := self._static_lookups.get((parent, child))) is not None:
            return transform
        edge = self.edges.get(child)
        if (
            edge
            and edge.stamps[-1] == stamp
            and edge.samples[-1][0] == parent
            and not edge.is_static
        ):
            self.required_frames.add(child)
            return edge.samples[-1][1]  # the common case: the odometry's newest sample
        if stamp is None:
            stamp = self.get_latest_stamp(parent, child) or 0
        if (path := self.find_path(parent, child, stamp)) is None:
            return None
        links = [edge.get_transform(stamp).inverse() for edge in path[0]]
        links += [edge.get_transform(stamp) for edge in path[1]]
        transform = reduce(Transform3D.compose, links) if links else IDENTITY
        if not self._require_dynamic_edges(path[0] + path[1]):
            self._static_lookups[parent, child] = transform
        return transform

    def find_path(
        self, start: str, end: str, stamp: int | None = None
    ) -> tuple[list[Edge], list[Edge]] | None:
        """Return the edges up from `start` to a common ancestor, and those down to `end`."""
        start_depths, up = self._walk_to_root(start, stamp)
        end_depths, down = self._walk_to_root(end, stamp)
        for ancestor, depth in end_depths.items():
            if ancestor in start_depths:
                return up[: start_depths[ancestor]], down[:depth][::-1]
        return None

    def get_dynamic_edges(self, start: str, end: str) -> list[Edge]:
        """Return the dynamic edges between two frames, in order from `start`."""
        up, down = self.find_path(start, end) or ([], [])
        return self._require_dynamic_edges(up + down)

    def get_latest_stamp(self, start: str, end: str) -> int | None:
        """Return the latest stamp of the slowest dynamic edge between two frames, if any."""
        return min((edge.stamps[-1] for edge in self.get_dynamic_edges(start, end)), default=None)

    def _require_dynamic_edges(self, path: list[Edge]) -> list[Edge]:
        """Return the dynamic edges of `path`, and add them to `required_frames`."""
        edges = [edge for edge in path if not edge.is_static]
        self.required_frames.update([edge.child for edge in edges])
        return edges

    def _walk_to_root(self, frame: str, stamp: int | None) -> tuple[dict[str, int], list[Edge]]:
        """Return the depth of `frame` and of each ancestor, and the edges. A loop ends the walk."""
        depths, edges = {frame: 0}, []
        while (edge := self.edges.get(frame)) and (index := edge.find_index(stamp)) is not None:
            if (frame := edge.samples[index][0]) in depths:
                break
            edges.append(edge)
            depths[frame] = len(edges)
        return depths, edges

    def _insert_sample(self, edge: Edge, stamp: int, sample: tuple[str, Transform3D]) -> None:
        stamps, edge.rejected_count = edge.stamps, 0
        if sample[0] != edge.samples[-1][0]:
            self._register_frames(sample[0])
        index = len(stamps) if stamp > stamps[-1] else bisect_right(stamps, stamp)
        if index and stamps[index - 1] == stamp:
            edge.samples[index - 1] = sample
            return
        stamps.insert(index, stamp)
        edge.samples.insert(index, sample)
        if not len(stamps) % 128:
            expired = bisect_right(stamps, stamps[-1] - _CACHE_NS - 1)
            expired = max(expired, len(stamps) - _MAX_SAMPLES)
            del stamps[:expired], edge.samples[:expired]

    def _register_frames(self, *names: str) -> None:
        if len(self.frame_names) >= MAX_FRAMES and not self.frame_names.issuperset(names):
            raise UnusableError("too many frames", f"the limit is {MAX_FRAMES:,}")
        self.frame_names.update(names)
        self._static_lookups.clear()
        self.topology_version += 1


def _validate_transform(record: Transform) -> Transform3D:
    """Return the record's transform with a normalized quaternion. Raises `UnusableError`."""
    (translation, rotation), parent, child = record.transform, record.frame, record.child_frame
    if not parent or not child or parent == child:
        cause = "needs two different, non-empty frame names"
    elif not math.hypot(*translation) < 1e9:
        cause = f"has the translation {translation}, which is not finite"
    elif abs((norm := math.hypot(*rotation)) - 1) < 1e-9:
        return record.transform
    elif 1e-9 < norm < 1e9:  # Up to Jazzy, tf2 normalizes any such quaternion too.
        x, y, z, w = rotation
        return Transform3D(translation, (x / norm, y / norm, z / norm, w / norm))
    else:
        cause = f"has the quaternion {rotation}, which is zero or not finite"
    raise UnusableError("bad transform", f"{parent!r} to {child!r} {cause}; fix its publisher")
