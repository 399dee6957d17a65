"""Opens a trace in any layout that is known, and tells which from its first lines."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from gateway.stored.entries.entry import open_entries
from gateway.stored.entries.json_values import json_entries
from gateway.stored.entries.tables import OPENING_LINES, bare_name, find_header, table_entries
from gateway.stored.request_log import logged_arrivals
from gateway.stored.traces import layouts
from gateway.stored.traces.rows import TraceRow

MAX_BYTES = 2**31  # Azure's traces of a week take over 1 GiB each.

Layout = Literal["request log", "Mooncake", "Azure", "BurstGPT", "sessions", "arrivals"]

_LOG_KEY = '"prompt_tokens"'
_MOONCAKE_KEY = re.compile(r'"input[ _]?length"\s*:', re.IGNORECASE)
_TABLE_BY_COLUMN: dict[str, tuple[Layout, layouts.Reader]] = {
    "contexttokens": ("Azure", layouts.azure_rows),
    "requesttokens": ("BurstGPT", layouts.burstgpt_rows),
    "atms": ("arrivals", layouts.arrival_rows),
    "session": ("sessions", layouts.session_rows),
}


class Trace(NamedTuple):
    layout: Layout
    rows: Iterator[TraceRow]  # They come in the file's order. In a request log, that is the order of finishing.


@contextlib.contextmanager
def open_trace(path: Path) -> Iterator[Trace]:
    """The file is read as far as its rows are taken, so `UnreadableFile` may be raised from within the `with` block.

    A file of no known layout counts as a request log with no requests in it.
    """
    with open_entries(path, max_bytes=MAX_BYTES) as text:
        opening = list(itertools.islice(text, OPENING_LINES))
        yield _recognise(opening, lines=itertools.chain(opening, text))


def _recognise(opening: list[str], lines: Iterator[str]) -> Trace:
    if not any(_LOG_KEY in line for line in opening):
        if any(_MOONCAKE_KEY.search(line) for line in opening):
            return Trace("Mooncake", layouts.mooncake_rows(json_entries(lines)))
        if header := find_header(opening, _TABLE_BY_COLUMN):
            names = set(map(bare_name, header.names))
            layout, reader = next(table for column, table in _TABLE_BY_COLUMN.items() if column in names)
            return Trace(layout, reader(table_entries(lines, header)))
    return Trace("request log", layouts.logged_rows(logged_arrivals(lines)))
