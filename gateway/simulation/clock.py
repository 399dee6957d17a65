"""A clock that jumps from one action to the next."""

import heapq
import itertools
from collections.abc import Callable
from math import inf


class FakeClock:
    """Runs actions in the order of their times, and those of one time in the order in which they were added."""

    def __init__(self) -> None:
        self.now = 0.0
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def __call__(self) -> float:
        return self.now

    @property
    def is_idle(self) -> bool:
        return not self._agenda

    @property
    def next_time(self) -> float:
        return self._agenda[0][0] if self._agenda else inf

    def at(self, time: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._agenda, (time, next(self._order), action))

    def after(self, delay_s: float, action: Callable[[], object]) -> None:
        self.at(self.now + delay_s, action)

    def run(self, until: float = inf) -> None:
        while self._agenda and self._agenda[0][0] <= until:
            self.now, _order, action = heapq.heappop(self._agenda)
            action()
