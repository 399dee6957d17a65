"""Leaves a gateway running under reloads, engine restarts, drains, slow readers and disconnects.

    python -m benchmarks.soak [--minutes 10]

Every reply is checked word for word. The only request that may fail is a stream whose engine was killed after output
had reached the client. Exits 1 if any other is lost, if the counters do not add up, or if memory or descriptors grew.
"""

import argparse
import asyncio
import itertools
import random
import re
import signal
import statistics
import sys
import time
from collections import Counter

import aiohttp
import psutil
import yaml

from testbed.servers import Rig

KEY = "soak"
HEADERS = {"authorization": f"Bearer {KEY}"}
ENGINE = {"step": 0.01, "slots": 16, "log": 0}
RATE_PER_S = 30
RELOAD_EVERY_S = 5
RESTART_EVERY_S = 15
SLOW_READER_EVERY_S = 10
BULK_TOKENS = 29_000  # 4 MB at once, which is more than the sockets hold
MAX_GROWTH = 0.02  # of memory, from the run's second fifth to its last
MAX_POOLED = 4  # for an idle engine: probes, one a second, take connections in turn, and 3 s unused closes one
ENDINGS = {"chat/completions": b'"length"', "messages": b'"max_tokens"', "responses": b'"reason":"max_output_tokens"'}
WORDS = re.compile(rb" w\d+")


class Soak:
    def __init__(self, rig: Rig, seed: int) -> None:
        self.rig, self.random = rig, random.Random(seed)
        self.engines = {f"e{number}": rig.engine(**ENGINE) for number in range(3)}
        self.bulk = rig.engine(log=0)
        self.gateway = rig.gateway(self.config(0))
        self.process = psutil.Process(self.gateway.process.pid)
        self.killed_at: dict[str, float] = {}
        self.requests: Counter[str] = Counter()
        self.events: Counter[str] = Counter()
        self.samples: list[tuple[float, int]] = []

    def config(self, turn: int) -> dict:
        """Each differs from the last: by policy, by an alias, by a backend's connections and by a backend's name."""
        backends = {
            name: {"kind": "vllm", "url": engine.url, "timeouts": {"connect_s": 5 + turn % 2 * (name == "e0")}}
            for name, engine in self.engines.items()
        }
        bulk = f"bulk{turn % 2}"
        return {
            "server": {"api_keys": [{"key": KEY, "admin": True}]},
            "routing": {"policy": ("predicted", "least-busy", "round-robin")[turn % 3]},
            "backends": backends | {bulk: {"kind": "vllm", "url": self.bulk.url}},
            "models": {
                "m": {"aliases": f"m{turn}", "variants": {"base": {"checkpoint": "m", "backends": list(backends)}}},
                "bulk": {"variants": {"base": {"checkpoint": "m", "backends": bulk}}},
            },
        }

    async def run(self, seconds: float) -> None:
        async with (
            aiohttp.ClientSession(
                self.gateway.url, headers=HEADERS, connector=aiohttp.TCPConnector(limit=0)
            ) as session,
            asyncio.TaskGroup() as requests,
        ):
            self.session, self.ends_at = session, time.monotonic() + seconds
            requests.create_task(self.every(RELOAD_EVERY_S, self.reload))
            requests.create_task(self.every(RESTART_EVERY_S, self.restart))
            requests.create_task(self.every(SLOW_READER_EVERY_S, self.read_slowly))
            requests.create_task(self.every(1, self.sample))
            while time.monotonic() < self.ends_at:
                requests.create_task(self.request())
                await asyncio.sleep(self.random.expovariate(RATE_PER_S))

    async def every(self, period_s: float, action) -> None:
        for turn in itertools.count(1):
            await asyncio.sleep(min(period_s, max(0, self.ends_at - time.monotonic())))
            if time.monotonic() >= self.ends_at:
                return
            await action(turn)

    async def sample(self, _: int) -> None:
        self.samples.append((self.gateway.rss_mb(), self.process.num_fds()))

    def descriptors(self) -> tuple[int, int]:
        """Connections to the engines, and all the rest."""
        ports = {engine.port for engine in (*self.engines.values(), self.bulk)}
        pooled = sum(bool(one.raddr) and one.raddr.port in ports for one in self.process.net_connections())
        return pooled, self.process.num_fds() - pooled

    async def reload(self, turn: int) -> None:
        bad = turn % 5 == 0
        self.rig.write(f"{self.gateway.port}.yaml", "backends: [" if bad else yaml.safe_dump(self.config(turn)))
        if turn % 2:
            self.gateway.process.send_signal(signal.SIGHUP)
        else:
            await self.admin("POST", "/admin/reload", 400 if bad else 200)

    async def restart(self, turn: int) -> None:
        """Every other engine is drained first, as for maintenance, and then may lose nothing at all."""
        name = self.random.choice(list(self.engines))
        drain, planned = f"/admin/backends/{name}/drain", turn % 2 == 0
        if planned:
            while (await self.admin("POST", drain))["inflight"]:
                await asyncio.sleep(0.2)
        else:
            self.killed_at[name] = time.monotonic()
        self.engines[name].stop()
        await asyncio.sleep(4)
        self.engines[name] = await asyncio.to_thread(self.rig.engine, self.engines[name].port, **ENGINE)
        if planned:
            await self.admin("DELETE", drain)
        self.events["engines drained and restarted" if planned else "engines killed and restarted"] += 1

    async def admin(self, method: str, path: str, status: int = 200) -> dict:
        async with self.session.request(method, path) as reply:
            assert reply.status == status, await reply.text()
            return await reply.json()

    async def request(self) -> None:
        api, stream = self.random.choice(list(ENDINGS)), self.random.random() < 0.7
        patience_s = self.random.uniform(0.05, 0.5) if self.random.random() < 0.1 else None
        try:
            async with asyncio.timeout(patience_s):
                await self.ask(api, "m", self.random.randint(5, 80), stream)
        except TimeoutError:
            self.requests["left early" if patience_s else "lost: timed out"] += 1

    async def read_slowly(self, _: int) -> None:
        await self.ask(self.random.choice(list(ENDINGS)), "bulk", BULK_TOKENS, True, pause_s=0.1)
        self.events["slow readers"] += 1

    async def ask(self, api: str, model: str, tokens: int, stream: bool, pause_s: float = 0) -> None:
        prompt = " ".join(f"p{self.random.getrandbits(20)}" for _ in range(self.random.randint(5, 2000)))
        messages = [{"role": "user", "content": prompt}]
        fields = ("input", "max_output_tokens") if api == "responses" else ("messages", "max_tokens")
        body = {"model": model, "stream": stream, **dict(zip(fields, (messages, tokens), strict=True))}
        began, received = time.monotonic(), bytearray()
        try:
            async with self.session.post(f"/v1/{api}", json=body) as reply:
                async for piece in reply.content.iter_chunked(2**15):
                    received += piece
                    await asyncio.sleep(pause_s)
        except aiohttp.ClientError as error:
            self.requests[f"lost: {type(error).__name__}"] += 1
            return
        whole = WORDS.findall(received)[:tokens] == [b" w%d" % number for number in range(tokens)]
        killed = self.killed_at.get(reply.headers.get("x-paceline-backend", ""), 0) > began
        if reply.status == 200 and whole and ENDINGS[api] in received:
            self.requests["served whole"] += 1
        elif reply.status == 200 and stream and killed and b'"error":{' in received:
            self.requests["ended in an error event, engine killed mid-stream"] += 1
        else:
            self.requests[f"lost: {reply.status} {bytes(received[-200:])}"] += 1


def report(soak: Soak, idle_fds: tuple[int, int]) -> bool:
    gateway, fifth = soak.gateway, len(soak.samples) // 5
    time.sleep(10)  # for idle connections to the engines to retire
    log = gateway.log.read_text()
    soak.events["good reloads"], soak.events["bad reloads"] = log.count("was reloaded"), log.count("was not reloaded")
    fifths = [soak.samples[part * fifth : (part + 1) * fifth] for part in range(5)]
    rss_mb, fds = ([statistics.median(sample[at] for sample in part) for part in fifths] for at in (0, 1))
    final_fds, sent, counted = soak.descriptors(), soak.requests.total(), gateway.metric("paceline_requests_total")
    still_open = gateway.metric("paceline_inflight_requests") + gateway.metric("paceline_queued_requests")

    for name, count in [*soak.requests.most_common(), *soak.events.items()]:
        print(f"{count:8,}  {name}")
    print(f"Sent {sent:,}, counted {counted:,.0f}, still open {still_open:.0f}")
    print("Median of each fifth: memory", ", ".join(f"{one:.1f}" for one in rss_mb), "MiB; descriptors", fds)
    print(f"Descriptors when idle (to engines, others): {idle_fds} before, {final_fds} after")
    checks = {
        "requests were lost": not any(name.startswith("lost") for name in soak.requests),
        # A client that leaves early may do so before its request has been sent.
        "the counters do not add up": sent - soak.requests["left early"] <= counted <= sent and not still_open,
        "memory grew": rss_mb[-1] <= rss_mb[1] * (1 + MAX_GROWTH),
        "descriptors grew": final_fds[0] <= MAX_POOLED * (len(soak.engines) + 1) and final_fds[1] <= idle_fds[1],
        "the gateway logged a fault": "Traceback" not in log,
    }
    for failure in (name for name, passed in checks.items() if not passed):
        print(f"FAILED: {failure}")
    return all(checks.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with Rig() as rig:
        soak = Soak(rig, args.seed)
        idle_fds = soak.descriptors()
        asyncio.run(soak.run(args.minutes * 60))
        sys.exit(0 if report(soak, idle_fds) else 1)


if __name__ == "__main__":
    main()
