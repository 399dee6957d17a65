"""Takes a backend out after requests fail on it, and lets single trials through until one succeeds."""

from typing import Literal

_MAX_DOUBLINGS = 3


class Breaker:
    def __init__(self) -> None:
        self._failures = 0
        self._trials = 0
        self._trial_at = 0.0

    def configure(self, failures: int, cooldown_s: float) -> None:
        self._threshold = failures
        self._cooldown_s = cooldown_s

    def state(self, now: float) -> Literal["closed", "open", "half-open"]:
        if self._failures < self._threshold:
            return "closed"
        return "open" if now < self._trial_at else "half-open"

    def attempted(self, now: float) -> None:
        if self.state(now) == "half-open":
            self._trials = min(self._trials + 1, _MAX_DOUBLINGS)
            self._trial_at = now + self._cooldown_s * 2**self._trials

    def failed(self, now: float) -> None:
        self._failures += 1
        if self._failures == self._threshold:
            self._trial_at = now + self._cooldown_s

    def reset(self) -> None:
        self._failures = self._trials = 0
