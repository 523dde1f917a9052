"""Initial poses from settings or messages: their validation, and when they are applied."""

import logging
import math
from dataclasses import dataclass, replace

from pf_localization.errors import UnusableError
from pf_localization.localizer.estimator import Estimator
from pf_localization.localizer.motion_sources import MotionSample
from pf_localization.localizer.odometry_buffer import HISTORY_NS
from pf_localization.localizer.state_machine import Event
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate, wrap_angle
from pf_localization.models.records import SECOND, InitialPose
from pf_localization.settings import setting

logger = logging.getLogger("pf_localization")

_POSITION_BOUNDS = (-1e9, 1e9)  # m
_MAP_SWITCH_WINDOW_NS = 5 * SECOND  # an initial pose this shortly before a new map is for that map


@dataclass(frozen=True)
class InitialPoseSettings:
    """Start"""

    set_initial_pose: bool = setting(
        False, "Start from `initial_pose`, without global localization."
    )
    x: float = setting(
        0.0, "Initial pose.", unit="m", bounds=_POSITION_BOUNDS, name="initial_pose.x"
    )
    y: float = setting(
        0.0, "Initial pose.", unit="m", bounds=_POSITION_BOUNDS, name="initial_pose.y"
    )
    z: float = setting(
        0.0,
        "Initial height, which selects the floor of a 3D map.",
        unit="m",
        bounds=_POSITION_BOUNDS,
        name="initial_pose.z",
    )
    yaw: float = setting(
        0.0, "Initial pose.", unit="rad", bounds=(-1e3, 1e3), name="initial_pose.yaw"
    )
    initial_spread: float = setting(
        0.2,
        "Standard deviation of an initial position that has no covariance.",
        unit="m",
        bounds=(0, 1e6),
    )
    initial_yaw_spread: float = setting(
        0.1,
        "Standard deviation of an initial yaw that has no covariance.",
        unit="rad",
        bounds=(0, 10),
    )
    random_seed: int = setting(
        -1, "Seed of the filter. Negative: a new one, which is logged.", bounds=(-(2**31), 2**53)
    )


class InitialPoseHandler:
    """Applies initial poses, in whichever order the pose, the odometry and the map arrive."""

    def __init__(self, estimator: Estimator) -> None:
        self._estimator = estimator
        self._pending: tuple[InitialPose, PoseEstimate] | None = None  # until there is odometry
        self._last: tuple[InitialPose, PoseEstimate, MotionSample] | None = None

    def add_pose(self, record: InitialPose, global_frame: str) -> None:
        """Validate `record` and hold it for `apply_pending`. Raises `UnusableError`."""
        estimator = self._estimator
        settings = estimator.context.settings.of(InitialPoseSettings)
        self._pending = record, _build_prior(record, global_frame, settings)
        if estimator.source.latest is None:
            event = Event.POSE_ACCEPTED if record.trusted else Event.RESET
            estimator.state_machine.handle_event(event, f"the initial pose is {record.pose}")

    def apply_pending(self) -> None:
        """Apply the held pose at its stamp, or else at the latest motion sample, if any."""
        source = self._estimator.source
        if self._pending is not None and (latest := source.latest) is not None:
            (record, prior), self._pending = self._pending, None
            is_buffered = record.stamp and 0 < latest.stamp - record.stamp < HISTORY_NS
            self._apply_pose(
                record, prior, source.get_sample(record.stamp) if is_buffered else latest
            )

    def discard_poses(self, reason: str) -> None:
        """Forget every initial pose, and start global localization."""
        self._pending = self._last = None
        self._estimator.invalidate_pose(Event.RESET, reason)

    def handle_bag_loop(self) -> None:
        """Start global localization, with the last initial pose as a hypothesis."""
        last = self._last
        self.discard_poses("the clock and the odometry jumped back")
        if last is not None:
            self._pending = replace(last[0], stamp=0, trusted=False), last[1]

    def handle_map_change(self, *, is_first_map: bool) -> None:
        """Discard a pose that is off the new map, and apply a recent initial pose again."""
        estimator, latest = self._estimator, self._estimator.source.latest
        if estimator.tracker is not None and not self._check_on_map(
            estimator.tracker.estimate.pose
        ):
            estimator.invalidate_pose(Event.RESET, "the new map does not contain the pose")
        is_in_use = is_first_map and estimator.state_machine.phase.is_localized
        if self._last and latest and not is_in_use:
            record, prior, sample = self._last
            is_unverified = is_first_map and not record.trusted  # no scan could be matched yet
            if is_unverified or latest.stamp - sample.stamp < _MAP_SWITCH_WINDOW_NS:
                self._apply_pose(record, prior, sample)

    def _apply_pose(self, record: InitialPose, prior: PoseEstimate, sample: MotionSample) -> None:
        estimator, self._last = self._estimator, (record, prior, sample)
        estimator.set_initial_height(record.z if abs(record.z) < 1e9 else 0.0)
        if not self._check_on_map(prior.pose):
            if estimator.tracker is None and estimator.state_machine.phase.is_localized:
                estimator.invalidate_pose(Event.RESET, "the initial pose is off the map")
        elif record.trusted:
            estimator.initialize_pose(prior, sample, f"the initial pose is {record.pose}")
        elif not estimator.state_machine.phase.is_localized:
            estimator.initialize_from_hypothesis(prior, sample)

    def _check_on_map(self, pose: Pose) -> bool:
        """Warn and return False for a pose off the map, unless another sensor can track it."""
        context = self._estimator.context
        maps, beacons = context.maps.lidar_maps, context.maps.beacons
        has_other_sensor = self._estimator.has_map_free_sensor or context.settings.values["datum"]
        if not maps or any(m.contains_pose(pose) for m in maps) or beacons or has_other_sensor:
            return True
        logger.warning("the pose %s is off the map, so it is not used; give one on the map", pose)
        return False


def _build_prior(
    record: InitialPose, global_frame: str, settings: InitialPoseSettings
) -> PoseEstimate:
    """Return the record's pose and covariance. A zero or invalid variance gets the default."""
    if record.frame not in ("", global_frame):
        raise UnusableError(
            "wrong frame", f"it is in {record.frame!r}; give initial poses in {global_frame!r}"
        )
    if not math.hypot(*record.pose) < 1e10:
        raise UnusableError("not finite", f"the pose is {tuple(record.pose)}")
    xx, xy, _, yy, _, aa = record.covariance or Covariance()
    if not (0 < xx < 1e12 and 0 < yy < 1e12):
        xx, xy, yy = settings.initial_spread**2, 0.0, settings.initial_spread**2
    if not abs(xy) < math.sqrt(xx * yy):
        xy = 0.0
    aa = min(aa, math.tau**2) if aa > 0 else settings.initial_yaw_spread**2
    x, y, yaw = record.pose
    return PoseEstimate(Pose(x, y, wrap_angle(yaw)), Covariance(xx, xy, 0.0, yy, 0.0, aa))
