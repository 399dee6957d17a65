"""Ollama through its own API, on its recorded answers."""

import base64
import json
import struct

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from gateway.backends.http.dialects.ollama.replies import ReplyTranslator
from gateway.errors import BackendError, ClientError, EngineError, MediaUnsupported, ModelUnavailable, Unfit
from tests.support.fakes.recorded import Recorded
from tests.support.fakes.server import Reply, as_json

HELLO = {"message": {"content": "Hello"}, "done": True, "prompt_eval_count": 7, "eval_count": 2}
PICTURE = [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
CALL = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Paris"}'}}


@pytest.fixture
def ollama():
    with Recorded("ollama") as ollama:
        ollama.routes["/api/chat"] = ollama.routes["/api/generate"] = lambda _: as_json(HELLO)
        ollama.routes["/api/embed"] = lambda _: as_json({"embeddings": [[0.5, -1.0]], "prompt_eval_count": 3})
        yield ollama


@pytest.fixture
async def engine(connect, ollama):
    return await connect("ollama", ollama.url, "smollm2")


def show(ollama, **details):
    ollama.routes["/api/show"] = lambda _: as_json(details)


def as_lines(*documents):
    return Reply([json.dumps(document).encode() + b"\n" for document in documents], 200, "application/x-ndjson")


def user(content):
    return [{"role": "user", "content": content}]


@pytest.mark.parametrize("name", ["smollm2", "SmolLM2:latest", "library/smollm2", "registry.ollama.ai/library/smollm2"])
@pytest.mark.parametrize("path", ["", "/v1", "/api"])
async def test_a_loaded_model_has_the_context_that_is_in_force(connect, ollama, name, path):
    model = await (await connect("ollama", ollama.url + path, name)).model()
    assert (model.context, model.inputs, model.cold, model.problem) == (2048, {"text"}, False, None)
    assert [request.path for request in ollama.posts] == ["/api/show"]


@pytest.mark.parametrize(("parameters", "context"), [("", None), ("num_ctx    512", 512), ("num_ctx 99999", 8192)])
async def test_a_cold_model_has_a_context_only_if_it_sets_one(ollama, engine, parameters, context):
    ollama.routes["/api/ps"] = lambda _: as_json({"models": []})
    show(ollama, parameters=parameters, model_info={"general.architecture": "llama", "llama.context_length": 8192})
    model = await engine.model()
    assert (model.context, model.cold) == (context, True)


@pytest.mark.parametrize(("capability", "endpoint"), [("completion", None), ("embedding", "embeddings")])
async def test_an_embedding_model_is_told_from_one_that_chats(ollama, engine, capability, endpoint):
    show(ollama, capabilities=[capability])
    assert (await engine.model()).pooling_endpoint == endpoint


async def test_a_server_without_models_says_what_to_pull(ollama, engine):
    ollama.routes["/v1/models"] = lambda _: as_json({"object": "list", "data": None})
    assert "Run `ollama pull smollm2`" in (await engine.model()).problem


@pytest.mark.parametrize(
    ("endpoint", "fields", "path"),
    [
        ("chat/completions", {}, "/api/chat"),
        ("completions", {"prompt": "Hi"}, "/api/generate"),
        ("embeddings", {"input": "Hi"}, "/api/embed"),
    ],
)
async def test_no_request_lets_it_cut_the_prompt(ollama, engine, endpoint, fields, path):
    await engine.send(endpoint, truncate=True, shift=True, **fields)
    sent = ollama.posts[-1]
    assert (sent.path, sent.body["truncate"]) == (path, False)
    assert sent.body.get("shift") is (None if endpoint == "embeddings" else False)


async def test_only_the_sampling_fields_that_were_set_become_options(ollama, engine):
    await engine.send(max_completion_tokens=5, top_k=3, seed=0, stop=".", top_p=None, options={"num_ctx": 8192})
    assert ollama.posts[-1].body["options"] == {"num_predict": 5, "top_k": 3, "seed": 0, "stop": ["."], "num_ctx": 8192}


async def test_a_tool_loop_is_restated(ollama, engine):
    history = [
        {"role": "developer", "content": "Be brief."},
        {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Sunny"},
    ]
    await engine.send(messages=history)
    call = {"id": "call_1", "function": {"name": "weather", "arguments": {"city": "Paris"}}}
    assert ollama.posts[-1].body["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": "", "thinking": "Hm.", "tool_calls": [call]},
        {"role": "tool", "content": "Sunny", "tool_call_id": "call_1", "tool_name": "weather"},
    ]


@pytest.mark.parametrize(
    ("capabilities", "architecture", "fields", "think"),
    [
        (["thinking"], "qwen3", {}, None),
        (["thinking"], "qwen3", {"enable_thinking": False}, False),
        (["thinking"], "qwen3", {"reasoning_effort": "high"}, True),
        (["thinking"], "gptoss", {"reasoning_effort": "minimal"}, "low"),
        (["completion"], "llama", {"reasoning_effort": "high"}, None),
    ],
)
async def test_thinking_switch(ollama, engine, capabilities, architecture, fields, think):
    show(ollama, capabilities=capabilities, model_info={"general.architecture": architecture})
    await engine.send(**fields)
    assert ollama.posts[-1].body.get("think") == think


async def test_an_image_goes_only_to_a_model_that_can_see(connect, ollama, engine):
    with pytest.raises(MediaUnsupported):
        await engine.send(messages=user(PICTURE))
    show(ollama, capabilities=["completion", "vision"])
    await (await connect("ollama", ollama.url, "llava")).send(messages=user(PICTURE))
    [sent] = [request.body["messages"] for request in ollama.posts if request.path == "/api/chat"]
    assert sent == [{"role": "user", "content": "Look", "images": ["AAAA"]}]


@pytest.mark.parametrize(
    ("endpoint", "fields", "error"),
    [
        ("chat/completions", {"messages": user([{"type": "image_url", "image_url": {"url": "https://a/b"}}])}, Unfit),
        ("chat/completions", {"response_format": {"type": "structural_tag"}}, Unfit),
        ("chat/completions", {"logit_bias": {"1": 1}}, Unfit),
        ("chat/completions", {"options": "fast"}, ClientError),
        ("completions", {"prompt": ["a", "b"]}, Unfit),
        ("embeddings", {"input": [[1, 2]]}, Unfit),
    ],
)
async def test_what_it_would_pass_over_is_never_sent(ollama, engine, endpoint, fields, error):
    with pytest.raises(error):
        await engine.send(endpoint, **fields)
    assert {request.path for request in ollama.posts} <= {"/api/show"}


async def test_thinking_and_tool_calls_come_back_in_openais_terms(ollama, engine):
    call = {"function": {"name": "weather", "arguments": {"city": "Paris"}}}
    lines = [{"message": {"thinking": "Hm."}}, {"message": {"tool_calls": [call, call]}}, HELLO]
    ollama.routes["/api/chat"] = lambda _: as_lines(*lines)
    thought, called, last = await engine.send(stream=True)
    assert thought["choices"][0]["delta"]["reasoning_content"] == "Hm."
    first, second = called["choices"][0]["delta"]["tool_calls"]
    assert (first["index"], second["index"], json.loads(first["function"]["arguments"])) == (0, 1, {"city": "Paris"})
    assert first["id"] != second["id"]
    assert last["usage"] == {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}


async def test_an_error_within_a_stream_keeps_its_text(ollama, engine):
    ollama.routes["/api/chat"] = lambda _: as_lines({"message": {"content": "He"}}, {"error": "the runner has stopped"})
    with pytest.raises(EngineError, match="the runner has stopped"):
        await engine.send(stream=True)


async def test_a_reply_in_another_format_is_the_backends_fault(ollama, engine):
    ollama.routes["/api/chat"] = lambda _: as_json({"message": "Hello"})
    with pytest.raises(BackendError, match="not in Ollama's format"):
        await engine.send()


async def test_a_model_that_fails_to_load_is_not_tried_at_each_request(ollama, engine):
    ollama.routes["/api/chat"] = lambda _: as_json({"error": "model requires more system memory (9 GiB)"}, 500)
    for _ in range(2):
        with pytest.raises(ModelUnavailable, match="more system memory"):
            await engine.send()
    assert sum(request.path == "/api/chat" for request in ollama.posts) == 1
    assert "more system memory" in (await engine.model()).problem


async def test_a_schema_that_it_cannot_enforce_leaves_the_model_in_service(ollama, engine):
    refusal = as_json({"error": "failed to load model vocabulary required for format"}, 500)
    ollama.routes["/api/chat"] = lambda request: refusal if "format" in request.body else as_json(HELLO)
    with pytest.raises(Unfit, match="required for format"):
        await engine.send(response_format={"type": "json_object"})
    assert (await engine.model()).problem is None
    assert await engine.send()


@pytest.mark.parametrize(
    ("version", "cuts"), [("0.9.0", True), ("0.12.5", True), ("0.12.6", False), ("0.33.0-rc2", False), ("0.0.0", False)]
)
async def test_a_version_that_cannot_be_kept_from_cutting_prompts_is_reported(ollama, engine, version, cuts):
    ollama.routes["/api/version"] = lambda _: as_json({"version": version})
    assert any("cuts a long prompt" in mistake for mistake in (await engine.probe()).mistakes) == cuts


async def test_embeddings_come_as_floats_or_base64(engine):
    [floats] = await engine.send("embeddings", input="Hi")
    [packed] = await engine.send("embeddings", input="Hi", encoding_format="base64")
    assert (floats["data"][0]["embedding"], floats["usage"]["prompt_tokens"]) == ([0.5, -1.0], 3)
    assert struct.unpack("<2f", base64.b64decode(packed["data"][0]["embedding"])) == (0.5, -1.0)


@seed(1)
@given(st.lists(st.text(), min_size=1, max_size=5), st.integers(1, 40))
def test_a_stream_reads_the_same_however_its_bytes_are_divided(texts, size):
    stream = "\n".join(json.dumps({"response": text}, ensure_ascii=False) for text in texts).encode()
    translator = ReplyTranslator("m", is_chat=False)
    chunks = [chunk for at in range(0, len(stream), size) for chunk in translator.feed(stream[at : at + size])]
    assert [json.loads(chunk)["choices"][0]["text"] for chunk in [*chunks, *translator.flush()]] == texts
