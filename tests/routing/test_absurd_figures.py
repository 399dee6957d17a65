"""An engine's absurd figures, and a client's unusual request, must not spoil the predictions for others."""

from math import inf, nan

import pytest

from gateway.routing.job import Job
from gateway.routing.prediction.mean import MovingMean
from gateway.wire.chunks import PromptDetails, Usage
from gateway.wire.gauges import Load
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import parse_request
from testbed.fleet_model import FleetModel
from tests.routing.support import GPU, Caller, Desk, chat, config, offer

PROMPT = "word " * 400
ORDINARY = chat(PROMPT, tokens=None, stream=False)
TRUE_USAGE = Usage(400, 50)


def serve(desk, body=ORDINARY, usage=TRUE_USAGE, seconds=1.0, endpoint="chat/completions"):
    """Returns the time that was predicted. The reply has about four bytes for each true token."""
    caller = Caller(desk.router, Job(parse_request(endpoint, dict(body), 0)))
    desk.now += seconds
    desk.router.succeeded(caller.job, usage, reply_bytes=400 * seconds)
    desk.router.closed(caller.job)
    return caller.decision.ticket.estimate.finish_s


@pytest.fixture
def desk():
    """Its one target has learned that an ordinary request takes a second."""
    desk = Desk(config(a={}))
    for _ in range(30):
        serve(desk)
    return desk


def assert_unspoiled(desk):
    ticket = desk.submit(dict(ORDINARY)).decision.ticket
    assert ticket.estimate.finish_s == pytest.approx(1, rel=0.15)
    assert (ticket.demand.prompt_tokens, ticket.demand.output_tokens) == pytest.approx((400, 50), rel=0.1)


@pytest.mark.parametrize(
    "usage",
    [
        Usage(10**9, 50),
        Usage(1, 50),
        Usage(400, 10**9),
        Usage(400, 5000),
        Usage(0, 0),
        Usage(400, 50, PromptDetails(10**9)),
        Usage(400, 10**9, None, {"reasoning_tokens": 10**9}),
    ],
)
def test_absurd_usage_is_ignored_however_often_it_comes(desk, usage):
    for _ in range(10):
        serve(desk, usage=usage)
    assert_unspoiled(desk)


@pytest.mark.parametrize(
    ("fields", "usage", "seconds"),
    [
        ({"ignore_eos": True, "max_tokens": 20_000}, Usage(400, 20_000), 400),
        ({"min_tokens": 20_000}, Usage(400, 20_000), 400),
        ({"max_tokens": 2**31 - 1}, TRUE_USAGE, 1),
        ({"n": 8}, Usage(400, 400), 1.5),
    ],
)
def test_unusual_requests_leave_the_predictions_for_ordinary_ones(desk, fields, usage, seconds):
    for _ in range(3):
        serve(desk, ORDINARY | fields, usage, seconds)
    assert_unspoiled(desk)


@pytest.mark.parametrize(
    ("endpoint", "fields"),
    [
        ("embeddings", {"input": PROMPT}),
        ("rerank", {"query": "q", "documents": [PROMPT]}),
        ("tokenize", {"prompt": "x"}),
    ],
)
def test_requests_that_generate_nothing_do_not_teach_a_model_that_generates(desk, endpoint, fields):
    for _ in range(50):
        serve(desk, {"model": "m"} | fields, Usage(900), seconds=0.01, endpoint=endpoint)
    assert desk.backend("a").targets[0].state.speed.observations == 30
    assert_unspoiled(desk)


def test_a_model_that_only_embeds_learns_from_that():
    desk = Desk(config(a={}))
    predicted_s = [serve(desk, {"model": "m", "input": PROMPT}, Usage(400), endpoint="embeddings") for _ in range(9)]
    assert predicted_s[-1] == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize(
    "body", [chat("word " * 100_000), chat("write #20000", tokens=None), chat(tokens=25_000, ignore_eos=True)]
)
def test_one_enormous_request_does_not_cost_its_replica_the_traffic(body):
    fleet = offer(FleetModel([GPU, GPU]), rate=3, seconds=20, max_tokens=None)
    fleet.send(20, body | {"model": "m@e0"})
    offer(fleet, rate=8, seconds=10, start=500, seed=8, max_tokens=None).run()
    assert fleet.share("e0", 500) == pytest.approx(0.5, abs=0.15)
    assert all(trip.predicted_s < 3 for trip in fleet.between(500))


@pytest.mark.parametrize("figure", [-3, 0, 10**30, nan, inf, 2.5, True])
def test_absurd_limits_count_as_unknown(desk, figure):
    probe = Probe({"m": ServedModel(context=figure)}, slots=figure, load=Load(0, cache_tokens=figure))
    desk.router.probed(desk.backend("a"), probe)
    capacity = desk.backend("a").state.capacity
    assert (capacity.limit, capacity.cache_tokens, desk.backend("a").targets[0].context) == (inf, inf, None)
    assert_unspoiled(desk)


@pytest.mark.parametrize("figure", [-3, 10**400, nan, "8"])
def test_absurd_gauges_count_as_unknown(desk, figure):
    for load in (Load(figure), Load(0, waiting=figure, cache_usage=figure)):
        desk.router.probed(desk.backend("a"), Probe({"m": ServedModel()}, load=load))
    assert desk.backend("a").state.last_probe.load == Load(0)
    assert_unspoiled(desk)


def test_one_wild_reading_of_a_gauge_is_soon_forgotten_but_a_lasting_load_is_believed(desk):
    def foreign_after(*readings):
        for running in readings:
            desk.router.probe_began(desk.backend("a"))
            desk.router.probed(desk.backend("a"), Probe({"m": ServedModel()}, load=Load(running)))
        return desk.backend("a").state.capacity.foreign_requests

    assert foreign_after(15_000, 0, 0, 0, 0, 0) <= 1
    assert foreign_after(*[500] * 10) == pytest.approx(500, rel=0.05)


def test_a_capped_mean_shrugs_off_a_freak_value_but_follows_a_change():
    mean = MovingMean(100, window=20, prior_weight=20)
    mean.add_capped(10**9)
    assert mean.value == 175
    for _ in range(60):
        mean.add_capped(10_000)
    assert mean.value == pytest.approx(10_000, rel=0.1)
