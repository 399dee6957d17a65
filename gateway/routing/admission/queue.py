"""The requests that wait, and the order in which they are served."""

import heapq
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, chain, permutations
from math import inf
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec import Struct

from gateway.routing.admission.tenants import Account
from gateway.routing.admission.turns import SPACING, Rank, Turns
from gateway.routing.open_job import OpenJob
from gateway.routing.state.backend import BackendState

# A request waits for the backend that was its best choice when it was last weighed, though it is not bound to it.
# One that is past its tenant's `max_concurrency` waits for that tenant's account instead.
Awaited = BackendState | Account

_arrival_of = attrgetter("due.arrival")
_due_of = attrgetter("due")
_engine_s_of = attrgetter("engine_s")
_prefill_s_of = attrgetter("prefill_s")


class Line(Struct, frozen=True):
    """Some requests that wait for one backend."""

    requests: int
    prefill_s: float


Lines = Mapping[BackendState, Line]
NO_LINE = Line(requests=0, prefill_s=0.0)


class Due(NamedTuple):
    at: float
    arrival: int  # Requests that are due at the same time keep their order of arrival.


class Lane(NamedTuple):
    """Requests that agree in all of this are served in the order in which they are due."""

    awaits: Awaited
    rank: Rank
    account: Account
    model: str
    backends: frozenset[BackendState]  # They could use any of these.

    @property
    def is_admitted(self) -> bool:
        return self.awaits is not self.account


def lane_of(open_job: OpenJob, account: Account, awaits: Awaited) -> Lane:
    rank: Rank = "repeat" if open_job.history.has_failed else open_job.job.priority
    return Lane(awaits, rank, account, open_job.selection.model, open_job.selection.backends)


@dataclass(eq=False, slots=True, kw_only=True)
class Waiter:
    open_job: OpenJob
    lane: Lane
    since: float
    until: float
    due: Due
    engine_s: float  # It is expected to need this much engine time.
    prefill_s: float = 0.0  # Its prompt would take this long on the backend that it awaits.
    wait_s: float = 0.0  # It was predicted to wait this long.


class Queue:
    """It keeps the requests in lanes, so that its work grows with the number of lanes and hardly with their length."""

    def __init__(self) -> None:
        self.lanes: dict[Lane, list[Waiter]] = {}  # None of them is empty.
        self._by_job: dict[OpenJob, Waiter] = {}
        self._turns: WeakKeyDictionary[Awaited, Turns] = WeakKeyDictionary()

    def __len__(self) -> int:
        return len(self._by_job)

    def __iter__(self) -> Iterator[Waiter]:
        """In the order of arrival."""
        return iter(self._by_job.values())

    def find(self, open_job: OpenJob) -> Waiter | None:
        return self._by_job.get(open_job)

    def turns_at(self, awaited: Awaited) -> Turns:
        turns = self._turns.get(awaited)
        if turns is None:
            turns = self._turns[awaited] = Turns()
        return turns

    def lanes_awaiting(self, awaited: Awaited) -> list[Lane]:
        return [lane for lane in self.lanes if lane.awaits is awaited]

    def lanes_open_to(self, backend: BackendState) -> list[Lane]:
        return [lane for lane in self.lanes if backend in lane.backends and lane.is_admitted]

    def usable_backends(self) -> list[BackendState]:
        """Those that some waiting request could use."""
        heads = {lane.backends: waiters[0] for lane, waiters in self.lanes.items()}
        targets = chain.from_iterable(head.open_job.selection.all_targets for head in heads.values())
        return list(dict.fromkeys(target.backend for target in targets))

    def count_in(self, lanes: Iterable[Lane]) -> int:
        return sum(len(self.lanes[lane]) for lane in lanes)

    def in_order(self, lanes: list[Lane], at: Awaited) -> Iterator[Waiter]:
        """The order holds until a request is served. Others may change lanes meanwhile."""
        turns = self.turns_at(at)
        held_back = self._ranks_held_back(lanes)
        flows = defaultdict(list)
        for lane in lanes:
            order = (lane.rank in held_back, turns.order(lane.rank, lane.account.tenant))
            flows[order].append(self.lanes[lane].copy())
        return chain.from_iterable(heapq.merge(*flows[order], key=_due_of) for order in sorted(flows))

    def ahead_of(self, waiter: Waiter) -> Lines:
        """The requests that would reach each of its backends first, if nobody else came."""
        by_backend = defaultdict(list)
        for lane in self.lanes:
            if isinstance(lane.awaits, BackendState) and lane.awaits in waiter.lane.backends:
                by_backend[lane.awaits].append(lane)
        lines = {}
        for backend, lanes in by_backend.items():
            if ahead := self._served_before(waiter, lanes, self.turns_at(backend)):
                lines[backend] = Line(len(ahead), sum(map(_prefill_s_of, ahead)))
        return lines

    def first_to_turn_away(self, newcomer: Waiter) -> Waiter:
        """Who leaves a queue that the newcomer has overfilled: one of the largest backlog, and of its lowest rank.

        Among equals it is the newcomer, because being short lets a request pass its peers, but not push them out.
        """
        by_tenant: Counter[Account] = Counter()
        by_model: Counter[object] = Counter()
        for lane, waiters in self.lanes.items():
            by_tenant[lane.account] += len(waiters)
            by_model[lane.account, lane.model, lane.backends] += len(waiters)

        def excess(waiter: Waiter) -> tuple[object, ...]:
            lane = waiter.lane
            return (
                lane.rank != "repeat",
                by_tenant[lane.account] / lane.account.tenant.share,
                by_model[lane.account, lane.model, lane.backends],
                SPACING[lane.rank],
                waiter is newcomer,
                waiter.due,
            )

        return max((newcomer, *(waiters[-1] for waiters in self.lanes.values())), key=excess)

    def add(self, waiter: Waiter) -> None:
        self._by_job[waiter.open_job] = waiter
        self._join_lane(waiter)

    def redirected(self, waiter: Waiter, awaits: Awaited, wait_s: float, prefill_s: float) -> None:
        self.move(waiter, waiter.lane._replace(awaits=awaits))
        waiter.wait_s = wait_s
        waiter.prefill_s = prefill_s

    def move(self, waiter: Waiter, lane: Lane) -> None:
        if lane != waiter.lane:
            self._leave_lane(waiter)
            waiter.lane = lane
            self._join_lane(waiter)

    def remove(self, waiter: Waiter) -> None:
        del self._by_job[waiter.open_job]
        self._leave_lane(waiter)

    def _join_lane(self, waiter: Waiter) -> None:
        insort(self.lanes.setdefault(waiter.lane, []), waiter, key=_due_of)

    def _leave_lane(self, waiter: Waiter) -> None:
        waiters = self.lanes[waiter.lane]
        del waiters[bisect_left(waiters, waiter.due, key=_due_of)]
        if not waiters:
            del self.lanes[waiter.lane]

    def _ranks_held_back(self, lanes: list[Lane]) -> set[Rank]:
        """A rank takes no turn while a higher one has a request that arrived before all of its own."""
        first_arrivals = {lane.rank: inf for lane in lanes}
        if len(first_arrivals) == 1:
            return set()
        for lane in lanes:
            first_arrivals[lane.rank] = min(first_arrivals[lane.rank], *map(_arrival_of, self.lanes[lane]))
        return {
            rank
            for rank, other in permutations(first_arrivals, 2)
            if SPACING[other] < SPACING[rank] and first_arrivals[other] < first_arrivals[rank]
        }

    def _served_before(self, waiter: Waiter, lanes: list[Lane], turns: Turns) -> list[Waiter]:
        rank = waiter.lane.rank
        account = waiter.lane.account
        ahead: list[Waiter] = []
        of_other_tenants = []
        of_other_ranks: defaultdict[Rank, list[Waiter]] = defaultdict(list)
        for lane in lanes:
            waiters = self.lanes[lane]
            if lane.rank != rank:
                of_other_ranks[lane.rank] += waiters
            elif lane.account is not account:
                of_other_tenants.append(lane)
            else:
                ahead += waiters[: bisect_left(waiters, waiter.due, key=_due_of)]

        if of_other_tenants:
            # Each of the others is served until its lead is as large as this tenant's will be by then.
            lead_s = turns.lead_s(rank, account.tenant) + sum(map(_engine_s_of, ahead)) / account.tenant.share
            for lane in of_other_tenants:
                other = lane.account.tenant
                ahead += _starting_within(self.lanes[lane], (lead_s - turns.lead_s(rank, other)) * other.share)

        position = len(ahead)
        for other_rank, waiters in of_other_ranks.items():
            passing = turns.turns_before(rank, position, of=other_rank)
            if SPACING[other_rank] < SPACING[rank]:
                passing = max(passing, sum(other.due.arrival < waiter.due.arrival for other in waiters))
            ahead += waiters[: int(min(len(waiters), passing))]
        return ahead


def _starting_within(waiters: list[Waiter], engine_s: float) -> list[Waiter]:
    starts_s = list(accumulate(map(_engine_s_of, waiters), initial=0.0))
    return waiters[: bisect_left(starts_s, engine_s)]
