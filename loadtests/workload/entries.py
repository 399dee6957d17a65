"""Reads a user's file of prompts or questions, an entry at a time, whichever format it is in."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from gateway.stored.entries.entry import BadEntry, Entry, open_entries
from gateway.stored.entries.json_values import json_entries
from gateway.stored.entries.tables import OPENING_LINES, find_header, table_entries
from gateway.stored.text import UnreadableFile
from loadtests.errors import UsageError
from loadtests.workload.columns import PROMPT_KEYS
from loadtests.workload.messages import without_lone_surrogates

MAX_BYTES = 2**30
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")


def read_entries(path: Path) -> Iterator[Entry]:
    """Each value of a JSON file, row of a table, or line of any other file. It reads no further than it is asked."""
    try:
        with open_entries(path, max_bytes=MAX_BYTES) as text:
            yield from _entries(text, path.suffix.lower())
    except UnreadableFile as error:
        raise UsageError(str(error)) from None


def _entries(text: TextIO, suffix: str) -> Iterator[Entry]:
    opening = _through_first_words(text)
    lines = itertools.chain(opening, text)
    looks_like_json = "".join(opening).lstrip().startswith(("{", "[{"))
    if suffix in JSON_SUFFIXES or (looks_like_json and suffix != ".txt"):
        return map(_encodable, json_entries(lines))
    if suffix in TABLE_SUFFIXES:
        return _rows(lines)
    return (Entry(f"line {number}", line.strip()) for number, line in enumerate(lines, 1))


def _through_first_words(text: TextIO) -> list[str]:
    """Reads the first line that is not blank, and those before it."""
    lines = []
    for line in text:
        lines.append(line)
        if not line.isspace():
            break
    return lines


def _rows(lines: Iterator[str]) -> Iterator[Entry]:
    opening = list(itertools.islice(lines, OPENING_LINES))
    header = find_header(opening, PROMPT_KEYS)
    if not header:
        raise BadEntry(f"no header names a prompt column; call it one of {', '.join(PROMPT_KEYS)}")
    return table_entries(itertools.chain(opening, lines), header)


def _encodable(entry: Entry) -> Entry:
    try:
        return Entry(entry.place, without_lone_surrogates(entry.value))
    except RecursionError:
        raise BadEntry("the JSON is nested too deeply", entry.place) from None
