"""uvicorn's HTTP connection, which by itself would wait for a client for ever and take a head of any size."""

import asyncio
import time
from http import HTTPStatus
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gateway.api.descriptors import Descriptors
from gateway.api.formats.base import Format
from gateway.api.headers import for_error
from gateway.api.link import STATE_KEY, ClientLink
from gateway.config.server import Limits
from gateway.errors import ClientError, GatewayError, OutOfResources
from gateway.wire.outbox import HoldingTransport, Outbox

MAX_HEAD_BYTES = 64 * 2**10


class ClientConnection(HttpToolsProtocol):
    """It sets no timers of its own: the server calls `review` now and then."""

    transport: HoldingTransport

    def __init__(self, outbox: Outbox, descriptors: Descriptors, **for_uvicorn: Any) -> None:
        super().__init__(**for_uvicorn)
        self._outbox = outbox
        self._descriptors = descriptors

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = HoldingTransport(transport, self._outbox)
        self._link = ClientLink(self.transport, self.flow)
        self.app_state = {STATE_KEY: self._link}  # uvicorn copies it into each request's scope.
        self._active_at = time.monotonic()
        self._in_head = False
        self._head_bytes = 0
        self._unsent_bytes = 0
        if not self._descriptors.admit(self._active_at, transport.get_extra_info("socket").fileno()):
            self._refuse_with(OutOfResources("The gateway has too many connections. Try again shortly."))

    def eof_received(self) -> None:
        self.transport.flush()  # The event loop closes the socket next.

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._link.lost()

    def review(self, now: float, limits: Limits, idle_limit_s: float) -> None:
        """Ends the connection if its client has been too slow to read or to send, or has been idle too long."""
        request_began_at = self._link.request_began_at
        unsent_bytes = self.transport.get_write_buffer_size()
        if unsent_bytes != self._unsent_bytes:
            self._unsent_bytes = unsent_bytes
            self._active_at = now
        if unsent_bytes:
            if now - self._active_at > limits.send_timeout_s:
                self.transport.abort()
        elif self.cycle and not self.cycle.response_complete:
            return
        elif request_began_at and now - request_began_at > limits.receive_timeout_s:
            self._refuse(408, f"The request did not arrive within {limits.receive_timeout_s:g} s.")
        elif now - self._active_at > idle_limit_s:
            self.transport.close()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._refuse(400, "The request is not valid HTTP.")
        else:
            if self._head_bytes > MAX_HEAD_BYTES:
                self._refuse(431, f"The request's head is larger than {MAX_HEAD_BYTES >> 10} KiB.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._active_at = time.monotonic()
        self._link.request_began(self._active_at)
        self._in_head = True

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self._in_head = False
            self._head_bytes = 0
            # Closing on a client that is still sending would reset the connection, and lose it an early refusal.
            self._wants_keep_alive = self.cycle.keep_alive
            self.cycle.keep_alive = True

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            self._link.request_arrived()
            self.cycle.keep_alive &= self._wants_keep_alive
            if self.cycle.response_complete and not self._wants_keep_alive:
                self.transport.close()

    def on_response_complete(self) -> None:
        """uvicorn starts the next pipelined request. Without one it would set a timer, whose work `review` does."""
        self._active_at = time.monotonic()
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.flow.resume_reading()

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2, which makes the parser skip the body. So it is parsed again without that."""
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._refuse(405, "The gateway is not a tunnel.")
            return
        fields = b"".join(b"%b: %b\r\n" % (name, value) for name, value in self.headers if name != b"upgrade")
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"%b %b HTTP/1.1\r\n%b\r\n%b" % (method, self.url, fields, rest))

    def _refuse(self, status: int, message: str) -> None:
        self._refuse_with(ClientError(message, status=status))

    def _refuse_with(self, error: GatewayError) -> None:
        if self._may_answer():
            body = Format().error(error)
            fields = {"content-type": "application/json", "content-length": len(body), "connection": "close"}
            head = f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}\r\n"
            head += "".join(f"{name}: {value}\r\n" for name, value in (fields | for_error(error)).items())
            self.transport.write(head.encode() + b"\r\n" + body)
        self.transport.close()

    def _may_answer(self) -> bool:
        """An answer must not land inside another reply, or after the request's own."""
        if self.transport.is_closing():
            return False
        if not self.cycle:
            return True
        if self._in_head:  # The cycle is still that of the request before.
            return self.cycle.response_complete
        return not self.cycle.response_started
