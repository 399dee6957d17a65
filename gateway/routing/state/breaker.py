"""Takes a backend or a target out after requests fail on it, and lets single trials through until one succeeds."""

from math import inf

from gateway.stored.status import BreakerState

_MAX_DOUBLINGS = 3  # The cooldown doubles with each trial, up to 8 times its configured length.


class Breaker:
    def __init__(self, threshold: int, cooldown_s: float) -> None:
        self.reconfigured(threshold, cooldown_s)
        self.failed_at = -inf
        self.cause = ""  # This describes the last failure, in a sentence.
        self._failures = 0
        self._doublings = 0
        self._next_trial_at = 0.0

    @property
    def has_tripped(self) -> bool:
        """Whether it is open or half-open."""
        return self._failures >= self._threshold

    def state(self, now: float) -> BreakerState:
        if self._failures < self._threshold:
            return "closed"
        return "open" if now < self._next_trial_at else "half-open"

    def reconfigured(self, threshold: int, cooldown_s: float) -> None:
        self._threshold = threshold
        self._cooldown_s = cooldown_s

    def attempted(self, now: float) -> None:
        if self.state(now) == "half-open":
            self._doublings = min(self._doublings + 1, _MAX_DOUBLINGS)
            self._next_trial_at = now + self._cooldown_s * 2**self._doublings

    def failed(self, now: float, cause: str) -> None:
        self.failed_at = now
        self.cause = cause
        self._failures += 1
        if self._failures == self._threshold:
            self._next_trial_at = now + self._cooldown_s

    def reset(self) -> None:
        self._failures = 0
        self._doublings = 0
