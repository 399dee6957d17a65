"""The cost model, on round figures that can be checked by hand against docs/routing.md."""

import pytest

from gateway.routing.prediction.cost import estimate
from gateway.routing.prediction.occupancy import Occupancy, Progress
from gateway.routing.prediction.prefix import NO_MATCH, PrefixMatch
from gateway.routing.prediction.work import Rates
from gateway.routing.prediction.workload import Demand

RATES = Rates(call_s=0.1, prefill_token_s=0.001, step_s=0.02, sequence_s=0.01, request_ahead_s=0.05)
DEMAND = Demand(prompt_tokens=1000, output_tokens=101, max_output_tokens=400, prompt_chars=4000, blocks=[])
TWO_RUNNING = Progress(remaining_tokens=[10, 30], mean_output_tokens=50, mean_uncached_tokens=200)

# A step takes 0.02 + 0.01 * batch: 0.03 s alone, 0.04 s for two and 0.05 s for three.
CASES = {
    "idle": (
        Occupancy(),
        {"wait_s": 0, "prefill_s": 0.1 + 1 + 0.03, "decode_s": 100 * 0.03, "delay_to_others_s": 1},
    ),
    "two others, with slots to spare": (
        Occupancy(other_requests=2, slots=8),
        {"wait_s": 0, "prefill_s": 0.1 + 1 + 0.05, "decode_s": 100 * 0.05, "delay_to_others_s": 3 + 101 * 2 * 0.01},
    ),
    "two others, and the slots are unknown": (
        Occupancy(other_requests=2),
        {"wait_s": 2 * 0.05, "delay_to_others_s": 3 + 101 * 2 * 0.01 + 2 * 0.05},
    ),
    "prompts are still to be prefilled": (
        Occupancy(slots=8, backlog_tokens=500),
        {"wait_s": 0.5},
    ),
    "a quarter of the time goes into prefills": (
        Occupancy(prefill_share=0.25),
        {"decode_s": 100 * 0.03 / 0.75},
    ),
    "the stretch from prefills is at most twofold": (
        Occupancy(prefill_share=0.9),
        {"decode_s": 100 * 0.03 / 0.5},
    ),
    "full, and the first to end has 10 tokens left": (
        Occupancy(other_requests=2, slots=2, progress=TWO_RUNNING),
        {"wait_s": 10 * 0.04, "decode_s": 100 * 0.04, "delay_to_others_s": 2 + 101 * 0.01 + 101 * 0.04 / 2},
    ),
    "full, with one in the queue": (
        Occupancy(other_requests=3, slots=2, progress=TWO_RUNNING),
        {"wait_s": 30 * 0.04 + 0.2},
    ),
    "full, with two in the queue": (
        Occupancy(other_requests=4, slots=2, progress=TWO_RUNNING),
        {"wait_s": (10 + 50) * 0.04 + 2 * 0.2},
    ),
    "full of other senders' requests": (
        Occupancy(other_requests=2, slots=2),
        {"wait_s": 101 / 2 * 0.04},
    ),
    "running twice as slowly as was learned": (
        Occupancy(progress=Progress(slowdown=2)),
        {"prefill_s": 2 * 1.13, "decode_s": 2 * 3, "delay_to_others_s": 2 * 1},
    ),
}


@pytest.mark.parametrize(("occupancy", "expected"), CASES.values(), ids=CASES)
def test_each_part_of_the_cost(occupancy, expected):
    parts = estimate(DEMAND, NO_MATCH, occupancy, RATES, cold_start_s=0).parts()
    assert {name: parts[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("chars", "hit_rate", "uncached_tokens"), [(3000, 1, 250), (3000, 0.5, 625), (4000, 0, 1000)])
def test_a_cached_prefix_counts_by_its_chance_of_a_hit(chars, hit_rate, uncached_tokens):
    result = estimate(DEMAND, PrefixMatch(chars, age=0, hit_rate=hit_rate), Occupancy(), RATES, cold_start_s=0)
    assert result.uncached_tokens == uncached_tokens
    assert result.prefill_s == pytest.approx(0.1 + uncached_tokens / 1000 + 0.03)


def test_the_parts_add_up():
    result = estimate(DEMAND, NO_MATCH, Occupancy(slots=8, backlog_tokens=500), RATES, cold_start_s=15)
    assert result.ttft_s == pytest.approx(0.5 + 15 + 1.13)
    assert result.finish_s == pytest.approx(result.ttft_s + 3)
    assert result.cost_s == pytest.approx(result.finish_s + 1)
    assert result.cost_s == pytest.approx(sum(result.parts().values()))
