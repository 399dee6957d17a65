"""Agents' requests through a gateway and the real LiteLLM library, to a fake of Anthropic's service and OpenAI's."""

import anthropic
import pytest

from testbed.servers import eventually
from tests.support.fakes.server import Fake, as_events, as_json

HELLO = [{"role": "user", "content": "Hello"}]
THOUGHTS = [
    {"type": "thinking", "thinking": "Look first.", "signature": "sig-1"},
    {"type": "redacted_thinking", "data": "hidden-1"},
]
USE = {"type": "tool_use", "id": "toolu_1", "name": "look", "input": {}}
MESSAGE = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
MESSAGE |= {"content": [*THOUGHTS, USE], "stop_reason": "tool_use", "usage": {"input_tokens": 7, "output_tokens": 2}}
TOOL = {"name": "look", "input_schema": {"type": "object"}}
RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "Nothing"}]}
THINKS = {"model": "claude", "max_tokens": 4000, "thinking": {"type": "enabled", "budget_tokens": 3000}}
plain_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
pytestmark = pytest.mark.slow  # The gateway takes seconds to import LiteLLM.


def block_events(index, block, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": block}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": index}


EVENTS = [
    {"type": "message_start", "message": MESSAGE | {"content": [], "stop_reason": None}},
    *block_events(
        0,
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": "Look "},
        {"type": "thinking_delta", "thinking": "first."},
        {"type": "signature_delta", "signature": "sig-1"},
    ),
    *block_events(1, THOUGHTS[1]),
    *block_events(2, USE, {"type": "input_json_delta", "partial_json": "{}"}),
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 2}},
    {"type": "message_stop"},
]


@pytest.fixture(scope="module")
def provider():
    with Fake() as fake:
        fake.routes["/v1/messages"] = lambda one: (
            as_events(EVENTS, False) if one.body.get("stream") else as_json(MESSAGE)
        )
        yield fake


@pytest.fixture(scope="module")
def gateway(module_rig, provider):
    backends = {
        "claude": {"kind": "litellm", "url": provider.url, "api_key": "sk-secret"},
        "gpt": {"kind": "litellm", "url": provider.url + "/v1", "api_key": "sk-secret"},
        "own": {"kind": "openai", "url": provider.url},
    }
    names = {"claude": "anthropic/claude-sonnet-4-5", "gpt": "openai/gpt-4o", "own": "m"}
    models = {name: {"variants": {"a": {"checkpoint": names[name], "backends": [name]}}} for name in names}
    gateway = module_rig.gateway({"backends": backends, "models": models})
    eventually(lambda: all(card["up"] for card in gateway.get("/v1/models").json()["data"]), seconds=180)
    return gateway


def assert_thinking_came_back(provider):
    body = provider.posts[-1].body
    assert body["messages"][1]["content"] == [*THOUGHTS, USE]
    assert body["thinking"]["type"] == "enabled"


@plain_and_streamed
def test_signed_thinking_survives_a_round_trip_in_messages(gateway, provider, stream):
    client = anthropic.Anthropic(base_url=gateway.url, api_key="none", max_retries=0)
    if stream:
        with client.messages.stream(**THINKS, messages=HELLO, tools=[TOOL]) as events:
            first = events.get_final_message()
    else:
        first = client.messages.create(**THINKS, messages=HELLO, tools=[TOOL])
    client.messages.create(
        **THINKS, messages=[*HELLO, {"role": "assistant", "content": first.content}, RESULT], tools=[TOOL]
    )
    assert_thinking_came_back(provider)


@plain_and_streamed
def test_signed_thinking_survives_a_round_trip_in_responses(gateway, provider, stream):
    responses = gateway.client().responses
    asked = {"model": "claude", "reasoning": {"effort": "low"}, "tools": [{"type": "function", "name": "look"}]}
    if stream:
        with responses.stream(**asked, input=HELLO) as events:
            first = events.get_final_response()
    else:
        first = responses.create(**asked, input=HELLO)
    result = {"type": "function_call_output", "call_id": "toolu_1", "output": "Nothing"}
    responses.create(**asked, input=[*HELLO, *first.output, result])
    assert_thinking_came_back(provider)


@plain_and_streamed
def test_signed_thinking_survives_a_round_trip_in_chat(gateway, provider, stream):
    completions = gateway.client().chat.completions
    asked = {"model": "claude", "reasoning_effort": "low"}
    if stream:
        with completions.stream(**asked, messages=HELLO) as events:
            first = events.get_final_completion()
    else:
        first = completions.create(**asked, messages=HELLO)
    result = {"role": "tool", "tool_call_id": "toolu_1", "content": "Nothing"}
    tools = [{"type": "function", "function": {"name": "look"}}]
    completions.create(**asked, messages=[*HELLO, first.choices[0].message, result], tools=tools)
    assert_thinking_came_back(provider)


@pytest.mark.parametrize(("model", "fields"), [("gpt", set()), ("own", {"reasoning", "reasoning_content"})])
def test_one_providers_signatures_reach_no_other(gateway, provider, model, fields):
    turns = [*HELLO, {"role": "assistant", "content": [*THOUGHTS, USE]}, RESULT]
    assert gateway.post("/v1/messages", {"model": model, "messages": turns}).status_code == 200
    assert provider.posts[-1].body["messages"][1].keys() - {"role", "content", "tool_calls"} == fields


@pytest.mark.parametrize(
    ("fields", "budget", "adjusted"),
    [
        ({}, 3000, None),
        ({"max_tokens": 1500, "thinking": {"type": "enabled", "budget_tokens": 1024}}, 1024, None),
        ({"max_tokens": 1500, "thinking": {"type": "adaptive"}}, 1024, None),
        ({"max_tokens": 3000}, 1500, "thinking"),
        ({"max_tokens": 1000}, None, "thinking"),
        ({"model": "gpt"}, None, "thinking"),
        ({"model": "gpt", "thinking": {"type": "disabled"}}, None, None),
        ({"max_tokens": 100_000}, 3000, "max_tokens"),
        ({"messages": [*HELLO, {"role": "assistant", "content": [USE]}, RESULT], "tools": [TOOL]}, None, "thinking"),
    ],
)
def test_the_thinking_budget_is_one_that_anthropic_takes(gateway, provider, fields, budget, adjusted):
    reply = gateway.post("/v1/messages", THINKS | {"messages": HELLO} | fields)
    assert (reply.status_code, reply.headers.get("x-paceline-adjusted")) == (200, adjusted)
    assert provider.posts[-1].body.get("thinking", {}).get("budget_tokens") == budget


@pytest.mark.parametrize(("model", "kept"), [("claude", {"top_k"}), ("gpt", {"store"})])
def test_a_provider_gets_only_the_fields_that_it_defines(gateway, provider, model, kept):
    turns = [*HELLO, {"role": "assistant", "content": "Dear"}]
    extras = {"store": False, "min_p": 0.1, "top_k": 5, "unheard_of": 1}
    reply = gateway.post("/v1/messages", {"model": model, "messages": turns, "max_tokens": 9, **extras})
    assert (reply.status_code, reply.headers["x-paceline-adjusted"]) == (200, "fields")
    assert provider.posts[-1].body.keys() - {"model", "messages", "max_tokens", "stream"} == kept
