"""Reads a request's JSON body within the limits on its size, shape and time, and on all open bodies together."""

import asyncio
import gc
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from gateway.api.compression import encoding_of, expanded
from gateway.api.headers import Headers
from gateway.api.link import ClientLink
from gateway.config.server import Limits
from gateway.errors import ClientError, Refused
from gateway.wire.request import decode_object

MAX_DEPTH = 128
MAX_VALUES = 2_000_000
_VALUE_BYTES = 64  # A small value takes about this much once it is decoded, however few bytes it came in.
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b"[{,"))  # Every JSON value but the first follows one of these marks.


class Buffer:
    """Counts the bytes that all open requests hold."""

    def __init__(self, limits: Limits) -> None:
        self._held_bytes = 0
        self.configure(limits)

    def configure(self, limits: Limits) -> None:
        self.limits = limits

    def grow(self, from_bytes: int, to_bytes: int) -> None:
        """Enlarges one request's share. A request that is alone always fits, or it could never be served."""
        held_by_others = self._held_bytes - from_bytes
        if held_by_others and held_by_others + to_bytes > self.limits.max_buffered_bytes:
            message = "Open requests fill the gateway's buffer (`server.limits.max_buffered_bytes`). Try again shortly."
            raise Refused(message, status=429, code="buffer_full")
        self._held_bytes = held_by_others + to_bytes

    def release(self, size_bytes: int) -> None:
        self._held_bytes -= size_bytes


class Body:
    """One request's share of the buffer, which it holds to the end of a `with` block."""

    def __init__(self, buffer: Buffer) -> None:
        self.size_bytes = 0
        self._buffer = buffer
        self._held_bytes = 0

    def __enter__(self) -> "Body":
        return self

    def __exit__(self, *_: object) -> None:
        self._buffer.release(self._held_bytes)

    async def read(self, headers: Headers, receive: Receive, link: ClientLink) -> dict[str, Any]:
        self._check_size(int(headers.get(b"content-length", 0)))
        encoding = encoding_of(headers.get(b"content-encoding"))
        if link.request_began_at is None:  # Most bodies come with their heads, and need no timer.
            raw = await self._receive(receive)
        else:
            raw = await self._receive_in_time(receive)
        return self._decode(await self._expand(raw, encoding) if encoding else raw)

    async def _receive_in_time(self, receive: Receive) -> bytes:
        limit_s = self._buffer.limits.receive_timeout_s
        try:
            async with asyncio.timeout(limit_s):
                return await self._receive(receive)
        except TimeoutError:
            message = f"The request's body did not arrive within {limit_s:g} s (`server.limits.receive_timeout_s`)."
            raise ClientError(message, status=408, code="request_timeout") from None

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

    async def _expand(self, raw: bytes, encoding: str) -> bytes:
        """The limits hold for the expanded body. A thread does the work, which a small body can make long."""
        source = expanded(raw, encoding)
        pieces = []
        self.size_bytes = 0
        while piece := await asyncio.to_thread(next, source, b""):
            self.size_bytes += len(piece)
            self._check_size(self.size_bytes)
            self._hold(len(raw) + self.size_bytes)
            pieces.append(piece)
        return b"".join(pieces)

    def _decode(self, raw: bytes) -> dict[str, Any]:
        marks = raw.translate(None, _ALL_BUT_MARKS)  # Marks inside strings count too, so these are upper bounds.
        if len(marks) > MAX_VALUES:
            raise _too_large(f"The request holds more than {MAX_VALUES:,} JSON values.")
        self._hold(len(raw) + len(marks) * _VALUE_BYTES)
        body = decode_object(raw)
        containers = len(marks) - marks.count(b",")
        if containers > MAX_DEPTH and _is_too_deep(body):
            raise ClientError(f"The request's JSON is nested more than {MAX_DEPTH} levels deep.")
        return body

    def _check_size(self, size_bytes: int) -> None:
        limit = self._buffer.limits.max_body_bytes
        if size_bytes > limit:
            raise _too_large(f"The request is larger than {limit:,} bytes (`server.limits.max_body_bytes`).")

    def _hold(self, total_bytes: int) -> None:
        self._buffer.grow(self._held_bytes, total_bytes)
        self._held_bytes = total_bytes


def _too_large(message: str) -> ClientError:
    return ClientError(message, status=413, code="request_too_large")


def _is_too_deep(body: dict[str, Any]) -> bool:
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        level = gc.get_referents(*level)  # This lists the values in all these dicts and lists, far faster than a loop.
        if not level:
            return False
    return any(isinstance(value, dict | list) for value in level)
