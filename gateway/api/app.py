"""The gateway as an ASGI app."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.api import headers
from gateway.api.access import Access
from gateway.api.body import Buffer
from gateway.api.console import console_routes
from gateway.api.error_replies import error_reply
from gateway.api.history import history_routes
from gateway.api.inference import Inference
from gateway.api.models import model_routes
from gateway.api.openapi import describe
from gateway.api.operations import admin_routes, open_routes
from gateway.api.persistence import Persistence
from gateway.api.routes import ROUTES
from gateway.config.remote import RemoteBackendConfig
from gateway.config.schema import Config
from gateway.config.server import Server
from gateway.errors import ConfigError, GatewayError
from gateway.fleet.fleet import Fleet
from gateway.fleet.status import VERSION
from gateway.telemetry.incidents import Incidents
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.recent import RecentRequests
from gateway.telemetry.record import Record
from gateway.telemetry.request_log import RequestLog

log = logging.getLogger(__name__)


class App:
    def __init__(self, config: Config, read_again: Callable[[], Config]) -> None:
        self.incidents = Incidents()
        self._persistence = Persistence(config.server.state, self.incidents)
        self.fleet = Fleet(config, saved_speeds=self._persistence.saved_speeds)
        self.is_shutting_down = False
        self.secrets = set(_secrets_in(config))  # A reload only adds to them, because old requests may still fail.
        self._read_again = read_again
        self._reloading = asyncio.Lock()
        self._access = Access(self.incidents)
        self._buffer = Buffer(config.server.limits)
        self._cors: ASGIApp | None = None

        self._metrics = Metrics(self.incidents)
        self._log: RequestLog | None = None
        self._log = self._log_for(config.server)

        self.inference = Inference(self.fleet, self._access, self._buffer, self._finished)
        self._recent = RecentRequests(self.inference.open_requests)
        self._other_routes = self._build_other_routes()
        self._apply(config)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._cors or self._route
        await handler(scope, receive, send)

    async def start(self) -> None:
        """Returns when every backend has had its first probe."""
        self._persistence.start(self.fleet)
        await self.fleet.start()

    async def reload(self) -> None:
        """On ConfigError nothing has changed. A request log that has been rotated is opened afresh."""
        async with self._reloading:
            try:
                await self._reload()
            except ConfigError as error:
                log.error("The config was not reloaded, and the old one goes on serving: %s", error)
                raise
            log.info("The config was reloaded.")

    def begin_shutdown(self) -> None:
        """Turns readiness off. Requests that still arrive are served."""
        self.is_shutting_down = True

    async def close(self) -> None:
        try:
            await self._persistence.close()
        finally:
            await self.fleet.close()
        if self._log:
            self._log.close()

    async def _reload(self) -> None:
        config = await asyncio.to_thread(self._read_again)
        self.secrets.update(_secrets_in(config))
        spare_log = await asyncio.to_thread(self._log_for, config.server)  # Opening a pipe waits for its reader.
        try:
            await self.fleet.reload(config)
            self._apply(config)
            self._log, spare_log = spare_log, self._log
            await self._persistence.reconfigured(config.server.state)
        finally:
            if spare_log and spare_log is not self._log:
                await asyncio.to_thread(spare_log.close)

    def _route(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["path"] in ROUTES and scope["method"] == "POST":
            return self.inference(scope, receive, send)
        return self._other_routes(scope, receive, send)

    def _why_not_ready(self) -> str | None:
        """Why a load balancer should send no requests here."""
        if self.is_shutting_down:
            return "draining"
        if not self.fleet.started.is_set():
            return "starting"
        if not any(target.is_up for target in self.fleet.catalog.targets):
            return "no target is up"
        return None

    def _build_other_routes(self) -> FastAPI:
        routes = FastAPI(title="Paceline", version=VERSION, redoc_url=None)
        keyed = [Depends(self._access.any_key)]
        routes.include_router(model_routes(self.fleet, self._access, self._buffer), dependencies=keyed)
        routes.include_router(open_routes(self.fleet, self._access, self._metrics, self._why_not_ready))
        admin = admin_routes(self.fleet, self._access, self._recent, self._persistence, self.reload)
        routes.include_router(admin, dependencies=keyed)
        routes.include_router(history_routes(self.fleet, self._access, self._recent, self._persistence))
        routes.include_router(console_routes())
        for kind in (GatewayError, HTTPException, RequestValidationError, ClientDisconnect):
            routes.add_exception_handler(kind, error_reply)
        routes.openapi = cache(lambda: describe(routes))  # type: ignore[method-assign]
        return routes

    def _apply(self, config: Config) -> None:
        settings = config.server
        self._access.configure(config)
        self._buffer.configure(settings.limits)
        self._cors = None
        if settings.cors_origins:
            self._cors = CORSMiddleware(
                self._route,
                allow_origins=settings.cors_origins,
                allow_methods=["*"],
                allow_headers=["*"],
                allow_private_network=True,
                expose_headers=headers.EXPOSED,
            )

    def _finished(self, record: Record) -> None:
        self._metrics.add(record)
        self._recent.add(record)
        self._persistence.unsaved_usage.add(record)
        if self._log:
            self._log.add(record)

    def _log_for(self, settings: Server) -> RequestLog | None:
        """The log in use is kept if it can be. Closing a stalled one loses its lines, and leaves its thread behind."""
        destination = settings.request_log
        if destination is False:
            return None
        path = None if destination == "stdout" else Path(destination)
        if self._log and self._log.writes_to(path):
            return self._log
        return RequestLog(path, self.incidents)


def _secrets_in(config: Config) -> list[str]:
    secrets = [key.key.get_secret_value() for key in config.server.api_keys]
    for backend in config.backends.values():
        if isinstance(backend, RemoteBackendConfig):
            secrets += backend.secrets
    return secrets
