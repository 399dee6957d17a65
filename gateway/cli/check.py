"""`paceline check`."""

import argparse
import asyncio
import json
from collections.abc import Iterator
from typing import Any

from gateway.backends.base import Probe
from gateway.cli.config_flags import add_config_flags, chosen_config
from gateway.dispatch.fleet import Fleet
from gateway.dispatch.member import Member

_LOAD_FLAGS = {"llamacpp": "start it with `--metrics`", "vllm": "start it without `--disable-log-stats`"}


def configure(parser: argparse.ArgumentParser) -> None:
    add_config_flags(parser)
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    fleet = Fleet(chosen_config(args))
    backends = asyncio.run(_check_all(fleet))
    errors = list(_unmet_floors(fleet))
    ok = not errors and all(backend["ok"] or backend["optional"] for backend in backends)
    disabled = [name for name in fleet.config.backends if name not in fleet.members]
    served = {target.model for target in fleet.catalog.targets}
    warnings = [f"No enabled backend serves the model `{name}`." for name in fleet.config.models if name not in served]
    warnings += _unlike_references(fleet)
    if args.json:
        findings = {"ok": ok, "backends": backends, "disabled": disabled, "errors": errors, "warnings": warnings}
        print(json.dumps(findings, indent=2))
    else:
        print(
            *(line for backend in backends for line in _lines(backend)),
            *(f"{name} ({fleet.config.backends[name].kind}): disabled" for name in disabled),
            *(f"warning: {warning}" for warning in warnings),
            *(f"FAILED: {error}" for error in errors),
            "\nThe config is valid" + ("." if ok else f", but not every {'model' if errors else 'backend'} can serve."),
            sep="\n",
        )
    return 0 if ok else 1


def _unmet_floors(fleet: Fleet) -> Iterator[str]:
    for name in fleet.config.models:
        selection = fleet.catalog.resolve(name)
        reasons = [f"{one.name} {why}" for one, why in selection.below_floor.items() if one.model == name]
        if reasons and not selection.targets:
            yield f"`min_quality` leaves `{name}` no target: {'; '.join(reasons)}. Lower it, or run `paceline eval`."


def _unlike_references(fleet: Fleet) -> Iterator[str]:
    """A floor holds for fallbacks too, whose quality may be a share of some other score."""
    references = {target.model: target.quality.reference for target in fleet.catalog.targets}
    for name, model in fleet.config.models.items():
        for fallback in model.fallbacks if model.min_quality is not None else ():
            if references.get(fallback) not in (None, references.get(name)):
                yield f"The fallback `{fallback}` has another `reference` than `{name}`, so a floor says little of it."


async def _check_all(fleet: Fleet) -> list[dict[str, Any]]:
    try:
        return await asyncio.gather(*(_check(member) for member in fleet.members.values()))
    finally:
        await fleet.close()


async def _check(member: Member) -> dict[str, Any]:
    probe = await member.check()
    capacity = member.state.capacity
    return {
        "name": member.state.name,
        "kind": member.config.kind,
        "optional": member.config.optional,
        "ok": probe is not None and not any(target.problem for target in member.targets),
        "problem": member.state.problem,
        "limit": capacity.limit if capacity.source else None,
        "reports_load": bool(probe and probe.load),
        "targets": [
            {
                "name": target.name,
                "context": target.context,
                "inputs": sorted(target.inputs) if target.inputs else None,
                "cold": target.cold,
                "problem": target.model_problem,
            }
            for target in member.targets
        ],
        "warnings": [*member.backend.warnings, *(_warnings(member, probe) if probe else ())],
    }


def _warnings(member: Member, probe: Probe) -> Iterator[str]:
    """Where the config and the running engine disagree."""
    config = member.config
    yield from probe.warnings
    if not member.targets:
        yield "No variant lists this backend."
    if not probe.load and config.kind in _LOAD_FLAGS:
        yield f"It reports no load, so requests that others send it go unseen: {_LOAD_FLAGS[config.kind]}."
    if probe.slots and (config.max_concurrency or 0) > probe.slots:
        yield f"`max_concurrency` is {config.max_concurrency}, but the engine runs {probe.slots} at once."
    for target in member.targets:
        if target.reported_context and (target.configured_context or 0) > target.reported_context:
            yield f"{target.name} has `context: {target.context}`, but the engine allows {target.reported_context}."
        if target.reported_inputs and (lacking := set(target.configured_inputs or ()) - target.reported_inputs):
            yield f"{target.name} has {' and '.join(sorted(lacking))} among its `inputs`, but the engine has not."


def _lines(backend: dict[str, Any]) -> Iterator[str]:
    verdict = "ok" if backend["ok"] else "down (optional)" if backend["optional"] else "FAILED"
    limit = f", {backend['limit']} at once" if backend["limit"] and backend["ok"] else ""
    yield f"{backend['name']} ({backend['kind']}): {verdict}{limit}"
    if backend["problem"]:
        yield f"  {backend['problem']} Start the engine, or correct this backend's settings."
    for target in () if backend["problem"] else backend["targets"]:
        facts = f"context {target['context'] or 'unknown'}, inputs {', '.join(target['inputs'] or ['unknown'])}"
        yield f"  {target['name']}: {target['problem'] or facts + (', not loaded yet' if target['cold'] else '')}"
    for warning in backend["warnings"]:
        yield f"  warning: {warning}"
