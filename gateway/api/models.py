"""What clients ask about models: the list, one model's card, and the size of a prompt."""

from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Request

from gateway.api.body import Body, Buffer
from gateway.api.formats.messages_request import to_chat
from gateway.config.quality import Quality
from gateway.dispatch.fleet import Fleet
from gateway.errors import Refused
from gateway.routing.catalog import Selection
from gateway.wire.request import parse_request

_STARTED = datetime.now(UTC).replace(microsecond=0)


def model_routes(fleet: Fleet, buffer: Buffer) -> APIRouter:
    router = APIRouter(tags=["models"])

    @router.get("/v1/models")
    async def list_models(request: Request) -> dict[str, Any]:
        """Models, their aliases, and each `MODEL:VARIANT`."""
        cards = [_card(selection, request) for selection in fleet.catalog.listed]
        return {"object": "list", "data": cards, "has_more": False}

    @router.get("/v1/models/{name:path}")
    async def get_model(name: str, request: Request) -> dict[str, Any]:
        """Any name that is valid as a request's `model`."""
        return _card(fleet.catalog.resolve(name), request)

    @router.post("/v1/messages/count_tokens", include_in_schema=False)  # openapi.py describes it
    async def count_tokens(request: Request) -> dict[str, int]:
        with Body(buffer) as body:
            fields = to_chat(await body.read(dict(request.scope["headers"]), request.receive))
            chat = parse_request("chat/completions", fields, body.size_bytes)
        selection = fleet.catalog.resolve(chat.model)
        for group in selection.groups:
            if group:
                return {"input_tokens": round(group[0].workload.demand(chat).prompt_tokens)}
        raise Refused(f"No backend serves `{selection.name}`.", code="no_target")

    return router


def _card(selection: Selection, request: Request) -> dict[str, Any]:
    """Limits are the widest among the targets, and are left open if any target's is unknown. Quality is the lowest."""
    targets = selection.targets
    contexts = [target.context for target in targets if target.context]
    inputs = [target.inputs for target in targets if target.inputs]
    qualities = [target.quality for target in targets]
    lowest = min(qualities, key=lambda one: -1 if one.recovery is None else one.recovery, default=Quality())
    card = {
        "id": selection.name,
        "object": "model",
        "created": int(_STARTED.timestamp()),
        "owned_by": "paceline",
        "variants": list(dict.fromkeys(target.variant for target in targets)),
        "up": any(not target.problem for group in selection.groups for target in group),
        "max_model_len": max(contexts) if 0 < len(contexts) == len(targets) else None,
        "inputs": sorted(frozenset().union(*inputs)) if 0 < len(inputs) == len(targets) else None,
        **lowest.to_json(),
        "min_quality": selection.floor,
    }
    if "anthropic-version" in request.headers:
        card |= {
            "type": "model",
            "display_name": selection.name,
            "created_at": _STARTED.isoformat(),
            "lifecycle": "active",
            "max_input_tokens": card["max_model_len"],
        }
    return card
