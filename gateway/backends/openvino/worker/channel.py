"""A child process's line to the gateway, over its standard input and output. The child ends when the gateway does."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
import traceback
from collections import deque
from pathlib import Path

from gateway.backends.openvino import messages

_STDIN = 0
_STDOUT = 1
_PR_SET_PDEATHSIG = 1
_FIRST_TO_BE_KILLED = "1000"  # The kernel's out-of-memory killer has no higher score.


class Channel:
    def __init__(self) -> None:
        _bind_to_gateway()
        self._input = os.fdopen(os.dup(_STDIN), "rb")
        self._output = os.fdopen(os.dup(_STDOUT), "wb")
        # OpenVINO prints to standard output, which would corrupt the messages.
        os.dup2(os.open(os.devnull, os.O_WRONLY), _STDOUT)
        self._inbox: deque[messages.ChildMessage] = deque()
        self._arrival = threading.Condition()
        threading.Thread(target=self._read_then_exit, daemon=True).start()

    def send(self, message: messages.ChildMessage) -> None:
        try:
            self._output.write(messages.encode(message))
            self._output.flush()
        except BrokenPipeError:  # The gateway has ended.
            os._exit(0)

    def receive(self) -> messages.ChildMessage:
        with self._arrival:
            self._arrival.wait_for(lambda: self._inbox)
            return self._inbox.popleft()

    def has_message(self) -> bool:
        with self._arrival:
            return bool(self._inbox)

    def _read_then_exit(self) -> None:
        """Without this thread the process would wait for ever, so the process ends with it."""
        code = 1
        try:
            while True:
                self._read_message()
        except EOFError:  # The gateway has ended.
            code = 0
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(code)

    def _read_message(self) -> None:
        header = self._read_exactly(messages.HEADER.size)
        # Holding the lock keeps the engine from stepping, and so from holding the GIL, until all has arrived.
        with self._arrival:
            payload = self._read_exactly(messages.payload_size(header))
            self._inbox.append(messages.decode(payload))
            self._arrival.notify()

    def _read_exactly(self, size_bytes: int) -> bytes:
        data = self._input.read(size_bytes)
        if len(data) < size_bytes:
            raise EOFError
        return data


def _bind_to_gateway() -> None:
    # A service manager signals every process of the service, but the gateway needs its workers while it drains.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if sys.platform == "linux":
        # The kernel then kills this process when the gateway dies, even while a step holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text(_FIRST_TO_BE_KILLED)
