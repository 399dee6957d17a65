"""What `bench` and `eval` share as commands."""

import argparse
import signal
from collections.abc import Callable


def add_gateway_flags(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--url", help="a running gateway (or PACELINE_URL; its key is PACELINE_API_KEY)")
    where.add_argument("--config", metavar="FILE", help="start a gateway on this for the run (or PACELINE_CONFIG)")


def between(low: int, high: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be between {low} and {high}")
        return int(text)

    return number


def stop_as_on_ctrl_c() -> None:
    """For the other signals that end a command, so that no child is left behind."""
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
