import asyncio

import pytest

from gateway.errors import BackendError
from gateway.wire.gauges import Load
from testbed.servers import eventually
from tests.support.fakes.docker_model_runner import DockerModelRunner

KIND = "docker-model-runner"
GGUF = "huggingface.co/unsloth/qwen3.6-35b-a3b-gguf:Q4_K_M"
QUESTION = {
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "max_tokens": 16,
    "stream": True,
}


@pytest.fixture
def runner():
    with DockerModelRunner(["ai/smollm2:latest", "ai/smollm2:135M"], [GGUF]) as runner:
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
