"""`paceline status`."""

import argparse
from typing import Any

from rich.table import Table

from gateway.cli.gateway_client import GatewayClient, add_gateway_flags, calls_gateway
from gateway.cli.output import plain_console, print_json, printable
from gateway.stored.status import BackendStatus, EngineStatus, FleetStatus, Health, TargetStatus

_UNKNOWN = "-"


def configure(parser: argparse.ArgumentParser) -> None:
    add_gateway_flags(parser, json_help="print what /admin/backends returns")


@calls_gateway
def run(args: argparse.Namespace, gateway: GatewayClient) -> int:
    if args.json:
        print_json(gateway.call("GET", "/admin/backends", dict[str, Any]))
    else:
        _show(gateway.call("GET", "/admin/backends", FleetStatus))
    return 0


def _show(status: FleetStatus) -> None:
    table = Table("target", "kind", "state", box=None, pad_edge=False)
    for heading in ("open", "limit", "engine run/wait", "prefill tok/s", "decode tok/s"):
        table.add_column(heading, justify="right")
    table.add_column("quality")
    for backend in status.backends:
        for target in backend.targets:
            table.add_row(*_cells(backend, target, floor=status.min_quality_by_model[target.model]))
    console = plain_console()
    console.print(table)
    console.print(f"\nPolicy {status.policy}, {status.queued} queued.", *map(printable, _problems(status)), sep="\n")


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
    if backend.state is Health.DRAINED:
        return backend.state.value
    if backend.up and not target.up:
        return Health.DOWN.value
    if target.cold and backend.state is Health.UP:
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
        if not backend.targets:
            lines.append(f"{backend.name}: {backend.problem or 'It serves no model.'}")
        elif backend.lifecycle and backend.problem:  # After its back-off it is up again, though the cause may remain.
            lines.append(f"{backend.name}: {backend.problem}")
        lines += [f"{backend.name}: {target.problem}" for target in backend.targets if target.problem]
    return list(dict.fromkeys(lines))
