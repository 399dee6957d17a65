"""What a simulation needs of a model of an engine."""

from collections.abc import Callable
from typing import Any, Protocol

from gateway.errors import GatewayError
from gateway.routing.catalog.specs import EngineTraits, TargetId
from gateway.wire.probe import ProbeResult
from gateway.wire.request import Request


class Generation(Protocol):
    made: int  # This many output tokens exist so far.
    gone: bool  # The engine sets this with the last token. A client sets it to leave.

    def usage(self) -> dict[str, Any]: ...


OnOutput = Callable[[Generation], None]


class Engine(EngineTraits, Protocol):
    def probe(self) -> ProbeResult: ...

    def serve(self, request: Request, target: TargetId, on_output: OnOutput) -> Generation | GatewayError:
        """Later, it calls `on_output` for the first token, for the last, and as often as it likes in between."""
