"""One inference request and its reply, from the headers to the record."""

import logging
import time
from collections.abc import Hashable
from math import inf

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from gateway.api import headers
from gateway.api.access import ANYONE, Access
from gateway.api.allowance import Reservation
from gateway.api.body import Body, Buffer
from gateway.api.interrupt import Interrupt
from gateway.api.link import ClientLink
from gateway.api.responder import Responder
from gateway.api.routes import Route
from gateway.dispatch.dispatch import Dispatch
from gateway.dispatch.recipient import ClientStalled
from gateway.errors import BackendError, ClientError, GatewayError, OwnTrouble, Refused
from gateway.fleet.fleet import Fleet
from gateway.routing import permission
from gateway.routing.job import Job
from gateway.routing.prediction.workload import Demand
from gateway.stored.request_log import Outcome, Source
from gateway.telemetry.recent_prompts import RecentPrompts, SharedPrefix
from gateway.telemetry.record import NO_TERMS, Ending, Journey, Record, RequestShape, Terms
from gateway.wire.request import Request

log = logging.getLogger(__name__)

_OK = Ending(outcome="ok", status=200)
_CANCELLED = Ending(outcome="cancelled")


class Exchange:
    def __init__(self, route: Route, scope: Scope, receive: Receive, send: Send, recent_prompts: RecentPrompts) -> None:
        self._headers: headers.Headers = dict(scope["headers"])
        self._scope = scope
        self.id = headers.request_id(self._headers)
        self._time = time.time()
        self._arrived_at = time.monotonic()
        self._endpoint = route.endpoint
        self._format = route.format()
        self._link = ClientLink.of(scope)
        self._receive = receive
        self._responder = Responder(send, self._link, self.id, self._format)
        self._interrupt = Interrupt(self._link)
        self._recent_prompts = recent_prompts

        # These are filled in as they become known, because the request may end at any point.
        self._caller = ANYONE
        self._receiving_s = inf
        self._reservation: Reservation | None = None
        self._source: Source = "live"
        self._shape = RequestShape()
        self._model: str | None = None
        self._terms = NO_TERMS
        self._dispatch: Dispatch | None = None  # It holds the body, so it is let go as soon as it has ended.
        self._journey = Journey()
        self._demand: Demand | None = None
        self._ending = _CANCELLED
        self._result: bytes | GatewayError | None = None

    async def serve(self, fleet: Fleet, access: Access, buffer: Buffer) -> None:
        """Does everything but send the reply's last bytes, or the error."""
        try:
            with self._interrupt:
                self._result = await self._read_and_dispatch(fleet, access, buffer)
            self._ending = _OK
        except ClientDisconnect:
            pass
        except ClientStalled:
            message = "The client did not read its stream for too long (`timeouts.stall_s`)."
            self._result = ClientError(message, status=408)
        except Exception as cause:
            error = _as_gateway_error(cause).detached()
            status = 200 if self._responder.is_streaming else error.status
            self._result = error
            self._ending = Ending(outcome=_outcome_of(error), status=status, error_code=error.code)
        finally:
            self._responder.stop_keep_alive()

    def interrupt(self, error: GatewayError) -> None:
        self._interrupt.fire(error)

    def conclude(self) -> Record:
        """Settles with the key's allowance, and returns what is kept of the request."""
        record = self.record(is_open=False, shared_prefix=self._find_prefix(self._demand) if self._demand else None)
        self._remember_prompt(record)
        if self._reservation:
            self._reservation.settle(record)
        return record

    def record(self, *, is_open: bool, shared_prefix: SharedPrefix | None = None) -> Record:
        journey = self._dispatch.journey() if self._dispatch else self._journey
        e2e_s = time.monotonic() - self._arrived_at  # It is read last, so that no part of the journey runs past it.
        return Record(
            id=self.id,
            time=self._time,
            arrived_at=self._arrived_at,
            e2e_s=e2e_s,
            receiving_s=min(self._receiving_s, e2e_s),
            endpoint=self._endpoint,
            source=self._source,
            key_name=self._caller.name,
            key_id=self._caller.id,
            model=self._model,
            shape=self._shape,
            journey=journey,
            ending=self._ending,
            terms=self._terms,
            shared_prefix=shared_prefix,
            is_open=is_open,
        )

    async def finish(self) -> None:
        """Sends the last bytes, or the error, unless the client has left."""
        if isinstance(self._result, GatewayError):
            await self._responder.fail(self._result)
        elif self._result is not None:
            await self._responder.finish(self._result, streamed=self._shape.stream)

    async def _read_and_dispatch(self, fleet: Fleet, access: Access, buffer: Buffer) -> bytes:
        """Only this frame holds the body, so it is freed before a slow client has read the reply."""
        caller = self._caller = access.identify(self._headers, self._scope)
        self._source = headers.source(self._headers)
        with Body(buffer) as body:
            fields = await body.read(self._headers, self._receive, self._link)
            self._receiving_s = time.monotonic() - self._arrived_at
            request = self._format.read(self._endpoint, fields, body.size_bytes)
            del fields  # A translated request has a body of its own.
            self._interrupt.when_client_leaves()
            self._shape = RequestShape(stream=request.stream, max_tokens=request.max_tokens, choices=request.choices)
            if not fleet.started.is_set():
                await fleet.wait_for_first_probes(request.model)
            selection = permission.resolve(fleet.catalog.names, request.model, caller.models)
            self._model = selection.model
            job = self._job(request)
            ttft_limit_s = round(job.deadline - self._arrived_at, 4) if job.deadline < inf else None
            self._terms = Terms(asked_for=selection.name, priority=job.priority, ttft_limit_s=ttft_limit_s)
            if caller.allowance:
                self._reservation = caller.allowance.admit(time.monotonic(), request, selection)

            engine_headers = headers.for_engine(self._headers, self.id)
            dispatch = self._dispatch = Dispatch(fleet, job, engine_headers, self._responder, self._find_prefix)
            try:
                return await dispatch.run()
            finally:
                self._journey = dispatch.journey()
                self._demand = dispatch.demand
                self._dispatch = None

    @property
    def _prompt_scope(self) -> Hashable:
        """Its prompt is compared only with those of the same key and model."""
        return (self._caller.id, self._model)

    def _find_prefix(self, demand: Demand) -> SharedPrefix | None:
        return self._recent_prompts.longest_prefix(self._prompt_scope, demand)

    def _remember_prompt(self, record: Record) -> None:
        """A request that ended before its first output has no count of tokens, and may not have been prefilled."""
        attempt = record.journey.last_attempt
        if self._demand and attempt and attempt.tokens.prompt:
            backend = attempt.target.id.backend
            self._recent_prompts.add(self._prompt_scope, self._demand, self.id, attempt.tokens.prompt, backend)

    def _job(self, request: Request) -> Job:
        caller = self._caller
        priority = headers.priority(self._headers)
        if caller.exceeds_priority(priority):
            priority = caller.max_priority
            request.adjusted.add("priority")
        return Job(
            request,
            priority=priority,
            source=self._source,
            deadline=self._arrived_at + headers.ttft_limit_s(self._headers),
            min_quality=headers.min_quality(self._headers),
            from_admin=caller.admin,
            tenant=caller.tenant,
            permitted_models=caller.models,
        )


def _as_gateway_error(error: Exception) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    log.error("A request failed inside the gateway", exc_info=error)
    return BackendError("The gateway failed on this request: see its log.", status=500, code="internal_error")


def _outcome_of(error: GatewayError) -> Outcome:
    if isinstance(error, ClientError):
        return "client_error"
    if isinstance(error, Refused | OwnTrouble):
        return "refused"
    return "backend_error"
