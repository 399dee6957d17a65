"""Whatever goes wrong, a request's body is freed at once, without the garbage collector."""

import asyncio
import gc
import weakref

import pytest

from gateway.errors import ClientError, EngineError, GatewayError, ReplyTooLarge, Unreachable
from tests.dispatch.support import HELLO, NEVER, ROLE, STOP, MemoryClient
from tests.routing.support import config

IMPATIENT = {"timeouts": {"first_token_s": 0.01}}


class Payload(dict):
    """Unlike a plain value, it can be referred to weakly."""


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("failing", ["a", "ab"])
@pytest.mark.parametrize(
    "script",
    [
        lambda: [EngineError("crashed")],
        lambda: [ClientError("wrong")],
        lambda: [Unreachable("reset")],
        lambda: [ReplyTooLarge("too large")],
        lambda: [ROLE, STOP],
        lambda: [ROLE, HELLO, Unreachable("reset")],
        lambda: [NEVER],
    ],
    ids=["500", "400", "reset", "too large", "empty", "cut", "timeout"],
)
async def test_a_failed_attempt_keeps_no_body(start, backends, script, failing):
    settings = {name: IMPATIENT if name in failing else {} for name in "ab"}
    fleet = await start(config({"policy": "round-robin"}, **settings))
    for name in failing:
        backends[name].scripts.append(script())
    payload = Payload()
    is_alive = weakref.ref(payload)
    client = MemoryClient(fleet, payload=payload)
    client.task.cancel()  # A task would keep the traceback. The exchange catches the error as is done here.
    try:
        await client.dispatch.run()
    except GatewayError as error:
        error.detached()
    journey = client.dispatch.journey()

    vars(client).clear()  # Unlike a real client, it holds its dispatch.
    del client, payload
    for backend in backends.values():
        backend.calls.clear()
    await asyncio.sleep(0)
    assert journey.attempts
    assert is_alive() is None
