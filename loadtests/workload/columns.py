"""The columns of a user's file. Readers take out those that they use, so that the rest can be named as left out."""

import re
from typing import Any

Columns = dict[str, Any]  # These are a row's cells or an object's fields, by lower-case name.

# These names are tried as JSON keys or column names, with the best first.
PROMPT_KEYS = ("prompt", "question", "instruction", "input", "text", "problem")

_MOST_NAMED = 12
_NAME_LENGTH = 40
# Nobody expects a row's number, its category or the reply to be sent.
_NEVER_PROMPT = re.compile(r"(.*_)?(id|idx|index)|category|answers?|solution|output|response|completion|")


def columns_of(entry: dict[str, Any]) -> Columns:
    return {name.strip().lower(): value for name, value in entry.items()}


class LeftOut:
    """The columns that held something in any row of a file, and were not used."""

    def __init__(self) -> None:
        self._names: dict[str, None] = {}

    def add(self, unused: Columns) -> None:
        self._names |= {name: None for name, value in unused.items() if value not in (None, "", [], {})}

    def notices(self, file_name: str) -> list[str]:
        names = [repr(name[:_NAME_LENGTH]) for name in self._names if not _NEVER_PROMPT.fullmatch(name)]
        if not names:
            return []
        if len(names) > _MOST_NAMED:
            names[_MOST_NAMED:] = [f"and {len(names) - _MOST_NAMED} more"]
        return [f"{file_name}: left out of the prompts: {', '.join(names)}. To send such text, call it `context`."]
