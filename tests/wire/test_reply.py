import json
from math import nan

import pytest

from gateway.errors import BackendError
from gateway.wire.reply import ReplyReader
from gateway.wire.request import parse_request
from tests.support.fakes.server import USAGE, chunk

OPENING, END = chunk({"role": "assistant"}), chunk({}, "stop")


def reader_for(stream=True, **fields):
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": stream, **fields}
    return ReplyReader(parse_request("chat/completions", body, 0), streamed=stream)


def read(documents, reader=None):
    reader = reader or reader_for()
    return [json.loads(raw) for raw in reader.feed([json.dumps(one).encode() for one in documents]) + reader.end()]


def deltas(chunks):
    return [one["choices"][0]["delta"] for one in chunks]


def test_chunks_that_need_no_change_pass_byte_for_byte():
    chunks = [json.dumps(one, indent=1).encode() for one in (OPENING, chunk({"content": "é"}, new_field=1), END)]
    assert reader_for().feed(chunks) == chunks


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content"])
def test_reasoning_comes_under_both_names_and_counts_as_output(name):
    both = {"reasoning": "Hm", "reasoning_content": "Hm"}
    reader = reader_for()
    assert deltas(read([OPENING, chunk({name: "Hm"}), END], reader))[1] == both
    assert reader.outputs == 1
    [reply] = read([{"choices": [{"message": {name: "Hm"}, "finish_reason": "stop"}]}], reader_for(stream=False))
    assert both.items() <= reply["choices"][0]["message"].items()


@pytest.mark.parametrize("asked", [False, True])
@pytest.mark.parametrize("on_choice", [False, True])
def test_usage_is_always_read_and_sent_only_if_asked(asked, on_choice):
    usage = USAGE | {
        "prompt_tokens_details": {"cached_tokens": 4},
        "completion_tokens_details": {"reasoning_tokens": 1},
    }
    ending = [END | {"usage": usage}] if on_choice else [END, chunk({}, choices=[], usage=usage)]
    reader = reader_for(stream_options={"include_usage": asked})
    assert read([OPENING, *ending], reader) == [OPENING, END] + [chunk({}, choices=[], usage=usage)] * asked
    assert (reader.usage.prompt_tokens, reader.usage.completion_tokens, reader.usage.cached_tokens) == (7, 2, 4)


def test_running_usage_stays_on_each_chunk_if_asked():
    reader = reader_for(stream_options={"include_usage": True, "continuous_usage_stats": True})
    assert [one["usage"] for one in read([OPENING | {"usage": USAGE}, END | {"usage": USAGE}], reader)] == [USAGE] * 3


@pytest.mark.parametrize(
    "calls",
    [
        [{"index": 0, "id": "a"}, {"index": 0}, {"index": 1, "id": "b"}, {"index": 1}],
        [{"index": 41, "id": "a"}, {"index": 41}, {"index": 7, "id": "b"}, {"index": 7}],
        [{"id": "a"}, {}, {"id": "b"}, {"index": None}],
    ],
    ids=["from 0", "a process-wide counter", "no indexes"],
)
def test_tool_calls_are_numbered_from_0_and_finish_as_tool_calls(calls):
    _, *chunks, last = read([OPENING, *(chunk({"tool_calls": [call]}) for call in calls), END])
    assert [delta["tool_calls"][0]["index"] for delta in deltas(chunks)] == [0, 0, 1, 1]
    assert last["choices"][0]["finish_reason"] == "tool_calls"


def test_a_tool_call_that_was_cut_short_still_finishes_with_length():
    chunks = read([chunk({"tool_calls": [{"index": 0}]}), chunk({}, "length")])
    assert chunks[-1]["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize("role", [{}, {"role": "assistant"}], ids=["never sent", "always sent"])
def test_the_role_comes_first_and_once(role):
    chunks = read([chunk({"content": "a"} | role), chunk({"content": "b"} | role), END])
    assert deltas(chunks) == [{"content": "a", "role": "assistant"}, {"content": "b"}, {}]


def test_choices_open_in_index_order():
    def of(index, one):
        return one | {"choices": [one["choices"][0] | {"index": index}]}

    chunks = read([*(of(index, one) for one in (OPENING, END) for index in (2, 0, 1))], reader_for(n=3))
    assert [one["choices"][0]["index"] for one in chunks if "role" in one["choices"][0]["delta"]] == [0, 1, 2]


def test_a_reply_without_an_id_gets_one():
    chunks = [OPENING | {"id": None}, {"choices": END["choices"], "usage": USAGE}]
    [only] = {one["id"] for one in read(chunks, reader_for(stream_options={"include_usage": True}))}
    assert only.startswith("chatcmpl-")


@pytest.mark.parametrize(
    ("chunks", "problem"),
    [
        ([], "ended before"),
        ([OPENING, chunk({"content": "a"})], "ended before"),
        *(([OPENING, chunk({}, reason)], "broke off") for reason in ("abort", "cancel", "error")),
        ([[1]], "OpenAI's format"),
    ],
)
def test_a_broken_stream_is_a_failure(chunks, problem):
    with pytest.raises(BackendError, match=problem):
        read(chunks)


@pytest.mark.parametrize("usage", [{"prompt_tokens": -1}, {"completion_tokens": nan}, {"prompt_tokens": "many"}, [7]])
def test_counts_that_are_no_counts_are_dropped_and_the_reply_is_kept(usage):
    reader = reader_for()
    chunks = read([OPENING, chunk({"content": "a"}, "stop", usage=usage)], reader)
    assert chunks[-1]["choices"][0]["delta"]["content"] == "a"
    assert reader.usage is None


@pytest.mark.parametrize(
    ("last", "fields", "is_empty"),
    [
        (chunk({}, "stop"), {}, True),
        (chunk({"content": ""}, "length"), {}, True),
        (chunk({"reasoning": "Hm"}, "length"), {}, False),
        (chunk({}, "content_filter"), {}, False),
        (chunk({}, "length"), {"max_tokens": 1}, False),
    ],
)
def test_a_reply_is_empty_if_it_lacks_text_for_no_reason(last, fields, is_empty):
    reader = reader_for(**fields)
    read([OPENING, last], reader)
    assert reader.is_empty is is_empty


@pytest.mark.parametrize(
    ("data", "is_empty"),
    [([], True), ([{"embedding": []}], True), ([{"embedding": [-0.5]}], False), ([{"embedding": "AAAA"}], False)],
)
def test_embeddings_are_empty_without_a_vector(data, is_empty):
    reader = ReplyReader(parse_request("embeddings", {"model": "m", "input": "a"}, 0), streamed=False)
    reader.feed([json.dumps({"data": data}).encode()])
    assert reader.is_empty is is_empty
