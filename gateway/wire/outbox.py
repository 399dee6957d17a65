"""Puts off writing to sockets until the event loop has dealt with all that has arrived.

A message's head then leaves with its body, in one system call. And when many chunks or requests are ready, all are
handled before any is written. That takes less CPU time than alternating between Python and the kernel's network code.
"""

import asyncio

_MAX_HELD_BYTES = 64 * 2**10  # More is written at once, so that it is not copied, and flow control sees it.


class Outbox:
    """Flushes, at the start of the event loop's next turn, all the transports that were written to in this one."""

    def __init__(self) -> None:
        self._transports: list[HoldingTransport] = []

    def add(self, transport: "HoldingTransport") -> None:
        if not self._transports:
            asyncio.get_running_loop().call_soon(self._flush)
        self._transports.append(transport)

    def _flush(self) -> None:
        transports = self._transports
        self._transports = []
        for transport in transports:
            transport.flush()


class HoldingTransport(asyncio.Transport):
    """Holds what is written to it until the outbox flushes it, or it is closed."""

    def __init__(self, transport: asyncio.Transport, outbox: Outbox) -> None:
        self._transport = transport
        self._outbox = outbox
        self._held = b""

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if len(self._held) + len(data) > _MAX_HELD_BYTES:
            self.flush()
            self._write_now(data)
            return
        if not self._held:
            self._outbox.add(self)
        self._held += data

    def flush(self) -> None:
        self._write_now(self._held)
        self._held = b""

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def get_write_buffer_size(self) -> int:
        """The bytes that wait for the peer to read. Those that only wait for the outbox do not count."""
        return self._transport.get_write_buffer_size()

    def _write_now(self, data: bytes | bytearray | memoryview) -> None:
        if data and not self._transport.is_closing():
            self._transport.write(data)
