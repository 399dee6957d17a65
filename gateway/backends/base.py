"""The seam between dispatch and the engines. Both sides of it speak OpenAI's wire format."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Protocol

from gateway.backends.processes.supervisor import Supervisor
from gateway.config.schema import Config
from gateway.wire.adjustments import Adjustment
from gateway.wire.endpoints import Endpoint
from gateway.wire.probe import Probe
from gateway.wire.reasoning import HostedThinking
from gateway.wire.request import Request


@dataclass(frozen=True, slots=True)
class Call:
    """One attempt at a request. `body` has the served name as its `model` and the config's defaults filled in.

    A streamed call always asks for usage. The top level of `body` is the backend's to change; what it holds is not.
    """

    endpoint: Endpoint
    body: dict[str, Any]
    stream: bool
    headers: Mapping[str, str] = field(default_factory=dict)
    thinking: HostedThinking | None = None
    # A backend that changes the request so that its engine takes it adds to this, before it gives any output.
    adjusted: set[Adjustment] = field(default_factory=set)


class Sink(Protocol):
    """Takes a reply's JSON documents: a stream's chunks (without `[DONE]`), or the one plain reply.

    Whatever it raises ends the call, and passes through `Backend.send`.
    """

    def take(self, documents: Sequence[bytes]) -> bool:
        """It never waits, so a socket's callback can call it. If it returns False, `drain` must come next."""

    async def drain(self) -> None:
        """Waits until it can take more."""


class Collector:
    """A sink that keeps all that it is given."""

    def __init__(self) -> None:
        self.documents: list[bytes] = []

    def take(self, documents: Sequence[bytes]) -> bool:
        self.documents += documents
        return True

    async def drain(self) -> None:
        pass


class Backend(ABC):
    """One engine. It is built from its name, its config and the served names routed to it, without any I/O."""

    supervisors: Sequence[Supervisor] = ()
    """There is one for each process that the gateway runs for it."""

    last_output: Sequence[str] = ()
    """The last lines that its engine printed. They are there from the end of a run until the next begins."""

    @property
    def streams_only(self) -> bool:
        """Whether chat and text calls must be streamed. Dispatch then assembles plain replies from the chunks."""
        return False

    @property
    def warnings(self) -> Sequence[str]:
        """What looks wrong in its config, whether or not the engine is up."""
        return ()

    def reconfigured(self, config: Config) -> None:  # noqa: B027
        """A reload has kept this backend. Only a command's is kept although its settings have changed."""

    def objection(self, request: Request) -> str | None:
        """Why this engine cannot honour the request, as in "does not support `stop`". Routing calls it: no I/O."""
        return None

    async def start(self) -> None:
        """Returns once every model can serve or has a problem for `probe` to report.

        If it raises, the backend is down until a reload builds it again.
        """
        for supervisor in self.supervisors:
            supervisor.start()
        for supervisor in self.supervisors:
            await supervisor.wait_for_first_load()

    async def stop(self) -> None:
        """Returns when its processes have gone. `start` may follow."""
        await asyncio.gather(*(supervisor.stop() for supervisor in self.supervisors))

    @abstractmethod
    async def probe(self) -> Probe:
        """Called about once a second, after `start`. Raises BackendError when the engine as a whole is down."""

    async def check(self) -> Probe:
        """A probe for `paceline check`, without `start`: it loads no model and downloads no weights."""
        return await self.probe()

    @abstractmethod
    async def send(self, call: Call, sink: Sink) -> None:
        """Gives the sink the reply's documents as they arrive. Those that arrived together are given together.

        Failures are raised as GatewayError, never passed on as documents. Cancelling it stops the generation.
        """

    async def close(self) -> None:
        """Releases connections and processes. It may come while `start` is being cancelled."""
        await self.stop()


class GeneratorBackend(Backend):
    """A backend whose reply is easiest to write as a generator. That wakes the request's task for each batch."""

    @abstractmethod
    def generate(self, call: Call) -> AsyncGenerator[Sequence[bytes], None]:
        """Yields what `send` gives to its sink. Closing or cancelling the generator stops the generation."""

    async def send(self, call: Call, sink: Sink) -> None:
        async with aclosing(self.generate(call)) as batches:
            async for documents in batches:
                if not sink.take(documents):
                    await sink.drain()
