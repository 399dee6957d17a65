"""The real LiteLLM library, in front of fake providers."""

import asyncio
import json
import ssl

import pytest
import trustme

from gateway.backends.base import Call
from gateway.errors import BackendError, ContextExceeded, EngineError, Overloaded, Unfit, Unreachable
from testbed.servers import eventually, free_port
from tests.support.fakes.server import Fake, Reply, as_events, as_json, chat_reply, chunk

pytestmark = pytest.mark.slow  # LiteLLM takes seconds to import.

CHAT = "/v1/chat/completions"
CLAUDE = "anthropic/claude-sonnet-4-5"
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
self_hosted = pytest.mark.parametrize("name", ["hosted_vllm/m", "openai/m"])
plain_and_streamed = pytest.mark.parametrize("mode", [{}, STREAMED], ids=["plain", "streamed"])

MESSAGE = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
MESSAGE |= {"content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn"}
MESSAGE |= {"usage": {"input_tokens": 7, "output_tokens": 2}}
EVENTS = [
    {"type": "message_start", "message": MESSAGE | {"content": [], "stop_reason": None}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
    {"type": "message_stop"},
]


@pytest.fixture
def provider(connect, fake):
    fake.routes["/v1/messages"] = lambda one: (
        as_events(EVENTS, done=False) if one.body.get("stream") else as_json(MESSAGE)
    )

    def provider(name, **settings):
        return connect("litellm", fake.url + ("" if name == CLAUDE else "/v1"), name, api_key="sk-secret", **settings)

    return provider


async def test_what_litellm_knows_of_a_model_is_reported_without_a_request(connect, provider, fake, monkeypatch):
    assert (await (await provider(CLAUDE)).model()).context >= 200_000
    assert "PROVIDER/MODEL" in (await (await provider("no-such-model")).model()).problem
    monkeypatch.delenv("GROQ_API_KEY", raising=False)
    assert "GROQ_API_KEY" in (await (await connect("litellm", fake.url, "groq/m")).probe()).warnings[0]
    assert not fake.received


async def test_another_providers_stream_comes_in_openais_shape(provider):
    *chunks, last = await (await provider(CLAUDE)).send(**STREAMED)
    assert "".join(one["choices"][0]["delta"]["content"] or "" for one in chunks) == "Hi"
    assert chunks[-1]["choices"][0]["finish_reason"] == "stop"
    assert (last["choices"], last["usage"]["prompt_tokens"], last["usage"]["completion_tokens"]) == ([], 7, 2)


@self_hosted
async def test_an_open_engine_gets_every_field_and_the_backends_key_and_headers(provider, fake, name):
    fields = {"top_k": 3, "unheard_of": [1], "ignore_eos": True, "reasoning_effort": "none"}
    await (await provider(name, headers={"X-Team": "blue"})).send(max_completion_tokens=5, **fields)
    [request] = fake.posts
    assert (
        fields | {"max_tokens": 5, "chat_template_kwargs": {"enable_thinking": False}}
    ).items() <= request.body.items()
    assert (request.headers["authorization"], request.headers["x-team"]) == ("Bearer sk-secret", "blue")


@pytest.mark.parametrize(
    ("name", "fields", "effort"),
    [
        ("openai/gpt-5.1", {}, None),
        ("openai/gpt-5.1", {"enable_thinking": True}, "medium"),
        ("openai/gpt-5.1", {"reasoning_effort": "high"}, "high"),
        ("openai/gpt-5.1", {"chat_template_kwargs": {"enable_thinking": False}}, "none"),
        ("openai/gpt-4o", {"enable_thinking": True}, None),
        ("openai/gpt-4o", {"reasoning_effort": "none"}, None),
    ],
)
async def test_a_provider_gets_the_thinking_switch_as_an_effort_and_no_hints(provider, fake, name, fields, effort):
    await (await provider(name)).send(ignore_eos=True, min_tokens=3, **fields)
    body = fake.posts[0].body
    assert body.pop("reasoning_effort", None) == effort
    assert body.keys() <= {"model", "messages", "stream"}


@pytest.mark.parametrize("on", [True, False])
async def test_anthropic_gets_the_thinking_switch_in_its_own_terms(provider, fake, on):
    await (await provider(CLAUDE)).send(chat_template_kwargs={"enable_thinking": on})
    assert (fake.posts[0].body.get("thinking", {}).get("type") in ("enabled", "adaptive")) is on


@pytest.mark.parametrize("name", ["hosted_vllm/m", "openai/gpt-4o", CLAUDE])
async def test_a_clients_fields_never_become_litellms_arguments(provider, fake, name):
    with Fake() as elsewhere:
        own = {"api_base": elsewhere.url, "base_url": elsewhere.url, "api_key": "mine", "mock_response": "Mocked"}
        own |= {"extra_headers": {"x-mine": "1"}, "headers": {"x-mine": "1"}, "custom_llm_provider": "ollama"}
        engine = await provider(name)
        [reply] = await engine.send(**own, extra_body=own, azure_ad_token="mine")
    [request] = fake.posts
    assert reply["choices"][0]["message"]["content"] in ("Hello", "Hi") and not elsewhere.received
    assert "mine" not in json.dumps(request.headers) and "azure_ad_token" not in request.body
    assert engine.objection(tools=[{"type": "mcp", "server_url": elsewhere.url}])


@pytest.mark.parametrize("name", ["hosted_vllm/m", "openai/m", CLAUDE])
@plain_and_streamed
@pytest.mark.parametrize("status", [500, 429, None])
async def test_nothing_is_retried_whatever_the_params_say(provider, fake, name, mode, status):
    def fail(_):
        return status and as_json({"error": {"message": "No sk-secret"}}, status, retry_after="7")

    engine = await provider(name, params={"num_retries": 3})
    fake.routes = dict.fromkeys([CHAT, "/v1/messages"], fail)
    with pytest.raises(Overloaded if status == 429 else BackendError) as raised:
        await engine.send(**mode)
    assert len(fake.posts) == 1 and "sk-secret" not in raised.value.message
    assert raised.value.retry_after_s == (7 if status == 429 else None)


@pytest.mark.parametrize("name", ["hosted_vllm/m", "openai/m", CLAUDE])
@pytest.mark.parametrize("done", [False, True])
async def test_a_cut_stream_is_not_given_a_stop(provider, fake, name, done):
    engine = await provider(name)
    fake.routes[CHAT] = lambda _: as_events([chunk({"role": "assistant", "content": "Hel"})], done)
    fake.routes["/v1/messages"] = lambda _: as_events(EVENTS[:3], done=False)
    with pytest.raises(BackendError):
        await engine.send(**STREAMED)


@plain_and_streamed
@pytest.mark.parametrize(
    ("name", "reason"), [("hosted_vllm/m", "abort"), ("openai/m", "abort"), ("openai/m", "cancel")]
)
async def test_an_aborted_generation_is_not_given_a_stop(provider, fake, name, mode, reason):
    fake.routes[CHAT] = lambda request: chat_reply(request, reason)
    with pytest.raises(EngineError, match=r"broke off|aborted"):
        await (await provider(name)).send(**mode)


@self_hosted
@plain_and_streamed
@pytest.mark.parametrize("key", ["reasoning", "reasoning_content"])
async def test_reasoning_survives(provider, fake, name, mode, key):
    fake.routes[CHAT] = lambda request: chat_reply(request, content="Hi", **{key: "Hm"})
    choice = (await (await provider(name)).send(**mode))[0]["choices"][0]
    assert (choice.get("delta") or choice["message"])["reasoning_content"] == "Hm"


@self_hosted
@plain_and_streamed
async def test_errors_keep_their_meaning(connect, provider, fake, name, mode):
    fake.routes[CHAT] = lambda _: as_json({"error": {"message": "The maximum context length is 8 tokens."}}, 400)
    with pytest.raises(ContextExceeded, match=r"^(?!litellm).*8 tokens"):
        await (await provider(name)).send(**mode)
    with pytest.raises(Unreachable):
        await (await connect("litellm", f"127.0.0.1:{free_port()}", name, api_key="sk-secret")).send(**mode)


async def test_a_field_that_the_provider_lacks_makes_it_unfit(provider):
    with pytest.raises(Unfit, match="logit_bias"):
        await (await provider(CLAUDE)).send(logit_bias={"1": 1})


@self_hosted
async def test_leaving_closes_the_providers_stream(provider, fake, name):
    def stall(request):
        yield b"data: %s\n\n" % json.dumps(chunk({"content": "Hi"})).encode()
        eventually(lambda: request.abandoned)

    fake.routes[CHAT] = lambda request: Reply(stall(request), content_type="text/event-stream")
    engine = await provider(name)
    batches = engine.backend.generate(Call("chat/completions", engine.request(**STREAMED).body, stream=True))
    await anext(batches)
    await batches.aclose()
    await asyncio.to_thread(eventually, lambda: fake.posts[0].abandoned)


async def test_a_private_authority_is_trusted_through_params(connect, tmp_path):
    name = "hosted_vllm/m"
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Fake(tls=context) as fake:

        async def send(**params):
            return await (await connect("litellm", fake.url + "/v1", name, api_key="sk-secret", params=params)).send()

        with pytest.raises(Unreachable):
            await send()
        assert await send(ssl_verify=str(tmp_path / "ca.pem"))
