import pytest

from gateway.errors import ContextExceeded, ModelUnavailable
from gateway.wire.probe import ServedModel
from tests.support.fakes.lmstudio import CONTEXT, DOWNLOADED, LOADED, LmStudio
from tests.support.fakes.server import as_events, as_json, chunk

CHAT = "/v1/chat/completions"
plain_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture
def studio():
    with LmStudio() as studio:
        yield studio


@pytest.fixture
async def engine(connect, studio):
    engine = await connect("lmstudio", studio.url, LOADED)
    await engine.probe()
    return engine


def words(count):
    return [{"role": "user", "content": "word " * count}]


def reads(studio, prompt_tokens):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 1, "total_tokens": prompt_tokens + 1}
    reply = chunk({"content": "Hello"}, "stop", usage=usage)
    studio.routes[CHAT] = lambda request: as_events([reply]) if request.body["stream"] else as_json(reply)


async def test_a_model_has_the_context_that_it_was_loaded_with(engine):
    probe = await engine.probe()
    assert probe.models == {
        LOADED: ServedModel(CONTEXT, {"text"}),
        DOWNLOADED: ServedModel(None, {"text", "image"}, cold=True),
    }
    assert probe.slots == 4


async def test_a_name_that_it_lacks_is_never_sent(connect, studio):
    assert "Run `lms load other`" in (await (await connect("lmstudio", studio.url, "other")).model()).problem


async def test_a_prompt_that_cannot_fit_is_not_sent(studio, engine):
    with pytest.raises(ContextExceeded, match=f"{CONTEXT} tokens"):
        await engine.send(messages=words(CONTEXT + 1))
    assert not studio.posts


@plain_and_streamed
@pytest.mark.parametrize("name", [LOADED, DOWNLOADED])
async def test_a_reply_to_a_prompt_that_was_cut_is_an_error(connect, studio, name, stream):
    engine = await connect("lmstudio", studio.url, name)
    await engine.probe()
    reads(studio, 3010)
    assert await engine.send(messages=words(3000), stream=stream)
    reads(studio, 1500)
    with pytest.raises(ContextExceeded, match="cut the prompt to 1500 tokens"):
        await engine.send(messages=words(3000), stream=stream)


async def test_its_own_refusal_under_200_is_the_prompts_fault(studio, engine):
    studio.routes[CHAT] = lambda _: as_json({"error": "Trying to keep the first 9 tokens when context the overflows."})
    with pytest.raises(ContextExceeded):
        await engine.send()


async def test_a_model_that_fails_to_load_is_not_tried_at_each_request(studio, engine):
    studio.routes[CHAT] = lambda _: as_json({"error": {"message": f'Failed to load model "{LOADED}".'}}, 400)
    for _ in range(2):
        with pytest.raises(ModelUnavailable):
            await engine.send()
    assert len(studio.posts) == 1
