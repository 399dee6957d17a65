"""What the readers of each file format have in common."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from gateway.stored.text import UnreadableFile, open_text


class Entry(NamedTuple):
    place: str  # The place says where the entry stands in its file, such as `line 3`.
    value: Any  # The value is a JSON value, a row as a dict, or a line.


class BadEntry(Exception):
    """A file breaks the rules of its format."""

    def __init__(self, problem: str, place: str | None = None) -> None:
        super().__init__(problem)
        self.place = place


@contextlib.contextmanager
def open_entries(path: Path, *, max_bytes: int) -> Iterator[TextIO]:
    """Opens a file as text. A `BadEntry` within the `with` block becomes an `UnreadableFile` that names the file."""
    try:
        with open_text(path, max_bytes=max_bytes) as text:
            yield text
    except BadEntry as error:
        where = f"{path}, {error.place}" if error.place else path
        raise UnreadableFile(f"{where}: {error}.") from None
