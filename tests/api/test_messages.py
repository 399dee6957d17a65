"""Anthropic's Messages API, through its own SDK."""

import anthropic
import pytest

from tests.api.scripted import call

HELLO = {"model": "m", "max_tokens": 50, "messages": [{"role": "user", "content": "Hello"}]}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"name": "weather", "description": "Looks it up", "input_schema": SCHEMA}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
IMAGE_PART = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
TWO_CALLS = (
    {"reasoning_content": "Two "},
    {"reasoning_content": "cities."},
    {"content": "Checking ☀"},
    call(0, "", "weather"),
    call(0, '{"city":'),
    call(1, '{"city":', "weather"),
    call(0, '"Oslo"}'),
    call(1, '"Rome"}'),
)


@pytest.fixture(scope="module")
def client(scripted_gateway):
    return anthropic.Anthropic(base_url=scripted_gateway.url, api_key="none", max_retries=0)


@pytest.fixture(params=["plain", "streamed"])
def ask(request, client):
    def streamed(**fields):
        with client.messages.stream(**fields) as stream:
            return stream.get_final_message()

    return client.messages.create if request.param == "plain" else streamed


def test_a_conversation_with_thinking_and_parallel_tool_calls(ask, script):
    script.say(*TWO_CALLS, finish="tool_calls")
    first = ask(**HELLO, tools=[WEATHER], thinking={"type": "adaptive"})
    thinking, text, oslo, rome = first.content
    assert (thinking.thinking, text.text) == ("Two cities.", "Checking ☀")
    assert (oslo.name, oslo.input, rome.input) == ("weather", {"city": "Oslo"}, {"city": "Rome"})
    assert first.stop_reason == "tool_use"
    assert (first.usage.input_tokens, first.usage.cache_read_input_tokens, first.usage.output_tokens) == (10, 20, 9)
    assert script.body["chat_template_kwargs"] == {"enable_thinking": True}
    assert script.body["tools"] == [
        {"type": "function", "function": {"name": "weather", "description": "Looks it up", "parameters": SCHEMA}}
    ]

    script.say({"content": "Cold."})
    results = [
        {"type": "tool_result", "tool_use_id": oslo.id, "content": [{"type": "text", "text": "-3"}, IMAGE]},
        {"type": "tool_result", "tool_use_id": rome.id, "content": "timeout", "is_error": True},
        {"type": "text", "text": "Well?"},
    ]
    turns = [*HELLO["messages"], {"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    second = ask(**HELLO | {"messages": turns}, tools=[WEATHER])
    assert ([block.text for block in second.content], second.stop_reason) == (["Cold."], "end_turn")
    _, assistant, *rest = script.body["messages"]
    assert (assistant["content"], assistant["reasoning_content"]) == ("Checking ☀", "Two cities.")
    assert [(one["id"], one["function"]["arguments"]) for one in assistant["tool_calls"]] == [
        ("call_0", '{"city":"Oslo"}'),
        ("call_1", '{"city":"Rome"}'),
    ]
    assert rest == [
        {"role": "tool", "tool_call_id": "call_0", "content": "-3"},
        {"role": "tool", "tool_call_id": "call_1", "content": "The tool failed.\n\ntimeout"},
        {"role": "user", "content": [IMAGE_PART, {"type": "text", "text": "Well?"}]},
    ]


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        ({"finish": "length"}, ("max_tokens", None)),
        ({"finish": "content_filter"}, ("refusal", None)),
        ({"stop_reason": "END"}, ("stop_sequence", "END")),
        ({"matched_stop": "END"}, ("stop_sequence", "END")),
        ({"matched_stop": 2}, ("end_turn", None)),
    ],
)
def test_stop_reasons(ask, script, end, expected):
    script.say({"content": "Hi"}, **end)
    reply = ask(**HELLO, stop_sequences=["END"])
    assert (reply.stop_reason, reply.stop_sequence) == expected
    assert script.body["stop"] == ["END"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"tool_choice": {"type": "any"}}, {"tool_choice": "required"}),
        (
            {"tool_choice": {"type": "tool", "name": "weather", "disable_parallel_tool_use": True}},
            {"tool_choice": {"type": "function", "function": {"name": "weather"}}, "parallel_tool_calls": False},
        ),
        ({"tools": [], "tool_choice": {"type": "auto"}}, {"tools": None, "tool_choice": None}),
        ({"thinking": {"type": "disabled"}}, {"chat_template_kwargs": {"enable_thinking": False}}),
        ({}, {"chat_template_kwargs": None, "continue_final_message": None}),
        (
            {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
            {"response_format": {"type": "json_schema", "json_schema": {"name": "output", "schema": SCHEMA}}},
        ),
        ({"temperature": 0, "top_k": 5, "min_p": 0.1, "n": 3}, {"temperature": 0, "top_k": 5, "min_p": 0.1, "n": None}),
        (
            {"messages": [*HELLO["messages"], {"role": "assistant", "content": "Dear"}]},
            {"continue_final_message": True, "add_generation_prompt": False},
        ),
    ],
)
def test_fields_reach_the_engine_in_its_words(client, script, fields, expected):
    client.messages.create(**HELLO, tools=[WEATHER], extra_body=fields)
    assert {name: script.body.get(name) for name in expected} == expected


def test_an_agents_extras_are_left_out_and_its_prefix_stays_the_same(scripted_gateway, script):
    cached = {"cache_control": {"type": "ephemeral"}}
    body = HELLO | {
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cc_version=2.1; cch=fa690;"},
            {"type": "text", "text": "You are an agent.", **cached},
            {"type": "text", "text": "Be brief."},
        ],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Hello", **cached}]},
            {"role": "system", "content": "900 tokens left"},
        ],
        "metadata": {"user_id": "u"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
        "output_config": {"effort": "high"},
    }
    assert scripted_gateway.post("/v1/messages?beta=true", body).status_code == 200
    assert script.body == HELLO | {
        "messages": [
            {"role": "system", "content": "You are an agent.\n\nBe brief."},
            {"role": "user", "content": "Hello\n\n900 tokens left"},
        ]
    }


@pytest.mark.parametrize(
    ("fields", "status", "kind", "words"),
    [
        ({"model": "mm"}, 404, "not_found_error", "Did you mean `m`"),
        ({"messages": [{"role": "robot", "content": "Hi"}]}, 400, "invalid_request_error", "`messages[0].role`"),
        ({"messages": [{"role": "user", "content": [{"type": "smell"}]}]}, 400, "invalid_request_error", "'smell'"),
    ],
)
def test_errors_have_anthropics_shape(ask, fields, status, kind, words):
    with pytest.raises(anthropic.APIStatusError) as raised:
        ask(**HELLO, extra_body=fields)
    body = raised.value.body
    assert (raised.value.status_code, body["type"], body["error"]["type"]) == (status, "error", kind)
    assert words in body["error"]["message"]


def test_an_overlong_prompt_is_reported_in_the_words_that_agents_look_for(ask, script):
    script.refuse(400, "This model's maximum context length is 8 tokens.")
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        ask(**HELLO)


def test_a_stream_that_breaks_off_ends_in_an_error_event(client, script):
    script.say({"content": "Half"}, finish=None)
    seen = []
    with pytest.raises(anthropic.APIStatusError, match="ended before"):
        seen.extend(event.type for event in client.messages.create(**HELLO, stream=True))
    assert seen == ["message_start", "content_block_start", "content_block_delta"]


def test_a_reply_that_cannot_be_translated_counts_as_the_backends_failure(client, script, scripted_gateway):
    script.say({"content": [{"type": "odd"}]})
    with pytest.raises(anthropic.InternalServerError) as raised:
        client.messages.create(**HELLO)
    record = scripted_gateway.get(f"/admin/requests/{raised.value.response.headers['x-request-id']}").json()
    assert (record["status"], record["outcome"], record["endpoint"]) == (502, "backend_error", "chat/completions")


def test_token_counts_grow_with_the_prompt_and_cost_the_engine_nothing(client, script):
    script.body = None

    def count(words, **fields):
        messages = [{"role": "user", "content": "word " * words}]
        return client.messages.count_tokens(model="m", messages=messages, **fields).input_tokens

    assert 0 < count(1) < count(1, tools=[WEATHER] * 5) < count(5000)
    assert script.body is None
    with pytest.raises(anthropic.NotFoundError) as raised:
        client.messages.count_tokens(model="other", messages=HELLO["messages"])
    assert raised.value.body["error"]["type"] == "not_found_error"


def test_models_are_listed_in_anthropics_shape(client):
    models = [anthropic.types.ModelInfo.model_validate(model.to_dict()) for model in client.models.list()]
    assert [model.display_name for model in models] == ["m", "m:base"]
