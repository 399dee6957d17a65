"""One request's life: admit, try a target, move on if it fails, account. The only place that retries."""

import asyncio
import contextlib
import time
from collections.abc import Mapping

from gateway.dispatch.attempt import Attempt, Emit
from gateway.dispatch.fleet import Fleet
from gateway.errors import (
    BackendError,
    EngineError,
    GatewayError,
    MediaUnsupported,
    Overloaded,
    Refused,
    Unfit,
    Unreachable,
)
from gateway.routing.eligibility import has_alternative
from gateway.routing.job import Job
from gateway.routing.ledger import Ticket
from gateway.routing.scheduler import deadline_missed
from gateway.routing.targets import Target
from gateway.telemetry.record import FailedAttempt, Record

_FIRST_PROBES_S = 2.0  # a request that arrives just after the port opens waits for them; a model's load it does not
_REJECTION_S = 300.0  # for which others are preferred to a target that has turned down a kind of media
_MAX_PAUSE_S = 60.0  # whatever a backend's Retry-After says
_REPEATS_PER_REQUEST = 0.1  # so that an outage adds at most a tenth to the load on a backend
_MAX_SAVED_REPEATS = 5.0


class Dispatcher:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._scheduler = fleet.scheduler
        self._repeats = _MAX_SAVED_REPEATS

    async def run(self, job: Job, record: Record, headers: Mapping[str, str], emit: Emit) -> bytes | None:
        """Returns a plain reply, or None once a stream has been emitted. Cancel it when the client leaves."""
        self._repeats = min(_MAX_SAVED_REPEATS, self._repeats + _REPEATS_PER_REQUEST)
        self._fleet.jobs.add(job)
        try:
            if not self._fleet.started.is_set() and all(target.problem for target in job.selection.targets):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._fleet.started.wait(), _FIRST_PROBES_S)
            return await self._try_targets(job, record, headers, emit)
        finally:
            self._fleet.jobs.remove(job)

    async def _try_targets(self, job: Job, record: Record, headers: Mapping[str, str], emit: Emit) -> bytes | None:
        while True:
            ticket = await self._admit(job, record)
            target = ticket.estimate.target
            attempt = Attempt(job, ticket, self._fleet.member_of(target), emit)
            try:
                reply = await attempt.run(headers)
            except (BackendError, Unfit) as error:
                self._note_failure(job, target, error, attempt.committed)
                record.failed_attempts.append(FailedAttempt(target, error.code or "backend_error"))
                self._scheduler.failed(ticket)
                if attempt.committed:
                    raise
                self._allow_repeat(job, record, target, error)
            except BaseException:
                self._scheduler.abandoned(ticket)
                raise
            else:
                self._blame_suspects(job)
                self._scheduler.finished(job, ticket, attempt.reader.usage)
                return reply
            finally:
                _account(record, ticket, attempt)

    async def _admit(self, job: Job, record: Record) -> Ticket:
        try:
            self._scheduler.submit(job)
            if job.ticket is None:
                await self._wait_in_queue(job, record)
        finally:
            record.estimates, record.excluded = job.estimates, list(job.excluded.items())
        assert job.ticket is not None
        record.chosen, record.target, record.trial = job.ticket.estimate, job.ticket.estimate.target, job.trial
        record.sent_s = job.ticket.opened.at - record.arrived
        record.attempts += 1
        return job.ticket

    async def _wait_in_queue(self, job: Job, record: Record) -> None:
        began, limit_s = time.monotonic(), self._scheduler.config.queue_timeout_s
        woken = asyncio.Event()
        job.wake = woken.set
        try:
            async with asyncio.timeout(min(limit_s, job.deadline - began)):
                await woken.wait()
        except BaseException as error:
            self._scheduler.withdraw(job)
            if not isinstance(error, TimeoutError):
                raise
            if job.deadline - began < limit_s:
                raise deadline_missed("no backend had room by then", time.monotonic() - began) from None
            message = f"No backend had room within {limit_s:g} s (`routing.queue_timeout_s`)."
            raise Refused(message, status=504, code="queue_timeout") from None
        finally:
            record.queue_s += time.monotonic() - began
        if job.refusal:
            raise job.refusal

    def _note_failure(self, job: Job, target: Target, error: GatewayError, committed: bool) -> None:
        """An engine's own error is only a suspicion, unless it came after the engine had taken the request up."""
        job.failures[target], now = error, time.monotonic()
        if isinstance(error, MediaUnsupported) and len(set(job.request.media)) == 1 and not target.inputs:
            target.rejects_until[job.request.media[0]] = now + _REJECTION_S
        elif isinstance(error, Overloaded) and error.retry_after_s:
            target.paused_until = now + min(_MAX_PAUSE_S, error.retry_after_s)
        elif isinstance(error, BackendError) and (committed or not isinstance(error, EngineError)):
            target.backend.breaker.failed(now)

    def _blame_suspects(self, job: Job) -> None:
        """An engine's error may be the request's fault. That it has now succeeded elsewhere shows that it was not."""
        for target, error in job.failures.items():
            if isinstance(error, EngineError):
                target.backend.breaker.failed(time.monotonic())

    def _allow_repeat(self, job: Job, record: Record, target: Target, error: GatewayError) -> None:
        """A lost connection to the only target left is worth one more try, while the budget lasts."""
        first_failure = sum(failed is target for failed, _ in record.failed_attempts) == 1
        worth_it = isinstance(error, Unreachable) and first_failure and not target.problem
        if worth_it and self._repeats >= 1 and not has_alternative(job, time.monotonic()):
            self._repeats -= 1
            del job.failures[target]


def _account(record: Record, ticket: Ticket, attempt: Attempt) -> None:
    """Where the engine gave no usage, as when a stream is cut short, the counts are estimates."""
    usage, outputs = attempt.reader.usage, attempt.reader.outputs
    record.ttft_s = ticket.first_output.at - record.arrived if ticket.first_output else None
    if usage:
        record.prompt_tokens, record.output_tokens = usage.prompt_tokens, usage.completion_tokens
        record.cached_tokens = usage.cached_tokens
    elif outputs:
        record.prompt_tokens = round(ticket.demand.prompt_tokens)
        record.output_tokens = round(ticket.tokens_seen) if ticket.streamed else None
    else:
        record.prompt_tokens = record.output_tokens = record.cached_tokens = None
