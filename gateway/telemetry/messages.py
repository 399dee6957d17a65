"""Standard error while the gateway serves. It never blocks, and it shows no key, whichever library writes to it."""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Collection, Iterator
from typing import TextIO, cast

from gateway.telemetry.incidents import Incidents
from gateway.telemetry.line_writer import LineWriter
from gateway.wire.secrets import mask

_STANDARD_ERROR = 2
_MIN_SECRET_CHARS = 8  # A shorter one is a placeholder such as `ollama`, and may be a backend's name too.


@contextlib.contextmanager
def guarded_messages(secrets: Collection[str], incidents: Incidents) -> Iterator[None]:
    """Takes over logging and `print`. It sees what is added to `secrets` later."""
    writer = LineWriter(os.dup(_STANDARD_ERROR), incidents.messages_dropped)
    stream = cast(TextIO, _MessageStream(writer, secrets))
    with contextlib.ExitStack() as undo:
        undo.callback(writer.close)
        for handler in logging.root.handlers:
            if isinstance(handler, logging.StreamHandler) and handler.stream is sys.stderr:
                undo.callback(handler.setStream, sys.stderr)
                handler.setStream(stream)
        undo.enter_context(contextlib.redirect_stderr(stream))
        undo.enter_context(contextlib.redirect_stdout(stream))  # Standard output is left to the request log.
        yield


class _MessageStream(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, writer: LineWriter, secrets: Collection[str]) -> None:
        self._writer = writer
        self._secrets = secrets

    def write(self, text: str) -> int:
        secrets = [secret for secret in tuple(self._secrets) if len(secret) >= _MIN_SECRET_CHARS]
        self._writer.add(mask(text, secrets).encode(errors="backslashreplace"))
        return len(text)

    def fileno(self) -> int:
        """A child process may be given this."""
        return _STANDARD_ERROR
