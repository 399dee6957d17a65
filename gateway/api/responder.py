"""Writes one reply to a client: plain, streamed, or an error at any point."""

import asyncio
from collections.abc import Sequence

from starlette.types import Send

from gateway.api import headers
from gateway.api.formats.base import Format
from gateway.errors import GatewayError
from gateway.telemetry.record import Record

KEEP_ALIVE_S = 5.0  # a stream that is quiet for one whole such period gets a sign of life
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class Responder:
    def __init__(self, send: Send, record: Record, api: Format) -> None:
        self.streaming = False
        self._send = send
        self._record = record
        self._api = api
        self._quiet = False
        self._keep_alive: asyncio.TimerHandle | asyncio.Future[None] | None = None

    async def emit(self, chunks: Sequence[bytes]) -> None:
        events = self._api.events(chunks)
        if not self.streaming:
            await self._start(200, _STREAM_HEADERS)
            self.streaming = True
            self._watch_for_quiet()
        if events:
            self._quiet = False
            await self._send({"type": "http.response.body", "body": events, "more_body": True})

    async def finish(self, last: bytes) -> None:
        """`last` is the end of the stream, or the whole of a plain reply."""
        if self.streaming:
            await self._send({"type": "http.response.body", "body": last})
        else:
            await self._json(200, last, [])

    async def fail(self, error: GatewayError) -> None:
        if self.streaming:
            await self.finish(self._api.break_off(error))
        else:
            extra = [(name.encode(), value.encode()) for name, value in headers.for_error(error).items()]
            await self._json(error.status, self._api.error(error), extra)

    def stop_keep_alive(self) -> None:
        if self._keep_alive:
            self._keep_alive.cancel()
            self._keep_alive = None

    async def _json(self, status: int, body: bytes, extra: list[tuple[bytes, bytes]]) -> None:
        await self._start(
            status, [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body)), *extra]
        )
        await self._send({"type": "http.response.body", "body": body})

    async def _start(self, status: int, extra: list[tuple[bytes, bytes]]) -> None:
        await self._send(
            {"type": "http.response.start", "status": status, "headers": headers.for_client(self._record) + extra}
        )

    def _watch_for_quiet(self) -> None:
        self._quiet = True
        self._keep_alive = asyncio.get_running_loop().call_later(KEEP_ALIVE_S, self._after_period)

    def _after_period(self) -> None:
        if self._quiet:
            self._keep_alive = asyncio.ensure_future(self._show_life())
        else:
            self._watch_for_quiet()

    async def _show_life(self) -> None:
        await self._send({"type": "http.response.body", "body": self._api.keep_alive, "more_body": True})
        self._watch_for_quiet()
