"""Server-sent events, as engines write them and clients read them."""

from collections.abc import Sequence

from gateway.errors import ReplyTooLarge

MAX_EVENT_BYTES = 16 * 2**20
DONE_DATA = b"[DONE]"  # An event with this data ends a stream.
DONE = b"data: [DONE]\n\n"
KEEP_ALIVE = b": keep-alive\n\n"
_CR = ord("\r")  # `in` finds a number in bytes ten times as fast as it finds bytes.


def encode_events(documents: Sequence[bytes]) -> bytes:
    return b"data: %b\n\n" % b"\n\ndata: ".join(documents)


class EventParser:
    """Finds the data of each event, however the bytes were divided. Data on several lines is joined with spaces."""

    def __init__(self) -> None:
        self._line = bytearray()  # The start of a line waits here until its end comes.
        self._data = bytearray()  # An event's data gathers here until its blank line comes.
        self._after_cr = False  # A CR at the end of the last bytes may be half of a CRLF.

    def feed(self, received: bytes) -> list[bytes]:
        """Returns the data of the events that these bytes complete."""
        if self._after_cr or _CR in received:
            received = self._with_lf_endings(received)
        lines = received.split(b"\n")
        rest = lines.pop()
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest

        events = []
        data = self._data
        for line in lines:
            if not line:
                if data:
                    events.append(bytes(data))
                    data.clear()
            elif line.startswith(b"data:"):
                if data:
                    data += b" "
                data += line.removeprefix(b"data:").strip()
            elif line.startswith(b"{"):  # OpenVINO Model Server writes errors with no field name.
                data += line
        if len(self._line) + len(data) > MAX_EVENT_BYTES:
            raise ReplyTooLarge(f"The backend sent an event of more than {MAX_EVENT_BYTES // 2**20} MiB.")
        return events

    def flush(self) -> list[bytes]:
        """The last event, if the stream ended without its blank line."""
        return self.feed(b"\n\n\n")  # One newline may complete a CRLF, one ends the line, and one ends the event.

    def _with_lf_endings(self, received: bytes) -> bytes:
        if self._after_cr:
            received = received.removeprefix(b"\n")
        self._after_cr = received.endswith(b"\r")
        return received.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
