"""Whether the default limits hold a gateway's memory under a cap. Linux only.

python -m benchmarks.limits
"""

import argparse
import asyncio
import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

import aiohttp
import psutil

from benchmarks.table import print_header, print_row
from testbed.servers import Rig, config_for

MIB = 2**20
ADDRESS_SPACE_CAP = 3072 * MIB


@dataclass(frozen=True)
class LargeRequest:
    title: str
    make_body: Callable[[], bytes]
    clients: int = 1  # This many clients send the request at once.


def chat(content: Any, **fields: Any) -> bytes:
    body = {"model": "m", "messages": [{"role": "user", "content": content}], "max_tokens": 1, **fields}
    return json.dumps(body).encode()


def video(mib: int) -> bytes:
    return chat([{"type": "video_url", "video_url": {"url": "data:video/mp4;base64," + "A" * mib * MIB}}])


def with_extra_field(encoded_value: bytes) -> bytes:
    return chat("Hi", extra=None).replace(b"null", encoded_value)


def empty_objects(count: int) -> bytes:
    return with_extra_field(b"[" + b"{}," * count + b"0]")


def nested_lists(depth: int) -> bytes:
    return with_extra_field(b"[" * depth + b"]" * depth)


CASES = [
    LargeRequest("A 120 MiB video", lambda: video(120)),
    LargeRequest("A 120 MiB video, from 32 clients", lambda: video(120), clients=32),
    LargeRequest("A 200 MiB video", lambda: video(200)),
    LargeRequest("120 MiB of short words", lambda: chat("ab " * 40 * MIB)),
    LargeRequest("120 MiB of empty objects", lambda: empty_objects(40 * MIB)),
    LargeRequest("3 MB of empty objects, from 32 clients", lambda: empty_objects(990_000), clients=32),
    LargeRequest("JSON nested a million deep", lambda: nested_lists(1_000_000)),
]


async def send(url: str, clients: int, body: bytes) -> Counter[int]:
    """How many clients got each status."""

    async def pieces() -> AsyncIterator[bytes]:
        for start in range(0, len(body), MIB):
            yield body[start : start + MIB]

    async def post(session: aiohttp.ClientSession) -> int:
        async with session.post(url, data=pieces(), headers={"content-length": str(len(body))}) as reply:
            return reply.status

    async with aiohttp.ClientSession() as session:
        return Counter(await asyncio.gather(*(post(session) for _ in range(clients))))


def measure(rig: Rig, case: LargeRequest) -> None:
    gateway = rig.gateway(config_for(rig.engine(log=0, step=0.5)))
    psutil.Process(gateway.process.pid).rlimit(psutil.RLIMIT_AS, (ADDRESS_SPACE_CAP, ADDRESS_SPACE_CAP))
    body = case.make_body()
    began = time.monotonic()
    statuses = asyncio.run(send(gateway.url + "/v1/chat/completions", case.clients, body))
    seconds = time.monotonic() - began
    assert gateway.chat(max_tokens=1).status_code == 200, "the gateway no longer serves"
    counts = ", ".join(f"{count} x {status}" for status, count in sorted(statuses.items()))
    print_row(case.title, counts, f"{seconds:.2f}", f"{gateway.peak_rss_mb():,.0f}")


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    print_header("Request", "Statuses", "Seconds", "Peak RSS, MiB")
    for case in CASES:
        with Rig() as rig:
            measure(rig, case)


if __name__ == "__main__":
    main()
