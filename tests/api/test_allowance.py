"""A key's rates, on a fake clock."""

import contextlib
from math import ceil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.api.allowance import Allowance, TokenEstimate
from gateway.errors import RateLimited
from gateway.wire.request import parse_request
from tests.routing.support import Desk, config, request
from tests.telemetry.support import record


def allowance_of(requests=None, tokens=None):
    allowance = Allowance()
    allowance.set_limits(0, requests, tokens)
    return allowance


def refusal(allowance, now, prompt=0, output=0):
    with pytest.raises(RateLimited) as raised:
        allowance.reserve(now, TokenEstimate(prompt, output))
    return raised.value


def tokens_spent(allowance, now):
    """Of a limit of 600, which refills at 10 a second."""
    try:
        allowance.reserve(now, TokenEstimate(600))
    except RateLimited as error:
        return round(error.retry_after_s * 10)
    return 0


def test_a_minute_s_worth_may_come_at_once_and_then_one_at_each_step():
    allowance = allowance_of(requests=6)
    for _ in range(6):
        allowance.reserve(100, TokenEstimate())
    error = refusal(allowance, 104)
    assert (error.status, error.code, error.retry_after_s) == (429, "requests_per_minute", pytest.approx(6))
    assert "`requests_per_minute` of 6" in error.message
    allowance.reserve(110, TokenEstimate())
    assert refusal(allowance, 110).retry_after_s == pytest.approx(10)


def test_a_refusal_names_the_limit_that_lasts_longer_and_takes_nothing_from_the_other():
    allowance = allowance_of(requests=2, tokens=600)
    allowance.reserve(0, TokenEstimate(600))
    assert {refusal(allowance, 0, 10).code for _ in range(5)} == {"tokens_per_minute"}
    allowance.reserve(1, TokenEstimate(10))
    assert refusal(allowance, 1, 10).code == "requests_per_minute"
    assert refusal(allowance, 1, 500).code == "tokens_per_minute"


def test_a_prompt_that_can_never_fit_is_not_told_to_wait():
    allowance = allowance_of(tokens=600)
    error = refusal(allowance, 0, prompt=601)
    assert (error.status, error.retry_after_s) == (413, None)
    assert "`tokens_per_minute`" in error.message
    assert allowance.reserve(0, TokenEstimate(10, 32_000)).tokens == 600


@pytest.mark.parametrize(
    ("finished", "spent"),
    [
        (record("ok", prompt=30, output=7), 37),
        (record("ok", prompt=30, output=900), 930),
        (record("ok", prompt=30, output=10**11), 6600),
        (record("ok"), 300),
        (record("cancelled", stream=True, prompt=90, output=5), 95),
        (record("cancelled", stream=True, took_s=5), 100),
        (record("cancelled", took_s=5), 200),
        (record("cancelled", took_s=12), 300),
        (record("cancelled", sent=False), 0),
        (record("backend_error"), 0),
        (record("backend_error", stream=True, prompt=90, output=5), 95),
        (record("client_error"), 0),
        (record("refused", error="deadline_exceeded"), 0),
        (record("refused", error="reply_too_large"), 300),
    ],
)
def test_a_reservation_is_settled_by_what_the_engine_did(finished, spent):
    allowance = allowance_of(tokens=600)
    allowance.reserve(finished.ended_at, TokenEstimate(100, 200)).settle(finished)
    assert tokens_spent(allowance, finished.ended_at) == spent


def test_only_a_request_that_a_backend_took_on_counts():
    allowance = allowance_of(requests=1)
    for finished in (record("refused"), record("refused", sent=False), record("client_error", sent=False), record()):
        allowance.reserve(0, TokenEstimate()).settle(finished)
    assert refusal(allowance, 0).retry_after_s == 60


def test_what_is_spent_stays_spent_when_the_limit_changes():
    allowance = allowance_of(tokens=6000)
    allowance.reserve(0, TokenEstimate(1000))
    allowance.set_limits(1, None, 600)
    assert tokens_spent(allowance, 1) == 900


@pytest.mark.parametrize(
    ("asked", "output"),
    [
        (request(tokens=500), 500),
        (request(tokens=500, n=3), 1500),
        (request(tokens=32_000), 1024),
        (request(tokens=None), 256),
        (parse_request("embeddings", {"model": "m", "input": "hi"}, 0), 0),
    ],
)
def test_the_estimate_of_a_reply_is_its_limit_unless_that_is_far_above_the_usual(asked, output):
    selection = Desk(config(e0={})).router.catalog.names.resolve("m")
    assert allowance_of(tokens=10**6).admit(0, asked, selection).estimate.output == output


ARRIVALS = st.lists(st.tuples(st.floats(0, 20), st.integers(1, 1000)), max_size=40)


@given(ARRIVALS, st.integers(1, 20))
def test_retry_after_is_neither_early_nor_late(arrivals, requests):
    allowance = allowance_of(requests, tokens=1000)
    now = 1e6
    for pause_s, tokens in arrivals:
        now += pause_s
        try:
            allowance.reserve(now, TokenEstimate(tokens))
        except RateLimited as error:
            if error.retry_after_s > 1:
                refusal(allowance, now + error.retry_after_s - 1, tokens)
            now += ceil(error.retry_after_s)
            allowance.reserve(now, TokenEstimate(tokens))


@given(ARRIVALS, st.integers(1, 1000))
def test_however_wrong_the_estimates_use_stays_within_one_request_of_the_rate(arrivals, estimate):
    allowance = allowance_of(tokens=1000)
    now, used = 0, 0
    for pause_s, tokens in arrivals:
        now += pause_s
        with contextlib.suppress(RateLimited):
            allowance.reserve(now, TokenEstimate(estimate)).settle(record(at=now, prompt=tokens, output=0))
            assert used <= 1000 + 1000 * now / 60
            used += tokens
