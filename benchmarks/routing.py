"""How well a router places requests: the same seeded, open-loop traffic through each, on a fresh fleet of its own.

    python -m benchmarks.routing [--scenario NAME ...] [--mode NAME ...] [--seed N ...] [--peer NAME ...]

The routers that are compared run at the same time, so that the machine's noise falls on all alike. Latency counts from
each request's scheduled time. A run in which the load generator fell behind is marked, and should not be believed.
"""

import argparse
import asyncio
import json
import re
import statistics
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, NamedTuple

import aiohttp
import uvloop

from benchmarks.fleets import MODES, SCENARIOS, TIMEOUT_S, WARM_UP_S, traffic
from benchmarks.peers import installed, start_router
from testbed.servers import EngineProcess, Rig

OURS = "paceline"
# On each fleet, the peers that do best there. `--peer` plays others, such as smg:least_load.
BEST_PEERS = {
    "unequal": ["vllm-router:cache_aware"],
    "unequal-prefix": ["smg:cache_aware"],
    "brownout": ["vllm-router:cache_aware", "nginx:least_conn"],
    "prefix": ["smg:cache_aware"],
}
_STREAMED_RATE, _PLAIN_RATE = 90, 180  # requests a second, over all runs at once, that two cores carry without lag
_FINISHED = re.compile(rb'"finish_reason": ?"(stop|length)"')
_MAX_LAG_S = 0.05  # at p99
_STAGGER_S = 0.137  # so that the same arrival does not reach every router in the same instant


class Reply(NamedTuple):
    at: float
    status: int | None  # None if it timed out or broke
    ttft_s: float | None
    e2e_s: float
    ok: bool
    lag_s: float


class Score(NamedTuple):
    mean_s: float
    failed: int
    lagged: bool


class Round(NamedTuple):
    mode: str
    scenario: str
    seed: int


Run = tuple[Round, str]  # and the router


async def drive(url: str, requests: Iterable[tuple[float, Any]], headers: dict[str, str] | None = None) -> list[Reply]:
    async def send(at: float, body: bytes) -> Reply:
        await asyncio.sleep(start + at - time.monotonic())
        status, ttft_s, seen = None, None, bytearray()
        lag_s = time.monotonic() - start - at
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
        return Reply(at, status, ttft_s, time.monotonic() - start - at, ok, lag_s)

    bodies = [(at, json.dumps(body).encode()) for at, body in requests]
    headers = {"content-type": "application/json"} | (headers or {})
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:
        start = time.monotonic()
        return await asyncio.gather(*(send(at, body) for at, body in bodies))


def score(replies: Iterable[Reply]) -> Score:
    scored = [reply for reply in replies if reply.at >= WARM_UP_S]
    mean_s = statistics.fmean(reply.e2e_s if reply.ok else TIMEOUT_S for reply in scored)
    lagged = statistics.quantiles([reply.lag_s for reply in scored], n=100)[-1] > _MAX_LAG_S
    return Score(mean_s, sum(not reply.ok for reply in scored), lagged)


def measure(runs: Sequence[Run]) -> dict[Run, Score]:
    """Plays all of these at once."""

    def start(one: Round, router: str) -> tuple[str, list[EngineProcess]]:
        engines = [rig.engine(log=0, **options) for options in SCENARIOS[one.scenario].engines]
        return start_router(rig, router, engines).url, engines

    async def play(place: int, one: Round, url: str, engines: list[EngineProcess]) -> Score:
        async def change(at: float, index: int, options: dict[str, float]) -> None:
            await asyncio.sleep(at)
            await asyncio.to_thread(engines[index].set, **options)

        await asyncio.sleep(1 + place * _STAGGER_S)
        changes = (change(*each) for each in SCENARIOS[one.scenario].changes)
        replies, *_ = await asyncio.gather(drive(url, requests[one]), *changes)
        return score(replies)

    async def play_all() -> list[Score]:
        return await asyncio.gather(*(play(place, one, *fleets[place]) for place, (one, _) in enumerate(runs)))

    requests = {one: list(traffic(SCENARIOS[one.scenario], one.seed, **MODES[one.mode])) for one, _ in runs}
    with Rig() as rig:
        with ThreadPoolExecutor(4) as pool:
            fleets = list(pool.map(lambda run: start(*run), runs))
        return dict(zip(runs, uvloop.run(play_all()), strict=True))


def waves(rounds: Iterable[Round], peers: Mapping[str, list[str]], most_rate: float) -> list[list[Run]]:
    """As few as can hold all the rounds, each round's routers together."""

    def rate(runs: list[Run]) -> float:
        return sum(SCENARIOS[one.scenario].rate for one, _ in runs)

    packed: list[list[Run]] = []
    groups = ([(one, router) for router in (OURS, *peers[one.scenario])] for one in rounds)
    for group in sorted(groups, key=rate, reverse=True):
        if wave := next((wave for wave in packed if rate(wave + group) <= most_rate), None):
            wave += group
        else:
            packed.append(group)
    return packed


def row(rounds: Sequence[Round], peers: Sequence[str], scores: Mapping[Run, Score]) -> str:
    def cell(router: str) -> str:
        own = [scores[one, router] for one in rounds]
        failed = ", ".join(str(each.failed) for each in own)
        mark = " LAGGED" if any(each.lagged for each in own) else ""
        return f"{statistics.fmean(each.mean_s for each in own) * 1e3:,.0f} ({failed}){mark}"

    ratios = (scores[one, OURS].mean_s / min(scores[one, peer].mean_s for peer in peers) for one in rounds if peers)
    theirs = "; ".join(f"{peer.partition(':')[0]} {cell(peer)}" for peer in peers)
    cells = [rounds[0].scenario, rounds[0].mode, cell(OURS), theirs, ", ".join(f"{ratio:.2f}" for ratio in ratios)]
    return "| " + " | ".join(cells) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", action="append", metavar="PROGRAM[:POLICY]")
    parser.add_argument("--scenario", action="append", choices=SCENARIOS)
    parser.add_argument("--mode", action="append", choices=MODES)
    parser.add_argument("--seed", action="append", type=int)
    args = parser.parse_args()
    seeds = args.seed or [1, 2, 3]
    peers = {name: installed(args.peer or BEST_PEERS[name]) for name in args.scenario or SCENARIOS}

    print(f"Mean latency in ms over seeds {seeds} (requests that failed or timed out, on each seed)\n")
    print("| Fleet | Requests | Paceline | Peers | Against the best, on each seed |\n" + "|---" * 5 + "|", flush=True)
    for mode in args.mode or MODES:
        rows = {name: [Round(mode, name, seed) for seed in seeds] for name in peers}
        most_rate = _PLAIN_RATE if MODES[mode].get("plain") else _STREAMED_RATE
        scores: dict[Run, Score] = {}
        for wave in waves(chain(*rows.values()), peers, most_rate):
            scores |= measure(wave)
        print(*(row(rounds, peers[name], scores) for name, rounds in rows.items()), sep="\n", flush=True)


if __name__ == "__main__":
    main()
