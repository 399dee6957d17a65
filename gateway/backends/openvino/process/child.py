"""The gateway's handle on a child process. `worker.channel` is the other end."""

import asyncio
import contextlib
import os
import signal
import sys

from gateway.backends.openvino import messages


class ChildDied(Exception):
    """The message says how, as in "was killed by SIGKILL"."""


class Child:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._process, self._writer, self._reader = process, process.stdin, process.stdout
        self.pid = process.pid

    @classmethod
    async def spawn(cls, module: str, *arguments: str) -> "Child":
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", f"gateway.backends.openvino.worker.{module}", *arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the gateway, which drains its requests first
        )
        return cls(process)

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    def send(self, message: messages.ChildMessage) -> None:
        if not self._writer.is_closing():
            self._writer.write(messages.encode(message))

    async def receive(self) -> messages.ChildMessage:
        try:
            (size,) = messages.HEADER.unpack(await self._reader.readexactly(messages.HEADER.size))
            return messages.decode(await self._reader.readexactly(size))
        except asyncio.IncompleteReadError:
            code = await self._process.wait()
            raise ChildDied(
                f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
            ) from None

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()

    async def close(self) -> None:
        self.kill()
        self._writer.close()
        await self._reader.read()  # `wait` returns only once the pipe is drained
        await self._process.wait()
