"""What a conversation's later turns would cost on a target, in seconds: to themselves, and to everyone else there.

The requests that are open now will be gone by then, but the conversations that live there will not.
"""

from math import exp, sqrt

from gateway.routing.prediction.conversations import Conversation
from gateway.routing.prediction.occupancy import Residency
from gateway.routing.prediction.work import Rates
from gateway.routing.prediction.workload import Demand

_GROWTH_TURNS = 5  # A conversation is priced at the size that it will have after this many more turns.
_FILL_SPREAD = 0.08  # The share of the KV cache that the residents will need is uncertain by about this much.
_MISSES_PER_OVERFLOW = 1.5  # A conversation that does not fit misses, and its prefill evicts part of another.


def later_turn_s(
    demand: Demand, conversation: Conversation, shared_tokens: float, residency: Residency, rates: Rates
) -> float:
    """The cost of one later turn. `shared_tokens` of its prompt are in the cache for other conversations too."""
    growth_tokens = conversation.tokens_per_turn * min(_GROWTH_TURNS, conversation.turns_to_come)
    context_tokens = demand.context_tokens + growth_tokens
    output_tokens = demand.output_tokens

    own_s = rates.engine_s(context_tokens, conversation.tokens_per_turn, output_tokens)
    neighbour_s = rates.engine_s(residency.mean_context_tokens, conversation.tokens_per_turn, output_tokens)
    steps_s = output_tokens * rates.step_s
    round_s = own_s + residency.conversations * neighbour_s
    neighbours = residency.conversations * _share_of_time_open(steps_s, round_s, conversation.pause_s)

    held_tokens = context_tokens - shared_tokens
    misses = _MISSES_PER_OVERFLOW * _chance_of_overflow(held_tokens, residency)
    own_s += misses * rates.prefill_s(context_tokens, held_tokens)

    latency_s = steps_s + own_s + neighbours * neighbour_s
    return latency_s + neighbours * own_s


def _share_of_time_open(steps_s: float, round_s: float, pause_s: float) -> float:
    """The share of its time for which a conversation has a request open. It sends one, waits, pauses, and goes on.

    `round_s` is the engine time of one turn of each conversation. A turn's latency L is its steps, and the engine time
    of the turns that are open with it: L = steps_s + round_s * L / (L + pause_s).
    """
    half = (steps_s + round_s - pause_s) / 2
    latency_s = half + sqrt(half**2 + steps_s * pause_s)
    return latency_s / (latency_s + pause_s)


def _chance_of_overflow(held_tokens: float, residency: Residency) -> float:
    fill = (residency.held_tokens + held_tokens) / residency.cache_tokens
    return 1 / (1 + exp((1 - fill) / _FILL_SPREAD))
