"""The routes that tell what has been asked: recent requests, and usage. A key without `admin` sees only its own."""

from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Depends, Query, Response

from gateway.api.access import Access, Caller
from gateway.api.persistence import Persistence
from gateway.errors import NotFound, Refused
from gateway.fleet.fleet import Fleet
from gateway.stored.request_log import Outcome
from gateway.stored.usage import usage_csv
from gateway.telemetry.explain import explanation, listing
from gateway.telemetry.recent import KEPT, RecentRequests, RequestFilter
from gateway.telemetry.usage import NO_KEY

_MAX_DAYS = 36_500


def history_routes(fleet: Fleet, access: Access, recent: RecentRequests, persistence: Persistence) -> APIRouter:
    router = APIRouter(prefix="/admin", tags=["admin"])
    keyed = Depends(access.any_key)

    @router.get("/requests")
    async def requests(
        caller: Annotated[Caller, keyed],
        search: str = "",
        outcome: Literal[Outcome, "open"] | None = None,
        min_s: Annotated[float, Query(ge=0)] = 0,
        limit: Annotated[int, Query(ge=1, le=KEPT)] = KEPT,
    ) -> Response:
        """Open and recent requests, newest first. `search` is part of an id, key, model, target or error."""
        wanted = RequestFilter(key_id=_own(caller), search=search.strip().lower(), outcome=outcome, min_s=min_s)
        return _json({"requests": [listing(record) for record in recent.newest_first(wanted, limit)]})

    @router.get("/requests/{request_id}")
    async def explain(request_id: str, caller: Annotated[Caller, keyed]) -> Response:
        """Where a request's time went, and why it was sent where it was."""
        if record := recent.find(request_id, _own(caller)):
            return _json(explanation(record, fleet.config.routing.policy))
        raise NotFound(f"No such request is open, or among the last {KEPT} that finished.", code="request_not_found")

    @router.get("/usage")
    async def usage(
        caller: Annotated[Caller, keyed],
        days: Annotated[int | None, Query(ge=1, le=_MAX_DAYS)] = None,
        file_format: Annotated[Literal["json", "csv"], Query(alias="format")] = "json",
    ) -> Response:
        """Requests and tokens by day in UTC, key and model. `days` counts back from today."""
        # A gateway without keys must not show the usage of one that has keys and shares its folder.
        report = await persistence.usage(days, NO_KEY if caller.id is None else _own(caller))
        if file_format == "json":
            return _json(report)
        if report.problem:
            raise Refused(report.problem, code="state_unusable")
        return Response(usage_csv(report.usage), media_type="text/csv")

    return router


def _own(caller: Caller) -> str | None:
    """The key whose requests the caller may see, or None for all."""
    return None if caller.admin else caller.id


def _json(document: object) -> Response:
    return Response(msgspec.json.encode(document), media_type="application/json")
