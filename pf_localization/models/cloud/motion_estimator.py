"""A 3D lidar as the robot's odometry."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pf_localization.models.cloud.frame import CloudFrame
from pf_localization.models.cloud.local_search import Spread
from pf_localization.models.cloud.parameters import PARAMETERS
from pf_localization.models.cloud.track import CloudTrack, TrackedMatch
from pf_localization.models.geometry import Pose, Transform3D
from pf_localization.models.records import SECOND, PointCloud

if TYPE_CHECKING:
    from pf_localization.models.cloud.sensor import CloudSensor

_STEP_WINDOW_NS = SECOND // 10  # over which the caller averages the velocity


class MeasuredCloud(NamedTuple):
    """A `cloud`, its `frame`, and its `match` on `track`, for the observation to reuse."""

    cloud: PointCloud
    frame: CloudFrame
    track: CloudTrack
    match: TrackedMatch
    is_measured: bool


class CloudMotionEstimator:
    """A `MotionEstimator`. While the pose is known, the match on the static map gives the motion.

    That saves a second registration, and does not drift. Otherwise the last clouds are the map.
    """

    def __init__(self, sensor: "CloudSensor") -> None:
        self._sensor = sensor
        self.latest: MeasuredCloud | None = None
        self._local_track: CloudTrack | None = None
        self._stamp, self._has_velocity = 0, False
        # For deskewing. It is smoothed, or else its error would alternate from cloud to cloud.
        self._twist = Pose()
        # The odometry at the last measured cloud, and the stamp of the last step in it: a large
        # correction of dead reckoning, which makes the next predicted velocity far too high.
        self._measured_odometry: Pose | None = None
        self._step_stamp: int | None = None

    def estimate_motion(
        self, cloud: PointCloud, mount: Transform3D, start: Pose, predicted: Pose
    ) -> tuple[Pose, bool]:
        sensor, duration_s = self._sensor, (cloud.stamp - self._stamp) / SECOND

        def get_relative_motion(_: int, sweep_s: float) -> Pose:
            return self._twist.integrate_twist(sweep_s)

        frame = sensor.create_frame(cloud, mount, get_relative_motion)
        if self._step_stamp is not None and 0 <= self._stamp - self._step_stamp < _STEP_WINDOW_NS:
            predicted, self._has_velocity = Pose(), False
        self._stamp, odometry = cloud.stamp, start.compose(predicted)
        if track := sensor.track:
            self._local_track, static_map = None, sensor.get_surfels()
        else:
            track = self._local_track = self._local_track or CloudTrack(np.eye(3, 4), odometry)
            static_map = None
        pose, spread = track.predict_pose(odometry), self._compute_spread(abs(duration_s))
        result = track.match_cloud(
            frame, pose, spread, static_map, sensor.get_expected_ratio(cloud)
        )
        match = result.selected
        is_measured = match is not None and match.is_constrained
        self.latest = MeasuredCloud(cloud, frame, track, result, is_measured)
        self._has_velocity = is_measured or (self._has_velocity and match is not None)
        matched = match.constrain_pose(pose) if match else pose
        increment = predicted.compose(pose.get_relative_pose(matched))
        was_dead_reckoned = self._measured_odometry not in (None, start)
        if was_dead_reckoned and math.dist(matched[:2], pose[:2]) > PARAMETERS.basin[0]:
            self._step_stamp = cloud.stamp
        if is_measured and duration_s > 0:
            self._measured_odometry = start.compose(increment)
            gain = min(PARAMETERS.twist_gain * duration_s, 0.5)
            rates = zip(self._twist, increment, strict=True)
            self._twist = Pose(*(rate + gain * (step / duration_s - rate) for rate, step in rates))
        if self._local_track and not track.has_keyframe(frame.source) and not is_measured:
            track.record_pose(frame, pose, odometry)  # Its view may overlap no other lidar's.
        elif self._local_track and match:
            track.record_match(match, matched, start.compose(increment))
        elif self._local_track:
            self._local_track = CloudTrack(np.eye(3, 4), odometry)
            self._local_track.record_pose(frame, Pose(), odometry)
        return increment, is_measured

    def _compute_spread(self, duration_s: float) -> Spread:
        """Return the bounds on the error of the predicted motion, over `duration_s`."""
        speed, yaw_rate = PARAMETERS.max_speed
        forward_m = min(speed * duration_s, PARAMETERS.max_search_distance_m)
        if self._has_velocity:
            forward_m = min(1.5 * PARAMETERS.acceleration_sigma * duration_s**2, forward_m)
        return forward_m, forward_m / 4, min(yaw_rate * duration_s, math.pi / 4)
