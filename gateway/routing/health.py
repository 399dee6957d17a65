"""What requests have shown of a target's health. Probes cannot show it, because a broken engine may pass them."""

from collections.abc import Iterable

from gateway.routing.catalog.target import Target
from gateway.stored.status import BreakerState
from gateway.wire.request import Request

_BEST_FIRST: list[BreakerState] = ["closed", "half-open", "open"]


def is_taken_out(target: Target, request: Request, now: float) -> bool:
    """Whether it should get no such request now. One that is failing gets a trial now and then."""
    backend = target.backend
    if backend.breaker.state(now) == "open" or (backend.is_silent and backend.has_open_trial):
        return True
    breaker = target.state.standing.breaker_for(request)
    return breaker is not None and breaker.state(now) == "open"


def is_failing(target: Target, request: Request) -> bool:
    """Whether it has yet to show that it can serve such a request again."""
    breaker = target.state.standing.breaker_for(request)
    return target.backend.is_silent or target.backend.breaker.has_tripped or bool(breaker and breaker.has_tripped)


def worst_breaker(targets: Iterable[Target], now: float) -> BreakerState:
    states = (breaker.state(now) for target in targets for breaker in target.breakers)
    return max(states, key=_BEST_FIRST.index, default="closed")
