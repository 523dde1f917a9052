"""A lidar as the robot's odometry: each scan is matched to the last metres of scans."""

from dataclasses import dataclass

import numpy as np

from pf_localization.models.context import Context
from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.lidar.preprocessing import extract_beams, validate_scan
from pf_localization.models.lidar.scan_odometry import ScanOdometry
from pf_localization.models.lidar.state import MAX_LIDAR_COUNT, LidarSettings
from pf_localization.models.maps.local_map import Keyframe, Surfaces
from pf_localization.models.records import SECOND, Scan


@dataclass(frozen=True)
class MotionEstimatorParameters:
    beam_count: int = 360
    acceleration_sigma: float = 2.0  # m/s², by which the constant velocity errs
    # Between the walls of a corridor, fewer normals than this have this cosine with its axis.
    min_constraint: int = 1
    min_cosine: float = 0.35  # 5 σ of a normal's noise
    # After a longer gap a new local map starts: for regular stamps, and for stamps in bursts.
    max_gaps_s: tuple[float, float] = 1.5, 4.0
    # Stamps are arrival times, and no measure of the motion, if the intervals' mean deviation over
    # this many scans exceeds this fraction of their mean. Losing one scan in five stays below it.
    interval_count: int = 50
    max_jitter: float = 0.35


PARAMETERS = MotionEstimatorParameters()


@dataclass
class _ScanStream:
    """One lidar's timing."""

    stamp: int
    count: int = 0
    period_s: float = 0.0
    deviation_s: float = 0.0

    @property
    def has_jitter(self) -> bool:
        return self.deviation_s > PARAMETERS.max_jitter * self.period_s

    def add_stamp(self, stamp: int) -> None:
        interval_s, self.stamp = (stamp - self.stamp) / SECOND, stamp
        if 0 < interval_s < PARAMETERS.max_gaps_s[self.has_jitter]:
            self.count = min(self.count + 1, PARAMETERS.interval_count)
            self.period_s += (interval_s - self.period_s) / self.count
            self.deviation_s += (abs(interval_s - self.period_s) - self.deviation_s) / self.count


class ScanMotionEstimator:
    """A `MotionEstimator` for all lidars. It needs no static map, and no global pose."""

    def __init__(self, context: Context) -> None:
        self.context, self._odometry = context, ScanOdometry()
        self._stamp, self._increment = 0, Pose()  # of the latest scan
        self.unmeasured_stamp: int | None = None  # of that scan, if it left a direction open
        self.validated_scan: Scan | None = None  # the last to pass `validate_scan`
        self._streams: dict[tuple[str, str], _ScanStream] = {}

    def estimate_motion(
        self, scan: Scan, mount: Transform3D, start: Pose, predicted: Pose
    ) -> tuple[Pose, bool]:
        validate_scan(scan)
        self.validated_scan = scan
        settings = self.context.settings.of(LidarSettings)
        range_limits_m = settings.laser_min_range, settings.laser_max_range
        beams, _ = extract_beams(scan, mount, range_limits_m, PARAMETERS.beam_count, 1.0)
        keyframe = Keyframe(beams.endpoints, beams.sensor_position, 1.0)
        if len(self._streams) > MAX_LIDAR_COUNT:
            self._streams, self._odometry = {}, ScanOdometry()
        key = scan.topic, scan.sensor_frame
        stream = self._streams.setdefault(key, _ScanStream(scan.stamp))
        stream.add_stamp(scan.stamp)
        duration_s, self._stamp = (scan.stamp - self._stamp) / SECOND, scan.stamp
        if not 0 <= duration_s <= PARAMETERS.max_gaps_s[stream.has_jitter]:
            self._odometry = ScanOdometry()
        fallbacks = [Pose(), predicted._replace(yaw=0.0), self._increment]
        if stream.has_jitter:
            predicted, duration_s, fallbacks[-1] = self._increment, stream.period_s, predicted
        odometry = self._odometry
        odometry.pose, odometry.slip_m = start, PARAMETERS.acceleration_sigma * duration_s**2
        motion = odometry.estimate_motion(
            odometry.local_map, keyframe.base_surfaces, [predicted], fallbacks, lambda _: 0.0
        )
        self._increment = motion.increment if motion else Pose()
        increment = motion.increment if motion else predicted
        odometry.add_scan(key, keyframe, increment)
        is_measured = motion is not None and _constrains_position(keyframe.base_surfaces)
        self.unmeasured_stamp = None if is_measured else scan.stamp
        return increment, is_measured


def _constrains_position(surfaces: Surfaces) -> bool:
    """Return whether `min_constraint` points face along the direction that the fewest do."""
    axis = np.sqrt(-np.square(surfaces.normals).sum() + 1e-9j)  # the minor one, by doubled angles
    cosines = abs((surfaces.normals * axis.conjugate()).real) / abs(axis)
    return bool(np.count_nonzero(cosines > PARAMETERS.min_cosine) >= PARAMETERS.min_constraint)
