"""The explanation of records that are made by hand. tests/console/test_why.py stages the causes for real."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from gateway.routing.prediction.work import Rates
from gateway.telemetry.recent import KEPT, RecentRequests
from gateway.telemetry.recent_prompts import SharedPrefix
from gateway.telemetry.record import Journey
from gateway.telemetry.why.breakdown import breakdown_of
from gateway.telemetry.why.causes import seconds_by_cause
from gateway.telemetry.why.summary import summarize
from tests.telemetry.support import record

# It prefills 1,000 tokens a second, and writes 100.
RATES = Rates._make([0.0] * len(Rates._fields))._replace(prefill_token_s=0.001, step_s=0.01)
SEEN = {"share_sent_before": 1, "prefilled_before": SharedPrefix("earlier", 4000, "e0")}


def request(start_s, decode_s=0.0, *, prompt=10, cached=0, output=1, stream=True, cold=False, others=0, **facts):
    made = record(took_s=start_s + decode_s, stream=stream, prompt=prompt, cached=cached, output=output)
    attempt = made.journey.last_attempt
    usual = {"rates": RATES, "is_measured": True, "is_streamed": stream, "first_output_at": start_s if stream else None}
    usual |= {"others_at_start": others, "others_later": others}
    attempt = replace(attempt, estimate=replace(attempt.estimate, cold_start_s=15 * cold), **usual | facts)
    return replace(made, journey=replace(made.journey, last_attempt=attempt))


@pytest.mark.parametrize(
    ("made", "cause", "words"),
    [
        (request(0.02), None, "It took 20 ms, and nothing held it up."),
        (request(0.02, 5, output=500), "reply", "a long reply of 500 tokens"),
        (request(0.02, 6, output=500, others=3), "reply", "a long reply"),
        (request(0.02, 20, output=500, others=30), "busy_engine", "about 30 other requests"),
        (request(0.02, 30, output=500), "unknown", "slower than usual"),
        (request(4, prompt=4000, **SEEN), "lost_cache", "into a lost prefix cache"),
        (request(5, prompt=4000, others=3, **SEEN), "lost_cache", "about 4,000 tokens"),
        (request(4, prompt=4000, cached=4000, others=3, **SEEN), "busy_engine", "busy engine"),
        (request(4, prompt=4000, cached=None, **SEEN), "lost_cache", "probably"),
        (request(4, prompt=4000, cached=None, stream=False, **SEEN), "lost_cache", "probably"),
        (request(4, prompt=4000, cached=None, others=3, **SEEN), "unknown", "does not report"),
        (request(40, prompt=4000, cached=None, others=3, **SEEN), "busy_engine", "busy engine"),
        (request(20, prompt=2000, others_later=3, **SEEN), "lost_cache", "20.0 s went into a lost prefix cache"),
        (request(20, prompt=2000, others=1, **SEEN), "unknown", "do not account for"),
        (request(4, prompt=4000, cached=None, share_sent_before=1), "prompt", "4,000 uncached tokens"),
        (replace(request(0.02), e2e_s=3, receiving_s=2.9), "slow_sender", "2.9 s went into receiving"),
        (replace(request(0.02), e2e_s=3), "gateway", "3.0 s went into the gateway itself"),
        (replace(record(took_s=4), journey=Journey(queue_s=4, outage_wait_s=3)), "outage", "3.0 s went into waiting"),
        (request(90, prompt=20_000, cold=True, is_measured=False), "unknown", "loaded the model too"),
        (request(9, cold=True), "cold_load", "9.0 s went into a cold load"),
        (request(9, 1, output=100, cold=True, stream=False), "cold_load", "9.0 s went into a cold load"),
        (request(9, 1, output=100, cold=True, stream=False, is_measured=False), "unknown", "not been measured"),
        (request(9, is_measured=False), "unknown", "not been measured"),
        (request(9, prompt=900, output=200, stream=False, is_measured=False), "unknown", "not been measured"),
        (request(9, output=None, stream=False, is_length_unknown=True), "unknown", "shows no progress"),
        (request(2, 3.5, prompt=2000, output=150, reader_wait_s=2.1), "slow_reader", ", and 2.0 s into prefilling"),
    ],
)
def test_the_sentence_names_the_cause(made, cause, words):
    summary = summarize(made, breakdown_of(made))
    assert (summary.cause, words in summary.sentence) == (cause, True), summary.sentence


def test_a_slow_request_outlasts_the_quick_ones_after_it():
    recent = RecentRequests(lambda _id: [])
    recent.add(replace(record(took_s=9), id="slow"))
    recent.add(replace(record(took_s=1), id="quick"))
    for _ in range(KEPT):
        recent.add(record())
    assert recent.find("slow", None) and not recent.find("quick", None)


seconds = st.floats(0, 1000)
tokens = st.none() | st.integers(0, 100_000)
flags = dict.fromkeys(("stream", "cold", "is_measured", "has_failed", "is_length_unknown"), st.booleans())


@given(st.builds(request, seconds, seconds, prompt=tokens, cached=tokens, output=tokens, others=seconds, **flags))
def test_the_parts_and_the_causes_each_add_up_to_the_whole(made):
    parts = breakdown_of(made)
    for shares in (astuple(parts), seconds_by_cause(parts, made.journey.last_attempt).values()):
        assert min(shares) > -1e-9 and sum(shares) == pytest.approx(made.e2e_s, abs=1e-9)
    assert parts.gateway_s < 1e-9, "all of this request's time was in the engine"
    assert summarize(made, parts).sentence.endswith(".")
