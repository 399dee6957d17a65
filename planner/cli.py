"""`paceline plan`."""

import argparse
import gc
import logging
import os
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from gateway.cli.gateway_client import CallFailed, GatewayClient
from gateway.cli.output import print_json
from gateway.config.load import load_config
from gateway.errors import ConfigError
from gateway.stored.calibration import read_calibration
from gateway.stored.status import FleetStatus
from gateway.wire.caller import DEFAULT_GATEWAY_URL
from loadtests.cli.common import between
from loadtests.workload.profile import Objective, Profile
from planner import display
from planner.fleet import PlannedFleet
from planner.growth import HIGHEST_SCALE
from planner.plan import Plan, Question, make_plan
from planner.reading import read_traffic
from planner.sources import fleet_from_config, fleet_from_status

log = logging.getLogger(__name__)

_MAX_LIMIT_S = 86_400
_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # A replay leaves garbage only when it ends. Python's default is 700.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trace", type=Path, nargs="+", action="extend", required=True, metavar="LOG", help="request logs, or a trace"
    )
    parser.add_argument("--model", metavar="NAME", help="send every request to this model")
    parser.add_argument(
        "--users", type=between(1, 100_000), default=8, metavar="N", help="open sessions, for a trace of them (8)"
    )
    fleet = parser.add_mutually_exclusive_group()
    fleet.add_argument("--url", help="take the fleet and its speeds from this gateway (default: $PACELINE_URL)")
    fleet.add_argument("--config", type=Path, metavar="FILE", help="take the fleet from this, with calibrated speeds")
    parser.add_argument(
        "--calibration", type=Path, action="append", default=[], metavar="DIR", help="a bench folder; repeatable"
    )
    parser.add_argument("--json", action="store_true", help="print the plan as JSON")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write a page with latency against traffic")

    change = parser.add_argument_group("what if")
    change.add_argument("--scale", type=_up_to(HIGHEST_SCALE), default=1.0, metavar="X", help="times the arrival rate")
    change.add_argument("--add", action="append", default=[], metavar="BACKEND", help="one more like it; repeatable")
    change.add_argument("--without", action="append", default=[], metavar="BACKEND", help="repeatable")

    usual = Profile().objective
    objective = parser.add_argument_group("objective", f"Without any limit, it is {usual}.")
    objective.add_argument("--ttft", type=_up_to(_MAX_LIMIT_S), metavar="SECONDS", help="limit to the first token")
    objective.add_argument("--tpot", type=_up_to(_MAX_LIMIT_S), metavar="SECONDS", help="limit for each later token")
    objective.add_argument("--e2e", type=_up_to(_MAX_LIMIT_S), metavar="SECONDS", help="limit for the whole reply")
    objective.add_argument(
        "--share", type=_up_to(1), default=usual.share, metavar="X", help="of requests within them (%(default)s)"
    )


def _up_to(highest: float) -> Callable[[str], float]:
    lowest = 0.001

    def number(text: str) -> float:
        if not lowest <= float(text) <= highest:
            raise argparse.ArgumentTypeError(f"must be between {lowest} and {highest:g}")
        return float(text)

    return number


def run(args: argparse.Namespace) -> int:
    traffic = read_traffic(args.trace, args.users)
    gc.freeze()  # The collector need not walk a long trace again and again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        fleet, fleet_flags = _fleet(args)
    except CallFailed as failure:
        log.error("%s Without a gateway, pass --config.", failure)
        return 1
    question = Question(
        objective=_objective(args),
        scale=args.scale,
        added=args.add,
        removed=args.without,
        model=args.model,
        for_plot=args.out is not None,
        fleet_flags=fleet_flags,
    )
    plan = make_plan(fleet, traffic, question)
    if args.json:
        print_json(display.as_json(plan))
    else:
        display.show(plan)
    if args.out:
        _write_page(plan, args.out)
    return 0


def _fleet(args: argparse.Namespace) -> tuple[PlannedFleet, list[str]]:
    """Also returns the flags that name it."""
    if args.config:
        config = load_config(args.config)
        folders = [*args.calibration, *config.routing.calibration]
        measurements = [measured for folder in folders for measured in read_calibration(folder)]
        return fleet_from_config(config, measurements), ["--config", str(args.config)]
    if args.calibration:
        raise ConfigError("--calibration goes with --config: a running gateway has speeds of its own.")
    gateway = GatewayClient(args.url or os.environ.get("PACELINE_URL") or DEFAULT_GATEWAY_URL)
    return fleet_from_status(gateway.call("GET", "/admin/backends", FleetStatus)), ["--url", gateway.url]


def _objective(args: argparse.Namespace) -> Objective:
    if args.ttft or args.tpot or args.e2e:
        return Objective(ttft_s=args.ttft, tpot_s=args.tpot, e2e_s=args.e2e, share=args.share)
    return replace(Profile().objective, share=args.share)


def _write_page(plan: Plan, path: Path) -> None:
    from planner import page  # Matplotlib takes most of a second to import.

    if path.is_dir() or not path.suffix:
        path /= "plan.html"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page.render(plan), encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
    log.warning("Wrote %s.", path)
