"""Text that arrives a token at a time, and so may end in the middle of a character or of a marker."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gateway.backends.openvino.worker.model.vocabulary import INCOMPLETE_CHARACTER

_MAX_INCOMPLETE_BYTES = 3  # A character has at most four bytes in UTF-8.


class Detokenizer:
    """Emits text with the token that completes it. OpenVINO's own streamer lags by several tokens."""

    def __init__(self, decode: Callable[[tuple[int, ...]], str]) -> None:
        self._decode = decode
        self._pending: tuple[int, ...] = ()  # These tokens follow the last one that ended on a whole character.
        self._emitted_chars = 0  # The count covers only the pending tokens' text.

    def add(self, token: int) -> str:
        self._pending += (token,)
        text = self._decode(self._pending)
        # Only the last few replacement characters can still become a character. Earlier ones are invalid bytes.
        settled_chars = max(
            len(text.rstrip(INCOMPLETE_CHARACTER)), len(text) - _MAX_INCOMPLETE_BYTES, self._emitted_chars
        )
        new_text = text[self._emitted_chars : settled_chars]
        if settled_chars == len(text):
            self._pending = ()
            self._emitted_chars = 0
        else:
            self._emitted_chars = settled_chars
        return new_text

    def flush(self) -> str:
        """What is still held back when no more tokens will come."""
        if not self._pending:
            return ""
        return self._decode(self._pending)[self._emitted_chars :]


class MarkerSplit(NamedTuple):
    before: str
    marker: str | None
    # The rest is what follows the marker. Without a marker, it is the end of the text that may yet become one.
    rest: str


def split_at_marker(text: str, markers: Sequence[str]) -> MarkerSplit:
    """Splits at the marker that comes first. Of two that start at the same place, the shorter one counts."""
    found = [(text.index(marker), marker) for marker in markers if marker in text]
    if found:
        start, marker = min(found)
        return MarkerSplit(text[:start], marker, text[start + len(marker) :])

    longest = max(map(len, markers), default=0)
    earliest_start = max(0, len(text) - longest + 1)
    for start in range(earliest_start, len(text)):
        ending = text[start:]
        if any(marker.startswith(ending) for marker in markers):
            return MarkerSplit(text[:start], None, ending)
    return MarkerSplit(text, None, "")
