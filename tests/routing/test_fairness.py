"""Keys that flood a simulated fleet on the fake clock, with the traffic and the bars of benchmarks/fairness.py."""

from functools import cache

import pytest

from benchmarks import fairness
from benchmarks.fairness import BATCH, CHAT, LONG, PROMPT_HEAVY, SHORT, USUAL, Run, Sender, arrivals, body_of
from gateway.routing.job import Tenant
from testbed.fleet_model import FleetModel
from tests.routing.support import chat

ENGINE = {
    "slots": fairness.SLOTS,
    "step": fairness.STEP_S,
    "per_seq": fairness.PER_SEQ_S,
    "prefill_rate": fairness.PREFILL_RATE,
}
UNTIL = fairness.WARM_UP_S + 30
KNOWN_FROM = {
    "config": {"backend": {"max_concurrency": fairness.SLOTS}},
    "gauges": {},
    "hidden": {"gauges": False},
}


def of_unknown_length(request):
    """The engine ends the reply by itself, so the gateway's estimate is the same for every key."""
    body = body_of(request)
    body["messages"][0]["content"] += f"#{body.pop('max_tokens')}"
    return body


@cache
def play(*senders, slots="config", body=body_of):
    fleet = FleetModel([ENGINE] * fairness.ENGINES, max_queue=60, **KNOWN_FROM[slots])
    trips = []
    for sender in senders:
        for request in arrivals(sender, UNTIL, seed=1, begins_gently=slots != "config"):
            trips.append((request, fleet.send(request.at, body(request), tenant=Tenant(sender.key, sender.share))))
    fleet.run()
    for request, trip in trips:
        request.ttft_s = trip.ttft_s
        request.ended_at = trip.at + trip.e2e_s
    return Run([request for request, _ in trips], UNTIL)


@pytest.mark.slow
@pytest.mark.parametrize("slots", KNOWN_FROM)
def test_a_light_key_waits_at_most_one_turnover_beside_a_flood_and_the_fleet_stays_as_busy(slots):
    idle, alone, both = play(CHAT), play(BATCH), play(BATCH, CHAT, slots=slots)
    assert both.ttft_p95_s("chat") <= idle.ttft_p95_s("chat") + alone.turnover_s()
    assert both.tokens_per_s() == pytest.approx(alone.tokens_per_s(), rel=0.05)


@pytest.mark.slow
def test_a_key_alone_gets_the_whole_fleet_however_small_its_share():
    alone = play(BATCH._replace(share=0.001))
    assert alone.engine_s() == pytest.approx(fairness.ENGINES * (UNTIL - fairness.WARM_UP_S), rel=0.03)


@pytest.mark.parametrize(
    ("large", "small", "body"),
    [
        pytest.param(SHORT, LONG, body_of, marks=pytest.mark.slow),
        pytest.param(USUAL, PROMPT_HEAVY, body_of, marks=pytest.mark.slow),
        pytest.param(USUAL, LONG, of_unknown_length, marks=pytest.mark.slow),
        (LONG, USUAL, of_unknown_length),
    ],
)
def test_shares_of_3_and_1_divide_the_engines_time_whatever_the_sizes(large, small, body):
    run = play(Sender("large", 1.5, large, share=3), Sender("small", 1.5, small), body=body)
    assert run.engine_s("large") / run.engine_s("small") == pytest.approx(3, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("slots", ["gauges", "hidden"])
def test_shares_hold_where_the_slots_are_learned(slots):
    run = play(Sender("large", 1.5, USUAL, share=3), Sender("small", 1.5, PROMPT_HEAVY), slots=slots)
    assert run.engine_s("large") / run.engine_s("small") == pytest.approx(3, rel=0.1)


def test_the_learned_limit_of_a_shared_engine_is_still_disproved():
    fleet = FleetModel([{"step": 0.1, "slots": 2}], max_queue=4)
    for number in range(480):
        fleet.send(number / 4, chat(tokens=10), tenant=Tenant(f"key-{number % 2}"))
    fleet.change(30, "e0", {"slots": 100})
    fleet.run()
    assert any(trip.ttft_s > 1 for trip in fleet.between(20, 30))
    assert all(trip.ttft_s < 0.3 for trip in fleet.between(110))


def test_a_burst_on_an_engine_that_is_only_slow_to_start_teaches_no_limit():
    fleet = FleetModel([{"step": 0.3}], gauges=False)
    for number in range(300):
        fleet.send(number // 100 * 2, chat(tokens=1 + number % 9), tenant=Tenant(f"key-{number % 2}"))
    fleet.run()
    assert fleet.router.catalog.backends["e0"].state.capacity.source is None
