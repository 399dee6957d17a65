"""Reads users' own prompts, and the shape of their traffic from a gateway's request log."""

import contextlib
import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loadtests.errors import UsageError

MAX_BYTES = 2**30
MAX_TITLE_ROWS = 20  # above a CSV header, blank ones included
PROMPT_KEYS = ("prompt", "question", "instruction", "input", "text")


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path}: over the limit of 1 GiB; use a part of it.")
        data = path.read_bytes()
        return io.StringIO(data.decode(json.detect_encoding(data)), newline=None).read()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: byte {error.start} is not {error.encoding} text; save the file as UTF-8.") from None


def read_entries(path: Path) -> Iterator[tuple[str, Any]]:
    """Each value of a JSON file, row of a CSV file or line of any other, and where it stands."""
    text, suffix = read_text(path), path.suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson") or (suffix != ".txt" and text.lstrip().startswith(("{", "[{"))):
        # Scraped sets hold halves of emoji, which UTF-8 cannot carry.
        return (
            (place, json.loads(json.dumps(entry, ensure_ascii=False).encode(errors="replace")))
            for place, entry in _json_entries(path, text)
        )
    if suffix in (".csv", ".tsv"):
        return _csv_entries(path, text)
    return ((f"line {number}", line.strip()) for number, line in enumerate(text.split("\n"), 1))


def _json_entries(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """JSON values one after another, as in JSONL, or one list of them."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    while True:
        start = position
        while start < len(text) and text[start].isspace():
            start += 1
        if start == len(text):
            return
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UsageError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from None
        except (RecursionError, ValueError):
            raise UsageError(f"{path}, line {line}: the JSON is nested too deeply, or a number is too long.") from None
        if isinstance(value, list) and not all(isinstance(item, dict) and "role" in item for item in value):
            yield from ((f"entry {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"line {line}", value
        line += text.count("\n", start, position)


def _csv_entries(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(MAX_BYTES)
    found = [(*place, delimiter) for delimiter in ",;\t|" if (place := _header(_rows(text, delimiter)))]
    if not found:
        raise UsageError(f"{path}: no header names a prompt column; call it one of {', '.join(PROMPT_KEYS)}.")
    above, header, delimiter = min(found, key=lambda place: place[0])  # further down, a match is in the data
    rows = _rows(text, delimiter)
    try:
        for row in itertools.islice(rows, above + 1, None):
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise csv.Error(f"more cells than the header has; put quotes around text that holds {delimiter!r}")
            if any(cells):
                yield f"line {rows.line_num}", dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise UsageError(f"{path}, line {rows.line_num}: {error}.") from None


def _rows(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)


def _header(rows: Iterator[list[str]]) -> tuple[int, list[str]] | None:
    """How many rows stand above the header, and its names.

    Only titles may, which are narrower than the table. Below them, a row that holds a number or a question is data.
    """
    title_width = 0
    with contextlib.suppress(csv.Error):
        for above, row in enumerate(itertools.islice(rows, MAX_TITLE_ROWS + 1)):
            names = [cell.strip().lower() for cell in row]
            width = sum(map(bool, names))
            if set(names) & set(PROMPT_KEYS):
                is_data = title_width >= max(width, 2) or any(re.search(r"^[\d.]+$|[?;\t|]", name) for name in names)
                return None if title_width and is_data else (above, names)
            title_width = max(title_width, width)
    return None
