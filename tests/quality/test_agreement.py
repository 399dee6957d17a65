"""Reading tokens, judging them, and the intervals of the shares."""

import json
import math
import random

import pytest

from gateway.wire.chunks import DecodedMessage
from loadtests.quality.calls import Completion
from loadtests.quality.fidelity.agreement import judge, kl_divergence
from loadtests.quality.fidelity.figures import Tally, difference_interval, share, share_interval
from loadtests.quality.fidelity.replies import END, Reply, Token, ToolCall, read_reply
from loadtests.quality.fidelity.tool_calls import judge_calls
from tests.support.fakes.server import Fake


def tokens_read(content, listed, *, truncated=True):
    entries = [{"token": "", "bytes": list(piece), "logprob": -1} for piece in listed]
    document = json.dumps({"choices": [{"logprobs": {"content": entries}}]}).encode()
    message = DecodedMessage(content=content)
    reply = read_reply(Completion(message=message, truncated=truncated, prompt_tokens=1, document=document))
    return [token.text for token in reply.tokens]


def test_tokens_are_read_as_whole_characters_without_the_end_of_the_turn():
    assert tokens_read("a茶", [b"a", b"\xe8\x8c", b"\xb6"]) == ["a", "茶"]
    assert tokens_read("a茶", [b"a", b"", "茶".encode()]) == ["a", "茶"]
    assert tokens_read("a\ufffd", [b"a", b"\xe8\x8c"]) == ["a"]
    assert tokens_read("a", [b" a", b"\n", b"<|im_end|>"], truncated=False) == [" a", "\n"]
    assert tokens_read("a b", [b"a", b" b"], truncated=False) == ["a", " b"]
    assert tokens_read("a b", [b"token_id:1", b"token_id:2"]) == []


@pytest.mark.parametrize(
    ("text", "ended", "agreed"),
    [
        ("The sea", True, [True, True, True]),
        ("The sea", False, [True, True]),
        ("The sea is", False, [True, True, False]),
        ("The sky", False, [True, False]),
        ("The", True, [True, False]),
        ("A sea", True, [False]),
    ],
)
def test_a_reply_is_judged_up_to_its_first_difference(text, ended, agreed):
    verdicts = judge([Token("The"), Token(" sea"), END], Reply(text=text, ended=ended))
    assert [verdict.agreed for verdict in verdicts] == agreed


def test_a_longer_token_is_a_miss_and_half_a_character_is_none():
    there = Reply(text=" there", ended=False, tokens=[Token(" there")])
    assert [verdict.agreed for verdict in judge([Token(" the"), Token(" sea")], there)] == [False]
    assert [verdict.agreed for verdict in judge([Token("a"), Token(" आ")], Reply(text="a ", ended=False))] == [True]


def test_lists_that_share_no_token_diverge_widely():
    assert kl_divergence({"a": math.log(0.9), "b": -3}, {"x": math.log(0.9), "y": -7}) > 5


def test_the_divergence_of_the_likeliest_tokens_never_exceeds_the_true_one():
    rng = random.Random(1)
    for _ in range(200):
        weights = [[rng.random() ** 4 + 0.001 for _ in range(30)] for _ in range(2)]
        theirs, ours = ([weight / sum(side) for weight in side] for side in weights)
        listed = [
            {str(token): math.log(side[token]) for token in sorted(range(30), key=side.__getitem__)[-10:]}
            for side in (theirs, ours)
        ]
        true = sum(their * math.log(their / our) for their, our in zip(theirs, ours, strict=True))
        assert 0 <= kl_divergence(*listed) <= true


def test_longer_replies_that_tell_nothing_new_add_no_certainty():
    short = [Tally(10, 10), Tally(5, 10), Tally(9, 10), Tally(6, 10)] * 5
    long = [Tally(100 * hits, 100 * trials) for hits, trials in short]
    assert share_interval(long) == pytest.approx(share_interval(short), abs=0.005)


def test_a_miss_never_raises_the_interval():
    lows = [share_interval([Tally(31, 32)] * misses + [Tally(32, 32)] * (40 - misses)).low for misses in range(4)]
    assert lows[0] < 0.99
    assert max(lows) < lows[0] + 0.001


@pytest.mark.parametrize("usual", [0.8, 0.98])
def test_the_intervals_stay_in_range_and_hold_the_truth_about_95_times_in_100(usual):
    rng = random.Random(1)
    shares_held = 0
    differences_held = 0
    for _ in range(400):
        chances = [rng.betavariate(10 * usual, 10 * (1 - usual)) for _ in range(40)]
        ours, theirs = ([Tally(sum(rng.random() < p for _ in range(30)), 30) for p in chances] for _ in range(2))
        low, high = share_interval(ours)
        assert 0 <= low <= share(ours) <= high <= 1
        shares_held += low < usual < high
        low, high = difference_interval(ours, theirs)
        differences_held += low < 0 < high
    assert [shares_held, differences_held] == pytest.approx([380, 380], abs=14)


def test_calls_may_come_in_any_order_and_must_parse():
    tools = [{"type": "function", "function": {"name": "f"}}]
    first, second = ToolCall("f", '{"x": 1}'), ToolCall("f", '{"x": 2}')
    assert judge_calls([second, first], [first, second], tools).same
    assert not judge_calls([first, first], [first, second], tools).same
    assert not judge_calls([ToolCall("f", '{"x": 1')], [first], tools).valid
    assert not judge_calls([ToolCall("g", "{}")], [first], tools).valid
    assert judge_calls([], [], tools).valid is None


def test_a_schema_that_refers_to_an_address_is_not_fetched(rig):
    server = rig.enter_context(Fake())
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"$ref": f"{server.url}/schema"}}}]
    assert judge_calls([ToolCall("f", "{}")], [], tools).valid is False
    assert not server.received
