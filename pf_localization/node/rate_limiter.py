"""Rate limiting for periodic tasks."""

import math
import time


class RateLimiter:
    """Uses wall time, so a paused or accelerated simulation clock does not affect the rate."""

    def __init__(self) -> None:
        self._last_time = -math.inf

    def try_acquire(self, rate: float) -> bool:
        """Return True at most `rate` times per second, and never if `rate` <= 0."""
        now = time.monotonic()
        if rate <= 0 or now - self._last_time < 1 / rate:
            return False
        self._last_time = now
        return True
