"""Notes what a request's record needs to know of an attempt."""

from collections.abc import Sequence

from gateway.dispatch.attempt import Attempt
from gateway.routing.decisions import Placed
from gateway.telemetry.record import NO_TOKENS, Circumstances, FailedAttempt, LastAttempt, TokenCounts


class Witness:
    def __init__(self, attempt: Attempt, failed_before: Sequence[FailedAttempt]) -> None:
        """It is made just before the attempt is sent."""
        self.attempt = attempt
        self._circumstances = _circumstances(attempt.placement, failed_before)
        self._has_failed = False

    def attempt_failed(self) -> None:
        self._has_failed = True

    def account(self, now: float) -> LastAttempt:
        attempt = self.attempt
        placement = attempt.placement
        ticket = placement.ticket
        ended_at = attempt.ended_at or now
        return LastAttempt(
            target=placement.target.spec,
            estimate=ticket.estimate,
            is_trial=placement.is_trial,
            sent_at=ticket.opened.at,
            first_output_at=ticket.first_output.at if ticket.first_output else None,
            ended_at=ended_at,
            is_streamed=ticket.streamed,
            has_failed=self._has_failed,
            reader_wait_s=attempt.reader_wait_s(ended_at),
            other_requests=max(self._circumstances.other_requests, _mean_batch(placement, now) - 1),
            circumstances=self._circumstances,
            tokens=_count_tokens(attempt),
        )


def _circumstances(placement: Placed, failed_before: Sequence[FailedAttempt]) -> Circumstances:
    target = placement.target
    ticket = placement.ticket
    demand = ticket.demand
    seen_on, seen_chars = max(_prefixes_sent(placement, failed_before), key=lambda sent: sent[1])
    return Circumstances(
        rates=ticket.speed.rates,
        is_measured=ticket.speed.observations > 0,
        other_requests=len(target.backend.ledger) - 1 + target.backend.capacity.foreign_requests,
        prompt_tokens=demand.prompt_tokens,
        sent_here_share=demand.share_of_prompt(ticket.estimate.match.chars),
        seen_share=demand.share_of_prompt(seen_chars),
        seen_on=seen_on,
    )


def _prefixes_sent(placement: Placed, failed_before: Sequence[FailedAttempt]) -> list[tuple[str, int]]:
    """Backends, each with the characters of the prompt that earlier requests had sent it. The chosen one is first."""
    sent = [(placement.target.id.backend, placement.ticket.estimate.match.chars)]
    prefixes = placement.ticket.demand.prefixes
    if not prefixes.blocks:
        return sent
    sent += [(one.target.id.backend, one.estimate.match.chars) for one in placement.grounds.candidates]
    tried = {failed.target for failed in failed_before}  # These have been sent this very request.
    excluded = [target for target in placement.grounds.excluded if target.id not in tried]
    return sent + [(target.id.backend, target.state.prefixes.match(prefixes).chars) for target in excluded]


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
