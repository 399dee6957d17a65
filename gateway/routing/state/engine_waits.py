"""How much of a request's time in the queue went into waiting for an engine to start."""

from typing import NamedTuple

from gateway.routing.state.lifecycle import Lifecycle
from gateway.stored.status import Phase


class EngineWaits(NamedTuple):
    swap_s: float = 0.0  # Its engine was not running or loading, as when another of its group had the device.
    load_s: float = 0.0  # Its engine was loading.

    def within(self, total_s: float) -> "EngineWaits":
        """Another clock timed the whole wait, and began a moment later. The parts must not exceed it."""
        load_s = min(self.load_s, total_s)
        return EngineWaits(min(self.swap_s, total_s - load_s), load_s)


NO_ENGINE_WAITS = EngineWaits()


class EngineWaitTimer:
    """A request may wait for one engine and then another, so each stretch is read from that engine's own times."""

    def __init__(self) -> None:
        self._earlier = NO_ENGINE_WAITS
        self._awaited: Lifecycle | None = None
        self._began_at = 0.0
        self._running_before_s = 0.0
        self._loading_before_s = 0.0

    def read(self, now: float) -> EngineWaits:
        if self._awaited is None:
            return self._earlier
        running_s = self._awaited.total_s(Phase.RUNNING, now) - self._running_before_s
        load_s = self._awaited.total_s(Phase.STARTING, now) - self._loading_before_s
        swap_s = max(0.0, now - self._began_at - running_s - load_s)
        return EngineWaits(self._earlier.swap_s + swap_s, self._earlier.load_s + load_s)

    def awaits(self, lifecycle: Lifecycle | None, now: float) -> None:
        self._earlier = self.read(now)
        self._awaited = lifecycle
        if lifecycle:
            self._began_at = now
            self._running_before_s = lifecycle.total_s(Phase.RUNNING, now)
            self._loading_before_s = lifecycle.total_s(Phase.STARTING, now)
