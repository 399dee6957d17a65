"""The inference routes: a plain ASGI app, because a framework's handler costs several times what relaying does."""

import logging
import time
from collections.abc import Callable
from math import inf
from typing import get_args

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from gateway.api import headers
from gateway.api.access import Access, Caller
from gateway.api.body import Body, Buffer
from gateway.api.formats.base import Format
from gateway.api.formats.messages import Messages
from gateway.api.formats.responses import Responses
from gateway.api.interrupt import Interrupt
from gateway.api.responder import Responder
from gateway.dispatch.attempt import ClientStalled
from gateway.dispatch.dispatcher import Dispatcher
from gateway.dispatch.fleet import Fleet
from gateway.errors import BackendError, ClientError, GatewayError, Refused
from gateway.routing.job import Job
from gateway.telemetry.record import Outcome, Record
from gateway.wire.endpoints import Endpoint
from gateway.wire.request import Request, parse_request

log = logging.getLogger(__name__)

ROUTES: dict[str, tuple[Endpoint, type[Format]]] = {
    **{f"/v1/{endpoint}": (endpoint, Format) for endpoint in get_args(Endpoint)},
    "/v1/responses": ("chat/completions", Responses),
    "/v1/messages": ("chat/completions", Messages),
}


class Inference:
    def __init__(self, fleet: Fleet, access: Access, buffer: Buffer, on_finished: Callable[[Record], None]) -> None:
        self._fleet = fleet
        self._dispatcher = Dispatcher(fleet)
        self._access = access
        self._buffer = buffer
        self._on_finished = on_finished
        self._interrupts: set[Interrupt] = set()
        self._last_finished = -inf

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sent = dict(scope["headers"])
        endpoint, format_type = ROUTES[scope["path"]]
        api = format_type()
        record = Record(headers.request_id(sent), time.time(), time.monotonic(), endpoint)
        responder = Responder(send, record, api)
        interrupt = Interrupt()
        self._interrupts.add(interrupt)
        result: bytes | GatewayError
        try:
            with interrupt:
                reply = await self._serve(endpoint, api, sent, receive, record, interrupt, responder)
            result = api.end() if reply is None else api.reply(reply)
            record.outcome, record.status = "ok", 200
        except ClientDisconnect:
            return
        except ClientStalled:
            result = ClientError("The client did not read its stream for too long (`timeouts.stall_s`).", status=408)
        except Exception as error:
            result = _as_gateway_error(error).with_traceback(None)  # whose frames hold the body
            record.outcome, record.error_code = _outcome(result), result.code
            record.status = 200 if responder.streaming else result.status
        finally:
            # Before the reply's last bytes, so that a client that has them finds its request in the metrics.
            self._interrupts.remove(interrupt)
            responder.stop_keep_alive()
            self._last_finished = time.monotonic()
            record.e2e_s = self._last_finished - record.arrived
            self._on_finished(record)
        await (responder.fail(result) if isinstance(result, GatewayError) else responder.finish(result))

    @property
    def idle_s(self) -> float:
        """For how long no request has been open."""
        return 0 if self._interrupts else time.monotonic() - self._last_finished

    def end_open_requests(self) -> None:
        """At the end of a shutdown's grace period, so that clients get an error and not just a closed connection."""
        for interrupt in self._interrupts:
            interrupt.fire(Refused("The gateway is shutting down.", code="shutting_down"))

    async def _serve(
        self,
        endpoint: Endpoint,
        api: Format,
        sent: headers.Headers,
        receive: Receive,
        record: Record,
        interrupt: Interrupt,
        responder: Responder,
    ) -> bytes | None:
        """A function of its own, so that the body is freed before a slow client has read the reply."""
        caller = self._access.identify(sent)
        record.key_name, record.source = caller.name, headers.source(sent)
        with Body(self._buffer) as body:
            request = parse_request(endpoint, api.request(await body.read(sent, receive)), body.size_bytes)
            interrupt.when_client_leaves(receive)
            job = self._job(request, sent, caller, record)
            return await self._dispatcher.run(job, record, headers.for_engine(sent, record), responder.emit)

    def _job(self, request: Request, sent: headers.Headers, caller: Caller, record: Record) -> Job:
        record.stream, record.max_tokens, record.choices = request.stream, request.max_tokens, request.choices
        selection = self._fleet.catalog.resolve(request.model)
        record.model = selection.model
        return Job(
            request,
            selection.at_least(headers.min_quality(sent)),
            priority=headers.priority(sent),
            source=record.source,
            deadline=record.arrived + headers.ttft_limit_s(sent),
            ignores_learned_limits=record.source == "bench" and selection.pins_backend and caller.admin,
        )


def _as_gateway_error(error: Exception) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    log.error("A request failed inside the gateway", exc_info=error)
    return BackendError("The gateway failed on this request: see its log.", status=500, code="internal_error")


def _outcome(error: GatewayError) -> Outcome:
    if isinstance(error, ClientError):
        return "client_error"
    return "refused" if isinstance(error, Refused) else "backend_error"
