"""The `paceline` command.

Each subcommand is a module with `configure(parser)` and `run(args) -> int`, imported only when it is the one asked for.
Exit codes: 1 failure or missed threshold, 2 bad usage or config, 3 invalid run.
"""

import argparse
import importlib
import logging
import signal
import sys
from importlib.metadata import version
from typing import NamedTuple

from gateway.errors import ConfigError


class Subcommand(NamedTuple):
    module: str
    summary: str


COMMANDS = {
    "serve": Subcommand("gateway.cli.serve", "run the gateway"),
    "init": Subcommand("gateway.cli.init", "write a first config for engines that are running"),
    "check": Subcommand("gateway.cli.check", "validate a config and probe its backends"),
    "status": Subcommand("gateway.cli.status", "show a running gateway's health, load and learned speeds"),
    "why": Subcommand("gateway.cli.why", "explain where a request's time went"),
    "usage": Subcommand("gateway.cli.usage", "show requests and tokens by day, key and model"),
    "reload": Subcommand("gateway.cli.reload", "make a running gateway read its config again"),
    "drain": Subcommand("gateway.cli.drain", "take a backend out of service, or put it back"),
    "bench": Subcommand("loadtests.cli.bench", "compare targets under load"),
    "eval": Subcommand("loadtests.cli.eval", "score the quality of each variant"),
    "plan": Subcommand("planner.cli", "predict what a fleet would do with recorded traffic"),
    "export": Subcommand("gateway.cli.export", "convert a checkpoint to OpenVINO IR"),
    "report": Subcommand("loadtests.cli.report", "report on a bench folder, or compare runs made apart"),
}

_BAD_CONFIG = 2
_INTERRUPTED = 130  # A shell reports this exit code after Ctrl-C.


def main() -> None:
    parser = _build_parser(chosen=sys.argv[1] if len(sys.argv) > 1 else None)
    args = parser.parse_args()

    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    logging.getLogger("gateway").setLevel(logging.INFO)
    if args.command != "serve":  # The server has its own handlers: it drains on SIGTERM, and reloads on SIGHUP.
        _stop_as_on_ctrl_c()
    try:
        sys.exit(args.run(args))
    except ConfigError as error:
        parser.exit(_BAD_CONFIG, f"{error}\n")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


def _build_parser(chosen: str | None) -> argparse.ArgumentParser:
    """Every command is listed, but only the chosen one is imported and gets its flags."""
    parser = argparse.ArgumentParser(prog="paceline", description="One gateway in front of unequal inference engines.")
    parser.add_argument("--version", action="version", version=f"paceline {version('paceline')}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=command.summary, description=f"{command.summary.capitalize()}.")
        if name == chosen:
            module = importlib.import_module(command.module)
            module.configure(subparser)
            subparser.set_defaults(run=module.run, command=name)
    return parser


def _stop_as_on_ctrl_c() -> None:
    """Lets a command keep its results and stop its children. A signal that is ignored, as under nohup, stays so."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP.
        if number is not None and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
