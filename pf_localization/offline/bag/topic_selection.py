"""Select a bag's input topics. An ambiguous selection is an error that names the setting."""

import logging
from collections.abc import Collection
from dataclasses import dataclass

from pf_localization.formats.inputs import Input, InputSettings, get_topics
from pf_localization.models.records import Measurement
from pf_localization.offline.bag.reader import Bag
from pf_localization.offline.bag.topic_probe import (
    ReceivedRecord,
    probe_topics,
)
from pf_localization.offline.bag.topic_selector import (
    NON_SENSOR_KINDS,
    TopicSelector,
    format_skipped_topics,
    group_topics,
)
from pf_localization.settings import Settings

_MAX_LOGGED_NAMES = 50

log = logging.getLogger("pf_localization")


@dataclass(frozen=True)
class TopicSelection:
    """The inputs to read, the reason for each skipped topic, and the record that starts the clock.

    `first_clock_record` is the first odometry record or, in a bag without, the first measurement.
    """

    inputs: list[Input]
    skipped_topics: dict[str, str]
    first_clock_record: ReceivedRecord

    @property
    def has_odometry(self) -> bool:
        return not isinstance(self.first_clock_record.record, Measurement)

    @property
    def sensors(self) -> list[Input]:
        return [source for source in self.inputs if source.kind not in NON_SENSOR_KINDS]

    def get_inputs(self, kind: str) -> list[Input]:
        return [source for source in self.inputs if source.kind == kind]

    def log_summary(self) -> None:
        """Log the selected topics, and the skipped ones with their reasons."""
        groups = group_topics((source.topic, source.kind) for source in self.inputs)
        selected = "; ".join(f"{kind}: {', '.join(topics)}" for kind, topics in groups.items())
        log.info(f"Using {selected}")
        if not self.has_odometry:
            log.info("With no odometry, odometry_source is internal: the sensors give the motion")
        for line in format_skipped_topics(self.skipped_topics, _MAX_LOGGED_NAMES):
            log.info(line)


def select_topics(
    bag: Bag,
    settings: Settings,
    beacons: Collection[str],
    landmarks: Collection[str] = (),
    *,
    has_pose: bool,
) -> TopicSelection:
    """Select the topics of `bag` to localize from.

    `beacons` and `landmarks` are the known names. `has_pose` is True if the caller supplies the
    initial pose. Raise InputError, listing the bag's topics, if a required input is missing or
    ambiguous.
    """
    selector = TopicSelector(bag, settings)
    motion, first_record = selector.select_motion()
    imus = selector.select_imus()
    maps, lidars = _select_lidars(selector)
    sensors = [
        *lidars,
        *selector.select_ranges(beacons),
        *selector.select_landmarks(landmarks),
        *selector.select_reflectors(landmarks),
        *selector.select_positions(),
        *selector.select_unique_per_frame("fix", selector.find_in_namespace("fix")),
        *selector.select_other_sensors(),
    ]
    # The caller's initial pose overrides the recorded ones, unless initialpose_topic is set.
    is_overridden = has_pose and not selector.is_configured("initialpose")
    poses = [] if is_overridden else selector.find_in_namespace("initialpose")
    has_start = has_pose or poses or settings.values["set_initial_pose"]
    if not (sensors or (first_record and imus and has_start)):
        selector.errors.append(
            "it has no usable scans, point clouds, ranges, landmarks, position fixes or GNSS fixes"
            + ("; give --initial-pose to dead-reckon" if first_record and imus else "")
        )
    elif first_record is None:
        probe = probe_topics(bag, sensors)
        first_record = next(iter(probe.matches.values()), None)
        if first_record is None:
            selector.errors += [f"{topic}: {error}" for topic, error in probe.failures.items()]
    if selector.errors or first_record is None:
        raise selector.build_error()
    inputs = [*motion, *imus, *maps, *poses, *sensors]
    if is_overridden:
        selector.skipped_topics |= {
            source.topic: "--initial-pose overrides it"
            for source in selector.find_candidates("initialpose")
        }
    selector.skip_unused_sensors({source.topic for source in inputs})
    return TopicSelection(inputs, selector.skipped_topics, first_record)


def _select_lidars(selector: TopicSelector) -> tuple[list[Input], list[Input]]:
    """Return the map inputs and the lidar inputs.

    Scans and clouds often come from one lidar, so both are used only if their topics are set.
    Clouds are preferred on a 3D map that the settings name, and scans on a grid.
    """
    file_kind, is_configured = (
        selector.settings.of(InputSettings).map_file_kind,
        selector.is_configured,
    )
    scans, clouds = selector.find_in_namespace("scan"), selector.find_clouds()
    prefers_3d = file_kind == "map_points" or (
        is_configured("map_points") and bool(get_topics(selector.settings, "map_points"))
    )
    grids, cloud_maps = [], []
    needs_grid = not prefers_3d or is_configured("map") or (scans and is_configured("scan"))
    if file_kind != "map" and needs_grid:
        grids = selector.select_map("map")
    has_grid = file_kind == "map" or bool(grids)
    if not has_grid:
        remedy = "set scan_topic to use the bag's" if prefers_3d else "give --map"
        scans = selector.skip_inputs(
            scans, f"scans need a {'2D ' if prefers_3d else ''}map; {remedy}"
        )
    if scans and not prefers_3d and not is_configured("points"):
        clouds = selector.skip_inputs(
            clouds, "the 2D map uses the scans; set points_topic to override"
        )
    elif clouds and not is_configured("scan"):
        scans = selector.skip_inputs(scans, "point clouds are selected; set scan_topic to use both")
    if file_kind != "map_points" and (prefers_3d or (clouds and not file_kind)):
        cloud_maps = selector.select_map("map_points")
    if not (has_grid or cloud_maps or file_kind):
        clouds = selector.skip_inputs(clouds, "point clouds need a map; give --map")
    return [*grids, *cloud_maps], [
        *selector.select_unique_per_frame("scan", scans),
        *selector.select_unique_per_frame("points", clouds),
    ]
