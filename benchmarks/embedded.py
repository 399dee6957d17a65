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

import aiohttp
import numpy as np

from gateway.backends.openvino.checkpoints import sources
from testbed.servers import Rig

STREAMS = 8
HEALTH_INTERVAL_S = 0.05
_serials = itertools.count(1000)


def new_messages():
    return [
        {"role": "system", "content": f"{str(next(_serials))[::-1]} is your number."},
        {"role": "user", "content": "Tell me a long story about a lighthouse keeper."},
    ]


async def through_gateway(url, model, streams, tokens):
    """Output tokens a second, and the times of the health checks made meanwhile."""
    health_ms = []

    async def stream(session):
        body = {"model": model, "messages": new_messages(), "max_tokens": tokens, "ignore_eos": True, "temperature": 0}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        async with session.post("/v1/chat/completions", json=body) as response:
            events = [line async for line in response.content if line.startswith(b"data: {")]
        return json.loads(events[-1][6:])["usage"]["completion_tokens"]

    async def watch_health(session):
        while True:
            sent = time.perf_counter()
            async with session.get("/health/live") as response:
                await response.read()
            health_ms.append(1000 * (time.perf_counter() - sent))
            await asyncio.sleep(HEALTH_INTERVAL_S)

    async with aiohttp.ClientSession(url, raise_for_status=True) as session, asyncio.TaskGroup() as tasks:
        watcher, started = tasks.create_task(watch_health(session)), time.perf_counter()
        generated = sum(await asyncio.gather(*(stream(session) for _ in range(streams))))
        watcher.cancel()
        return generated / (time.perf_counter() - started), health_ms


class BareLoop:
    def __init__(self, path):
        import openvino_genai as genai  # only after `sources`, whose package turns telemetry off

        scheduler = genai.SchedulerConfig()
        scheduler.cache_size, scheduler.max_num_seqs = 1, STREAMS
        self._pipeline = genai.ContinuousBatchingPipeline(path, scheduler, "CPU", {})

    def run(self, tokens):
        pipeline, tokenizer, config = self._pipeline, self._pipeline.get_tokenizer(), self._pipeline.get_config()
        config.max_new_tokens, config.ignore_eos = tokens, True
        started = time.perf_counter()
        prompts = [tokenizer.apply_chat_template(new_messages(), True) for _ in range(STREAMS)]
        handles = [pipeline.add_request(next(_serials), tokenizer.encode(text).input_ids, config) for text in prompts]
        while pipeline.has_non_finished_requests():
            pipeline.step()
        generated = sum(len(handle.read_all()[0].generated_ids) for handle in handles)
        return generated / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--variant", choices=("int8", "int4"), default="int8")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--tokens", type=int, default=128, help="of output, for each request")
    args = parser.parse_args()

    rounds, health_ms = [], []
    with Rig() as rig:
        url, model = rig.gateway().url, f"smollm2:{args.variant}"
        bare = BareLoop(sources.describe(f"builtin/smollm2-{args.variant}").path)
        for number in range(args.rounds + 1):
            one, _ = asyncio.run(through_gateway(url, model, 1, args.tokens))
            many, checks_ms = asyncio.run(through_gateway(url, model, STREAMS, args.tokens))
            loop = bare.run(args.tokens)
            print(f"round {number or 'warm-up'}: 1 stream {one:.1f}, {STREAMS} streams {many:.1f}, bare {loop:.1f}")
            if number:
                rounds.append((one, many, loop))
                health_ms += checks_ms

    one, many, loop = (statistics.median(column) for column in zip(*rounds, strict=True))
    p99_ms = np.percentile(health_ms, 99)
    print(f"\nmedian tokens a second: 1 stream {one:.1f}, {STREAMS} streams {many:.1f}, bare {loop:.1f}")
    bars = [
        (f"{STREAMS} streams against 1: {many / one:.2f} times (at least 2.5)", many / one >= 2.5),
        (f"against the bare loop: {many / loop:.1%} (at least 90%)", many / loop >= 0.9),
        (f"/health/live at p99: {p99_ms:.1f} ms of {len(health_ms)} checks (under 50)", p99_ms < 50),
    ]
    for text, met in bars:
        print("met   " if met else "MISSED", text)
    sys.exit(0 if all(met for _, met in bars) else 1)


if __name__ == "__main__":
    main()
