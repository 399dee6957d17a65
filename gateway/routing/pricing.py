"""Prices one request on each of its targets. It gathers from the states what the cost model needs."""

from collections.abc import Callable, Mapping, Sequence
from math import inf

from gateway.routing.admission.queue import NO_LINE, Line
from gateway.routing.catalog.target import Target
from gateway.routing.prediction.conversations import Conversation
from gateway.routing.prediction.cost import Estimate, Swap, estimate
from gateway.routing.prediction.later_turns import later_turn_s
from gateway.routing.prediction.prefix import PrefixMatch
from gateway.routing.prediction.rendezvous import rendezvous_score
from gateway.routing.prediction.workload import Demand
from gateway.routing.state.backend import BackendState

PriceSwap = Callable[[BackendState, float], Swap]

_SETTLED_SHARE = 0.15  # A request is settled if one target has this much more of its prompt cached than another.
_TURNS_GAINED_BY_MOVING = 1.5  # New conversations soon even out the load, so a settled one gains only this many turns.
_MISSES_PER_PLACE = 4  # If replicas disagree on a target, about this many turns miss before they find each other.


class Pricing:
    def __init__(self, demand: Demand, targets: Sequence[Target], now: float) -> None:
        self._demand = demand
        self._targets = targets
        self._now = now
        self._matches = {target: target.state.prefixes.match(demand.prefixes) for target in targets}

    @property
    def is_settled(self) -> bool:
        """Whether it continues a conversation that has a cache to lose. A shared system prompt settles nothing."""
        conversation = self._demand.conversation
        if conversation is None or conversation.is_first_turn:
            return False
        cached_chars = [match.likely_chars for match in self._matches.values()]
        return self._demand.share_of_prompt(max(cached_chars) - min(cached_chars)) > _SETTLED_SHARE

    def least_engine_s(self) -> float:
        """The time for which the request would keep an engine from others, on the target where that is least."""
        return min(self._engine_s(target, match) for target, match in self._matches.items())

    def estimates(self, lines: Mapping[BackendState, Line], price_swap: PriceSwap) -> dict[Target, Estimate]:
        """`lines` holds the queued requests that would reach each backend first."""
        later_turns_s = self._later_turns_s()
        estimates = {}
        for target, match in self._matches.items():
            speed = target.state.speed
            line = lines.get(target.backend, NO_LINE)
            estimates[target] = estimate(
                self._demand,
                match,
                target.backend.occupancy(self._now, line.requests, line.prefill_s),
                speed.rates,
                swap=price_swap(target.backend, self._now),
                cold_start_s=speed.cold_start_s if target.state.is_cold else 0.0,
                later_turns_s=later_turns_s.get(target, 0.0),
            )
        return estimates

    def _engine_s(self, target: Target, match: PrefixMatch) -> float:
        demand = self._demand
        rates = target.state.speed.rates
        own_s = rates.engine_s(demand.context_tokens, demand.uncached_tokens(match.likely_chars), demand.output_tokens)
        return own_s + demand.output_tokens * rates.step_s / target.backend.capacity.slots

    def _later_turns_s(self) -> dict[Target, float]:
        conversation = self._demand.conversation
        if conversation is None or len(self._targets) == 1:
            return {}
        turns = conversation.turns_to_come
        if self.is_settled:
            turns = min(turns, _TURNS_GAINED_BY_MOVING)
        costs_s = {target: turns * self._later_turn_s(conversation, target) for target in self._targets}

        if self._may_have_replicas(conversation):
            misses = min(_MISSES_PER_PLACE, conversation.turns_to_come)
            miss_s = min(self._miss_s(conversation, target) for target in self._targets)
            for place, target in enumerate(self._in_rendezvous_order(conversation)):
                costs_s[target] += place * misses * miss_s
        return costs_s

    def _may_have_replicas(self, conversation: Conversation) -> bool:
        """Until the conversations can tell, only an engine that is seen to have no other senders rules them out."""
        if conversation.has_replicas is not None:
            return conversation.has_replicas
        sightings = {target.backend.capacity.has_other_senders for target in self._targets}
        return True in sightings or False not in sightings

    def _later_turn_s(self, conversation: Conversation, target: Target) -> float:
        demand = self._demand
        shared_tokens = demand.shared_tokens(self._matches[target].chars)
        residency = target.backend.residency(self._now, conversation)
        return later_turn_s(demand, conversation, shared_tokens, residency, target.state.speed.rates)

    def _miss_s(self, conversation: Conversation, target: Target) -> float:
        """What everyone on a target loses if a later turn finds nothing cached there."""
        tokens = self._demand.prompt_tokens + conversation.tokens_per_turn * conversation.turns_to_come
        residents = target.backend.residency(self._now, conversation).conversations
        return target.state.speed.rates.prefill_s(tokens, tokens) * (residents + 1)

    def _in_rendezvous_order(self, conversation: Conversation) -> list[Target]:
        """Replicas learn different speeds, so the weights are the KV caches' sizes, if all the engines report them."""
        weights = {target: target.backend.capacity.cache_tokens for target in self._targets}
        if inf in weights.values():
            weights = dict.fromkeys(weights, 1.0)

        def score(target: Target) -> float:
            return rendezvous_score(conversation.opening_digest, str(target.id), weights[target])

        return sorted(self._targets, key=score)
