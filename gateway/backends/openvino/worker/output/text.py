"""From tokens to text, a piece at a time."""

from collections.abc import Callable, Sequence

_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class Detokenizer:
    """Emits text with the token that completes it. OpenVINO's own streamer lags by several tokens."""

    def __init__(self, decode: Callable[[tuple[int, ...]], str]) -> None:
        self._decode = decode
        self._pending: tuple[int, ...] = ()  # since the last token that ended on a whole character
        self._emitted = 0

    def add(self, token: int) -> str:
        self._pending += (token,)
        text = self._decode(self._pending)
        whole = max(len(text.rstrip(_UNFINISHED)), len(text) - 3, self._emitted)
        piece, self._emitted = text[self._emitted : whole], whole
        if whole == len(text):
            self._pending, self._emitted = (), 0
        return piece

    def flush(self) -> str:
        return self._decode(self._pending)[self._emitted :] if self._pending else ""


def split_at_marker(text: str, markers: Sequence[str]) -> tuple[str, str | None, str]:
    """The text before the first marker, the marker and the rest. With none, the rest is what may yet become one."""
    if found := [(start, marker) for marker in markers if (start := text.find(marker)) >= 0]:
        start, marker = min(found)
        return text[:start], marker, text[start + len(marker) :]
    for start in range(max(0, len(text) - max(map(len, markers), default=0) + 1), len(text)):
        if any(marker.startswith(text[start:]) for marker in markers):
            return text[:start], None, text[start:]
    return text, None, ""
