"""A visit on the fake clock that goes straight to an engine, for routers other than the gateway's."""

from collections.abc import Callable
from math import inf

from gateway.simulation.clock import FakeClock
from testbed.clocked_engine import ClockedEngine
from testbed.engine import Generation
from testbed.playback import Visit
from testbed.traffic.scoring import TIMEOUT_S


class DirectClient:
    """Its patience runs from its arrival, however long a router holds it back."""

    def __init__(self, visit: Visit, clock: FakeClock, on_progress: Callable[[], None] = lambda: None) -> None:
        """`on_progress` is called after the first token, and when the visit ends."""
        self.visit = visit
        self.is_over = False
        self._clock = clock
        self._on_progress = on_progress
        self._generation: Generation | None = None
        clock.at(visit.trip.at + TIMEOUT_S, self._give_up)

    @property
    def elapsed_s(self) -> float:
        return self._clock.now - self.visit.trip.at

    def send(self, name: str, engine: ClockedEngine) -> None:
        self.visit.trip.backends.append(name)
        self._generation = engine.start(self.visit.turn.body(), self._on_token)

    def _on_token(self, generation: Generation) -> None:
        trip = self.visit.trip
        if trip.ttft_s == inf:
            trip.ttft_s = self.elapsed_s
            self._on_progress()
        if generation.gone:
            trip.e2e_s = self.elapsed_s
            self._end()

    def _give_up(self) -> None:
        if self.is_over:
            return
        if self._generation:
            self._generation.gone = True
        self._end()

    def _end(self) -> None:
        self.is_over = True
        self._generation = None
        self.visit.on_end()
        self._on_progress()
