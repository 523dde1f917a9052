"""Detects a driver that repeats one reading with new stamps, for any measurement type.

A repeat alone is no fault: a parked robot, a quantized range and a noise-free compass on a straight
path all repeat. It is evidence only if the sensor's own likelihood says that the odometry's motion
should have changed the reading, and it counts by how rarely that source has repeated before.
Without odometry nothing shows the motion, and the evidence is that noise cannot repeat.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from pf_localization.errors import UnusableError
from pf_localization.localizer.motion_sources import MotionSample
from pf_localization.models import consistency
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate
from pf_localization.models.motion.odometry import MotionModel
from pf_localization.models.records import SECOND, Measurement
from pf_localization.models.sensor import Observation
from pf_localization.smc.particles import Values


@dataclass(frozen=True)
class FreezeParameters:
    min_speed: float = 0.02  # m/s and rad/s: slower odometry may be a parked robot's gyro drift
    odometry_sigmas: float = 3.0  # subtracted from the motion, to leave the part that is certain
    # The decrease of the log-likelihood at which a reading should have changed. Quantization can
    # hide 3 σ in a single value, and less in several; 1 σ is the lower limit.
    single_value_decrease: float = 4.5
    min_decrease: float = 0.5
    # Without odometry, an array with noise is frozen once a driver has republished it for this
    # time. Noise is a median fourth difference over this size: a noise-free wall has 2e-6 m.
    max_repeat_ns: int = SECOND // 2
    min_roughness: float = 1e-4
    warning_delay_ns: int = 2 * SECOND  # over the period of a 1 Hz sensor that is republished
    # Of a longer array, such as a point cloud, only about `sampled_rows` are copied and compared.
    max_rows: int = 8192
    sampled_rows: int = 1024
    max_source_count: int = 1024  # bounds the memory if a driver varies its frame names


PARAMETERS = FreezeParameters()
_SCALAR_TYPES = float, str, int, bytes, np.generic, type(None)
_MUTABLE_TYPES = np.ndarray, list, dict
# A driver may recompute these for each message while its reading is frozen.
_METADATA_FIELDS = "stamp", "time_increment", "time_offset", "covariance", "variance", "status"


class Anchor(NamedTuple):
    """An `observation` for states measured from `origin`, and the global `estimate` after it."""

    observation: Observation
    origin: tuple[float, float]
    estimate: PoseEstimate
    is_localized: bool


class SourceHistory:
    """One source's current reading, and how often its readings have repeated during motion."""

    def __init__(self, topic: str, name: str, payload: list[Any], sample: MotionSample) -> None:
        self.topic, self.name, self.sample = topic, name, sample
        self.anchor: Anchor | None = None
        self.payload = self.previous_payload = payload
        self.change_count = self.past_repeat_count = 0
        self._start_reading(sample)

    @property
    def needs_anchor(self) -> bool:
        """Repeats drag the estimate, so they replace only an anchor that had no accepted pose."""
        return not (self.repeat_count and self.anchor and self.anchor.is_localized)

    def is_repeat(self, payload: list[Any]) -> bool:
        """An array may also equal the previous reading, as from a driver with two buffers."""
        return all(map(_is_equal, self.payload, payload)) or (
            all(map(_is_equal, self.previous_payload, payload)) and _count_array_values(payload) > 0
        )

    def check_frozen(self) -> None:
        if self.is_frozen:
            detail = f"{self.name} repeats one reading with new stamps"
            raise UnusableError("frozen", f"{detail}; restart its driver")

    def record_change(self, payload: list[Any], sample: MotionSample) -> None:
        self.past_repeat_count += 1 if self.is_frozen else self.repeat_count
        self.change_count += 1
        self.previous_payload, self.payload = self.payload, payload
        self._start_reading(sample)

    def _start_reading(self, sample: MotionSample) -> None:
        self.start_stamp, self.repeat_count, self.log_likelihood_ratio = sample.stamp, 0, 0.0
        self.is_frozen = False
        self.motion: PoseEstimate | None = None  # of the base, since the reading first arrived


class FreezeDetector:
    """A sequential test on each source: a topic, and string fields such as frame and beacon.

    `get_calibration` returns the mean of the state rows after the pose.
    """

    def __init__(self, motion: MotionModel, get_calibration: Callable[[], Values]) -> None:
        self._motion, self._get_calibration = motion, get_calibration
        self._sources: dict[tuple[object, ...], SourceHistory] = {}
        self._field_names: dict[type, list[str]] = {}
        self._last_records: dict[str, tuple[object, int]] = {}  # by topic: identity and index

    def check_measurement(self, measurement: Measurement, sample: MotionSample) -> SourceHistory:
        """Return the measurement's source, or raise `UnusableError` if that is frozen."""
        labels, payload = self._split_fields(measurement)
        # Records of one message that no string distinguishes are distinguished by their index.
        identity, index = self._last_records.get(measurement.topic, (None, 0))
        index = index + 1 if identity == (measurement.stamp, labels) else 0
        self._last_records[measurement.topic] = (measurement.stamp, labels), index
        if (source := self._sources.get((labels, index))) is None:
            if len(self._sources) >= PARAMETERS.max_source_count:
                del self._sources[next(iter(self._sources))]
            details = ", ".join(repr(label) for label in labels[1:] if label)
            name = measurement.topic + (f" ({details})" if details else "")
            source = SourceHistory(measurement.topic, name, payload, sample)
            self._sources[labels, index] = source
        elif not source.is_repeat(payload):
            source.record_change(payload, sample)
        elif not source.is_frozen:
            self._test_repeat(source, sample)
        source.sample = sample
        source.check_frozen()
        return source

    def check_motion_input(self, measurement: Measurement) -> None:
        """Raise `UnusableError` for a repeat that a `MotionEstimator` would take for a standstill.

        It precedes `check_measurement`, which records the reading.
        """
        labels, payload = self._split_fields(measurement)
        source = self._sources.get((labels, 0))
        if (
            source is not None
            and measurement.stamp - source.start_stamp > PARAMETERS.max_repeat_ns
            and source.is_repeat(payload)
        ):
            source.is_frozen = source.is_frozen or any(map(_has_noise, payload))
            source.check_frozen()

    def get_warnings(self, stamp: int) -> list[str]:
        """Name the sources that are frozen, and still publishing at `stamp` (ns)."""
        delay_ns = PARAMETERS.warning_delay_ns
        names = [
            source.name
            for source in self._sources.values()
            if source.is_frozen
            and source.sample.stamp - source.start_stamp > delay_ns
            and stamp - source.sample.stamp < source.sample.stamp - source.start_stamp
        ]
        return [
            f"{name} is frozen: it repeats one reading with new stamps; restart its driver"
            for name in dict.fromkeys(names)
        ]

    def _split_fields(self, measurement: Measurement) -> tuple[tuple[str, ...], list[Any]]:
        """Return the strings, and a copy of the other values except the stamp."""
        if (names := self._field_names.get(type(measurement))) is None:
            # A subclass that is not itself a dataclass has its values in `__dict__`.
            found = [field.name for field in fields(measurement)]
            found += getattr(measurement, "__dict__", ())
            names = [name for name in dict.fromkeys(found) if name not in _METADATA_FIELDS]
            self._field_names[type(measurement)] = names
        labels: list[str] = []
        payload: list[Any] = []
        for name in names:
            if isinstance(value := getattr(measurement, name, None), str):
                labels.append(value)
            elif isinstance(value, np.ndarray) and value.ndim and len(value) > PARAMETERS.max_rows:
                payload.append(value[:: len(value) // PARAMETERS.sampled_rows | 1].copy())
            else:
                payload.append(value.copy() if isinstance(value, _MUTABLE_TYPES) else value)
        return tuple(labels), payload

    def _test_repeat(self, source: SourceHistory, sample: MotionSample) -> None:
        """Add −log P(repeat | working sensor) to the source's ratio, if a change was expected."""
        increment, anchor = source.sample.get_increment(sample), source.anchor
        step = math.hypot(*increment.start.get_relative_pose(increment.end))
        is_empty = any(_is_sequence(value) and not len(value) for value in source.payload)
        if step <= PARAMETERS.min_speed * increment.duration_s or is_empty:
            return
        if increment.unmeasured_s:  # A predicted motion is no evidence.
            return
        source.repeat_count += 1
        if anchor is None:
            return
        start = PoseEstimate(Pose(), Covariance(aa=anchor.estimate.covariance.aa))
        source.motion = self._motion.predict(source.motion or start, increment)
        value_count = sum(map(_count_changed_values, source.previous_payload, source.payload))
        value_count = value_count or _count_array_values(source.payload) or 1
        min_decrease = max(PARAMETERS.single_value_decrease / value_count, PARAMETERS.min_decrease)
        if self._compute_likelihood_decrease(anchor, source.motion) > min_decrease:
            # Laplace's rule of succession, for each of the values that changed last time.
            repeat_count = source.past_repeat_count
            probability = (repeat_count + 1) / (repeat_count + source.change_count + 2)
            source.log_likelihood_ratio -= value_count * math.log(probability)
            self._test_topic(source.topic)

    def _test_topic(self, topic: str) -> None:
        """Sum the evidence of the sources on `topic`, which share a driver, as beacons do."""
        sources = [s for s in self._sources.values() if s.topic == topic and not s.is_frozen]
        if sum(s.log_likelihood_ratio for s in sources) > consistency.PARAMETERS.cusum_threshold:
            for source in sources:
                is_unusual = source.repeat_count > source.past_repeat_count
                source.is_frozen = source.log_likelihood_ratio > 0 or is_unusual

    def _compute_likelihood_decrease(self, anchor: Anchor, motion: PoseEstimate) -> float:
        """Return how much the smallest plausible `motion` lowers the anchor's log-likelihood."""
        (x, y, yaw), covariance = anchor.estimate
        variances = motion.covariance.xx, motion.covariance.yy, motion.covariance.aa - covariance.aa
        margins = PARAMETERS.odometry_sigmas * np.sqrt(np.maximum(variances, 0))
        certain = Pose(*(motion.pose - np.clip(motion.pose, -margins, margins)).tolist())
        pose = Pose(x - anchor.origin[0], y - anchor.origin[1], yaw)
        calibration = self._get_calibration()
        states = np.c_[np.r_[pose, calibration], np.r_[pose.compose(certain), calibration]]
        before, after = anchor.observation.log_likelihood(states.astype(np.float32)).tolist()
        return float(before - after)


def _is_equal(first: Any, second: Any) -> bool:
    """As `_count_changed_values` being 0, but far faster on arrays that differ."""
    if type(first) is type(second) is np.ndarray and first.tobytes() != second.tobytes():
        return False
    return not _count_changed_values(first, second)


def _has_noise(value: object) -> bool:
    """Return whether `value` is a float array that is rougher than samples of a smooth curve."""
    if not (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
        return False
    differences = abs(np.diff(value[np.isfinite(value)], 4))
    return bool(np.count_nonzero(differences > PARAMETERS.min_roughness) > len(differences) / 2)


def _count_array_values(payload: list[Any]) -> int:
    return sum(value.size for value in payload if isinstance(value, np.ndarray))


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _count_changed_values(first: Any, second: Any) -> int:
    """Count the scalars that differ. NaN equals NaN, and an object of unknown type differs."""
    if isinstance(first, _SCALAR_TYPES):
        is_equal = type(first) is type(second) and (
            first == second or (first != first and second != second)
        )
        return int(not is_equal)
    if type(first) is not type(second):
        return 1
    if isinstance(first, np.ndarray):
        if first.dtype.kind not in "biufc":
            return 1
        if first.shape != second.shape:  # as from a driver that omits points without a return
            return max(second.size, 1)
        return int(np.count_nonzero((first != second) & ((first == first) | (second == second))))
    if is_dataclass(first):
        first, second = ([getattr(v, f.name) for f in fields(v)] for v in (first, second))
    elif isinstance(first, dict):
        first, second = [*first.items()], [*second.items()]
    if not isinstance(first, list | tuple) or len(first) != len(second):
        return 1
    return sum(map(_count_changed_values, first, second))
