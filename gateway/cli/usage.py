"""`paceline usage`."""

import argparse
import logging

from rich.table import Table

from gateway.cli.gateway_client import GatewayClient, add_gateway_flags, calls_gateway
from gateway.cli.output import plain_console, print_json, printable
from gateway.stored.usage import UsageReport, UsageRow

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--days", type=int, metavar="N", help="only the last N days, today included (default: all)")
    add_gateway_flags(parser, json_help="print what /admin/usage returns")


@calls_gateway
def run(args: argparse.Namespace, gateway: GatewayClient) -> int:
    report = gateway.call("GET", "/admin/usage" if args.days is None else f"/admin/usage?days={args.days}", UsageReport)
    if args.json:
        print_json(report)
    elif report.usage:
        plain_console().print(_table(report.usage))
    else:
        print("No requests have been counted.")
    if report.problem:
        log.error("%s", printable(report.problem))
    return 1 if report.problem else 0


def _table(rows: list[UsageRow]) -> Table:
    table = Table("day (UTC)", "key", "model", box=None, pad_edge=False)
    for heading in ("requests", "prompt tokens", "output tokens"):
        table.add_column(heading, justify="right")
    for row in rows:
        table.add_row(*(printable(name or "-") for name in (row.day, row.key, row.model)), *_totals([row]))
    table.add_row("total", "", "", *_totals(rows))
    return table


def _totals(rows: list[UsageRow]) -> list[str]:
    return [
        f"{sum(row.requests for row in rows):,}",
        f"{sum(row.prompt_tokens for row in rows):,}",
        f"{sum(row.output_tokens for row in rows):,}",
    ]
