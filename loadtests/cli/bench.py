"""`paceline bench`"""

import argparse
import contextlib
import logging
from datetime import timedelta
from pathlib import Path

from loadtests.cli.common import add_gateway_flags, between
from loadtests.cli.progress import follow
from loadtests.client import targets
from loadtests.client.connect import find_gateway
from loadtests.errors import Failure
from loadtests.records.folder import RUN_FILE, read_run
from loadtests.report.load import describe_load
from loadtests.report.publish import publish
from loadtests.run.launch import Processes, locust
from loadtests.run.setup import OPTIONS, make_plan, read_workload
from loadtests.workload.profile_files import built_in

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    add_gateway_flags(parser)
    parser.add_argument("--profile", metavar="NAME|FILE", help=f"a file, or one of {', '.join(built_in())}")
    parser.add_argument("--users", type=int, metavar="N", help="who each wait for their reply (closed loop)")
    for flag, settings in OPTIONS.items():
        parser.add_argument(flag, **settings)
    parser.add_argument("--json", action="store_true", help="print summary.json in place of the table")

    group = parser.add_argument_group("load generator")
    group.add_argument("--workers", type=between(0, 256), default=0, metavar="N", help="local Locust workers")
    group.add_argument(
        "--remote-workers", type=between(0, 10_000), default=0, metavar="N", help="wait for N more to join"
    )
    group.add_argument("--master-port", type=between(0, 65535), metavar="PORT", help="where they join (default: 5557)")
    group.add_argument("--metrics-port", type=between(0, 65535), metavar="PORT", help="serve Prometheus metrics there")
    group.add_argument("--bind", default="127.0.0.1", metavar="HOST", help="of both ports (default: %(default)s)")


def run(args: argparse.Namespace) -> int:
    try:
        folder, interrupted = _measure(args)
        code = publish(folder, as_json=args.json)
    except Failure as failure:
        log.error("%s", failure)
        return failure.exit_code
    return 130 if interrupted else code or int(not read_run(folder).complete)


def _measure(args: argparse.Namespace) -> tuple[Path, bool]:
    """Returns the bench folder, and whether Ctrl-C cut the run short."""
    workload = read_workload(args)
    finding = find_gateway(args.url, args.config, or_default=not args.target)
    with finding if targets.needs_gateway(args.target or []) else contextlib.nullcontext() as gateway:
        plan = make_plan(args, workload, gateway)
        profile = workload.profile
        least_s = len(plan.run.targets) * (profile.warmup_s + profile.repeats * profile.duration_s)
        load = f"Load: {describe_load(plan.run)}. That takes at least {timedelta(seconds=round(least_s))}."
        for line in (*plan.run.notices, load):
            log.warning("%s", line)
        folder = Path(plan.folder)
        layout = Processes(args.workers, args.remote_workers, args.bind, args.master_port, args.metrics_port)
        try:
            with locust(plan, layout) as (master, *workers):
                follow(folder, lambda: master.poll() is None and not any(worker.poll() for worker in workers))
        except KeyboardInterrupt:
            if not (folder / RUN_FILE).exists():
                raise
            return folder, True
    return folder, False
