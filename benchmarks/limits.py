"""Whether the default limits hold a gateway's memory under a cap. Linux only.

python -m benchmarks.limits
"""

import asyncio
import json
import time
from collections import Counter

import aiohttp
import psutil

from testbed.servers import Rig, config_for

MIB = 2**20
CAP_MIB = 3072  # of address space


def chat(content, **fields) -> bytes:
    return json.dumps(
        {"model": "m", "messages": [{"role": "user", "content": content}], "max_tokens": 1} | fields
    ).encode()


def video(mib: int) -> bytes:
    return chat([{"type": "video_url", "video_url": {"url": "data:video/mp4;base64," + "A" * mib * MIB}}])


def with_json(value: bytes) -> bytes:
    return chat("Hi", extra=None).replace(b"null", value)


CASES = {  # the clients that send at once, and their body
    "A 120 MiB video": (1, lambda: video(120)),
    "A 120 MiB video, from 32 clients": (32, lambda: video(120)),
    "A 200 MiB video": (1, lambda: video(200)),
    "120 MiB of short words": (1, lambda: chat("ab " * 40 * MIB)),
    "120 MiB of empty objects": (1, lambda: with_json(b"[%b0]" % (b"{}," * 40 * MIB))),
    "3 MB of empty objects, from 32 clients": (32, lambda: with_json(b"[%b0]" % (b"{}," * 990_000))),
    "JSON nested a million deep": (1, lambda: with_json(b"[" * 10**6 + b"]" * 10**6)),
}


async def send(url: str, clients: int, body: bytes) -> Counter[int]:
    async def pieces():
        for start in range(0, len(body), MIB):
            yield body[start : start + MIB]

    async def post() -> int:
        async with session.post(url, data=pieces(), headers={"content-length": str(len(body))}) as reply:
            return reply.status

    async with aiohttp.ClientSession() as session:
        return Counter(await asyncio.gather(*(post() for _ in range(clients))))


def main() -> None:
    print("| Request | Statuses | Seconds | Peak RSS, MiB |\n" + "|---" * 4 + "|")
    for name, (clients, make) in CASES.items():
        with Rig() as rig:
            gateway, body = rig.gateway(config_for(rig.engine(log=0, step=0.5))), make()
            psutil.Process(gateway.process.pid).rlimit(psutil.RLIMIT_AS, (CAP_MIB * MIB,) * 2)
            began = time.monotonic()
            statuses = asyncio.run(send(gateway.url + "/v1/chat/completions", clients, body))
            seconds = time.monotonic() - began
            assert gateway.chat(max_tokens=1).status_code == 200
            counts = ", ".join(f"{count} x {status}" for status, count in sorted(statuses.items()))
            print(f"| {name} | {counts} | {seconds:.2f} | {gateway.peak_rss_mb():,.0f} |", flush=True)


if __name__ == "__main__":
    main()
