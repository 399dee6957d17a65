"""The translators under arbitrary requests, and arbitrary replies divided in arbitrary ways."""

import contextlib
import copy
import itertools
import json

import msgspec
import pytest
from anthropic.types import RawMessageStreamEvent
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from gateway.api.formats.base import Format
from gateway.api.formats.chat_request import ChatBuilder, text_part
from gateway.api.formats.messages import Messages
from gateway.api.formats.responses import Responses
from gateway.errors import BackendError, ClientError
from tests.api.scripted import assembled, call, chunks_of

SOURCE = {"type": "base64", "media_type": "image/png", "data": "AA"}
TOOL = {"type": "function", "name": "f", "parameters": {}}
VALID = {
    Format: {
        "model": "m",
        "messages": [{"role": "user", "content": [{"type": "text", "text": "a"}], "tool_calls": [], "reasoning": "r"}],
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 1,
        "n": 1,
        "reasoning_effort": "low",
        "chat_template_kwargs": {},
    },
    Messages: {
        "model": "m",
        "max_tokens": 1,
        "system": [{"type": "text", "text": "s"}],
        "messages": [
            {"role": "user", "content": [{"type": "image", "source": SOURCE}, {"type": "document", "source": SOURCE}]},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "t"}, {"type": "text", "text": "a"}]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "r"}]},
        ],
        "stop_sequences": ["x"],
        "tools": [{"name": "f", "input_schema": {}}],
        "tool_choice": {"type": "tool", "name": "f"},
        "thinking": {"type": "enabled"},
        "chat_template_kwargs": {},
        "output_config": {"format": {"type": "json_schema", "schema": {}}},
    },
    Responses: {
        "model": "m",
        "instructions": "s",
        "input": [
            {"role": "user", "content": [{"type": "input_image", "image_url": "u"}]},
            {"type": "reasoning", "summary": [{"text": "t"}]},
            {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
            {"type": "custom_tool_call_output", "call_id": "1", "output": "r"},
            {"type": "additional_tools", "tools": [{"type": "custom", "name": "c"}]},
        ],
        "tools": [TOOL, {"type": "namespace", "name": "n", "tools": [TOOL]}],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [TOOL]},
        "reasoning": {"effort": "low", "summary": "auto"},
        "text": {"format": {"type": "json_schema", "name": "o", "schema": {}}},
        "max_output_tokens": 1,
    },
}
WORDS = st.sampled_from(["", "type", "text", "message", "custom", "system", "id", "function"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)
TEXT = st.text(min_size=1, max_size=6)
MESSAGES_EVENT, RESPONSES_EVENT = TypeAdapter(RawMessageStreamEvent), TypeAdapter(ResponseStreamEvent)


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def damage(data, document):
    document = copy.deepcopy(document)
    for _ in range(data.draw(st.integers(1, 2))):
        spots = list(places(document))
        holder, key = spots[data.draw(st.integers(0, len(spots) - 1))]
        if data.draw(st.booleans()):
            holder[key] = data.draw(JSON)
        else:
            del holder[key]
    return document


def events_in(stream):
    return [json.loads(line[6:]) for line in stream.split(b"\n") if line.startswith(b"data: ")]


@pytest.mark.parametrize("kind", VALID)
def test_the_requests_to_be_damaged_are_valid(kind):
    assert kind().read("chat/completions", copy.deepcopy(VALID[kind]), 1).max_tokens == 1


@pytest.mark.parametrize("kind", VALID)
@settings(max_examples=400)
@given(data=st.data())
def test_a_damaged_request_is_served_or_is_the_clients_error(kind, data):
    api = kind()
    with contextlib.suppress(ClientError):
        request = api.read("chat/completions", damage(data, VALID[kind]), 1)
        assert json.loads(msgspec.json.encode(request.body))["messages"]
        assert json.loads(api.reply(assembled(chunks_of([call(0, "{}", "c")]))))


@pytest.mark.parametrize("kind", [Messages, Responses])
@given(data=st.data())
def test_a_damaged_reply_is_translated_or_is_the_backends_error(kind, data):
    chunks = [json.loads(chunk) for chunk in chunks_of([{"content": "a"}, call(0, "{", "f"), call(1, "{}", "f")])]
    api = kind()
    try:
        stream = api.events([msgspec.json.encode(chunk) for chunk in damage(data, chunks)]) + api.end()
    except BackendError as error:
        stream = api.break_off(error)
    assert events_in(stream)[-1]["type"] in ("message_stop", "error", "response.completed", "response.failed")


def test_an_endless_stream_is_cut_off_since_its_text_is_kept():
    api, [_, chunk] = Responses(), chunks_of([{"content": "a", "padding": "x" * 2**22}], finish=None)
    with pytest.raises(BackendError, match="more than 128 MiB"):
        for _ in range(33):
            api.events([chunk])


@st.composite
def replies(draw):
    """Reasoning, text, and calls whose arguments are cut anywhere and interleaved; then batched anyhow."""
    reasoning, text = draw(st.lists(TEXT, max_size=3)), draw(st.lists(TEXT, max_size=3))
    inputs = draw(st.lists(st.dictionaries(TEXT, TEXT | st.just({"a": {}}), max_size=2), max_size=3))
    deltas = [{"reasoning": piece} for piece in reasoning] + [{"content": piece} for piece in text]
    deltas += [call(index, "", f"f{index}") for index in range(len(inputs))]
    unsent = dict(enumerate(json.dumps(one) for one in inputs))
    while waiting := [index for index in unsent if unsent[index]]:
        index, size = draw(st.sampled_from(waiting)), draw(st.integers(1, 20))
        deltas.append(call(index, unsent[index][:size]))
        unsent[index] = unsent[index][size:]
    chunks = chunks_of(deltas)
    cuts = sorted({0, len(chunks), *draw(st.lists(st.integers(0, len(chunks))))})
    return "".join(reasoning), "".join(text), inputs, [chunks[start:end] for start, end in itertools.pairwise(cuts)]


@given(replies())
def test_messages_blocks_follow_one_another_and_lose_nothing(reply):
    reasoning, text, inputs, batches = reply
    api = Messages()
    events = events_in(b"".join(map(api.events, batches)) + api.end())
    for event in events:
        MESSAGES_EVENT.validate_python(event)
    first, *middle, stop, last = events
    assert (first["type"], stop["type"], last["type"]) == ("message_start", "message_delta", "message_stop")
    found = []
    for number, (index, group) in enumerate(itertools.groupby(middle, lambda event: event["index"])):
        start, *deltas, end = group
        assert (index, start["type"], end["type"]) == (number, "content_block_start", "content_block_stop")
        field = {"tool_use": "partial_json"}.get(kind := start["content_block"]["type"], kind)
        whole = "".join(event["delta"].get(field, "") for event in deltas)
        found.append(json.loads(whole) if kind == "tool_use" else whole)
    assert found == [*filter(None, (reasoning, text)), *inputs]


@given(replies(), st.sampled_from([None, "auto"]))
def test_responses_deltas_add_up_to_the_items_and_the_items_to_the_response(reply, summary):
    reasoning, text, inputs, batches = reply
    api = Responses()
    api.read("chat/completions", {"model": "m", "input": "a", "reasoning": {"summary": summary}}, 1)
    events = events_in(b"".join(map(api.events, batches)) + api.end())
    numbers = [RESPONSES_EVENT.validate_python(event).sequence_number for event in events]
    assert numbers == list(range(len(events)))
    found, items = [], []
    for number, (index, group) in enumerate(itertools.groupby(events[2:-1], lambda event: event["output_index"])):
        added, *inner, done = group
        assert (index, added["type"]) == (number, "response.output_item.added")
        assert {event["item_id"] for event in inner} == {added["item"]["id"], done["item"]["id"]}
        whole, item = "".join(event.get("delta", "") for event in inner), done["item"]
        assert whole == (item.get("arguments") or (item.get("content") or item["summary"])[0]["text"])
        found.append(json.loads(whole) if "arguments" in item else whole)
        items.append(item)
    assert found == [*filter(None, (reasoning, text)), *inputs]
    assert events[-1]["response"]["output"] == items


@given(st.lists(st.sampled_from(["system", "user", "assistant"]), min_size=1))
def test_a_conversation_keeps_its_text_in_order_and_suits_strict_templates(roles):
    conversation = ChatBuilder()
    for number, role in enumerate(roles):
        conversation.add_content(role, [text_part(str(number))])
    messages = conversation.messages()
    assert " ".join(message["content"] for message in messages).split() == [str(n) for n in range(len(roles))]
    assert all(one["role"] != later["role"] != "system" for one, later in itertools.pairwise(messages))
