"""The routes that are not on the fast path: models, health, metrics and status."""

import time
from typing import Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from gateway.api.access import Access
from gateway.dispatch.fleet import Fleet
from gateway.dispatch.status import fleet_status
from gateway.errors import NotFound
from gateway.routing.catalog import Selection
from gateway.telemetry.explain import KEPT, RecentRequests

_STARTED = int(time.time())


def operations(fleet: Fleet, access: Access, registry: CollectorRegistry, recent: RecentRequests) -> APIRouter:
    router = APIRouter()

    async def identify(request: Request) -> None:
        access.identify(dict(request.scope["headers"]))

    keyed = [Depends(identify)]

    @router.get("/v1/models", dependencies=keyed)
    async def list_models() -> dict[str, Any]:
        """Models, their aliases, and each `MODEL:VARIANT`."""
        return {"object": "list", "data": [_model_card(selection) for selection in fleet.catalog.listed]}

    @router.get("/v1/models/{name:path}", dependencies=keyed)
    async def get_model(name: str) -> dict[str, Any]:
        """Any name that is valid as a request's `model`."""
        return _model_card(fleet.catalog.resolve(name))

    @router.get("/health/live")
    async def live() -> dict[str, str]:
        return {"status": "live"}

    @router.get("/health/ready")
    async def ready() -> JSONResponse:
        """200 once start-up probing is over and some target can serve."""
        if reason := fleet.unready:
            return JSONResponse({"status": reason}, 503, {"retry-after": "1"})
        return JSONResponse({"status": "ready"})

    @router.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @router.get("/admin/backends", dependencies=keyed)
    async def backends() -> JSONResponse:
        """Health, load and learned speeds."""
        return JSONResponse(fleet_status(fleet))

    @router.get("/admin/requests/{request_id}", dependencies=keyed)
    async def explain(request_id: str) -> dict[str, Any]:
        """Why a finished request went where it did."""
        if explanation := recent.explain(request_id):
            return explanation
        raise NotFound(f"No such request among the last {KEPT} that finished.", code="request_not_found")

    return router


def _model_card(selection: Selection) -> dict[str, Any]:
    """Limits are the widest among the targets, and are left open if any target's is unknown."""
    targets = selection.targets
    contexts = [target.context for target in targets if target.context]
    inputs = [target.inputs for target in targets if target.inputs]
    return {
        "id": selection.name,
        "object": "model",
        "created": _STARTED,
        "owned_by": "paceline",
        "variants": list(dict.fromkeys(target.variant for target in targets)),
        "up": any(not target.problem for group in (targets, *selection.fallbacks) for target in group),
        "max_model_len": max(contexts) if 0 < len(contexts) == len(targets) else None,
        "inputs": sorted(frozenset().union(*inputs)) if 0 < len(inputs) == len(targets) else None,
    }
