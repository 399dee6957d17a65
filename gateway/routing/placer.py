"""Weighs one job against its targets, and places it if the best one has room."""

from collections.abc import Sequence
from math import inf

from msgspec import Struct

from gateway.config.schema import PolicyName
from gateway.errors import Paused
from gateway.routing.admission import refusals
from gateway.routing.admission.deadline import in_time
from gateway.routing.admission.eligibility import Screening, screen, unfitness
from gateway.routing.admission.preference import Shortlist
from gateway.routing.admission.queue import Lines
from gateway.routing.admission.room import Room
from gateway.routing.admission.shares import Shares
from gateway.routing.catalog.target import Target
from gateway.routing.decisions import Candidate, Declined, Grounds, Placed
from gateway.routing.job import Job
from gateway.routing.learning import learn_from_placement
from gateway.routing.open_job import OpenJob
from gateway.routing.policies import POLICIES, Pick
from gateway.routing.pricing import PriceSwap, Pricing
from gateway.routing.state.backend import BackendState


class MustWait(Struct, frozen=True):
    """The job's best backend cannot take it yet."""

    backend: BackendState
    grounds: Grounds
    wait_s: float = 0.0
    prefill_s: float = 0.0
    unavailable_until: float = -inf  # Until then it is down or paused, and not just full.


class Placer:
    """It owns the policy."""

    def __init__(self, policy: PolicyName, room: Room, shares: Shares, price_swap: PriceSwap) -> None:
        self._policy = POLICIES[policy]()
        self._room = room
        self._shares = shares
        self._price_swap = price_swap

    def try_to_place(self, open_job: OpenJob, ahead: Lines, now: float) -> Placed | Declined | MustWait:
        """`ahead` holds the waiting jobs that come before this one."""
        job = open_job.job
        screening = screen(job.request, open_job.selection, open_job.history.failures, now)
        if not screening.eligible:
            return self._without_a_target(open_job, screening, now)

        demand = open_job.demand(screening.eligible[0].workload)
        within_reach, away = self._room.split_by_reach(open_job, screening.eligible)
        shortlist = Shortlist(within_reach, job.request, demand, ahead, now)
        pricing = Pricing(demand, shortlist.targets, now)
        candidates = [
            Candidate(target, estimate, self._room.has_room_for(open_job, target.backend, ahead, now))
            for target, estimate in pricing.estimates(ahead, self._price_swap).items()
        ]
        grounds = Grounds(candidates, screening.excluded | away | shortlist.passed_over)

        if job.deadline < inf:
            candidates = in_time(candidates, job.deadline, now, is_queued=open_job.has_waited)
            if not candidates:
                return _too_late(job, grounds, now)

        pick = self._policy.pick(job, candidates, is_settled=pricing.is_settled)
        best = pick.candidate
        grounds = grounds.abridged(chosen=best)
        if not best.has_room:
            prefill_s = best.target.state.speed.rates.prefill_s(demand.prompt_tokens, best.estimate.uncached_tokens)
            return MustWait(best.target.backend, grounds, best.estimate.swap_s + best.estimate.wait_s, prefill_s)
        return self._place(open_job, pick, candidates, grounds, now)

    def _without_a_target(self, open_job: OpenJob, screening: Screening, now: float) -> Declined | MustWait:
        """A job that has a place in the queue keeps it through a pause or a short outage."""
        request = open_job.job.request
        failures = open_job.history.failures
        error = refusals.no_target(request, open_job.selection, screening, failures, now)
        grounds = Grounds(excluded=screening.excluded)
        for target in screening.considered if open_job.has_waited else ():
            is_paused = isinstance(error, Paused) and target.state.is_paused(now)
            will_be_back = is_paused or self._room.may_be_back_soon(target.backend)
            if will_be_back and target.id not in failures and not unfitness(request, target):
                return MustWait(
                    target.backend, grounds, unavailable_until=target.state.paused_until if is_paused else inf
                )
        return Declined(error, grounds)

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
        if lifecycle := target.backend.lifecycle:
            lifecycle.arrivals.request_placed(open_job.arrived_at)
        learn_from_placement(open_job, placement, now)
        self._shares.attempt_began(job, placement, now)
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
    return Declined(error, grounds.abridged())
