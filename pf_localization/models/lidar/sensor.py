"""The lidar sensor model: it validates scans, and schedules their updates."""

from pf_localization.errors import UnusableError
from pf_localization.models.context import Context, UpdateContext
from pf_localization.models.lidar.correlative_search import (
    CorrelativeLocalizer,
)
from pf_localization.models.lidar.degeneracy import (
    DegeneracyCompensator,
)
from pf_localization.models.lidar.map_validation import MapValidator
from pf_localization.models.lidar.motion_estimator import ScanMotionEstimator
from pf_localization.models.lidar.mount_validation import MountValidator
from pf_localization.models.lidar.observation import ScanObservation
from pf_localization.models.lidar.preprocessing import validate_scan
from pf_localization.models.lidar.state import (
    MAX_LIDAR_COUNT,
    LidarSettings,
    LidarState,
    TrackState,
    check_lidar_count,
)
from pf_localization.models.lidar.surface_depth import SurfaceDepthEstimator
from pf_localization.models.lidar.sweep_timing import SweepTimingEstimator
from pf_localization.models.lidar.track_verification import TrackVerifier
from pf_localization.models.motion.slip import SlipModel
from pf_localization.models.records import Scan
from pf_localization.models.sensor import Observation, Sensor


class LidarSensor(Sensor[Scan]):
    """All lidars, identified by topic and frame."""

    measurement_type, settings_type = Scan, LidarSettings
    resolution = 0.05
    requires_map = requires_heading = True
    global_localizer = CorrelativeLocalizer()

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._is_searching = False  # the last scan had no predicted pose
        verifier = TrackVerifier(is_independent=True)
        self._track = TrackState(SlipModel(), DegeneracyCompensator(), verifier)
        self._surface_depth: SurfaceDepthEstimator | None = None
        self._lidars: dict[tuple[str, str], LidarState] = {}
        # Independent of the pose, and ordered by last use.
        self._calibrations: dict[tuple[str, str], tuple[SweepTimingEstimator, MountValidator]] = {}
        self._map_validator = MapValidator(context.executor)
        self.motion_estimator: ScanMotionEstimator = ScanMotionEstimator(context)

    def configure(self, context: Context) -> None:
        self.context = self.motion_estimator.context = context

    def reset_tracking(self) -> None:
        verifier = TrackVerifier(is_independent=not self._is_searching)
        self._track = TrackState(self._track.slip_model, self._track.compensator, verifier)
        self._track.slip_model.reset_tracking()
        self._lidars.clear()

    def request_update(self) -> None:
        for lidar in self._lidars.values():
            lidar.forced_update_count = max(lidar.forced_update_count, 1)

    def learned(self) -> dict[str, float]:
        values = {
            f"scan_time_direction/{timing.name}": float(timing.direction)
            for timing, _ in self._calibrations.values()
            if timing.is_confirmed
        }
        if self._surface_depth and self._surface_depth.has_thick_walls:
            values["map_surface_depth"] = self._surface_depth.depth_m
        return values

    def warnings(self) -> list[str]:
        return self._map_validator.get_warnings(self.context.maps.grid) + [
            f"lidar {timing.name} has wrong extrinsics: {validator.describe_error()}"
            for timing, validator in self._calibrations.values()
            if validator.error
        ]

    def observe(self, scan: Scan, update: UpdateContext, /) -> Observation | None:
        if scan is not self.motion_estimator.validated_scan:
            validate_scan(scan)
        if (grid := self.context.maps.grid) is None:
            raise UnusableError("no map", "scans require an occupancy map; publish or load one")
        if self._surface_depth is None or self._surface_depth.grid is not grid:
            if self._surface_depth:
                self.reset_tracking()  # The track's evidence is from another map.
            self._surface_depth = SurfaceDepthEstimator(grid)
        self._is_searching = update.predicted is None
        if (key := (scan.topic, scan.sensor_frame)) not in self._lidars:
            check_lidar_count(len(self._lidars), scan.sensor_frame)
            name = "/".join(part.strip("/") for part in key if part)
            calibration = self._calibrations.pop(key, None)
            self._calibrations[key] = calibration or (SweepTimingEstimator(name), MountValidator())
            if len(self._calibrations) > MAX_LIDAR_COUNT:
                del self._calibrations[next(iter(self._calibrations))]
            self._lidars[key] = LidarState(scan.stamp, update.odometry, *self._calibrations[key])
        lidar, settings = self._lidars[key], self.context.settings.of(LidarSettings)
        if self._map_validator.has_cell_fault(grid):
            return None
        range_limits_m = settings.laser_min_range, settings.laser_max_range
        self._map_validator.record_scan(
            scan,
            update,
            self._surface_depth,
            range_limits_m,
            is_verified=self._track.verifier.is_verified,
        )
        if update.predicted and not (
            lidar.is_update_due(scan, update.odometry, settings)
            or self._track.local_tracker.has_slip
        ):
            return None
        observation = ScanObservation(
            scan, update, self._surface_depth, settings, lidar, self._track, self.context.random
        )
        observation.lacks_odometry = scan.stamp == self.motion_estimator.unmeasured_stamp
        return observation
