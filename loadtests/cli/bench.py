"""`paceline bench`"""

import argparse
import contextlib
import logging
from datetime import timedelta
from pathlib import Path

from loadtests.cli.common import INTERRUPTED_EXIT_CODE, add_gateway_flags, between
from loadtests.cli.progress import follow
from loadtests.client import targets
from loadtests.client.connect import find_gateway
from loadtests.client.gateway import GatewayClient
from loadtests.errors import Failure
from loadtests.records.folder import has_run, read_run
from loadtests.records.run import Run
from loadtests.report.load import describe_load
from loadtests.report.publish import publish
from loadtests.run.launch import DEFAULT_MASTER_PORT, LocustLayout, locust
from loadtests.run.options import OPTIONS, read_workload
from loadtests.run.prepare import PreparedRun, prepare_run
from loadtests.workload.profile_files import built_in

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    add_gateway_flags(parser)
    parser.add_argument("--profile", metavar="NAME|FILE", help=f"a file, or one of {', '.join(built_in())}")
    parser.add_argument("--users", type=int, metavar="N", help="who each wait for their reply (closed loop)")
    for flag, settings in OPTIONS.items():
        parser.add_argument(flag, **settings)
    parser.add_argument("--json", action="store_true", help="print summary.json in place of the table")

    port = between(0, 65535)
    group = parser.add_argument_group("load generator")
    group.add_argument("--workers", type=between(0, 256), default=0, metavar="N", help="local Locust workers")
    group.add_argument(
        "--remote-workers", type=between(0, 10_000), default=0, metavar="N", help="wait for N more to join"
    )
    group.add_argument(
        "--master-port", type=port, metavar="PORT", help=f"where they join (default: {DEFAULT_MASTER_PORT})"
    )
    group.add_argument("--metrics-port", type=port, metavar="PORT", help="serve Prometheus metrics there")
    group.add_argument("--bind", default="127.0.0.1", metavar="HOST", help="of both ports (default: %(default)s)")


def run(args: argparse.Namespace) -> int:
    try:
        return _bench(args)
    except Failure as failure:
        log.error("%s", failure)
        return failure.exit_code


def _bench(args: argparse.Namespace) -> int:
    workload = read_workload(args)
    with _gateway_if_needed(args) as gateway:
        prepared = prepare_run(args, workload, gateway)
        _announce(prepared.run)
        interrupted = _measure(prepared, _layout(args))
    folder = Path(prepared.folder)
    exit_code = publish(folder, as_json=args.json)
    if interrupted:
        return INTERRUPTED_EXIT_CODE
    if exit_code == 0 and not read_run(folder).complete:
        return Failure.exit_code
    return exit_code


def _gateway_if_needed(args: argparse.Namespace) -> contextlib.AbstractContextManager[GatewayClient | None]:
    if targets.needs_gateway(args.target or []):
        return find_gateway(args.url, args.config, or_default=not args.target)
    return contextlib.nullcontext()


def _layout(args: argparse.Namespace) -> LocustLayout:
    return LocustLayout(
        local_workers=args.workers,
        remote_workers=args.remote_workers,
        bind=args.bind,
        master_port=args.master_port,
        metrics_port=args.metrics_port,
    )


def _announce(run: Run) -> None:
    for notice in run.notices:
        log.warning("%s", notice)
    per_target_s = run.profile.warmup_s + run.profile.repeats * run.profile.duration_s
    shortest = timedelta(seconds=round(len(run.targets) * per_target_s))
    log.warning("Load: %s. That takes at least %s.", describe_load(run), shortest)


def _measure(prepared: PreparedRun, layout: LocustLayout) -> bool:
    """Returns whether Ctrl-C cut the run short. If it came before there was anything to report, it is raised."""
    folder = Path(prepared.folder)
    try:
        with locust(prepared, layout) as processes:
            follow(folder, processes.is_running)
    except KeyboardInterrupt:
        if not has_run(folder):
            raise
        return True
    return False
