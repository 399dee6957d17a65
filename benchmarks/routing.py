"""How well a router places requests: the same seeded, open-loop traffic through each, on a fresh fleet of its own.

    python -m benchmarks.routing [--scenario NAME ...] [--mode NAME ...] [--seed N ...] [ROUTER ...]

The routers and seeds of one row run at the same time, so that the machine's noise falls on all alike. Latency counts
from each request's scheduled time.
"""

import argparse
import asyncio
import json
import re
import statistics
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import aiohttp
import uvloop

from benchmarks.fleets import MODES, SCENARIOS, TIMEOUT_S, WARM_UP_S, Scenario, traffic
from benchmarks.peers import installed, start_router
from tests.support.servers import Engine, Rig

ROUTERS = ["paceline", "smg:cache_aware", "smg:least_load", "vllm-router:cache_aware", "nginx:least_conn"]
_FINISHED = re.compile(rb'"finish_reason": ?"(stop|length)"')
_STAGGER_S = 0.137  # so that the same arrival does not reach every router in the same instant


class Reply(NamedTuple):
    at: float
    status: int | None  # None if it timed out or broke
    ttft_s: float | None
    e2e_s: float
    ok: bool


class Score(NamedTuple):
    mean_s: float
    failed: int


async def drive(url: str, requests: Iterable[tuple[float, Any]], headers: dict[str, str] | None = None) -> list[Reply]:
    async def send(at: float, body: bytes) -> Reply:
        await asyncio.sleep(start + at - time.monotonic())
        status, ttft_s, seen = None, None, b""
        try:
            async with asyncio.timeout(TIMEOUT_S), session.post(url + "/v1/chat/completions", data=body) as reply:
                async for data in reply.content.iter_any():
                    seen += data
                    if ttft_s is None and b" w0" in seen:
                        ttft_s = time.monotonic() - start - at
                status = reply.status
        except (TimeoutError, aiohttp.ClientError):
            pass
        ok = status == 200 and ttft_s is not None and bool(_FINISHED.search(seen))
        return Reply(at, status, ttft_s, time.monotonic() - start - at, ok)

    bodies = [(at, json.dumps(body).encode()) for at, body in requests]
    headers = {"content-type": "application/json"} | (headers or {})
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:
        start = time.monotonic()
        return await asyncio.gather(*(send(at, body) for at, body in bodies))


def score(replies: Iterable[Reply]) -> Score:
    scored = [reply for reply in replies if reply.at >= WARM_UP_S]
    mean_s = statistics.fmean(reply.e2e_s if reply.ok else TIMEOUT_S for reply in scored)
    return Score(mean_s, sum(not reply.ok for reply in scored))


def measure(
    scenario: Scenario, mode: str, seeds: Sequence[int], routers: Sequence[str]
) -> dict[tuple[str, int], Score]:
    def start(router: str) -> tuple[str, list[Engine]]:
        engines = [rig.engine(log=0, **options) for options in scenario.engines]
        return start_router(rig, router, engines).url, engines

    async def run(place: int, seed: int, url: str, engines: list[Engine]) -> Score:
        async def change(at: float, index: int, options: dict[str, float]) -> None:
            await asyncio.sleep(at)
            await asyncio.to_thread(engines[index].set, **options)

        await asyncio.sleep(2 + place * _STAGGER_S)
        replies, *_ = await asyncio.gather(drive(url, requests[seed]), *(change(*one) for one in scenario.changes))
        return score(replies)

    async def run_all() -> list[Score]:
        return await asyncio.gather(*(run(place, seed, *fleets[place]) for place, (_, seed) in enumerate(runs)))

    runs = [(router, seed) for seed in seeds for router in routers]
    requests = {seed: list(traffic(scenario, seed, **MODES[mode])) for seed in seeds}
    with Rig() as rig:
        with ThreadPoolExecutor(4) as pool:
            fleets = list(pool.map(start, (router for router, _ in runs)))
        return dict(zip(runs, uvloop.run(run_all()), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("routers", nargs="*", default=ROUTERS, help="the first is compared with the best of the rest")
    parser.add_argument("--scenario", action="append", choices=SCENARIOS)
    parser.add_argument("--mode", action="append", choices=MODES)
    parser.add_argument("--seed", action="append", type=int)
    args = parser.parse_args()
    routers, seeds = installed(args.routers), args.seed or [1, 2, 3]

    print(f"Mean latency in ms over seeds {seeds} (requests that failed or timed out, on each seed)\n")
    print("| Fleet | Requests | " + " | ".join(routers) + " | Against the best peer, on each seed |")
    print("|---" * (len(routers) + 3) + "|", flush=True)
    for mode in args.mode or MODES:
        for name in args.scenario or SCENARIOS:
            scores = measure(SCENARIOS[name], mode, seeds, routers)
            cells = [
                f"{statistics.fmean(scores[router, seed].mean_s for seed in seeds) * 1e3:,.0f} "
                f"({', '.join(str(scores[router, seed].failed) for seed in seeds)})"
                for router in routers
            ]
            best_peer_s = {seed: min((scores[peer, seed].mean_s for peer in routers[1:]), default=0) for seed in seeds}
            ratios = [f"{scores[routers[0], seed].mean_s / best:.2f}" for seed, best in best_peer_s.items() if best]
            print(f"| {name} | {mode} | {' | '.join(cells)} | {', '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
