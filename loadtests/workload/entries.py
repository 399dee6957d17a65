"""Reads a user's file of prompts or questions, an entry at a time, whichever format it is in."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from gateway.stored.text import UnreadableFile, open_text
from loadtests.errors import UsageError
from loadtests.workload.entry import MAX_BYTES, BadEntry, Entry
from loadtests.workload.json_entries import json_entries
from loadtests.workload.table_entries import table_entries

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")


def read_entries(path: Path) -> Iterator[Entry]:
    """Each value of a JSON file, row of a table, or line of any other file. It reads no further than it is asked."""
    try:
        with open_text(path, max_bytes=MAX_BYTES) as text:
            yield from _entries(text, path.suffix.lower())
    except UnreadableFile as error:
        raise UsageError(str(error)) from None
    except BadEntry as error:
        where = f"{path}, line {error.line}" if error.line else path
        raise UsageError(f"{where}: {error}.") from None


def _entries(text: TextIO, suffix: str) -> Iterator[Entry]:
    opening = _through_first_words(text)
    lines = itertools.chain(opening, text)
    looks_like_json = "".join(opening).lstrip().startswith(("{", "[{"))
    if suffix in JSON_SUFFIXES or (looks_like_json and suffix != ".txt"):
        return json_entries(lines)
    if suffix in TABLE_SUFFIXES:
        return table_entries(lines)
    return (Entry(f"line {number}", line.strip()) for number, line in enumerate(lines, 1))


def _through_first_words(text: TextIO) -> list[str]:
    """Reads the first line that is not blank, and those before it."""
    lines = []
    for line in text:
        lines.append(line)
        if not line.isspace():
            break
    return lines
