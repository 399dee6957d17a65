"""The order in which waiting requests are served."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

from gateway.routing.job import Priority
from gateway.routing.open_job import OpenJob
from gateway.routing.state.backend import BackendState

# While all three wait, 25 high and 5 normal requests are served for each low one. No priority can starve another.
_SPACING: dict[Priority, float] = {"high": 1, "normal": 5, "low": 25}
_turn_of = attrgetter("turn")


@dataclass(eq=False, slots=True)
class Waiter:
    open_job: OpenJob
    turn: float  # The lowest turn is served first.
    since: float
    until: float
    awaits: BackendState  # This backend was its best choice when it was last weighed. It is not bound to it.


class Queue:
    """Weighted fair queueing. A request's turn comes one spacing after the last of its own or a higher priority.

    Each requested name counts turns by itself, because the queues of different names may move at very different speeds.
    """

    def __init__(self) -> None:
        self._waiters: list[Waiter] = []
        self._by_job: dict[OpenJob, Waiter] = {}
        self._turn_being_served: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._waiters)

    def __iter__(self) -> Iterator[Waiter]:
        """In the order of service. The queue may be changed meanwhile."""
        return iter(self._waiters.copy())

    def find(self, open_job: OpenJob) -> Waiter | None:
        return self._by_job.get(open_job)

    def last(self) -> Waiter:
        return self._waiters[-1]

    def ahead_of(self, open_job: OpenJob) -> Counter[BackendState]:
        """How many of the requests that a newcomer would queue behind are waiting for each backend."""
        position = self._position(self._turn_for(open_job))
        return Counter(waiter.awaits for waiter in self._waiters[:position])

    def add(self, open_job: OpenJob, awaits: BackendState, since: float, until: float) -> Waiter:
        name = open_job.selection.name
        self._turn_being_served[name] = self._current_turn(name)
        waiter = Waiter(open_job, self._turn_for(open_job), since, until, awaits)
        self._waiters.insert(self._position(waiter.turn), waiter)
        self._by_job[open_job] = waiter
        return waiter

    def redirected(self, waiter: Waiter, awaits: BackendState) -> None:
        waiter.awaits = awaits

    def served(self, waiter: Waiter) -> None:
        name = waiter.open_job.selection.name
        self._turn_being_served[name] = max(self._turn_being_served[name], waiter.turn)
        self.remove(waiter)

    def remove(self, waiter: Waiter) -> None:
        self._waiters.remove(waiter)
        del self._by_job[waiter.open_job]

    def _turn_for(self, open_job: OpenJob) -> float:
        name = open_job.selection.name
        current_turn = self._current_turn(name)
        if open_job.history.has_failed:
            return current_turn  # It has had its wait, so it goes first.
        spacing = _SPACING[open_job.job.priority]
        for waiter in reversed(self._waiters):
            other = waiter.open_job
            if other.selection.name == name and _SPACING[other.job.priority] <= spacing:
                return max(waiter.turn, current_turn) + spacing
        return current_turn + spacing

    def _current_turn(self, name: str) -> float:
        """A name that has nobody waiting joins in at the latest turn of any name."""
        if any(waiter.open_job.selection.name == name for waiter in self._waiters):
            return self._turn_being_served[name]
        return max(self._turn_being_served.values(), default=0.0)

    def _position(self, turn: float) -> int:
        return bisect_right(self._waiters, turn, key=_turn_of)
