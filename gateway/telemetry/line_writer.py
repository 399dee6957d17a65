"""Writes lines from a thread of its own, so that a slow disk or a full pipe never stalls the event loop."""

import contextlib
import os
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable

MAX_BACKLOG_LINES = 10_000
_CLOSE_PATIENCE_S = 2.0
_FULL_PIPE_PAUSE_S = 0.05
_STALLED = "it is not being read"

# Two writers take turns at one pipe, as after `2>&1`, because it would mix their long writes.
_turns: defaultdict[tuple[int, int], threading.Lock] = defaultdict(threading.Lock)


class LineWriter:
    def __init__(self, descriptor: int, on_dropped: Callable[[int, str], None], pause_s: float = 0) -> None:
        """It closes the descriptor in the end. Lines gather for `pause_s` after each write.

        `on_dropped` gets a number of lines and the cause, on any thread.
        """
        self._descriptor = descriptor
        self._on_dropped = on_dropped
        self._pause_s = pause_s
        status = os.fstat(descriptor)
        self._turn = _turns[status.st_dev, status.st_ino]
        self._backlog: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._write_until_closed, name="line-writer", daemon=True)
        self._thread.start()

    def add(self, line: bytes) -> None:
        if self._backlog.qsize() < MAX_BACKLOG_LINES:
            self._backlog.put(line)
        else:
            self._on_dropped(line.count(b"\n"), _STALLED)

    def close(self) -> None:
        """It waits briefly for the backlog to be written, and drops what is then left."""
        self._closing.set()
        self._backlog.put(b"")  # This wakes the thread.
        self._thread.join(_CLOSE_PATIENCE_S)
        if abandoned := self._take_backlog().count(b"\n"):
            self._on_dropped(abandoned, _STALLED)

    def _write_until_closed(self) -> None:
        while not self._closing.wait(self._pause_s):
            self._flush(self._backlog.get())
        self._flush()
        os.close(self._descriptor)

    def _flush(self, first_line: bytes = b"") -> None:
        with self._turn:
            self._write(first_line + self._take_backlog())

    def _take_backlog(self) -> bytes:
        lines = []
        with contextlib.suppress(queue.Empty):
            while True:
                lines.append(self._backlog.get_nowait())
        return b"".join(lines)

    def _write(self, lines: bytes) -> None:
        written = 0
        while written < len(lines):
            try:
                written += os.write(self._descriptor, memoryview(lines)[written:])
            except BlockingIOError:  # Another process has made the pipe non-blocking.
                time.sleep(_FULL_PIPE_PAUSE_S)
            except OSError as error:
                self._take_back(written - (lines.rfind(b"\n", 0, written) + 1))
                self._on_dropped(lines.count(b"\n", written), os.strerror(error.errno or 0).lower())
                return

    def _take_back(self, size_bytes: int) -> None:
        """Removes the part of a line that a full disk took, which would otherwise spoil the next line."""
        if size_bytes:
            with contextlib.suppress(OSError):  # Only a file can be cut.
                os.ftruncate(self._descriptor, os.lseek(self._descriptor, -size_bytes, os.SEEK_CUR))
