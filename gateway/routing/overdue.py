"""When to stop waiting for an attempt that has had no output, on an engine that still answers its probes."""

from collections.abc import Iterable, Sequence
from math import inf

from gateway.errors import BackendTimeout
from gateway.routing.admission.eligibility import screen
from gateway.routing.catalog.target import Target
from gateway.routing.decisions import Placed
from gateway.routing.health import is_failing
from gateway.routing.learning import learn_from_abandoned
from gateway.routing.open_job import OpenJob
from gateway.routing.pricing import PriceSwap, Pricing
from gateway.routing.state.backend import BackendState
from gateway.routing.state.ticket import Ticket

_MIN_PATIENCE_S = 5.0  # A trial waits at least this long.
_MIN_ORDINARY_PATIENCE_S = 10.0
_LATENESS = 4  # An attempt is overdue once it has taken this many times as long as it should.


def move_overdue_jobs(backend: BackendState, open_jobs: Iterable[OpenJob], price_swap: PriceSwap, now: float) -> None:
    """Fails the backend's attempts whose jobs would do better to start again elsewhere."""
    if not backend.has_open_trial and backend.quiet_s(now) <= _MIN_PATIENCE_S:
        return
    for open_job in open_jobs:
        placement = open_job.placement
        if placement is None or placement.target.backend is not backend or placement.ticket.first_output:
            continue
        if _is_overdue(open_job, placement, price_swap, now):
            learn_from_abandoned(open_job.job.request, placement, now)
            backend.attempt_was_overdue(placement.ticket)
            waited_s = now - placement.ticket.opened.at
            open_job.listener.on_backend_hung(BackendTimeout(f"The backend gave no output in {waited_s:.0f} s."))


def _is_overdue(open_job: OpenJob, placement: Placed, price_swap: PriceSwap, now: float) -> bool:
    ticket = placement.ticket
    backend = placement.target.backend
    is_presumed_hung = backend.is_silent and (ticket.is_trial or backend.breaker.has_tripped)

    # A request may be queued behind those that are writing. A trial gets no such allowance.
    waited_s = now - ticket.opened.at if ticket.is_trial else min(now - ticket.opened.at, backend.quiet_s(now))
    # A request that is slow everywhere must not tour the fleet.
    timeouts = sum(isinstance(error, BackendTimeout) for error in open_job.history.failures.values())
    patience_s = _MIN_PATIENCE_S if is_presumed_hung else _patience_s(placement, now) * 2**timeouts
    if waited_s <= patience_s:
        return False

    alternatives = _alternatives(open_job, backend, now)
    if not alternatives:
        return open_job.history.refusal(open_job.job.request) is not None  # That answer is better than none.
    if not any(target.state.speed.observations for target in (placement.target, *alternatives)):
        return False  # The priors may be a hundred times too fast.
    elsewhere_s = _soonest_elsewhere_s(ticket, alternatives, price_swap, now)
    return waited_s > elsewhere_s * (_LATENESS if is_presumed_hung else 1)


def _alternatives(open_job: OpenJob, backend: BackendState, now: float) -> list[Target]:
    request = open_job.job.request
    eligible = screen(request, open_job.selection, open_job.history.failures, now).eligible
    return [target for target in eligible if target.backend is not backend and not is_failing(target, request)]


def _patience_s(placement: Placed, now: float) -> float:
    """A plain reply shows nothing until its end, so one that is no trial gets the time for all that it may write."""
    ticket = placement.ticket
    if ticket.is_trial:
        expected_s = _expected_s(placement, ticket.max_tokens_written, now) + ticket.estimate.cold_start_s
        return max(_MIN_PATIENCE_S, _LATENESS * expected_s)
    tokens = 1 if ticket.streamed else ticket.demand.output_limit
    if tokens == inf or ticket.estimate.cold_start_s:
        return inf
    return max(_MIN_ORDINARY_PATIENCE_S, _LATENESS * _expected_s(placement, tokens, now))


def _expected_s(placement: Placed, output_tokens: float, now: float) -> float:
    """It allows for a prompt that was not cached after all."""
    ticket = placement.ticket
    rates = ticket.speed.rates
    ledger = placement.target.backend.ledger
    prompt_tokens = ticket.demand.prompt_tokens
    start = ticket.start_work(rates.prefill(prompt_tokens, prompt_tokens))
    decode = ticket.decode_work(output_tokens, ledger.totals(now), ledger.prefilled(now))
    return rates.seconds_for(start.plus(decode))


def _soonest_elsewhere_s(ticket: Ticket, alternatives: Sequence[Target], price_swap: PriceSwap, now: float) -> float:
    estimates = Pricing(ticket.demand, alternatives, now).estimates({}, price_swap).values()
    return min(estimate.ttft_s if ticket.streamed else estimate.finish_s for estimate in estimates)
