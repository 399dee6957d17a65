"""Whatever goes wrong, what is no longer needed is freed at once, without the garbage collector."""

import asyncio
import gc
import socket
import weakref

import pytest

from gateway.backends.http.connection import EngineConnection, IdleConnections
from gateway.errors import ClientError, EngineError, GatewayError, ReplyTooLarge, Unreachable
from gateway.wire.outbox import Outbox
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


async def test_a_reload_keeps_nothing_of_a_backend_that_is_gone(start):
    fleet = await start(config(a={}))
    is_alive = weakref.ref(fleet.catalog.backends["a"].state)
    await asyncio.sleep(0)  # Its probes begin.
    await fleet.reload(config(b={}))
    async with asyncio.timeout(10):
        while is_alive():
            await asyncio.sleep(0.01)


async def test_a_closed_connection_is_freed():
    ours, theirs = socket.socketpair()
    _, connection = await asyncio.get_running_loop().create_connection(
        lambda: EngineConnection(IdleConnections(), Outbox()), sock=ours
    )
    is_alive = weakref.ref(connection)
    connection.close()
    theirs.close()
    del connection
    await asyncio.sleep(0)
    assert is_alive() is None
