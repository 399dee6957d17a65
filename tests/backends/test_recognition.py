"""Which kind of engine, and which model, is behind a URL."""

import pytest

from gateway.backends.http import prober
from gateway.errors import BackendError
from tests.support.fakes.fastflowlm import FastFlowLm
from tests.support.fakes.lmstudio import LmStudio
from tests.support.fakes.recorded import Recorded
from tests.support.fakes.server import Fake, as_json, as_text, chat_reply

ENGINES = {
    "vllm": lambda: Recorded("vllm"),
    "sglang": lambda: Recorded("sglang"),
    "llamacpp": lambda: Recorded("llamacpp"),
    "ollama": lambda: Recorded("ollama"),
    "docker-model-runner": lambda: Recorded("docker-model-runner"),
    "fastflowlm": FastFlowLm,
    "lmstudio": LmStudio,
    "openai": Fake,
}
WITHOUT_MODELS = {
    "llamacpp": lambda: Recorded("llamacpp-router"),
    **{kind: ENGINES[kind] for kind in ("ollama", "docker-model-runner", "lmstudio")},
}


def lists(fake, *cards, path="/v1/models"):
    fake.routes[path] = lambda _: as_json({"data": list(cards)})


@pytest.mark.parametrize("kind", ENGINES)
async def test_each_kind_is_recognised_without_generating_or_loading(connect, kind):
    with ENGINES[kind]() as fake:
        assert (await (await connect("auto", fake.url)).probe()).kind == kind
    assert {request.path for request in fake.posts} <= {"/api/show"}


@pytest.mark.parametrize("kind", WITHOUT_MODELS)
async def test_an_engine_that_starts_without_models_is_recognised_too(connect, kind):
    with WITHOUT_MODELS[kind]() as fake:
        lists(fake)
        assert (await (await connect("auto", fake.url)).probe()).kind == kind


@pytest.mark.parametrize("status", [429, 500, 502, 503])
async def test_a_passing_error_does_not_settle_the_kind(connect, monkeypatch, status):
    monkeypatch.setattr(prober, "_DESCRIPTION_TTL_S", 0)
    with Recorded("ollama") as fake:
        engine = await connect("auto", fake.url)
        fake.routes["/"] = lambda _: as_text("", status)
        assert (await engine.probe()).kind == "openai"
        del fake.routes["/"]
        assert (await engine.probe()).kind == "ollama"

        fake.routes["/"] = lambda _: as_text("", status)
        lists(fake, {"id": "m", "owned_by": "someone-new"})
        assert (await engine.probe()).kind == "ollama"


async def test_a_server_of_no_kind_is_asked_only_once(connect, fake, monkeypatch):
    monkeypatch.setattr(prober, "_DESCRIPTION_TTL_S", 0)
    engine = await connect("auto", fake.url)
    for _ in range(3):
        await engine.probe()
    assert [request.path for request in fake.received].count("/") == 1


async def test_an_engine_that_comes_back_as_another_kind_is_recognised_anew(connect):
    with Recorded("vllm") as fake:
        engine = await connect("auto", fake.url, "smollm2")
        await engine.probe()
        fake.answer = lambda _: None
        with pytest.raises(BackendError):
            await engine.probe()
        with Recorded("ollama") as successor:
            fake.answer = successor.answer
            probe = await engine.probe()
    assert (probe.kind, probe.models["smollm2"].problem) == ("ollama", None)


@pytest.mark.parametrize(
    ("kind", "name"), [("openai", "smollm2"), ("sglang", "smollm2"), ("sglang", "any-name"), ("llamacpp", "any-name")]
)
async def test_an_engine_that_comes_back_with_another_model_does_not_answer_for_the_first(connect, fake, kind, name):
    async def restarted_with(model):
        fake.answer = lambda _: as_text("", 503)
        fake.routes.clear()
        with pytest.raises(BackendError):
            await engine.probe()
        del fake.answer
        lists(fake, {"id": model})
        return await engine.model()

    engine = await connect(kind, fake.url, name)
    assert (await restarted_with("smollm2")).problem is None
    assert "`smollm2` is no longer listed. The engine lists `other`" in (await restarted_with("other")).problem
    assert (await restarted_with("smollm2")).problem is None


@pytest.mark.parametrize(
    ("url", "base"), [("/api", "/api"), ("/v2/ai/openai/chat/completions", "/v2/ai/openai"), ("", "/v3")]
)
async def test_a_base_need_not_end_in_v1(connect, fake, url, base):
    fake.answer = lambda _: as_json({}, 404)
    lists(fake, {"id": "m"}, path=f"{base}/models")
    fake.routes[f"{base}/chat/completions"] = chat_reply
    engine = await connect("auto", fake.url + url)
    assert (await engine.probe()).listed == ["m"]
    assert await engine.send()


@pytest.mark.parametrize("kind", ["auto", "vllm", "docker-model-runner"])
async def test_a_proxy_that_redirects_every_route_is_down_and_says_where_to(connect, fake, kind):
    fake.answer = lambda _: as_json({}, 308, location="https://gpu.example/login?token=private")
    with pytest.raises(BackendError, match=r"redirects \(308\) to 'https://gpu.example/login', "):
        await (await connect(kind, fake.url)).probe()
