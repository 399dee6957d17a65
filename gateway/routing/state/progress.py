"""Reads a backend's open requests: how much each has left to write, and whether they are running late."""

from collections.abc import Collection, Iterable
from itertools import islice
from math import ceil, exp, inf, log

from gateway.routing.prediction.occupancy import Progress
from gateway.routing.prediction.work import Prefill
from gateway.routing.state.ticket import Ticket, Totals

MAX_SLOWDOWN = 30.0  # Beyond this, requests are stuck, and say no more about the engine's speed.
_MAX_SAMPLES = 16  # The slowdown is read from this many requests at most, evenly spaced in their order of sending.
_GRACE_S = 0.1  # Lateness on this scale is scheduling noise.
_LONG_REPLY_ALLOWANCE = 2  # Among plain requests, lateness of this many mean replies may just be one long reply.


def read_progress(
    tickets: Collection[Ticket], totals: Totals, prefilled: Prefill, newest_finished_sent_at: float
) -> Progress:
    """There must be at least one ticket."""
    witnesses = _witnesses(tickets, newest_finished_sent_at)
    length_allowance = 1 + _LONG_REPLY_ALLOWANCE / len(tickets)
    likely_tokens = [_likely_most(one, length_allowance) for one in witnesses]
    slowdown = _slowdown(witnesses, likely_tokens, totals, prefilled)
    proven_slowdown = slowdown
    if slowdown > 1 and not all(one.streamed for one in witnesses):
        proven_slowdown = _slowdown(witnesses, map(_surely_most, witnesses), totals, prefilled)
    return Progress(
        slowdown=slowdown,
        unproven_slowdown=slowdown / proven_slowdown,
        remaining_tokens=sorted([_remaining_tokens(ticket, totals.at) for ticket in tickets]),
        mean_output_tokens=sum([ticket.demand.output_tokens for ticket in tickets]) / len(tickets),
    )


def _witnesses(tickets: Collection[Ticket], newest_finished_sent_at: float) -> list[Ticket]:
    """If a request sent after one fell due has finished, the engine works, and the late one is an exception."""
    samples = islice(tickets, 0, None, ceil(len(tickets) / _MAX_SAMPLES))
    return [one for one in samples if one.due_at >= newest_finished_sent_at and one.shows_speed]


def _slowdown(witnesses: list[Ticket], most_tokens: Iterable[float], totals: Totals, prefilled: Prefill) -> float:
    """The geometric mean of their lateness, or 1 if that is more.

    A request's lateness is its time so far, over the time that the learned speed explains for so many tokens.
    """
    sum_of_logs = 0.0
    for ticket, tokens in zip(witnesses, most_tokens, strict=True):
        if tokens == inf:
            continue
        elapsed_s = totals.at - ticket.prompt.since
        lateness = (elapsed_s + _GRACE_S) / (ticket.whole_s(tokens, totals, prefilled) + _GRACE_S)
        if ticket.chunks or lateness > 1:  # A request without output cannot be known to be early.
            sum_of_logs += log(lateness if lateness < MAX_SLOWDOWN else MAX_SLOWDOWN)
    return exp(sum_of_logs / len(witnesses)) if sum_of_logs > 0 else 1.0


def _likely_most(ticket: Ticket, length_allowance: float) -> float:
    """The tokens that the engine may have written for it, unless it is a plain reply of unusual length."""
    if ticket.streamed:
        return ticket.max_tokens_written
    return min(ticket.max_tokens_written, ticket.demand.output_tokens * length_allowance)


def _surely_most(ticket: Ticket) -> float:
    return ticket.max_tokens_written if ticket.streamed else ticket.demand.output_limit


def _remaining_tokens(ticket: Ticket, now: float) -> float:
    expected = ticket.demand.output_tokens
    written = ticket.tokens_seen if ticket.streamed else _tokens_due(ticket, now)
    if written < expected:
        return expected - written
    # A reply that has outrun its expected length is given half as much again, as far as its limit allows.
    return min(expected / 2, ticket.demand.max_output_tokens - expected)


def _tokens_due(ticket: Ticket, now: float) -> float:
    """A plain reply shows no progress, so it is taken to keep to its estimate."""
    estimate = ticket.estimate
    decoding_s = max(0.0, now - ticket.opened.at - estimate.ttft_s)
    return ticket.demand.output_tokens * decoding_s / (estimate.decode_s or 1)
