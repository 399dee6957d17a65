"""`paceline bench`"""

import argparse
import contextlib
import logging
import signal
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

from loadtests import targets
from loadtests.cli.progress import follow
from loadtests.connect import find_gateway
from loadtests.errors import Failure
from loadtests.launch import Processes, locust
from loadtests.plan import OPTIONS, make_plan, read_workload
from loadtests.records import RUN_FILE, read_run
from loadtests.report.publish import publish
from loadtests.wording import describe_load
from loadtests.workload.profile import built_in

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--url", help="a running gateway (or PACELINE_URL; its key is PACELINE_API_KEY)")
    where.add_argument("--config", metavar="FILE", help="start a gateway on this for the run (or PACELINE_CONFIG)")
    parser.add_argument("--profile", metavar="NAME|FILE", help=f"a file, or one of {', '.join(built_in())}")
    parser.add_argument("--users", type=int, metavar="N", help="who each wait for their reply (closed loop)")
    for flag, settings in OPTIONS.items():
        parser.add_argument(flag, **settings)
    parser.add_argument("--json", action="store_true", help="print summary.json in place of the table")

    group = parser.add_argument_group("load generator")
    group.add_argument("--workers", type=_up_to(256), default=0, metavar="N", help="local Locust workers")
    group.add_argument("--remote-workers", type=_up_to(10_000), default=0, metavar="N", help="wait for N more to join")
    group.add_argument("--master-port", type=_up_to(65535), metavar="PORT", help="where they join (default: 5557)")
    group.add_argument("--metrics-port", type=_up_to(65535), metavar="PORT", help="serve Prometheus metrics there")
    group.add_argument("--bind", default="127.0.0.1", metavar="HOST", help="of both ports (default: %(default)s)")


def _up_to(limit: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not 0 <= int(text) <= limit:
            raise argparse.ArgumentTypeError(f"must be between 0 and {limit}")
        return int(text)

    return number


def run(args: argparse.Namespace) -> int:
    for name in ("SIGTERM", "SIGHUP"):  # as Ctrl-C, so that no child is left behind
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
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
