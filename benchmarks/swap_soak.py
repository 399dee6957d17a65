"""Swaps engines many times while they crash, clients leave and the config is reloaded. Then it counts what is left.

    python -m benchmarks.swap_soak [--swaps 200] [--seed 1]

Three simulated engines share a device. Each has a worker outside its process group, and one ignores SIGTERM. A request
may fail only if it could not have been served: its stream had begun when its engine was killed, or that engine was
killed in three runs in a row. It exits with 1 if anything else was lost, or anything is left behind.
"""

import argparse
import asyncio
import contextlib
import os
import random
import signal
import socket
import sys
import time
from collections import Counter
from typing import Any, NamedTuple

import aiohttp
import psutil
import uvloop
import yaml

from benchmarks.swaps import model_per_backend
from testbed.loading_engine import Device, Start
from testbed.servers import Rig, eventually

_MODELS = ("a", "b", "c")
_CLIENTS = 6
_TOKENS = 10
_LEAVING_SHARE = 0.15
_MEAN_CRASH_GAP_S = 3.0
_MEAN_RELOAD_GAP_S = 2.0

SERVED = "served"
LEFT = "the client left"
CUT = "its engine was killed in mid-stream"
GIVEN_UP = "its engine was killed in three runs in a row"


class Kill(NamedTuple):
    at: float
    start: Start


class Findings(NamedTuple):
    starts: int
    kills: int
    reloads: int
    outcomes: Counter[str]
    faults: dict[str, int]  # All of these should be 0.


class Soak:
    def __init__(self, rig: Rig, swaps: int, seed: int) -> None:
        self._swaps = swaps
        self._rng = random.Random(seed)
        self._device = Device(rig.folder / "device")
        self._versions = dict.fromkeys(_MODELS, 0)
        self._gateway = rig.gateway(self._config())
        self._config_file = rig.config_file(self._gateway)
        self._kills: list[Kill] = []
        self._reloads = 0
        self._outcomes: Counter[str] = Counter()

    def run(self) -> Findings:
        process = psutil.Process(self._gateway.process.pid)
        for model in _MODELS:  # The first of each opens what then stays open, such as the event loop's signal pipe.
            self._gateway.chat(model=model).raise_for_status()
        self._stop_engines()
        descriptors = process.num_fds()

        uvloop.run(self._disturb())
        self._stop_engines()
        with contextlib.suppress(AssertionError):
            eventually(lambda: process.num_fds() <= descriptors, seconds=5)
        starts = self._device.starts
        faults = {
            "requests lost": sum(n for name, n in self._outcomes.items() if name not in (SERVED, LEFT, CUT, GIVEN_UP)),
            "starts beside a living engine": self._device.clashes,
            "processes left": len({*self._device.users(), *process.children(recursive=True)}),
            "ports left": _listening({start.port for start in starts}),
            "descriptors left": max(0, process.num_fds() - descriptors),
            "tracebacks": self._gateway.log.read_text().count("Traceback"),
        }
        return Findings(len(starts), len(self._kills), self._reloads, self._outcomes, faults)

    def _config(self) -> dict[str, Any]:
        backends = {}
        for model, version in self._versions.items():
            flags = ["--worker", "--load-s", 0.1, "--step", 0.01, "--context", 4096 + version]
            flags += ["--ignore-sigterm"] if model == "c" else []
            settings = {"max_concurrency": self._rng.randint(1, 8), "timeouts": {"stop_s": 0.2}}
            backends[model] = self._device.backend(model, *flags, group="gpu", **settings)
        return model_per_backend(backends) | {"routing": {"max_turn_s": 0.3}, "server": {"request_log": "off"}}

    def _stop_engines(self) -> None:
        for model in _MODELS:
            self._gateway.post(f"/admin/backends/{model}/stop").raise_for_status()

    async def _disturb(self) -> None:
        async with aiohttp.ClientSession(self._gateway.url) as http, asyncio.TaskGroup() as tasks:
            troubles = [tasks.create_task(self._keep_killing()), tasks.create_task(self._keep_reloading(http))]
            await asyncio.gather(*(self._keep_asking(http) for _ in range(_CLIENTS)))
            for trouble in troubles:
                trouble.cancel()

    async def _keep_killing(self) -> None:
        while True:
            await asyncio.sleep(self._rng.expovariate(1 / _MEAN_CRASH_GAP_S))
            latest = self._device.starts[-1]
            if latest.pid in {process.pid for process in self._device.users()}:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(latest.pid, signal.SIGKILL)
                    self._kills.append(Kill(time.monotonic(), latest))

    async def _keep_reloading(self, http: aiohttp.ClientSession) -> None:
        """Half of the reloads change a command."""
        while True:
            await asyncio.sleep(self._rng.expovariate(1 / _MEAN_RELOAD_GAP_S))
            self._versions[self._rng.choice(_MODELS)] += self._rng.randint(0, 1)
            self._config_file.write_text(yaml.safe_dump(self._config()))
            async with http.post("/admin/reload", raise_for_status=True):
                self._reloads += 1

    async def _keep_asking(self, http: aiohttp.ClientSession) -> None:
        while len(self._device.starts) < len(_MODELS) + self._swaps:
            patience_s = self._rng.uniform(0, 0.6) if self._rng.random() < _LEAVING_SHARE else None
            try:
                async with asyncio.timeout(patience_s):
                    outcome = await self._ask(http, self._rng.choice(_MODELS), stream=self._rng.random() < 0.5)
            except TimeoutError:
                outcome = LEFT if patience_s else "no answer"
            self._outcomes[outcome] += 1

    async def _ask(self, http: aiohttp.ClientSession, model: str, *, stream: bool) -> str:
        body = {"model": model, "messages": [{"role": "user", "content": "hi"}], "max_tokens": _TOKENS}
        sent_at = time.monotonic()
        async with http.post("/v1/chat/completions", json=body | {"stream": stream}) as reply:
            text = await reply.text()
        if reply.status == 200 and f" w{_TOKENS - 1}" in text:
            return SERVED
        kills = [kill for kill in self._kills if kill.start.model == model]
        if " w0" in text and kills and kills[-1].at > sent_at:
            return CUT
        last_runs = [start for start in self._device.starts if start.model == model][-3:]
        return GIVEN_UP if last_runs == [kill.start for kill in kills[-3:]] else text


def _listening(ports: set[int]) -> int:
    listeners = [one for one in psutil.net_connections("tcp") if one.status == psutil.CONN_LISTEN]
    return sum(one.family == socket.AF_INET and one.laddr[1] in ports for one in listeners if one.laddr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--swaps", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with Rig() as rig:
        findings = Soak(rig, args.swaps, args.seed).run()
    print(f"{findings.starts} starts, {findings.kills} kills, {findings.reloads} reloads")
    for name, count in [*findings.outcomes.most_common(), *findings.faults.items()]:
        print(f"{count:6} {name}")
    return int(any(findings.faults.values()))


if __name__ == "__main__":
    sys.exit(main())
