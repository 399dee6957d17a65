"""The gateway's handle on a child process. `worker.channel` is the other end."""

import asyncio
import contextlib
import os
import sys
from typing import Self

from gateway.backends.openvino import messages
from gateway.backends.processes.keeper import describe_exit

# The modules that children run. They are named in strings because importing them would load OpenVINO.
WORKER = "gateway.backends.openvino.worker.main"
GRAMMAR_COMPILER = "gateway.backends.openvino.worker.grammar_trial"


class ChildDied(Exception):
    """The message says how, as in "was killed by SIGKILL"."""


class Child:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self.pid = process.pid
        self._process = process
        self._writer = process.stdin
        self._reader = process.stdout

    @classmethod
    async def spawn(cls, module: str, *arguments: str) -> Self:
        # With -P and this PYTHONPATH, the child finds the gateway's modules and none from the working folder.
        command = [sys.executable, "-P", "-m", module, *arguments]
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the gateway, which drains its requests first.
        )
        return cls(process)

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    def send(self, message: messages.ChildMessage) -> None:
        """A message to a dead child is dropped. `receive` reports the death."""
        if not self._writer.is_closing():
            self._writer.write(messages.encode(message))

    async def receive(self) -> messages.ChildMessage:
        try:
            header = await self._reader.readexactly(messages.HEADER.size)
            payload = await self._reader.readexactly(messages.payload_size(header))
        except asyncio.IncompleteReadError:
            raise ChildDied(describe_exit(await self._process.wait())) from None
        return messages.decode(payload)

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()

    async def close(self) -> None:
        self.kill()
        self._writer.close()
        await self._reader.read()  # `wait` returns only once the pipe is drained.
        await self._process.wait()
