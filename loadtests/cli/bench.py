"""`paceline bench`"""

import argparse
import logging

from loadtests.cli.bench_run import BenchRun
from loadtests.cli.common import INTERRUPTED_EXIT_CODE, add_gateway_flags, between
from loadtests.errors import Failure
from loadtests.records.folder import has_run, read_run
from loadtests.report.publish import publish
from loadtests.run.launch import DEFAULT_MASTER_PORT
from loadtests.run.options import OPTIONS, load_list
from loadtests.run.resume import interrupted_run
from loadtests.workload.profile_files import built_in

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    add_gateway_flags(parser)
    parser.add_argument("--profile", metavar="NAME|FILE", help=f"a file, or one of {', '.join(built_in())}")
    parser.add_argument(
        "--users", type=load_list(int), metavar="N,...", help="who each wait for their reply (closed loop)"
    )
    for flag, settings in OPTIONS.items():
        parser.add_argument(flag, **settings)
    parser.add_argument(
        "--vary", action="append", metavar="NAME=A,B", help="run --config with each value of ${NAME}; repeatable"
    )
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
    bench_run = BenchRun(args)
    folder = bench_run.folder
    interrupted = False
    try:
        bench_run.play()
    except KeyboardInterrupt:
        if not bench_run.has_begun or not has_run(folder):
            raise
        interrupted = True

    exit_code = publish(folder, as_json=args.json)
    if interrupted_run(folder):
        log.warning("To resume, give the same command with --out %s", folder)
    if interrupted:
        return INTERRUPTED_EXIT_CODE
    if exit_code == 0 and not read_run(folder).complete:
        return Failure.exit_code
    return exit_code
