"""Length hints, on a server that refuses fields it does not know."""

import pytest

from gateway.errors import BackendError, ClientError, HintsRefused
from tests.support.fakes.server import as_json, as_text, chat_reply

CHAT = "/v1/chat/completions"
HINTS = {"ignore_eos": True, "min_tokens": 3}


def refusing(*names):
    """It names only the first field that it refuses."""

    def answer(request):
        for name in names:
            if name in request.body:
                return as_json({"detail": f"Unexpected field: {name}"}, 422)
        return chat_reply(request)

    return answer


def hints_sent(fake):
    return [request.body.keys() & HINTS for request in fake.posts]


@pytest.fixture
async def engine(connect, fake):
    """An engine that has refused the hints once."""
    fake.routes[CHAT] = refusing("min_tokens", "ignore_eos", "top_k")
    engine = await connect("openai", fake.url)
    with pytest.raises(HintsRefused, match="min_tokens"):
        await engine.send(**HINTS)
    return engine


async def test_a_refusal_is_not_sent_again_and_the_next_call_goes_without_hints(engine, fake):
    assert await engine.send(**HINTS)
    assert hints_sent(fake) == [set(HINTS), set()]


async def test_a_hint_that_was_not_refused_is_still_sent_by_itself(engine, fake):
    fake.routes[CHAT] = refusing("min_tokens")
    await engine.send(ignore_eos=True)
    assert hints_sent(fake)[-1] == {"ignore_eos"}


async def test_another_served_name_still_gets_its_hints(engine, fake):
    with pytest.raises(HintsRefused):
        await engine.send(model="other", **HINTS)


async def test_refusals_are_kept_while_the_engine_is_up_and_forgotten_once_it_is_down(engine, fake):
    await engine.probe()
    await engine.send(**HINTS)
    fake.routes = {"/v1/models": lambda _: as_text("", 503)}
    with pytest.raises(BackendError):
        await engine.probe()
    await engine.send(**HINTS)
    assert hints_sent(fake)[1:] == [set(), set(HINTS)]


@pytest.mark.parametrize("message", ["Unexpected field: top_k", "min_tokens must be at most max_tokens"])
async def test_any_other_refusal_is_the_clients_error_and_teaches_nothing(connect, fake, message):
    fake.routes[CHAT] = lambda _: as_json({"detail": message}, 422)
    engine = await connect("openai", fake.url)
    for _ in range(2):
        with pytest.raises(ClientError, match=message) as raised:
            await engine.send(top_k=3, **HINTS)
        assert type(raised.value) is ClientError
    assert hints_sent(fake) == [set(HINTS)] * 2
