"""A reader of the request log that has stalled."""

import json
import os
import select
from pathlib import Path
from typing import Self

_PATIENCE_S = 5
_READ_BYTES = 2**16


class StalledLog:
    """A named pipe that is open, and is not read until the end."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __enter__(self) -> Self:
        os.mkfifo(self.path)
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_NONBLOCK)
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def count_whole_lines(self) -> int:
        """Reads until no more comes. Raises ValueError if a line is not JSON."""
        received = bytearray()
        while select.select([self._descriptor], [], [], _PATIENCE_S)[0]:
            received += os.read(self._descriptor, _READ_BYTES)
        return len([json.loads(line) for line in received.splitlines()])
