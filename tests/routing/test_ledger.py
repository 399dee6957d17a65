"""The ledger's arithmetic, at the prior speed: 20,000 prompt tokens a second, and 10.5 ms a step for one request."""

from math import e

import pytest

from gateway.routing.prediction.cost import estimate
from gateway.routing.prediction.occupancy import Occupancy, Progress
from gateway.routing.prediction.prefix import NO_MATCH
from gateway.routing.prediction.speed import Speed
from gateway.routing.prediction.work import Work
from gateway.routing.prediction.workload import Demand
from gateway.routing.state.ledger import Ledger


def send(ledger, now, prompt_tokens=0, output_tokens=100, streamed=True):
    demand = Demand(
        prompt_tokens=prompt_tokens,
        output_tokens=output_tokens,
        max_output_tokens=4 * output_tokens,
        prompt_chars=1,
        blocks=[],
    )
    speed = Speed()
    ticket = ledger.opened(
        now, demand, estimate(demand, NO_MATCH, Occupancy(), speed.rates, 0), speed, streamed=streamed
    )
    ledger.batch_changed(now, len(ledger))
    return ticket


@pytest.mark.parametrize(("now", "tokens"), [(0.5, 30_000), (1, 20_000), (2, 0), (9, 0)])
def test_the_backlog_is_worked_off_at_the_prefill_rate(now, tokens):
    ledger = Ledger()
    send(ledger, 0, prompt_tokens=20_000)
    send(ledger, 0.5, prompt_tokens=20_000)
    assert ledger.backlog_tokens(now) == pytest.approx(tokens)


def test_an_empty_ledger_has_no_backlog_and_no_slowdown():
    ledger = Ledger()
    ledger.closed(send(ledger, 0, prompt_tokens=20_000), finished=False)
    assert ledger.backlog_tokens(0) == 0
    assert ledger.progress(100) == Progress()


@pytest.mark.parametrize(("now", "share"), [(0, 0.2), (5, 0.2 / e)])
def test_a_second_of_prefill_is_a_fifth_of_the_last_five_and_then_fades(now, share):
    ledger = Ledger()
    send(ledger, 0, prompt_tokens=20_000)
    assert ledger.prefill_share(now) == pytest.approx(share)


def test_a_requests_decoding_counts_the_batch_and_the_prefills_that_it_met():
    ledger = Ledger()
    ticket = send(ledger, 0, prompt_tokens=700)
    ticket.output_began(ledger.totals(1))
    send(ledger, 2, prompt_tokens=300)
    # It was alone for 1 s and one of two for 3 s, so the mean batch was 1.75.
    assert ticket.decode_work(101, ledger.totals(5)) == Work(prefill_tokens=300, steps=100, sequence_steps=175)


@pytest.mark.parametrize(("chunks", "remaining"), [(0, 100), (30, 70), (100, 50), (250, 50)])
def test_a_stream_that_outruns_its_expected_length_is_given_half_as_much_again(chunks, remaining):
    ledger = Ledger()
    send(ledger, 0).output_reached(chunks)
    assert ledger.progress(0).remaining_tokens == [remaining]


# With a grace of 0.1 s, the lateness is (elapsed + 0.1) / (explained + 0.1). The start explains 5 + 10.5 ms.
@pytest.mark.parametrize(
    ("streamed", "chunks", "now", "slowdown"),
    [
        (True, 0, 0.01, 1),
        (True, 0, 1.055, 1.155 / 0.1155),
        (True, 0, 1000, 30),
        (True, 100, 0.5, 1),
        (True, 100, 2.231, 2.331 / 1.1655),
        (False, 0, 3, 1),  # A plain request that is alone may be three times as long as expected.
        (False, 0, 6.41, 6.51 / (0.1155 + 299 * 0.0105)),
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
    ledger.closed(send(ledger, 50), finished=True)
    assert ledger.progress(51).slowdown == 1
