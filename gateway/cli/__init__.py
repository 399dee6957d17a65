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

from gateway.errors import ConfigError

COMMANDS = {
    "serve": ("gateway.cli.serve", "run the gateway"),
    "check": ("gateway.cli.check", "validate a config and probe its backends"),
    "status": ("gateway.cli.status", "show a running gateway's health, load and learned speeds"),
    "bench": ("loadtests.cli.bench", "compare targets under load"),
    "eval": ("loadtests.cli.eval", "score the quality of each variant"),
    "export": ("gateway.cli.export", "convert a checkpoint to OpenVINO IR"),
    "report": ("loadtests.cli.report", "report on a bench folder, or compare runs made apart"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="paceline", description="One gateway in front of unequal inference engines.")
    parser.add_argument("--version", action="version", version=f"paceline {version('paceline')}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary.capitalize() + ".")
        if sys.argv[1:2] == [name]:
            command = importlib.import_module(module)
            command.configure(subparser)
            subparser.set_defaults(run=command.run, command=name)
    args = parser.parse_args()

    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    logging.getLogger("gateway").setLevel(logging.INFO)
    if args.command != "serve":  # which drains on SIGTERM, and reloads on SIGHUP
        _stop_as_on_ctrl_c()
    try:
        sys.exit(args.run(args))
    except ConfigError as error:
        parser.exit(2, f"{error}\n")
    except KeyboardInterrupt:
        sys.exit(130)


def _stop_as_on_ctrl_c() -> None:
    """So that a command keeps its results and stops its children. A signal that is ignored, as by nohup, stays so."""
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
