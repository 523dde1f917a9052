"""A stationary detector that measures the robot's position. An empty message is evidence too."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import InputError, UnusableError
from pf_localization.models.consistency import MAX_LOG_LIKELIHOOD_RATIO, Consistency
from pf_localization.models.context import Context, UpdateContext
from pf_localization.models.geometry import Pose
from pf_localization.models.maps.distance_field import GridDistanceField
from pf_localization.models.records import Detection
from pf_localization.models.sensor import Observation, Sensor, compute_sensor_positions
from pf_localization.settings import setting
from pf_localization.smc.particles import Particles, States, Values
from pf_localization.smc.random import Random

MAX_DETECTIONS = 100  # in one message
_MAX_COORDINATE_M = 1e9


@dataclass(frozen=True)
class DetectorParameters:
    ray_count: int = 2048  # 3 cm apart at 10 m
    wall_clearance_cells: float = 2.0  # skipped, since detectors are often on walls; empirical
    clutter_likelihood: float = 1e-3  # of a false detection, relative to the peak; empirical


PARAMETERS = DetectorParameters()


@dataclass(frozen=True)
class DetectorSettings:
    """Detectors"""

    detector_places: tuple[float, ...] = setting(
        (),
        "x and y of each detector in the global frame, in the order of `detection_topic`. Empty: "
        "there are none.",
        unit="m",
        bounds=(-_MAX_COORDINATE_M, _MAX_COORDINATE_M),
        item=float,
    )
    detector_reach: float = setting(
        10.0, "Maximum range of a detector. Walls occlude it.", unit="m", bounds=(0.01, 1000)
    )
    detector_noise: float = setting(
        0.2, "Standard deviation of a detection.", unit="m", bounds=(1e-3, 100)
    )
    detection_probability: float = setting(
        0.8, "Probability that a message reports a robot that is in view.", bounds=(0.001, 0.999)
    )

    def __post_init__(self) -> None:
        if len(self.detector_places) % 2:
            raise InputError(
                f"detector_places has {len(self.detector_places)} numbers; give x and y of each "
                "detector"
            )


class FieldOfView:
    """The region visible from the global `position` (m), bounded by `max_range` (m) and walls."""

    def __init__(
        self, position: tuple[float, float], max_range: float, grid: GridDistanceField | None
    ) -> None:
        self.position, self.max_range, self.grid = position, max_range, grid
        count = PARAMETERS.ray_count
        self._ranges = np.full(count, max_range, np.float32)  # by global bearing, from −π
        if grid is not None:
            column, row, heading = grid.to_grid(Pose(*position))
            angles = heading + (np.arange(count) + 0.5) * (math.tau / count) - math.pi
            directions = np.array([np.cos(angles), np.sin(angles)], np.float32)
            clearance = min(PARAMETERS.wall_clearance_cells, max_range / grid.resolution)
            starts = np.array([[column], [row]], np.float32) + clearance * directions
            cells = grid.cast_rays(starts, directions, self._ranges / grid.resolution - clearance)
            self._ranges = (cells + clearance) * grid.resolution

    def contains_positions(self, states: States, origin: tuple[float, float]) -> NDArray[np.bool_]:
        """Return which of the positions in `states`, in metres from `origin`, are visible."""
        dx = states[0] - (self.position[0] - origin[0])
        dy = states[1] - (self.position[1] - origin[1])
        rays = ((np.arctan2(dy, dx) + math.pi) * (PARAMETERS.ray_count / math.tau)).astype(np.intp)
        visible: NDArray[np.bool_] = dx * dx + dy * dy < self._ranges.take(rays, mode="wrap") ** 2
        return visible


class DetectorSensor(Sensor[Detection]):
    measurement_type, settings_type = Detection, DetectorSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._fields: dict[str, FieldOfView] = {}  # by topic

    def observe(self, detection: Detection, update: UpdateContext) -> Observation:
        if (count := len(detection.positions)) > MAX_DETECTIONS:
            raise UnusableError(
                "too many detections", f"a message has {count}; send at most {MAX_DETECTIONS}"
            )
        for x, y in detection.positions:
            if not abs(x) + abs(y) < _MAX_COORDINATE_M:
                raise UnusableError(
                    "not finite", f"a detection has x={x:g} and y={y:g}; check the driver"
                )
        settings = self.context.settings.of(DetectorSettings)
        geometry = detection.detector_position, settings.detector_reach, self.context.maps.grid
        field = self._fields.get(detection.topic)
        if field is None or (field.position, field.max_range, field.grid) != geometry:
            field = self._fields[detection.topic] = FieldOfView(*geometry)
        return _DetectionObservation(field, detection.positions, update, settings)


@dataclass
class _DetectionObservation(Observation):
    """Either one of the global `detections` is the robot, or it was missed and all are clutter."""

    field: FieldOfView
    detections: tuple[tuple[float, float], ...]
    update: UpdateContext
    settings: DetectorSettings
    name = "a detector"

    def log_likelihood(self, states: States) -> Values:
        positions, origin = compute_sensor_positions(states, self.update.mount), self.update.origin
        probability, sigma = self.settings.detection_probability, self.settings.detector_noise
        likelihoods = 1 - np.float32(probability) * self.field.contains_positions(positions, origin)
        if self.detections:
            likelihoods *= PARAMETERS.clutter_likelihood
        # A detection counts even where the map occludes it, since the map may be wrong.
        for x, y in self.detections:
            squares = (positions[0] - (x - origin[0])) ** 2 + (positions[1] - (y - origin[1])) ** 2
            likelihoods += probability * np.exp(squares * (-0.5 / sigma**2))
        log_likelihoods: Values = np.log(likelihoods, dtype=np.float32)
        return log_likelihoods

    def test_consistency(self, posterior: Particles) -> Consistency:
        """At a wrong pose every detection is clutter, as it is outside the field of view."""
        log_evidence = posterior.log_evidence
        if not self.detections:  # This excludes a region, but confirms no position.
            return Consistency(math.exp(log_evidence))
        ratio = math.log(PARAMETERS.clutter_likelihood) - log_evidence
        is_match = ratio < -math.log(2)  # more match than clutter
        fit = min(math.exp(log_evidence / 4), 1.0) if is_match else 0.0
        return Consistency(fit, is_match, min(ratio, MAX_LOG_LIKELIHOOD_RATIO))

    def seed(self, count: int, random: Random) -> NDArray[np.float64] | None:
        if not self.detections:
            return None
        positions = np.resize(self.detections, (count, 2)).T
        yaws = random.uniform(-math.pi, math.pi, count)
        return np.vstack([random.normal(positions, self.settings.detector_noise), yaws])
