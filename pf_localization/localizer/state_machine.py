"""The localization state: one enum and one transition table, which every output reads."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from pf_localization.localizer.outputs import State
from pf_localization.models.geometry import Covariance
from pf_localization.models.records import SECOND
from pf_localization.settings import setting

logger = logging.getLogger("pf_localization")

BOUND_SIGMAS = math.sqrt(-2 * math.log(0.01))  # the semi-axes of the 99% ellipse
# After `max_coasting_error`, a wide prior also agrees with measurements from another pose. Unless
# the first narrows it again, a second must agree with the updated estimate.
_RESUME_CONFIRMATION_COUNT = 2
_MAX_PERIOD_NS = 11 * SECOND  # of a sensor whose gaps are not outages: 0.1 Hz, with jitter
_FIT_AVERAGE_LENGTH = 10  # measurements, of the exponential moving average behind the quality
_UNTESTED_FIT = 0.5  # of a pose that no measurement has been compared with


@dataclass(frozen=True)
class StateSettings:
    """States"""

    coasting_timeout: float = setting(
        3.0,
        "Time with no measurement that confirms the pose, before `coasting`.",
        unit="s",
        bounds=(0.01, 1e6),
    )
    max_coasting_error: float = setting(
        1.0,
        "Growth of the 99% position bound since the last confirmation, at which `coasting` "
        "becomes `lost`.",
        unit="m",
        bounds=(0, 1e9),
    )
    recovery: bool = setting(
        True, "Report `lost` and relocalize when measurements contradict the pose."
    )


class Phase(Enum):
    """The internal states. Each has a published `state`, and says what can be relied on.

    With `has_valid_particles`, measurements weight the particles. With `is_localized`, the pose
    has been accepted and global localization is not running.
    """

    SEARCHING = "searching", False, False
    CONVERGING = "searching", True, False
    TRACKING = "tracking", True, True
    COASTING = "coasting", True, True
    UNCONFIRMED = "lost", True, True
    AMBIGUOUS = "searching", True, True
    LOST = "lost", False, False
    RECOVERING = "lost", True, False

    def __init__(self, state: State, has_valid_particles: bool, is_localized: bool) -> None:
        self.state: State = state
        self.has_valid_particles, self.is_localized = has_valid_particles, is_localized


class Event(Enum):
    POSE_ACCEPTED = auto()  # an initial pose, or the result of global localization
    PARTICLES_SEEDED = auto()  # from a measurement, or from an unverified pose
    PRIOR_TOO_WIDE = auto()  # for the particles to cover at a sensor's resolution
    CONFIRMATION = auto()  # within `coasting_timeout`
    TIMEOUT = auto()
    BOUND_EXCEEDED = auto()  # after the timeout, by `max_coasting_error`
    AMBIGUITY = auto()
    FAULT = auto()
    RESET = auto()


_LOCALIZED = [phase for phase in Phase if phase.is_localized]
TRANSITIONS: dict[Event, dict[Phase, Phase]] = {
    Event.POSE_ACCEPTED: dict.fromkeys(Phase, Phase.TRACKING),
    Event.PARTICLES_SEEDED: {Phase.SEARCHING: Phase.CONVERGING, Phase.LOST: Phase.RECOVERING},
    Event.PRIOR_TOO_WIDE: dict.fromkeys(_LOCALIZED, Phase.CONVERGING),
    Event.CONFIRMATION: dict.fromkeys(_LOCALIZED, Phase.TRACKING),
    Event.TIMEOUT: dict.fromkeys(_LOCALIZED, Phase.COASTING),
    Event.BOUND_EXCEEDED: dict.fromkeys(_LOCALIZED, Phase.UNCONFIRMED),
    Event.AMBIGUITY: dict.fromkeys(_LOCALIZED, Phase.AMBIGUOUS),
    Event.FAULT: dict.fromkeys(_LOCALIZED, Phase.LOST)
    | {Phase.CONVERGING: Phase.SEARCHING, Phase.RECOVERING: Phase.LOST},
    Event.RESET: dict.fromkeys(Phase, Phase.SEARCHING),
}
"""The next phase, by event and current phase. A pair that is not listed changes nothing."""


class LocalizationStateMachine:
    """Holds the `phase`, and the limits behind `Event.TIMEOUT` and `Event.BOUND_EXCEEDED`."""

    def __init__(self, settings: StateSettings) -> None:
        self.settings = settings
        self.phase = Phase.SEARCHING
        self._confirmed_stamp = 0
        self._silence_start = self._silence_ns = 0  # on the caller's clock
        self._confirmed_covariance = Covariance()
        self._agreement_stamps: tuple[int, ...] = 0, 0, 0  # of the latest confirmations
        self._required_confirmation_count = 0  # positive once the bound has been exceeded
        self._bound_growth_m, self._mean_fit, self._fit_count = 0.0, _UNTESTED_FIT, 0

    @property
    def quality(self) -> float:
        """The recent fit, from 0 to 1. It falls linearly while coasting, and is 0 with no pose."""
        if self.phase is Phase.COASTING and self._bound_growth_m:
            limit_m = max(self.settings.max_coasting_error, self._bound_growth_m)
            return self._mean_fit * (1 - self._bound_growth_m / limit_m)
        return self._mean_fit if self.phase in (Phase.TRACKING, Phase.COASTING) else 0.0

    def record_fit(self, fit: float) -> None:
        """Add a measurement's `fit` to the average behind `quality`."""
        self._fit_count = min(self._fit_count + 1, _FIT_AVERAGE_LENGTH)
        self._mean_fit += (min(fit, 1.0) - self._mean_fit) / self._fit_count

    def handle_event(self, event: Event, reason: str) -> None:
        """Apply the transition table, and log a change of the published state with `reason`."""
        previous, self.phase = self.phase, TRANSITIONS[event].get(self.phase, self.phase)
        if event is Event.POSE_ACCEPTED or not self.phase.is_localized:
            self._required_confirmation_count = 0
        if event is Event.PARTICLES_SEEDED:
            self._mean_fit, self._fit_count = _UNTESTED_FIT, 0
        if self.phase.state != previous.state:
            level = logging.WARNING if self.phase.state == "lost" else logging.INFO
            logger.log(level, "%s (was %s): %s", self.phase.state, previous.state, reason)

    def record_confirmation(self, stamp: int, covariance: Covariance) -> None:
        """Record that the pose was confirmed at `stamp` (ns), and its `covariance` then."""
        if stamp > self._agreement_stamps[-1]:
            self._agreement_stamps = *self._agreement_stamps[1:], stamp
        if self._required_confirmation_count > 1:
            growth_m = _compute_bound_growth(self._confirmed_covariance, covariance)
            if growth_m > self.settings.max_coasting_error:
                self._required_confirmation_count -= 1
                return
        self._confirmed_covariance, self._required_confirmation_count = covariance, 0
        self._bound_growth_m = 0.0
        self.restart_timers(stamp)

    def restart_timers(self, stamp: int) -> None:
        """Measure `coasting_timeout` from `stamp` (ns)."""
        if stamp != self._confirmed_stamp:
            self._confirmed_stamp, self._silence_start, self._silence_ns = stamp, 0, 0

    def record_time(self, now: int) -> None:
        """Measure the time without confirmation on a live caller's clock, `now` (ns).

        Stamps cannot show that all inputs have stopped. The clock is only compared with itself.
        """
        if not 0 < self._silence_start <= now:
            self._silence_start = now
        self._silence_ns = now - self._silence_start

    def check_timeout(
        self,
        stamp: int,
        get_covariance: Callable[[], Covariance] | None = None,
        *,
        resolves_ambiguity: bool = False,
    ) -> None:
        """Choose between tracking, coasting and lost at the motion source's latest `stamp` (ns).

        `get_covariance` predicts the pose's covariance at `stamp`. It is called only after the
        timeout: between the fixes of a fast vehicle, the bound normally grows by metres.
        """
        if not self.phase.is_localized or (
            self.phase is Phase.AMBIGUOUS and not resolves_ambiguity
        ):
            return
        timeout_s, limit_m = self.settings.coasting_timeout, self.settings.max_coasting_error
        gap_ns = max(stamp - self._confirmed_stamp, self._silence_ns)
        has_timed_out = gap_ns > timeout_s * SECOND
        if (
            has_timed_out
            and self._is_overdue(gap_ns)
            and get_covariance
            and not self._required_confirmation_count
        ):
            self._bound_growth_m = _compute_bound_growth(
                self._confirmed_covariance, get_covariance()
            )
            if self._bound_growth_m > limit_m:
                self._required_confirmation_count = _RESUME_CONFIRMATION_COUNT
        if self._required_confirmation_count:
            reason = (
                "no measurement has confirmed the pose, and its 99% position bound has grown by "
                f"over max_coasting_error ({limit_m:g} m)"
            )
            self.handle_event(Event.BOUND_EXCEEDED, reason)
        elif has_timed_out:
            reason = f"no measurement has confirmed the pose for coasting_timeout ({timeout_s:g} s)"
            self.handle_event(Event.TIMEOUT, reason)
        elif self.phase is not Phase.TRACKING:
            self.handle_event(Event.CONFIRMATION, "measurements confirm a single pose")

    def _is_overdue(self, gap_ns: int) -> bool:
        """Return False for a gap like the last two, which is the period of a slow sensor."""
        first, second, third = self._agreement_stamps
        period_ns = min(second - first, third - second)
        return not (first and period_ns < _MAX_PERIOD_NS and gap_ns < 1.5 * period_ns)


def _compute_bound_growth(before: Covariance, after: Covariance) -> float:
    """Return by how much the 99% position bound (m) has grown, or 0 if it has not."""
    return BOUND_SIGMAS * max(after.major_axis_sigma - before.major_axis_sigma, 0.0)
