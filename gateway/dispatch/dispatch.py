"""One request's way through the fleet. The router decides each step, and this carries it out."""

import asyncio
from collections.abc import Callable, Mapping

from gateway.dispatch.attempt import Attempt
from gateway.dispatch.recipient import Recipient
from gateway.dispatch.recorder import AttemptRecorder
from gateway.errors import BackendError, GatewayError
from gateway.fleet.fleet import Fleet
from gateway.routing.decisions import Decision, Declined, Grounds, Placed, Queued
from gateway.routing.failures import is_refusal, is_target_failure
from gateway.routing.job import Job
from gateway.routing.prediction.workload import Demand
from gateway.routing.state.engine_waits import NO_ENGINE_WAITS
from gateway.telemetry.recent_prompts import SharedPrefix
from gateway.telemetry.record import FailedAttempt, Journey

_REFUSED = "request_refused"


class Dispatch:
    def __init__(
        self,
        fleet: Fleet,
        job: Job,
        headers: Mapping[str, str],
        recipient: Recipient,
        find_prefix: Callable[[Demand], SharedPrefix | None],
    ) -> None:
        """`headers` go to the engine. `find_prefix` tells how much of a prompt has been prefilled for the job's key."""
        self._fleet = fleet
        self._router = fleet.router
        self._job = job
        self._headers = headers
        self._recipient = recipient
        self._find_prefix = find_prefix

        self._dequeued: asyncio.Future[Placed | Declined] | None = None
        self._open_attempt: Attempt | None = None
        self._last_attempt: AttemptRecorder | None = None
        self._earlier_attempts_s = 0.0
        self._attempts = 0
        self._failed_attempts: list[FailedAttempt] = []
        self._queue_timed_at = 0.0
        self._queue_s = 0.0
        self._key_wait_s = 0.0
        self._engine_waits = NO_ENGINE_WAITS
        self._grounds = Grounds()

    async def run(self) -> bytes:
        """Returns a whole plain reply, or the end of a stream. Cancel it when the client leaves."""
        try:
            step: Decision | bytes = self._router.submit(self._job, self)
            while not isinstance(step, bytes):
                self._keep_grounds(step.grounds)
                if isinstance(step, Placed):
                    step = await self._attempt(step)
                elif isinstance(step, Queued):
                    step = await self._wait_in_queue(step)
                else:
                    self._excuse_refusals(step.error)
                    raise step.error
            return step
        finally:
            self._router.closed(self._job)

    def journey(self) -> Journey:
        """What has happened so far, or however `run` ended."""
        if self._dequeued:
            self._time_the_queue(self._router.clock())
        last = self._last_attempt
        return Journey(
            grounds=self._grounds,
            queue_s=self._queue_s,
            key_wait_s=self._key_wait_s,
            swap_wait_s=self._engine_waits.swap_s,
            load_s=self._engine_waits.load_s,
            outage_wait_s=self._engine_waits.outage_s,
            attempts=self._attempts,
            earlier_attempts_s=self._earlier_attempts_s,
            failed_attempts=self._failed_attempts,
            last_attempt=last.snapshot(self._router.clock()) if last else None,
            adjusted=sorted(last.attempt.adjusted) if last else (),
        )

    @property
    def demand(self) -> Demand | None:
        """What routing made of the prompt, if the request was ever placed."""
        return self._last_attempt.attempt.placement.ticket.demand if self._last_attempt else None

    # These two make it the job's listener.

    def on_dequeued(self, decision: Placed | Declined) -> None:
        if self._dequeued and not self._dequeued.cancelled():
            self._dequeued.set_result(decision)

    def on_backend_hung(self, error: BackendError) -> None:
        if self._open_attempt:
            self._open_attempt.abort(error)

    async def _wait_in_queue(self, queued: Queued) -> Placed | Declined:
        loop = asyncio.get_running_loop()
        began = self._queue_timed_at = self._router.clock()
        self._dequeued = loop.create_future()
        timer = loop.call_later(queued.until - began, self._router.queue_time_ran_out, self._job)
        decision = None
        try:
            decision = await self._dequeued
            return decision
        finally:
            timer.cancel()
            self._dequeued = None
            # An attempt is timed from its placement, and on a busy gateway this task wakes well after that.
            self._time_the_queue(decision.ticket.opened.at if isinstance(decision, Placed) else self._router.clock())

    def _time_the_queue(self, now: float) -> None:
        """Brings the waits up to that moment."""
        self._queue_s += now - self._queue_timed_at
        self._queue_timed_at = now
        self._key_wait_s = min(self._queue_s, self._router.key_wait_s(self._job))
        self._engine_waits = self._router.engine_waits(self._job).within(self._queue_s - self._key_wait_s)

    async def _attempt(self, placement: Placed) -> Decision | bytes:
        """Returns the reply's last bytes, or the router's decision on a failure."""
        target = placement.target
        attempt = Attempt(self._job, placement, self._fleet.backend_of(target), self._router, self._recipient)
        self._open_attempt = attempt
        if self._last_attempt:
            earlier = self._last_attempt.snapshot(self._router.clock())
            self._earlier_attempts_s += earlier.ended_at - earlier.sent_at
        generates = self._job.request.generates
        recorder = self._last_attempt = AttemptRecorder(
            attempt,
            self._find_prefix(placement.ticket.demand) if generates else None,
            generates=generates,
            is_repeat=any(failed.target == target.id for failed in self._failed_attempts),
        )
        self._attempts += 1
        self._recipient.attempt_began(target.id, self._queue_s, attempt.adjusted)
        try:
            last_bytes = await attempt.run(self._headers)
        except GatewayError as error:
            recorder.attempt_ended(self._router.clock(), has_failed=True)
            if is_target_failure(error):
                code = _REFUSED if is_refusal(error) else error.code or "backend_error"
                self._failed_attempts.append(FailedAttempt(target.id, code))
            return self._router.failed(self._job, error.detached())
        except asyncio.CancelledError:
            recorder.attempt_ended(self._router.clock(), has_failed=False)
            self._router.abandoned(self._job)
            raise
        finally:
            self._open_attempt = None
        recorder.attempt_ended(self._router.clock(), has_failed=False)
        reader = attempt.reader
        self._router.succeeded(self._job, reader.usage, reply_bytes=reader.size_bytes, is_empty=reader.is_empty)
        return last_bytes

    def _excuse_refusals(self, answer: GatewayError) -> None:
        """If the request was wrong, those who said so have not failed."""
        if is_refusal(answer):
            self._failed_attempts = [failed for failed in self._failed_attempts if failed.error_code != _REFUSED]

    def _keep_grounds(self, grounds: Grounds) -> None:
        """A decision that weighed no candidates leaves the last ones in the explanation."""
        if grounds.candidates:
            self._grounds = grounds
        elif grounds.excluded:
            self._grounds = Grounds(self._grounds.candidates, grounds.excluded)
