"""Runs the map search at a rate that its cost allows."""

import math
from collections.abc import Iterable
from concurrent.futures import Executor, Future
from dataclasses import replace
from functools import partial

from pf_localization.models.context import UpdateContext
from pf_localization.models.landmarks.constellation import Constellation
from pf_localization.models.landmarks.detections import Detections
from pf_localization.models.landmarks.parameters import PARAMETERS
from pf_localization.models.landmarks.search import Alignment, SearchResult, search_map


class SearchScheduler:
    """Searches for its `constellation`: on `executor` if landmarks are anonymous, else inline."""

    def __init__(self, executor: Executor | None) -> None:
        self.constellation, self._executor = Constellation(), executor
        self._job: Future[SearchResult] | None = None
        self._result, self._result_time_s = SearchResult(None), -math.inf

    def find_alignment(
        self, detections: Detections, suspects: Iterable[str], update: UpdateContext
    ) -> Alignment | None:
        """Start a search if one is due after `detections`, and return the latest result."""
        landmarks, time_s = detections.landmarks, detections.time_s
        interval_s = max(
            PARAMETERS.search_interval_s,
            PARAMETERS.search_interval_per_hypothesis_s * self._result.hypothesis_count,
        )
        if self._job is None and abs(time_s - self._result_time_s) >= interval_s:
            run_search = partial(
                search_map,
                landmarks,
                [replace(track) for track in self.constellation.tracks],
                {landmarks.indices[name] for name in suspects},
                (update.predicted, update.odometry) if update.predicted else None,
            )
            if self._executor and detections.density:
                self._job = self._executor.submit(run_search)
            else:
                self._result, self._result_time_s = run_search(), time_s
        if self._job is not None and self._job.done():
            self._result, self._result_time_s, self._job = self._job.result(), time_s, None
        return self._result.alignment
