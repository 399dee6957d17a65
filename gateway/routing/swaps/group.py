"""Whose turn it is among the engines that share a device. It only reads their states."""

from collections.abc import Sequence
from math import inf
from statistics import fmean

from msgspec import Struct

from gateway.routing.prediction.cost import Swap, delay_by_absence_s
from gateway.routing.state.backend import BackendState
from gateway.routing.state.lifecycle import Lifecycle
from gateway.stored.status import Phase

_ROUND_TRIPS_PER_TURN = 2  # Two busy engines then lose a fifth of their time to swaps.
_SHORTEST_TURN_S = 2.0
_LONGEST_TURN_S = 120.0


class Waiting(Struct, frozen=True):
    """The requests in the queue that wait for one engine."""

    requests: int = 0
    first_since: float = inf
    mean_since: float = 0.0


class Engine(Struct, eq=False):
    """A backend that the gateway starts and stops, and what waited for it at the last review."""

    backend: BackendState
    lifecycle: Lifecycle
    discovers: bool
    waiting: Waiting = Waiting()

    @property
    def wanted_since(self) -> float:
        """It is infinite if nobody wants it. One that has just had a turn goes to the back of the line."""
        asked_at = self.lifecycle.asked_at if self.lifecycle.asked == "start" else inf
        return max(min(self.waiting.first_since, asked_at), self.lifecycle.stopped_at)

    @property
    def runs_when_it_can(self) -> bool:
        """An engine must run once before its models can be discovered."""
        lifecycle = self.lifecycle
        if lifecycle.is_retired or lifecycle.asked == "stop" or self.backend.is_drained:
            return False
        return lifecycle.settings.start == "always" or (self.discovers and not lifecycle.has_served)

    def load_left_s(self, now: float) -> float:
        """A load that is overdue is taken to need as much more as it is late by."""
        return abs(self.lifecycle.load_s - self.lifecycle.in_phase_s(now))

    def gone_in_s(self, now: float) -> float:
        """How soon it could leave the device, if it took no more requests."""
        lifecycle = self.lifecycle
        if lifecycle.phase is Phase.STOPPING:
            return max(0.0, lifecycle.stop_s - lifecycle.in_phase_s(now))
        if lifecycle.phase is Phase.STARTING:
            return self.load_left_s(now) + lifecycle.stop_s
        return self.backend.ledger.drain_s(now) + lifecycle.stop_s


class Group:
    """A backend without a `group` is alone in one."""

    def __init__(self, engines: Sequence[Engine], max_turn_s: float | None) -> None:
        self.engines = engines
        self._max_turn_s = max_turn_s

    @property
    def holders(self) -> list[Engine]:
        """Those that have processes. There are several only if a reload has put running engines into one group."""
        return [engine for engine in self.engines if engine.lifecycle.phase is not Phase.STOPPED]

    def claimants(self, now: float) -> list[Engine]:
        """The stopped engines that are wanted and may start, in the order in which they will."""
        wanted = [engine for engine in self._startable(now) if engine.wanted_since < inf]
        return sorted(wanted, key=lambda engine: engine.wanted_since)

    def next_to_start(self, now: float) -> Engine | None:
        residents = (engine for engine in self._startable(now) if engine.runs_when_it_can)
        return next(iter(self.claimants(now)), None) or next(residents, None)

    def hold_s(self, holder: Engine, claimant: Engine, now: float, *, newcomers: int = 0) -> float:
        """For how much longer a running engine keeps the device from a claimant, if nothing changes.

        It gives way once the claimant's requests have lost as much time as its own would lose by the swap.
        """
        turn_began_at = max(holder.lifecycle.ready_at, min(claimant.wanted_since, now))
        turn_left_s = max(0.0, turn_began_at + self._turn_s(holder, claimant) - now)
        if holder.waiting.requests:
            return turn_left_s
        requests = claimant.waiting.requests + newcomers
        if claimant.lifecycle.asked == "start" or not requests:
            return 0.0

        swap_s = holder.gone_in_s(now) + claimant.lifecycle.load_s
        rate = claimant.lifecycle.arrivals.per_second(now, longest_pause_s=swap_s)
        waited_s = claimant.waiting.requests * (now - claimant.waiting.mean_since)
        lost_s = waited_s + delay_by_absence_s(swap_s, requests, rate)
        return min(turn_left_s, max(0.0, self._delay_to(holder, claimant, now) - lost_s) / requests)

    def price(self, engine: Engine, now: float) -> Swap:
        """What one more request for an engine that is not serving would wait, and what others would lose by it."""
        lifecycle = engine.lifecycle
        if lifecycle.phase is Phase.STARTING:
            return Swap(ready_in_s=engine.load_left_s(now))

        free_in_s = 0.0
        delay_to_others_s = 0.0
        for holder in self.holders:
            free_in_s += holder.gone_in_s(now)
            if holder is not engine and holder.lifecycle.phase in (Phase.STARTING, Phase.RUNNING):
                free_in_s += self.hold_s(holder, engine, now, newcomers=1)
                if engine.wanted_since == inf:  # Otherwise the swap is coming anyway.
                    delay_to_others_s += self._delay_to(holder, engine, now)
        for claimant in self.claimants(now):
            if claimant is engine:
                break
            free_in_s += claimant.lifecycle.load_s + claimant.lifecycle.stop_s
        return Swap(max(free_in_s, lifecycle.not_before - now) + lifecycle.load_s, delay_to_others_s)

    def _startable(self, now: float) -> list[Engine]:
        stopped = (engine for engine in self.engines if engine.lifecycle.phase is Phase.STOPPED)
        return [engine for engine in stopped if now >= engine.lifecycle.not_before]

    def _turn_s(self, holder: Engine, claimant: Engine) -> float:
        if self._max_turn_s:
            return self._max_turn_s
        return min(max(_ROUND_TRIPS_PER_TURN * _round_trip_s(holder, claimant), _SHORTEST_TURN_S), _LONGEST_TURN_S)

    def _delay_to(self, holder: Engine, claimant: Engine, now: float) -> float:
        """What the holder's requests would lose while it drains, gives way to the claimant, and comes back."""
        round_trip_s = _round_trip_s(holder, claimant)
        rate = holder.lifecycle.arrivals.per_second(now, longest_pause_s=round_trip_s / 2)
        return delay_by_absence_s(holder.backend.ledger.drain_s(now) + round_trip_s, holder.waiting.requests, rate)


def _round_trip_s(*engines: Engine) -> float:
    """The time to load and stop both. One that has yet to run is taken to be like the other."""
    measured = [engine for engine in engines if engine.lifecycle.has_served] or engines
    return len(engines) * fmean(engine.lifecycle.load_s + engine.lifecycle.stop_s for engine in measured)
