"""One request as routing sees it, from arrival to its last attempt."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Literal

from gateway.errors import GatewayError
from gateway.routing.catalog import Selection
from gateway.routing.cost import Estimate
from gateway.routing.ledger import Ticket
from gateway.routing.targets import BackendState, Target
from gateway.routing.workload import Demand
from gateway.wire.request import Request

Priority = Literal["high", "normal", "low"]
Source = Literal["live", "bench", "eval"]


@dataclass(slots=True, eq=False)
class Job:
    request: Request
    selection: Selection
    priority: Priority = "normal"
    source: Source = "live"
    deadline: float = inf  # for generation to start
    ignores_learned_limits: bool = False
    failures: dict[Target, GatewayError] = field(default_factory=dict)  # of earlier attempts

    # Set by the scheduler.
    demand: Demand | None = None
    estimates: list[Estimate] = field(default_factory=list)
    excluded: dict[Target, str] = field(default_factory=dict)
    ticket: Ticket | None = None
    trial: bool = False

    # While it is in the queue.
    turn: float = 0.0
    awaits: BackendState | None = None
    wake: Callable[[], None] | None = None  # called once it has a ticket or a refusal
    refusal: GatewayError | None = None
