"""Whether a backend or a target can take requests, and if not, why."""

from typing import NamedTuple

from gateway.stored.status import Health


class Condition(NamedTuple):
    health: Health
    problem: str | None = None  # This is the reason, as a sentence for the operator.

    @property
    def is_up(self) -> bool:
        return self.health is Health.UP


UP = Condition(Health.UP)
DRAINED = Condition(Health.DRAINED, "It is drained.")
