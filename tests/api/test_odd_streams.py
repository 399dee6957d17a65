"""Engines stream tool calls and text in odd ways. Each API's official SDK must still put the right reply together."""

import json

import anthropic
import pytest

from tests.api.scripted import call

HELLO = [{"role": "user", "content": "Hello"}]
NORTH, SOUTH = '{"to": "north"}', '{"to": "south"}'
NESTED = '{"to": {"x": 1}}'


def piece(arguments, call_id=None, name=None, index=0):
    return {"tool_calls": [{"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}]}


TWO_CALLS = {
    "one index": [piece(NORTH, "a", "go"), piece(SOUTH, "b", "go")],
    "one index, in pieces": [piece("", "a", "go"), piece(NORTH), piece("", "b", "go"), piece(SOUTH)],
    "one index, interleaved": [
        *(piece('{"to": ', call_id, "go") for call_id in "ab"),
        piece('"north"}', "a"),
        piece('"south"}', "b"),
    ],
    "one id": [piece(NORTH, "a", "go"), piece(SOUTH, "a", "go", index=1)],
    "one id and index": [piece(NORTH, "a", "go"), piece(SOUTH, "a", "go")],
    "one id and index, in pieces": [piece("", "a", "go"), piece(NORTH), piece("", "a", "go"), piece(SOUTH)],
    "no ids": [piece(NORTH, name="go"), piece(SOUTH, name="go", index=1)],
    "no indexes": [piece(NORTH, "a", "go", None), piece("", "b", "go", None), piece(SOUTH, index=None)],
    "objects as arguments": [piece({"to": "north"}, "a", "go"), piece({"to": "south"}, "b", "go", index=1)],
}
ONE_CALL = {
    "id and name repeated": [piece(text, "a", "go") for text in ("", '{"to": ', '{"x": 1}', "}", "")],
    "a new id each time": [piece('{"to":', "a", "go"), piece(' {"x"', "b"), piece(": 1}}", "c", "go")],
    "name in pieces": [piece("", "a", "g"), piece("", name="o"), piece(NESTED)],
    "name last": [piece("", "a"), piece(NESTED), piece("", name="go")],
    "repeated whole": [piece(NESTED[:5], "a", "go"), piece(NESTED[5:]), piece(NESTED, "a", "go")],
    "repeated whole after one piece": [piece("", "a", "go"), piece(NESTED), piece(NESTED, "a", "go")],
    "arguments repeated": [piece("", "a", "go"), piece(NESTED), piece(NESTED)],
}


@pytest.fixture(scope="module")
def clients(scripted_gateway):
    return scripted_gateway.client(), anthropic.Anthropic(base_url=scripted_gateway.url, api_key="none", max_retries=0)


def final_replies(clients):
    openai_client, anthropic_client = clients
    with openai_client.chat.completions.stream(model="m", messages=HELLO) as stream:
        chat = stream.get_final_completion().choices[0].message
    with openai_client.responses.stream(model="m", input="Hello") as stream:
        response = stream.get_final_response()
    with anthropic_client.messages.stream(model="m", max_tokens=8, messages=HELLO) as stream:
        return chat, response, stream.get_final_message()


@pytest.mark.parametrize("case", [*TWO_CALLS, *ONE_CALL])
def test_the_sdks_put_the_calls_together(clients, script, case):
    script.say(*(TWO_CALLS | ONE_CALL)[case])
    wanted = [("go", json.loads(text)) for text in ([NORTH, SOUTH] if case in TWO_CALLS else [NESTED])]
    chat, response, message = final_replies(clients)
    for calls in (
        [(one.id, one.function.name, json.loads(one.function.arguments)) for one in chat.tool_calls],
        [(one.call_id, one.name, json.loads(one.arguments)) for one in response.output],
        [(one.id, one.name, one.input) for one in message.content],
    ):
        assert [(name, arguments) for _, name, arguments in calls] == wanted
        assert len({call_id for call_id, *_ in calls if call_id}) == len(wanted)


def test_an_id_that_the_conversation_has_used_is_replaced(clients, script):
    script.say(call(0, NORTH, "go"), call(1, SOUTH, "go"))
    history = [*HELLO, {"role": "tool", "tool_call_id": "call_0", "content": "Done"}]
    first, second = clients[0].chat.completions.create(model="m", messages=history).choices[0].message.tool_calls
    assert first.id not in ("call_0", "call_1") and second.id == "call_1"


def test_content_in_typed_parts_becomes_text_and_reasoning(clients, script):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
    cited = [{"type": "text", "text": "Hi"}, {"type": "reference", "reference_ids": [1]}]
    script.say({"content": [thought]}, {"content": [thought, *cited]}, {"content": "!"})
    chat, response, message = final_replies(clients)
    assert (chat.reasoning_content, chat.content) == ("HmHm", "Hi!")
    assert (response.output[0].content[0].text, response.output_text) == ("HmHm", "Hi!")
    assert (message.content[0].thinking, message.content[1].text) == ("HmHm", "Hi!")
