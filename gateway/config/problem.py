"""A mistake in a config, with the place where it stands."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple

Keys = tuple[str | int, ...]  # These mapping keys and list indices lead from the top of the file to a value.


class ConfigProblem(NamedTuple):
    keys: Keys
    message: str


def suggestion(wrong: object, choices: Iterable[str]) -> str:
    """The choice that was probably meant, or else all of them."""
    names = list(choices)
    closest = difflib.get_close_matches(str(wrong).lower(), names, n=1)
    if closest:
        return f"did you mean `{closest[0]}`?"
    return f"expected one of {', '.join(names)}"
