import asyncio
from collections import defaultdict

import pytest

from gateway.backends.base import Call
from gateway.backends.http.shared_context import SharedContexts
from gateway.errors import ClientError, ContextCrowded, ModelUnavailable
from gateway.wire.gauges import Load
from gateway.wire.probe import Probe, ServedModel
from tests.support.fakes.recorded import Recorded
from tests.support.fakes.server import as_json

HI = [{"role": "user", "content": "Hi"}]
CONTEXT_FULL = "Context size has been exceeded."
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("a", "b")]


@pytest.mark.parametrize("kind", ["llamacpp", "docker-model-runner"])
@pytest.mark.parametrize(
    ("asked", "sent"),
    [
        ({"repetition_penalty": 1.1}, {"repeat_penalty": 1.1}),
        ({"tools": TOOLS, "tool_choice": TOOLS[1]}, {"tools": TOOLS[1:], "tool_choice": "required"}),
        (
            {"response_format": {"type": "json_object"}},
            {"response_format": {"type": "json_object", "schema": {"type": "object"}}},
        ),
    ],
)
async def test_what_it_would_pass_over_is_said_in_its_own_terms(connect, fake, kind, asked, sent):
    await (await connect(kind, fake.url)).send(**asked)
    assert sent.items() <= fake.posts[0].body.items()


async def test_a_named_function_must_be_among_the_tools(connect, fake):
    with pytest.raises(ClientError, match="not in `tools`"):
        await (await connect("llamacpp", fake.url)).send(tools=TOOLS[:1], tool_choice=TOOLS[1])


async def test_echo_is_an_objection(connect, fake):
    engine = await connect("llamacpp", fake.url)
    objections = [engine.objection("completions", prompt="Hi", echo=echo) for echo in (True, False)]
    assert objections == ["does not support `echo`", None]


@pytest.mark.parametrize(
    ("fields", "text", "add_special"), [({"prompt": "Hi"}, "Hi", True), ({"messages": HI}, "<user>Hi", False)]
)
async def test_tokenize_is_restated_and_a_chat_rendered_first(connect, fake, fields, text, add_special):
    fake.routes["/apply-template"] = lambda _: as_json({"prompt": "<user>Hi"})
    fake.routes["/tokenize"] = lambda _: as_json({"tokens": [1, 2]})
    await (await connect("llamacpp", fake.url)).send("tokenize", **fields)
    assert fake.posts[-1].body == {"model": "m", "content": text, "add_special": add_special}


def scrapes(server):
    return [request.path for request in server.received if request.path.startswith("/metrics")]


async def test_a_sleeping_server_is_cold_and_is_left_asleep(connect):
    with Recorded("llamacpp-asleep") as server:
        model = await (await connect("llamacpp", server.url, "sleeper")).model()
    assert (model.cold, model.problem, scrapes(server)) == (True, None, [])


async def test_an_idle_server_is_not_kept_awake(connect):
    with Recorded("llamacpp") as server:
        engine = await connect("llamacpp", server.url, "smollm2")
        loads = [(await engine.probe()).load for _ in range(3)]
    assert (loads, scrapes(server)) == ([Load(0, 0)] * 3, ["/metrics"])


async def test_a_routers_models_each_have_their_own_state(connect):
    with Recorded("llamacpp-router") as router:
        probe = await (await connect("llamacpp", router.url, "gone")).probe()
    loaded, unloaded = probe.models["smollm2"], probe.models["spare"]
    assert (loaded.cold, loaded.context, loaded.problem) == (False, 2048, None)
    assert (unloaded.cold, unloaded.context, unloaded.problem) == (True, None, None)
    assert "failed to load" in probe.models["broken"].problem
    assert "set `served_name`" in probe.models["gone"].problem
    assert (probe.load, scrapes(router)) == (Load(0, 0), ["/metrics?model=smollm2&autoload=false"])


async def test_a_routers_400_for_a_model_that_it_lacks_is_not_the_clients_fault(connect):
    with Recorded("llamacpp-router") as router, pytest.raises(ModelUnavailable, match="'gone' not found"):
        await (await connect("llamacpp", router.url, "gone")).send()


@pytest.mark.parametrize("kind", ["llamacpp", "docker-model-runner"])
async def test_a_context_that_overflowed_is_overload_and_brings_advice(connect, fake, kind):
    fake.routes["/v1/chat/completions"] = lambda _: as_json({"error": {"message": CONTEXT_FULL}}, 500)
    engine = await connect(kind, f"{fake.url}/v1")
    assert not (await engine.probe()).warnings
    with pytest.raises(ContextCrowded):
        await engine.send()
    assert "`--parallel`" in (await engine.probe()).warnings[0]


async def test_after_an_overflow_calls_enter_in_turn_as_the_context_has_room():
    contexts = SharedContexts()
    contexts.probed(Probe({"m": ServedModel(1000)}))
    inside = set()
    may_leave = defaultdict(asyncio.Event)

    async def run(name, max_tokens):
        async with contexts.room_for("m", Call("chat/completions", {"max_tokens": max_tokens}, True)):
            inside.add(name)
            await may_leave[name].wait()
            inside.remove(name)

    async def inside_once_settled():
        for _ in range(10):
            await asyncio.sleep(0)
        return inside

    with pytest.raises(ContextCrowded):
        async with contexts.room_for("m", Call("chat/completions", {}, True)):
            raise ContextCrowded(CONTEXT_FULL)
    max_tokens = {"first": 400, "second": 400, "larger than the context": 5000, "small": 10}
    calls = asyncio.gather(*map(run, max_tokens, max_tokens.values()))
    for expected in ({"first", "second"}, {"larger than the context"}, {"small"}):
        assert await inside_once_settled() == expected
        for name in expected:
            may_leave[name].set()
    await calls
