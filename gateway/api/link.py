"""What an inference request needs of its client's connection, and ASGI does not offer."""

import asyncio
from collections.abc import Callable

from starlette.types import Scope
from uvicorn.protocols.http.flow_control import FlowControl

STATE_KEY = "link"


class ClientLink:
    """ASGI can be used only from a task, and waking one costs more than relaying a chunk. This works from callbacks.

    There is one for each connection.
    """

    def __init__(self, transport: asyncio.Transport, flow: FlowControl) -> None:
        self.request_began_at: float | None = None  # It is set while a request has not wholly arrived.
        self._transport = transport
        self._flow = flow
        self._is_lost = False
        self._on_lost: Callable[[], None] | None = None

    @staticmethod
    def of(scope: Scope) -> "ClientLink":
        link: ClientLink = scope["state"][STATE_KEY]
        return link

    # The request's side

    def try_write(self, data: bytes) -> bool:
        """Adds to the body of a reply that has begun without a length, unless the client is behind with reading.

        `data` must not be empty, because an empty chunk ends the body.
        """
        if self._flow.write_paused:
            return False
        self._transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        return True

    async def write(self, data: bytes) -> None:
        """Waits until the client has caught up, or has left."""
        while not self.try_write(data):
            await self._flow.drain()

    def watch(self, on_lost: Callable[[], None]) -> None:
        """Calls back when the client leaves, but never from within this call."""
        self._on_lost = on_lost
        if self._is_lost:
            asyncio.get_running_loop().call_soon(on_lost)
        else:
            self._flow.resume_reading()  # A large body pauses reading, and only a read shows that the client has left.

    def stop_watching(self) -> None:
        self._on_lost = None

    # The connection's side

    def request_began(self, now: float) -> None:
        self.request_began_at = now

    def request_arrived(self) -> None:
        self.request_began_at = None

    def lost(self) -> None:
        self._is_lost = True
        if self._on_lost:
            self._on_lost()
