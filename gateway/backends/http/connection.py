"""The client side of one HTTP/1.1 connection, on the parser that uvicorn uses.

A general client is the largest single cost of a request: with aiohttp, one takes about a third more CPU time. Talking
to an engine needs little: no redirects, cookies, proxies or compression.
"""

import asyncio
from typing import cast

import httptools

from gateway.backends.http.response import NoResponse, Response
from gateway.wire.outbox import HoldingTransport, Outbox

_MAX_HEAD_BYTES = 64 * 2**10
_MAX_IDLE_S = 3  # Engines close idle connections after 5 s.
_CLOSED = "it closed the connection"


class IdleConnections:
    """The open connections to one engine that are between requests."""

    def __init__(self) -> None:
        self._idle_since: dict[EngineConnection, float] = {}  # The connection that has been idle longest comes first.
        self.hang_ups = 0  # The engine has closed this many idle connections.

    def add(self, connection: "EngineConnection", now: float) -> None:
        self._idle_since[connection] = now

    def lost(self, connection: "EngineConnection") -> None:
        if self._idle_since.pop(connection, None) is not None:
            self.hang_ups += 1

    def take(self, now: float) -> "EngineConnection | None":
        """Closes those that the engine may be about to close, and returns the newest of the rest."""
        while self._idle_since:
            oldest = next(iter(self._idle_since))
            if now - self._idle_since[oldest] < _MAX_IDLE_S:
                newest, _ = self._idle_since.popitem()
                return newest
            del self._idle_since[oldest]
            oldest.close()
        return None

    def abort_all(self) -> None:
        for connection in list(self._idle_since):
            connection.abort()


class EngineConnection(asyncio.Protocol):
    """Carries one request at a time. After a whole response it joins `idle`, if the server keeps it open."""

    _socket: asyncio.Transport
    _writer: HoldingTransport
    _parser: httptools.HttpResponseParser

    def __init__(self, idle: IdleConnections, outbox: Outbox) -> None:
        self._loop = asyncio.get_running_loop()
        self._idle = idle
        self._outbox = outbox
        self._response: Response | None = None  # A response is held here only while it is still arriving.
        self._bytes_since_body = 0  # This count bounds the head, and whatever else the parser has to buffer.

    async def request(self, head: bytes, body: bytes) -> Response:
        """Returns once the response's head has come. Raises NoResponse if the connection ends first."""
        if self._socket.is_closing():
            raise NoResponse(_CLOSED)
        response = Response(self._socket, self._loop)
        self._response = response
        self._bytes_since_body = 0
        self._writer.write(head)
        self._writer.write(body)
        try:
            await response.wait_for_head()
        except BaseException:
            response.release()
            raise
        return response

    def close(self) -> None:
        self._socket.close()

    def abort(self) -> None:
        self._socket.abort()

    # The event loop's callbacks

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._writer = HoldingTransport(self._socket, self._outbox)
        self._parser = httptools.HttpResponseParser(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle.lost(self)
        del self._parser  # The two hold each other, and would stay until a full garbage collection.
        response = self._response
        if response is None:
            return
        self._response = None
        if exc is None and response.ends_with_connection():
            response.finish()
        else:
            response.fail(_CLOSED)
        response.notify_reader()

    def data_received(self, data: bytes) -> None:
        response = self._response
        if response is None:  # Nothing was asked, so these bytes must not become the next response.
            self.abort()
            return
        self._bytes_since_body += len(data)
        try:
            self._parser.feed_data(data)
            is_http = response.complete or self._bytes_since_body <= _MAX_HEAD_BYTES
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            is_http = False
        if not is_http:
            response.fail("it does not speak HTTP")
            self.abort()
        response.notify_reader()

    # The parser's callbacks. Bytes after a response's end fail their assertions, which the parser reports as its error.

    def on_header(self, name: bytes, value: bytes) -> None:
        assert self._response
        self._response.add_header(name, value)

    def on_headers_complete(self) -> None:
        assert self._response
        self._response.end_head(self._parser.get_status_code())

    def on_body(self, data: bytes) -> None:
        assert self._response
        self._bytes_since_body = 0
        self._response.add_body(data)

    def on_message_complete(self) -> None:
        assert self._response
        if not self._response.status:  # An interim response has ended, and the real one is still to come.
            return
        self._response.finish()
        self._response = None
        request_was_sent_whole = not self._socket.get_write_buffer_size()
        if request_was_sent_whole and self._parser.should_keep_alive():
            self._socket.resume_reading()
            self._idle.add(self, self._loop.time())
        else:
            self.abort()
