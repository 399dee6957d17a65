"""What the gateway changes so that an agent's request is served, against engines that check as vLLM does."""

import gzip
import json

import pytest

from gateway.api.compression import zstd
from testbed.servers import http
from tests.support.fakes.server import as_events, chunk
from tests.support.fakes.strict import StrictEngine, refusal

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
CONTEXT = 1000
MAX_BODY_BYTES = 2**20
HELLO = [{"role": "user", "content": "Hello"}]
URL = "data:image/png;base64,AAAA"
PICTURE = {"type": "image_url", "image_url": {"url": URL}}
BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
SEEN = {"role": "assistant", "content": "I see."}
SHELL = {"type": "function", "name": "shell"}
plain_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture(scope="module")
def module_engines():
    with (
        StrictEngine(CONTEXT) as small,
        StrictEngine(CONTEXT, tells_context=False) as untold,
        StrictEngine(100_000, max_images=2) as big,
    ):
        yield {"small": small, "untold": untold, "big": big}


@pytest.fixture
def engines(module_engines):
    for engine in module_engines.values():
        engine.served.clear()
        engine.refused.clear()
        engine.routes.clear()
    return module_engines


@pytest.fixture(scope="module")
def gateway(module_rig, module_engines):
    def variant(backend, **settings):
        return {"checkpoint": "m", "backends": [backend], **settings}

    text, vision = variant("small", inputs=["text"]), variant("big", inputs=["text", "image"])
    backends = {name: {"kind": "vllm", "url": engine.url} for name, engine in module_engines.items()}
    backends["spare"] = backends["small"] | {"role": "overflow"}
    models = {
        "small": {"variants": {"a": text}},
        "untold": {"variants": {"a": variant("untold")}},
        "fresh": {"variants": {"a": variant("untold")}},  # No test teaches routing which media it refuses.
        "big": {"variants": {"a": vision}},
        "capped": {"variants": {"a": variant("big", context=CONTEXT)}},
        "generous": {"variants": {"a": text}, "defaults": {"max_tokens": 5000}},
        "both": {"variants": {"a": text | {"backends": ["spare"]}, "b": vision}},
    }
    server = {"limits": {"max_body_bytes": MAX_BODY_BYTES}}
    return module_rig.gateway({"server": server, "backends": backends, "models": models})


def say(*parts):
    return {"role": "user", "content": list(parts)}


def chat(gateway, model, messages=HELLO, **fields):
    return gateway.post(CHAT, {"model": model, "messages": messages, **fields})


def outcome(reply):
    return reply.status_code, reply.headers.get("x-paceline-adjusted")


@plain_and_streamed
@pytest.mark.parametrize("model", ["small", "untold"])
@pytest.mark.parametrize("limit", [32_000, 600, -1, -2, 2**53 - 1])
def test_an_output_limit_beyond_the_room_becomes_the_room(gateway, engines, model, limit, stream):
    prompt = "abcdefghijk " * 200
    for path, fields in (
        (CHAT, {"messages": [{"role": "user", "content": prompt}], "max_completion_tokens": limit}),
        (MESSAGES, {"messages": HELLO, "system": prompt, "max_tokens": limit}),
        (RESPONSES, {"input": prompt, "max_output_tokens": limit}),
    ):
        assert outcome(gateway.post(path, {"model": model, "stream": stream, **fields})) == (200, "max_tokens")
        assert not engines[model].served[-1].keys() & {"max_tokens", "max_completion_tokens"}


def test_a_limit_is_kept_unless_it_surely_overruns_and_then_costs_no_refusal(gateway, engines):
    assert outcome(chat(gateway, "small", max_tokens=980)) == (200, None)
    assert outcome(chat(gateway, "small", max_tokens=CONTEXT)) == (200, "max_tokens")
    assert outcome(chat(gateway, "generous")) == (200, "max_tokens")
    assert [body.get("max_tokens") for body in engines["small"].served] == [980, None, None]
    assert not engines["small"].refused


def test_a_target_with_room_for_the_expected_reply_is_preferred_to_one_that_only_fits_the_prompt(gateway, engines):
    reply = chat(gateway, "both", [{"role": "user", "content": "abcdefghijk " * 320}], max_tokens=32_000)
    assert outcome(reply) == (200, None)
    [passed_over] = gateway.get(f"/admin/requests/{reply.headers['x-request-id']}").json()["excluded"]
    assert passed_over["reason"] == "probably has too short a context"


def test_a_context_that_only_the_config_limits_still_bounds_the_reply(gateway, engines):
    assert outcome(chat(gateway, "capped", max_tokens=32_000)) == (200, "max_tokens")
    assert 900 < engines["big"].served[-1]["max_tokens"] < CONTEXT


@pytest.mark.parametrize("model", ["small", "untold"])
def test_a_text_completion_is_given_a_number_since_it_would_get_16_without(gateway, engines, model):
    reply = gateway.post("/v1/completions", {"model": model, "prompt": "abc " * 400, "max_tokens": 32_000})
    assert outcome(reply) == (200, "max_tokens")
    assert 200 < engines[model].served[-1]["max_tokens"] <= 600


def test_a_repeat_within_an_attempt_is_explained_and_is_no_failure(gateway, engines):
    reply = chat(gateway, "untold", max_tokens=32_000)
    record = gateway.get(f"/admin/requests/{reply.headers['x-request-id']}").json()
    assert (record["adjusted"], record["attempts"], record["failed_attempts"]) == (["max_tokens"], 1, [])
    assert record["max_tokens"] == 32_000
    assert record["adjustments"] == {"max_tokens": "The output limit became the room that the model had left."}


@pytest.mark.parametrize("message", ["min_tokens must be less than or equal to max_tokens=5", "Bad `temperature`."])
def test_a_refusal_that_no_adjustment_would_end_is_not_repeated(gateway, engines, message):
    engine = engines["small"]
    engine.routes[CHAT] = lambda _: refusal(message)
    before = len(engine.posts)
    assert outcome(chat(gateway, "small", [say(PICTURE), SEEN, *HELLO], max_tokens=5)) == (400, "media")
    assert len(engine.posts) == before + 1


@plain_and_streamed
@pytest.mark.parametrize("words", ["abcdefghijk " * 400, "a " * 2000], ids=["by the engine", "by the gateway"])
def test_a_prompt_that_is_too_long_gets_each_apis_own_error(gateway, engines, words, stream):
    messages = [{"role": "user", "content": words}]
    asked = {"model": "small", "stream": stream}
    for path, fields in ((CHAT, {"messages": messages, "max_tokens": 32_000}), (RESPONSES, {"input": words})):
        reply = gateway.post(path, asked | fields)
        assert (reply.status_code, reply.json()["error"]["code"]) == (400, "context_length_exceeded")
    reply = gateway.post(MESSAGES, asked | {"messages": messages, "max_tokens": 32_000})
    assert reply.status_code == 400 and reply.json()["error"]["message"].startswith("prompt is too long")
    assert len(engines["small"].refused) <= 3


@pytest.mark.parametrize(
    "error",
    [
        "Trying to keep the first 5000 tokens when context the overflows. The context length is 4096.",
        {"message": "the request exceeds the available context size, try increasing it", "code": 500},
        {"message": "Zu lang.", "code": "context_length_exceeded"},
    ],
)
def test_an_overflow_inside_a_stream_is_still_an_overflow(gateway, engines, error):
    engines["small"].routes[CHAT] = lambda _: as_events([chunk({"role": "assistant"}), {"error": error}])
    reply = gateway.post(MESSAGES, {"model": "small", "messages": HELLO, "max_tokens": 5, "stream": True})
    assert reply.status_code == 400 and reply.json()["error"]["message"].startswith("prompt is too long")


def test_an_engines_count_of_a_long_prompt_is_given_in_anthropics_words(gateway, engines):
    engines["small"].routes[CHAT] = lambda _: refusal("request (1200 tokens) exceeds the context size (1000 tokens)")
    reply = gateway.post(MESSAGES, {"model": "small", "messages": HELLO, "max_tokens": 5})
    assert reply.json()["error"]["message"] == "prompt is too long: 1200 tokens > 1000 maximum"


def test_an_overflow_after_output_keeps_its_code_in_a_responses_stream(gateway, engines):
    error = {"message": "Too long.", "code": "context_length_exceeded"}
    engines["small"].routes[CHAT] = lambda _: as_events([chunk({"content": "Half"}), {"error": error}])
    reply = gateway.post(RESPONSES, {"model": "small", "input": "Hello", "stream": True})
    last = json.loads(reply.text.rpartition("data: ")[2])
    assert (last["type"], last["response"]["error"]["code"]) == ("response.failed", "context_length_exceeded")


USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "Read", "input": {}}]}
RESULT = {"type": "tool_result", "tool_use_id": "t", "content": [BLOCK]}
CALL = {"type": "function_call", "call_id": "t", "name": "look", "arguments": "{}"}
INPUT_IMAGE = {"type": "input_image", "image_url": URL}
CHAT_CALL = {"role": "assistant", "tool_calls": [{"id": "t", "function": {"name": "look", "arguments": "{}"}}]}
OLD_PICTURES = {
    "answered": (CHAT, [say(PICTURE), SEEN, *HELLO]),
    "given up on": (CHAT, [say(PICTURE), *HELLO]),
    "given up on, in turns that merge": (MESSAGES, [say(BLOCK), *HELLO]),
    "after a tool's text": (CHAT, [*HELLO, CHAT_CALL, {"role": "tool", "content": "Here"}, say(PICTURE)]),
    "in a tool result": (MESSAGES, [*HELLO, USE, say(RESULT)]),
    "in a document": (MESSAGES, [say({"type": "document", "source": {"type": "content", "content": [BLOCK]}}), *HELLO]),
    "in a call's output": (
        RESPONSES,
        [*HELLO, CALL, {"type": "function_call_output", "call_id": "t", "output": [INPUT_IMAGE]}],
    ),
}
NEW_PICTURES = {
    "chat": (CHAT, [*HELLO, SEEN, say(PICTURE)]),
    "before a begun reply": (MESSAGES, [say(BLOCK), SEEN]),
    "beside a tool result": (MESSAGES, [*HELLO, USE, say(RESULT, BLOCK)]),
    "before a developer's note": (RESPONSES, [say(INPUT_IMAGE), {"role": "developer", "content": "Be brief."}]),
}


def converse(gateway, model, path, turns, **fields):
    return gateway.post(path, {"model": model, "input" if path == RESPONSES else "messages": turns, **fields})


@pytest.mark.parametrize("model", ["untold", "small"])
@pytest.mark.parametrize("history", OLD_PICTURES)
def test_an_old_picture_becomes_a_note_for_a_text_only_model(gateway, engines, model, history):
    assert outcome(converse(gateway, model, *OLD_PICTURES[history])) == (200, "media")
    assert "The image that was here is left out" in json.dumps(engines[model].served[-1])


@pytest.mark.parametrize("model", ["untold", "small"])
@pytest.mark.parametrize("history", NEW_PICTURES)
def test_a_new_picture_is_refused_by_a_text_only_model(gateway, engines, model, history):
    assert converse(gateway, model, *NEW_PICTURES[history]).status_code == 400
    assert not engines[model].served


def test_each_target_gets_its_own_adjustments_and_the_one_that_needs_none_is_preferred(gateway, engines):
    history = [say(PICTURE), SEEN, *HELLO]
    assert outcome(chat(gateway, "both", history, max_tokens=5000)) == (200, None)
    assert engines["big"].served[-1]["messages"] == history

    engines["big"].routes[CHAT] = lambda _: refusal("Crashed", 502)
    assert outcome(chat(gateway, "both", history, max_tokens=5000)) == (200, "max_tokens, media")


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens is too large: 500. This model supports at most 9 completion tokens.",
        "The maximum tokens you requested exceeds the model limit of 9.",
    ],
)
def test_a_limit_beyond_a_hosted_models_own_is_taken_away(gateway, engines, message):
    served = as_events([chunk({"content": "Hi"}, "stop")])
    engines["small"].routes[CHAT] = lambda one: refusal(message) if "max_tokens" in one.body else served
    assert outcome(chat(gateway, "small", max_tokens=500, stream=True)) == (200, "max_tokens")


def test_adjustments_for_a_target_that_failed_are_not_carried_to_the_next(gateway, engines):
    engines["big"].routes[CHAT] = lambda _: refusal("max_tokens is too large: 500. This model supports at most 9.")
    assert outcome(chat(gateway, "both", max_tokens=500)) == (200, None)
    assert engines["small"].served[-1]["max_tokens"] == 500


def test_an_engines_limit_on_pictures_keeps_the_newest(gateway, engines):
    pictures = [{"type": "image_url", "image_url": {"url": f"{URL}{n}"}} for n in range(3)]
    history = [say(pictures[0]), SEEN, say(pictures[1]), SEEN, say(pictures[2])]
    assert outcome(chat(gateway, "big", history)) == (200, "media")
    assert engines["big"].served[-1]["messages"][1:] == history[1:]


@pytest.mark.parametrize("message", ["At most 0 video(s) may be provided in one prompt.", "unsupported content[].type"])
def test_an_engine_that_refuses_an_old_video_still_gets_the_old_pictures(gateway, engines, message):
    engine = engines["untold"]
    video = {"type": "video_url", "video_url": {"url": "data:video/mp4;base64,AAAA"}}
    served = as_events([chunk({"content": "Hi"}, "stop")])
    engine.routes[CHAT] = lambda one: refusal(message) if video in one.body["messages"][0]["content"] else served
    assert outcome(chat(gateway, "fresh", [say(video, PICTURE), SEEN, *HELLO], stream=True)) == (200, "media")
    assert PICTURE in engine.posts[-1].body["messages"][0]["content"]


def test_a_tools_sound_becomes_a_note_for_a_text_only_model(gateway, engines):
    sound = {"type": "input_audio", "audio_url": "data:audio/wav;base64,AAAA"}
    output = {"type": "function_call_output", "call_id": "t", "output": [sound]}
    assert outcome(converse(gateway, "small", RESPONSES, [*HELLO, CALL, output])) == (200, "media")
    assert "The audio that was here is left out" in json.dumps(engines["small"].served[-1])


def test_every_word_of_a_document_reaches_the_model(gateway, engines):
    source = {"type": "content", "content": [{"type": "text", "text": "High at noon."}]}
    document = {"type": "document", "source": source, "title": "Tides", "context": "From 1990."}
    assert outcome(converse(gateway, "small", MESSAGES, [say(document)])) == (200, None)
    assert engines["small"].served[-1]["messages"][0]["content"] == "Tides\n\nFrom 1990.\n\nHigh at noon."


def test_a_file_that_the_engine_cannot_read_is_refused_once_and_then_left_out(gateway, engines):
    turn = say({"type": "file", "file": {"file_data": "data:application/pdf;base64,AAAA"}})
    assert outcome(chat(gateway, "small", [turn])) == (400, None)
    assert outcome(chat(gateway, "small", [turn, *HELLO])) == (200, "media")


@pytest.mark.parametrize(
    ("path", "stored"),
    [
        (MESSAGES, {"type": "document", "source": {"type": "file", "file_id": "f"}}),
        (MESSAGES, {"type": "document", "source": {"type": "url", "url": "https://example.invalid/a.pdf"}}),
        (RESPONSES, {"type": "input_image", "file_id": "f"}),
        (RESPONSES, {"type": "input_audio", "file_id": "f"}),
        (RESPONSES, {"type": "input_file", "file_url": "https://example.invalid/a.pdf"}),
    ],
)
def test_a_file_that_a_provider_would_fetch_is_refused_once_and_then_left_out(gateway, engines, path, stored):
    assert outcome(converse(gateway, "small", path, [say(stored)])) == (400, None)
    assert outcome(converse(gateway, "small", path, [say(stored), SEEN, *HELLO])) == (200, "media")
    assert "The file that was here is left out" in engines["small"].served[-1]["messages"][0]["content"]


@pytest.mark.parametrize("arguments", ['{"cmd": "ls /sr', '{"a": {"b": 1}', "[1]"])
def test_the_arguments_of_a_cut_call_are_kept_inside_an_object(gateway, engines, arguments):
    assert (
        outcome(converse(gateway, "small", RESPONSES, [*HELLO, CALL | {"arguments": arguments}]))[1] == "tool_arguments"
    )
    [call] = engines["small"].served[-1]["messages"][-1]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"unparsed_arguments": arguments}


OFFERS = {
    CHAT: ({"type": "function", "function": {"name": "shell"}}, {"type": "web_search"}),
    RESPONSES: (SHELL, {"type": "web_search"}),
    MESSAGES: ({"name": "shell", "input_schema": {}}, {"type": "web_search_20250305", "name": "web_search"}),
}


def offered_names(engine):
    return [tool["function"]["name"] for tool in engine.served[-1].get("tools", ())]


@pytest.mark.parametrize("path", OFFERS)
def test_a_hosted_tool_that_is_only_offered_is_left_out(gateway, engines, path):
    own, hosted = OFFERS[path]
    assert outcome(converse(gateway, "small", path, HELLO, tools=[own, hosted])) == (200, "hosted_tools")
    assert offered_names(engines["small"]) == ["shell"]
    assert outcome(converse(gateway, "small", path, HELLO, tools=[hosted])) == (200, "hosted_tools")
    assert "tools" not in engines["small"].served[-1]


@pytest.mark.parametrize(
    ("path", "has_own", "choice"),
    [
        (CHAT, False, "required"),
        (RESPONSES, False, "required"),
        (RESPONSES, True, {"type": "web_search"}),
        (RESPONSES, True, {"type": "allowed_tools", "mode": "required", "tools": [{"type": "web_search"}]}),
        (MESSAGES, False, {"type": "any"}),
        (MESSAGES, True, {"type": "tool", "name": "web_search"}),
    ],
)
def test_a_hosted_tool_that_is_forced_is_refused(gateway, engines, path, has_own, choice):
    tools = OFFERS[path] if has_own else OFFERS[path][1:]
    reply = converse(gateway, "small", path, HELLO, tools=tools, tool_choice=choice)
    assert reply.status_code == 400 and "tool" in reply.json()["error"]["message"]


def test_the_work_of_hosted_tools_stays_in_the_history_as_text(gateway, engines):
    found = {"type": "web_search_result", "title": "Tide tables", "encrypted_content": "SECRET"}
    blocks = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "high tide"}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": [found]},
    ]
    items = [
        {"type": "web_search_call", "id": "s", "action": {"query": "high tide"}},
        {"type": "current_time_reminder", "id": "r", "current_time": "2026-01-01T00:00:00Z"},
        {"type": "image_generation_call", "id": "i", "result": "SECRET"},
        {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": "Tide tables"}]},
    ]
    for path, turns in ((MESSAGES, [{"role": "assistant", "content": blocks}]), (RESPONSES, items)):
        assert outcome(converse(gateway, "small", path, [*HELLO, *turns, *HELLO])) == (200, "hosted_history")
        sent = json.dumps(engines["small"].served[-1])
        assert "high tide" in sent and "Tide tables" in sent and "SECRET" not in sent


def test_a_hosted_tools_own_arguments_and_results_are_kept_whatever_their_names(gateway, engines):
    use = {"type": "mcp_tool_use", "id": "SECRET", "name": "open", "input": {"id": 7, "yaml": "data: 1"}}
    converse(gateway, "small", MESSAGES, [*HELLO, {"role": "assistant", "content": [use]}, *HELLO])
    note = engines["small"].served[-1]["messages"][1]["content"]
    assert note == '[mcp_tool_use: {"name":"open","input":{"id":7,"yaml":"data: 1"}}]'


@pytest.mark.parametrize(
    "item",
    [
        {"type": "agent_message", "author": "scout", "content": [{"type": "input_text", "text": "Tide tables"}]},
        {"type": "function_call_output", "name": "scout", "output": "Tide tables"},
    ],
)
def test_what_another_agent_or_an_uncalled_tool_says_becomes_text(gateway, engines, item):
    assert outcome(converse(gateway, "small", RESPONSES, [*HELLO, SEEN, item])) == (200, "hosted_history")
    said = engines["small"].served[-1]["messages"][-1]
    assert said["role"] == "user" and "scout" in said["content"] and "Tide tables" in said["content"]


def test_a_built_in_tools_own_block_in_a_result_becomes_text(gateway, engines):
    result = RESULT | {"content": [{"type": "browser_state", "tabs": [{"title": "Tide tables"}]}]}
    assert outcome(converse(gateway, "small", MESSAGES, [*HELLO, USE, say(result)])) == (200, "hosted_history")
    assert "Tide tables" in engines["small"].served[-1]["messages"][-1]["content"]


def test_tools_that_are_announced_later_are_offered_and_those_withdrawn_are_not(gateway, engines):
    tools = [{"name": name, "input_schema": {}, "defer_loading": True} for name in ("tides", "moons")]
    changes = [
        {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "tides"}},
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tools[0] | {"name": "winds"}}},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "moons"}},
    ]
    reply = converse(gateway, "small", MESSAGES, [*HELLO, {"role": "system", "content": changes}], tools=tools)
    assert (outcome(reply), offered_names(engines["small"])) == ((200, None), ["tides", "winds"])

    converse(gateway, "small", RESPONSES, [*HELLO, {"type": "tool_search_output", "tools": [SHELL]}])
    assert offered_names(engines["small"]) == ["shell"]


def test_a_responses_input_may_update_the_tools_and_the_settings(gateway, engines):
    def offered_after(*updates):
        items = [{"type": "configuration_update", "reasoning": {"effort": "none"}, "tools": one} for one in updates]
        reply = converse(gateway, "small", RESPONSES, [*HELLO, *items], tools=[SHELL], reasoning={"effort": "high"})
        assert engines["small"].served[-1]["chat_template_kwargs"] == {"enable_thinking": False}
        return offered_names(engines["small"]), outcome(reply)[1]

    maps = {"definition": {"type": "namespace", "name": "maps", "tools": [{"type": "function", "name": "tides"}]}}
    search = {"definition": {"type": "web_search"}}
    assert offered_after({"add": [maps, search]}) == (["shell", "maps__tides"], "hosted_tools")
    assert offered_after({"add": [maps]}, {"remove": [{"type": "namespace", "name": "maps"}]}) == (["shell"], None)
    assert offered_after({"replace": [maps]}) == (["maps__tides"], None)
    assert offered_after({"remove": [SHELL]}) == ([], None)
    assert offered_after({"remove": [SHELL]}, {"add": [{"reference": SHELL}]}) == (["shell"], None)


def send_encoded(gateway, encoding, content):
    return http.post(gateway.url + RESPONSES, content=content, headers={"content-encoding": encoding})


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_a_compressed_body_is_read_within_the_limit_on_its_expanded_size(gateway, engines, encoding, compress):
    body = json.dumps({"model": "small", "input": "Hello"}).encode()
    assert send_encoded(gateway, encoding, compress(body.ljust(MAX_BODY_BYTES))).status_code == 200
    assert engines["small"].served[-1]["messages"] == HELLO
    assert send_encoded(gateway, encoding, compress(body.ljust(MAX_BODY_BYTES + 1))).status_code == 413
    for broken in (compress(body)[:-6], body):
        reply = send_encoded(gateway, encoding, broken)
        assert reply.status_code == 400 and f"not valid {encoding}" in reply.text


def test_another_encoding_is_refused_by_name(gateway):
    reply = send_encoded(gateway, "br", b"{}")
    assert reply.status_code == 415 and "`br`" in reply.text
