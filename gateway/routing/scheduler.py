"""Gives each job a place on a target: at once, after a wait in the queue, or not at all.

A waiting job is bound to no target. Whenever a place may have come free, it is weighed again against all of them.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

from gateway.config.schema import Routing
from gateway.errors import Paused
from gateway.routing.admission import refusals
from gateway.routing.admission.deadline import in_time
from gateway.routing.admission.eligibility import screen
from gateway.routing.admission.preference import Shortlist
from gateway.routing.admission.queue import Queue, Waiter
from gateway.routing.admission.scan import Scan
from gateway.routing.catalog.target import Target
from gateway.routing.decisions import Candidate, Decision, Declined, Grounds, Placed, Queued
from gateway.routing.job import Job
from gateway.routing.open_job import OpenJob
from gateway.routing.policies import POLICIES, Pick
from gateway.routing.state.backend import BackendState

_NOBODY: Mapping[BackendState, int] = Counter()


class _MustWait(NamedTuple):
    """The job's best candidate has no room."""

    best: Candidate
    grounds: Grounds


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
        ahead = self._queue.ahead_of(open_job) if self._queue else _NOBODY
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
        if not self._queue or not backend.condition.is_up or backend.is_drained:
            return
        scan = Scan(len(self._queue), scans_before=self._scans[backend])
        self._scans[backend] += 1
        ahead: Counter[BackendState] = Counter()
        for position, waiter in enumerate(self._queue):
            if not backend.has_room:
                return
            awaits_it = waiter.awaits is backend
            if backend in waiter.open_job.selection.backends and scan.wants(position, awaits_this_backend=awaits_it):
                if self._reweigh(waiter, ahead, now):
                    continue
                scan.weighed_in_vain(awaits_this_backend=awaits_it)
            ahead[waiter.awaits] += 1

    def targets_changed(self, now: float, on: BackendState | None = None) -> None:
        """Weighs again all waiting jobs, or those that could use one backend. One with no target left is declined."""
        ahead: Counter[BackendState] = Counter()
        for waiter in self._queue:
            is_affected = on is None or on in waiter.open_job.selection.backends
            if is_affected and self._reweigh(waiter, ahead, now):
                continue
            ahead[waiter.awaits] += 1

    def _enqueue(self, open_job: OpenJob, wait: _MustWait, now: float) -> Queued | Declined:
        until = min(now + self._settings.queue_timeout_s, open_job.job.deadline)
        waiter = self._queue.add(open_job, wait.best.target.backend, since=now, until=until)
        if len(self._queue) > self._settings.max_queue:
            error = refusals.queue_full(self._settings.max_queue, retry_after_s=wait.best.estimate.wait_s)
            last_in_line = self._queue.last()
            if last_in_line is waiter:
                self._queue.remove(waiter)
                return Declined(error, wait.grounds)
            self._dequeue(last_in_line, Declined(error))
        return Queued(until, wait.grounds)

    def _reweigh(self, waiter: Waiter, ahead: Mapping[BackendState, int], now: float) -> bool:
        """Returns whether the job has left the queue."""
        outcome = self._try_to_place(waiter.open_job, ahead, now, is_queued=True)
        match outcome:
            case _MustWait():
                self._queue.redirected(waiter, outcome.best.target.backend)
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
        self, open_job: OpenJob, ahead: Mapping[BackendState, int], now: float, *, is_queued: bool
    ) -> Placed | Declined | _MustWait:
        """`ahead` counts the waiting jobs that come before this one, by the backend that they wait for."""
        job = open_job.job
        failures = open_job.history.failures
        screening = screen(job.request, open_job.selection, failures, now)
        if not screening.eligible:
            error = refusals.no_target(job.request, open_job.selection, screening, failures, now)
            return Declined(error, Grounds(excluded=screening.excluded))

        demand = open_job.demand(screening.eligible[0].workload)
        shortlist = Shortlist(screening.eligible, job.request, demand, now)
        candidates = [
            Candidate(target, target.estimate(demand, now, ahead[target.backend]), _has_room(open_job, target))
            for target in shortlist.targets
        ]
        grounds = Grounds(candidates, screening.excluded | shortlist.passed_over)

        if job.deadline < inf:
            candidates = in_time(candidates, job.deadline, now, is_queued=is_queued)
            if not candidates:
                return _too_late(job, grounds, now)

        pick = self._policy.pick(job, candidates)
        if not pick.candidate.has_room:
            return _MustWait(pick.candidate, grounds)
        return self._place(open_job, pick, candidates, grounds, now)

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
        target.state.prefixes.add(demand.blocks, estimate.uncached_tokens)
        placement = Placed(target, ticket, pick.is_trial, grounds)
        open_job.placed(placement)
        return placement


def _has_room(open_job: OpenJob, target: Target) -> bool:
    backend = target.backend
    return backend.has_room or (open_job.passes_learned_limits and backend.capacity.source == "learned")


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
