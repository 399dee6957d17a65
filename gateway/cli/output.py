"""How commands print."""

import json
from typing import Any

import msgspec
from rich.console import Console

_UNWRAPPED_WIDTH = 1000


def print_json(document: Any) -> None:
    print(json.dumps(msgspec.to_builtins(document), indent=2))


def plain_console() -> Console:
    """It prints names as they are, and wraps no table."""
    return Console(markup=False, emoji=False, highlight=False, width=_UNWRAPPED_WIDTH)


def printable(text: str) -> str:
    """A server's words must not be able to steer the terminal."""
    return "".join(character if character.isprintable() or character == "\n" else " " for character in text)
