"""Per-topic message counts, drop reasons, rates and fits."""

import logging
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from pf_localization.errors import UnusableError
from pf_localization.localizer.outputs import TopicDiagnostics
from pf_localization.models.records import SECOND

logger = logging.getLogger("pf_localization")

_FIT_AVERAGE_LENGTH = 10  # measurements, of the exponential moving average
_RATE_SAMPLE_INTERVAL_NS, _RATE_SAMPLE_COUNT = SECOND // 4, 20
# A topic is silent after both this time and this many of its usual intervals.
_SILENCE_NS, _SILENCE_INTERVALS = 3 * SECOND, 5


@dataclass(slots=True)
class _TopicCounters:
    used: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    drop_details: dict[str, str] = field(default_factory=dict)
    fit: float | None = None
    arrival_count: int = 0
    is_periodic: bool | None = None  # of a detector: it also publishes when it detects nothing
    # The time (ns) and `arrival_count` at recent arrivals.
    samples: deque[tuple[int, int]] = field(
        default_factory=lambda: deque(maxlen=_RATE_SAMPLE_COUNT)
    )

    def is_silent(self, now: int) -> bool:
        if len(samples := self.samples) < 2:
            return False
        interval_ns = (samples[-1][0] - samples[0][0]) / (len(samples) - 1)
        return now - samples[-1][0] > max(_SILENCE_NS, _SILENCE_INTERVALS * interval_ns)

    def get_diagnostics(self, now: int) -> TopicDiagnostics:
        rate, fit = 0.0, None if self.is_silent(now) else self.fit
        if len(self.samples) > 1 and not self.is_silent(now):
            (start, first_count), (end, last_count) = self.samples[0], self.samples[-1]
            rate = (last_count - first_count) * SECOND / (end - start)
        return TopicDiagnostics(self.used, {**self.dropped}, {**self.drop_details}, rate, fit)


class TopicStatistics:
    """Rates and silence are measured on a live caller's clock, or else on odometry stamps."""

    def __init__(self) -> None:
        self._topics: defaultdict[str, _TopicCounters] = defaultdict(_TopicCounters)
        self._elapsed_ns, self._last_time, self._is_live = 0, 0, False

    def advance_clock(self, time_ns: int, *, is_live: bool) -> None:
        """Add the time since the last call to the elapsed time. A jump adds at most 2 s."""
        if is_live == self._is_live and self._last_time:
            self._elapsed_ns += min(max(time_ns - self._last_time, 0), 2 * SECOND)
        if is_live or not self._is_live:
            self._last_time, self._is_live = time_ns, is_live

    def record_arrival(self, topic: str, count: int = 1) -> None:
        """Count records of a periodic topic towards its rate, whether used or dropped."""
        counters, now = self._topics[topic], self._elapsed_ns
        counters.arrival_count += count
        if not counters.samples or now - counters.samples[-1][0] >= _RATE_SAMPLE_INTERVAL_NS:
            if counters.is_silent(now):
                counters.samples.clear()
            counters.samples.append((now, counters.arrival_count))

    def record_detection_count(self, topic: str, count: int) -> None:
        """Many detectors pause when they see nothing. Only an empty message shows otherwise."""
        counters = self._topics[topic]
        counters.is_periodic = counters.is_periodic or not count

    def reset_rate(self, topic: str) -> None:
        if counters := self._topics.get(topic):
            counters.samples.clear()
            counters.fit = None

    def record_use(self, topic: str, fit: float | None = None) -> None:
        counters = self._topics[topic]
        counters.used += 1
        if fit is not None:
            average = fit if counters.fit is None else counters.fit
            counters.fit = average + (fit - average) / _FIT_AVERAGE_LENGTH

    def record_drop(self, topic: str, error: UnusableError) -> None:
        """Count a dropped message, and log the 1st, 100th, 10,000th... with its reason."""
        counters = self._topics[topic]
        counters.dropped[error.reason] += 1
        counters.drop_details[error.reason] = error.detail
        count = counters.dropped[error.reason]
        if count == 1:
            logger.warning("%s: dropped a message: %s", topic, error)
        elif count == 100 ** (len(str(count)) // 2):
            logger.warning("%s: dropped %d messages: %s", topic, count, error)

    def get_diagnostics(self) -> dict[str, TopicDiagnostics]:
        now = self._elapsed_ns
        return {topic: counters.get_diagnostics(now) for topic, counters in self._topics.items()}

    def get_warnings(self) -> list[str]:
        return [
            f"{topic} has stopped publishing; check its driver"
            for topic, counters in self._topics.items()
            if counters.is_periodic is not False and counters.is_silent(self._elapsed_ns)
        ]
