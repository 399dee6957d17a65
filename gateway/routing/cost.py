"""What sending a request to a target would cost, in seconds."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, NamedTuple

from gateway.routing.speed import Work

if TYPE_CHECKING:
    from gateway.routing.ledger import Review
    from gateway.routing.prefix import Match
    from gateway.routing.targets import Target
    from gateway.routing.workload import Demand

_MAX_PREFILL_SHARE = 0.5  # beyond this, the backlog that builds up is counted instead


class Estimate(NamedTuple):
    target: Target
    wait_s: float  # for a slot, and for prompts sent earlier
    cold_start_s: float
    prefill_s: float  # up to the first token
    decode_s: float
    delay_to_others_s: float
    match: Match
    uncached_tokens: float
    start_work: Work  # all that comes before the first token

    @property
    def ttft_s(self) -> float:
        return self.wait_s + self.cold_start_s + self.prefill_s

    @property
    def finish_s(self) -> float:
        return self.wait_s + self.cold_start_s + self.prefill_s + self.decode_s

    @property
    def cost_s(self) -> float:
        return self.wait_s + self.cold_start_s + self.prefill_s + self.decode_s + self.delay_to_others_s


def estimate(target: Target, demand: Demand, ahead: int, now: float) -> Estimate:
    """`ahead` requests in the gateway's queue will go to the same backend first."""
    ledger, capacity = target.backend.ledger, target.backend.capacity
    others = len(ledger.open) + capacity.foreign + ahead
    review = ledger.review(now, exact=others + 1 > capacity.slots)
    call_s, token_s, step_s, sequence_s, rival_s = target.speed.rates
    slowdown = review.slowdown

    match = target.prefixes.match(demand.blocks)
    uncached = demand.prompt_tokens * (1 - match.hit_rate * match.chars / (demand.chars or 1))
    batch = min(others + 1, capacity.slots)
    batch_step_s = step_s + sequence_s * batch

    departures = others + 1 - batch  # requests that must finish before a slot is free
    wait_steps = _steps_until(departures, review, batch, demand) if departures > 0 else 0.0
    wait_tokens = ledger.backlog_tokens(now) + max(0.0, departures - 1) * (review.mean_uncached_tokens or uncached)
    rivals = others if capacity.slots == inf else 0
    prefill_share = min(_MAX_PREFILL_SHARE, ledger.prefill_share(now))

    # Its prefill holds up the batch and the next to arrive. Each of its steps slows the others' steps, and keeps a slot
    # from those behind it in the queue, who are taken to be as many as those before it.
    delay_s = batch * uncached * token_s + rivals * rival_s
    delay_s += demand.output_tokens * ((batch - 1) * sequence_s + departures * batch_step_s / batch)

    return Estimate(
        target,
        slowdown * (wait_steps * batch_step_s + wait_tokens * token_s + rivals * rival_s),
        target.speed.cold_start_s if target.cold else 0.0,
        slowdown * (call_s + uncached * token_s + batch_step_s),
        slowdown * (demand.output_tokens - 1) * batch_step_s / (1 - prefill_share),
        slowdown * delay_s,
        match,
        uncached,
        Work(1, wait_tokens + uncached, wait_steps + 1, (wait_steps + 1) * batch, rivals),
    )


def _steps_until(departures: float, review: Review, slots: float, demand: Demand) -> float:
    """Our own requests' progress is known. Others' requests are taken to be like ours, and evenly spread."""
    output_tokens = review.mean_output_tokens or demand.output_tokens
    if len(review.remaining_tokens) < slots:
        return departures * output_tokens / slots
    rounds, place = divmod(max(0, round(departures) - 1), int(slots))
    return rounds * output_tokens + review.remaining_tokens[place]
