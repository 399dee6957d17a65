"""What the readers of each file format have in common."""

from typing import Any, NamedTuple

MAX_BYTES = 2**30
# These names are tried as JSON keys or column names, with the best first.
PROMPT_KEYS = ("prompt", "question", "instruction", "input", "text")


class Entry(NamedTuple):
    place: str  # The place says where the entry stands in its file, such as `line 3`.
    value: Any  # The value is a JSON value, a row as a dict, or a line.


class BadEntry(Exception):
    """A file breaks the rules of its format."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line
