"""One simulated request. It reports to the router what dispatch would."""

import weakref
from collections.abc import Callable, Mapping
from functools import partial
from math import inf

import msgspec

from gateway.errors import BackendError, GatewayError
from gateway.routing.decisions import Decision, Placed, Queued
from gateway.routing.job import Job
from gateway.routing.router import Router
from gateway.simulation.clock import FakeClock
from gateway.simulation.engine import Engine, Generation
from gateway.simulation.trip import Trip
from gateway.wire.chunks import Usage


class Client:
    def __init__(
        self,
        router: Router,
        engines: Mapping[str, Engine],
        clock: FakeClock,
        job: Job,
        trip: Trip,
        on_end: Callable[[], None],
    ) -> None:
        self._router = router
        self._engines = engines
        self._clock = clock
        self._job = job
        self._trip = trip
        self._on_end = on_end
        self._generation: Generation | None = None
        self._is_streamed = False

    @property
    def _is_open(self) -> bool:
        return self._job in self._router.open_jobs

    @property
    def _elapsed_s(self) -> float:
        return self._clock.now - self._trip.at

    def arrive(self, patience_s: float) -> None:
        self._follow(self._router.submit(self._job, self))
        if patience_s < inf:
            self._set_timer(self._clock.now + patience_s, Client._give_up)

    def on_dequeued(self, decision: Decision) -> None:
        self._follow(decision)

    def on_backend_hung(self, error: BackendError) -> None:
        self._fail_soon(error)

    def _follow(self, decision: Decision) -> None:
        """It may run inside one of the router's events, so whatever it has to report waits for the clock."""
        if isinstance(decision, Placed):
            self._attempt(decision)
        elif isinstance(decision, Queued):
            self._set_timer(decision.until, Client._queue_time_ran_out)
        else:
            self._trip.error = decision.error
            self._trip.error_after_s = self._elapsed_s
            self._clock.after(0, partial(self._router.closed, self._job))
            self._on_end()

    def _attempt(self, placement: Placed) -> None:
        target = placement.target.id
        self._trip.backends.append(target.backend)
        self._trip.waits = self._router.engine_waits(self._job)
        self._trip.predicted_s = self._elapsed_s + placement.ticket.estimate.finish_s
        self._is_streamed = placement.ticket.streamed
        answer = self._engines[target.backend].serve(self._job.request, target, self._on_output)
        if isinstance(answer, GatewayError):
            self._fail_soon(answer)
        else:
            self._generation = answer

    def _on_output(self, generation: Generation) -> None:
        if generation.made == 1:
            self._trip.ttft_s = min(self._trip.ttft_s, self._elapsed_s)
        if self._is_streamed:
            self._router.output_seen(self._job, generation.made)
        if generation.made == 1 and self._job.request.stream:
            self._router.committed(self._job)
        if generation.gone:
            self._generation = None
            self._trip.e2e_s = self._elapsed_s
            self._router.succeeded(self._job, msgspec.convert(generation.usage(), Usage))
            self._router.closed(self._job)
            self._on_end()

    def _fail_soon(self, error: GatewayError) -> None:
        def fail() -> None:
            if self._is_open:
                self._follow(self._router.failed(self._job, error))

        self._stop_generation()
        self._clock.after(0, fail)

    def _queue_time_ran_out(self) -> None:
        self._router.queue_time_ran_out(self._job)

    def _give_up(self) -> None:
        if self._trip.error:
            return
        if self._generation:
            self._stop_generation()
            self._router.abandoned(self._job)
        self._router.closed(self._job)
        self._on_end()

    def _stop_generation(self) -> None:
        if self._generation:
            self._generation.gone = True
            self._generation = None

    def _set_timer(self, time: float, action: Callable[["Client"], None]) -> None:
        """It rings only while the job is open, and does not keep the prompt of a finished one in memory."""
        weak_self = weakref.ref(self)

        def ring() -> None:
            client = weak_self()
            if client and client._is_open:
                action(client)

        self._clock.at(time, ring)
