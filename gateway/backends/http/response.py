"""An HTTP response while it arrives: the buffer between a connection and the task that reads it."""

import asyncio
from collections.abc import Callable

from gateway.errors import Unreachable
from gateway.wire.assemble import MAX_REPLY_BYTES, check_reply_size

# Reading pauses beyond this size, so that a slow client slows the engine and fills no memory.
_MAX_UNREAD_BYTES = 256 * 2**10
_LAST_BYTES_S = 1.0  # The end of a body may come this long after the last event of its stream.


class NoResponse(Exception):
    """The connection ended before a response's head."""


class Response:
    """The reader must `release` it, which closes the connection if the body is unfinished."""

    __slots__ = (
        "_consumer",
        "_failure",
        "_headers",
        "_loop",
        "_socket",
        "_unread",
        "_unread_bytes",
        "_waiter",
        "complete",
        "status",
    )

    def __init__(self, socket: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self.status = 0  # The status stays 0 until the head has come.
        self.complete = False  # A complete body has all arrived, though some of it may be unread.
        self._socket = socket
        self._loop = loop
        self._headers: dict[bytes, bytes] = {}
        self._failure: str | None = None
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        self._waiter: asyncio.Future[None] | None = None
        self._consumer: Callable[[bytes], bool] | None = None  # The consumer is set only during `read_into`.

    # The reader's side

    async def wait_for_head(self) -> None:
        while not self.status:
            if self._failure:
                raise NoResponse(self._failure)
            await self._next_wake()

    def header(self, name: bytes) -> str | None:
        """`name` is in lower case."""
        value = self._headers.get(name)
        return None if value is None else value.decode("latin-1")

    def redirects_to(self) -> str | None:
        return self.header(b"location") if 300 <= self.status < 400 else None

    def is_json(self) -> bool:
        return self._headers.get(b"content-type", b"").startswith(b"application/json")

    async def read_into(self, consumer: Callable[[bytes], bool]) -> None:
        """Gives the consumer the body as it arrives, and empty bytes at the end. It stops early if that returns False.

        The consumer runs in the connection's callback, so the reader's task sleeps through a whole stream.
        """
        self._consumer = consumer
        try:
            if self._feed_consumer(consumer):
                await self._next_wake()
        finally:
            self._consumer = None
            self._waiter = None  # The waiter may hold an error, whose traceback leads back here.

    async def receive_all(self, limit_bytes: int = MAX_REPLY_BYTES) -> bytes:
        """Reads the body and releases the response."""
        body = bytearray()

        def keep(piece: bytes) -> bool:
            body.extend(piece)
            check_reply_size(len(body), limit_bytes)
            return True

        try:
            await self.read_into(keep)
        finally:
            self.release()
        return bytes(body)

    def release(self, *, nearly_complete: bool = False) -> None:
        """After a stream's last event, the body's end gets a moment to come, so that the connection can be kept."""
        if not self._is_arriving():
            return
        if nearly_complete:
            self._loop.call_later(_LAST_BYTES_S, self.release)
        else:
            self._socket.abort()

    def _feed_consumer(self, consumer: Callable[[bytes], bool]) -> bool:
        """Returns whether more is both wanted and still to come."""
        if self._unread:
            if self._unread_bytes > _MAX_UNREAD_BYTES and self._is_arriving():
                self._socket.resume_reading()
            data = b"".join(self._unread)
            self._unread.clear()
            self._unread_bytes = 0
            if not consumer(data):
                return False
        if self.complete:
            consumer(b"")
            return False
        if self._failure:
            raise Unreachable("The backend's connection broke during the reply.")
        return True

    def _is_arriving(self) -> bool:
        """Once this is false the socket is no longer ours: it may be carrying another request."""
        return not self.complete and self._failure is None

    def _next_wake(self) -> asyncio.Future[None]:
        self._waiter = self._loop.create_future()
        return self._waiter

    # The connection's side

    def add_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def end_head(self, status: int) -> None:
        """The head of an interim response, such as 103 Early Hints, is forgotten."""
        if status >= 200:
            self.status = status
        else:
            self._headers.clear()

    def add_body(self, data: bytes) -> None:
        self._unread.append(data)
        self._unread_bytes += len(data)
        if self._unread_bytes > _MAX_UNREAD_BYTES:
            self._socket.pause_reading()

    def ends_with_connection(self) -> bool:
        """Whether a sound body is under way that has neither a length nor chunks to mark its end."""
        is_framed = b"content-length" in self._headers or b"transfer-encoding" in self._headers
        return bool(self.status) and self._failure is None and not is_framed

    def finish(self) -> None:
        self.complete = True

    def fail(self, cause: str) -> None:
        """The first cause is kept."""
        if self._failure is None:
            self._failure = cause

    def notify_reader(self) -> None:
        """Wakes the reader's task, unless its consumer can deal with what has happened."""
        if self._waiter is None or self._waiter.done():
            return
        try:
            if self._consumer is None or not self._feed_consumer(self._consumer):
                self._waiter.set_result(None)
        except Exception as error:
            self._waiter.set_exception(error)
