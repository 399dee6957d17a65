"""`paceline status`."""

import argparse
import json
import logging
import os
from typing import Any

import httpx
from rich.console import Console
from rich.table import Table

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    url = os.environ.get("PACELINE_URL") or "http://127.0.0.1:4000"
    parser.add_argument("--url", default=url, help="the gateway (default: $PACELINE_URL, or http://127.0.0.1:4000)")
    parser.add_argument("--json", action="store_true", help="print what /admin/backends returns")


def run(args: argparse.Namespace) -> int:
    url = (args.url if "://" in args.url else f"http://{args.url}").rstrip("/").removesuffix("/v1")
    key = os.environ.get("PACELINE_API_KEY")
    try:
        reply = httpx.get(
            f"{url}/admin/backends", headers={"authorization": f"Bearer {key}"} if key else {}, timeout=10
        )
        if reply.status_code == 401:
            log.error("%s wants a valid key: set PACELINE_API_KEY.", url)
            return 1
        status = reply.raise_for_status().json()
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        cause = "it is not Paceline" if isinstance(error, httpx.HTTPStatusError | ValueError) else error
        log.error("No gateway answers at %s (%s). Start one with `paceline serve`, or pass --url.", url, cause)
        return 1
    if args.json:
        print(json.dumps(status, indent=2))
    else:
        _show(status)
    return 0


def _show(status: dict[str, Any]) -> None:
    table = Table("target", "kind", "state", box=None, pad_edge=False)
    for heading in ("open", "limit", "engine run/wait", "prefill tok/s", "decode tok/s"):
        table.add_column(heading, justify="right")
    table.add_column("quality")
    problems: dict[str, None] = {}
    for backend in status["backends"]:
        engine = backend["engine"]
        for target in backend["targets"]:
            speed = target["speed"]
            table.add_row(
                target["name"],
                backend["kind"],
                "down" if backend["up"] and not target["up"] else "cold" if target["cold"] else backend["state"],
                str(target["inflight"]),
                f"{backend['limit']} ({backend['limit_source']})" if backend["limit"] else "-",
                f"{engine['running']}/{'-' if engine['waiting'] is None else engine['waiting']}" if engine else "-",
                f"{speed['prefill_tokens_per_s']:,.0f}" if speed else "-",
                f"{speed['decode_tokens_per_s']:,.1f}" if speed else "-",
                _quality(target, status["min_quality_by_model"][target["model"]]),
            )
            if target["problem"]:
                problems[f"{backend['name']}: {target['problem']}"] = None
    console = Console(markup=False, emoji=False, highlight=False, width=1000)
    console.print(table)
    console.print(f"\nPolicy {status['policy']}, {status['queued']} queued.", *problems, sep="\n")


def _quality(target: dict[str, Any], floor: float | None) -> str:
    quality = target["quality"]
    text = "-" if quality is None else f"{quality:g} ({target['quality_source']})"
    return (
        f"{text}, excluded by the floor of {floor:g}"
        if floor is not None and (quality is None or quality < floor)
        else text
    )
