"""Replies that count as failed requests."""

from gateway.wire.caller import without_key
from gateway.wire.chunks import read_error
from loadtests.terminal import printable

MAX_STORED_CHARACTERS = 300


class BadReply(Exception):
    def describe(self, *, private: bool) -> str:
        """What may be stored about it. `private` means that the prompt was a user's own."""
        return str(self)


class ErrorReply(BadReply):
    """An error in the server's own words, which may quote the prompt or the key."""

    def __init__(self, what: str, body: bytes) -> None:
        error = read_error(body)
        on_one_line = " ".join(printable(without_key(error.message)).split())
        super().__init__(f"{what}: {on_one_line}")
        self.message = error.message  # This is not safe to store.
        self._without_message = f"{what}: {without_key(error.identifier)}" if error.identifier else what

    def describe(self, *, private: bool) -> str:
        if private:
            return self._without_message
        return str(self)[:MAX_STORED_CHARACTERS]
