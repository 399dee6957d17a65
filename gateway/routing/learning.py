"""What an attempt teaches about its target and its model. A failed attempt teaches no speed."""

from gateway.routing.catalog.target import Target
from gateway.routing.decisions import Placed
from gateway.routing.failures import note_attempt
from gateway.routing.job import Job
from gateway.routing.open_job import OpenJob
from gateway.routing.prediction.work import Work
from gateway.routing.state.credible import credible_usage, replies_to
from gateway.routing.state.ticket import Ticket
from gateway.wire.chunks import Usage
from gateway.wire.request import Request

_MIN_GAP_S = 0.005  # Of replies that end closer together than this, one is enough to learn from.
_OVERDUE = 1.5  # An abandoned request that took this much longer than explained shows the target to be slower.


def learn_from_placement(open_job: OpenJob, placement: Placed, now: float) -> None:
    """The target will have the prompt cached, and the conversation lives there now."""
    target = placement.target
    demand = placement.ticket.demand
    request = open_job.job.request
    note_attempt(request, placement, now)
    if not target.workload.is_typical(request):
        return
    target.state.prefixes.add(demand.prefixes, placement.ticket.estimate.uncached_tokens)
    target.workload.conversations.turn_began(now, request, demand.prefixes, demand.prompt_tokens, demand.conversation)
    if demand.conversation:
        for backend in open_job.selection.backends - {target.backend}:
            backend.conversation_left(demand.conversation)


def learn_from_reply(open_job: OpenJob, placement: Placed, usage: Usage, reply_bytes: float, now: float) -> None:
    request = open_job.job.request
    target = placement.target
    ticket = placement.ticket
    speed = target.state.speed
    if not target.workload.is_typical(request):
        return
    target.workload.conversations.turn_ended(now, ticket.demand.prefixes)
    if now - speed.measured_at < _MIN_GAP_S and not ticket.estimate.cold_start_s:
        return

    _learn_speed(open_job.job, placement, credible_usage(usage, request, reply_bytes, ticket.chunks), now)
    for sibling in open_job.selection.targets:
        if sibling.workload is target.workload:
            sibling.state.speed.assume_like(speed)


def learn_from_abandoned(request: Request, placement: Placed, now: float) -> None:
    """Clients give up on slow targets. Learning only from whole replies would hide just that."""
    ticket = placement.ticket
    speed = placement.target.state.speed
    ledger = placement.target.backend.ledger
    work = ticket.whole_work(ticket.max_tokens_written, ledger.totals(now), ledger.prefilled(now))
    elapsed_s = now - ticket.prompt.since
    shows_speed = ticket.shows_speed and placement.target.workload.is_typical(request) and replies_to(request) == 1
    if shows_speed and elapsed_s > _OVERDUE * speed.rates.seconds_for(work):
        speed.observe(work, elapsed_s, now)


def _learn_speed(job: Job, placement: Placed, usage: Usage, now: float) -> None:
    target = placement.target
    ticket = placement.ticket
    speed = target.state.speed
    output_tokens = _learn_sizes(job, target, ticket, usage)
    prompt_tokens = usage.prompt_tokens or ticket.demand.prompt_tokens
    speed.observe_sizes(min(len(target.backend.ledger), target.backend.capacity.slots), prompt_tokens)

    # A stream shows its start and its decoding apart. A plain reply shows only their sum.
    if ticket.first_output:
        start = _Start(ticket, prompt_tokens, ticket.first_output.at, Work())
    else:
        decode = _decode_work(job.request, placement, output_tokens, now)
        start = _Start(ticket, prompt_tokens, now, decode)
    start_work = start.work(_learn_cache_hit(target, ticket, usage, start))

    if placement.is_trial:
        speed.reset_covariance()
    if ticket.estimate.cold_start_s:
        speed.observe_cold_start(start_work, start.elapsed_s, now)
    else:
        speed.observe(start_work, start.elapsed_s, now)

    if ticket.first_output and ticket.chunks > 1 and not ticket.has_slow_reader:
        # The first chunk may have held several tokens, whose steps came before it.
        in_first_chunk = output_tokens * replies_to(job.request) / ticket.chunks
        decode = _decode_work(job.request, placement, output_tokens - in_first_chunk + 1, now)
        speed.observe(decode, now - ticket.first_output.at, now)


def _decode_work(request: Request, placement: Placed, output_tokens: float, now: float) -> Work:
    """The ledger counts a request once, but each of its replies has a place in the engine's batch."""
    ticket = placement.ticket
    ledger = placement.target.backend.ledger
    work = ticket.decode_work(output_tokens, ledger.totals(now), ledger.prefilled(now))
    more_steps = work.steps * (replies_to(request) - 1)
    if not more_steps:
        return work
    return work.plus(Work(sequence_steps=more_steps, context_steps=more_steps * ticket.demand.context_tokens))


class _Start:
    """The timed stretch that holds a reply's prefill. It begins when the engine took up the prompts before it."""

    def __init__(self, ticket: Ticket, prompt_tokens: float, ends_at: float, decode: Work) -> None:
        self.prompt_tokens = prompt_tokens
        self.elapsed_s = ends_at - ticket.prompt.since
        self._ticket = ticket
        self._decode = decode

    def work(self, uncached_tokens: float) -> Work:
        """The work in it, if the engine had to prefill so many of the prompt's tokens."""
        prefill = self._ticket.speed.rates.prefill(self.prompt_tokens, uncached_tokens)
        return self._ticket.start_work(prefill).plus(self._decode)


def _learn_sizes(job: Job, target: Target, ticket: Ticket, usage: Usage) -> float:
    """Returns the output tokens of one choice."""
    if usage.prompt_tokens:
        target.workload.observe_prompt(job.request, usage.prompt_tokens)

    all_tokens = usage.completion_tokens or ticket.tokens_seen
    if ticket.streamed and ticket.chunks:
        target.state.speed.observe_chunks(all_tokens, ticket.chunks)
    if not all_tokens:
        return ticket.demand.output_tokens

    output_tokens = all_tokens / replies_to(job.request)
    if job.source == "live":  # A benchmark's lengths are made up.
        target.workload.observe_output(job.request, output_tokens)
    return output_tokens


def _learn_cache_hit(target: Target, ticket: Ticket, usage: Usage, start: _Start) -> float:
    """Returns the prompt tokens that the engine had to prefill."""
    match = ticket.estimate.match
    prompt_tokens = start.prompt_tokens
    matched_tokens = prompt_tokens * ticket.demand.share_of_prompt(match.chars)

    cached_tokens: float = usage.cached_tokens or 0
    if matched_tokens:
        if usage.cached_tokens is None:
            # The engine does not say, so it was a hit if the time was nearer to that of a hit than of a miss.
            halfway_s = target.state.speed.rates.seconds_for(start.work(prompt_tokens - matched_tokens / 2))
            cached_tokens = matched_tokens if start.elapsed_s < halfway_s else 0.0
        target.state.prefixes.observe(match, min(1.0, cached_tokens / matched_tokens))
    return max(0.0, prompt_tokens - cached_tokens)
