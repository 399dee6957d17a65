"""What `bench` and `eval` share as commands."""

import argparse
from collections.abc import Callable

INTERRUPTED_EXIT_CODE = 130


def add_gateway_flags(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--url", help="a running gateway (or PACELINE_URL; its key is PACELINE_API_KEY)")
    where.add_argument("--config", metavar="FILE", help="start a gateway on this for the run (or PACELINE_CONFIG)")


def between(low: int, high: int) -> Callable[[str], int]:
    """An argument type for whole numbers from `low` to `high`."""

    def number(text: str) -> int:
        value = int(text)
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"must be between {low} and {high}")
        return value

    return number
