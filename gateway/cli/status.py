"""`paceline status`."""

import argparse
import json
import logging
import os

import httpx
from rich.console import Console
from rich.table import Table

from gateway.errors import ConfigError
from gateway.stored.status import BackendStatus, EngineStatus, FleetStatus, Health, TargetStatus, decode_status
from gateway.wire.caller import DEFAULT_GATEWAY_URL, authorization, direct_connection
from gateway.wire.urls import InvalidUrl, base_urls

log = logging.getLogger(__name__)

_TIMEOUT_S = 10
_UNKNOWN = "-"
_UNWRAPPED_WIDTH = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    url = os.environ.get("PACELINE_URL") or DEFAULT_GATEWAY_URL
    parser.add_argument("--url", default=url, help=f"the gateway (default: $PACELINE_URL, or {DEFAULT_GATEWAY_URL})")
    parser.add_argument("--json", action="store_true", help="print what /admin/backends returns")


def run(args: argparse.Namespace) -> int:
    try:
        url = base_urls(args.url).root
        headers = authorization()
    except InvalidUrl as error:
        log.error("The gateway's URL, from --url or PACELINE_URL, is not usable: %s.", error)
        return 1
    except ConfigError as error:
        log.error("%s", error)
        return 1

    try:
        reply = httpx.get(f"{url}/admin/backends", headers=headers, timeout=_TIMEOUT_S, **direct_connection())
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return _report_no_gateway(url, str(error))
    if reply.status_code == httpx.codes.UNAUTHORIZED:
        log.error("%s wants a valid key: set PACELINE_API_KEY.", url)
        return 1

    try:
        reply.raise_for_status()
        if args.json:
            print(json.dumps(reply.json(), indent=2))
            return 0
        status = decode_status(reply.content)
    except (httpx.HTTPStatusError, ValueError):
        return _report_no_gateway(url, "it is not Paceline")
    _show(status)
    return 0


def _report_no_gateway(url: str, cause: str) -> int:
    log.error("No gateway answers at %s (%s). Start one with `paceline serve`, or pass --url.", url, cause)
    return 1


def _show(status: FleetStatus) -> None:
    table = Table("target", "kind", "state", box=None, pad_edge=False)
    for heading in ("open", "limit", "engine run/wait", "prefill tok/s", "decode tok/s"):
        table.add_column(heading, justify="right")
    table.add_column("quality")
    for backend in status.backends:
        for target in backend.targets:
            table.add_row(*_cells(backend, target, floor=status.min_quality_by_model[target.model]))
    console = Console(markup=False, emoji=False, highlight=False, width=_UNWRAPPED_WIDTH)
    console.print(table)
    console.print(f"\nPolicy {status.policy}, {status.queued} queued.", *_problems(status), sep="\n")


def _cells(backend: BackendStatus, target: TargetStatus, floor: float | None) -> list[str]:
    speed = target.speed
    return [
        target.name,
        backend.kind,
        _state(backend, target),
        str(target.inflight),
        f"{backend.limit} ({backend.limit_source})" if backend.limit else _UNKNOWN,
        _engine_load(backend.engine),
        f"{speed.prefill_tokens_per_s:,.0f}" if speed else _UNKNOWN,
        f"{speed.decode_tokens_per_s:,.1f}" if speed else _UNKNOWN,
        _quality(target, floor),
    ]


def _state(backend: BackendStatus, target: TargetStatus) -> str:
    if backend.up and not target.up:
        return Health.DOWN.value
    if target.cold:
        return "cold"
    return backend.state.value


def _engine_load(engine: EngineStatus | None) -> str:
    if engine is None:
        return _UNKNOWN
    waiting = _UNKNOWN if engine.waiting is None else engine.waiting
    return f"{engine.running}/{waiting}"


def _quality(target: TargetStatus, floor: float | None) -> str:
    text = _UNKNOWN if target.quality is None else f"{target.quality:g} ({target.quality_source})"
    if floor is None:
        return text
    if target.quality is None or target.quality < floor:
        return f"{text}, excluded by the floor of {floor:g}"
    return text


def _problems(status: FleetStatus) -> list[str]:
    """A problem that several targets of a backend share is listed once."""
    lines = []
    for backend in status.backends:
        lines += [f"{backend.name}: {target.problem}" for target in backend.targets if target.problem]
    return list(dict.fromkeys(lines))
