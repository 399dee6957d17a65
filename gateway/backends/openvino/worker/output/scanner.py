"""Lets a parser read streaming text as if all of it had arrived.

Each reading method is a generator that yields whenever it needs more text, and returns its result. A parser calls it
with `yield from`, and is itself resumed after each `append`.
"""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from gateway.backends.openvino.worker.output.text import split_at_marker

_Result = TypeVar("_Result")
Scanning = Generator[None, None, _Result]


class TextScanner:
    def __init__(self) -> None:
        self._unread = ""
        self._ended = False

    def append(self, text: str, *, last: bool) -> None:
        self._unread += text
        self._ended = last

    def stream_until(self, markers: Sequence[str], emit: Callable[[str], None]) -> Scanning[str | None]:
        """Emits the text up to the first marker as it arrives. Returns that marker, or None at the end of the text."""
        while True:
            split = split_at_marker(self._unread, markers)
            text = split.before
            self._unread = split.rest
            if split.marker is None and self._ended:  # What looked like the start of a marker was not one.
                text += self._unread
                self._unread = ""
            if text:
                emit(text)
            if split.marker or self._ended:
                return split.marker
            yield

    def read_until(self, *markers: str) -> Scanning[tuple[str, str | None]]:
        """Returns the text up to the first marker, and that marker, which is None at the end of the text."""
        pieces: list[str] = []
        marker = yield from self.stream_until(markers, pieces.append)
        return "".join(pieces), marker

    def take(self, word: str, *, after_space: bool = False) -> Scanning[bool]:
        """Consumes `word` if it comes next, and otherwise nothing."""
        while True:
            text = self._unread.lstrip() if after_space else self._unread
            if text.startswith(word):
                self._unread = text.removeprefix(word)
                return True
            if self._ended or not word.startswith(text):
                return False
            yield

    def skip_space(self) -> Scanning[None]:
        while not self._unread.strip() and not self._ended:
            yield
        self._unread = self._unread.lstrip()
