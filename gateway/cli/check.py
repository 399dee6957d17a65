"""`paceline check`."""

import argparse
import asyncio
import logging
from collections.abc import Iterator

from gateway.cli.config_flags import USUAL_FILE, add_config_flags, chosen_config, config_path
from gateway.cli.output import print_json, printable
from gateway.fleet.findings import BackendFindings, Findings, TargetFindings, examine
from gateway.fleet.fleet import Fleet

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    add_config_flags(parser)
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    if config_path(args) is None and not (args.model or args.backend or args.device) and USUAL_FILE.is_file():
        args.config = USUAL_FILE
        log.info("Checking %s.", USUAL_FILE)
    fleet = Fleet(chosen_config(args))
    findings = asyncio.run(examine(fleet))
    if args.json:
        print_json(findings)
    else:
        print(*map(printable, _lines(findings, fleet)), sep="\n")
    return 0 if findings.ok else 1


def _lines(findings: Findings, fleet: Fleet) -> Iterator[str]:
    for backend in findings.backends:
        yield from _backend_lines(backend)
    for name in findings.disabled:
        yield f"{name} ({fleet.config.backends[name].kind}): disabled"
    for warning in findings.warnings:
        yield f"warning: {warning}"
    for error in findings.errors:
        yield f"FAILED: {error}"

    if findings.ok:
        yield "\nThe config is valid."
    elif findings.errors:
        yield "\nThe config is valid, but not every model can serve."
    else:
        yield "\nThe config is valid, but not every backend can serve."


def _backend_lines(backend: BackendFindings) -> Iterator[str]:
    yield f"{backend.name} ({backend.kind}): {_verdict(backend)}"
    if backend.problem:
        yield f"  {backend.problem} Start the engine, or correct this backend's settings."
    else:
        for target in backend.targets:
            yield f"  {target.name}: {target.problem or _facts(target)}"
    for mistake in backend.mistakes:
        yield f"  {mistake}"
    for warning in backend.warnings:
        yield f"  warning: {warning}"


def _verdict(backend: BackendFindings) -> str:
    if not backend.ok:
        return "down (optional)" if backend.optional else "FAILED"
    return f"ok, {backend.limit} at once" if backend.limit else "ok"


def _facts(target: TargetFindings) -> str:
    inputs = ", ".join(target.inputs) if target.inputs else "unknown"
    facts = f"context {target.context or 'unknown'}, inputs {inputs}"
    return f"{facts}, not loaded yet" if target.cold else facts
