"""Whether keys that share a fleet can starve each other. It ends with status 1 if a figure misses its bar.

    python -m benchmarks.fairness [--seconds N] [--seed N] [--slots config|gauges|hidden] [--jobs N]

A flood offers five times what the simulated engines can do. A request's engine time is worked out from the engines' own
settings, so it owes nothing to what the gateway has learned. A slot's turnover is how long a flood's request holds it.

`--slots` says how the gateway comes to know the engines' slots: from `max_concurrency`, from their gauges, or only from
how their streams start. In the last two, the flood begins gently, so that little of it is inside the engines by then.
"""

import argparse
import asyncio
import contextlib
import random
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import aiohttp
import uvloop

from benchmarks.table import print_header, print_row
from testbed.servers import Rig, config_for

ENGINES = 2
SLOTS = 4
STEP_S = 0.02
PER_SEQ_S = 0.002
PREFILL_RATE = 4000
FLOOD = 5.0  # A load is a multiple of the fleet's capacity.
LIGHT = 0.1
WARM_UP_S = 15.0
TOLERANCE_OF_THROUGHPUT = 0.05
TOLERANCE_OF_RATIO = 0.1

_GENTLE_LOAD = 1.5
_GENTLE_S = 8.0
_FIRST_WORD = b" w0"


class Size(NamedTuple):
    prompt_tokens: int
    output_tokens: int

    @property
    def engine_s(self) -> float:
        """On an engine whose slots are all full."""
        return self.prompt_tokens / PREFILL_RATE + self.output_tokens * (STEP_S / SLOTS + PER_SEQ_S)


SHORT = Size(prompt_tokens=40, output_tokens=10)
USUAL = Size(prompt_tokens=100, output_tokens=30)
LONG = Size(prompt_tokens=400, output_tokens=60)
PROMPT_HEAVY = Size(prompt_tokens=800, output_tokens=10)
_SIZES_OF_TWO_FLOODS = [(SHORT, LONG), (LONG, SHORT), (USUAL, PROMPT_HEAVY)]


class Sender(NamedTuple):
    key: str
    load: float
    size: Size = USUAL  # This is the mean. Each request is up to half as much larger or smaller.
    share: float = 1


BATCH = Sender("batch", FLOOD)
CHAT = Sender("chat", LIGHT)


@dataclass
class Sent:
    key: str
    at: float
    size: Size
    ttft_s: float = float("inf")
    ended_at: float = float("inf")  # It stays so unless the whole reply came.


class Run(NamedTuple):
    requests: list[Sent]
    until: float

    def engine_s(self, key: str | None = None) -> float:
        return sum(one.size.engine_s for one in self._finished() if key in (None, one.key))

    def tokens_per_s(self) -> float:
        return sum(one.size.output_tokens for one in self._finished()) / (self.until - WARM_UP_S)

    def ttft_p95_s(self, key: str) -> float:
        """A request that was refused, or never started, counts as infinitely late."""
        times = sorted(one.ttft_s for one in self.requests if one.key == key and one.at >= WARM_UP_S)
        return times[int(0.95 * len(times))]

    def turnover_s(self) -> float:
        return statistics.fmean(one.ended_at - one.at - one.ttft_s for one in self._finished())

    def _finished(self) -> list[Sent]:
        return [one for one in self.requests if WARM_UP_S <= one.ended_at < self.until]


def arrivals(sender: Sender, until: float, seed: int, *, begins_gently: bool) -> Iterator[Sent]:
    rng = random.Random(f"{sender.key} {seed}")
    at = 0.0
    while True:
        load = min(sender.load, _GENTLE_LOAD) if begins_gently and at < _GENTLE_S else sender.load
        at += rng.expovariate(load * ENGINES / sender.size.engine_s)
        if at >= until:
            return
        yield Sent(sender.key, at, Size(*(round(tokens * rng.uniform(0.5, 1.5)) for tokens in sender.size)))


def body_of(request: Sent) -> dict[str, object]:
    """No two prompts start alike, so none is cached."""
    text = f"{request.at:.6f} " + "the " * (request.size.prompt_tokens - 1)
    messages = [{"role": "user", "content": text}]
    return {"model": "m", "messages": messages, "max_tokens": request.size.output_tokens, "stream": True}


async def _send(session: aiohttp.ClientSession, request: Sent, began: float) -> None:
    await asyncio.sleep(began + request.at - time.monotonic())
    headers = {"authorization": f"Bearer {_secret(request.key)}"}
    received = b""
    async with session.post("/v1/chat/completions", json=body_of(request), headers=headers) as reply:
        async for data in reply.content.iter_any():
            if _FIRST_WORD not in received and _FIRST_WORD in received + data:
                request.ttft_s = time.monotonic() - began - request.at
            received += data
    if b'"length"' in received:
        request.ended_at = time.monotonic() - began


async def _drive(url: str, requests: Sequence[Sent], until: float) -> None:
    """The last requests get a little longer to start. Whatever still waits after that is given up."""
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(url, connector=connector, timeout=aiohttp.ClientTimeout()) as session:
        began = time.monotonic()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(until + 3), asyncio.TaskGroup() as tasks:
                for request in requests:
                    tasks.create_task(_send(session, request, began))


def _secret(key: str) -> str:
    return f"sk-{key}-0123456789"


def measure(senders: Sequence[Sender], options: argparse.Namespace) -> Run:
    until = WARM_UP_S + options.seconds
    begins_gently = options.slots != "config"
    requests = [one for sender in senders for one in arrivals(sender, until, options.seed, begins_gently=begins_gently)]
    dialect, kind = ("plain", "openai") if options.slots == "hidden" else ("vllm", "vllm")
    timing = {"slots": SLOTS, "step": STEP_S, "per_seq": PER_SEQ_S, "prefill_rate": PREFILL_RATE}
    keys = [{"name": sender.key, "key": _secret(sender.key), "share": sender.share} for sender in senders]
    with Rig() as rig:
        engines = [rig.engine(port=None, log=0, dialect=dialect, **timing) for _ in range(ENGINES)]
        config = config_for(*engines, kind=kind, max_concurrency=SLOTS if options.slots == "config" else None)
        gateway = rig.gateway(config | {"server": {"api_keys": keys}, "routing": {"max_queue": 400}})
        uvloop.run(_drive(gateway.url, requests, until))
    return Run(requests, until)


def _check(case: str, figure: str, bar: str, *, is_met: bool) -> bool:
    print_row(case, figure, bar, "yes" if is_met else "NO")
    return is_met


def _check_light_key(idle: Run, alone: Run, both: Run) -> list[bool]:
    p95_s = both.ttft_p95_s(CHAT.key)
    idle_p95_s = idle.ttft_p95_s(CHAT.key)
    bar = f"{idle_p95_s * 1000:.0f} ms on an idle fleet + a turnover of {alone.turnover_s() * 1000:.0f} ms"
    is_prompt = p95_s <= idle_p95_s + alone.turnover_s()
    is_as_busy = both.tokens_per_s() >= (1 - TOLERANCE_OF_THROUGHPUT) * alone.tokens_per_s()
    alone_rate = f"within {TOLERANCE_OF_THROUGHPUT:.0%} of the flood alone, {alone.tokens_per_s():.0f}"
    return [
        _check("A light key's first token beside a flood, p95", f"{p95_s * 1000:.0f} ms", bar, is_met=is_prompt),
        _check("Output tokens a second, of both", f"{both.tokens_per_s():.0f}", alone_rate, is_met=is_as_busy),
    ]


def _two_floods(large: Size, small: Size) -> list[Sender]:
    return [Sender("large", FLOOD / 2, large, share=3), Sender("small", FLOOD / 2, small, share=1)]


def _check_shares(large: Size, small: Size, run: Run) -> bool:
    ratio = run.engine_s("large") / run.engine_s("small")
    case = "Engine time of shares 3 and 1, with {} + {} and {} + {} tokens".format(*large, *small)
    is_met = abs(ratio / 3 - 1) <= TOLERANCE_OF_RATIO
    return _check(case, f"{ratio:.2f} : 1", f"within {TOLERANCE_OF_RATIO:.0%} of 3 : 1", is_met=is_met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60, metavar="N", help="scored in each run (default: 60)")
    parser.add_argument("--seed", type=int, default=1, metavar="N")
    parser.add_argument("--slots", choices=["config", "gauges", "hidden"], default="config")
    parser.add_argument("--jobs", type=int, default=6, metavar="N", help="runs side by side (default: all 6)")
    options = parser.parse_args()
    if options.seconds < 10 or options.jobs < 1:
        parser.error("--seconds must be at least 10, and --jobs at least 1")

    traffic = [[CHAT], [BATCH], [BATCH, CHAT], *(_two_floods(*sizes) for sizes in _SIZES_OF_TWO_FLOODS)]
    with ProcessPoolExecutor(options.jobs) as pool:
        idle, alone, both, *shared = pool.map(partial(measure, options=options), traffic)

    print_header("Case", "Measured", "Bar", "Met")
    results = _check_light_key(idle, alone, both)
    results += [_check_shares(*sizes, run) for sizes, run in zip(_SIZES_OF_TWO_FLOODS, shared, strict=True)]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
