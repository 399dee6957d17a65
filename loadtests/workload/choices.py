"""The choices of a multiple-choice question, which belong to its prompt."""

import string
from typing import Any

from loadtests.workload.columns import Columns
from loadtests.workload.messages import Message

LETTERS = string.ascii_uppercase
USUAL_LETTERS = LETTERS[:10]  # These are assumed where the choices are written into the question itself.
SURELY_CHOICES = 4  # Fewer lettered columns than this may be something else, such as the terms of a sum.


def take_listed_choices(columns: Columns) -> list[Any]:
    """A list, ARC's object with one under `text`, or an object by letter. Anything else stays in `columns`."""
    for key in ("choices", "options"):
        match columns.get(key):
            case list(choices) | {"text": list(choices)} if _can_be_lettered(choices):
                del columns[key]
                return choices
            case dict(by_letter) if by_letter and list(by_letter) == list(LETTERS[: len(by_letter)]):
                del columns[key]
                return list(by_letter.values())
    return []


def _can_be_lettered(items: list[Any]) -> bool:
    """A logged reply has `choices` too, but those are objects."""
    return 2 <= len(items) <= len(LETTERS) and not any(isinstance(item, dict | list) for item in items)


def lettered_columns(columns: Columns) -> list[Any]:
    """The cells under A, B, C and so on, as far as the last one that is filled."""
    if "a" not in columns or "b" not in columns:
        return []
    cells = [columns.get(letter) for letter in USUAL_LETTERS.lower()]
    while cells and cells[-1] in (None, ""):
        cells.pop()
    return cells


def take_lettered_columns(columns: Columns) -> list[Any]:
    cells = lettered_columns(columns)
    for letter in USUAL_LETTERS.lower():
        columns.pop(letter, None)
    return cells


def with_choices(message: Message, choices: list[Any]) -> Message:
    listed = "\n".join(f"{letter}. {choice}" for letter, choice in zip(LETTERS, choices, strict=False))
    addition = f"\n\n{listed}\n\nAnswer with the letter of the right choice."
    content = message.get("content") or ""
    if isinstance(content, str):
        return message | {"content": content + addition}
    return message | {"content": [*content, {"type": "text", "text": addition}]}
