"""The requests that this gateway has open on one backend. It is fresher than anything that the engine reports."""

from math import inf

from gateway.routing.prediction.cost import Estimate
from gateway.routing.prediction.occupancy import Progress
from gateway.routing.prediction.speed import Speed
from gateway.routing.prediction.work import Prefill
from gateway.routing.prediction.workload import Demand
from gateway.routing.state.prefills import PrefillLine
from gateway.routing.state.progress import MAX_SLOWDOWN, read_progress
from gateway.routing.state.ticket import Ticket, Totals

_PROGRESS_TTL_S = 0.05  # Reading the progress visits every open request, so a reading is reused for this long.
_NOTABLE_CHANGE = 1 / 8  # An exact reading is made afresh when the open requests have changed by more than this share.
_IDLE = Progress()


class Ledger:
    def __init__(self) -> None:
        self._tickets: dict[Ticket, None] = {}  # This is a set that keeps its order.
        self._context_tokens = 0.0
        self._prefill_per_step_s = 0.0
        self._prefills = PrefillLine()

        self._totals = Totals(at=0.0, batch_seconds=0.0, context_seconds=0.0)
        self._batch = 0.0
        self._batch_context_tokens = 0.0

        self._newest_finished_sent_at = -inf
        self._progress = _IDLE
        self._progress_read_at = -inf

    def __len__(self) -> int:
        return len(self._tickets)

    def opened(self, now: float, demand: Demand, estimate: Estimate, speed: Speed, *, streamed: bool) -> Ticket:
        prefill = speed.rates.prefill(demand.prompt_tokens, demand.uncached_tokens(estimate.match.likely_chars))
        ticket = Ticket(
            demand=demand,
            estimate=estimate,
            speed=speed,
            streamed=streamed,
            opened=self.totals(now),
            due_at=now + estimate.finish_s,
            prompt=self._prefills.sent(now, prefill),
        )
        self._tickets[ticket] = None
        self._context_tokens += demand.context_tokens
        self._prefill_per_step_s += ticket.prefill_per_step_s
        return ticket

    def output_began(self, now: float, ticket: Ticket) -> None:
        self._prefills.just_prefilled(now, ticket.prompt)
        ticket.output_began(self.totals(now), self.prefilled(now))

    def closed(self, now: float, ticket: Ticket, *, finished: bool) -> None:
        del self._tickets[ticket]
        self._context_tokens -= ticket.demand.context_tokens
        self._prefill_per_step_s -= ticket.prefill_per_step_s
        if finished:
            self._newest_finished_sent_at = max(self._newest_finished_sent_at, ticket.opened.at)
            self._prefills.found_prefilled(now, ticket.prompt)
        else:
            self._prefills.withdrawn(now, ticket.prompt)
        if not self._tickets:
            self._context_tokens = 0.0  # This and the next line keep rounding errors from adding up.
            self._prefill_per_step_s = 0.0

    def batch_changed(self, now: float, batch: float) -> None:
        self._totals = self.totals(now)
        self._batch = batch
        self._batch_context_tokens = batch * self.mean_context_tokens

    @property
    def mean_context_tokens(self) -> float:
        return self._context_tokens / max(1, len(self._tickets))

    @property
    def mean_prefill_per_step_s(self) -> float:
        return self._prefill_per_step_s / max(1, len(self._tickets))

    @property
    def oldest(self) -> Ticket | None:
        return next(iter(self._tickets), None)

    @property
    def newest(self) -> Ticket | None:
        return next(reversed(self._tickets), None)

    def totals(self, now: float) -> Totals:
        last = self._totals
        elapsed_s = now - last.at
        return Totals(
            at=now,
            batch_seconds=last.batch_seconds + self._batch * elapsed_s,
            context_seconds=last.context_seconds + self._batch_context_tokens * elapsed_s,
        )

    def prefilled(self, now: float) -> Prefill:
        """All that the engine has prefilled for this gateway by now."""
        return self._prefills.done(now)

    def backlog_s(self, now: float) -> float:
        """How much longer the engine needs for the prompts that were sent."""
        return self._prefills.backlog_s(now)

    def drain_s(self, now: float) -> float:
        """How long the open requests need until the last of them ends."""
        if self.newest is None:
            return 0.0
        rates = self.newest.speed.rates
        step_s = rates.step_s + rates.in_each_step_s(len(self), self._context_tokens)
        return self.backlog_s(now) + step_s * max(self.progress(now).remaining_tokens, default=0.0)

    def progress(self, now: float, *, exact: bool = False) -> Progress:
        """`exact` is for a caller that needs each request's remaining tokens, and not only the slowdown."""
        if not self._tickets:
            return _IDLE
        is_old = now - self._progress_read_at > _PROGRESS_TTL_S
        if is_old or (exact and self._has_changed_notably()):
            totals = self.totals(now)
            self._progress = read_progress(self._tickets, totals, self.prefilled(now), self._newest_finished_sent_at)
            self._progress_read_at = now
        return self._progress

    @property
    def is_stuck(self) -> bool:
        """Whether, at the last reading, the open requests were all as late as can be told."""
        return self._progress.slowdown > 0.99 * MAX_SLOWDOWN

    def _has_changed_notably(self) -> bool:
        last_count = len(self._progress.remaining_tokens)
        return abs(len(self._tickets) - last_count) > _NOTABLE_CHANGE * last_count
