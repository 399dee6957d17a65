"""The order in which waiting requests are served."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from operator import attrgetter

from msgspec import Struct

from gateway.routing.job import Priority
from gateway.routing.open_job import OpenJob
from gateway.routing.state.backend import BackendState

# While all three wait, 25 high and 5 normal requests are served for each low one. No priority can starve another.
_SPACING: dict[Priority, float] = {"high": 1, "normal": 5, "low": 25}
_turn_of = attrgetter("turn")


class Line(Struct, frozen=True):
    """Some requests that wait for one backend."""

    requests: int
    prefill_s: float


NO_LINE = Line(requests=0, prefill_s=0.0)


class Lines(dict[BackendState, Line]):
    def add(self, waiter: "Waiter") -> None:
        line = self.get(waiter.awaits, NO_LINE)
        self[waiter.awaits] = Line(line.requests + 1, line.prefill_s + waiter.prefill_s)


@dataclass(eq=False, slots=True, kw_only=True)
class Waiter:
    open_job: OpenJob
    since: float
    until: float
    due: float  # Within its priority, it passes the requests that are due later.
    awaits: BackendState  # This backend was its best choice when it was last weighed. It is not bound to it.
    prefill_s: float  # Its prompt would take this long there.
    turn: float = inf  # The queue gives it one. The lowest is served first.


class Queue:
    """Weighted fair queueing between priorities, and the earliest due first within each.

    Each request brings a turn, which comes one spacing after the last of its own or a higher priority. The requests of
    one priority then take that priority's turns in the order in which they are due. Each requested name counts turns by
    itself, because the queues of different names may move at very different speeds.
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

    def ahead_of(self, open_job: OpenJob, due: float) -> Lines:
        """The requests that a newcomer would queue behind."""
        end = self._position(self._turn_for(open_job))
        position = min(self._passed_by(open_job, due, end), default=end)
        lines = Lines()
        for waiter in self._waiters[:position]:
            lines.add(waiter)
        return lines

    def add(self, waiter: Waiter) -> None:
        name = waiter.open_job.selection.name
        self._turn_being_served[name] = self._current_turn(name)
        self._by_job[waiter.open_job] = waiter
        waiter.turn = self._turn_for(waiter.open_job)
        position = self._position(waiter.turn)
        self._waiters.insert(position, waiter)
        for earlier in self._passed_by(waiter.open_job, waiter.due, position):
            self._swap(earlier, position)
            position = earlier

    def redirected(self, waiter: Waiter, awaits: BackendState, prefill_s: float) -> None:
        waiter.awaits = awaits
        waiter.prefill_s = prefill_s

    def served(self, waiter: Waiter) -> None:
        name = waiter.open_job.selection.name
        self._turn_being_served[name] = max(self._turn_being_served[name], waiter.turn)
        self.remove(waiter)

    def remove(self, waiter: Waiter) -> None:
        self._waiters.remove(waiter)
        del self._by_job[waiter.open_job]

    def _passed_by(self, open_job: OpenJob, due: float, end: int) -> list[int]:
        """The positions before `end` of the requests of its name and priority that are due later, the last first."""
        positions = []
        for position in reversed(range(end)):
            waiter = self._waiters[position]
            other = waiter.open_job
            if other.selection.name == open_job.selection.name and other.job.priority == open_job.job.priority:
                if waiter.due <= due:
                    break
                positions.append(position)
        return positions

    def _swap(self, one: int, other: int) -> None:
        waiters = self._waiters
        waiters[one], waiters[other] = waiters[other], waiters[one]
        waiters[one].turn, waiters[other].turn = waiters[other].turn, waiters[one].turn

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
