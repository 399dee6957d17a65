"""Seeded traffic with random disconnects, against engines that fail at random."""

import asyncio
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import aiohttp

from testbed.servers import EngineProcess, GatewayProcess

# A backend gets these timeouts so that hangs end soon.
IMPATIENT = {"first_token_s": 0.5, "stall_s": 0.5, "reply_s": 0.5}

_FAULTS = ["none"] * 6 + ["http500", "http429", "reset", "hang", "cut", "stall", "error-event", "truncate"]
_REQUESTS_PER_FAULT = 40
_STREAMED_SHARE = 0.7
_LEAVING_SHARE = 0.2
_LEAVES_WITHIN_S = 0.02
_PATIENCE_S = 60  # A client that does not leave waits this long.

# An HTTP status, "broke" for an error inside a 200, or "left" if the client did not wait for the end.
Ending = int | str


async def chaos(
    gateway: GatewayProcess, engines: Sequence[EngineProcess], requests: int, seed: int, users: int = 32
) -> Counter[Ending]:
    """Returns how each request ended, as its client saw it."""
    rng = random.Random(seed)
    endings: Counter[Ending] = Counter()

    async def user(session: aiohttp.ClientSession, numbers: Iterator[int]) -> None:
        for number in numbers:
            if number % _REQUESTS_PER_FAULT == 0:
                await asyncio.to_thread(rng.choice(engines).set, fault=rng.choice(_FAULTS))
            ending = await _send(session, rng)
            endings[ending] += 1

    trace = aiohttp.TraceConfig()
    trace.on_request_chunk_sent.append(_note_sent)
    connector = aiohttp.TCPConnector(limit=0)
    shared_numbers = iter(range(requests))
    async with aiohttp.ClientSession(gateway.url, connector=connector, trace_configs=[trace]) as session:
        await asyncio.gather(*(user(session, shared_numbers) for _ in range(users)))
    for engine in engines:
        engine.set(fault="none")
    return endings


async def _send(session: aiohttp.ClientSession, rng: random.Random) -> Ending:
    """A client leaves only after its request has been sent, so that the gateway has every request to count."""
    body = _random_body(rng)
    headers = _random_headers(rng)
    leaves = rng.random() < _LEAVING_SHARE
    patience_s = rng.uniform(0, _LEAVES_WITHIN_S) if leaves else _PATIENCE_S
    sent = asyncio.Event()

    async def ask() -> Ending:
        context = {"sent": sent}
        async with session.post("/v1/chat/completions", json=body, headers=headers, trace_request_ctx=context) as reply:
            content = await reply.read()
        if reply.status == 200 and b'"error"' in content:
            return "broke"
        return reply.status

    asking = asyncio.create_task(ask())
    await sent.wait()
    try:
        return await asyncio.wait_for(asking, patience_s)
    except TimeoutError:
        return "left"


async def _note_sent(_session: aiohttp.ClientSession, context: SimpleNamespace, _chunk: object) -> None:
    """aiohttp calls this just before it writes the body, so the event is set a moment later."""
    asyncio.get_running_loop().call_later(0.001, context.trace_request_ctx["sent"].set)


def _random_body(rng: random.Random) -> dict[str, Any]:
    """One in twenty names a model that does not exist, and one in twenty is malformed."""
    body: dict[str, Any] = {
        "model": "m",
        "stream": rng.random() < _STREAMED_SHARE,
        "max_tokens": rng.randint(1, 12),
        "messages": [{"role": "user", "content": f"{rng.random()} " * rng.randint(1, 200)}],
    }
    match rng.randrange(20):
        case 0:
            body["model"] = f"typo-{rng.random()}"
        case 1:
            body["messages"] = "wrong"
    return body


def _random_headers(rng: random.Random) -> dict[str, str]:
    """One in ten sets a deadline that is hard to meet."""
    headers = {"x-paceline-priority": rng.choice(["high", "normal", "low"])}
    if rng.randrange(10) == 0:
        headers["x-paceline-ttft-ms"] = str(rng.randint(1, 50))
    return headers
