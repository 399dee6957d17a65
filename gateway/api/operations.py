"""The operator's routes: health, metrics, status, reload, drain, start and stop."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from gateway.api.access import Access, Caller
from gateway.api.persistence import Persistence
from gateway.errors import ClientError, ConfigError
from gateway.fleet.fleet import Fleet
from gateway.fleet.status import fleet_status, routing_rules
from gateway.stored.status import CallerStatus, FleetStatus, Phase
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.recent import RecentRequests


def open_routes(fleet: Fleet, access: Access, metrics: Metrics, why_not_ready: Callable[[], str | None]) -> APIRouter:
    router = APIRouter(tags=["health"])

    @router.get("/health/live")
    async def live() -> dict[str, str]:
        return {"status": "live"}

    @router.get("/health/ready", responses={503: {"description": "Starting, draining, or no target is up"}})
    async def ready() -> JSONResponse:
        """200 once start-up probing is over and some target can serve."""
        if reason := why_not_ready():
            return JSONResponse({"status": reason}, 503, {"retry-after": "1"})
        return JSONResponse({"status": "ready"})

    @router.get("/metrics", name="metrics", response_class=PlainTextResponse)
    async def scrape(request: Request) -> Response:
        """Needs a key if `server.guard_metrics` is set."""
        settings = fleet.config.server
        if settings.guard_metrics or not settings.api_keys:  # Without keys, this keeps out only other sites' pages.
            await access.any_key(request)
        page = metrics.page(fleet_status(fleet.router), access.key_names, fleet.router.tenant_loads())
        return StreamingResponse(page, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


def admin_routes(
    fleet: Fleet,
    access: Access,
    recent: RecentRequests,
    persistence: Persistence,
    reload_config: Callable[[], Awaitable[None]],
) -> APIRouter:
    router = APIRouter(prefix="/admin", tags=["admin"])
    admin_only = [Depends(access.admin_key)]

    @router.get("/backends")
    async def backends(caller: Annotated[Caller, Depends(access.any_key)]) -> Response:
        """Health, load, learned speeds and recent latency."""
        status = fleet_status(fleet.router)
        if caller.models is not None and not caller.admin:
            _keep_only(caller.models, status)
        status.caller = CallerStatus(key=caller.name, admin=caller.admin)
        status.rules = routing_rules(fleet.router.catalog) if caller.admin else None
        status.state_problem = persistence.problem if caller.admin else None
        latencies = recent.latencies()
        for backend in status.backends:
            for target in backend.targets:
                target.latency = latencies.get(target.name)
            if backend.lifecycle and caller.admin:
                backend.lifecycle.last_output = list(fleet.member(backend.name).output_before_failure)
        return Response(msgspec.json.encode(status), media_type="application/json")

    @router.post("/reload", dependencies=admin_only)
    async def reload() -> dict[str, str]:
        """Reads the config file again. If it is bad, the reply says why and the old config goes on serving."""
        try:
            await reload_config()
        except ConfigError as error:
            raise ClientError(str(error), code="invalid_config") from None
        return {"status": "reloaded"}

    @router.post("/backends/{name:path}/drain", dependencies=admin_only)
    async def drain(name: str) -> dict[str, Any]:
        """The backend finishes its open requests, which `inflight` counts, and gets no new ones."""
        return set_drained(name, True)

    @router.delete("/backends/{name:path}/drain", dependencies=admin_only)
    async def undrain(name: str) -> dict[str, Any]:
        """Puts a drained backend back in service."""
        return set_drained(name, False)

    @router.post("/backends/{name:path}/start", dependencies=admin_only)
    async def start(name: str) -> dict[str, Any]:
        """Answers when the engine serves, after its group has made room. `load_s` is 0 if it was running."""
        load_s = await fleet.engines.start_and_wait(fleet.member(name))
        return {"name": name, "state": Phase.RUNNING, "load_s": round(load_s, 3)}

    @router.post("/backends/{name:path}/stop", dependencies=admin_only)
    async def stop(name: str) -> dict[str, Any]:
        """Answers when its open requests have ended and its processes have gone. The next request starts it again."""
        return {"name": name, "state": await fleet.engines.stop_and_wait(fleet.member(name))}

    def set_drained(name: str, drained: bool) -> dict[str, Any]:
        inflight = fleet.drain(name, drained)
        return {"name": name, "drained": drained, "inflight": inflight}

    return router


def _keep_only(models: frozenset[str], status: FleetStatus) -> None:
    status.queued_by_model = {name: count for name, count in status.queued_by_model.items() if name in models}
    status.min_quality_by_model = {name: floor for name, floor in status.min_quality_by_model.items() if name in models}
    for backend in status.backends:
        backend.targets = [target for target in backend.targets if target.model in models]
    status.backends = [backend for backend in status.backends if backend.targets]
