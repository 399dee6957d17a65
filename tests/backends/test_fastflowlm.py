import asyncio
import threading

import pytest

from gateway.errors import EngineError, Unfit
from testbed.servers import eventually
from tests.support.fakes.fastflowlm import OTHER_TAG, TAG, FastFlowLm
from tests.support.fakes.server import as_events, as_json, chunk

TOOLS = [{"type": "function", "function": {"name": "f"}}]


@pytest.fixture
def flm():
    with FastFlowLm() as flm:
        yield flm


@pytest.fixture
async def engine(connect, flm):
    return await connect("fastflowlm", flm.url, TAG)


def part(kind, url):
    return {
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": kind, kind: {"url": url}}]}]
    }


async def test_it_has_one_slot_and_one_model_loaded(connect, flm, engine):
    probe = await engine.probe()
    assert (probe.slots, probe.load.running, probe.models[TAG].cold) == (1, 0, False)
    assert (await (await connect("fastflowlm", flm.url, OTHER_TAG)).model()).cold


@pytest.mark.parametrize("listed", [True, False])
async def test_a_hub_id_is_no_tag_with_or_without_a_list_of_tags(connect, flm, listed):
    if not listed:
        flm.routes["/v1/models"] = lambda _: as_json({}, 404)
    model = await (await connect("fastflowlm", flm.url, "FastFlowLM/Qwen3.6-35B-A3B-NPU2")).model()
    assert "set `served_name` to one from `flm list`" in model.problem


async def test_the_embedder_is_not_listed_and_takes_no_chats(connect, flm, engine):
    embedder = await connect("fastflowlm", flm.url, "embed-gemma:300m")
    assert (await embedder.model()).problem is None
    assert (await embedder.send("embeddings", input="Hi"))[0]["data"]
    for wrong in (embedder.send(), engine.send("embeddings", input="Hi")):
        with pytest.raises(Unfit):
            await wrong
    assert len(flm.posts) == 1


async def test_one_requests_settings_do_not_reach_the_next(flm, engine):
    await engine.send(stream=True, temperature=None, max_tokens=None)
    untouched = dict(flm.settings)
    await engine.send(stream=True, temperature=0, top_p=1, top_k=1, presence_penalty=2, reasoning_effort="high")
    assert (flm.settings["temperature"], flm.settings["think"]) == (0, True)
    await engine.send(stream=True)
    assert flm.settings == untouched


@pytest.mark.parametrize(
    ("fields", "think"),
    [
        ({}, False),
        ({"think": True}, True),
        ({"enable_thinking": True}, True),
        ({"reasoning_effort": "none"}, False),
        ({"chat_template_kwargs": {"enable_thinking": True}, "reasoning_effort": "none"}, True),
        ({"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "high"}, False),
    ],
)
async def test_thinking_switch(flm, engine, fields, think):
    await engine.send(stream=True, **fields)
    assert flm.settings["think"] is think


@pytest.mark.parametrize(
    "fields",
    [
        {"stop": ["."]},
        {"seed": 0},
        {"n": 2},
        {"tool_choice": "required"},
        {"response_format": {"type": "json_object"}},
        part("video_url", "data:video/mp4;base64,AAAA"),
        part("image_url", "https://example.com/a.png"),
        part("image_url", "data:image/webp;base64,AAAA"),
        part("file", ""),
    ],
)
async def test_what_it_would_pass_over_is_an_objection(engine, fields):
    assert engine.objection(**fields)


async def test_fields_that_ask_for_nothing_are_no_objection(engine):
    neutral = {"stop": [], "n": 1, "seed": None, "tool_choice": "auto", "response_format": {"type": "text"}}
    assert engine.objection(**neutral, **part("image_url", "data:image/jpeg;base64,AAAA")) is None


async def test_tool_choice_none_hides_the_tools(flm, engine):
    assert engine.objection(tools=TOOLS, tool_choice="none") is None
    await engine.send(stream=True, tools=TOOLS, tool_choice="none")
    assert "tools" not in flm.posts[0].body


@pytest.mark.parametrize(
    "error", ["Failed to load", {"message": "Failed to load", "type": "server_error", "code": 500}]
)
async def test_an_error_under_200_is_an_error(flm, engine, error):
    flm.routes["/v1/chat/completions"] = lambda _: as_json({"error": error})
    with pytest.raises(EngineError, match="Failed to load"):
        await engine.send(stream=True)


async def test_a_stream_that_nobody_waits_for_is_cancelled_and_read_to_its_end(flm, engine):
    """Closing it would cost the engine one of its ten connections for good."""
    cancelled = threading.Event()
    was_closed = []

    def chunks(request):
        yield chunk({"content": "The"})
        cancelled.wait(60)
        was_closed.append(request.abandoned)
        yield chunk({}, "stop")

    flm.routes["/v1/chat/completions"] = lambda request: as_events(chunks(request))
    flm.routes["/api/cancel"] = lambda _: cancelled.set() or as_json({"cancelled": True})
    leaving = asyncio.create_task(engine.send(stream=True))
    await asyncio.to_thread(eventually, lambda: flm.posts)
    leaving.cancel()
    assert await asyncio.to_thread(eventually, lambda: was_closed) == [False]
    chat, cancel = flm.posts[:2]
    assert cancel.body == {"request_id": chat.body["request_id"]}
