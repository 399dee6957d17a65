"""OpenAI's Responses API, through its own SDK."""

import openai
import pydantic
import pytest

from tests.api.scripted import call

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}
PATCH = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"}}
IMAGE_URL = "data:image/png;base64,AAAA"
REQUIRED_FIELDS = set(
    """id object created_at completed_at status incomplete_details model previous_response_id instructions output error
    tools tool_choice truncation parallel_tool_calls text top_p presence_penalty frequency_penalty top_logprobs
    temperature reasoning user usage max_output_tokens max_tool_calls store background service_tier metadata
    safety_identifier prompt_cache_key""".split()  # noqa: SIM905
)


@pytest.fixture(scope="module")
def client(scripted_gateway):
    return scripted_gateway.client()


@pytest.fixture(params=["plain", "streamed"])
def ask(request, client):
    def streamed(**fields):
        with client.responses.stream(model="m", **fields) as stream:
            return stream.get_final_response()

    return streamed if request.param == "streamed" else lambda **fields: client.responses.create(model="m", **fields)


def test_a_conversation_with_reasoning_and_tool_calls(ask, script):
    script.say({"reasoning": "Hm."}, {"content": "Checking"}, call(0, '{"city":', "weather"), call(0, '"Oslo"}'))
    image = {"type": "input_image", "image_url": IMAGE_URL, "detail": "auto"}
    items = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "input_text", "text": "Here?"}, image]},
    ]
    first = ask(input=items, instructions="You help.", tools=[WEATHER], reasoning={"effort": "low"})
    reasoning, _, weather = first.output
    assert (reasoning.content[0].text, first.output_text, first.status) == ("Hm.", "Checking", "completed")
    assert (weather.name, weather.arguments) == ("weather", '{"city":"Oslo"}')
    usage = first.usage
    assert (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.total_tokens) == (30, 20, 39)
    assert (usage.output_tokens, usage.output_tokens_details.reasoning_tokens) == (9, 4)
    assert script.body["chat_template_kwargs"] == {"enable_thinking": True}

    script.say({"content": "Cold."})
    result = {"type": "function_call_output", "call_id": weather.call_id, "output": "-3"}
    assert ask(input=[*items, *first.output, result], instructions="You help.").output_text == "Cold."
    assert script.body["messages"] == [
        {"role": "system", "content": "You help.\n\nBe brief."},
        {
            "role": "user",
            "content": [{"type": "text", "text": "Here?"}, {"type": "image_url", "image_url": {"url": IMAGE_URL}}],
        },
        {
            "role": "assistant",
            "content": "Checking",
            "reasoning": "Hm.",
            "reasoning_content": "Hm.",
            "tool_calls": [
                {"id": "call_0", "type": "function", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
            ],
        },
        {"role": "tool", "tool_call_id": "call_0", "content": "-3"},
    ]


def test_events_come_in_openais_order(client, script):
    script.say({"content": "Hi"}, call(0, "{}", "weather"))
    events = list(client.responses.create(model="m", input="Hello", stream=True))
    assert [event.type.removeprefix("response.") for event in events] == [
        *("created", "in_progress"),
        *("output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done"),
        *("output_item.added", "function_call_arguments.delta", "function_call_arguments.done", "output_item.done"),
        "completed",
    ]


def test_every_response_has_the_fields_that_open_responses_requires(client, script):
    script.say({"content": "Hi"})
    asked = {"model": "m", "input": "Hello", "tools": [{"type": "function", "name": "weather"}], "top_p": None}
    events = client.responses.create(**asked, stream=True)
    streamed = [event.response for event in events if hasattr(event, "response")]
    for response in (*streamed, client.responses.create(**asked)):
        assert response.to_dict().keys() == REQUIRED_FIELDS
        assert (response.temperature, response.top_p) == (1, 1)
        assert (response.completed_at is None) == (response.status == "in_progress")
        assert response.tools[0].to_dict().keys() == {"type", "name", "description", "parameters", "strict"}


def test_an_agents_custom_and_namespaced_tools_make_the_round_trip(ask, script):
    script.say({"reasoning": "Hm."}, call(0, '{"input":"a\\nb"}', "patch"), call(1, "", "mcp__maps__weather"))
    fields = {
        "tools": [PATCH, {"type": "namespace", "name": "mcp__maps", "description": "Maps", "tools": [WEATHER]}],
        "reasoning": {"summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "k",
        "text": {"verbosity": "low"},
        "extra_body": {"client_metadata": {"turn": "1"}},
    }
    output = reasoning, patch, weather = ask(input="Go", **fields).output
    assert reasoning.summary[0].text == "Hm."
    assert (patch.type, patch.input) == ("custom_tool_call", "a\nb")
    assert (weather.namespace, weather.name, weather.arguments) == ("mcp__maps", "weather", "{}")
    assert set(script.body) - {"stream", "stream_options"} == {"model", "messages", "tools"}
    assert "start: X" in script.body["tools"][0]["function"]["description"]

    results = [
        {"type": "custom_tool_call_output", "call_id": patch.call_id, "output": "done"},
        {"type": "function_call_output", "call_id": weather.call_id, "output": [{"type": "input_text", "text": "-3"}]},
    ]
    ask(input=[{"role": "user", "content": "Go"}, *output, *results], **fields)
    _, assistant, *answers = script.body["messages"]
    assert assistant["reasoning"] == "Hm."
    assert [one["function"] for one in assistant["tool_calls"]] == [
        {"name": "patch", "arguments": '{"input":"a\\nb"}'},
        {"name": "mcp__maps__weather", "arguments": "{}"},
    ]
    assert [one["content"] for one in answers] == ["done", "-3"]


def test_structured_output(client, script):
    class Place(pydantic.BaseModel):
        city: str

    script.say({"content": '{"city":"Oslo"}'})
    assert client.responses.parse(model="m", input="Where?", text_format=Place).output_parsed == Place(city="Oslo")
    assert script.body["response_format"]["json_schema"]["schema"]["required"] == ["city"]


@pytest.mark.parametrize(
    ("choice", "expected", "offered"),
    [
        ("required", "required", 2),
        ({"type": "custom", "name": "patch"}, {"type": "function", "function": {"name": "patch"}}, 2),
        ({"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "weather"}]}, "auto", 1),
    ],
)
def test_tool_choice(client, script, choice, expected, offered):
    client.responses.create(model="m", input="Go", tools=[WEATHER, PATCH], tool_choice=choice)
    assert (script.body["tool_choice"], len(script.body["tools"])) == (expected, offered)


def test_a_reply_at_its_limit_is_incomplete(client, script):
    script.say({"content": "Hi"}, finish="length")
    *_, last = client.responses.create(model="m", input="Hello", max_output_tokens=1, stream=True)
    assert (last.type, last.response.incomplete_details.reason) == ("response.incomplete", "max_output_tokens")
    assert (last.response.output[0].status, script.body["max_tokens"]) == ("incomplete", 1)


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "stores nothing"),
        ({"background": True}, "background", "stores nothing"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input", "stores nothing"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input[0].content[0]", "image_url"),
        ({"input": []}, "input", "at least one message"),
        ({"tool_choice": {"type": "function", "name": "other"}}, "tool_choice", "not in `tools`"),
    ],
)
def test_what_cannot_be_done_gets_a_clear_400(ask, fields, param, words):
    with pytest.raises(openai.BadRequestError, match=words) as raised:
        ask(input="Hello", extra_body=fields)
    assert raised.value.param == param


def test_a_stream_that_breaks_off_fails(client, script, scripted_gateway):
    script.say({"content": "Half"}, finish=None)
    with pytest.raises(openai.APIError, match="ended before"):
        list(client.responses.create(model="m", input="Hello", stream=True))
    lines = scripted_gateway.post("/v1/responses", {"model": "m", "input": "Hello", "stream": True}).text.splitlines()
    assert [line for line in lines if line.startswith("event:")][-2:] == ["event: error", "event: response.failed"]
