"""The record of one request on the fake clock."""

from dataclasses import dataclass, field
from math import inf

from gateway.errors import GatewayError
from gateway.routing.state.engine_waits import NO_ENGINE_WAITS, EngineWaits


@dataclass(slots=True)
class Trip:
    """What one client saw."""

    at: float
    backends: list[str] = field(default_factory=list)  # There is one for each attempt.
    ttft_s: float = inf
    e2e_s: float = inf
    predicted_s: float = inf
    waits: EngineWaits = NO_ENGINE_WAITS
    error: GatewayError | None = None
    error_after_s: float = inf

    @property
    def backend(self) -> str | None:
        return self.backends[-1] if self.backends else None
