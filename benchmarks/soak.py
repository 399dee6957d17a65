"""Leaves a gateway running under reloads, engine restarts, drains, slow readers and disconnects.

    python -m benchmarks.soak [--minutes 10]

Four keys share it, two of them above their rates. One replica is always broken, in one way after another. The request
log goes to a pipe that nobody reads until the end.

Every reply is checked word for word. A request may fail only at its key's rate, or as a stream whose engine was killed
after output had reached the client. Exits 1 if any other is lost, if the counters or the log's lines do not add up, or
if memory or descriptors grew.
"""

import argparse
import asyncio
import itertools
import random
import signal
import statistics
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp
import psutil
import yaml

from benchmarks.fleets import Options
from benchmarks.soak_clients import KEYS, LEFT_EARLY, LOST, SoakClients
from benchmarks.soak_log import StalledLog
from gateway.routing.prediction.conversations import MAX_FOLLOWED
from gateway.telemetry.line_writer import MAX_BACKLOG_LINES
from testbed.servers import Rig

ADMIN_KEY = "sk-admin"
ENGINE: Options = {"step": 0.01, "slots": 16, "log": 0}
POLICIES = ("predicted", "least-busy", "round-robin")
BREAKAGES = ("http400", "empty", "http500", "error-event", "http429", "reset", "hang")
RATE_PER_S = 30
FILLING_CLIENTS = 20
SAMPLE_EVERY_S = 1
RELOAD_EVERY_S = 5
RESTART_EVERY_S = 15
SLOW_READER_EVERY_S = 10
NEXT_BREAKAGE_EVERY_S = 20
ENGINE_DOWN_S = 4
SETTLING_S = 10  # After the run, idle connections to the engines get this long to retire.
MAX_GROWTH = 0.02  # Memory may grow by this share from the run's second fifth to its last.
# An idle engine keeps at most this many connections. Probes, one a second, take them in turn, and one that is unused
# for 3 s closes.
MAX_POOLED = 4


@dataclass(frozen=True)
class Descriptors:
    to_engines: int
    others: int

    def __str__(self) -> str:
        return f"({self.to_engines}, {self.others})"


class Soak:
    def __init__(self, rig: Rig, seed: int) -> None:
        self._rig = rig
        self._rng = random.Random(seed)
        self._engines = {f"e{number}": rig.engine(**ENGINE) for number in range(3)}
        self._bulk_engine = rig.engine(log=0)
        self._broken_engine = rig.engine(**ENGINE, fault=BREAKAGES[0])
        self._request_log = rig.enter_context(StalledLog(rig.folder / "requests.log"))
        self._gateway = rig.gateway(self._config(turn=0))
        self._process = psutil.Process(self._gateway.process.pid)
        self._killed_at: dict[str, float] = {}
        self._clients = SoakClients(self._rng, self._killed_since)
        self._events: Counter[str] = Counter()
        self._rss_samples_mb: list[float] = []
        self._descriptor_samples: list[float] = []
        self._descriptors_before = self._descriptors()

    async def run(self, seconds: float) -> None:
        headers = {"authorization": f"Bearer {ADMIN_KEY}"}
        connector = aiohttp.TCPConnector(limit=0)
        self._session = aiohttp.ClientSession(self._gateway.url, headers=headers, connector=connector)
        async with self._session, asyncio.TaskGroup() as tasks:
            await self._fill_bounded_stores()
            self._ends_at = time.monotonic() + seconds
            tasks.create_task(self._every(RELOAD_EVERY_S, self._reload))
            tasks.create_task(self._every(RESTART_EVERY_S, self._restart_an_engine))
            tasks.create_task(self._every(SLOW_READER_EVERY_S, self._read_slowly))
            tasks.create_task(self._every(NEXT_BREAKAGE_EVERY_S, self._break_another_way))
            tasks.create_task(self._every(SAMPLE_EVERY_S, self._sample))
            while time.monotonic() < self._ends_at:
                tasks.create_task(self._clients.ask(self._session))
                await asyncio.sleep(self._rng.expovariate(RATE_PER_S))

    def report(self) -> list[str]:
        """Prints what happened, and returns what went wrong."""
        log = self._gateway.log.read_text()
        reloads = {"good reloads": log.count("was reloaded"), "bad reloads": log.count("was not reloaded")}
        for name, count in [*self._clients.endings.most_common(), *self._events.items(), *reloads.items()]:
            print(f"{count:8,}  {name}")
        print(f"{self._clients.held_back:8,}  not sent, because the batch job had enough open")
        failures = self._report_requests() + self._report_log() + self._report_resources()
        if "Traceback" in log:
            failures.append("the gateway logged a fault")
        return failures

    def _report_requests(self) -> list[str]:
        endings = self._clients.endings
        sent = endings.total()
        metric = self._gateway.metric
        counted = metric("paceline_requests_total")
        still_open = metric("paceline_inflight_requests") + metric("paceline_queued_requests")
        print(f"Sent {sent:,}, counted {counted:,.0f}, still open {still_open:.0f}")

        failures = []
        if any(ending.startswith(LOST) for ending in endings):
            failures.append("requests were lost")
        surely_arrived = sent - endings[LEFT_EARLY]  # A client may leave before its request has been sent.
        if still_open or not surely_arrived <= counted <= sent:
            failures.append("the counters do not add up")
        return failures

    def _report_log(self) -> list[str]:
        metric = self._gateway.metric
        dropped = metric("paceline_dropped_log_lines_total")
        due = round(metric("paceline_requests_total") - dropped)
        written = self._request_log.count_whole_lines()
        print(f"Log lines: {written:,} written whole, {dropped:,.0f} dropped and counted")
        return [] if written == due else ["the log's lines do not add up"]

    def _report_resources(self) -> list[str]:
        rss_mb = _median_of_each_fifth(self._rss_samples_mb)
        memory = ", ".join(f"{median:.1f}" for median in rss_mb)
        before = self._descriptors_before
        after = self._descriptors()
        print(
            f"Median of each fifth: memory {memory} MiB; descriptors {_median_of_each_fifth(self._descriptor_samples)}"
        )
        print(f"Descriptors when idle (to engines, others): {before} before, {after} after")

        failures = []
        _, second_fifth_mb, _, _, last_fifth_mb = rss_mb
        if last_fifth_mb > second_fifth_mb * (1 + MAX_GROWTH):
            failures.append("memory grew")
        if after.to_engines > MAX_POOLED * len(self._engine_ports()) or after.others > before.others:
            failures.append("descriptors grew")
        return failures

    def _config(self, turn: int) -> dict[str, Any]:
        """Each differs from the last: by policy, by an alias, by a backend's connections and by a backend's name."""
        backends: dict[str, Any] = {name: {"kind": "vllm", "url": engine.url} for name, engine in self._engines.items()}
        backends["e0"]["timeouts"] = {"connect_s": 5 + turn % 2}
        backends["broken"] = {"kind": "vllm", "url": self._broken_engine.url}
        keys = [{"name": name, "key": f"sk-{name}"} | settings for name, settings in KEYS.items()]
        bulk = f"bulk{turn % 2}"
        return {
            "server": {
                "api_keys": [{"key": ADMIN_KEY, "admin": True}, *keys],
                "request_log": str(self._request_log.path),
            },
            "routing": {"policy": POLICIES[turn % len(POLICIES)]},
            "backends": backends | {bulk: {"kind": "vllm", "url": self._bulk_engine.url}},
            "models": {
                "m": {"aliases": f"m{turn}", "variants": {"base": {"checkpoint": "m", "backends": list(backends)}}},
                "bulk": {"variants": {"base": {"checkpoint": "m", "backends": bulk}}},
            },
        }

    async def _fill_bounded_stores(self) -> None:
        """The log's backlog and the table of conversations would take minutes to fill, and look like a leak."""
        for _ in range(max(MAX_BACKLOG_LINES, MAX_FOLLOWED) // FILLING_CLIENTS):
            await asyncio.gather(*(self._clients.ask_briefly(self._session) for _ in range(FILLING_CLIENTS)))

    async def _every(self, period_s: float, action: Callable[[int], Awaitable[None]]) -> None:
        for turn in itertools.count(1):
            if time.monotonic() + period_s >= self._ends_at:
                return
            await asyncio.sleep(period_s)
            await action(turn)

    async def _sample(self, _turn: int) -> None:
        self._rss_samples_mb.append(self._gateway.rss_mb())
        self._descriptor_samples.append(self._process.num_fds())

    async def _read_slowly(self, _turn: int) -> None:
        await self._clients.read_slowly(self._session)
        self._events["slow readers"] += 1

    async def _break_another_way(self, turn: int) -> None:
        backends = (await self._admin("GET", "/admin/backends"))["backends"]
        [state] = [backend["state"] for backend in backends if backend["name"] == "broken"]
        self._events[f"looks at the broken replica found it {state}"] += 1
        await asyncio.to_thread(self._broken_engine.set, fault=BREAKAGES[turn % len(BREAKAGES)])

    async def _reload(self, turn: int) -> None:
        """Reloads come by signal and by route in turn, and every fifth file is broken."""
        is_broken = turn % 5 == 0
        text = "backends: [" if is_broken else yaml.safe_dump(self._config(turn))
        self._rig.config_file(self._gateway).write_text(text)
        if turn % 2:
            self._gateway.process.send_signal(signal.SIGHUP)
        else:
            await self._admin("POST", "/admin/reload", expected_status=400 if is_broken else 200)

    async def _restart_an_engine(self, turn: int) -> None:
        """Every other engine is drained first, as for maintenance, and then may lose nothing at all."""
        name = self._rng.choice(list(self._engines))
        if turn % 2:
            self._killed_at[name] = time.monotonic()
            await self._replace_engine(name)
            self._events["engines killed and restarted"] += 1
            return
        drain_path = f"/admin/backends/{name}/drain"
        while (await self._admin("POST", drain_path))["inflight"]:
            await asyncio.sleep(0.2)
        await self._replace_engine(name)
        await self._admin("DELETE", drain_path)
        self._events["engines drained and restarted"] += 1

    async def _replace_engine(self, name: str) -> None:
        old = self._engines[name]
        old.stop()
        await asyncio.sleep(ENGINE_DOWN_S)
        self._engines[name] = await asyncio.to_thread(self._rig.engine, old.port, **ENGINE)

    def _killed_since(self, backend: str, moment: float) -> bool:
        return self._killed_at.get(backend, 0) > moment

    async def _admin(self, method: str, path: str, expected_status: int = 200) -> Any:
        async with self._session.request(method, path) as reply:
            assert reply.status == expected_status, await reply.text()
            return await reply.json()

    def _engine_ports(self) -> set[int]:
        return {engine.port for engine in (*self._engines.values(), self._bulk_engine, self._broken_engine)}

    def _descriptors(self) -> Descriptors:
        remote_ports = [connection.raddr.port for connection in self._process.net_connections() if connection.raddr]
        to_engines = sum(port in self._engine_ports() for port in remote_ports)
        return Descriptors(to_engines, others=self._process.num_fds() - to_engines)


def _median_of_each_fifth(samples: Sequence[float]) -> list[float]:
    size = len(samples) // 5
    return [statistics.median(samples[part * size : (part + 1) * size]) for part in range(5)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with Rig() as rig:
        soak = Soak(rig, args.seed)
        asyncio.run(soak.run(args.minutes * 60))
        time.sleep(SETTLING_S)
        failures = soak.report()
    for failure in failures:
        print(f"FAILED: {failure}")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
