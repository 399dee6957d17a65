"""Gives each job a place on a target: at once, after a wait in the queue, or not at all.

A waiting job is bound to no target. Whenever a place may have come free, it is weighed again against all of them.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable
from itertools import count
from math import inf

from gateway.config.schema import Routing
from gateway.routing.admission import refusals
from gateway.routing.admission.agenda import Agenda
from gateway.routing.admission.outages import Outages
from gateway.routing.admission.queue import Due, Lines, Queue, Waiter, lane_of
from gateway.routing.admission.room import Room
from gateway.routing.admission.scan import Scans, weighings_per_step
from gateway.routing.admission.shares import Shares
from gateway.routing.admission.tenants import Account
from gateway.routing.decisions import CallLater, Decision, Declined, Placed, Queued
from gateway.routing.job import Job, Tenant
from gateway.routing.open_job import OpenJob
from gateway.routing.placer import MustWait, Placer
from gateway.routing.pricing import Pricing
from gateway.routing.state.backend import BackendState
from gateway.routing.swaps.swaps import Swaps
from gateway.wire.chunks import Usage

_YIELD_FACTOR = 20  # A request lets later ones pass for this many times the engine time that it needs beyond theirs.
_MAX_YIELD_SHARE = 0.25  # But it lets them pass for no more than this share of the time that it may wait.


class Scheduler:
    """It owns the queue, the tenants' shares, the outages and the swaps."""

    def __init__(self, settings: Routing, clock: Callable[[], float], call_later: CallLater) -> None:
        def weigh_again(backend: BackendState) -> None:
            self.targets_changed(clock(), on=backend)

        self._queue = Queue()
        self.shares = Shares(self._queue)
        self.outages = Outages(call_later, on_change=weigh_again)
        self.swaps = Swaps(self._queue, clock, call_later, on_change=weigh_again)
        self._agenda = Agenda(self, clock, call_later)
        self._arrivals = count()
        self._scans: defaultdict[BackendState, Scans] = defaultdict(Scans)
        self.reconfigured(settings, tenants=())

    def queued_by_model(self) -> Counter[str]:
        return Counter(waiter.lane.model for waiter in self._queue)

    def key_wait_s(self, open_job: OpenJob, now: float) -> float:
        waiter = self._queue.find(open_job)
        return now - waiter.since if waiter and not open_job.is_admitted else open_job.key_wait_s

    # These are the router's events.

    def reconfigured(self, settings: Routing, tenants: Iterable[Tenant]) -> None:
        """The waiting jobs are weighed under these settings once `reselected` is called."""
        self._settings = settings
        self._room = Room(self._queue, settings.max_queue, self.outages, self._agenda.offers)
        self._placer = Placer(settings.policy, self._room, self.shares, self.swaps.price)
        for tenant in tenants:
            self.shares.accounts.of(tenant).reconfigured(tenant)

    def reselected(self, backends: Container[BackendState], now: float) -> None:
        """The jobs have new selections, from a catalog with these backends."""
        self.outages.reconfigured(backends)
        self._scans.clear()
        self._agenda.put_off()  # The change of catalog has had this turn's share of time.
        for waiter in self._queue:
            self._queue.move(waiter, lane_of(waiter.open_job, waiter.lane.account, waiter.lane.awaits))
            if not waiter.lane.is_admitted:
                self._agenda.admit(waiter.lane.account)
        self.targets_changed(now)

    def submit(self, open_job: OpenJob, now: float) -> Decision:
        account = self.shares.accounts.of(open_job.job.tenant)
        if not open_job.is_admitted and account.has_room and account not in self._agenda.admissions:
            _admit(open_job, account)

        waiter = self._waiter_for(open_job, account, now) if self._queue else None
        outcome = self._placer.try_to_place(open_job, self._ahead_of_newcomer(waiter, now) if waiter else {}, now)
        if isinstance(outcome, MustWait):
            return self._enqueue(waiter or self._waiter_for(open_job, account, now), outcome, now)
        return outcome

    def attempt_ended(self, job: Job, placement: Placed, usage: Usage | None, now: float) -> None:
        self.shares.attempt_ended(job, placement, usage, now)
        self.fill(placement.target.backend, now)

    def closed(self, open_job: OpenJob, now: float) -> None:
        if waiter := self._queue.find(open_job):
            self._remove(waiter, now)
        if open_job.is_admitted:
            account = self.shares.accounts.of(open_job.job.tenant)
            was_full = not account.has_room
            account.request_ended()
            if was_full:
                self._agenda.admit(account)
                self._agenda.step(now)

    def expire(self, open_job: OpenJob, now: float) -> None:
        """Declines a job whose time in the queue is up. One that has left the queue meanwhile is not affected."""
        if waiter := self._queue.find(open_job):
            self._dequeue(waiter, Declined(refusals.waited_too_long(waiter)), now)

    def fill(self, backend: BackendState, now: float) -> None:
        """Offers a backend's free places to the jobs that are waiting, in their order."""
        self.swaps.changed(backend)
        if self._queue:
            self._fill([backend], now)

    def targets_changed(self, now: float, on: BackendState | None = None) -> None:
        """Weighs again all waiting jobs, or those that could use one backend. One with no target left is declined."""
        self.swaps.changed(on)
        lanes = [lane for lane in self._queue.lanes if on is None or on in lane.backends]
        for lane in lanes:
            self._agenda.review(self._queue.lanes[lane])
        self._fill([on] if on else self._queue.usable_backends(), now)

    # These four make it the agenda's worker.

    def weighings_per_step(self) -> int:
        return weighings_per_step(self._queue)

    def offer_place(self, backend: BackendState, budget: int, now: float) -> int:
        if not self._room.takes_from_queue(backend, now):
            return 0
        scans = self._scans[backend]
        lanes = self._queue.lanes_awaiting(backend) if scans.is_resting(now) else self._queue.lanes_open_to(backend)
        scans.began(self._queue.count_in(lanes), budget)
        for position, waiter in enumerate(self._queue.in_order(lanes, at=backend)):
            if scans.takes(position, awaits_this_backend=waiter.lane.awaits is backend) and self.reweigh(waiter, now):
                if self._room.takes_from_queue(backend, now):
                    self._agenda.offer(backend)
                break
        else:
            scans.found_no_taker(now)
        return scans.weighings

    def admit_next(self, account: Account, now: float) -> None:
        lanes = self._queue.lanes_awaiting(account)
        if not (lanes and account.has_room):
            return
        waiter = next(self._queue.in_order(lanes, at=account))
        self._queue.turns_at(account).served(waiter.lane.rank, still_waiting=[lane.rank for lane in lanes])
        waiter.open_job.waited_for_its_key(now - waiter.since)
        _admit(waiter.open_job, account)
        self.reweigh(waiter, now)
        if account.has_room:
            self._agenda.admit(account)

    def reweigh(self, waiter: Waiter, now: float) -> bool:
        """Returns whether the job has left the queue."""
        outcome = self._placer.try_to_place(waiter.open_job, self._queue.ahead_of(waiter), now)
        if isinstance(outcome, MustWait):
            self._redirect(waiter, outcome, now)
            return False
        if isinstance(outcome, Placed):
            backend = outcome.target.backend
            ranks = [lane.rank for lane in self._queue.lanes_open_to(backend)]
            self._queue.turns_at(backend).served(waiter.lane.rank, still_waiting=ranks)
        self._dequeue(waiter, outcome, now)
        return True

    def _fill(self, backends: Iterable[BackendState], now: float) -> None:
        for backend in backends:
            if self._room.takes_from_queue(backend, now):
                self._agenda.offer(backend)
        self._agenda.step(now)

    def _ahead_of_newcomer(self, waiter: Waiter, now: float) -> Lines:
        """Saturation can end with no event. If it has, those who are ahead and waited for that are served first."""
        ahead = self._queue.ahead_of(waiter)
        freed = [backend for backend in ahead if self._room.takes_from_queue(backend, now)]
        if not freed:
            return ahead
        self._fill(freed, now)
        return self._queue.ahead_of(waiter)

    def _waiter_for(self, open_job: OpenJob, account: Account, now: float) -> Waiter:
        """Short requests are due first. A long one ages, because those that arrive later are due later."""
        targets = open_job.selection.all_targets
        engine_s = Pricing(open_job.demand(targets[0].workload), targets, now).least_engine_s() if targets else 0.0
        until = min(now + self._settings.queue_timeout_s, open_job.job.deadline)
        yield_s = min(_YIELD_FACTOR * engine_s, _MAX_YIELD_SHARE * (until - now))
        due = Due(now + yield_s, next(self._arrivals))
        lane = lane_of(open_job, account, awaits=account)
        return Waiter(open_job=open_job, lane=lane, since=now, until=until, due=due, engine_s=engine_s)

    def _enqueue(self, waiter: Waiter, wait: MustWait, now: float) -> Queued | Declined:
        self._queue.add(waiter)
        self._redirect(waiter, wait, now)
        if len(self._queue) > self._settings.max_queue:
            loser = self._queue.first_to_turn_away(newcomer=waiter)
            error = refusals.queue_full(self._settings.max_queue, retry_after_s=loser.wait_s)
            if loser is waiter:
                self._remove(waiter, now)
                return Declined(error, wait.grounds)
            self._dequeue(loser, Declined(error), now)
        waiter.open_job.queued()
        return Queued(waiter.until, wait.grounds)

    def _redirect(self, waiter: Waiter, wait: MustWait, now: float) -> None:
        awaits = wait.backend if waiter.open_job.is_admitted else waiter.lane.account
        self._note_awaited(waiter, wait if waiter.open_job.is_admitted else None, now)
        self._queue.redirected(waiter, awaits, wait.wait_s, wait.prefill_s)

    def _note_awaited(self, waiter: Waiter, wait: MustWait | None, now: float) -> None:
        backend = wait.backend if wait else None
        unavailable_until = wait.unavailable_until if wait else -inf
        if backend in self.outages.away:  # Its return has all who wait for it weighed again.
            unavailable_until = inf
        waiter.open_job.engine_waits.awaits(backend.lifecycle if backend else None, unavailable_until, now)
        self.swaps.changed(waiter.lane.awaits)
        self.swaps.changed(backend)

    def _dequeue(self, waiter: Waiter, decision: Placed | Declined, now: float) -> None:
        self._remove(waiter, now)
        waiter.open_job.listener.on_dequeued(decision)

    def _remove(self, waiter: Waiter, now: float) -> None:
        self._note_awaited(waiter, None, now)
        self._queue.remove(waiter)
        self._agenda.left_queue(waiter)
        if not waiter.open_job.is_admitted:
            waiter.open_job.waited_for_its_key(now - waiter.since)


def _admit(open_job: OpenJob, account: Account) -> None:
    open_job.admitted()
    account.request_admitted()
