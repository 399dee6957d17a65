"""The simulated engine's side of an HTTP connection. It shares cores with what is measured, so it uses no framework."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import httptools

_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_LAST_CHUNK = b"0\r\n\r\n"


@dataclass(slots=True)
class EngineRequest:
    path: str  # The path leaves out the query.
    headers: dict[str, str]
    body: bytes


class IncomingConnection(asyncio.Protocol):
    def __init__(self, handle: Callable[["IncomingConnection", EngineRequest], None]) -> None:
        self.on_close: Callable[[], None] | None = None
        self._handle = handle
        self._parser = httptools.HttpRequestParser(self)
        self._held: list[bytes] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.on_close:
            self.on_close()

    def data_received(self, data: bytes) -> None:
        """What is written while a request is handled is held back, so that it leaves in one system call."""
        held: list[bytes] = []
        self._held = held
        self._parser.feed_data(data)
        self._held = None
        self._write(b"".join(held))

    def on_message_begin(self) -> None:
        self._url = b""
        self._headers: dict[str, str] = {}
        self._body: list[bytes] = []

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode().lower()] = value.decode("latin-1")

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        path, _, _ = self._url.decode().partition("?")
        self._handle(self, EngineRequest(path, self._headers, b"".join(self._body)))

    def send(self, status: int, body: bytes, content_type: bytes, retry_after_s: int = 0) -> None:
        head = b"HTTP/1.1 %d -\r\ncontent-type: %s\r\ncontent-length: %d\r\n" % (status, content_type, len(body))
        if retry_after_s:
            head += b"retry-after: %d\r\n" % retry_after_s
        self._write(head + b"\r\n" + body)

    def send_json(self, value: Any) -> None:
        self.send(200, json.dumps(value).encode(), b"application/json")

    def send_error(self, status: int, message: str, retry_after_s: int = 0) -> None:
        error = {"message": message, "type": "error", "param": None, "code": status}
        self.send(status, json.dumps({"error": error}).encode(), b"application/json", retry_after_s)

    def begin_stream(self) -> None:
        self._write(_STREAM_HEAD)

    def send_chunk(self, data: bytes) -> None:
        self._write(b"%x\r\n%s\r\n" % (len(data), data))

    def end_stream(self) -> None:
        self._write(_LAST_CHUNK)

    def reset(self) -> None:
        self._transport.abort()

    def _write(self, data: bytes) -> None:
        if self._held is not None:
            self._held.append(data)
        elif data and not self._transport.is_closing():
            self._transport.write(data)
