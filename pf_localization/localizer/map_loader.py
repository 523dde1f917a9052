"""Map preparation on an executor, while the previous map stays in use."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from pf_localization.errors import UnusableError
from pf_localization.models.maps.distance_field import GridDistanceField, validate_map
from pf_localization.models.maps.map_set import MapSet
from pf_localization.models.maps.voxel_map import VoxelMap, validate_point_cloud_map
from pf_localization.models.records import OccupancyMap, PointCloudMap
from pf_localization.settings import setting

logger = logging.getLogger("pf_localization")

SourceMap = OccupancyMap | PointCloudMap
PreparedMap = GridDistanceField | VoxelMap
P = ParamSpec("P")
T = TypeVar("T")

_SPARSE_MAP_WARNING = (
    "the 3D map's points are over 0.7 m apart, so the pose may be wrong by a metre; export the map "
    "with a voxel size of at most 0.3 m"
)


@dataclass(frozen=True)
class MapSettings:
    """Map"""

    first_map_only: bool = setting(False, "Ignore every map after the first.")


class InlineExecutor(Executor):
    """Runs each job in the calling thread, which keeps a replay deterministic."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


class MapLoader:
    """Prepares a grid and a 3D map independently. `blocked_seconds` sums the time in `load_map`.

    `jobs` are the preparations in progress with their topics, by the name of their `MapSet` field.
    """

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self.jobs: dict[str, tuple[Future[PreparedMap | UnusableError], str]] = {}
        self.blocked_seconds = 0.0

    def load_map(self, source: SourceMap, maps: MapSet, settings: MapSettings) -> None:
        """Start preparing `source`, replacing a pending one of its kind. Raises `UnusableError`."""
        name = "grid" if isinstance(source, OccupancyMap) else "voxels"
        if settings.first_map_only and (getattr(maps, name) or name in self.jobs):
            raise UnusableError("not the first map", "first_map_only is set")
        if isinstance(source, OccupancyMap):
            validate_map(source)
        else:
            validate_point_cloud_map(source)
        if name in self.jobs:
            self.jobs[name][0].cancel()
        start_time = time.perf_counter()
        job = self._executor.submit(_prepare_map, source, getattr(maps, name))
        self.jobs[name] = job, source.topic
        self.blocked_seconds += time.perf_counter() - start_time

    def pop_results(self, maps: MapSet, on_drop: Callable[[str, UnusableError], None]) -> MapSet:
        """Return `maps`, or a copy with the new maps that are ready. Failures go to `on_drop`."""
        for name in [name for name, (job, _) in self.jobs.items() if job.done()]:
            job, topic = self.jobs.pop(name)
            if isinstance(result := job.result(), UnusableError):
                on_drop(topic, result)
            elif isinstance(result, VoxelMap) and result is not maps.voxels:
                logger.info("using a 3D map of %d voxels", len(result.source.points))
                if result.is_too_sparse:
                    logger.warning(_SPARSE_MAP_WARNING)
                maps = maps._replace(voxels=result)
            elif isinstance(result, GridDistanceField) and result is not maps.grid:
                logger.info("using a map of %d by %d cells", *result.source.cells.shape[::-1])
                maps = maps._replace(grid=result)
        return maps


def _prepare_map(source: SourceMap, current: PreparedMap | None) -> PreparedMap | UnusableError:
    digest = source.digest  # computed and cached here, off the caller's thread
    if current and current.source.digest == digest:
        return current
    try:
        return GridDistanceField(source) if isinstance(source, OccupancyMap) else VoxelMap(source)
    except MemoryError:
        return UnusableError("out of memory", "crop the map, or make it coarser")
    except UnusableError as error:
        return error.with_traceback(None)
