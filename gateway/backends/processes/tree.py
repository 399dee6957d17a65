"""The gateway's handle on one run of a command. `keeper` is the other end."""

import asyncio
import contextlib
import signal
import sys
from collections import deque
from typing import Self

from gateway.backends.processes import keeper
from gateway.backends.processes.keeper import Orders, Report, describe_exit

_KEPT_LINES = 30
_MAX_LINE_BYTES = 1000
_READ_BYTES = 2**16
_LAST_OUTPUT_S = 1.0


class ProcessTree:
    def __init__(self, process: asyncio.subprocess.Process, orders: Orders) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.ending = asyncio.Future[str]()  # It says how the command ended, as in "exited with code 1".
        self.stop_failure: str | None = None
        self._keeper = process
        self._orders_pipe = process.stdin
        self._orders_pipe.write(orders.encode())
        self._pid: int | None = None
        self._lines: deque[bytes] = deque(maxlen=_KEPT_LINES)
        self._open_line = b""
        self._reading = asyncio.create_task(self._keep_output(process.stderr))
        self._following = asyncio.create_task(self._follow_reports(process.stdout))

    @classmethod
    async def spawn(cls, orders: Orders) -> Self:
        """Raises OSError."""
        pipe = asyncio.subprocess.PIPE
        # In a session of its own it does not get Ctrl-C, which is for the gateway.
        process = await asyncio.create_subprocess_exec(
            *keeper.COMMAND, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        return cls(process, orders)

    @property
    def last_lines(self) -> list[str]:
        lines = (line.decode(errors="replace") for line in (*self._lines, _last_drawing(self._open_line)))
        return [line for line in lines if line]

    async def end(self) -> None:
        """Returns when every process has gone."""
        if self._keeper.returncode is None and not self._orders_pipe.is_closing():
            self._orders_pipe.write(keeper.STOP)
        await self._following
        await self._keeper.wait()
        self._orders_pipe.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._reading, _LAST_OUTPUT_S)

    async def _follow_reports(self, reports: asyncio.StreamReader) -> None:
        async for line in reports:
            report = Report.decode(line)
            if report.error:
                self.ending.set_result(f"could not be run ({report.error.lower()})")
            elif report.exit_code is not None:
                self.ending.set_result(describe_exit(report.exit_code))
            elif report.stop_failure:
                self.stop_failure = report.stop_failure
            else:
                self._pid = report.pid
        if self._pid and sys.platform != "win32":  # If the keeper itself was killed, it has cleaned nothing up.
            keeper.signal_group(self._pid, signal.SIGKILL)
        if not self.ending.done():
            self.ending.set_result("was ended")

    async def _keep_output(self, output: asyncio.StreamReader) -> None:
        while data := await output.read(_READ_BYTES):
            *lines, open_line = (self._open_line + data).rsplit(b"\n", _KEPT_LINES + 1)[-_KEPT_LINES - 1 :]
            self._lines.extend(map(_last_drawing, lines))
            self._open_line = open_line[-_MAX_LINE_BYTES:]


def _last_drawing(line: bytes) -> bytes:
    """A progress bar redraws its line after a carriage return."""
    return line.rstrip().rpartition(b"\r")[-1][:_MAX_LINE_BYTES]
