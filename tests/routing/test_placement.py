"""Where the scheduler sends traffic, on a fake clock, in front of engines whose speeds it is not told."""

import statistics
from collections import Counter

import pytest

from benchmarks.fleets import FAST, MID, SLOW, Scenario, traffic
from gateway.routing.decisions import MAX_EXPLAINED
from gateway.routing.prediction.prefix import prefixes_of
from testbed.fleet_model import FleetModel
from tests.routing.support import CPU, GPU, Desk, chat, config, offer


def capacity(fleet):
    return fleet.router.catalog.backends["e0"].state.capacity


KINDS = {"streamed": {}, "plain": {"stream": False}, "no limit": {"stream": False, "max_tokens": None}}
KINDS["huge limit"] = {"max_tokens": 32_000}
each_kind = pytest.mark.parametrize("fields", KINDS.values(), ids=KINDS)


@each_kind
def test_traffic_goes_to_the_fast_engine_and_beats_the_other_policies(fields):
    fleets = [offer(FleetModel([CPU, GPU], policy=name), 3, 60, **fields).run() for name in ("predicted", "least-busy")]
    assert fleets[0].share("e1", 10) > 0.95
    assert fleets[0].mean_s(10) < 0.6 * fleets[1].mean_s(10)


@each_kind
def test_speeds_and_typical_lengths_are_learned(fields):
    fleet = offer(FleetModel([GPU]), 8, 90, **fields).run()
    rates = fleet.router.catalog.targets[0].state.speed.rates
    assert rates.step_s + 6 * rates.sequence_s == pytest.approx(GPU["step"] + 6 * GPU["per_seq"], rel=0.15)
    if fields.get("stream", True):
        assert 1 / rates.prefill_token_s == pytest.approx(GPU["prefill_rate"], rel=0.25)
    assert statistics.fmean(one.predicted_s for one in fleet.between(30)) == pytest.approx(fleet.mean_s(30), rel=0.15)


def test_each_request_goes_where_its_own_shape_is_fastest():
    fleet = FleetModel([GPU | {"prefill_rate": 500}, GPU | {"step": 0.05}])
    for name in ("e0", "e1"):
        offer(fleet, 0.3, 60, model=f"m@{name}")
    long_prompt, long_reply = fleet.send(100, chat("word " * 3000, 5)), fleet.send(110, chat("hi", 300))
    fleet.run()
    assert (long_prompt.backend, long_reply.backend) == ("e1", "e0")


@pytest.mark.parametrize("reports_cached", [True, False])
def test_a_prefix_goes_back_to_the_engine_that_has_it(reports_cached):
    documents = [f"doc{n} " * 2500 for n in range(12)]
    engines = [GPU | {"prefill_rate": 5000, "cache_tokens": 40_000}] * 3
    fleet = offer(FleetModel(engines, reports_cached=reports_cached), 6, 40, prefixes=documents).run()
    assert statistics.fmean(one.ttft_s < 0.4 for one in fleet.between(15)) > 0.9


def test_affinity_is_unlearned_where_there_is_no_cache():
    fleet = offer(FleetModel([GPU], reports_cached=False), 1, 40, prefixes=["doc " * 5000]).run()
    match = fleet.router.catalog.targets[0].state.prefixes.match(prefixes_of("doc " * 5000))
    assert match.chars > 18_000
    assert match.hit_rate < 0.1


@each_kind
def test_a_slowdown_is_seen_in_open_requests_and_so_is_the_recovery(fields):
    fleet = offer(FleetModel([GPU, GPU], timeout_s=30), 10, 120, **fields)
    fleet.change(20, "e0", {"step": 5.0})  # nothing there finishes now
    fleet.change(40, "e0", GPU)
    fleet.run()
    assert fleet.share("e0", 23, 40) < 0.03
    assert fleet.share("e0", 90) > 0.3


def test_trials_of_a_slow_engine_become_rare():
    fleet = offer(FleetModel([GPU, CPU]), 2, 600).run()
    trials = [one for one in fleet.between(100) if one.backend == "e1"]
    assert 1 <= len(trials) <= 8
    assert sum(one.e2e_s for one in trials) < 0.03 * sum(one.e2e_s for one in fleet.between(100))


def test_load_that_others_send_is_counted():
    fleet = offer(FleetModel([GPU, GPU]), 2, 60)
    for _ in range(30):
        fleet.send_directly(20, "e0", chat(tokens=2000))
    assert fleet.run().share("e1", 23, 60) > 0.95


def test_a_short_wait_for_the_gpu_beats_the_cpu_but_a_long_one_does_not():
    fleet = FleetModel([GPU, CPU], backend={"max_concurrency": 1})
    for name in ("e0", "e1"):
        offer(fleet, 0.1, 100, model=f"m@{name}")
    few = [fleet.send(200, chat(tokens=50)) for _ in range(3)]
    many = [fleet.send(300, chat(tokens=50)) for _ in range(30)]
    fleet.run()
    assert {one.backend for one in few} == {"e0"}
    assert 2 <= sum(one.backend == "e1" for one in many) <= 5


def test_a_cold_target_is_woken_only_when_that_is_worth_it():
    fleet = offer(FleetModel([GPU, GPU], backend={"max_concurrency": 2}), 1, 20)
    fleet.engines["e1"].is_cold = True
    for _ in range(200):
        fleet.send(30, chat(tokens=80))
    fleet.run()
    assert fleet.share("e1", 0, 20) == 0
    assert fleet.share("e1", 30) > 0.2


def test_a_limit_is_learned_where_the_engine_starts_to_queue():
    fleet = offer(FleetModel([GPU | {"slots": 8}]), 15, 20).run()
    assert capacity(fleet).slots == 8
    assert capacity(fleet).source == "learned"


def test_an_engine_without_gauges_is_never_throttled_for_a_late_first_token():
    fleet = offer(FleetModel([GPU | {"slots": 8}], gauges=False), 15, 20).run()
    assert capacity(fleet).source is None


def test_a_limit_that_has_become_too_low_is_disproved():
    fleet = offer(FleetModel([GPU | {"slots": 2}]), 10, 60)
    fleet.change(5, "e0", {"slots": 100})
    assert capacity(fleet.run()).source is None
    assert max(one.ttft_s for one in fleet.between(30)) < 0.3


def test_a_burst_of_long_prompts_is_not_mistaken_for_a_limit():
    fleet = FleetModel([GPU | {"slots": 500}])
    for n in range(100):
        fleet.send(0.5, chat(f"{n} " * 1000, 100))
    assert capacity(fleet.run()).source is None


@each_kind
def test_overload_with_a_deadline_keeps_the_peak_rate_and_refuses_the_rest_at_once(fields):
    runs = [offer(FleetModel([GPU, CPU]), rate, 30, ttft_s=1.0, **fields).run().between(10) for rate in (15, 30)]
    peak, overloaded = (sum(one.ttft_s <= 1 for one in results) for results in runs)
    refused = [one for one in runs[1] if one.error]
    assert overloaded > 0.9 * peak
    assert statistics.fmean(one.error_after_s == 0 for one in refused) > 0.8


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_slots_are_learned_although_the_prompts_that_wait_for_them_look_like_prefills(seed):
    engines = [SLOW, MID, FAST]
    fleet = FleetModel(engines)
    for request in traffic(Scenario(engines, rate=35), seed, duration_s=20):
        fleet.send(request.at, request.body, ttft_s=1.0)
    fleet.run()
    learned = [backend.state.capacity.slots for backend in fleet.router.catalog.backends.values()]
    assert learned == [engine["slots"] for engine in engines]


def test_low_priority_is_served_while_high_priority_never_lets_up():
    fleet = FleetModel([GPU], backend={"max_concurrency": 1})
    for n in range(300):
        fleet.send(n * 0.05, chat(tokens=10), priority="high")
    low = fleet.send(0.5, chat(tokens=10), priority="low")
    fleet.run()
    assert 2 < low.e2e_s < 5


def test_low_priority_never_passes_requests_that_were_already_waiting():
    fleet = FleetModel([GPU], backend={"max_concurrency": 1})
    normal = [fleet.send(0, chat(tokens=10)) for _ in range(50)]
    low = fleet.send(0, chat(tokens=10), priority="low")
    fleet.run()
    assert low.e2e_s > max(one.e2e_s for one in normal)


def test_a_queue_that_moves_fast_elsewhere_does_not_cost_high_priority_its_place():
    fleet = FleetModel([CPU, GPU], backend={"max_concurrency": 1})
    normal = [fleet.send(0, chat(model="m@e0")) for _ in range(10)]
    for _ in range(30):
        fleet.send(0, chat(tokens=2, model="m@e1"))
    high = fleet.send(2, chat(model="m@e0"), priority="high")
    fleet.run()
    assert high.at + high.e2e_s < normal[1].e2e_s


def test_a_pause_does_not_empty_the_queue():
    fleet = FleetModel([GPU], backend={"max_concurrency": 1})
    waiting = [fleet.send(0, chat()) for _ in range(5)]
    fleet.clock.at(0.1, lambda: fleet.router.catalog.targets[0].state.paused(0.1, retry_after_s=2.9))
    late = fleet.send(5, chat())
    fleet.run()
    assert [one.error for one in (*waiting, late)] == [None] * 6
    assert waiting[1].ttft_s > 3


def test_no_trial_is_made_with_a_request_whose_deadline_it_would_miss():
    fleet = FleetModel([GPU, CPU])
    offer(fleet, 0.2, 50, model="m@e1")
    offer(fleet, 0.2, 50, model="m@e0")
    assert offer(fleet, 1, 300, start=100, ttft_s=0.15).run().share("e1", 100) == 0


def test_a_full_queue_turns_away_the_last_in_line_not_the_last_to_come():
    fleet = FleetModel([GPU], backend={"max_concurrency": 1}, max_queue=1)
    _, low, high = (fleet.send(n / 100, chat(), priority=name) for n, name in enumerate(("normal", "low", "high")))
    fleet.run()
    assert (low.error.code, high.backend) == ("queue_full", "e0")


def test_round_robin_takes_turns():
    fleet = FleetModel([GPU, CPU, GPU], policy="round-robin")
    for n in range(30):
        fleet.send(n * 10, chat())
    assert Counter(one.backend for one in fleet.run().trips) == {"e0": 10, "e1": 10, "e2": 10}


def test_benchmark_traffic_does_not_change_the_typical_length():
    fleet = offer(FleetModel([GPU]), 2, 20, max_tokens=None)
    for n in range(20):
        fleet.send(30 + n * 30, chat(tokens=2000), source="bench")
    live = fleet.send(700, chat(tokens=2000))
    fleet.run()
    assert live.predicted_s < 2  # 2,000 tokens would take 25 s


def test_a_request_keeps_only_its_cheapest_candidates_and_the_chosen_one():
    names = [f"e{number}" for number in range(MAX_EXPLAINED + 8)]
    desk = Desk(config({"policy": "round-robin"}, **{name: {} for name in names}))
    for name in names[:8]:
        desk.submit(chat("word " * 5000, model=f"m@{name}"))
    for _ in names[8:]:  # After these, it is the turn of the busy backends again.
        desk.submit(chat(tokens=1)).finish()

    caller = desk.submit()
    kept = {candidate.target.id.backend for candidate in caller.decision.grounds.candidates}
    assert caller.backend == "e0" and len(kept) == MAX_EXPLAINED
    assert kept.intersection(names[:8]) == {"e0"}
