"""The seam between a client's API and dispatch."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gateway.errors import GatewayError
from gateway.wire import sse


class Format:
    """How one request is read and its reply written. This one is OpenAI's own, in which nothing needs translating."""

    keep_alive = sse.KEEP_ALIVE

    def request(self, body: dict[str, Any]) -> dict[str, Any]:
        return body

    def reply(self, document: bytes) -> bytes:
        return document

    def events(self, chunks: Sequence[bytes]) -> bytes:
        return sse.encode_events(chunks)

    def end(self) -> bytes:
        return sse.DONE

    def break_off(self, error: GatewayError) -> bytes:
        """The end of a stream that failed."""
        return sse.encode_events([self.error(error)]) + sse.DONE

    def error(self, error: GatewayError) -> bytes:
        return msgspec.json.encode(error.to_openai())
