"""The gateway as an ASGI app."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from prometheus_client import CollectorRegistry, ProcessCollector
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.api import headers
from gateway.api.access import Access
from gateway.api.body import Buffer
from gateway.api.formats.base import Format
from gateway.api.formats.messages import Messages
from gateway.api.inference import ROUTES, Inference
from gateway.api.models import model_routes
from gateway.api.openapi import describe
from gateway.api.operations import admin_routes, open_routes
from gateway.config.schema import Config
from gateway.config.server import Server
from gateway.dispatch.fleet import Fleet
from gateway.dispatch.status import VERSION, fleet_status
from gateway.errors import ClientError, ConfigError, GatewayError
from gateway.telemetry.explain import RecentRequests
from gateway.telemetry.gauges import Gauges
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.record import Record
from gateway.telemetry.request_log import RequestLog

log = logging.getLogger(__name__)


class App:
    def __init__(self, config: Config, read_again: Callable[[], Config]) -> None:
        self.fleet = Fleet(config)
        self._read_again = read_again
        self._reloading = asyncio.Lock()
        self._access = Access()
        self._buffer = Buffer(config.server.limits)
        self._cors: ASGIApp | None = None

        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(Gauges(lambda: fleet_status(self.fleet)))
        self._metrics = Metrics(registry)
        self._recent = RecentRequests()
        self._log = _open_log(config.server)

        self.inference = Inference(self.fleet, self._access, self._buffer, self._finished)
        self._rest = self._other_routes(registry)
        self._apply(config.server)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._cors or self._route)(scope, receive, send)

    async def reload(self) -> None:
        """On ConfigError nothing has changed. The request log is opened afresh, so that it can be rotated."""
        async with self._reloading:
            request_log = None
            try:
                config = await asyncio.to_thread(self._read_again)
                request_log = _open_log(config.server)
                await self.fleet.reload(config)
                self._apply(config.server)
                self._log, request_log = request_log, self._log
                log.info("The config was reloaded.")
            except ConfigError as error:
                log.error("The config was not reloaded, and the old one goes on serving: %s", error)
                raise
            finally:
                if request_log:  # whichever of the two is not in use
                    await asyncio.to_thread(request_log.close)

    async def close(self) -> None:
        await self.fleet.close()
        if self._log:
            self._log.close()

    def _route(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        fast = scope["path"] in ROUTES and scope["method"] == "POST"
        return (self.inference if fast else self._rest)(scope, receive, send)

    def _other_routes(self, registry: CollectorRegistry) -> FastAPI:
        rest = FastAPI(title="Paceline", version=VERSION, redoc_url=None)
        keyed = [Depends(self._access.any_key)]
        rest.include_router(model_routes(self.fleet, self._buffer), dependencies=keyed)
        rest.include_router(open_routes(self.fleet, self._access, registry))
        rest.include_router(admin_routes(self.fleet, self._access, self._recent, self.reload), dependencies=keyed)
        for kind in (GatewayError, HTTPException, ClientDisconnect):
            rest.add_exception_handler(kind, _error_response)
        rest.openapi = cache(lambda: describe(rest))  # type: ignore[method-assign]
        return rest

    def _apply(self, settings: Server) -> None:
        self._access.configure(settings.api_keys)
        self._buffer.limits = settings.limits
        self._metrics.declare(self.fleet.catalog.targets)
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
        if self._log:
            self._log.add(record)


def _open_log(settings: Server) -> RequestLog | None:
    destination = settings.request_log
    return RequestLog(destination if isinstance(destination, Path) else None) if destination else None


async def _error_response(request: Request, error: Exception) -> Response:
    path, extra = request.scope["path"], {"x-request-id": headers.request_id(dict(request.scope["headers"]))}
    if isinstance(error, HTTPException):
        if path in ROUTES:
            error, extra["allow"] = ClientError(f"{path} takes POST.", status=405), "POST"
        else:
            extra |= error.headers or {}
            error = ClientError(
                f"{error.detail}: {request.method} {path[:200]}.{_hint(path)}", status=error.status_code
            )
    if not isinstance(error, GatewayError):  # the client has left
        return Response(status_code=400)
    api = Messages() if path.startswith("/v1/messages") or "anthropic-version" in request.headers else Format()
    return Response(api.error(error), error.status, headers.for_error(error) | extra, "application/json")


def _hint(path: str) -> str:
    if f"/v1{path}" in ROUTES:
        return " The base URL ends in /v1."
    if path.startswith("/v1/v1/"):
        return " This client adds /v1 itself: leave it out of the base URL."
    return " The gateway stores no responses." if path.startswith("/v1/responses/") else ""
