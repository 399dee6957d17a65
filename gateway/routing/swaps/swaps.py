"""Starts and stops engines as the queue calls for them. It gives the orders, and the fleet carries them out."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from math import inf
from statistics import fmean
from typing import Protocol

from gateway.routing.admission.queue import Queue
from gateway.routing.catalog.backend import RoutedBackend
from gateway.routing.decisions import CallLater
from gateway.routing.prediction.cost import NO_SWAP, Swap
from gateway.routing.state.backend import BackendState
from gateway.routing.swaps.group import Engine, Group, Waiting
from gateway.stored.status import Phase

_CONTEST_REVIEW_S = 0.1  # While an engine waits for the device, the balance shifts with no event.
_SHORTEST_TIMER_S = 0.001


class EngineControl(Protocol):
    """It must not call the router back at once."""

    def start(self, backend: BackendState) -> None:
        """`Router.engine_started` or `engine_failed` follows, unless `stop` comes first."""

    def stop(self, backend: BackendState) -> None:
        """`Router.engine_stopped` follows, when all its processes have gone."""


class Swaps:
    """It owns the phases of the engines. `on_change` hears of a backend whose waiting requests should be weighed again.

    Events only ask for a review, which comes once they are over. So each decision sees a queue that is at rest.
    """

    def __init__(
        self,
        queue: Queue,
        clock: Callable[[], float],
        call_later: CallLater,
        on_change: Callable[[BackendState], None],
    ) -> None:
        self._queue = queue
        self._clock = clock
        self._call_later = call_later
        self._on_change = on_change
        self._control: EngineControl | None = None
        self._engines: dict[BackendState, Engine] = {}
        self._group_names: dict[BackendState, tuple[str, str]] = {}
        self._groups: dict[BackendState, Group] = {}
        self._max_turn_s: float | None = None
        self._reviews_due: set[float] = set()

    def price(self, backend: BackendState, now: float) -> Swap:
        if backend.is_serving or backend not in self._engines:
            return NO_SWAP
        return self._groups[backend].price(self._engines[backend], now)

    def controlled_by(self, control: EngineControl | None) -> None:
        """Without one, nothing starts or stops."""
        self._control = control
        self._review_after(0)

    def reconfigured(self, backends: Iterable[RoutedBackend], max_turn_s: float | None) -> None:
        """An engine that has left the config keeps its place in its group until `engine_removed`."""
        self._max_turn_s = max_turn_s
        left = set(self._engines)
        for backend in backends:
            if lifecycle := backend.state.lifecycle:
                left.discard(backend.state)
                self._engines[backend.state] = Engine(backend.state, lifecycle, backend.spec.discovers)
                group = lifecycle.settings.group
                self._group_names[backend.state] = ("group", group) if group else ("backend", backend.spec.name)
        for state in left:
            self._engines[state].lifecycle.retired()
        self._regroup()

    def changed(self, backend: object) -> None:
        """Something has happened on a backend, or to the requests that wait for it."""
        if backend in self._engines:
            self._review_after(0)

    def start_asked(self, backend: BackendState, now: float) -> None:
        self._engines[backend].lifecycle.start_asked(now)
        self._review_after(0)

    def stop_asked(self, backend: BackendState) -> None:
        self._engines[backend].lifecycle.stop_asked()
        self._review_after(0)

    def engine_replaced(self, backend: BackendState, now: float) -> None:
        self._engines[backend].lifecycle.replaced(now)
        self._review_after(0)

    def engine_started(self, backend: BackendState, now: float) -> None:
        self._engines[backend].lifecycle.got_ready(now)
        self._review_after(0)

    def engine_failed(self, backend: BackendState, problem: str, pause_s: float, now: float) -> None:
        engine = self._engines[backend]
        engine.lifecycle.failed(now, problem, pause_s)
        self._stop(engine, now)

    def engine_stopped(self, backend: BackendState, now: float) -> None:
        self._engines[backend].lifecycle.has_gone(now)
        self._review_after(0)

    def engine_removed(self, backend: BackendState) -> None:
        del self._engines[backend]
        del self._group_names[backend]
        self._regroup()

    def _regroup(self) -> None:
        members = defaultdict(list)
        for backend, name in self._group_names.items():
            members[name].append(self._engines[backend])
        groups = {name: Group(engines, self._max_turn_s) for name, engines in members.items()}
        self._groups = {backend: groups[name] for backend, name in self._group_names.items()}
        self._review_after(0)

    def _review_after(self, delay_s: float) -> None:
        """Each review asks again for the later ones that it needs, so only the soonest matters."""
        due_at = self._clock() + delay_s
        if self._control and self._engines and due_at < min(self._reviews_due, default=inf):
            self._reviews_due.add(due_at)
            self._call_later(delay_s, partial(self._review, due_at))

    def _review_at(self, time: float, now: float) -> None:
        self._review_after(max(time - now, _SHORTEST_TIMER_S))

    def _review(self, due_at: float) -> None:
        self._reviews_due.discard(due_at)
        if self._control is None:
            return
        now = self._clock()
        for engine in self._engines.values():
            self._review_back_off(engine, now)
            engine.waiting = self._waiting_for(engine.backend)
        for group in dict.fromkeys(self._groups.values()):
            for holder in group.holders:
                self._review_holder(holder, group, now)
            if not group.holders and (successor := group.next_to_start(now)):
                successor.lifecycle.start_ordered(now)
                self._control.start(successor.backend)

    def _waiting_for(self, backend: BackendState) -> Waiting:
        times = [waiter.since for lane in self._queue.lanes_awaiting(backend) for waiter in self._queue.lanes[lane]]
        return Waiting(len(times), min(times), fmean(times)) if times else Waiting()

    def _review_back_off(self, engine: Engine, now: float) -> None:
        if now < engine.lifecycle.not_before:
            self._review_at(engine.lifecycle.not_before, now)
        elif engine.lifecycle.is_given_up:
            engine.backend.back_off_ended()

    def _review_holder(self, holder: Engine, group: Group, now: float) -> None:
        lifecycle = holder.lifecycle
        backend = holder.backend
        must_go = lifecycle.is_outdated or lifecycle.asked == "stop"
        if lifecycle.phase is Phase.STARTING and must_go:
            self._stop(holder, now)
        if not lifecycle.is_alive:
            return
        if not backend.condition.is_up and not backend.ledger:
            self.engine_failed(backend, "it no longer answers its probes", 0, now)
        elif must_go or self._must_give_way(holder, group, now) or self._has_idled(holder, now):
            if not backend.ledger:
                self._stop(holder, now)
            elif lifecycle.phase is Phase.RUNNING:
                lifecycle.drain_began(now)
        elif lifecycle.phase is Phase.DRAINING:  # Those for whom it was making room have left.
            lifecycle.resumed(now)
            self._on_change(backend)

    def _must_give_way(self, holder: Engine, group: Group, now: float) -> bool:
        if holder is not next(engine for engine in group.holders if engine.lifecycle.is_alive):
            return True
        claimants = group.claimants(now)
        if not claimants:
            return False
        if holder.lifecycle.phase is Phase.DRAINING:
            return True
        hold_s = group.hold_s(holder, claimants[0], now)
        if hold_s:
            self._review_at(now + min(hold_s, _CONTEST_REVIEW_S), now)
        return not hold_s

    def _has_idled(self, holder: Engine, now: float) -> bool:
        lifecycle = holder.lifecycle
        limit_s = 0.0 if lifecycle.is_retired else lifecycle.settings.idle_stop_s
        if limit_s is None or holder.waiting.requests or holder.backend.ledger:
            return False
        stops_at = lifecycle.arrivals.idle_since + limit_s
        if now < stops_at:
            self._review_at(stops_at, now)
        return now >= stops_at

    def _stop(self, engine: Engine, now: float) -> None:
        engine.backend.stop_ordered(now)
        if self._control:
            self._control.stop(engine.backend)
        self._on_change(engine.backend)
