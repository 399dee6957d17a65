"""The requests that this gateway has open on one backend. It is fresher than anything the engine reports."""

from __future__ import annotations

from dataclasses import dataclass
from math import exp, inf, log
from typing import TYPE_CHECKING, NamedTuple

from gateway.routing.speed import Work

if TYPE_CHECKING:
    from gateway.routing.cost import Estimate
    from gateway.routing.workload import Demand

_REVIEW_TTL_S = 0.05  # a review reads every open request, so it is reused for this long
_GRACE_S = 0.1  # lateness on this scale is scheduling noise
STUCK = 30.0  # a slowdown beyond which requests are stuck, and say no more about the engine's speed
_ONE_LONG_REPLY = 2  # mean lengths: this much lateness among the plain requests may just be one long reply
_PREFILL_WINDOW_S = 5.0


class Mark(NamedTuple):
    """The ledger's running totals at one moment. Two marks tell what a request shared the engine with between them."""

    at: float
    batch_seconds: float
    prefill_tokens: float


@dataclass(slots=True, eq=False)
class Ticket:
    """One attempt's place on a backend."""

    estimate: Estimate
    demand: Demand
    streamed: bool
    opened: Mark
    first_output: Mark | None = None
    outputs: int = 0  # chunks so far
    hindered: bool = False  # the client read slowly, so the times say nothing about the engine

    @property
    def tokens_seen(self) -> float:
        return self.outputs * self.estimate.target.speed.tokens_per_chunk

    @property
    def most_tokens(self) -> float:
        """The most that it can have written while it is still open."""
        return self.tokens_seen + 1 if self.streamed else self.demand.most_output_tokens

    def mark_first_output(self, now: float) -> None:
        target = self.estimate.target
        self.first_output, target.cold = target.backend.ledger.mark(now), False

    def decode_work(self, until: Mark, tokens: float) -> Work:
        since, steps = self.first_output or self.opened, max(0.0, tokens - 1)
        batch = (until.batch_seconds - since.batch_seconds) / (until.at - since.at) if until.at > since.at else 1
        return Work(0, until.prefill_tokens - self.opened.prefill_tokens, steps, steps * batch)

    def whole_work(self, until: Mark, tokens: float, start: Work | None = None) -> Work:
        start, decode = start or self.estimate.start_work, self.decode_work(until, tokens)
        return Work(1, start[1] + decode[1], start[2] + decode[2], start[3] + decode[3], start[4])


class Review(NamedTuple):
    slowdown: float  # how many times longer than their targets' speeds explain the open requests are taking; 1 or more
    remaining_tokens: list[float]  # of each open request, in rising order
    mean_output_tokens: float
    mean_uncached_tokens: float


_IDLE = Review(1.0, [], 0.0, 0.0)


class Ledger:
    def __init__(self) -> None:
        self.open: dict[Ticket, None] = {}  # oldest first
        self.peak = 0  # the most that were open at once, since its reader last reset it
        self._totals = Mark(0.0, 0.0, 0.0)
        self._batch = 0.0
        self._backlog_tokens = 0.0
        self._prefill_s = 0.0
        self._recent_prefill_s = 0.0
        self._charged_at = 0.0
        self._overtaken_before = -inf
        self._review = _IDLE
        self._reviewed_at = -inf

    @property
    def stuck(self) -> bool:
        return self._review.slowdown > 0.99 * STUCK

    def mark(self, now: float) -> Mark:
        at, batch_seconds, prefill_tokens = self._totals
        return Mark(now, batch_seconds + self._batch * (now - at), prefill_tokens)

    def set_batch(self, now: float, batch: float) -> None:
        self._totals, self._batch = self.mark(now), batch

    def backlog_tokens(self, now: float) -> float:
        """Prompt tokens that were sent and are probably not prefilled yet."""
        if not self.open:
            return 0.0
        return max(0.0, self._backlog_tokens - (now - self._charged_at) / self._prefill_s)

    def prefill_share(self, now: float) -> float:
        """The share of the last few seconds that went into prefilling."""
        return self._recent_prefill_s * exp((self._charged_at - now) / _PREFILL_WINDOW_S) / _PREFILL_WINDOW_S

    def add(self, now: float, estimate: Estimate, demand: Demand, streamed: bool) -> Ticket:
        tokens = estimate.uncached_tokens
        self._backlog_tokens = self.backlog_tokens(now) + tokens
        self._prefill_s = estimate.target.speed.rates[1]
        self._recent_prefill_s = self.prefill_share(now) * _PREFILL_WINDOW_S + tokens * self._prefill_s
        self._charged_at = now
        _, batch_seconds, prefill_tokens = self.mark(now)
        self._totals = Mark(now, batch_seconds, prefill_tokens + tokens)
        ticket = Ticket(estimate, demand, streamed, self._totals)
        self.open[ticket] = None
        self.peak = max(self.peak, len(self.open))
        return ticket

    def remove(self, ticket: Ticket, finished: bool) -> None:
        del self.open[ticket]
        if finished:
            self._overtaken_before = max(self._overtaken_before, ticket.opened.at)

    def review(self, now: float, *, exact: bool = False) -> Review:
        """`exact` asks for a new one also if the number of open requests has changed by more than an eighth."""
        if not self.open:
            return _IDLE
        reviewed = len(self._review.remaining_tokens)
        if now - self._reviewed_at > _REVIEW_TTL_S or (exact and abs(len(self.open) - reviewed) * 8 > reviewed):
            self._review, self._reviewed_at = self._read_open_requests(self.mark(now)), now
        return self._review

    def _read_open_requests(self, mark: Mark) -> Review:
        lateness, witnesses, output, uncached = 0.0, 0, 0.0, 0.0
        remaining = []
        doubt = 1 + _ONE_LONG_REPLY / len(self.open)
        for ticket in self.open:
            estimate, expected = ticket.estimate, ticket.demand.output_tokens
            speed, elapsed = estimate.target.speed, mark.at - ticket.opened.at
            # One that was overdue before a request that has since finished was sent does not speak for the engine.
            overtaken = ticket.opened.at + estimate.finish_s < self._overtaken_before
            if not (overtaken or ticket.hindered or estimate.cold_start_s):
                tokens = ticket.most_tokens if ticket.streamed else min(ticket.most_tokens, expected * doubt)
                explained = speed.predict(ticket.whole_work(mark, tokens))
                ratio = (elapsed + _GRACE_S) / (explained + _GRACE_S)
                lateness += log(min(STUCK, ratio if ticket.outputs else max(1.0, ratio)))
                witnesses += 1
            written = (
                ticket.tokens_seen
                if ticket.streamed
                else expected * max(0.0, elapsed - estimate.ttft_s) / (estimate.decode_s or 1)
            )
            remaining.append(
                expected - written
                if written < expected
                else min(expected / 2, ticket.demand.most_output_tokens - expected)
            )
            output += expected
            uncached += estimate.uncached_tokens
        slowdown = exp(max(0.0, lateness) / witnesses) if witnesses else 1.0
        return Review(slowdown, sorted(remaining), output / len(remaining), uncached / len(remaining))
