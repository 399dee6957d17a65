"""What routing knows of each backend and each target."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Any

from gateway.config.base import BackendSection
from gateway.config.quality import Quality
from gateway.routing.breaker import Breaker
from gateway.routing.capacity import Capacity
from gateway.routing.ledger import Ledger
from gateway.routing.prefix import PrefixIndex
from gateway.routing.speed import Speed
from gateway.routing.workload import Workload
from gateway.wire.request import Input, Request


class BackendState:
    def __init__(self, name: str, config: BackendSection, objection: Callable[[Request], str | None]) -> None:
        self.name = name
        self.problem: str | None = "It is starting."  # None while it passes its probes
        self.drained = False
        self.output_at = -inf  # when it last produced anything for a request
        self.breaker = Breaker()
        self.capacity = Capacity()
        self.ledger = Ledger()
        self.attempts: Counter[str] = Counter()  # by source
        self.configure(config, objection)

    def configure(self, config: BackendSection, objection: Callable[[Request], str | None]) -> None:
        self.role, self.optional = config.role, config.optional
        self.objection = objection
        self.breaker.configure(config.health.failures, config.health.cooldown_s)
        self.capacity.configure(config.max_concurrency)

    @property
    def has_room(self) -> bool:
        return len(self.ledger.open) < self.capacity.limit

    def report_load(self, now: float, running: int, waiting: int) -> None:
        """From the engine's gauges. Timing alone cannot tell a queue from a long thought."""
        self.capacity.report_requests(running + waiting, self.ledger.peak)
        self.capacity.report_queue(now, running, waiting)

    def recount(self, now: float) -> None:
        """To be called when the requests on the engine, ours or others', have changed."""
        self.ledger.set_batch(now, min(self.capacity.slots, len(self.ledger.open) + self.capacity.foreign))


@dataclass(eq=False)
class Target:
    model: str
    variant: str
    backend: BackendState
    checkpoint: str
    served_name: str
    workload: Workload  # shared by the model's targets
    defaults: dict[str, Any] = field(default_factory=dict)
    configured_inputs: frozenset[Input] | None = None
    configured_context: int | None = None
    quality: Quality = field(default_factory=Quality)

    # What the engine says, or has shown.
    reported_inputs: frozenset[Input] | None = None
    reported_context: int | None = None
    rejects_until: dict[Input, float] = field(default_factory=dict)  # media that it has turned down
    paused_until: float = 0.0  # it asked for a pause with Retry-After
    model_problem: str | None = "It has not been probed yet."
    cold: bool = False

    speed: Speed = field(default_factory=Speed)
    prefixes: PrefixIndex = field(default_factory=PrefixIndex)
    trial_credit_s: float = 0.0
    trials: int = 0  # since it last won a request on merit

    @property
    def name(self) -> str:
        return f"{self.model}:{self.variant}@{self.backend.name}"

    @property
    def fault(self) -> str | None:
        return self.backend.problem or self.model_problem

    @property
    def problem(self) -> str | None:
        """Why it takes no requests."""
        backend = self.backend
        return "It is drained." if backend.drained else backend.problem or self.model_problem

    @property
    def inputs(self) -> frozenset[Input] | None:
        return self.configured_inputs or self.reported_inputs

    @property
    def context(self) -> int | None:
        return self.configured_context or self.reported_context

    def forget_engine(self) -> None:
        """After an outage: its cache is empty, and its speed is to be checked at the first chance."""
        self.prefixes.clear()
        self.rejects_until.clear()
        self.speed.heard_at, self.trials = -inf, 0
