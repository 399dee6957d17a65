"""How one target is picked from a request's candidates. A pick whose backend is full means waiting for it."""

from collections.abc import Callable
from itertools import count
from math import inf, ldexp
from operator import attrgetter

from gateway.config.schema import PolicyName
from gateway.routing.cost import Estimate
from gateway.routing.job import Job
from gateway.routing.targets import Target

TRIAL_BUDGET = 0.02  # of all the seconds that requests take, the share spent on checking the targets that lose
FIRST_TRIAL = 25  # requests, on average, after which a target that has lost its traffic is first tried again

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
    """The cheapest target, but for a trial now and then: one that gets no requests could never be seen to improve.

    A target that is passed over earns credit, and gets a request once the credit covers its cost there. So short
    requests make the trials. They come half as often each time, down to the rate that TRIAL_BUDGET pays for.
    """

    def pick(self, job: Job, estimates: list[Estimate], has_room: HasRoom) -> Estimate:
        best = chosen = min(estimates, key=_cost)
        if len(estimates) == 1:
            return best
        if job.priority != "high":
            due = (one for one in estimates if one is not best and _is_due(one) and has_room(one.target))
            chosen = min(due, key=_cost, default=best)
        if has_room(chosen.target):
            budget_s = TRIAL_BUDGET * best.finish_s
            for one in estimates:
                target, ledger = one.target, one.target.backend.ledger
                if not ledger.open or ledger.stuck:  # otherwise it is being measured already
                    backed_off_s = ldexp(one.cost_s / FIRST_TRIAL, -target.trials)
                    target.trial_credit_s += max(budget_s, backed_off_s) / (len(estimates) - 1)
            job.trial = chosen is not best
            chosen.target.trial_credit_s = 0.0
            chosen.target.trials = chosen.target.trials + 1 if job.trial else 0
        return chosen


def _is_due(estimate: Estimate) -> bool:
    target = estimate.target
    untried = target.speed.heard_at == -inf and not (target.backend.ledger.open or target.cold or target.trials)
    return untried or estimate.cost_s <= target.trial_credit_s


POLICIES: dict[PolicyName, type[Policy]] = {"predicted": Predicted, "least-busy": LeastBusy, "round-robin": RoundRobin}
