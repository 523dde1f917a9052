"""The rules that match a bag's topics to each input kind, by type, name and frame."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from pf_localization.errors import InputError, UnusableError
from pf_localization.formats.inputs import Input, get_input_kinds, get_topics
from pf_localization.formats.plugins import get_plugin_sensors
from pf_localization.localizer.transform_buffer import TransformBuffer
from pf_localization.models.records import BeaconRange, LandmarkDetections, Record, Transform
from pf_localization.offline.bag.reader import Bag
from pf_localization.offline.bag.topic_probe import (
    ReceivedRecord,
    find_first_static_transforms,
    probe_topics,
)
from pf_localization.settings import Settings

# Tokens in a topic name that indicate ground truth, an estimator's output or other non-input data.
_GROUND_TRUTH_TOKENS = (
    "gt truth groundtruth reference mocap vrpn vicon optitrack qualisys natnet rigid"
)
_EXCLUDED_TOKENS = {
    "odom": _GROUND_TRUTH_TOKENS,
    "position": f"{_GROUND_TRUTH_TOKENS} gazebo amcl mcl pf slam ndt ekf ukf filtered estimated "
    "localization tracked initialpose initial goal target setpoint clicked anchor",
    "fix": f"{_GROUND_TRUTH_TOKENS} filtered",
    "landmark": _GROUND_TRUTH_TOKENS,
    "imu": f"{_GROUND_TRUTH_TOKENS} heading navheading",
    "map": "costmap keepout mask filter",
    "points": "costmap registered aligned",
    "map_points": "costmap local submap",
}
_OUTPUT_POSE_NAMES = "pose", "robot_pose", "current_pose"
# Every other kind, including a custom sensor's, must match by topic name as well as by type.
_KINDS_MATCHED_BY_TYPE = (
    "odom",
    "imu",
    "map",
    "map_points",
    "scan",
    "points",
    "range",
    "landmark",
    "reflector",
    "position",
    "fix",
)
NON_SENSOR_KINDS = "odom", "imu", "tf", "tf_static", "map", "map_points", "initialpose"
# Packages and types that carry no sensor data. Any other type may be a driver's.
_NON_SENSOR_TYPE_PATTERN = re.compile(
    r"(action_msgs|actionlib_msgs|bond|diagnostic_msgs|dynamic_reconfigure|lifecycle_msgs|map_msgs"
    r"|move_base_msgs|nav2_msgs|rcl_interfaces|rosbag2_interfaces|rosgraph_msgs|statistics_msgs"
    r"|std_msgs|tf|tf2_msgs|visualization_msgs)/.*"
    r"|.*/(CameraInfo|Joy|MapMetaData|OccupancyGrid|Path|Polygon|PolygonStamped|Twist)"
)
_MAX_LISTED_NAMES = 3


class TopicSelector:
    """Applies the selection rules, accumulating `errors` and `skipped_topics` for one message."""

    def __init__(self, bag: Bag, settings: Settings) -> None:
        self.bag, self.settings, self.kinds = bag, settings, get_input_kinds(settings)
        self.message_types = {topic: bag.topics[topic].message_type for topic in sorted(bag.topics)}
        self.global_frame = str(settings.values["global_frame_id"]).lstrip("/")
        self.plugin_topics = {
            topic
            for sensor in get_plugin_sensors(settings)
            for name in get_topics(settings, sensor.__name__)
            for topic, message_type in self.message_types.items()
            if message_type in sensor.message_types and f"/{topic}".endswith("/" + name.lstrip("/"))
        }
        self.namespace = ""
        self.errors: list[str] = []
        self.skipped_topics: dict[str, str] = {}

    def select_motion(self) -> tuple[list[Input], ReceivedRecord | None]:
        """Return the odometry and TF inputs, and the first odometry record from either.

        This sets `namespace`, so it must precede the other selections.
        """
        candidates = self._filter_by_frame(
            "odom", self.find_candidates("odom"), lambda frame: frame != self.global_frame
        )
        if self.settings.values["odometry_source"] == "internal":
            self.skip_inputs(candidates, "odometry_source is internal")
            return [*self.find_in_namespace("tf"), *self.find_in_namespace("tf_static")], None
        if odometry := self.select_unique("odom", candidates):
            self.namespace = re.sub(r"/odom(etry)?(/.*)?$|/[^/]*$", "", odometry[0].topic)
        tf = self.find_in_namespace("tf")
        odom_frame = str(self.settings.values["odom_frame_id"]).lstrip("/")

        tf_static, transforms = self.find_in_namespace("tf_static"), TransformBuffer()

        def is_odometry(record: Record) -> bool:
            """Match a topic's message, or a dynamic edge next to frames fixed to odom_frame."""
            if not isinstance(record, Transform):
                return True
            ends = (record.frame, record.child_frame) if record.frame != self.global_frame else ()
            is_linked = any(transforms.find_path(odom_frame, frame) for frame in ends)
            return is_linked or record.frame == odom_frame

        if not odometry:
            for record in find_first_static_transforms(self.bag, tf_static).values():
                with suppress(UnusableError):  # The localizer reports it.
                    if record.frame != self.global_frame:
                        transforms.add_transform(record)
        matches, failures = probe_topics(self.bag, odometry or tf, is_odometry)
        for topic, failure in failures.items():
            if not matches and isinstance(failure, UnusableError):
                self.skipped_topics[topic] = str(failure)
        is_required = odometry or "odometry_source" in self.settings.overrides
        if not matches and not self.errors and is_required:
            self.errors.append(
                f"it has no odometry (nav_msgs/Odometry, or TF from odom_frame_id {odom_frame!r})"
            )
        inputs = [*odometry, *tf, *tf_static]
        return inputs, next(iter(matches.values()), None)

    def select_imus(self) -> list[Input]:
        """Select one IMU with a gyro. It is optional, so a choice among several is no error."""
        candidates = self.find_in_namespace("imu")
        if self.is_configured("imu") or len(candidates) < 2:
            return candidates
        samples = probe_topics(self.bag, candidates).matches
        selected = min(
            candidates,
            key=lambda source: (
                getattr(samples.get(source.topic, [None])[0], "angular_velocity", None) is None,
                source.topic.removesuffix("/data") not in (f"{self.namespace}/imu", "/imu"),
                len(source.topic),
            ),
        )
        candidates.remove(selected)
        self.skip_inputs(candidates, f"{selected.topic} is selected; set imu_topic to override")
        return [selected]

    def select_map(self, kind: str) -> list[Input]:
        return self.select_unique(kind, self.find_candidates(kind))

    def find_clouds(self) -> list[Input]:
        """Return the lidars' point clouds. Maps and registered clouds are in a fixed frame."""
        fixed_frames = self.global_frame, str(self.settings.values["odom_frame_id"]).lstrip("/")
        return self._filter_by_frame(
            "points", self.find_in_namespace("points"), lambda frame: frame not in fixed_frames
        )

    def select_ranges(self, beacons: Collection[str]) -> list[Input]:
        """Select topics with a range to one of `beacons`; others are sonar or inter-robot."""
        candidates = self.find_in_namespace("range")
        if not beacons:
            return self.skip_inputs(candidates, "ranges need beacon positions; give --beacons")
        return self._filter_by_names(candidates, "beacon", beacons)

    def select_landmarks(self, landmarks: Collection[str]) -> list[Input]:
        """Select topics with an anonymous detection or one of `landmarks`; others show objects."""
        candidates = self.find_in_namespace("landmark")
        if not landmarks:
            return self.skip_inputs(candidates, "detections need a landmark file; give --landmarks")
        matches = self._filter_by_names(candidates, "landmark", landmarks)
        return self.select_unique_per_frame("landmark", matches)

    def select_reflectors(self, landmarks: Collection[str]) -> list[Input]:
        """Select the scans to extract reflectors from, if reflector_min_intensity is set."""
        candidates = self.find_in_namespace("reflector")
        if candidates and not landmarks:
            self.errors.append("reflector_min_intensity needs a landmark file; give --landmarks")
        return self.select_unique_per_frame("reflector", candidates)

    def select_positions(self) -> list[Input]:
        """Select position fixes in the global frame; motion capture and SLAM use other frames."""
        candidates = self._filter_by_frame(
            "position",
            self.find_in_namespace("position"),
            lambda frame: frame in ("", self.global_frame),
        )
        return self.select_unique("position", candidates)

    def select_other_sensors(self) -> list[Input]:
        """Select every remaining input kind, so that a new sensor needs no rule here."""
        return [
            source
            for kind in self.kinds
            if kind not in _KINDS_MATCHED_BY_TYPE + NON_SENSOR_KINDS
            for source in self.find_in_namespace(kind)
        ]

    def skip_unused_sensors(self, used_topics: Collection[str]) -> None:
        """Record a reason for each sensor topic that is not in `used_topics` and has none yet."""
        for topic, message_type in self.message_types.items():
            if topic in used_topics or topic in self.skipped_topics:
                continue
            kinds = [kind for kind in self.kinds if message_type in self.kinds[kind].message_types]
            if "map_points" in kinds and self._is_cloud_map(topic):
                self.skipped_topics[topic] = "it is a 3D map; set map_points_topic to use it"
            elif kinds := [
                kind for kind in kinds if kind in ("odom", "imu") or kind not in NON_SENSOR_KINDS
            ]:
                names = _format_names(list(get_topics(self.settings, kinds[0]))) or "empty"
                self.skipped_topics[topic] = f"{kinds[0]}_topic is {names}; set it to use others"
            elif not _NON_SENSOR_TYPE_PATTERN.fullmatch(message_type):
                self.skipped_topics[topic] = f"no sensor model reads {message_type}"

    def is_configured(self, kind: str) -> bool:
        """Return True if the `<kind>_topic` setting differs from its default."""
        return get_topics(self.settings, kind) != self.settings.definitions[f"{kind}_topic"].default

    def find_candidates(self, kind: str) -> list[Input]:
        """Return the configured topics of `kind`, or else those with an eligible type and name."""
        definition, names = self.kinds[kind], get_topics(self.settings, kind)
        types = self.message_types
        topics = [topic for topic in types if types[topic] in definition.message_types]
        if self.is_configured(kind):
            name_by_topic = {
                topic: name for name in names for topic in self._resolve_name(kind, name, topics)
            }
        else:
            name_by_topic = {topic: names[0] for topic in topics if self._check_name(kind, topic)}
        return [
            definition.create_input(kind, topic, name, types[topic])
            for topic, name in name_by_topic.items()
        ]

    def find_in_namespace(self, kind: str) -> list[Input]:
        """Return the candidates of `kind`, restricted to `namespace` in a multi-robot bag."""
        candidates = self.find_candidates(kind)
        local = [source for source in candidates if source.topic.startswith(self.namespace + "/")]
        if not local or self.is_configured(kind):
            return candidates
        excluded = [
            source
            for source in candidates
            if source not in local and source.topic not in ("/tf", "/tf_static")
        ]
        self.skip_inputs(excluded, f"outside the odometry's namespace {self.namespace}")
        return [source for source in candidates if source not in excluded]

    def select_unique_per_frame(self, kind: str, candidates: list[Input]) -> list[Input]:
        """Select one topic per sensor frame, so that raw and filtered data are not both fused."""
        matches, groups = probe_topics(self.bag, candidates).matches, defaultdict(list)
        for source in candidates:
            sample = matches.get(source.topic)
            groups[getattr(sample.record, "sensor_frame", "") if sample else None].append(source)
        return [source for group in groups.values() for source in self.select_unique(kind, group)]

    def select_unique(self, kind: str, candidates: list[Input]) -> list[Input]:
        """Of possibly redundant `candidates`, select the one with the default name for `kind`."""
        if self.is_configured(kind) or len(candidates) < 2:
            return candidates
        name = {"landmark": "landmarks", "reflector": "scan"}.get(kind, kind)
        default_names = f"{self.namespace}/{name}", f"/{name}"
        if selected := [source for source in candidates if source.topic in default_names]:
            self.skip_inputs(
                [source for source in candidates if source not in selected],
                f"{selected[0].topic} is selected; set {kind}_topic to override",
            )
        else:
            names = _format_names([source.topic for source in candidates])
            self.errors.append(f"choose among {names} with --set {kind}_topic=NAME")
        return selected

    def build_error(self) -> InputError:
        """Build a one-line error from `errors`, `skipped_topics` and the bag's topics by type."""
        reasons = "".join(f" {line}." for line in format_skipped_topics(self.skipped_topics))
        groups = group_topics(
            (topic, message_type.rpartition("/")[2])
            for topic, message_type in self.message_types.items()
        )
        contents = "; ".join(f"{name} on {_format_names(groups[name])}" for name in groups)
        return InputError(
            f"cannot localize from {self.bag.path}: {'; '.join(self.errors)}.{reasons} "
            f"The bag contains {contents or 'no messages'}"
        )

    def _resolve_name(self, kind: str, name: str, topics: list[str]) -> list[str]:
        """Return the `topics` that match `name`. A relative name matches in any namespace."""
        absolute_name = "/" + name.lstrip("/")
        matches = [topic for topic in topics if "/" + topic.lstrip("/") == absolute_name]
        if not matches and not name.startswith("/"):
            matches = [topic for topic in topics if topic.endswith(absolute_name)]
            local_name = self.namespace + absolute_name
            matches = [local_name] if local_name in matches else matches
        setting = f"{kind}_topic {name!r}"
        if len(matches) > 1:
            names = _format_names(matches)
            self.errors.append(f"{setting} is ambiguous ({names}); give its absolute name")
        elif not matches and absolute_name in self.message_types:
            actual, expected = self.message_types[absolute_name], self.kinds[kind].message_types[0]
            self.errors.append(f"{setting} has type {actual}, expected {expected}")
        elif not matches and topics and kind != "range":  # a per-beacon topic may have no messages
            names = _format_names(topics)
            self.errors.append(f"{setting} is not in the bag; set it to one of {names}")
        elif not matches:
            self.skipped_topics[name] = f"set in {kind}_topic, but it has no messages in the bag"
        return matches

    def _check_name(self, kind: str, topic: str) -> bool:
        """Return True if the name `topic` is eligible for `kind`; record why one is excluded."""
        base_name = topic.rpartition("/")[2]
        if kind not in _KINDS_MATCHED_BY_TYPE or topic in self.plugin_topics:
            return base_name == kind
        tokens = _split_name(topic)
        if kind in ("points", "map_points") and self._is_cloud_map(topic) == (kind == "points"):
            return False
        is_excluded = not tokens.isdisjoint(_EXCLUDED_TOKENS.get(kind, "").split()) or (
            kind == "position" and base_name in _OUTPUT_POSE_NAMES
        )
        if is_excluded and base_name != "initialpose":
            self.skipped_topics[topic] = (
                f"its name indicates an output or ground truth; set {kind}_topic if it is an input"
            )
        return not is_excluded

    def _is_cloud_map(self, topic: str) -> bool:
        """Return whether the point cloud `topic` is a map, by its name."""
        names = get_topics(self.settings, "map_points")
        return any(token.endswith("map") for token in _split_name(topic)) or any(
            f"/{topic}".endswith("/" + name.lstrip("/")) for name in names
        )

    def _filter_by_names(
        self, candidates: list[Input], noun: str, known_names: Collection[str]
    ) -> list[Input]:
        """Skip the `candidates` that measure no beacon or landmark in `known_names`."""

        def is_usable(record: Record) -> bool:
            is_landmark = isinstance(record, LandmarkDetections)
            return any(
                name in known_names or (is_landmark and not name) for name in _get_names(record)
            )

        matches, failures = probe_topics(self.bag, candidates, is_usable)
        skipped = [source for source in candidates if source.topic not in matches]
        unmatched = probe_topics(self.bag, skipped, lambda record: bool(_get_names(record))).matches
        for source in skipped:
            if source.topic in unmatched:
                reason = (
                    f"unknown {noun} {_get_names(unmatched[source.topic].record)[0]!r}; "
                    f"the {noun} file defines {_format_names(list(known_names))}"
                )
            elif isinstance(failure := failures.get(source.topic), UnusableError):
                reason = str(failure)
            else:
                reason = f"no message has a {noun}"
            self.skipped_topics[source.topic] = reason
        return [source for source in candidates if source.topic in matches]

    def _filter_by_frame(
        self, kind: str, candidates: list[Input], is_valid_frame: Callable[[str], bool]
    ) -> list[Input]:
        """Skip `candidates` with an invalid frame, unless configured or named after `kind`."""
        if self.is_configured(kind):
            return candidates
        unverified = [source for source in candidates if source.topic.rpartition("/")[2] != kind]
        for topic, sample in probe_topics(self.bag, unverified).matches.items():
            frame = getattr(sample.record, "sensor_frame" if kind == "points" else "frame", "")
            if not is_valid_frame(frame):
                self.skipped_topics[topic] = (
                    f"its frame is {frame!r}; set {kind}_topic if it is an input"
                )
        return [source for source in candidates if source.topic not in self.skipped_topics]

    def skip_inputs(self, inputs: list[Input], reason: str) -> list[Input]:
        """Record `reason` for each of `inputs`, and return an empty selection."""
        self.skipped_topics |= {source.topic: reason for source in inputs}
        return []


def _get_names(record: Record) -> tuple[str, ...]:
    """Return the names of the beacons or landmarks that `record` measures."""
    if isinstance(record, LandmarkDetections):
        return record.ids
    return (record.beacon,) if isinstance(record, BeaconRange) else ()


def _split_name(topic: str) -> set[str]:
    return set(re.split(r"[\W_\d]+", topic.lower()))


def group_topics(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Group (topic, key) `pairs` by key."""
    groups = defaultdict(list)
    for topic, key in pairs:
        groups[key].append(topic)
    return groups


def format_skipped_topics(
    skipped_topics: dict[str, str], max_count: int = _MAX_LISTED_NAMES
) -> list[str]:
    groups = group_topics(skipped_topics.items())
    return [
        f"Not using {_format_names(topics, max_count)} ({reason})"
        for reason, topics in groups.items()
    ]


def _format_names(names: list[str], max_count: int = _MAX_LISTED_NAMES) -> str:
    """Join the first `max_count` of `names`, and append the count of the rest."""
    omitted_count = len(names) - max_count
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(names[:max_count]) + suffix
