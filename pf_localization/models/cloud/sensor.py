"""The sensor model of point clouds on a 3D map: it validates clouds, and schedules updates."""

from collections.abc import Callable

from pf_localization.models.cloud.frame import CloudFrame
from pf_localization.models.cloud.global_search import CloudLocalizer
from pf_localization.models.cloud.motion_estimator import CloudMotionEstimator
from pf_localization.models.cloud.observation import CloudObservation
from pf_localization.models.cloud.poses import extract_elevation
from pf_localization.models.cloud.preprocessing import validate_cloud
from pf_localization.models.cloud.projection import ProjectingSensor
from pf_localization.models.cloud.state import CloudSourceState, CloudState
from pf_localization.models.cloud.track import CloudTrack
from pf_localization.models.context import Context, UpdateContext
from pf_localization.models.geometry import (
    UNKNOWN_ELEVATION_VARIANCES,
    Elevation,
    Pose,
    Transform3D,
)
from pf_localization.models.lidar.state import LidarSettings, check_lidar_count
from pf_localization.models.maps.voxel_map import SurfelPyramid
from pf_localization.models.records import PointCloud, Scan
from pf_localization.models.sensor import Observation


class CloudSensor(ProjectingSensor):
    """All 3D lidars and depth cameras, identified by topic and frame.

    Without a 3D map, their clouds become scans.
    """

    resolution = 0.05
    global_localizer = CloudLocalizer()

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._state = CloudState(context.random)
        self._lidars: dict[tuple[str, str], CloudSourceState] = {}
        self.motion_estimator: CloudMotionEstimator = CloudMotionEstimator(self)
        self.configure(context)

    @property
    def track(self) -> CloudTrack | None:
        return self._state.track

    def configure(self, context: Context) -> None:
        if context.maps.voxels is not self.context.maps.voxels:
            self.reset_tracking()
        self.context, self.converted_type = context, None if context.maps.voxels else Scan

    def reset_tracking(self) -> None:
        self._state.track = None
        self._state.slip_model.reset_tracking()
        self._lidars.clear()

    def request_update(self) -> None:
        for lidar in self._lidars.values():
            lidar.forced_update_count = max(lidar.forced_update_count, 1)

    def set_initial_height(self, height_m: float) -> None:
        self._state.height_m = height_m

    def get_elevation(self, pose: Pose) -> Elevation | None:
        if (track := self._state.track) is None:
            return Elevation(self._state.height_m, variances=UNKNOWN_ELEVATION_VARIANCES)
        return extract_elevation(track.lift_pose(pose), self._state.variances)

    def get_surfels(self) -> SurfelPyramid | None:
        return self.context.maps.voxels.surfels if self.context.maps.voxels else None

    def get_expected_ratio(self, cloud: PointCloud) -> float:
        """Return the recent inlier ratio of the lidar that measured `cloud`."""
        return self._get_lidar(cloud).monitor.recent_inlier_ratio

    def create_frame(
        self,
        cloud: PointCloud,
        mount: Transform3D,
        get_relative_motion: Callable[[int, float], Pose],
    ) -> CloudFrame:
        validate_cloud(cloud)
        settings = self.context.settings.of(LidarSettings)
        return CloudFrame(cloud, mount, get_relative_motion, settings)

    def observe(self, cloud: PointCloud, update: UpdateContext, /) -> Observation | None:
        voxels = self.context.maps.voxels
        assert voxels is not None  # or the cloud would have been converted
        lidar, state = self._get_lidar(cloud), self._state
        settings = self.context.settings.of(LidarSettings)
        if update.predicted is None:
            state.track = None
        elif not lidar.is_update_scheduled(cloud.stamp, update.odometry, settings):
            return None
        latest, measured = self.motion_estimator.latest, None
        if latest is not None and latest.cloud is cloud:
            frame = latest.frame
            if latest.track is state.track:
                measured = latest.match, latest.is_measured
        else:
            frame = self.create_frame(cloud, update.mount, update.get_relative_motion)
        observation = CloudObservation(frame, voxels, update, state, lidar, measured)
        lidar.stamp, lidar.odometry = cloud.stamp, update.odometry
        lidar.forced_update_count -= update.predicted is not None and lidar.forced_update_count > 0
        return observation

    def _get_lidar(self, cloud: PointCloud) -> CloudSourceState:
        if (key := (cloud.topic, cloud.sensor_frame)) not in self._lidars:
            check_lidar_count(len(self._lidars), cloud.sensor_frame)
            self._lidars[key] = CloudSourceState(0, Pose())
        return self._lidars[key]
