import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadtests.client.bad_replies import BadReply, ErrorReply
from loadtests.client.stream import TimedReply
from loadtests.records.measurement import Measurement


def event(delta=None, finish=None, **fields):
    choices = [{"delta": delta or {}, "finish_reason": finish}] if delta or finish else []
    return f"data: {json.dumps({'choices': choices, **fields}, ensure_ascii=False)}\r\n\r\n".encode()


def thinking_reply(key):
    usage = {"prompt_tokens": 20, "completion_tokens": 11, "prompt_tokens_details": {"cached_tokens": 16}}
    return [
        (0.1, event({"role": "assistant", "content": "", key: None})),
        (0.2, b": keep-alive\n\n"),
        (0.5, event({key: "Let me see"})),
        (0.8, event({"content": "Où, "})),
        (1.4, event({"content": "alors?"}, "length")),
        (1.5, event(usage=usage) + b"data: [DONE]\n\n"),
    ]


def read(pieces, end_s=1.5):
    reply, record = TimedReply(), Measurement(target="t", ok=True)
    for now_s, data in pieces:
        reply.feed(data, now_s)
    reply.end(end_s)
    reply.measure(record, end_s)
    return reply, record


@pytest.mark.parametrize("key", ["reasoning", "reasoning_content"])
def test_reasoning_is_the_first_token_and_usage_counts_the_tokens(key):
    _, record = read(thinking_reply(key))
    assert (record.ttft_s, record.first_answer_s, record.e2e_s, record.tpot_s) == (0.5, 0.8, 1.5, 0.1)
    assert record.gaps_s == [0.3, 0.6]
    assert (record.prompt_tokens, record.cached_tokens, record.output_tokens) == (20, 16, 11)


@given(st.integers(1, 200))
def test_it_reads_the_same_however_the_bytes_are_divided(size):
    data = b"".join(data for _, data in thinking_reply("reasoning"))
    reply, record = read([(1, data[start : start + size]) for start in range(0, len(data), size)])
    assert (reply.answer, record.output_tokens, len(record.gaps_s)) == ("Où, alors?", 11, 2)


def test_a_tool_call_is_output_and_no_usage_means_no_token_figures():
    _, record = read([(0.3, event({"tool_calls": [{"index": 0}]}, "tool_calls"))])
    assert (record.ttft_s, record.first_answer_s, record.output_tokens, record.tpot_s) == (0.3, 0.3, None, None)


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (b"data: [DONE]\n\n", "without a finish reason"),
        (b'data: {"error": {"message": "out of\\nmemory"}}\n\ndata: [DONE]\n\n', "out of memory"),
        (b'data: {"object": "error", "message": "queue full"}\n\n', "queue full"),
        (b'{"error": "no prefix"}', "no prefix"),
        (event(finish="abort"), "abort"),
        (event(finish="cancel"), "finished with `cancel`"),
        (event(finish="error"), "finished with `error`"),
        (b"data: <html>\n\n", "not a chat completion chunk"),
    ],
)
def test_a_stream_that_goes_wrong_is_a_failure(ending, message):
    with pytest.raises(BadReply, match=message):
        read([(0.1, event({"content": "So"})), (0.2, ending)])


@pytest.mark.parametrize(
    ("body", "stored"),
    [
        ({"error": {"message": "my words", "code": "too_long", "type": "bad_request"}}, "HTTP 400: too_long"),
        ({"object": "error", "message": "my words", "code": 400, "type": "BadRequest"}, "HTTP 400: BadRequest"),
        ({"error": {"message": "my words", "code": "my words"}}, "HTTP 400"),
        ({"detail": [{"input": "my words"}]}, "HTTP 400"),
        ("my words", "HTTP 400"),
    ],
)
def test_an_error_about_a_private_prompt_keeps_only_its_code(body, stored):
    error = ErrorReply("HTTP 400", json.dumps(body).encode())
    assert error.describe(private=True) == stored
    assert "my words" in error.describe(private=False)


@pytest.mark.parametrize("private", [True, False])
@pytest.mark.parametrize("padding", [0, 270, 280])
def test_a_key_that_a_server_quotes_is_not_stored_even_in_part(monkeypatch, private, padding):
    key = "sk_secret_0123456789"
    monkeypatch.setenv("PACELINE_API_KEY", key)
    body = {"error": {"message": f"{'x' * padding} Bearer {key} is spent", "code": key}}
    stored = ErrorReply("HTTP 429", json.dumps(body).encode()).describe(private=private)
    assert stored.startswith("HTTP 429: ")
    assert "sk_" not in stored
