"""The ledger's arithmetic, at 20,000 prompt tokens a second and 10 ms a step."""

import pytest

from gateway.routing.prediction.cost import estimate
from gateway.routing.prediction.occupancy import Occupancy, Progress
from gateway.routing.prediction.prefix import NO_MATCH, Prefixes
from gateway.routing.prediction.speed import Speed
from gateway.routing.prediction.work import Rates, Work
from gateway.routing.prediction.workload import Demand
from gateway.routing.state.ledger import Ledger

SPEED = Speed()
SPEED.rates = Rates._make([0] * 7)._replace(prefill_token_s=1 / 20_000, step_s=0.01)


def send(ledger, now, prompt_tokens=0, output_tokens=100, streamed=True):
    demand = Demand(
        prompt_tokens=prompt_tokens,
        output_tokens=output_tokens,
        max_output_tokens=4 * output_tokens,
        prompt_chars=1,
        prefixes=Prefixes([]),
    )
    ticket = ledger.opened(now, demand, estimate(demand, NO_MATCH, Occupancy(), SPEED.rates), SPEED, streamed=streamed)
    ledger.batch_changed(now, len(ledger))
    return ticket


@pytest.mark.parametrize(("now", "backlog_s"), [(0.5, 1.5), (1, 1), (2, 0), (9, 0)])
def test_the_backlog_is_reckoned_from_the_prefill_rate(now, backlog_s):
    ledger = Ledger()
    send(ledger, 0, prompt_tokens=20_000)
    send(ledger, 0.5, prompt_tokens=20_000)
    assert ledger.backlog_s(now) == pytest.approx(backlog_s)
    assert ledger.prefilled(now).tokens == pytest.approx(40_000 - 20_000 * backlog_s)


@pytest.mark.parametrize("first_output_at", [0.1, 5])
def test_a_first_output_corrects_the_reckoning(first_output_at):
    ledger = Ledger()
    first = send(ledger, 0, prompt_tokens=20_000)
    send(ledger, 0, prompt_tokens=40_000)
    ledger.output_began(first_output_at, first)
    assert ledger.backlog_s(first_output_at) == pytest.approx(2)


def test_a_requests_start_is_timed_from_the_last_moment_that_was_observed():
    ledger = Ledger()
    first = send(ledger, 0, prompt_tokens=20_000)
    send(ledger, 0, prompt_tokens=40_000)
    ledger.output_began(0.7, first)
    third = send(ledger, 1.5, prompt_tokens=1000)
    assert third.prompt.since == 0.7
    assert third.start_work(third.prompt.prefill).prefill_tokens == 41_000


def test_a_prompt_that_is_refused_or_given_up_leaves_the_backlog():
    ledger = Ledger()
    send(ledger, 0, prompt_tokens=20_000)
    refused = send(ledger, 0, prompt_tokens=600_000)
    behind = send(ledger, 0, prompt_tokens=10_000)
    ledger.closed(0.25, refused, finished=False)
    assert ledger.backlog_s(0.25) == pytest.approx(1.25)
    assert behind.prompt.ahead.tokens == 20_000
    assert ledger.prefilled(9).tokens == 30_000


def test_a_plain_reply_shows_that_its_prompt_is_done():
    ledger = Ledger()
    plain = send(ledger, 0, prompt_tokens=200_000, streamed=False)
    send(ledger, 0, prompt_tokens=20_000)
    ledger.closed(2, plain, finished=True)
    assert ledger.backlog_s(2) == pytest.approx(1)


def test_an_empty_ledger_has_no_backlog_and_no_slowdown():
    ledger = Ledger()
    ledger.closed(0, send(ledger, 0, prompt_tokens=20_000), finished=False)
    assert ledger.backlog_s(0) == 0
    assert ledger.progress(100) == Progress()


def test_the_means_are_those_of_the_open_requests():
    ledger = Ledger()
    send(ledger, 0, prompt_tokens=20_000)
    send(ledger, 0, prompt_tokens=40_000)
    ledger.closed(0, send(ledger, 0, prompt_tokens=99_000), finished=False)
    assert ledger.mean_context_tokens == 30_050
    assert ledger.mean_prefill_per_step_s == pytest.approx(1.5 / 100)


def test_a_requests_decoding_counts_the_batch_and_the_prefills_that_it_met():
    ledger = Ledger()
    ticket = send(ledger, 0, prompt_tokens=950)
    ledger.output_began(1, ticket)
    send(ledger, 2, prompt_tokens=350)
    send(ledger, 5, prompt_tokens=9000)  # This one comes too late to hold it up.
    # It was alone for 1 s, and beside a context of 400 tokens for 3 s.
    assert ticket.decode_work(101, ledger.totals(5), ledger.prefilled(5)) == Work(
        prefill_tokens=350,
        attention_pairs=350 * 175,
        steps=100,
        sequence_steps=100 * 1.75,
        context_steps=100 * (1000 + 0.75 * 400),
    )


@pytest.mark.parametrize("output_tokens", [0.5, 1, 101])
@pytest.mark.parametrize("has_output", [False, True])
@pytest.mark.parametrize("now", [1, 1.2, 5])
def test_a_tickets_seconds_are_those_of_its_work(output_tokens, has_output, now):
    ledger = Ledger()
    send(ledger, 1, prompt_tokens=2000)
    ticket = send(ledger, 1, prompt_tokens=950)
    ticket.speed = Speed()  # None of its rates is 0.
    send(ledger, 1, prompt_tokens=9000)
    if has_output:
        ledger.output_began(min(now, 1.2), ticket)
    so_far = (output_tokens, ledger.totals(now), ledger.prefilled(now))
    assert ticket.whole_s(*so_far) == pytest.approx(ticket.speed.rates.seconds_for(ticket.whole_work(*so_far)))


@pytest.mark.parametrize(("chunks", "remaining"), [(0, 100), (30, 70), (100, 50), (250, 50)])
def test_a_stream_that_outruns_its_expected_length_is_given_half_as_much_again(chunks, remaining):
    ledger = Ledger()
    send(ledger, 0).output_reached(chunks)
    assert ledger.progress(0).remaining_tokens == [remaining]


# With a grace of 0.1 s, the lateness is (elapsed + 0.1) / (explained + 0.1). The start explains half a step.
@pytest.mark.parametrize(
    ("streamed", "chunks", "now", "slowdown"),
    [
        (True, 0, 0.001, 1),
        (True, 0, 0.95, 1.05 / 0.105),
        (True, 0, 1000, 30),
        (True, 100, 0.5, 1),
        (True, 100, 2.11, 2.21 / 1.105),
        (False, 0, 2.9, 1),  # A plain request that is alone may be three times as long as expected.
        (False, 0, 6.09, 6.19 / (0.105 + 2.99)),
    ],
)
def test_the_slowdown_is_the_time_so_far_over_the_time_that_is_explained(streamed, chunks, now, slowdown):
    ledger = Ledger()
    send(ledger, 0, streamed=streamed).output_reached(chunks)
    assert ledger.progress(now).slowdown == pytest.approx(slowdown)
    assert ledger.is_stuck == (slowdown == 30)


def test_a_late_request_does_not_speak_for_an_engine_that_has_since_finished_a_newer_one():
    ledger = Ledger()
    send(ledger, 0)
    assert ledger.progress(50).slowdown == pytest.approx(30)
    ledger.closed(50, send(ledger, 50), finished=True)
    assert ledger.progress(51).slowdown == 1
