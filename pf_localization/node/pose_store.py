"""Persistence of the last valid pose: in memory across a cleanup, in a file across a restart."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from pf_localization.errors import InputError
from pf_localization.formats.node_settings import NodeSettings
from pf_localization.formats.pose_file import SavedPose, read_pose, select_amcl_format, write_pose
from pf_localization.formats.yaml_file import expand_home_directory
from pf_localization.localizer import Localizer
from pf_localization.localizer.outputs import Estimate
from pf_localization.models.records import InitialPose, OccupancyMap, PointCloudMap
from pf_localization.node.rate_limiter import RateLimiter

log = logging.getLogger(__name__)


class PoseStore:
    """Stores the last valid pose and passes it to a new localizer as an unconfirmed hypothesis.

    With `is_amcl`, a new file is written in AMCL's format unless its name ends in `.json`.
    """

    def __init__(self, *, is_amcl: bool = False) -> None:
        self._is_amcl = is_amcl
        self.last_pose: SavedPose | None = None
        self.write_error = ""
        self._pending_pose: SavedPose | None = None
        self._last_write: tuple[Path, SavedPose] | None = None
        self._rate_limiter = RateLimiter()
        self._write_executor = ThreadPoolExecutor(1)  # fsync can take 1 s on an SD card.
        self._write_future: Future[None] | None = None

    def load_pose(self, settings: NodeSettings) -> None:
        """Select the pose to restore: the one from before the cleanup, or else the saved file's."""
        self._pending_pose = None if settings.always_reset_initial_pose else self.last_pose
        if (
            self.last_pose is None
            and settings.saved_pose_filepath
            and settings.initialize_at_saved_pose
        ):
            try:
                self._pending_pose = read_pose(_get_file_path(settings))
            except InputError as error:
                log.warning("%s", error)

    def restore_pose(
        self, localizer: Localizer, new_map: OccupancyMap | PointCloudMap | None = None
    ) -> None:
        """Feed the loaded pose to `localizer` once `new_map` matches its map digest, if it has one.

        A pose from a 3D map waits for a 3D map, whether or not there is a grid too.
        """
        if (saved_pose := self._pending_pose) is None:
            return
        digest = saved_pose.cloud_map_digest or saved_pose.map_digest
        if saved_pose.cloud_map_digest and not isinstance(new_map, PointCloudMap):
            return
        if digest != "" and new_map is None:
            return
        if localizer.has_tracked or localizer.state == "tracking":
            self._pending_pose = None  # An explicit initial pose takes precedence.
        elif new_map is not None and digest is not None and digest != new_map.digest:
            log.warning(
                "the saved pose is from another map (digest %r, expected %r); ignoring it",
                digest,
                new_map.digest,
            )
        else:
            self._pending_pose = None
            log.info("checking the saved pose: x %.2f, y %.2f, yaw %.2f", *saved_pose.pose)
            pose, covariance, frame, _, z, _ = saved_pose
            localizer.feed(InitialPose(0, pose, covariance, frame, False, "saved pose", z))

    def record_estimate(self, estimate: Estimate, localizer: Localizer) -> None:
        """Store `estimate` as `last_pose` if its state is `tracking` or `coasting`."""
        if estimate.state in ("tracking", "coasting"):
            grid, cloud_map = localizer.map, localizer.point_cloud_map
            self.last_pose = SavedPose(
                estimate.pose,
                estimate.covariance,
                localizer.global_frame,
                grid.digest if grid else "",
                estimate.elevation.z if estimate.elevation else 0.0,
                cloud_map.digest if cloud_map else "",
            )

    def save_pose(self, settings: NodeSettings, *, blocking: bool = False) -> None:
        """Write `last_pose` asynchronously at up to `save_pose_rate`, or at once if `blocking`."""
        last_pose, rate = self.last_pose, settings.save_pose_rate
        if not settings.saved_pose_filepath or rate <= 0:
            self.write_error = ""
            return
        if last_pose is None or (_get_file_path(settings), last_pose) == self._last_write:
            return
        is_idle = self._write_future is None or self._write_future.done()
        if blocking or (is_idle and self._rate_limiter.try_acquire(rate)):
            self._write_future = self._write_executor.submit(
                self._write_file, _get_file_path(settings), last_pose
            )
            if blocking:
                self._write_future.result()

    def _write_file(self, path: Path, saved_pose: SavedPose) -> None:
        try:
            default = self._is_amcl and path.suffix != ".json"
            write_pose(path, saved_pose, amcl_format=select_amcl_format(path, default=default))
        except InputError as error:
            self._last_write, self.write_error = None, str(error)
        else:
            self._last_write, self.write_error = (path, saved_pose), ""


def _get_file_path(settings: NodeSettings) -> Path:
    return expand_home_directory(settings.saved_pose_filepath)
