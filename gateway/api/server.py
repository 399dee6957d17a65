"""Runs the app under uvicorn: reloads it on SIGHUP, and drains it on SIGTERM or Ctrl-C."""

import asyncio
import contextlib
import gc
import signal
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import cast

import uvicorn

from gateway.api.app import App
from gateway.api.connection import ClientConnection
from gateway.api.descriptors import Descriptors, raise_open_file_limit
from gateway.errors import ConfigError
from gateway.tasks import BackgroundTasks
from gateway.telemetry.messages import guarded_messages
from gateway.wire.outbox import Outbox

_IDLE_S = 120  # This outlasts the 90 s for which client pools keep a connection.
_NOTICE_S = 5  # Load balancers get this long to see that readiness is off.
_QUIET_S = 1  # A client that is about to send another request does so sooner than this.
_LAST_BYTES_S = 1  # After the grace period, the last bytes get this long to leave.
_TICKS_PER_S = 10  # uvicorn calls `on_tick` this often.
_BACKLOG = 4096
_OBJECTS_PER_COLLECTION = 10_000  # At Python's 700, a few more open requests start a collection that frees nothing.


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=_BACKLOG)


class GatewayServer(uvicorn.Server):
    def __init__(self, app: App, listener: socket.socket, on_started: Callable[[], bool]) -> None:
        """`on_started` is called when start-up probing is over, and returns whether to go on."""
        self._descriptors = Descriptors(app.incidents)
        self._new_connection = partial(ClientConnection, Outbox(), self._descriptors)
        super().__init__(
            uvicorn.Config(
                app,
                interface="asgi3",
                http=self._new_connection,  # type: ignore[arg-type]
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                backlog=_BACKLOG,
                timeout_graceful_shutdown=_LAST_BYTES_S,
            )
        )
        self._app = app
        self._listener = listener
        self._listening = True
        self._on_started = on_started
        self._notice_ends_at = 0.0
        self._grace_ends_at = 0.0
        self._tasks = BackgroundTasks()

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        raise_open_file_limit()
        with guarded_messages(self._app.secrets, self._app.incidents):
            super().run()

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        if sys.platform != "win32":
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, lambda: self._tasks.start(self._reload()))
        self._tasks.start(self._start_fleet())
        try:
            await super().serve([self._listener])
        finally:
            self._tasks.cancel()
            await self._app.close()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Readiness turns off, and each reply from now on closes its connection. A second signal ends the wait."""
        now = time.monotonic()
        if self._app.is_shutting_down:
            self._grace_ends_at = now
            return
        grace_s = self._app.fleet.config.server.grace_period_s
        self._notice_ends_at = now + min(_NOTICE_S, grace_s / 2)
        self._grace_ends_at = now + grace_s
        self._app.begin_shutdown()
        for default_headers in (self.config.encoded_headers, self.server_state.default_headers):
            default_headers.append((b"connection", b"close"))

    async def on_tick(self, counter: int) -> bool:
        """Returns whether to exit."""
        now = time.monotonic()
        if self._app.is_shutting_down or counter % _TICKS_PER_S == 0:
            idle_limit_s = _IDLE_S if self._listening and not self._descriptors.are_short(now) else _QUIET_S
            for connection in self._connections:
                connection.review(now, self._app.fleet.config.server.limits, idle_limit_s)
        if self._app.is_shutting_down and await self._drain(now):
            return True
        return await super().on_tick(counter)

    @property
    def _connections(self) -> list[ClientConnection]:
        return cast(list[ClientConnection], list(self.server_state.connections))

    async def _drain(self, now: float) -> bool:
        """Returns whether it is over. Requests are served for as long as they can arrive."""
        if now >= self._grace_ends_at:
            self._app.inference.end_open_requests()
            for connection in self._connections:
                if connection.transport.get_write_buffer_size():
                    connection.transport.abort()
            return True
        is_quiet = self._app.inference.idle_s >= _QUIET_S
        if self._listening and (is_quiet or now >= self._notice_ends_at):
            await self._stop_listening()
        return not self._listening and not self.server_state.connections

    async def _stop_listening(self) -> None:
        """Closing a port resets the connections in its backlog, so those are taken first."""
        accepted = []
        with contextlib.suppress(OSError):
            while True:
                connection, _address = self._listener.accept()
                accepted.append(connection)
        self.servers[0].close()
        self._listening = False
        for connection in accepted:
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: self._new_connection(config=self.config, server_state=self.server_state, app_state={}),
                connection,
            )

    async def _start_fleet(self) -> None:
        await self._app.start()
        tune_garbage_collection()
        self.should_exit = not self._on_started()

    async def _reload(self) -> None:
        with contextlib.suppress(ConfigError):  # The app has logged it.
            await self._app.reload()


def tune_garbage_collection() -> None:
    gc.freeze()  # What start-up made stays, so collections need not walk it.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
