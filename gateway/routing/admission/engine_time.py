"""The engine time of one attempt: its prefill, what it adds to each step, and its part of the steps' fixed cost.

It is what tenants share. The attempts on a busy engine add up to about one second of it in each second.
"""

from gateway.routing.decisions import Placed
from gateway.routing.prediction.work import Rates
from gateway.wire.chunks import Usage


def expected_engine_s(placement: Placed, choices: int) -> float:
    ticket = placement.ticket
    backend = placement.target.backend
    demand = ticket.demand
    batch = min(backend.capacity.slots, len(backend.ledger))
    uncached_tokens = ticket.estimate.uncached_tokens
    return _engine_s(ticket.speed.rates, demand.context_tokens, uncached_tokens, choices * demand.output_tokens, batch)


def used_engine_s(placement: Placed, usage: Usage | None, now: float) -> float:
    """However the attempt ended, and whatever its usage claims, it cannot have used more time than it lasted."""
    ticket = placement.ticket
    elapsed_s = now - ticket.opened.at
    if elapsed_s <= 0:
        return 0.0
    batch_seconds = placement.target.backend.ledger.totals(now).batch_seconds - ticket.opened.batch_seconds
    batch = max(1.0, batch_seconds / elapsed_s)

    if usage and usage.prompt_tokens:
        prompt_tokens: float = usage.prompt_tokens
        output_tokens = usage.completion_tokens or ticket.tokens_seen
    elif ticket.chunks:
        prompt_tokens = ticket.demand.prompt_tokens
        output_tokens = ticket.tokens_seen
    else:
        return elapsed_s / batch  # Nothing shows how far it came, so it had an even part of the engine meanwhile.

    if usage and usage.cached_tokens is not None:
        uncached_tokens = max(0.0, prompt_tokens - usage.cached_tokens)
    else:
        uncached_tokens = prompt_tokens * ticket.estimate.uncached_tokens / ticket.demand.prompt_tokens
    context_tokens = prompt_tokens + output_tokens / 2
    return min(elapsed_s, _engine_s(ticket.speed.rates, context_tokens, uncached_tokens, output_tokens, batch))


def _engine_s(rates: Rates, context_tokens: float, uncached_tokens: float, output_tokens: float, batch: float) -> float:
    return rates.engine_s(context_tokens, uncached_tokens, output_tokens) + output_tokens * rates.step_s / batch
