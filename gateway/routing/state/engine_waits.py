"""How much of a request's time in the queue went into waiting for an engine to start, or to come back."""

from math import inf
from typing import NamedTuple

from gateway.routing.state.lifecycle import Lifecycle
from gateway.stored.status import Phase


class EngineWaits(NamedTuple):
    swap_s: float = 0.0  # Its engine was not running or loading, as when another of its group had the device.
    load_s: float = 0.0  # Its engine was loading.
    outage_s: float = 0.0  # Its engine should have been serving, but did not answer, or had asked for a pause.

    def within(self, total_s: float) -> "EngineWaits":
        """Another clock timed the whole wait, and began a moment later. The parts must not exceed it."""
        load_s = min(self.load_s, total_s)
        swap_s = min(self.swap_s, total_s - load_s)
        return EngineWaits(swap_s, load_s, min(self.outage_s, total_s - load_s - swap_s))


NO_ENGINE_WAITS = EngineWaits()


class EngineWaitTimer:
    """A request may wait for one engine and then another, so each stretch is read from that engine's own times."""

    def __init__(self) -> None:
        self._earlier = NO_ENGINE_WAITS
        self._awaited: Lifecycle | None = None
        self._unavailable_until = -inf
        self._began_at = 0.0
        self._running_before_s = 0.0
        self._loading_before_s = 0.0

    def read(self, now: float) -> EngineWaits:
        running_s = elapsed_s = now - self._began_at
        load_s = 0.0
        if self._awaited:
            running_s = self._awaited.total_s(Phase.RUNNING, now) - self._running_before_s
            load_s = self._awaited.total_s(Phase.STARTING, now) - self._loading_before_s
        outage_s = max(0.0, min(running_s, self._unavailable_until - self._began_at))
        return EngineWaits(
            swap_s=self._earlier.swap_s + max(0.0, elapsed_s - running_s - load_s),
            load_s=self._earlier.load_s + load_s,
            outage_s=self._earlier.outage_s + outage_s,
        )

    def awaits(self, lifecycle: Lifecycle | None, unavailable_until: float, now: float) -> None:
        """An engine that the gateway does not start has no lifecycle."""
        self._earlier = self.read(now)
        self._awaited = lifecycle
        self._unavailable_until = unavailable_until
        self._began_at = now
        if lifecycle:
            self._running_before_s = lifecycle.total_s(Phase.RUNNING, now)
            self._loading_before_s = lifecycle.total_s(Phase.STARTING, now)
