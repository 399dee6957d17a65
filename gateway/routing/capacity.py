"""How many requests a backend runs at once, and how many of its requests come from elsewhere."""

from math import ceil, inf
from typing import Literal

_MEMORY_S = 60.0  # how long a peak stands without being seen again
_HEADROOM = 0.125  # sent beyond a learned limit, so that a guess that is too low gets disproved
_FOREIGN_WEIGHT = 0.5  # of the newest reading; gauges lag, so one reading is not trusted alone

Source = Literal["config", "engine", "learned"]


class Capacity:
    def __init__(self) -> None:
        self.slots: float = inf  # requests that the engine runs at once
        self.limit: float = inf  # requests that the gateway keeps open on it
        self.source: Source | None = None
        self.foreign = 0.0  # requests on the engine that others sent
        self._configured: int | None = None
        self._reported: int | None = None
        self._learned: int | None = None
        self._peak_until = 0.0
        self._peak = 0
        self._was_queueing = False
        self._surplus = 0.0

    def configure(self, limit: int | None) -> None:
        self._configured = limit
        self._settle()

    def report_slots(self, slots: int | None) -> None:
        self._reported = slots
        self._settle()

    def report_requests(self, on_engine: int, ours: int) -> None:
        self._surplus += _FOREIGN_WEIGHT * (on_engine - ours - self._surplus)
        self.foreign = self._surplus if self._surplus > 0.1 else 0.0

    def report_queue(self, now: float, running: int, waiting: int) -> None:
        """The limit is where requests wait, twice in a row, while the number running stays at its peak."""
        grew = running > self._peak
        if running >= self._peak or now > self._peak_until:
            self._peak, self._peak_until = running, now + _MEMORY_S
        if running > (self._learned or inf):
            self._learned = None
        queueing = waiting > 0 and running > self._peak * (1 - _HEADROOM)
        if queueing and self._was_queueing and not grew:
            self._learned = self._peak
        self._was_queueing = queueing
        self._settle()

    def _settle(self) -> None:
        self.slots = min(self._configured or inf, self._reported or self._learned or inf)
        if self._configured:
            self.limit, self.source = self._configured, "config"
        elif self._reported:
            self.limit, self.source = self._reported, "engine"
        elif self._learned:
            self.limit, self.source = self._learned + ceil(self._learned * _HEADROOM), "learned"
        else:
            self.limit, self.source = inf, None
