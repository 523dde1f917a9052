"""Reads a drive, and records the measurements of the points to survey as factors."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pf_localization.errors import InputError
from pf_localization.localizer import Localizer
from pf_localization.localizer.outputs import UpdateRecord
from pf_localization.localizer.sensors import SensorType
from pf_localization.models.beacons.factor import create_range_factor
from pf_localization.models.beacons.observation import MAX_INPUT
from pf_localization.models.beacons.parameters import PARAMETERS as RANGES
from pf_localization.models.beacons.sensor import RangeSettings
from pf_localization.models.context import UpdateContext
from pf_localization.models.factors import POINT_AXES, Factor
from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.landmarks import error_model
from pf_localization.models.landmarks.detections import estimate_twist
from pf_localization.models.landmarks.factor import create_detection_factors, create_sensor_errors
from pf_localization.models.landmarks.parameters import PARAMETERS as LANDMARKS
from pf_localization.models.noise_estimation import NoiseVariances
from pf_localization.models.records import SECOND, BeaconRange, LandmarkDetections, Record
from pf_localization.models.sensor import Sensor
from pf_localization.offline.smoothing.recorder import Recorder
from pf_localization.offline.smoothing.recording import Recording, select_nodes
from pf_localization.offline.survey.parameters import PARAMETERS
from pf_localization.settings import Settings

Kind = Literal["beacon", "landmark"]


@dataclass(frozen=True)
class PointSource:
    """The `source` of a surveyed point's errors, which no mapped point shares."""

    name: str


@dataclass(slots=True)
class Sighting:
    """A `tag` in the base frame at the node `node_index`. Its translation may be a direction."""

    node_index: int
    mount: Transform3D
    tag: Transform3D
    has_range: bool
    has_orientation: bool


class DriveCollector:
    """Runs a localizer in which a passive sensor replaces that of `kind`.

    `options` are further arguments of `Localizer`. Without `is_global`, nothing corrects the
    odometry. `measured_names` are the points in the order of their first measurement.
    """

    def __init__(
        self,
        settings: Settings,
        kind: Kind,
        sensors: Iterable[SensorType],
        options: Mapping[str, Any],
        *,
        is_global: bool,
    ) -> None:
        collector = self

        class PassiveSensor(Sensor[Any]):
            measurement_type = BeaconRange if kind == "beacon" else LandmarkDetections

            def observe(self, measurement: Any, update: UpdateContext) -> None:
                collector.pending = measurement, update
                collector.received_count += 1

        self.pending: tuple[object, UpdateContext] | None = None
        self._stamps: dict[tuple[str, str], int] = {}  # of each detector's last message
        self.received_count = self.tracked_count = 0  # measurements of `kind`
        self.measured_names: dict[str, None] = {}
        self.sightings: defaultdict[str, list[Sighting]] = defaultdict(list)
        self.localizer = Localizer(
            settings, sensors=[*sensors, PassiveSensor], on_update=self._record_update, **options
        )
        self._recorder = Recorder(self.localizer, calibrates_odometry=not is_global)
        self._range_variance, self._kind = settings.of(RangeSettings).range_noise ** 2, kind

    def collect_records(self, records: Iterable[Record]) -> Recording:
        """Return the tracked part of the drive. Each surveyed point is still at the origin."""
        localizer, stamp = self.localizer, None
        for record in records:
            localizer.feed(record)
            if localizer.odometry_stamp != stamp and (estimate := localizer.estimate()):
                stamp = estimate.stamp
                self._recorder.record_row(estimate)
        recording = self._recorder.create_recording()
        is_valid = ~np.frombuffer(self._recorder.is_suspect, bool)
        indices = (np.cumsum(is_valid) - 1).tolist()
        for sightings in self.sightings.values():
            sightings[:] = [sighting for sighting in sightings if is_valid[sighting.node_index]]
            for sighting in sightings:
                sighting.node_index = indices[sighting.node_index]
        return select_nodes(recording, is_valid)

    def _record_update(self, record: UpdateRecord) -> None:
        self._recorder.record_update(record)
        pending, self.pending, measurement = self.pending, None, record.measurement
        if pending is None or pending[0] is not measurement:
            return
        if not (node := self._recorder.add_measurement_node(record.estimate, pending[1].odometry)):
            return
        self.tracked_count += 1
        mount = Transform3D.from_pose(node[1]).compose(pending[1].mount)
        if elevation := record.estimate.elevation:
            mount = Transform3D((0.0, 0.0, elevation.z)).compose(mount)
        if isinstance(measurement, BeaconRange):
            self._recorder.add_factors(self._create_range_factors(measurement, mount))
        elif isinstance(measurement, LandmarkDetections):
            factors = self._create_detection_factors(measurement, mount, pending[1], node[0])
            self._recorder.add_factors(factors)

    def _add_name(self, name: str) -> PointSource:
        self.measured_names[name] = None
        if len(self.measured_names) > PARAMETERS.max_point_count:
            raise InputError(
                f"the bag has more than {PARAMETERS.max_point_count} {self._kind}s; survey one "
                "area at a time, in the frame of a map"
            )
        return PointSource(name)

    def _create_range_factors(self, measurement: BeaconRange, mount: Transform3D) -> list[Factor]:
        if not (measurement.beacon and 0 < measurement.distance < MAX_INPUT):
            return []
        reported = measurement.variance if 0 < measurement.variance < MAX_INPUT else 0.0
        white = max(self._range_variance, reported)
        noise = NoiseVariances(white, RANGES.median_bias_ratio**2 * self._range_variance)
        factor = create_range_factor(measurement, (0.0, 0.0, 0.0), mount, noise)
        return [_replace_source(factor, self._add_name(measurement.beacon))]

    def _create_detection_factors(
        self,
        message: LandmarkDetections,
        mount: Transform3D,
        update: UpdateContext,
        node_index: int,
    ) -> list[Factor]:
        # `norm` would overflow on huge values.
        distances = np.asarray(np.hypot.reduce(message.positions, axis=1), np.float64)
        lower, upper = LANDMARKS.distance_bounds_m
        rows = [
            row for row, name in enumerate(message.ids) if name and lower < distances[row] < upper
        ]
        if not rows:
            return []
        positions, has_range = message.positions[rows], not message.is_bearing_only
        if not has_range:
            positions *= PARAMETERS.nominal_distance_m / distances[rows, None]
        for row, position in zip(rows, positions.tolist(), strict=True):
            x, y, z, w = (
                (0.0,) * 4 if message.orientations is None else message.orientations[row].tolist()
            )
            has_orientation = has_range and 0 < math.hypot(x, y, z, w) < math.inf
            tag = Transform3D(
                tuple(position), (x, y, z, w) if has_orientation else Pose().quaternion
            )
            self.sightings[message.ids[row]].append(
                Sighting(node_index, mount, tag, has_range, has_orientation)
            )
        rays = error_model.project_detections(
            positions, mount, estimate_twist(message.stamp, update)
        )
        source = message.topic, message.sensor_frame
        interval_s = abs(message.stamp - self._stamps.get(source, -math.inf)) / SECOND
        self._stamps[source], weight = (
            message.stamp,
            error_model.compute_information_fraction(interval_s),
        )
        factors = create_detection_factors(
            rays,
            rays.noise_terms @ np.square(LANDMARKS.noise_sigmas),
            None if has_range else np.abs(rays.points - complex(*mount.translation[:2])),
            [("", 0j, weight)] * len(rows),
            create_sensor_errors(source, [0.0] * len(error_model.ERROR_NAMES)),
        )
        return [
            _replace_source(factor, self._add_name(message.ids[row]))
            for row, factor in zip(rows, factors, strict=True)
        ]


def _replace_source(factor: Factor, source: PointSource) -> Factor:
    """Assign the coordinates of the factor's point to `source`."""
    errors = (
        error._replace(source=source) if error.name in POINT_AXES else error
        for error in factor.errors
    )
    return factor._replace(errors=tuple(errors))
