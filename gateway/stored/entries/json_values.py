"""The entries of a JSON or JSON Lines file."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

from gateway.stored.entries.entry import BadEntry, Entry

_NOT_SPACE = re.compile(r"\S")


def json_entries(lines: Iterator[str]) -> Iterator[Entry]:
    """A list holds many entries, unless it is a list of messages, which is one conversation."""
    for line_number, value in _values(lines):
        if isinstance(value, list) and not all(_is_message(item) for item in value):
            for number, item in enumerate(value, 1):
                yield Entry(f"entry {number}", item)
        else:
            yield Entry(f"line {line_number}", value)


def _values(lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    """Each value, with the number of the line on which it starts."""
    for line_number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError):
            # This is not JSON Lines, so the rest can only be parsed whole.
            rest = io.StringIO()
            rest.write(line)
            rest.writelines(lines)
            yield from _indented_values(rest.getvalue(), line_number)
            return
        yield line_number, value


def _indented_values(text: str, first_line: int) -> Iterator[tuple[int, Any]]:
    """A JSON file has one such value. The output of `jq` has many, which `json.loads` would refuse."""
    decoder = json.JSONDecoder()
    line_number = first_line
    start = end = 0
    while found := _NOT_SPACE.search(text, end):
        line_number += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise BadEntry(f"not valid JSON: {error.msg}", f"line {first_line + error.lineno - 1}") from None
        except (ValueError, RecursionError):
            raise BadEntry("the JSON is nested too deeply, or a number is too long", f"line {line_number}") from None
        yield line_number, value


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value
