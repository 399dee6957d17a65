"""The cost model, on round figures that can be checked by hand against docs/routing.md."""

import pytest
from msgspec.structs import replace

from gateway.routing.prediction.conversations import Conversation
from gateway.routing.prediction.cost import estimate
from gateway.routing.prediction.later_turns import later_turn_s
from gateway.routing.prediction.occupancy import Occupancy, Progress, Residency
from gateway.routing.prediction.prefix import NO_MATCH, Prefixes, PrefixMatch
from gateway.routing.prediction.work import Rates
from gateway.routing.prediction.workload import Demand

# Context is free at these rates, except where a test says otherwise.
RATES = Rates(
    call_s=0.1,
    prefill_token_s=0.001,
    attention_pair_s=0,
    step_s=0.02,
    sequence_s=0.01,
    context_token_s=0,
    request_ahead_s=0.05,
)
DEMAND = Demand(prompt_tokens=1000, output_tokens=100, max_output_tokens=400, prompt_chars=4000, prefixes=Prefixes([]))
TWO_RUNNING = Progress(remaining_tokens=[10, 30], mean_output_tokens=50)

# The prompt takes 1 s, and its reply adds 1 s to the batch's steps. A step takes 0.03 s alone, 0.04 s for two and
# 0.05 s for three, so the knock-on is 1.5, 2 and 2.5.
CASES = {
    "idle": (
        Occupancy(),
        {"wait_s": 0, "prefill_s": 0.1 + 1 + 0.03, "decode_s": 99 * 0.03, "delay_to_others_s": 1.5 * 1},
    ),
    "two others, with slots to spare": (
        Occupancy(other_requests=2, slots=8),
        {"wait_s": 0, "prefill_s": 0.1 + 1 + 0.05, "decode_s": 99 * 0.05, "delay_to_others_s": 2.5 * (3 + 2)},
    ),
    "two others, and the slots are unknown": (
        Occupancy(other_requests=2),
        {"wait_s": 2 * 0.05, "delay_to_others_s": 2.5 * (3 + 2) + 2 * 0.05},
    ),
    "prompts are still to be prefilled": (
        Occupancy(slots=8, backlog_s=0.5),
        {"wait_s": 0.5},
    ),
    "the others' prefills stretch the steps, and the knock-on is at most threefold": (
        Occupancy(other_requests=2, slots=8, mean_prefill_per_step_s=0.025),
        {"decode_s": 99 * (0.05 + 2 * 0.025), "delay_to_others_s": 3 * (3 + 2)},
    ),
    "full, and the first to end has 10 tokens left": (
        Occupancy(other_requests=2, slots=2, progress=TWO_RUNNING),
        {"wait_s": 10 * 0.04, "decode_s": 99 * 0.04, "delay_to_others_s": 2 * (2 + 1) + 100 * 0.04 / 2},
    ),
    "full, with one in the queue": (
        Occupancy(other_requests=3, slots=2, backlog_s=0.2, progress=TWO_RUNNING),
        {"wait_s": 30 * 0.04 + 0.2},
    ),
    "full, with two in the queue": (
        Occupancy(other_requests=4, slots=2, backlog_s=0.4, progress=TWO_RUNNING),
        {"wait_s": (10 + 50) * 0.04 + 0.4},
    ),
    "full of other senders' requests": (
        Occupancy(other_requests=2, slots=2),
        {"wait_s": 100 / 2 * 0.04},
    ),
    "a slowdown that may be chance": (
        Occupancy(progress=Progress(slowdown=1.5)),
        {"prefill_s": 1.13},
    ),
    "a slowdown of twice that": (
        Occupancy(progress=Progress(slowdown=3)),
        {"prefill_s": 2 * 1.13, "decode_s": 2 * 2.97, "delay_to_others_s": 2 * 1.5},
    ),
}


@pytest.mark.parametrize(("occupancy", "expected"), CASES.values(), ids=CASES)
def test_each_part_of_the_cost(occupancy, expected):
    parts = estimate(DEMAND, NO_MATCH, occupancy, RATES).parts()
    assert {name: parts[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("chars", "hit_rate", "uncached_tokens"), [(3000, 1, 250), (3000, 0.5, 625), (4000, 0, 1000)])
def test_a_cached_prefix_counts_by_its_chance_of_a_hit(chars, hit_rate, uncached_tokens):
    result = estimate(DEMAND, PrefixMatch(chars, age=0, hit_rate=hit_rate), Occupancy(), RATES)
    assert result.uncached_tokens == uncached_tokens
    assert result.prefill_s == pytest.approx(0.1 + uncached_tokens / 1000 + 0.03)


@pytest.mark.parametrize(("cached_chars", "pairs"), [(0, 1000 * 500), (3600, 100 * 950)])
def test_each_uncached_token_attends_to_all_that_is_before_it(cached_chars, pairs):
    rates = RATES._replace(prefill_token_s=0, attention_pair_s=1e-6)
    result = estimate(DEMAND, PrefixMatch(cached_chars, age=0, hit_rate=1), Occupancy(), rates)
    assert result.prefill_s == pytest.approx(0.1 + pairs * 1e-6 + 0.03)


def test_a_step_reads_the_context_of_the_whole_batch():
    occupancy = Occupancy(other_requests=2, slots=8, mean_context_tokens=4475)
    result = estimate(DEMAND, NO_MATCH, occupancy, RATES._replace(context_token_s=1e-6))
    assert result.decode_s == pytest.approx(99 * (0.05 + (1050 + 2 * 4475) * 1e-6))


def test_the_parts_add_up():
    result = estimate(DEMAND, NO_MATCH, Occupancy(slots=8, backlog_s=0.5), RATES, cold_start_s=15, later_turns_s=7)
    assert result.ttft_s == pytest.approx(0.5 + 15 + 1.13)
    assert result.finish_s == pytest.approx(result.ttft_s + 2.97)
    assert result.cost_s == pytest.approx(result.finish_s + 1.5 + 7)
    assert result.cost_s == pytest.approx(sum(result.parts().values()))


CONVERSATION = Conversation(
    id=1,
    is_first_turn=False,
    opening_digest=1,
    opening_tokens=500,
    turns_to_come=10,
    tokens_per_turn=190,
    pause_s=0,
    has_replicas=False,
)
THREE_OTHERS = Residency(conversations=3, mean_context_tokens=2000, held_tokens=6000)


# In five turns it grows to 2,000 tokens. A turn takes 2 s of steps, and 0.19 + 1 s of engine time.
@pytest.mark.parametrize(
    ("pause_s", "shared_tokens", "residency", "seconds"),
    [
        (0, 0, Residency(), 2 + 1.19),
        # With no pauses, it waits for the three others' turns, and they wait for its turn.
        (0, 0, THREE_OTHERS, 2 + 1.19 + 3 * 1.19 + 3 * 1.19),
        # A latency of 2 + 4 * 1.19 / 2 s equals this pause, so each has a request open half of the time.
        (4.38, 0, THREE_OTHERS, 2 + 1.19 + 1.5 * 1.19 + 1.5 * 1.19),
        # A cache that is exactly full overflows half of the time.
        (0, 0, Residency(cache_tokens=2000), 2 + 1.19 + 0.5 * 1.5 * 2),
        (0, 500, Residency(cache_tokens=1500), 2 + 1.19 + 0.5 * 1.5 * 1.5),
    ],
)
def test_the_cost_of_a_later_turn(pause_s, shared_tokens, residency, seconds):
    conversation = replace(CONVERSATION, pause_s=pause_s)
    assert later_turn_s(DEMAND, conversation, shared_tokens, residency, RATES) == pytest.approx(seconds, abs=1e-4)
