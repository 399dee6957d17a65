"""The seam between a client's API and dispatch."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gateway.errors import GatewayError
from gateway.wire import sse
from gateway.wire.endpoints import Endpoint
from gateway.wire.request import Request, parse_request


class Format:
    """How one request is read and its reply written. This one is OpenAI's own, in which nothing needs translating.

    After `read`, each attempt calls `begin_reply`, and then either `reply` or a run of `events`. A stream closes
    with `end` or `break_off`.
    """

    keep_alive = sse.KEEP_ALIVE  # These bytes are sent on a stream that has been quiet.

    def read(self, endpoint: Endpoint, body: dict[str, Any], size_bytes: int) -> Request:
        """The client's request in OpenAI's form. Raises ClientError."""
        return parse_request(endpoint, body, size_bytes)

    def begin_reply(self) -> None:
        """Forgets what was read of an earlier attempt's reply, none of which has reached the client."""

    def reply(self, document: bytes) -> bytes:
        """A plain reply in the client's form. Raises BackendError."""
        return document

    def events(self, chunks: Sequence[bytes]) -> bytes:
        """The events that these chunks add to the client's stream, which may be none. Raises BackendError."""
        return sse.encode_events(chunks)

    def end(self) -> bytes:
        """The end of a stream that is whole."""
        return sse.DONE

    def break_off(self, error: GatewayError) -> bytes:
        """The end of a stream that failed."""
        return sse.encode_events([self.error(error)]) + sse.DONE

    def error(self, error: GatewayError) -> bytes:
        """The body of a response that failed before any output."""
        return msgspec.json.encode(error.to_openai())
