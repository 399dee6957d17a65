"""Gives each job a place on a target: at once, after a wait in the queue, or not at all.

A waiting job is bound to no target. Whenever a place may have come free, it is weighed again against all of them.
"""

from collections import Counter
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from gateway.config.schema import Routing
from gateway.errors import Paused
from gateway.routing.admission import refusals
from gateway.routing.admission.deadline import in_time
from gateway.routing.admission.eligibility import screen
from gateway.routing.admission.preference import Shortlist
from gateway.routing.admission.queue import Lines, Queue, Waiter
from gateway.routing.admission.scan import Scan
from gateway.routing.catalog.target import Target
from gateway.routing.decisions import Candidate, Decision, Declined, Grounds, Placed, Queued
from gateway.routing.job import Job
from gateway.routing.learning import learn_from_placement
from gateway.routing.open_job import OpenJob
from gateway.routing.policies import POLICIES, Pick
from gateway.routing.pricing import Pricing
from gateway.routing.state.backend import BackendState

_YIELD_FACTOR = 20  # A request lets later ones pass for this many times the engine time that it needs beyond theirs.
_MAX_YIELD_SHARE = 0.25  # But it lets them pass for no more than this share of the time that it may wait.


class _MustWait(NamedTuple):
    """The job's best candidate has no room."""

    best: Candidate
    grounds: Grounds
    prefill_s: float


class Scheduler:
    """It owns the queue and the policy."""

    def __init__(self, settings: Routing) -> None:
        self._queue = Queue()
        self.reconfigured(settings)

    def reconfigured(self, settings: Routing) -> None:
        self._settings = settings
        self._policy = POLICIES[settings.policy]()
        self._scans: Counter[BackendState] = Counter()

    def queued_by_model(self) -> Counter[str]:
        return Counter(waiter.open_job.selection.model for waiter in self._queue)

    def submit(self, open_job: OpenJob, now: float) -> Decision:
        ahead = self._ahead_of(open_job, now) if self._queue else Lines()
        outcome = self._try_to_place(open_job, ahead, now, is_queued=False)
        if isinstance(outcome, _MustWait):
            return self._enqueue(open_job, outcome, now)
        return outcome

    def withdraw(self, open_job: OpenJob) -> None:
        if waiter := self._queue.find(open_job):
            self._queue.remove(waiter)

    def expire(self, open_job: OpenJob) -> None:
        """Declines a job whose time in the queue is up. One that has left the queue meanwhile is not affected."""
        waiter = self._queue.find(open_job)
        if waiter is None:
            return
        waited_s = waiter.until - waiter.since
        if waiter.until == open_job.job.deadline:
            self._dequeue(waiter, Declined(refusals.deadline_missed("no backend had room by then", waited_s)))
        else:
            self._dequeue(waiter, Declined(refusals.queue_timeout(waited_s)))

    def fill(self, backend: BackendState, now: float) -> None:
        """Offers a backend's free places to the jobs that are waiting, in their order."""
        is_in_service = backend.condition.is_up and not backend.is_drained
        if not (self._queue and is_in_service and self._takes_more(backend, now)):
            return
        scan = Scan(len(self._queue), scans_before=self._scans[backend])
        self._scans[backend] += 1
        ahead = Lines()
        for position, waiter in enumerate(self._queue):
            awaits_it = waiter.awaits is backend
            if backend in waiter.open_job.selection.backends and scan.wants(position, awaits_this_backend=awaits_it):
                if self._reweigh(waiter, ahead, now):
                    if not self._takes_more(backend, now):
                        return
                    continue
                scan.weighed_in_vain(awaits_this_backend=awaits_it)
            ahead.add(waiter)

    def targets_changed(self, now: float, on: BackendState | None = None) -> None:
        """Weighs again all waiting jobs, or those that could use one backend. One with no target left is declined."""
        ahead = Lines()
        for waiter in self._queue:
            is_affected = on is None or on in waiter.open_job.selection.backends
            if is_affected and self._reweigh(waiter, ahead, now):
                continue
            ahead.add(waiter)

    def _ahead_of(self, open_job: OpenJob, now: float) -> Lines:
        """Saturation can end with no event. If it has, those who waited for that are served before the newcomer."""
        due = self._due(open_job, now)
        ahead = self._queue.ahead_of(open_job, due)
        freed = [backend for backend in ahead if self._takes_more(backend, now)]
        if not freed:
            return ahead
        for backend in freed:
            self.fill(backend, now)
        return self._queue.ahead_of(open_job, due)

    def _due(self, open_job: OpenJob, now: float) -> float:
        """Short requests are due first. A long one ages, because those that arrive later are due later."""
        targets = open_job.selection.all_targets
        if open_job.history.has_failed or not targets:
            return -inf
        engine_s = Pricing(open_job.demand(targets[0].workload), targets, now).least_engine_s()
        patience_s = min(self._settings.queue_timeout_s, open_job.job.deadline - now)
        return now + min(_YIELD_FACTOR * engine_s, _MAX_YIELD_SHARE * patience_s)

    def _enqueue(self, open_job: OpenJob, wait: _MustWait, now: float) -> Queued | Declined:
        until = min(now + self._settings.queue_timeout_s, open_job.job.deadline)
        waiter = Waiter(
            open_job=open_job,
            since=now,
            until=until,
            due=self._due(open_job, now),
            awaits=wait.best.target.backend,
            prefill_s=wait.prefill_s,
        )
        self._queue.add(waiter)
        if len(self._queue) > self._settings.max_queue:
            error = refusals.queue_full(self._settings.max_queue, retry_after_s=wait.best.estimate.wait_s)
            last_in_line = self._queue.last()
            # Being short lets a request pass its peers, but not push them out.
            is_its_peer = last_in_line.open_job.job.priority == open_job.job.priority
            if last_in_line is waiter or (is_its_peer and not open_job.history.has_failed):
                self._queue.remove(waiter)
                return Declined(error, wait.grounds)
            self._dequeue(last_in_line, Declined(error))
        return Queued(until, wait.grounds)

    def _reweigh(self, waiter: Waiter, ahead: Lines, now: float) -> bool:
        """Returns whether the job has left the queue."""
        outcome = self._try_to_place(waiter.open_job, ahead, now, is_queued=True)
        match outcome:
            case _MustWait():
                self._queue.redirected(waiter, outcome.best.target.backend, outcome.prefill_s)
                return False
            case Declined(error=Paused()):
                return False  # A pause ends, so the job keeps its place.
            case _:
                self._dequeue(waiter, outcome)
                return True

    def _dequeue(self, waiter: Waiter, decision: Placed | Declined) -> None:
        if isinstance(decision, Placed):
            self._queue.served(waiter)
        else:
            self._queue.remove(waiter)
        waiter.open_job.listener.on_dequeued(decision)

    def _try_to_place(
        self, open_job: OpenJob, ahead: Lines, now: float, *, is_queued: bool
    ) -> Placed | Declined | _MustWait:
        """`ahead` holds the waiting jobs that come before this one."""
        job = open_job.job
        failures = open_job.history.failures
        screening = screen(job.request, open_job.selection, failures, now)
        if not screening.eligible:
            error = refusals.no_target(job.request, open_job.selection, screening, failures, now)
            return Declined(error, Grounds(excluded=screening.excluded))

        demand = open_job.demand(screening.eligible[0].workload)
        shortlist = Shortlist(screening.eligible, job.request, demand, ahead, now)
        pricing = Pricing(demand, shortlist.targets, now)
        candidates = [
            Candidate(target, estimate, self._has_room_for(open_job, target.backend, now))
            for target, estimate in pricing.estimates(ahead).items()
        ]
        grounds = Grounds(candidates, screening.excluded | shortlist.passed_over)

        if job.deadline < inf:
            candidates = in_time(candidates, job.deadline, now, is_queued=is_queued)
            if not candidates:
                return _too_late(job, grounds, now)

        pick = self._policy.pick(job, candidates, is_settled=pricing.is_settled)
        best = pick.candidate
        if not best.has_room:
            prefill_s = best.target.state.speed.rates.prefill_s(demand.prompt_tokens, best.estimate.uncached_tokens)
            return _MustWait(best, grounds, prefill_s)
        return self._place(open_job, pick, candidates, grounds, now)

    def _has_room_for(self, open_job: OpenJob, backend: BackendState, now: float) -> bool:
        if open_job.passes_learned_limits:
            return backend.has_room or backend.capacity.source == "learned"
        return self._takes_more(backend, now)

    def _takes_more(self, backend: BackendState, now: float) -> bool:
        """When the queue is full, a wait in a saturated engine is better than a refusal."""
        is_queue_full = len(self._queue) >= self._settings.max_queue
        return backend.has_room and (is_queue_full or not backend.is_saturated(now))

    def _place(
        self, open_job: OpenJob, pick: Pick, candidates: Sequence[Candidate], grounds: Grounds, now: float
    ) -> Placed:
        self._policy.placed(pick, candidates)
        job = open_job.job
        target = pick.candidate.target
        estimate = pick.candidate.estimate
        demand = open_job.demand(target.workload)
        streamed = _is_streamed(job, target)
        ticket = target.backend.attempt_began(now, job.source, demand, estimate, target.state.speed, streamed=streamed)
        placement = Placed(target, ticket, pick.is_trial, grounds)
        open_job.placed(placement)
        learn_from_placement(open_job, placement, now)
        return placement


def _is_streamed(job: Job, target: Target) -> bool:
    """Only a stream shows when generation starts, so a plain request with a deadline is streamed too."""
    if not job.request.generates:
        return False
    return job.request.stream or job.deadline < inf or target.spec.backend.traits.streams_only


def _too_late(job: Job, grounds: Grounds, now: float) -> Declined:
    soonest_s = min(candidate.estimate.ttft_s for candidate in grounds.candidates)
    missed_by_s = now + soonest_s - job.deadline
    error = refusals.deadline_missed(f"generation would start in about {soonest_s * 1000:.0f} ms", missed_by_s)
    return Declined(error, grounds)
