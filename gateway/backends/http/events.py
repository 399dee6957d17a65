"""Passes the chunks of a streamed response on to a sink."""

from typing import Protocol

from gateway.backends.base import Sink
from gateway.backends.http.response import Response
from gateway.wire.chunks import is_error
from gateway.wire.sse import DONE_DATA


class Parser(Protocol):
    def feed(self, received: bytes) -> list[bytes]:
        """Returns the documents that these bytes complete."""

    def flush(self) -> list[bytes]:
        """Returns what is left when the body has ended."""


class EventStream:
    def __init__(self, response: Response, sink: Sink, parser: Parser) -> None:
        self._response = response
        self._sink = sink
        self._parser = parser
        self._sink_has_room = True
        self._has_ended = False
        self._last_event: bytes | None = None  # If a `[DONE]` or an error ended the stream, that event is kept here.

    async def relay(self) -> bytes | None:
        """Returns the error document that ended the stream, if one did. It releases the response."""
        try:
            while not self._has_ended:
                await self._response.read_into(self._consume)
                if not self._sink_has_room:
                    await self._sink.drain()
                    self._sink_has_room = True
        finally:
            self._response.release(nearly_complete=self._last_event == DONE_DATA)
        return None if self._last_event == DONE_DATA else self._last_event

    def _consume(self, received: bytes) -> bool:
        """Returns whether more can follow at once."""
        if received:
            documents = self._parser.feed(received)
        else:
            documents = self._parser.flush()
            self._has_ended = True
        for document in documents:
            if document == DONE_DATA or is_error(document):
                self._last_event = document
                self._has_ended = True
                documents = documents[: documents.index(document)]
                break
        if documents:
            self._sink_has_room = self._sink.take(documents)
        return self._sink_has_room and not self._has_ended
