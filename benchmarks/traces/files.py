"""Opens a trace's file, and reports what is wrong with it."""

import contextlib
import csv
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import msgspec

from gateway.stored.text import UnreadableFile, open_text

_MAX_BYTES = 2**31


class BadTrace(Exception):
    """A trace is missing or cannot be read. The message names the file and the cause."""


@contextlib.contextmanager
def open_trace(path: Path) -> Iterator[TextIO]:
    """Whatever fails to parse within the `with` block is blamed on the file."""
    try:
        with open_text(path, max_bytes=_MAX_BYTES) as text:
            yield text
    except UnreadableFile as error:
        raise BadTrace(str(error)) from None
    except (msgspec.DecodeError, csv.Error) as error:
        raise BadTrace(f"{path}: {error}.") from None
