"""A child process's line to the gateway, over its standard input and output. The child ends when the gateway does."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
from collections import deque
from pathlib import Path

from gateway.backends.openvino import messages

_PR_SET_PDEATHSIG = 1


class Channel:
    def __init__(self) -> None:
        _bind_to_gateway()
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # OpenVINO prints to standard output
        self._inbox: deque[messages.ChildMessage] = deque()
        self._arrival = threading.Condition()
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, message: messages.ChildMessage) -> None:
        try:
            self._output.write(messages.encode(message))
            self._output.flush()
        except BrokenPipeError:
            os._exit(0)

    def receive(self) -> messages.ChildMessage:
        with self._arrival:
            self._arrival.wait_for(lambda: self._inbox)
            return self._inbox.popleft()

    def has_message(self) -> bool:
        with self._arrival:
            return bool(self._inbox)

    def _read(self) -> None:
        try:
            while header := self._input.read(messages.HEADER.size):
                # Holding the lock keeps the engine from stepping, and so from holding the GIL, until all has arrived.
                with self._arrival:
                    self._inbox.append(messages.decode(self._input.read(*messages.HEADER.unpack(header))))
                    self._arrival.notify()
        finally:
            os._exit(0)


def _bind_to_gateway() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # a service manager signals every process of the service
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # works even while a step holds the GIL
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # short of memory, the kernel takes us first
