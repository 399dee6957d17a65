"""The pieces that routing is made of, each on its own."""

import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.config.schema import Config
from gateway.routing.breaker import Breaker
from gateway.routing.catalog import Catalog
from gateway.routing.fit import Fit
from gateway.routing.prefix import MAX_BLOCKS, PrefixIndex, prefix_blocks
from gateway.routing.targets import BackendState
from gateway.routing.workload import Workload
from gateway.wire.request import parse_request
from testbed.fleet_model import FleetModel


def request(content="hi", **fields):
    return parse_request(
        "chat/completions", {"model": "m", "messages": [{"role": "user", "content": content}], **fields}, 0
    )


def trained(rates, observations=200):
    rng, fit = random.Random(1), Fit((1.0, 1.0), jitter=0.001)
    for _ in range(observations):
        amounts = (rng.uniform(0, 1) / rates[0], rng.uniform(0, 1) / rates[1])
        fit.observe(amounts, (amounts[0] * rates[0] + amounts[1] * rates[1]) * rng.lognormvariate(0, 0.1))
    return fit


@pytest.mark.parametrize("rates", [(2, 0.5), (300, 40), (0.01, 0.2)])
def test_a_fit_finds_rates_far_from_its_priors(rates):
    assert trained(rates).rates == pytest.approx(rates, rel=0.1)


def test_a_fit_shrugs_off_one_hiccup_but_follows_a_change():
    fit = trained((1, 1))
    fit.observe((1, 1), 40)
    assert fit.predict((1, 1)) < 2.5
    fit.observe((1, 1), 40)
    assert fit.predict((1, 1)) == pytest.approx(40, rel=0.2)


@given(st.lists(st.tuples(*[st.floats(0, 1e12)] * 3), max_size=30))
def test_a_fit_stays_finite_and_positive_whatever_it_sees(observations):
    fit = Fit((1.0, 0.001), jitter=0.01)
    for *amounts, total in observations:
        fit.observe(amounts, total)
    assert all(0 < rate < math.inf for rate in fit.rates)


def test_prompt_size_is_corrected_from_usage_media_included():
    workload, image = Workload(), {"type": "image_url", "image_url": {"url": "data:" + "A" * 9999}}
    for n in range(60):
        chars, images = 100 + 70 * n, n % 3
        workload.learn_prompt(
            request([{"type": "text", "text": "x" * chars}, *[image] * images]), 20 + chars // 2 + 1200 * images
        )
    demand = workload.demand(request([{"type": "text", "text": "x" * 1000}, image]))
    assert demand.prompt_tokens == pytest.approx(1720, rel=0.1)


def test_output_length_is_learned_apart_for_limits_that_bind_and_limits_that_do_not():
    workload = Workload()
    for _ in range(30):
        workload.learn_output(request(max_tokens=50), 50)
        workload.learn_output(request(max_tokens=32_000), 700)
    lengths = {limit: workload.demand(request(max_tokens=limit)).output_tokens for limit in (60, 32_000, None, 5000, 9)}
    assert lengths == pytest.approx({60: 60, 32_000: 700, None: 700, 5000: 700, 9: 9})


@given(shared=st.integers(0, 200_000), extra=st.integers(1, 5000))
def test_a_prefix_match_is_never_too_long_and_never_much_too_short(shared, extra):
    index = PrefixIndex()
    index.add(prefix_blocks(request("s" * shared + "a" * extra)), 1)
    chars = index.match(prefix_blocks(request("s" * shared + "b" * extra))).chars
    assert shared - max(256, shared // 16) <= chars <= shared


def test_the_prefix_index_is_bounded_and_forgets_the_oldest():
    index, prompts = PrefixIndex(), [prefix_blocks(request(f"{n:5}" * 1000)) for n in range(1000)]
    for blocks in prompts:
        index.add(blocks, 1)
    assert len(index) == MAX_BLOCKS
    assert (index.match(prompts[0]).chars, index.match(prompts[-1]).chars) == (0, prompts[-1][-1][0])


def test_a_breaker_lets_one_trial_through_and_waits_longer_each_time():
    breaker = Breaker()
    breaker.configure(failures=2, cooldown_s=1)
    breaker.failed(0)
    assert breaker.state(0) == "closed"
    breaker.failed(0)
    trials = []
    for now in range(40):
        if breaker.state(now) == "half-open":
            breaker.attempted(now)
            trials.append(now)
            assert breaker.state(now) == "open"
    assert trials == [1, 3, 7, 15, 23, 31, 39]
    breaker.reset()
    assert breaker.state(39) == "closed"


def test_a_whole_name_wins_over_splitting_and_a_model_over_a_checkpoint():
    def model(**checkpoints):
        return {"variants": {name: {"checkpoint": one, "backends": ["b"]} for name, one in checkpoints.items()}}

    models = {
        "m": model(big="other", small="m:q4", q4="w"),
        "m:big": model(v="w"),
        "other": model(v="x"),
        "m@b": model(v="y"),
    }
    config = Config.model_validate({"backends": {"b": {"kind": "vllm", "url": "b"}}, "models": models})
    catalog = Catalog(config, {"b": BackendState("b", config.backends["b"], lambda _: None)})
    expected = {
        "m:big": ["m:big:v@b"],
        "m:big@b": ["m:big:v@b"],
        "m@b": ["m@b:v@b"],
        "other": ["other:v@b"],
        "m:q4": ["m:small@b"],
        "w": ["m:q4@b"],
    }
    assert {name: [target.name for target in catalog.resolve(name).targets] for name in expected} == expected


ARRIVALS = st.tuples(
    st.floats(0, 3),
    st.integers(1, 60),
    st.booleans(),
    st.sampled_from(["high", "normal", "low"]),
    st.sampled_from([0.05, 1, math.inf]),
)


@settings(max_examples=60)
@given(st.lists(ARRIVALS, max_size=40), st.integers(0, 5), st.sampled_from(["predicted", "least-busy", "round-robin"]))
def test_limits_hold_and_every_place_is_given_back(arrivals, max_queue, policy):
    engines = [{"step": 0.01, "slots": 9}, {"step": 0.06, "slots": 9}]
    fleet = FleetModel(engines, backend={"max_concurrency": 2}, timeout_s=2, max_queue=max_queue, policy=policy)

    def check():
        assert all(len(state.ledger.open) <= 2 for state in fleet.states.values())
        assert len(fleet.scheduler.queue) <= max_queue

    for at, tokens, stream, priority, ttft_s in arrivals:
        fleet.send(at, request(max_tokens=tokens, stream=stream).body, ttft_s, priority=priority)
        fleet.at(at, check)
    fleet.run()
    assert not fleet.scheduler.queue
    assert not any(state.ledger.open for state in fleet.states.values())
