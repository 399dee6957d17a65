"""Says in a sentence why a replay missed its objective."""

from collections import Counter

from loadtests import wording
from loadtests.workload.profile import Objective
from planner.engine import EngineUse
from planner.figures import Miss, replayed_timings
from planner.replay import Replay

_SYMPTOMS: dict[Miss, str] = {
    "ttft": "first tokens come too late",
    "tpot": "tokens come too slowly",
    "e2e": "replies end too late",
}
_UNSERVED_CODES = ("model_not_found", "no_target")
_OFTEN = 0.1  # A limit that holds for this share of an engine's decoding is what requests wait for.
_MOSTLY = 0.5


def bottleneck(replay: Replay, objective: Objective) -> str:
    """Some request must have missed the objective. The words follow "At 2 times this traffic,"."""
    misses = [(miss, timing.backend) for timing in replayed_timings(replay) if (miss := timing.miss(objective))]
    [(miss, _)] = Counter(miss for miss, _ in misses).most_common(1)
    if miss == "refused":
        return f"requests are refused: {_commonest_refusal(replay)}"
    [(backend, _)] = Counter(backend for kind, backend in misses if kind == miss and backend).most_common(1)
    return f"{_SYMPTOMS[miss]}, most often on {backend}, {_cause(replay.use[backend], miss)}."


def _commonest_refusal(replay: Replay) -> str:
    refusals = [(arrival, trip.error) for arrival, trip in replay.trips if trip.error]
    [(code, _)] = Counter(error.code for _, error in refusals).most_common(1)
    arrival, error = next((arrival, error) for arrival, error in refusals if error.code == code)
    if code in _UNSERVED_CODES:  # The gateway's own message would blame a typing error or the config.
        return f"no backend is left for `{arrival.name}`."
    return error.message


def _cause(use: EngineUse, miss: Miss) -> str:
    if miss != "tpot" and max(use.slots_full_s, use.cache_full_s) > _OFTEN * use.decode_s:
        if use.slots_full_s > use.cache_full_s:
            return f"where requests wait for one of its slots ({use.largest_batch})"
        return "where requests wait for room in its KV cache"
    prefill_share = use.prefill_s / (use.prefill_s + use.decode_s)
    if miss == "ttft" or use.prefill_s > _MOSTLY * use.used_s:
        return f"where prefill takes {wording.percent(round(prefill_share, 2))} of the busy time and holds up the rest"
    return f"where decoding is the limit, in batches of up to {use.largest_batch}"
