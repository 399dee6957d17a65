"""Seeded traffic with random disconnects, against engines that fail at random."""

import asyncio
import random
from collections import Counter

import aiohttp

FAULTS = ["none"] * 6 + ["http500", "http429", "reset", "hang", "cut", "stall", "error-event", "truncate"]
IMPATIENT = {"first_token_s": 0.5, "stall_s": 0.5, "reply_s": 0.5}


async def chaos(gateway, engines, requests, seed, users=32):
    """Returns how each request ended, as its client saw it."""
    rng, endings, left = random.Random(seed), Counter(), iter(range(requests))

    async def one_request():
        body = {"model": "m", "stream": rng.random() < 0.7, "max_tokens": rng.randint(1, 12)}
        body["messages"] = [{"role": "user", "content": f"{rng.random()} " * rng.randint(1, 200)}]
        body |= rng.choice([{}] * 18 + [{"model": f"typo-{rng.random()}"}, {"messages": "wrong"}])
        headers = {"x-paceline-priority": rng.choice(["high", "normal", "low"])}
        headers |= rng.choice([{}] * 9 + [{"x-paceline-ttft-ms": str(rng.randint(1, 50))}])
        patience_s = rng.uniform(0, 0.02) if rng.random() < 0.2 else 60
        sent = asyncio.Event()
        post = session.post(gateway.url + "/v1/chat/completions", json=body, headers=headers, trace_request_ctx=sent)
        reading = asyncio.create_task(read(post))
        await sent.wait()
        try:
            return await asyncio.wait_for(reading, patience_s)
        except TimeoutError:
            return "left"

    async def read(post):
        async with post as reply:
            text = await reply.read()
        return "broke" if reply.status == 200 and b'"error"' in text else reply.status

    async def user():
        for number in left:
            if number % 40 == 0:
                await asyncio.to_thread(rng.choice(engines).set, fault=rng.choice(FAULTS))
            ending = await one_request()
            endings[ending] += 1

    async def on_sent(_session, context, _parameters):
        asyncio.get_running_loop().call_later(0.001, context.trace_request_ctx.set)

    trace = aiohttp.TraceConfig()
    trace.on_request_chunk_sent.append(on_sent)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), trace_configs=[trace]) as session:
        await asyncio.gather(*(user() for _ in range(users)))
    for engine in engines:
        engine.set(fault="none")
    return endings
