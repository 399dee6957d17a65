"""A target as one config sees it: that config's facts, joined to the state that outlives it."""

from dataclasses import dataclass

from gateway.routing.catalog.specs import TargetId, TargetSpec
from gateway.routing.prediction.workload import Workload
from gateway.routing.state.backend import BackendState
from gateway.routing.state.breaker import Breaker
from gateway.routing.state.condition import DRAINED, Condition
from gateway.routing.state.target import TargetState
from gateway.wire.request import Input


@dataclass(frozen=True, eq=False, slots=True)
class Target:
    """It holds nothing of its own. Whatever must last through a reload is kept by `id`, or in the states."""

    spec: TargetSpec
    state: TargetState
    backend: BackendState
    workload: Workload  # The model's targets share it.

    @property
    def id(self) -> TargetId:
        return self.spec.id

    @property
    def role(self) -> str:
        return self.spec.backend.settings.role

    @property
    def inputs(self) -> frozenset[Input] | None:
        return self.spec.inputs or self.state.reported_inputs

    @property
    def context(self) -> int | None:
        return self.spec.context or self.state.reported_context

    @property
    def probed_condition(self) -> Condition:
        """What the probes say, whether or not its backend is drained."""
        of_backend = self.backend.condition
        return self.state.condition if of_backend.is_up else of_backend

    @property
    def condition(self) -> Condition:
        return DRAINED if self.backend.is_drained else self.probed_condition

    @property
    def is_up(self) -> bool:
        return self.condition.is_up

    @property
    def breakers(self) -> list[Breaker]:
        return [self.backend.breaker, *self.state.standing.breakers]

    @property
    def failure(self) -> str | None:
        """What requests show to be wrong with it, as a sentence for the operator."""
        if self.backend.is_silent:
            return "It answers its probes, but requests get no output from it."
        for breaker in self.breakers:
            if breaker.has_tripped:
                return f"Requests keep failing on it. {breaker.cause}"
        return None
