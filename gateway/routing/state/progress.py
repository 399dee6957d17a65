"""Reads a backend's open requests: how much each has left to write, and whether they are running late."""

from collections.abc import Collection
from itertools import islice
from math import ceil, exp, log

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
    return Progress(
        slowdown=_slowdown(tickets, totals, prefilled, newest_finished_sent_at),
        remaining_tokens=sorted(_remaining_tokens(ticket, totals.at) for ticket in tickets),
        mean_output_tokens=sum(ticket.demand.output_tokens for ticket in tickets) / len(tickets),
    )


def _slowdown(tickets: Collection[Ticket], totals: Totals, prefilled: Prefill, newest_finished_sent_at: float) -> float:
    """The geometric mean of the requests' lateness."""
    length_allowance = 1 + _LONG_REPLY_ALLOWANCE / len(tickets)
    samples = []
    stride = ceil(len(tickets) / _MAX_SAMPLES)
    for ticket in islice(tickets, 0, None, stride):
        # If a request sent after this one fell due has finished, the engine works and this one is an exception.
        was_overtaken = ticket.opened.at + ticket.estimate.finish_s < newest_finished_sent_at
        if ticket.shows_speed and not was_overtaken:
            samples.append(log(_lateness(ticket, totals, prefilled, length_allowance)))
    if not samples:
        return 1.0
    return exp(max(0.0, sum(samples)) / len(samples))


def _lateness(ticket: Ticket, totals: Totals, prefilled: Prefill, length_allowance: float) -> float:
    """The request's time so far, over the time that the learned speed explains."""
    tokens = ticket.max_tokens_written
    if not ticket.streamed:
        tokens = min(tokens, ticket.demand.output_tokens * length_allowance)
    elapsed_s = totals.at - ticket.prompt.since
    explained_s = ticket.speed.rates.seconds_for(ticket.whole_work(tokens, totals, prefilled))
    lateness = (elapsed_s + _GRACE_S) / (explained_s + _GRACE_S)
    if not ticket.chunks:
        lateness = max(1.0, lateness)  # A request without output cannot be known to be early.
    return min(MAX_SLOWDOWN, lateness)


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
