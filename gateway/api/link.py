"""What an inference request needs of its client's connection, and ASGI does not offer."""

import asyncio
from collections.abc import Callable

from starlette.types import Scope
from uvicorn.protocols.http.flow_control import FlowControl

STATE_KEY = "link"


class ClientLink:
    """ASGI can be used only from a task, and waking one costs more than relaying a chunk. This works from callbacks.

    There is one for each connection. uvicorn writes its replies through it too, as if it were the transport.
    """

    def __init__(self, transport: asyncio.Transport, flow: FlowControl) -> None:
        self.request_began_at: float | None = None  # It is set while a request has not wholly arrived.
        self._transport = transport
        self._flow = flow
        self._holds_next_write = False
        self._held = b""
        self._is_lost = False
        self._on_lost: Callable[[], None] | None = None

    @staticmethod
    def of(scope: Scope) -> "ClientLink":
        link: ClientLink = scope["state"][STATE_KEY]
        return link

    # The request's side

    @property
    def is_behind(self) -> bool:
        """Whether the client has so much left to read that nothing more should be written."""
        return self._flow.write_paused

    async def drain(self) -> None:
        """Waits until the client has caught up, or has left."""
        await self._flow.drain()

    def hold_next_write(self) -> None:
        """It leaves together with the one after it, which saves a system call and a packet."""
        self._holds_next_write = True

    def write_chunk(self, data: bytes) -> None:
        """Adds to the body of a reply that has begun without a length. `data` is not empty."""
        if not self._transport.is_closing():
            self.write(b"%x\r\n%b\r\n" % (len(data), data))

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

    # The part of a transport that uvicorn's replies use

    def write(self, data: bytes) -> None:
        if self._holds_next_write:
            self._holds_next_write = False
            self._held = data
        else:
            self._transport.write(self._held + data)
            self._held = b""

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        self._transport.close()
