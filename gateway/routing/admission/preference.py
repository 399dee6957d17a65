"""Rules that pass over some eligible targets, but only while that leaves another."""

from collections.abc import Callable
from math import inf

from gateway.routing.admission.eligibility import lacks
from gateway.routing.admission.queue import Lines
from gateway.routing.catalog.target import Target
from gateway.routing.health import is_taken_out
from gateway.routing.prediction.workload import Demand
from gateway.wire.request import Request


class Shortlist:
    """The eligible targets that the rules leave, and why each of the others was passed over."""

    def __init__(self, eligible: list[Target], request: Request, demand: Demand, ahead: Lines, now: float) -> None:
        self.targets = eligible
        self.passed_over: dict[Target, str] = {}
        if len(eligible) > 1:
            self._apply_rules(request, demand, ahead, now)

    def _apply_rules(self, request: Request, demand: Demand, ahead: Lines, now: float) -> None:
        self._pass_over(lambda target: is_taken_out(target, request, now), "has an open breaker")

        for kind in dict.fromkeys(request.media):
            lacking = {target for target in self.targets if lacks(target, kind, now)}
            rejecting = {target for target in lacking if target.inputs is None}
            self._pass_over((lacking - rejecting).__contains__, f"does not take {kind} input")
            self._pass_over(rejecting.__contains__, f"has just turned down {kind} input")

        if not request.batched:
            # Where no target has room for the expected reply, the longest context comes closest.
            longest = max(target.context or inf for target in self.targets)
            needed_tokens = min(demand.prompt_tokens + demand.output_tokens, longest)
            self._pass_over(lambda target: _is_shorter(target, needed_tokens), "probably has too short a context")

        primaries = [target.backend for target in self.targets if target.role != "overflow"]
        if any(backend.has_room and backend not in ahead for backend in primaries):
            self._pass_over(lambda target: target.role == "overflow", "is for overflow, and a primary has room")

    def _pass_over(self, applies_to: Callable[[Target], bool], reason: str) -> None:
        affected = [target for target in self.targets if applies_to(target)]
        if 0 < len(affected) < len(self.targets):
            self.passed_over.update(dict.fromkeys(affected, reason))
            self.targets = [target for target in self.targets if target not in self.passed_over]


def _is_shorter(target: Target, tokens: float) -> bool:
    context = target.context
    return context is not None and context < tokens
