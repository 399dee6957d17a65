"""The gateway as an ASGI app."""

from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, ProcessCollector
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from gateway.api import headers
from gateway.api.access import Access
from gateway.api.inference import ROUTES, Inference
from gateway.api.operations import operations
from gateway.config.schema import Config
from gateway.dispatch.fleet import Fleet
from gateway.dispatch.status import VERSION, fleet_status
from gateway.errors import ClientError, GatewayError
from gateway.telemetry.explain import RecentRequests
from gateway.telemetry.gauges import Gauges
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.record import Record
from gateway.telemetry.request_log import RequestLog


class App:
    def __init__(self, config: Config) -> None:
        self.fleet = Fleet(config)
        access = Access(config.server.api_keys)

        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(Gauges(lambda: fleet_status(self.fleet)))
        self._metrics = Metrics(registry)
        self._metrics.declare(self.fleet.catalog.targets)
        self._recent = RecentRequests()
        destination = config.server.request_log
        self._log = RequestLog(destination if isinstance(destination, Path) else None) if destination else None

        self.inference = Inference(self.fleet, access, self._finished)
        self._rest = FastAPI(title="Paceline", version=VERSION, redoc_url=None)
        self._rest.include_router(operations(self.fleet, access, registry, self._recent))
        self._rest.add_exception_handler(GatewayError, _error_response)
        self._rest.add_exception_handler(HTTPException, _error_response)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in ROUTES and scope["method"] == "POST":
            await self.inference(scope, receive, send)
        else:
            await self._rest(scope, receive, send)

    async def close(self) -> None:
        await self.fleet.close()
        if self._log:
            self._log.close()

    def _finished(self, record: Record) -> None:
        self._metrics.add(record)
        self._recent.add(record)
        if self._log:
            self._log.add(record)


async def _error_response(request: Request, error: Exception) -> JSONResponse:
    extra = {"x-request-id": headers.request_id(dict(request.scope["headers"]))}
    if isinstance(error, HTTPException):
        path = request.scope["path"]
        if path in ROUTES:
            error, extra["allow"] = ClientError(f"{path} takes POST.", status=405), "POST"
        else:
            extra |= error.headers or {}
            hint = " The base URL ends in /v1." if f"/v1{path}" in ROUTES else ""
            error = ClientError(f"{error.detail}: {request.method} {path[:200]}.{hint}", status=error.status_code)
    assert isinstance(error, GatewayError)
    return JSONResponse(error.to_openai(), error.status, headers.for_error(error) | extra)
