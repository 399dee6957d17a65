"""How one target is picked from a request's candidates. To pick one that has no room is to wait for it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import count
from math import inf

from msgspec import Struct

from gateway.config.schema import PolicyName
from gateway.routing.catalog.specs import TargetId
from gateway.routing.decisions import Candidate
from gateway.routing.job import Job


class Pick(Struct, frozen=True):
    candidate: Candidate
    is_trial: bool = False


class Policy(ABC):
    @abstractmethod
    def pick(self, job: Job, candidates: Sequence[Candidate], *, is_settled: bool) -> Pick:
        """Changes nothing: a waiting request may be weighed many times."""

    @abstractmethod
    def placed(self, pick: Pick, candidates: Sequence[Candidate]) -> None:
        """The request is going to the target that was picked."""


class Predicted(Policy):
    """The cheapest target, except for a trial of another now and then. See `state.trials`."""

    def pick(self, job: Job, candidates: Sequence[Candidate], *, is_settled: bool) -> Pick:
        if len(candidates) == 1:
            return Pick(candidates[0])
        cheapest = _cheapest(candidates)
        if job.priority != "high" and job.request.runs_model:
            others = (candidate for candidate in candidates if candidate is not cheapest)
            due = [candidate for candidate in others if _is_due_a_trial(candidate, is_settled)]
            if due:
                return Pick(_cheapest(due), is_trial=True)
        return Pick(cheapest)

    def placed(self, pick: Pick, candidates: Sequence[Candidate]) -> None:
        losers = len(candidates) - 1
        if not losers:
            return
        best_finish_s = _cheapest(candidates).estimate.finish_s
        for candidate in candidates:
            ledger = candidate.target.backend.ledger
            is_being_measured = len(ledger) > 0 and not ledger.is_stuck
            if not is_being_measured:
                candidate.target.state.trials.passed_over(candidate.estimate.cost_s, best_finish_s, losers)
        pick.candidate.target.state.trials.chosen(as_trial=pick.is_trial)


class RoundRobin(Policy):
    """Of the targets that have room, the one whose last request was longest ago."""

    def __init__(self) -> None:
        self._turns = count()
        self._last_turn: dict[TargetId, int] = {}

    def pick(self, job: Job, candidates: Sequence[Candidate], *, is_settled: bool) -> Pick:
        with_room = [candidate for candidate in candidates if candidate.has_room]
        if not with_room:
            return Pick(_cheapest(candidates))
        return Pick(min(with_room, key=self._rank))

    def placed(self, pick: Pick, candidates: Sequence[Candidate]) -> None:
        self._last_turn[pick.candidate.target.id] = next(self._turns)

    def _rank(self, candidate: Candidate) -> tuple[int, ...]:
        return (self._last_turn.get(candidate.target.id, -1),)


class LeastBusy(RoundRobin):
    """The target whose backend has the fewest of our requests open. Equals take turns."""

    def _rank(self, candidate: Candidate) -> tuple[int, ...]:
        return (len(candidate.target.backend.ledger), *super()._rank(candidate))


POLICIES: dict[PolicyName, type[Policy]] = {"predicted": Predicted, "least-busy": LeastBusy, "round-robin": RoundRobin}


def _cheapest(candidates: Sequence[Candidate]) -> Candidate:
    return min(candidates, key=lambda candidate: candidate.estimate.cost_s)


def _is_due_a_trial(candidate: Candidate, is_settled: bool) -> bool:
    """A settled conversation gives up its cache only to try a target of which nothing is known."""
    backend = candidate.target.backend
    if not candidate.has_room or backend.has_open_trial:
        return False
    if backend.is_silent and backend.ledger and not backend.breaker.has_tripped and not is_settled:
        return True  # The requests that are open there are rescued once it is known to hang.
    state = candidate.target.state
    is_untried = state.speed.measured_at == -inf and not state.trials.trials
    can_start_at_once = not backend.ledger and not state.is_cold
    if is_untried and can_start_at_once:
        return True
    return not is_settled and candidate.estimate.cost_s <= state.trials.credit_s
