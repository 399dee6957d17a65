"""The client side of one HTTP/1.1 connection, on the parser that uvicorn uses.

A general client was the largest single cost of a request (docs/performance.md), and talking to an
engine needs little: no redirects, cookies, proxies or compression.
"""

import asyncio

import httptools

from gateway.errors import Unreachable
from gateway.wire.assemble import MAX_REPLY_BYTES, check_reply_size

_MAX_HEAD_BYTES = 64 * 2**10
_MAX_UNREAD_BYTES = 256 * 2**10  # then reading pauses, so that a slow client slows the engine and fills no memory
_LAST_BYTES_S = 1.0
_CLOSED = "it closed the connection"


class NoResponse(Exception):
    """The connection ended before a response's head."""


class Response:
    """Filled by its connection. The reader must `release` it, which closes the connection if it is unfinished."""

    __slots__ = ("_connection", "_unread", "_unread_bytes", "_waiter", "broken", "complete", "headers", "status")

    def __init__(self, connection: "Connection") -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.complete = False
        self.broken: str | None = None
        self._connection = connection
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        self._waiter: asyncio.Future[None] | None = None

    def header(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return None if value is None else value.decode("latin-1")

    async def receive(self) -> bytes:
        """Whatever has arrived of the body; empty at the end."""
        while not self._unread:
            if self.complete:
                return b""
            if self.broken:
                raise Unreachable("The backend's connection broke during the reply.")
            await self.news()
        data = b"".join(self._unread)
        if self._unread_bytes > _MAX_UNREAD_BYTES and not (self.complete or self.broken):
            self._connection.transport.resume_reading()
        self._unread, self._unread_bytes = [], 0
        return data

    async def receive_all(self, limit_bytes: int = MAX_REPLY_BYTES) -> bytes:
        """Reads the body and releases the response."""
        pieces, size = [], 0
        try:
            while piece := await self.receive():
                pieces.append(piece)
                size += len(piece)
                check_reply_size(size, limit_bytes)
        finally:
            self.release()
        return b"".join(pieces)

    def release(self, *, nearly_complete: bool = False) -> None:
        """After a stream's last event, the body's end gets a moment to come, so that the connection can be kept."""
        if self.complete or self.broken:
            return
        if nearly_complete:
            self._connection.loop.call_later(_LAST_BYTES_S, self.release)
        else:
            self._connection.transport.abort()

    def add(self, data: bytes) -> bool:
        """Returns whether the reader is too far behind."""
        self._unread.append(data)
        self._unread_bytes += len(data)
        return self._unread_bytes > _MAX_UNREAD_BYTES

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def news(self) -> asyncio.Future[None]:
        self._waiter = self._connection.loop.create_future()
        return self._waiter


class Connection(asyncio.Protocol):
    """Between requests it waits in `idle`, mapped to the time since when."""

    transport: asyncio.Transport

    def __init__(self, idle: dict["Connection", float]) -> None:
        self.loop = asyncio.get_running_loop()
        self._idle = idle
        self._parser = httptools.HttpResponseParser(self)
        self._response: Response | None = None
        self._head_bytes = 0

    async def request(self, head: bytes, body: bytes) -> Response:
        """Returns once the response's head has come."""
        if self.transport.is_closing():
            raise NoResponse(_CLOSED)
        response = self._response = Response(self)
        self._head_bytes = 0
        self.transport.writelines((head, body))
        try:
            while not response.status:
                if response.broken:
                    raise NoResponse(response.broken)
                await response.news()
        except BaseException:
            response.release()
            raise
        return response

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle.pop(self, None)
        if response := self._response:
            self._response = None
            framed = b"content-length" in response.headers or b"transfer-encoding" in response.headers
            if response.status and not (framed or exc or response.broken):
                response.complete = True  # a body without a length ends with its connection
            else:
                response.broken = response.broken or _CLOSED
            response.wake()

    def data_received(self, data: bytes) -> None:
        response = self._response
        if response is None:
            self.transport.abort()
            return
        try:
            self._head_bytes += len(data)
            self._parser.feed_data(data)
            valid = response.complete or self._head_bytes <= _MAX_HEAD_BYTES
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            valid = False
        if not valid:
            response.broken = "it does not speak HTTP"
            self.transport.abort()
        response.wake()

    # The parser's callbacks. One that raises, as on bytes after a response's end, is a parser error.

    def on_header(self, name: bytes, value: bytes) -> None:
        assert self._response
        self._response.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        assert self._response
        if (status := self._parser.get_status_code()) >= 200:
            self._response.status = status
        else:
            self._response.headers.clear()

    def on_body(self, data: bytes) -> None:
        assert self._response
        self._head_bytes = 0
        if self._response.add(data):
            self.transport.pause_reading()

    def on_message_complete(self) -> None:
        assert self._response
        if not self._response.status:  # an interim response
            return
        self._response.complete, self._response = True, None
        if self._parser.should_keep_alive() and not self.transport.get_write_buffer_size():
            self.transport.resume_reading()
            self._idle[self] = self.loop.time()
        else:
            self.transport.abort()
