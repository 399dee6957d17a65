"""Notes what a request's record needs to know of an attempt."""

from gateway.dispatch.attempt import Attempt
from gateway.routing.state.ticket import Totals
from gateway.telemetry.recent_prompts import SharedPrefix
from gateway.telemetry.record import NO_TOKENS, LastAttempt, TokenCounts


class AttemptRecorder:
    def __init__(
        self, attempt: Attempt, prefilled_before: SharedPrefix | None, *, generates: bool, is_repeat: bool
    ) -> None:
        """It is made just before the attempt is sent. A repeat goes to a target that has already failed the request."""
        backend = attempt.placement.target.backend
        self.attempt = attempt
        self._generates = generates
        others = len(backend.ledger) - 1 + backend.capacity.foreign_requests
        self._ahead_in_engine = others if others >= backend.capacity.slots else 0.0  # It must wait there for a slot.
        self._prefilled_before = prefilled_before
        ticket = attempt.placement.ticket
        self._share_sent_before = 0.0 if is_repeat else ticket.demand.share_of_prompt(ticket.estimate.match.chars)
        self._final: LastAttempt | None = None

    def attempt_ended(self, now: float, *, has_failed: bool) -> None:
        """This must come before the router learns from the attempt, which would then explain its own time."""
        self._final = self._as_it_stands(now, has_failed)

    def snapshot(self, now: float) -> LastAttempt:
        return self._final or self._as_it_stands(now, has_failed=False)

    def _as_it_stands(self, now: float, has_failed: bool) -> LastAttempt:
        placement = self.attempt.placement
        ticket = placement.ticket
        tokens = _count_tokens(self.attempt)
        totals = placement.target.backend.ledger.totals(now)
        return LastAttempt(
            target=placement.target.spec,
            estimate=ticket.estimate,
            is_trial=placement.is_trial,
            sent_at=ticket.opened.at,
            first_output_at=ticket.first_output.at if ticket.first_output else None,
            ended_at=now,
            tokens=tokens,
            is_streamed=ticket.streamed,
            has_failed=has_failed,
            is_length_unknown=self._generates and not ticket.streamed and tokens.output is None,
            reader_wait_s=self.attempt.reader_wait_s(now),
            others_at_start=max(self._ahead_in_engine, _mean_others(ticket.opened, ticket.first_output or totals)),
            others_later=_mean_others(ticket.first_output or ticket.opened, totals),
            share_sent_before=self._share_sent_before,
            prefilled_before=self._prefilled_before,
            estimated_prompt_tokens=ticket.demand.prompt_tokens,
            rates=ticket.speed.rates,
            is_measured=ticket.speed.observations > 0,
        )


def _mean_others(since: Totals, until: Totals) -> float:
    elapsed_s = until.at - since.at
    return max(0.0, (until.batch_seconds - since.batch_seconds) / elapsed_s - 1) if elapsed_s > 0 else 0.0


def _count_tokens(attempt: Attempt) -> TokenCounts:
    """Where the engine gave no usage, as when a stream is cut short, the counts are estimates."""
    if usage := attempt.reader.usage:
        return TokenCounts(prompt=usage.prompt_tokens, cached=usage.cached_tokens, output=usage.completion_tokens)
    if not attempt.reader.outputs:
        return NO_TOKENS
    ticket = attempt.placement.ticket
    output_tokens = round(ticket.tokens_seen) if ticket.streamed else None
    return TokenCounts(prompt=round(ticket.demand.prompt_tokens), output=output_tokens)
