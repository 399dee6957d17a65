"""Runs the app under uvicorn, and drains it on SIGTERM or Ctrl-C."""

import asyncio
import contextlib
import gc
import socket
import sys
import time
from collections.abc import Callable
from types import FrameType

import uvicorn

from gateway.api.app import App

_IDLE_S = 120  # outlasts the 90 s that client pools keep a connection
_BACKLOG = 4096


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=_BACKLOG)


class Server(uvicorn.Server):
    def __init__(self, app: App, on_started: Callable[[], bool]) -> None:
        """`on_started` is called when start-up probing is over, and returns whether to go on."""
        super().__init__(
            uvicorn.Config(
                app,
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                backlog=_BACKLOG,
                timeout_keep_alive=_IDLE_S,
                timeout_graceful_shutdown=2,  # for the last bytes to leave: the grace period is over by then
            )
        )
        self._app = app
        self._on_started = on_started
        self._drained_by = 0.0

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        _raise_open_file_limit()
        starting = asyncio.create_task(self._start_fleet())
        try:
            await super().serve(sockets)
        finally:
            starting.cancel()
            await self._app.close()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """The port stays open while requests finish, so that a load balancer can see readiness turn off."""
        fleet = self._app.fleet
        self._drained_by = 0.0 if fleet.draining else time.monotonic() + fleet.config.server.grace_period_s
        fleet.draining = True

    async def on_tick(self, counter: int) -> bool:
        inference = self._app.inference
        if self._app.fleet.draining and (not inference.open_requests or time.monotonic() >= self._drained_by):
            inference.end_open_requests()
            return True
        return await super().on_tick(counter)

    async def _start_fleet(self) -> None:
        await self._app.fleet.start()
        gc.freeze()  # what start-up made stays, so collections need not walk it
        self.should_exit = not self._on_started()


def _raise_open_file_limit() -> None:
    """Each stream takes two sockets, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        with contextlib.suppress(ValueError, OSError):
            _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (65536 if hard == resource.RLIM_INFINITY else hard, hard))
