"""An HTTP engine that the gateway runs from a `command`."""

import asyncio
import logging
import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import NoReturn

from gateway.backends.base import Backend, Call, Sink
from gateway.backends.processes.keeper import Orders
from gateway.backends.processes.supervisor import CannotServe, Supervisor
from gateway.backends.processes.tree import ProcessTree
from gateway.config.lifecycle import PORT
from gateway.config.remote import HttpBackendConfig, secrets_among
from gateway.config.schema import Config
from gateway.errors import BackendError, StartFailed
from gateway.wire.ports import free_port
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import Request
from gateway.wire.secrets import mask

log = logging.getLogger(__name__)

Connect = Callable[[HttpBackendConfig, Mapping[str, str]], Backend]

_SHORTEST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 0.5
_PAUSE_SHARE = 0.01  # Between probes it waits for this share of the load so far, so it learns of its end soon enough.


class CommandBackend(Backend):
    """It is its own supervisor's `Runner`. Each run has a new port, and a new relay to it."""

    def __init__(self, config: Config, name: str, connect: Connect) -> None:
        self.label = f"Backend {name}"
        self.supervisors = [Supervisor(self)]
        self._name = name
        self._connect = connect
        self._folder = config.locate(".")
        self._settings, self._checkpoints = self._read(config)
        self._port = 0
        self._tree: ProcessTree | None = None
        self._relays: list[Backend] = []  # A reload adds one, and the earlier ones finish their calls.
        self._open_relay()

    @property
    def streams_only(self) -> bool:
        return self._relay.streams_only

    @property
    def warnings(self) -> Sequence[str]:
        return self._relay.warnings

    def reconfigured(self, config: Config) -> None:
        read = self._read(config)
        if read != (self._settings, self._checkpoints):
            self._settings, self._checkpoints = read
            self._open_relay()

    def objection(self, request: Request) -> str | None:
        return self._relay.objection(request)

    async def probe(self) -> Probe:
        return await self._relay.probe()

    async def check(self) -> Probe:
        orders = self._orders()
        for key, words in (("command", orders.command), ("stop_command", orders.stop_command)):
            if words and not self._exists(words[0], orders.env.get("PATH")):
                raise StartFailed(f"There is no program `{words[0]}`: correct `{key}`.")
        return Probe(dict.fromkeys(self._checkpoints, ServedModel(cold=True)))

    async def send(self, call: Call, sink: Sink) -> None:
        await self._relay.send(call, sink)
        self.supervisors[0].reply_served()

    # These three make it a `Runner`.

    async def load(self) -> None:
        self.last_output = []
        try:
            self._port = free_port()
            self._open_relay()
            if PORT not in self._settings.address and not await self._why_not_ready():
                raise CannotServe("another server already answers at its `url`: stop that one, or use `{port}`")
            self._tree = await ProcessTree.spawn(self._orders())
        except OSError as error:
            raise CannotServe(f"`{self._program}` could not be run ({error.strerror})") from None
        await self._wait_until_ready(self._tree)

    async def serve(self) -> NoReturn:
        assert self._tree
        raise CannotServe(f"`{self._program}` {await asyncio.shield(self._tree.ending)}")

    async def unload(self, problem: str | None) -> None:
        if tree := self._tree:
            await tree.end()
            self._tree = None
            self.last_output = [self._masked(line) for line in tree.last_lines]
            if tree.stop_failure and not problem:  # After a crash, it may well find nothing to stop.
                log.warning("%s: its `stop_command` %s", self.label, self._masked(tree.stop_failure))
        relays, self._relays = self._relays, []
        for relay in relays:
            await relay.close()

    @property
    def _program(self) -> str:
        """Clients may see it, so it has no folders."""
        return PurePath(self._settings.words[0]).name

    def _read(self, config: Config) -> tuple[HttpBackendConfig, Mapping[str, str]]:
        settings = config.backends[self._name]
        assert isinstance(settings, HttpBackendConfig)
        return settings, config.checkpoints_on(self._name)

    def _open_relay(self) -> None:
        settings = self._settings.model_copy(update={"url": self._with_port(self._settings.address)})
        self._relay = self._connect(settings, self._checkpoints)
        self._relays.append(self._relay)

    def _orders(self) -> Orders:
        settings = self._settings
        return Orders(
            command=[self._expanded(word) for word in settings.words],
            env=os.environ | {name: self._expanded(value) for name, value in settings.env.items()},
            cwd=str(self._folder),
            stop_command=[self._expanded(word) for word in settings.stop_command or ()],
            grace_s=settings.timeouts.stop_s,
        )

    def _exists(self, program: str, search_path: str | None) -> bool:
        return bool(shutil.which(self._folder / program if os.sep in program else program, path=search_path))

    def _expanded(self, word: str) -> str:
        return self._with_port(str(Path.home()) + word[1:] if word.startswith("~/") else word)

    def _with_port(self, text: str) -> str:
        return text.replace(PORT, str(self._port))

    async def _wait_until_ready(self, tree: ProcessTree) -> None:
        began = time.monotonic()
        limit_s = self._settings.timeouts.start_s
        reason: str | None = "It did not answer."
        try:
            async with asyncio.timeout(limit_s):
                while reason := await self._why_not_ready():
                    pause_s = min(max(_PAUSE_SHARE * (time.monotonic() - began), _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)
                    await asyncio.wait([tree.ending], timeout=pause_s)
                    if tree.ending.done():
                        raise CannotServe(f"`{self._program}` {tree.ending.result()}")
        except TimeoutError:
            problem = f"`{self._program}` was not ready within {limit_s:g} s (`timeouts.start_s`). {reason}"
            raise CannotServe(problem.rstrip(".")) from None

    async def _why_not_ready(self) -> str | None:
        try:
            async with asyncio.timeout(self._settings.health.timeout_s):
                probe = await self.probe()
        except BackendError as error:
            return error.message
        except TimeoutError:
            return "It did not answer."
        return "It says that it is not ready." if probe.is_starting else None

    def _masked(self, output: str) -> str:
        """A command also gets the gateway's own variables."""
        return mask(output, [*self._settings.secrets, *secrets_among(os.environ.items())])
