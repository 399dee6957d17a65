"""The work on the queue that events have called for. It is done in steps, so that none holds up the event loop."""

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

from gateway.routing.admission.queue import Waiter
from gateway.routing.admission.tenants import Account
from gateway.routing.decisions import CallLater
from gateway.routing.state.backend import BackendState

_Item = TypeVar("_Item")


class Worker(Protocol):
    def weighings_per_step(self) -> int: ...

    def offer_place(self, backend: BackendState, budget: int, now: float) -> int:
        """Returns how many jobs were weighed for it."""

    def admit_next(self, account: Account, now: float) -> None: ...

    def reweigh(self, waiter: Waiter, now: float) -> bool: ...


class Agenda:
    """Most events need only one short step, which is taken at once. What it leaves waits for the loop's next turn."""

    def __init__(self, worker: Worker, clock: Callable[[], float], call_later: CallLater) -> None:
        # These are sets that keep their order.
        self.offers: dict[BackendState, None] = {}
        self.admissions: dict[Account, None] = {}
        self._reviews: dict[Waiter, None] = {}

        self._worker = worker
        self._clock = clock
        self._call_later = call_later
        self._awaits_next_turn = False

    def offer(self, backend: BackendState) -> None:
        self.offers[backend] = None

    def admit(self, account: Account) -> None:
        self.admissions[account] = None

    def review(self, waiters: Iterable[Waiter]) -> None:
        self._reviews |= dict.fromkeys(waiters)

    def left_queue(self, waiter: Waiter) -> None:
        self._reviews.pop(waiter, None)

    def step(self, now: float) -> None:
        """Free places are offered before any job is reviewed, because only an offer goes by whose turn it is."""
        if self._awaits_next_turn or self._is_done:
            return
        budget = self._worker.weighings_per_step()
        weighings = 0
        while weighings < budget and not self._is_done:
            weighings += self._do_next(budget, now)
        if not self._is_done:
            self.put_off()

    def put_off(self) -> None:
        """No step is taken before the loop's next turn."""
        if not self._awaits_next_turn:
            self._awaits_next_turn = True
            self._call_later(0, self._resume)

    @property
    def _is_done(self) -> bool:
        return not (self.offers or self.admissions or self._reviews)

    def _do_next(self, budget: int, now: float) -> int:
        if self.offers:
            return max(1, self._worker.offer_place(_pop_first(self.offers), budget, now))
        if self.admissions:
            self._worker.admit_next(_pop_first(self.admissions), now)
        else:
            self._worker.reweigh(_pop_first(self._reviews), now)
        return 1

    def _resume(self) -> None:
        self._awaits_next_turn = False
        self.step(self._clock())


def _pop_first(items: dict[_Item, None]) -> _Item:
    first = next(iter(items))
    del items[first]
    return first
