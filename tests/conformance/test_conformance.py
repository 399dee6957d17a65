"""What a client of the official SDK sees, whichever engine answers. Changing a request here needs new recordings."""

import base64
import io
import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from PIL import Image

from testbed.servers import eventually

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"name": "get_weather", "description": "Weather in a city", "strict": True, "parameters": CITY}
# The model is too small to call a tool unaided. These push it to open a call with `<`, and to end its turn after one.
TOOL_BIAS = {"llamacpp": {"44": 8}, "docker-model-runner": {"44": 8}, "sglang": {"2": 100}}
CANNOT = {
    "fastflowlm": {"stop", "n", "response_format", "logprobs", "tool_choice", "completions"},
    "ollama": {"n", "tool_choice"},
}
TELLS_CONTEXT = {"vllm", "sglang", "llamacpp", "ollama", "docker-model-runner", "openvino", "paceline"}
TELLS_LOAD = {"vllm", "sglang", "llamacpp", "docker-model-runner", "fastflowlm", "openvino"}
TELLS_SLOTS = {"sglang", "llamacpp", "fastflowlm", "openvino"}

plain_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def honours(engine, feature, ask):
    """The reply, or None once it has been shown that an engine without the feature gets the request refused."""
    if feature not in CANNOT.get(engine.name, ()):
        return ask()
    with pytest.raises(openai.BadRequestError, match=feature):
        ask()
    return None


def whole(reply):
    """A plain reply as it is, and a stream as the SDK joins it."""
    if not isinstance(reply, openai.Stream):
        return reply
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in reply:
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def red_picture():
    file = io.BytesIO()
    Image.new("RGB", (64, 64), "red").save(file, "PNG", compress_level=0)
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return [{"type": "text", "text": "What color is this image?"}, {"type": "image_url", "image_url": {"url": url}}]


def assert_openai_error(error, code):
    assert error.response.headers["content-type"] == "application/json"
    assert set(error.body) == {"message", "type", "param", "code"}
    assert (error.status_code, error.type, error.code) == (400, "invalid_request_error", code)
    assert "/opt/engines" not in error.message and "site-packages" not in error.message


def test_kind_is_recognised(engine):
    if engine.name == "openai":
        pytest.skip("it is vLLM's recording under another kind")
    expected = "openai" if engine.name == "paceline" else engine.name
    assert engine.gateway.backend(engine.name)["kind"] == expected


def test_chat(engine):
    reply = engine.chat()
    [choice] = reply.choices
    assert reply.id and reply.object == "chat.completion"
    assert choice.message.role == "assistant" and "Paris" in choice.message.content
    assert choice.finish_reason in ("stop", "length")
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens
    assert reply.usage.prompt_tokens > 0 and 0 < reply.usage.completion_tokens <= 16


def test_stream_has_one_role_one_finish_and_no_usage_unless_asked(engine):
    counted = engine.gateway.metric("paceline_tokens_total", backend=engine.name, type="prompt")
    stream = engine.chat(stream=True)
    chunks = list(stream)
    assert stream.response.headers["x-paceline-backend"] == engine.name
    assert {(chunk.id, chunk.object, chunk.usage) for chunk in chunks} == {
        (chunks[0].id, "chat.completion.chunk", None)
    }
    choices = [chunk.choices[0] for chunk in chunks]
    assert "Paris" in "".join(choice.delta.content or "" for choice in choices)
    assert [choice.delta.role for choice in choices] == ["assistant"] + [None] * (len(choices) - 1)
    assert [bool(choice.finish_reason) for choice in choices] == [False] * (len(choices) - 1) + [True]
    counted = engine.gateway.metric("paceline_tokens_total", backend=engine.name, type="prompt") - counted
    assert counted == engine.chat().usage.prompt_tokens


def test_usage_comes_last_in_a_chunk_of_its_own(engine):
    *chunks, last = engine.chat(stream=True, stream_options={"include_usage": True})
    assert all(chunk.choices and chunk.usage is None for chunk in chunks)
    assert last.choices == [] and last.usage.prompt_tokens > 0 and last.usage.completion_tokens > 0


@plain_and_streamed
@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_length_limit(engine, name, stream):
    options = {"stream_options": {"include_usage": True}} if stream else {}
    reply = whole(engine.chat(stream=stream, **{"max_tokens": openai.omit, name: 3}, **options))
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 3)


def test_length_hints_are_never_refused(engine):
    reply = engine.chat(max_tokens=5, extra_body={"ignore_eos": True, "min_tokens": 5})
    assert reply.usage.completion_tokens == 5


@plain_and_streamed
def test_stop(engine, stream):
    if reply := honours(engine, "stop", lambda: whole(engine.chat(stop=["France"], stream=stream))):
        assert (reply.choices[0].message.content.strip(), reply.choices[0].finish_reason) == ("The capital of", "stop")


@plain_and_streamed
def test_several_choices(engine, stream):
    if reply := honours(engine, "n", lambda: whole(engine.chat(n=2, temperature=0.1, max_tokens=4, stream=stream))):
        assert [(choice.index, choice.message.role) for choice in reply.choices] == [(0, "assistant"), (1, "assistant")]
        assert all(choice.message.content and choice.finish_reason for choice in reply.choices)


def test_logprobs(engine):
    if reply := honours(engine, "logprobs", lambda: engine.chat(logprobs=True, max_tokens=4)):
        tokens = reply.choices[0].logprobs.content
        assert len(tokens) == 4 and all(token.logprob <= 0 for token in tokens)


def test_json_schema(engine):
    schema = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY, "strict": True}}
    if reply := honours(engine, "response_format", lambda: engine.chat(response_format=schema, max_tokens=64)):
        assert json.loads(reply.choices[0].message.content)["city"] in ("Paris", "Rome")


@plain_and_streamed
def test_named_tool_call(engine, stream):
    def ask():
        reply = engine.chat(
            "What is the weather in Paris?",
            tools=[{"type": "function", "function": WEATHER}],
            tool_choice={"type": "function", "function": {"name": "get_weather"}},
            logit_bias=TOOL_BIAS.get(engine.name, openai.omit),
            max_tokens=64,
            stream=stream,
        )
        return whole(reply)

    if reply := honours(engine, "tool_choice", ask):
        [call] = reply.choices[0].message.tool_calls
        assert call.id and (call.type, call.function.name) == ("function", "get_weather")
        assert json.loads(call.function.arguments)["city"] in ("Paris", "Rome")
        assert reply.choices[0].finish_reason == "tool_calls"


@plain_and_streamed
def test_text_completion(engine, stream):
    def ask():
        prompt = "The capital of France is"
        return engine.client.completions.create(
            model=engine.name, prompt=prompt, max_tokens=4, temperature=0, stream=stream
        )

    if reply := honours(engine, "completions", ask):
        parts = list(reply) if stream else [reply]
        assert "Paris" in "".join(part.choices[0].text or "" for part in parts)
        assert (parts[-1].object, parts[-1].choices[0].finish_reason) == ("text_completion", "length")
        assert (parts[-1].usage is None) == stream


@plain_and_streamed
def test_prompt_too_long_is_a_400(engine, stream):
    """Each letter is a token, which only the engine can tell."""
    context = engine.client.models.retrieve(engine.name).max_model_len or 2048
    with pytest.raises(openai.BadRequestError) as raised:
        engine.chat("7," * context, stream=stream)
    assert_openai_error(raised.value, "context_length_exceeded")


def test_history_too_long_is_a_400_and_never_cut(engine):
    """Each message fits by itself, so an engine could make room by dropping the oldest, as Ollama's /v1 does."""
    if not engine.live and engine.name != "ollama":
        pytest.skip("it is recorded only for Ollama")
    context = engine.client.models.retrieve(engine.name).max_model_len or 2048
    turn = [{"role": "user", "content": "8," * (context // 4)}, {"role": "assistant", "content": "Noted."}]
    messages = [*turn * 3, {"role": "user", "content": "What is the capital of France?"}]
    with pytest.raises(openai.BadRequestError) as raised:
        engine.client.chat.completions.create(model=engine.name, messages=messages, max_tokens=16, temperature=0)
    assert_openai_error(raised.value, "context_length_exceeded")


@plain_and_streamed
def test_video_for_a_text_model_is_a_400(engine, stream):
    with pytest.raises(openai.BadRequestError) as raised:
        engine.chat([{"type": "video_url", "video_url": {"url": "data:video/mp4;base64,AAAA"}}], stream=stream)
    assert raised.value.code in ("unsupported_input", "unsupported_request")
    assert_openai_error(raised.value, raised.value.code)


def test_image_for_a_text_model_is_a_400(engine):
    if engine.name == "fastflowlm":
        pytest.skip("its model takes images")
    with pytest.raises(openai.BadRequestError) as raised:
        engine.chat(red_picture())
    assert_openai_error(raised.value, "unsupported_input")


def test_mistakes_that_only_the_engine_notices_are_a_400_and_leave_it_in_service(engine):
    if engine.name == "fastflowlm":
        pytest.skip("its fake checks no values")
    for _ in range(4):
        with pytest.raises(openai.BadRequestError) as raised:
            engine.chat(tools=[{"type": "function"}], tool_choice="required")
        assert_openai_error(raised.value, raised.value.code)
    assert engine.gateway.backend(engine.name)["state"] == "up"


def test_gateway_knows_what_the_engine_tells(engine):
    engine.chat()
    if engine.name in TELLS_LOAD:
        eventually(lambda: (engine.gateway.backend(engine.name)["engine"] or {}).get("running") == 0)
    backend = engine.gateway.backend(engine.name)
    assert (backend["limit_source"] == "engine") == (engine.name in TELLS_SLOTS)
    if engine.name in TELLS_CONTEXT:
        eventually(lambda: (engine.gateway.backend(engine.name)["targets"][0]["context"] or 0) >= 2048)


def test_replies_of_concurrent_requests_do_not_mix(engine):
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda limit: engine.chat(max_tokens=limit), [3, 4, 5] * 2))
    assert [reply.usage.completion_tokens for reply in replies] == [3, 4, 5] * 2


def test_leaving_a_stream_stops_the_generation(engine):
    if not engine.live or engine.name not in TELLS_LOAD:
        pytest.skip("needs a live engine that tells its load")

    def running():
        return (engine.gateway.backend(engine.name)["engine"] or {}).get("running")

    with engine.chat("Tell me a story.", max_tokens=1900, stream=True, extra_body={"ignore_eos": True}) as stream:
        next(stream)
        eventually(running, seconds=60)
    eventually(lambda: running() == 0, seconds=20)
    assert engine.gateway.backend(engine.name)["inflight"] == 0


@plain_and_streamed
def test_vision_model_sees_an_image(engine, stream):
    assert "red" in whole(engine.chat(red_picture(), stream=stream)).choices[0].message.content.lower()
