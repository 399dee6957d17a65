"""The client, as dispatch sees it."""

from collections.abc import Collection, Sequence
from typing import Protocol

from gateway.routing.catalog.specs import TargetId


class ClientStalled(Exception):
    """The client stopped reading its stream."""


class Recipient(Protocol):
    """Takes a reply in OpenAI's format, and delivers it in the client's.

    Encoding is apart from writing, because a reply that cannot be encoded is a failed attempt, and another may follow.
    The `encode` methods raise BackendError then.
    """

    def attempt_began(self, target: TargetId, queue_s: float, adjusted: Collection[str]) -> None:
        """What was encoded of an earlier attempt's reply is forgotten. `adjusted` may grow until the reply begins."""

    def encode_reply(self, document: bytes) -> bytes: ...

    def encode_chunks(self, chunks: Sequence[bytes]) -> bytes: ...

    def encode_end(self) -> bytes: ...

    def write(self, events: bytes) -> bool:
        """Sends part of a stream, if that takes no waiting. If it returns False, `flush` must come next."""

    async def flush(self) -> None:
        """Sends the events that `write` could not. It waits while the client is behind."""
