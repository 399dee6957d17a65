"""What clients ask about models: the list, one model's card, and the size of a prompt."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request

from gateway.api.access import Access, Caller
from gateway.api.body import Body, Buffer
from gateway.api.formats.messages import Messages
from gateway.api.link import ClientLink
from gateway.config.quality import Quality
from gateway.errors import Refused
from gateway.fleet.fleet import Fleet
from gateway.routing import permission
from gateway.routing.catalog.selection import Selection
from gateway.routing.catalog.target import Target
from gateway.wire.request import Input

_STARTED = datetime.now(UTC).replace(microsecond=0)


def model_routes(fleet: Fleet, access: Access, buffer: Buffer) -> APIRouter:
    router = APIRouter(tags=["models"])
    keyed = Depends(access.any_key)

    @router.get("/v1/models")
    async def list_models(request: Request, caller: Annotated[Caller, keyed]) -> dict[str, Any]:
        """Models, their aliases, and each `MODEL:VARIANT`."""
        cards = [_card(selection, request) for selection in permission.listed(fleet.catalog.names, caller.models)]
        return {"object": "list", "data": cards, "has_more": False}

    @router.get("/v1/models/{name:path}")
    async def get_model(name: str, request: Request, caller: Annotated[Caller, keyed]) -> dict[str, Any]:
        """Any name that is valid as a request's `model`."""
        return _card(permission.resolve(fleet.catalog.names, name, caller.models), request) | {"id": name}

    @router.post("/v1/messages/count_tokens", include_in_schema=False)  # It is described in openapi.py.
    async def count_tokens(request: Request, caller: Annotated[Caller, keyed]) -> dict[str, int]:
        with Body(buffer) as body:
            headers = dict(request.scope["headers"])
            fields = await body.read(headers, request.receive, ClientLink.of(request.scope))
            chat = Messages().read("chat/completions", fields, body.size_bytes)
        selection = permission.resolve(fleet.catalog.names, chat.model, caller.models)
        if not selection.all_targets:
            raise Refused(f"No backend serves `{selection.name}`.", code="no_target")
        demand = selection.all_targets[0].workload.demand(chat)
        return {"input_tokens": round(demand.prompt_tokens)}

    return router


def _card(selection: Selection, request: Request) -> dict[str, Any]:
    targets = selection.targets
    quality = _lowest_quality(targets)
    card = {
        "id": selection.name,
        "object": "model",
        "created": int(_STARTED.timestamp()),
        "owned_by": "paceline",
        "variants": list(dict.fromkeys(target.id.variant for target in targets)),
        "targets": [str(target.id) for target in targets],
        "up": any(target.is_up for target in selection.all_targets),
        "max_model_len": _longest_context(targets),
        "inputs": _all_inputs(targets),
        "quality": quality.recovery,
        "quality_source": quality.source,
        "reference": quality.reference,
        "min_quality": selection.min_quality,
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


def _longest_context(targets: Sequence[Target]) -> int | None:
    """It is unknown if any target's is."""
    contexts = [target.context for target in targets if target.context]
    if len(contexts) < len(targets):
        return None
    return max(contexts, default=None)


def _all_inputs(targets: Sequence[Target]) -> list[Input] | None:
    """They are unknown if any target's are."""
    inputs: set[Input] = set()
    for target in targets:
        if not target.inputs:
            return None
        inputs |= target.inputs
    return sorted(inputs) or None


def _lowest_quality(targets: Sequence[Target]) -> Quality:
    """One that was never measured counts as the lowest."""
    qualities = [target.spec.quality for target in targets]
    return min(qualities, key=lambda quality: -1 if quality.recovery is None else quality.recovery, default=Quality())
