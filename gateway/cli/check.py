"""`paceline check`."""

import argparse
import asyncio
import json
from typing import Any

from gateway.cli.config_flags import add_config_flags, chosen_config
from gateway.dispatch.fleet import Fleet
from gateway.dispatch.member import Member


def configure(parser: argparse.ArgumentParser) -> None:
    add_config_flags(parser)
    parser.add_argument("--json", action="store_true")


def run(args: argparse.Namespace) -> int:
    backends = asyncio.run(_check_all(Fleet(chosen_config(args))))
    ok = all(backend["ok"] or backend["optional"] for backend in backends)
    if args.json:
        print(json.dumps({"ok": ok, "backends": backends}, indent=2))
    else:
        for backend in backends:
            print(*_lines(backend), sep="\n")
        print("\nThe config is valid" + ("." if ok else ", but not every backend can serve."))
    return 0 if ok else 1


async def _check_all(fleet: Fleet) -> list[dict[str, Any]]:
    try:
        return await asyncio.gather(*(_check(member) for member in fleet.members.values()))
    finally:
        await fleet.close()


async def _check(member: Member) -> dict[str, Any]:
    config = member.config
    probe = await member.check()
    capacity = member.state.capacity
    targets = [
        {
            "name": target.name,
            "context": target.context,
            "inputs": sorted(target.inputs) if target.inputs else None,
            "cold": target.cold,
            "problem": target.model_problem,
        }
        for target in member.targets
    ]
    warnings = [*member.backend.warnings, *(probe.warnings if probe else ())]
    if not targets:
        warnings.append("No variant lists this backend.")
    for target in member.targets:
        if target.reported_context and (target.configured_context or 0) > target.reported_context:
            warnings.append(
                f"{target.name} has `context: {target.context}`, but the engine allows {target.reported_context}."
            )
    return {
        "name": member.state.name,
        "kind": config.kind,
        "optional": config.optional,
        "ok": probe is not None and not any(target.problem for target in member.targets),
        "problem": member.state.problem,
        "limit": capacity.limit if capacity.source else None,
        "reports_load": bool(probe and probe.load),
        "targets": targets,
        "warnings": warnings,
    }


def _lines(backend: dict[str, Any]) -> list[str]:
    verdict = "ok" if backend["ok"] else "down (optional)" if backend["optional"] else "FAILED"
    lines = [
        f"{backend['name']} ({backend['kind']}): {verdict}"
        + (f", {backend['limit']} at once" if backend["limit"] else "")
    ]
    if backend["problem"]:
        lines.append(f"  {backend['problem']} Start the engine, or correct this backend's settings.")
    else:
        for target in backend["targets"]:
            facts = f"context {target['context'] or 'unknown'}, inputs {', '.join(target['inputs'] or ['unknown'])}"
            lines.append(
                f"  {target['name']}: {target['problem'] or facts}{' (not loaded yet)' if target['cold'] else ''}"
            )
    return lines + [f"  warning: {warning}" for warning in backend["warnings"]]
