"""The inference routes as a plain ASGI app, because a framework's handler costs several times what relaying does."""

import time
from collections.abc import Callable, Iterator
from math import inf

from starlette.types import Receive, Scope, Send

from gateway.api.access import Access
from gateway.api.body import Buffer
from gateway.api.exchange import Exchange
from gateway.api.routes import ROUTES
from gateway.errors import Refused
from gateway.fleet.fleet import Fleet
from gateway.telemetry.recent_prompts import RecentPrompts
from gateway.telemetry.record import Record


class Inference:
    def __init__(self, fleet: Fleet, access: Access, buffer: Buffer, on_finished: Callable[[Record], None]) -> None:
        self._fleet = fleet
        self._access = access
        self._buffer = buffer
        self._on_finished = on_finished
        self._recent_prompts = RecentPrompts()
        self._open: dict[Exchange, None] = {}  # This is a set that keeps its order.
        self._last_finished_at = -inf

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(ROUTES[scope["path"]], scope, receive, send, self._recent_prompts)
        self._open[exchange] = None
        try:
            await exchange.serve(self._fleet, self._access, self._buffer)
        finally:
            del self._open[exchange]
            self._last_finished_at = time.monotonic()
            # This comes before the reply's last bytes, so that a client that has them finds its request in the metrics.
            self._on_finished(exchange.conclude())
        await exchange.finish()

    def open_requests(self, request_id: str | None) -> Iterator[Record]:
        """As they stand now, newest first. They are those with this id, or without one, all."""
        return (one.record(is_open=True) for one in reversed(self._open) if request_id in (None, one.id))

    @property
    def idle_s(self) -> float:
        """For how long no request has been open."""
        return 0 if self._open else time.monotonic() - self._last_finished_at

    def end_open_requests(self) -> None:
        """Ends a shutdown's grace period, so that clients get an error and not just a closed connection."""
        for exchange in self._open:
            exchange.interrupt(Refused("The gateway is shutting down.", code="shutting_down"))
