"""Notes what a request's record needs to know of an attempt."""

from collections.abc import Sequence

from gateway.dispatch.attempt import Attempt
from gateway.routing.decisions import Placed
from gateway.telemetry.record import NO_TOKENS, FailedAttempt, LastAttempt, PrefixHistory, TokenCounts

_NO_HISTORY = PrefixHistory()


class Witness:
    def __init__(self, attempt: Attempt, failed_before: Sequence[FailedAttempt], *, generates: bool) -> None:
        """It is made just before the attempt is sent."""
        backend = attempt.placement.target.backend
        self.attempt = attempt
        self._generates = generates
        self._others_at_first = len(backend.ledger) - 1 + backend.capacity.foreign_requests
        self._prefixes = _prefix_history(attempt.placement, failed_before)
        self._final: LastAttempt | None = None

    def attempt_ended(self, now: float, *, has_failed: bool) -> None:
        """This must come before the router learns from the attempt, which would then explain its own time."""
        self._final = self._as_it_stands(now, has_failed)

    def account(self, now: float) -> LastAttempt:
        return self._final or self._as_it_stands(now, has_failed=False)

    def _as_it_stands(self, now: float, has_failed: bool) -> LastAttempt:
        placement = self.attempt.placement
        ticket = placement.ticket
        tokens = _count_tokens(self.attempt)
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
            hides_its_length=self._generates and not ticket.streamed and tokens.output is None,
            reader_wait_s=self.attempt.reader_wait_s(now),
            other_requests=max(self._others_at_first, _mean_batch(placement, now) - 1),
            prefixes=self._prefixes,
            estimated_prompt_tokens=ticket.demand.prompt_tokens,
            rates=ticket.speed.rates,
            is_measured=ticket.speed.observations > 0,
        )


def _prefix_history(placement: Placed, failed_before: Sequence[FailedAttempt]) -> PrefixHistory:
    demand = placement.ticket.demand
    if not demand.prefixes.blocks:
        return _NO_HISTORY
    chars_sent = {placement.target: placement.ticket.estimate.match.chars}  # It comes first, so that it wins a tie.
    chars_sent |= {candidate.target: candidate.estimate.match.chars for candidate in placement.grounds.candidates}
    chars_sent |= {target: target.state.prefixes.match(demand.prefixes).chars for target in placement.grounds.excluded}
    tried = {failed.target for failed in failed_before}  # These have been sent this very request.
    untried = [target for target in chars_sent if target.id not in tried]
    if placement.target not in untried:
        return _NO_HISTORY
    best = max(untried, key=chars_sent.__getitem__)
    return PrefixHistory(
        share_here=demand.share_of_prompt(chars_sent[placement.target]),
        largest_share=demand.share_of_prompt(chars_sent[best]),
        largest_on=best.id.backend,
    )


def _mean_batch(placement: Placed, now: float) -> float:
    opened = placement.ticket.opened
    batch_seconds = placement.target.backend.ledger.totals(now).batch_seconds - opened.batch_seconds
    return batch_seconds / (now - opened.at) if now > opened.at else 1.0


def _count_tokens(attempt: Attempt) -> TokenCounts:
    """Where the engine gave no usage, as when a stream is cut short, the counts are estimates."""
    if usage := attempt.reader.usage:
        return TokenCounts(prompt=usage.prompt_tokens, cached=usage.cached_tokens, output=usage.completion_tokens)
    if not attempt.reader.outputs:
        return NO_TOKENS
    ticket = attempt.placement.ticket
    output_tokens = round(ticket.tokens_seen) if ticket.streamed else None
    return TokenCounts(prompt=round(ticket.demand.prompt_tokens), output=output_tokens)
