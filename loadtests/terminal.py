"""Puts text on a terminal as it is. Names, errors and records may come from anyone."""

from rich.console import Console

UNWRAPPED_WIDTH = 1000  # No table is folded at this width.


def plain_console(*, stderr: bool = False, width: int | None = None) -> Console:
    """It takes nothing for Rich's markup."""
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def printable(text: str) -> str:
    """Control characters become spaces."""
    return "".join(character if character.isprintable() else " " for character in text)
