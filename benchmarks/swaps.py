"""Latency when two models take turns on one device, beside swapping in arrival order and llama-swap.

    python -m benchmarks.swaps [--seconds 60] [--seed 1]

Each simulated engine takes 3 s to load and 0.4 s for a reply. llama-swap is run if it is on PATH. For arrival order,
the client holds each request back until the earlier ones for the other model have ended, and the gateway behind it
swaps at once. All runs take place together, each with engines of its own.
"""

import argparse
import asyncio
import random
import shlex
import shutil
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import aiohttp
import uvloop
import yaml

from benchmarks.table import print_header, print_row
from testbed.loading_engine import Device
from testbed.servers import ROOT, Rig, ServerProcess, free_port

LOAD_S = 3.0
REPLY_TOKENS = 20
STEP_S = 0.02
MODELS = ("a", "b")
OURS = "Paceline"
IN_ORDER = "arrival order"
PEER = "llama-swap"

_PATIENCE_S = 600
_STAGGER_S = 0.27  # Runs begin this far apart, so that their engines do not all start in one instant.


class Traffic(NamedTuple):
    name: str
    per_second: float
    share_of_a: float | None  # Without it, the models alternate at even intervals.


class Arrival(NamedTuple):
    at: float
    model: str


class Timing(NamedTuple):
    first_token_s: float
    e2e_s: float


class Run(NamedTuple):
    traffic: Traffic
    swapper: str
    server: ServerProcess
    device: Device


TRAFFIC = [
    Traffic("Alternating, 1 a second", 1, None),
    Traffic("Random, even, 2 a second", 2, 0.5),
    Traffic("Random, 9 to 1, 4 a second", 4, 0.9),
    Traffic("Random, even, 1 in 4 s", 0.25, 0.5),
]


def arrivals(traffic: Traffic, seconds: float, seed: int) -> list[Arrival]:
    count = round(traffic.per_second * seconds)
    if traffic.share_of_a is None:
        return [Arrival(number / traffic.per_second, MODELS[number % 2]) for number in range(count)]
    rng = random.Random(seed)
    times = sorted(rng.uniform(0, seconds) for _ in range(count))
    return [Arrival(at, "a" if rng.random() < traffic.share_of_a else "b") for at in times]


def model_per_backend(backends: dict[str, Any]) -> dict[str, Any]:
    """A config in which each backend serves the model of its own name."""
    models = {name: {"variants": {"base": {"checkpoint": name, "backends": [name]}}} for name in backends}
    return {"backends": backends, "models": models}


def start(rig: Rig, traffic: Traffic, swapper: str) -> Run:
    port = free_port()
    device = Device(rig.folder / f"{port}.device")
    backends = {model: device.backend(model, "--load-s", LOAD_S, "--step", STEP_S, group="gpu") for model in MODELS}
    if swapper != PEER:
        routing = {"max_turn_s": 0.001} if swapper == IN_ORDER else {}
        return Run(traffic, swapper, rig.gateway(model_per_backend(backends) | {"routing": routing}, port=port), device)

    models = {}
    for model, backend in backends.items():
        command = shlex.join([*backend["command"][:-1], str(engine_port := free_port())])
        # By default it would refuse the eleventh request at once.
        models[model] = {"cmd": command, "proxy": f"http://127.0.0.1:{engine_port}", "concurrencyLimit": 1000}
    config = rig.write(f"{port}.yaml", yaml.safe_dump({"models": models}))
    server = rig.start_as(ServerProcess, [PEER, "-config", config, "-listen", f"127.0.0.1:{port}"], port, cwd=ROOT)
    rig.callback(_shut_down, server)
    return Run(traffic, swapper, server.wait("/health"), device)


def _shut_down(server: ServerProcess) -> None:
    """If it were only killed, its engine would live on."""
    server.process.terminate()
    server.process.wait()


async def play(run: Run, plan: Sequence[Arrival], delay_s: float) -> list[Timing]:
    timeout = aiohttp.ClientTimeout(total=_PATIENCE_S)
    async with aiohttp.ClientSession(run.server.url, connector=aiohttp.TCPConnector(limit=0), timeout=timeout) as http:
        began = time.monotonic() + delay_s
        sent: list[asyncio.Task[Timing]] = []
        for number, arrival in enumerate(plan):
            await asyncio.sleep(began + arrival.at - time.monotonic())
            if run.swapper == IN_ORDER and number and plan[number - 1].model != arrival.model:
                await asyncio.wait(sent)
            sent.append(asyncio.create_task(_ask(http, arrival.model, due=began + arrival.at)))
        return await asyncio.gather(*sent)


async def _ask(http: aiohttp.ClientSession, model: str, due: float) -> Timing:
    body = {"model": model, "messages": [{"role": "user", "content": "hi"}], "max_tokens": REPLY_TOKENS, "stream": True}
    async with http.post("/v1/chat/completions", json=body, raise_for_status=True) as reply:
        token_times = [time.monotonic() async for line in reply.content if b'"content":" w' in line]
    assert len(token_times) == REPLY_TOKENS, "a reply was cut short"
    return Timing(token_times[0] - due, time.monotonic() - due)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    swappers = [OURS, IN_ORDER, *([PEER] if shutil.which(PEER) else [])]

    async def play_all(runs: Sequence[Run]) -> list[list[Timing]]:
        plans = [arrivals(run.traffic, args.seconds, args.seed) for run in runs]
        return await asyncio.gather(*(play(run, plans[n], n * _STAGGER_S) for n, run in enumerate(runs)))

    with Rig() as rig:
        runs = [start(rig, traffic, swapper) for traffic in TRAFFIC for swapper in swappers]
        print_header("Traffic", "Swapper", "Mean, s", "Paceline's as a share", "Longest wait, s", "Loads", "Clashes")
        for run, timings in zip(runs, uvloop.run(play_all(runs)), strict=True):
            mean_s = statistics.fmean(timing.e2e_s for timing in timings)
            if run.swapper == OURS:
                our_mean_s = mean_s
            longest_s = max(timing.first_token_s for timing in timings)
            figures = (f"{mean_s:.2f}", f"{our_mean_s / mean_s:.2f}", f"{longest_s:.1f}")
            print_row(run.traffic.name, run.swapper, *figures, len(run.device.starts), run.device.clashes)


if __name__ == "__main__":
    main()
