"""A streamed tool-call conversation through each API's own SDK, on the engines that REAL_ENGINES lists."""

import json

import anthropic
import pytest

from tests.conformance.conftest import REAL, VISION, real_engine
from tests.conformance.test_conformance import CANNOT, TOOL_BIAS

pytestmark = pytest.mark.slow

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOL = {"name": "get_weather", "description": "The weather in a city", "strict": True}
QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
RESULT = "Sunny, 21 degrees"
GREEDY = {"temperature": 0}
# The model is too small to call a tool unless it is made to.
ENGINES = [name for name in REAL if name != VISION and "tool_choice" not in CANNOT.get(name, ())]


@pytest.fixture(scope="module", params=ENGINES)
def engine(request):
    with real_engine(request.param) as engine:
        yield engine


def test_chat(engine):
    def turn(messages, **fields):
        tools = [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]
        common = {"model": engine.name, "max_tokens": 200, "stream_options": {"include_usage": True}}
        with engine.client.chat.completions.stream(messages=messages, tools=tools, **common, **fields) as stream:
            return stream.get_final_completion()

    first = turn([QUESTION], tool_choice="required", parallel_tool_calls=False, extra_body=pushed(engine))
    message = first.choices[0].message
    call = message.tool_calls[0]
    assert (first.choices[0].finish_reason, call.function.name) == ("tool_calls", "get_weather")
    assert json.loads(call.function.arguments)["city"] in ("Paris", "Rome")
    result = {"role": "tool", "tool_call_id": call.id, "content": RESULT}
    second = turn([QUESTION, message, result], tool_choice="none", stop=["."], extra_body=GREEDY)
    assert second.choices[0].message.content
    assert second.usage.prompt_tokens > first.usage.prompt_tokens


def test_responses(engine):
    def turn(items, **fields):
        tools = [TOOL | {"type": "function", "parameters": SCHEMA}]
        common = {"model": engine.name, "max_output_tokens": 200}
        with engine.client.responses.stream(input=items, tools=tools, **common, **fields) as stream:
            return stream.get_final_response()

    first = turn([QUESTION], tool_choice="required", parallel_tool_calls=False, extra_body=pushed(engine))
    call = first.output[-1]
    assert (call.type, call.name) == ("function_call", "get_weather")
    assert json.loads(call.arguments)["city"] in ("Paris", "Rome")
    result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
    second = turn([QUESTION, *first.output, result], tool_choice="none", extra_body=GREEDY | {"stop": ["."]})
    assert second.output_text
    assert second.usage.input_tokens > first.usage.input_tokens


def test_messages(engine):
    client = anthropic.Anthropic(base_url=engine.gateway.url, api_key="none", max_retries=0)

    def turn(messages, **fields):
        tools = [TOOL | {"input_schema": SCHEMA}]
        with client.messages.stream(
            model=engine.name, max_tokens=200, messages=messages, tools=tools, **fields
        ) as stream:
            return stream.get_final_message()

    first = turn([QUESTION], tool_choice={"type": "any", "disable_parallel_tool_use": True}, extra_body=pushed(engine))
    call = first.content[-1]
    assert (first.stop_reason, call.name) == ("tool_use", "get_weather")
    assert call.input["city"] in ("Paris", "Rome")
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": RESULT}]}
    history = [QUESTION, {"role": "assistant", "content": first.content}, result]
    second = turn(history, tool_choice={"type": "none"}, stop_sequences=["."], extra_body=GREEDY)
    assert second.content[0].text
    sizes = [one.usage.input_tokens + one.usage.cache_read_input_tokens for one in (first, second)]
    assert sizes[1] > sizes[0]


def pushed(engine):
    return GREEDY | {"logit_bias": TOOL_BIAS.get(engine.name, {})}
