"""The inference routes: a plain ASGI app, because a framework's handler costs several times what relaying does."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import get_args

from starlette.types import Message, Receive, Scope, Send

from gateway.api import headers
from gateway.api.access import Access
from gateway.api.responder import Responder
from gateway.dispatch.attempt import ClientStalled
from gateway.dispatch.dispatcher import Dispatcher
from gateway.dispatch.fleet import Fleet
from gateway.errors import BackendError, ClientError, GatewayError, Refused
from gateway.routing.job import Job
from gateway.telemetry.record import Outcome, Record
from gateway.wire.request import Endpoint, decode_object, parse_request

log = logging.getLogger(__name__)

ROUTES: dict[str, Endpoint] = {f"/v1/{endpoint}": endpoint for endpoint in get_args(Endpoint)}
MAX_BODY_BYTES = 128 * 2**20


class _ClientLeft(Exception):
    pass


class Inference:
    def __init__(self, fleet: Fleet, access: Access, on_finished: Callable[[Record], None]) -> None:
        self._fleet = fleet
        self._dispatcher = Dispatcher(fleet)
        self._access = access
        self._on_finished = on_finished
        self._interrupts: set[_Interrupt] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_headers = dict(scope["headers"])
        endpoint = ROUTES[scope["path"]]
        record = Record(headers.request_id(request_headers), time.time(), time.monotonic(), endpoint)
        responder = Responder(send, record)
        interrupt = _Interrupt()
        self._interrupts.add(interrupt)
        result: bytes | GatewayError | None
        try:
            with interrupt:
                job = await self._read_job(endpoint, request_headers, receive, record)
                interrupt.when_client_leaves(receive)
                passed_on = headers.for_engine(request_headers, record)
                result = await self._dispatcher.run(job, record, passed_on, responder.emit)
            record.outcome, record.status = "ok", 200
        except (_ClientLeft, ClientStalled):
            return
        except Exception as error:
            result = _as_gateway_error(error)
            record.outcome, record.error_code = _outcome(result), result.code
            record.status = 200 if responder.streaming else result.status
        finally:
            # Before the reply's last bytes, so that a client that has them finds its request in the metrics.
            self._interrupts.remove(interrupt)
            responder.stop_keep_alive()
            record.e2e_s = time.monotonic() - record.arrived
            self._on_finished(record)
        await (responder.fail(result) if isinstance(result, GatewayError) else responder.finish(result))

    @property
    def open_requests(self) -> int:
        return len(self._interrupts)

    def end_open_requests(self) -> None:
        """At the end of a shutdown's grace period, so that clients get an error and not just a closed connection."""
        for interrupt in self._interrupts:
            interrupt.fire(_shutting_down())

    async def _read_job(self, endpoint: Endpoint, sent: headers.Headers, receive: Receive, record: Record) -> Job:
        caller = self._access.identify(sent)
        record.key_name, record.source = caller.name, headers.source(sent)
        raw = await _read_body(sent, receive)
        if self._fleet.draining:
            raise _shutting_down()
        request = parse_request(endpoint, decode_object(raw), len(raw))
        record.stream, record.max_tokens, record.choices = request.stream, request.max_tokens, request.choices
        selection = self._fleet.catalog.resolve(request.model)
        record.model = selection.model
        return Job(
            request,
            selection,
            priority=headers.priority(sent),
            source=record.source,
            deadline=record.arrived + headers.ttft_limit_s(sent),
            ignores_learned_limits=record.source == "bench" and selection.pins_backend and caller.admin,
        )


class _Interrupt:
    """Ends a block from outside with a chosen exception, as `asyncio.timeout` does with TimeoutError."""

    def __init__(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        self._open = True
        self._cause: Exception | None = None
        self._listener: asyncio.Future[Message] | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._open = False
        if self._listener:
            self._listener.cancel()
        if self._cause and self._task.uncancel() == 0 and kind is asyncio.CancelledError:
            raise self._cause from None

    def when_client_leaves(self, receive: Receive) -> None:
        """Once the body has been read, the only message that can come is the disconnect."""
        self._listener = asyncio.ensure_future(receive())
        self._listener.add_done_callback(lambda _: self.fire(_ClientLeft()))

    def fire(self, cause: Exception) -> None:
        if self._open and not self._cause:
            self._cause = cause
            self._task.cancel()


async def _read_body(sent: headers.Headers, receive: Receive) -> bytes:
    pieces: list[bytes] = []
    size = 0
    while max(size, int(sent.get(b"content-length", 0))) <= MAX_BODY_BYTES:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise _ClientLeft
        pieces.append(message["body"])
        size += len(message["body"])
        if not message["more_body"] and size <= MAX_BODY_BYTES:
            return b"".join(pieces)
    raise ClientError(f"The request is larger than {MAX_BODY_BYTES >> 20} MiB.", status=413, code="request_too_large")


def _shutting_down() -> Refused:
    return Refused("The gateway is shutting down.", code="shutting_down")


def _as_gateway_error(error: Exception) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    log.error("A request failed inside the gateway", exc_info=error)
    return BackendError("The gateway failed on this request: see its log.", status=500, code="internal_error")


def _outcome(error: GatewayError) -> Outcome:
    if isinstance(error, ClientError):
        return "client_error"
    return "refused" if isinstance(error, Refused) else "backend_error"
