"""Gives each request a place on a target: at once, after a wait in the queue, or not at all.

A waiting request is bound to nothing. Whenever a place may have come free, it is weighed again against all its targets.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from math import inf

from gateway.config.schema import Routing
from gateway.errors import GatewayError, Paused, Refused
from gateway.routing.cost import Estimate, estimate
from gateway.routing.eligibility import eligible, preferred
from gateway.routing.job import Job
from gateway.routing.learning import learn_from_abandoned, learn_from_reply
from gateway.routing.ledger import Ticket
from gateway.routing.policies import POLICIES
from gateway.routing.queue import Queue
from gateway.routing.targets import BackendState, Target
from gateway.wire.chunks import Usage

_STALE_S = 5.0  # an idle target not heard from for this long gets the benefit of the doubt on a deadline
_WAIT_MARGIN = 0.25  # a new request must make its deadline even if the wait is this much longer than predicted
_NOBODY: Mapping[BackendState | None, int] = Counter()


class Scheduler:
    def __init__(self, config: Routing, clock: Callable[[], float], streams: Callable[[Job, Target], bool]) -> None:
        """`streams` tells whether a job's reply will come from a target in chunks."""
        self.queue = Queue()
        self._clock = clock
        self._streams = streams
        self.configure(config)

    def configure(self, config: Routing) -> None:
        self.config = config
        self._policy = POLICIES[config.policy]()

    def submit(self, job: Job) -> None:
        """Sets `job.ticket`, or raises the refusal, or queues the job: until `job.wake` is called."""
        job.ticket, job.trial = None, False
        ahead = self.queue.give_turn(job) if self.queue else _NOBODY
        choice = self._place(job, ahead, _WAIT_MARGIN)
        if job.ticket:
            return
        if not self.queue:
            self.queue.give_turn(job)
        self.queue.add(job)
        if len(self.queue) > self.config.max_queue:
            message = f"The gateway's queue is full, with {self.config.max_queue} requests (`routing.max_queue`)."
            refusal = Refused(message, status=429, code="queue_full", retry_after_s=choice.wait_s)
            if self.queue.last() is job:
                self.queue.remove(job)
                raise refusal
            self._dismiss(self.queue.last(), refusal)

    def withdraw(self, job: Job) -> None:
        """For a queued job that will wait no longer. It may have been given a place, or refused, a moment ago."""
        if job.ticket:
            self.failed(job.ticket)
        elif not job.refusal:
            self.queue.remove(job)

    def finished(self, job: Job, ticket: Ticket, usage: Usage | None) -> None:
        backend = ticket.estimate.target.backend
        learn_from_reply(job, ticket, backend.ledger.mark(self._clock()), usage)
        backend.breaker.reset()
        self._release(ticket, finished=True)

    def abandoned(self, ticket: Ticket) -> None:
        learn_from_abandoned(ticket, ticket.estimate.target.backend.ledger.mark(self._clock()))
        self._release(ticket, finished=False)

    def failed(self, ticket: Ticket) -> None:
        self._release(ticket, finished=False)

    def reconsider(self, backend: BackendState, *, changed: bool = False) -> None:
        """Weighs again the waiting requests that could use a backend: while it has room, or all if it has `changed`."""
        if not self.queue:
            return
        ahead: Counter[BackendState | None] = Counter()
        for job in list(self.queue):
            if not changed and (backend.problem or not backend.has_room):
                return
            if backend in job.selection.backends:
                try:
                    self._place(job, ahead, 0.0)
                except Paused:
                    pass  # it keeps its place
                except GatewayError as refusal:
                    self._dismiss(job, refusal)
                    continue
                if job.ticket:
                    self._dismiss(job, None)
                    continue
            ahead[job.awaits] += 1

    def _place(self, job: Job, ahead: Mapping[BackendState | None, int], margin: float) -> Estimate:
        now = self._clock()
        targets = eligible(job, now)
        demand = job.demand = job.demand or targets[0].workload.demand(job.request)
        targets = preferred(job, targets, demand, now)
        estimates = job.estimates = [estimate(target, demand, ahead[target.backend], now) for target in targets]
        if job.deadline < inf:
            estimates = _in_time(estimates, job.deadline - now, margin, now)

        def has_room(target: Target) -> bool:
            backend = target.backend
            return backend.has_room or (job.ignores_learned_limits and backend.capacity.source == "learned")

        choice = self._policy.pick(job, estimates, has_room)
        target, backend = choice.target, choice.target.backend
        job.awaits = backend
        if has_room(target):
            job.ticket = backend.ledger.add(now, choice, demand, self._streams(job, target))
            backend.recount(now)
            backend.breaker.attempted(now)
            backend.attempts[job.source] += 1
            target.prefixes.add(demand.blocks, choice.uncached_tokens)
        return choice

    def _release(self, ticket: Ticket, finished: bool) -> None:
        backend = ticket.estimate.target.backend
        backend.ledger.remove(ticket, finished)
        backend.recount(self._clock())
        self.reconsider(backend)

    def _dismiss(self, job: Job, refusal: GatewayError | None) -> None:
        self.queue.remove(job)
        assert job.wake is not None
        job.refusal = refusal
        job.wake()


def _in_time(estimates: list[Estimate], left_s: float, margin: float, now: float) -> list[Estimate]:
    def unknown(target: Target) -> bool:
        return left_s > 0 and now - target.speed.heard_at > _STALE_S and not target.backend.ledger.open

    predicted = [one for one in estimates if one.ttft_s + margin * one.wait_s <= left_s]
    if in_time := predicted or [one for one in estimates if unknown(one.target)]:
        return in_time
    soonest_s = min(one.ttft_s for one in estimates)
    raise deadline_missed(f"generation would start in about {soonest_s * 1000:.0f} ms", soonest_s - left_s)


def deadline_missed(why: str, retry_after_s: float) -> Refused:
    message = f"The `x-paceline-ttft-ms` deadline cannot be met: {why}."
    return Refused(message, status=429, code="deadline_exceeded", retry_after_s=retry_after_s)
