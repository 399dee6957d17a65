"""One request's attempts, time limits and accounting. Every test also checks that nothing is left open."""

import asyncio
import json

import pytest

from gateway.config.schema import Config
from gateway.dispatch.recipient import ClientStalled
from gateway.errors import (
    BackendError,
    BackendTimeout,
    ClientError,
    DeadlineMissed,
    EngineError,
    Refused,
    ReplyTooLarge,
    Unreachable,
)
from gateway.telemetry.record import TokenCounts
from tests.dispatch.support import HELLO, NEVER, ROLE, STOP, WHOLE_STREAM, MemoryClient, chunk
from tests.routing.support import config

IN_TURN = {"policy": "round-robin"}
SOON = 0.01  # Only a backend that never answers is given this limit, so no test races it.


def speed_of(fleet, name):
    return fleet.catalog.backends[name].targets[0].state.speed


@pytest.mark.parametrize(
    ("script", "error_code"),
    [
        ([Unreachable("refused")], "backend_unreachable"),
        ([ROLE, EngineError("crashed")], "backend_error"),
        ([ClientError("no chat template")], "request_refused"),
        ([ROLE, STOP], "empty_reply"),
        ([ROLE], "backend_error"),
        ([ROLE, chunk(content="garbled")], "backend_error"),
    ],
    ids=[
        "no connection",
        "an error before output",
        "a refusal",
        "an empty reply",
        "an early end",
        "a reply that cannot be encoded",
    ],
)
async def test_a_failure_before_any_bytes_have_left_moves_on(start, backends, script, error_code):
    fleet = await start(config(IN_TURN, a={}, b={}))
    backends["a"].scripts.append(script)
    client = MemoryClient(fleet)
    assert await client.task == b"END"
    assert client.backends == ["a", "b"]
    assert client.written.count(b"assistant") == 1
    [failed] = client.dispatch.journey().failed_attempts
    assert (failed.target.backend, failed.error_code) == ("a", error_code)


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ([ReplyTooLarge("too large")], ReplyTooLarge),
        ([ROLE, HELLO, Unreachable("reset")], Unreachable),
        ([ROLE, HELLO, chunk(content="garbled")], BackendError),
        ([RuntimeError("a bug")], RuntimeError),
    ],
    ids=["a size limit", "a break after output", "garbled after output", "the gateway's own fault"],
)
async def test_other_failures_end_the_request_and_teach_no_speed(start, backends, script, error):
    fleet = await start(config(IN_TURN, a={}, b={}))
    backends["a"].scripts.append(script)
    client = MemoryClient(fleet)
    with pytest.raises(error):
        await client.task
    assert client.backends == ["a"]
    assert speed_of(fleet, "a").observations == 0


async def test_a_default_limit_in_quotes_is_a_number(start, backends):
    model = {"defaults": {"max_tokens": "64"}, "variants": {"v": {"checkpoint": "m", "backends": "a"}}}
    fleet = await start(Config.model_validate({"backends": {"a": {"url": "a"}}, "models": {"m": model}}))
    await MemoryClient(fleet, max_tokens=None).task
    assert backends["a"].calls[0].body["max_tokens"] == 64


async def test_a_plain_request_that_is_streamed_from_the_engine_can_move_on_at_any_point(start, backends):
    backends["a"].streams_only = True
    backends["b"].streams_only = True
    fleet = await start(config(IN_TURN, a={}, b={}))
    backends["a"].scripts.append([ROLE, chunk(content="Goodb"), Unreachable("reset")])
    client = MemoryClient(fleet, stream=False)
    assert json.loads(await client.task)["choices"][0]["message"]["content"] == "Hello"
    assert client.written == b""


@pytest.mark.parametrize(
    ("script", "tokens"),
    [
        (WHOLE_STREAM, TokenCounts(prompt=7, cached=3, output=2)),
        # Without usage, the prompt is estimated as 10 for the template and a quarter of its 40 characters.
        ([ROLE, HELLO, HELLO, HELLO, STOP, Unreachable("reset")], TokenCounts(prompt=20, output=3)),
    ],
    ids=["from usage", "estimated"],
)
async def test_the_tokens_are_counted(start, backends, script, tokens):
    fleet = await start(config(a={}))
    backends["a"].scripts.append(script)
    client = MemoryClient(fleet, text="x" * 40)
    await client.task
    assert client.dispatch.journey().last_attempt.tokens == tokens


@pytest.mark.parametrize(
    ("limit", "stream", "script"),
    [("reply_s", False, [NEVER]), ("first_token_s", True, [ROLE, NEVER]), ("stall_s", True, [ROLE, HELLO, NEVER])],
)
async def test_a_timeout_names_its_limit(start, backends, limit, stream, script):
    fleet = await start(config(a={"timeouts": {limit: SOON}}))
    backends["a"].scripts.append(script)
    with pytest.raises(BackendTimeout, match=f"timeouts.{limit}"):
        await MemoryClient(fleet, stream=stream).task


async def test_a_deadline_that_passes_on_the_engine_is_not_the_backends_failure(start, backends):
    fleet = await start(config(a={}))
    backends["a"].scripts.append([NEVER])
    client = MemoryClient(fleet, deadline_s=0.2)
    with pytest.raises(DeadlineMissed):
        await client.task
    assert not client.dispatch.journey().failed_attempts


async def test_a_client_that_stops_reading_is_not_taken_for_a_slow_engine(start):
    fleet = await start(config(a={"timeouts": {"stall_s": 0.2}}))
    with pytest.raises(ClientStalled):
        await MemoryClient(fleet, stalled=True).task
    assert speed_of(fleet, "a").observations == 0


async def test_a_client_that_leaves_stops_the_engine_and_hands_on_its_place(start, backends):
    fleet = await start(config(a={"max_concurrency": 1}))
    backends["a"].scripts.append([NEVER])
    leaving_the_engine, leaving_the_queue, staying = (MemoryClient(fleet) for _ in range(3))
    await backends["a"].called.wait()
    assert fleet.router.queued_by_model() == {"m": 2}
    leaving_the_engine.task.cancel()
    leaving_the_queue.task.cancel()
    assert await staying.task == b"END"
    assert len(backends["a"].calls) == 2
    assert staying.dispatch.journey().queue_s > 0


async def test_a_wait_in_the_queue_ends_at_its_limit(start, backends):
    fleet = await start(config({"queue_timeout_s": SOON}, a={"max_concurrency": 1}))
    release = asyncio.Event()
    backends["a"].scripts.append([release, *WHOLE_STREAM])
    running = MemoryClient(fleet)
    with pytest.raises(Refused, match=r"within 0\.01 s"):
        await MemoryClient(fleet).task
    release.set()
    await running.task


async def test_a_request_moves_off_a_backend_whose_probes_go_unanswered(start, backends):
    fleet = await start(config(IN_TURN, a={"health": {"interval_s": SOON}}, b={}))
    backends["a"].scripts.append([NEVER])
    client = MemoryClient(fleet)
    await backends["a"].called.wait()
    backends["a"].probe_error = TimeoutError()
    await client.task
    assert client.backends == ["a", "b"]
