"""The requests that this gateway has open on one backend. It is fresher than anything that the engine reports."""

from math import exp, inf

from gateway.routing.prediction.cost import Estimate
from gateway.routing.prediction.occupancy import Progress
from gateway.routing.prediction.speed import Speed
from gateway.routing.prediction.workload import Demand
from gateway.routing.state.progress import MAX_SLOWDOWN, read_progress
from gateway.routing.state.ticket import Ticket, Totals

_PROGRESS_TTL_S = 0.05  # Reading the progress visits every open request, so a reading is reused for this long.
_NOTABLE_CHANGE = 1 / 8  # An exact reading is made afresh when the open requests have changed by more than this share.
_PREFILL_WINDOW_S = 5.0  # This is the time constant of the prefill share.
_IDLE = Progress()


class Ledger:
    def __init__(self) -> None:
        self._tickets: dict[Ticket, None] = {}  # This is a set that keeps its order.
        self._totals = Totals(at=0.0, batch_seconds=0.0, prefill_tokens=0.0)
        self._batch = 0.0
        self._prefills = _Prefills()
        self._newest_finished_sent_at = -inf
        self._progress = _IDLE
        self._progress_read_at = -inf

    def __len__(self) -> int:
        return len(self._tickets)

    def opened(self, now: float, demand: Demand, estimate: Estimate, speed: Speed, *, streamed: bool) -> Ticket:
        tokens = estimate.uncached_tokens
        self._prefills.sent(now, tokens, self.backlog_tokens(now), speed.rates.prefill_token_s)
        before = self.totals(now)
        self._totals = Totals(now, before.batch_seconds, before.prefill_tokens + tokens)
        ticket = Ticket(demand, estimate, speed, self._totals, streamed=streamed)
        self._tickets[ticket] = None
        return ticket

    def closed(self, ticket: Ticket, *, finished: bool) -> None:
        del self._tickets[ticket]
        if finished:
            self._newest_finished_sent_at = max(self._newest_finished_sent_at, ticket.opened.at)

    def batch_changed(self, now: float, batch: float) -> None:
        self._totals = self.totals(now)
        self._batch = batch

    def totals(self, now: float) -> Totals:
        last = self._totals
        return Totals(now, last.batch_seconds + self._batch * (now - last.at), last.prefill_tokens)

    def backlog_tokens(self, now: float) -> float:
        """The prompt tokens that were sent, and are probably not prefilled yet."""
        return self._prefills.backlog_tokens(now) if self._tickets else 0.0

    def prefill_share(self, now: float) -> float:
        """The share of the last few seconds that went into prefilling."""
        return self._prefills.recent_s(now) / _PREFILL_WINDOW_S

    def progress(self, now: float, *, exact: bool = False) -> Progress:
        """`exact` is for a caller that needs each request's remaining tokens, and not only the slowdown."""
        if not self._tickets:
            return _IDLE
        is_old = now - self._progress_read_at > _PROGRESS_TTL_S
        if is_old or (exact and self._has_changed_notably()):
            self._progress = read_progress(self._tickets, self.totals(now), self._newest_finished_sent_at)
            self._progress_read_at = now
        return self._progress

    @property
    def is_stuck(self) -> bool:
        """Whether, at the last reading, the open requests were all as late as can be told."""
        return self._progress.slowdown > 0.99 * MAX_SLOWDOWN

    def _has_changed_notably(self) -> bool:
        last_count = len(self._progress.remaining_tokens)
        return abs(len(self._tickets) - last_count) > _NOTABLE_CHANGE * last_count


class _Prefills:
    """The prompts that were sent lately. The engine is taken to work them off at its learned rate."""

    def __init__(self) -> None:
        self._last_sent_at = 0.0
        self._backlog_tokens = 0.0
        self._recent_s = 0.0
        self._prefill_token_s = inf

    def sent(self, now: float, tokens: float, tokens_before: float, prefill_token_s: float) -> None:
        self._recent_s = self.recent_s(now) + tokens * prefill_token_s
        self._backlog_tokens = tokens_before + tokens
        self._prefill_token_s = prefill_token_s
        self._last_sent_at = now

    def backlog_tokens(self, now: float) -> float:
        prefilled_tokens = (now - self._last_sent_at) / self._prefill_token_s
        return max(0.0, self._backlog_tokens - prefilled_tokens)

    def recent_s(self, now: float) -> float:
        """The seconds of prefill that were sent, each counting less as it ages."""
        return self._recent_s * exp((self._last_sent_at - now) / _PREFILL_WINDOW_S)
