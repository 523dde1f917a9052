"""Decides whether residuals mean a moved landmark or a wrong pose."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pf_localization.models import consistency
from pf_localization.models.landmarks.parameters import PARAMETERS
from pf_localization.models.noise_estimation import Array


@dataclass(slots=True)
class Conflict:
    """A run of `count` detections of one landmark, the last `offset_m` from its listed position."""

    start_s: float
    end_s: float
    count: int = 0
    offset_m: float = 0.0


@dataclass(slots=True)
class Isolation:
    """A landmark that is not used until `remaining_count` consecutive detections have agreed."""

    offset_m: float
    remaining_count: float


class IdentifiedMonitor:
    """A vote among landmarks with ids. A wrong pose contradicts all, and a moved landmark one.

    Attributes:
        isolated: The landmarks that others have outvoted, by name.
        suspects: Those that have alone caused a fault. They cannot start a track by themselves.
    """

    def __init__(self) -> None:
        self.isolated: dict[str, Isolation] = {}
        self.suspects: dict[str, float] = {}  # with their offsets (m)
        self._isolated_before: set[str] = set()
        self.reset_tracking()

    def reset_tracking(self) -> None:
        self._agreement_times_s: dict[str, float] = {}
        self._conflicts: dict[str, Conflict] = {}

    @property
    def agreeing_count(self) -> int:
        """The number of landmarks whose last detection on this track has agreed."""
        return len(self._agreement_times_s)

    def record_detections(self, time_s: float, results: Iterable[tuple[str, bool, float]]) -> bool:
        """Apply one message's names, agreements and offsets (m). Return if it confirms the pose."""
        agreeing, conflicting = set(), {}
        for name, agrees, offset_m in results:
            if agrees:
                agreeing.add(name)
            else:
                conflicting[name] = offset_m
        has_duplicate = bool(agreeing & conflicting.keys())
        for name in agreeing - conflicting.keys():
            self._record_agreement(name, time_s)
        for name, offset_m in conflicting.items():
            self._record_conflict(name, time_s, offset_m)
            if has_duplicate and name in agreeing and name not in self.isolated:
                self._agreement_times_s[name] = time_s
        if self._conflicts:
            self._isolate_outvoted(time_s)
        votes = len(agreeing - self.isolated.keys())
        return votes > 0 and (
            not self._conflicts or self.agreeing_count > len(self._get_persistent_conflicts())
        )

    def detect_fault(self, time_s: float) -> int:
        """Return the number of landmarks that refute the pose, or 0 if it stands."""
        conflicts = self._get_persistent_conflicts()
        if sum(run.count for run in conflicts.values()) < consistency.PARAMETERS.min_fault_count:
            return 0
        start_s = min(run.start_s for run in conflicts.values())
        if self._count_agreeing_since(start_s) >= len(conflicts):
            return 0
        if len(conflicts) == 1:
            ((name, run),) = conflicts.items()
            is_pending = time_s - start_s < PARAMETERS.conflict_timeout_s
            if is_pending and run.offset_m < PARAMETERS.max_displacement_m:
                return 0
            self.suspects[name] = run.offset_m
        return len(conflicts)

    def isolate_suspects(self) -> None:
        """Other landmarks have restored the pose that the suspects contradicted."""
        for name, offset_m in list(self.suspects.items()):
            self._isolate_landmark(name, offset_m)

    def forget_landmark(self, name: str) -> None:
        """Discard the state of a landmark whose entry in the map has changed."""
        for table in self.isolated, self.suspects, self._conflicts, self._agreement_times_s:
            table.pop(name, None)
        self._isolated_before.discard(name)

    def get_warnings(self) -> list[str]:
        return [
            f"landmark {name!r} is detected {isolation.offset_m:.2f} m from its listed position, "
            "and is not used; correct the landmark file, or remove a second tag with this id"
            for name, isolation in self.isolated.items()
        ] + [
            f"landmark {name!r} contradicts the pose by {offset_m:.2f} m, so it or the robot has "
            "been moved; drive to another landmark, or publish an initial pose"
            for name, offset_m in self.suspects.items()
        ]

    def _record_agreement(self, name: str, time_s: float) -> None:
        if isolation := self.isolated.get(name):
            isolation.remaining_count -= 1
            if isolation.remaining_count > 0:
                return
            del self.isolated[name]
        self._agreement_times_s[name] = time_s
        self._conflicts.pop(name, None)
        self.suspects.pop(name, None)

    def _record_conflict(self, name: str, time_s: float, offset_m: float) -> None:
        if isolation := self.isolated.get(name):
            isolation.offset_m = offset_m
            isolation.remaining_count = max(isolation.remaining_count, PARAMETERS.readmission_count)
            return
        run = self._conflicts.setdefault(name, Conflict(time_s, time_s))
        run.end_s, run.count, run.offset_m = time_s, run.count + 1, offset_m
        if run.count >= PARAMETERS.min_conflict_count:
            self._agreement_times_s.pop(name, None)

    def _isolate_outvoted(self, time_s: float) -> None:
        """Blame a landmark if the others are a majority, and have agreed since its run began."""
        conflict_count = max(len(self._get_persistent_conflicts()), 1)
        if self.agreeing_count <= conflict_count:
            return
        for name, run in list(self._conflicts.items()):
            if self._count_agreeing_since(run.start_s) < conflict_count:
                continue
            if run.count >= consistency.PARAMETERS.min_fault_count:
                self._isolate_landmark(name, run.offset_m)
            elif time_s - run.end_s > PARAMETERS.conflict_timeout_s:
                del self._conflicts[name]

    def _isolate_landmark(self, name: str, offset_m: float) -> None:
        """A second isolation is permanent: two tags with one id alternate."""
        count = math.inf if name in self._isolated_before else PARAMETERS.readmission_count
        self.forget_landmark(name)
        self.isolated[name] = Isolation(offset_m, count)
        self._isolated_before.add(name)

    def _get_persistent_conflicts(self) -> dict[str, Conflict]:
        min_count = PARAMETERS.min_conflict_count
        return {name: run for name, run in self._conflicts.items() if run.count >= min_count}

    def _count_agreeing_since(self, start_s: float) -> int:
        return sum(time_s >= start_s for time_s in self._agreement_times_s.values())


class AnonymousMonitor:
    """Tests how many anonymous detections match a landmark. At a wrong pose, each does by chance.

    `match_fraction` of them usually match at the right pose, which is the test for a confirmation.
    Clutter comes in bursts, so the CUSUM `evidence` of a wrong pose expects only the minimum.
    """

    def __init__(self) -> None:
        self.match_fraction = float(np.mean(PARAMETERS.match_fraction_bounds))
        self.evidence = 0.0

    def record_matches(self, is_match: NDArray[np.bool_], chances: Array) -> bool:
        """Apply one message, whose detections have these `chances` (n,) of a coincidence.

        Return whether it confirms the pose.
        """
        (lower, upper), fraction = PARAMETERS.match_fraction_bounds, self.match_fraction
        match_chances, miss_count = chances[is_match].tolist(), int((~is_match).sum())
        ratio = _compute_log_likelihood_ratio(match_chances, miss_count, lower)
        limit = consistency.MAX_LOG_LIKELIHOOD_RATIO
        self.evidence = max(self.evidence + max(min(ratio, limit), -limit), 0.0)
        is_confirmed = (
            _compute_log_likelihood_ratio(match_chances, miss_count, fraction) < 0
            and self.evidence < consistency.PARAMETERS.cusum_threshold / 2
        )
        if is_confirmed:
            fraction += PARAMETERS.match_fraction_gain * (float(is_match.mean()) - fraction)
            self.match_fraction = min(max(fraction, lower), upper)
        return is_confirmed


def _compute_log_likelihood_ratio(chances: list[float], miss_count: int, fraction: float) -> float:
    """Return the evidence of a wrong pose, if a `fraction` of the detections are of landmarks.

    `chances` are those of the detections that match. The filter can hold a wrong pose on one
    landmark, so the best match may cancel the evidence of misses, but not outweigh it.
    """
    ratios = [-math.log(1 - fraction + fraction / min(chance, 1.0)) for chance in chances]
    total = sum(ratios) - miss_count * math.log(1 - fraction)
    return min(total - min(ratios), max(total, 0.0)) if miss_count and ratios else total
