"""The tiny Qwen3.5 checkpoints through the HTTP API. A pattern makes their random weights say a given text."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.openvino.support import DENSE, EXACT, REFERENCE, TINY, chunks, data_url, embedded, model, part, web_server

NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
PARAMETERS = {
    "type": "object",
    "properties": {"unit": {"enum": ["C", "F"]}, "hourly": {"type": "boolean"}},
    "required": ["unit", "hourly"],
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "now"}},
]


@pytest.fixture(scope="module")
def gateway(module_rig):
    media = {"allow_networks": ["127.0.0.1/32"], "max_items": 3}
    backends = {"cpu": embedded(EXACT, media=media), "serial": embedded(EXACT, batching=False)}
    models = {
        "dense": model(DENSE, "cpu"),
        "serial": model(DENSE, "serial"),
        "biased": model(DENSE, "cpu") | {"defaults": {"logit_bias": {"5": 10}}},
    }
    return module_rig.gateway({"backends": backends, "models": models})


@pytest.fixture(scope="module")
def second_gateway(module_rig):
    """It has the workers that only slow tests need."""
    backends = {"cpu": embedded(EXACT), "cramped": embedded(cache_tokens=512)}
    models = {"moe": model(TINY / "moe", "cpu"), "cramped": model(DENSE, "cramped")}
    return module_rig.gateway({"backends": backends, "models": models})


def say(text):
    return {"structured_outputs": {"regex": re.sub(r"([{}.\[\]()?*+|\\])", r"\\\1", text)}, "max_tokens": 400}


def schema(value):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": value}}}


def ask(gateway, content="hello", model="dense", **fields):
    response = gateway.chat(content, model, **({"temperature": 0} | fields))
    assert response.status_code == 200, response.text
    return response.json()


def generate(gateway, content="hello", model="dense", **fields):
    """The token ids of each choice, and the usage."""
    fields = {"max_tokens": 16, "temperature": 0, "stream_options": {"include_usage": True}} | fields
    events = chunks(gateway.chat(content, model, stream=True, return_token_ids=True, **fields))
    tokens = {}
    for choice in (choice for event in events for choice in event["choices"]):
        tokens.setdefault(choice["index"], []).extend(choice.get("token_ids", []))
    return [tokens[index] for index in sorted(tokens)], events[-1]["usage"]


@pytest.mark.parametrize(
    ("fixture", "name", "weights"),
    [
        ("gateway", "dense", "dense"),
        ("gateway", "serial", "dense"),
        pytest.param("second_gateway", "moe", "moe", marks=pytest.mark.slow),
    ],
)
def test_greedy_tokens_equal_those_of_transformers(request, fixture, name, weights):
    gateway = request.getfixturevalue(fixture)

    def run(case):
        (tokens,), usage = generate(gateway, [part(item) for item in REFERENCE["cases"][case]], name)
        return case, {"prompt_tokens": usage["prompt_tokens"], "token_ids": tokens}

    assert dict(map(run, REFERENCE["cases"])) == REFERENCE[weights]
    with ThreadPoolExecutor(7) as pool:  # now batched, and from the prefix cache
        assert dict(pool.map(run, REFERENCE["cases"])) == REFERENCE[weights]


def test_an_image_can_come_over_http(gateway):
    with web_server(lambda _: (200, {}, (TINY / "small.png").read_bytes())) as site:
        content = [{"type": "image_url", "image_url": {"url": site.url}}, part("Describe it.")]
        assert generate(gateway, content)[0] == [REFERENCE["dense"]["image"]["token_ids"]]


@pytest.mark.parametrize("name", ["dense", "serial"])
def test_usage_counts_media_when_a_stop_string_ends_the_answer(gateway, name):
    reply = ask(gateway, [part("small.png"), part("Describe it.")], name, stop="cd", **say("ab</think>cdef"))
    assert reply["usage"]["prompt_tokens"] == REFERENCE["dense"]["image"]["prompt_tokens"]
    assert reply["choices"][0]["finish_reason"] == "stop"


def test_reasoning_is_apart_from_the_answer(gateway):
    reply = ask(gateway, **say("plan 思\n</think>\n\nhi 😀"))
    message, usage = reply["choices"][0]["message"], reply["usage"]
    assert (message["reasoning_content"], message["content"]) == ("plan 思", "hi 😀")
    assert usage["completion_tokens"] - usage["completion_tokens_details"]["reasoning_tokens"] == 10  # 9 bytes and EOS
    assert reply["model"] == "dense"
    assert ask(gateway, **NO_THINKING, **say("a</think>b"))["choices"][0]["message"]["content"] == "a</think>b"


@pytest.mark.parametrize(
    "call",
    [
        "<function=weather>\n<parameter=unit>\nC\n</parameter>\n<parameter=hourly>\nTrue\n</parameter>\n</function>",
        '{"name": "weather", "arguments": {"unit": "C", "hourly": true}}',
    ],
    ids=["xml", "json"],
)
def test_the_sdk_reads_streamed_tool_calls(gateway, call):
    text = "hm</think>Checking.\n" + f"<tool_call>\n{call}\n</tool_call>" * 2
    request = {"model": "dense", "messages": [{"role": "user", "content": "hi"}], "tools": TOOLS}
    with gateway.client().chat.completions.stream(**request, extra_body=say(text)) as stream:
        (choice,) = stream.get_final_completion().choices
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Checking.")
    assert len({call.id for call in choice.message.tool_calls}) == 2
    for call in choice.message.tool_calls:
        assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"unit": "C", "hourly": True})


@pytest.mark.parametrize("tool", TOOLS, ids=["with parameters", "without"])
def test_tool_choice_forces_a_call(gateway, tool):
    named = {"type": "function", "function": {"name": tool["function"]["name"]}}
    for fields in (
        {"tools": TOOLS, "tool_choice": named},
        {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False},
    ):
        (choice,) = ask(gateway, max_tokens=2000, temperature=1, seed=1, **fields, **NO_THINKING)["choices"]
        (call,) = choice["message"]["tool_calls"]
        assert (choice["finish_reason"], call["function"]["name"]) == ("tool_calls", tool["function"]["name"])
        expected = tool["function"].get("parameters", {}).get("required", [])
        assert list(json.loads(call["function"]["arguments"])) == expected


def test_tool_choice_none_hides_the_tools(gateway):
    assert generate(gateway, tools=TOOLS, tool_choice="none") == generate(gateway) != generate(gateway, tools=TOOLS)


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_object"}},
        {"tools": TOOLS, "tool_choice": "required"},
        {"tools": [{"type": "function", "function": {"name": "f", "strict": True, "parameters": PARAMETERS}}]},
        {"tools": TOOLS, **schema(PARAMETERS)},
        {"guided_choice": ["yes", "no"]},
        {"structured_outputs": {"grammar": 'root ::= "a"'}},
    ],
)
def test_a_grammar_leaves_the_reasoning_free(gateway, fields):
    assert ask(gateway, **fields)["choices"][0]["message"]["reasoning_content"]


def test_a_schema_binds_the_answer(gateway):
    reply = ask(gateway, max_tokens=2000, temperature=1, seed=1, **schema(PARAMETERS), **NO_THINKING)
    assert json.loads(reply["choices"][0]["message"]["content"])["unit"] in ("C", "F")


def test_an_agents_history_renders_in_a_strict_template(gateway):
    def history(first, late, reasoning, arguments):
        call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": arguments}}
        assistant = {"role": "assistant", "content": None, reasoning: "hm", "tool_calls": [call]}
        turns = [{"role": "user", "content": "hi"}, assistant, {"role": "tool", "tool_call_id": "1", "content": "3"}]
        return generate(gateway, messages=[first, *turns, *late], tools=TOOLS)

    untidy = {"role": "developer", "content": "A"}, [{"role": "system", "content": [part("B")]}]
    tidy = {"role": "system", "content": "A\n\nB"}, []
    assert history(*untidy, "reasoning", '{"unit": "C"}') == history(*tidy, "reasoning_content", {"unit": "C"})


def test_stop_strings_match_on_text_across_tokens(gateway):
    def content(**fields):
        return ask(gateway, **say("one two three"), **NO_THINKING, **fields)["choices"][0]["message"]["content"]

    assert content(stop=["", "o th", "ree"]) == "one tw"
    assert content(stop="o th", include_stop_str_in_output=True) == "one two th"
    assert content(stop="three!") == "one two three"


@pytest.mark.parametrize("name", ["dense", "serial"])
def test_a_seed_repeats_and_choices_differ(gateway, name):
    def sample(**fields):
        return generate(gateway, model=name, temperature=1, ignore_eos=True, **fields)

    choices, usage = sample(n=3, seed=-7)
    assert len({tuple(tokens) for tokens in choices}) == 3
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (sample()[1]["prompt_tokens"], 48)
    assert sample(n=3, seed=-7)[0] == choices
    assert sample()[0] != sample()[0]
    assert sample(top_k=1)[0] == generate(gateway, model=name, ignore_eos=True)[0]


@pytest.mark.slow
def test_requests_that_together_overfill_the_cache_all_finish(second_gateway):
    def lengths(**fields):
        def run(size):
            _, usage = generate(second_gateway, str(size) * size, "cramped", ignore_eos=True, **fields)
            return usage["completion_tokens"]

        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(run, range(10, 90, 10)))

    assert lengths(max_tokens=150) == [150] * 8
    assert min(lengths(max_tokens=None)) >= 32  # each is promised a sixteenth of the cache, and may then be cut short


def test_stop_token_ids_and_min_tokens(gateway):
    (tokens,), _ = generate(gateway)
    assert generate(gateway, stop_token_ids=[tokens[2]])[0] == [tokens[:3]]
    assert len(generate(gateway, stop_token_ids=[tokens[2]], min_tokens=8)[0][0]) > 8


@pytest.mark.parametrize("name", ["dense", pytest.param("serial", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "media", [pytest.param([], marks=pytest.mark.slow), [part("large.png")]], ids=["text", "image"]
)
def test_the_context_limit_is_exact(gateway, name, media):
    content = [*media, part("x" * 4000)]
    reply = ask(gateway, content, name, max_tokens=None, ignore_eos=True)
    assert (reply["usage"]["total_tokens"], reply["choices"][0]["finish_reason"]) == (4096, "length")
    room = reply["usage"]["completion_tokens"]
    assert ask(gateway, content, name, max_tokens=room, ignore_eos=True)["usage"]["total_tokens"] == 4096
    too_much = gateway.chat(content, name, max_tokens=room + 1, ignore_eos=True)
    assert (too_much.headers["x-paceline-adjusted"], too_much.json()["usage"]["total_tokens"]) == ("max_tokens", 4096)


BAD = [
    (schema({"type": "string", "pattern": "(?=a)b"}), "Lookahead"),
    (schema({"enum": []}), "cannot use this schema"),
    (schema({"$ref": "#/nowhere"}), "Cannot find field"),
    (schema({"$ref": "#"}), "no text matches"),
    (schema({"properties": {"n": {"type": "integer", "multipleOf": 7}}}), "multipleOf"),
    (schema({"const": 10**30}), "64 bits"),
    ({"response_format": {"type": "json_schema"}}, "json_schema"),
    ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "other"}}}, "not in `tools`"),
    ({"tools": [{"type": "function", "function": {}}]}, "tools[0]"),
    ({"logit_bias": {"5": 10}}, "logit_bias"),
    ({"logprobs": True, "top_logprobs": 2}, "top_logprobs"),
    ({"temperature": -1}, "temperature"),
    ({"n": 1000}, "at most 128"),
    ({"stop_token_ids": [10**6]}, "vocabulary"),
    ({"messages": [{"role": "system", "content": "alone"}]}, "No user"),
    ({"messages": [{"role": "user", "tool_calls": [{"function": {"name": "f", "arguments": 5}}]}]}, "JSON object"),
    ({"ignore_eos": True, **schema(PARAMETERS)}, "`ignore_eos` with a constrained"),
    ({"min_tokens": 1, **schema(PARAMETERS)}, "`min_tokens` with a constrained"),
    ({"add_special_tokens": True}, "add_special_tokens"),
    ({"content": "x" * 1_000_000}, "4096"),
    ({"content": [{"type": "file", "file": {}}]}, "not `file`"),
    ({"content": [part("small.png")] * 4}, "max_items"),
    ({"content": [{"type": "video_url", "video_url": {"url": data_url(b"junk")}}]}, "Video 1 cannot be used"),
]


def test_a_bad_request_gets_a_400_and_harms_no_other(gateway):
    def long_answer():
        return generate(gateway, max_tokens=1500, ignore_eos=True)[1]["completion_tokens"]

    workers = {process.pid for process in gateway.family()}
    with ThreadPoolExecutor(1) as pool:
        answers = [pool.submit(long_answer) for _ in range(2)]
        for fields, reason in BAD:
            response = gateway.chat(model="dense", **fields)
            assert (response.status_code, reason in response.text) == (400, True), (reason, response.text)
        assert [answer.result() for answer in answers] == [1500, 1500]
    assert workers <= {process.pid for process in gateway.family()}


@pytest.mark.parametrize(
    ("content", "fields"),
    [
        (["<ov_genai_image_0>"], {}),
        (["small.png", "<ov_genai_image_0>"], {}),
        (["small.png", "<ov_genai_image_00>"], {}),
        (["small.png", "<ov_genai_video_0>"], {}),
        (["small.png", "<|image_pad|>"], {}),
        (["<|vision_start|><|video_pad|><|vision_end|>"], {}),
        (["small.png"], {"tools": [{"type": "function", "function": {"name": "f", "about": "<ov_genai_image_0>"}}]}),
    ],
)
def test_text_cannot_pose_as_media(gateway, content, fields):
    response = gateway.chat([part(item) for item in content], "dense", **fields)
    assert (response.status_code, "the engine reserves" in response.text) == (400, True), response.text


def test_an_unsupported_field_is_refused_when_it_comes_from_the_defaults(gateway):
    response = gateway.chat(model="biased")
    assert (response.status_code, "`logit_bias`" in response.text) == (400, True), response.text


def test_a_text_completion_cannot_go_without_special_tokens(gateway):
    body = {"model": "dense", "prompt": "a", "max_tokens": 1}
    assert gateway.post("/v1/completions", body | {"add_special_tokens": True}).status_code == 200
    response = gateway.post("/v1/completions", body | {"add_special_tokens": False})
    assert (response.status_code, "`add_special_tokens`" in response.text) == (400, True), response.text


def test_neutral_and_unknown_fields_are_accepted(gateway):
    neutral = {"logit_bias": {}, "response_format": {"type": "text"}, "top_logprobs": 0, "user": "a", "novel": 1}
    assert generate(gateway, add_special_tokens=False, **neutral) == generate(gateway)


@pytest.mark.parametrize("name", ["dense", "serial"])
@pytest.mark.parametrize("fields", [{}, {"tools": TOOLS}, {"enable_thinking": False}])
def test_tokenize_counts_a_chat_as_its_usage_does(gateway, name, fields):
    request = {"model": name, "messages": [{"role": "user", "content": "héllo"}], **fields}
    counted = gateway.post("/tokenize", request).json()
    usage = ask(gateway, "héllo", name, max_tokens=1, **fields)["usage"]
    assert counted["count"] == len(counted["tokens"]) == usage["prompt_tokens"]


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("/tokenize", {"messages": [{"role": "user", "content": [part("small.png")]}]}, "text only"),
        ("/tokenize", {"prompt": "a" * (2**22 + 1)}, "at most 4194304 characters"),
        ("/v1/embeddings", {"input": "a"}, "it is a model for /v1/chat/completions"),
    ],
    ids=["image", "long", "embeddings"],
)
def test_what_it_cannot_tokenize_or_embed_is_refused(gateway, path, body, words):
    assert words in gateway.post(path, {"model": "dense", **body}).json()["error"]["message"]
