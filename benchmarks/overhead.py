"""What a router costs: its own CPU time for a request and for a streamed chunk, and the latency it adds.

    python -m benchmarks.overhead [--runs N] [ROUTER ...]

Routers take turns, and each figure is the median of the runs. Paceline runs with metrics, routing and its log on.
"""

import argparse
import asyncio
import json
import statistics
import time
from typing import Any

import aiohttp
import uvloop

from benchmarks.peers import installed, start_router
from testbed.servers import Rig, ServerProcess

PROMPT = "lorem ipsum " * 100
TOKENS = 200
SECONDS = 3.0


async def closed_loop(url: str, users: int, seconds: float, prompt: str = PROMPT, **fields: Any) -> list[float]:
    """Each finished request's duration. A wrong or cut reply is an error, not a sample."""
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": prompt}], **fields}).encode()
    last_word, durations, until = b" w%d" % (fields["max_tokens"] - 1), [], time.monotonic() + seconds

    async def user() -> None:
        while (start := time.monotonic()) < until:
            async with session.post(url + "/v1/chat/completions", data=body) as reply:
                text = await reply.read()
            if reply.status != 200 or last_word not in text:
                raise RuntimeError(f"bad reply {reply.status}: {text[:200]!r}")
            durations.append(time.monotonic() - start)

    connector, headers = aiohttp.TCPConnector(limit=0), {"content-type": "application/json"}
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        await asyncio.gather(*(user() for _ in range(users)))
    return durations


def cpu_per_request_s(router: ServerProcess, users: int, seconds: float, **fields: Any) -> float:
    before = router.cpu_s()
    done = len(uvloop.run(closed_loop(router.url, users, seconds, **fields)))
    return (router.cpu_s() - before) / done


def median_latency_s(server: ServerProcess) -> float:
    return statistics.median(uvloop.run(closed_loop(server.url, 1, 1.0, max_tokens=16)))


def measure(name: str) -> tuple[float, ...]:
    with Rig() as rig:
        engine = rig.engine(log=0)
        router = start_router(rig, name, [engine])
        cpu_per_request_s(router, 8, 1.0, max_tokens=16)
        added_s = median_latency_s(router) - median_latency_s(engine)
        request_s = cpu_per_request_s(router, 64, SECONDS, max_tokens=16)
    with Rig() as rig:
        router = start_router(rig, name, [rig.engine(log=0, step=0.02, reasoning_tokens=TOKENS // 2)])
        cpu_per_request_s(router, 4, 0.1, max_tokens=4, stream=True)
        chunk_s = cpu_per_request_s(router, 100, SECONDS, max_tokens=TOKENS, stream=True) / TOKENS
        return request_s * 1e6, chunk_s * 1e6, added_s * 1e6, router.rss_mb()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("routers", nargs="*", default=["paceline", "smg", "vllm-router", "nginx"])
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    routers = installed(args.routers)
    runs = [{name: measure(name) for name in routers} for _ in range(args.runs)]
    print("| Router | CPU µs a request | CPU µs a chunk | Added latency, µs | RSS, MB |\n|---|---|---|---|---|")
    for name in routers:
        medians = (statistics.median(figures) for figures in zip(*(run[name] for run in runs), strict=True))
        print(f"| {name} | " + " | ".join(f"{median:,.0f}" for median in medians) + " |")


if __name__ == "__main__":
    main()
