import asyncio
from types import SimpleNamespace

import pytest

from gateway.backends.http import failed_loads
from gateway.backends.http.dialects.docker_store import RunnerSettings
from gateway.errors import BackendError, ModelUnavailable
from gateway.wire.gauges import Load
from testbed.servers import eventually
from tests.support.fakes.docker_model_runner import DockerModelRunner, digest
from tests.support.fakes.recorded import Recorded
from tests.support.fakes.server import as_json

KIND = "docker-model-runner"
TAGS = ["ai/smollm2:latest", "ai/smollm2:135M"]
GGUF = "huggingface.co/unsloth/qwen3.6-35b-a3b-gguf:Q4_K_M"
QUESTION = {
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "max_tokens": 16,
    "stream": True,
}


@pytest.fixture
def runner():
    with DockerModelRunner(TAGS, [GGUF]) as runner:
        yield runner


@pytest.mark.parametrize(
    "name",
    ["smollm2", "ai/smollm2", "AI/SmolLM2:latest", "ai/smollm2:135M", "hf.co/unsloth/Qwen3.6-35B-A3B-GGUF:Q4_K_M"],
)
async def test_any_spelling_of_a_pulled_model_is_found_and_sent_as_written(connect, runner, name):
    engine = await connect(KIND, runner.url + "/v1/", name)
    model = await engine.model()
    assert (model.problem, model.context) == (None, 2048)
    assert await engine.send(**QUESTION)
    assert {request.body["model"] for request in runner.posts} == {name}
    assert not (await engine.model()).cold


@pytest.mark.parametrize("name", ["ai/qwen3", GGUF.lower()])
async def test_a_missing_model_says_what_to_pull_and_is_served_once_pulled(connect, runner, name):
    engine = await connect(KIND, runner.url, name)
    assert f"run `docker model pull {name}`" in (await engine.model()).problem
    runner.pulled.append([name if ":" in name else f"{name}:latest"])
    assert (await engine.model()).problem is None


async def test_a_model_that_was_removed_since_the_last_probe_says_what_to_pull(connect, runner):
    engine = await connect(KIND, runner.url, "ai/smollm2")
    await engine.probe()
    runner.pulled.clear()
    with pytest.raises(BackendError, match="docker model pull ai/smollm2"):
        await engine.send(**QUESTION)
    assert (await engine.model()).problem


async def test_cold_is_not_idle_and_probes_load_nothing(connect, runner):
    engine = await connect(KIND, runner.url, "ai/smollm2")
    for runners, cold, load in [
        ({}, True, Load(0)),
        ({"smollm2": True}, True, Load(0)),
        ({"smollm2": False}, False, Load(0)),
    ]:
        runner.runners = runners
        probe = await engine.probe()
        assert (probe.models["ai/smollm2"].cold, probe.load) == (cold, load)
    assert not runner.posts


async def test_one_preload_serves_all_and_outlives_a_client_that_leaves(connect, runner):
    engine = await connect(KIND, runner.url, "ai/smollm2")
    await engine.probe()
    runner.load_may_finish.clear()
    leaving = asyncio.create_task(engine.send(**QUESTION))
    await asyncio.to_thread(eventually, lambda: runner.runners)
    leaving.cancel()
    staying = [asyncio.create_task(engine.send(**QUESTION)) for _ in range(2)]
    await asyncio.wait([leaving])
    await asyncio.sleep(0)  # a connection that the leaving had aborted would close now
    assert not runner.posts[0].abandoned
    runner.load_may_finish.set()
    assert all(await asyncio.gather(*staying))
    assert runner.killed_loads == 0
    assert [request.headers.get("x-preload-only") for request in runner.posts] == ["true", None, None]


async def test_a_runner_that_is_in_use_is_the_only_load_that_it_tells(connect, runner):
    [idle] = runner.recorded("/engines/ps")
    runner.routes["/engines/ps"] = lambda _: as_json([idle | {"in_use": True}])
    assert (await (await connect(KIND, runner.url, "ai/smollm2")).probe()).load == Load(running=1)
    assert "/metrics" not in [request.path for request in runner.received]


async def test_configured_settings_overrule_the_packaged_context(connect):
    """The model is packaged with 2,048 tokens, and configured with 1,024 for two slots."""
    with Recorded(KIND, f"{KIND}-cold", f"{KIND}-configured") as runner:
        probe = await (await connect(KIND, runner.url, "ai/smollm2")).probe()
    assert (probe.models["ai/smollm2"].context, probe.slots) == (512, 2)


@pytest.mark.parametrize(
    ("size", "flags", "context"),
    [
        (None, [], 2048),
        (8192, [], 8192),
        (-1, [], None),
        (8192, ["--ctx-size=4096"], 4096),
        (8192, ["-np", "4"], 2048),
        (8192, ["-np", "4", "--kv-unified"], 8192),
        (8192, ["-np", "-1"], 8192),
    ],
)
def test_the_context_of_one_request(size, flags, context):
    assert RunnerSettings(size, flags).context(packaged=2048) == context


async def test_a_failed_load_is_the_models_problem_and_is_tried_ever_less_often(connect, monkeypatch):
    loads_so_far = []
    with Recorded(KIND, f"{KIND}-cold", f"{KIND}-failed-load") as runner:
        engine = await connect(KIND, runner.url, "ai/smollm2")
        await engine.probe()
        for now_s in (0, 9, 11, 30, 32):
            monkeypatch.setattr(failed_loads, "time", SimpleNamespace(monotonic=lambda now_s=now_s: now_s))
            with pytest.raises(ModelUnavailable, match="failed to load the model"):
                await engine.send(**QUESTION)
            loads_so_far.append(len(runner.posts))
        problem = (await engine.model()).problem
    assert loads_so_far == [1, 1, 2, 2, 3]
    assert "terminated unexpectedly" in problem and "\n" not in problem


@pytest.mark.parametrize(("inner_engine", "sent"), [("llama.cpp", "ai/smollm2"), ("vllm", digest(TAGS))])
async def test_a_model_that_was_loaded_under_another_tag_is_warm(connect, runner, inner_engine, sent):
    runner.inner_engine = inner_engine
    runner.runners = {"ai/smollm2:135M": False}
    engine = await connect(KIND, runner.url, "ai/smollm2")
    assert not (await engine.model()).cold
    await engine.send(**QUESTION)
    assert [request.body["model"] for request in runner.posts] == [sent]


async def test_rerank_has_a_route_and_a_runner_of_its_own(connect, runner):
    runner.runners = {"ai/smollm2": False}
    runner.routes["/engines/rerank"] = lambda _: as_json({"results": []})
    engine = await connect(KIND, runner.url, "ai/smollm2")
    await engine.probe()
    await engine.send("rerank", query="a pet", documents=["a cat"])
    assert [request.headers.get("x-preload-only") for request in runner.posts] == ["true", None]
    assert engine.objection("tokenize", prompt="Hi") == "has no /tokenize"
