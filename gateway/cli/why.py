"""`paceline why`."""

import argparse
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from gateway.cli.gateway_client import GatewayClient, add_gateway_flags, calls_gateway
from gateway.cli.output import print_json, printable

_BAR_WIDTH = 30
_MAX_OTHER_TARGETS = 10


class _OtherTarget(Struct):
    target: str
    reason: str | None  # The target that was chosen has none.


class _Explanation(Struct):
    summary: str
    target: str | None
    e2e_s: float
    breakdown: dict[str, float]
    adjustments: dict[str, str]
    candidates: list[_OtherTarget]
    excluded: list[_OtherTarget]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the reply's x-request-id")
    add_gateway_flags(parser, json_help="print what /admin/requests/ID returns")


@calls_gateway
def run(args: argparse.Namespace, gateway: GatewayClient) -> int:
    path = f"/admin/requests/{quote(args.id, safe='')}"
    if args.json:
        print_json(gateway.call("GET", path, dict[str, Any]))
        return 0
    explanation = gateway.call("GET", path, _Explanation)
    paragraphs = [
        [explanation.summary],
        _bars(explanation),
        list(explanation.adjustments.values()),
        _choice(explanation),
    ]
    print(printable("\n\n".join("\n".join(lines) for lines in paragraphs if lines)))
    return 0


def _bars(explanation: _Explanation) -> list[str]:
    lines = []
    for part, seconds in explanation.breakdown.items():
        if round(seconds, 3):
            name = part.removesuffix("_s").replace("_", " ")
            bar = "#" * round(_BAR_WIDTH * seconds / explanation.e2e_s)
            lines.append(f"  {name:<16}{seconds:9.3f} s  {bar}".rstrip())
    return lines


def _choice(explanation: _Explanation) -> list[str]:
    others = [f"{one.target} {one.reason}" for one in explanation.candidates + explanation.excluded if one.reason]
    lines = [f"It went to {explanation.target}."] if explanation.target else []
    lines += [f"{other.removesuffix('.')}." for other in others[:_MAX_OTHER_TARGETS]]
    if len(others) > _MAX_OTHER_TARGETS:
        lines.append(f"--json has {len(others) - _MAX_OTHER_TARGETS} more.")
    return lines
