"""How one target is picked from a request's candidates. A pick whose backend is full means waiting for it."""

from collections.abc import Callable
from itertools import count
from math import inf
from operator import attrgetter

from gateway.config.schema import PolicyName
from gateway.routing.cost import Estimate
from gateway.routing.job import Job
from gateway.routing.targets import Target

TRIAL_BUDGET = 0.02  # of all the seconds that requests take, the share spent on checking the targets that lose
FULL_PRICE = 3  # trials; a target that has just lost its traffic has its first at 1/8, 1/4 and 1/2 of the price

HasRoom = Callable[[Target], bool]
_cost = attrgetter("cost_s")


class Policy:
    def __init__(self) -> None:
        self._turns = count()
        self._last_turn: dict[Target, int] = {}

    def pick(self, job: Job, estimates: list[Estimate], has_room: HasRoom) -> Estimate:
        with_room = [estimate for estimate in estimates if has_room(estimate.target)]
        if not with_room:
            return min(estimates, key=_cost)
        chosen = min(with_room, key=lambda one: (self.busyness(one.target), self._last_turn.get(one.target, -1)))
        self._last_turn[chosen.target] = next(self._turns)
        return chosen

    def busyness(self, target: Target) -> float:
        raise NotImplementedError


class RoundRobin(Policy):
    def busyness(self, target: Target) -> float:
        return 0


class LeastBusy(Policy):
    def busyness(self, target: Target) -> float:
        return len(target.backend.ledger.open)


class Predicted(Policy):
    """The cheapest target, but for a trial now and then: a target that gets no requests could never be seen to improve.

    Each target that is passed over earns credit, and gets a request once the credit covers what that request stands to
    lose. So short requests make the trials, and the slower a target, the rarer they are.
    """

    def pick(self, job: Job, estimates: list[Estimate], has_room: HasRoom) -> Estimate:
        best = chosen = min(estimates, key=_cost)
        if len(estimates) == 1:
            return best
        best_s = best.cost_s
        if job.priority != "high":
            affordable = (one for one in estimates if _trial_price_s(one, best_s) <= one.target.trial_credit_s)
            chosen = min(
                (one for one in affordable if one is not best and has_room(one.target)), key=_cost, default=best
            )
        if has_room(chosen.target):
            for estimate in estimates:
                estimate.target.trial_credit_s += TRIAL_BUDGET * best.finish_s / (len(estimates) - 1)
            job.trial = chosen is not best
            chosen.target.trial_credit_s = 0.0
            chosen.target.trials = chosen.target.trials + 1 if job.trial else 0
        return chosen


def _trial_price_s(estimate: Estimate, best_s: float) -> float:
    target = estimate.target
    if target.speed.heard_at == -inf and not (target.backend.ledger.open or target.cold or target.trials):
        return 0.0
    return (estimate.cost_s - best_s) / (1 << max(0, FULL_PRICE - target.trials))


POLICIES: dict[PolicyName, type[Policy]] = {"predicted": Predicted, "least-busy": LeastBusy, "round-robin": RoundRobin}
