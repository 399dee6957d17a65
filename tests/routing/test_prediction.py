"""What is learned: rates, sizes and cached prefixes."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.routing.prediction.fit import Fit
from gateway.routing.prediction.prefix import MIN_BLOCKS, PrefixIndex, prefixes_of
from gateway.routing.prediction.workload import Workload
from tests.routing.support import request


def trained(rates, observations=200):
    rng, fit = random.Random(1), Fit((1.0, 1.0), jitter=0.001)
    for _ in range(observations):
        amounts = (rng.uniform(0, 1) / rates[0], rng.uniform(0, 1) / rates[1])
        fit.observe(amounts, (amounts[0] * rates[0] + amounts[1] * rates[1]) * rng.lognormvariate(0, 0.1))
    return fit


@pytest.mark.parametrize("rates", [(2, 0.5), (300, 40), (0.01, 0.2)])
def test_a_fit_finds_rates_far_from_its_priors(rates):
    assert trained(rates).rates == pytest.approx(rates, rel=0.1)


def test_a_fit_shrugs_off_two_outliers_but_follows_a_change():
    fit = trained((1, 1))
    fit.observe((1, 1), 40)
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
        workload.observe_prompt(
            request([{"type": "text", "text": "x" * chars}, *[image] * images]), 20 + chars // 2 + 1200 * images
        )
    demand = workload.demand(request([{"type": "text", "text": "x" * 1000}, image]))
    assert demand.prompt_tokens == pytest.approx(1720, rel=0.1)


@pytest.mark.parametrize("greeting_tokens", [2, 31, 250])
def test_the_template_around_a_greeting_does_not_change_the_size_of_a_long_prompt(greeting_tokens):
    workload = Workload()
    workload.observe_prompt(request("Hello"), greeting_tokens)
    assert workload.demand(request("x" * 40_000)).prompt_tokens == pytest.approx(10_000, rel=0.2)


@pytest.mark.parametrize("tokens", [2_000, 40_000])
def test_one_long_prompt_teaches_how_dense_the_text_is(tokens):
    workload = Workload()
    workload.observe_prompt(request("x" * 40_000), tokens)
    assert workload.demand(request("y" * 40_000)).prompt_tokens == pytest.approx(tokens, rel=0.2)


def test_output_length_is_learned_apart_for_limits_that_bind_and_limits_that_do_not():
    workload = Workload()
    for _ in range(30):
        workload.observe_output(request(tokens=50), 50)
        workload.observe_output(request(tokens=32_000), 700)
    lengths = {limit: workload.demand(request(tokens=limit)).output_tokens for limit in (60, 32_000, None, 5000, 9)}
    assert lengths == pytest.approx({60: 60, 32_000: 700, None: 700, 5000: 700, 9: 9})


@given(shared=st.integers(0, 200_000), extra=st.integers(1, 5000))
def test_a_prefix_match_is_never_too_long_and_never_much_too_short(shared, extra):
    index = PrefixIndex()
    index.add(prefixes_of("s" * shared + "a" * extra), 1)
    chars = index.match(prefixes_of("s" * shared + "b" * extra)).chars
    assert shared - max(256, shared // 16) <= chars <= shared


def test_the_prefix_index_is_bounded_and_forgets_the_oldest():
    index, prompts = PrefixIndex(), [prefixes_of(f"{n:5}" * 1000) for n in range(1000)]
    for blocks in prompts:
        index.add(blocks, 1)
    assert len(index) == MIN_BLOCKS
    assert (index.match(prompts[0]).chars, index.match(prompts[-1]).chars) == (0, prompts[-1].blocks[-1].end)
