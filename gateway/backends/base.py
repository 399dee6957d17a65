"""The seam between dispatch and the engines. Both sides of it speak OpenAI's wire format."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gateway.wire.endpoints import Endpoint
from gateway.wire.probe import Probe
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


class Backend(ABC):
    """One engine. It is built from its name, its config and the served names routed to it, without any I/O."""

    streams_only = False
    """Whether chat and text calls must be streamed. Dispatch then assembles plain replies from the chunks."""

    warnings: Sequence[str] = ()
    """What looks wrong in its config, whether or not the engine is up."""

    def objection(self, request: Request) -> str | None:
        """Why this engine cannot honour the request, as in "does not support `stop`". Routing calls it: no I/O."""
        return None

    async def start(self) -> None:  # noqa: B027
        """Returns once every model can serve or has a problem for `probe` to report.

        If it raises, the backend is down until a reload builds it again.
        """

    @abstractmethod
    async def probe(self) -> Probe:
        """Called about once a second, after `start`. Raises BackendError when the engine as a whole is down."""

    async def check(self) -> Probe:
        """A probe for `paceline check`, without `start`: it loads no model and downloads no weights."""
        return await self.probe()

    @abstractmethod
    def send(self, call: Call) -> AsyncGenerator[Sequence[bytes], None]:
        """Yields JSON documents as they arrive: a stream's chunks (without `[DONE]`), or the one plain reply.

        Documents that arrived together are yielded together. Failures are raised as GatewayError, never yielded.
        Closing or cancelling the generator stops the generation.
        """

    async def close(self) -> None:  # noqa: B027
        """Releases connections and processes. It may come while `start` is being cancelled."""
