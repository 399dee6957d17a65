"""The one place where a user's file becomes text."""

import contextlib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TextIO

BadBytes = Literal["strict", "replace"]


class UnreadableFile(Exception):
    """A file cannot be opened, is too large or is not text. The message names the file and the cause."""


@contextlib.contextmanager
def open_text(path: Path, *, max_bytes: int, errors: BadBytes = "strict") -> Iterator[TextIO]:
    """Opens a file in UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Its lines end in a line feed.

    The file is decoded as it is read, so `UnreadableFile` may also be raised from within the `with` block.
    """
    try:
        if path.stat().st_size > max_bytes:
            raise UnreadableFile(f"{path}: over the limit of {max_bytes / 2**20:,g} MiB; use a part of it.")
        # This is how `json.loads` decodes bytes. It tells only the Unicode encodings apart, and guesses no code page.
        with path.open("rb") as file, io.TextIOWrapper(file, json.detect_encoding(file.peek()), errors) as text:
            yield text
    except OSError as error:
        raise UnreadableFile(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        bad_byte = error.object[error.start]
        raise UnreadableFile(
            f"{path}: the byte {bad_byte:#04x} is not {error.encoding} text; save the file as UTF-8."
        ) from None


def read_text(path: Path, *, max_bytes: int, errors: BadBytes = "strict") -> str:
    """The whole of a file that `open_text` opens."""
    with open_text(path, max_bytes=max_bytes, errors=errors) as text:
        return text.read()
