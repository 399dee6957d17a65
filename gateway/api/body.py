"""Reads a request's JSON body within the limits on its size, shape and time, and on all open bodies together."""

import asyncio
from dataclasses import dataclass
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from gateway.api.headers import Headers
from gateway.config.server import Limits
from gateway.errors import ClientError, Refused
from gateway.wire.request import decode_object

MAX_DEPTH = 128
MAX_VALUES = 2_000_000
_VALUE_BYTES = 64  # about what a small value takes once decoded, however few bytes it came in
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b"[{,"))  # every value but the first follows one of these marks


@dataclass(slots=True)
class Buffer:
    """What all open requests hold."""

    limits: Limits
    held_bytes: int = 0


class Body:
    """One request's share of the buffer, which it holds to the end of a `with` block."""

    def __init__(self, buffer: Buffer) -> None:
        self.size_bytes = 0
        self._buffer = buffer
        self._held_bytes = 0

    def __enter__(self) -> "Body":
        return self

    def __exit__(self, *_: object) -> None:
        self._buffer.held_bytes -= self._held_bytes

    async def read(self, headers: Headers, receive: Receive) -> dict[str, Any]:
        self._check_size(int(headers.get(b"content-length", 0)))
        limit_s = self._buffer.limits.receive_timeout_s
        try:
            async with asyncio.timeout(limit_s):
                raw = await self._receive(receive)
        except TimeoutError:
            message = f"The request's body did not arrive within {limit_s:g} s (`server.limits.receive_timeout_s`)."
            raise ClientError(message, status=408, code="request_timeout") from None
        return self._decode(raw)

    async def _receive(self, receive: Receive) -> bytes:
        pieces = []
        while True:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            self.size_bytes += len(message["body"])
            self._check_size(self.size_bytes)
            self._hold(self.size_bytes)
            pieces.append(message["body"])
            if not message["more_body"]:
                return b"".join(pieces)

    def _decode(self, raw: bytes) -> dict[str, Any]:
        marks = raw.translate(None, _ALL_BUT_MARKS)  # those in strings too, so the counts are upper bounds
        if len(marks) > MAX_VALUES:
            raise _too_large(f"The request holds more than {MAX_VALUES:,} JSON values.")
        self._hold(len(raw) + len(marks) * _VALUE_BYTES)
        body = decode_object(raw)
        if len(marks) - marks.count(b",") > MAX_DEPTH and _is_too_deep(body):
            raise ClientError(f"The request's JSON is nested more than {MAX_DEPTH} levels deep.")
        return body

    def _check_size(self, size_bytes: int) -> None:
        if size_bytes > (limit := self._buffer.limits.max_body_bytes):
            raise _too_large(f"The request is larger than {limit:,} bytes (`server.limits.max_body_bytes`).")

    def _hold(self, total_bytes: int) -> None:
        """A request that is alone always fits, or it could never be served."""
        buffer = self._buffer
        others = buffer.held_bytes - self._held_bytes
        if others and others + total_bytes > buffer.limits.max_buffered_bytes:
            message = "Open requests fill the gateway's buffer (`server.limits.max_buffered_bytes`). Try again shortly."
            raise Refused(message, status=429, code="buffer_full")
        buffer.held_bytes, self._held_bytes = others + total_bytes, total_bytes


def _too_large(message: str) -> ClientError:
    return ClientError(message, status=413, code="request_too_large")


def _is_too_deep(body: dict[str, Any]) -> bool:
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        children = (one.values() if type(one) is dict else one for one in level)
        level = [child for group in children for child in group if type(child) is dict or type(child) is list]
        if not level:
            return False
    return True
