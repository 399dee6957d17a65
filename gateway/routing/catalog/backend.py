"""A backend as one config sees it: that config's facts and targets, joined to the state that outlives it."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.routing.catalog.specs import BackendSpec
from gateway.routing.catalog.target import Target
from gateway.routing.state.backend import BackendState
from gateway.routing.state.condition import Condition
from gateway.stored.status import Health


@dataclass(frozen=True, eq=False)
class RoutedBackend:
    spec: BackendSpec
    state: BackendState
    targets: Sequence[Target]

    @property
    def target_conditions(self) -> list[Condition]:
        return [target.probed_condition for target in self.targets]

    @property
    def condition(self) -> Condition:
        """What the probes say. A backend that answers them, but can serve none of its targets, is down too."""
        conditions = self.target_conditions
        if conditions and not any(condition.is_up for condition in conditions):
            return conditions[0]
        return self.state.condition

    def health(self, now: float) -> Health:
        if self.state.is_drained:
            return Health.DRAINED
        if not self.condition.is_up:
            return self.condition.health
        if any(target.state.is_paused(now) for target in self.targets):
            return Health.PAUSED
        return Health.UP if self.state.breaker.state(now) == "closed" else Health.FAILING
