"""The embedded engine's throughput beside a bare openvino-genai loop, and the gateway's responsiveness meanwhile.

    python -m benchmarks.embedded

It runs `paceline serve` with no config. Each round measures one stream, eight streams and the bare loop, in turn, on
prompts of one length that share no prefix. The bare loop has OpenVINO's default settings and does not detokenise.
"""

import argparse
import asyncio
import itertools
import json
import statistics
import sys
import time
from dataclasses import dataclass

import aiohttp
import numpy as np

from gateway.backends.openvino.checkpoints import sources
from testbed.servers import Rig

STREAMS = 8
HEALTH_INTERVAL_S = 0.05
MIN_BATCHING_GAIN = 2.5
MIN_SHARE_OF_BARE = 0.9
MAX_HEALTH_P99_MS = 50

_serials = itertools.count(1000)


@dataclass(frozen=True)
class TokenRates:
    """Output tokens a second."""

    one_stream: float
    many_streams: float
    bare_loop: float

    def __str__(self) -> str:
        return f"1 stream {self.one_stream:.1f}, {STREAMS} streams {self.many_streams:.1f}, bare {self.bare_loop:.1f}"


def new_messages() -> list[dict[str, str]]:
    """The number's digits are reversed, so that one prompt differs from the last in its first token."""
    number = str(next(_serials))[::-1]
    return [
        {"role": "system", "content": f"{number} is your number."},
        {"role": "user", "content": "Tell me a long story about a lighthouse keeper."},
    ]


async def generate(session: aiohttp.ClientSession, model: str, tokens: int) -> int:
    body = {
        "model": model,
        "messages": new_messages(),
        "max_tokens": tokens,
        "ignore_eos": True,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    async with session.post("/v1/chat/completions", json=body) as response:
        events = [line async for line in response.content if line.startswith(b"data: {")]
    last_event = json.loads(events[-1].removeprefix(b"data: "))
    return int(last_event["usage"]["completion_tokens"])


async def watch_health(session: aiohttp.ClientSession, durations_ms: list[float]) -> None:
    while True:
        sent_at = time.perf_counter()
        async with session.get("/health/live") as response:
            await response.read()
        durations_ms.append(1000 * (time.perf_counter() - sent_at))
        await asyncio.sleep(HEALTH_INTERVAL_S)


async def through_gateway(url: str, model: str, streams: int, tokens: int) -> tuple[float, list[float]]:
    """Output tokens a second, and the times of the health checks made meanwhile."""
    health_ms: list[float] = []
    async with aiohttp.ClientSession(url, raise_for_status=True) as session, asyncio.TaskGroup() as tasks:
        watcher = tasks.create_task(watch_health(session, health_ms))
        began = time.perf_counter()
        generated = await asyncio.gather(*(generate(session, model, tokens) for _ in range(streams)))
        seconds = time.perf_counter() - began
        watcher.cancel()
    return sum(generated) / seconds, health_ms


class BareLoop:
    def __init__(self, checkpoint: str) -> None:
        import openvino_genai as genai  # This must come after `sources`, whose package turns telemetry off.

        scheduler = genai.SchedulerConfig()
        scheduler.cache_size = 1  # The size is in GB.
        scheduler.max_num_seqs = STREAMS
        self._pipeline = genai.ContinuousBatchingPipeline(sources.describe(checkpoint).path, scheduler, "CPU", {})

    def tokens_per_s(self, tokens: int) -> float:
        pipeline = self._pipeline
        tokenizer = pipeline.get_tokenizer()
        config = pipeline.get_config()
        config.max_new_tokens = tokens
        config.ignore_eos = True

        began = time.perf_counter()
        handles = []
        for _ in range(STREAMS):
            prompt = tokenizer.apply_chat_template(new_messages(), add_generation_prompt=True)
            handles.append(pipeline.add_request(next(_serials), tokenizer.encode(prompt).input_ids, config))
        while pipeline.has_non_finished_requests():
            pipeline.step()
        generated = sum(len(handle.read_all()[0].generated_ids) for handle in handles)
        return generated / (time.perf_counter() - began)


def report(rounds: list[TokenRates], health_ms: list[float]) -> bool:
    """Returns whether every bar was met."""
    medians = TokenRates(
        one_stream=statistics.median(rates.one_stream for rates in rounds),
        many_streams=statistics.median(rates.many_streams for rates in rounds),
        bare_loop=statistics.median(rates.bare_loop for rates in rounds),
    )
    gain = medians.many_streams / medians.one_stream
    share = medians.many_streams / medians.bare_loop
    p99_ms = float(np.percentile(health_ms, 99))
    print(f"\nmedian tokens a second: {medians}")
    bars = {
        f"{STREAMS} streams against 1: {gain:.2f} times (at least {MIN_BATCHING_GAIN})": gain >= MIN_BATCHING_GAIN,
        f"against the bare loop: {share:.1%} (at least {MIN_SHARE_OF_BARE:.0%})": share >= MIN_SHARE_OF_BARE,
        f"/health/live at p99: {p99_ms:.1f} ms of {len(health_ms)} checks (under {MAX_HEALTH_P99_MS})": (
            p99_ms < MAX_HEALTH_P99_MS
        ),
    }
    for text, met in bars.items():
        print("met   " if met else "MISSED", text)
    return all(bars.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--variant", choices=("int8", "int4"), default="int8")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--tokens", type=int, default=128, help="of output, for each request")
    args = parser.parse_args()

    rounds = []
    health_ms = []
    model = f"smollm2:{args.variant}"
    with Rig() as rig:
        gateway = rig.gateway()
        bare = BareLoop(f"builtin/smollm2-{args.variant}")
        for number in range(args.rounds + 1):
            one_stream, _ = asyncio.run(through_gateway(gateway.url, model, 1, args.tokens))
            many_streams, checks_ms = asyncio.run(through_gateway(gateway.url, model, STREAMS, args.tokens))
            rates = TokenRates(one_stream, many_streams, bare.tokens_per_s(args.tokens))
            if number == 0:
                print(f"round warm-up: {rates}")
            else:
                print(f"round {number}: {rates}")
                rounds.append(rates)
                health_ms += checks_ms
    sys.exit(0 if report(rounds, health_ms) else 1)


if __name__ == "__main__":
    main()
