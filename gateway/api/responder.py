"""Writes one reply to a client: plain, streamed, or an error at any point. It is dispatch's `Recipient`."""

import asyncio
from collections.abc import Collection, Sequence

from starlette.types import Send

from gateway.api import headers
from gateway.api.formats.base import Format
from gateway.api.link import ClientLink
from gateway.errors import GatewayError
from gateway.routing.catalog.specs import TargetId

KEEP_ALIVE_S = 5.0  # A stream that is quiet for one whole such period gets a sign of life.
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class Responder:
    def __init__(self, send: Send, link: ClientLink, request_id: str, api_format: Format) -> None:
        self.is_streaming = False
        self._send = send
        self._link = link
        self._format = api_format
        self._id_header = (b"x-request-id", request_id.encode())
        self._routing_headers: headers.HeaderList = []
        self._adjusted: Collection[str] = ()
        self._unsent = b""
        self._is_quiet = False
        self._keep_alive: asyncio.TimerHandle | None = None

    def attempt_began(self, target: TargetId, queue_s: float, adjusted: Collection[str]) -> None:
        self._routing_headers = headers.served_by(target, queue_s)
        self._adjusted = adjusted
        self._format.begin_reply()

    def encode_reply(self, document: bytes) -> bytes:
        return self._format.reply(document)

    def encode_chunks(self, chunks: Sequence[bytes]) -> bytes:
        return self._format.events(chunks)

    def encode_end(self) -> bytes:
        return self._format.end()

    def write(self, events: bytes) -> bool:
        self._is_quiet = False
        if self.is_streaming and self._link.try_write(events):
            return True
        self._unsent = events
        return False

    async def flush(self) -> None:
        if not self.is_streaming:
            await self._start_stream()
            self._watch_for_quiet()
        self._is_quiet = False
        await self._link.write(self._unsent)
        self._unsent = b""

    async def finish(self, last_bytes: bytes, *, streamed: bool) -> None:
        """`last_bytes` are the end of a stream, or the whole of a plain reply."""
        if not streamed:
            await self._send_json(200, last_bytes, [])
            return
        if not self.is_streaming:
            await self._start_stream()
        await self._send({"type": "http.response.body", "body": last_bytes})

    async def fail(self, error: GatewayError) -> None:
        if self.is_streaming:
            await self.finish(self._format.break_off(error), streamed=True)
        else:
            extra = [(name.encode(), value.encode()) for name, value in headers.for_error(error).items()]
            await self._send_json(error.status, self._format.error(error), extra)

    def stop_keep_alive(self) -> None:
        if self._keep_alive:
            self._keep_alive.cancel()
            self._keep_alive = None

    async def _send_json(self, status: int, body: bytes, extra: headers.HeaderList) -> None:
        content = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await self._send_head(status, content + extra)
        await self._send({"type": "http.response.body", "body": body})

    async def _start_stream(self) -> None:
        await self._send_head(200, _STREAM_HEADERS)
        self.is_streaming = True

    async def _send_head(self, status: int, extra: headers.HeaderList) -> None:
        fields = [self._id_header, *self._routing_headers, *extra]
        if self._adjusted:
            fields.append(headers.adjusted(self._adjusted))
        await self._send({"type": "http.response.start", "status": status, "headers": fields})

    def _watch_for_quiet(self) -> None:
        self._is_quiet = True
        self._keep_alive = asyncio.get_running_loop().call_later(KEEP_ALIVE_S, self._after_period)

    def _after_period(self) -> None:
        if self._is_quiet:
            self._link.try_write(self._format.keep_alive)
        self._watch_for_quiet()
