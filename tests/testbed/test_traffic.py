"""Traffic that is built from rows, and how it is played and scored on the fake clock."""

import random
import statistics

import pytest

from gateway.stored.traces.rows import TraceRow
from loadtests.workload.agents import clipped
from testbed.engine import Generation
from testbed.fleet_model import FleetModel
from testbed.traffic.generated import generated_rows
from testbed.traffic.hardware import peak_rate
from testbed.traffic.prompts import prompts_for
from testbed.traffic.rows import UnfitTrace
from testbed.traffic.scenarios import TRACE_SCENARIOS
from testbed.traffic.scoring import DURATION_S, TIMEOUT_S
from testbed.traffic.users import ScriptedUser, UserTurn

ENGINE = {"step": 0.5, "prefill_rate": 1000, "kv_tokens": 10_000}


def turns_of(rows, scale=1):
    prompts = prompts_for(rows, scale, random.Random(1))
    return [UserTurn.of(row, prompt, scale) for row, prompt in zip(rows, prompts, strict=True)]


def talker(turns=6, starts_at=10):
    """Each turn takes 0.1 s of prefill if the cache has the last one, and then one step."""
    rows = [TraceRow(96 * n + 100, 2, back=1, shared=96 * n + 4, think_s=1) for n in range(turns)]
    return ScriptedUser(starts_at, turns_of(rows))


def test_prompts_have_the_scaled_sizes_and_shared_prefixes_of_their_rows():
    rows = [TraceRow(800, 40), TraceRow(1200, 80, back=1, shared=768), TraceRow(600, 1, back=2, shared=400)]
    first, grown, branch = (Generation(turn.body()) for turn in turns_of(rows, scale=4))
    assert [(len(one.words), one.want) for one in (first, grown, branch)] == [(200, 10), (300, 20), (150, 1)]
    assert grown.words[:200] == first.words
    assert branch.words[:100] == first.words[:100]
    assert branch.words[100:102] != first.words[100:102]


@pytest.mark.parametrize(
    ("trace", "prompt", "output", "shared"),
    [
        ("agents", 74_500, 384, 0.96),
        ("mooncake", 13_100, 346, 0.34),
        ("azure-code", 2040, 27, 0),
        ("azure-conv", 1220, 228, 0),
    ],
)
def test_generated_rows_have_the_means_of_the_recorded_ones(trace, prompt, output, shared):
    rows = [clipped(row) for row in generated_rows(trace, seed=1)]
    mean_prompt = statistics.fmean(row.prompt for row in rows)
    assert mean_prompt == pytest.approx(prompt, rel=0.15)
    assert statistics.fmean(row.output for row in rows) == pytest.approx(output, rel=0.15)
    assert statistics.fmean(row.shared for row in rows) / mean_prompt == pytest.approx(shared, abs=0.03)


def test_a_seed_decides_the_traffic():
    def openings(seed):
        users = TRACE_SCENARIOS["agents-unequal"].users(generated_rows("agents", seed), seed)
        return [(user.starts_at, user.turns[0].prompt) for user in users]

    assert openings(1) == openings(1) != openings(2)


def test_arrivals_offer_the_scenarios_load():
    scenario = TRACE_SCENARIOS["azure-conv"]
    users = scenario.users(generated_rows("azure-conv", 1), 1)
    rate = len(users) / (DURATION_S * scenario.scale)
    assert rate / peak_rate(scenario.engines, [user.turns[0].row for user in users]) == pytest.approx(0.75, rel=0.02)
    assert 0.99 * DURATION_S < users[-1].starts_at < DURATION_S


def test_a_trace_that_is_too_short_for_the_load_is_refused():
    with pytest.raises(UnfitTrace, match="the trace has 100"):
        TRACE_SCENARIOS["azure-conv"].users(generated_rows("azure-conv", 1)[:100], 1)


def test_a_user_pauses_after_each_reply_and_stops_when_the_run_ends():
    fleet = FleetModel([ENGINE])
    score = fleet.play([talker(turns=100, starts_at=9)]).score()
    assert [trip.at for trip in fleet.trips] == pytest.approx([9 + 1.6 * n for n in range(22)])
    assert (score.requests, score.mean_s, score.ttft_p50_s) == pytest.approx((21, 0.6, 0.1))
    assert score.hit_rate == pytest.approx(96 * 11 / (96 * 11 + 100))


@pytest.mark.parametrize(("fault", "failed", "timed_out"), [("http400", 2, 0), ("hang", 0, 2)])
def test_a_request_that_is_lost_counts_as_the_time_out_and_its_user_goes_on(fault, failed, timed_out):
    score = FleetModel([ENGINE | {"fault": fault}]).play([talker(turns=2)]).score()
    assert (score.mean_s, score.failed, score.timed_out) == (TIMEOUT_S, failed, timed_out)


def test_replicas_get_the_requests_in_turn_and_share_nothing():
    fleet = FleetModel([ENGINE] * 2, replicas=2, policy="round-robin")
    fleet.play([talker()])
    assert [trip.backend for trip in fleet.trips] == ["e0", "e0", "e1", "e1", "e0", "e0"]
