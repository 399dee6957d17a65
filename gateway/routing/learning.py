"""What an attempt that has ended teaches about its target and its model."""

from gateway.routing.job import Job
from gateway.routing.ledger import Mark, Ticket
from gateway.routing.speed import Work
from gateway.wire.chunks import Usage

_ENOUGH_S = 0.005  # of replies that end closer together than this, one is enough to learn from
_OVERDUE = 1.5  # an abandoned request that took this much longer than explained shows the target to be slower


def learn_from_reply(job: Job, ticket: Ticket, end: Mark, usage: Usage | None) -> None:
    estimate, request = ticket.estimate, job.request
    target, speed = estimate.target, estimate.target.speed
    if end.at - speed.heard_at < _ENOUGH_S and not estimate.cold_start_s:
        return
    usage = usage or Usage()
    if usage.prompt_tokens:
        target.workload.learn_prompt(request, usage.prompt_tokens)
    total_tokens = usage.completion_tokens or ticket.tokens_seen
    tokens = total_tokens / request.choices or ticket.demand.output_tokens
    if total_tokens and job.source == "live":
        target.workload.learn_output(request, tokens)
    if ticket.streamed and ticket.outputs:
        speed.tokens_per_chunk += 0.3 * (total_tokens / ticket.outputs - speed.tokens_per_chunk)

    # A stream shows its start and its decoding apart. A plain reply shows only their sum.
    first = ticket.first_output
    elapsed_s = (first or end).at - ticket.opened.at

    def work_with(uncached_tokens: float) -> Work:
        calls, prefill_tokens, steps, sequence_steps, rivals = estimate.start_work
        start = Work(calls, prefill_tokens - estimate.uncached_tokens + uncached_tokens, steps, sequence_steps, rivals)
        return start if first else ticket.whole_work(end, tokens, start)

    prompt_tokens = usage.prompt_tokens or ticket.demand.prompt_tokens
    matched = prompt_tokens * estimate.match.chars / (ticket.demand.chars or 1)
    cached: float | None = usage.cached_tokens
    if cached is None:  # the engine does not say, so the time must
        halfway_s = speed.predict(work_with(prompt_tokens - matched / 2)) if matched else 0.0
        cached = matched if elapsed_s < halfway_s else 0.0
    if matched:
        target.prefixes.learn(estimate.match, min(1.0, cached / matched))

    if job.trial:
        speed.doubt()
    work = work_with(max(0.0, prompt_tokens - cached))
    if estimate.cold_start_s:
        speed.cold_start_s = max(0.1, elapsed_s - speed.predict(work))
    else:
        speed.observe(work, elapsed_s)
    if first and ticket.outputs > 1 and not ticket.hindered:
        speed.observe(ticket.decode_work(end, tokens - speed.tokens_per_chunk + 1), end.at - first.at)
    speed.heard_at = end.at


def learn_from_abandoned(ticket: Ticket, end: Mark) -> None:
    """Clients give up on slow targets. Learning only from whole replies would hide just that."""
    speed, elapsed_s = ticket.estimate.target.speed, end.at - ticket.opened.at
    work = ticket.whole_work(end, ticket.most_tokens)
    if not (ticket.hindered or ticket.estimate.cold_start_s) and elapsed_s > _OVERDUE * speed.predict(work):
        speed.observe(work, elapsed_s)
        speed.heard_at = end.at
